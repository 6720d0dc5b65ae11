"""Label propagation on a sparse graph of nearest neighbours."""

import warnings
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Annotated, Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bitstore.errors import BitstoreError
from bitstore.learners.base import ProbabilisticClassifier, in_order_of_rows
from bitstore.learners.leaks import check_no_leak
from bitstore.learners.neighbors.graph import SOLVER_BYTES, Graph
from bitstore.learners.neighbors.index import fit_index
from bitstore.learners.settings import check_count, check_positive
from bitstore.learners.targets import encode_partial_classes
from bitstore.learners.training_data import TrainingData
from bitstore.matrix import BitMatrix, without_layer
from bitstore.model.fields import Array
from bitstore.model.fitted import positive_class
from bitstore.model.index import approximate_nearest
from bitstore.model.neighbors import PropagatedLabels
from bitstore.model.search import check_neighbor_count, nearest
from bitstore.runtime import Memory, Plan, map_tasks, tell, track
from bitstore.runtime.parallel import locally

EXACT_ROWS = 50_000
RECALL = 0.995  # labels travel along many links, so a few wrong ones matter
MOST_PROBES = 80
"""Where rows are spread so evenly that a search must read many lists, the next nearest serve as well."""


@dataclass(eq=False, repr=False)
class LabelPropagation(ProbabilisticClassifier):
    """Each unlabelled row takes the mean of its neighbours' class distributions; given labels never change.

    None and NaN mean unlabelled. Where y has neither, the number `unlabelled` does, as in scikit-learn,
    unless the labels are just −1 and +1.

    After `fit`, `transduction_` holds every row's label and `confidence_` its share of the distribution.
    Where `reached_` is False no path leads to a label: the row has that of its nearest labelled row, and a
    confidence of 0. With `approximate="auto"`, a graph of more than 50,000 rows comes from an approximate
    search, so that its time does not grow with the square of the rows.
    """

    n_neighbors: int = 7
    _: KW_ONLY
    unlabelled: int | None = -1
    approximate: bool | str = "auto"
    tol: float = 1e-8
    max_iter: int = 10_000
    memory: Memory = None

    predictor_: PropagatedLabels = field(init=False)
    transduction_: Annotated[np.ndarray, Array(None, "rows")] = field(init=False)
    confidence_: Annotated[np.ndarray, Array("f8", "rows")] = field(init=False)
    reached_: Annotated[np.ndarray, Array("?", "rows")] = field(init=False)
    n_iter_: int = field(init=False)

    def fit(self, X: Any, y: Any) -> Self:  # type: ignore[override]
        (y,) = in_order_of_rows(X, y=y)
        X = self._training_bits(X)
        return self._propagate(X, *encode_partial_classes(y, len(X), self.unlabelled), Plan.of(self.memory))

    def _fit(self, data: TrainingData, plan: Plan) -> None:
        assert data.classes is not None
        self._propagate(data.X, data.classes, data.y, plan)

    def fit_codes(self, X: BitMatrix, classes: np.ndarray, codes: np.ndarray, plan: Plan) -> Self:
        """Spread labels that are given as indices into `classes`, with -1 for none."""
        return self._propagate(self._training_bits(X), classes, codes, plan)

    def _propagate(self, X: BitMatrix, classes: np.ndarray, codes: np.ndarray, plan: Plan) -> Self:
        check_count("max_iter", self.max_iter)
        check_positive("tol", self.tol)
        self.classes_ = classes
        check_no_leak(X[codes >= 0], codes[codes >= 0], self.classes_)
        self.class_counts_ = np.bincount(codes[codes >= 0]).astype(np.float64)
        self.positive_ = positive_class(self.class_counts_)
        X = without_layer(X)
        check_neighbor_count(self.n_neighbors, len(X), of_themselves=True)
        if self.approximate not in ("auto", True, False):
            raise BitstoreError(f'approximate must be "auto", True or False, not {self.approximate!r}.')
        n_classes, labelled, k = len(self.classes_), codes >= 0, self.n_neighbors
        purpose = f"a graph of {len(X):,} rows and {n_classes:,} classes"
        plan = plan.reserve(16 * len(X), purpose)
        plan.reserve(len(X) * 28 * (k + 1), purpose)
        solving = plan.reserve(len(X) * (12 * k + 8 * n_classes + 24), purpose)
        solving = solving.reserve_tasks(len(X) * SOLVER_BYTES, purpose)
        if labelled.all():
            shares, self.n_iter_ = (codes[:, None] == np.arange(n_classes)).astype(np.float64), 1
        else:
            shares = self._spread(Graph.of(*self._nearest(X, None, k, plan)), codes, solving)
        self.reached_ = shares.any(axis=1)  # a solver that was stopped early leaves the farthest rows empty
        if len(lost := np.flatnonzero(~self.reached_)):
            tell(f"No label reaches {len(lost):,} rows. Each takes the label of its nearest labelled row.")
            _, found = self._nearest(X[labelled], X[lost], 1, plan.reserve(shares.nbytes, purpose))
            shares[lost, codes[labelled][found[:, 0]]] = 1
        self.predictor_ = PropagatedLabels(bits=X, k=k, distributions=shares)
        self.transduction_ = self.classes_[shares.argmax(axis=1)]
        self.confidence_ = shares.max(axis=1) * self.reached_
        return self

    def _nearest(
        self, X: BitMatrix, queries: BitMatrix | None, k: int, plan: Plan
    ) -> tuple[np.ndarray, np.ndarray]:
        is_large = min(len(X), len(X if queries is None else queries)) > EXACT_ROWS
        if is_large if self.approximate == "auto" else self.approximate:
            return approximate_nearest(X, fit_index(X, plan, RECALL), queries, k, plan, MOST_PROBES)
        return nearest(X, queries, k, plan)

    def _spread(self, graph: Graph, codes: np.ndarray, plan: Plan) -> np.ndarray:
        """Each row's class distribution, or zeros where no label reaches."""
        n_classes, converged, self.n_iter_ = len(self.classes_), True, 1
        shared = (
            codes,
            graph,
            graph.scaling(graph.reached_from(codes >= 0) & (codes < 0)),
            self.tol,
            self.max_iter,
        )
        shares = np.empty((len(codes), n_classes))
        with track("Spreading the labels", n_classes) as advance, locally():
            columns = map_tasks(_class_shares, range(n_classes), *shared, workers=plan.workers, ahead=1)
            for code, (column, n_iter, finished) in enumerate(columns):
                shares[:, code] = np.maximum(column, 0)
                self.n_iter_, converged = max(self.n_iter_, n_iter), converged and finished
                advance()
        if not converged:
            message = f"LabelPropagation has not converged after {self.n_iter_:,} steps. Raise max_iter."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        totals = shares.sum(axis=1, keepdims=True)
        return np.divide(shares, totals, out=shares, where=totals > 0)

    @property
    def label_distributions_(self) -> np.ndarray:
        return self.predictor_.distributions

    def _predictor(self) -> PropagatedLabels:
        return replace(self.predictor_, k=self.n_neighbors)


def _class_shares(
    code: int, codes: np.ndarray, graph: Graph, scaling: np.ndarray, tol: float, max_iter: int
) -> tuple[np.ndarray, int, bool]:
    return graph.harmonic(codes == code, scaling, tol, max_iter)
