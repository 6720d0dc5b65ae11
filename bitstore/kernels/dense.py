"""Dense nodes: project, compare and pack with one node in each vector lane.

Weights are made as they are needed. A projection adds the categories and then the numbers, in column
order, with one rounding each, so it does not depend on the tiling or the processor.
"""

from typing import Any

import numpy as np

from bitstore.kernels.draws import node_key, scramble, uniform_lanes
from bitstore.kernels.simd import WIDE, aligned, element, fma, inlined, kernel, load, pack, splat, store

LANES = 64 if WIDE else 16  # six rows of these fill the registers
BAND = 768  # rows whose output stays in the cache while the nodes pass


@inlined
def _weights(feature: int, low: Any, high: Any) -> Any:
    return uniform_lanes(scramble(low, feature, high))


@kernel
def draw_keys(seed: np.uint64, first: int, count: int) -> np.ndarray:
    """The low and high halves of the nodes' keys, padded to whole words."""
    keys = np.zeros((2, (count + 63) // 64 * 64), np.uint32)
    for n in range(count):
        key = node_key(seed, first + n)
        keys[0, n], keys[1, n] = np.uint32(key), np.uint32(key >> np.uint64(32))
    return keys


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


@kernel
def encode_dense(
    numbers: np.ndarray, features: np.ndarray, keys: np.ndarray, thresholds: np.ndarray, words: np.ndarray
) -> None:
    """Set bits in zeroed `words`. `features` numbers each row's one-hot levels, with -1 for none."""
    n_rows, width = numbers.shape
    weights = aligned(width * LANES, np.float32)
    starts = aligned(6 * LANES, np.float32)
    for top in range(0, n_rows, BAND):
        for node in range(0, len(thresholds), LANES):
            low, high = load(keys, node, LANES), load(keys, keys.shape[1] + node, LANES)
            for column in range(width):
                store(weights, column * LANES, _weights(column, low, high))
            word, shift = np.uint64(node // 64), np.uint64(node % 64)
            for i in range(top, min(top + BAND, n_rows), 6):
                # A short last tile repeats the last row.
                last = n_rows - 1
                r = (
                    i,
                    min(i + 1, last),
                    min(i + 2, last),
                    min(i + 3, last),
                    min(i + 4, last),
                    min(i + 5, last),
                )
                for k in range(6 if features.shape[1] else 0):
                    start = splat(np.float32(0), LANES)
                    for feature in features[r[k]]:
                        if feature >= 0:
                            start = start + _weights(feature, low, high)
                    store(starts, k * LANES, start)
                p0, p1 = load(starts, 0, LANES), load(starts, LANES, LANES)
                p2, p3 = load(starts, 2 * LANES, LANES), load(starts, 3 * LANES, LANES)
                p4, p5 = load(starts, 4 * LANES, LANES), load(starts, 5 * LANES, LANES)
                for column in range(width):
                    weight = load(weights, column * LANES, LANES)
                    p0 = fma(weight, element(numbers, r[0] * width + column), p0)
                    p1 = fma(weight, element(numbers, r[1] * width + column), p1)
                    p2 = fma(weight, element(numbers, r[2] * width + column), p2)
                    p3 = fma(weight, element(numbers, r[3] * width + column), p3)
                    p4 = fma(weight, element(numbers, r[4] * width + column), p4)
                    p5 = fma(weight, element(numbers, r[5] * width + column), p5)
                cut = load(thresholds, node, LANES)
                words[np.uint64(r[0]), word] |= pack(p0 > cut) << shift
                words[np.uint64(r[1]), word] |= pack(p1 > cut) << shift
                words[np.uint64(r[2]), word] |= pack(p2 > cut) << shift
                words[np.uint64(r[3]), word] |= pack(p3 > cut) << shift
                words[np.uint64(r[4]), word] |= pack(p4 > cut) << shift
                words[np.uint64(r[5]), word] |= pack(p5 > cut) << shift
