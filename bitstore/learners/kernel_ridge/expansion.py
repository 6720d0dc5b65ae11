"""A fitted kernel ridge: a weighted sum of kernels around training rows."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from bitstore.learners.kernel_ridge.metric import Metric
from bitstore.learners.saveable import Array, Saveable
from bitstore.matrix import BitMatrix, spans

TILE_CENTRES, TILE_ROWS = 3072, 256
TILE_BYTES = 16 * TILE_CENTRES * TILE_ROWS


@dataclass(eq=False)
class KernelExpansion(Metric, Saveable):
    """Scores of `means + kernel(rows, centres) @ coefficients`."""

    centres: Annotated[BitMatrix, Array(None, "centres", "picked")]
    coefficients: Annotated[np.ndarray, Array("f4 f8", "centres", "outputs")]
    means: Annotated[np.ndarray, Array("f8", "outputs")]

    @property
    def nbytes(self) -> int:
        return self.nodes.nbytes + self.coefficients.nbytes + self.centres.nbytes * self.centres.in_memory

    def scores(self, X: BitMatrix) -> np.ndarray:
        """The float64 (rows, outputs) scores. A row's are the same in any block."""
        picked = BitMatrix.from_words(X[:, self.nodes].words(), len(self.nodes))
        scores, dtype = np.zeros((len(X), len(self.means))), self.coefficients.dtype
        for some in spans(len(self.centres), TILE_CENTRES):
            centres, coefficients = self.centres[some], np.ascontiguousarray(self.coefficients[some].T)
            for rows in spans(len(X), TILE_ROWS):
                # A matrix product would round a row's sum differently beside other rows.
                scores[rows] += np.vecdot(self.kernel(picked[rows], centres, dtype)[:, None], coefficients)
        return scores + self.means
