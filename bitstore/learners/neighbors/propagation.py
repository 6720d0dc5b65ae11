"""Label propagation on a sparse graph of nearest neighbours."""

import warnings
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import cg
from sklearn.exceptions import ConvergenceWarning

from bitstore.learners.base import BitClassifier, in_order_of_rows
from bitstore.learners.leaks import check_no_leak
from bitstore.learners.neighbors.estimators import neighbor_batches
from bitstore.learners.neighbors.search import check_neighbor_count, nearest
from bitstore.learners.saveable import Array
from bitstore.learners.settings import check_count, check_positive
from bitstore.learners.targets import encode_partial_classes
from bitstore.matrix import BitMatrix, without_layer
from bitstore.runtime import Memory, Plan, tell


def link_weights(distances: np.ndarray) -> np.ndarray:
    """Links weaken with distance, on the scale of each row's own farthest neighbour."""
    return np.exp(-3.0 * distances / np.maximum(distances[:, -1:], 1))


@dataclass(eq=False, repr=False)
class LabelPropagation(BitClassifier):
    """Each unlabelled row takes the mean of its neighbours' class distributions; given labels never change.

    None and NaN mean unlabelled. Where y has neither, the number `unlabelled` does, as in scikit-learn,
    unless the labels are just −1 and +1.

    After `fit`, `transduction_` holds every row's label and `confidence_` its share of the distribution.
    Where `reached_` is False no path leads to a label: the row has that of its nearest labelled row, and a
    confidence of 0.
    """

    n_neighbors: int = 7
    _: KW_ONLY
    unlabelled: int | None = -1
    tol: float = 1e-8
    max_iter: int = 10_000
    memory: Memory = None

    bits_: Annotated[BitMatrix, Array(None, "rows", "nodes")] = field(init=False)
    label_distributions_: Annotated[np.ndarray, Array("f8", "rows", "classes")] = field(init=False)
    transduction_: Annotated[np.ndarray, Array(None, "rows")] = field(init=False)
    confidence_: Annotated[np.ndarray, Array("f8", "rows")] = field(init=False)
    reached_: Annotated[np.ndarray, Array("?", "rows")] = field(init=False)
    n_iter_: int = field(init=False)

    def fit(self, X: Any, y: Any) -> "LabelPropagation":
        check_count("max_iter", self.max_iter)
        check_positive("tol", self.tol)
        (y,) = in_order_of_rows(X, y)
        X = self._training_bits(X)
        self.classes_, codes = encode_partial_classes(y, len(X), self.unlabelled)
        check_no_leak(X[codes >= 0], self.columns_ or [], codes[codes >= 0], self.classes_)
        self.class_counts_ = np.bincount(codes[codes >= 0]).astype(np.float64)
        X = self.bits_ = without_layer(X)
        check_neighbor_count(self.n_neighbors, len(X), of_themselves=True)
        n_classes, labelled = len(self.classes_), codes >= 0
        purpose = f"a graph of {len(X):,} rows and {n_classes:,} classes"
        plan = Plan.of(self.memory).reserve(len(X) * (8 * n_classes + 32), purpose)
        plan.reserve(len(X) * (100 * self.n_neighbors + 80), purpose)
        shares, self.reached_, self.n_iter_ = np.zeros((len(X), n_classes)), labelled, 1
        shares[labelled, codes[labelled]] = 1
        if not labelled.all():
            graph = _graph(*nearest(X, None, self.n_neighbors, plan))
            components = connected_components(graph, directed=False)[1]
            self.reached_ = np.isin(components, components[labelled])
            self._spread(graph, np.flatnonzero(self.reached_ & ~labelled), shares)
            del graph
        if len(lost := np.flatnonzero(~self.reached_)):
            tell(f"No label reaches {len(lost):,} rows. Each takes the label of its nearest labelled row.")
            shares[lost, codes[labelled][nearest(X[labelled], X[lost], 1, plan)[1][:, 0]]] = 1
        self.label_distributions_, self.transduction_ = shares, self.classes_[shares.argmax(axis=1)]
        self.confidence_ = shares.max(axis=1) * self.reached_
        return self

    def _spread(self, graph: scipy.sparse.csr_array, free: np.ndarray, shares: np.ndarray) -> None:
        """The fixed point of averaging, by conjugate gradients on the graph's Laplacian."""
        links = graph[free]
        degrees = links.sum(axis=1)
        laplacian = scipy.sparse.diags_array(degrees) - links[:, free]
        scaling, converged = scipy.sparse.diags_array(1 / degrees), True
        for column in shares.T if len(free) else ():
            steps: list[None] = []
            column[free], unfinished = cg(
                laplacian,
                links @ column,
                rtol=self.tol,
                maxiter=self.max_iter,
                M=scaling,
                callback=lambda _, steps=steps: steps.append(None),
            )
            self.n_iter_, converged = max(self.n_iter_, len(steps)), converged and not unfinished
        np.maximum(shares, 0, out=shares)
        totals = shares.sum(axis=1, keepdims=True)
        np.divide(shares, totals, out=shares, where=totals > 0)
        self.reached_ = totals[:, 0] > 0  # a solver that was stopped early leaves the farthest rows empty
        if not converged:
            message = f"LabelPropagation has not converged after {self.n_iter_:,} steps. Raise max_iter."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The weighted mean of the distributions of each row's nearest training rows."""
        X, known = self.encode(X), self.label_distributions_
        size = known.nbytes + 8 * len(X) * known.shape[1]
        plan = Plan.of(self.memory).reserve(size, f"predicting {len(X):,} rows", "take fewer at a time")
        probabilities = np.zeros((len(X), known.shape[1]))
        for rows, distances, found in neighbor_batches(self.bits_, X, self.n_neighbors, known.shape[1], plan):
            weights = link_weights(distances)
            for weight, neighbour in zip(
                (weights / weights.sum(axis=1, keepdims=True)).T, found.T, strict=True
            ):
                probabilities[rows] += weight[:, None] * known[neighbour]
        return probabilities

    def check_state(self) -> None:
        super().check_state()
        check_neighbor_count(self.n_neighbors, len(self.bits_))


def _graph(distances: np.ndarray, neighbours: np.ndarray) -> scipy.sparse.csr_array:
    """Each row is linked to its neighbours and they to it, so a mutual pair counts twice."""
    n_rows, k = neighbours.shape
    starts = np.arange(0, neighbours.size + 1, k)
    links = scipy.sparse.csr_array(
        (link_weights(distances).ravel(), neighbours.ravel(), starts), (n_rows, n_rows)
    )
    return links + links.T
