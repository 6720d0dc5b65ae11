"""Send a few rows down the trees of `bit_trees`, where moving them as lists would cost more than it saves."""

import numpy as np

from bitstore.kernels.simd import element, kernel


@kernel
def add_walks(
    words: np.ndarray, trees: np.ndarray, offsets: np.ndarray, values: np.ndarray, scores: np.ndarray
) -> None:
    """The sums of `add_trees`, in the same order."""
    for row in range(len(words)):
        for t in range(len(offsets) - 1):
            first = offsets[t]
            node = 0 if offsets[t + 1] > first else -1
            while node >= 0:
                bit = element(trees, 3 * (first + node))
                is_set = element(words, row * words.shape[1] + (bit >> 6)) >> np.uint64(bit & 63)
                node = element(trees, 3 * (first + node) + 1 + np.int64(is_set & np.uint64(1)))
            for k in range(len(scores)):
                scores[k, row] += values[np.uint64(first + t + ~node), k]
