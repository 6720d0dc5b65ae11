"""Which hundred years a column's two-digit years stand for."""

import math
import re
from itertools import pairwise

from bitstore.schema import FIRST_YEAR

_PRESENT = 2030
"""Fixed, so that a table gives the same bits in any year."""
_LATEST_START, _LATEST_END = 2040, 2085
"""Tables of the future seldom start, or end, after these years."""
_PAST = re.compile(r"(?i:birth)|(?<![a-z])(?i:born|dob|founded|built)(?![a-z])")
_FUTURE = re.compile(r"(?i:matur|expir)|(?<![a-z])(?i:due)(?![a-z])")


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
    return first_year_around(first, first + length)


def _fits_both_centuries(first: int, last: int) -> bool:
    """As 25 to 75 does. A run that passes 00 does not, nor one that ends soon after the present."""
    if first >= 2000:
        return last > _PRESENT + 20
    return first + 100 <= _LATEST_START and last + 100 < _LATEST_END


def may_start_with_year(first_numbers: set[int], last_numbers: set[int]) -> bool:
    """Whether dates such as 22-11-04 begin with a short run of years, and end in every day of a month."""
    are_days = len(last_numbers) >= 15 and 1 <= min(last_numbers) <= 3 and 29 <= max(last_numbers) <= 31
    return (
        are_days and bool(first_numbers) and 2 * (max(first_numbers) - min(first_numbers)) < len(last_numbers)
    )


def first_year_around(first: float, last: float) -> int:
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
