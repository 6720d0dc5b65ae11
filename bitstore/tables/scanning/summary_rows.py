"""Looking for totals and subtotals in a scanned table, by a few of its columns of numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from bitstore.errors import TableError
from bitstore.tables.blocks.table import SourcePart
from bitstore.tables.inference.subtotals import find_subtotals
from bitstore.tables.inference.totals import TAIL_ROWS, may_end_in_sums

_HEAD_ROWS = 2**14
_FEWEST_ROWS = 6
"""Fewer rows add up by chance too often."""


class SummaryRows:
    def __init__(self, parts: Sequence[SourcePart]) -> None:
        schema = parts[0].recipe.schema
        names = [column.name for column in schema.columns if column.kind == "number"]
        # Amounts tend to stand to the right of keys and dates.
        recipe = replace(parts[0].recipe, schema=schema.select(names[:2] + names[2:][-6:]), values=False)
        self.parts = [replace(part, recipe=recipe, id_name=None) for part in parts]
        self.head = next(self._numbers())

    def _numbers(self, first: int = 0) -> Iterator[np.ndarray]:
        """Blocks of (columns, rows), from this row on. A target of numbers is one of the columns."""
        for part in (part for part in self.parts if part.start + part.n_rows > first):
            for block in part.read(max(0, first - part.start)):
                columns = block.numbers.T
                if block.target is not None and block.target.dtype.kind == "f":
                    columns = np.vstack([columns, block.target])
                yield np.where(np.abs(columns) < 1e100, columns, 0)

    def may_have_total(self) -> bool:
        n_rows = sum(part.n_rows for part in self.parts)
        if n_rows < _FEWEST_ROWS:
            return False
        if self.head.shape[1] == n_rows:
            return may_end_in_sums(self.head[:, -TAIL_ROWS:], lambda: self.head.sum(axis=1))
        tail = np.hstack(list(self._numbers(n_rows - TAIL_ROWS)))
        return may_end_in_sums(tail, lambda: np.sum([block.sum(axis=1) for block in self._numbers()], axis=0))

    def refuse_subtotals(self) -> None:
        if rows := find_subtotals(self.head[:, :_HEAD_ROWS]):
            listed = ", ".join(f"{row + 1:,}" for row in rows)
            raise TableError(
                f"The data of {self.parts[0].source.origin} has totals or subtotals, first in "
                f"row{'s' * (len(rows) > 1)} {listed}, which would count the other rows twice. Take them all "
                "out, or read them as data with --skip-footer 0."
            )
