"""Which 512 nodes a task may split on."""

import math

import numpy as np

from bitstore.kernels.boosting import BLOCK
from bitstore.learners.boosting.ensemble import TreeEnsemble

FOCUS = 0.5
MEMORY = 0.8
WIDE = 16 * BLOCK
"""With more nodes than this, chance alone would take too long to offer each of them."""
SCREENED = 2 * BLOCK
NODES_A_ROUND = 16 * BLOCK
"""Screening so many nodes takes a fifth of the time of a round."""


def best_nodes(gains: np.ndarray) -> np.ndarray:
    """Of rows of a node and its gain, those that gain most."""
    return gains[np.argsort(-gains[:, 1], kind="stable")[:SCREENED]]


class NodeSampler:
    """Draws some nodes by their prior weights, and the rest by what they have gained lately."""

    def __init__(self, weights: np.ndarray) -> None:
        self.prior = weights / weights.sum()
        self.gains = np.zeros(len(weights))
        self.n_nodes, self.unscreened_rounds = np.count_nonzero(weights), math.inf

    def needs_screening(self, stalled: bool) -> bool:
        """Whether to measure the gain of every node: at the start, at a stall, and as often as is cheap."""
        return self.n_nodes > WIDE and (stalled or self.unscreened_rounds * NODES_A_ROUND >= self.n_nodes)

    def add_screened(self, screened: np.ndarray) -> None:
        if len(screened):
            self.gains[screened[:, 0].astype(np.int64)] += screened[:, 1] / (screened[:, 1].sum() or 1)
            self.unscreened_rounds = 0

    def record(self, trees: TreeEnsemble) -> None:
        self.unscreened_rounds += 1
        gains = trees.node_gains(len(self.gains))
        self.gains = MEMORY * self.gains + gains / (gains.sum() or 1)

    def draw(self, n_tasks: int, rng: np.random.Generator) -> np.ndarray:
        """A node from each of 512 equal slices of the chances, which spreads the cuts along each column."""
        chances = self.prior
        if self.gains.any():
            focus = np.minimum(self.gains / self.gains.sum(), 1 / (BLOCK * FOCUS)) * FOCUS
            chances = focus + (1 - focus.sum()) * self.prior
        edges = chances.cumsum()
        points = (np.arange(BLOCK) + rng.uniform(0, 0.999999, (n_tasks, BLOCK))) * (edges[-1] / BLOCK)
        return edges.searchsorted(points, side="right").astype(np.int32)
