"""Fitted trees and networks as plain arrays: what a model file holds in place of a library's objects.

They predict as the libraries do, in the same order of operations, and classes are numbered from 0.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from scipy.special import expit, softmax

from bitstore.kernels.simd import read_only
from bitstore.kernels.trees import find_leaves
from bitstore.learners.saveable import Array, Saveable, require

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

    def check_state(self) -> None:
        require(
            self.output in OUTPUTS
            and min(self.n_features, self.n_scores, self.temperature) > 0
            and np.isfinite([self.tie, self.temperature]).all()
            and (self.n_classes or self.n_scores == 1)
            and (self.output != "probability" or self.n_scores > 1),
            "its predictor is malformed",
        )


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

    def check_state(self) -> None:
        super().check_state()
        sizes = [self.n_features, *(biases.size for biases in self.biases)]
        require(
            self.activation in ACTIVATIONS
            and all(array.dtype in ("f4", "f8") for array in self.weights + self.biases)
            and all(biases.ndim == 1 for biases in self.biases)
            and [weights.shape for weights in self.weights] == list(pairwise(sizes))
            and len(sizes) > 1
            and sizes[-1] == self.n_scores,
            "the layers of its network do not fit together",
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

    roots: Annotated[np.ndarray, Array("i4", "trees")]
    tests: Annotated[np.ndarray, Array("i4", "forks and leaves")]
    cuts: Annotated[np.ndarray, Array("f8", "forks and leaves", finite=False)]
    children: Annotated[np.ndarray, Array("i4", "forks and leaves", 2)]
    values: Annotated[np.ndarray, Array("f4 f8", "forks and leaves", "scores of a tree")]
    masses: Annotated[np.ndarray, Array("f4", "forks and leaves", finite=False)]
    first_scores: Annotated[np.ndarray, Array("i4", "trees")]
    start: Annotated[np.ndarray, Array("f4 f8", "scores")]
    divisor: float = 1.0
    votes: Annotated[np.ndarray | None, Array("f8", "trees")] = None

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

    def check_state(self) -> None:
        super().check_state()
        forks = np.flatnonzero(self.tests >= 0)
        reached = np.concatenate([self.roots, self.children[forks].ravel()])
        # Children come after their fork, and nothing has two parents: every walk ends, inside the arrays.
        require(
            len(self.roots)
            and 0 <= reached.min() <= reached.max() < len(self.tests)
            and (self.children[forks] > forks[:, None]).all()
            and np.bincount(reached).max() == 1
            and self.tests.max() < self.n_features
            and self.values.dtype == self.start.dtype
            and len(self.start) == self.n_scores
            and self.first_scores.min() >= 0
            and 1 <= self.values.shape[1] <= self.n_scores - int(self.first_scores.max())
            and (self.votes is None or self.n_scores == 1)
            and self.divisor > 0,
            "its trees are malformed",
        )


def _weighted_median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    order = np.argsort(values, axis=1)
    mass = np.cumsum(weights[order], axis=1)
    middle = (mass >= 0.5 * mass[:, -1:]).argmax(axis=1, keepdims=True)
    return np.take_along_axis(values, np.take_along_axis(order, middle, 1), 1)
