"""The bits of a store, as the source of a `BitMatrix`."""

from dataclasses import dataclass

import numpy as np

from bitstore.matrix import Rows, read_tiles, split_by_chunk
from bitstore.store.format.grid import Grid
from bitstore.store.format.version import StoredArray


@dataclass(frozen=True, eq=False)
class StoredWords:
    array: StoredArray[Grid]

    @property
    def chunk_rows(self) -> int:
        return self.array.layout.chunks[0]

    @property
    def scratch(self) -> int:
        # A chunk as stored, decoded and clipped, and the rows picked from it.
        return 4 * self.array.layout.chunk_bytes

    def read(self, rows: Rows, words: range) -> np.ndarray:
        return read_tiles(rows, words, self.array.layout.chunks, self.array.chunk)

    def expect(self, rows: Rows, words: range) -> None:
        grid = self.array.layout
        columns = [j for j, *_ in split_by_chunk(words, grid.chunks[1])]
        for i, *_ in split_by_chunk(rows, grid.chunks[0]):
            for j in columns:
                self.array.files.expect(grid.key((i, j)))
