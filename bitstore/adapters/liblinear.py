"""Linear models by liblinear-official, with C chosen by cross-validation."""

import ctypes
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Annotated, Any, Self, cast

import numpy as np
from sklearn.utils.metaestimators import available_if

from bitstore.adapters.base import Adapter
from bitstore.errors import BitstoreError
from bitstore.learners.base import BitClassifier, BitRegressor
from bitstore.learners.copies import splits_by_originals
from bitstore.learners.estimators import Classifier, Regressor
from bitstore.learners.folds import Split
from bitstore.learners.random_layer import seed_from
from bitstore.learners.targets import class_factors
from bitstore.learners.training_data import TrainingData
from bitstore.matrix import (
    BitMatrix,
    as_numbers,
    count_features,
    map_blocks,
    nodes_per_feature,
    plan_width,
    slab_bytes,
    slab_rows,
    word_batches,
    words_for,
)
from bitstore.model.fields import Array
from bitstore.model.libraries import Features, LibraryPredictor, Network
from bitstore.model.links import Link
from bitstore.ranges import Count, OneOf, Positive
from bitstore.runtime import Memory, Plan, map_tasks, tell, track
from bitstore.runtime.parallel import locally

ENTRY = np.dtype([("index", np.intc), ("value", np.float64)], align=True)
"""liblinear's `feature_node`. Indices count from 1, and -1 ends a row."""

_heard = threading.local()
POWERS_OF_TEN = tuple(10.0**power for power in range(-6, 3))
# liblinear's primal solvers: they are deterministic, and start warm from the solution for a smaller C.
CLASSIFIERS = {"squared_hinge": 2, "logistic": 0}
REGRESSOR = 11


# liblinear's C structures are filled straight from words. Its Python wrapper would need a CSR matrix beside
# them, and a copy of both for each fold.


@cache
def library() -> Any:
    try:
        from liblinear import liblinear
    except ImportError:
        raise BitstoreError(
            "liblinear needs an extra package and a C++ compiler: pip install liblinear-official. "
            "The model `svm` solves the same problem without them."
        ) from None
    return liblinear


@ctypes.CFUNCTYPE(None, ctypes.c_char_p)
def _listen(message: bytes) -> None:
    # liblinear's only sign that it did not converge is a line in its log.
    if b"reaching max" in message:
        _heard.converged = False


def count_filled(X: BitMatrix, encoding: str, plan: Plan) -> np.ndarray:
    """For each word, how many features up to its end are not zero, over all rows."""
    nodes_per_feature(encoding)
    plan = plan.reserve_tasks(X.scratch + 64 * X.n_words, "counting the set bits", "take fewer nodes")
    step = plan.block_rows(32 * X.n_words, most=X.chunk_rows or 4096, share=0.25)
    blocks = map_blocks(_count_block, X, encoding, plan=plan, block_rows=step, label="Counting bits", ahead=1)
    return np.cumsum(sum(counts for _, counts in blocks))


def _count_block(words: np.ndarray, encoding: str) -> np.ndarray:
    if encoding == "bits":
        return np.bitwise_count(words).sum(0, np.int64)
    filled = (words.view(f"u{nodes_per_feature(encoding) // 8}") != 0).sum(0, np.int64)
    return filled.reshape(words.shape[1], -1).sum(1)


@dataclass(frozen=True)
class SparseRows:
    """Each row's entries from its place in `starts`: the features that are not zero, the bias, the end."""

    entries: np.ndarray
    starts: np.ndarray
    n_features: int

    @classmethod
    def of(cls, X: BitMatrix, encoding: str, n_filled: int, plan: Plan) -> "SparseRows":
        n_features = count_features(X.n_nodes, encoding)
        entries, starts = np.empty(n_filled + 2 * len(X), ENTRY), np.empty(len(X), np.int64)
        indices, at = np.append(np.arange(1, n_features + 2, dtype=np.intc), np.intc(-1)), 0
        with track("Unpacking", len(X)) as advance:
            for rows, words in word_batches(X, slab_rows(n_features), plan):
                values = np.ones((len(words), n_features + 2))
                values[:, :-2] = as_numbers(words, X.n_nodes, encoding, np.float64)
                filled = values != 0
                sizes = filled.sum(axis=1)
                starts[rows] = at + np.cumsum(sizes) - sizes
                part = entries[at : at + sizes.sum()]
                part["index"], part["value"] = np.broadcast_to(indices, filled.shape)[filled], values[filled]
                at += len(part)
                advance(len(words))
        return cls(entries, starts, n_features)

    def addresses(self, rows: np.ndarray) -> np.ndarray:
        return (self.entries.ctypes.data + ENTRY.itemsize * self.starts[rows]).astype(np.uintp)


@dataclass(frozen=True)
class LiblinearFit:
    model: Any
    converged: bool

    @property
    def weights(self) -> np.ndarray:
        """A view of liblinear's own, with classes in the order in which it met them."""
        n_scores = 1 if self.model.nr_class == 2 else self.model.nr_class
        return np.ctypeslib.as_array(self.model.w, (self.model.nr_feature + 1, n_scores))

    def weights_by_class(self, n_classes: int) -> np.ndarray:
        """A copy in the order of the classes. The one score of two classes speaks for the second."""
        if not n_classes:
            return self.weights.copy()
        labels = self.model.get_labels()
        return (
            self.weights * (1 if labels[0] else -1) if n_classes == 2 else self.weights[:, np.argsort(labels)]
        )

    def predict(self, rows: SparseRows, chosen: np.ndarray) -> np.ndarray:
        api = library()
        pointer = ctypes.POINTER(api.feature_node)
        addresses = rows.addresses(chosen).tolist()
        return np.array([api.liblinear.predict(self.model, ctypes.cast(row, pointer)) for row in addresses])


def solve(
    rows: SparseRows, chosen: np.ndarray, y: np.ndarray, options: str, grid: Sequence[float]
) -> Iterator[LiblinearFit]:
    """Fit the chosen rows at each C in turn, each time starting from the solution before."""
    api = library()
    targets, addresses = y[chosen].astype(np.float64), rows.addresses(chosen)
    problem = api.problem.__new__(api.problem)
    problem.l, problem.n, problem.bias = len(chosen), rows.n_features + 1, 1.0
    problem.y = targets.ctypes.data_as(ctypes.POINTER(ctypes.c_double))
    problem.x = addresses.ctypes.data_as(ctypes.POINTER(ctypes.POINTER(api.feature_node)))
    settings = api.parameter(options + " -q")
    api.liblinear.set_print_string_function(_listen)
    for C in grid:
        settings.C, _heard.converged = C, True
        solution = LiblinearFit(api.toPyModel(api.liblinear.train(problem, settings)), _heard.converged)
        settings.init_sol = solution.model.w  # it lives until the next solution replaces it
        yield solution


# The estimators


class _LiblinearAdapter(Adapter):
    C: Any
    cv: int
    tol: float
    random_state: Any

    C_: float
    cv_errors_: Annotated[np.ndarray | None, Array("f8", "candidates", finite=False)]

    def _solve(self, data: TrainingData, options: str, n_classes: int, plan: Plan) -> np.ndarray:
        """The (features + 1, scores) weights, with the bias last. Sets `C_` and `cv_errors_`."""
        library()
        X, y = data.X, data.y
        values = np.asarray(POWERS_OF_TEN if self.C is None else self.C, np.float64)
        grid, options = np.unique(values).tolist(), f"{options} -e {self.tol}"

        filled = count_filled(X, self.encoding, plan)
        solving = partial(self._solver_bytes, len(X), n_classes)
        splits = []
        if len(grid) > 1 and len(X) > 1:
            splits = list(splits_by_originals(data, self.cv, seed_from(self.random_state), plan))
        plan = plan_width(
            plan,
            X,
            lambda n_nodes: (
                ENTRY.itemsize * (filled[words_for(n_nodes) - 1] + 2 * len(X))
                + solving(n_nodes)
                + 4 * slab_bytes(n_nodes, self.encoding)
            ),
            "liblinear",
        )
        rows = SparseRows.of(X, self.encoding, int(filled[-1]), plan)
        self.C_, self.cv_errors_ = grid[0], None
        if splits:
            workers = min(plan.workers, 1 + plan.spare // solving(X.n_nodes))
            self.cv_errors_ = self._cross_validate(
                rows, data, splits, options, grid, n_classes, replace(plan, workers=workers)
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
        rows: SparseRows,
        data: TrainingData,
        splits: list[Split],
        options: str,
        grid: list[float],
        n_classes: int,
        plan: Plan,
    ) -> np.ndarray:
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


def _fit_all_rows(C: float, rows: SparseRows, y: np.ndarray, options: str) -> LiblinearFit:
    return next(solve(rows, np.arange(len(y)), y, options, [C]))


def _fold_errors(
    split: Split,
    rows: SparseRows,
    y: np.ndarray,
    costs: np.ndarray,
    options: str,
    grid: list[float],
    classifies: bool,
) -> np.ndarray:
    held, errors = np.flatnonzero(split[1]), []
    for solution in solve(rows, np.flatnonzero(split[0]), y, options, grid):
        misses = solution.predict(rows, held) - y[held]
        errors.append(costs[held] @ (misses != 0 if classifies else misses**2))
    return np.array(errors)


@dataclass(eq=False, repr=False)
class LiblinearClassifier(BitClassifier, Classifier, _LiblinearAdapter):
    """liblinear's linear SVM, or with `loss="logistic"` its logistic regression, one class against the rest.

    `C` is a number, or a list to cross-validate: by default the powers of ten from 1e-6 to 100. Of equal
    errors the smallest C wins. liblinear holds 16 bytes for each set bit; `LinearSVC` has no such limit.
    """

    C: Annotated[Any, Positive(several=True)] = None
    loss: Annotated[str, OneOf(*CLASSIFIERS)] = "squared_hinge"
    cv: Annotated[int, Count(2)] = 5
    tol: Annotated[float, Positive()] = 0.01
    class_weight: Any = None
    encoding: str = "bits"
    random_state: Any = 0
    memory: Memory = None

    def fit(self, X: Any, y: Any, *, groups: Any = None, times: Any = None) -> Self:  # type: ignore[override]
        return super().fit(X, y, groups=groups, times=times)

    def _fit(self, data: TrainingData, plan: Plan) -> None:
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
class LiblinearRegressor(BitRegressor, Regressor, _LiblinearAdapter):
    """liblinear's support vector regression with a squared loss, and `C` as in `LiblinearClassifier`.

    The target is standardised for the solver, so `epsilon`, the error that costs nothing, is in standard
    deviations.
    """

    C: Annotated[Any, Positive(several=True)] = None
    epsilon: Annotated[float, Positive(zero=True)] = 0.0
    cv: Annotated[int, Count(2)] = 5
    tol: Annotated[float, Positive()] = 1e-4
    encoding: str = "bits"
    random_state: Any = 0
    memory: Memory = None

    def fit(self, X: Any, y: Any, *, groups: Any = None, times: Any = None) -> Self:  # type: ignore[override]
        return super().fit(X, y, groups=groups, times=times)

    def _fit(self, data: TrainingData, plan: Plan) -> None:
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
