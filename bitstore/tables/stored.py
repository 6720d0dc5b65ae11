"""The typed values that a store keeps, read as blocks, as a frame or as a target."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from bitstore.errors import TableError
from bitstore.messages import quote
from bitstore.schema import Column, Schema, Target, Task
from bitstore.tables.blocks.block import Block
from bitstore.tables.blocks.recipe import SPARSE, Recipe
from bitstore.tables.blocks.table import Part, Table
from bitstore.tables.cells.arrays import as_cells, as_text, flags, floats, holds_numbers
from bitstore.tables.cells.columns import has_words, stored_numbers
from bitstore.tables.cells.lists import lengths
from bitstore.tables.cells.moments import WITH_OFFSETS, Moments
from bitstore.tables.column import read_column
from bitstore.tables.inference.labels import MOST_NUMERIC_CLASSES
from bitstore.tables.options import ReadOptions
from bitstore.tables.source import BATCH_CELLS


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
    return _block(values, Recipe(schema), start)


def _block(values: pa.Table, recipe: Recipe, start: int) -> Block:
    places = {name: place for place, name in enumerate(values.column_names)}

    def cells_of(name: str) -> pa.Array | None:
        return as_cells(values.column(places[name])) if name in places else None

    matrix = _sparse_matrix(values, recipe) if SPARSE in places and recipe.plain else None
    return recipe.block(start, len(values), cells_of, matrix, lambda row: f"row {start + row + 1:,}")


def _sparse_matrix(values: pa.Table, recipe: Recipe) -> scipy.sparse.csr_array:
    """The plain numbers, from the lists of cells and from any columns that were stored on their own."""
    entries = []
    slots = pc.index_in(pa.array(values.column_names), recipe.plain_names).to_pylist()
    for name, slot, column in zip(values.column_names, slots, values.columns, strict=True):
        if name == SPARSE:
            lists = as_cells(column)
            names, numbers = lists.flatten().flatten()
            found = pc.index_in(names, recipe.plain_names)
            rows, wanted = np.repeat(np.arange(len(lists)), lengths(lists)), flags(found.is_valid())
            entries.append((floats(numbers)[wanted], rows[wanted], found.drop_null().to_numpy()))
        elif slot is not None:
            numbers = recipe.reader(recipe.schema.column(name)).read(as_cells(column)).numbers
            entries.append((numbers, np.arange(len(values)), np.full(len(values), slot)))
    numbers, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    return scipy.sparse.csr_array((numbers, (rows, columns)), shape=(len(values), len(recipe.plain)))


@dataclass(frozen=True)
class StoredPart(Part):
    piece: StoredPiece

    def read(self, first: int = 0) -> Iterator[Block]:
        done = 0
        for values in self.piece.read(stored_names(self.recipe.schema, self.recipe.names)):
            if (skipped := max(0, first - done)) < len(values):
                yield _block(
                    values[skipped:] if skipped else values, self.recipe, self.start + done + skipped
                )
            done += len(values)


def open_stored(schema: Schema, pieces: Sequence[StoredPiece], values: bool = False) -> Table:
    """A table of stored rows, which needs no scan. The schema may have fewer columns, or more levels."""
    recipe = Recipe(schema, values=values)
    starts = np.cumsum([0, *(piece.n_rows for piece in pieces)]).tolist()
    parts = [
        StoredPart(start, p.n_rows, recipe, p) for start, p in zip(starts, pieces, strict=False) if p.n_rows
    ]
    working_bytes = 48 * min(BATCH_CELLS, starts[-1] * len(schema.stored))
    return Table(schema, parts, recipe.row_bytes(schema.row_cells, {}), working_bytes)


def stored_column(values: pa.Table, schema: Schema, name: str) -> pa.Array:
    """One column's values in the type that it has now, however it was stored when the rows were written."""
    column = schema.column(name)
    if _has(values, name):
        cells = as_cells(values.column(name))
    elif column.kind == "number" and _has(values, SPARSE):
        cells = stored_numbers(_unpacked(values, [name])[name])
    else:
        cells = pa.nulls(len(values))
    if cells.type == pa.string() and column.kind in ("category", "boolean", "text"):
        return cells
    if cells.type == pa.float64() and column.kind == "number" and not column.levels:
        return cells
    return Recipe(schema).reader(column, carried=True).read(cells, values=True).values


def _has(values: pa.Table, name: str) -> bool:
    return bool(values.schema.get_all_field_indices(name))


def _unpacked(values: pa.Table, names: list[str]) -> dict[str, np.ndarray]:
    """These columns of numbers, out of the cells of a sparse table."""
    recipe = Recipe(Schema(tuple(Column(name, "number") for name in names)))
    return dict(zip(names, _sparse_matrix(values, recipe).toarray().T, strict=True))


def _in_users_type(cells: pa.Array, column: Column) -> pa.Array:
    """Whole numbers and truth values are stored as floats or text, so that later rows always fit."""
    if cells.type == WITH_OFFSETS:
        return cells.flatten()[0].cast(pa.timestamp("us", column.zone))
    kinds = {"int": pa.int64(), "float": pa.float64(), "bool": pa.bool_()}
    if column.value_type in kinds and column.kind not in ("date", "vector"):
        kind = kinds[column.value_type]
        with suppress(pa.ArrowInvalid):
            return cells.cast(pa.list_(kind) if column.kind == "set" else kind)
    return cells


def _for_pandas(cells: pa.Array, column: Column) -> pd.Series | np.ndarray:
    if has_words(cells):
        numbers, texts = cells.flatten()
        series = pd.Series(_for_pandas(numbers, column))
        return series.astype(object).mask(flags(texts.is_valid()), texts.to_pandas())
    if column.many_zones and cells.type == WITH_OFFSETS:
        return Moments.of(cells).to_objects()
    cells = _in_users_type(cells, column)
    if cells.type == pa.string() and column.kind != "category" and cells.null_count < len(cells):
        truths = pc.index_in(pc.ascii_lower(cells), pa.array(["false", "true"]))
        if truths.null_count == cells.null_count:  # As pandas reads them.
            cells = truths.cast(pa.bool_())
    return cells.to_numpy(zero_copy_only=False) if holds_numbers(cells) else cells.to_pandas()


def to_frame(values: pa.Table, schema: Schema, names: Iterable[str] | None = None) -> pd.DataFrame:
    """The named columns, or all, in the user's types."""
    columns = schema.stored if names is None else list(map(schema.column, names))
    found = {}
    if _has(values, SPARSE):
        found = _unpacked(
            values, [c.name for c in columns if c.kind == "number" and not _has(values, c.name)]
        )
    series: dict[str, Any] = {
        c.name: found[c.name] if c.name in found else _for_pandas(stored_column(values, schema, c.name), c)
        for c in columns
    }
    return pd.DataFrame(series, index=pd.RangeIndex(len(values)))


def stored_target(
    values: pa.Table | Iterable[pa.Table], schema: Schema, name: str, task: Task | None = None
) -> tuple[Target, np.ndarray]:
    """A stored column, from one table or several in order, read as it would be as the target of a build.

    For regression, any words among its numbers count as missing.
    """
    column = schema.column(name)
    if column.kind in ("vector", "set"):
        raise TableError(f"Column {quote(name)} holds lists. Choose a column with one value in each row.")
    tables = [values] if isinstance(values, pa.Table) else values
    cells = pa.concat_arrays([stored_column(table, schema, name) for table in tables])
    if has_words(cells):
        numbers, words = cells.flatten()
        numbers = _in_users_type(numbers, column)
        cells = pc.coalesce(words, as_text(numbers)) if words.null_count < len(words) else numbers
    else:
        cells = _in_users_type(cells, column)
    mixed = column.has_numbers and column.has_codes and cells.type == pa.string()
    if mixed and task is None and pc.count_distinct(cells).as_py() > MOST_NUMERIC_CLASSES:
        raise TableError(
            f"Column {quote(name)} has words among its numbers. Use --task regression to leave those rows "
            "out, or --task classification."
        )
    if column.has_codes and not column.is_numeric and task is None:
        cells = cells.dictionary_encode()
    options = ReadOptions(task=task, numeric=[1] if mixed and task == "regression" else [])
    return read_column(pa.table({name: cells}), 1, options)
