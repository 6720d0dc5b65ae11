"""The signs of randomly rotated vectors, with one row in each vector lane.

A rotation is three rounds of random sign flips, each followed by a Walsh-Hadamard transform. That takes
only sums and differences, in a fixed order, so the bits are the same on every processor.
"""

import numpy as np

from bitstore.kernels.draws import draw
from bitstore.kernels.simd import aligned, inlined, kernel, load, splat, store, where

LANES = 16
ROUNDS = 3


@inlined
def _rotate(source: np.ndarray, key: np.uint64, length: int, rotated: np.ndarray) -> None:
    for turn in range(ROUNDS):
        for i in range(length):
            sign = np.float32(1 - 2 * np.int64(draw(key, turn * length + i) & np.uint64(1)))
            store(rotated, i * LANES, load(source, i * LANES, LANES) * sign)
        source, stride = rotated, 1
        while stride < length:
            for pair in range(length // 2):
                at = (2 * pair - (pair & (stride - 1))) * LANES
                one, other = load(rotated, at, LANES), load(rotated, at + stride * LANES, LANES)
                store(rotated, at, one + other)
                store(rotated, at + stride * LANES, one - other)
            stride *= 2


@kernel
def encode_rotated(
    vectors: np.ndarray, length: int, indices: np.ndarray, keys: np.ndarray, halves: np.ndarray
) -> None:
    """Write the bits into `halves`, the words seen as uint32. A missing number counts as 0.

    Vectors are padded with zeros to `length`, a power of two. Node n is 1 where coordinate
    `indices[n] % length` is positive under the rotation of `keys[n]`. Equal keys should lie together.
    """
    tile, rotated = aligned(length * LANES, np.float32), aligned(length * LANES, np.float32)
    finished = np.empty(LANES, np.uint32)
    for top in range(0, len(vectors), LANES):
        n_rows = min(LANES, len(vectors) - top)
        for row in range(n_rows):
            for i in range(vectors.shape[1]):
                cell = vectors[top + row, i]
                tile[i * LANES + row] = np.float32(0) if np.isnan(cell) else cell
        for first in range(0, len(keys), 32):
            bits = splat(np.uint32(0), LANES)
            for n in range(first, min(first + 32, len(keys))):
                if n == 0 or keys[n] != keys[n - 1]:
                    _rotate(tile, keys[n], length, rotated)
                coordinate = load(rotated, (indices[n] & (length - 1)) * LANES, LANES)
                bits = where(coordinate > np.float32(0), bits | np.uint32(1 << (n - first)), bits)
            store(finished, 0, bits)
            for row in range(n_rows):
                halves[top + row, first // 32] = finished[row]
