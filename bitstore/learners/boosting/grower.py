"""One task of a round: the 512 nodes that it is offered, the splits of its trees, and their leaves."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bitstore.kernels.bits import transpose_into
from bitstore.kernels.simd import aligned_zeros
from bitstore.kernels.trees import (
    BLOCK,
    DEPTH,
    LEAF_FIELDS,
    PLANES,
    START,
    STOP,
    SUM,
    add_leaves,
    count,
    grow,
    list_rows,
    order_leaves,
    route,
)
from bitstore.learners.boosting.losses import Derivatives, Loss
from bitstore.learners.boosting.settings import Settings
from bitstore.matrix import BitMatrix, spans
from bitstore.model.trees import TreeEnsemble, kernel_input, mask_space, padded_width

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

LEAST_ENTRIES = 2048
"""A list is at least this long, since sampling a small page saves no time and only adds noise."""

Columns = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From nodes, `columns, lines` such that `columns[lines[i]]` is the column of `nodes[i]`."""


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


class ScoredRows(NamedTuple):
    """The float32 targets, weights and scores of a page's rows from `first` on."""

    y: np.ndarray
    weights: np.ndarray
    scores: np.ndarray
    first: int = 0


class LeafFitter:
    """Boosts a copy of some rows' scores, a tree at a time. It holds the buffers of one thread."""

    def __init__(self, n_rows: int, loss: Loss, settings: Settings) -> None:
        self.loss, self.settings = loss, settings
        shape = n_rows, padded_width(loss.n_outputs)
        self.buffers = [aligned_zeros(size, np.float32) for size in (shape, n_rows, n_rows, shape)]
        self.masks, self.leaf_numbers = mask_space(settings.n_leaves), aligned_zeros(n_rows, np.uint16)

    def begin(self, rows: ScoredRows) -> None:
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


def monotone_leaves(
    values: np.ndarray, sums: np.ndarray, l2: float, splits: np.ndarray, directions: np.ndarray | None
) -> np.ndarray:
    """Change one tree's `leaf_values` in place, so that it follows the `directions` of its nodes, if any."""
    if directions is not None:
        order_leaves(
            kernel_input(splits), directions, sums[:, 1, 0] + np.float32(max(l2, 1e-6)), values[:, 0]
        )
    return values


def pooled_l2(sums: np.ndarray, n_rows: int, loss: Loss, settings: Settings) -> float:
    """The L2 penalty for leaves that together hold this many rows."""
    return settings.l2(float(sums[:, 1].sum(dtype=np.float64)) / max(1, n_rows * loss.n_outputs))


@dataclass(frozen=True, eq=False)
class TreeTask:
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

    def __init__(
        self, n_rows: int, loss: Loss, settings: Settings, directions: np.ndarray | None = None
    ) -> None:
        self.loss, self.settings, self.fitter = loss, settings, LeafFitter(n_rows, loss, settings)
        self.directions = directions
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

    def grow(self, task: TreeTask, rows: ScoredRows, columns_of: Columns) -> TreeEnsemble:
        """The task's trees, each fitted to what the scores and the trees before it leave."""
        loss, fitter, rng, trees = self.loss, self.fitter, np.random.default_rng(task.seed), []
        columns, lines = columns_of(task.nodes)
        transpose_into(columns, lines, self.tile)
        fitter.begin(rows)
        directions = None if self.directions is None else self.directions[task.nodes]
        for left in reversed(range(task.n_trees)):
            limits = self._list_rows(rng)
            splits, gains = self._splits(columns, lines, limits, directions)
            # The sample chose the splits, and every row of the page has a say in the leaves.
            sums, l2 = fitter.sums(splits, columns, lines), limits.l2 * limits.hessian_unit
            values = monotone_leaves(leaf_values(sums, l2, task.rate, loss), sums, l2, splits, directions)
            if left:
                fitter.add(values)
            trees.append((splits, values[:, : loss.n_outputs], gains))
        offsets = np.cumsum([0] + [len(tree[0]) for tree in trees])
        splits, values, gains = map(np.concatenate, zip(*trees, strict=True))
        splits[:, 0] = task.nodes[splits[:, 0]]
        return TreeEnsemble(splits, offsets, values, gains, np.zeros(loss.n_outputs))

    def screen(self, task: TreeTask, rows: ScoredRows, columns_of: Columns) -> np.ndarray:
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
        is_allowed = np.minimum(h, all_h - h) > limits.least
        if self.directions is not None:
            is_allowed &= (g / (h + l2) - (all_g - g) / (all_h - h + l2)) * self.directions[task.nodes] >= 0
        return np.where(is_allowed, gains.clip(0) * limits.gain_unit, 0)

    def _list_rows(self, rng: np.random.Generator) -> Limits:
        """Take the derivatives, and make the root's lists from them."""
        rows, n_weighted = self.fitter.rows, max(1, self.fitter.n_weighted)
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
        least = (self.settings.min_samples_leaf - 0.5) * entries_a_row
        return Limits(min(l2 / hessian_unit, 1e9) + 1e-3, least, gradient_unit, hessian_unit)

    def _splits(
        self, columns: np.ndarray, lines: np.ndarray, limits: Limits, directions: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        most = len(self.leaves) - 1
        splits, gains = np.empty((most, 3), np.int32), np.empty(most, np.int32)
        bounds = limits.l2, limits.least, int(self.settings.max_depth or most)
        buffers = self.leaves, self.histograms, self.planes, self.spare
        n_splits = grow(self.tile, columns, lines, self.entries, *bounds, *buffers, splits, gains, directions)
        return splits[:n_splits], gains[:n_splits].view(np.float32) * limits.gain_unit
