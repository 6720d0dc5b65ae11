"""Dense nodes: project, compare and pack with one node in each vector lane.

Weights are made as they are needed. A projection adds the categories and then the numbers, in column
order, with one rounding each, so it does not depend on the tiling or the processor.
"""

from typing import Any

import numpy as np

from bitstore.kernels.draws import scramble, uniform_lanes
from bitstore.kernels.simd import (
    WIDE,
    aligned,
    element,
    fma,
    inlined,
    kernel,
    load,
    pack,
    prefetch,
    splat,
    store,
)

LANES = 64 if WIDE else 16  # six rows of these fill the registers
PIECE = np.uint64 if WIDE else np.uint16  # holds one bit for each lane


@inlined
def _weights(feature: int, low: Any, high: Any) -> Any:
    return uniform_lanes(scramble(low, feature, high))


def split_keys(keys: np.ndarray) -> np.ndarray:
    """The low and high halves of the nodes' keys, padded to whole words."""
    halves = np.zeros((2, (len(keys) + 63) // 64 * 64), np.uint32)
    halves[:, : len(keys)] = keys.view(np.uint32).reshape(-1, 2).T
    return halves


@kernel
def project_rows(
    numbers: np.ndarray, features: np.ndarray, keys: np.ndarray, rows: np.ndarray, result: np.ndarray
) -> None:
    """`result[n]` is the projection of row `rows[n]` on node n."""
    for n in range(len(rows)):
        low, high = splat(keys[0, n], 1), splat(keys[1, n], 1)
        value = splat(np.float32(0), 1)
        for feature in features[rows[n]]:
            if feature >= 0:
                value = value + _weights(feature, low, high)
        for column in range(numbers.shape[1]):
            value = fma(_weights(column, low, high), numbers[rows[n], column], value)
        store(result, n, value)


@inlined
def _category_sum(features: np.ndarray, keys: np.ndarray, node: int) -> Any:
    low, high = load(keys, node, LANES), load(keys, keys.shape[1] + node, LANES)
    value = splat(np.float32(0), LANES)
    for feature in features:
        if feature >= 0:
            value = value + _weights(feature, low, high)
    return value


@kernel
def _interleave(numbers: np.ndarray, top: int, bottom: int, tiles: np.ndarray) -> None:
    """Tiles of six rows in column order, to be read through one pointer. A short one repeats its last row."""
    width = numbers.shape[1]
    for i in range(top, bottom, 6):
        for k in range(6):
            for column in range(width):
                cell = element(numbers, min(i + k, bottom - 1) * width + column)
                tiles[np.uint64((i - top) * width + 6 * column + k)] = (
                    np.float32(0) if np.isnan(cell) else cell
                )


@kernel
def encode_dense(
    numbers: np.ndarray, features: np.ndarray, keys: np.ndarray, thresholds: np.ndarray, pieces: np.ndarray
) -> None:
    """Write the bits into `pieces`, the words seen as PIECE.

    A missing number counts as 0. `features` numbers each row's one-hot levels; -1 is none.
    """
    n_rows, width = numbers.shape
    # As many nodes at a time as keep their weights in the first-level cache.
    span = LANES * max(1, min(8, 4096 // (LANES * max(width, 1))))
    weights, starts = aligned(width * span, np.float32), aligned(6 * LANES, np.float32)
    band = 6 * max(32, min(128, 2**17 // max(width, 1)))  # rows that share the making of those weights
    tiles, last = np.empty(min(band, n_rows + 5) * width, np.float32), n_rows - 1
    for top in range(0, n_rows, band):
        _interleave(numbers, top, min(top + band, n_rows), tiles)
        for first in range(0, len(thresholds), span):
            nodes = range(first, min(first + span, len(thresholds)), LANES)
            for node in nodes:
                low, high = load(keys, node, LANES), load(keys, keys.shape[1] + node, LANES)
                for column in range(width):
                    store(weights, (node - first) * width + column * LANES, _weights(column, low, high))
            for i in range(top, min(top + band, n_rows), 6):
                r0, r1, r2 = i, min(i + 1, last), min(i + 2, last)
                r3, r4, r5 = min(i + 3, last), min(i + 4, last), min(i + 5, last)
                for row in range(i + 6, i + 12):
                    prefetch(pieces, row * pieces.shape[1] + first // LANES + len(nodes) - 1)
                for node in nodes:
                    p0 = p1 = p2 = p3 = p4 = p5 = splat(np.float32(0), LANES)
                    if features.shape[1]:
                        for k in range(6):
                            store(starts, k * LANES, _category_sum(features[min(i + k, last)], keys, node))
                        p0, p1 = load(starts, 0, LANES), load(starts, LANES, LANES)
                        p2, p3 = load(starts, 2 * LANES, LANES), load(starts, 3 * LANES, LANES)
                        p4, p5 = load(starts, 4 * LANES, LANES), load(starts, 5 * LANES, LANES)
                    for column in range(width):
                        weight = load(weights, (node - first) * width + column * LANES, LANES)
                        at = (i - top) * width + 6 * column
                        p0 = fma(weight, element(tiles, at), p0)
                        p1 = fma(weight, element(tiles, at + 1), p1)
                        p2 = fma(weight, element(tiles, at + 2), p2)
                        p3 = fma(weight, element(tiles, at + 3), p3)
                        p4 = fma(weight, element(tiles, at + 4), p4)
                        p5 = fma(weight, element(tiles, at + 5), p5)
                    cut, piece = load(thresholds, node, LANES), np.uint64(node) // np.uint64(LANES)
                    pieces[np.uint64(r0), piece] = pack(p0 > cut)
                    pieces[np.uint64(r1), piece] = pack(p1 > cut)
                    pieces[np.uint64(r2), piece] = pack(p2 > cut)
                    pieces[np.uint64(r3), piece] = pack(p3 > cut)
                    pieces[np.uint64(r4), piece] = pack(p4 > cut)
                    pieces[np.uint64(r5), piece] = pack(p5 > cut)
