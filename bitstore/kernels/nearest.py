"""The k smallest distances of each query, kept in a max-heap of keys.

A key is `distance << 32 | row`. Keys are distinct, so ties go to the lower row in any order of arrival.
"""

import numpy as np

from bitstore.kernels.simd import inlined, kernel, load, pack, popcount

NO_KEY = np.iinfo(np.int64).max
ROW_MASK = 2**32 - 1


@inlined
def _replace_worst(heaps: np.ndarray, query: int, key: int) -> None:
    size = heaps.shape[1]
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and heaps[query, child + 1] > heaps[query, child]:
            child += 1
        if heaps[query, child] <= key:
            break
        heaps[query, at] = heaps[query, child]
        at = child
    heaps[query, at] = key


@kernel
def offer_distances(heaps: np.ndarray, distances: np.ndarray, rows: np.ndarray) -> None:
    """Offer each query's int32 distances to `rows` to its heap."""
    n_rows = len(rows)
    for query in range(len(heaps)):
        for first in range(0, n_rows, 64):
            if first + 64 <= n_rows:
                farther = load(distances, query * n_rows + first, 64) > np.int32(heaps[query, 0] >> 32)
                close = ~pack(farther)
            else:
                close = (np.uint64(1) << np.uint64(n_rows - first)) - np.uint64(1)
            while close:
                at = first + np.int64(popcount(~close & (close - np.uint64(1))))  # the lowest set bit
                key = np.int64(distances[query, at]) << 32 | rows[at]
                if key < heaps[query, 0]:
                    _replace_worst(heaps, query, key)
                close &= close - np.uint64(1)


@kernel
def offer_keys(heaps: np.ndarray, keys: np.ndarray) -> None:
    for query in range(len(heaps)):
        for key in keys[query]:
            if key < heaps[query, 0]:
                _replace_worst(heaps, query, key)
