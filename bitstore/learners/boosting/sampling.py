"""Which 512 nodes a task may split on."""

import numpy as np

from bitstore.kernels.boosting import BLOCK
from bitstore.learners.boosting.ensemble import TreeEnsemble

FOCUS = 0.5
MEMORY = 0.8


class NodeSampler:
    """Draws some nodes by their prior weights, and the rest by what they have gained lately."""

    def __init__(self, weights: np.ndarray) -> None:
        self.prior = weights / weights.sum()
        self.gains = np.zeros(len(weights))

    def record(self, trees: TreeEnsemble) -> None:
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
