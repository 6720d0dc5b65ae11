"""Hamming distances between packed rows.

The two methods for many rows are laid out as a matrix product is: each vector lane counts for one row of
`b`, so no sum across lanes is ever needed.
"""

from typing import Any

import numpy as np

from bitstore.kernels.simd import (
    COUNTS_BITS,
    WIDE,
    aligned,
    aligned_zeros,
    convert,
    element,
    inlined,
    kernel,
    load,
    popcount,
    prefetch,
    put,
    read_only,
    splat,
    store,
    ternary,
    total,
    unpack,
    where,
)

_FEWEST_ROWS = 8 if COUNTS_BITS else 32  # for which panels pay
_STAIR = 256  # rows in each step of a triangle


def hamming(a: np.ndarray, b: np.ndarray, n_words: int | None = None) -> np.ndarray:
    """The int32 distances between the rows of two uint64 matrices, or between their first `n_words`."""
    distances = np.zeros((len(a), len(b)), np.int32)
    add_hamming(a, b, distances, words=slice(n_words))
    return distances


def add_hamming(
    a: np.ndarray,
    b: np.ndarray,
    distances: np.ndarray,
    left: int = 0,
    words: slice = slice(None),
    times: int = 1,
) -> None:
    """Add `times` the distances in these words to a C-contiguous int32 matrix, from column `left` on."""
    if a.shape[1] != b.shape[1] or len(distances) != len(a) or not 0 <= left <= distances.shape[1] - len(b):
        raise ValueError(f"Cannot compare words of shapes {a.shape} and {b.shape} into {distances.shape}.")
    start, stop, _ = words.indices(a.shape[1])
    by_panels = add_by_parities if COUNTS_BITS else add_by_lookups
    add = by_panels if min(len(a), len(b)) >= _FEWEST_ROWS else add_by_rows
    if start < stop:
        add(read_only(a, np.uint64), read_only(b, np.uint64), distances, left, start, stop, times)


def add_lower_hamming(a: np.ndarray, distances: np.ndarray) -> None:
    """Half the work of `add_hamming(a, a, distances)`: the rest is left to `mirror`, after the last piece."""
    for top in range(0, len(a), _STAIR):
        add_hamming(a[top : top + _STAIR], a[: top + _STAIR], distances[top : top + _STAIR])


def mirror(distances: np.ndarray) -> None:
    for top in range(_STAIR, len(distances), _STAIR):
        distances[:top, top : top + _STAIR] = distances[top : top + _STAIR, :top].T


# Distances row by row, for a few rows on either side, where filling panels would cost more than it saves.


@kernel
def add_by_rows(
    a: np.ndarray, b: np.ndarray, distances: np.ndarray, left: int, start: int, stop: int, times: int
) -> None:
    n_words = a.shape[1]
    whole = stop - (stop - start) % 8
    for j in range(len(b)):
        for i in range(len(a)):
            counts = splat(np.uint64(0), 8)
            for w in range(start, whole, 8):
                counts = counts + popcount(load(a, i * n_words + w, 8) ^ load(b, j * n_words + w, 8))
            distance = total(counts)
            for w in range(whole, stop):
                distance += popcount(element(a, i * n_words + w) ^ element(b, j * n_words + w))
            at = i * distances.shape[1] + left + j
            put(distances, at, element(distances, at) + times * np.int64(distance))


# Distances for processors that count a vector's bits at once: five instructions for two words, not six.
#
# Go through the words of `a ^ b` with a running XOR. Each of its bits falls from 1 to 0 once for every two
# differences that it meets, and at most once in two words. So the distance is twice the falls, plus the bits
# left standing at the end. That running XOR is the XOR of the two rows' own, which are made beforehand.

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


def add_by_parities(
    a: np.ndarray, b: np.ndarray, distances: np.ndarray, left: int, start: int, stop: int, times: int
) -> None:
    panel, band = aligned_zeros(DEPTH * PANEL, np.uint64), np.empty(DEPTH * min(BAND, len(a) + 3), np.uint64)
    _add_by_parities(a, b, distances, left, start, stop, times, panel, band, np.empty(4 * PANEL, np.int32))


@kernel
def _add_by_parities(
    a: np.ndarray,
    b: np.ndarray,
    distances: np.ndarray,
    left: int,
    start: int,
    stop: int,
    times: int,
    panel: np.ndarray,
    band: np.ndarray,
    tile: np.ndarray,
) -> None:
    n_b, n_words = b.shape
    # These are 4 and PANEL. As constants, they would have LLVM unroll loops that take long to compile.
    a_lanes, b_lanes = len(tile) // PANEL, len(tile) // 4
    for top in range(0, len(a), BAND):
        height = min(BAND, len(a) - top)
        for first in range(start, stop, DEPTH):
            depth = min(DEPTH, stop - first)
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
                    store(tile, 0, convert(f0 + f0 + popcount(p0), np.int32) * times)
                    store(tile, PANEL, convert(f1 + f1 + popcount(p1), np.int32) * times)
                    store(tile, 2 * PANEL, convert(f2 + f2 + popcount(p2), np.int32) * times)
                    store(tile, 3 * PANEL, convert(f3 + f3 + popcount(p3), np.int32) * times)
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


# Distances for processors that cannot count a vector's bits at once, such as those with AVX2 or NEON.
#
# A word is 16 digits of four bits. For one word of a panel of `b`, a table holds the distances from each
# value of each digit to all of the panel's rows. A row of `a` then adds up 16 entries, and counts nothing.
# Such a distance is at most 4, so a 16-bit lane serves four rows, and three entries add up without a carry.

LANES = 32 if WIDE else 16
LOOKUP_PANEL = 4 * LANES  # rows of `b`
LOOKUP_DEPTH = 64  # words; their distances fit 16 bits
LOOKUP_BAND = 1024  # rows of `a` that share the cost of a table
PITCH = LOOKUP_BAND + 8  # between the band's words, which a power of two would put in one set of the cache


@inlined
def _fill_table(words: np.ndarray, table: np.ndarray) -> None:
    for digit in range(16):
        digits = splat(np.uint16(0), LANES)
        for quarter in range(4):
            shifted = load(words, (digit // 4) * LOOKUP_PANEL + quarter * LANES, LANES) >> 4 * (digit % 4)
            digits = digits | ((shifted & 15) << 4 * quarter)
        start = digit * 16 * LANES
        pairs = digits - ((digits >> 1) & 0x5555)
        store(table, start, (pairs & 0x3333) + ((pairs >> 2) & 0x3333))
        for bit in range(4):  # setting a bit of the value moves each distance one up or one down
            change = ((digits >> bit) & 0x1111) * -2 + 0x1111
            for at in range(start, start + (LANES << bit), LANES):
                store(table, at + (LANES << bit), load(table, at, LANES) + change)


@inlined
def _entry(table: np.ndarray, word: int, digit: int) -> Any:
    return load(table, (digit * 16 + ((word >> 4 * digit) & 15)) * LANES, LANES)


@inlined
def _add_word(table: np.ndarray, word: int, sums: np.ndarray, at: int) -> None:
    both = _entry(table, word, 15)
    odd = (both >> 4) & 0x0F0F
    for digit in range(0, 15, 3):
        three = _entry(table, word, digit) + _entry(table, word, digit + 1) + _entry(table, word, digit + 2)
        both, odd = both + three, odd + ((three >> 4) & 0x0F0F)
    even = both - (odd << 4)
    store(sums, at, load(sums, at, LANES) + (even & 255))
    store(sums, at + LANES, load(sums, at + LANES, LANES) + (odd & 255))
    store(sums, at + 2 * LANES, load(sums, at + 2 * LANES, LANES) + (even >> 8))
    store(sums, at + 3 * LANES, load(sums, at + 3 * LANES, LANES) + (odd >> 8))


@kernel
def add_by_lookups(
    a: np.ndarray, b: np.ndarray, distances: np.ndarray, left: int, start: int, stop: int, times: int
) -> None:
    n_b, n_words = b.shape
    band, sums = (
        np.empty(LOOKUP_DEPTH * PITCH, np.int64),
        aligned(min(LOOKUP_BAND, len(a)) * LOOKUP_PANEL, np.uint16),
    )
    panel, table = aligned(LOOKUP_DEPTH * LOOKUP_PANEL, np.uint64), aligned(256 * LANES, np.uint16)
    quarters = aligned(4 * LOOKUP_PANEL, np.uint16)
    for top in range(0, len(a), LOOKUP_BAND):
        height = min(LOOKUP_BAND, len(a) - top)
        for first in range(start, stop, LOOKUP_DEPTH):
            depth = min(LOOKUP_DEPTH, stop - first)
            for i in range(height):
                for w in range(depth):
                    band[np.uint64(w * PITCH + i)] = element(a, (top + i) * n_words + first + w)
            for j in range(0, n_b, LOOKUP_PANEL):
                lanes = min(LOOKUP_PANEL, n_b - j)
                for lane in range(lanes):
                    for w in range(depth):
                        panel[np.uint64(w * LOOKUP_PANEL + lane)] = element(
                            b, (j + lane) * n_words + first + w
                        )
                sums[:] = 0
                for w in range(depth):
                    for part in range(4):
                        store(
                            quarters,
                            part * LOOKUP_PANEL,
                            convert(load(panel, w * LOOKUP_PANEL, LOOKUP_PANEL) >> 16 * part, np.uint16),
                        )
                    _fill_table(quarters, table)
                    for i in range(height):
                        _add_word(table, element(band, w * PITCH + i), sums, i * LOOKUP_PANEL)
                for i in range(height):
                    row = distances[top + i, left + j : left + j + lanes]
                    for lane in range(lanes):
                        row[lane] += times * element(sums, i * LOOKUP_PANEL + lane)


# A function of the distance, as a table with an entry for each.


def look_up(table: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """`table[distances]`, in their place if it fits. Bounds are not checked."""
    values = distances.view(table.dtype) if table.itemsize == 4 else np.empty(distances.shape, table.dtype)
    _look_up(table, distances, values)
    return values


@kernel
def _look_up(table: np.ndarray, distances: np.ndarray, values: np.ndarray) -> None:
    for at in range(distances.size):
        put(values, at, element(table, element(distances, at)))


# Hamming distances under node weights for chosen pairs of rows, and their gradient in the weights.


@kernel
def weighted_distances(words: np.ndarray, others: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The sum of float32 `weights`, 64 a word, over the nodes where rows i and `others[i, j]` differ."""
    n_words = words.shape[1]
    distances = np.empty(others.shape, np.float32)
    for i in range(len(others)):
        for j in range(others.shape[1]):
            one, other = i * n_words, others[i, j] * n_words
            sums = splat(np.float32(0), 64)
            for w in range(n_words):
                differ = unpack(element(words, one + w) ^ element(words, other + w), 64)
                sums = where(differ, sums + load(weights, 64 * w, 64), sums)
            distances[i, j] = total(sums)
    return distances


@kernel
def differing_sums(words: np.ndarray, others: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """For each node, the sum of float32 `amounts[i, j]` over the pairs that differ in it."""
    n_words = words.shape[1]
    totals = np.zeros(64 * n_words, np.float32)
    for i in range(len(others)):
        for j in range(others.shape[1]):
            if amounts[i, j]:
                one, other = i * n_words, others[i, j] * n_words
                for w in range(n_words):
                    differ = unpack(element(words, one + w) ^ element(words, other + w), 64)
                    sums = load(totals, 64 * w, 64)
                    store(totals, 64 * w, where(differ, sums + amounts[i, j], sums))
    return totals
