"""What `boost` starts from in time: a line on the time and the target's history, or steady growth."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bitstore.learners.boosting.gradient_boosting import Boosted
from bitstore.learners.boosting.losses import Loss, PoissonLoss, SquaredError, power_mean
from bitstore.learners.start import FittedStart, Sample, fit_start, start_bytes
from bitstore.learners.training_data import TrainingData
from bitstore.runtime import Plan, one_blas_thread

LEAST_FACTOR = 1.5
"""A target that changes by less than this factor from its first rows to its last is close to a line."""
MOST_NEGATIVE = 0.2
"""Noise may take this share of a growing target below 0."""


class Candidate(NamedTuple):
    """One way to boost a training set."""

    y: np.ndarray
    loss: Loss
    start: FittedStart | None = None

    def start_before(self, stretch: int | None) -> np.ndarray | None:
        return self.start and self.start.before(stretch)

    def error(self, fit: Boosted, data: TrainingData) -> float:
        return _rmse(self.loss.predict(fit.held_out_scores), data, fit.held_out)


def candidates_in_time(
    sample: Sample, loss: Loss, held_out: np.ndarray, seed: int, plan: Plan
) -> list[Candidate]:
    """The loss with a linear start, and the Poisson loss too if its start foretells the target better.

    Both losses are least at the mean, but under the Poisson loss a linear start is exponential.
    """
    data = sample.data
    plan = plan.reserve(start_bytes(data, len(sample), 1), "the linear start")
    stretches = data.splitter.stretches(seed).clip(1) * ~held_out
    own_stretches = stretches[sample.rows]
    latest, earliest = (sample.rows[own_stretches == at] for at in (0, own_stretches.max()))

    def fitted(y: np.ndarray, loss: Loss) -> Candidate:
        own = replace(sample, data=replace(data, y=y))
        with one_blas_thread():
            return Candidate(y, loss, fit_start(own, loss.link, 1, stretches, range(1), seed, plan, True))

    line = fitted(data.y, loss)
    if type(loss) is not SquaredError or line.start is None or not len(latest):
        return [line]
    on_line = loss.predict(line.start.before(0)[latest])
    if not _may_be_exponential(data.y[sample.rows], data.y[earliest], data.y[latest], on_line):
        return [line]
    y = data.y.clip(0)
    growth = fitted(y, PoissonLoss(power_mean(y, 0.0, data.weights, 1)))
    if growth.start is None:
        return [line]
    on_curve = growth.loss.predict(growth.start.before(0)[latest])
    return [line, growth] if _rmse(on_curve, data, latest) < _rmse(on_line, data, latest) else [line]


def _may_be_exponential(y: np.ndarray, first: np.ndarray, last: np.ndarray, on_line: np.ndarray) -> bool:
    """Whether the target changes by a factor, and ends above its line, as growth and decay both do."""
    unit = np.abs(y).max() or 1.0
    low, high = sorted((np.mean(first / unit), np.mean(last / unit)))
    misses = last / unit - on_line / unit
    is_convex = misses.mean() > 2 * misses.std() / len(misses) ** 0.5
    return bool(np.mean(y < 0) < MOST_NEGATIVE and high > LEAST_FACTOR * max(low, 0) and is_convex)


def _rmse(predicted: np.ndarray, data: TrainingData, rows: np.ndarray) -> float:
    return power_mean(predicted / 2 - data.y[rows] / 2, 0.0, data.weights[rows], 2)
