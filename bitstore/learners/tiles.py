"""Cutting a `BitMatrix` into pieces that read well and fit in a task."""

from collections.abc import Iterator

import numpy as np

from bitstore.kernels.hamming import add_hamming
from bitstore.matrix import STRIP_WORDS, BitMatrix, prefetched, spans, without_layer


def in_source_order(X: BitMatrix) -> tuple[BitMatrix, slice | np.ndarray]:
    """`X[order], order`, such that consecutive rows share chunks however X was shuffled."""
    if isinstance(X.rows, range) or (X.rows[1:] >= X.rows[:-1]).all():
        return without_layer(X), slice(None)
    order = np.argsort(X.rows, kind="stable")
    return without_layer(X)[order], order


def strips(X: BitMatrix) -> Iterator[np.ndarray]:
    """The words of each strip of the matrix, read as it is due, while the disk fetches the next."""
    step = 64 * STRIP_WORDS
    for nodes in spans(X.n_nodes, step):
        if nodes.stop < X.n_nodes:
            prefetched(X[:, nodes.stop : nodes.stop + step])
        yield X[:, nodes].words()


def distances_between(A: BitMatrix, B: BitMatrix, add_to: np.ndarray | None = None) -> np.ndarray:
    """The int32 Hamming distances, holding one strip of each side at a time."""
    distances = np.zeros((len(A), len(B)), np.int32) if add_to is None else add_to
    for a, b in zip(strips(A), strips(B), strict=True):
        add_hamming(a, b, distances)
    return distances


def tile_side(A: BitMatrix, B: BitMatrix, most: int, workers: int) -> int:
    """Rows a side for tiles of distances: `most`, unless that leaves workers idle on a long job."""
    side = most
    while side > 256 and len(A) * len(B) < 4 * (workers - 1) * side**2 and side**2 * A.n_nodes > 2**34:
        side //= 2
    return side


def sample_rows(weights: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """Ascending rows, repeats allowed, drawn in proportion to their weights from equal slices of the total.

    When all the weights above zero are equal and at most `most`, each of those rows comes once.
    """
    size = min(most, int(np.count_nonzero(weights)))
    edges = np.cumsum(weights, dtype=np.float64)
    draws = (np.arange(size) + rng.uniform(0.001, 0.999, size)) * (edges[-1] / size)
    return np.searchsorted(edges, draws)
