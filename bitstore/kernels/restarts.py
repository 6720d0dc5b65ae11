"""One whole restart of k-means, from the Hamming distances between rows alone.

On bits the squared Euclidean distance is the Hamming distance. With `sums[c, i]` the weighted distances
from row i to the members of cluster c, its squared distance to their mean is
`sums[c, i] / mass - spread / mass`, where the cluster's inertia `spread` is half their mean sum.
"""

import numpy as np

from bitstore.kernels.simd import kernel


@kernel
def seed_labels(distances: np.ndarray, weights: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Each row's nearest seed under greedy k-means++, from uniform (clusters, trials) `draws`.

    There must be at least as many distinct rows as clusters.
    """
    n_rows = len(weights)
    labels = np.zeros(n_rows, np.int32)
    closest = distances[np.searchsorted(np.cumsum(weights), draws[0, 0] * weights.sum() * (1 - 1e-9))].copy()
    for cluster in range(1, len(draws)):
        edges = np.cumsum(weights * closest)
        seed, lowest = 0, np.inf
        for draw in draws[cluster]:
            candidate = np.searchsorted(edges, draw * edges[-1] * (1 - 1e-9), side="right")
            inertia = 0.0
            for i in range(n_rows):
                inertia += weights[i] * min(closest[i], distances[candidate, i])
            if inertia < lowest:
                seed, lowest = candidate, inertia
        for i in range(n_rows):
            if distances[seed, i] < closest[i]:
                closest[i], labels[i] = distances[seed, i], cluster
    return labels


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
    return spread.sum()
