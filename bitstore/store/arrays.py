"""Reading rows of a version's Zarr arrays: its bits, its target and its ids. This needs NumPy alone."""

from dataclasses import dataclass

import numpy as np

from bitstore.errors import StoreError
from bitstore.io.arrays import collect, in_memory, row_blocks
from bitstore.matrix import Rows, read_tiles, split_by_chunk
from bitstore.schema import MISSING, Target
from bitstore.store.format.layout import Grid
from bitstore.store.format.version import StoredArray, Version


def gather(array: StoredArray[Grid], rows: Rows) -> np.ndarray:
    values = np.empty(len(rows), array.layout.numpy_type)
    for number, into, places in split_by_chunk(rows, array.layout.chunks[0]):
        values[into] = array.chunk((number,))[places]
    return values


def own_target(version: Version, rows: Rows) -> tuple[Target, np.ndarray]:
    """The target of the build, as codes of its labels or as numbers."""
    stored = version.record.target
    values = collect(gather(version.arrays["target"], rows[part]) for part in row_blocks(len(rows)))
    assert stored
    if stored.labels and len(values) and not MISSING <= values.min() <= values.max() < len(stored.labels):
        raise StoreError(f"The target of {version.files} has codes without a label. Build it again.")
    return Target(**vars(stored)), values


def as_labels(target: Target, values: np.ndarray) -> np.ndarray:
    """Each row's label, with None where it is missing; for regression the numbers as they are."""
    values = in_memory(values)
    if target.task == "regression":
        return values
    labels = np.array([*target.labels, None], object)
    if MISSING not in values and not any(isinstance(label, str) for label in target.labels):
        natural = np.array(target.labels)
        # Whole numbers past 64 bits would be rounded.
        labels = natural if natural.tolist() == list(target.labels) else labels
    return labels[values]


@dataclass(frozen=True, eq=False)
class StoredWords:
    """The bits of a store, as the source of a `BitMatrix`."""

    array: StoredArray[Grid]

    @property
    def chunk_rows(self) -> int:
        return self.array.layout.chunks[0]

    @property
    def scratch(self) -> int:
        # A chunk as stored, decoded and clipped, and the rows picked from it.
        return 4 * self.array.layout.chunk_bytes

    def read(self, rows: Rows, words: range) -> np.ndarray:
        return read_tiles(rows, words, self.array.layout.chunks, self._chunk)

    def _chunk(self, index: tuple[int, int], into: np.ndarray | None) -> np.ndarray:
        room = np.empty(self.array.layout.chunks, np.uint64) if into is None else into
        return self.array.chunk(index, room)

    def expect(self, rows: Rows, words: range) -> None:
        grid = self.array.layout
        columns = [j for j, *_ in split_by_chunk(words, grid.chunks[1])]
        for i, *_ in split_by_chunk(rows, grid.chunks[0]):
            for j in columns:
                self.array.files.expect(grid.key((i, j)))
