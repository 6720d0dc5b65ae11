"""k-NN estimators. Fitting keeps the bits as they are given, lazy or not; `save` copies them."""

from dataclasses import replace
from typing import Any, Self, cast, get_args

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bitstore.errors import BitstoreError
from bitstore.learners.base import BitLearner, BitRegressor, ProbabilisticClassifier
from bitstore.learners.neighbors.index import fit_index
from bitstore.learners.training_data import TrainingData
from bitstore.matrix import without_layer
from bitstore.model.neighbors import Neighbors, NeighborVote, Weighting
from bitstore.model.search import check_neighbor_count
from bitstore.runtime import Memory, Plan


class NearestNeighbors(BitLearner):
    """Search by Hamming distance, the number of nodes that differ. Ties go to the lower row.

    The search is exact. With `approximate=True`, `fit` builds an index, and a search finds at least 95 % of
    the nearest rows in a fraction of the time. The distances of those that it finds are still exact.
    """

    predictor_: Neighbors

    def __init__(self, n_neighbors: int = 5, memory: Memory = None, *, approximate: bool = False) -> None:
        self.n_neighbors = n_neighbors
        self.memory = memory
        self.approximate = approximate

    def fit(self, X: Any, y: Any = None) -> Self:
        X = without_layer(self._training_bits(X))
        check_neighbor_count(self.n_neighbors, len(X))
        index = fit_index(X, Plan.of(self.memory)) if self.approximate else None
        self.predictor_ = Neighbors(bits=X, k=self.n_neighbors, index=index)
        return self

    def _predictor(self) -> Neighbors:
        return replace(self.predictor_, k=self.n_neighbors)

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Distances and row numbers, nearest first. Without X, each training row's nearest other rows."""
        check_is_fitted(self)
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        queries, plan = (None, Plan.of(self.memory)) if X is None else self._input(X)
        distances, rows = self.predictor_.search(queries, k, plan)
        return (distances, rows) if return_distance else rows


class _Voter(NearestNeighbors):
    predictor_: NeighborVote

    def __init__(self, n_neighbors: int = 5, weights: str = "uniform", memory: Memory = None) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.memory = memory

    def _fit(self, data: TrainingData, plan: Plan) -> None:
        check_neighbor_count(self.n_neighbors, len(data))
        self.predictor_ = NeighborVote(
            bits=without_layer(data.X),
            k=self.n_neighbors,
            rows=data.rows,
            targets=data.y,
            class_count=0 if data.classes is None else len(data.classes),
            weighting=self._weighting(),
            sample_weights=data.weights.copy() if np.ptp(data.weights) else None,
        )

    def _predictor(self) -> NeighborVote:
        return replace(self.predictor_, k=self.n_neighbors, weighting=self._weighting())

    def _weighting(self) -> Weighting:
        if self.weights not in get_args(Weighting):
            raise BitstoreError(f'weights must be "uniform" or "distance", not {self.weights!r}.')
        return cast(Weighting, self.weights)


class KNeighborsClassifier(ProbabilisticClassifier, _Voter):
    """Classify a row by the vote of its `n_neighbors` nearest training rows, in Hamming distance.

    `weights` is "uniform" or "distance". Sample weights multiply the votes.
    """


class KNeighborsRegressor(BitRegressor, _Voter):
    """Predict the mean target of a row's nearest training rows, weighted as in `KNeighborsClassifier`."""
