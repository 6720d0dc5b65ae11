"""The linear estimators. With more than two classes, each stands against the rest, as in liblinear."""

from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Annotated, Any, ClassVar

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.learners.base import (
    BitClassifier,
    BitLearner,
    BitRegressor,
    ProbabilisticClassifier,
    warn_unconverged,
)
from bitstore.learners.copies import merge_copies
from bitstore.learners.folds import Splitter
from bitstore.learners.linear.fitting import Search, fit_linear
from bitstore.learners.linear.objective import LinearLoss, Logistic, Objective, Squared, SquaredHinge
from bitstore.learners.random_layer import seed_from
from bitstore.learners.training_data import TrainingData
from bitstore.model.fields import Array
from bitstore.model.linear import Linear
from bitstore.model.links import Link, log_one_vs_rest
from bitstore.ranges import Count, Positive
from bitstore.runtime import Memory, Plan

Candidates = Annotated[Any, Positive(several=True)]
PerCandidate = Annotated[np.ndarray, Array("f8", "candidates", finite=False)]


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
    _loss: ClassVar[LinearLoss]
    _link: ClassVar[Link] = Link("margin")
    fit_intercept: bool = True
    tol: Annotated[float, Positive()] = 1e-7
    max_iter: Annotated[int, Count()] = 1000
    cv: Annotated[int, Count(2)] = 5
    cv_rows: Annotated[int, Count(2)] = 4096
    random_state: Any = 0
    memory: Memory = None

    predictor_: Linear = field(init=False)
    cv_losses_: PerCandidate = field(init=False)
    n_iter_: int = field(init=False)
    converged_: bool = field(init=False)

    def _objective(self, data: TrainingData, penalty: float) -> Objective:
        n_classes = 0 if data.classes is None else len(data.classes)
        positives = np.arange(n_classes == 2, n_classes) if n_classes else None
        return Objective(
            self._loss, penalty if self.fit_intercept else np.inf, data.y, data.weights, positives
        )

    def _solve(
        self, data: TrainingData, penalty: float, given: np.ndarray | None, plan: Plan
    ) -> tuple[np.ndarray, int]:
        """Fit with this penalty on the intercept. Return the candidates for C, and the index of the best."""
        if given is None or given.size > 1:
            data = merge_copies(data, plan)
        X, objective = data.X, self._objective(data, penalty)
        # The logistic loss has at most an eighth of the curvature of the squared losses.
        scale = (10 if isinstance(self._loss, Logistic) else 1) / (X.n_nodes * objective.weights.mean())
        values = _grid(data.splitter) * scale if given is None else np.unique(given)
        if not 1e-15 * scale <= values[0] <= values[-1] <= 1e18 * scale:
            raise BitstoreError(
                f"C (for a ridge, 1 / (2·alpha)) must lie between {1e-15 * scale:.0e} and "
                f"{1e18 * scale:.0e} for these nodes and weights. Leave it out to have it chosen."
            )
        search = Search(values, data.splitter, self.cv, self.cv_rows, seed_from(self.random_state))
        solution, best, self.cv_losses_ = fit_linear(X, objective, search, self.tol, self.max_iter, plan)
        self.predictor_ = Linear(solution.weights, solution.intercepts, self._link)
        self.n_iter_, self.converged_ = max(1, solution.n_iter), solution.converged
        if not solution.converged:
            warn_unconverged(
                f"{type(self).__name__} has not converged after {solution.n_iter:,} passes. Raise max_iter, "
                "or regularise more (a smaller C or a larger alpha).",
                stacklevel=4,
            )
        return values, best


@dataclass(eq=False, repr=False, kw_only=True)
class _Classifier(BitClassifier, _Linear):
    class_weight: Any = None

    @property
    def coef_(self) -> np.ndarray:
        return self.predictor_.weights.T

    @property
    def intercept_(self) -> np.ndarray:
        return self.predictor_.intercepts

    def decision_function(self, X: Any) -> np.ndarray:
        X, plan = self._input(X)
        scores = self.predictor_.apply(np.asarray, X, plan)
        return scores[:, 0] if scores.shape[1] == 1 else scores


@dataclass(eq=False, repr=False)
class _WithC(_Classifier):
    C: Candidates = None
    _: KW_ONLY
    intercept_scaling: Annotated[float, Positive()] = 1.0

    Cs_: PerCandidate = field(init=False)
    C_: float = field(init=False)

    def _fit(self, data: TrainingData, plan: Plan) -> None:
        given = None if self.C is None else np.asarray(self.C, np.float64)
        self.Cs_, best = self._solve(data, float(self.intercept_scaling) ** -2, given, plan)
        self.C_ = self.Cs_[best]


class LinearSVC(_WithC):
    """A linear support vector machine with the squared hinge loss.

    `C` is a number, a list of candidates, or None for a default grid. Candidates are compared by `cv` folds
    on at most `cv_rows` rows, or on other rows if there are plenty, and the best is `C_`.

    Fitting stops once the objective is within the fraction `tol` of its minimum, or after `max_iter` passes.
    """

    _loss = SquaredHinge()


class LogisticRegression(_WithC, ProbabilisticClassifier):
    """Logistic regression. The parameters are those of `LinearSVC`."""

    _loss, _link = Logistic(), Link("one_vs_rest")

    def predict_log_proba(self, X: Any) -> np.ndarray:
        X, plan = self._input(X)
        return self.predictor_.apply(log_one_vs_rest, X, plan)


@dataclass(eq=False, repr=False)
class _Ridge(_Linear):
    _loss = Squared()
    alpha: Candidates = None
    _: KW_ONLY
    tol: Annotated[float, Positive()] = 1e-10

    alphas_: PerCandidate = field(init=False)
    alpha_: float = field(init=False)

    def _fit(self, data: TrainingData, plan: Plan) -> None:
        given = None if self.alpha is None else 0.5 / np.asarray(self.alpha, np.float64)
        values, best = self._solve(data, 0.0, given, plan)
        self.alphas_ = 0.5 / values
        self.alpha_ = self.alphas_[best]


@dataclass(eq=False, repr=False)
class Ridge(BitRegressor, _Ridge):
    """Least squares with the penalty `alpha·|w|²`.

    `alpha` is a number, a list of candidates, or None for a default grid, and the best is `alpha_`. The other
    parameters are those of `LinearSVC`.
    """

    @property
    def coef_(self) -> np.ndarray:
        return self.predictor_.weights[:, 0]

    @property
    def intercept_(self) -> float:
        return self.predictor_.intercepts[0]

    def _fit(self, data: TrainingData, plan: Plan) -> None:
        # The solution is linear in y, so standardising it only guards against overflow and rounding.
        centre = np.average(data.y, weights=data.weights) if self.fit_intercept else 0.0
        values = data.y - centre
        scale = np.abs(values).max() or 1.0
        values /= scale
        super()._fit(replace(data, y=values), plan)
        weights, intercepts = self.predictor_.weights * scale, self.predictor_.intercepts * scale + centre
        self.predictor_ = Linear(weights, intercepts, Link("identity"))
        self.cv_losses_ = self.cv_losses_ * scale * scale


@dataclass(eq=False, repr=False)
class RidgeClassifier(_Ridge, _Classifier):
    """A classifier that fits `Ridge` to targets of +1 and −1, for each class against the rest."""
