"""Which 512 nodes a task may split on."""

import math

import numpy as np

from bitstore.kernels.trees import BLOCK
from bitstore.matrix import BitMatrix
from bitstore.model.trees import TreeEnsemble

FOCUS = 0.5
"""The most of a task's nodes that are drawn by their gains."""
MEMORY = 0.8
"""The share of a node's gain that is remembered from one round to the next."""
WIDE = 16 * BLOCK
"""With more nodes than this, chance alone would take too long to offer each of them."""
SPREAD = 2
"""The nodes that read one feature alone share this multiple of all that the feature's nodes have gained."""
SCREENED = 2 * BLOCK
NODES_A_ROUND = 16 * BLOCK
"""Screening so many nodes takes about a third of the time of a round."""


def features_if_wide(X: BitMatrix) -> np.ndarray | None:
    """The (nodes, 2) features that each node reads, where that is known and helps to find the useful ones."""
    return X.layer.node_features(X.nodes) if X.layer and X.layer.has_rules and X.n_nodes > WIDE else None


def best_nodes(gains: np.ndarray) -> np.ndarray:
    """Of rows of a node and its gain, those that gain most."""
    return gains[np.argsort(-gains[:, 1], kind="stable")[:SCREENED]]


class NodeSampler:
    """Draws some nodes by their prior weights, and the rest by what they or their features gained lately."""

    def __init__(self, weights: np.ndarray, features: np.ndarray | None) -> None:
        self.prior, self.gains = weights / weights.sum(), np.zeros(len(weights))
        self.n_nodes, self.unscreened_rounds = np.count_nonzero(weights), math.inf
        # Feature 0 stands for none.
        self.features = np.zeros((0, 2), np.int32) if features is None else features + 1
        self.alone = np.flatnonzero((self.features[:, 1] == 0) & (weights[: len(self.features)] > 0))

    def needs_screening(self, stalled: bool) -> bool:
        """Whether to measure the gain of every node: at the start, at a stall, and as often as is cheap."""
        return bool(
            self.n_nodes > WIDE and (stalled or self.unscreened_rounds * NODES_A_ROUND >= self.n_nodes)
        )

    def add_screened(self, screened: np.ndarray) -> None:
        if len(screened):
            self.gains[screened[:, 0].astype(np.int64)] += screened[:, 1] / (screened[:, 1].sum() or 1)
            self.unscreened_rounds = 0

    def record(self, trees: TreeEnsemble) -> None:
        self.unscreened_rounds += 1
        self.gains *= MEMORY
        np.add.at(self.gains, trees.splits[:, 0], trees.gains / (trees.gains.sum(dtype=np.float64) or 1))

    def draw(self, n_tasks: int, rng: np.random.Generator) -> np.ndarray:
        """A node from each of 512 equal slices of the chances, which spreads the cuts along each column."""
        gains = self._spread_gains()
        focus = np.minimum(gains * (FOCUS / (gains.sum() or 1)), 1 / BLOCK)
        edges = (focus + (1 - focus.sum()) * self.prior).cumsum()
        points = (np.arange(BLOCK) + rng.uniform(0, 0.999999, (n_tasks, BLOCK))) * (edges[-1] / BLOCK)
        return edges.searchsorted(points, side="right").astype(np.int32)

    def _spread_gains(self) -> np.ndarray:
        """A node that gains speaks for the other cuts of its features, which may never have been offered."""
        if not len(self.alone):
            return self.gains
        nodes, own = np.flatnonzero(self.gains[: len(self.features)]), self.features[self.alone, 0]
        totals = np.bincount(self.features[nodes].ravel(), self.gains[nodes].repeat(2), own.max() + 1)
        gains = self.gains.copy()
        gains[self.alone] += SPREAD * (own > 0) * totals[own] / np.bincount(own)[own]
        return gains
