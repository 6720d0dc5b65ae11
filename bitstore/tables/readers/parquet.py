"""Parquet files, read a few rows at a time however large their row groups are."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from bitstore.errors import TableError
from bitstore.tables.cells import holds_numbers, quote
from bitstore.tables.limits import check_width
from bitstore.tables.readers.base import BATCH_CELLS, PIECE_CELLS, Batch, Source, batch_rows
from bitstore.tables.readers.spool import Spool, Ticket

# For each column a reader holds a dictionary, and a page both packed and unpacked, of up to 1 MB each.
_COLUMN_BYTES = 3 * 2**20
_MOST_PAGE_BYTES = 32 * _COLUMN_BYTES


class Parquet(Source):
    def __init__(self, path: Path) -> None:
        self.path, self.origin = path.absolute(), path.name
        with self._open() as file:
            schema, metadata = file.schema_arrow, file.metadata
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        fields = [
            field for field in schema if not (field.name in index and field.name.startswith("__index_"))
        ]
        self.fields = [field.name for field in fields]
        check_width(len(fields), self.origin)
        if len(set(self.fields)) < len(fields):
            raise TableError(f"{self.origin} has several columns of one name. Rename them.")
        self.set_names(self.fields)
        self.numeric = {position for position, field in enumerate(fields) if holds_numbers(field)}
        self.groups = {i: metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)}
        self.n_rows = metadata.num_rows
        pages = max((self._page_bytes(metadata.row_group(i)) for i in self.groups), default=0)
        self.working_bytes = 48 * min(BATCH_CELLS, metadata.num_rows * len(fields)) + min(
            pages, _MOST_PAGE_BYTES
        )

    def _page_bytes(self, group: pq.RowGroupMetaData) -> int:
        return min(2 * group.total_byte_size, _COLUMN_BYTES * len(self.fields))

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(
                self.path, buffer_size=2**14, pre_buffer=False, page_checksum_verification=True
            ) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            raise TableError(
                f"{self.origin} is cut off or damaged ({quote(error)}). Fetch or write it again."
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
        wanted = wanted or [0]
        with self._open() as file:
            for group in (group for group, n_rows in self.groups.items() if n_rows):
                about = file.metadata.row_group(group)
                # Long texts count as several cells.
                step = batch_rows(max(len(wanted), about.total_byte_size // about.num_rows // 8))
                read = self._staged if self._page_bytes(about) > _MOST_PAGE_BYTES else self._direct
                for columns in read(file, group, wanted, step):
                    yield Batch(len(columns[wanted[0]]), columns)

    def _direct(
        self, file: pq.ParquetFile, group: int, wanted: Sequence[int], step: int
    ) -> Iterator[dict[int, pa.Array]]:
        fields = {position: self.fields[position] for position in wanted}
        for rows in file.iter_batches(step, [group], list(fields.values()), use_threads=False):
            yield {position: rows.column(name) for position, name in fields.items()}

    def _staged(
        self, file: pq.ParquetFile, group: int, wanted: Sequence[int], step: int
    ) -> Iterator[dict[int, pa.Array]]:
        """The pages of all columns do not fit at once, so a few columns at a time go through a spool."""
        spool, width = Spool(), _MOST_PAGE_BYTES // _COLUMN_BYTES
        strips = (
            self._direct(file, group, wanted[j : j + width], step) for j in range(0, len(wanted), width)
        )
        for tickets in zip(*[list(map(partial(self._stage, spool), strip)) for strip in strips], strict=True):
            yield {position: cells for ticket in tickets for position, cells in spool.get(ticket).items()}

    def _stage(self, spool: Spool, columns: dict[int, pa.Array]) -> Ticket:
        try:
            return spool.put(columns)
        except OSError as error:
            raise TableError(
                f"The large row groups of {self.origin} need a temporary file: {error}."
            ) from None
