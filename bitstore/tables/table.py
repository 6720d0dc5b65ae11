"""A table whose recipe is known, which can be read as often as needed, and the parts that it is read in."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, Self

import numpy as np
import pyarrow as pa

from bitstore.errors import TableError
from bitstore.schema import MISSING, NULL_LABEL, Rules, Schema, Target
from bitstore.tables.block import Block, BlockBuilder, regroup
from bitstore.tables.cells.arrays import as_cells, as_text
from bitstore.tables.cells.columns import READERS, ColumnReader
from bitstore.tables.cells.levels import Coder
from bitstore.tables.readers.spool import Replay
from bitstore.tables.recipe import Mark, Recipe, TargetRecipe
from bitstore.tables.source import RawBatch, Source

# A table has long cells if a row may take this much more than one of short cells does.
_LONG_ROW_BYTES = 2**13


@dataclass
class Piece:
    """A run of a source's rows that can be read on its own, and what a scan found out about it."""

    file: int
    """The number of its source."""
    source: Source
    positions: dict[str, int]
    n_rows: int = 0
    marks: list[Mark] = field(default_factory=list)
    replay: Replay | None = None


def reading_bytes(sources: Sequence[Source]) -> int:
    """What reading these sources holds at most, however small the blocks."""
    for_columns = (1000 if sources[0].sparse else 4000) * len(sources[0].names)
    return max(source.working_bytes for source in sources) + for_columns


def locate(source: Source, batch: RawBatch, start: int, row: int) -> str:
    """The place of a batch's row in the user's table, for a message."""
    place = f"row {start + row + 1:,}"
    if batch.lines is not None:
        return f"{place} (line {batch.lines[row]:,} of {source.origin})"
    return place if source.origin == Source.origin else f"{place} (in {source.origin})"


@dataclass(frozen=True)
class Part(ABC):
    """A run of a table's rows that can be read on its own."""

    start: int
    n_rows: int
    builder: BlockBuilder

    @property
    def portable(self) -> bool:
        """Whether another process can read it."""
        return True

    @abstractmethod
    def read(self, first: int = 0) -> Iterator[Block]:
        """The part's rows from its row `first` on, in blocks of any size."""

    def split(self) -> "Sequence[Part]":
        """The same rows in as many parts as can be read at once."""
        return [self]

    def blocks(self, max_rows: int) -> Iterator[Block]:
        return regroup(self.read(), max_rows, -self.start)

    def only_features(self) -> Self:
        return replace(self, builder=self.builder.without_values)


@dataclass(frozen=True)
class TargetReader:
    name: str
    reader: Coder | ColumnReader
    null_code: int = MISSING

    @classmethod
    def of(cls, recipe: TargetRecipe, rules: Rules, style: str | None) -> "TargetReader":
        if column := recipe.column:
            return cls(recipe.name, READERS[column.kind](column, rules, style or "."))
        return cls(recipe.name, Coder(dict(recipe.codes)), recipe.codes.get(NULL_LABEL, MISSING))

    def __call__(self, cells: pa.Array) -> np.ndarray:
        if not isinstance(self.reader, Coder):
            return self.reader.read(cells).numbers + 0.0
        codes = self.reader(cells)
        if self.null_code != MISSING:
            codes[cells.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)] = self.null_code
        return codes


@dataclass(frozen=True)
class SourcePart(Part):
    """Rows of a file or a frame."""

    source: Source
    positions: dict[str, int]
    target: TargetReader | None = None
    id_name: str | None = None
    labels: pa.Array | None = None
    """The target's cells, if they were given apart from the table."""
    marks: Sequence[Mark] = ()

    @property
    def portable(self) -> bool:
        return self.source.portable

    def only_features(self) -> Self:
        return replace(super().only_features(), target=None, id_name=None, labels=None)

    def split(self) -> Sequence[Part]:
        if not isinstance(self.source, Replay):
            return [self]
        parts, done = [], 0
        for piece in self.source.pieces():
            labels = None if self.labels is None else self.labels[done : done + piece.n_rows]
            parts.append(
                replace(self, start=self.start + done, n_rows=piece.n_rows, source=piece, labels=labels)
            )
            done += piece.n_rows
        return parts

    def read(self, first: int = 0) -> Iterator[Block]:
        source, done = self.source, 0
        row, line = max((mark for mark in self.marks if mark[0] <= first), default=(0, 0))
        if isinstance(source, Replay):
            source, done = source.from_row(first)
        elif row and (rest := source.from_line(line)):
            source, done = rest, row
        names = (*self.builder.names, self.target and self.target.name, self.id_name)
        plain = np.array([self.positions.get(name, -1) for name in self.builder.plain], np.intp)
        for batch in source.batches(sorted({self.positions[n] for n in names if n in self.positions})):
            if first < done + batch.n_rows <= self.n_rows:
                block = self._block(batch, done, _matrix(batch, plain))
                yield block.rows(first - done, len(block)) if first > done else block
            done += batch.n_rows
        if done != self.n_rows:
            raise TableError(f"The rows of {self.source.origin} changed while they were read. Try again.")

    def _block(self, batch: RawBatch, done: int, matrix: Any) -> Block:
        def cells_of(name: str) -> pa.Array | None:
            if (position := self.positions.get(name)) is None:
                return None
            if name in self.builder.exact and not batch.in_matrix(position):
                return as_cells(batch.columns[position], keep_decimals=True)
            return batch.cells(position)

        start, target, ids = self.start + done, None, None
        block = self.builder.build(
            start, batch.n_rows, cells_of, matrix, partial(locate, self.source, batch, start)
        )
        if self.target is not None:
            own = None if self.labels is None else self.labels[done : done + batch.n_rows]
            target = self.target(cells_of(self.target.name) if own is None else own)
        if self.id_name is not None:
            ids = as_text(cells_of(self.id_name)).fill_null("")
        return block if target is None and ids is None else replace(block, target=target, ids=ids)


def _matrix(batch: RawBatch, positions: np.ndarray) -> Any:
    """The columns at these positions as a matrix or a list, if the batch holds them all as numbers."""
    if not len(positions) or positions.min() < 0:
        return None
    if batch.matrix is None:
        columns = [batch.columns[position] for position in positions.tolist()]
        ready = all(type(column) is np.ndarray and column.dtype.kind in "iuf" for column in columns)
        return columns if ready else None
    if positions.min() < batch.offset:
        return None
    chosen = positions - batch.offset
    return (
        batch.matrix if np.array_equal(chosen, np.arange(batch.matrix.shape[1])) else batch.matrix[:, chosen]
    )


@dataclass(eq=False, repr=False)
class Table:
    schema: Schema
    _parts: Sequence[Part]
    row_bytes: int
    """The most that each row of a block costs at the peak, which is that of the longest cells."""
    working_bytes: int
    """What reading costs besides, however small the blocks."""
    target: Target | None = None
    id_name: str | None = None
    _recipe: Recipe | None = None
    """None for the rows of a store."""

    def __post_init__(self) -> None:
        self.n_rows = sum(part.n_rows for part in self._parts)

    @classmethod
    def of(
        cls,
        recipe: Recipe,
        pieces: Sequence[Piece],
        labels: pa.Array | None,
        values: bool,
        working_bytes: int,
    ) -> "Table":
        """`labels` are the target's cells, if they were given apart from the table."""
        source, target, reader = recipe.source, None, None
        builder = BlockBuilder(recipe.schema, source.styles, values, source.from_pandas)
        if (
            recipe.target
            and source.target
            and (labels is not None or source.target.name in pieces[0].positions)
        ):
            target = recipe.target
            reader = TargetReader.of(
                source.target, recipe.schema.rules, source.styles.get(source.target.name)
            )
        parts, start = [], 0
        for piece in (piece for piece in pieces if piece.n_rows):
            # A copy, since a slice would take the whole array along to a worker.
            own = None if labels is None else pa.concat_arrays([labels[start : start + piece.n_rows]])
            rows = piece.replay or piece.source
            parts.append(
                SourcePart(
                    start, piece.n_rows, builder, rows, piece.positions, reader, source.id, own, piece.marks
                )
            )
            start += piece.n_rows
        row_bytes = builder.row_bytes(source.row_cells, source.cell_bytes) + (100 if source.id else 0)
        return cls(recipe.schema, parts, row_bytes, working_bytes, target, source.id, recipe)

    @cached_property
    def usual_row_bytes(self) -> int:
        """As `row_bytes`, but without long cells. A block with those ends early, at TEXT_BYTES."""
        if self.row_bytes <= _LONG_ROW_BYTES:
            return self.row_bytes
        short = sum(128 + 32 * column.size for column in self.schema.stored)
        return short if self.row_bytes > short + _LONG_ROW_BYTES else self.row_bytes

    @property
    def has_long_cells(self) -> bool:
        return self.usual_row_bytes < self.row_bytes

    @property
    def recipe(self) -> Recipe:
        """With this, `read_table` reads the same content again."""
        assert self._recipe is not None
        return self._recipe

    @property
    def notes(self) -> Sequence[str]:
        return self.recipe.notes

    def describe(self) -> list[tuple[str, str, str]]:
        """Each column's name, type and a remark, in the table's order; those left out too."""
        return [(name, *remark) for name, remark in self.recipe.remarks.items()]

    def blocks(self, max_rows: int, start: int = 0) -> Iterator[Block]:
        """The rows in order from row `start` on, in blocks of `max_rows`, or fewer if cells are long."""
        later = (part for part in self._parts if part.start + part.n_rows > start)
        return regroup(chain.from_iterable(part.read(start - part.start) for part in later), max_rows, -start)

    def batches(self) -> Iterator[Block]:
        """The rows in order, in the blocks in which they are read."""
        return chain.from_iterable(part.read() for part in self._parts)

    def only_ids(self) -> "Table":
        """The same rows with their ids and no other cell."""
        builder = BlockBuilder(Schema(()))
        parts = [
            replace(part, builder=builder, target=None)
            for part in self._parts
            if isinstance(part, SourcePart)
        ]
        return replace(self, _parts=parts, schema=builder.schema, target=None)

    def only_features(self) -> "Table":
        """The same rows without the target, the ids and the values to store, which is quicker to read."""
        parts, row_bytes = [part.only_features() for part in self._parts], self.row_bytes
        if self._recipe and self.has_long_cells:  # They may all be in carried columns.
            row_bytes = parts[0].builder.row_bytes(
                self.recipe.source.row_cells, self.recipe.source.cell_bytes
            )
        return replace(self, _parts=parts, row_bytes=row_bytes, target=None, id_name=None)

    def local_parts(self) -> list[Part]:
        """Runs of rows that threads of this process can read at the same time."""
        return [run for part in self._parts for run in part.split()]

    def parts(self) -> list[Part] | None:
        """Runs of rows that other processes can read on their own; None if the source only streams."""
        return list(self._parts) if all(part.portable for part in self._parts) else None
