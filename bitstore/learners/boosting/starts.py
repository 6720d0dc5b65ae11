"""What `boost` starts from in time: a line on the time and the target's history, or steady growth."""

import math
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
_PROBED_ROWS, _END_SHARE = 2**14, 0.15


class Candidate(NamedTuple):
    """One way to boost a training set."""

    loss: Loss
    start: FittedStart | None = None

    def start_before(self, stretch: int | None) -> np.ndarray | None:
        return self.start.before(stretch) if self.start else None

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
    latest = sample.rows[held_out[sample.rows]]

    def fitted(loss: Loss) -> Candidate:
        with one_blas_thread():
            start = fit_start(sample, loss.link, 1, stretches, range(1), seed, plan, is_cheap=True)
        return Candidate(loss, start)

    line = fitted(loss)
    if (
        type(loss) is not SquaredError
        or line.start is None
        or not len(latest)
        or not changes_by_a_factor(data)
    ):
        return [line]
    on_line = loss.predict(line.start.before(0)[latest])
    misses = (data.y[latest] / 2 - on_line / 2) / loss.scale
    if misses.mean() <= 2 * misses.std() / len(misses) ** 0.5:  # growth and decay both end above their line
        return [line]
    growth = fitted(PoissonLoss(power_mean(data.y, 0.0, data.weights, 1)))
    if growth.start is None:
        return [line]
    on_curve = growth.loss.predict(growth.start.before(0)[latest])
    return [line, growth] if _rmse(on_curve, data, latest) < _rmse(on_line, data, latest) else [line]


def changes_by_a_factor(data: TrainingData) -> bool:
    """Whether the target is mostly positive, and much larger at one end of time than at the other."""
    if (times := data.splitter.times) is None:
        return False
    some = slice(None, None, len(data) // _PROBED_ROWS + 1)
    y = data.y[some][np.argsort(times[some], kind="stable")]
    y, size = y / (np.abs(y).max() or 1), math.ceil(_END_SHARE * len(y))
    low, high = sorted((y[:size].mean(), y[-size:].mean()))
    return bool(np.mean(y < 0) < MOST_NEGATIVE and high > LEAST_FACTOR * max(low, 0))


def _rmse(predicted: np.ndarray, data: TrainingData, rows: np.ndarray) -> float:
    return power_mean(predicted / 2 - data.y[rows] / 2, 0.0, data.weights[rows], 2)
