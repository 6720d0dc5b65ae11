"""A bounded sample of each column's distinct values: those with the smallest hashes.

Samples merge in any order, so the result depends neither on block borders nor on the order of rows.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from bitstore.kernels.draws import mix, union


@dataclass(frozen=True)
class Ragged:
    """Column c holds `values[offsets[c]:offsets[c + 1]]`, as float64."""

    offsets: np.ndarray
    values: np.ndarray

    @classmethod
    def empty(cls, n_columns: int) -> "Ragged":
        return cls(np.zeros(n_columns + 1, np.int64), np.empty(0))

    @classmethod
    def of(cls, numbers: np.ndarray | scipy.sparse.csr_array) -> "Ragged":
        """The columns of a block's numbers."""
        if isinstance(numbers, np.ndarray):
            values, sizes = numbers.T.ravel(), np.full(numbers.shape[1], len(numbers))
        else:
            columns = scipy.sparse.csc_array(numbers)
            has_zero = np.diff(columns.indptr) < numbers.shape[0]
            values = np.insert(columns.data, columns.indptr[:-1][has_zero], 0.0)
            sizes = np.diff(columns.indptr) + has_zero
        return cls(np.append(0, np.cumsum(sizes)), values)

    def column(self, index: int) -> np.ndarray:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    def merged(self, other: "Ragged", most: int) -> "Ragged":
        """The sample of the values of both. `self` must be a sample already."""
        old, new = self.values.view(np.uint64), other.values.view(np.uint64)
        offsets, bits = union(self.offsets, old, other.offsets, new, most)
        sizes = np.diff(offsets)
        keep = np.ones(len(bits), bool)
        for column in np.flatnonzero(sizes > most):
            span = slice(offsets[column], offsets[column + 1])
            hashes = mix.py_func(bits[span])
            keep[span] = hashes <= np.partition(hashes, most - 1)[most - 1]
        return Ragged(np.append(0, np.cumsum(np.minimum(sizes, most))), bits[keep].view(np.float64))
