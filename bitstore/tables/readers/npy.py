"""NumPy's .npy files."""

from collections.abc import Iterator, Sequence
from copy import copy
from pathlib import Path

import numpy as np

from bitstore.errors import TableError
from bitstore.tables.readers.memory import open_object
from bitstore.tables.source import PIECE_CELLS, RawBatch, Source, batch_rows


class Npy(Source):
    """Rows are read and not mapped, since mapped pages would count against the budget."""

    n_rows: int

    def __init__(self, path: Path) -> None:
        self.path, self.origin = path.absolute(), path.name
        try:
            array = np.load(path, mmap_mode="r", allow_pickle=False)
        except (ValueError, EOFError) as error:
            raise TableError(
                f"{self.origin} is cut off, or holds Python objects ({error}). "
                "Save it again as numbers or text."
            ) from None
        self.offset, self.strides, self.by_column = array.offset, array.strides, not array.flags.c_contiguous
        self.dtype, self.row_shape = array.dtype, array.shape[1:]
        empty = open_object(array[:0] if array.ndim else array)
        self.names, self.named, self.numeric = empty.names, empty.named, empty.numeric
        self.first, self.n_rows = 0, len(array)
        self.row_cells = max(len(self.names), array[:1].nbytes // 8)

    def pieces(self) -> Sequence[Source]:
        step = batch_rows(self.row_cells, PIECE_CELLS)
        pieces = [copy(self) for _ in range(0, self.n_rows, step)]
        for index, piece in enumerate(pieces):
            piece.first, piece.n_rows = index * step, min(step, self.n_rows - index * step)
        return pieces

    def batches(self, wanted: Sequence[int]) -> Iterator[RawBatch]:
        step, stop = batch_rows(self.row_cells), self.first + self.n_rows
        for start in range(self.first, stop, step):
            shape = (min(step, stop - start), *self.row_shape)
            rows = np.empty(shape, self.dtype, "F" if self.by_column else "C")
            with self.path.open("rb") as file:
                for index, run in enumerate(rows.T if self.by_column else [rows]):
                    file.seek(self.offset + start * self.strides[0] + index * self.strides[-1])
                    if file.readinto(run.view(np.uint8).data) < run.nbytes:
                        raise TableError(f"{self.origin} was cut off while it was read.")
            yield from open_object(rows).batches(wanted)
