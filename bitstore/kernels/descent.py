"""Coordinate descent on sparse columns, for several ridge problems side by side."""

import numpy as np

from bitstore.kernels.simd import kernel, load, splat, store

LANES = 8


@kernel
def descend(
    columns: tuple[np.ndarray, np.ndarray, np.ndarray],
    hessians: np.ndarray,
    residuals: np.ndarray,
    penalties: np.ndarray,
    largest_step: float,
    weights: np.ndarray,
    curvatures: np.ndarray,
) -> None:
    """Take a Newton step on each column in turn, for `Σ hessian·residual² + Σ penalty·weight²`.

    `columns` is a CSC matrix's offsets, rows and values. The other arrays are float32, with a row for each of
    its rows or columns, and a multiple of LANES problems. It updates the residuals and the weights, and sets
    `curvatures` to each column's `Σ hessian·value²`.
    """
    offsets, rows, values = columns
    width, steps = residuals.shape[1], np.empty(LANES, np.float32)
    for j in range(len(offsets) - 1):
        for first in range(0, width, LANES):
            slope = curvature = splat(np.float32(0), LANES)
            for at in range(offsets[j], offsets[j + 1]):
                place = rows[at] * width + first
                weighted = load(hessians, place, LANES) * values[at]
                slope = slope + weighted * load(residuals, place, LANES)
                curvature = curvature + weighted * values[at]
            store(steps, 0, slope)
            store(curvatures, j * width + first, curvature)
            for k in range(first, first + LANES):
                step = (steps[k - first] - penalties[j, k] * weights[j, k]) / (
                    curvatures[j, k] + penalties[j, k]
                )
                steps[k - first] = min(max(step, -largest_step), largest_step)
                weights[j, k] += steps[k - first]
            moved = load(steps, 0, LANES)
            for at in range(offsets[j], offsets[j + 1]):
                place = rows[at] * width + first
                store(residuals, place, load(residuals, place, LANES) - moved * values[at])
