"""Label propagation on a sparse graph of nearest neighbours."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import cg
from sklearn.base import ClassifierMixin
from sklearn.exceptions import ConvergenceWarning

from bitstore.errors import BitstoreError
from bitstore.learners.base import BitLearner, encode_classes
from bitstore.learners.neighbors.estimators import neighbor_batches
from bitstore.learners.neighbors.search import check_neighbor_count, nearest
from bitstore.learners.settings import check_count, check_positive
from bitstore.matrix import without_layer
from bitstore.runtime import Memory, Plan, tell


def link_weights(distances: np.ndarray) -> np.ndarray:
    """Links weaken with distance, on the scale of each row's own farthest neighbour."""
    return np.exp(-3.0 * distances / np.maximum(distances[:, -1:], 1))


@dataclass(eq=False, repr=False)
class LabelPropagation(ClassifierMixin, BitLearner):
    """Each unlabelled row takes the mean of its neighbours' class distributions; given labels never change.

    None and NaN mean unlabelled. Where y has neither, the number `unlabelled` does, as in scikit-learn.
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

    def _codes(self, y: Any, n_rows: int) -> np.ndarray:
        classes, codes = encode_classes(y, n_rows)
        if codes.min() >= 0 and self.unlabelled is not None and self.unlabelled in classes.tolist():
            marker = classes.tolist().index(self.unlabelled)
            classes, codes = (
                np.delete(classes, marker),
                np.where(codes == marker, -1, codes - (codes > marker)),
            )
        if not len(classes):
            raise BitstoreError("No row has a label, so there is nothing to spread. Label at least one row.")
        self.classes_ = classes
        return codes

    def fit(self, X: Any, y: Any) -> "LabelPropagation":
        check_count("max_iter", self.max_iter)
        check_positive("tol", self.tol)
        X = self.bits_ = without_layer(self._training_bits(X))
        codes = self._codes(y, len(X))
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
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The weighted mean of the distributions of each row's nearest training rows."""
        X, known = self._bits(X), self.label_distributions_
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

    def predict(self, X: Any) -> np.ndarray:
        codes = self.predict_proba(X).argmax(axis=1)
        return self.classes_[codes]


def _graph(distances: np.ndarray, neighbours: np.ndarray) -> scipy.sparse.csr_array:
    """Each row is linked to its neighbours and they to it, so a mutual pair counts twice."""
    n_rows, k = neighbours.shape
    starts = np.arange(0, neighbours.size + 1, k)
    links = scipy.sparse.csr_array(
        (link_weights(distances).ravel(), neighbours.ravel(), starts), (n_rows, n_rows)
    )
    return links + links.T
