"""Planning the memory for bits that are unpacked into features, a slab of rows at a time."""

from bisect import bisect_right
from collections.abc import Callable

from bitstore.matrix.bitmatrix import BitMatrix, reading_bytes
from bitstore.matrix.encodings import count_features
from bitstore.matrix.sources import words_for
from bitstore.messages import option
from bitstore.runtime import Plan

SLAB_CELLS = 2**21


def slab_rows(n_features: int) -> int:
    """Rows that are unpacked together. It follows from the width alone, as rounding in BLAS depends on it."""
    return min(1024, 2 ** max(0, (SLAB_CELLS // n_features).bit_length() - 1))


def slab_bytes(n_nodes: int, encoding: str) -> int:
    """The most that a slab takes at this width or any smaller one: its words, integers and floats."""
    n_features = count_features(n_nodes, encoding)
    cells = min(1024 * n_features, max(SLAB_CELLS, n_features))
    return cells * (9 if encoding == "bits" else 24) + 16 * words_for(n_nodes)


def plan_width(
    plan: Plan,
    X: BitMatrix,
    need: Callable[[int], float],
    learner: str,
    way_out: str = "take fewer rows",
) -> Plan:
    """Reserve `need(X.n_nodes)`, or refuse with the largest number of nodes that fits.

    `need` must not fall as nodes are added. `way_out` is the advice when even one node is too many.
    """
    reading = reading_bytes(X)
    widest = bisect_right(range(1, X.n_nodes + 1), float(plan.room - reading), key=need)
    return plan.reserve(
        reading + need(X.n_nodes),
        f"{learner} on {len(X):,} rows and {X.n_nodes:,} nodes",
        f"{option('nodes', widest)}, the most that fits" if widest else way_out,
    )
