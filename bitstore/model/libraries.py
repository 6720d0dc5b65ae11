"""Other libraries' trees and networks as plain arrays, which predict without those libraries.

They take the bits unpacked to numbers, and follow the libraries' order of operations.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, Literal

import numpy as np

from bitstore.errors import ModelError
from bitstore.kernels.simd import read_only
from bitstore.kernels.trees import find_leaves
from bitstore.matrix import BitMatrix, as_numbers, count_features, slab_bytes, slab_rows, spans
from bitstore.model.fields import Array, Plain, require
from bitstore.model.links import Link, OutputKind, per_class
from bitstore.model.predictor import Predictor, predict_blocks
from bitstore.runtime import Plan

# Trees that are walked together, which bounds the table of leaves.
TREE_BATCH = 256
# Centred rows are scaled to the absolute sum that this many centred bits have.
NORM_FEATURES = 256
WORKING_MEMORY = 16
"""MiB for a task beside its features, such as for the chunks in which scikit-learn computes distances."""


def _logistic(values: np.ndarray) -> np.ndarray:
    from scipy.special import expit  # takes 50 ms, and few networks need it

    return expit(values)


ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "identity": lambda x: x,
    "logistic": _logistic,
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
}


@dataclass(eq=False, repr=False)
class Features(Plain):
    """How packed words become a library's features."""

    n_nodes: int
    encoding: str
    dtype: Literal["float32", "float64"] = "float32"
    centres: Annotated[np.ndarray | None, Array("f4 f8", "features")] = None
    """If set, features are centred, and scaled so that a step of descent does as much at any width."""

    def __len__(self) -> int:
        return count_features(self.n_nodes, self.encoding)

    def __call__(self, words: np.ndarray) -> np.ndarray:
        features = as_numbers(words, self.n_nodes, self.encoding, self.dtype)
        if self.centres is not None:
            features -= self.centres
            features *= min(1.0, NORM_FEATURES / len(self.centres))
        return features

    def check_state(self) -> None:
        require(self.centres is None or len(self.centres) == len(self), "its scaling does not fit it")


@dataclass(eq=False, repr=False, kw_only=True)
class ArrayModel(Plain):
    """A model of features, with scikit-learn's methods of prediction. Classes are numbered from 0."""

    link: Link
    n_features: int
    n_scores: int
    tie: float = 0.0
    """Where two classes share one score, it means the second above this."""

    def raw_scores(self, features: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def feature_weights(self) -> np.ndarray:
        """For each feature, the size of its weights or the rows that it splits."""
        raise NotImplementedError

    def decision_function(self, features: np.ndarray) -> np.ndarray:
        scores = self._checked_scores(features)
        return scores[:, 0] if self.n_scores == 1 else scores

    def predict(self, features: np.ndarray) -> np.ndarray:
        scores = self._checked_scores(features)
        if self.link.output == "number":
            return self.link.predict(scores)
        return (scores[:, 0] > self.tie).astype(np.intp) if self.n_scores == 1 else scores.argmax(axis=1)

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        return self.link.predict(self._checked_scores(features))

    def _checked_scores(self, features: np.ndarray) -> np.ndarray:
        if features.shape[1] != self.n_features:
            raise ValueError(f"The model takes {self.n_features:,} features, not {features.shape[1]:,}.")
        return self.raw_scores(features)

    def check_state(self) -> None:
        require(min(self.n_features, self.n_scores) > 0 and np.isfinite(self.tie), "its model is malformed")


@dataclass(eq=False, repr=False, kw_only=True)
class Network(ArrayModel):
    """Dense layers, with `activation` between them. A linear model has one."""

    weights: list[np.ndarray]
    biases: list[np.ndarray]
    activation: str = "identity"

    def raw_scores(self, features: np.ndarray) -> np.ndarray:
        for depth, (weights, biases) in enumerate(zip(self.weights, self.biases, strict=True)):
            features = (ACTIVATIONS[self.activation](features) if depth else features) @ weights + biases
        return features

    def feature_weights(self) -> np.ndarray:
        return np.linalg.norm(self.weights[0], axis=1)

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
    """One tree on its way into a `Forest`, with children numbered from its own root."""

    tests: np.ndarray
    cuts: np.ndarray
    children: tuple[np.ndarray, np.ndarray]
    values: np.ndarray
    masses: np.ndarray
    first_score: int = 0


@dataclass(eq=False, repr=False, kw_only=True)
class Forest(ArrayModel):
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
    def of(cls, trees: list[Tree], start: np.ndarray, **settings: Any) -> "Forest":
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

    def __len__(self) -> int:
        return len(self.roots)

    def _leaves(self, features: np.ndarray, trees: slice) -> np.ndarray:
        arrays = (self.roots[trees], self.tests, self.cuts, self.children)
        return find_leaves(read_only(features, np.float32), *(read_only(a, a.dtype) for a in arrays))

    def raw_scores(self, features: np.ndarray) -> np.ndarray:
        if self.votes is not None:
            return _weighted_median(self.values[self._leaves(features, slice(None)).T, 0], self.votes)
        scores, width = np.tile(self.start, (len(features), 1)), self.values.shape[1]
        for top in range(0, len(self.roots), TREE_BATCH):
            trees = slice(top, top + TREE_BATCH)
            for leaves, first in zip(self._leaves(features, trees), self.first_scores[trees], strict=True):
                scores[:, first : first + width] += self.values[leaves]
        return scores / self.divisor

    def feature_weights(self) -> np.ndarray:
        forks = self.tests >= 0
        return np.bincount(self.tests[forks], self.masses[forks], self.n_features)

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


@dataclass(eq=False, repr=False)
class LibraryPredictor(Predictor):
    """Another library's model, which is given the features of a slab of rows at a time."""

    features: Features
    model: ArrayModel
    target: Link | None = None
    """From the model's numbers to the target's, if it learned a standardised one."""

    @property
    def output(self) -> OutputKind | None:
        return self.model.link.output

    @property
    def n_classes(self) -> int:
        return self.model.link.n_classes(self.model.n_scores)

    def arrays(self) -> ArrayModel:
        """The model as plain arrays, or a ModelError if it has no such form."""
        return self.model

    def outputs(self, X: BitMatrix, plan: Plan) -> np.ndarray:
        if self.output == "number":
            numbers = self.apply("predict", X, plan)
            return numbers if self.target is None else self.target.predict(numbers[:, None])
        if self.output == "score":
            scores = self.apply("decision_function", X, plan)
            return per_class(scores[:, None]) if scores.ndim == 1 else scores
        return self.apply("transform" if self.output == "distance" else "predict_proba", X, plan)

    def codes(self, X: BitMatrix, plan: Plan) -> np.ndarray:
        return self.apply("predict", X, plan)

    def apply(self, method: str, X: BitMatrix, plan: Plan) -> np.ndarray:
        """One of the model's methods, on all the rows."""
        slab, encoding = slab_rows(len(self.features)), self.features.encoding
        shared = self._method(method), self.features, slab
        # One row shows the size of a result, which for a transformer may be anything.
        first = _apply(BitMatrix.from_words(np.zeros((1, X.n_words), np.uint64), X.n_nodes), *shared)
        return predict_blocks(
            _apply,
            X,
            *shared,
            plan=plan,
            result_bytes=2 * first.nbytes,
            row_bytes=16 * X.n_words,
            task_bytes=slab_bytes(X.n_nodes, encoding) + WORKING_MEMORY * 2**20,
            block_rows=max(X.chunk_rows, 4 * slab),
            multiple_of=slab,
        )

    def _method(self, name: str) -> Callable[[np.ndarray], np.ndarray]:
        return getattr(self.model, name)

    def node_weights(self, n_nodes: int) -> np.ndarray | None:
        try:
            return self.arrays().feature_weights() if self.features.encoding == "bits" else None
        except ModelError:
            return None

    def check_nodes(self, n_nodes: int) -> None:
        fits = self.features.n_nodes == n_nodes and self.model.n_features == len(self.features)
        require(fits, "its features do not fit its nodes")


def _apply(block: BitMatrix, method: Callable[..., np.ndarray], features: Features, slab: int) -> np.ndarray:
    words = block.words()
    return np.concatenate([method(features(words[rows])) for rows in spans(len(words), slab)])
