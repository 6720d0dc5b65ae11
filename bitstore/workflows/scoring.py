"""Test scores, gathered fold by fold so that no fold's predictions need be kept."""

from typing import Any

import numpy as np
from scipy.stats import rankdata

from bitstore.matrix import BitMatrix


def _area(positive: np.ndarray, scores: np.ndarray) -> float:
    """The AUC, from the ranks. `roc_auc_score` spends 3 ms on its checks, for every class and fold."""
    n_positive = int(positive.sum())
    return (rankdata(scores)[positive].mean() - (n_positive + 1) / 2) / (len(scores) - n_positive)


class ClassScores:
    """Error and balanced accuracy over all test rows; AUC as the mean over folds and classes."""

    def __init__(self, labels: np.ndarray) -> None:
        self.code_of = {label: code for code, label in enumerate(labels.tolist())}
        self.seen, self.right = np.zeros((2, len(labels)))
        self.areas: list[float] = []

    def add_guess(self, train: np.ndarray, test: np.ndarray) -> None:
        """The largest class of the training rows."""
        self._add(test, np.bincount(train).argmax())
        self.areas += [0.5] * bool(np.ptp(test))

    def add(self, model: Any, X: BitMatrix, test: np.ndarray) -> None:
        codes = np.array([self.code_of[label] for label in model.classes_.tolist()])
        rank = getattr(model, "predict_proba", None) or getattr(model, "decision_function", None)
        if rank is None:
            self._add(test, codes[np.searchsorted(model.classes_, model.predict(X))])
            return
        scores = rank(X)
        scores = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
        self._add(test, codes[scores.argmax(axis=1)])
        areas = [
            _area(test == code, column)
            for code, column in zip(codes, scores.T, strict=True)
            if 0 < (test == code).sum() < len(test)
        ]
        self.areas += [float(np.mean(areas))] if areas else []

    def _add(self, test: np.ndarray, predicted: Any) -> None:
        self.seen += np.bincount(test, minlength=len(self.seen))
        self.right += np.bincount(test[test == predicted], minlength=len(self.seen))

    def result(self) -> dict[str, float | None]:
        present = self.seen > 0
        return {
            "error": float((self.seen - self.right).sum() / self.seen.sum()),
            "balanced_accuracy": float(np.mean(self.right[present] / self.seen[present])),
            "auc": float(np.mean(self.areas)) if self.areas else None,
        }


class NumberScores:
    """RMSE and R² over all test rows."""

    def __init__(self) -> None:
        self.folds: list[tuple[int, float, float, float]] = []

    def add_guess(self, train: np.ndarray, test: np.ndarray) -> None:
        """The mean of the training rows."""
        self._add(test, train.mean())

    def add(self, model: Any, X: BitMatrix, test: np.ndarray) -> None:
        self._add(test, model.predict(X))

    def _add(self, test: np.ndarray, predicted: Any) -> None:
        self.folds.append((len(test), np.square(test - predicted).mean(), test.mean(), test.var()))

    def result(self) -> dict[str, float | None]:
        sizes, errors, means, variances = np.array(self.folds).T
        error = np.average(errors, weights=sizes)
        variance = np.average(variances + np.square(means - np.average(means, weights=sizes)), weights=sizes)
        return {"rmse": float(error**0.5), "r2": float(1 - error / variance) if variance else None}
