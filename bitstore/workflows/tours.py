"""A model's parts along the tours of `kernels.shapley`. A step redoes only the work that its column is in.

Columns are numbered as in the model's schema, and nodes as its trees have them.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bitstore.kernels import shapley
from bitstore.kernels.bits import padded_transpose, pick, transposed
from bitstore.kernels.shapley import BACKGROUND_ROWS, CENTRE_LANES, OUTPUT_LANES, ROWS, SLOTS, SUM_LANES
from bitstore.kernels.simd import aligned_zeros
from bitstore.layer.program import CellNodes
from bitstore.matrix import BitMatrix, as_array, words_for
from bitstore.model.blend import KernelExpansion, TargetMeans, level_keys
from bitstore.model.fitted import Model
from bitstore.model.linear_part import LevelWeights, LinearPart, WordWeights, numbers_of
from bitstore.model.trees import TreeEnsemble, kernel_input
from bitstore.schema import Schema
from bitstore.tables import Block

_FIRST_CASES = 2**16


class Tours(NamedTuple):
    starts: np.ndarray
    """The background row of each tour."""
    orders: np.ndarray
    ranks: np.ndarray
    """(tours, columns): the place of each column in the order."""


class Rows(NamedTuple):
    """Explained rows or background rows, with all that does not depend on the others."""

    block: Block
    words: np.ndarray
    """The bits of the model's nodes, and then those of its target means."""
    terms: np.ndarray
    """(nodes, 2, rows): a node is set where the sum of its two is above its threshold."""
    keys: list[np.ndarray]
    """The level of each factor of the target means."""


class Mixer:
    """The lines of the nodes that the parts read. Those of the target means come first."""

    def __init__(self, model: Model, read: np.ndarray, means: TargetMeans | None) -> None:
        layer, nodes, self.model, self.schema = model.known_layer, as_array(model.nodes), model, model.schema
        places = {column.name: place for place, column in enumerate(self.schema.columns)}
        renumbered = np.array([*(places.get(column.name, -1) for column in layer.schema.columns), -1])
        self.means, self.read = means, read[read < len(nodes)]
        factors = [own[0] for own in means.factors] if means else []
        self.factor_columns = renumbered[layer.node_columns(nodes[factors])[:, 0]]
        self.tables = [
            (table, np.unique(self.factor_columns[list(table.combination)]))
            for table in (means.tables if means else ())
        ]
        padded, most = 64 * words_for(len(nodes)), max([2, *(len(own) for _, own in self.tables)])
        self.columns = np.full((padded + 64 * len(self.tables), most), -1)
        """For each node, the columns that it reads, and then -1."""
        self.columns[self.read, :2] = renumbered[layer.node_columns(nodes[self.read])]
        self.first_lines = np.zeros(len(self.columns), np.int32)
        self.first_lines[padded:] = np.arange(64 * len(self.tables)) << most
        self.first_lines[self.read] = 4 * np.arange(len(self.read)) + (64 * len(self.tables) << most)
        for at, (_, own) in enumerate(self.tables):
            self.columns[padded + 64 * at :][:64, : len(own)] = own

        self.thresholds = np.zeros(len(self.read), np.float32)
        pairs = np.flatnonzero(self.columns[self.read, 1] >= 0)
        self.pairs, self.pair_nodes = pairs[np.argsort(nodes[self.read[pairs]], kind="stable")], None
        if len(pairs):
            features, table = layer.describe(nodes[self.read[self.pairs]])
            self.thresholds[self.pairs] = table.thresholds
            self.pair_nodes = CellNodes(features, table.terms, table.thresholds)

    @property
    def n_lines(self) -> int:
        return 4 * len(self.read) + (64 * len(self.tables) << self.columns.shape[1])

    def rows(self, block: Block, words: np.ndarray) -> Rows:
        terms = np.zeros((len(self.read), 2, max(len(block), ROWS)), np.float32)
        bits = np.unpackbits(words.view(np.uint8), axis=1, bitorder="little")
        terms[:, 0, : len(block)] = bits.T[self.read]
        if self.pair_nodes:
            terms[self.pairs, :, : len(block)] = self.pair_nodes.project(block, self.schema)
        if not self.means:
            return Rows(block, words, terms, [])
        keys = [level_keys(words, nodes) for nodes in self.means.factors]
        return Rows(block, np.hstack([words, self.means.encode(words)]), terms, keys)

    def lines(self, own: Rows, background: Rows, starts: np.ndarray) -> np.ndarray:
        most, lines = self.columns.shape[1], np.empty((len(starts), self.n_lines), np.uint64)
        shapley.mix_pairs(own.terms, background.terms, starts, self.thresholds, lines)
        for at, (table, columns) in enumerate(self.tables):
            mixtures, keys = np.arange(2**most)[:, None], list(own.keys)
            for factor in table.combination:
                is_own = mixtures >> columns.searchsorted(self.factor_columns[factor]) & 1
                keys[factor] = np.where(
                    is_own, np.resize(own.keys[factor], ROWS), background.keys[factor][starts, None, None]
                ).ravel()
            bits = transposed(table.look_up(keys, -1)[:, None]).reshape(64, len(starts), -1)
            lines[:, 64 * at << most :][:, : 64 << most] = bits.swapaxes(0, 1).reshape(len(starts), -1)
        return lines


class Part(ABC):
    @abstractmethod
    def scores(self, own: Rows, tours: Tours, lines: np.ndarray) -> np.ndarray:
        """The float64 (tours, 1 + steps, rows, outputs) raw scores."""


class Trees(Part):
    def __init__(self, trees: TreeEnsemble, mixer: Mixer, background: Rows) -> None:
        self.starts, self.offsets = trees.raw_scores(background.words), kernel_input(trees.offsets)
        padding = -trees.n_outputs % OUTPUT_LANES if trees.n_outputs > 1 else 0
        self.leaves = np.pad(trees.leaves, ((0, 0), (0, padding)))
        self.splits, self.columns = trees.splits.copy(), mixer.columns[trees.splits[:, 0]]
        self.splits[:, 0], self.n_columns = mixer.first_lines[trees.splits[:, 0]], len(mixer.schema.columns)
        n_splits, sizes = len(self.splits), np.diff(self.offsets)
        self.most_leaves, self.owners = int(sizes.max(initial=0)) + 1, np.arange(len(trees)).repeat(sizes)
        self.parents, (inner, sides) = np.full(n_splits, -1), np.nonzero(self.splits[:, 1:] >= 0)
        self.parents[self.offsets[self.owners[inner]] + self.splits[inner, 1 + sides]] = inner
        first_lines, children = self.splits[:, :1], self.splits[:, 1:]
        opposites = (self.columns >= 0) @ (bits := 1 << np.arange(self.columns.shape[1]))
        targets = 2 + 2 * (np.arange(n_splits) - self.offsets[self.owners])
        forth = 2 + np.where(children < 0, 2 * sizes[self.owners, None] + ~children, 2 * children)
        places = ROWS * np.column_stack([targets, forth, forth + (children >= 0)])
        self.forks = np.column_stack([first_lines, opposites, places, first_lines]).astype(np.int32)

        # A column's step updates the splits that read it and all above them, from the bottom up.
        splits, sides = np.nonzero(self.columns >= 0)
        columns, keys = self.columns[splits, sides], [np.empty(0, np.int64)]
        while len(splits):
            keys.append(columns * n_splits + (n_splits - 1 - splits))
            has_parent = self.parents[splits] >= 0
            columns, splits = columns[has_parent], self.parents[splits[has_parent]]
        columns, splits = np.divmod(_distinct(np.concatenate(keys)), max(1, n_splits))
        splits = n_splits - 1 - splits
        toggles = (self.columns[splits] == columns[:, None]) @ bits
        self.updates = np.column_stack([splits, toggles]).astype(np.int32)
        firsts = np.flatnonzero(np.diff(columns * len(trees) + self.owners[splits], prepend=-1))
        visited = self.owners[splits[firsts]]
        self.visits = np.column_stack([visited, firsts])
        self.column_visits = columns[firsts].searchsorted(np.arange(self.n_columns + 1))
        self.tree_visits = np.bincount(visited, minlength=len(trees) + 1).cumsum()

    @cached_property
    def _levels(self) -> tuple[np.ndarray, np.ndarray]:
        """The leaves in 16 bits, which halves the work and errs far less than sampling, and their units."""
        firsts, sizes = self.offsets[:-1] + np.arange(len(self.offsets) - 1), np.diff(self.offsets) + 1
        if self.leaves.shape[1] > 1:
            return (np.arange(len(self.leaves)) - firsts.repeat(sizes)).astype(np.int16), np.ones(
                len(sizes), np.float32
            )
        values = self.leaves[:, 0] - np.minimum.reduceat(self.leaves[:, 0], firsts).repeat(sizes)
        units = (np.maximum.reduceat(values, firsts) / (2**15 - 1)).clip(1e-35)
        return np.rint(values / units.repeat(sizes)).astype(np.int16), units

    def scores(self, own: Rows, tours: Tours, lines: np.ndarray) -> np.ndarray:
        changes = aligned_zeros((len(lines), 2 * self.n_columns, ROWS, self.leaves.shape[1]), np.float32)
        if self.leaves.any():
            trees = self.forks.copy(), self.offsets, self.leaves, *self._levels
            visits = self.visits, self.updates, self.column_visits, self.tree_visits.copy()
            scratch = np.empty_like(self.visits), aligned_zeros(3 * (self.most_leaves + 1) * ROWS, np.int16)
            shapley.tour_trees(lines, tours.orders, *trees, *visits, *scratch, changes)
        return _accumulated(self.starts[tours.starts], changes, len(own.block))


class ExactTrees(Trees):
    """Trees of one output, whose `scores` follow only the leaves that `effects` leaves out.

    Those are the leaves whose path reads too many columns, or has a node on more than two.
    """

    def __init__(self, trees: TreeEnsemble, mixer: Mixer, background: Rows) -> None:
        super().__init__(trees, mixer, background)
        first, second = self.columns[:, 0].clip(0), self.columns[:, 1]
        self.pairs = np.column_stack([first, np.where(second < 0, first, second)])
        is_left_out = (self.columns[:, 2:] >= 0).any(axis=1)
        splits, above, keys = np.arange(len(first)), np.arange(len(first)), [np.empty(0, np.int64)]
        while len(splits) and (self.n_columns > SLOTS or is_left_out.any()):
            keys.append((splits[:, None] * self.n_columns + self.pairs[above]).ravel())
            is_left_out[splits] |= is_left_out[above]
            has_parent = self.parents[above] >= 0
            splits, above = splits[has_parent], self.parents[above[has_parent]]
        is_left_out |= (
            np.bincount(_distinct(np.concatenate(keys)) // self.n_columns, None, len(first)) > SLOTS
        )
        self.pairs[is_left_out] = -1
        splits, sides = np.nonzero((self.splits[:, 1:] < 0) & is_left_out[:, None])
        leaves = self.offsets[self.owners[splits]] + self.owners[splits] + ~self.splits[splits, 1 + sides]
        self.leaves = np.zeros_like(all_leaves := self.leaves)
        self.all_leaves, self.leaves[leaves] = all_leaves, all_leaves[leaves]

    def effects(self, n_rows: int, lines: np.ndarray) -> np.ndarray:
        """The (columns, rows) Shapley values of the other leaves, summed over the tours' background rows."""
        trees = self.splits, self.offsets, self.all_leaves, self.pairs
        tables = shapley.case_table(), shapley.shapley_weights()
        n_cases = _FIRST_CASES
        while True:
            effects, sums = np.zeros((self.n_columns, n_rows)), aligned_zeros((ROWS, SUM_LANES), np.float32)
            cases, pending = np.empty(n_cases, np.int64), np.empty((self.most_leaves, 4), np.int64)
            bits, path = aligned_zeros((BACKGROUND_ROWS, ROWS), np.uint8), np.zeros(SLOTS, np.int64)
            if shapley.add_exact(lines, *trees, *tables, cases, pending, bits, path, sums, effects):
                return effects
            n_cases *= 2


class Kernel(Part):
    """Its nodes are listed under each of their columns, in words of 32 that count alike."""

    def __init__(self, kernel: KernelExpansion, mixer: Mixer, background: Rows) -> None:
        columns = mixer.columns[kernel.nodes]
        entries, sides = np.nonzero(columns >= 0)
        groups = columns[entries, sides] * (kernel.factor + 1) + kernel.counts[entries]
        order = np.argsort(groups, kind="stable")
        entries, sides, (groups, sizes) = entries[order], sides[order], np.unique(groups, return_counts=True)
        n_words = -(-sizes // 32)
        padding = 32 * n_words - sizes
        places = np.arange(len(entries)) + (padding.cumsum() - padding).repeat(sizes)
        word_columns, counts = np.divmod(groups.repeat(n_words), kernel.factor + 1)
        self.column_words = word_columns.searchsorted(np.arange(len(mixer.schema.columns) + 1))
        # The padding reads the first node, and its step flips nothing.
        padded, self.toggles, self.others = np.zeros((3, 32 * len(counts)), np.int64)
        padded[places], self.toggles[places] = entries, 1 << sides
        self.own, self.others[places] = word_columns.repeat(32), columns[entries, 1 - sides]
        self.first_lines, self.counts = mixer.first_lines[kernel.nodes[padded]], counts.astype(np.int32)

        picked = BitMatrix.from_words(pick(background.words, kernel.nodes), len(kernel.nodes))
        self.starts = _tiles(kernel.distances(picked, kernel.centres).T).swapaxes(0, 1).copy()
        self.centres = _tiles(pick(kernel.centres.words(), padded).view(np.int32))
        self.coefficients = _tiles(kernel.coefficients.astype(np.float32))
        self.decay, self.means = np.float32(kernel.decay), kernel.means

    def scores(self, own: Rows, tours: Tours, lines: np.ndarray) -> np.ndarray:
        scores = np.zeros((len(lines), 1 + 2 * tours.orders.shape[1], len(own.block), len(self.means)))
        words = np.zeros((len(self.own), 8), np.uint64)
        for start, order, ranks, line, own_scores in zip(*tours, lines, scores, strict=True):
            forth = self.first_lines + (ranks[self.others] < ranks[self.own]) * (3 ^ self.toggles)
            for way, before in enumerate((forth, forth ^ 3)):
                words[:, 2 * way] = line[before]
                words[:, 2 * way + 1] = line[before] ^ line[before ^ self.toggles]
            rows = padded_transpose(words).view(np.int32)
            centres = self.centres, self.starts[start], self.decay, self.coefficients
            shapley.tour_kernel(rows, order, self.column_words, self.counts, *centres, own_scores)
        return scores + self.means


class Cells(Part):
    """A linear part. Its terms read one column each, unless another stands in where that is missing."""

    def __init__(self, linear: LinearPart, schema: Schema, background: Block) -> None:
        self.linear, self.schema, numbers = linear, schema, linear.numbers
        self.places = {column.name: place for place, column in enumerate(schema.columns)}
        self.columns, fills = (
            np.array([self.places[name] for name in names], int) for names in (numbers.columns, numbers.fills)
        )
        self.filled = np.flatnonzero(self.columns != fills)
        self.sides = self.columns[self.filled], fills[self.filled]
        self.starts, self.background = linear.scores(background, schema), self._terms(background)

    def _terms(self, block: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each column's own scores. Then, for the terms with a stand-in: is it needed, and its scores."""
        numbers, schema = self.linear.numbers, self.schema
        own, stand_ins = (
            numbers.centred(replace(numbers, columns=names, fills=names).unclipped(block, schema)).T[
                ..., None
            ]
            * numbers.weights[:, None]
            for names in (numbers.columns, numbers.fills)
        )
        is_missing = np.isnan(numbers_of(block, schema, numbers.columns)).T[self.filled, :, None]
        own[self.filled] *= ~is_missing
        alone = np.zeros((len(self.places), *own.shape[1:]))
        np.add.at(alone, self.columns, own)
        others: list[LevelWeights | WordWeights] = [*self.linear.levels, *self.linear.words]
        for part in others:
            alone[self.places[part.column]] += part.scores(block, schema)
        return alone, is_missing.astype(float), stand_ins[self.filled]

    def scores(self, own: Rows, tours: Tours, lines: np.ndarray) -> np.ndarray:
        alone, needed, stand_ins = (terms[None] for terms in self._terms(own.block))
        other_alone, other_needed, other_stand_ins = (
            terms[:, tours.starts, None].swapaxes(0, 1) for terms in self.background
        )
        each, (at_own, at_fill) = (
            np.arange(len(lines))[:, None],
            (tours.ranks[:, side] for side in self.sides),
        )
        ways, is_first = [], (at_own < at_fill)[..., None, None]
        for first in (is_first, ~is_first):
            changes = (alone - other_alone)[each, tours.orders]
            np.add.at(
                changes, (each, at_own), (needed - other_needed) * np.where(first, other_stand_ins, stand_ins)
            )
            np.add.at(
                changes,
                (each, at_fill),
                (stand_ins - other_stand_ins) * np.where(first, needed, other_needed),
            )
            ways.append(changes)
        changes = np.concatenate([ways[0], -ways[1]], axis=1)
        return _accumulated(self.starts[tours.starts], changes, len(own.block)).clip(-1e9, 1e9)


def _accumulated(starts: np.ndarray, changes: np.ndarray, n_rows: int) -> np.ndarray:
    scores = np.empty((len(starts), 1 + changes.shape[1], n_rows, starts.shape[1]))
    shapley.accumulate(np.ascontiguousarray(starts, np.float64), np.ascontiguousarray(changes), scores)
    return scores


def _distinct(keys: np.ndarray) -> np.ndarray:
    """`np.unique` hashes, which is slower."""
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=-1) > 0]


def _tiles(values: np.ndarray) -> np.ndarray:
    """(centres, n) values as (tiles, n, CENTRE_LANES), padded with zeros."""
    tiles = aligned_zeros((-(-len(values) // CENTRE_LANES), values.shape[1], CENTRE_LANES), values.dtype)
    padded = np.pad(values, ((0, -len(values) % CENTRE_LANES), (0, 0)))
    tiles[:] = padded.reshape(len(tiles), CENTRE_LANES, -1).swapaxes(1, 2)
    return tiles
