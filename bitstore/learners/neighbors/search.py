"""The search: tiles of distances become heaps of keys, which merge in any order."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.kernels.hamming import hamming
from bitstore.kernels.nearest import NO_KEY, ROW_MASK, offer_distances, offer_keys
from bitstore.learners.settings import check_count
from bitstore.learners.tiles import distances_between, in_source_order, tile_side
from bitstore.matrix import BitMatrix, cached, prefetched, spans
from bitstore.matrix.selection import STRIP_WORDS
from bitstore.runtime import Plan, map_tasks, track

_PIECE = 512  # rows a side of the distances that stay in cache until they are offered
_NARROW = 2 * STRIP_WORDS  # up to here a task holds whole rows
_HEAP_CELLS = 2**19  # keys that a task fills for one side, unless k alone is larger
_TASK_BYTES = 56 * 2**20


class _Side(NamedTuple):
    bits: BitMatrix
    numbers: np.ndarray
    bounds: np.ndarray | None
    """Each row's worst key so far, if its neighbours are wanted."""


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


def _search(X: BitMatrix, queries: BitMatrix | None, k: int, plan: Plan) -> np.ndarray:
    mutual = queries is None
    X, rows = _numbered(X)
    Q, asking = (X, rows) if queries is None else _numbered(queries)
    side = tile_side(Q, X, 4096 if X.n_words <= _NARROW else 2048, plan.workers)
    height = max(1, min(side, _HEAP_CELLS // k))
    width = height if mutual else side * (1 + (X.n_words <= _NARROW and len(Q) <= 1024))
    if not mutual and not Q.in_memory and len(X) > width:
        # Every tile needs its queries again, and scattered ones cost a chunk each.
        Q, plan = cached(Q, plan), plan.reserve(min(Q.nbytes, plan.spare), "the queries")
    if len(Q) > height:
        X = cached(X, plan)
        Q = X if mutual else Q
    heaps = np.full((len(Q), k), NO_KEY)

    def pairs() -> Iterator[tuple[slice, slice]]:
        """Between a matrix and itself, one tile serves both of its sides."""
        for left in spans(len(Q), height):
            yield from ((left, right) for right in spans(left.stop if mutual else len(X), width))

    def block(span: slice) -> BitMatrix:
        return prefetched(X[span]) if X.n_words <= _NARROW else X[span]  # wide rows are fetched by strips

    tiles = (
        (
            _Side(Q[left], asking[left], heaps[asking[left], 0]),
            _Side(block(right), rows[right], heaps[rows[right], 0] if mutual and left != right else None),
        )
        for left, right in pairs()
    )
    with track("Finding neighbours", sum(1 for _ in pairs())) as advance:
        for found in map_tasks(_search_tile, tiles, k, mutual, workers=plan.workers, ahead=2):
            for numbers, keys in found:
                merged = heaps[numbers]
                offer_keys(merged, keys)
                heaps[numbers] = merged
            advance()
    return heaps


def _search_tile(tile: tuple[_Side, _Side], k: int, mutual: bool) -> list[tuple[np.ndarray, np.ndarray]]:
    left, right = tile
    # A heap starts full of its bound, which the merge drops again: only better keys get in.
    heaps = [np.repeat(side.bounds[:, None], k, axis=1) for side in tile if side.bounds is not None]
    for above, beside, distances in _pieces(left.bits, right.bits):
        if mutual and right.bounds is None and above == beside:
            np.fill_diagonal(distances, np.iinfo(np.int32).max)
        offer_distances(heaps[0][above], distances, right.numbers[beside])
        if right.bounds is not None:
            offer_distances(heaps[1][beside], np.ascontiguousarray(distances.T), left.numbers[above])
    return [(side.numbers, keys) for side, keys in zip(tile, heaps, strict=False)]


def _pieces(A: BitMatrix, B: BitMatrix) -> Iterator[tuple[slice, slice, np.ndarray]]:
    if A.n_words > _NARROW:
        yield slice(len(A)), slice(len(B)), distances_between(A, B)
        return
    a, b = A.words(), B.words()
    for above in spans(len(a), _PIECE):
        for beside in spans(len(b), _PIECE):
            yield above, beside, hamming(a[above], b[beside])
