"""Fitted trees and networks as plain arrays: what a model file holds in place of a library's objects.

They predict as the libraries do, in the same order of operations, and classes are numbered from 0.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from bitstore.kernels.simd import read_only
from bitstore.kernels.trees import find_leaves
from bitstore.learners.saveable import Saveable

NUMERIC_OUTPUTS = ("number", "log number")
OUTPUTS = (*NUMERIC_OUTPUTS, "margin", "logit", "probability")
ACTIVATIONS: dict[str, Any] = {
    "identity": lambda x: x,
    "logistic": expit,
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
}
# Trees that are walked together, which bounds the table of leaves.
TREE_BATCH = 256


def _holds(array: Any, ndim: int, *dtypes: str) -> bool:
    return isinstance(array, np.ndarray) and array.ndim == ndim and any(array.dtype == d for d in dtypes)


@dataclass(eq=False, repr=False, kw_only=True)
class Predictor(Saveable):
    """`output` says what a score is. Two classes may share one score: above `tie`, it means the second."""

    output: str
    n_features: int
    n_scores: int
    temperature: float = 1.0
    tie: float = 0.0

    def scores(self, features: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _is_sound(self) -> bool:
        raise NotImplementedError

    @property
    def n_classes(self) -> int:
        return 0 if self.output in NUMERIC_OUTPUTS else max(2, self.n_scores)

    def decision_function(self, features: np.ndarray) -> np.ndarray:
        if features.shape[1] != self.n_features:
            raise ValueError(f"The model takes {self.n_features:,} features, not {features.shape[1]:,}.")
        scores = self.scores(features)
        return scores[:, 0] if self.n_scores == 1 else scores

    def predict(self, features: np.ndarray) -> np.ndarray:
        scores = self.decision_function(features)
        if not self.n_classes:
            return np.exp(scores) if self.output == "log number" else scores
        return (scores > self.tie).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        scores = self.decision_function(features)
        if self.output == "probability":
            return scores
        scores = scores.astype(np.float64) / self.temperature
        return np.c_[expit(-scores), expit(scores)] if scores.ndim == 1 else softmax(scores, axis=1)

    def restore_state(self, state: dict[str, Any]) -> None:
        type(self).__init__(self, **state)
        sizes = (self.n_features, self.n_scores)
        if not (
            self.output in OUTPUTS
            and all(type(size) is int and size > 0 for size in sizes)
            and self.temperature > 0
            and np.isfinite(self.tie)
            and self._is_sound()
        ):
            raise ValueError(f"the arrays of its {type(self).__name__.lower()} do not fit together")


@dataclass(eq=False, repr=False, kw_only=True)
class Network(Predictor):
    """Dense layers, with `activation` between them. A linear model has one."""

    weights: list[np.ndarray]
    biases: list[np.ndarray]
    activation: str = "identity"

    def scores(self, features: np.ndarray) -> np.ndarray:
        for depth, (weights, biases) in enumerate(zip(self.weights, self.biases, strict=True)):
            features = (ACTIVATIONS[self.activation](features) if depth else features) @ weights + biases
        return features

    def _is_sound(self) -> bool:
        sizes = [self.n_features, *map(len, self.biases)]
        return (
            self.activation in ACTIVATIONS
            and all(_holds(biases, 1, "f4", "f8") for biases in self.biases)
            and all(_holds(weights, 2, "f4", "f8") for weights in self.weights)
            and [weights.shape for weights in self.weights] == list(pairwise(sizes))
            and len(sizes) > 1
            and sizes[-1] == self.n_scores
        )


@dataclass(frozen=True)
class Tree:
    """One tree on its way into `Trees`, with children numbered from its own root."""

    tests: np.ndarray
    cuts: np.ndarray
    children: tuple[np.ndarray, np.ndarray]
    values: np.ndarray
    masses: np.ndarray
    first_score: int = 0

    @classmethod
    def from_sklearn(cls, fitted: Any, values: np.ndarray, first_score: int = 0) -> "Tree":
        tree = fitted.tree_
        children = tree.children_left, tree.children_right
        return cls(tree.feature, tree.threshold, children, values, tree.weighted_n_node_samples, first_score)


@dataclass(eq=False, repr=False, kw_only=True)
class Trees(Predictor):
    """The forks and leaves of all trees, one tree after another, each from its entry in `roots`.

    A negative entry in `tests` marks a leaf. Its `values` are added to `start`, from the tree's
    `first_scores` on, and the sum is divided by `divisor`. With `votes`, the score is instead the median
    of the trees under those weights. `masses` is the training weight that reached each fork or leaf.
    """

    roots: np.ndarray
    tests: np.ndarray
    cuts: np.ndarray
    children: np.ndarray
    values: np.ndarray
    masses: np.ndarray
    first_scores: np.ndarray
    start: np.ndarray
    divisor: float = 1.0
    votes: np.ndarray | None = None

    @classmethod
    def of(cls, trees: list[Tree], start: np.ndarray, **settings: Any) -> "Trees":
        def joined(name: str, dtype: Any) -> np.ndarray:
            return np.concatenate([getattr(tree, name) for tree in trees], dtype=dtype, casting="same_kind")

        sizes = [len(tree.tests) for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]], dtype=np.int32)
        children = np.concatenate([np.stack(tree.children, 1, dtype=np.int32) for tree in trees])
        children += np.repeat(roots, sizes)[:, None]
        return cls(
            roots=roots,
            tests=joined("tests", np.int32),
            cuts=joined("cuts", np.float64),
            children=children,
            values=joined("values", start.dtype),
            masses=joined("masses", np.float32),
            first_scores=np.array([tree.first_score for tree in trees], np.int32),
            start=start,
            n_scores=len(start),
            **settings,
        )

    def _leaves(self, features: np.ndarray, trees: slice) -> np.ndarray:
        arrays = (self.roots[trees], self.tests, self.cuts, self.children)
        return find_leaves(read_only(features, np.float32), *(read_only(a, a.dtype) for a in arrays))

    def scores(self, features: np.ndarray) -> np.ndarray:
        if self.votes is not None:
            return _weighted_median(self.values[self._leaves(features, slice(None)).T, 0], self.votes)
        scores, width = np.tile(self.start, (len(features), 1)), self.values.shape[1]
        for top in range(0, len(self.roots), TREE_BATCH):
            trees = slice(top, top + TREE_BATCH)
            for leaves, first in zip(self._leaves(features, trees), self.first_scores[trees], strict=True):
                scores[:, first : first + width] += self.values[leaves]
        return scores / self.divisor

    def _is_sound(self) -> bool:
        size = len(self.tests)
        if not (
            all(_holds(array, 1, "i4") for array in (self.roots, self.tests, self.first_scores))
            and _holds(self.children, 2, "i4")
            and _holds(self.cuts, 1, "f8")
            and _holds(self.masses, 1, "f4")
            and _holds(self.start, 1, "f4", "f8")
            and _holds(self.values, 2, self.start.dtype.str)
            and self.children.shape == (size, 2)
            and len(self.cuts) == len(self.values) == len(self.masses) == size
            and len(self.first_scores) == len(self.roots) > 0
            and len(self.start) == self.n_scores
            and (self.votes is None or (_holds(self.votes, 1, "f8") and len(self.votes) == len(self.roots)))
        ):
            return False
        forks = np.flatnonzero(self.tests >= 0)
        reached = np.concatenate([self.roots, self.children[forks].ravel()])
        # Children come after their fork, and nothing has two parents: every walk ends, inside the arrays.
        return bool(
            self.tests.max() < self.n_features
            and (self.children[forks] > forks[:, None]).all()
            and 0 <= reached.min() <= reached.max() < size
            and np.bincount(reached).max() == 1
            and self.first_scores.min() >= 0
            and 1 <= self.values.shape[1] <= self.n_scores - int(self.first_scores.max())
            and self.divisor > 0
        )


def _weighted_median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    order = np.argsort(values, axis=1)
    mass = np.cumsum(weights[order], axis=1)
    middle = (mass >= 0.5 * mass[:, -1:]).argmax(axis=1, keepdims=True)
    return np.take_along_axis(values, np.take_along_axis(order, middle, 1), 1)
