"""The check that a table has a store's rows in the store's order, by the columns that both have."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from bitstore.errors import BitstoreError
from bitstore.runtime import Memory, listening
from bitstore.runtime.progress import Listener
from bitstore.store import Store
from bitstore.tables import Block, ReadOptions, Schema, column_names, name_key, open_table, read_column
from bitstore.workflows.inputs.blocks import block_rows, take_rows

MOST_COLUMNS = 200
# Numbers may have been rounded on their way through a file, by this share of their spread.
ROUNDING = 0.02
# Rounding also moves a few numbers across their nodes' thresholds.
MOST_NODES, BITS_OFF = 512, 0.01

Mismatch = tuple[str, int]
"""A column's name and a row in which it differs."""


def check_same_rows(table: Any, store: Store, label: str, options: ReadOptions, memory: Memory) -> None:
    """`label` is the table's column of labels, which may well differ from a stored column of its name."""
    theirs = set(map(name_key, column_names(table, options))) - {name_key(label)}
    schema, target = store.layer.schema, store.target_info
    shared = [column for column in schema.stored if name_key(column.name) in theirs][:MOST_COLUMNS]
    shared = shared if store.has_columns else [column for column in shared if column in schema.columns]
    names = tuple(column.name for column in shared)
    schema = replace(schema, columns=tuple(shared), carried=(), id=None, lenient=names, headerless=False)

    def mismatches() -> Iterator[Mismatch]:
        if target and name_key(target.name) in theirs:
            yield from _in_target(table, store, options, memory)
        if shared:
            blocks = open_table(table, like=schema, options=options, memory=memory).blocks(block_rows(schema))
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


def _in_target(table: Any, store: Store, options: ReadOptions, memory: Memory) -> Iterator[Mismatch]:
    assert store.target_info is not None
    target, ours = store.column(store.target_info.name, store.target_info.task, memory)
    theirs = read_column(table, target.name, options, memory, like=target)[1]
    return _first(target.name, _are_apart(ours, theirs) if target.task == "regression" else ours != theirs)


def _in_columns(blocks: Iterator[Block], store: Store, schema: Schema) -> Iterator[Mismatch]:
    for block, stored in zip(blocks, store.blocks(block_rows(schema), schema), strict=True):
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
