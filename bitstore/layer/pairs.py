"""The default layer: each node cuts one or two columns at values that they really take."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import ClassVar

import numpy as np

from bitstore.kernels.pairs import NO_COLUMN, TERM, draw_pairs, encode_pairs
from bitstore.kernels.simd import read_only
from bitstore.layer.base import Cells, Layer, standardise
from bitstore.layer.distinct import Ragged, sample_distinct
from bitstore.layer.survey import mean_and_spread, survey
from bitstore.runtime import Plan
from bitstore.tables import Table


@dataclass(frozen=True, eq=False, repr=False)
class PairsLayer(Layer):
    """Columns are numbered with the numeric ones first.

    `points[offsets[c]:offsets[c + 1]]` are the cells of a sorted sample of column c's distinct values.
    A column that is the same in every row has none, and no node uses it.
    """

    kind: ClassVar[str] = "pairs"
    array_types: ClassVar[dict[str, str]] = {"offsets": "i8", "points": "u4"}

    offsets: np.ndarray
    points: np.ndarray

    @classmethod
    def fit(cls, table: Table, n_nodes: int, seed: int, scale: bool, plan: Plan) -> "PairsLayer":
        n_columns = len(table.schema.columns)
        n_numeric = sum(column.is_numeric for column in table.schema.columns)
        most = int(np.clip(2**19 // n_columns, 32, 4096))
        sample = Ragged.empty(n_columns)
        for part in survey(table, plan, sample_distinct, n_columns, most):
            sample = sample.merged(part, most)

        varies = np.diff(sample.offsets) > 1
        centres, scales = np.zeros(n_numeric), np.ones(n_numeric)
        points = [np.empty(0, np.uint32)] * n_columns
        # If nothing varies, the first column still gives the nodes something to read.
        for column in np.flatnonzero(varies).tolist() if varies.any() else [0]:
            values = np.sort(sample.column(column))
            if column >= n_numeric:
                points[column] = values.astype(np.int32).view(np.uint32)
                continue
            values = values[~np.isnan(values)] if varies.any() else np.nan_to_num(values)
            # The median, unlike the mean, stays among the values when one is a far outlier.
            centres[column], scales[column] = values[len(values) // 2], mean_and_spread(values)[1]
            points[column] = standardise(values, centres[column], scales[column]).view(np.uint32)
        offsets = np.cumsum([0, *map(len, points)], dtype=np.int64)
        return cls(table.schema, n_nodes, seed, scale, centres, scales, offsets, np.concatenate(points))

    @cached_property
    def _usable(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.offsets))

    def draw(self, nodes: range) -> tuple[np.ndarray, np.ndarray]:
        """The (nodes, 2) terms and the thresholds of a range of nodes."""
        terms, thresholds = np.zeros((len(nodes), 2), TERM), np.empty(len(nodes), np.float32)
        offsets, points = read_only(self.offsets, np.int64), read_only(self.points, np.uint32)
        seed, n_numeric = np.uint64(self.seed), len(self.centres)
        draw_pairs(seed, nodes.start, self._usable, n_numeric, offsets, points, terms, thresholds)
        return terms, thresholds

    def _encode(self, cells: Cells, nodes: range, words: np.ndarray, left: int) -> None:
        terms, thresholds = _recently_drawn(self, nodes)
        columns = np.arange(len(self.centres))
        if not isinstance(cells.numbers, np.ndarray):
            terms = terms.copy()
            columns = _keep_used_columns(terms["column"], len(self.centres))
        for rows, numbers in self._slabs(cells, columns):
            joined = numbers.view(np.uint32)
            if cells.codes.shape[1]:
                joined = np.concatenate([joined, cells.codes[rows].view(np.uint32)], axis=1)
            halves = words[rows].view(np.uint32)
            encode_pairs(read_only(joined, np.uint32), len(columns), terms, thresholds, halves, 2 * left)

    def _is_consistent(self) -> bool:
        return (
            len(self.offsets) == len(self.schema.columns) + 1
            and self.offsets[0] == 0
            and self.offsets[-1] == len(self.points) > 0
            and bool((self.offsets[1:] >= self.offsets[:-1]).all())
        )

    def _signature(self) -> list[np.ndarray]:
        return [self.offsets, self.points]


# Drawing the nodes takes ten times as long as passing a few rows through them.
_recently_drawn = lru_cache(maxsize=2)(PairsLayer.draw)


def _keep_used_columns(columns: np.ndarray, n_numeric: int) -> np.ndarray:
    """The numeric columns that the nodes read; `columns` is renumbered as if there were no others."""
    numeric = (columns != NO_COLUMN) & (columns < n_numeric)
    categorical = columns >= n_numeric
    used, columns[numeric] = np.unique(columns[numeric], return_inverse=True)
    columns[categorical] -= n_numeric - len(used)
    return used
