"""Parquet and .npy files, whose pieces can be read on their own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bitstore.errors import TableError
from bitstore.tables.limits import check_width
from bitstore.tables.sources.base import PIECE_CELLS, Batch, Source, batch_rows
from bitstore.tables.sources.memory import open_object

# Parquet's writers close a page at about this size, and a reader holds one page of each column.
_PAGE_BYTES = 2**20


class Parquet(Source):
    def __init__(self, path: Path) -> None:
        self.path, self.origin = path.absolute(), path.name
        with self._open() as file:
            schema, metadata = file.schema_arrow, file.metadata
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        self.fields = [name for name in schema.names if not (name in index and name.startswith("__index_"))]
        check_width(len(self.fields), self.origin)
        if len(set(self.fields)) < len(self.fields):
            raise TableError(f"{self.origin} has several columns of one name. Rename them.")
        self.set_names(self.fields)
        self.groups = {i: metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)}
        self.n_rows = metadata.num_rows
        largest = max((metadata.row_group(i).total_byte_size for i in self.groups), default=0)
        self.working_bytes += min(2 * largest, 3 * _PAGE_BYTES * len(self.fields))

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(self.path, buffer_size=2**14, pre_buffer=False) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            raise TableError(
                f"{self.origin} is cut off or damaged ({error}). Fetch or write it again."
            ) from None

    def pieces(self) -> Sequence[Source]:
        runs: list[dict[int, int]] = []
        room = 0
        for group, n_rows in self.groups.items():
            if room <= 0:
                runs.append({})
                room = batch_rows(len(self.names), PIECE_CELLS)
            runs[-1][group] = n_rows
            room -= n_rows
        pieces = [copy(self) for _ in runs]
        for piece, run in zip(pieces, runs, strict=True):
            piece.groups, piece.n_rows = run, sum(run.values())
        return pieces

    def batches(self, wanted: Sequence[int]) -> Iterator[Batch]:
        fields = [self.fields[position] for position in wanted]
        with self._open() as file:
            for group in self.groups:
                for rows in file.iter_batches(batch_rows(len(fields)), [group], fields, use_threads=False):
                    yield Batch(
                        rows.num_rows, {j: rows.column(name) for j, name in zip(wanted, fields, strict=True)}
                    )


class Npy(Source):
    n_rows: int

    def __init__(self, path: Path) -> None:
        self.path, self.origin = path.absolute(), path.name
        array = self._map()
        empty = open_object(array[:0] if array.ndim else array)
        self.names, self.named, self.first, self.n_rows = empty.names, empty.named, 0, len(array)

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
