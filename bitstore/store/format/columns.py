"""The table's typed columns, as Parquet files: one for each group of columns and run of rows."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import compress, pairwise
from operator import mul

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bitstore.errors import StoreError
from bitstore.schema import Schema
from bitstore.store.backends.files import Files
from bitstore.store.format.damage import read_hashed
from bitstore.store.format.layout import PART_BYTES, ColumnParts
from bitstore.store.format.record import ColumnGroup, Record
from bitstore.store.format.version import Version
from bitstore.tables import Table, open_stored, stored_names

_NUMBER = pa.float64()
_SUMMARY = pa.float32()  # Only history is stored so.
_PROBED_ROWS = 1024


def _blank(n_rows: int) -> pa.Table:
    """Rows need a column in order to be counted. A sparse batch has all its numbers in the first group."""
    return pa.table({"": pa.nulls(n_rows)})


def encode_part(values: pa.Table) -> bytes:
    """A Parquet file. Numbers that hardly repeat are split into bytes, which LZ4 packs five times quicker."""
    values = values.combine_chunks() if values.num_columns else _blank(len(values))
    sink, split = pa.BufferOutputStream(), _varied_numbers(values)
    # At its limit, Parquet gives up on the dictionary of a column whose values do not repeat.
    pq.write_table(
        values,
        sink,
        compression="lz4",
        use_dictionary=[name for name in values.column_names if name not in split] if split else True,
        use_byte_stream_split=list(split),
        dictionary_pagesize_limit=2**17,
        write_statistics=False,
    )
    return sink.getvalue().to_pybytes()


def read_part(data: bytes, names: list[str], n_rows: int | None = None) -> pa.Table:
    """Those of the named columns that a Parquet file has."""
    file = pq.ParquetFile(pa.BufferReader(data))
    if n_rows not in (None, file.metadata.num_rows):
        raise ValueError("it has the wrong number of rows")
    table, wanted = file.read(names, use_threads=False), set(names)
    # Parquet reads the name a.b also as a field of a column a.
    return table.select([name for name in table.column_names if name in wanted])


def _varied_numbers(values: pa.Table) -> set[str]:
    """The columns of numbers whose first values nearly all differ."""
    types, n_rows = values.schema.types, min(_PROBED_ROWS, len(values) // 8)
    if set(types) == {_SUMMARY}:
        return set(values.column_names)
    places = [place for place, kind in enumerate(types) if kind == _NUMBER]
    # Parquet names a nested column by a path with dots, which could be taken for one of these.
    if not places or n_rows < 32 or any(kind.num_fields for kind in types):
        return set()
    (head,) = values.select(places)[:n_rows].to_batches()
    cells = np.sort(head.to_tensor(null_to_nan=True, row_major=False).to_numpy().T)
    return set(compress(head.schema.names, (cells[:, 1:] > cells[:, :-1]).mean(axis=1) > 0.97))


def names_by_group(groups: Sequence[ColumnGroup], names: Collection[str]) -> list[list[str]]:
    """For each group of columns, those of `names` that it holds."""
    added = {name: number for number, group in enumerate(groups) for name in group.names}
    held: list[list[str]] = [[] for _ in groups]
    for name in names:
        held[added.get(name, 0)].append(name)
    return held


@dataclass(frozen=True)
class PartFile:
    files: Files
    key: str
    checksum: int
    rows: range

    def content(self) -> bytes:
        return read_hashed(self.files, f"{self.checksum:016x}", self.key)

    def read(self, names: list[str]) -> pa.Table:
        data = self.content()
        try:
            return read_part(data, names, len(self.rows))
        except (ValueError, OSError, pa.ArrowException) as error:
            raise StoreError(
                f"{self.key} in {self.files} is malformed ({error}). Build the store again."
            ) from None


@dataclass(frozen=True)
class StoredRows:
    """A run of rows, which any process can read on its own."""

    rows: range
    groups: tuple[ColumnGroup, ...]
    files: list[list[PartFile]]
    """For each group, its files that hold some of these rows."""

    @property
    def n_rows(self) -> int:
        return len(self.rows)

    def read(self, names: Collection[str]) -> Iterator[pa.Table]:
        """The rows in order, holding one file of each group at a time."""
        wanted = names_by_group(self.groups, names)
        files = {number: iter(files) for number, files in enumerate(self.files) if wanted[number]}
        held: dict[int, tuple[range, pa.Table]] = {}
        start = self.rows.start
        while start < self.rows.stop:
            for number, remaining in files.items():
                if number not in held or start not in held[number][0]:
                    file = next(remaining)
                    held[number] = file.rows, file.read(wanted[number])
            stop = min([self.rows.stop, *(rows.stop for rows, _ in held.values())])
            yield _side_by_side(
                [table[start - rows.start : stop - rows.start] for rows, table in held.values()], stop - start
            )
            start = stop


def _side_by_side(tables: list[pa.Table], n_rows: int) -> pa.Table:
    tables = [table for table in tables if table.num_columns]
    if not tables:
        return _blank(n_rows).select([])
    if len(tables) == 1:
        return tables[0]
    fields = [field for table in tables for field in table.schema]
    return pa.table([column for table in tables for column in table.columns], pa.schema(fields))


@dataclass(frozen=True)
class StoredColumns:
    """The columns of a version or of a draft."""

    files: Files
    record: Record
    checksums: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, version: Version) -> "StoredColumns":
        checksums = {
            parts.name: version.arrays[parts.name].checksums for parts in version.record.column_parts
        }
        return cls(version.files, version.record, checksums)

    def runs(self, rows: range, names: Collection[str]) -> list[StoredRows]:
        """The rows, cut wherever a file ends in every group that holds some of these columns."""
        held = names_by_group(self.record.columns or (), names)
        groups = list(compress(self.record.column_parts, held)) or self.record.column_parts
        shared = reduce(np.intersect1d, (parts.edges for parts in groups))
        edges = [rows.start, *shared[(rows.start < shared) & (shared < rows.stop)].tolist(), rows.stop]
        return [self._run(range(*pair)) for pair in pairwise(edges)]

    def table(self, schema: Schema, rows: range | None = None) -> Table:
        """The columns of `schema` as a table like any other, whose parts workers can read on their own."""
        names = stored_names(schema, [column.name for column in schema.columns])
        return open_stored(schema, self.runs(rows or range(self.record.rows), names))

    def _run(self, rows: range) -> StoredRows:
        files = [
            [self._file(parts, number) for number in parts.overlapping(rows)]
            for parts in self.record.column_parts
        ]
        return StoredRows(rows, self.record.columns or (), files)

    def _file(self, parts: ColumnParts, number: int) -> PartFile:
        key, checksum = parts.key((number,)), int(self.checksums[parts.name][number])
        return PartFile(self.files, key, checksum, parts.rows(number))

    def read_bytes(self, names: Collection[str]) -> int:
        """What one task takes to read these columns: a file, and each group's decoded cells."""
        groups = self.record.columns or ()
        heights = [max(group.sizes) for group in groups]
        cells = sum(map(mul, heights, map(len, names_by_group(groups, names))))
        return 2 * PART_BYTES + 24 * cells
