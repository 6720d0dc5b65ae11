"""Hamming distances under node weights for chosen pairs of rows, and their gradient in the weights."""

import numpy as np

from bitstore.kernels.simd import element, kernel, load, splat, store, unpack, where


@kernel
def weighted_distances(words: np.ndarray, others: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The sum of float32 `weights`, 64 a word, over the nodes where rows i and `others[i, j]` differ."""
    n_words = words.shape[1]
    distances, lanes = np.empty(others.shape, np.float32), np.empty(64, np.float32)
    for i in range(len(others)):
        for j in range(others.shape[1]):
            one, other = i * n_words, others[i, j] * n_words
            sums = splat(np.float32(0), 64)
            for w in range(n_words):
                differ = unpack(element(words, one + w) ^ element(words, other + w), 64)
                sums = where(differ, sums + load(weights, 64 * w, 64), sums)
            store(lanes, 0, sums)
            distances[i, j] = lanes.sum()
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
