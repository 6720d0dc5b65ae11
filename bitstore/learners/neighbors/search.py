"""The search: tiles of distances become heaps of keys, which merge in any order."""

from collections.abc import Iterator

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.kernels.neighbors import NO_KEY, ROW_MASK, offer_keys
from bitstore.learners.neighbors.tile import NARROW, PIECE, READ_ROWS, Side, search_tile
from bitstore.learners.settings import check_count
from bitstore.learners.tiles import in_source_order, tile_side
from bitstore.matrix import BitMatrix, cached, prefetched, spans
from bitstore.runtime import Plan, map_tasks, on_cluster, track

_HEAP_CELLS = 2**19  # keys that a task fills for one side, unless k alone is larger
_TASK_WORDS = 2**24  # words compared, below which another thread gains nothing
_TASK_BYTES = 56 * 2**20


def check_neighbor_count(k: int, n_rows: int, of_themselves: bool = False) -> None:
    check_count("n_neighbors", k)
    if k > n_rows - of_themselves:
        raise BitstoreError(
            f"Cannot find {k:,} neighbours among {n_rows - of_themselves:,} {'other ' * of_themselves}rows "
            f"(n_samples={n_rows}). Ask for fewer neighbours."
        )


def nearest(X: BitMatrix, queries: BitMatrix | None, k: int, plan: Plan) -> tuple[np.ndarray, np.ndarray]:
    """The int32 distances and int64 numbers of each query's k nearest rows of X, nearest first.

    Ties go to the lower row. Without `queries`, each row of X gets its nearest other rows.
    """
    check_neighbor_count(k, len(X), queries is None)
    n_queries = len(X if queries is None else queries)
    purpose = f"{k:,} neighbours of {n_queries:,} rows"
    plan = plan.reserve(n_queries * (20 * k + 16) + 24 * len(X), purpose, "ask for fewer neighbours")
    plan = plan.reserve_tasks(_TASK_BYTES + X.scratch + 64 * k, purpose)
    return split_keys(_search(X, queries, k, plan))


def split_keys(heaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distances and the rows in heaps of keys, nearest first. The rows take the place of the heaps."""
    heaps.sort(axis=1)
    distances = np.right_shift(heaps, 32, out=np.empty(heaps.shape, np.int32), casting="unsafe")
    heaps &= ROW_MASK
    return distances, heaps


def without_own_rows(
    distances: np.ndarray, rows: np.ndarray, own: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The neighbours of the rows `own`, less each row itself or, where copies crowded it out, the last."""
    others = rows != own[:, None]
    others[others.all(axis=1), -1] = False
    return distances[others].reshape(len(own), -1), rows[others].reshape(len(own), -1)


def _numbered(X: BitMatrix) -> tuple[BitMatrix, np.ndarray]:
    X, order = in_source_order(X)
    return X, np.arange(len(X))[order]


def _tile_shape(Q: BitMatrix, X: BitMatrix, k: int, mutual: bool, workers: int) -> tuple[int, int]:
    """The queries and the rows of one task."""
    is_narrow = X.n_words <= NARROW
    side = tile_side(Q, X, READ_ROWS if is_narrow else 2048, workers)
    height = max(1, min(side, _HEAP_CELLS // k))
    if mutual or not is_narrow:
        return height, height if mutual else side
    if not X.in_memory or on_cluster():
        return height, side * (4 if len(Q) <= 1024 else 1)
    # The more rows a query meets in one task, the sooner its bound rules the others out.
    n_tasks = max(1, min(workers, len(X) * max(len(Q), 8) * X.n_words // _TASK_WORDS))
    n_blocks = -(-len(Q) // min(height, PIECE))
    if len(Q) >= 128 * n_tasks:
        n_blocks, n_tasks = n_blocks + -n_blocks % n_tasks, 1
    return max(1, -(-len(Q) // max(1, n_blocks))), min(-(-len(X) // n_tasks), 64 * READ_ROWS)


def _search(X: BitMatrix, queries: BitMatrix | None, k: int, plan: Plan) -> np.ndarray:
    mutual = queries is None
    X, rows = _numbered(X)
    Q, asking = (X, rows) if queries is None else _numbered(queries)
    height, width = _tile_shape(Q, X, k, mutual, plan.workers)
    if not mutual and not Q.in_memory and len(X) > width:
        # Every tile needs its queries again, and scattered ones cost a chunk each.
        Q, plan = cached(Q, plan), plan.reserve(min(Q.nbytes, plan.spare), "the queries")
    if len(Q) > height:
        X = cached(X, plan)
        Q = X if mutual else Q
        height, width = _tile_shape(Q, X, k, mutual, plan.workers)
    heaps = np.full((len(Q), k), NO_KEY)

    def pairs() -> Iterator[tuple[slice, slice]]:
        """Between a matrix and itself, one tile serves both of its sides."""
        for left in spans(len(Q), height):
            yield from ((left, right) for right in spans(left.stop if mutual else len(X), width))

    def block(span: slice) -> BitMatrix:
        return prefetched(X[span]) if X.n_words <= NARROW else X[span]  # wide rows are fetched by strips

    tiles = (
        (
            Side(Q[left], asking[left], heaps[asking[left], 0]),
            Side(block(right), rows[right], heaps[rows[right], 0] if mutual and left != right else None),
        )
        for left, right in pairs()
    )
    with track("Finding neighbours", sum(1 for _ in pairs())) as advance:
        for found in map_tasks(search_tile, tiles, k, mutual, workers=plan.workers, ahead=2):
            for numbers, keys in found:
                merged = heaps[numbers]
                offer_keys(merged, keys)
                heaps[numbers] = merged
            advance()
    return heaps
