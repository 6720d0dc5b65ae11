"""The `listed` kind: some nodes of another layer, each written out.

A model keeps those that it reads, and a store those that are left when it loses a column.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from bitstore.errors import LayerMismatchError
from bitstore.kernels.nodes import NO_COLUMN, TERM
from bitstore.layer.features import CellFeature, Encode, Feature
from bitstore.layer.group import Arrays, NodeGroup, features_from_record, features_to_record
from bitstore.layer.program import DRAWN, NodeTable
from bitstore.schema import Column, Schema


@dataclass(frozen=True, eq=False, repr=False)
class ListedGroup(NodeGroup):
    """Its arrays are the `NodeTable` of the ascending `nodes`, with the terms as uint32."""

    kind: ClassVar[str] = "listed"
    array_types: ClassVar[dict[str, str]] = {
        "nodes": "i4",
        "terms": "u4",
        "thresholds": "f4",
        "indices": "i4",
        "keys": "u8",
    }

    own_features: tuple[Feature, ...]
    nodes: np.ndarray
    terms: np.ndarray
    thresholds: np.ndarray
    indices: np.ndarray
    keys: np.ndarray

    @classmethod
    def of(cls, group: NodeGroup, nodes: np.ndarray, schema: Schema) -> "ListedGroup":
        """Those of a group's nodes that read only the columns of `schema`, numbered anew."""
        names, table = {column.name for column in schema.columns}, group.describe(nodes)
        kept = [place for place, feature in enumerate(group.features) if feature.column.name in names]
        is_read = table.features != NO_COLUMN
        table.features[is_read] = np.searchsorted(kept, table.features[is_read])
        summary, features = group.summary and group.summary.select(schema), (group.features[i] for i in kept)
        arrays = cls.arrays_of(np.arange(len(nodes)), table)
        return cls(schema, len(nodes), group.seed, group.scale, summary, tuple(features), **arrays)

    @staticmethod
    def arrays_of(nodes: np.ndarray, table: NodeTable) -> Arrays:
        return {
            "nodes": nodes.astype(np.int32),
            "terms": table.terms.view(np.uint32).ravel(),
            "thresholds": table.thresholds,
            "indices": table.indices.astype(np.int32),
            "keys": table.keys,
        }

    @property
    def features(self) -> tuple[Feature, ...]:
        return self.own_features

    @property
    def _terms(self) -> np.ndarray:
        return self.terms.view(TERM).reshape(len(self.nodes), 2)

    def describe(self, nodes: np.ndarray) -> NodeTable:
        """A node that is not listed reads nothing."""
        places = np.searchsorted(self.nodes, nodes).clip(max=len(self.nodes) - 1)
        indices, is_absent = self.indices[places].astype(np.int64), self.nodes[places] != nodes
        table = NodeTable(self._terms[places], self.thresholds[places], indices, self.keys[places])
        table.features[is_absent], table.indices[is_absent] = NO_COLUMN, DRAWN
        return table

    def encoder(self, nodes: np.ndarray) -> Encode:
        if not np.isin(nodes, self.nodes).all():
            raise LayerMismatchError(
                "A model's layer has only the nodes that the model reads. Use the layer of its store."
            )
        return super().encoder(nodes)

    def to_record(self) -> tuple[dict[str, Any], Arrays]:
        """A feature also says how many of its column's levels it knows, or None if that was empty."""
        records, arrays = features_to_record(self.features, self.schema)
        for record, feature in zip(records, self.features, strict=True):
            record["n_levels"] = None if feature.column.is_empty else len(feature.column.levels)
        return {"features": records}, super().to_record()[1] | arrays

    @classmethod
    def fields_from(cls, record: dict[str, Any], arrays: Arrays, schema: Schema) -> dict[str, Any]:
        entries = record["features"]
        columns = [as_it_was(schema.columns[entry["column"]], entry["n_levels"]) for entry in entries]
        features = features_from_record(entries, arrays, columns)
        return super().fields_from(record, arrays, schema) | {"own_features": features}

    def is_consistent(self) -> bool:
        read = self._terms["column"]
        if not len(read) or read.min() < NO_COLUMN or read.max() >= len(self.features):
            return False
        # The last entry of each stands for NO_COLUMN.
        sizes = np.array([*(feature.n_nodes for feature in self.features), 0])
        on_cells = np.array([*(isinstance(feature, CellFeature) for feature in self.features), True])
        is_drawn = (self.indices == DRAWN) & on_cells[read].all(axis=1)
        is_own = (self.indices >= 0) & (self.indices < sizes[read[:, 0]]) & (read[:, 1] == NO_COLUMN)
        return bool(
            all(feature.is_consistent() for feature in self.features)
            and len(self.nodes) == len(self.thresholds) == len(self.indices) == len(self.keys)
            and (np.diff(self.nodes) > 0).all()
            and (is_drawn | is_own).all()
        )


def as_it_was(column: Column, n_levels: int | None) -> Column:
    """The column before it gained more than these levels or, with None, while it was empty."""
    if n_levels is None:
        return Column(column.name, "category")
    return column if n_levels == len(column.levels) else replace(column, levels=column.levels[:n_levels])
