"""Exact search by Hamming distance: tiles of distances become heaps of keys, which merge in any order."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.kernels.hamming import add_hamming, hamming
from bitstore.kernels.neighbors import NO_KEY, ROW_MASK, offer_distances, offer_keys
from bitstore.matrix import STRIP_WORDS, BitMatrix, cached, prefetched, spans
from bitstore.model.predictor import in_source_order, strips
from bitstore.ranges import Count, check
from bitstore.runtime import Plan, map_tasks, on_cluster, track

PIECE = 512  # rows a side of the distances that stay in cache until they are offered
WHOLE_ROW_WORDS = 2 * STRIP_WORDS  # up to here a task holds whole rows
READ_ROWS = 4096
_FAR = np.iinfo(np.int32).max
_HEAP_CELLS = 2**19  # keys that a task fills for one side, unless k alone is larger
_TASK_WORDS = 2**24  # words compared, below which another thread gains nothing
_TASK_BYTES = 56 * 2**20


def distances_between(A: BitMatrix, B: BitMatrix) -> np.ndarray:
    """The int32 Hamming distances, holding one strip of each side at a time."""
    distances = np.zeros((len(A), len(B)), np.int32)
    for a, b in zip(strips(A), strips(B), strict=True):
        add_hamming(a, b, distances)
    return distances


def tile_side(A: BitMatrix, B: BitMatrix, most: int, workers: int) -> int:
    """Rows a side for tiles of distances: `most`, unless that leaves workers idle on a long job."""
    side = most
    while side > 256 and len(A) * len(B) < 4 * (workers - 1) * side**2 and side**2 * A.n_nodes > 2**34:
        side //= 2
    return side


def check_neighbor_count(k: int, n_rows: int, of_themselves: bool = False) -> None:
    check("n_neighbors", k, Count())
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
    is_narrow = X.n_words <= WHOLE_ROW_WORDS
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
    Q, query_rows = (X, rows) if queries is None else _numbered(queries)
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
        return (
            prefetched(X[span]) if X.n_words <= WHOLE_ROW_WORDS else X[span]
        )  # wide rows are fetched by strips

    tiles = (
        (
            Side(Q[left], query_rows[left], heaps[query_rows[left], 0]),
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


class Side(NamedTuple):
    bits: BitMatrix
    numbers: np.ndarray
    bounds: np.ndarray | None
    """Each row's worst key so far, if its neighbours are wanted."""


def search_tile(tile: tuple[Side, Side], k: int, mutual: bool) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each side whose neighbours are wanted, its row numbers and their best keys in this tile."""
    left, right = tile
    # A heap starts full of its bound, which the merge drops again: only better keys get in.
    heaps = [np.repeat(side.bounds[:, None], k, axis=1) for side in tile if side.bounds is not None]
    is_diagonal = mutual and right.bounds is None
    if left.bits.n_words > WHOLE_ROW_WORDS:
        distances = distances_between(left.bits, right.bits)
        if is_diagonal:
            np.fill_diagonal(distances, _FAR)
        offer_distances(
            heaps[0], distances, right.numbers, None, (heaps[1], left.numbers) if heaps[1:] else None
        )
    else:
        _offer_pieces(left, right, heaps[0], heaps[-1] if mutual else None, is_diagonal)
    return [(side.numbers, keys) for side, keys in zip(tile, heaps, strict=False)]


def _offer_pieces(
    left: Side, right: Side, heaps: np.ndarray, their_heaps: np.ndarray | None, is_diagonal: bool
) -> None:
    """Compare whole rows, a piece at a time. In a diagonal tile, a piece also serves its mirror image."""
    a, early_exit = left.bits.words(), _EarlyExit(left.bits.n_words)
    step = PIECE if is_diagonal else max(PIECE, PIECE**2 // len(a) // 64 * 64)
    # A chunk of a store is compared while it is still in the cache from being decoded.
    for block in spans(len(right.bits), READ_ROWS if is_diagonal else right.bits.chunk_rows or READ_ROWS):
        words = a if is_diagonal else right.bits[block].words()
        for piece in spans(len(words), step):
            b, beside = words[piece], slice(block.start + piece.start, block.start + piece.stop)
            for above in spans(beside.stop if is_diagonal else len(a), PIECE)[::-1]:
                is_square = is_diagonal and above == beside
                back = (
                    None if their_heaps is None or is_square else (their_heaps[beside], left.numbers[above])
                )
                counted = early_exit.n_words if heaps[above.start, 0] < NO_KEY else a.shape[1]
                distances = hamming(a[above], b, counted)
                if is_square:
                    np.fill_diagonal(distances, _FAR)
                n_close = offer_distances(
                    heaps[above], distances, right.numbers[beside], (a[above], b, counted), back
                )
                early_exit.adjust(counted, n_close / distances.size)


class _EarlyExit:
    """How many first words are compared for all pairs, before the pairs that are too far apart are dropped.

    Finishing the others one by one takes several times as long a word, so the number follows their share.
    It changes the time of a search, never its result.
    """

    def __init__(self, whole: int) -> None:
        self.whole, self.step = whole, 8 * max(1, whole // 128)
        self.n_words = whole - whole // (4 * self.step) * self.step

    def adjust(self, counted: int, close: float) -> None:
        if counted == self.whole:
            return
        if close > 0.5:  # the distances are all much alike
            self.n_words = self.whole
        elif close > 0.05:
            self.n_words += self.step
        elif close < 0.02 and self.n_words > 2 * self.step:
            self.n_words -= self.step
