"""NumPy's .npy files, mapped a batch at a time."""

from collections.abc import Iterator, Sequence
from copy import copy
from pathlib import Path

import numpy as np

from bitstore.errors import TableError
from bitstore.tables.sources.base import PIECE_CELLS, Batch, Source, batch_rows
from bitstore.tables.sources.memory import open_object


class Npy(Source):
    n_rows: int

    def __init__(self, path: Path) -> None:
        self.path, self.origin = path.absolute(), path.name
        array = self._map()
        empty = open_object(array[:0] if array.ndim else array)
        self.names, self.named, self.first, self.n_rows = empty.names, empty.named, 0, len(array)
        self.numeric = empty.numeric

    def _map(self) -> np.ndarray:
        try:
            array = np.load(self.path, mmap_mode="r", allow_pickle=False)
        except (ValueError, EOFError) as error:
            raise TableError(
                f"{self.origin} is cut off, or holds Python objects ({error}). "
                "Save it again as numbers or text."
            ) from None
        return array[:, None] if array.ndim == 1 and not array.dtype.names else array

    def pieces(self) -> Sequence[Source]:
        step = batch_rows(len(self.names), PIECE_CELLS)
        pieces = [copy(self) for _ in range(0, self.n_rows, step)]
        for index, piece in enumerate(pieces):
            piece.first, piece.n_rows = index * step, min(step, self.n_rows - index * step)
        return pieces

    def batches(self, wanted: Sequence[int]) -> Iterator[Batch]:
        step, stop = batch_rows(len(self.names)), self.first + self.n_rows
        for start in range(self.first, stop, step):
            # Mapped pages count as resident memory, so each batch has a mapping of its own.
            yield from open_object(np.array(self._map()[start : min(start + step, stop)])).batches(wanted)
