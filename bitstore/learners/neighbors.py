"""Nearest neighbours by Hamming distance. Fitting keeps lazy bits lazy, and `save` copies them."""

from dataclasses import replace
from typing import Annotated, Any, Self, get_args

import numpy as np

from bitstore.kernels.bits import pick
from bitstore.kernels.linear import transposed_times
from bitstore.learners.base import BitLearner, BitRegressor, ProbabilisticClassifier
from bitstore.learners.copies import hash_rows
from bitstore.learners.random_layer import check_fitted
from bitstore.learners.training_data import TrainingData
from bitstore.matrix import BitMatrix, load, spans, without_layer
from bitstore.model.index import BAND_ROWS, InvertedIndex, nearest_centres
from bitstore.model.neighbors import Neighbors, NeighborVote, Weighting
from bitstore.model.predictor import predict_blocks
from bitstore.model.search import check_neighbor_count
from bitstore.ranges import Count, OneOf, check_parameters
from bitstore.runtime import Memory, Plan, map_tasks
from bitstore.runtime.parallel import locally

Weights = Annotated[Weighting, OneOf(*get_args(Weighting))]

RECALL = 0.965  # a margin above 0.95, since it is measured on a sample
SKETCH_NODES = 2048
SAMPLE_ROWS_A_LIST, ROUNDS = 32, 5


class NearestNeighbors(BitLearner):
    """Search by Hamming distance, the number of nodes that differ. Ties go to the lower row.

    The search is exact. With `approximate=True`, `fit` builds an index, and a search finds at least 95 % of
    the nearest rows in a fraction of the time. The distances of those that it finds are still exact.
    """

    predictor_: Neighbors

    def __init__(
        self, n_neighbors: Annotated[int, Count()] = 5, memory: Memory = None, *, approximate: bool = False
    ) -> None:
        self.n_neighbors = n_neighbors
        self.memory = memory
        self.approximate = approximate

    def fit(self, X: Any, y: Any = None) -> Self:
        return self._index(*self._training_bits(X))

    def fit_bits(self, X: BitMatrix, plan: Plan) -> Self:
        """Fit inside a larger job's budget."""
        return self._index(*self._training_bits(X, plan))

    def _index(self, X: BitMatrix, plan: Plan) -> Self:
        X = without_layer(X)
        check_neighbor_count(self.n_neighbors, len(X))
        index = fit_index(X, plan) if self.approximate else None
        self.predictor_ = Neighbors(bits=X, k=self.n_neighbors, index=index)
        return self

    def _predictor(self) -> Neighbors:
        return replace(self.predictor_, k=self.n_neighbors)

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Distances and row numbers, nearest first. Without X, each training row's nearest other rows."""
        check_fitted(self, "predictor_")
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        queries, plan = (None, Plan.of(self.memory)) if X is None else self._input(X)
        distances, rows = self.predictor_.search(queries, k, plan)
        return (distances, rows) if return_distance else rows


class _Voter(NearestNeighbors):
    predictor_: NeighborVote

    def __init__(
        self, n_neighbors: Annotated[int, Count()] = 5, weights: Weights = "uniform", memory: Memory = None
    ) -> None:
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
            weighting=self.weights,
            sample_weights=data.weights.copy() if np.ptp(data.weights) else None,
        )

    def _predictor(self) -> NeighborVote:
        check_parameters(self)
        return replace(self.predictor_, k=self.n_neighbors, weighting=self.weights)


class KNeighborsClassifier(ProbabilisticClassifier, _Voter):
    """Classify a row by the vote of its `n_neighbors` nearest training rows, in Hamming distance.

    `weights` is "uniform" or "distance". Sample weights multiply the votes.
    """


class KNeighborsRegressor(BitRegressor, _Voter):
    """Predict the mean target of a row's nearest training rows, weighted as in `KNeighborsClassifier`."""


def fit_index(X: BitMatrix, plan: Plan, recall: float = RECALL) -> InvertedIndex:
    """The centres of an inverted index, and the list of each row."""
    rng, n_lists = np.random.default_rng(0), max(1, min(int(3 * len(X) ** 0.5), len(X) // 256))
    sketch = np.sort(rng.choice(X.n_nodes, min(X.n_nodes, SKETCH_NODES), replace=False))
    sample = np.sort(rng.choice(len(X), min(len(X), SAMPLE_ROWS_A_LIST * n_lists), replace=False))
    purpose = f"an index of {len(X):,} rows"
    plan = plan.reserve(len(sample) * len(sketch) // 3 + 40 * len(X), purpose)
    reading = plan.reserve_tasks(X[:, sketch].scratch + 2**24, purpose)
    centres = _majority_centres(load(X[sample, sketch], reading), n_lists, rng, reading.workers)
    found = predict_blocks(
        _list_and_hash,
        X,
        sketch,
        centres,
        plan=plan,
        result_bytes=16,
        row_bytes=32 * X.n_words,
        task_bytes=8 * BAND_ROWS * n_lists,
        label="Indexing",
    )
    return InvertedIndex(sketch, centres, found[:, 0].astype(np.int32), _earlier_equals(found[:, 1]), recall)


def _majority_centres(words: np.ndarray, count: int, rng: np.random.Generator, workers: int) -> np.ndarray:
    """Lloyd's method on bits: a centre takes each bit from the majority of its rows."""
    centres = words[np.sort(rng.choice(len(words), count, replace=False))]
    for _ in range(ROUNDS):
        blocks = (words[rows] for rows in spans(len(words), 4096))
        with locally():
            lists = np.vstack(list(map_tasks(nearest_centres, blocks, centres, 1, workers=workers)))[:, 0]
        order, sizes = np.argsort(lists, kind="stable"), np.bincount(lists, minlength=count)
        for number, rows in enumerate(np.split(order, np.cumsum(sizes)[:-1])):
            if len(rows):
                ones = transposed_times(words[rows], np.ones((len(rows), 1)))[:, 0]
                centres[number] = np.packbits(2 * ones > len(rows), bitorder="little").view(np.uint64)
    return centres


def _list_and_hash(block: BitMatrix, sketch: np.ndarray, centres: np.ndarray) -> np.ndarray:
    words = block.words()
    lists = nearest_centres(pick(words, sketch), centres, 1)[:, 0]
    return np.column_stack([lists, hash_rows(words).view(np.int64)])


def _earlier_equals(hashes: np.ndarray) -> np.ndarray:
    order, counts = np.argsort(hashes, kind="stable"), np.empty(len(hashes), np.int32)
    counts[order] = np.arange(len(hashes)) - np.searchsorted(hashes[order], hashes[order])
    return counts
