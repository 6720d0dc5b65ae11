"""Decision thresholds: a classifier predicts the class with the largest ratio of probability to threshold."""

from dataclasses import replace
from typing import Any

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.learners.base import BitLearner
from bitstore.learners.copies import splits_by_originals
from bitstore.learners.training_data import TrainingData
from bitstore.messages import option
from bitstore.model.fitted import threshold_pair
from bitstore.model.predictor import decide
from bitstore.runtime import Plan, track
from bitstore.workflows.metrics import Outcomes, counts_above, outcome_bytes, scores_of
from bitstore.workflows.training_set import held_out_outcomes

METRICS = ("f1", "balanced_accuracy")
N_FOLDS = 5
# More folds are fitted only until this many rows of each class have been held out.
ENOUGH_ROWS = 500
# The best cut on few rows is partly luck, so the middle one is taken of those within this share of it.
NEARLY_BEST = 0.99


def check_optimize(metric: str, learner: BitLearner, data: TrainingData, plan: Plan) -> None:
    optimize = option("optimize")
    if metric not in METRICS:
        raise BitstoreError(f"{optimize} is {' or '.join(METRICS)}, not {metric!r}.")
    if data.classes is None:
        raise BitstoreError(f"{optimize} picks thresholds for classes, and this target is numbers.")
    if not hasattr(learner, "predict_proba"):
        raise BitstoreError(
            f"{optimize} needs a model that gives probabilities. Choose another {option('model')}."
        )
    if data.splitter.n_units < 2:
        raise BitstoreError(f"{optimize} holds rows out, so it needs at least two groups or times.")
    plan.reserve(len(data) * outcome_bytes(len(data.classes)), "picking a threshold")


def count_folds(data: TrainingData) -> int:
    """About how many folds `optimized_thresholds` fits."""
    counts = np.bincount(data.y)
    return min(N_FOLDS, -(-ENOUGH_ROWS * N_FOLDS // int(counts[counts > 0].min())))


def optimized_thresholds(
    learner: Any, data: TrainingData, metric: str, seed: int, plan: Plan
) -> tuple[np.ndarray, Outcomes]:
    """A threshold for each class, picked for the metric on held-out rows, and what it gives on those."""
    # The last folds come first, since in the order of time they have the most rows to learn from.
    splits, parts = list(splits_by_originals(data, N_FOLDS, seed, plan))[::-1][: count_folds(data)], []
    with track("Picking a threshold", len(splits)) as advance:
        for train, test in splits:
            parts.append(held_out_outcomes(learner, data[train], data[test], plan))
            advance()
    outcomes = Outcomes.join(parts)
    if data.positive is None:
        thresholds = _best_power_of_shares(outcomes, data.class_shares(), metric)
    else:
        thresholds = threshold_pair(best_threshold(outcomes, data.positive, metric), data.positive)
    return thresholds, decided(outcomes, thresholds)


def decided(outcomes: Outcomes, thresholds: np.ndarray) -> Outcomes:
    """The outcomes under these thresholds. Classes past them are those that the model never saw."""
    assert outcomes.class_scores is not None
    return replace(outcomes, predicted=decide(outcomes.class_scores[:, : len(thresholds)], thresholds))


def best_threshold(outcomes: Outcomes, positive: int, metric: str) -> float:
    """Tries a cut between each two neighbouring probabilities of the positive class."""
    levels, hits, false_alarms = (each[::-1] for each in counts_above(outcomes, positive))
    if len(levels) < 2 or not hits[0] or not false_alarms[0]:
        return 0.5
    if metric == "f1":
        values = 2 * hits / (hits + false_alarms + hits[0])
    else:
        values = hits / hits[0] - false_alarms / false_alarms[0]
    near = np.flatnonzero(values >= values.max() - (1 - NEARLY_BEST) * abs(values.max()))
    chosen = near[len(near) // 2]
    return float(levels[chosen] + (levels[chosen - 1] if chosen else 0)) / 2


def _best_power_of_shares(outcomes: Outcomes, shares: np.ndarray, metric: str) -> np.ndarray:
    """One number is fitted, since a threshold of its own for each of many classes would fit noise."""
    candidates = [np.maximum(shares, 1e-12) ** power for power in np.linspace(0, 1.5, 16)]

    def value(thresholds: np.ndarray) -> float:
        chosen = Outcomes(outcomes.truth, decided(outcomes, thresholds).predicted, outcomes.weights)
        return scores_of(chosen, len(shares), None)[metric]

    best = max(candidates, key=value)
    return best / best.sum()
