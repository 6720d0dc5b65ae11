"""`KernelClassifier` and `KernelRegressor`."""

import math
import os
import time
from dataclasses import replace
from typing import Annotated, Any

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.learners.base import BitLearner, IntervalRegressor, ProbabilisticClassifier
from bitstore.learners.boosting.estimators import TimeLimit, TweediePower
from bitstore.learners.boosting.intervals import fit_intervals
from bitstore.learners.boosting.losses import (
    TWEEDIE_POWERS,
    LogLoss,
    PoissonLoss,
    SquaredError,
    power_mean,
    regression_loss,
    tweedie_power,
)
from bitstore.learners.boosting.starts import changes_by_a_factor
from bitstore.learners.copies import merge_copies
from bitstore.learners.default.fitting import Options, fit_blend, reserve_blend
from bitstore.learners.offsets import less_offset, with_offset
from bitstore.learners.random_layer import seed_from
from bitstore.learners.training_data import TrainingData
from bitstore.messages import parameter
from bitstore.model.blend import Blend
from bitstore.ranges import OneOf, Positive
from bitstore.runtime import Memory, Plan, tell

LEAST_SKEW = 1.0
"""A target that is never negative, and this skewed, is also learned on the scale of its logarithm."""
LEAST_VARIATION = 0.15
FEWEST_FOR_TYPOS, SAMPLE_ROWS = 20, 2**16
TYPO_GAP = 5
"""A mistyped target lies at least this many times farther from the median than any other."""

Alpha = Annotated[float | None, Positive()]
Solver = Annotated[str, OneOf("auto", "exact", "blend")]


class _DefaultModel(BitLearner):
    predictor_: Blend
    alpha_: float | None

    def __init__(
        self,
        alpha: Alpha = None,
        solver: Solver = "auto",
        time_limit: TimeLimit = None,
        checkpoint: str | os.PathLike[str] | None = None,
        random_state: Any = 0,
        memory: Memory = None,
        *,
        monotonic_cst: Any = None,
        offset: str | None = None,
    ) -> None:
        self.monotonic_cst = monotonic_cst
        self.offset = offset
        self.alpha = alpha
        self.solver = solver
        self.time_limit = time_limit
        self.checkpoint = checkpoint
        self.random_state = random_state
        self.memory = memory

    @property
    def node_importances_(self) -> np.ndarray:
        """How much the model relies on each of its nodes, as shares of 1."""
        return self.predictor_.node_importances(len(self.nodes_))

    def _begin(self, data: TrainingData, n_outputs: int, plan: Plan) -> tuple[TrainingData, Options]:
        """Start the clock, refuse a budget that is too small before any bit is read, and merge copies."""
        ridge, seconds = self.alpha and float(self.alpha), self.time_limit or math.inf
        seed = seed_from(self.random_state)
        options = Options(self._solver(data), ridge, time.monotonic(), seconds, self.checkpoint, seed)
        reserve_blend(data, n_outputs, options, plan)
        return merge_copies(data, plan), options

    def _solver(self, data: TrainingData) -> str:
        if data.directions is not None:
            job = "keep to monotone effects"
        elif self._tweedie_power():
            job = "take this loss"
        elif data.classes is not None and data.offsets is not None:
            job = "take an offset for classes"
        else:
            return self.solver
        if self.solver != "auto":
            raise BitstoreError(f"The kernel cannot {job}. Leave {parameter('solver')} out.")
        return "trees"


class KernelClassifier(_DefaultModel, ProbabilisticClassifier):
    """The default classifier. It needs no tuning, and gives calibrated probabilities.

    It blends boosted trees with kernel ridge on a Hamming distance in which the columns have learned weights.
    On a large table the kernel is fitted only if a trial says that it helps. `solver="blend"` fits it always,
    and `solver="exact"` fits it alone. `alpha` fixes its ridge. `monotonic_cst` and `offset` are as
    in `BoostClassifier`, and leave the kernel out.

    A long fit returns its best model so far after about `time_limit` seconds, and with a `checkpoint`
    path goes on where it was interrupted. `validation_error_` is the error on rows left out of fitting.
    """

    def __init__(
        self,
        alpha: Alpha = None,
        solver: Solver = "auto",
        class_weight: Any = None,
        time_limit: TimeLimit = None,
        checkpoint: str | os.PathLike[str] | None = None,
        random_state: Any = 0,
        memory: Memory = None,
        *,
        monotonic_cst: Any = None,
        offset: str | None = None,
    ) -> None:
        super().__init__(
            alpha,
            solver,
            time_limit,
            checkpoint,
            random_state,
            memory,
            monotonic_cst=monotonic_cst,
            offset=offset,
        )
        self.class_weight = class_weight

    def _fit(self, data: TrainingData, plan: Plan) -> None:
        if not data.weights.all():  # a class of weight zero
            data = data[data.weights > 0]
        loss = LogLoss(len(self.classes_))
        data, options = self._begin(data, loss.n_outputs, plan)
        folded, fitted = fit_blend(data, loss, None, options, plan)
        self.predictor_, self.alpha_ = fitted.blend, fitted.ridge
        wrong = (
            loss.predict(folded.held_out(fitted.rows).with_offsets(fitted.scores)).argmax(axis=1)
            != folded.y[fitted.rows]
        )
        self.validation_error_ = float(np.average(wrong, weights=folded.weights[fitted.rows]))


class KernelRegressor(_DefaultModel, IntervalRegressor):
    """The default regressor: a blend of boosted trees and kernel ridge. It needs no tuning.

    The parameters are those of `KernelClassifier`, and `predict_interval` gives bounds for each prediction.
    `loss` may also be "poisson", "gamma" or "tweedie", with `power`, as in `BoostRegressor`. Those leave the
    kernel out, and an `offset` alone does not.

    If no training target is negative, no prediction is, and only a trend goes below the least of them.
    `validation_error_` is the RMSE on rows left out of fitting.
    """

    def __init__(
        self,
        alpha: Alpha = None,
        solver: Solver = "auto",
        time_limit: TimeLimit = None,
        checkpoint: str | os.PathLike[str] | None = None,
        random_state: Any = 0,
        memory: Memory = None,
        *,
        monotonic_cst: Any = None,
        offset: str | None = None,
        loss: Annotated[str, OneOf("squared_error", *TWEEDIE_POWERS)] = "squared_error",
        power: TweediePower = None,
    ) -> None:
        super().__init__(
            alpha,
            solver,
            time_limit,
            checkpoint,
            random_state,
            memory,
            monotonic_cst=monotonic_cst,
            offset=offset,
        )
        self.loss = loss
        self.power = power

    def _tweedie_power(self) -> float | None:
        return tweedie_power(self.loss, self.power)

    def _fit(self, data: TrainingData, plan: Plan) -> None:
        real, options = self._begin(data, 1, plan)
        data = less_offset(real, self.offset_)
        # The other losses grow slowly with a far target, and expect some.
        data = data if self._tweedie_power() else without_typo(data)
        non_negative, loss = (
            bool(data.y.min() >= 0),
            regression_loss(self.loss, data.y, data.weights, None, self.power),
        )
        is_skewed = isinstance(loss, SquaredError) and _is_skewed(data, loss)
        poisson = PoissonLoss(power_mean(data.y, 0.0, data.weights, 1)) if is_skewed else None
        folded, fitted = fit_blend(data, loss, poisson, options, plan)
        may_fall = fitted.blend.starts and (folded.in_time or not any(map(len, fitted.blend.forests)))
        floor = -np.inf if not non_negative else 0.0 if may_fall else float(data.y.min())
        self.predictor_ = replace(fitted.blend, floor=floor)
        self.alpha_ = fitted.ridge
        predicted = np.maximum(loss.predict(fitted.scores), self.predictor_.floor)
        rows = folded.sample[fitted.rows]
        residuals, real, predicted = with_offset(real, rows, predicted, self.offset_)
        self.validation_error_ = power_mean(residuals, 0.0, real.weights[rows], 2)
        plan = plan.reserve(self.predictor_.nbytes + data.y.nbytes, "this model")
        stretches = folded.folds if folded.in_time else None
        self.intervals_ = fit_intervals(real, rows, predicted, folded.cells, stretches, plan, folded.seed)


def _is_skewed(data: TrainingData, loss: SquaredError) -> bool:
    # In time, a target that varies widely may grow by a factor, whatever its skew.
    may_grow = data.splitter.times is not None and loss.scale > LEAST_VARIATION * loss.center
    if data.y.min() < 0:
        return may_grow and changes_by_a_factor(data)
    skew = _skew(loss.targets(data.y[:: len(data) // SAMPLE_ROWS + 1]))
    return bool(data.y.any() and (skew > LEAST_SKEW or may_grow))


def _skew(values: np.ndarray) -> float:
    deviations = values - values.mean(dtype=np.float64)
    return np.mean(deviations**3) / np.mean(deviations**2) ** 1.5 if np.ptp(values) else 0.0


def without_typo(data: TrainingData) -> TrainingData:
    """The data with one target that lies far beyond all the others, if any, set to the nearest of those.

    Under squared error, such a typing mistake would outweigh all other rows. The longer the others' tail,
    the wider the gap must be, since a long tail has real gaps.
    """
    if len(data) < FEWEST_FOR_TYPOS:
        return data
    y, sample = data.y, np.sort(data.y[:: len(data) // SAMPLE_ROWS + 1])
    half_median = sample[len(sample) // 2] / 2  # halves cannot overflow
    row = max(y.argmin(), y.argmax(), key=lambda row: abs(y[row] / 2 - half_median))
    sides = [side for side in (y[:row], y[row + 1 :]) if len(side)]
    low, high = min(map(np.min, sides)), max(map(np.max, sides))
    farthest, second = abs(y[row] / 2 - half_median), max(half_median - low / 2, high / 2 - half_median)
    distances = np.abs(sample / 2 - half_median)
    distances = distances[(distances > 0) & (distances <= second)]
    if not len(distances) or farthest / max(TYPO_GAP, second / np.quantile(distances, 0.9)) <= second:
        return data
    capped = y.copy()
    capped[row] = np.clip(y[row], low, high)
    tell(
        f"The target of row {data.positions[row] + 1:,}, {y[row]:.6g}, is an outlier far beyond the others, "
        f"so the model learns it as {capped[row]:.6g}. Check it for a typing mistake."
    )
    return replace(data, y=capped)
