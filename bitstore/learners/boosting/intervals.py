"""Fitting prediction intervals: small boosted trees learn the size of held-out residuals from the bits."""

import numpy as np

from bitstore.learners.boosting.gradient_boosting import boost, paged
from bitstore.learners.boosting.losses import SquaredError
from bitstore.learners.boosting.settings import BoostParameters
from bitstore.matrix import BitMatrix
from bitstore.model.trees import Intervals, TreeEnsemble
from bitstore.runtime import Plan
from bitstore.runtime.parallel import locally

MOST_ROWS = 8192
FEWEST_FOR_TREES = 100
SIZE_TREES = BoostParameters(
    learning_rate=0.1, max_iter=128, max_leaf_nodes=6, min_samples_leaf=20, tol=0.003
)


def _best_power(logs: np.ndarray, residuals: np.ndarray) -> float:
    """The learned sizes vary too little. This power of them gives the 90 % bounds of least loss."""

    def pinball_loss(power: float) -> float:
        sizes = np.exp(power * logs)
        excess = residuals - sizes * np.quantile(residuals / sizes, 0.9)
        return float(np.maximum(0.9 * excess, -0.1 * excess).mean())

    return min(np.arange(0.5, 2.6, 0.25).tolist(), key=pinball_loss)


def fit_intervals(
    X: BitMatrix, predicted: np.ndarray, y: np.ndarray, non_negative: bool, plan: Plan, seed: int
) -> Intervals:
    """From rows that the model did not learn from, what it `predicted` for them, and their targets."""
    rng = np.random.default_rng(seed)
    rows = np.sort(rng.permutation(len(y))[:MOST_ROWS])
    X, predicted, residuals = X[rows], predicted[rows], np.abs(y[rows] - predicted[rows]).clip(max=1e300)
    trees, logs = TreeEnsemble.constant(np.zeros(1)), np.zeros(len(rows))
    if len(rows) >= FEWEST_FOR_TREES and residuals.any():
        typical = float(np.median(residuals[residuals > 0]))
        # The added term keeps the logarithm from dwelling on residuals that are near zero by chance.
        sizes = np.log(residuals.clip(max=1e6 * typical) / typical + 0.5)
        halves, parts = rng.permutation(len(rows)) % 2, []
        ones, loss = np.ones(len(rows)), SquaredError(0.0, 1.0)
        with locally(), paged(X, 1, plan) as pages:
            for half in (0, 1):  # a row's size must not have been learned from its own residual
                fit = boost(pages, sizes, ones, loss, SIZE_TREES, seed=seed + half, held_out=halves == half)
                logs[fit.held_out] = fit.held_out_scores[:, 0]
                parts.append(fit.trees)
        power = _best_power(logs, residuals / residuals.max())
        trees, logs = TreeEnsemble.concatenate(parts).scaled(power / 2), power * logs
    order = np.argsort(predicted, kind="stable")
    return Intervals(trees, predicted[order], (residuals / np.exp(logs))[order], non_negative)
