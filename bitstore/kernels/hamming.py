"""Hamming distances between all pairs of packed rows.

The layout is that of a matrix product: rows of `b` are interleaved into a panel that stays in the
first-level cache, each lane counts for one of them, and so no sum across lanes is ever needed.
"""

import numpy as np

from bitstore.kernels.simd import (
    WIDE,
    aligned,
    convert,
    element,
    kernel,
    load,
    popcount,
    read_only,
    splat,
    store,
    total,
)

PANEL = 32 if WIDE else 8  # rows of `b`; four rows of `a` against them fill the registers
DEPTH = 128  # words of a panel
BAND = 512  # rows of `a` that stay in the second-level cache while the panels pass


def hamming(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The int32 (len(a), len(b)) distances between the rows of two uint64 matrices."""
    distances = np.zeros((len(a), len(b)), np.int32)
    add_hamming(a, b, distances)
    return distances


def add_hamming(a: np.ndarray, b: np.ndarray, distances: np.ndarray) -> None:
    """Add the distances to a C-contiguous int32 matrix, so that wide rows can come in pieces."""
    if a.shape[1] != b.shape[1] or distances.shape != (len(a), len(b)):
        raise ValueError(f"Cannot compare words of shapes {a.shape} and {b.shape} into {distances.shape}.")
    add = _add_by_panels if min(len(a), len(b)) >= 12 else _add_by_rows
    add(read_only(a, np.uint64), read_only(b, np.uint64), distances)


@kernel
def _add_by_panels(a: np.ndarray, b: np.ndarray, distances: np.ndarray) -> None:
    n_a, n_words = a.shape
    n_b = len(b)
    panel = aligned(DEPTH * PANEL, np.uint64)
    edge = np.empty(4 * PANEL, np.int32)
    band = max(BAND, BAND * DEPTH // max(n_words, 1))
    for top in range(0, n_a, band):
        bottom = min(top + band, n_a)
        for first in range(0, n_words, DEPTH):
            depth = min(DEPTH, n_words - first)
            for j in range(0, n_b, PANEL):
                lanes = min(PANEL, n_b - j)
                for lane in range(lanes):
                    row = b[j + lane, first : first + depth]
                    for w in range(depth):
                        panel[w * PANEL + lane] = row[w]
                for i in range(top, bottom, 4):
                    # A short last tile repeats the last row, and drops the repeats below.
                    a0 = i * n_words + first
                    a1 = min(i + 1, n_a - 1) * n_words + first
                    a2 = min(i + 2, n_a - 1) * n_words + first
                    a3 = min(i + 3, n_a - 1) * n_words + first
                    d0 = d1 = d2 = d3 = splat(np.uint64(0), PANEL)
                    for w in range(depth):
                        words = load(panel, w * PANEL, PANEL)
                        d0 = d0 + popcount(words ^ element(a, a0 + w))
                        d1 = d1 + popcount(words ^ element(a, a1 + w))
                        d2 = d2 + popcount(words ^ element(a, a2 + w))
                        d3 = d3 + popcount(words ^ element(a, a3 + w))
                    counts = (
                        convert(d0, np.int32),
                        convert(d1, np.int32),
                        convert(d2, np.int32),
                        convert(d3, np.int32),
                    )
                    for r in range(min(4, bottom - i)):
                        at = (i + r) * n_b + j
                        if lanes == PANEL:
                            store(distances, at, load(distances, at, PANEL) + counts[r])
                        else:
                            store(edge, 0, counts[r])
                            for lane in range(lanes):
                                distances[i + r, j + lane] += edge[lane]


@kernel
def _add_by_rows(a: np.ndarray, b: np.ndarray, distances: np.ndarray) -> None:
    """For a few rows on either side, where filling panels would cost more than it saves."""
    n_words = a.shape[1]
    whole = n_words - n_words % 16
    for j in range(len(b)):
        for i in range(len(a)):
            counts = splat(np.uint64(0), 16)
            for w in range(0, whole, 16):
                counts = counts + popcount(load(a, i * n_words + w, 16) ^ load(b, j * n_words + w, 16))
            distance = total(counts)
            for w in range(whole, n_words):
                distance += popcount(a[i, w] ^ b[j, w])
            distances[i, j] += distance
