"""How large a store's files are. docs/spec/format.md gives the reasons."""

from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.matrix import words_for
from bitstore.store.format.layout import PART_BYTES
from bitstore.tables import Block, Table

CHUNKS = {"bits": (1024, 128), "target": (2**16,), "ids": (2**14,), "table": (2**16,)}
# A chunk of bits is this many times taller if it has at most one such share of the usual width.
_TALLER = ((16, 32), (8, 16), (4, 4), (2, 2), (1, 1))

TEXT_BYTES = PART_BYTES // 4
"""Where cells are long, a file ends after this much text. A block holds it about four times over."""
# A table has long cells if a row may take this much more than one of short cells does.
_LONG_ROW_BYTES = 2**13


def array_chunks(table: Table, n_nodes: int) -> dict[str, tuple[int, ...]]:
    """A chunk of a narrow store holds whole rows, so that nodes added later go into chunks of their own."""
    height, widest = CHUNKS["bits"]
    width = min(widest, max(words_for(n_nodes), widest // 32))
    height *= next(factor for factor, share in _TALLER if share * width <= widest)
    return {"bits": (_fitting(height, table), width), "target": CHUNKS["target"], "ids": CHUNKS["ids"]}


def part_rows(table: Table) -> int:
    """The most rows in a Parquet file of this table's columns."""
    return _fitting(CHUNKS["table"][0], table)


def _allowance(rows: int) -> int:
    """Parquet takes about 10 µs for each column of a file, so files of few rows may be larger."""
    return 1 if rows > 2048 else 2 if rows > 256 else 4


def _fitting(rows: int, table: Table) -> int:
    """The rows of a file are in memory together, so a table of many columns gets files of fewer rows."""
    size = row_bytes(table)
    while rows > 1 and rows * size > PART_BYTES * _allowance(rows):
        rows //= 2
    return rows


def row_bytes(table: Table) -> int:
    """What a row of a block takes at the peak, apart from long cells, which `cuts` bounds instead."""
    short = sum(128 + 32 * column.size for column in table.schema.stored)
    return short if table.row_bytes > short + _LONG_ROW_BYTES else table.row_bytes


def has_long_cells(table: Table) -> bool:
    return row_bytes(table) < table.row_bytes


def cuts(table: Table, first_row: int = 0, order: np.ndarray | None = None) -> tuple[int, ...]:
    """The store's rows at which a file must start, so that none holds much more text than TEXT_BYTES.

    The table's rows are stored from `first_row` on, as they come or in this `order`.
    """
    if not has_long_cells(table):
        return ()
    blocks = chain.from_iterable(part.read() for part in table.local_parts())
    sizes = np.concatenate(list(map(_text_bytes, blocks)))
    files = np.cumsum(sizes if order is None else sizes[order], dtype=np.int64) // TEXT_BYTES
    return tuple((first_row + 1 + np.flatnonzero(np.diff(files))).tolist())


def _text_bytes(block: Block) -> np.ndarray:
    """For each row. A list counts as so many items of the column's mean size."""
    sizes = np.zeros(len(block), np.uint32)
    for cells in block.arrays.values() if block.values is None else block.values.columns:
        kind = getattr(cells, "type", pa.null())
        if pa.types.is_string(kind):
            sizes += np.asarray(pc.binary_length(cells).fill_null(0), np.uint32)
        elif pa.types.is_list(kind):
            lengths = np.asarray(pc.list_value_length(cells).fill_null(0), np.uint32)
            sizes += lengths * np.uint32(cells.nbytes // max(1, int(lengths.sum())))
    return sizes
