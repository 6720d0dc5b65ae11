"""One task of a round: a few trees in a row, on one page and on 512 of its nodes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bitstore.kernels.bits import transpose_into
from bitstore.kernels.simd import aligned_zeros
from bitstore.kernels.trees import BLOCK, DEPTH, LEAF_FIELDS, PLANES, START, STOP, SUM, count, grow, list_rows
from bitstore.learners.boosting.leaves import LeafFitter, Rows, leaf_values
from bitstore.learners.boosting.losses import Loss
from bitstore.learners.boosting.settings import Resolved
from bitstore.matrix import spans
from bitstore.model.trees import TreeEnsemble, padded_width

LEAST_ENTRIES = 2048
"""A list is at least this long, since sampling a small page saves no time and only adds noise."""

Columns = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From nodes, `columns, lines` such that `columns[lines[i]]` is the column of `nodes[i]`."""


@dataclass(frozen=True, eq=False)
class Task:
    turn: int
    """Tasks take the pages in turn. This decides the task's page and the process that holds it."""
    nodes: np.ndarray
    n_trees: int
    rate: float
    seed: int


class Limits(NamedTuple):
    """The settings of one tree, scaled to the whole-number gradients and hessians that are counted."""

    l2: float
    least: float
    """A leaf has more entries for hessians than this."""
    gradient_unit: float
    hessian_unit: float

    @property
    def gain_unit(self) -> float:
        return self.gradient_unit**2 / self.hessian_unit


class TreeGrower:
    """Chooses splits by counting. It holds the buffers of one thread."""

    def __init__(self, n_rows: int, loss: Loss, settings: Resolved) -> None:
        self.loss, self.settings, self.fitter = loss, settings, LeafFitter(n_rows, loss, settings)
        self.tile = aligned_zeros((n_rows + 1, 8), np.uint64)
        longest = int(1.01 * max(LEAST_ENTRIES, settings.subsample * n_rows)) + n_rows + 128
        self.entries, self.spare = aligned_zeros(2 * longest, np.int32), aligned_zeros(longest, np.int32)
        self.leaves = np.zeros((settings.n_leaves, LEAF_FIELDS), np.int64)
        self.histograms = aligned_zeros((settings.n_leaves, 2, BLOCK), np.int32)
        self.planes = aligned_zeros(8 * PLANES, np.uint64)

    @staticmethod
    def size(n_rows: int, n_outputs: int) -> int:
        """The bytes that a task takes, with the columns of a page that is on disk."""
        return n_rows * (64 + 128 + 96 + 12 * padded_width(n_outputs)) + 2**21

    def grow(self, task: Task, rows: Rows, columns_of: Columns) -> TreeEnsemble:
        """The task's trees, each fitted to what the scores and the trees before it leave."""
        loss, fitter, rng, trees = self.loss, self.fitter, np.random.default_rng(task.seed), []
        columns, lines = columns_of(task.nodes)
        transpose_into(columns, lines, self.tile)
        fitter.begin(rows)
        for left in reversed(range(task.n_trees)):
            limits = self._list_rows(rng)
            splits, gains = self._splits(columns, lines, limits)
            # The sample chose the splits, and every row of the page has a say in the leaves.
            values = leaf_values(
                fitter.sums(splits, columns, lines), limits.l2 * limits.hessian_unit, task.rate, loss
            )
            if left:
                fitter.add(values)
            trees.append((splits, values[:, : loss.n_outputs], gains))
        offsets = np.cumsum([0] + [len(tree[0]) for tree in trees])
        splits, values, gains = map(np.concatenate, zip(*trees, strict=True))
        splits[:, 0] = task.nodes[splits[:, 0]]
        return TreeEnsemble(splits, offsets, values, gains, np.zeros(loss.n_outputs))

    def screen(self, task: Task, rows: Rows, columns_of: Columns) -> np.ndarray:
        """The gain of each of the task's nodes as the first split of a tree, however many they are."""
        self.fitter.begin(rows)
        limits = self._list_rows(np.random.default_rng(task.seed))
        root, groups = self.leaves[0].tolist(), spans(len(task.nodes), BLOCK)
        counts = np.empty((len(groups), 2, BLOCK), np.int32)
        for group, span in enumerate(groups):
            transpose_into(*columns_of(np.resize(task.nodes[span], BLOCK)), self.tile)
            for kind in range(2):
                listed = root[START + kind], root[STOP + kind], root[SUM + kind]
                count(self.tile, self.entries, *listed, self.planes, counts, (2 * group + kind) * BLOCK)
        g, h = (counts[:, kind].ravel()[: len(task.nodes)].astype(np.float64) for kind in range(2))
        (all_g, all_h), l2 = root[SUM : SUM + 2], limits.l2
        gains = g**2 / (h + l2) + (all_g - g) ** 2 / (all_h - h + l2) - all_g**2 / (all_h + l2)
        return np.where(np.minimum(h, all_h - h) > limits.least, gains.clip(0) * limits.gain_unit, 0)

    def _list_rows(self, rng: np.random.Generator) -> Limits:
        """Take the derivatives, and make the root's lists from them."""
        given, rows, n_weighted = self.settings.given, self.fitter.rows, max(1, self.fitter.n_weighted)
        self.loss.differentiate(rows, rng)
        length, seed = (
            float(max(LEAST_ENTRIES, self.settings.subsample * n_weighted)),
            int(rng.random() * 2**31),
        )
        n_gradients, balance, gradient_unit = list_rows(rows.gradients, length, seed, self.entries)
        n_hessians, _, hessian_unit = list_rows(rows.hessians, length, seed, self.entries[n_gradients:])
        root = self.leaves[0]
        root[START] = root[DEPTH] = 0
        root[START + 1] = root[STOP] = n_gradients
        root[STOP + 1], root[SUM], root[SUM + 1] = n_gradients + n_hessians, balance, n_hessians
        entries_a_row = length / n_weighted
        # With many classes, the hessian that is listed is that of half of them.
        l2 = self.settings.l2(hessian_unit * entries_a_row * min(1, 2 / self.loss.n_outputs))
        least = (given.min_samples_leaf - 0.5) * entries_a_row
        return Limits(min(l2 / hessian_unit, 1e9) + 1e-3, least, gradient_unit, hessian_unit)

    def _splits(
        self, columns: np.ndarray, lines: np.ndarray, limits: Limits
    ) -> tuple[np.ndarray, np.ndarray]:
        most = len(self.leaves) - 1
        splits, gains = np.empty((most, 3), np.int32), np.empty(most, np.int32)
        bounds = limits.l2, limits.least, int(self.settings.given.max_depth or most)
        buffers = self.leaves, self.histograms, self.planes, self.spare
        n_splits = grow(self.tile, columns, lines, self.entries, *bounds, *buffers, splits, gains)
        return splits[:n_splits], gains[:n_splits].view(np.float32) * limits.gain_unit
