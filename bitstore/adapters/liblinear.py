"""Linear models by liblinear-official, with C chosen by cross-validation."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, Self, cast

import numpy as np
from sklearn.utils.metaestimators import available_if

from bitstore.adapters import liblinear_api as api
from bitstore.adapters.base import Adapter
from bitstore.errors import BitstoreError
from bitstore.learners.base import BitClassifier, BitRegressor
from bitstore.learners.copies import splits_by_originals
from bitstore.learners.folds import Split
from bitstore.learners.random_layer import seed_from
from bitstore.learners.settings import check_count, check_positive
from bitstore.learners.targets import class_factors
from bitstore.learners.training_data import TrainingData
from bitstore.matrix import count_features, plan_width, slab_bytes, words_for
from bitstore.model.fields import Array
from bitstore.model.libraries import Features, LibraryPredictor, Network
from bitstore.model.links import Link
from bitstore.runtime import Memory, Plan, map_tasks, tell, track
from bitstore.runtime.parallel import locally

POWERS_OF_TEN = tuple(10.0**power for power in range(-6, 3))
# liblinear's primal solvers: they are deterministic, and start warm from the solution for a smaller C.
CLASSIFIERS = {"squared_hinge": 2, "logistic": 0}
REGRESSOR = 11


class _Liblinear(Adapter):
    C: Any
    cv: int
    tol: float
    random_state: Any

    C_: float
    cv_errors_: Annotated[np.ndarray | None, Array("f8", "candidates", finite=False)]

    def _solve(self, data: TrainingData, options: str, n_classes: int, plan: Plan) -> np.ndarray:
        """The (features + 1, scores) weights, with the bias last. Sets `C_` and `cv_errors_`."""
        api.library()
        X, y = data.X, data.y
        values = check_positive("C", POWERS_OF_TEN if self.C is None else self.C, several=True)
        check_positive("tol", self.tol)
        check_count("cv", self.cv, least=2)
        grid, options = np.unique(values).tolist(), f"{options} -e {self.tol}"

        filled = api.count_filled(X, self.encoding, plan)
        solving = partial(self._solver_bytes, len(X), n_classes)
        plan = plan_width(
            plan,
            X,
            lambda n_nodes: (
                api.ENTRY.itemsize * (filled[words_for(n_nodes) - 1] + 2 * len(X))
                + solving(n_nodes)
                + 4 * slab_bytes(n_nodes, self.encoding)
            ),
            "liblinear",
        )
        rows = api.SparseRows.of(X, self.encoding, int(filled[-1]), plan)
        self.C_, self.cv_errors_ = grid[0], None
        if len(grid) > 1 and len(X) > 1:
            workers = min(plan.workers, 1 + plan.spare // solving(X.n_nodes))
            self.cv_errors_ = self._cross_validate(
                rows, data, options, grid, n_classes, Plan(plan.budget, workers)
            )
            self.C_ = grid[int(self.cv_errors_.argmin())]
        # In a task, since a Ctrl-C that came while this thread ran liblinear's log callback would be lost.
        with track("Fitting liblinear", None), locally():
            (solution,) = map_tasks(_fit_all_rows, [self.C_], rows, y, options, workers=1)
        if not solution.converged:
            tell(
                f"liblinear stopped before it converged at C = {self.C_:g}. Try a smaller C or a larger tol."
            )
        return solution.weights_by_class(n_classes)

    def _solver_bytes(self, n_rows: int, n_classes: int, n_nodes: int) -> int:
        """One run of the solver: vectors along the features and rows, and a few copies of the weights."""
        return 8 * (count_features(n_nodes, self.encoding) * (12 + 4 * n_classes) + 24 * n_rows)

    def _cross_validate(
        self,
        rows: api.SparseRows,
        data: TrainingData,
        options: str,
        grid: list[float],
        n_classes: int,
        plan: Plan,
    ) -> np.ndarray:
        splits = list(splits_by_originals(data, self.cv, seed_from(self.random_state), plan))
        costs, errors = self._mistake_costs(data.y), np.zeros(len(grid))
        shared = (rows, data.y, costs, options, grid, bool(n_classes))
        with track("Choosing C", len(splits)) as advance, locally():
            for part in map_tasks(_fold_errors, splits, *shared, workers=plan.workers):
                errors += part
                advance()
        return errors / sum(costs[test].sum() for _, test in splits)

    def _mistake_costs(self, y: np.ndarray) -> np.ndarray:
        return np.ones(len(y))

    def _keep(self, weights: np.ndarray, link: str) -> None:
        network = Network(
            link=Link(link),
            n_features=len(weights) - 1,
            n_scores=weights.shape[1],
            weights=[weights[:-1]],
            biases=[weights[-1]],
        )
        self.predictor_ = LibraryPredictor(Features(len(self.nodes_), self.encoding, "float64"), network)

    @property
    def _network(self) -> Network:
        return cast(Network, self.predictor_.model)


def _fit_all_rows(C: float, rows: api.SparseRows, y: np.ndarray, options: str) -> api.Solution:
    return next(api.solve(rows, np.arange(len(y)), y, options, [C]))


def _fold_errors(
    split: Split,
    rows: api.SparseRows,
    y: np.ndarray,
    costs: np.ndarray,
    options: str,
    grid: list[float],
    classifies: bool,
) -> np.ndarray:
    held, errors = np.flatnonzero(split[1]), []
    for solution in api.solve(rows, np.flatnonzero(split[0]), y, options, grid):
        misses = solution.predict(rows, held) - y[held]
        errors.append(costs[held] @ (misses != 0 if classifies else misses**2))
    return np.array(errors)


@dataclass(eq=False, repr=False)
class LiblinearClassifier(BitClassifier, _Liblinear):
    """liblinear's linear SVM, or with `loss="logistic"` its logistic regression, one class against the rest.

    `C` is a number, or a list to cross-validate: by default the powers of ten from 1e-6 to 100. Of equal
    errors the smallest C wins. liblinear holds 16 bytes for each set bit; `LinearSVC` has no such limit.
    """

    C: Any = None
    loss: str = "squared_hinge"
    cv: int = 5
    tol: float = 0.01
    class_weight: Any = None
    encoding: str = "bits"
    random_state: Any = 0
    memory: Memory = None

    def fit(self, X: Any, y: Any, *, groups: Any = None, times: Any = None) -> Self:  # type: ignore[override]
        return super().fit(X, y, groups=groups, times=times)

    def _fit(self, data: TrainingData, plan: Plan) -> None:
        if self.loss not in list(CLASSIFIERS):
            raise BitstoreError(f"There is no loss {self.loss!r}. Choose from: {', '.join(CLASSIFIERS)}.")
        options = f"-s {CLASSIFIERS[self.loss]}"
        if self.class_weight is not None:
            options += "".join(f" -w{code} {factor}" for code, factor in enumerate(self._factors(data.y)))
        link = "one_vs_rest" if self.loss == "logistic" else "margin"
        self._keep(self._solve(data, options, len(self.classes_), plan), link)

    def _factors(self, codes: np.ndarray) -> np.ndarray:
        given = {} if self.class_weight is None else self.class_weight
        return class_factors(given, self.classes_, codes, np.ones(len(codes)))

    def _mistake_costs(self, y: np.ndarray) -> np.ndarray:
        return self._factors(y)[y]

    @property
    def coef_(self) -> np.ndarray:
        return self._network.weights[0].T

    @property
    def intercept_(self) -> np.ndarray:
        return self._network.biases[0]

    def decision_function(self, X: Any) -> np.ndarray:
        return self._apply("decision_function", X)

    @available_if(lambda self: self.loss == "logistic")
    def predict_proba(self, X: Any) -> np.ndarray:
        return self._apply("predict_proba", X)


@dataclass(eq=False, repr=False)
class LiblinearRegressor(BitRegressor, _Liblinear):
    """liblinear's support vector regression with a squared loss, and `C` as in `LiblinearClassifier`.

    The target is standardised for the solver, so `epsilon`, the error that costs nothing, is in standard
    deviations.
    """

    C: Any = None
    epsilon: float = 0.0
    cv: int = 5
    tol: float = 1e-4
    encoding: str = "bits"
    random_state: Any = 0
    memory: Memory = None

    def fit(self, X: Any, y: Any, *, groups: Any = None, times: Any = None) -> Self:  # type: ignore[override]
        return super().fit(X, y, groups=groups, times=times)

    def _fit(self, data: TrainingData, plan: Plan) -> None:
        check_positive("epsilon", self.epsilon, zero=True)
        centre, scale = data.y.mean(), data.y.std() or 1.0
        data = replace(data, y=(data.y - centre) / scale)
        weights = scale * self._solve(data, f"-s {REGRESSOR} -p {self.epsilon}", 0, plan)
        weights[-1] += centre
        self._keep(weights, "identity")

    @property
    def coef_(self) -> np.ndarray:
        return self._network.weights[0][:, 0]

    @property
    def intercept_(self) -> float:
        return float(self._network.biases[0][0])
