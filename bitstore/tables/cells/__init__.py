"""How cells are read as text, numbers, dates, levels or lists. Nothing here guesses a column's type."""

from bitstore.messages import listing, quote
from bitstore.tables.cells.arrays import (
    BLANKS,
    NA_MARKS,
    NA_WORDS,
    TRUTH,
    as_cells,
    as_text,
    flags,
    floats,
    holds_numbers,
)
from bitstore.tables.cells.dates import DATE_LIKE, is_date
from bitstore.tables.cells.numbers import is_number, number_in, parse_numbers

__all__ = [
    "BLANKS",
    "DATE_LIKE",
    "NA_MARKS",
    "NA_WORDS",
    "TRUTH",
    "as_cells",
    "as_text",
    "flags",
    "floats",
    "holds_numbers",
    "is_date",
    "is_number",
    "listing",
    "number_in",
    "parse_numbers",
    "quote",
]
