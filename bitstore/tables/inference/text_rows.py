"""Rows of plain text, from which the layout of a file is guessed before its columns are typed."""

import re
from collections import Counter
from collections.abc import Sequence

from bitstore.tables.cells import is_date, is_number
from bitstore.tables.cells.arrays import is_missing

Row = list[str]

_DIGIT = re.compile(r"\d|inf")


def is_value(cell: str) -> bool:
    """Whether a cell looks like a number or a date."""
    if (
        cell.removeprefix("-").replace(".", "", 1).isdecimal()
    ):  # The usual case, far quicker than the grammar.
        return True
    return len(cell) < 60 and bool(_DIGIT.search(cell)) and (is_number(cell) or is_date(cell))


def are_values(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells if not is_missing(cell)]
    return bool(filled) and all(map(is_value, filled))


def usual_width(rows: list[Row]) -> int:
    """The commonest number of cells; among equals that of the latest row, since titles come first."""
    return Counter(map(len, reversed(rows))).most_common(1)[0][0]
