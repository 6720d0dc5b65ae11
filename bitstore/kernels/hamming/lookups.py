"""Distances for processors that cannot count a vector's bits at once, such as those with AVX2 or NEON.

A word is 16 digits of four bits. For one word of a panel of `b`, a table holds the distances from each
value of each digit to all of the panel's rows. A row of `a` then adds up 16 entries, and counts nothing.
Such a distance is at most 4, so a 16-bit lane serves four rows, and three entries add up without a carry.
"""

from typing import Any

import numpy as np

from bitstore.kernels.simd import WIDE, aligned, convert, element, inlined, kernel, load, splat, store

FEWEST_ROWS = 32
LANES = 32 if WIDE else 16
PANEL = 4 * LANES  # rows of `b`
DEPTH = 64  # words; their distances fit 16 bits
BAND = 1024  # rows of `a` that share the cost of a table
PITCH = BAND + 8  # between the band's words, which a power of two would put in one set of the cache


@inlined
def _fill_table(words: np.ndarray, table: np.ndarray) -> None:
    for digit in range(16):
        digits = splat(np.uint16(0), LANES)
        for quarter in range(4):
            shifted = load(words, (digit // 4) * PANEL + quarter * LANES, LANES) >> 4 * (digit % 4)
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
def add_distances(a: np.ndarray, b: np.ndarray, distances: np.ndarray, left: int, counted: int) -> None:
    n_b, n_words = b.shape
    band, sums = np.empty(DEPTH * PITCH, np.int64), aligned(min(BAND, len(a)) * PANEL, np.uint16)
    panel, table = aligned(DEPTH * PANEL, np.uint64), aligned(256 * LANES, np.uint16)
    quarters = aligned(4 * PANEL, np.uint16)
    for top in range(0, len(a), BAND):
        height = min(BAND, len(a) - top)
        for first in range(0, counted, DEPTH):
            depth = min(DEPTH, counted - first)
            for i in range(height):
                for w in range(depth):
                    band[np.uint64(w * PITCH + i)] = element(a, (top + i) * n_words + first + w)
            for j in range(0, n_b, PANEL):
                lanes = min(PANEL, n_b - j)
                for lane in range(lanes):
                    for w in range(depth):
                        panel[np.uint64(w * PANEL + lane)] = element(b, (j + lane) * n_words + first + w)
                sums[:] = 0
                for w in range(depth):
                    for part in range(4):
                        store(
                            quarters,
                            part * PANEL,
                            convert(load(panel, w * PANEL, PANEL) >> 16 * part, np.uint16),
                        )
                    _fill_table(quarters, table)
                    for i in range(height):
                        _add_word(table, element(band, w * PITCH + i), sums, i * PANEL)
                for i in range(height):
                    row = distances[top + i, left + j : left + j + lanes]
                    for lane in range(lanes):
                        row[lane] += element(sums, i * PANEL + lane)
