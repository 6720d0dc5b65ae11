"""Hamming distances between all pairs of packed rows.

The two methods for many rows are laid out as a matrix product is: each vector lane counts for one row of
`b`, so no sum across lanes is ever needed.
"""

import numpy as np

from bitstore.kernels.hamming import lookups, parities, rows
from bitstore.kernels.simd import COUNTS_BITS, read_only

_PANELS = parities if COUNTS_BITS else lookups
_STAIR = 256  # rows in each step of a triangle


def hamming(a: np.ndarray, b: np.ndarray, n_words: int | None = None) -> np.ndarray:
    """The int32 distances between the rows of two uint64 matrices, or between their first `n_words`."""
    distances = np.zeros((len(a), len(b)), np.int32)
    add_hamming(a, b, distances, 0, n_words)
    return distances


def add_hamming(
    a: np.ndarray, b: np.ndarray, distances: np.ndarray, left: int = 0, n_words: int | None = None
) -> None:
    """Add the distances to a C-contiguous int32 matrix from column `left` on, piece by piece."""
    if a.shape[1] != b.shape[1] or len(distances) != len(a) or not 0 <= left <= distances.shape[1] - len(b):
        raise ValueError(f"Cannot compare words of shapes {a.shape} and {b.shape} into {distances.shape}.")
    counted = a.shape[1] if n_words is None else min(n_words, a.shape[1])
    method = _PANELS if min(len(a), len(b)) >= _PANELS.FEWEST_ROWS else rows
    method.add_distances(read_only(a, np.uint64), read_only(b, np.uint64), distances, left, counted)


def add_lower_hamming(a: np.ndarray, distances: np.ndarray) -> None:
    """Half the work of `add_hamming(a, a, distances)`: the rest is left to `mirror`, after the last piece."""
    for top in range(0, len(a), _STAIR):
        add_hamming(a[top : top + _STAIR], a[: top + _STAIR], distances[top : top + _STAIR])


def mirror(distances: np.ndarray) -> None:
    for top in range(_STAIR, len(distances), _STAIR):
        distances[:top, top : top + _STAIR] = distances[top : top + _STAIR, :top].T
