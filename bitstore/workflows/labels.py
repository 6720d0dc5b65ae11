"""What to learn: a store's own target, or a column of another table with a row for each stored row."""

from typing import Any

import numpy as np
import pandas as pd

from bitstore import tables
from bitstore.errors import BitstoreError
from bitstore.matrix import BitMatrix
from bitstore.runtime import Memory
from bitstore.store import Store, open as open_store
from bitstore.tables import MISSING, ReadOptions, Target, name_key
from bitstore.tables.schema import Task


def _options(task: Task | None = None) -> ReadOptions:
    """A header and then data. Any other layout would not match the store's rows, and be refused for that."""
    return ReadOptions(header=True, units=False, skip_footer=0, task=task)


def as_store(store: Any) -> Store:
    return store if isinstance(store, Store) else open_store(store)


def first_nodes(store: Store, nodes: int | None) -> BitMatrix:
    if nodes is not None and not 1 <= nodes <= store.n_nodes:
        raise BitstoreError(
            f"The store has {store.n_nodes:,} nodes, so --nodes cannot be {nodes:,}. Take fewer, or add "
            "some with `bitstore widen`."
        )
    return store.bits[:, :nodes]


def target_of(
    store: Store,
    labels: Any = None,
    target: str | None = None,
    task: Task | None = None,
    memory: Memory = None,
    to_learn: bool = True,
) -> tuple[np.ndarray, Target]:
    """Each stored row's label, or its number, and what kind of target they make.

    A target `to_learn` may not be a column that fed the layer, since the bits would give it away.
    """
    if labels is not None:
        stored = store.target_info
        if target is None and stored and tables.has_column(labels, stored.name, _options()):
            target = stored.name
        info, values = column_for(store, labels, target, task, memory)
        if to_learn and name_key(info.name) in (
            name_key(column.name) for column in store.layer.schema.columns
        ):
            raise BitstoreError(
                f"The column {info.name!r} fed this store's layer, so the bits give it away. To predict it, "
                f"build a store with --drop {info.name!r}. If the labels only share its name, rename them."
            )
        if info.task == "regression":
            return values, info
        choices = np.array([*info.labels, None], object)
        return choices[values], info
    if target is not None or task is not None:
        raise BitstoreError("--target and --task describe a column of --labels FILE. Give that file too.")
    if store.target_info is None or (y := store.target) is None:
        raise BitstoreError("The store has no target. Give --labels FILE, or build it with --target COL.")
    return y, store.target_info


def groups_of(store: Store, table: Any, column: str, memory: Memory = None) -> np.ndarray:
    """Each stored row's group, from the store's id column or from a column of the table."""
    if store.id_name is not None and name_key(column) == name_key(store.id_name):
        return np.asarray(store.ids)
    if table is None:
        raise BitstoreError(
            f"The store has no id column {column!r}. Give --labels FILE that has this column."
        )
    codes = column_for(store, table, column, "classification", memory)[1]
    return np.where(codes == MISSING, np.nan, codes)


def times_of(store: Store, table: Any, column: str | None, memory: Memory = None) -> np.ndarray:
    """Each stored row's time, from a column of the table; with no column, its place in the store."""
    if column is None:
        return np.arange(store.n_rows)
    if table is None:
        raise BitstoreError("--time names a column of --labels FILE. Give that file, or use --time-order.")
    return column_for(store, table, column, "regression", memory)[1]


def column_for(
    store: Store, table: Any, column: str | None, task: Task | None, memory: Memory = None
) -> tuple[Target, np.ndarray]:
    """A column as codes or numbers, in the store's order. If both have the id column, rows match by it."""
    info, values = tables.read_column(table, column, _options(task), memory)
    if store.id_name is not None and tables.has_column(table, store.id_name, _options()):
        absent = np.array(np.nan if info.task == "regression" else MISSING, values.dtype)
        return info, np.append(values, absent)[_rows_by_id(store, table, memory)]
    if len(values) != store.n_rows:
        raise BitstoreError(
            f"The table of labels has {len(values):,} rows, and the store {store.n_rows:,}. Give one row for "
            "each stored row, in the same order and under a header; an empty cell is a row with no label."
        )
    return info, values


def _rows_by_id(store: Store, table: Any, memory: Memory) -> np.ndarray:
    """The table's row for each stored row, or -1 where it has none."""
    info, codes = tables.read_column(table, store.id_name, _options(), memory, verbatim=True)
    theirs, ours = pd.Index(np.array([*info.labels, ""], object)[codes]), pd.Index(store.ids)
    if theirs.equals(ours):
        return np.arange(store.n_rows)
    if codes.min() == MISSING:
        raise BitstoreError(
            f"Row {codes.argmin() + 1:,} of the table of labels has no {store.id_name!r}. Fill it in, "
            "remove it, or give the rows in the store's order."
        )
    if not theirs.is_unique:
        raise BitstoreError(
            f"The {store.id_name!r} {theirs[theirs.duplicated()][0]!r} stands twice in the table of labels. "
            "Give each once, or give the rows in the store's order."
        )
    if len(unknown := theirs[~theirs.isin(ours)]):
        raise BitstoreError(
            f"The store has no row whose {store.id_name!r} is {unknown[0]!r}. Correct or remove it."
        )
    return theirs.get_indexer(ours)
