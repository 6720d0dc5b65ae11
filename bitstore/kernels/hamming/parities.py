"""Distances for processors that count a vector's bits at once: five instructions for two words, not six.

Go through the words of `a ^ b` with a running XOR. Each of its bits falls from 1 to 0 once for every two
differences that it meets, and at most once in two words. So the distance is twice the falls, plus the bits
left standing at the end. That running XOR is the XOR of the two rows' own, which are made beforehand.
"""

from typing import Any

import numpy as np

from bitstore.kernels.simd import (
    aligned_zeros,
    convert,
    element,
    inlined,
    kernel,
    load,
    popcount,
    prefetch,
    put,
    splat,
    store,
    ternary,
)

FEWEST_ROWS = 8
PANEL = 16  # rows of `b`; four rows of `a` against them fill the registers
DEPTH = 128  # words of a panel, which stays in the first-level cache
BAND = 512  # rows of `a` that stay in the second-level cache while the panels pass
FALLS = 0b0111_0100  # the truth table of three bits in a row that hold 1 and then 0


@inlined
def _interleave(
    words: np.ndarray, top: int, lanes: int, first: int, depth: int, result: np.ndarray, at: int
) -> None:
    """The running XORs of some rows, up to a multiple of four words. Rows past the end repeat the last."""
    for lane in range(lanes):
        start, parity = min(top + lane, len(words) - 1) * words.shape[1] + first, np.uint64(0)
        for w in range(depth):
            parity ^= element(words, start + w)
            put(result, at + w * lanes + lane, parity)
        for w in range(depth, depth + (-depth & 3)):
            put(result, at + w * lanes + lane, parity)


@inlined
def _advance(falls: Any, before: Any, panel: np.ndarray, w: int, band: np.ndarray, at: int) -> Any:
    middle = load(panel, w * PANEL, PANEL) ^ element(band, at + 4 * w)
    after = load(panel, (w + 1) * PANEL, PANEL) ^ element(band, at + 4 * (w + 1))
    return falls + popcount(ternary(before, middle, after, FALLS)), after


def add_distances(a: np.ndarray, b: np.ndarray, distances: np.ndarray, left: int, counted: int) -> None:
    panel, band = aligned_zeros(DEPTH * PANEL, np.uint64), np.empty(DEPTH * min(BAND, len(a) + 3), np.uint64)
    _add_distances(a, b, distances, left, counted, panel, band, np.empty(4 * PANEL, np.int32))


@kernel
def _add_distances(
    a: np.ndarray,
    b: np.ndarray,
    distances: np.ndarray,
    left: int,
    counted: int,
    panel: np.ndarray,
    band: np.ndarray,
    tile: np.ndarray,
) -> None:
    n_b, n_words = b.shape
    # These are 4 and PANEL. As constants, they would have LLVM unroll loops that take long to compile.
    a_lanes, b_lanes = len(tile) // PANEL, len(tile) // 4
    for top in range(0, len(a), BAND):
        height = min(BAND, len(a) - top)
        for first in range(0, counted, DEPTH):
            depth = min(DEPTH, counted - first)
            for i in range(0, height, 4):
                _interleave(a, top + i, a_lanes, first, depth, band, i * DEPTH)
            for j in range(0, n_b, PANEL):
                _interleave(b, j, b_lanes, first, depth, panel, np.int64(0))
                for i in range(0, height, 4):
                    for r in range(4):  # this tile's results, and a part of the next panel's rows
                        prefetch(distances, (top + i + r) * distances.shape[1] + left + j + PANEL - 1)
                        prefetch(b, (j + PANEL + ((i + r) >> 4 & 15)) * n_words + first + (i + r & 15) * 8)
                    f0 = f1 = f2 = f3 = p0 = p1 = p2 = p3 = splat(np.uint64(0), PANEL)
                    for w in range(0, depth, 4):
                        for v in (w, w + 2):  # two steps, so that no register has to be copied
                            f0, p0 = _advance(f0, p0, panel, v, band, i * DEPTH)
                            f1, p1 = _advance(f1, p1, panel, v, band, i * DEPTH + 1)
                            f2, p2 = _advance(f2, p2, panel, v, band, i * DEPTH + 2)
                            f3, p3 = _advance(f3, p3, panel, v, band, i * DEPTH + 3)
                    store(tile, 0, convert(f0 + f0 + popcount(p0), np.int32))
                    store(tile, PANEL, convert(f1 + f1 + popcount(p1), np.int32))
                    store(tile, 2 * PANEL, convert(f2 + f2 + popcount(p2), np.int32))
                    store(tile, 3 * PANEL, convert(f3 + f3 + popcount(p3), np.int32))
                    for r in range(min(4, height - i)):
                        at = (top + i + r) * distances.shape[1] + left + j
                        if j + PANEL <= n_b:
                            store(distances, at, load(distances, at, PANEL) + load(tile, r * PANEL, PANEL))
                        else:
                            for lane in range(n_b - j):
                                store(
                                    distances,
                                    at + lane,
                                    load(distances, at + lane, 1) + load(tile, r * PANEL + lane, 1),
                                )
