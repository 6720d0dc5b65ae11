"""One pass over a table that learns what a layer needs, however the table is cut into blocks."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from bitstore.kernels.draws import mix, union
from bitstore.runtime import Plan, map_tasks, track
from bitstore.runtime.parallel import computed_ahead, locally
from bitstore.schema import Column, Schema
from bitstore.tables import Block, Part, Table

# A bounded sample of each column's distinct values: those with the smallest hashes.
#
# Samples merge in any order, so the result depends neither on block borders nor on the order of rows.


@dataclass(frozen=True)
class Ragged:
    """Column c holds `values[offsets[c]:offsets[c + 1]]`, as float64."""

    offsets: np.ndarray
    values: np.ndarray

    @classmethod
    def empty(cls, n_columns: int) -> "Ragged":
        return cls(np.zeros(n_columns + 1, np.int64), np.empty(0))

    @classmethod
    def of(cls, numbers: Any) -> "Ragged":
        """The columns of a block's numbers."""
        if isinstance(numbers, np.ndarray):
            values, sizes = numbers.T.ravel(), np.full(numbers.shape[1], len(numbers))
        else:
            columns = numbers.tocsc()
            has_zero = np.diff(columns.indptr) < numbers.shape[0]
            values = np.insert(columns.data, columns.indptr[:-1][has_zero], 0.0)
            sizes = np.diff(columns.indptr) + has_zero
        return cls(np.append(0, np.cumsum(sizes)), values)

    def column(self, index: int) -> np.ndarray:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    def merged(self, other: "Ragged", most: int) -> "Ragged":
        """The sample of the values of both. `self` must be a sample already."""
        old, new = self.values.view(np.uint64), other.values.view(np.uint64)
        offsets, bits = union(self.offsets, old, other.offsets, new, most)
        sizes = np.diff(offsets)
        keep = np.ones(len(bits), bool)
        for column in np.flatnonzero(sizes > most):
            span = slice(offsets[column], offsets[column + 1])
            hashes = mix.py_func(bits[span])
            keep[span] = hashes <= np.partition(hashes, most - 1)[most - 1]
        return Ragged(np.append(0, np.cumsum(np.minimum(sizes, most))), bits[keep].view(np.float64))


SAMPLE_ROWS = 2**14
SAMPLE_CELLS = 2**21
# Only this many characters of a sampled text are kept.
SAMPLE_CHARACTERS = 1000
LONG_LIST_BYTES = 4096


@dataclass(frozen=True)
class Survey:
    schema: Schema
    n_rows: int
    rows: Block
    """A sample of the rows, in the table's order."""
    distinct: Ragged
    """For each slot of the numbers, a sample of the distinct values of all rows, if they were gathered."""
    counts: list[np.ndarray]
    """For each slot of the codes, the number of rows with each code. MISSING and UNSEEN index the end."""

    @cached_property
    def _by_column(self) -> Any:
        numbers = self.rows.numbers
        return numbers.T.copy() if isinstance(numbers, np.ndarray) else numbers.tocsc()

    def numbers(self, column: Column) -> np.ndarray:
        """The column's numbers in the sampled rows."""
        slot, numbers = self.schema.number_index[column.name], self._by_column
        if isinstance(numbers, np.ndarray):
            return numbers[slot]
        values, stored = np.zeros(len(self.rows)), slice(*numbers.indptr[slot : slot + 2])
        values[numbers.indices[stored]] = numbers.data[stored]
        return values

    def distinct_numbers(self, column: Column) -> np.ndarray:
        return self.distinct.column(self.schema.number_index[column.name])

    def level_counts(self, column: Column) -> np.ndarray:
        return self.counts[self.schema.code_index[column.name]]

    def select(self, names: Collection[str]) -> "Survey":
        """The survey of these columns alone."""
        schema = self.schema.select(names)
        slots = [self.schema.number_index[name] for name in schema.number_index]
        code_slots = [self.schema.code_index[name] for name in schema.code_index]
        values = [np.empty(0), *map(self.distinct.column, slots)]
        distinct = Ragged(np.cumsum([*map(len, values)]), np.concatenate(values))
        rows = self.rows.select(self.schema, schema)
        return Survey(schema, self.n_rows, rows, distinct, [self.counts[slot] for slot in code_slots])


def spread_rows(n_rows: int, count: int, seed: int) -> np.ndarray:
    """A random row from each of `count` equal stretches, since files are often sorted."""
    edges = np.arange(min(count, n_rows) + 1) * n_rows // min(count, n_rows)
    bits = mix.py_func(mix.py_func(edges[1:].astype(np.uint64)) ^ np.uint64(seed))
    return edges[:-1] + (bits % np.diff(edges).astype(np.uint64)).astype(np.int64)


def distinct_limit(schema: Schema) -> int:
    return int(np.clip(2**19 // len(schema.columns), 32, 4096))


def sampled_cells(schema: Schema) -> int:
    """The size of a sampled row, in cells. A long list counts as many, since it is kept whole."""
    lists = sum(
        c.cell_bytes // 16 for c in schema.columns if c.kind == "set" and c.cell_bytes > LONG_LIST_BYTES
    )
    return lists + sum(column.size or 1 for column in schema.columns)


def sampled_rows(schema: Schema, n_rows: int) -> np.ndarray:
    return spread_rows(n_rows, int(np.clip(SAMPLE_CELLS // sampled_cells(schema), 256, SAMPLE_ROWS)), 0)


def shortened(rows: Block, schema: Schema, characters: int = SAMPLE_CHARACTERS) -> Block:
    """The rows with only the start of each text, so that a sample of them stays small."""
    texts = {
        name: pc.utf8_slice_codeunits(cells, 0, characters)
        for name, cells in rows.arrays.items()
        if schema.column(name).has_text
    }
    return replace(rows, arrays=rows.arrays | texts)


def survey_rows(blocks: Iterator[Block], schema: Schema, n_rows: int) -> Survey | None:
    """The survey of rows that are a sample already. None if there are no blocks."""
    tally = _Tally(schema, np.arange(n_rows), 0)
    tally.read(blocks, lambda _: None)
    return (
        Survey(schema, n_rows, Block.join(tally.rows), tally.distinct, tally.counts) if tally.rows else None
    )


def survey_table(
    table: Table, plan: Plan, rows: np.ndarray | None = None, distinct: bool | None = None
) -> Survey:
    """Survey a table. By default, distinct values are gathered only if the sample lacks some rows."""
    table, schema = table.only_features(), table.schema
    rows = sampled_rows(schema, table.n_rows) if rows is None else rows
    most = distinct_limit(schema) if distinct or (distinct is None and len(rows) < table.n_rows) else 0
    n_texts = sum(column.has_text for column in schema.columns)
    others = sum(16 + 8 * c.size + 2 * c.cell_bytes * (c.kind == "set") for c in schema.columns)
    row_bytes = min(table.row_bytes, others + 4 * SAMPLE_CHARACTERS * n_texts)
    plan = plan.reserve(len(rows) * (row_bytes if n_texts else table.row_bytes), "a sample of the rows")
    plan = plan.reserve_tasks(table.working_bytes, "reading the table")
    step = plan.block_rows(3 * table.usual_row_bytes, most=max(1024, 2**24 // table.usual_row_bytes))
    total, parts = _Tally(schema, rows, most), table.local_parts()
    with track("Surveying the columns", table.n_rows) as advance:
        if len(parts) < 2:
            blocks = table.blocks(step)
            total.read(
                computed_ahead(blocks) if plan.workers > 1 and table.n_rows > step else blocks, advance
            )
        else:
            # A task that starts from the distinct values found so far can pass over most of its own.
            tasks = ((part, total.distinct) for part in parts)
            with nullcontext() if table.parts() else locally():
                tallies = map_tasks(
                    _tally_part, tasks, step, schema, rows, most, workers=plan.workers, ahead=1
                )
            for part, tally in zip(parts, tallies, strict=True):
                total.merge(tally)
                advance(part.n_rows)
    return Survey(schema, table.n_rows, Block.join(total.rows), total.distinct, total.counts)


class _Tally:
    """The survey of some consecutive blocks."""

    def __init__(self, schema: Schema, wanted: np.ndarray, most: int) -> None:
        self.schema, self.wanted, self.most = schema, wanted, most
        self.rows: list[Block] = []
        self.distinct = Ragged.empty(len(schema.number_index))
        self.counts = [np.zeros(len(c.levels) + 2, np.int64) for c in schema.columns if c.has_codes]

    def read(self, blocks: Iterator[Block], advance: Callable[[int], None]) -> None:
        for block in blocks:
            if len(wanted := block.positions_of(self.wanted)):
                self.rows.append(shortened(block.take(wanted), self.schema))
            if self.most:
                self.distinct = self.distinct.merged(Ragged.of(block.numbers), self.most)
            for counts, codes in zip(self.counts, block.codes.T, strict=True):
                np.add.at(counts, codes, 1)
            advance(len(block))

    def merge(self, later: "_Tally") -> None:
        self.rows += later.rows
        self.distinct = self.distinct.merged(later.distinct, self.most) if self.most else self.distinct
        for counts, more in zip(self.counts, later.counts, strict=True):
            counts += more


def _tally_part(
    task: tuple[Part, Ragged], step: int, schema: Schema, wanted: np.ndarray, most: int
) -> _Tally:
    tally = _Tally(schema, wanted, most)
    part, tally.distinct = task
    tally.read(part.blocks(step), lambda _: None)
    return tally


_KEPT_CELLS, _FEWEST_ROWS = 2**19, 256
NARROW_CELLS = 512


def is_narrow(schema: Schema) -> bool:
    """Whether a row has so few cells that bits in memory keep them at hand, and a linear start reads them."""
    return not schema.row_cells and sampled_cells(schema) <= NARROW_CELLS


class HeldCells:
    """The `Origin` of bits that were encoded in memory: their table's cells, and its index.

    It holds its own cells, so the table may change or go afterwards. Of a wide table it holds a sample.
    """

    store = version = None

    def __init__(
        self, schema: Schema, blocks: list[Block], index: pd.Index | None = None, own_rows: int = 0
    ) -> None:
        self.schema, self.index, self.own_rows, self._blocks = schema, index, own_rows, blocks
        self.n_rows, self.is_whole = sum(map(len, blocks)), True

    @classmethod
    def awaiting(cls, table: Table, source: Any, is_own: bool, is_whole: bool) -> "HeldCells":
        """With no cells yet. They come as the table's blocks pass through `watch`."""
        index = source.index if isinstance(source, pd.DataFrame) and len(source) == table.n_rows else None
        cells = cls(table.schema, [], index, table.n_rows if is_own else 0)
        cells.n_rows, cells.is_whole = table.n_rows, is_whole
        return cells

    @staticmethod
    def row_bytes(schema: Schema) -> int:
        arrays = sum(
            4 * column.size + column.cell_bytes + 8 for column in schema.columns if column.cell_bytes
        )
        return 8 * len(schema.number_index) + 4 * len(schema.code_index) + arrays

    @cached_property
    def rows(self) -> np.ndarray:
        """The sample whose cells are always held."""
        schema = self.schema
        texts = sum(min(c.cell_bytes, SAMPLE_CHARACTERS) // 64 for c in schema.columns if c.has_text)
        return spread_rows(self.n_rows, max(_FEWEST_ROWS, _KEPT_CELLS // (sampled_cells(schema) + texts)), 0)

    def watch(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Pass the table's blocks on, and keep their cells."""
        for block in blocks:
            cells = Block(block.start, block.numbers, block.codes, arrays=block.arrays)
            if not self.is_whole:
                cells = shortened(cells.take(block.positions_of(self.rows)), self.schema)
            self._blocks.append(cells)
            yield block

    def blocks(self, schema: Schema, rows: range | np.ndarray, plan: Plan | None = None) -> Iterator[Block]:
        if not {c.name for c in schema.columns} <= {c.name for c in self.schema.columns}:
            return
        if not self.is_whole:
            if not np.isin(rows, self.rows).all():
                return
            rows = np.searchsorted(self.rows, rows)
        first = done = 0
        for block in self._blocks:
            stop = bisect_left(rows, first + len(block), done)
            if stop > done:
                taken = block.select(self.schema, schema)
                taken = taken if stop - done == len(block) else taken.take(np.array(rows[done:stop]) - first)
                yield replace(taken, start=done)
            first, done = first + len(block), stop

    def part(self, rows: np.ndarray) -> "HeldCells | None":
        """The origin of a copy of these rows, so that bits keep their cells when they are pickled."""
        distinct, again = np.unique(rows, return_inverse=True)
        if not self.is_whole or not (blocks := list(self.blocks(self.schema, distinct))):
            return None
        index, is_all = (
            None if self.index is None else self.index[rows],
            len(rows) == len(distinct) == self.own_rows,
        )
        return HeldCells(self.schema, [Block.join(blocks).take(again)], index, self.own_rows if is_all else 0)

    def cells(self, names: Sequence[str], rows: np.ndarray, plan: Plan) -> pd.DataFrame:
        """Numbers and the text of levels. Dates, free text, sets and vectors are left out."""
        schema = self.schema.select(names)
        block = Block.join(list(self.blocks(schema, rows, plan)))
        columns = [schema.column(name) for name in names]
        numeric = [column.name for column in columns if column.kind == "number"]
        numbers = block.numbers[:, [schema.number_index[name] for name in numeric]]
        levels = {
            column.name: pd.Categorical.from_codes(
                block.codes[:, schema.code_index[column.name]].clip(min=-1), column.levels
            )
            for column in columns
            if column.kind in ("category", "boolean")
        }
        frame = pd.DataFrame(
            numbers if isinstance(numbers, np.ndarray) else numbers.toarray(), columns=numeric
        )
        return pd.concat([frame, pd.DataFrame(levels, frame.index)], axis=1)
