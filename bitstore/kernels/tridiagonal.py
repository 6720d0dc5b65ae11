"""The diagonal of an inverse matrix, from its tridiagonal form."""

import numpy as np

from bitstore.kernels.simd import kernel


def inverse_diagonals(basis: np.ndarray, pivots: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
    """For each of several tridiagonal matrices `T = L D Lᵀ`, the diagonal of `basisᵀ T⁻¹ basis`.

    A row of `pivots` is the diagonal of one D. The same row of `multipliers` has L[k, k - 1] at k.
    """
    solved, diagonals = np.zeros((2, len(pivots), basis.shape[1]))
    _add_squares(basis, pivots, multipliers, solved, diagonals)
    return diagonals


@kernel
def _add_squares(
    basis: np.ndarray, pivots: np.ndarray, multipliers: np.ndarray, solved: np.ndarray, diagonals: np.ndarray
) -> None:
    for k in range(len(basis)):  # `solved` holds row k of L⁻¹ basis
        for m in range(len(pivots)):
            multiplier, weight = multipliers[m, k], 1 / pivots[m, k]
            for i in range(basis.shape[1]):
                value = basis[k, i] - multiplier * solved[m, i]
                solved[m, i] = value
                diagonals[m, i] += weight * value * value
