"""Kernel ridge on every row, with the ridge chosen on rows that are left out in closed form."""

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from bitstore.kernels.linear import inverse_diagonals

RIDGES = 10.0 ** np.arange(-3, 2.1, 0.5)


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


def leave_folds_out(
    kernel: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    ridge: float | None,
    held_out: list[np.ndarray],
) -> tuple[float, np.ndarray, np.ndarray]:
    """As `leave_one_out`, for rows that must be left out together. Rows in no fold get scores of zero."""
    roots = np.sqrt(weights)[:, None]
    kernel *= roots
    kernel *= roots.T
    values, vectors = scipy.linalg.eigh(kernel.T, overwrite_a=True, check_finite=False, driver="evr")
    rotated = vectors.T @ (roots * targets)

    def solve(ridge: float) -> tuple[float, float, np.ndarray, np.ndarray]:
        inverted = 1 / (values.clip(0) + max(ridge, 1e-9 * values[-1]))
        solution, scores = vectors @ (rotated * inverted[:, None]), np.zeros(targets.shape)
        for rows in held_out:
            residuals = np.linalg.solve(vectors[rows] * inverted @ vectors[rows].T, solution[rows])
            scores[rows] = targets[rows] - residuals / roots[rows]
        return float(np.square(roots * (scores - targets)).sum()), ridge, roots * solution, scores

    return min(map(solve, RIDGES.tolist() if ridge is None else [ridge]), key=lambda trial: trial[0])[1:]
