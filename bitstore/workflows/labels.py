"""A table of labels for rows that are already in a store, matched to them by id or by position."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from bitstore.errors import BitstoreError
from bitstore.runtime import Memory, Plan, listening
from bitstore.runtime.progress import Listener
from bitstore.schema import MISSING, Schema, Target, Task
from bitstore.store import Store
from bitstore.store.joining import Join, RawColumns, with_index_as_column
from bitstore.tables import Block, ReadOptions, name_key, open_table, read_column, rereadable
from bitstore.tables.readers import Hints
from bitstore.workflows.blocks import block_rows, take_rows

# A header and then data. Any other layout would not match the store's rows, and be refused for that.
_PLAIN = ReadOptions(header=True, units=False, skip_footer=0)

MOST_COLUMNS = 200
# Numbers may have been rounded on their way through a file, by this share of their spread.
ROUNDING = 0.02
# Rounding also moves a few numbers across their nodes' thresholds.
MOST_NODES, BITS_OFF = 512, 0.01

Mismatch = tuple[str, int]
"""A column's name and a row in which it differs."""


class LabelTable:
    def __init__(self, table: Any, store: Store, memory: Memory | Plan = None) -> None:
        self.table = with_index_as_column(rereadable(table), store.id_name)
        self.store, self.plan = store, Plan.of(memory)
        self._join, self._matched = Join.of(store.snapshot, self.plan), False
        self._rows: np.ndarray | None = None
        """The table's row for each stored row, or -1 where it has none. None if it is in their order."""

    @cached_property
    def _cells(self) -> RawColumns:
        return RawColumns(self.table, Hints(replace(_PLAIN, id=self.store.id_name), plan=self.plan))

    def has(self, name: str | None) -> bool:
        return name is not None and name_key(name) in map(name_key, self._cells.names)

    def default_column(self) -> str | None:
        """The column named as the stored target, or else the only one beside the id, if there is one."""
        stored, id_name = self.store.target_info, self.store.id_name
        if stored and self.has(stored.name):
            return stored.name
        others = [
            name for name in self._cells.names if id_name is None or name_key(name) != name_key(id_name)
        ]
        return others[0] if len(others) == 1 else None

    def column(self, name: str | None, task: Task | None) -> tuple[Target, np.ndarray]:
        """A column as codes or numbers, with a value for each row of the whole store."""
        target, values = read_column(self.table, name, replace(_PLAIN, task=task), self.plan)
        if not self._matched:
            self._rows, self._matched = self._match(len(values), target.name), True
        if self._rows is None:
            return target, values
        absent = np.array(np.nan if target.task == "regression" else MISSING, values.dtype)
        return target, np.append(values, absent)[self._rows]

    def _match(self, n_rows: int, label: str) -> np.ndarray | None:
        if self.store.id_name is not None and self.has(self.store.id_name):
            return self._join.by_id(self._cells.ids(self.store.id_name), n_rows, complete=False)
        self._join.check_order(self._cells, n_rows, [label], has_id_option=False)
        _check_shared_columns(
            self.table, self.store, set(map(name_key, self._cells.names)) - {name_key(label)}, self.plan
        )
        return None


def _check_shared_columns(table: Any, store: Store, theirs: set[str], plan: Plan) -> None:
    """Refuse a table whose rows differ from the store's in a column that both have, of those in `theirs`."""
    schema, target = store.layer.schema, store.target_info
    shared = [column for column in schema.stored if name_key(column.name) in theirs][:MOST_COLUMNS]
    shared = shared if store.has_columns else [column for column in shared if column in schema.columns]
    names = tuple(column.name for column in shared)
    schema = replace(schema, columns=tuple(shared), carried=(), id=None, lenient=names, headerless=False)

    def mismatches() -> Iterator[Mismatch]:
        if target and name_key(target.name) in theirs:
            yield from _in_target(table, store, plan)
        if shared:
            blocks = open_table(table, like=schema, options=_PLAIN, memory=plan).blocks(block_rows(schema))
            yield from (_in_columns if store.has_columns else _in_bits)(blocks, store, schema)

    with listening(Listener()):
        found = next(mismatches(), None)
    if found is not None:
        raise BitstoreError(
            f"The table of labels and the store differ in the column {found[0]!r}, first in row "
            f"{found[1] + 1:,}. Give the labels in the order of the stored rows, or by an id that both have. "
            "If the columns only share their name, rename it or remove it."
        )


def _first(name: str, differs: np.ndarray, start: int = 0) -> Iterator[Mismatch]:
    if differs.any():
        yield name, start + int(differs.argmax())


def _are_apart(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        distinct = np.unique(ours[~np.isnan(ours)])
        spread = np.median(np.abs(distinct - np.median(distinct))) if len(distinct) else 0.0
        return ~np.isclose(ours, theirs, rtol=1e-12, atol=ROUNDING * spread, equal_nan=True)


def _in_target(table: Any, store: Store, plan: Plan) -> Iterator[Mismatch]:
    assert store.target_info is not None
    target, ours = store.column(store.target_info.name, store.target_info.task, plan)
    theirs = read_column(table, target.name, _PLAIN, plan, like=target)[1]
    return _first(target.name, _are_apart(ours, theirs) if target.task == "regression" else ours != theirs)


def _side_by_side(ones: Iterator[Block], others: Iterator[Block]) -> Iterator[tuple[Block, Block]]:
    """The same rows of both, whose blocks end in other places if their long cells differ."""
    other = next(others)
    for one in ones:
        while len(one):
            other = other if len(other) else next(others)
            count = min(len(one), len(other))
            yield one.rows(0, count), other.rows(0, count)
            one, other = one.rows(count, len(one)), other.rows(count, len(other))


def _in_columns(blocks: Iterator[Block], store: Store, schema: Schema) -> Iterator[Mismatch]:
    for block, stored in _side_by_side(blocks, store.blocks(block_rows(schema), schema)):
        ours, theirs = take_rows(stored, slice(None)), take_rows(block, slice(None))
        for name, slot in schema.number_index.items():
            yield from _first(name, _are_apart(ours.numbers[:, slot], theirs.numbers[:, slot]), block.start)
        for name, slot in schema.code_index.items():
            yield from _first(name, ours.codes[:, slot] != theirs.codes[:, slot], block.start)
        for name, texts in ours.arrays.items():
            if isinstance(texts, pa.StringArray):
                yield from _first(
                    name, np.array(texts, object) != np.array(theirs.arrays[name], object), block.start
                )


def _in_bits(blocks: Iterator[Block], store: Store, schema: Schema) -> Iterator[Mismatch]:
    """A store without its columns still has the nodes that read no other column than these."""
    layer, names = store.layer, [column.name for column in schema.columns]
    others = [column.name for column in layer.schema.columns if column.name not in names]
    if others and not layer.has_rules:
        return
    nodes = np.flatnonzero(~layer.nodes_reading(others) if others else np.ones(layer.n_nodes))
    nodes = nodes[:: max(1, len(nodes) // MOST_NODES)]
    for block in blocks if len(nodes) else ():
        stored = store.bits[block.start : block.start + len(block), nodes].words()
        off = np.bitwise_count(stored ^ layer.encode(block, nodes, schema)).sum(axis=1) / len(nodes)
        if off.mean() > BITS_OFF:
            yield from _first(" or ".join(names[:3]), off > BITS_OFF, block.start)
