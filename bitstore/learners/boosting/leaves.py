"""The values of leaves, from the exact derivatives of every row that reaches them."""

from typing import NamedTuple

import numpy as np

from bitstore.kernels.simd import aligned_zeros
from bitstore.kernels.trees import add_leaves, route
from bitstore.learners.boosting.losses import Derivatives, Loss
from bitstore.learners.boosting.settings import Resolved
from bitstore.model.trees import mask_space, padded_width


class Rows(NamedTuple):
    """The float32 targets, weights and scores of a page's rows from `first` on."""

    y: np.ndarray
    weights: np.ndarray
    scores: np.ndarray
    first: int = 0


class LeafFitter:
    """Boosts a copy of some rows' scores, a tree at a time. It holds the buffers of one thread."""

    def __init__(self, n_rows: int, loss: Loss, settings: Resolved) -> None:
        self.loss, self.settings = loss, settings
        shape = n_rows, padded_width(loss.n_outputs)
        self.buffers = [aligned_zeros(size, np.float32) for size in (shape, n_rows, n_rows, shape)]
        self.masks, self.leaf_numbers = mask_space(settings.n_leaves), aligned_zeros(n_rows, np.uint16)

    def begin(self, rows: Rows) -> None:
        self.rows = Derivatives(rows.y, rows.weights, *(buffer[: len(rows.y)] for buffer in self.buffers))
        self.rows.scores[:] = rows.scores
        self.first_row, self.leaf_of = rows.first, self.leaf_numbers[: len(rows.y)]
        self.n_weighted = int(np.count_nonzero(rows.weights))

    def sums(self, splits: np.ndarray, columns: np.ndarray, lines: np.ndarray) -> np.ndarray:
        """Send the rows, whose derivatives must be up to date, down a tree, and sum them in each leaf."""
        route(columns, lines, self.first_row, splits, self.masks, self.leaf_of)
        return self.loss.leaf_sums(self.rows, self.leaf_of, len(splits) + 1)

    def add(self, values: np.ndarray) -> None:
        """Add these values of the last tree's leaves to the scores."""
        add_leaves(self.leaf_of, values, self.rows.scores)


def leaf_values(sums: np.ndarray, l2: float, rate: float, loss: Loss) -> np.ndarray:
    """Newton's step for each leaf, from the (leaves, 2, outputs) sums of gradients and hessians."""
    steps = sums[:, 0] / (sums[:, 1] + np.float32(max(l2, 1e-6)))
    return np.minimum(np.maximum(steps, -loss.largest_step), loss.largest_step) * np.float32(rate)


def pooled_l2(sums: np.ndarray, n_rows: int, loss: Loss, settings: Resolved) -> float:
    """The L2 penalty for leaves that together hold this many rows."""
    return settings.l2(float(sums[:, 1].sum(dtype=np.float64)) / max(1, n_rows * loss.n_outputs))
