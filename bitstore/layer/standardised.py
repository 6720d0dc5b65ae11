"""What the `pairs` and `dense` kinds share: columns that are either standardised numbers or codes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.layer.group import NodeGroup
from bitstore.layer.scaling import mean_and_spread, without_outliers
from bitstore.tables import Column, Schema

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
            "columns. Use --kind mixed."
        )


def moments(values: np.ndarray, rows: np.ndarray, schema: Schema) -> tuple[float, float]:
    """The mean and spread of a column's values. A format 1 layer that is fitted again keeps its outliers."""
    return mean_and_spread(without_outliers(values, rows) if schema.rules.trims_outliers else values)
