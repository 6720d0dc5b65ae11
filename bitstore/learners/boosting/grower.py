"""One task of a round: the 512 nodes that it is offered, the splits of its trees, and their leaves."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bitstore.kernels.bits import transpose_into
from bitstore.kernels.growing import (
    GIVEN,
    LEAF_FIELDS,
    LEAST_ENTRIES,
    PLANES,
    START,
    STOP,
    SUM,
    Buffers,
    TreeRules,
    boost_trees,
    count,
    draw_nodes,
    leaf_values,
    penalty,
)
from bitstore.kernels.losses import COPIES
from bitstore.kernels.simd import aligned_zeros
from bitstore.kernels.trees import BLOCK
from bitstore.learners.boosting.losses import Loss
from bitstore.learners.boosting.settings import Settings
from bitstore.matrix import BitMatrix, spans
from bitstore.model.trees import TreeEnsemble, kernel_input, mask_space, padded_width

MEMORY = 0.8
"""The share of a node's gain that is remembered from one round to the next."""
WIDE = 16 * BLOCK
"""With more nodes than this, chance alone would take too long to offer each of them."""
SPREAD = 2
"""The nodes that read one feature alone share this multiple of all that the feature's nodes have gained."""
SCREENED = 2 * BLOCK
NODES_A_ROUND = 16 * BLOCK
"""Screening so many nodes takes about a third of the time of a round."""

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
        gains = trees.gains.astype(np.float64)
        np.add.at(self.gains, trees.splits[:, 0].astype(np.intp), gains / (gains.sum() or 1))

    def draw(self, n_tasks: int, seed: int) -> np.ndarray:
        """A node from each of 512 equal slices of the chances, which spreads the cuts along each column."""
        nodes = np.empty((n_tasks, BLOCK), np.int32)
        draw_nodes(self._spread_gains(), self.prior, seed, np.empty(len(self.prior)), nodes)
        return nodes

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


class Workspace(threading.local):
    """Each thread's buffers for pages of one shape. They serve all the fits on those pages."""

    def __init__(self, n_rows: int, n_outputs: int) -> None:
        self.shape = n_rows, padded_width(n_outputs)
        self.n_leaves, self.subsample = 0, 0.0

    def buffers(self, n_rows: int, rules: TreeRules) -> Buffers:
        if rules.n_leaves > self.n_leaves or rules.subsample > self.subsample:
            self._enlarge(max(rules.n_leaves, self.n_leaves), max(rules.subsample, self.subsample))
        if n_rows == self.shape[0]:
            return self.whole
        return Buffers._make([*(array[:n_rows] for array in self.whole[:5]), *self.whole[5:]])

    def _enlarge(self, n_leaves: int, subsample: float) -> None:
        n_rows, self.n_leaves, self.subsample = self.shape[0], n_leaves, subsample
        longest = int(1.01 * max(LEAST_ENTRIES, subsample * n_rows)) + n_rows + 128
        self.square = aligned_zeros(8 * BLOCK, np.uint64)
        self.whole: Buffers = Buffers(
            scores=aligned_zeros(self.shape, np.float32),
            probabilities=aligned_zeros(self.shape, np.float32),
            gradients=aligned_zeros(n_rows, np.float32),
            hessians=aligned_zeros(n_rows, np.float32),
            leaf_of=aligned_zeros(n_rows, np.uint16),
            tile=aligned_zeros((n_rows + 1, 8), np.uint64),
            entries=aligned_zeros(2 * longest, np.int32),
            spare=aligned_zeros(longest, np.int32),
            leaves=np.zeros((n_leaves, LEAF_FIELDS), np.int64),
            histograms=aligned_zeros((n_leaves, 2, BLOCK), np.int32),
            planes=aligned_zeros(8 * PLANES, np.uint64),
            masks=mask_space(n_leaves),
            copies=aligned_zeros(2 * COPIES * n_leaves, np.float32),
        )


@dataclass(frozen=True, eq=False)
class TreeTask:
    turn: int
    """Tasks take the pages in turn. This decides the task's page and the process that holds it."""
    nodes: np.ndarray
    n_trees: int
    rate: float
    seed: int


class TreeGrower:
    """Grows the trees of one fit, with the buffers of whichever thread calls it."""

    def __init__(self, loss: Loss, settings: Settings, directions: np.ndarray | None = None) -> None:
        self.directions, self.width = directions, padded_width(loss.n_outputs)
        self.quantile: float | None = getattr(loss, "quantile", None)
        self.rules = TreeRules(
            loss.kind,
            float(getattr(loss, "power", 0)),
            loss.n_outputs,
            loss.largest_step,
            int(settings.n_leaves),
            int(min(settings.max_depth or math.inf, settings.n_leaves)),
            float(settings.min_samples_leaf),
            -1.0 if settings.l2_regularization is None else float(settings.l2_regularization),
            float(settings.subsample),
        )

    @staticmethod
    def size(n_rows: int, n_outputs: int) -> int:
        """The bytes that a task takes, with the columns of a page that is on disk."""
        return n_rows * (64 + 128 + 96 + 12 * padded_width(n_outputs)) + 2**21

    def grow(self, task: TreeTask, rows: ScoredRows, columns_of: Columns, room: Workspace) -> TreeEnsemble:
        """The task's trees, each fitted to what the scores and the trees before it leave."""
        return self._grow(task, rows, columns_of, room, self.rules)[0]

    def screen(self, task: TreeTask, rows: ScoredRows, columns_of: Columns, room: Workspace) -> np.ndarray:
        """The gain of each of the task's nodes as the first split of a tree, however many they are."""
        # A tree that may not split leaves the lists of its root in the buffers.
        stump = replace(task, nodes=np.resize(task.nodes, BLOCK), n_trees=1)
        l2, least, unit = self._grow(stump, rows, columns_of, room, self.rules._replace(max_depth=0))[1]
        own, groups = room.buffers(len(rows.y), self.rules), spans(len(task.nodes), BLOCK)
        root, counts = own.leaves[0].tolist(), np.empty((len(groups), 2, BLOCK), np.int32)
        for group, span in enumerate(groups):
            transpose_into(*columns_of(np.resize(task.nodes[span], BLOCK)), own.tile, room.square)
            for kind in range(2):
                listed = root[START + kind], root[STOP + kind], root[SUM + kind]
                count(own.tile, own.entries, *listed, own.planes, counts, (2 * group + kind) * BLOCK)
        g, h = (counts[:, kind].ravel()[: len(task.nodes)].astype(np.float64) for kind in range(2))
        all_g, all_h = root[SUM : SUM + 2]
        gains = g**2 / (h + l2) + (all_g - g) ** 2 / (all_h - h + l2) - all_g**2 / (all_h + l2)
        is_allowed = np.minimum(h, all_h - h) > least
        if self.directions is not None:
            is_allowed &= (g / (h + l2) - (all_g - g) / (all_h - h + l2)) * self.directions[task.nodes] >= 0
        return np.where(is_allowed, gains.clip(0) * unit, 0)

    def leaf_sums(
        self, trees: TreeEnsemble, rate: float, rows: ScoredRows, columns_of: Columns, room: Workspace
    ) -> np.ndarray:
        """The (leaves, 2, width) sums of gradients and hessians, as the rows are boosted by these splits."""
        own, parts = room.buffers(len(rows.y), self.rules), []
        for batch in trees.batches(2 * BLOCK):  # a page on disk has only so many columns at hand
            nodes, sums = batch.nodes, np.zeros((len(batch.leaves), 2, self.width), np.float32)
            given = (kernel_input(array) for array in (batch.compact().splits, batch.offsets, batch.gains))
            outputs = sums, np.empty((len(sums), self.width), np.float32)
            cases = self._cases(nodes)
            boost_trees(self.rules, own, *rows, *columns_of(nodes), rate, GIVEN, *given, *outputs, *cases)
            parts.append(sums)
            rows = rows._replace(scores=own.scores)
        return np.concatenate(parts)

    def with_leaves(self, trees: TreeEnsemble, sums: np.ndarray, n_rows: int, rate: float) -> TreeEnsemble:
        """The trees with the leaves that follow from the `leaf_sums` of so many rows."""
        rules, values = self.rules, np.empty((len(sums), self.width), np.float32)
        mass = float(sums[:, 1].sum(dtype=np.float64))
        l2 = penalty(rules.l2, mass / max(1, n_rows * len(trees) * rules.n_outputs))
        for tree, (start, stop) in enumerate(pairwise(trees.offsets.tolist())):
            own, splits = slice(start + tree, stop + tree + 1), kernel_input(trees.splits[start:stop])
            leaf_values(sums[own], l2, rules.largest_step, rate, splits, self.directions, values[own])
        return replace(trees, leaves=values[:, : trees.n_outputs])

    def _cases(self, nodes: np.ndarray) -> tuple[np.ndarray | None, float | None, np.ndarray | None]:
        """The kernel's last arguments, which most fits do not have."""
        side = np.zeros(self.width, np.float32) if self.width > 1 else None
        return side, self.quantile, None if self.directions is None else self.directions[nodes]

    def _grow(
        self, task: TreeTask, rows: ScoredRows, columns_of: Columns, room: Workspace, rules: TreeRules
    ) -> tuple[TreeEnsemble, tuple[float, float, float]]:
        own, (columns, lines) = room.buffers(len(rows.y), rules), columns_of(task.nodes)
        transpose_into(columns, lines, own.tile, room.square)
        most = task.n_trees * rules.n_leaves
        splits, offsets = np.empty((most, 3), np.int32), np.zeros(task.n_trees + 1, np.int64)
        gains, values = np.empty(most, np.float32), np.empty((most, self.width), np.float32)
        outputs = splits, offsets, gains, np.zeros((most, 2, self.width), np.float32), values
        cases = self._cases(task.nodes)
        limits = boost_trees(rules, own, *rows, columns, lines, task.rate, task.seed, *outputs, *cases)
        n_splits = offsets.item(-1)
        splits, values = splits[:n_splits], values[: n_splits + task.n_trees, : rules.n_outputs]
        splits[:, 0] = task.nodes.take(splits[:, 0])
        return TreeEnsemble(splits, offsets, values, gains[:n_splits], np.zeros(rules.n_outputs)), limits
