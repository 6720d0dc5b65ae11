"""A node group: a run of a layer's nodes that was fitted at one time, on its own columns."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property
from typing import Any, ClassVar, Self

import numpy as np

from bitstore.layer.features import Encode, Feature
from bitstore.layer.program import NodeTable, compile_nodes
from bitstore.layer.summary import Summary
from bitstore.runtime import Plan
from bitstore.schema import BASIC, Column, Rules, Schema
from bitstore.tables import Table

Arrays = dict[str, np.ndarray]
_fields = cache(fields)


@dataclass(frozen=True, eq=False, repr=False)
class NodeGroup(ABC):
    """Its nodes count from 0. A node depends on neither `n_nodes` nor `summary`."""

    kind: ClassVar[str]
    rules: ClassVar[Rules] = BASIC
    """How the table of a new layer of this kind is read."""
    array_types: ClassVar[dict[str, str]]

    schema: Schema
    n_nodes: int
    seed: int
    scale: bool
    summary: Summary | None

    @property
    def has_default_width(self) -> bool:
        """Whether the width follows from the table, so that a user could not know it in advance."""
        return False

    @classmethod
    def fit(cls, table: Table, n_nodes: int | None, seed: int, scale: bool, plan: Plan) -> Self:
        """Fit a group in one pass. With no `n_nodes`, it has the default width for this table."""
        raise NotImplementedError

    @property
    @abstractmethod
    def features(self) -> Sequence[Feature]:
        """What its nodes read."""

    @abstractmethod
    def describe(self, nodes: np.ndarray) -> NodeTable:
        """The features, weights and thresholds of some nodes."""

    @abstractmethod
    def is_consistent(self) -> bool:
        """Whether the arrays fit the schema, so that no kernel reads out of bounds."""

    def _signature(self) -> tuple[Any, list[np.ndarray]]:
        """What sets its nodes beside the settings: JSON of the columns, and arrays."""
        record, arrays = self.to_record()
        features = [sorted(entry.items()) for entry in record["features"]]
        columns = [column.identity() for column in self.schema.columns]
        return [columns, features], [arrays[name] for name in sorted(arrays)]

    def encoder(self, nodes: np.ndarray) -> Encode:
        return compile_nodes(self.features, self.describe(nodes))

    def resized(self, n_nodes: int) -> Self:
        group = replace(self, n_nodes=n_nodes)
        # Nothing that is cached depends on the width.
        vars(group).update({name: value for name, value in vars(self).items() if name not in vars(group)})
        return group

    @cached_property
    def identity(self) -> str:
        """Shared by every prefix and every wider copy of this group, and by no other."""
        columns, arrays = self._signature()
        digest = hashlib.sha256(json.dumps([self.kind, self.seed, self.scale, columns]).encode())
        for array in arrays:
            digest.update(array.tobytes())
        return digest.hexdigest()

    def to_record(self) -> tuple[dict[str, Any], Arrays]:
        """The JSON and flat arrays that this kind has beside the common fields."""
        return {}, {name: getattr(self, name) for name in self.array_types}

    @classmethod
    def fields_from(cls, record: dict[str, Any], arrays: Arrays, schema: Schema) -> dict[str, Any]:
        """The fields of this kind, from what `to_record` gave."""
        return typed_arrays(arrays, cls.array_types)


def typed_arrays(arrays: Arrays, types: dict[str, str]) -> Arrays:
    """These arrays, or a KeyError or TypeError if one is absent, of another type or not flat."""
    typed = {name: np.asarray(arrays[name]).astype(dtype, casting="equiv") for name, dtype in types.items()}
    if any(array.ndim != 1 for array in typed.values()):
        raise TypeError("expected flat arrays")
    return typed


def features_to_record(features: Sequence[Feature], schema: Schema) -> tuple[list[dict[str, Any]], Arrays]:
    """Each feature is JSON in which an array is its length. The arrays of one type are joined."""
    places = {column.name: place for place, column in enumerate(schema.columns)}
    records, pools = [], {dtype: [np.empty(0, dtype)] for dtype in _pool_types()}
    for feature in features:
        record = {field.name: getattr(feature, field.name) for field in _fields(type(feature))}
        for name, dtype in feature.array_types.items():
            pools[dtype].append(record[name])
            record[name] = len(record[name])
        records.append(record | {"kind": feature.kind, "column": places[feature.column.name]})
    arrays = {f"features_{dtype}": np.concatenate(pool) for dtype, pool in pools.items()}
    return records, {name: array for name, array in arrays.items() if len(array)}


def features_from_record(
    records: list[dict[str, Any]], arrays: Arrays, columns: Sequence[Column]
) -> tuple[Feature, ...]:
    """The reverse of `features_to_record`, given each feature's column."""
    types = {name: dtype for dtype in _pool_types() if (name := f"features_{dtype}") in arrays}
    pools = {dtype: np.empty(0, dtype) for dtype in _pool_types()}
    pools |= {types[name]: array for name, array in typed_arrays(arrays, types).items()}
    features = []
    for entry, column in zip(records, columns, strict=True):
        kind, values = Feature.kinds[entry["kind"]], dict[str, Any](column=column)
        for field in _fields(kind)[1:]:
            value = values[field.name] = entry[field.name]
            if dtype := kind.array_types.get(field.name):
                pool = pools[dtype]
                values[field.name], pools[dtype] = pool[:value], pool[value:]
            elif type(value) is not (float if field.type is float else list):
                raise TypeError(f"{field.name} has the wrong type")
        features.append(kind(**values))
    return tuple(features)


@cache
def _pool_types() -> list[str]:
    return sorted({dtype for kind in Feature.kinds.values() for dtype in kind.array_types.values()})
