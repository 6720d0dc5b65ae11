"""The linear estimators. With more than two classes, each stands against the rest, as in liblinear."""

import warnings
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Any, ClassVar

import numpy as np
from scipy.special import log_expit, log_softmax
from sklearn.exceptions import ConvergenceWarning

from bitstore.errors import BitstoreError
from bitstore.learners.base import BitClassifier, BitLearner, BitRegressor
from bitstore.learners.copies import merge_copies
from bitstore.learners.folds import Splitter
from bitstore.learners.linear.fitting import Search, fit_linear
from bitstore.learners.linear.problem import Logistic, Loss, Problem, Squared, SquaredHinge
from bitstore.learners.passes import from_scores
from bitstore.learners.random_layer import seed_from
from bitstore.learners.saveable import Array, require
from bitstore.learners.settings import check_count, check_positive
from bitstore.learners.training_data import TrainingData
from bitstore.matrix import BitMatrix
from bitstore.runtime import Memory, Plan

PerCandidate = Annotated[np.ndarray, Array("f8", "candidates", finite=False)]


def _for_tuning(data: TrainingData, candidates: Any, plan: Plan) -> TrainingData:
    return merge_copies(data, plan) if candidates is None or np.size(candidates) > 1 else data


def _grid(splitter: Splitter) -> np.ndarray:
    """The candidates for C times the number of nodes, since products of rows grow in step with the nodes.

    The rows of a group or of a stretch of time may all say the same, which calls for a smaller C.
    """
    repeats = 1000 if splitter.times is not None else 1
    if splitter.groups is not None:
        repeats = max(repeats, 100 * (len(splitter) // splitter.n_units))
    return 10.0 ** np.arange(-1 - np.ceil(2 * np.log10(repeats)) / 2, 3.1, 0.5)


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

    coef_: Annotated[np.ndarray, Array("f8", "outputs", "nodes")] = field(init=False)
    intercept_: Annotated[np.ndarray, Array("f8", "outputs")] = field(init=False)
    cv_losses_: PerCandidate = field(init=False)
    n_iter_: int = field(init=False)
    converged_: bool = field(init=False)

    def _solve(
        self, data: TrainingData, problem: Problem, given: np.ndarray | None, plan: Plan
    ) -> tuple[np.ndarray, int]:
        """Fit, and return the candidates for C with the index of the best."""
        X = data.X
        check_positive("tol", self.tol)
        for name, least in (("max_iter", 1), ("cv", 2), ("cv_rows", 2)):
            check_count(name, getattr(self, name), least)
        # The logistic loss has at most an eighth of the curvature of the squared losses.
        scale = (10 if isinstance(self._loss, Logistic) else 1) / (X.n_nodes * problem.weights.mean())
        values = _grid(data.splitter) * scale if given is None else np.unique(given)
        if not 1e-15 * scale <= values[0] <= values[-1] <= 1e18 * scale:
            raise BitstoreError(
                f"C (for a ridge, 1 / (2·alpha)) must lie between {1e-15 * scale:.0e} and "
                f"{1e18 * scale:.0e} for these nodes and weights. Leave it out to have it chosen."
            )
        search = Search(values, data.splitter, self.cv, self.cv_rows, seed_from(self.random_state))
        solution, best, self.cv_losses_ = fit_linear(X, problem, search, self.tol, self.max_iter, plan)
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
        X, weights = self.encode(X), np.atleast_2d(self.coef_).T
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
class _Classifier(BitClassifier, _Linear):
    class_weight: Any = None

    def _problem(self, data: TrainingData, penalty: float) -> Problem:
        positives = np.arange(len(self.classes_) == 2, len(self.classes_))
        return Problem(self._loss, penalty, data.y, data.weights, positives)

    def decision_function(self, X: Any) -> np.ndarray:
        return self._from_scores(X, _decisions)

    def _predict_codes(self, X: BitMatrix) -> np.ndarray:
        return self._from_scores(X, _codes)

    def check_state(self) -> None:
        super().check_state()
        n_classes = len(self.classes_)
        require(
            n_classes > 1 and len(self.coef_) == n_classes - (n_classes == 2),
            "its weights do not fit its classes",
        )


@dataclass(eq=False, repr=False)
class _Liblinear(_Classifier):
    C: Any = None
    _: KW_ONLY
    intercept_scaling: float = 1.0

    Cs_: PerCandidate = field(init=False)
    C_: float = field(init=False)

    def _fit(self, data: TrainingData, plan: Plan) -> None:
        given = None if self.C is None else check_positive("C", self.C, several=True)
        scaling = float(check_positive("intercept_scaling", self.intercept_scaling))
        data = _for_tuning(data, self.C, plan)
        problem = self._problem(data, scaling**-2 if self.fit_intercept else np.inf)
        self.Cs_, best = self._solve(data, problem, given, plan)
        self.C_ = self.Cs_[best]


class LinearSVC(_Liblinear):
    """A linear support vector machine with the squared hinge loss.

    `C` is a number, a list of candidates, or None for a default grid. Candidates are compared by `cv` folds
    on at most `cv_rows` rows, and the best is `C_`.

    Fitting stops once the objective is within the fraction `tol` of its minimum, or after `max_iter` passes.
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

    alphas_: PerCandidate = field(init=False)
    alpha_: float = field(init=False)

    @property
    def _penalty(self) -> float:
        return 0.0 if self.fit_intercept else np.inf

    def _solve_ridge(self, data: TrainingData, problem: Problem, plan: Plan) -> None:
        given = None if self.alpha is None else 0.5 / check_positive("alpha", self.alpha, several=True)
        values, best = self._solve(data, problem, given, plan)
        self.alphas_ = 0.5 / values
        self.alpha_ = self.alphas_[best]


@dataclass(eq=False, repr=False)
class Ridge(BitRegressor, _Ridge):
    """Least squares with the penalty `alpha·|w|²`.

    `alpha` is a number, a list of candidates, or None for a default grid, and the best is `alpha_`. The other
    parameters are those of `LinearSVC`.
    """

    coef_: Annotated[np.ndarray, Array("f8", "nodes")] = field(init=False)
    intercept_: float = field(init=False)  # type: ignore[assignment]

    def _fit(self, data: TrainingData, plan: Plan) -> None:
        data = _for_tuning(data, self.alpha, plan)
        # The solution is linear in y, so standardising it only guards against overflow and rounding.
        centre = np.average(data.y, weights=data.weights) if self.fit_intercept else 0.0
        values = data.y - centre
        scale = np.abs(values).max() or 1.0
        values /= scale
        self._solve_ridge(data, Problem(self._loss, self._penalty, values, data.weights, None), plan)
        self.coef_, self.intercept_ = self.coef_[0] * scale, np.ravel(self.intercept_)[0] * scale + centre
        self.cv_losses_ = self.cv_losses_ * scale * scale

    def predict(self, X: Any) -> np.ndarray:
        return self._from_scores(X, _decisions)


@dataclass(eq=False, repr=False)
class RidgeClassifier(_Ridge, _Classifier):
    """A classifier that fits `Ridge` to targets of +1 and −1, for each class against the rest."""

    def _fit(self, data: TrainingData, plan: Plan) -> None:
        data = _for_tuning(data, self.alpha, plan)
        self._solve_ridge(data, self._problem(data, self._penalty), plan)
