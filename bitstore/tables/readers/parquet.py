"""Parquet files, read a few rows at a time however large their row groups are."""

import base64
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from bitstore.errors import TableError
from bitstore.tables.cells import quote
from bitstore.tables.options import Hints
from bitstore.tables.readers.arrow import ArrowSource, register_pandas_types
from bitstore.tables.readers.files import TableFile, partition_of
from bitstore.tables.readers.spool import Spool, Ticket
from bitstore.tables.source import BATCH_CELLS, PIECE_CELLS, RawBatch, Source, batch_rows

# For each column a reader holds a dictionary, and a page both packed and unpacked, of up to 1 MB each.
_COLUMN_BYTES = 3 * 2**20
_MOST_PAGE_BYTES = 32 * _COLUMN_BYTES


class Parquet(ArrowSource):
    def __init__(self, file: TableFile, hints: Hints) -> None:
        self.path, self.origin = file.path.absolute(), file.name
        with self._open() as opened:
            schema, metadata = opened.schema_arrow, opened.metadata
        self.fields = schema.names
        if len(set(self.fields)) < len(self.fields):
            raise TableError(f"{self.origin} has several columns of one name. Rename them.")
        categorical = _categorical_columns(schema, metadata)
        self.set_schema(schema, hints, categorical)
        # One partition on its own has its key in the folders above it.
        asked = {
            name: value for name, value in partition_of(self.path.parent).items() if hints.asks_for(name)
        }
        keys = {
            name: value for name, value in (asked | dict(file.partition)).items() if name not in self.fields
        }
        self.keys = {
            position: (value, name in categorical)
            for position, (name, value) in enumerate(keys.items(), len(self.names))
        }
        """The value of each column that comes from a folder's name, and whether it is a categorical."""
        if keys:
            self.origin = "/".join(file.path.parts[-1 - len(keys) :])
            self.set_names([*self.names, *keys])
        self.groups = {i: metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)}
        self.n_rows = metadata.num_rows
        cells = max((_row_cells(metadata.row_group(i)) for i, n in self.groups.items() if n), default=0)
        pages = max((self._page_bytes(metadata.row_group(i)) for i in self.groups), default=0)
        self.working_bytes = 48 * min(BATCH_CELLS, metadata.num_rows * cells) + min(pages, _MOST_PAGE_BYTES)

    def _page_bytes(self, group: pq.RowGroupMetaData) -> int:
        return min(2 * group.total_byte_size, _COLUMN_BYTES * group.num_columns)

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        register_pandas_types()
        try:
            with pq.ParquetFile(
                self.path,
                buffer_size=2**14,
                pre_buffer=False,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit="us",  # Spark's year 9999 would overflow nanoseconds.
            ) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            if "Expected all lists to be of size" in str(error):
                raise TableError(
                    f"{self.origin} has missing vectors, which need pyarrow 26 or later. Upgrade pyarrow."
                ) from None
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

    def batches(self, wanted: Sequence[int]) -> Iterator[RawBatch]:
        stored = [position for position in wanted if position not in self.keys]
        fields = sorted({self.paths[position][0] for position in stored}) or [0]
        with self._open() as file:
            for group in (group for group, n_rows in self.groups.items() if n_rows):
                about = file.metadata.row_group(group)
                step = batch_rows(max(len(wanted), _row_cells(about)))
                read = self._staged if self._page_bytes(about) > _MOST_PAGE_BYTES else self._direct
                for cells in read(file, group, fields, step):
                    n_rows = len(cells[fields[0]])
                    columns = {j: self.column(j, cells[self.paths[j][0]]) for j in stored}
                    yield RawBatch(
                        n_rows, columns | {j: _repeat(*key, n_rows) for j, key in self.keys.items()}
                    )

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


def _row_cells(group: pq.RowGroupMetaData) -> int:
    """Long texts and lists count as several cells. Repeated items take few bytes in the file."""
    items = sum(group.column(j).num_values for j in range(group.num_columns))
    return max(items, group.total_byte_size // 8) // group.num_rows


def _categorical_columns(schema: pa.Schema, metadata: pq.FileMetaData) -> set[str]:
    """Arrow restores categoricals of text only, but its writer and pandas both record the others."""
    columns = (schema.pandas_metadata or {}).get("columns", [])
    names = {column.get("field_name") for column in columns if column.get("pandas_type") == "categorical"}
    if written := (metadata.metadata or {}).get(b"ARROW:schema"):
        original = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written)))
        names = names - set(original.names) | {f.name for f in original if pa.types.is_dictionary(f.type)}
    return names


def _repeat(value: str | None, categorical: bool, n_rows: int) -> pa.Array:
    cells = pa.repeat(pa.scalar(value, pa.string()), n_rows)
    return cells.dictionary_encode() if categorical else cells
