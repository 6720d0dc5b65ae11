"""What is minimised: `|w|²/2 + penalty·b²/2 + C·Σ weight·loss(score, target)`, once for each output."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import xlogy

from bitstore.kernels import linear


class LinearLoss(Protocol):
    code: int
    is_quadratic: bool

    def __call__(self, scores: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The loss, and its first and second derivatives by the score."""

    def dual(self, ratios: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """A row's term in the dual objective, from `alpha / cost`, for a cost of 1."""


class Squared:
    code, is_quadratic = linear.SQUARED, True

    def __call__(self, scores: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        errors = scores - targets
        return errors**2, 2 * errors, np.full_like(errors, 2)

    def dual(self, ratios: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return ratios * (targets - ratios / 4)


class SquaredHinge(Squared):
    code, is_quadratic = linear.SQUARED_HINGE, False

    def __call__(self, scores: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        short = np.maximum(1 - targets * scores, 0)
        return short**2, -2 * targets * short, 2.0 * (short > 0)


class Logistic:
    code, is_quadratic = linear.LOGISTIC, False

    def __call__(self, scores: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        # NumPy has vector code for `exp` and `log1p`, and none for `logaddexp`.
        wrong = -targets * scores
        odds = np.exp(-np.abs(wrong))
        likelier = 1 / (1 + odds)
        miss = np.maximum(odds, wrong > 0) * likelier
        return np.log1p(odds) + np.maximum(wrong, 0), -targets * miss, odds * likelier * likelier

    def dual(self, ratios: np.ndarray, targets: np.ndarray) -> np.ndarray:
        miss = np.clip(ratios * targets, 0, 1)
        return -xlogy(miss, miss) - xlogy(1 - miss, 1 - miss)


@dataclass(frozen=True)
class Objective:
    loss: LinearLoss
    penalty: float
    """On the intercept: 0 leaves it free, and infinity holds it at zero."""
    y: np.ndarray
    weights: np.ndarray
    positives: np.ndarray | None
    """For each output, the class code that stands against the rest. None when y holds numbers."""

    @property
    def n_outputs(self) -> int:
        return 1 if self.positives is None else len(self.positives)

    def of_rows(self, rows: slice | np.ndarray) -> "Objective":
        return replace(self, y=self.y[rows], weights=self.weights[rows])

    def of_outputs(self, outputs: slice | np.ndarray) -> "Objective":
        return self if self.positives is None else replace(self, positives=self.positives[outputs])

    def targets(self) -> np.ndarray:
        """(outputs, rows)."""
        return targets_of(self.y, self.positives)


def targets_of(y: np.ndarray, positives: np.ndarray | None) -> np.ndarray:
    return y[None] if positives is None else np.where(y == positives[:, None], 1.0, -1.0)


class LinearFit(NamedTuple):
    weights: np.ndarray
    """(nodes, outputs)."""
    intercepts: np.ndarray
    n_iter: int
    converged: bool
