"""Whole-number weights as plain bits, so that the ordinary Hamming search serves a weighted distance.

In this thermometer code, a feature of weight c has c levels, evenly spaced in (0, 1), and sets a bit for
each level below its value. Two rows then differ in c·|a − b| bits: exactly for a bit, and to within
one for a word.
"""

from dataclasses import dataclass

import numpy as np

from bitstore.kernels.bits import transposed
from bitstore.matrix import STRIP_WORDS, BitMatrix, Rows, spans, without_layer, words_for
from bitstore.matrix.encodings import as_integers, nodes_per_feature

STRIP_NODES = 64 * STRIP_WORDS
READING_BYTES = 2**26


def whole_weights(weights: np.ndarray, total: int) -> np.ndarray:
    """Whole numbers in the same proportions that add up to `total`, each within 1 of its share."""
    ends = np.cumsum(weights, dtype=np.float64)
    return np.diff(np.rint(ends * (total / ends[-1])).astype(np.int64), prepend=0)


def thermometer_code(X: BitMatrix, encoding: str, weights: np.ndarray) -> BitMatrix:
    """A lazy matrix with `weights[f]` bits for feature f."""
    ends = np.cumsum(weights)
    return BitMatrix(_Thermometer(without_layer(X), encoding, weights, ends), range(len(X)), range(ends[-1]))


@dataclass(frozen=True, eq=False)
class _Thermometer:
    X: BitMatrix
    encoding: str
    weights: np.ndarray
    ends: np.ndarray

    @property
    def chunk_rows(self) -> int:
        return self.X.chunk_rows or 2048  # never 0: the words are computed, so they are worth caching

    @property
    def scratch(self) -> int:
        return self.X.scratch + READING_BYTES

    def read(self, rows: Rows, words: range) -> np.ndarray:
        X, size = self.X[rows], self._size
        levels = np.arange(64 * words.start, min(64 * words.stop, self.ends[-1]))
        features = np.searchsorted(self.ends, levels, side="right")
        heights = (self.ends[features] - levels - 0.5) / self.weights[features]
        strips, places = np.divmod(features, STRIP_NODES // size)
        columns = np.zeros((64 * len(words), words_for(len(X))), np.uint64)
        for strip in np.unique(strips):
            inside = np.flatnonzero(strips == strip)
            part = X[:, strip * STRIP_NODES : (strip + 1) * STRIP_NODES].words()
            columns[inside] = self._columns(part, places[inside], heights[inside])
        return transposed(columns)[: len(X)]

    @property
    def _size(self) -> int:
        return nodes_per_feature(self.encoding)

    def _columns(self, words: np.ndarray, features: np.ndarray, heights: np.ndarray) -> np.ndarray:
        """For each level, whether each row's feature is above it, packed along the rows."""
        if self.encoding == "bits":
            return transposed(words)[features]
        values = np.ascontiguousarray(as_integers(words, 64 * words.shape[1], self.encoding).T)
        cuts = (heights * 2.0**self._size).astype(values.dtype)
        packed = np.zeros((len(features), 8 * words_for(len(words))), np.uint8)
        for some in spans(len(features), 64):
            above = values[features[some]] > cuts[some, None]
            packed[some, : -(-len(words) // 8)] = np.packbits(above, axis=1, bitorder="little")
        return packed.view(np.uint64)
