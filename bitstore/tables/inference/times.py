"""The century of a column's two-digit years, and the time zone behind its offsets."""

import math
import re
from itertools import pairwise

import numpy as np

from bitstore.errors import TableError
from bitstore.messages import option, quote
from bitstore.schema import FIRST_YEAR
from bitstore.tables.cells.dates import offsets_in
from bitstore.tables.decisions import either_order
from bitstore.tables.spellings import DateTally

_YEAR = 365.2425 * 86_400
_PRESENT = 2030
"""Fixed, so that a table gives the same bits in any year."""
_LATEST_START, _LATEST_END = 2040, 2085
"""Tables of the future seldom start, or end, after these years."""
_PAST = re.compile(r"(?i:birth)|(?<![a-z])(?i:born|dob|founded|built)(?![a-z])")
_FUTURE = re.compile(r"(?i:matur|expir)|(?<![a-z])(?i:due)(?![a-z])")
_ZONES = (
    "America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles", "America/Anchorage",
    "America/Halifax", "America/St_Johns", "America/Mexico_City", "America/Mazatlan", "America/Santiago",
    "America/Sao_Paulo", "America/Asuncion", "America/Montevideo", "America/Argentina/Buenos_Aires",
    "America/Caracas", "America/Nuuk", "America/Havana", "Atlantic/Azores", "Europe/London", "Europe/Berlin",
    "Europe/Helsinki", "Europe/Istanbul", "Europe/Moscow", "Europe/Minsk", "Africa/Cairo",
    "Africa/Casablanca", "Asia/Jerusalem", "Asia/Beirut", "Asia/Amman", "Asia/Damascus", "Asia/Tehran",
    "Asia/Baku", "Asia/Almaty", "Asia/Yekaterinburg", "Asia/Novosibirsk", "Asia/Vladivostok",
    "Australia/Sydney", "Australia/Adelaide", "Pacific/Auckland", "Pacific/Fiji",
)  # fmt: skip
"""A zone for each set of rules by which clocks are changed. A list gives the same answer on every system."""


def guess_first_year(name: str, dates: DateTally, given: int | None) -> int:
    """The earliest year that two digits stand for, in this table and in later ones."""
    if not dates.short_years:
        first, last = (1970 + seconds / _YEAR for seconds in dates.span)
        return _first_year_around(first, last) if first <= last else FIRST_YEAR
    if first_year := first_year_of(dates.short_years, name) or given:
        return first_year
    raise TableError(
        f"Column {quote(name)} has two-digit years that could be in the 1900s or the 2000s, such as "
        f"{dates.first}. Name the earliest year that they may stand for with {option('first_year', 1900)}, "
        f"{option('first_year', 2000)} or the like."
    )


def first_year_of(short_years: set[int], name: str = "") -> int | None:
    """The year from which two digits count, so that the column's years make one run. None if in doubt."""
    if len(short_years) > 98:  # No gap shows where the run starts.
        return None
    first, length = _run(short_years)
    last = first + length
    if _PAST.search(name):
        first -= 100 * (last > _PRESENT)
    elif _FUTURE.search(name):
        first += 100 * (first < 1950 and last < 2000)
    elif first > _LATEST_START and len(short_years) > 4:
        first -= 100
    elif _fits_both_centuries(first, last):
        return None
    return _first_year_around(first, first + length)


def _fits_both_centuries(first: int, last: int) -> bool:
    """As 25 to 75 does. A run that passes 00 does not, nor one that ends soon after the present."""
    if first >= 2000:
        return last > _PRESENT + 20
    return first + 100 <= _LATEST_START and last + 100 < _LATEST_END


def _first_year_around(first: float, last: float) -> int:
    """The start of the hundred years that hold these, with room on both sides for later tables."""
    if last - first >= 100 or (first >= FIRST_YEAR and last <= _PRESENT + 20):
        return FIRST_YEAR
    return max(1800, min(math.ceil((int(first) + int(last) - 99) / 2), 2000))


def _run(short_years: set[int]) -> tuple[int, int]:
    """The first year, and how many follow it. A run through 99 and 00 passes the year 2000.

    The hundred years are a circle, which is cut in its widest gap. The usual cut between 68 and 69 is
    preferred, and a cut between 99 and 00 is avoided.
    """
    years = sorted(FIRST_YEAR + (year - FIRST_YEAR) % 100 for year in short_years)
    widest, run = 2.0 * (years[0] + 100 - years[-1]), (years[0], years[-1] - years[0])
    for low, high in pairwise(years):
        width = (high - low) / (2 if low < 2000 <= high else 1)
        if width > widest:
            widest, run = width, (1900 + high % 100, 100 - (high - low))
    return run


def check_year_comes_last(name: str, dates: DateTally) -> None:
    """Refuse dates such as 22-11-04 that begin with a short run of years, and end in every day of a month."""
    first, last = dates.short_days, dates.short_years
    are_days = len(last) >= 15 and 1 <= min(last) <= 3 and 29 <= max(last) <= 31
    if are_days and first and 2 * (max(first) - min(first)) < len(last):
        raise TableError(
            f"Column {quote(name)} has dates that seem to start with a two-digit year, such as "
            f"{dates.first}. Write the years in full or, if they do come last, use {either_order()}."
        )


def guess_zone(dates: DateTally) -> str | None:
    """The zone that gives the column's offsets. If the rows are from several, a fixed one among them."""
    if dates.named_zone or not (minutes := dates.offsets):
        return dates.named_zone
    if minutes == [0]:
        return "UTC"
    if len(minutes) == 2 and minutes[1] - minutes[0] <= 60 and (zone := _zone_with_summer_time(dates)):
        return zone
    least = 0 if 0 in minutes else minutes[0]
    hours, rest = divmod(min(abs(least), 24 * 60 - 1), 60)
    return f"{'-' if least < 0 else '+'}{hours:02}:{rest:02}"


def _zone_with_summer_time(dates: DateTally) -> str | None:
    days, minutes = dates.day_offsets
    ends = [(days + later).astype("m8[D]").astype("m8[us]") for later in (0, 1)]

    def fits(zone: str) -> bool:
        """On the day of a change, the offsets of both its ends count."""
        alike = [offsets_in(zone, times, local=False) == minutes.astype("m8[m]") for times in ends]
        return bool(np.logical_or(*alike).all())

    return next(filter(fits, _ZONES), None)
