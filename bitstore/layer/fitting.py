"""From settings and a table to a layer."""

from numbers import Integral

from bitstore.errors import BitstoreError
from bitstore.layer.base import MAX_NODES, Layer
from bitstore.runtime import Plan
from bitstore.tables import Table


def check_settings(n_nodes: int, kind: str, seed: int, scale: bool = True) -> None:
    if not isinstance(n_nodes, Integral) or not 1 <= n_nodes <= MAX_NODES:
        raise BitstoreError(
            f"The number of nodes must be a whole number from 1 to {MAX_NODES:,}, not {n_nodes!r}."
        )
    if kind not in Layer.kinds:
        raise BitstoreError(
            f"There is no layer kind {kind!r}. Choose from: {', '.join(sorted(Layer.kinds))}."
        )
    if not isinstance(seed, Integral) or not 0 <= seed < 2**64:
        raise BitstoreError(f"The seed must be a whole number from 0 to 2^64 - 1, not {seed!r}.")
    if not scale and kind != "dense":
        raise BitstoreError("Only a dense layer can leave numbers unscaled. Add --kind dense.")


def fit_layer(
    table: Table, n_nodes: int = 8192, kind: str = "pairs", seed: int = 0, scale: bool = True, *, plan: Plan
) -> Layer:
    """Fit a layer in one pass. The same table and settings give the same identity at any width."""
    check_settings(n_nodes, kind, seed, scale)
    return Layer.kinds[kind].fit(table, int(n_nodes), int(seed), bool(scale), plan)
