"""Which hundred years a column's two-digit years stand for."""

import math
import re
from itertools import pairwise

from bitstore.tables.schema import FIRST_YEAR

_PRESENT = 2030
"""Fixed, so that a table gives the same bits in any year."""
_NEAR_FUTURE, _FAR_FUTURE = 2040, 2085
"""A run of years may well start before the first of these, and hardly ends after the second."""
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
    elif first > _NEAR_FUTURE and len(short_years) > 4:  # Tables seldom start in the far future.
        first -= 100
    elif (first >= 2000 and last > _NEAR_FUTURE) or (
        first <= _NEAR_FUTURE - 100 and last < _FAR_FUTURE - 100
    ):
        return None  # Such as 25 to 75.
    return first_year_around(first, first + length)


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
