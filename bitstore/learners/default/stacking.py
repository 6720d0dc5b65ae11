"""Weights for the parts of a blend, from their scores on held-out rows."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from bitstore.learners.boosting.losses import LogLoss, SquaredError
from bitstore.model.blend import Terms, weighted_sum

SHARE_SD, TOTAL_SD = 0.15, 0.15
"""How far a weight, and the sum of the weights, is expected to lie from its prior."""
PRIOR_ROWS = 5


@dataclass(frozen=True)
class HeldOut:
    """Rows on which the parts are judged. `baseline` holds the raw scores of the best constant."""

    loss: LogLoss | SquaredError
    y: np.ndarray
    weights: np.ndarray
    baseline: np.ndarray

    def losses(self, raw: np.ndarray) -> np.ndarray:
        raw = np.broadcast_to(raw, (len(self.y), self.loss.n_outputs))
        return self.loss.pointwise(raw, self.loss.targets(self.y))

    def mean_loss(self, raw: np.ndarray) -> float:
        return float(np.average(self.losses(raw), weights=self.weights))

    def _expected(self) -> np.ndarray:
        if isinstance(self.loss, SquaredError):
            return self.loss.targets(self.y)[:, None]
        # As in Platt scaling, a little doubt keeps the weights finite when no row is misclassified.
        doubt, classes = 1 / (len(self.y) + 2), np.arange(self.loss.n_classes)[-self.loss.n_outputs :]
        return (1 - doubt) * (self.y[:, None] == classes) + doubt / self.loss.n_classes

    def _likelihood(self, raw: np.ndarray, expected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's negative log-likelihood, and its slope in the raw scores."""
        if isinstance(self.loss, SquaredError):
            return np.square(raw - expected)[:, 0] / 2, raw - expected
        if self.loss.n_outputs == 1:
            return (np.logaddexp(0, raw) - raw * expected)[:, 0], expit(raw) - expected
        tops = raw.max(axis=1, keepdims=True)
        odds = np.exp(raw - tops)
        totals = odds.sum(axis=1, keepdims=True)
        values = (np.log(totals) + tops)[:, 0] - np.vecdot(raw, expected)
        return values, odds / totals - expected

    def _evidence(self, raw: np.ndarray) -> float:
        """What turns the mean loss into a log-likelihood. A few heavy rows or residuals count as few."""
        shares = self.weights / self.weights.sum()
        if isinstance(self.loss, LogLoss):
            return float(1 / (shares @ shares))
        squares = shares * self.losses(raw) + 1e-20
        return float(min(3 * squares.sum() / (squares @ squares), len(shares) / squares.sum()))

    def class_shifts(self, raw: np.ndarray) -> np.ndarray:
        """What to add to the raw scores so that each class is expected about as often as it is seen."""
        probabilities, weights = self.loss.predict(raw), self.weights / self.weights.mean()
        seen = np.bincount(self.y, weights, probabilities.shape[1])
        shifts = np.log((seen + PRIOR_ROWS) / (weights @ probabilities + PRIOR_ROWS))
        return np.diff(shifts) if self.loss.n_outputs == 1 else shifts

    def fit_weights(
        self, terms: Terms, prior: np.ndarray, share_sd: float = SHARE_SD, total_sd: float = TOTAL_SD
    ) -> np.ndarray:
        """The most probable weights, none negative, of the terms' departures from the baseline."""
        terms = [term - self.baseline for term in terms]
        shares, expected = self.weights / self.weights.sum(), self._expected()
        evidence = self._evidence(weighted_sum(terms, prior) + self.baseline)

        def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
            values, slopes = self._likelihood(weighted_sum(terms, weights) + self.baseline, expected)
            slopes *= shares[:, None]
            apart, excess = (weights - prior) / share_sd, (weights - prior).sum() / total_sd
            value = evidence * (values @ shares) + (apart @ apart + excess**2) / 2
            slope = evidence * np.array([np.vdot(term, slopes) for term in terms])
            return value, slope + apart / share_sd + excess / total_sd

        return minimize(objective, prior, jac=True, bounds=[(0, None)] * len(terms)).x
