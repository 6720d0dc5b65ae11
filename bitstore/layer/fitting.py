"""From settings and a table to a layer."""

from numbers import Integral
from typing import Any

from bitstore.errors import BitstoreError
from bitstore.layer.layer import Layer
from bitstore.layer.records import KINDS, MAX_NODES
from bitstore.runtime import Plan
from bitstore.tables import Table

DEFAULT_KIND = "mixed"


def check_settings(n_nodes: int | None, kind: str, seed: int, scale: bool = True) -> None:
    if n_nodes is not None and (not isinstance(n_nodes, Integral) or not 1 <= n_nodes <= MAX_NODES):
        raise BitstoreError(
            f"The number of nodes must be a whole number from 1 to {MAX_NODES:,}, not {n_nodes!r}."
        )
    types_for(kind)
    if not isinstance(seed, Integral) or not 0 <= seed < 2**64:
        raise BitstoreError(f"The seed must be a whole number from 0 to 2^64 - 1, not {seed!r}.")
    if not scale and kind != "dense":
        raise BitstoreError("Only a dense layer can leave numbers unscaled. Add --kind dense.")


def types_for(kind: str) -> Any:
    """The `types` with which `open_table` must open a table for a layer of this kind."""
    if kind not in KINDS:
        raise BitstoreError(f"There is no layer kind {kind!r}. Choose from: {', '.join(sorted(KINDS))}.")
    return KINDS[kind].types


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
