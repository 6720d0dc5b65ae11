"""Kernel ridge on tens of thousands of rows without their matrix, by block Gauss-Seidel.

Each step solves one block of rows exactly, against distances that are counted afresh. Several models are
solved side by side at little extra cost: one for each held-out fold, and a last one on all the rows.
"""

import time
from collections.abc import Iterator
from functools import partial
from operator import call

import numpy as np
import scipy.linalg

from bitstore.matrix import BitMatrix, spans
from bitstore.model.blend import Metric
from bitstore.runtime import Plan, map_tasks, track

BLOCK = 1024
TILE = 256
TASK_BYTES = 24 * BLOCK**2
# Below this, rounding in float32 would outweigh the ridge where rows repeat.
LEAST_RIDGE = 0.003


def _kernel_times(
    rows: np.ndarray, centres: np.ndarray, X: BitMatrix, metric: Metric, coefficients: np.ndarray
) -> np.ndarray:
    own, result = X[rows], np.zeros((len(rows), coefficients[0].size))
    for some in (centres[span] for span in spans(len(centres), BLOCK)):
        result += metric.kernel(own, X[some], np.float32) @ coefficients[some].reshape(len(some), -1)
    return result


def _factor(X: BitMatrix, metric: Metric, ridges: np.ndarray) -> np.ndarray:
    system = metric.kernel(X, X, np.float32).astype(np.float64)
    system.flat[:: len(system) + 1] += ridges
    return np.linalg.cholesky(system)


def sweeps(
    X: BitMatrix,
    metric: Metric,
    targets: np.ndarray,
    ridges: np.ndarray,
    held_out: list[np.ndarray],
    rng: np.random.Generator,
    deadline: float,
    plan: Plan,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """After each sweep, yield the coefficients of all the rows, and the scores of those that are held out.

    `X` holds the bits of the metric's nodes. `ridges` has one ridge for each row, and `held_out`
    the rows of each fold.
    """
    n_rows, n_models = len(X), len(held_out) + 1
    ridges = np.maximum(ridges, LEAST_RIDGE)
    folds = [np.setdiff1d(np.arange(n_rows), np.concatenate(held_out)), *held_out]
    coefficients = np.zeros((n_rows, n_models, targets.shape[1]), np.float32)
    solved = np.zeros(n_rows, bool)

    def products(rows: np.ndarray, models: slice) -> list[partial[np.ndarray]]:
        shared = (np.flatnonzero(solved), X, metric, coefficients[:, models])  # the others are still zero
        return [partial(_kernel_times, rows[span], *shared) for span in spans(len(rows), TILE)]

    def solve(block: np.ndarray, fold: int) -> None:
        tasks = [partial(_factor, X[block], metric, ridges[block]), *products(block, slice(None))]
        factor, *parts = map_tasks(call, tasks, workers=plan.workers)
        fitted = np.vstack(parts).reshape(len(block), n_models, -1)
        residuals = targets[block, None] - fitted - ridges[block, None, None] * coefficients[block]
        if fold:
            residuals[:, fold] = 0
        step = scipy.linalg.cho_solve(
            (factor.T, False), residuals.reshape(len(block), -1), check_finite=False
        )
        coefficients[block] += step.reshape(residuals.shape)
        solved[block] = True

    while time.monotonic() < deadline:
        with track("Solving the kernel", n_rows) as advance:
            for fold, rows in enumerate(folds):
                for block in (
                    np.array_split(rng.permutation(rows), -(-len(rows) // BLOCK)) if len(rows) else ()
                ):
                    if time.monotonic() < deadline:
                        solve(block, fold)
                        advance(len(block))
            scores = np.zeros(targets.shape)
            for fold, rows in enumerate(held_out, 1):
                tasks = products(rows, slice(fold, fold + 1))
                scores[rows] = np.vstack(list(map_tasks(call, tasks, workers=plan.workers)))
        yield coefficients[:, 0].copy(), scores
