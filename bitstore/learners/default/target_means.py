"""Target means while a model is fitted, when each fold has means that leave it out."""

from dataclasses import dataclass

import numpy as np

from bitstore.matrix import BitMatrix, Rows
from bitstore.model.blend import MeansTable, TargetMeans


def out_of_fold_words(means: TargetMeans, X: BitMatrix, folds: np.ndarray) -> BitMatrix:
    """The training rows' words, computed as they are read. No row's own target is in its means."""
    return BitMatrix(_OutOfFold(means, X, folds), range(len(X)), range(64 * len(means.tables)))


def for_new_rows(means: TargetMeans) -> TargetMeans:
    tables = [MeansTable(each.combination, each.keys, each.words[:, -1:].copy()) for each in means.tables]
    return TargetMeans(means.factors, tables)


@dataclass(frozen=True, eq=False)
class _OutOfFold:
    means: TargetMeans
    X: BitMatrix
    folds: np.ndarray

    @property
    def chunk_rows(self) -> int:
        return self.X.chunk_rows or _BLOCK_ROWS

    @property
    def scratch(self) -> int:
        return self.X.scratch + 16 * _BLOCK_ROWS * self.X.n_words

    def read(self, rows: Rows, words: range) -> np.ndarray:
        blocks = (np.asarray(rows[at : at + _BLOCK_ROWS]) for at in range(0, len(rows), _BLOCK_ROWS))
        parts = [self.means.encode(self.X[block].words(), self.folds[block]) for block in blocks]
        return np.vstack(parts)[:, words.start : words.stop]


_BLOCK_ROWS = 4096
