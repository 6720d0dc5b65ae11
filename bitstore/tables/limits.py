"""How large a table may be."""

from bitstore.errors import TableError

MAX_COLUMNS = 100_000
MAX_SPARSE_COLUMNS = 2_000_000
MAX_CELL = 1_000_000
"""Characters in one cell of a text file."""
MAX_LINE = 16_000_000
"""Characters in one line of a text file."""
MAX_LEVELS = 1_000_000
"""Distinct values of a category."""
MAX_CLASSES = 100_000
"""Distinct class labels, or values of a category in a `pairs` or `dense` layer."""
MAX_LEVEL_BYTES = 64_000_000
MAX_CLASS_BYTES = 16_000_000
"""The text of one column's distinct values, under each of those two limits."""


def check_width(n_columns: int, origin: str, sparse: bool = False) -> None:
    limit = MAX_SPARSE_COLUMNS if sparse else MAX_COLUMNS
    if n_columns > limit:
        raise TableError(
            f"There are {n_columns:,} columns in {origin}, and the limit is {limit:,}. "
            "Keep fewer columns; if rows and columns are swapped, transpose the table."
        )
