"""A fitted kernel ridge: a weighted sum of kernels around training rows."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from bitstore.learners.saveable import Array, Saveable, require
from bitstore.learners.tiles import distances_between
from bitstore.matrix import BitMatrix, spans

TILE_CENTRES, TILE_ROWS = 3072, 128
TILE_BYTES = 24 * TILE_CENTRES * TILE_ROWS


@dataclass(eq=False)
class KernelExpansion(Saveable):
    """Scores of `means + exp(-decay * H) @ coefficients`.

    H is the Hamming distance to the centres over `nodes`, in which a node that weighs more comes more often.
    """

    nodes: Annotated[np.ndarray, Array("i8", "picked")]
    centres: Annotated[BitMatrix, Array(None, "centres", "picked")]
    decay: float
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
                kernel = np.multiply(distances_between(picked[rows], centres), -self.decay, dtype=dtype)
                # A matrix product would round a row's sum differently beside other rows.
                scores[rows] += np.vecdot(np.exp(kernel, out=kernel)[:, None], coefficients)
        return scores + self.means

    def check_state(self) -> None:
        require(
            len(self.nodes) and self.nodes.min() >= 0 and 0 <= self.decay < np.inf, "its kernel is malformed"
        )
