"""Decision thresholds: a classifier predicts the class with the largest ratio of probability to threshold."""

import copy
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from sklearn.metrics import f1_score, recall_score

from bitstore.errors import BitstoreError
from bitstore.learners.copies import splits_by_originals
from bitstore.learners.training_data import TrainingData
from bitstore.runtime import Plan, track
from bitstore.workflows.metrics import Outcomes, outcome_bytes, rarer_class
from bitstore.workflows.scores.folds import held_out_outcomes

METRICS = ("f1", "balanced_accuracy")
N_FOLDS = 5
# More folds are fitted only until this many rows of each class have been held out.
ENOUGH_ROWS = 500
# The best cut on few rows is partly luck, so the middle one is taken of those within this share of it.
NEARLY_BEST = 0.99
_TINY = 1e-300


def positive_class(model: Any) -> int | None:
    """The index of the rarer of two classes. A model that did not count its rows gives the second."""
    if len(getattr(model, "classes_", ())) != 2:
        return None
    return 1 if model.class_counts_ is None else rarer_class(model.class_counts_)


def _thresholds(threshold: float, positive: int) -> np.ndarray:
    # A hair lower, so that a probability right on the threshold counts as reaching it.
    pair = np.maximum([1 - threshold, threshold * (1 - 1e-12)], _TINY)
    return pair if positive else pair[::-1].copy()


def with_threshold(model: Any, threshold: float | None) -> Any:
    """A copy of the model that predicts its rarer class from this probability on."""
    if threshold is None:
        return model
    if not isinstance(threshold, Real) or not 0 < threshold < 1:
        raise BitstoreError(f"--threshold is a probability between 0 and 1, not {threshold!r}.")
    if (positive := positive_class(model)) is None or not hasattr(model, "predict_proba"):
        raise BitstoreError(
            "--threshold needs a model that gives probabilities for two classes. For more classes, train "
            "with --optimize."
        )
    model = copy.copy(model)
    model.thresholds_ = _thresholds(threshold, positive)
    return model


def check_optimize(metric: str, learner: Any, data: TrainingData, plan: Plan) -> None:
    if metric not in METRICS:
        raise BitstoreError(f"--optimize is {' or '.join(METRICS)}, not {metric!r}.")
    if data.classes is None:
        raise BitstoreError("--optimize picks thresholds for classes, and this target is numbers.")
    if not hasattr(learner, "predict_proba"):
        raise BitstoreError("--optimize needs a model that gives probabilities. Choose another --model.")
    if data.splitter.n_units < 2:
        raise BitstoreError("--optimize holds rows out, so it needs at least two groups or times.")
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
    outcomes, shares = Outcomes.join(parts), data.class_shares()
    if len(shares) > 2:
        thresholds = _best_power_of_shares(outcomes, shares, metric)
    else:
        thresholds = _thresholds(best_threshold(outcomes, rarer_class(shares), metric), rarer_class(shares))
    return thresholds, decided(outcomes, thresholds)


def decided(outcomes: Outcomes, thresholds: np.ndarray) -> Outcomes:
    """The outcomes under these thresholds. Classes past them are those that the model never saw."""
    assert outcomes.class_scores is not None
    return replace(
        outcomes, predicted=(outcomes.class_scores[:, : len(thresholds)] / thresholds).argmax(axis=1)
    )


def best_threshold(outcomes: Outcomes, positive: int, metric: str) -> float:
    """Tries a cut between each two neighbouring probabilities of the positive class."""
    assert outcomes.class_scores is not None
    weights = np.ones(len(outcomes)) if outcomes.weights is None else outcomes.weights
    levels, places = np.unique(outcomes.class_scores[:, positive], return_inverse=True)
    is_positive = outcomes.truth == positive
    if len(levels) < 2 or is_positive.all() or not is_positive.any():
        return 0.5
    hits, false_alarms = (
        np.bincount(places, weights * side, len(levels))[::-1].cumsum()[::-1]
        for side in (is_positive, ~is_positive)
    )
    if metric == "f1":
        values = 2 * hits / (hits + false_alarms + hits[0])
    else:
        values = hits / hits[0] - false_alarms / false_alarms[0]
    near = np.flatnonzero(values >= values.max() - (1 - NEARLY_BEST) * abs(values.max()))
    chosen = near[len(near) // 2]
    return float(levels[chosen] + (levels[chosen - 1] if chosen else 0)) / 2


def _best_power_of_shares(outcomes: Outcomes, shares: np.ndarray, metric: str) -> np.ndarray:
    """One number is fitted, since a threshold of its own for each of many classes would fit noise."""
    truth, weights = outcomes.truth, outcomes.weights
    candidates = [np.maximum(shares, 1e-12) ** power for power in np.linspace(0, 1.5, 16)]

    def value(thresholds: np.ndarray) -> float:
        predicted = decided(outcomes, thresholds).predicted
        if metric == "f1":
            return f1_score(truth, predicted, average="macro", sample_weight=weights, zero_division=0.0)
        return recall_score(truth, predicted, labels=np.unique(truth), average="macro", sample_weight=weights)

    best = max(candidates, key=value)
    return best / best.sum()
