"""`KernelClassifier` and `KernelRegressor`."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.stats

from bitstore.errors import BitstoreError
from bitstore.learners.base import BitLearner, IntervalRegressor, ProbabilisticClassifier
from bitstore.learners.boosting.intervals import fit_intervals
from bitstore.learners.boosting.losses import LogLoss, PoissonLoss, SquaredError, power_mean, regression_loss
from bitstore.learners.copies import merge_copies
from bitstore.learners.default.fitting import Fitted, Options, fit_blend, reserve_blend
from bitstore.learners.default.outliers import without_typo
from bitstore.learners.default.problem import Problem, Scale
from bitstore.learners.random_layer import seed_from
from bitstore.learners.settings import check_positive
from bitstore.learners.training_data import TrainingData
from bitstore.model.blend import Blend
from bitstore.runtime import Memory, Plan

SOLVERS = ("auto", "exact", "blend")
LEAST_SKEW = 1.0
"""A target that is never negative, and this skewed, is also learned on the scale of its logarithm."""


class _DefaultModel(BitLearner):
    predictor_: Blend
    alpha_: float | None

    def __init__(
        self,
        alpha: float | None = None,
        solver: str = "auto",
        time_limit: float | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        random_state: Any = 0,
        memory: Memory = None,
    ) -> None:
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

    def _distinct(self, data: TrainingData, plan: Plan) -> TrainingData:
        reserve_blend(data, self.solver, plan)  # refuse before any bit is read
        return merge_copies(data, plan)

    def _fit_blend(self, data: TrainingData, scale: Scale, plan: Plan) -> tuple[Problem, Fitted]:
        if self.solver not in SOLVERS:
            raise BitstoreError(f"There is no solver {self.solver!r}. Choose from: {', '.join(SOLVERS)}.")
        alpha, time_limit = (
            None if getattr(self, name) is None else float(check_positive(name, getattr(self, name)))
            for name in ("alpha", "time_limit")
        )
        options = Options(self.solver, alpha, time_limit, self.checkpoint, seed_from(self.random_state))
        problem, fitted = fit_blend(data, scale, options, plan)
        self.predictor_, self.alpha_ = fitted.blend, fitted.ridge
        return problem, fitted


class KernelClassifier(_DefaultModel, ProbabilisticClassifier):
    """The default classifier. It needs no tuning, and gives calibrated probabilities.

    It blends boosted trees with kernel ridge on a Hamming distance in which the columns have learned weights.
    On a large table the kernel is fitted only if a trial says that it helps. `solver="blend"` fits it always,
    and `solver="exact"` fits it alone. `alpha` fixes its ridge.

    A long fit returns its best model so far after about `time_limit` seconds, and with a `checkpoint`
    path goes on where it was interrupted. `validation_error_` is the error on rows left out of fitting.
    """

    def __init__(
        self,
        alpha: float | None = None,
        solver: str = "auto",
        class_weight: Any = None,
        time_limit: float | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        random_state: Any = 0,
        memory: Memory = None,
    ) -> None:
        super().__init__(alpha, solver, time_limit, checkpoint, random_state, memory)
        self.class_weight = class_weight

    def _fit(self, data: TrainingData, plan: Plan) -> None:
        if not data.weights.all():  # a class of weight zero
            data = data[data.weights > 0]
        loss = LogLoss(len(self.classes_))
        problem, fitted = self._fit_blend(self._distinct(data, plan), Scale(loss), plan)
        wrong = loss.predict(fitted.scores).argmax(axis=1) != problem.y[fitted.rows]
        self.validation_error_ = float(np.average(wrong, weights=problem.weights[fitted.rows]))


class KernelRegressor(_DefaultModel, IntervalRegressor):
    """The default regressor: a blend of boosted trees and kernel ridge. It needs no tuning.

    The parameters are those of `KernelClassifier`, and `predict_interval` gives bounds for each prediction.

    If no training target is negative, no prediction is below the least of them. `validation_error_` is the
    RMSE on rows left out of fitting.
    """

    def _fit(self, data: TrainingData, plan: Plan) -> None:
        real = self._distinct(data, plan)
        data = without_typo(real)
        non_negative = bool(data.y.min() >= 0)
        loss, log = regression_loss("squared_error", data.y, data.weights), None
        assert isinstance(loss, SquaredError)
        sample = loss.targets(data.y[:: len(data) // 2**16 + 1])
        if non_negative and np.ptp(sample) and scipy.stats.skew(sample.astype(np.float64)) > LEAST_SKEW:
            log = PoissonLoss(power_mean(data.y, 0.0, data.weights, 1))
        problem, fitted = self._fit_blend(data, Scale(loss, log), plan)
        self.predictor_ = replace(self.predictor_, floor=float(data.y.min()) if non_negative else -np.inf)
        predicted = np.maximum(loss.predict(fitted.scores), self.predictor_.floor)
        actual = real.y[problem.sample[fitted.rows]]
        self.validation_error_ = power_mean(predicted - actual, 0.0, problem.weights[fitted.rows], 2)
        plan = plan.reserve(self.predictor_.nbytes + data.y.nbytes, "this model")
        self.intervals_ = fit_intervals(
            problem.bits[fitted.rows], predicted, actual, non_negative, plan, problem.seed
        )
