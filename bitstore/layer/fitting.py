"""From settings and a table to a layer."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

from bitstore.errors import BitstoreError
from bitstore.layer.layer import Layer
from bitstore.layer.records import KINDS, MAX_NODES
from bitstore.matrix import BitMatrix
from bitstore.runtime import Memory, Plan
from bitstore.schema import Rules
from bitstore.tables import Block, Part, Table, regroup

DEFAULT_KIND = "mixed"
HELD_BYTES = 2**28


def check_settings(n_nodes: int | None, kind: str, seed: int, scale: bool = True) -> None:
    if n_nodes is not None and (not isinstance(n_nodes, Integral) or not 1 <= n_nodes <= MAX_NODES):
        raise BitstoreError(
            f"The number of nodes must be a whole number from 1 to {MAX_NODES:,}, not {n_nodes!r}."
        )
    rules_for(kind)
    if not isinstance(seed, Integral) or not 0 <= seed < 2**64:
        raise BitstoreError(f"The seed must be a whole number from 0 to 2^64 - 1, not {seed!r}.")
    if not scale and kind != "dense":
        raise BitstoreError("Only a dense layer can leave numbers unscaled. Add --kind dense.")


def rules_for(kind: str) -> Rules:
    """The rules with which `open_table` must open a table for a layer of this kind."""
    if kind not in KINDS:
        raise BitstoreError(f"There is no layer kind {kind!r}. Choose from: {', '.join(sorted(KINDS))}.")
    return KINDS[kind].rules


def fit_layer(
    table: Table,
    n_nodes: int | None = None,
    kind: str = DEFAULT_KIND,
    seed: int = 0,
    scale: bool = True,
    *,
    plan: Plan,
) -> Layer:
    """Fit a layer in one pass. The same table and settings give the same identity at any width.

    With no `n_nodes`, a mixed layer's width follows the table, and the other kinds have 8,192 nodes.
    """
    check_settings(n_nodes, kind, seed, scale)
    group = KINDS[kind].fit(table, n_nodes and int(n_nodes), int(seed), bool(scale), plan)
    return Layer(group.schema, (group,))


def fit_and_encode(table: Table, source: Any, memory: Memory, **settings: Any) -> BitMatrix:
    """The bits of a table under a layer that is fitted to it. A small table is read only once for both."""
    plan = Plan.of(memory)
    if table.n_rows * table.row_bytes <= min(HELD_BYTES, plan.spare // 8):
        table = _HeldTable(table)
    return fit_layer(table, plan=plan, **settings).encode_table(table, source, memory)


class _HeldTable(Table):
    def __init__(self, table: Table) -> None:
        vars(self).update(vars(table))
        self._held = list(table.only_features().blocks(table.n_rows))

    def blocks(self, max_rows: int, start: int = 0) -> Iterator[Block]:
        return regroup((block.rows(start, len(block)) for block in self._held), max_rows, -start)

    def only_features(self) -> Table:
        return self

    def local_parts(self) -> list[Part]:
        return []
