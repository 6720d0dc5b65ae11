"""The scores of predictions against the truth, by scikit-learn's metrics."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from sklearn import config_context, metrics

from bitstore.matrix import BitMatrix

Scores = dict[str, Any]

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


def class_scores_of(model: Any, X: BitMatrix) -> np.ndarray | None:
    """(rows, classes): the model's probabilities, or else its decision function, if it has either."""
    if hasattr(model, "predict_proba"):
        return model.predict_proba(X)
    if not hasattr(model, "decision_function"):
        return None
    scores = model.decision_function(X)
    return np.column_stack([-scores, scores]) if scores.ndim == 1 else scores


def outcomes_of(model: Any, X: BitMatrix, truth: np.ndarray, labels: Sequence[Any]) -> Outcomes:
    """`labels` is empty for regression. It may hold classes that the model never saw."""
    if not labels:
        return Outcomes(truth, model.predict(X))
    code_of = {label: code for code, label in enumerate(labels)}
    codes = np.array([code_of[label] for label in model.classes_.tolist()], np.int32)
    if (own := class_scores_of(model, X)) is None:
        return Outcomes(truth, codes[np.searchsorted(model.classes_, model.predict(X))])
    are_probabilities = hasattr(model, "predict_proba")
    scores = np.full((len(X), len(labels)), 0.0 if are_probabilities else -1e300)
    scores[:, codes] = own
    predicted = codes[(own if model.thresholds_ is None else own / model.thresholds_).argmax(axis=1)]
    likelihoods = scores[np.arange(len(X)), truth] if are_probabilities else None
    return Outcomes(truth, predicted, None, scores, likelihoods)


def guessed(guess: float | np.ndarray, truth: np.ndarray) -> Outcomes:
    """The trivial guess for every row: a mean, or the classes' shares and so the largest class."""
    if not isinstance(guess, np.ndarray):
        return Outcomes(truth, np.full(len(truth), guess))
    return Outcomes(truth, np.full(len(truth), guess.argmax(), np.int32), likelihoods=guess[truth])


def rarer_class(counts: np.ndarray) -> int:
    """The rarer of two classes, to which thresholds, F1 and PR-AUC refer. A tie goes to the second."""
    return int(counts[1] <= counts[0])


def scores_of(outcomes: Outcomes, n_classes: int, positive: int | None, trivial: bool = False) -> Scores:
    """F1 and PR-AUC are those of the `positive` class, or else the mean over the classes.

    A `trivial` guess ranks all rows alike.
    """
    with config_context(assume_finite=True, skip_parameter_validation=True):
        scores = (
            _class_scores(outcomes, n_classes, positive, trivial) if n_classes else _number_scores(outcomes)
        )
    return {name: None if value is None else float(value) for name, value in scores.items()}


def _number_scores(outcomes: Outcomes) -> Scores:
    pair, weights = (outcomes.truth, outcomes.predicted), outcomes.weights
    return {
        "rmse": metrics.root_mean_squared_error(*pair, sample_weight=weights),
        "r2": metrics.r2_score(*pair, sample_weight=weights) if np.ptp(outcomes.truth) else None,
        "mae": metrics.mean_absolute_error(*pair, sample_weight=weights),
    }


def _class_scores(outcomes: Outcomes, n_classes: int, positive: int | None, trivial: bool) -> Scores:
    truth, predicted, weights = outcomes.truth, outcomes.predicted, outcomes.weights
    _, recalls, f1s, support = metrics.precision_recall_fscore_support(
        truth, predicted, labels=np.arange(n_classes), sample_weight=weights, zero_division=0.0
    )
    present = support > 0
    met = present | (np.bincount(predicted, minlength=n_classes) > 0)
    scores = {
        "error": np.average(truth != predicted, weights=weights),
        "balanced_accuracy": recalls[present].mean(),
        "auc": None,
        "log_loss": None,
        "f1": f1s[met].mean() if positive is None else f1s[positive],
        "pr_auc": None,
    }
    if outcomes.likelihoods is not None:
        # Only the true class's probability counts, and this spares a table of rows × classes.
        likelihoods, ones = np.clip(outcomes.likelihoods, 0, 1), np.ones(len(truth), np.int8)
        scores["log_loss"] = metrics.log_loss(ones, likelihoods, sample_weight=weights, labels=[0, 1])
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
        areas = [
            area for fold in folds if (area := _mean_area(metrics.roc_auc_score, fold, ranked)) is not None
        ]
        scores["auc"] = np.mean(areas) if areas else None
        scores["pr_auc"] = _mean_area(metrics.average_precision_score, outcomes, ranked)
    return scores


def _mean_area(metric: Callable[..., float], outcomes: Outcomes, classes: np.ndarray) -> float | None:
    """The mean over those of the classes that are present, each against the rest."""
    assert outcomes.class_scores is not None
    areas = [
        metric(members, outcomes.class_scores[:, code], sample_weight=outcomes.weights)
        for code in classes
        if (members := outcomes.truth == code).any() and not members.all()
    ]
    return float(np.mean(areas)) if areas else None
