"""The `pairs` and `dense` kinds, whose columns are either standardised numbers or codes."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from bitstore.errors import BitstoreError, LayerMismatchError
from bitstore.kernels.draws import draws, mix, node_keys
from bitstore.kernels.nodes import NO_COLUMN, PIECE, draw_pairs, encode_dense, project_rows, split_keys
from bitstore.kernels.simd import read_only
from bitstore.layer.encoders.categories import Levels
from bitstore.layer.encoders.dates import Seconds
from bitstore.layer.encoders.numbers import (
    Number,
    mean_and_spread,
    standardise,
    standardised_slabs,
    without_outliers,
)
from bitstore.layer.features import Encode, Feature
from bitstore.layer.group import NodeGroup
from bitstore.layer.program import NodeTable
from bitstore.layer.summary import Summary
from bitstore.layer.survey import Ragged, Survey, distinct_limit, spread_rows, survey_table
from bitstore.messages import option
from bitstore.runtime import Plan, map_tasks
from bitstore.schema import UNSEEN, Column, Schema
from bitstore.tables import Block, Table

DEFAULT_NODES = 8192


@dataclass(frozen=True, eq=False, repr=False)
class StandardisedGroup(NodeGroup):
    centres: np.ndarray
    scales: np.ndarray

    @cached_property
    def columns(self) -> list[Column]:
        return numbers_first(self.schema)

    def is_consistent(self) -> bool:
        return has_basic_columns(self.schema) and len(self.centres) == len(self.scales) == len(
            self.schema.number_index
        )

    def _signature(self) -> tuple[Any, list[np.ndarray]]:
        columns = [[column.name, column.is_numeric, column.levels] for column in self.schema.columns]
        return columns, [self.centres, self.scales]


def numbers_first(schema: Schema) -> list[Column]:
    return sorted(schema.columns, key=lambda column: not column.is_numeric)


def has_basic_columns(schema: Schema) -> bool:
    return all(column.has_numbers == column.is_numeric != column.has_codes for column in schema.columns)


def check_columns(schema: Schema, kind: str) -> None:
    if not has_basic_columns(schema):
        raise BitstoreError(
            f"A {kind} layer reads only numbers, dates, categories and booleans, and this table has other "
            f"columns. Use {option('kind', 'mixed')}."
        )


def moments(values: np.ndarray, rows: np.ndarray, schema: Schema) -> tuple[float, float]:
    """The mean and spread of a column's values. A format 1 layer that is fitted again keeps its outliers."""
    return mean_and_spread(without_outliers(values, rows) if schema.rules.trims_outliers else values)


# The `pairs` kind: each node cuts one or two random columns at values that they really take.

SINGLE_EVERY = 4  # every fourth node reads one column alone, for targets that jump at one value


@dataclass(frozen=True, eq=False, repr=False)
class PairsGroup(StandardisedGroup):
    """Columns are numbered with the numeric ones first.

    `points[offsets[c]:offsets[c + 1]]` are the cells of a sorted sample of column c's distinct values.
    A column that is the same in every row has none, and no node uses it.
    """

    kind: ClassVar[str] = "pairs"
    array_types: ClassVar[dict[str, str]] = {"centres": "f8", "scales": "f8", "offsets": "i8", "points": "u4"}

    offsets: np.ndarray
    points: np.ndarray

    @classmethod
    def fit(cls, table: Table, n_nodes: int | None, seed: int, scale: bool, plan: Plan) -> Self:
        check_columns(table.schema, cls.kind)
        survey, columns = survey_table(table, plan, distinct=True), numbers_first(table.schema)
        samples = [_distinct_values(survey, column) for column in columns]
        varying = [index for index, values in enumerate(samples) if len(values) > 1]
        centres, scales = np.zeros(len(table.schema.number_index)), np.ones(len(table.schema.number_index))
        points = [np.empty(0, np.uint32)] * len(columns)
        # If nothing varies, the first column still gives the nodes something to read.
        for index in varying or [0]:
            values = np.sort(samples[index])
            if index >= len(centres):
                points[index] = values.astype(np.int32).view(np.uint32)
                continue
            values = values[~np.isnan(values)] if varying else np.nan_to_num(values)
            # The median, unlike the mean, stays among the values when one is a far outlier.
            centres[index] = values[len(values) // 2]
            scales[index] = moments(values, survey.numbers(columns[index]), table.schema)[1]
            points[index] = standardise(values, centres[index], scales[index]).view(np.uint32)
        offsets = np.cumsum([0, *map(len, points)], dtype=np.int64)
        common = (table.schema, n_nodes or DEFAULT_NODES, seed, scale, Summary.of(survey))
        return cls(*common, centres, scales, offsets, np.concatenate(points))

    @cached_property
    def _usable(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.offsets))

    @cached_property
    def features(self) -> list[Feature]:
        """One for each column that has points."""
        return [self._feature(index) for index in self._usable.tolist()]

    def _feature(self, index: int) -> Feature:
        column, points = self.columns[index], self.points[self.offsets[index] : self.offsets[index + 1]]
        if index >= len(self.centres):
            return Levels(column, points, np.empty(0, np.int32))
        centre, scale = self.centres.item(index), self.scales.item(index)
        low, high = (centre + scale * points.view(np.float32).item(end) for end in (0, -1))
        margin = 1e-6 * (high - low)  # for the rounding of the points
        kind = Seconds if column.kind == "date" else Number
        no_cuts = np.empty(0), np.empty(0, np.uint8)
        return kind(column, points, centre, scale, centre, low - margin, high + margin, *no_cuts)

    def describe(self, nodes: np.ndarray) -> NodeTable:
        table, count = NodeTable.blank(node_keys(self.seed, nodes)), len(self._usable)
        firsts = (draws(table.keys, 0) % np.uint64(count)).astype(np.int64)
        steps = (draws(table.keys, 1) % np.uint64(max(1, count - 1))).astype(np.int64)
        is_single = (nodes % SINGLE_EVERY == SINGLE_EVERY - 1) | (count == 1)
        table.features[:, 0] = firsts
        table.features[:, 1] = np.where(is_single, NO_COLUMN, (firsts + 1 + steps) % count)
        offsets = read_only(np.append(self.offsets[self._usable], self.offsets[-1]), np.int64)
        n_numeric = int(np.searchsorted(self._usable, len(self.centres)))
        draw_pairs(
            table.keys, n_numeric, offsets, read_only(self.points, np.uint32), table.terms, table.thresholds
        )
        return table

    def is_consistent(self) -> bool:
        return (
            super().is_consistent()
            and len(self.offsets) == len(self.schema.columns) + 1
            and self.offsets[0] == 0
            and self.offsets[-1] == len(self.points) > 0
            and bool((self.offsets[1:] >= self.offsets[:-1]).all())
        )

    def _signature(self) -> tuple[Any, list[np.ndarray]]:
        columns, arrays = super()._signature()
        return columns, [*arrays, self.offsets, self.points]


def _distinct_values(survey: Survey, column: Column) -> np.ndarray:
    if column.is_numeric:
        return survey.distinct_numbers(column)
    present = np.flatnonzero(np.roll(survey.level_counts(column), -UNSEEN)) + UNSEEN
    return (
        Ragged.empty(1)
        .merged(Ragged.of(present[:, None].astype(float)), distinct_limit(survey.schema))
        .values
    )


# The paper's layer: each node weighs every column, and cuts midway between two consecutive rows.

THRESHOLD_BATCH = 2**16


@dataclass(frozen=True, eq=False, repr=False)
class DenseGroup(StandardisedGroup):
    """`anchors` is a digest of the rows that the thresholds came from; the rows are not kept."""

    kind: ClassVar[str] = "dense"
    array_types: ClassVar[dict[str, str]] = {
        "centres": "f8",
        "scales": "f8",
        "anchors": "u1",
        "thresholds": "f4",
    }

    anchors: np.ndarray
    thresholds: np.ndarray

    @classmethod
    def fit(cls, table: Table, n_nodes: int | None, seed: int, scale: bool, plan: Plan) -> Self:
        check_columns(table.schema, cls.kind)
        n_nodes = n_nodes or DEFAULT_NODES
        survey, firsts, plan = _survey_pairs(table, n_nodes, seed, plan)
        columns = (survey.numbers(column) for column in table.schema.columns if column.is_numeric)
        found = np.array([moments(rows[~np.isnan(rows)], rows, table.schema) for rows in columns]).reshape(
            -1, 2
        )
        centres, scales = found[:, 0].copy(), found[:, 1].copy() if scale else np.ones(len(found))
        common = (table.schema, 0, seed, scale, Summary.of(survey))
        group = cls(*common, centres, scales, np.empty(0, np.uint8), np.empty(0, np.float32))
        return group._with_thresholds(survey.rows, firsts, n_nodes, plan)

    def widened(self, table: Table, n_nodes: int, plan: Plan) -> Self:
        """More nodes, from the same rows as the first ones."""
        survey, firsts, plan = _survey_pairs(table, n_nodes, self.seed, plan)
        wider = self._with_thresholds(survey.rows, firsts, n_nodes, plan)
        if wider.identity != self.identity:
            raise LayerMismatchError(
                "A dense layer widens only on the rows that it was fitted on, and these differ."
            )
        return wider

    def _with_thresholds(self, rows: Block, firsts: np.ndarray, n_nodes: int, plan: Plan) -> Self:
        numbers = rows.numbers if isinstance(rows.numbers, np.ndarray) else rows.numbers.toarray()
        cells = np.nan_to_num(standardise(numbers, self.centres, self.scales)) + np.float32(0)
        anchors = np.frombuffer(hashlib.sha256(cells.tobytes() + rows.codes.tobytes()).digest(), np.uint8)
        batches = [
            range(n_nodes)[start : start + THRESHOLD_BATCH] for start in range(0, n_nodes, THRESHOLD_BATCH)
        ]
        shared = (self.seed, cells, self._one_hot(rows.codes), firsts)
        thresholds = np.concatenate([*map_tasks(_midpoints, batches, *shared, workers=plan.workers)])
        return replace(self, n_nodes=n_nodes, anchors=anchors, thresholds=thresholds)

    @cached_property
    def _first_levels(self) -> np.ndarray:
        """One-hot inputs follow the numbers: for each category its missing level, then the others."""
        sizes = [len(column.levels) + 1 for column in self.schema.columns if not column.is_numeric]
        return np.cumsum([len(self.centres) + 1, *sizes])[:-1]

    def _one_hot(self, codes: np.ndarray) -> np.ndarray:
        return read_only(np.where(codes == UNSEEN, -1, codes + self._first_levels), np.int64)

    def resized(self, n_nodes: int) -> Self:
        return replace(self, n_nodes=n_nodes, thresholds=self.thresholds[:n_nodes])

    @property
    def features(self) -> NoReturn:
        raise BitstoreError(
            "Every node of a dense layer weighs every column, so no node can be tied to a column or "
            f"printed as a rule. Build with {option('kind', 'mixed')}."
        )

    def describe(self, nodes: np.ndarray) -> NodeTable:
        return self.features

    def encoder(self, nodes: np.ndarray) -> Encode:
        keys = split_keys(node_keys(self.seed, nodes))
        thresholds = np.full(keys.shape[1], np.inf, np.float32)
        thresholds[: len(nodes)] = self.thresholds[nodes]
        return partial(self._encode, keys, thresholds)

    def _encode(self, keys: np.ndarray, thresholds: np.ndarray, block: Block, schema: Schema) -> np.ndarray:
        words = np.empty((len(block), len(thresholds) // 64), np.uint64)
        for rows, numbers in standardised_slabs(block.numbers, None, self.centres, self.scales):
            levels = self._one_hot(block.codes[rows])
            encode_dense(read_only(numbers, np.float32), levels, keys, thresholds, words[rows].view(PIECE))
        return words

    def is_consistent(self) -> bool:
        return super().is_consistent() and len(self.thresholds) == self.n_nodes

    def _signature(self) -> tuple[Any, list[np.ndarray]]:
        columns, arrays = super()._signature()
        return columns, [*arrays, self.anchors]


def _survey_pairs(table: Table, n_nodes: int, seed: int, plan: Plan) -> tuple[Survey, np.ndarray, Plan]:
    """A survey of pairs of consecutive rows, the first row of each pair in it, and the remaining plan."""
    n_columns = len(table.schema.columns)
    firsts = spread_rows(max(1, table.n_rows - 1), int(np.clip(2**20 // n_columns, 8, 4096)), seed)
    wanted = np.union1d(firsts, np.minimum(firsts + 1, table.n_rows - 1))
    plan = plan.reserve(8 * n_nodes + 16 * len(wanted) * n_columns, "the layer", f"lower {option('nodes')}")
    return survey_table(table, plan, wanted, distinct=False), np.searchsorted(wanted, firsts), plan


def _midpoints(
    nodes: range, seed: int, cells: np.ndarray, levels: np.ndarray, firsts: np.ndarray
) -> np.ndarray:
    keys = split_keys(node_keys(seed, np.arange(nodes.start, nodes.stop)))
    rows = firsts[mix.py_func(keys[0, : len(nodes)].astype(np.uint64)) % np.uint64(len(firsts))]
    one, other = np.empty((2, len(nodes)), np.float32)
    cells, levels = read_only(cells, np.float32), read_only(levels, np.int64)
    project_rows(cells, levels, keys, rows, one)
    project_rows(cells, levels, keys, np.minimum(rows + 1, len(cells) - 1), other)
    return (one + other) * np.float32(0.5)
