"""Consecutive rows of a table as typed arrays, and how they are cut to another height."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from bitstore.schema import Schema


@dataclass(frozen=True)
class Block:
    """Consecutive rows of a table, from row `start` on."""

    start: int
    numbers: np.ndarray | scipy.sparse.csr_array
    """float64, in the order of `Schema.number_index`. NaN is missing, and nothing is infinite."""
    codes: np.ndarray
    """int32, in the order of `Schema.code_index`: an index into the levels, MISSING or UNSEEN."""
    target: np.ndarray | None = None
    """int32 indices into the labels or MISSING; for regression float64, with NaN for missing."""
    ids: np.ndarray | None = None
    """The text of the `--id` column."""
    arrays: dict[str, Any] = field(default_factory=dict)
    """By column: Arrow strings for text, Arrow lists of strings for a set, a float32 matrix for a vector
    (a missing row is NaN), and float64 seconds on the local clock for a date that has a zone."""
    values: pa.Table | None = None
    """The user's values of the stored columns, if the table was opened with `values=True`."""

    def __len__(self) -> int:
        return len(self.codes)

    def local_seconds(self, schema: Schema, name: str) -> np.ndarray:
        """A date as its local clock shows it, from which the hour and the weekday follow."""
        if name in self.arrays:
            return self.arrays[name]
        seconds = self.numbers[:, schema.number_index[name]]
        return seconds if isinstance(seconds, np.ndarray) else seconds.toarray().ravel()

    def rows(self, first: int, stop: int) -> "Block":
        """The rows from `first` to `stop`, counted inside this block."""
        return self._choose(slice(first, stop), self.start + first)

    def take(self, rows: Any) -> "Block":
        """The rows with these numbers, or under this mask. `start` stays as it is."""
        return self._choose(np.arange(len(self))[rows], self.start)

    def _choose(self, rows: slice | np.ndarray, start: int) -> "Block":
        def pick(values: Any) -> Any:
            if isinstance(values, pa.Array | pa.Table) and not isinstance(rows, slice):
                return values.take(rows)
            return None if values is None else values[rows]

        arrays = {name: pick(values) for name, values in self.arrays.items()}
        return Block(
            start,
            pick(self.numbers),
            pick(self.codes),
            pick(self.target),
            pick(self.ids),
            arrays,
            pick(self.values),
        )

    @staticmethod
    def join(blocks: "Sequence[Block]") -> "Block":
        if len(blocks) == 1:
            return blocks[0]
        numbers, codes, target, ids, values = (
            _stack([getattr(block, name) for block in blocks])
            for name in ("numbers", "codes", "target", "ids", "values")
        )
        arrays = {name: _stack([block.arrays[name] for block in blocks]) for name in blocks[0].arrays}
        return Block(blocks[0].start, numbers, codes, target, ids, arrays, values)


def _stack(pieces: list[Any]) -> Any:
    if any(piece is None for piece in pieces):
        return None
    if any(map(scipy.sparse.issparse, pieces)):
        return scipy.sparse.vstack([scipy.sparse.csr_array(piece) for piece in pieces], format="csr")
    if isinstance(pieces[0], pa.Table):
        return pa.concat_tables(pieces)
    return pa.concat_arrays(pieces) if isinstance(pieces[0], pa.Array) else np.concatenate(pieces)


def regroup(blocks: Iterable[Block], max_rows: int, offset: int = 0) -> Iterator[Block]:
    """The same rows in blocks that end where `offset` plus the row's number is a multiple of `max_rows`.

    A block also ends where the rows are not consecutive, and with the last row.
    """
    held: list[Block] = []
    for block in blocks:
        if held and held[-1].start + len(held[-1]) != block.start:
            yield Block.join(held)
            held = []
        first = 0
        while first < len(block):
            end = first + max_rows - (offset + block.start + first) % max_rows
            held.append(block if not first and end >= len(block) else block.rows(first, end))
            if end <= len(block):
                full, held = Block.join(held), []
                yield full
            first = end
    if held:
        yield Block.join(held)
