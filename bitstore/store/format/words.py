"""The bits of a store, as the source of a `BitMatrix`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bitstore.matrix import Rows
from bitstore.store.format.version import StoredArray

Pick = slice | np.ndarray


@dataclass(frozen=True, eq=False)
class StoredWords:
    array: StoredArray

    @property
    def chunk_rows(self) -> int:
        return self.array.grid.chunks[0]

    @property
    def scratch(self) -> int:
        # A chunk as stored, decoded and clipped, and the rows picked from it.
        return 4 * self.array.grid.chunk_bytes

    def read(self, rows: Rows, words: range) -> np.ndarray:
        result = np.empty((len(rows), len(words)), np.uint64)
        height, width = self.array.grid.chunks
        for i, to_rows, from_rows in split_by_chunk(rows, height):
            for j, to_words, from_words in split_by_chunk(words, width):
                # Where a chunk is a run of the result, it is decoded in place and NumPy skips the copy.
                whole = isinstance(rows, range) and result[to_rows].shape == (height, width)
                into = result[to_rows] if whole and words.start % width == 0 else None
                result[to_rows, to_words] = self.array.chunk((i, j), into)[from_rows, from_words]
        return result

    def expect(self, rows: Rows, words: range) -> None:
        grid = self.array.grid
        columns = [j for j, *_ in split_by_chunk(words, grid.chunks[1])]
        for i, *_ in split_by_chunk(rows, grid.chunks[0]):
            for j in columns:
                self.array.files.expect(grid.key((i, j)))


def split_by_chunk(positions: Rows, size: int) -> Iterator[tuple[int, Pick, Pick]]:
    """For each chunk touched: its number, where its values go, and where in the chunk they lie."""
    if not len(positions):
        return
    if isinstance(positions, range):
        for edge in range(positions.start - positions.start % size, positions.stop, size):
            start, stop = max(edge, positions.start), min(edge + size, positions.stop)
            into = slice(start - positions.start, stop - positions.start)
            yield edge // size, into, slice(start - edge, stop - edge)
    else:
        order = np.argsort(positions, kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(positions[order] // size)) + 1):
            yield int(positions[group[0]]) // size, group, positions[group] % size
