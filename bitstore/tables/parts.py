"""A run of a table's rows that can be read on its own, and how its cells become typed blocks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from bitstore.errors import TableError
from bitstore.tables.cells import as_text, quote
from bitstore.tables.inference.profile import Locate
from bitstore.tables.levels import Coder
from bitstore.tables.matching import Positions
from bitstore.tables.numbers import as_numbers
from bitstore.tables.readers import Batch, Source
from bitstore.tables.schema import Block

Mark = tuple[int, int]
"""A row, and the line of the file on which it starts."""


def locate(source: Source, batch: Batch, start: int, row: int) -> str:
    place = f"row {start + row + 1:,}"
    if batch.lines is not None:
        return f"{place} (line {batch.lines[row]:,} of {source.origin})"
    return place if source.origin == Source.origin else f"{place} (in {source.origin})"


def check_finite(values: Any, names: list[str], place: Locate) -> None:
    sparse = scipy.sparse.issparse(values)
    if np.isinf(values.data if sparse else values).any():
        rows, columns = (abs(values) == np.inf).nonzero()
        raise TableError(
            f"Column {quote(names[columns[0]])} has an infinite value in {place(int(rows[0]))}. "
            "Replace it, or leave the cell empty."
        )


@dataclass(frozen=True)
class Recipe:
    """How each column is read, by name."""

    numbers: dict[str, str]
    """The style of each numeric column."""
    coders: dict[str, Coder]
    target_name: str | None = None
    target: Coder | str | None = None
    """The coder of the labels, or the style of the numbers."""
    id_name: str | None = None


@dataclass(frozen=True)
class Part:
    start: int
    n_rows: int
    source: Source
    positions: Positions
    recipe: Recipe
    labels: pa.Array | None = None
    """The target's cells, if they were given apart from the table."""
    marks: Sequence[Mark] = ()

    def blocks(self, max_rows: int) -> Iterator[Block]:
        return regroup(self.read(), max_rows)

    def read(self, first: int = 0) -> Iterator[Block]:
        """The part's rows from its row `first` on, in blocks of any size."""
        recipe, source, done = self.recipe, self.source, 0
        row, line = max((mark for mark in self.marks if mark[0] <= first), default=(0, 0))
        if row and (rest := source.from_line(line)):
            source, done = rest, row
        names = (*recipe.numbers, *recipe.coders, recipe.target_name, recipe.id_name)
        for batch in source.batches(sorted({self.positions[n] for n in names if n in self.positions})):
            if first < done + batch.n_rows <= self.n_rows:
                block = self._block(batch, done)
                yield block.rows(first - done, len(block)) if first > done else block
            done += batch.n_rows
        if done != self.n_rows:
            raise TableError(f"The rows of {self.source.origin} changed while they were read. Try again.")

    def _block(self, batch: Batch, done: int) -> Block:
        recipe, start = self.recipe, self.start + done
        numbers = self._numbers(batch)
        check_finite(numbers, list(recipe.numbers), partial(locate, self.source, batch, start))
        codes = np.empty((batch.n_rows, len(recipe.coders)), np.int32)
        for index, (name, coder) in enumerate(recipe.coders.items()):
            codes[:, index] = coder(batch.cells(self.positions[name]))
        target = ids = None
        if recipe.target_name is not None and recipe.target is not None:
            if self.labels is None:
                cells = batch.cells(self.positions[recipe.target_name])
            else:
                cells = self.labels[done : done + batch.n_rows]
            reader = recipe.target
            target = reader(cells) if isinstance(reader, Coder) else as_numbers(cells, reader) + 0.0
        if recipe.id_name is not None:
            ids = (
                as_text(batch.cells(self.positions[recipe.id_name]))
                .fill_null("")
                .to_numpy(zero_copy_only=False)
            )
        return Block(start, numbers, codes, target, ids)

    def _numbers(self, batch: Batch) -> Any:
        positions = [self.positions[name] for name in self.recipe.numbers]
        if batch.matrix is None or min(positions, default=0) < batch.offset:
            columns = np.empty((len(positions), batch.n_rows))
            for index, style in enumerate(self.recipe.numbers.values()):
                columns[index] = as_numbers(batch.cells(positions[index]), style)
            return np.add(columns.T, 0.0, order="C")  # Adding zero turns -0 into 0.
        chosen, matrix = np.array(positions, np.intp) - batch.offset, batch.matrix
        if not np.array_equal(chosen, np.arange(matrix.shape[1])):
            matrix = matrix[:, chosen]
        if not scipy.sparse.issparse(matrix):
            return np.add(matrix, 0.0, dtype=np.float64, order="C")
        matrix = matrix.astype(np.float64, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return matrix


def regroup(blocks: Iterable[Block], max_rows: int) -> Iterator[Block]:
    """The same rows in blocks of exactly `max_rows`, but for the last."""
    held: list[Block] = []
    room = max_rows
    for block in blocks:
        first = 0
        while first < len(block):
            stop = min(len(block), first + room)
            held.append(block if stop - first == len(block) else block.rows(first, stop))
            room, first = room - (stop - first), stop
            if not room:
                full, held, room = Block.join(held), [], max_rows
                yield full
    if held:
        yield Block.join(held)
