"""Reading a version of a store: its bits, and its features, carried columns, target and id by name."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bitstore.errors import BitstoreError, StoreError
from bitstore.io.arrays import (
    blockwise,
    collect,
    is_long,
    row_blocks,
    rows_in_memory,
    true_rows,
)
from bitstore.matrix import Rows
from bitstore.matrix.sources import as_array
from bitstore.messages import listing, option, quote
from bitstore.runtime import Plan, locally, map_tasks
from bitstore.schema import INFERRED, MISSING, UNSEEN, Column, Dtype, Schema, Target, Task
from bitstore.store.arrays import as_labels, gather, own_target
from bitstore.store.conditions import ColumnType, Condition
from bitstore.store.format.columns import StoredColumns, StoredRows
from bitstore.store.format.version import Version
from bitstore.store.ids import few_ids
from bitstore.tables import Block, from_values, stored_names, stored_target, to_series
from bitstore.tables.cells.arrays import as_cells
from bitstore.tables.inference.target import MOST_NUMERIC_CLASSES
from bitstore.tables.roles import Names
from bitstore.tables.stored import side_by_side, stored_columns, to_columns
from bitstore.tables.to_arrow import ArrowColumn, arrow_schema

# Each of pandas' calls has a fixed cost, so the rows of several files make one frame.
FRAME_ROWS = 2**16
FRAME_BYTES = 2**23
FRAME_CELLS = 2**21
FIRST_ROWS = 1024
FEW_ROWS = 2**10
# What a row takes at the peak while a column of text becomes codes.
TEXT_BYTES = 250
# What a string or a decimal takes as a Python object.
OBJECT_BYTES = 100


class StoredTable:
    """Rows are given by their ascending numbers in the store."""

    def __init__(self, version: Version) -> None:
        self.version, self.record = version, version.record

    @property
    def schema(self) -> Schema:
        return self.version.layer.schema

    @cached_property
    def _own(self) -> dict[str, str]:
        """The types of the id and the target, which are kept in Zarr arrays."""
        kinds = {} if self.record.id is None else {self.record.id: "id"}
        if target := self.record.target:
            types = set(map(type, target.labels))
            kinds[target.name] = "category" if str in types else "boolean" if types == {bool} else "number"
        # An id may also feed the layer, and then it has a typed column.
        typed = {column.name for column in self.schema.stored if self.record.columns}
        return {name: kind for name, kind in kinds.items() if name not in typed}

    @cached_property
    def kinds(self) -> dict[str, str]:
        """The type of each column that has values here, in the order of the source table."""
        kinds = {column.name: column.kind for column in self.schema.stored if self.record.columns} | self._own
        return {name: kinds[name] for name in self.schema.layout if name in kinds} | kinds

    @cached_property
    def _names(self) -> Names:
        """Every column that the store has heard of, with or without its values."""
        stored = (column.name for column in self.schema.stored)
        return Names(list(dict.fromkeys([*self.schema.layout, *stored, *self._own])))

    def find(self, name: str) -> str | None:
        position = self._names.find(name)
        return None if position is None else self._names.names[position]

    def resolve(self, name: Any, flag: str) -> str:
        """The stored spelling of a column's name."""
        if (found := self.find(str(name))) is None:
            known = dict.fromkeys([*self.kinds, *(column.name for column in self.schema.columns)])
            raise BitstoreError(
                f"{flag} names {quote(name)}, which is not a column of the store. It has "
                f"{listing(known, 60)}.{' Give each name on its own.' * (',' in str(name))}"
            )
        return found

    def resolve_all(self, names: Iterable[Any], flag: str) -> list[str]:
        """As `resolve`, where a related table's name or "history" stands for the columns derived from it."""
        found = []
        for name in names:
            derived = [] if self.find(str(name)) else self.schema.derived_from(str(name))
            found += derived or [self.resolve(name, flag)]
        return found

    def resolve_stored(self, name: Any, flag: str) -> str:
        """As `resolve`, for a column whose values are needed."""
        if (found := self.resolve(name, flag)) in self.kinds:
            return found
        if any(column.name == found for column in self.schema.columns):
            self.check_has_columns(f"{flag} {quote(found)}")
        raise BitstoreError(
            f"{flag} names {quote(found)}, which was left out of the store. Use `add` with "
            f"{option('carry', found)}, on a table that has just that column and the id."
        )

    def check_has_columns(self, purpose: str) -> None:
        if not self.record.columns:
            origin = (
                "was made by an earlier release" if self.record.columns is None else "is a copy of bits only"
            )
            raise StoreError(
                f"{purpose} needs the table's columns, and {self.version.files} has none: it {origin}. Give "
                "it all its source files once, with `bitstore add STORE FILE...`."
            )

    def check_has_id(self, purpose: str) -> None:
        if self.record.id is None:
            raise BitstoreError(
                f"{purpose} needs the store's id, and {self.version.files} has none. Build it again with "
                f"{option('id')}."
            )

    def gather(self, name: str, rows: Rows) -> np.ndarray:
        """Some rows of the Zarr array `target` or `ids`."""
        is_few = name == "ids" and len(rows) <= FEW_ROWS and bool((np.diff(rows) > 0).all())
        return (few_ids if is_few else gather)(self.version.arrays[name], rows)

    def own_target(self, rows: Rows) -> tuple[Target, np.ndarray]:
        return own_target(self.version, rows)

    def _own_values(self, name: str, rows: Rows) -> np.ndarray:
        return self.gather("ids", rows) if self._own[name] == "id" else as_labels(*self.own_target(rows))

    def column(self, name: str, rows: Rows, task: Task | None, plan: Plan) -> tuple[Target, np.ndarray]:
        """A column read as a target is: int32 codes of its labels, or float64."""
        if self.record.target and name == self.record.target.name and task in (None, self.record.target.task):
            return self.own_target(rows)
        keys = self._keys(name, rows, plan) if is_long(len(rows)) else None
        found = None if keys is None else self._column_by_keys(name, rows, keys, task, plan)
        return found or self._whole_column(name, rows, task, plan)

    def _keys(self, name: str, rows: Rows, plan: Plan) -> np.ndarray | None:
        """Each row's number or level, as float64, for a column that has nothing else."""
        if name in self._own:
            return None if self._own[name] == "id" else self.own_target(rows)[1] + 0.0
        column = self.schema.column(name)
        if column.has_numbers == column.has_codes or column.has_text or self.schema.row_cells:
            return None
        if column.has_numbers and self._is_exact(name):
            return None
        schema = replace(self.schema.select(()), columns=(column,))
        blocks = (block for part in row_blocks(len(rows)) for block in self.blocks(rows[part], schema, plan))
        keys = collect((block.codes if column.has_codes else block.numbers)[:, 0] + 0.0 for block in blocks)
        return None if column.has_codes and (keys == UNSEEN).any() else keys

    def _column_by_keys(
        self, name: str, rows: Rows, keys: np.ndarray, task: Task | None, plan: Plan
    ) -> tuple[Target, np.ndarray] | None:
        """Read the first row with each key, and some more to guess the task by. The other rows follow."""
        are_numbers = name not in self._own and self.schema.column(name).has_numbers
        most = {"regression": -1, None: MOST_NUMERIC_CLASSES}.get(task, FRAME_ROWS) if are_numbers else 2**20
        firsts = pd.Series(keys[:0])
        for part in row_blocks(len(keys)):
            block = pd.Series(keys[part], range(part.start, part.stop))
            firsts = pd.concat([firsts, block.drop_duplicates()]).drop_duplicates()
            if firsts.count() > most:
                return (
                    (Target(name, "regression"), keys) if are_numbers and task != "classification" else None
                )
        if (firsts.abs() >= 2**53).any():  # Different whole numbers may have one key.
            return None
        places = np.union1d(firsts.index, np.arange(0, len(rows), len(rows) // FRAME_ROWS + 1))
        target, values = self._whole_column(name, picked(rows, places), task, plan)
        known, values = pd.Index(firsts), values[places.searchsorted(firsts.index)]
        return target, blockwise(lambda own: values[known.get_indexer(own)], keys)

    def _whole_column(
        self, name: str, rows: Rows, task: Task | None, plan: Plan
    ) -> tuple[Target, np.ndarray]:
        row_bytes = TEXT_BYTES if self.kinds[name] in ("id", "text") else 48
        plan = plan.reserve(len(rows) * row_bytes, f"the column {quote(name)}")
        if self._own.get(name) == "id" and task != "regression":
            return self._id_codes(name, rows)
        if name in self._own:
            return _as_target(name, self._own_values(name, rows), task or "classification")
        tables = [values for _, values in self._values([name], rows, plan)]
        return stored_target(tables, self.schema, name, task)

    def _id_codes(self, name: str, rows: Rows) -> tuple[Target, np.ndarray]:
        """Through Arrow, which holds the text in a fifth of the memory that Python's strings take."""
        runs = (
            self.gather("ids", rows[start : start + FRAME_ROWS]) for start in range(0, len(rows), FRAME_ROWS)
        )
        ids = pa.chunked_array(
            [pa.array(run, pa.large_string(), run == "") for run in runs], pa.large_string()
        )
        encoded = ids.combine_chunks().dictionary_encode()
        del ids
        labels = tuple(encoded.dictionary.to_numpy(zero_copy_only=False))
        return Target(name, "classification", labels), encoded.indices.fill_null(MISSING).to_numpy()

    def _values(self, names: Sequence[str], rows: Rows, plan: Plan) -> Iterator[tuple[Rows, pa.Table]]:
        """Runs of the rows, with their values in the Parquet files that hold `names`."""
        if not len(rows):  # The first row shows the columns' types.
            yield rows, next(self._values(names, range(1), plan))[1][:0]
            return
        columns, arrow_names = StoredColumns.of(self.version), stored_names(self.schema, names)
        plan = replace(plan, workers=max(plan.workers, self.version.files.concurrency))
        plan = plan.reserve_tasks(columns.read_bytes(arrow_names), "reading the stored columns")
        runs = columns.runs(range(int(rows[0]), int(rows[-1]) + 1), arrow_names)
        wanted = ((run, own) for run in runs if len(own := within(rows, run.rows)))
        with locally():
            results = map_tasks(_read_rows, wanted, arrow_names, workers=plan.workers, ahead=1)
        yield from results

    def _runs(self, names: Sequence[str], rows: Rows, plan: Plan) -> Iterator[tuple[Rows, pa.Table]]:
        """As `_values`, with the rows of small files joined. The id and the target are in no such file."""
        if not (typed := [name for name in names if name not in self._own]):
            for start in range(0, max(1, len(rows)), FRAME_ROWS):
                yield rows[start : start + FRAME_ROWS], pa.table({})
            return
        held: list[pa.Table] = []
        start = stop = n_bytes = 0
        for run, values in self._values(typed, rows, plan):
            is_full = stop - start >= FRAME_ROWS or n_bytes >= FRAME_BYTES
            # A later batch may store a column in another type.
            if held and (is_full or values.schema != held[0].schema):
                yield rows[start:stop], pa.concat_tables(held)
                held, start, n_bytes = [], stop, 0
            held.append(values)
            stop, n_bytes = stop + len(run), n_bytes + values.nbytes
        yield rows[start:stop], pa.concat_tables(held)

    def frames(self, names: Sequence[str], rows: Rows, plan: Plan) -> Iterator[pd.DataFrame]:
        """The user's values in blocks of rows, indexed by the rows' numbers."""
        return (self._frame(names, run, [values]) for run, values in self._runs(names, rows, plan))

    def frame(self, names: Sequence[str], rows: Rows, plan: Plan) -> pd.DataFrame:
        """All the rows at once. The size of text is known only when it is read."""
        purpose, way_out = f"{len(names):,} column(s) of {len(rows):,} rows", "take fewer columns or rows"
        n_objects = sum(self.kinds[name] not in ("number", "date") or self._is_exact(name) for name in names)
        plan = plan.reserve(len(rows) * (16 * len(names) + OBJECT_BYTES * n_objects), purpose, way_out)
        tables, n_bytes = [], 0
        for _, values in self._runs(names, rows, plan):
            tables.append(values)
            n_bytes += values.nbytes
            plan.reserve(2 * n_bytes - 8 * len(names) * len(rows), purpose, way_out)
        return self._frame(names, rows, tables)

    def arrow_columns(self, names: Sequence[str], rows: Rows, plan: Plan) -> dict[str, ArrowColumn]:
        """Their types for these rows. Only the columns whose values must tell that are read to the end."""
        columns = {name: ArrowColumn(self._column(name), self._dtype(name)) for name in names}
        start = 0
        while unsettled := [name for name, column in columns.items() if not column.is_settled]:
            # One run settles most columns, and the others are then read without them.
            stop = len(rows) if start else FIRST_ROWS
            for cells in self._cells(unsettled, rows[start:stop], plan):
                for name in (unsettled := [name for name in unsettled if not columns[name].is_settled]):
                    columns[name].add(cells[name])
                if not unsettled:
                    break
            if (start := stop) >= len(rows):
                break
        return columns

    def batches(self, columns: dict[str, ArrowColumn], rows: Rows, plan: Plan) -> pa.RecordBatchReader:
        """The user's values, which are read as the batches are asked for."""
        schema = arrow_schema(columns)
        batches = (
            pa.record_batch([column.convert(cells[name]) for name, column in columns.items()], schema)
            for cells in self._cells(list(columns), rows, plan)
        )
        return pa.RecordBatchReader.from_batches(schema, batches)

    def _cells(self, names: Sequence[str], rows: Rows, plan: Plan) -> Iterator[dict[str, pa.Array]]:
        """Runs of the values as they are stored. A sparse table's are short enough to be dense."""
        typed, step = [name for name in names if name not in self._own], max(1, FRAME_CELLS // len(names))
        for run, values in self._runs(names, rows, plan.reserve(4 * FRAME_BYTES, "a batch of rows")):
            for start in range(0, max(1, len(run)), step):
                own = {
                    name: self._own_cells(name, run[start : start + step])
                    for name in names
                    if name in self._own
                }
                yield own | stored_columns(values[start : start + step], self.schema, typed)

    def _own_cells(self, name: str, rows: Rows) -> pa.Array:
        if self._own[name] == "id":
            return pa.array(ids := self.gather("ids", rows), pa.string(), ids == "")
        target, values = self.own_target(rows)
        if target.task == "regression":
            return as_cells(values)
        return as_cells(list(target.labels)).take(pa.array(values, mask=values == MISSING))

    def _dtype(self, name: str) -> Dtype:
        dtype, target = self.schema.dtype(name), self.record.target
        # The numbers of a regression target are kept as floats alone.
        return (
            INFERRED
            if target and target.task == "regression" and name == target.name and dtype.is_exact
            else dtype
        )

    def _is_exact(self, name: str) -> bool:
        return self.schema.dtype(name).name in ("str", "decimal", "object")

    def _frame(self, names: Sequence[str], rows: Rows, tables: list[pa.Table]) -> pd.DataFrame:
        typed = [name for name in names if name not in self._own]
        columns = to_columns(tables, self.schema, typed)
        columns |= {name: self._own_series(name, rows) for name in names if name in self._own}
        index = pd.RangeIndex(rows.start, rows.stop) if isinstance(rows, range) else pd.Index(rows)
        return side_by_side({name: columns[name] for name in names}, index)

    def _own_series(self, name: str, rows: Rows) -> pd.Series:
        """The id or the target, in the type in which a frame or a Parquet file had it."""
        values, dtype = self._own_values(name, rows), self._dtype(name)
        if self._own[name] == "id":
            return to_series(pa.array(values, pa.large_string(), values == ""), self._column(name), dtype)
        return (
            pd.Series(values) if dtype == INFERRED else to_series(as_cells(values), self._column(name), dtype)
        )

    def _column(self, name: str) -> Column:
        if name not in self._own:
            return self.schema.column(name)
        if self._own[name] == "id" or not self.record.target:
            return Column(name, "category")
        if self._own[name] == "category":
            return Column(name, "category", tuple(map(str, self.record.target.labels)))
        return Column(name, "boolean" if self._own[name] == "boolean" else "number")

    def _type_of(self, name: str) -> ColumnType:
        name, schema = self.resolve_stored(name, option("where")), self.schema
        return ColumnType(self._column(name), schema.dtype(name), schema.rules, schema.styles.get(name))

    def where(self, texts: Sequence[str], rows: Rows, plan: Plan) -> Rows:
        """Those of the rows that meet every condition. They are judged as if joined by `and`."""
        conditions = [Condition(text, self._type_of, self.kinds) for text in texts]
        names = list(dict.fromkeys(name for condition in conditions for name in condition.columns))
        plan = plan.reserve(9 * rows_in_memory(len(rows)) + 4 * FRAME_BYTES, "choosing rows")
        row_wise = all(condition.row_wise for condition in conditions)
        frames = self.frames(names, rows, plan) if row_wise else [self.frame(names, rows, plan)]
        masks = (np.logical_and.reduce([condition(frame) for condition in conditions]) for frame in frames)
        return picked(rows, collect(masks))

    def blocks(self, rows: Rows, schema: Schema, plan: Plan) -> Iterator[Block]:
        """The rows' cells as the layer reads them, numbered from 0."""
        self.check_has_columns("Reading the stored rows")
        start = 0
        for run, values in self._runs([column.name for column in schema.columns], rows, plan):
            yield from_values(values, schema, start)
            start += len(run)


@dataclass(frozen=True)
class StoreOrigin:
    """Lets a learner compare its target with the columns that fed the bits."""

    table: StoredTable
    index = None

    @property
    def store(self) -> str:
        return self.table.version.identity

    @property
    def version(self) -> int:
        return self.table.version.number

    @property
    def rows(self) -> Rows:
        return range(self.table.record.rows)

    @property
    def own_rows(self) -> int:
        record = self.table.record
        saw_others = record.layer.borrowed or record.lacks_rows
        return 0 if saw_others else record.rows

    def blocks(self, schema: Schema, rows: Rows, plan: Plan) -> Iterator[Block]:
        return self.table.blocks(rows, schema, plan) if self.table.record.columns else iter(())

    def cells(self, names: Sequence[str], rows: np.ndarray, plan: Plan) -> pd.DataFrame:
        held = [name for name in names if name in self.table.kinds]
        return pd.concat(self.table.frames(held, rows, plan))


def picked(numbers: Rows, key: np.ndarray) -> Rows:
    """`numbers[key]` for a mask or ascending positions, as a range if they are consecutive."""
    positions = true_rows(key) if key.dtype == bool else key
    chosen = positions + numbers.start if isinstance(numbers, range) else numbers[positions]
    if len(chosen) and chosen[-1] - chosen[0] == len(chosen) - 1:
        return range(int(chosen[0]), int(chosen[-1]) + 1)
    return chosen


def _as_target(name: str, values: np.ndarray, task: Task) -> tuple[Target, np.ndarray]:
    """The stored target read for the other task, or the ids read as numbers."""
    cells = pd.Series(values).replace("", None)
    if task == "classification":
        codes, labels = pd.factorize(cells, sort=True)
        if labels.dtype.kind == "f" and (labels % 1 == 0).all() and (abs(labels) < 2**53).all():
            labels = labels.astype(np.int64)
        return Target(name, task, tuple(labels.tolist())), codes.astype(np.int32)
    numbers = pd.to_numeric(cells, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    if len(words := cells[np.isnan(numbers)].dropna()):
        raise BitstoreError(f"The column {quote(name)} holds {quote(words.iloc[0])}, which is not a number.")
    return Target(name, task), numbers


def within(rows: Rows, span: range) -> Rows:
    """Those of some ascending rows that lie in a span."""
    if isinstance(rows, range):
        return range(max(rows.start, span.start), min(rows.stop, span.stop))
    return rows[slice(*np.searchsorted(rows, [span.start, span.stop]))]


def _read_rows(item: tuple[StoredRows, Rows], names: list[str]) -> tuple[Rows, pa.Table]:
    run, rows = item
    values = pa.concat_tables(run.read(names))
    whole = isinstance(rows, range) and rows == run.rows
    return rows, values if whole else values.take(as_array(rows) - run.rows.start)
