"""Arrow tables, Polars frames and Parquet files. They give the columns of the frame that they came from."""

import base64
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bitstore.errors import TableError
from bitstore.messages import listing, option, quote
from bitstore.tables.cells.arrays import as_cells, holds_numbers
from bitstore.tables.limits import check_width
from bitstore.tables.readers.files import TableFile, partition_of
from bitstore.tables.readers.spool import Kept, Spool
from bitstore.tables.source import (
    BATCH_BYTES,
    BATCH_CELLS,
    PIECE_CELLS,
    Hints,
    RawBatch,
    Source,
    SourceLayout,
    batch_rows,
)

_NULLABLE = re.compile(r"(?:U?Int|Float)\d+|boolean|string|.*\[pyarrow\]")
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
_EXOTIC = (pa.binary_view(), pa.month_day_nano_interval())
# For each column a Parquet reader holds a dictionary, and a page both packed and unpacked, of up to 1 MB.
_COLUMN_BYTES = 3 * 2**20
_MOST_PAGE_BYTES = 32 * _COLUMN_BYTES


@cache
def _register_pandas_types() -> None:
    """Arrow knows periods and intervals only once pandas has converted one."""
    pa.array(pd.array([], "period[D]"))


def _leaves(field: pa.Field, path: tuple[int, ...] = ()) -> Iterator[tuple[pa.Field, tuple[int, ...]]]:
    if pa.types.is_struct(field.type):
        for position, child in enumerate(field.flatten()):
            yield from _leaves(child, (*path, position))
    else:
        yield field, path


class ArrowSource(Source):
    def set_schema(self, schema: pa.Schema, hints: Hints, categorical: Collection[str] = ()) -> None:
        """A struct gives columns such as `a.b`. A frame's index is a column only if it is asked for."""
        pandas = schema.pandas_metadata or {}
        stored = [name for name in pandas.get("index_columns", []) if name in schema.names]
        unnamed = set(filter(_UNNAMED_INDEX.fullmatch, schema.names))
        index = {name for name in (*stored, *unnamed) if not hints.asks_for(name)}
        if index - unnamed and not hints.like:
            self.notes = [
                f"{listing(sorted(index - unnamed))} is left out, since it is the index of a frame. "
                f"{option('keep')} uses it, and {option('id')} carries it to the outputs."
            ]
        leaves = [
            (leaf, (position, *path))
            for position, field in enumerate(schema)
            if field.name not in index
            for leaf, path in _leaves(field)
        ]
        check_width(len(leaves), self.origin)
        self.set_names([leaf.name for leaf, _ in leaves])
        self.paths = [path for _, path in leaves]
        """For each column, the position of its field in the schema, and then inside each struct."""
        self.categorical = {j for j, (leaf, _) in enumerate(leaves) if leaf.name in categorical}
        # Release 0.1 read a period in a file as its number.
        old = hints.like.number_index if hints.like and not hints.like.rules.typed_periods else ()
        self.ordinals = {
            j for j, (leaf, _) in enumerate(leaves) if leaf.name in old and "period" in str(leaf.type)
        }
        dtypes = {each.get("field_name"): str(each.get("numpy_type")) for each in pandas.get("columns", [])}
        self.nullable = {
            j for j, (leaf, _) in enumerate(leaves) if _NULLABLE.fullmatch(dtypes.get(leaf.name, ""))
        }
        self.numeric = {j for j, (leaf, _) in enumerate(leaves) if holds_numbers(leaf)} - self.categorical

    def _typed(self, fields: RawBatch, wanted: Sequence[int]) -> Iterator[RawBatch]:
        """Batches of the wanted columns, from the cells of their fields in the schema."""
        for part in fields.cut_by_bytes():
            yield RawBatch(part.n_rows, {j: self._column(j, part.columns[self.paths[j][0]]) for j in wanted})

    def _column(self, position: int, field_cells: pa.Array | pa.ChunkedArray) -> Any:
        _, *inner = self.paths[position]
        cells = _plain(pc.struct_field(field_cells, inner) if inner else field_cells)
        if position in self.ordinals:
            return cells.cast(pa.int64())
        if position in self.categorical and not pa.types.is_dictionary(cells.type):
            return cells.dictionary_encode()
        return cells


def _plain(cells: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """The same values without the encodings for which Arrow lacks functions."""
    if not _is_exotic(kind := cells.type):
        return cells
    if isinstance(cells, pa.ChunkedArray):
        return pa.chunked_array(map(_plain, cells.chunks))
    if pa.types.is_run_end_encoded(kind):
        ends = np.minimum(cells.run_ends.to_numpy(), cells.offset + len(cells)).clip(cells.offset)
        return _plain(
            _items(cells.values).take(np.repeat(np.arange(len(ends)), np.diff(ends, prepend=cells.offset)))
        )
    if pa.types.is_binary_view(kind):
        return cells.cast(pa.large_binary())
    if not isinstance(kind, _LISTS):  # Unions and intervals.
        return as_cells(
            cells.to_pylist() if pa.types.is_union(kind) else [v and str(v) for v in cells.to_pylist()]
        )
    ends = np.cumsum(pc.list_value_length(cells).fill_null(0).to_numpy(), dtype=np.int64)
    return pa.LargeListArray.from_arrays(np.append(0, ends), _items(cells.flatten()), mask=cells.is_null())


def _items(cells: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(cells.type):
        return _items(cells.dictionary).take(cells.indices)
    return as_cells(_plain(cells))


def _is_exotic(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.ListViewType | pa.LargeListViewType):
        return True
    if isinstance(kind, _LISTS) and not pa.types.is_map(kind):
        item = kind.value_type
        return pa.types.is_dictionary(item) or item == pa.string_view() or _is_exotic(item)
    return isinstance(kind, pa.RunEndEncodedType | pa.UnionType) or kind in _EXOTIC


def from_polars(frame: Any) -> pa.Table:
    """Arrow has no integers of 128 bits, and would take a Python object's address for its value."""
    import polars as pl

    def narrowed(kind: Any, integers: Any) -> Any:
        if isinstance(kind, pl.Struct):
            return pl.Struct({field.name: narrowed(field.dtype, integers) for field in kind.fields})
        if isinstance(kind, pl.List | pl.Array):
            return pl.List(narrowed(kind.inner, integers)) if "Int128" in str(kind) else kind
        return integers if "Int128" in str(kind) else kind

    def plain(column: Any) -> pa.ChunkedArray:
        if column.dtype == pl.Object:
            return as_cells(column.to_list())
        try:
            return pa.chunked_array(column.cast(narrowed(column.dtype, pl.Int64)))
        except pl.exceptions.InvalidOperationError:
            return pa.chunked_array(column.cast(narrowed(column.dtype, pl.String)))

    odd = {name for name, kind in frame.schema.items() if kind == pl.Object or "Int128" in str(kind)}
    if not odd:
        return pa.table(frame)
    return pa.table(
        {c.name: plain(c) if c.name in odd else pa.chunked_array(c) for c in frame.iter_columns()}
    )


def _n_bytes(table: pa.Table) -> int:
    try:
        return table.nbytes
    except pa.ArrowException:  # Older versions cannot measure string views. This overrates a slice.
        return table.get_total_buffer_size()


class ArrowTable(ArrowSource):
    in_memory = True

    def __init__(self, table: pa.Table, hints: Hints) -> None:
        self.table, self.n_rows = table, len(table)
        self.set_schema(table.schema, hints)
        # Vectors and long texts count as several cells.
        self.row_cells = max(len(self.names), _n_bytes(table) // max(len(table), 1) // 8)
        self.working_bytes = 48 * min(BATCH_CELLS, len(table) * self.row_cells)

    def batches(self, wanted: Sequence[int]) -> Iterator[RawBatch]:
        step = batch_rows(self.row_cells)
        fields = {self.paths[position][0] for position in wanted}
        for start in range(0, len(self.table), step):
            rows = self.table.slice(start, step)
            yield from self._typed(RawBatch(len(rows), {j: rows.column(j) for j in fields}), wanted)


class Parquet(ArrowSource):
    """It is read a few rows at a time, however large its row groups are."""

    layout = SourceLayout("parquet")

    def __init__(self, file: TableFile, hints: Hints) -> None:
        self.path, self.origin = file.path.absolute(), file.name
        self.encoded: dict[str, pa.DataType] = {}
        """Columns of text that are decoded only once a batch is cut, since a long cell may repeat."""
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
            self.partition_keys = self.names[-len(keys) :]
        self.groups = {i: metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)}
        self.n_rows = metadata.num_rows
        groups = [metadata.row_group(i) for i, n_rows in self.groups.items() if n_rows]
        cells = max(map(_row_cells, groups), default=0)
        pages = min(max(map(_page_bytes, groups), default=0), _MOST_PAGE_BYTES)
        texts = {field.name for field in schema if field.type in (pa.string(), pa.large_string())}
        chunks = [
            [c for c in map(g.column, range(g.num_columns)) if c.path_in_schema in texts]
            for g in groups
            if texts
        ]
        self.has_much_text = any(c.total_uncompressed_size > 2 * BATCH_BYTES for c in chain(*chunks))
        if not self.has_much_text:
            plain = {c.path_in_schema for c in chain(*chunks) if not _is_dictionary(c)}
            self.encoded = {name: schema.field(name).type for name in sorted(texts - plain)}
        # A writer checks a dictionary's size only now and then, so long cells make it a very large page.
        oversized = (sum(max(0, _dictionary_bytes(c) - _COLUMN_BYTES) for c in each) for each in chunks)
        pages += (5 if self.encoded else 3) * max(oversized, default=0)
        self.working_bytes = 48 * min(BATCH_CELLS, metadata.num_rows * cells) + pages

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        _register_pandas_types()
        try:
            with pq.ParquetFile(
                self.path,
                read_dictionary=list(self.encoded),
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
            if isinstance(error, pa.ArrowNotImplementedError):
                raise TableError(
                    f"{self.origin} has a type that Arrow cannot read ({quote(error)}). Write that column as "
                    "64-bit numbers or as text."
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
        return [self.copy_with(groups=run, n_rows=sum(run.values())) for run in runs]

    def batches(self, wanted: Sequence[int]) -> Iterator[RawBatch]:
        stored = [position for position in wanted if position not in self.keys]
        fields = sorted({self.paths[position][0] for position in stored}) or [0]
        with self._open() as file:
            for group in (group for group, n_rows in self.groups.items() if n_rows):
                about = file.metadata.row_group(group)
                step = batch_rows(max(len(wanted), _row_cells(about)))
                read = self._staged if _page_bytes(about) > _MOST_PAGE_BYTES else self._direct
                # A mean says little about a run of long cells, so much text is read in smaller steps.
                runs = read(file, group, fields, max(16, step // 32) if self.has_much_text else step)
                for cells in _coalesced(runs, step) if self.has_much_text else runs:
                    for batch in self._typed(RawBatch(len(cells[fields[0]]), cells), stored):
                        keys = {j: _repeat(*key, batch.n_rows) for j, key in self.keys.items()}
                        yield RawBatch(batch.n_rows, {**batch.columns, **keys})

    def _column(self, position: int, field_cells: pa.Array) -> Any:
        if kind := self.encoded.get(self.fields[self.paths[position][0]]):
            field_cells = field_cells.dictionary_decode().cast(kind)
        return super()._column(position, field_cells)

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
        for batch in zip(*[list(map(partial(self._stage, spool), strip)) for strip in strips], strict=True):
            yield {position: cells for kept in batch for position, cells in spool.columns(kept).items()}

    def _stage(self, spool: Spool, columns: dict[int, pa.Array]) -> Kept:
        try:
            return spool.put(columns)
        except OSError as error:
            raise TableError(
                f"The large row groups of {self.origin} need a temporary file: {error}."
            ) from None


def _page_bytes(group: pq.RowGroupMetaData) -> int:
    return min(2 * group.total_byte_size, _COLUMN_BYTES * group.num_columns)


def _dictionary_bytes(chunk: pq.ColumnChunkMetaData) -> int:
    """Unpacked, if the dictionary is as compressible as the other pages."""
    packed = chunk.data_page_offset - chunk.dictionary_page_offset if chunk.has_dictionary_page else 0
    total = chunk.total_compressed_size
    return chunk.total_uncompressed_size * min(packed, total) // max(total, 1)


def _is_dictionary(chunk: pq.ColumnChunkMetaData) -> bool:
    """Whether reading the chunk as a dictionary is cheap. Writers turn to plain pages once one is full."""
    size = chunk.total_uncompressed_size
    return chunk.has_dictionary_page and (size <= _COLUMN_BYTES or 2 * _dictionary_bytes(chunk) >= size)


def _coalesced(runs: Iterator[dict[int, pa.Array]], most_rows: int) -> Iterator[dict[int, pa.ChunkedArray]]:
    """The same rows in runs of about `most_rows`, or of fewer if they are long."""
    for first in runs:
        parts, n_rows, n_bytes = [], 0, 0
        for run in chain([first], runs):
            parts.append(run)
            n_rows += len(next(iter(run.values())))
            n_bytes += sum(cells.get_total_buffer_size() for cells in run.values())
            if n_rows >= most_rows or 2 * n_bytes >= BATCH_BYTES:
                break
        yield {position: pa.chunked_array([part[position] for part in parts]) for position in first}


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
