"""The search within one tile of queries and rows, which is one task."""

from typing import NamedTuple

import numpy as np

from bitstore.kernels.hamming import hamming
from bitstore.kernels.neighbors import NO_KEY, offer_distances
from bitstore.learners.tiles import distances_between
from bitstore.matrix import STRIP_WORDS, BitMatrix, spans

PIECE = 512  # rows a side of the distances that stay in cache until they are offered
NARROW = 2 * STRIP_WORDS  # up to here a task holds whole rows
READ_ROWS = 4096
_FAR = np.iinfo(np.int32).max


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
    if left.bits.n_words > NARROW:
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
    a, head = left.bits.words(), _Head(left.bits.n_words)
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
                counted = head.n_words if heaps[above.start, 0] < NO_KEY else a.shape[1]
                distances = hamming(a[above], b, counted)
                if is_square:
                    np.fill_diagonal(distances, _FAR)
                n_close = offer_distances(
                    heaps[above], distances, right.numbers[beside], (a[above], b, counted), back
                )
                head.adjust(counted, n_close / distances.size)


class _Head:
    """How many words are counted for all pairs. Most pairs are too far apart by then to be neighbours.

    Finishing the others one by one takes several times as long a word, so the head follows their share.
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
