"""Predictors that hold the bits of their training rows, and look for the nearest of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from bitstore.kernels.bits import transposed
from bitstore.matrix import (
    BitMatrix,
    Rows,
    as_integers,
    count_features,
    nodes_per_feature,
    spans,
    without_layer,
    words_for,
)
from bitstore.model.fields import Array, Plain, require
from bitstore.model.index import InvertedIndex, approximate_nearest
from bitstore.model.linear import STRIP_NODES
from bitstore.model.links import OutputKind
from bitstore.model.predictor import Predictor
from bitstore.model.search import check_neighbor_count, nearest
from bitstore.runtime import Plan

Weighting = Literal["uniform", "distance"]

READING_BYTES = 2**26
_BATCH_CELLS = 2**20  # neighbours, or votes, held at once while predicting


@dataclass(eq=False, repr=False)
class NodeWeights(Plain):
    """Whole-number weights for the features of an encoding, in a weighted Hamming distance."""

    encoding: str
    weights: Annotated[np.ndarray, Array("i8", "features")]


@dataclass(eq=False, repr=False, kw_only=True)
class Neighbors(Predictor):
    """Searches for `k` rows, and predicts nothing."""

    bits: Annotated[BitMatrix, Array(None, "rows", "searched nodes")]
    k: int
    rows: Annotated[np.ndarray | None, Array("i8", "rows")] = None
    """The number that each row had in training, if some rows were left out."""
    index: InvertedIndex | None = None
    metric: NodeWeights | None = None
    """If set, `bits` is the thermometer code of the rows under these weights."""

    def search(self, X: BitMatrix | None, k: int, plan: Plan) -> tuple[np.ndarray, np.ndarray]:
        """Distances and row numbers, nearest first. Without X, each training row's nearest other rows."""
        distances, found = self._nearest(X, k, plan)
        return distances, found if self.rows is None else self.rows[found]

    def _nearest(self, X: BitMatrix | None, k: int, plan: Plan) -> tuple[np.ndarray, np.ndarray]:
        if X is not None and self.metric:
            X = thermometer_code(X, self.metric.encoding, self.metric.weights)
        if self.index is None:
            return nearest(self.bits, X, k, plan)
        return approximate_nearest(self.bits, self.index, X, k, plan)

    def _batches(self, X: BitMatrix, held: int, plan: Plan) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """`(rows, distances, neighbours)` for some rows at a time, beside the outputs and `held` bytes."""
        n_outputs = self.n_classes or 1
        size = 8 * n_outputs * len(X) + held + 32 * _BATCH_CELLS
        plan = plan.reserve(size, f"predicting {len(X):,} rows", "take fewer at a time")
        for rows in spans(len(X), max(1, _BATCH_CELLS // max(self.k, n_outputs, 8))):
            yield rows, *self._nearest(X[rows], self.k, plan)

    def node_weights(self, n_nodes: int) -> np.ndarray | None:
        return self.metric.weights if self.metric and self.metric.encoding == "bits" else None

    def check_nodes(self, n_nodes: int) -> None:
        check_neighbor_count(self.k, len(self.bits))
        if self.metric:
            weights, n_features = self.metric.weights, count_features(n_nodes, self.metric.encoding)
            in_range = 0 <= weights.min() <= weights.max() <= self.bits.n_nodes
            require(len(weights) == n_features and in_range, "its weights do not fit its bits")
            n_nodes = int(weights.sum())
        require(self.bits.n_nodes == n_nodes, "its bits do not fit its nodes")
        if self.index is not None:
            fits = len(self.index.lists) == len(self.bits) and self.index.sketch.max() < n_nodes
            require(fits, "its index does not fit its bits")


@dataclass(eq=False, repr=False, kw_only=True)
class NeighborVote(Neighbors):
    """The shares of the classes among the nearest rows, or the mean of their numbers."""

    targets: Annotated[np.ndarray, Array("i4 f8", "rows")]
    """Numbers, or int32 indices of classes."""
    class_count: int
    weighting: Weighting
    sample_weights: Annotated[np.ndarray | None, Array("f8", "rows")] = None

    @property
    def output(self) -> OutputKind:
        return "probability" if self.class_count else "number"

    @property
    def n_classes(self) -> int:
        return self.class_count

    def outputs(self, X: BitMatrix, plan: Plan) -> np.ndarray:
        outputs = np.zeros((len(X), self.n_classes) if self.n_classes else len(X))
        for rows, distances, found in self._batches(X, self.targets.nbytes, plan):
            shares, targets = _vote_shares(distances, self.weighting), self.targets[found]
            if self.sample_weights is not None:
                shares *= self.sample_weights[found]
                shares /= shares.sum(axis=1, keepdims=True)
            if self.n_classes:
                np.add.at(outputs[rows], (np.arange(len(found))[:, None], targets), shares)
            else:
                outputs[rows] = (targets * shares).sum(axis=1)
        return outputs

    def check_state(self) -> None:
        if self.class_count:
            in_range = 0 <= self.targets.min() <= self.targets.max() < self.class_count
            require(self.targets.dtype.kind == "i" and in_range, "a label is of no class")
        require(self.sample_weights is None or self.sample_weights.min() > 0, "a row has no weight")


def _vote_shares(distances: np.ndarray, weighting: Weighting) -> np.ndarray:
    """Each neighbour's share of the vote. By distance, exact matches take it all."""
    if weighting == "uniform":
        return np.full(distances.shape, 1 / distances.shape[1])
    shares = np.where(distances[:, :1] == 0, distances == 0, 1 / np.maximum(distances, 1))
    return shares / shares.sum(axis=1, keepdims=True)


@dataclass(eq=False, repr=False, kw_only=True)
class PropagatedLabels(Neighbors):
    """The weighted mean of the class distributions of the nearest rows."""

    distributions: Annotated[np.ndarray, Array("f8", "rows", "classes")]

    @property
    def output(self) -> OutputKind:
        return "probability"

    @property
    def n_classes(self) -> int:
        return self.distributions.shape[1]

    def outputs(self, X: BitMatrix, plan: Plan) -> np.ndarray:
        probabilities = np.zeros((len(X), self.n_classes))
        for rows, distances, found in self._batches(X, self.distributions.nbytes, plan):
            weights = link_weights(distances)
            shares = weights / weights.sum(axis=1, keepdims=True)
            for share, neighbour in zip(shares.T, found.T, strict=True):
                probabilities[rows] += share[:, None] * self.distributions[neighbour]
        return probabilities


def link_weights(distances: np.ndarray) -> np.ndarray:
    """Links weaken with distance, on the scale of each row's own farthest neighbour."""
    weights = distances * (-3.0 / np.maximum(distances[:, -1:], 1))
    return np.exp(weights, out=weights)


def thermometer_code(X: BitMatrix, encoding: str, weights: np.ndarray) -> BitMatrix:
    """A lazy matrix with `weights[f]` bits for feature f, whose Hamming distance is the weighted one.

    A feature of weight c has c levels, evenly spaced in (0, 1), and sets a bit for each level below its
    value. Two rows then differ in c·|a − b| bits: exactly for a bit, and to within one for a word.
    """
    ends = np.cumsum(weights)
    return BitMatrix(_Thermometer(without_layer(X), encoding, weights, ends), range(len(X)), range(ends[-1]))


@dataclass(frozen=True, eq=False)
class _Thermometer:
    X: BitMatrix
    encoding: str
    weights: np.ndarray
    ends: np.ndarray

    @property
    def chunk_rows(self) -> int:
        return self.X.chunk_rows or 2048  # never 0: the words are computed, so they are worth caching

    @property
    def scratch(self) -> int:
        return self.X.scratch + READING_BYTES

    def read(self, rows: Rows, words: range) -> np.ndarray:
        X, size = self.X[rows], self._size
        levels = np.arange(64 * words.start, min(64 * words.stop, self.ends[-1]))
        features = np.searchsorted(self.ends, levels, side="right")
        heights = (self.ends[features] - levels - 0.5) / self.weights[features]
        strips, places = np.divmod(features, STRIP_NODES // size)
        columns = np.zeros((64 * len(words), words_for(len(X))), np.uint64)
        for strip in np.unique(strips):
            inside = np.flatnonzero(strips == strip)
            part = X[:, strip * STRIP_NODES : (strip + 1) * STRIP_NODES].words()
            columns[inside] = self._columns(part, places[inside], heights[inside])
        return transposed(columns)[: len(X)]

    @property
    def _size(self) -> int:
        return nodes_per_feature(self.encoding)

    def _columns(self, words: np.ndarray, features: np.ndarray, heights: np.ndarray) -> np.ndarray:
        """For each level, whether each row's feature is above it, packed along the rows."""
        if self.encoding == "bits":
            return transposed(words)[features]
        values = np.ascontiguousarray(as_integers(words, 64 * words.shape[1], self.encoding).T)
        cuts = (heights * 2.0**self._size).astype(values.dtype)
        packed = np.zeros((len(features), 8 * words_for(len(words))), np.uint8)
        for some in spans(len(features), 64):
            above = values[features[some]] > cuts[some, None]
            packed[some, : -(-len(words) // 8)] = np.packbits(above, axis=1, bitorder="little")
        return packed.view(np.uint64)
