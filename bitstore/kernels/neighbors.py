"""What follows from distances between rows: their nearest neighbours, and their k-means clusters."""

from typing import Any

import numpy as np

from bitstore.kernels.simd import element, inlined, kernel, load, pack, popcount, read_only, splat, total

# The k smallest distances of each query, kept in a max-heap of keys.
#
# A key is `distance << 32 | row`. Keys are distinct, so ties go to the lower row in any order of arrival.

NO_KEY = np.iinfo(np.int64).max
ROW_MASK = 2**32 - 1
_SORTED = 32  # a heap this small is kept in descending order, which takes no unpredictable branch
_NO_WORDS = np.empty((0, 0), np.uint64)


@inlined
def _replace_worst(heaps: np.ndarray, query: int, key: int) -> None:
    size = heaps.shape[1]
    if size <= _SORTED:
        for at in range(size - 1):
            heaps[query, at] = max(heaps[query, at + 1], min(heaps[query, at], key))
        heaps[query, size - 1] = min(heaps[query, size - 1], key)
        return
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


@inlined
def _lowest_bit(mask: Any) -> Any:
    return np.int64(popcount(~mask & (mask - np.uint64(1))))


@inlined
def _rest_of_distance(a: np.ndarray, i: int, b: np.ndarray, j: int, first: int) -> Any:
    n_words, counts = a.shape[1], splat(np.uint64(0), 8)
    whole = n_words - (n_words - first) % 8
    for w in range(first, whole, 8):
        counts = counts + popcount(load(a, i * n_words + w, 8) ^ load(b, j * n_words + w, 8))
    distance = total(counts)
    for w in range(whole, n_words):
        distance += popcount(element(a, i * n_words + w) ^ element(b, j * n_words + w))
    return np.int64(distance)


@kernel
def _offer(
    heaps: np.ndarray,
    distances: np.ndarray,
    rows: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    counted: int,
    their_heaps: np.ndarray,
    queries: np.ndarray,
    their_worst: np.ndarray,
) -> np.int64:
    n_rows, n_close = len(rows), np.int64(0)
    for query in range(len(heaps)):
        for first in range(0, n_rows, 64):
            if first + 64 <= n_rows:
                some, worst = load(distances, query * n_rows + first, 64), np.int32(heaps[query, 0] >> 32)
                close = ~(pack(some > worst) & pack(some > load(their_worst, first, 64)))
            else:
                close = np.uint64(0)
                for at in range(first, n_rows):
                    is_close = distances[query, at] <= max(heaps[query, 0] >> 32, their_worst[at])
                    close |= np.uint64(is_close) << np.uint64(at - first)
            n_close += np.int64(popcount(close))
            while close:
                at = first + _lowest_bit(close)
                close &= close - np.uint64(1)
                distance = element(distances, query * n_rows + at) + _rest_of_distance(
                    a, query, b, at, counted
                )
                if distance << 32 | element(rows, at) < heaps[query, 0]:
                    _replace_worst(heaps, query, distance << 32 | rows[at])
                if (
                    distance <= element(their_worst, at)
                    and distance << 32 | queries[query] < their_heaps[at, 0]
                ):
                    _replace_worst(their_heaps, at, distance << 32 | queries[query])
                    their_worst[at] = their_heaps[at, 0] >> 32
    return n_close


def offer_distances(
    heaps: np.ndarray,
    distances: np.ndarray,
    rows: np.ndarray,
    rest: tuple[np.ndarray, np.ndarray, int] | None = None,
    back: tuple[np.ndarray, np.ndarray] | None = None,
) -> int:
    """Offer each query's int32 distances to `rows` to its heap. Returns how many were close enough to try.

    `rest` is `(the queries' words, the rows' words, n)` if the distances count only the first n words. A
    pair that is too far already needs no more, and the others are finished here. With `back`, which is
    `(the rows' heaps, the queries' numbers)`, each distance is also offered to the row's heap.
    """
    a, b, counted = rest or (_NO_WORDS, _NO_WORDS, 0)
    their_heaps, queries = back or (heaps[:0], rows[:0])
    their_worst = (their_heaps[:, 0] >> 32).astype(np.int32) if back else np.full(len(rows), -1, np.int32)
    a, b, rows, queries = (read_only(array, array.dtype) for array in (a, b, rows, queries))
    return _offer(heaps, distances, rows, a, b, counted, their_heaps, queries, their_worst)


@kernel
def offer_keys(heaps: np.ndarray, keys: np.ndarray) -> None:
    for query in range(len(heaps)):
        for key in keys[query]:
            if key < heaps[query, 0]:
                _replace_worst(heaps, query, key)


# One whole restart of k-means, from the Hamming distances between rows alone.
#
# On bits the squared Euclidean distance is the Hamming distance. With `sums[c, i]` the weighted distances
# from row i to the members of cluster c, its squared distance to their mean is `sums[c, i] / mass - spread /
# mass`, where the cluster's inertia `spread` is half their mean sum.


@kernel
def _add(sums: np.ndarray, weight: float, distances: np.ndarray) -> None:
    for i in range(len(sums)):
        sums[i] += weight * distances[i]


@kernel
def move_rows(distances: np.ndarray, weights: np.ndarray, labels: np.ndarray, k: int, max_iter: int) -> float:
    """Hartigan's method: move single rows while that lowers the inertia, which is returned.

    It never empties a cluster, and where it stops Lloyd's method would stop too.
    """
    n_rows = len(weights)
    sums, mass, pairs, sizes = np.zeros((k, n_rows)), np.zeros(k), np.zeros(k), np.zeros(k, np.int64)
    for i in range(n_rows):
        _add(sums[labels[i]], weights[i], distances[i])
        mass[labels[i]] += weights[i]
        sizes[labels[i]] += 1
    for i in range(n_rows):
        pairs[labels[i]] += weights[i] * sums[labels[i], i] / 2
    spread = pairs / mass
    for _ in range(max_iter):
        moved = False
        for i in range(n_rows):
            old, weight = labels[i], weights[i]
            if sizes[old] == 1:
                continue
            new, lowest = old, (sums[old, i] - spread[old]) / (mass[old] - weight) - 1e-7
            for cluster in range(k):
                if cluster != old and sums[cluster, i] - spread[cluster] < lowest * (mass[cluster] + weight):
                    new, lowest = cluster, (sums[cluster, i] - spread[cluster]) / (mass[cluster] + weight)
            if new == old:
                continue
            labels[i], moved = new, True
            for sign in (-1, 1):
                cluster = old if sign < 0 else new
                pairs[cluster] += sign * weight * sums[cluster, i]
                mass[cluster] += sign * weight
                sizes[cluster] += sign
                spread[cluster] = pairs[cluster] / mass[cluster]
                _add(sums[cluster], sign * weight, distances[i])
        if not moved:
            break
    return sum(spread)  # Loading a kernel that calls NumPy's would import SciPy's BLAS.
