"""k-NN estimators. Fitting keeps the bits as they are given, lazy or not; `save` copies them."""

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bitstore.errors import BitstoreError
from bitstore.learners.base import BitClassifier, BitLearner, BitRegressor
from bitstore.learners.neighbors.approximate import approximate_nearest
from bitstore.learners.neighbors.index import InvertedIndex
from bitstore.learners.neighbors.search import check_neighbor_count, nearest
from bitstore.learners.saveable import Array, require
from bitstore.learners.training_data import TrainingData
from bitstore.matrix import BitMatrix, spans, without_layer
from bitstore.runtime import Memory, Plan

_BATCH_CELLS = 2**20  # neighbours, or votes, held at once while predicting


def neighbor_shares(distances: np.ndarray, weights: str) -> np.ndarray:
    """Each neighbour's share of the vote. By distance, exact matches take it all."""
    if weights == "uniform":
        return np.full(distances.shape, 1 / distances.shape[1])
    shares = np.where(distances[:, :1] == 0, distances == 0, 1 / np.maximum(distances, 1))
    return shares / shares.sum(axis=1, keepdims=True)


def neighbor_batches(
    X: BitMatrix, queries: BitMatrix, k: int, n_outputs: int, plan: Plan
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """`(rows, distances, neighbours)` for as many queries at a time as keeps their results small."""
    plan = plan.reserve(32 * _BATCH_CELLS, "counting votes")
    for rows in spans(len(queries), max(1, _BATCH_CELLS // max(k, n_outputs, 8))):
        yield rows, *nearest(X, queries[rows], k, plan)


class NearestNeighbors(BitLearner):
    """Search by Hamming distance, the number of nodes that differ. Ties go to the lower row.

    The search is exact. With `approximate=True`, `fit` builds an index, and a search finds at least 95 % of
    the nearest rows in a fraction of the time. The distances of those that it finds are still exact.
    """

    bits_: Annotated[BitMatrix, Array(None, "rows", "searched nodes")]
    rows_: Annotated[np.ndarray | None, Array("i8", "rows")]
    """The number that each row of `bits_` had in training, if some rows were left out."""
    index_: InvertedIndex | None = None

    def __init__(self, n_neighbors: int = 5, memory: Memory = None, *, approximate: bool = False) -> None:
        self.n_neighbors = n_neighbors
        self.memory = memory
        self.approximate = approximate

    def fit(self, X: Any, y: Any = None) -> "NearestNeighbors":
        self._keep(self._training_bits(X), None)
        if self.approximate:
            self.index_ = InvertedIndex.fit(self.bits_, Plan.of(self.memory))
        return self

    def _keep(self, X: BitMatrix, rows: np.ndarray | None) -> None:
        check_neighbor_count(self.n_neighbors, len(X))
        self.bits_, self.rows_ = without_layer(X), rows

    def _queries(self, X: Any) -> BitMatrix:
        """The rows in the form of `bits_`."""
        return self.encode(X)

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Distances and row numbers, nearest first. Without X, each training row's nearest other rows."""
        check_is_fitted(self)
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        queries, plan = None if X is None else self._queries(X), Plan.of(self.memory)
        if self.index_ is None:
            distances, rows = nearest(self.bits_, queries, k, plan)
        else:
            distances, rows = approximate_nearest(self.bits_, self.index_, queries, k, plan)
        rows = rows if self.rows_ is None else self.rows_[rows]
        return (distances, rows) if return_distance else rows

    def _searched_width(self) -> int:
        return len(self.nodes_)

    def check_state(self) -> None:
        super().check_state()
        check_neighbor_count(self.n_neighbors, len(self.bits_))
        require(self.bits_.n_nodes == self._searched_width(), "its bits do not fit its nodes")
        if self.index_ is not None:
            fits = len(self.index_.lists) == len(self.bits_) and self.index_.sketch.max() < self.bits_.n_nodes
            require(fits, "its index does not fit its bits")


class _Voter(NearestNeighbors):
    targets_: np.ndarray
    sample_weights_: Annotated[np.ndarray | None, Array("f8", "rows")] = None

    def __init__(self, n_neighbors: int = 5, weights: str = "uniform", memory: Memory = None) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.memory = memory

    def _fit(self, data: TrainingData, plan: Plan) -> None:
        self._check_weights()
        self._keep(data.X, data.rows)
        self.targets_ = data.y
        self.sample_weights_ = data.weights.copy() if np.ptp(data.weights) else None

    def _check_weights(self) -> None:
        if self.weights not in ("uniform", "distance"):
            raise BitstoreError(f'weights must be "uniform" or "distance", not {self.weights!r}.')

    def _votes(self, X: BitMatrix, n_outputs: int) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """`(rows, targets of their neighbours, shares)`, with room for `n_outputs` numbers a row."""
        size = 8 * n_outputs * len(X) + self.targets_.nbytes
        plan = Plan.of(self.memory).reserve(size, f"predicting {len(X):,} rows", "take fewer at a time")
        for rows, distances, found in neighbor_batches(self.bits_, X, self.n_neighbors, n_outputs, plan):
            shares = neighbor_shares(distances, self.weights)
            if self.sample_weights_ is not None:
                shares *= self.sample_weights_[found]
                shares /= shares.sum(axis=1, keepdims=True)
            yield rows, self.targets_[found], shares

    def check_state(self) -> None:
        super().check_state()
        self._check_weights()
        require(self.sample_weights_ is None or self.sample_weights_.min() > 0, "a row has no weight")


class KNeighborsClassifier(BitClassifier, _Voter):
    """Classify a row by the vote of its `n_neighbors` nearest training rows, in Hamming distance.

    `weights` is "uniform" or "distance". Sample weights multiply the votes.
    """

    targets_: Annotated[np.ndarray, Array("i4", "rows")]

    def predict_proba(self, X: Any) -> np.ndarray:
        X = self._queries(X)
        probabilities = np.zeros((len(X), len(self.classes_)))
        for rows, codes, shares in self._votes(X, len(self.classes_)):
            np.add.at(probabilities[rows], (np.arange(len(codes))[:, None], codes), shares)
        return probabilities

    def check_state(self) -> None:
        super().check_state()
        require(
            0 <= self.targets_.min() <= self.targets_.max() < len(self.classes_), "a label is of no class"
        )


class KNeighborsRegressor(BitRegressor, _Voter):
    """Predict the mean target of a row's nearest training rows, weighted as in `KNeighborsClassifier`."""

    targets_: Annotated[np.ndarray, Array("f8", "rows")]

    def predict(self, X: Any) -> np.ndarray:
        X = self._queries(X)
        means = np.empty(len(X))
        for rows, values, shares in self._votes(X, 1):
            means[rows] = (values * shares).sum(axis=1)
        return means
