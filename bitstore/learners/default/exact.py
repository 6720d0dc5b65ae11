"""Kernel ridge on every row, with the ridge chosen by closed-form leave-one-out."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from bitstore.kernels.tridiagonal import inverse_diagonals
from bitstore.learners.default.objectives import Objective, blended
from bitstore.learners.distances import distances_in_memory
from bitstore.learners.saveable import Saveable
from bitstore.learners.tiles import distances_between
from bitstore.matrix import BitMatrix, cached, without_layer
from bitstore.runtime import Plan

RIDGES = 10.0 ** np.arange(-3, 2.1, 0.5)


def decay_for(distances: np.ndarray, sharpness: float) -> float:
    """The kernel is `exp(-decay * H)`: `sharpness` over the mean distance between two different rows."""
    return sharpness * len(distances) * (len(distances) - 1) / max(int(distances.sum(dtype=np.int64)), 1)


def times_by_rows(kernel: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """`kernel @ coefficients`, without a matrix product's rounding, which depends on the other rows."""
    return np.vecdot(kernel[:, None], np.ascontiguousarray(coefficients.T))


def leave_one_out(
    kernel: np.ndarray, targets: np.ndarray, weights: np.ndarray, ridge: float | None
) -> tuple[float, np.ndarray, np.ndarray]:
    """The ridge (unless given, the best), its coefficients, and each row's score had it been left out.

    `targets` is (rows, outputs) and centred; `kernel` is destroyed. One reduction to a tridiagonal matrix
    serves all ridges, at half the cost of an eigendecomposition.
    """
    ridges = RIDGES if ridge is None else np.array([ridge])
    if len(kernel) == 1:  # LAPACK's wrappers take no empty off-diagonal
        return float(ridges[0]), targets / (kernel + ridges[0] / weights), np.zeros(targets.shape)
    roots = np.sqrt(weights)[:, None]
    kernel *= roots
    kernel *= roots.T
    # A ridge below the rounding errors would leave the matrix singular where rows repeat.
    least = np.finfo(np.float64).eps * len(kernel) * kernel.trace()
    basis, diagonal, beside = _tridiagonal(kernel)
    factors = [lapack.dpttrf(diagonal + max(each, least), beside)[:2] for each in ridges]
    pivots, multipliers = map(np.array, zip(*factors, strict=True))
    diagonals = inverse_diagonals(basis, pivots, np.pad(multipliers, ((0, 0), (1, 0))))
    rotated = basis @ (roots * targets)

    def solve(choice: int) -> tuple[np.ndarray, np.ndarray]:
        solution = basis.T @ lapack.dpttrs(*factors[choice], rotated)[0]
        return solution, solution / diagonals[choice, :, None]

    best = int(np.argmin([np.square(solve(choice)[1]).sum() for choice in range(len(ridges))]))
    solution, residuals = solve(best)
    return float(ridges[best]), roots * solution, targets - residuals / roots


def _tridiagonal(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """An orthogonal `basis`, in the place of the matrix, and the two diagonals of `basis matrix basisᵀ`."""
    work = 64 * len(matrix)
    reflectors, diagonal, beside, scales, _ = lapack.dsytrd(matrix.T, lower=1, lwork=work, overwrite_a=1)
    return lapack.dorghr(reflectors, scales, lwork=work, overwrite_a=1)[0].T, diagonal, beside


@dataclass
class ExactReadout(Saveable):
    objective: Objective
    centres: BitMatrix
    decay: float
    coefficients: np.ndarray
    means: np.ndarray
    mix: np.ndarray

    @property
    def n_nodes(self) -> int:
        return self.centres.n_nodes

    @property
    def row_bytes(self) -> int:
        """What a row takes while it is predicted."""
        return 20 * len(self.centres) + 80 * len(self.means) + 4096

    @property
    def nbytes(self) -> int:
        return self.coefficients.nbytes + self.centres.nbytes * self.centres.in_memory

    def predict(self, X: BitMatrix) -> np.ndarray:
        kernel = distances_between(X, self.centres) * -self.decay
        scores = times_by_rows(np.exp(kernel, out=kernel), self.coefficients) + self.means
        return self.objective.predictions(blended(self.objective.kernel_terms(scores.T), self.mix))


def fit_exact(
    X: BitMatrix, y: np.ndarray, weights: np.ndarray, objective: Objective, ridge: float | None, plan: Plan
) -> tuple[ExactReadout, float, float]:
    """The readout, its ridge and its leave-one-out error."""
    n_rows = len(X)
    solving = plan.reserve(
        n_rows * (13 * n_rows + 120 * objective.n_outputs), f"the kernel of {n_rows:,} rows"
    )
    centres = cached(without_layer(X), solving) if X.nbytes < solving.spare // 2 else without_layer(X)
    if centres.in_memory and not X.in_memory:
        plan = plan.reserve(X.nbytes, "the bits")
    distances = np.asarray(distances_in_memory(centres, plan).table)
    decay = decay_for(distances, 1.0)
    kernel = distances * -decay
    del distances
    means = objective.means(y, weights)
    ridge, coefficients, left_out = leave_one_out(
        np.exp(kernel, out=kernel), objective.targets(y).T - means, weights, ridge
    )
    terms = objective.kernel_terms((left_out + means).T)
    mix = objective.blend(terms, y, weights)
    readout = ExactReadout(objective, centres, decay, coefficients, means, mix)
    return readout, ridge, objective.error(blended(terms, mix), y, weights)
