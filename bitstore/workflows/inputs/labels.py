"""A table of labels for rows that are already in a store, matched to them by id or by position."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bitstore import tables
from bitstore.errors import BitstoreError
from bitstore.runtime import Memory
from bitstore.schema import Task
from bitstore.store import Store
from bitstore.tables import MISSING, ReadOptions, Target
from bitstore.workflows.inputs.alignment import check_same_rows

# A header and then data. Any other layout would not match the store's rows, and be refused for that.
_PLAIN = ReadOptions(header=True, units=False, skip_footer=0)


class LabelTable:
    def __init__(self, table: Any, store: Store, memory: Memory = None) -> None:
        self.table, self.store, self.memory = table, store, memory
        self._checked = False

    def has(self, name: str | None) -> bool:
        return name is not None and tables.has_column(self.table, name, _PLAIN)

    def default_column(self) -> str | None:
        """The column named as the stored target. None stands for the table's only column."""
        stored = self.store.target_info
        return stored.name if stored and self.has(stored.name) else None

    def column(self, name: str | None, task: Task | None) -> tuple[Target, np.ndarray]:
        """A column as codes or numbers, with a value for each row of the whole store."""
        target, values = tables.read_column(self.table, name, replace(_PLAIN, task=task), self.memory)
        if self.has(self.store.id_name):
            absent = np.array(np.nan if target.task == "regression" else MISSING, values.dtype)
            return target, np.append(values, absent)[self._rows_by_id]
        if len(values) != self.store.n_rows:
            raise BitstoreError(
                f"The table of labels has {len(values):,} rows, and the store {self.store.n_rows:,}. Give "
                "one row for each stored row, in the same order and under a header; an empty cell is a row "
                "with no label."
            )
        if not self._checked:
            check_same_rows(self.table, self.store, target.name, _PLAIN, self.memory)
            self._checked = True
        return target, values

    @cached_property
    def _rows_by_id(self) -> np.ndarray:
        """The table's row for each stored row, or -1 where it has none."""
        name = self.store.id_name
        found, codes = tables.read_column(self.table, name, _PLAIN, self.memory, verbatim=True)
        theirs, ours = pd.Index(np.array([*found.labels, ""], object)[codes]), pd.Index(self.store.ids)
        if theirs.equals(ours):
            return np.arange(self.store.n_rows)
        if codes.min() == MISSING:
            raise BitstoreError(
                f"Row {codes.argmin() + 1:,} of the table of labels has no {name!r}. Fill it in, "
                "remove it, or give the rows in the store's order."
            )
        if not theirs.is_unique:
            raise BitstoreError(
                f"The {name!r} {theirs[theirs.duplicated()][0]!r} stands twice in the table of labels. "
                "Give each once, or give the rows in the store's order."
            )
        if len(unknown := theirs[ours.unique().get_indexer(theirs) < 0]):
            raise BitstoreError(
                f"The store has no row whose {name!r} is {unknown[0]!r}. Correct or remove it."
            )
        return theirs.get_indexer(ours)
