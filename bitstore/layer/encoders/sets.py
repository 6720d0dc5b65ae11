"""Lists of words, as sets: a node for each frequent item, and the length of the list."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.kernels.terms import WHOLE
from bitstore.layer.encoders.base import Budget, Fitted
from bitstore.layer.encoders.terms import Split, Terms, split_texts
from bitstore.layer.encoders.text import fit_length
from bitstore.layer.survey import Survey
from bitstore.tables import Column


class Items(Terms):
    kind: ClassVar[str] = "items"

    @staticmethod
    def split(cells: pa.Array) -> Split:
        items = split_texts(cells.flatten(), WHOLE)
        last_items = np.cumsum(pc.list_value_length(cells).fill_null(0).to_numpy())
        return items._replace(ends=np.append(0, items.ends)[last_items])

    @staticmethod
    def size_of(cells: pa.Array) -> int:
        return Terms.size_of(cells.flatten())

    def is_consistent(self) -> bool:
        return self.column.kind == "set" and super().is_consistent()


def fit(column: Column, survey: Survey, budget: Budget) -> Iterator[Fitted]:
    if column.kind == "set":
        cells = survey.rows.arrays[column.name]
        yield from Items.fit(column, cells, budget.terms, budget)
        yield from fit_length(column, cells, budget)
