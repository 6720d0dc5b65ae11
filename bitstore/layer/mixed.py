"""The `mixed` kind: every column has nodes of its own, and random pairs add the interactions."""

from dataclasses import dataclass, fields
from functools import cache, cached_property
from typing import Any, ClassVar, Self

import numpy as np

from bitstore.kernels.draws import draws, node_keys
from bitstore.kernels.nodes import NO_COLUMN, draw_pairs
from bitstore.kernels.simd import read_only
from bitstore.layer.comparisons import Comparisons
from bitstore.layer.encoders.numbers import Number
from bitstore.layer.features import CellFeature, Feature
from bitstore.layer.group import Arrays, NodeGroup, typed_arrays
from bitstore.layer.planning import (
    COMPARISON,
    MOST_COLUMNS,
    MOST_DEFAULT_NODES,
    PAIR,
    Layout,
    budget_for,
    count_pairs,
    fit_column,
    lay_out,
    varying_columns,
)
from bitstore.layer.program import DRAWN, NodeTable
from bitstore.layer.summary import Summary
from bitstore.layer.survey import Survey, survey_table
from bitstore.runtime import Plan
from bitstore.schema import FULL, Rules
from bitstore.tables import Schema, Table

WIDTH_STEP = 512
FEATURE_BYTES = 2000
_fields = cache(fields)
_NO_COMPARISONS: Arrays = {"compared_sides": np.empty(0, np.int32), "compared_cuts": np.empty(0)}


def _default_width(n_listed: int) -> int:
    return min(MOST_DEFAULT_NODES, max(1, -(-n_listed // WIDTH_STEP)) * WIDTH_STEP)


@dataclass(frozen=True, eq=False, repr=False)
class MixedGroup(Layout, NodeGroup):
    """A group whose nodes follow a layout that was planned for its columns."""

    kind: ClassVar[str] = "mixed"
    rules: ClassVar[Rules] = FULL
    array_types: ClassVar[dict[str, str]] = {
        "owners": "i4",
        "indices": "i4",
        "cycle": "i4",
        "lead_weights": "i8",
        "weights": "i8",
    }

    @classmethod
    def fit(cls, table: Table, n_nodes: int | None, seed: int, scale: bool, plan: Plan) -> Self:
        n_features = min(MOST_COLUMNS, len(table.schema.columns))
        survey = survey_table(table, plan.reserve(FEATURE_BYTES * n_features, "the layer"))
        budget = budget_for(columns := varying_columns(survey))
        fitted = [each for column in columns for each in fit_column(column, survey, budget)]
        layout = lay_out(fitted, survey, count_pairs(sum(each.weight for each in fitted), table.n_rows))
        return cls.of(layout, survey, n_nodes or _default_width(len(layout.owners)), seed)

    @property
    def has_the_tables_width(self) -> bool:
        return self.n_nodes == _default_width(len(self.owners))

    @classmethod
    def of(cls, layout: Layout, survey: Survey, n_nodes: int, seed: int) -> Self:
        return cls(survey.schema, n_nodes, seed, True, Summary.of(survey), **vars(layout))

    @property
    def features(self) -> tuple[Feature, ...]:
        return self.own_features

    @cached_property
    def _sizes(self) -> np.ndarray:
        return np.array([feature.n_nodes for feature in self.features], np.int64)

    @cached_property
    def _cell_features(self) -> list[CellFeature]:
        return [feature for feature in self.features if isinstance(feature, CellFeature)]

    @cached_property
    def _nodes_per_key(self) -> np.ndarray:
        return np.array([feature.nodes_per_key for feature in self.features], np.int64)

    def _own_keys(self, owners: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return draws(draws(self.seed, owners + 1), indices // self._nodes_per_key[owners])

    @cached_property
    def _own_nodes(self) -> tuple[np.ndarray, NodeTable]:
        """The nodes that the features with cells list, one after another, and where each list starts."""
        sizes = self._sizes[: len(self._cell_features)]
        starts, owners = np.append(0, np.cumsum(sizes)), np.repeat(np.arange(len(sizes)), sizes)
        table = NodeTable.blank(self._own_keys(owners, np.arange(len(owners)) - starts[owners]))
        for feature, own in zip(self._cell_features, map(slice, starts, starts[1:]), strict=False):
            feature.fill_terms(table.terms[own, 0], table.thresholds[own], table.keys[own])
        return starts, table

    @cached_property
    def _points(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The offsets and the points of the features, and the cell of each number's median."""
        points = [feature.points for feature in self._cell_features]
        medians = [(f.median - f.origin) / f.scale for f in self._cell_features if isinstance(f, Number)]
        offsets = read_only(np.cumsum([0, *map(len, points)]), np.int64)
        return offsets, read_only(np.concatenate(points), np.uint32), np.array(medians, np.float32)

    def _locate(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The owner of each node, and its place in the owner's list."""
        n_listed = len(self.owners)
        if not len(self.cycle):
            return self.owners[nodes % n_listed], self.indices[nodes % n_listed]
        owners, indices, listed = np.empty_like(nodes), np.empty_like(nodes), nodes < n_listed
        owners[listed], indices[listed] = self.owners[nodes[listed]], self.indices[nodes[listed]]
        runs, places = np.divmod(nodes[~listed] - n_listed, 64)
        owners[~listed] = later = self.cycle[runs % len(self.cycle)]
        used = np.bincount(self.owners[self.owners >= 0], minlength=len(self.features))
        indices[~listed] = (used[later] + runs // len(self.cycle) * 64 + places) % self._sizes[later].clip(1)
        return owners, indices

    def describe(self, nodes: np.ndarray) -> NodeTable:
        table = NodeTable.blank(node_keys(self.seed, nodes))
        if not len(self.owners) and not len(self.cycle):
            return table
        owners, indices = self._locate(nodes)
        is_own, is_pair, is_comparison = owners >= 0, owners == PAIR, owners == COMPARISON
        starts, own = self._own_nodes
        on_cells = is_own & (owners < len(starts) - 1)
        places = starts[owners[on_cells]] + indices[on_cells]
        table.terms[on_cells], table.thresholds[on_cells] = own.terms[places], own.thresholds[places]
        table.features[:, 0], table.indices[:] = owners, np.where(is_own, indices, DRAWN)
        table.keys[is_own] = self._own_keys(owners[is_own], indices[is_own])
        if is_pair.any():
            pairs = self._draw_pairs(table.keys[is_pair])
            table.terms[is_pair], table.thresholds[is_pair] = pairs.terms, pairs.thresholds
        if is_comparison.any():
            compared = self.comparisons.describe(
                self.features, indices[is_comparison], table.keys[is_comparison]
            )
            table.terms[is_comparison], table.thresholds[is_comparison] = compared.terms, compared.thresholds
        return table

    def _draw_pairs(self, keys: np.ndarray) -> NodeTable:
        table, lead_ends, ends = NodeTable.blank(keys), np.cumsum(self.lead_weights), np.cumsum(self.weights)
        firsts = np.searchsorted(lead_ends, (draws(keys, 0) % np.uint64(lead_ends[-1])).astype(int), "right")
        # The second draw skips the first feature's stretch of the weights.
        own = self.weights[firsts]
        tickets = (draws(keys, 1) % (ends[-1] - own).clip(1).astype(np.uint64)).astype(int)
        seconds = np.searchsorted(ends, tickets + own * (tickets >= ends[firsts] - own), "right")
        table.features[:, 0], table.features[:, 1] = firsts, np.where(own < ends[-1], seconds, NO_COLUMN)
        offsets, points, medians = self._points
        draw_pairs(keys, len(medians), offsets, points, table.terms, table.thresholds)
        is_number = (table.features != NO_COLUMN) & (table.features < len(medians))
        table.terms["missing"][is_number] += (
            table.terms["weight"][is_number] * medians[table.features[is_number]]
        )
        return table

    def to_record(self) -> tuple[dict[str, Any], Arrays]:
        """Each feature is JSON in which an array is its length. The arrays of one type are joined."""
        places = {column.name: place for place, column in enumerate(self.schema.columns)}
        records, pools = [], {dtype: [np.empty(0, dtype)] for dtype in _pool_types()}
        for feature in self.features:
            record = {field.name: getattr(feature, field.name) for field in _fields(type(feature))}
            for name, dtype in feature.array_types.items():
                pools[dtype].append(record[name])
                record[name] = len(record[name])
            records.append(record | {"kind": feature.kind, "column": places[feature.column.name]})
        arrays = {f"features_{dtype}": np.concatenate(pool) for dtype, pool in pools.items()}
        arrays |= {f"compared_{name}": array for name, array in vars(self.comparisons).items()}
        return {"features": records}, super().to_record()[1] | {n: a for n, a in arrays.items() if len(a)}

    @classmethod
    def fields_from(cls, record: dict[str, Any], arrays: Arrays, schema: Schema) -> dict[str, Any]:
        types = {name: dtype for dtype in _pool_types() if (name := f"features_{dtype}") in arrays}
        pools = {dtype: np.empty(0, dtype) for dtype in _pool_types()}
        pools |= {types[name]: array for name, array in typed_arrays(arrays, types).items()}
        features = []
        for entry in record["features"]:
            kind, values = Feature.kinds[entry["kind"]], {"column": schema.columns[entry["column"]]}
            for field in _fields(kind)[1:]:
                value = values[field.name] = entry[field.name]
                if dtype := kind.array_types.get(field.name):
                    pool = pools[dtype]
                    values[field.name], pools[dtype] = pool[:value], pool[value:]
                elif type(value) is not (float if field.type is float else list):
                    raise TypeError(f"{field.name} has the wrong type")
            features.append(kind(**values))
        compared = typed_arrays(_NO_COMPARISONS | arrays, {"compared_sides": "i4", "compared_cuts": "f8"})
        own = {"own_features": tuple(features), "comparisons": Comparisons(*compared.values())}
        return super().fields_from(record, arrays, schema) | own

    def is_consistent(self) -> bool:
        ranks = [(not isinstance(f, Number)) + (not isinstance(f, CellFeature)) for f in self.features]
        sides, n_compared = self.comparisons.sides, len(self.comparisons.cuts)
        used, sizes = np.append(self.owners, self.cycle), np.append(self._sizes, [n_compared, 1])
        has_points = np.array([isinstance(f, CellFeature) and len(f.points) > 0 for f in self.features], bool)
        return bool(
            all(feature.is_consistent() for feature in self.features)
            and ranks == sorted(ranks)
            and len(self.owners) == len(self.indices)
            and len(self.weights) == len(self.lead_weights) == len(self.features)
            and ((used >= COMPARISON) & (used < len(self.features))).all()
            and COMPARISON not in self.cycle
            and len(sides) == 2 * n_compared
            and ((sides >= 0) & (sides < ranks.count(0))).all()
            and sizes[used].all()
            and ((self.indices >= 0) & (self.indices < sizes[self.owners])).all()
            and (
                (self.lead_weights >= 0) & (self.lead_weights <= self.weights) & (self.weights < 2**32)
            ).all()
            and has_points[self.weights > 0].all()
            and (self.lead_weights.any() or PAIR not in used)
        )

    def _signature(self) -> tuple[Any, list[np.ndarray]]:
        record, arrays = self.to_record()
        features = [sorted(entry.items()) for entry in record["features"]]
        columns = [column.identity() for column in self.schema.columns]
        return [columns, features], [arrays[name] for name in sorted(arrays)]


def _pool_types() -> list[str]:
    return sorted({dtype for kind in Feature.kinds.values() for dtype in kind.array_types.values()})
