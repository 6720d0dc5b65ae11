"""One task of a round: a few trees in a row, on one page and on 512 of its nodes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bitstore.kernels.boosting import BLOCK
from bitstore.kernels.boosting.grower import DEPTH, LEAF_FIELDS, START, STOP, SUM, grow
from bitstore.kernels.boosting.histogram import PLANES, count, list_rows
from bitstore.kernels.boosting.predictor import add_leaves, route
from bitstore.kernels.boosting.transpose import transpose
from bitstore.learners.boosting.arrays import aligned_zeros, mask_space, padded_width, rounded_up
from bitstore.learners.boosting.ensemble import TreeEnsemble
from bitstore.learners.boosting.losses import Derivatives, Loss
from bitstore.learners.boosting.settings import Resolved
from bitstore.matrix import spans

L2_FACTOR = 5
"""The default L2 penalty is this times the root of the mean hessian of a row and an output."""
LEAST_ENTRIES = 2048
"""A list is at least this long, since sampling a small page saves no time and only adds noise."""


@dataclass(frozen=True, eq=False)
class Task:
    turn: int
    """Tasks take the pages in turn. This decides the task's page and the process that holds it."""
    nodes: np.ndarray
    n_trees: int
    rate: float
    seed: int


class Units(NamedTuple):
    """The settings of one tree, in the units of its lists."""

    l2: float
    least: float
    """A leaf has more entries for hessians than this."""
    gain: float
    leaf_l2: float
    """The penalty for the leaves' values, which come from the exact hessians."""


class TreeGrower:
    """The buffers of one thread."""

    def __init__(self, n_rows: int, loss: Loss, settings: Resolved) -> None:
        self.loss, self.settings = loss, settings
        shape = n_rows, padded_width(loss.n_outputs)
        self.scores, self.scratch = aligned_zeros(shape, np.float32), aligned_zeros(shape, np.float32)
        self.gradients, self.hessians = aligned_zeros((2, n_rows), np.float32)
        self.tile = aligned_zeros((n_rows + 1, 8), np.uint64)
        self.square = aligned_zeros(8 * BLOCK, np.uint64)
        self.capacity = int(1.01 * max(LEAST_ENTRIES, settings.given.subsample * n_rows)) + n_rows + 128
        self.entries, self.spare = (
            aligned_zeros(2 * self.capacity, np.int32),
            aligned_zeros(self.capacity, np.int32),
        )
        self.leaves = np.zeros((settings.n_leaves, LEAF_FIELDS), np.int64)
        self.histograms = aligned_zeros((settings.n_leaves, 2, BLOCK), np.int32)
        self.planes, self.masks = aligned_zeros(8 * PLANES, np.uint64), mask_space(settings.n_leaves)
        self.leaf_of = aligned_zeros(n_rows, np.uint16)

    @staticmethod
    def size(n_rows: int, n_outputs: int) -> int:
        """The bytes that a task takes, with the columns of a page that is on disk."""
        return n_rows * (64 + 128 + 96 + 12 * padded_width(n_outputs)) + 2**21

    def grow(
        self,
        task: Task,
        columns: np.ndarray,
        lines: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        scores: np.ndarray,
    ) -> TreeEnsemble:
        """The task's trees, each fitted to what the scores and the trees before it leave."""
        loss, rng = self.loss, np.random.default_rng(task.seed)
        transpose(columns, lines, self.tile, 0, self.square)
        rows = Derivatives(y, weights, self.scores, self.gradients, self.hessians, self.scratch)
        rows.scores[:] = scores
        n_weighted, trees = int(np.count_nonzero(weights)), []
        for left in reversed(range(task.n_trees)):
            loss.differentiate(rows, rng)
            units = self._list_rows(rows, n_weighted, rng)
            splits, gains = self._splits(columns, lines, units)
            route(columns, lines, 0, splits, self.masks, self.leaf_of)
            # The sample chose the splits, and every row of the page has a say in the leaves.
            values = loss.leaf_values(rows, self.leaf_of, len(splits) + 1, units.leaf_l2)
            values *= np.float32(task.rate)
            if left:
                add_leaves(self.leaf_of, values, rows.scores)
            trees.append((splits, values[:, : loss.n_outputs], gains))
        offsets = np.cumsum([0] + [len(tree[0]) for tree in trees])
        splits, values, gains = map(np.concatenate, zip(*trees, strict=True))
        splits[:, 0] = task.nodes[splits[:, 0]]
        return TreeEnsemble(splits, offsets, values, gains, np.zeros(loss.n_outputs))

    def screen(
        self,
        task: Task,
        columns_of: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
        y: np.ndarray,
        weights: np.ndarray,
        scores: np.ndarray,
    ) -> np.ndarray:
        """The gain of each of the task's nodes as the first split of a tree, however many they are."""
        rows, rng = (
            Derivatives(y, weights, scores, self.gradients, self.hessians, self.scratch),
            np.random.default_rng(task.seed),
        )
        self.loss.differentiate(rows, rng)
        l2, least, unit, _ = self._list_rows(rows, int(np.count_nonzero(weights)), rng)
        root, counts = (
            self.leaves[0].tolist(),
            np.empty((rounded_up(len(task.nodes), BLOCK) // BLOCK, 2, BLOCK), np.int32),
        )
        for group, span in enumerate(spans(len(task.nodes), BLOCK)):
            transpose(*columns_of(np.resize(task.nodes[span], BLOCK)), self.tile, 0, self.square)
            for kind in range(2):
                listed = root[START + kind], root[STOP + kind], root[SUM + kind]
                count(self.tile, self.entries, *listed, self.planes, counts, (2 * group + kind) * BLOCK)
        g, h = (counts[:, kind].ravel()[: len(task.nodes)].astype(np.float64) for kind in range(2))
        all_g, all_h = root[SUM : SUM + 2]
        gains = g**2 / (h + l2) + (all_g - g) ** 2 / (all_h - h + l2) - all_g**2 / (all_h + l2)
        return np.where(np.minimum(h, all_h - h) > least, gains.clip(0) * unit, 0)

    def _list_rows(self, rows: Derivatives, n_weighted: int, rng: np.random.Generator) -> Units:
        """List the rows of the root."""
        given, seed = self.settings.given, int(rng.random() * 2**31)
        length = float(max(LEAST_ENTRIES, given.subsample * n_weighted))
        n_gradients, balance, gradient_unit = list_rows(rows.gradients, length, seed, self.entries)
        n_hessians, _, hessian_unit = list_rows(rows.hessians, length, seed, self.entries[n_gradients:])
        root = self.leaves[0]
        root[START] = root[DEPTH] = 0
        root[START + 1] = root[STOP] = n_gradients
        root[STOP + 1], root[SUM], root[SUM + 1] = n_gradients + n_hessians, balance, n_hessians
        entries_a_row, l2 = length / max(n_weighted, 1), given.l2_regularization
        if l2 is None:
            # A fixed penalty would all but stop the learning of rare or well-separated classes.
            l2 = L2_FACTOR * (hessian_unit * entries_a_row * min(1, 2 / self.loss.n_outputs)) ** 0.5
        least = (given.min_samples_leaf - 0.5) * entries_a_row
        return Units(min(l2 / hessian_unit, 1e9) + 1e-3, least, gradient_unit**2 / hessian_unit, l2)

    def _splits(self, columns: np.ndarray, lines: np.ndarray, units: Units) -> tuple[np.ndarray, np.ndarray]:
        most = len(self.leaves) - 1
        splits, gains = np.empty((most, 3), np.int32), np.empty(most, np.int32)
        limits = units.l2, units.least, self.settings.given.max_depth or most
        buffers = self.leaves, self.histograms, self.planes, self.spare
        n_splits = grow(self.tile, columns, lines, self.entries, *limits, *buffers, splits, gains)
        return splits[:n_splits], gains[:n_splits].view(np.float32) * units.gain
