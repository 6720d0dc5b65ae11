"""The `pairs` kind: each node cuts one or two random columns at values that they really take."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from bitstore.kernels.draws import draws, node_keys
from bitstore.kernels.nodes import NO_COLUMN, draw_pairs
from bitstore.kernels.simd import read_only
from bitstore.layer.distinct import Ragged
from bitstore.layer.encoders.categories import Levels
from bitstore.layer.encoders.dates import Seconds
from bitstore.layer.encoders.numbers import Number
from bitstore.layer.features import Feature
from bitstore.layer.program import NodeTable
from bitstore.layer.scaling import standardise
from bitstore.layer.standardised import (
    DEFAULT_NODES,
    StandardisedGroup,
    check_columns,
    moments,
    numbers_first,
)
from bitstore.layer.summary import Summary
from bitstore.layer.survey import Survey, distinct_limit, survey_table
from bitstore.runtime import Plan
from bitstore.tables import UNSEEN, Column, Table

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
