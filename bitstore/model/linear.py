"""Predictors that multiply the bits by a matrix: linear models, and the centres of clusters."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from bitstore.kernels.linear import times
from bitstore.matrix import STRIP_WORDS, BitMatrix, spans
from bitstore.model.fields import Array, require
from bitstore.model.links import Link, OutputKind, highest
from bitstore.model.predictor import Predictor, predict_blocks, strips
from bitstore.runtime import Plan

STRIP_NODES = 64 * STRIP_WORDS
WHOLE_ROW_NODES = 2 * STRIP_NODES  # up to this many nodes a task holds whole rows, and reads them once
BLOCK_CELLS = 2**19


def from_scores(
    X: BitMatrix,
    weights: np.ndarray,
    finish: Callable[..., np.ndarray],
    *shared: Any,
    plan: Plan,
    label: str | None = None,
) -> np.ndarray:
    """`finish(X @ weights, *shared)`, block by block, so that only what it gives is kept for each row."""
    like, n_columns = finish(np.zeros((0, weights.shape[1])), *shared), weights.shape[1]
    nodes = X.n_nodes if X.n_nodes <= WHOLE_ROW_NODES else STRIP_NODES
    return predict_blocks(
        _finished_scores,
        X,
        weights,
        finish,
        shared,
        plan=plan,
        result_bytes=like.itemsize * math.prod(like.shape[1:]),
        row_bytes=nodes // 4 + 48 * (n_columns + 16),
        task_bytes=16 * nodes * (n_columns + 16),
        block_rows=max(64, min(8192, BLOCK_CELLS // n_columns)),
        label=label,
    )


def _finished_scores(
    block: BitMatrix, weights: np.ndarray, finish: Callable[..., np.ndarray], shared: tuple
) -> np.ndarray:
    if block.n_nodes <= WHOLE_ROW_NODES:
        return finish(times(block.words(), weights), *shared)
    parts = map(times, strips(block), (weights[nodes] for nodes in spans(block.n_nodes, STRIP_NODES)))
    return finish(sum(parts, np.zeros((len(block), weights.shape[1]))), *shared)


@dataclass(eq=False, repr=False)
class Linear(Predictor):
    """Raw scores of `bits @ weights + intercepts`."""

    weights: Annotated[np.ndarray, Array("f8", "nodes", "outputs")]
    intercepts: Annotated[np.ndarray, Array("f8", "outputs")]
    link: Link

    @property
    def output(self) -> OutputKind:
        return self.link.output

    @property
    def n_classes(self) -> int:
        return self.link.n_classes(len(self.intercepts))

    def apply(self, finish: Callable[[np.ndarray], np.ndarray], X: BitMatrix, plan: Plan) -> np.ndarray:
        """A function of each block's raw scores."""
        plan = plan.reserve(self.weights.nbytes, "this model")
        return from_scores(X, self.weights, _shifted, self.intercepts, finish, plan=plan, label="Predicting")

    def outputs(self, X: BitMatrix, plan: Plan) -> np.ndarray:
        return self.apply(self.link.predict, X, plan)

    def codes(self, X: BitMatrix, plan: Plan) -> np.ndarray:
        return self.apply(highest, X, plan)

    def node_weights(self, n_nodes: int) -> np.ndarray:
        return np.linalg.norm(self.weights, axis=1)

    def check_nodes(self, n_nodes: int) -> None:
        require(len(self.weights) == n_nodes, "its weights do not fit its nodes")


def _shifted(scores: np.ndarray, intercepts: np.ndarray, finish: Callable[..., np.ndarray]) -> np.ndarray:
    return finish(scores + intercepts)


@dataclass(eq=False, repr=False)
class Centres(Predictor):
    """Clusters, by the Euclidean distance between the bits and real-valued centres."""

    centres: Annotated[np.ndarray, Array("f4", "nodes", "clusters")]

    @property
    def output(self) -> OutputKind:
        return "distance"

    def outputs(self, X: BitMatrix, plan: Plan) -> np.ndarray:
        squares = self._apply(squared_distances, with_ones(self.centres), X, plan)
        return np.sqrt(squares, out=squares)

    def codes(self, X: BitMatrix, plan: Plan) -> np.ndarray:
        return self._apply(closest, self.centres, X, plan)

    def inertias(self, X: BitMatrix, plan: Plan) -> np.ndarray:
        """Each row's squared distance to its nearest centre."""
        return self._apply(smallest_distance, with_ones(self.centres), X, plan)

    def _apply(
        self, finish: Callable[..., np.ndarray], weights: np.ndarray, X: BitMatrix, plan: Plan
    ) -> np.ndarray:
        plan = plan.reserve(2 * self.centres.nbytes, "this model")
        return from_scores(X, weights, finish, squared_norms(self.centres), plan=plan, label="Assigning rows")

    def check_nodes(self, n_nodes: int) -> None:
        require(len(self.centres) == n_nodes and self.centres.size, "its centres do not fit its nodes")


def squared_norms(centres: np.ndarray) -> np.ndarray:
    return np.einsum("n...,n...->...", centres, centres, dtype=np.float64)


def closest(scores: np.ndarray, norms: np.ndarray) -> np.ndarray:
    return (norms - 2 * scores.reshape(len(scores), *norms.shape)).argmin(axis=-1).astype(np.int32)


def with_ones(centres: np.ndarray) -> np.ndarray:
    """One more column, whose score is a row's own squared norm."""
    return np.hstack([centres, np.ones((len(centres), 1), np.float32)])


def squared_distances(scores: np.ndarray, norms: np.ndarray) -> np.ndarray:
    """From the scores of `with_ones(centres)`."""
    return np.maximum(norms - 2 * scores[:, :-1] + scores[:, -1:], 0)


def smallest_distance(scores: np.ndarray, norms: np.ndarray) -> np.ndarray:
    return squared_distances(scores, norms).min(axis=1)
