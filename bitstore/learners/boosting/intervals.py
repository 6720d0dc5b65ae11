"""Conformal prediction intervals whose width follows the row.

Small boosted trees learn the size of the held-out residuals from the bits. A residual over that size is a
row's score. The bound for a new row is a quantile of the scores of held-out rows with similar predictions,
times its own size, so the coverage also holds among the low predictions and among the high ones.
"""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Annotated

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.learners.boosting.ensemble import TreeEnsemble
from bitstore.learners.boosting.gradient_boosting import boost, paged
from bitstore.learners.boosting.losses import SquaredError
from bitstore.learners.boosting.settings import Settings
from bitstore.learners.prediction import predict_blocks
from bitstore.learners.saveable import Array, Saveable, require
from bitstore.matrix import BitMatrix
from bitstore.runtime import Plan
from bitstore.runtime.parallel import locally

MOST_ROWS = 8192
FEWEST_FOR_TREES = 100
MOST_BINS, BIN_ROWS = 8, 150
_SETTINGS = {"learning_rate": 0.1, "max_iter": 128, "max_leaf_nodes": 6, "min_samples_leaf": 20, "tol": 0.003}


def _log_sizes(block: BitMatrix, trees: TreeEnsemble) -> np.ndarray:
    return trees.raw_scores(block.words())[:, 0].astype(np.float64)


def _best_power(logs: np.ndarray, residuals: np.ndarray) -> float:
    """The learned sizes vary too little. This power of them gives the 90 % bounds of least loss."""

    def pinball_loss(power: float) -> float:
        sizes = np.exp(power * logs)
        excess = residuals - sizes * np.quantile(residuals / sizes, 0.9)
        return float(np.maximum(0.9 * excess, -0.1 * excess).mean())

    return min(np.arange(0.5, 2.6, 0.25).tolist(), key=pinball_loss)


@dataclass(eq=False)
class Intervals(Saveable):
    """`predicted` holds the held-out rows' predictions, ascending, and `scores` their scaled residuals."""

    trees: TreeEnsemble
    predicted: Annotated[np.ndarray, Array("f8", "rows")]
    scores: Annotated[np.ndarray, Array("f8", "rows")]
    non_negative: bool

    @classmethod
    def fit(
        cls, X: BitMatrix, predicted: np.ndarray, y: np.ndarray, non_negative: bool, plan: Plan, seed: int
    ) -> "Intervals":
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
            with locally(), paged(X, 1, plan) as pages:
                for half in (0, 1):  # a row's size must not have been learned from its own residual
                    settings, ones = Settings(**_SETTINGS, seed=seed + half), np.ones(len(rows))  # type: ignore[arg-type]
                    fit = boost(pages, sizes, ones, SquaredError(0.0, 1.0), settings, held_out=halves == half)
                    logs[fit.held_out] = fit.held_out_scores[:, 0]
                    parts.append(fit.trees)
            power = _best_power(logs, residuals / residuals.max())
            trees, logs = TreeEnsemble.concatenate(parts).scaled(power / 2), power * logs
        order = np.argsort(predicted, kind="stable")
        return cls(trees, predicted[order], (residuals / np.exp(logs))[order], non_negative)

    def bounds(self, X: BitMatrix, predicted: np.ndarray, coverage: float, plan: Plan) -> np.ndarray:
        """The (rows, 2) lower and upper bounds around the model's predictions for these rows."""
        edges, quantiles = self._bins(coverage)
        plan = plan.reserve(40 * len(X), f"the intervals of {len(X):,} rows", "take fewer rows at a time")
        logs = predict_blocks(
            _log_sizes, X, self.trees, plan=plan, result_bytes=8, row_bytes=24 * X.n_words + 256, label=None
        )
        widths = np.exp(logs) * quantiles[edges.searchsorted(predicted)]
        lower = predicted - widths
        if self.non_negative:
            # Where most targets are 0, the quantile falls among them, so a bound near 0 must take them in.
            lower = np.where(lower < 0.1 * widths, np.minimum(predicted, 0), lower)
        return np.column_stack([lower, predicted + widths])

    def _bins(self, coverage: float) -> tuple[np.ndarray, np.ndarray]:
        """The highest prediction of each bin but the last, and each bin's quantile of the scores."""
        if not isinstance(coverage, Real) or not 0 < coverage < 1:
            raise BitstoreError(f"The coverage must lie between 0 and 1, such as 0.9, not {coverage!r}.")
        n_rows, needed = len(self.scores), math.ceil(coverage / (1 - coverage) - 1e-9)
        if n_rows < needed:
            raise BitstoreError(
                f"A coverage of {coverage} takes {needed:,} held-out rows, and this model had {n_rows:,}. "
                "Ask for less, or train on more rows."
            )
        least = max(BIN_ROWS, 10 * needed, n_rows // MOST_BINS)
        starts = [0]
        # Rows with equal predictions share a bin.
        while (start := self._end_of_ties(starts[-1] + least - 1)) <= n_rows - least:
            starts.append(start)
        bins = np.split(self.scores, starts[1:])
        ranks = (min(math.ceil((len(scores) + 1) * coverage - 1e-9), len(scores)) for scores in bins)
        quantiles = [np.sort(scores)[max(rank, 1) - 1] for scores, rank in zip(bins, ranks, strict=True)]
        return self.predicted[np.array(starts[1:], int) - 1], np.array(quantiles)

    def _end_of_ties(self, row: int) -> int:
        return int(self.predicted.searchsorted(self.predicted[min(row, len(self.predicted) - 1)], "right"))

    def check_nodes(self, n_nodes: int) -> None:
        fits = self.trees.n_outputs == 1 and (self.trees.nodes < n_nodes).all()
        require(fits and (np.diff(self.predicted) >= 0).all(), "its intervals are malformed")
