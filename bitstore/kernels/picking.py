"""A new packed matrix from chosen nodes of another."""

import numpy as np

from bitstore.kernels.simd import element, kernel


@kernel
def pick_nodes(words: np.ndarray, nodes: np.ndarray, first: int, picked: np.ndarray) -> None:
    """Set bit `first + i` of each row of `picked` where the row has node `nodes[i]` set."""
    width, one = words.shape[1], np.uint64(1)
    for row in range(len(words)):
        for word in range(first // 64, (first + len(nodes) + 63) // 64):
            bits = np.uint64(0)
            for at in range(max(first, 64 * word), min(first + len(nodes), 64 * word + 64)):
                node = element(nodes, at - first)
                bit = (element(words, row * width + (node >> 6)) >> np.uint64(node & 63)) & one
                bits |= bit << np.uint64(at & 63)
            picked[row, word] |= bits
