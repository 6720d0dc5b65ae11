"""The scores of predictions against the truth. Each follows the definition in scikit-learn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from bitstore.matrix import BitMatrix
from bitstore.model.fitted import Model
from bitstore.runtime import Plan

Scores = dict[str, Any]

_EPSILON = np.finfo(np.float64).eps
_METRIC_BYTES = 160  # what the metrics take for a row while they sort and count


def outcome_bytes(n_classes: int) -> int:
    """The memory for each scored row: its outcome, twice while batches are joined, and the metrics'."""
    return _METRIC_BYTES + 16 * n_classes


@dataclass(frozen=True)
class Outcomes:
    """What a model said of some rows, beside the truth. Classes are indices into one list of labels."""

    truth: np.ndarray
    predicted: np.ndarray
    weights: np.ndarray | None = None
    class_scores: np.ndarray | None = None
    """(rows, classes): the probabilities, or else the decision function."""
    likelihoods: np.ndarray | None = None
    """The probability of each row's true class, if the model gives probabilities."""
    folds: np.ndarray | None = None
    deviances: np.ndarray | None = None
    """Each row's Tweedie deviance, if that is asked for. NaN where it is not defined."""

    def __len__(self) -> int:
        return len(self.truth)

    def __getitem__(self, rows: Any) -> "Outcomes":
        columns = (getattr(self, field.name) for field in fields(self))
        return Outcomes(*(None if column is None else column[rows] for column in columns))  # type: ignore[arg-type]

    @staticmethod
    def join(parts: Sequence["Outcomes"]) -> "Outcomes":
        """A field that some part lacks is dropped."""
        columns = ([getattr(part, field.name) for part in parts] for field in fields(Outcomes))
        return Outcomes(*(None if any(a is None for a in each) else np.concatenate(each) for each in columns))  # type: ignore[arg-type]


def outcomes_of(model: Model, X: BitMatrix, truth: np.ndarray, labels: Sequence[Any], plan: Plan) -> Outcomes:
    """`labels` is empty for regression. It may hold classes that the model never saw."""
    if not labels:
        return Outcomes(truth, model.predict(X, plan))
    code_of = {label: code for code, label in enumerate(labels)}
    codes = np.array([code_of[label] for label in model.labels], np.int32)
    if model.output == "class":
        return Outcomes(truth, codes[model.codes(X, plan)])
    own, are_probabilities = model.outputs(X, plan), model.output == "probability"
    scores = np.full((len(X), len(labels)), 0.0 if are_probabilities else -1e300)
    scores[:, codes] = own
    likelihoods = scores[np.arange(len(X)), truth] if are_probabilities else None
    return Outcomes(truth, codes[model.decide(own)], None, scores, likelihoods)


def guessed(guess: float | np.ndarray, truth: np.ndarray) -> Outcomes:
    """The trivial guess for every row: a mean, or the classes' shares and so the largest class."""
    if not isinstance(guess, np.ndarray):
        return Outcomes(truth, np.full(len(truth), guess))
    return Outcomes(truth, np.full(len(truth), guess.argmax(), np.int32), likelihoods=guess[truth])


def with_deviances(outcomes: Outcomes, power: float | None) -> Outcomes:
    """Under a power from 1, the Poisson loss, to 2, the gamma loss."""
    if power is None:
        return outcomes
    y, mean = outcomes.truth, outcomes.predicted.astype(np.float64)
    with np.errstate(all="ignore"):
        if power == 1:
            half = y * np.log(np.where(y > 0, y / mean, 1)) - y + mean
        elif power == 2:
            half = np.log(mean / y) + y / mean - 1
        else:
            a, b = 1 - power, 2 - power
            half = y**b / (a * b) - y * mean**a / a + mean**b / b
    return replace(outcomes, deviances=np.where((y >= 0) & (mean > 0) & np.isfinite(half), 2 * half, np.nan))


def scores_of(outcomes: Outcomes, n_classes: int, positive: int | None, trivial: bool = False) -> Scores:
    """F1 and PR-AUC are those of the `positive` class, or else the mean over the classes.

    A `trivial` guess ranks all rows alike.
    """
    scores = _class_scores(outcomes, n_classes, positive, trivial) if n_classes else _number_scores(outcomes)
    return {name: None if value is None else float(value) for name, value in scores.items()}


def row_losses(outcomes: Outcomes, has_classes: bool) -> dict[str, np.ndarray]:
    """Each row's loss under the scores by which models can be compared, the most telling first.

    Those of the RMSE are the squared errors.
    """
    if not has_classes:
        squares = {"rmse": (outcomes.truth - outcomes.predicted) ** 2}
        if outcomes.deviances is None or np.isnan(outcomes.deviances).any():
            return squares
        return {"deviance": outcomes.deviances, **squares}
    errors = {"error": outcomes.truth != outcomes.predicted}
    if outcomes.likelihoods is None:
        return errors
    return {"log_loss": -np.log(np.clip(outcomes.likelihoods, _EPSILON, 1 - _EPSILON)), **errors}


def _number_scores(outcomes: Outcomes) -> Scores:
    truth, weights = outcomes.truth, outcomes.weights
    errors = truth - outcomes.predicted
    squared_error = np.average(errors**2, weights=weights)
    variance = np.average((truth - np.average(truth, weights=weights)) ** 2, weights=weights)
    scores = {
        "rmse": np.sqrt(squared_error),
        "r2": 1 - squared_error / variance if np.ptp(truth) and variance else None,
        "mae": np.average(np.abs(errors), weights=weights),
    }
    if outcomes.deviances is not None:
        deviance = np.average(outcomes.deviances, weights=weights)
        scores["deviance"] = None if np.isnan(deviance) else deviance
    return scores


def _class_scores(outcomes: Outcomes, n_classes: int, positive: int | None, trivial: bool) -> Scores:
    truth, predicted, weights = outcomes.truth, outcomes.predicted, outcomes.weights
    hits = np.bincount(truth, (truth == predicted) * (1 if weights is None else weights), n_classes)
    support, flagged = (np.bincount(codes, weights, n_classes) for codes in (truth, predicted))
    present, occurs = support > 0, support + flagged > 0
    f1s = 2 * hits / np.where(occurs, support + flagged, 1)
    scores = {
        "error": None,
        "balanced_accuracy": (hits[present] / support[present]).mean(),
        "auc": None,
        "log_loss": None,
        "f1": f1s[occurs].mean() if positive is None else f1s[positive],
        "pr_auc": None,
    }
    scores |= {name: np.average(each, weights=weights) for name, each in row_losses(outcomes, True).items()}
    ranked = np.flatnonzero(present) if positive is None else np.array([positive])
    if present.sum() < 2 or not present[ranked].all():
        return scores
    if trivial:
        return scores | {"auc": 0.5, "pr_auc": support[ranked].mean() / support.sum()}
    if outcomes.class_scores is not None:
        # Each fold has a model of its own, and their scores need not be on one scale.
        folds = (
            [outcomes]
            if outcomes.folds is None
            else (outcomes[outcomes.folds == f] for f in np.unique(outcomes.folds))
        )
        areas = [area for fold in folds if (area := _mean_area(_roc_auc, fold, ranked)) is not None]
        scores["auc"] = np.mean(areas) if areas else None
        scores["pr_auc"] = _mean_area(_average_precision, outcomes, ranked)
    return scores


def _mean_area(metric: Callable[..., float], outcomes: Outcomes, classes: np.ndarray) -> float | None:
    """The mean over those of the classes that are present, each against the rest."""
    areas = [
        metric(*counts_above(outcomes, code)[1:])
        for code in classes
        if (members := outcomes.truth == code).any() and not members.all()
    ]
    return float(np.mean(areas)) if areas else None


def counts_above(outcomes: Outcomes, code: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A class's distinct scores, descending, and the weight of its rows and of other rows that reach each."""
    assert outcomes.class_scores is not None
    order = np.argsort(outcomes.class_scores[:, code])[::-1]
    scores, members = outcomes.class_scores[order, code], outcomes.truth[order] == code
    weights = 1.0 if outcomes.weights is None else outcomes.weights[order]
    ends = np.flatnonzero(np.append(scores[1:] != scores[:-1], True))
    return scores[ends], (weights * members).cumsum()[ends], (weights * ~members).cumsum()[ends]


def _roc_auc(hits: np.ndarray, false_alarms: np.ndarray) -> float:
    return np.trapezoid(np.append(0, hits / hits[-1]), np.append(0, false_alarms / false_alarms[-1]))


def _average_precision(hits: np.ndarray, false_alarms: np.ndarray) -> float:
    return (np.diff(hits, prepend=0) * hits / (hits + false_alarms)).sum() / hits[-1]


def silhouette(distances: np.ndarray, labels: np.ndarray) -> float:
    """The mean silhouette of rows in two clusters or more, from the distances between all of them."""
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    totals = distances @ (labels[:, None] == np.arange(len(sizes))).astype(distances.dtype)
    own, n_others = (np.arange(len(labels)), labels), sizes[labels] - 1
    inside, means = totals[own] / np.maximum(n_others, 1), totals / sizes
    means[own] = np.inf
    outside = means.min(axis=1)
    larger = np.maximum(inside, outside)
    return float(np.mean((outside - inside) * (n_others > 0) / np.where(larger > 0, larger, 1)))


def agreement(classes: np.ndarray, clusters: np.ndarray) -> Scores:
    """The purity is the share of the rows that are of their cluster's most common class."""
    width = np.int64(classes.max()) + 1
    cells, counts = np.unique(clusters * width + classes, return_counts=True)
    np.maximum.at(largest := np.zeros(clusters.max() + 1, np.int64), cells // width, counts)
    # The ordered pairs of rows that share both, a class, a cluster or anything, as Python's exact integers.
    both, by_class, by_cluster, total = (
        sum(size * (size - 1) for size in sizes.tolist())
        for sizes in (counts, np.bincount(classes), np.bincount(clusters), np.array([len(classes)]))
    )
    chance = 2 * by_class * by_cluster
    most = total * (by_class + by_cluster) - chance
    return {
        "adjusted_rand_index": (2 * total * both - chance) / most if most else 1.0,
        "purity": float(largest.sum() / len(classes)),
    }
