"""The linear estimators. With more than two classes, each stands against the rest, as in liblinear."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import log_expit, log_softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning

from bitstore.errors import BitstoreError
from bitstore.learners.base import BitLearner
from bitstore.learners.linear.fitting import Search, fit_linear
from bitstore.learners.linear.problem import Logistic, Loss, Problem, Squared, SquaredHinge
from bitstore.learners.passes import from_scores
from bitstore.learners.random_layer import seed_from
from bitstore.learners.settings import check_count, check_positive
from bitstore.matrix import BitMatrix
from bitstore.runtime import Memory, Plan

GRID = np.logspace(-1, 3, 9)
"""The candidates for C times the number of nodes: products of rows grow in step with the nodes."""


@dataclass(eq=False, repr=False, kw_only=True)
class _Linear(BitLearner):
    _loss: ClassVar[Loss]
    fit_intercept: bool = True
    tol: float = 1e-7
    max_iter: int = 1000
    cv: int = 5
    cv_rows: int = 4096
    random_state: Any = 0
    memory: Memory = None

    def _solve(self, X: BitMatrix, problem: Problem, given: np.ndarray | None) -> tuple[np.ndarray, int]:
        """Fit, and return the candidates for C with the index of the best."""
        check_positive("tol", self.tol)
        for name, least in (("max_iter", 1), ("cv", 2), ("cv_rows", 2)):
            check_count(name, getattr(self, name), least)
        # The logistic loss bends an eighth as much as the squares, or less.
        scale = (10 if isinstance(self._loss, Logistic) else 1) / (X.n_nodes * problem.weights.mean())
        values = GRID * scale if given is None else np.unique(given)
        if not 1e-15 * scale <= values[0] <= values[-1] <= 1e18 * scale:
            raise BitstoreError(
                f"C (for a ridge, 1 / (2·alpha)) must lie between {1e-15 * scale:.0e} and "
                f"{1e18 * scale:.0e} for these nodes and weights. Leave it out to have it chosen."
            )
        search = Search(values, self.cv, self.cv_rows, seed_from(self.random_state))
        solution, best, self.cv_losses_ = fit_linear(
            X, problem, search, self.tol, self.max_iter, Plan.of(self.memory)
        )
        self.coef_, self.intercept_ = solution.weights.T, solution.intercepts
        self.n_iter_, self.converged_ = max(1, solution.n_iter), solution.converged
        if not solution.converged:
            warnings.warn(
                f"{type(self).__name__} has not converged after {solution.n_iter:,} passes. Raise max_iter, "
                "or regularise more (a smaller C or a larger alpha).",
                ConvergenceWarning,
                stacklevel=4,
            )
        return values, best

    def _from_scores(self, X: Any, finish: Any) -> np.ndarray:
        X, weights = self._bits(X), np.atleast_2d(self.coef_).T
        plan = Plan.of(self.memory).reserve(weights.nbytes, "this model")
        return from_scores(X, weights, finish, self.intercept_, plan=plan, label="Predicting")


def _decisions(scores: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
    return (scores + intercepts)[:, 0] if scores.shape[1] == 1 else scores + intercepts


def _codes(scores: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
    decisions = _decisions(scores, intercepts)
    return (decisions > 0 if decisions.ndim == 1 else decisions.argmax(axis=1)).astype(np.int32)


def _log_probabilities(scores: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
    scores = scores + intercepts
    if scores.shape[1] == 1:
        return log_expit(np.hstack([-scores, scores]))
    return log_softmax(log_expit(scores), axis=1)


@dataclass(eq=False, repr=False, kw_only=True)
class _Classifier(ClassifierMixin, _Linear):
    class_weight: Any = None

    def _problem(self, X: Any, y: Any, sample_weight: Any, penalty: float) -> tuple[BitMatrix, Problem]:
        X, codes, weights = self._training_classes(X, y, sample_weight, self.class_weight)
        positives = np.arange(len(self.classes_) == 2, len(self.classes_))
        return X, Problem(self._loss, penalty, codes, weights, positives)

    def decision_function(self, X: Any) -> np.ndarray:
        return self._from_scores(X, _decisions)

    def predict(self, X: Any) -> np.ndarray:
        codes = self._from_scores(X, _codes)
        return self.classes_[codes]


@dataclass(eq=False, repr=False)
class _Liblinear(_Classifier):
    C: Any = None
    _: KW_ONLY
    intercept_scaling: float = 1.0

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        given = None if self.C is None else check_positive("C", self.C, several=True)
        scaling = float(check_positive("intercept_scaling", self.intercept_scaling))
        X, problem = self._problem(X, y, sample_weight, scaling**-2 if self.fit_intercept else np.inf)
        self.Cs_, best = self._solve(X, problem, given)
        self.C_ = self.Cs_[best]
        return self


class LinearSVC(_Liblinear):
    """A support vector machine with the squared hinge loss. `C` is a number, candidates, or None for a grid.

    The objective ends within the share `tol` of its minimum.
    """

    _loss = SquaredHinge()


class LogisticRegression(_Liblinear):
    """Logistic regression. The parameters are those of `LinearSVC`."""

    _loss = Logistic()

    def predict_log_proba(self, X: Any) -> np.ndarray:
        return self._from_scores(X, _log_probabilities)

    def predict_proba(self, X: Any) -> np.ndarray:
        logs = self.predict_log_proba(X)
        return np.exp(logs, out=logs)


@dataclass(eq=False, repr=False)
class _Ridge(_Linear):
    _loss = Squared()
    alpha: Any = None
    _: KW_ONLY
    tol: float = 1e-10

    @property
    def _penalty(self) -> float:
        return 0.0 if self.fit_intercept else np.inf

    def _solve_ridge(self, X: BitMatrix, problem: Problem) -> None:
        given = None if self.alpha is None else 0.5 / check_positive("alpha", self.alpha, several=True)
        values, best = self._solve(X, problem, given)
        self.alphas_ = 0.5 / values
        self.alpha_ = self.alphas_[best]


class Ridge(RegressorMixin, _Ridge):
    """Least squares with the penalty `alpha·|w|²`. `alpha` is a number, candidates, or None for a grid."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        X, values, weights = self._training_numbers(X, y, sample_weight)
        # The solution is linear in y, so standardising it only guards against overflow and rounding.
        centre = np.average(values, weights=weights) if self.fit_intercept else 0.0
        values = values - centre
        scale = np.abs(values).max() or 1.0
        values /= scale
        self._solve_ridge(X, Problem(self._loss, self._penalty, values, weights, None))
        self.coef_, self.intercept_ = self.coef_[0] * scale, self.intercept_[0] * scale + centre
        self.cv_losses_ = self.cv_losses_ * scale * scale
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._from_scores(X, _decisions)


@dataclass(eq=False, repr=False)
class RidgeClassifier(_Ridge, _Classifier):
    """`Ridge` on targets of +1 and −1."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        self._solve_ridge(*self._problem(X, y, sample_weight, self._penalty))
        return self
