"""The typed values that a store keeps, read as blocks, as a frame or as a target."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.errors import TableError
from bitstore.messages import option, quote
from bitstore.schema import BOOLEAN_LEVELS, INFERRED, Column, Dtype, Schema, Target, Task
from bitstore.tables.block import SPARSE, SPARSE_TYPE, Block, BlockBuilder
from bitstore.tables.cells.arrays import (
    as_cells,
    as_text,
    flags,
    floats,
    holds_numbers,
    is_text_type,
    lengths,
    sparse,
)
from bitstore.tables.cells.columns import PLAIN_NUMBER, has_words, stored_numbers
from bitstore.tables.cells.dates import has_time_fields, plain_times, with_own_offsets
from bitstore.tables.inference.target import MOST_NUMERIC_CLASSES
from bitstore.tables.opening import read_column
from bitstore.tables.options import ReadOptions
from bitstore.tables.source import BATCH_CELLS
from bitstore.tables.table import Part, Table

_VALUE_TYPES = {"int": ["int64", "uint64"], "float": ["float64"], "bool": ["bool"], "str": []}
_NOT_AS_PRINTED = r"^\+|^-?0\d|\.\d*[1-9]0+$"
"""A code such as 02134 or 3.10, which a number would spell otherwise."""
NULLABLE = {
    pa.type_for_alias(name.lower()): name
    for name in [f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
    + ["Float32", "Float64"]
} | {pa.bool_(): "boolean", pa.string(): "string", pa.large_string(): "string"}


class StoredPiece(Protocol):
    """Consecutive stored rows. It must be possible to pickle it."""

    @property
    def n_rows(self) -> int: ...

    def read(self, names: list[str]) -> Iterable[pa.Table]:
        """The rows in order, with those of the named columns that the piece has."""


def stored_names(schema: Schema, names: Iterable[str]) -> list[str]:
    """The Arrow columns that may hold these columns of the schema."""
    names = list(names)
    sparse = schema.row_cells and any(schema.column(name).kind == "number" for name in names)
    return [SPARSE, *names] if sparse else names


def from_values(values: pa.Table, schema: Schema, start: int = 0) -> Block:
    """The block that these stored values came from. A column that they lack is missing in every row."""
    return _block(values, BlockBuilder(schema), start)


def _block(values: pa.Table, builder: BlockBuilder, start: int) -> Block:
    places = {name: place for place, name in enumerate(values.column_names)}

    def cells_of(name: str) -> pa.Array | None:
        return as_cells(values.column(places[name])) if name in places else None

    matrix = _sparse_matrix(values, builder) if SPARSE in places and builder.plain else None
    return builder.build(start, len(values), cells_of, matrix, lambda row: f"row {start + row + 1:,}")


def _sparse_matrix(values: pa.Table, builder: BlockBuilder) -> Any:
    """The plain numbers, from the lists of cells and from any columns that were stored on their own."""
    entries = []
    slots = pc.index_in(pa.array(values.column_names), builder.plain_names).to_pylist()
    for name, slot, column in zip(values.column_names, slots, values.columns, strict=True):
        if name == SPARSE:
            lists = as_cells(column)
            names, numbers = lists.flatten().flatten()
            found = pc.index_in(names, builder.plain_names)
            rows, wanted = np.repeat(np.arange(len(lists)), lengths(lists)), flags(found.is_valid())
            entries.append((floats(numbers)[wanted], rows[wanted], found.drop_null().to_numpy()))
        elif slot is not None:
            numbers = builder.reader(builder.schema.column(name)).read(as_cells(column)).numbers
            entries.append((numbers, np.arange(len(values)), np.full(len(values), slot)))
    numbers, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    return sparse().csr_array((numbers, (rows, columns)), shape=(len(values), len(builder.plain)))


@dataclass(frozen=True)
class StoredPart(Part):
    piece: StoredPiece

    def read(self, first: int = 0) -> Iterator[Block]:
        done = 0
        for values in self.piece.read(stored_names(self.builder.schema, self.builder.names)):
            if (skipped := max(0, first - done)) < len(values):
                yield _block(
                    values[skipped:] if skipped else values, self.builder, self.start + done + skipped
                )
            done += len(values)


def open_stored(schema: Schema, pieces: Sequence[StoredPiece], values: bool = False) -> Table:
    """A table of stored rows, which needs no scan. The schema may have fewer columns, or more levels."""
    builder = BlockBuilder(schema, values=values)
    starts = np.cumsum([0, *(piece.n_rows for piece in pieces)]).tolist()
    parts = [
        StoredPart(start, p.n_rows, builder, p) for start, p in zip(starts, pieces, strict=False) if p.n_rows
    ]
    working_bytes = 48 * min(BATCH_CELLS, starts[-1] * len(schema.stored))
    return Table(schema, parts, builder.row_bytes(schema.row_cells, {}), working_bytes)


def stored_column(values: pa.Table, schema: Schema, name: str) -> pa.Array:
    """One column's values as they would be stored now, however they were when the rows were written."""
    column = schema.column(name)
    if _has(values, name):
        cells = as_cells(values.column(name))
    elif column.kind == "number" and _has(values, SPARSE):
        cells = stored_numbers(_unpacked(values, [name])[name])
    else:
        cells = pa.nulls(len(values))
    if cells.type == pa.string() and column.kind in ("category", "boolean", "text"):
        return cells
    is_float = column.kind == "number" and not (column.levels or schema.dtype(name).is_exact)
    if cells.type == pa.float64() and is_float:
        return cells
    return BlockBuilder(schema).reader(column, carried=True).read(cells, values=True).values


def stored_columns(values: pa.Table, schema: Schema, names: Collection[str]) -> dict[str, pa.Array]:
    """`stored_column` of each. A sparse table's cells are unpacked once for all."""
    packed = [name for name in names if schema.column(name).kind == "number" and not _has(values, name)]
    if packed and _has(values, SPARSE):
        numbers = {name: stored_numbers(cells) for name, cells in _unpacked(values, packed).items()}
        values = pa.table(dict(zip(values.column_names, values.columns, strict=True)) | numbers)
    return {name: stored_column(values, schema, name) for name in names}


def joined_values(tables: Sequence[pa.Table], schema: Schema, wanted: Collection[str] = ()) -> pa.Table:
    """The rows of several stored tables in one, without any cell of a column that `schema` lacks.

    The `wanted` columns, and those on whose type the tables differ, are as they would be stored now.
    """
    types = [dict(zip(table.column_names, table.schema.types, strict=True)) for table in tables]
    names = dict.fromkeys([*(name for own in types for name in own), *wanted])
    columns, wanted = {}, set(wanted)
    for name in names:
        if name == SPARSE:
            others = pa.array([c.name for c in schema.columns if c.name not in names], pa.string())
            pieces = [_sparse_cells(table, others) for table in tables]
        elif name in wanted or len({own.get(name) for own in types}) > 1:
            pieces = [stored_column(table, schema, name) for table in tables]
        else:
            pieces = [chunk for table in tables for chunk in table.column(name).chunks]
        columns[name] = pa.chunked_array(pieces)
    return pa.table(columns) if columns else pa.table({"": pa.nulls(sum(map(len, tables)))}).select([])


def _sparse_cells(values: pa.Table, names: pa.Array) -> pa.Array:
    """The lists of a sparse table, with only the cells of these columns."""
    if not _has(values, SPARSE):
        return pa.array([[]] * len(values), SPARSE_TYPE)
    lists = as_cells(values.column(SPARSE))
    is_kept = flags(pc.is_in((cells := lists.flatten()).field("column"), names))
    ends = np.append(0, is_kept.cumsum())[np.append(0, lengths(lists).cumsum())]
    return pa.ListArray.from_arrays(ends.astype(np.int32), cells.filter(is_kept), SPARSE_TYPE)


def _listed(values: pa.Table | Iterable[pa.Table]) -> list[pa.Table]:
    return [values] if isinstance(values, pa.Table) else list(values)


def _whole_column(tables: list[pa.Table], schema: Schema, name: str) -> pa.Array:
    pieces = [stored_column(table, schema, name) for table in tables]
    if len(pieces) == 1:
        return pieces[0]
    is_text = pieces[0].type == pa.string()  # Which holds no more than 2 GB.
    return pa.concat_arrays([piece.cast(pa.large_string()) for piece in pieces] if is_text else pieces)


def _has(values: pa.Table, name: str) -> bool:
    return bool(values.schema.get_all_field_indices(name))


def _unpacked(values: pa.Table, names: list[str]) -> dict[str, np.ndarray]:
    """These columns of numbers, out of the cells of a sparse table."""
    builder = BlockBuilder(Schema(tuple(Column(name, "number") for name in names)))
    return dict(zip(names, _sparse_matrix(values, builder).toarray().T, strict=True))


def in_users_type(cells: pa.Array, column: Column, dtype: Dtype) -> pa.Array:
    """The first type that holds every value. Numbers that Arrow has no type for stay as their digits."""
    if has_time_fields(cells):
        return plain_times(cells, column.zone)
    if column.kind in ("date", "vector") or dtype.name in ("str", "decimal"):
        return cells
    if dtype.name not in ("", "null", "object"):
        names = [dtype.name]
    else:
        names = _VALUE_TYPES["int" if dtype.name == "object" else column.value_type]
        if is_text_type(cells.type):
            spellings = pc.unique(cells)
            if column.kind != "category" and _are_truths(spellings):  # As pandas reads them.
                names = ["bool"]
            elif names and pc.match_substring_regex(spellings, _NOT_AS_PRINTED).true_count:
                names = []
    for kind in map(pa.type_for_alias, names):
        with suppress(pa.ArrowInvalid):
            return (as_text(cells) if is_text_type(cells.type) else cells).cast(
                pa.list_(kind) if column.kind == "set" else kind
            )
    return cells


def _are_truths(spellings: pa.Array) -> bool:
    words = pc.ascii_lower(as_text(spellings.drop_null()))
    return len(words) > 0 and not pc.is_in(words, pa.array(BOOLEAN_LEVELS)).false_count


def are_decimals(cells: pa.Array, dtype: Dtype) -> bool:
    """Whether these are the digits of numbers that no float or integer type holds."""
    are_digits = is_text_type(cells.type) and dtype.name in ("decimal", "object")
    return are_digits and not pc.match_substring_regex(cells, PLAIN_NUMBER).false_count


def _exact_number(digits: str) -> int | float | Decimal:
    number = Decimal(digits)
    if digits.lstrip("-").isdigit():
        return int(number)
    return float(digits) if Decimal(repr(float(digits))) == number else number


def to_series(cells: pa.Array, column: Column, dtype: Dtype) -> pd.Series:
    """A stored column in the type that the user gave it."""
    if has_words(cells):
        numbers, words = cells.flatten()
        series = to_series(numbers, column, dtype)
        series = series if dtype.name == "str" else series.astype(object)
        return series.mask(flags(words.is_valid()), words.to_pandas())
    if column.many_zones and has_time_fields(cells) and "offset" in cells.type.names:
        return with_own_offsets(cells)
    cells = in_users_type(cells, column, dtype)
    if are_decimals(cells, dtype):
        read = Decimal if dtype.name == "decimal" else _exact_number
        return pd.Series([cell and read(cell) for cell in cells.to_pylist()], dtype=object)
    if dtype.categorical:
        return categorical(cells, dtype.order)
    # Without NA, a missing value would make floats of long integers.
    if (dtype.nullable or (cells.null_count and _has_long_integers(cells))) and cells.type in NULLABLE:
        return pd.Series(pd.api.types.pandas_dtype(NULLABLE[cells.type]).__from_arrow__(cells))
    return pd.Series(cells.to_numpy(zero_copy_only=False)) if holds_numbers(cells) else cells.to_pandas()


def _has_long_integers(cells: pa.Array) -> bool:
    return pa.types.is_integer(cells.type) and bool((np.abs(floats(cells)) >= 2**53).any())


def categorical(cells: pa.Array, order: Sequence[str]) -> pd.Series:
    """The order is dropped if a later row has a value outside it."""
    if order:
        categories = pa.array(order, pa.string())
        codes = pc.index_in(as_text(cells), as_text(categories))
        if is_text_type(cells.type):  # Two categories may differ only in their spaces.
            codes = pc.coalesce(pc.index_in(cells, categories.cast(cells.type)), codes)
        if codes.null_count == cells.null_count:
            with suppress(pa.ArrowInvalid):
                categories = categories.cast(cells.type)
            numbers = codes.fill_null(-1).to_numpy()
            return pd.Series(pd.Categorical.from_codes(numbers, categories.to_pandas(), ordered=True))
    series = cells.dictionary_encode().to_pandas()
    return series.cat.reorder_categories(series.cat.categories.sort_values())


def to_frame(
    values: pa.Table | Iterable[pa.Table], schema: Schema, names: Iterable[str] | None = None
) -> pd.DataFrame:
    """The named columns, or all, from one table or several in order, in the user's types."""
    tables = _listed(values)
    return side_by_side(to_columns(tables, schema, names), pd.RangeIndex(sum(map(len, tables))))


def to_columns(
    tables: list[pa.Table], schema: Schema, names: Iterable[str] | None = None
) -> dict[str, pd.Series | np.ndarray]:
    """The columns of `to_frame`."""
    columns = schema.stored if names is None else list(map(schema.column, names))
    found: dict[str, Any] = {}
    if all(_has(table, SPARSE) for table in tables):
        packed = [c.name for c in columns if c.kind == "number" and not any(_has(t, c.name) for t in tables)]
        pieces = [_unpacked(table, packed) for table in tables]
        found = {name: np.concatenate([piece[name] for piece in pieces]) for name in packed}
    return {
        c.name: found[c.name]
        if c.name in found
        else to_series(_whole_column(tables, schema, c.name), c, schema.dtype(c.name))
        for c in columns
    }


def side_by_side(columns: Mapping[str, pd.Series | np.ndarray], index: pd.Index) -> pd.DataFrame:
    """A frame of columns in their order of rows. Aligning them would take longer than reading a few rows."""

    def cells(column: pd.Series | np.ndarray) -> Any:
        if isinstance(column, np.ndarray):
            return column
        return column.set_axis(index) if column.dtype == object else column.array  # Or pandas guesses a type.

    return pd.DataFrame({name: cells(column) for name, column in columns.items()}, index)


def stored_target(
    values: pa.Table | Iterable[pa.Table], schema: Schema, name: str, task: Task | None = None
) -> tuple[Target, np.ndarray]:
    """A stored column, from one table or several in order, read as it would be as the target of a build.

    For regression, any words among its numbers count as missing.
    """
    column = schema.column(name)
    if column.kind in ("vector", "set"):
        raise TableError(f"Column {quote(name)} holds lists. Choose a column with one value in each row.")
    cells, words = _whole_column(_listed(values), schema, name), None
    if has_words(cells):
        cells, words = cells.flatten()
    cells = in_users_type(cells, column, dtype := schema.dtype(name))
    if is_text_type(cells.type):
        cells = as_text(cells)
        if column.kind == "number" and (dtype.name != "str" or task != "classification"):
            cells = in_users_type(cells.cast(pa.float64()), column, INFERRED)
    if words is not None and words.null_count < len(words):
        cells = pc.coalesce(words, as_text(cells))
    mixed = column.has_numbers and column.has_codes and cells.type == pa.string()
    if mixed and task is None and pc.count_distinct(cells).as_py() > MOST_NUMERIC_CLASSES:
        raise TableError(
            f"Column {quote(name)} has words among its numbers. Use {option('task', 'regression')} to leave "
            f"those rows out, or {option('task', 'classification')}."
        )
    if column.has_codes and not column.is_numeric and task is None:
        cells = cells.dictionary_encode()
    options = ReadOptions(task=task, numeric=[1] if mixed and task == "regression" else [])
    return read_column(pa.table({name: cells}), 1, options)
