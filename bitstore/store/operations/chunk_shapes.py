"""How large a store's files are. docs/spec/format.md gives the reasons."""

import numpy as np

from bitstore.matrix import words_for
from bitstore.store.format.layout import PART_BYTES
from bitstore.store.format.record import ColumnGroup, part_sizes
from bitstore.tables import Table
from bitstore.tables.block import TEXT_BYTES

CHUNKS = {"bits": (1024, 128), "target": (2**16,), "ids": (2**14,), "table": (2**16,)}
# A chunk of bits is this many times taller if it has at most one such share of the usual width.
_TALLER = ((16, 32), (8, 16), (4, 4), (2, 2), (1, 1))


def array_chunks(table: Table, n_nodes: int) -> dict[str, tuple[int, ...]]:
    """A chunk of a narrow store holds whole rows, so that nodes added later go into chunks of their own."""
    height, widest = CHUNKS["bits"]
    width = min(widest, max(words_for(n_nodes), widest // 32))
    height *= next(factor for factor, share in _TALLER if share * width <= widest)
    return {"bits": (_fitting(height, table), width), "target": CHUNKS["target"], "ids": CHUNKS["ids"]}


def part_rows(table: Table) -> int:
    """The most rows in a Parquet file of this table's columns."""
    return _fitting(CHUNKS["table"][0], table)


def column_group(table: Table, first_row: int = 0, order: np.ndarray | None = None) -> ColumnGroup:
    """The files for a table's rows, which are stored from `first_row` on, as they come or in this `order`."""
    height, more = part_rows(table), cuts(table, first_row, order)
    sizes = part_sizes(
        range(first_row, first_row + len(range(table.n_rows) if order is None else order)), height, more
    )
    return ColumnGroup(sizes, height, long_cells=bool(more))


def _allowance(rows: int) -> int:
    """Parquet takes about 10 µs for each column of a file, so files of few rows may be larger."""
    return 1 if rows > 2048 else 2 if rows > 256 else 4


def _fitting(rows: int, table: Table) -> int:
    """The rows of a file are in memory together, so a table of many columns gets files of fewer rows."""
    while rows > 1 and rows * table.usual_row_bytes > PART_BYTES * _allowance(rows):
        rows //= 2
    return rows


def cuts(table: Table, first_row: int = 0, order: np.ndarray | None = None) -> tuple[int, ...]:
    """The store's rows at which a file must start, so that none holds much more text than TEXT_BYTES.

    The table's rows are stored from `first_row` on, as they come or in this `order`.
    """
    if not table.has_long_cells:
        return ()
    sizes = np.concatenate([block.text_bytes().astype(np.uint32) for block in table.batches()])
    files = np.cumsum(sizes if order is None else sizes[order], dtype=np.int64) // TEXT_BYTES
    return tuple((first_row + 1 + np.flatnonzero(np.diff(files))).tolist())
