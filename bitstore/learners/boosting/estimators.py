"""`BoostClassifier` and `BoostRegressor`."""

import math
import os
import time
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import numpy as np

from bitstore.io.arrays import collect, row_blocks
from bitstore.learners.base import BitLearner, IntervalRegressor, ProbabilisticClassifier
from bitstore.learners.boosting.checkpoint import hold
from bitstore.learners.boosting.gradient_boosting import Boosted, boost, paged
from bitstore.learners.boosting.grower import features_if_wide
from bitstore.learners.boosting.intervals import fit_intervals
from bitstore.learners.boosting.losses import (
    REGRESSION_LOSSES,
    LogLoss,
    Loss,
    PinballLoss,
    power_mean,
    regression_loss,
    tweedie_power,
)
from bitstore.learners.boosting.settings import BoostParameters, Settings
from bitstore.learners.boosting.stand_in import with_stand_in
from bitstore.learners.boosting.starts import Candidate, candidates_in_time
from bitstore.learners.copies import merge_copies
from bitstore.learners.offsets import less_offset, with_offset
from bitstore.learners.random_layer import seed_from
from bitstore.learners.start import DatedNodes, Sample
from bitstore.learners.training_data import TrainingData
from bitstore.messages import parameter
from bitstore.model.trees import BoostedTrees, TreeEnsemble
from bitstore.ranges import OneOf, Positive
from bitstore.runtime import Memory, Plan, on_cluster

FEWEST_TO_HOLD_OUT = 50
SAMPLED_ROWS = 2**14
FEWEST_IN_TAIL = 20

TimeLimit = Annotated[float | None, Positive()]
TweediePower = Annotated[float | None, Positive(least=1, most=2)]


def _with_true_share(fit: Boosted, loss: PinballLoss, data: TrainingData) -> Boosted:
    """Trees lean toward their own rows, so a quantile is shifted until it holds on the held-out ones."""
    if len(rows := fit.held_out) * min(loss.quantile, 1 - loss.quantile) < FEWEST_IN_TAIL:
        return fit
    shift = loss.baseline(loss.targets(data.y[rows]) - fit.held_out_scores[:, 0], data.weights[rows])
    trees = replace(fit.trees, baseline=fit.trees.baseline + shift)
    return replace(fit, trees=trees, held_out_scores=fit.held_out_scores + shift)


@dataclass(eq=False, repr=False, kw_only=True)
class _Boost(BoostParameters, BitLearner):
    early_stopping: Annotated[bool, OneOf(True, False, "auto")] = True
    validation_fraction: Annotated[float | None, Positive(below=1)] = None
    monotonic_cst: Any = None
    offset: str | None = None
    time_limit: TimeLimit = None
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

    def _fit(self, data: TrainingData, plan: Plan) -> None:
        began, seconds, seed = time.monotonic(), self.time_limit or math.inf, seed_from(self.random_state)
        real = merge_copies(data, plan) if self.early_stopping else data
        data = less_offset(real, self.offset_)
        loss, held_out = self._loss(data), self._held_out(data, seed)
        settings = Settings.of(self, len(data), loss.n_outputs, validates=held_out is not None)
        way_out = f"lower {parameter('max_iter')} or {parameter('max_leaf_nodes')}"
        rest = plan.reserve(2 * settings.model_bytes + settings.round_bytes, "the trees", way_out)
        # Rows in time order hold out the latest, which are too valuable to lose. So a second fit takes all.
        refits = held_out is not None and data.splitter.times is not None
        sample, candidates = None, [Candidate(loss)]
        trial_nodes = final_nodes = None
        if refits and held_out is not None:
            size = Sample.nbytes(data, Sample.size(data, SAMPLED_ROWS)) + 36 * data.n_held
            sample = Sample.of(data, SAMPLED_ROWS, rest := rest.reserve(size, "the linear start"))
            dated = DatedNodes.of(data, sample)
            trial_nodes = dated.allowed(trained=~held_out)
            final_nodes = dated.allowed(trained=np.broadcast_to(True, len(data)))
            if sample and loss.n_outputs == 1 and data.offsets is None:
                candidates = candidates_in_time(sample, loss, held_out, seed, rest)
        with hold(self.checkpoint), paged(data.X, loss.n_outputs, rest) as pages:

            def run(candidate: Candidate, stretch: int | None, **options: Any) -> Boosted:
                return boost(
                    pages,
                    data.y,
                    data.weights,
                    candidate.loss,
                    self,
                    seed=seed,
                    start=candidate.start_before(stretch),
                    offsets=data.offsets,
                    node_features=features_if_wide(data.X),
                    directions=data.directions,
                    checkpoint=self.checkpoint,
                    **options,
                )

            each = seconds / (len(candidates) + refits)
            trials = [
                (own, run(own, 0, held_out=held_out, node_weights=trial_nodes, deadline=began + turn * each))
                for turn, own in enumerate(candidates, 1)
            ]
            if len(trials) > 1:
                trials.sort(key=lambda trial: trial[0].error(trial[1], data))
            best, fit = trials[0]
            if isinstance(loss, PinballLoss) and not refits:
                fit = _with_true_share(fit, loss, data)
            trees = run(best, None, rates=fit.rates, node_weights=final_nodes).trees if refits else fit.trees
        start = with_stand_in(best.start.linear, data, rest, seed) if best.start else None
        self.predictor_ = BoostedTrees(trees, best.loss.link, start)
        self.validation_error_ = None
        if held_out is not None and len(fit.held_out):
            self._validate(
                real, held_out, fit.held_out, best.loss.predict(fit.held_out_scores), sample, seed, plan
            )

    def _held_out(self, data: TrainingData, seed: int) -> np.ndarray | None:
        """A mask."""
        if not self.early_stopping or len(data) < FEWEST_TO_HOLD_OUT:
            return None
        if data.splitter.times is not None and self.validation_fraction is None:
            return data.splitter.stretches(seed) == 0
        share = self.validation_fraction or float(np.clip(25_000 / len(data), 0.05, 0.1))
        if data.splitter.chance_suffices:
            rng = np.random.default_rng(seed)
            return collect(rng.random(rows.stop - rows.start) < share for rows in row_blocks(len(data)))
        return data.splitter.holdout(share, seed)

    def _streams(self) -> bool:
        return not on_cluster()  # whose workers are sent the whole arrays

    def _loss(self, data: TrainingData) -> Loss:
        raise NotImplementedError

    def _validate(
        self,
        data: TrainingData,
        held_out: np.ndarray,
        rows: np.ndarray,
        predicted: np.ndarray,
        sample: Sample | None,
        seed: int,
        plan: Plan,
    ) -> None:
        """Set what follows from the predictions for some `rows` of the mask `held_out`."""
        raise NotImplementedError


@dataclass(eq=False, repr=False, kw_only=True)
class BoostClassifier(_Boost, ProbabilisticClassifier):
    """Gradient-boosted trees on packed bits, under the log loss.

    The parameters mean what they do in scikit-learn's `HistGradientBoostingClassifier`, and None is a default
    that follows the size of the table. `max_iter` counts trees, since one tree serves all the classes.
    `validation_error_` is the error on the rows that were held out to stop the boosting.

    `monotonic_cst` maps columns to 1 or -1: the prediction, or the probability of the second of two classes,
    then never falls, or never rises, as that column rises. It may also list 1, 0 or -1 for each column.
    `offset` names a column that is added to the raw score, and that the trees do not read.

    A long fit returns its best model so far after about `time_limit` seconds, and with a `checkpoint` path
    goes on where it was interrupted.
    """

    class_weight: Any = None

    def _loss(self, data: TrainingData) -> Loss:
        return LogLoss(len(self.classes_))

    def _validate(
        self,
        data: TrainingData,
        held_out: np.ndarray,
        rows: np.ndarray,
        predicted: np.ndarray,
        sample: Sample | None,
        seed: int,
        plan: Plan,
    ) -> None:
        wrong = predicted.argmax(axis=1) != data.y[rows]
        self.validation_error_ = float(np.average(wrong, weights=data.weights[rows]))


@dataclass(eq=False, repr=False, kw_only=True)
class BoostRegressor(_Boost, IntervalRegressor):
    """Gradient-boosted trees on packed bits, for a numeric target.

    The parameters are those of `BoostClassifier`, and `validation_error_` is the RMSE on the held-out rows.

    `loss` is "squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma" or "tweedie".
    `quantile` is the quantile to predict or, for the Huber loss, the share of the residuals that are squared
    (0.9 by default). `power` is that of the Tweedie loss, from 1 to 2 (1.5 by default).
    """

    loss: Annotated[str, OneOf(*REGRESSION_LOSSES)] = "squared_error"
    quantile: Annotated[float | None, Positive(below=1)] = None
    power: TweediePower = None

    def _tweedie_power(self) -> float | None:
        return tweedie_power(self.loss, self.power)

    def _loss(self, data: TrainingData) -> Loss:
        return regression_loss(self.loss, data.y, data.weights, self.quantile, self.power)

    def _validate(
        self,
        data: TrainingData,
        held_out: np.ndarray,
        rows: np.ndarray,
        predicted: np.ndarray,
        sample: Sample | None,
        seed: int,
        plan: Plan,
    ) -> None:
        residuals, data, predicted = with_offset(data, rows, predicted, self.offset_)
        self.validation_error_ = power_mean(residuals, 0.0, data.weights[rows], 2)
        plan = plan.reserve(self.trees_.nbytes + 8 * data.n_held, "this model")
        stretches = None
        if data.splitter.times is None:
            sample = Sample.of(data, SAMPLED_ROWS // 4, plan)  # for the ranges of the columns
        else:
            stretches = ~held_out * np.uint8(1)
        self.intervals_ = fit_intervals(data, rows, predicted, sample, stretches, plan, seed)
