"""Distances row by row, for a few rows on either side, where filling panels would cost more than it saves."""

import numpy as np

from bitstore.kernels.simd import kernel, load, popcount, splat, total


@kernel
def add_distances(a: np.ndarray, b: np.ndarray, distances: np.ndarray, left: int, counted: int) -> None:
    n_words = a.shape[1]
    whole = counted - counted % 16
    for j in range(len(b)):
        for i in range(len(a)):
            counts = splat(np.uint64(0), 16)
            for w in range(0, whole, 16):
                counts = counts + popcount(load(a, i * n_words + w, 16) ^ load(b, j * n_words + w, 16))
            distance = total(counts)
            for w in range(whole, counted):
                distance += popcount(a[i, w] ^ b[j, w])
            distances[i, left + j] += distance
