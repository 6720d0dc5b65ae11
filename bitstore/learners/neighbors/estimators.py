"""k-NN estimators. Fitting keeps the bits as they are given, lazy or not; `save` copies them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from bitstore.errors import BitstoreError
from bitstore.learners.base import BitLearner, encode_classes, encode_numbers
from bitstore.learners.neighbors.search import check_neighbor_count, nearest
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
    """Exact search by Hamming distance, the number of nodes that differ. Ties go to the lower row."""

    def __init__(self, n_neighbors: int = 5, memory: Memory = None) -> None:
        self.n_neighbors = n_neighbors
        self.memory = memory

    def fit(self, X: Any, y: Any = None) -> "NearestNeighbors":
        self._keep(self._training_bits(X), None)
        return self

    def _keep(self, X: BitMatrix, used: np.ndarray | None) -> None:
        check_neighbor_count(self.n_neighbors, len(X))
        self.bits_ = without_layer(X)
        self.rows_ = None if used is None or used.all() else np.flatnonzero(used)

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Distances and row numbers, nearest first. Without X, each training row's nearest other rows."""
        check_is_fitted(self)
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        distances, rows = nearest(self.bits_, None if X is None else self._bits(X), k, Plan.of(self.memory))
        rows = rows if self.rows_ is None else self.rows_[rows]
        return (distances, rows) if return_distance else rows


class _Voter(NearestNeighbors):
    targets_: np.ndarray

    def __init__(self, n_neighbors: int = 5, weights: str = "uniform", memory: Memory = None) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.memory = memory

    def _keep(self, X: BitMatrix, used: np.ndarray | None) -> None:
        if self.weights not in ("uniform", "distance"):
            raise BitstoreError(f'weights must be "uniform" or "distance", not {self.weights!r}.')
        super()._keep(X, used)

    def _votes(
        self, X: BitMatrix, n_outputs: int, kept: int
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """`(rows, targets of their neighbours, shares)`, with room for `kept` numbers a row."""
        plan = Plan.of(self.memory).reserve(
            8 * kept * len(X) + self.targets_.nbytes, f"predicting {len(X):,} rows", "take fewer at a time"
        )
        for rows, distances, found in neighbor_batches(self.bits_, X, self.n_neighbors, n_outputs, plan):
            yield rows, self.targets_[found], neighbor_shares(distances, self.weights)


class KNeighborsClassifier(ClassifierMixin, _Voter):
    """The vote of the nearest rows, with "uniform" or "distance" `weights`."""

    def fit(self, X: Any, y: Any = None) -> "KNeighborsClassifier":
        X, self.targets_, _ = self._training_classes(X, y)
        n_rows = len(np.asarray(y))
        self._keep(X, None if len(X) == n_rows else encode_classes(y, n_rows)[1] >= 0)
        return self

    def _tallies(self, X: BitMatrix, kept: int) -> Iterator[tuple[slice, np.ndarray]]:
        for rows, codes, shares in self._votes(X, len(self.classes_), kept):
            tally = np.zeros((len(codes), len(self.classes_)))
            np.add.at(tally, (np.arange(len(codes))[:, None], codes), shares)
            yield rows, tally

    def predict_proba(self, X: Any) -> np.ndarray:
        X = self._bits(X)
        probabilities = np.empty((len(X), len(self.classes_)))
        for rows, tally in self._tallies(X, len(self.classes_)):
            probabilities[rows] = tally
        return probabilities

    def predict(self, X: Any) -> np.ndarray:
        X = self._bits(X)
        codes = np.empty(len(X), np.int32)
        for rows, tally in self._tallies(X, 2):
            codes[rows] = tally.argmax(axis=1)
        return self.classes_[codes]


class KNeighborsRegressor(RegressorMixin, _Voter):
    """The mean target of the nearest rows, with "uniform" or "distance" `weights`."""

    def fit(self, X: Any, y: Any = None) -> "KNeighborsRegressor":
        X, self.targets_, _ = self._training_numbers(X, y)
        n_rows = len(np.asarray(y))
        self._keep(X, None if len(X) == n_rows else ~np.isnan(encode_numbers(y, n_rows)))
        return self

    def predict(self, X: Any) -> np.ndarray:
        X = self._bits(X)
        means = np.empty(len(X))
        for rows, values, shares in self._votes(X, 1, 1):
            means[rows] = (values * shares).sum(axis=1)
        return means
