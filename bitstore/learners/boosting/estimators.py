"""`BoostClassifier` and `BoostRegressor`."""

import math
import os
import time
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.learners.base import BitLearner, IntervalRegressor, ProbabilisticClassifier
from bitstore.learners.boosting.checkpoint import hold
from bitstore.learners.boosting.gradient_boosting import Boosted, boost, paged
from bitstore.learners.boosting.intervals import fit_intervals
from bitstore.learners.boosting.losses import (
    LogLoss,
    Loss,
    power_mean,
    regression_loss,
)
from bitstore.learners.boosting.sampling import features_if_wide
from bitstore.learners.boosting.settings import Settings
from bitstore.learners.copies import merge_copies
from bitstore.learners.random_layer import seed_from
from bitstore.learners.settings import check_positive
from bitstore.learners.training_data import TrainingData
from bitstore.model.trees import BoostedTrees, TreeEnsemble
from bitstore.runtime import Memory, Plan

FEWEST_TO_HOLD_OUT = 50
TREES_WITHOUT_STOPPING = 256


@dataclass(eq=False, repr=False, kw_only=True)
class _Boost(BitLearner):
    learning_rate: float | None = Settings.learning_rate
    max_iter: int | None = Settings.max_iter
    max_leaf_nodes: int | None = Settings.max_leaf_nodes
    max_depth: int | None = Settings.max_depth
    min_samples_leaf: int = Settings.min_samples_leaf
    l2_regularization: float | None = Settings.l2_regularization
    subsample: float | None = Settings.subsample
    early_stopping: bool = True
    validation_fraction: float | None = None
    n_iter_no_change: int | None = Settings.n_iter_no_change
    tol: float = Settings.tol
    time_limit: float | None = None
    checkpoint: str | os.PathLike[str] | None = None
    random_state: Any = 0
    memory: Memory = None
    predictor_: BoostedTrees = field(init=False)

    @property
    def trees_(self) -> TreeEnsemble:
        return self.predictor_.trees

    @property
    def n_iter_(self) -> int:
        return len(self.trees_)

    def _held_out(self, data: TrainingData, seed: int) -> np.ndarray | None:
        share, splitter = self.validation_fraction, data.splitter
        if share is not None and check_positive("validation_fraction", share) >= 1:
            raise BitstoreError(f"validation_fraction must be below 1, not {share!r}.")
        if self.early_stopping not in (True, False, "auto"):
            raise BitstoreError(f"early_stopping must be True or False, not {self.early_stopping!r}.")
        if not self.early_stopping or len(data) < FEWEST_TO_HOLD_OUT:
            return None
        share = share or float(np.clip(25_000 / len(data), 0.05, 0.1))
        if splitter.chance_suffices:
            return np.random.default_rng(seed).integers(len(data), size=math.ceil(share * len(data)))
        return np.flatnonzero(splitter.holdout(share, seed))

    def _boost(self, data: TrainingData, loss: Loss, plan: Plan) -> Boosted:
        began, limit = time.monotonic(), math.inf
        if self.time_limit is not None:
            limit = float(check_positive("time_limit", self.time_limit))
        given = {
            name: getattr(self, name)
            for name in self.get_params().keys() & {f.name for f in fields(Settings)}
        }
        settings = Settings(**given, seed=seed_from(self.random_state))
        held_out = self._held_out(data, settings.seed)
        if held_out is None:
            settings = replace(settings, max_iter=settings.max_iter or TREES_WITHOUT_STOPPING)
        resolved = settings.resolved(len(data), loss.n_outputs)
        size = 2 * resolved.model_bytes + resolved.round_bytes(loss.n_outputs)
        plan = plan.reserve(size, "the trees", "lower max_iter or max_leaf_nodes")
        # Rows in time order hold out the latest, which are too valuable to lose. So a second fit takes all.
        refits = held_out is not None and data.splitter.times is not None
        with hold(self.checkpoint), paged(data.X, loss.n_outputs, plan) as pages:
            run = partial(
                boost,
                pages,
                data.y,
                data.weights,
                loss,
                node_features=features_if_wide(data.X),
                checkpoint=self.checkpoint,
            )
            fit = run(settings, held_out=held_out, deadline=began + limit / (1 + refits))
            trees = run(replace(settings, rates=fit.rates)).trees if refits else fit.trees
        self.predictor_ = BoostedTrees(trees, loss.link)
        return fit


@dataclass(eq=False, repr=False, kw_only=True)
class BoostClassifier(_Boost, ProbabilisticClassifier):
    """Gradient-boosted trees on packed bits, under the log loss.

    The parameters mean what they do in scikit-learn's `HistGradientBoostingClassifier`, and None is a default
    that follows the size of the table. `max_iter` counts trees, since one tree serves all the classes.
    `validation_error_` is the error on the rows that were held out to stop the boosting.

    A long fit returns its best model so far after about `time_limit` seconds, and with a `checkpoint` path
    goes on where it was interrupted.
    """

    class_weight: Any = None

    def _fit(self, data: TrainingData, plan: Plan) -> None:
        data = merge_copies(data, plan) if self.early_stopping else data
        loss = LogLoss(len(self.classes_))
        fit = self._boost(data, loss, plan)
        self.validation_error_ = None
        if len(rows := fit.held_out):
            wrong = loss.predict(fit.held_out_scores).argmax(axis=1) != data.y[rows]
            self.validation_error_ = float(np.average(wrong, weights=data.weights[rows]))


@dataclass(eq=False, repr=False, kw_only=True)
class BoostRegressor(_Boost, IntervalRegressor):
    """Gradient-boosted trees on packed bits, for a numeric target.

    The parameters are those of `BoostClassifier`, and `validation_error_` is the RMSE on the held-out rows.

    `loss` is "squared_error", "absolute_error", "huber", "quantile" or "poisson". `quantile` is the quantile
    to predict or, for the Huber loss, the share of the residuals that are squared (0.9 by default).
    """

    loss: str = "squared_error"
    quantile: float | None = None

    def _fit(self, data: TrainingData, plan: Plan) -> None:
        data = merge_copies(data, plan) if self.early_stopping else data
        loss = regression_loss(self.loss, data.y, data.weights, self.quantile)
        fit = self._boost(data, loss, plan)
        self.validation_error_ = None
        if len(rows := fit.held_out):
            predicted, actual = loss.predict(fit.held_out_scores), data.y[rows]
            self.validation_error_ = power_mean(predicted - actual, 0.0, data.weights[rows], 2)
            plan = plan.reserve(self.trees_.nbytes + data.y.nbytes, "this model")
            seed, non_negative = seed_from(self.random_state), bool(data.y.min() >= 0)
            self.intervals_ = fit_intervals(data.X[rows], predicted, actual, non_negative, plan, seed)
