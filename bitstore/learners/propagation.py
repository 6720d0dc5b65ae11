"""Label propagation on a sparse graph of nearest neighbours."""

from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Annotated, Any, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, cg

from bitstore.learners.base import ProbabilisticClassifier, in_order_of_rows, warn_unconverged
from bitstore.learners.leaks import check_no_leak
from bitstore.learners.neighbors import fit_index
from bitstore.learners.targets import encode_partial_classes
from bitstore.learners.training_data import TrainingData
from bitstore.matrix import BitMatrix, without_layer
from bitstore.model.fields import Array
from bitstore.model.index import approximate_nearest
from bitstore.model.neighbors import PropagatedLabels, link_weights
from bitstore.model.search import check_neighbor_count, nearest
from bitstore.ranges import Count, OneOf, Positive
from bitstore.runtime import Memory, Plan, map_tasks, tell, track
from bitstore.runtime.parallel import locally

SOLVER_BYTES = 80
"""What `harmonic` takes for each row."""

EXACT_ROWS = 50_000
RECALL = 0.995  # labels travel along many links, so a few wrong ones matter
MOST_PROBES = 80
"""Where rows are spread so evenly that a search must read many lists, the next nearest serve as well."""


@dataclass(frozen=True)
class Graph:
    """Each row is linked to its neighbours and they to it, so a mutual pair counts twice.

    Only the links from each row are held, which halves the memory.
    """

    links: csr_array

    @classmethod
    def of(cls, distances: np.ndarray, neighbours: np.ndarray) -> "Graph":
        (n_rows, k), kind = neighbours.shape, np.int32 if neighbours.size < 2**31 else np.int64
        arrays = link_weights(distances).ravel(), neighbours.astype(kind).ravel()
        return cls(csr_array((*arrays, np.arange(0, neighbours.size + 1, k, dtype=kind)), (n_rows, n_rows)))

    def sums(self, values: np.ndarray) -> np.ndarray:
        """For each row, the weighted sum of the values of the rows that it is linked with."""
        sums = self.links @ values
        sums += self.links.T @ values
        return sums

    def reached_from(self, sources: np.ndarray) -> np.ndarray:
        """Whether a path leads to each row from one of the rows in the mask `sources`."""
        components = connected_components(self.links, directed=False)[1]
        return np.isin(components, components[sources])

    def scaling(self, free: np.ndarray) -> np.ndarray:
        """One over the square root of each unlabelled row's total weight, and 0 for the other rows."""
        return free / np.sqrt(self.sums(np.ones(len(free))))

    def harmonic(
        self, given: np.ndarray, scaling: np.ndarray, tol: float, max_iter: int
    ) -> tuple[np.ndarray, int, bool]:
        """Values that equal the mean of their neighbours' in the free rows, and are `given` in the others.

        Conjugate gradients solve the normalised Laplacian. This also gives their steps, and whether they
        converged.
        """

        def laplacian(values: np.ndarray) -> np.ndarray:
            sums = self.sums(scaling * values)
            sums *= scaling
            return np.subtract(values, sums, out=sums)

        steps: list[None] = []
        solution, unfinished = cg(
            LinearOperator(self.links.shape, laplacian, dtype=np.float64),
            scaling * self.sums(given.astype(np.float64)),
            rtol=tol,
            maxiter=max_iter,
            callback=lambda _: steps.append(None),
        )
        return given + scaling * solution, len(steps), not unfinished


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

    n_neighbors: Annotated[int, Count()] = 7
    _: KW_ONLY
    unlabelled: int | None = -1
    approximate: Annotated[bool | str, OneOf("auto", True, False)] = "auto"
    tol: Annotated[float, Positive()] = 1e-8
    max_iter: Annotated[int, Count()] = 10_000
    memory: Memory = None

    predictor_: PropagatedLabels = field(init=False)
    transduction_: Annotated[np.ndarray, Array(None, "rows")] = field(init=False)
    confidence_: Annotated[np.ndarray, Array("f8", "rows")] = field(init=False)
    reached_: Annotated[np.ndarray, Array("?", "rows")] = field(init=False)
    n_iter_: int = field(init=False)

    def fit(self, X: Any, y: Any) -> Self:  # type: ignore[override]
        (y,) = in_order_of_rows(X, y=y)
        X, plan = self._training_bits(X)
        return self._propagate(X, *encode_partial_classes(y, len(X), self.unlabelled), plan)

    def _fit(self, data: TrainingData, plan: Plan) -> None:
        assert data.classes is not None
        self._propagate(data.X, data.classes, data.y, plan)

    def fit_codes(self, X: BitMatrix, classes: np.ndarray, codes: np.ndarray, plan: Plan) -> Self:
        """Spread labels that are given as indices into `classes`, with -1 for none."""
        return self._propagate(self._training_bits(X, plan)[0], classes, codes, plan)

    def _propagate(self, X: BitMatrix, classes: np.ndarray, codes: np.ndarray, plan: Plan) -> Self:
        self.classes_ = classes
        check_no_leak(X[codes >= 0], codes[codes >= 0], self.classes_, None, plan, few_labels=True)
        self.class_counts_ = np.bincount(codes[codes >= 0]).astype(np.float64)
        X = without_layer(X)
        check_neighbor_count(self.n_neighbors, len(X), of_themselves=True)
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
        scaling = graph.scaling(graph.reached_from(codes >= 0) & (codes < 0))
        shared = codes, graph, scaling, self.tol, self.max_iter
        shares = np.empty((len(codes), n_classes))
        with track("Spreading the labels", n_classes) as advance, locally():
            columns = map_tasks(_class_shares, range(n_classes), *shared, workers=plan.workers, ahead=1)
            for code, (column, n_iter, finished) in enumerate(columns):
                shares[:, code] = np.maximum(column, 0)
                self.n_iter_, converged = max(self.n_iter_, n_iter), converged and finished
                advance()
        if not converged:
            message = f"LabelPropagation has not converged after {self.n_iter_:,} steps. Raise max_iter."
            warn_unconverged(message, stacklevel=4)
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
