"""What a job that applies a model takes: the model, and a raw table or a store of the model's layer."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bitstore.errors import BitstoreError
from bitstore.layer import DriftCheck
from bitstore.matrix import BitMatrix, spans, words_for
from bitstore.messages import listing, option, quote
from bitstore.model import Model, read_model
from bitstore.runtime import Plan, tell
from bitstore.schema import UNSEEN, Schema, Target
from bitstore.store import At, Conditions, View, is_store
from bitstore.store.derived.serving import Server, server_for
from bitstore.tables import (
    Block,
    ReadOptions,
    Table,
    check_labels,
    label_codes,
    name_key,
    open_table,
    to_frame,
)
from bitstore.tables.row import open_row
from bitstore.workflows.blocks import block_rows, stored_rows, take_rows
from bitstore.workflows.frames import row_keys
from bitstore.workflows.selection import as_view, stored_name

_BATCH_ROWS = 2**16


def as_model(given: Any) -> Model:
    if isinstance(given, Model):
        return given
    if isinstance(given, str | os.PathLike):
        return read_model(given)[0]
    from bitstore.learners.saving import as_learner  # A file needs no learner.

    return as_learner(given).to_model()


def predicting_model(given: Any) -> Model:
    """As `as_model`, for the jobs that need predictions."""
    if (model := as_model(given)).output is None:
        raise BitstoreError("This model predicts nothing. Give a model from `bitstore train`.")
    return model


@dataclass(frozen=True)
class EncodedRows:
    bits: BitMatrix
    ids: dict[str, np.ndarray]
    """The id column by its name, or nothing."""
    y: np.ndarray | None
    """Numbers with NaN, or indices into the labels of the rows' target with MISSING."""
    block: Block | None
    """The raw cells, which a store gives only if they were asked for."""


def _tell_new_classes(new: list[Any]) -> None:
    if new:
        tell(f"These rows have classes that training never saw, which count as errors: {new[:10]}.")


def in_known_labels(found: Target, values: np.ndarray, known: Target) -> tuple[Target, np.ndarray]:
    """Codes into the known labels, followed by those that are new. Numbers stay as they are."""
    if found.task != known.task:
        raise BitstoreError(
            f"The column {found.name!r} is a target for {found.task}, and the model does {known.task}. "
            f"Name the right column with {option('target')}."
        )
    if found.task == "regression":
        return found, values
    present = np.flatnonzero(np.bincount(values[values >= 0], minlength=len(found.labels)))
    seen = replace(found, labels=tuple(found.labels[code] for code in present))
    _tell_new_classes(new := check_labels(seen, known))
    codes = label_codes(seen, known)
    codes[codes == UNSEEN] = len(known.labels) + np.arange(len(new))
    lookup = np.full(len(found.labels) + 1, -1, np.int32)
    lookup[present] = codes
    return replace(found, labels=(*known.labels, *new)), lookup[values]


def stored_series(view: View, name: str, plan: Plan) -> pd.Series:
    if view.has_columns and view.find(name) is None:
        raise BitstoreError(f"{option('by', name)} is not a column. Give one of {listing(view.columns, 60)}.")
    return view.table([name], plan).iloc[:, 0]


class InputRows(ABC):
    """Rows for one model. Their raw cells are those of `schema`: the columns that the model reads."""

    n_rows: int
    target: Target | None = None
    """None unless it was asked for and the rows have it. Its labels start with the model's classes."""

    def __init__(self, model: Model, plan: Plan) -> None:
        self.model, self.schema = model, model.schema
        self.plan = plan.reserve_compiling(model.compiling_bytes)
        """What is left of the budget while the rows are read."""

    @abstractmethod
    def batches(self, check_drift: bool = False, raw: bool = False) -> Iterator[EncodedRows]:
        """The rows in order, a bounded batch at a time. Changed columns are named after the last."""

    @abstractmethod
    def targets(self) -> np.ndarray: ...

    @abstractmethod
    def series(self, name: str) -> pd.Series:
        """The values of the column that was named as `beside`."""

    @abstractmethod
    def take(self, rows: np.ndarray) -> Block:
        """The raw cells of some rows, by their ascending numbers."""


class TableRows(InputRows):
    def __init__(self, model: Model, table: Table, plan: Plan, server: Server | None = None) -> None:
        """With a `server`, the table has the columns from which that derives the model's others."""
        held = table.working_bytes + (server.working_bytes if server else 0)
        super().__init__(model, plan.reserve(held, "reading the table"))
        self.server = server
        self.table, self.n_rows, self.target = table, table.n_rows, table.target
        row_bytes = table.usual_row_bytes + model.known_layer.cell_bytes + 8 * words_for(len(model.nodes))
        row_bytes += server.row_bytes if server else 0
        self.step = self.plan.block_rows(row_bytes, most=_BATCH_ROWS // 2, share=0.2)

    def _blocks(self) -> Iterator[Block]:
        if self.server is None:
            return self.table.blocks(self.step)
        return self.server.blocks(self.table, self.schema, self.step, self.plan)

    def batches(self, check_drift: bool = False, raw: bool = False) -> Iterator[EncodedRows]:
        blocks, name = self._blocks(), self.table.id_name
        for block in _watched(blocks, self.model, self.schema) if check_drift else blocks:
            ids = {} if name is None else {name: np.asarray(block.ids)}
            yield EncodedRows(self.model.encode(block, self.schema), ids, block.target, block)

    def targets(self) -> np.ndarray:
        return np.concatenate([block.target for block in self.table.blocks(self.step)])

    def series(self, name: str) -> pd.Series:
        table, key = self.table, name_key(name)
        self.plan.reserve(64 * self.n_rows, f"the column {quote(name)}")
        if table.target and key == name_key(table.target.name):
            labels, y = table.target.labels, self.targets()
            return pd.Series(np.array([*labels, None], object)[y] if labels else y)
        if stored := [column.name for column in table.schema.stored if name_key(column.name) == key]:
            return to_frame((block.values for block in table.blocks(self.step)), table.schema, stored).iloc[
                :, 0
            ]
        return pd.Series(np.concatenate([block.ids for block in table.blocks(self.step)]))

    def take(self, rows: np.ndarray) -> Block:
        return Block.join([take_rows(block, block.positions_of(rows)) for block in self._blocks()])


class StoreRows(InputRows):
    def __init__(self, model: Model, view: View, target: str | None, plan: Plan) -> None:
        super().__init__(model, plan)
        self.view, self.n_rows, self.y = view, view.n_rows, None
        self.bits = model.select(view.store.bits[view.rows])
        if target is not None and (known := model.expected_target):
            self.target, self.y = in_known_labels(
                *view.column(target, known.task, plan, option("target")), known
            )

    def batches(self, check_drift: bool = False, raw: bool = False) -> Iterator[EncodedRows]:
        if not raw and not (check_drift and self.view.has_columns):
            yield from (self._batch(rows, None) for rows in spans(self.n_rows, _BATCH_ROWS))
            return
        blocks = self._with_columns().blocks(block_rows(self.schema), self.schema)
        for block in _watched(blocks, self.model, self.schema) if check_drift else blocks:
            yield self._batch(slice(block.start, block.start + len(block)), block)

    def _batch(self, rows: slice, block: Block | None) -> EncodedRows:
        return EncodedRows(
            self.bits[rows], row_keys(self.view, rows), None if self.y is None else self.y[rows], block
        )

    def _with_columns(self) -> View:
        if not self.view.has_columns:
            raise BitstoreError("This store holds only bits, and no raw rows. Give the table itself.")
        return self.view

    def targets(self) -> np.ndarray:
        assert self.y is not None
        return self.y

    def series(self, name: str) -> pd.Series:
        return stored_series(self.view, name, self.plan)

    def take(self, rows: np.ndarray) -> Block:
        return stored_rows(self._with_columns().take(rows), self.schema)


def _watched(blocks: Iterator[Block], model: Model, schema: Schema) -> Iterator[Block]:
    check = DriftCheck(model.known_layer, schema)
    for block in blocks:
        check.add(block)
        yield block
    for remark in check.remarks():
        tell(remark)


def open_rows(
    model: Model,
    source: Any,
    plan: Plan,
    reading: dict[str, Any],
    *,
    where: Conditions = None,
    at: At = None,
    labelled: bool = False,
    target: Any = None,
    beside: str | None = None,
    store: Any = None,
) -> InputRows:
    """With `labelled`, the model's target is read too if the rows have it, or else the given `target`.

    `beside` names a column whose `series` will be asked for, whether or not the model reads it. The
    `store` gives a table's rows their history and related values.
    """
    known = model.expected_target if labelled else None
    if target is not None and known is None:
        raise BitstoreError(f"This model predicts no target, so leave {option('target')} out.")
    only = source[0] if isinstance(source, list) and len(source) == 1 else source
    if is_store(only):
        if reading:
            raise BitstoreError("The options for reading a table do not apply to a store. Leave them out.")
        if store is not None:
            raise BitstoreError(
                f"A store's own rows have their history already. Leave {option('store')} out."
            )
        if not isinstance(target, str | None):
            raise BitstoreError("A store's target is one of its columns. Give that column's name.")
        view = as_view(only, at)
        view = view if where is None else view.select(where=where, memory=plan)
        return StoreRows(model, view, target or (stored_name(view, known.name) if known else None), plan)
    if where is not None:
        raise BitstoreError(f"{option('where')} chooses among a store's rows. Give a store, or leave it out.")
    if at is not None:
        if store is None:
            raise BitstoreError(f"{option('at')} names a version of a store. Give a store, or leave it out.")
        store = as_view(store, at)
    options = ReadOptions.of(reading)
    schema = replace(model.schema, null_label=model.null_label) if known else model.schema
    server = None if store is None or not schema.derived else server_for(as_view(store).snapshot, schema)
    schema = server.raw_schema(schema) if server else schema
    is_row = type(source) is dict and not (labelled or reading)
    if server and is_row and (row := open_row(source, schema, [column.name for column in server.raw])):
        return TableRows(model, row, plan, server)
    read = [
        target,
        known and known.name,
        options.id or schema.id,
        *(column.name for column in schema.columns),
    ]
    is_read = beside is None or name_key(beside) in [name_key(name) for name in read if isinstance(name, str)]
    table = open_table(
        source,
        target=target,
        like=schema,
        like_target=known,
        options=options,
        by=None if is_read else beside,
        memory=plan,
        every_row=not labelled,
        values=beside is not None or server is not None,
    )
    if known and known.labels and table.target:
        _tell_new_classes(check_labels(table.target, known))
    return TableRows(model, table, plan, server)
