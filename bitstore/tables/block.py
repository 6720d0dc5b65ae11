"""Consecutive rows of a table as typed arrays, and how a batch of cells becomes them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.errors import TableError
from bitstore.messages import quote
from bitstore.schema import Column, Schema
from bitstore.tables.cells.arrays import is_sparse, sparse
from bitstore.tables.cells.columns import READERS, CellError, ColumnReader, Parts, stored_numbers

if TYPE_CHECKING:
    from scipy.sparse import csr_array

TEXT_BYTES = 2**22
"""Where cells are long, a block ends after this much text, however few its rows."""


@dataclass(frozen=True)
class Block:
    """Consecutive rows of a table, from row `start` on."""

    start: int
    numbers: "np.ndarray | csr_array"
    """float64, in the order of `Schema.number_index`. NaN is missing, and nothing is infinite."""
    codes: np.ndarray
    """int32, in the order of `Schema.code_index`: an index into the levels, MISSING or UNSEEN."""
    target: np.ndarray | None = None
    """int32 indices into the labels or MISSING; for regression float64, with NaN for missing."""
    ids: pa.Array | None = None
    """The text of the `--id` column, which is empty where it is missing."""
    arrays: dict[str, Any] = field(default_factory=dict)
    """By column: Arrow strings for text, Arrow lists of strings for a set, a float32 matrix for a vector
    (a missing row is NaN), and float64 seconds on the local clock for a date that has a zone."""
    values: pa.Table | None = None
    """The user's values of the stored columns, if the table was opened with `values=True`."""

    def __len__(self) -> int:
        return len(self.codes)

    def local_seconds(self, schema: Schema, name: str) -> np.ndarray:
        """A date as its local clock shows it, from which the hour and the weekday follow."""
        if name in self.arrays:
            return self.arrays[name]
        seconds = self.numbers[:, schema.number_index[name]]
        return seconds if isinstance(seconds, np.ndarray) else seconds.toarray().ravel()

    def text_bytes(self) -> np.ndarray:
        """What each row holds in texts and lists. A list's items count at their column's mean size."""
        sizes = np.zeros(len(self), np.int64)
        for cells in self.arrays.values() if self.values is None else self.values.columns:
            kind = getattr(cells, "type", pa.null())
            if pa.types.is_string(kind):
                sizes += np.asarray(pc.binary_length(cells).fill_null(0))
            elif pa.types.is_list(kind):
                lengths = np.asarray(pc.list_value_length(cells).fill_null(0), np.int64)
                sizes += lengths * (cells.nbytes // max(1, lengths.sum()))
        return sizes

    def rows(self, first: int, stop: int) -> "Block":
        """The rows from `first` to `stop`, counted inside this block."""
        return self._choose(slice(first, stop), self.start + first)

    def take(self, rows: Any) -> "Block":
        """The rows with these numbers, or under this mask. `start` stays as it is."""
        return self._choose(np.arange(len(self))[rows], self.start)

    def positions_of(self, rows: np.ndarray) -> np.ndarray:
        """Of the table's rows with these ascending numbers, where those in this block lie in it."""
        first, stop = np.searchsorted(rows, [self.start, self.start + len(self)])
        return rows[first:stop] - self.start

    def select(self, schema: Schema, chosen: Schema) -> "Block":
        """The cells of a block of `schema` in some of its columns, with no target or ids."""
        numbers = self.numbers[:, [schema.number_index[name] for name in chosen.number_index]]
        codes = self.codes[:, [schema.code_index[name] for name in chosen.code_index]]
        arrays = {c.name: self.arrays[c.name] for c in chosen.columns if c.name in self.arrays}
        return Block(self.start, numbers, codes, arrays=arrays)

    def _choose(self, rows: slice | np.ndarray, start: int) -> "Block":
        def pick(values: Any) -> Any:
            if isinstance(values, pa.Array | pa.Table) and not isinstance(rows, slice):
                return values.take(rows)
            return None if values is None else values[rows]

        arrays = {name: pick(values) for name, values in self.arrays.items()}
        return Block(
            start,
            pick(self.numbers),
            pick(self.codes),
            pick(self.target),
            pick(self.ids),
            arrays,
            pick(self.values),
        )

    @staticmethod
    def join(blocks: "Sequence[Block]") -> "Block":
        if len(blocks) == 1:
            return blocks[0]
        numbers, codes, target, ids, values = (
            _stack([getattr(block, name) for block in blocks])
            for name in ("numbers", "codes", "target", "ids", "values")
        )
        arrays = {name: _stack([block.arrays[name] for block in blocks]) for name in blocks[0].arrays}
        return Block(blocks[0].start, numbers, codes, target, ids, arrays, values)


def _stack(pieces: list[Any]) -> Any:
    if any(piece is None for piece in pieces):
        return None
    if any(map(is_sparse, pieces)):
        return sparse().vstack([sparse().csr_array(piece) for piece in pieces], format="csr")
    if isinstance(pieces[0], pa.Table):
        return pa.concat_tables(pieces)
    return pa.concat_arrays(pieces) if isinstance(pieces[0], pa.Array) else np.concatenate(pieces)


def regroup(blocks: Iterable[Block], max_rows: int, offset: int = 0) -> Iterator[Block]:
    """The same rows in blocks that end where `offset` plus the row's number is a multiple of `max_rows`.

    A block also ends once it holds TEXT_BYTES, where the rows are not consecutive, and with the last row.
    """
    held: list[Block] = []
    room = TEXT_BYTES
    for block in blocks:
        if held and held[-1].start + len(held[-1]) != block.start:
            yield Block.join(held)
            held, room = [], TEXT_BYTES
        # The bytes of text before each row, and then those of all.
        before = np.append(0, np.cumsum(block.text_bytes())) if block.arrays else None
        first = 0
        while first < len(block):
            end = first + max_rows - (offset + block.start + first) % max_rows
            if before is not None:
                if (filled := int(np.searchsorted(before, before[first] + room))) <= len(block):
                    end = min(end, filled)
                room -= before[min(end, len(block))] - before[first]
            held.append(block if not first and end >= len(block) else block.rows(first, end))
            if end <= len(block):
                full, held, room = Block.join(held), [], TEXT_BYTES
                yield full
            first = end
    if held:
        yield Block.join(held)


SPARSE = "\x00sparse"
"""The name of the one stored column that holds a sparse table's numbers, as lists of (column, value)."""
SPARSE_TYPE = pa.list_(pa.struct({"column": pa.string(), "value": pa.float64()}))


@dataclass(frozen=True)
class BlockBuilder:
    """Reads the cells of a batch as a schema says. It guesses nothing."""

    schema: Schema
    styles: Mapping[str, str] = field(default_factory=dict)
    """The decimal mark or date order of the columns that are text."""
    values: bool = False
    """Whether blocks have the values to store."""
    from_pandas: bool = False
    """Whether a null may have been a word such as None, before pandas read it."""

    @cached_property
    def plain(self) -> list[str]:
        """The columns that are numbers and no more, and so can come as one matrix."""
        return [column.name for column in self.schema.columns if _is_plain(column)]

    @cached_property
    def _others(self) -> list[Column]:
        return [column for column in self.schema.columns if not _is_plain(column)]

    @cached_property
    def exact(self) -> set[str]:
        """The columns of numbers whose values to store are not their floats."""
        names = (column.name for column in self.schema.stored if self.values and column.kind == "number")
        return {name for name in names if self.schema.dtype(name).is_exact}

    @cached_property
    def without_values(self) -> "BlockBuilder":
        return replace(self, values=False) if self.values else self

    @property
    def names(self) -> list[str]:
        """The columns that are read."""
        return [column.name for column in (self.schema.stored if self.values else self.schema.columns)]

    def reader(self, column: Column, carried: bool = False) -> ColumnReader:
        rules = self.schema.rules.for_carried if carried else self.schema.rules
        style, dtype = self.styles.get(column.name, "."), self.schema.dtype(column.name)
        return READERS[column.kind](column, rules, style, self.from_pandas, dtype)

    def build(
        self,
        start: int,
        n_rows: int,
        cells_of: Callable[[str], pa.Array | None],
        matrix: Any,
        place: Callable[[int], str],
    ) -> Block:
        """`cells_of` gives None for an absent column. `matrix`, or a list, may hold the `plain` columns."""
        schema = self.schema

        def read(column: Column, carried: bool = False) -> Parts:
            cells = cells_of(column.name)
            try:
                values = self.values and (carried or not _is_plain(column) or column.name in self.exact)
                return self.reader(column, carried).read(pa.nulls(n_rows) if cells is None else cells, values)
            except TableError as error:
                problem = f"has {error} in {place(error.row)}" if isinstance(error, CellError) else error
                raise TableError(
                    f"Column {quote(column.name)} {problem}. Mend it, or leave it empty."
                ) from None

        parts = {column.name: read(column) for column in (schema.columns if matrix is None else self._others)}
        numbers = self._numbers(n_rows, parts, matrix)
        self._check_finite(numbers, place)
        codes = np.empty((n_rows, len(schema.code_index)), np.int32, order="F")
        for name, slot in schema.code_index.items():
            codes[:, slot] = parts[name].codes
        arrays = {name: part.array for name, part in parts.items() if part.array is not None}
        if not schema.rules.all_kinds:
            arrays = {}
        values = None
        if self.values:
            parts |= {column.name: read(column, carried=True) for column in schema.carried}
            parts |= {name: read(schema.column(name)) for name in self.exact if name not in parts}
            values = self._values(numbers, parts)
        return Block(start, numbers, codes, arrays=arrays, values=values)

    def _numbers(self, n_rows: int, parts: dict[str, Parts], matrix: Any) -> Any:
        """Adding zero turns -0 into 0. Columns stay contiguous, since most passes want them so."""
        index = self.schema.number_index
        others = {name: part.numbers for name, part in parts.items() if name in index}
        if isinstance(matrix, np.ndarray) and not others:
            return np.add(matrix, 0.0, dtype=np.float64)
        if not is_sparse(matrix):
            plain = () if matrix is None else matrix if isinstance(matrix, list) else matrix.T
            found = others | dict(zip(self.plain, plain, strict=False))
            columns = np.array([found[name] for name in index], np.float64).reshape(len(index), n_rows)
            return np.add(columns, 0.0, out=columns).T
        if others:
            both = sparse().hstack([matrix, np.array(list(others.values())).T], "csr")
            matrix = both[:, np.argsort([index[name] for name in (*self.plain, *others)])]
        matrix = sparse().csr_array(matrix, dtype=np.float64, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return matrix

    def _check_finite(self, numbers: Any, place: Callable[[int], str]) -> None:
        if np.isinf(numbers.data if is_sparse(numbers) else numbers).any():
            rows, slots = (abs(numbers) == np.inf).nonzero()
            raise TableError(
                f"Column {quote(list(self.schema.number_index)[slots[0]])} has an infinite value in "
                f"{place(int(rows[0]))}. Replace it, or leave the cell empty."
            )

    def _values(self, numbers: Any, parts: dict[str, Parts]) -> pa.Table:
        schema, index = self.schema, self.schema.number_index
        if schema.row_cells:
            others = {c.name: parts[c.name].values for c in (*self._others, *schema.carried)}
            return pa.table({SPARSE: self._sparse_values(numbers)} | others)
        columns = np.ascontiguousarray((numbers.toarray() if is_sparse(numbers) else numbers).T)
        plain = {name: stored_numbers(columns[index[name]]) for name in self.plain if name not in self.exact}
        return pa.table(
            {c.name: plain[c.name] if c.name in plain else parts[c.name].values for c in schema.stored}
        )

    @cached_property
    def plain_names(self) -> pa.Array:
        return pa.array(self.plain, pa.string())

    def _sparse_values(self, numbers: Any) -> pa.Array:
        matrix, index = sparse().csr_array(numbers), self.schema.number_index
        if len(self.plain) < len(index):
            matrix = matrix[:, [index[name] for name in self.plain]]
        cells = [self.plain_names.take(matrix.indices), pa.array(matrix.data)]
        items = pa.StructArray.from_arrays(cells, fields=list(SPARSE_TYPE.value_type))
        return pa.ListArray.from_arrays(matrix.indptr.astype(np.int32), items)

    def row_bytes(self, row_cells: float | None, cell_bytes: Mapping[str, int]) -> int:
        """What each row of a block costs at the peak."""
        schema = self.schema
        numbers = 8 * len(schema.number_index) if row_cells is None else int(16 * row_cells)
        size = numbers + 4 * len(schema.code_index) + 16
        for column in (*self._others, *(schema.carried if self.values else ())):
            cell = 8 + max(column.cell_bytes, cell_bytes.get(column.name, 0))
            in_arrays = column.has_text or column.kind in ("vector", "set") or column.zone is not None
            size += (8 + 4 * column.size if column.size else cell) * (in_arrays + self.values)
        size += 64 * len(self.exact)
        return 2 * (size + self.values * numbers * (2 if row_cells else 1))


def _is_plain(column: Column) -> bool:
    return column.kind == "number" and not column.levels
