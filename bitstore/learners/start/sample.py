"""A sample of the training rows' raw cells, and which of their columns are the time."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bitstore.layer.features import DAY
from bitstore.layer.survey import SAMPLE_CHARACTERS, is_narrow, shortened, spread_rows
from bitstore.learners.training_data import TrainingData
from bitstore.matrix import BitMatrix
from bitstore.model.linear_part import numbers_of, read_cells
from bitstore.runtime import Plan
from bitstore.schema import Schema
from bitstore.tables import Block

YEAR = 365.2425 * DAY
SAMPLE_BYTES = 2**24
CALENDAR_PARTS = ("month", "day", "weekday", "hour")
LAST_FEW = 0.08
LEAST_RANK_CORRELATION = 0.98
"""A column whose order agrees this well with that of the rows' times is the time."""


def _readable(X: BitMatrix) -> Schema | None:
    """The columns that the nodes read, if their cells may be at hand."""
    if X.origin is None or X.layer is None or X.layer.kind != "mixed" or not is_narrow(X.layer.schema):
        return None
    schema = X.layer.schema_for(X.nodes)
    names = [c.name for c in schema.columns if c.kind != "vector" and not c.is_empty]
    return schema.select(names) if names else None


def _row_bytes(schema: Schema) -> int:
    """A text counts several times, for the terms that it is split into."""
    texts = (c for c in schema.columns if c.has_text or c.kind == "set")
    text_bytes = sum(min(c.cell_bytes, SAMPLE_CHARACTERS) if c.has_text else c.cell_bytes for c in texts)
    return 8 + 8 * len(schema.columns) + 2 * text_bytes


@dataclass(frozen=True, eq=False)
class Sample:
    data: TrainingData
    rows: np.ndarray
    schema: Schema
    cells: Block

    @staticmethod
    def nbytes(data: TrainingData, n_rows: int) -> int:
        """What so many rows take, and as much again while they are joined."""
        return 2 * n_rows * _row_bytes(schema) if (schema := _readable(data.X)) else 0

    @staticmethod
    def size(data: TrainingData, most: int) -> int:
        """How many rows `of` takes, which is 0 if the bits have no columns behind them."""
        if (schema := _readable(data.X)) is None:
            return 0
        return min(len(data), most, max(256, SAMPLE_BYTES // _row_bytes(schema)))

    @classmethod
    def of(cls, data: TrainingData, most: int, plan: Plan) -> "Sample | None":
        if (schema := _readable(data.X)) is None:
            return None
        rows = spread_rows(len(data), cls.size(data, most), 0)
        places, blocks = [], []
        for own, block in read_cells(data.X[rows], schema, plan):
            places.append(np.r_[own])
            blocks.append(shortened(block, schema))
        return cls(data, rows[np.concatenate(places)], schema, Block.join(blocks)) if blocks else None

    def __len__(self) -> int:
        return len(self.rows)

    def without(self, names: Collection[str]) -> "Sample":
        schema = self.schema.select(c.name for c in self.schema.columns if c.name not in names)
        return replace(self, schema=schema, cells=self.cells.select(self.schema, schema))

    def numbers(self, name: str) -> np.ndarray:
        return self.cells.numbers[:, self.schema.number_index[name]]

    @cached_property
    def moments(self) -> list[str]:
        """The columns that rise or fall with the rows' times, the closest first."""
        if (times := self.data.splitter.times) is None:
            return []
        some, names = slice(None, None, len(self) // 1024 + 1), list(self.schema.number_index)
        numbers = numbers_of(self.cells.take(some), self.schema, names)
        known = ~np.isnan(numbers)
        ranks = _ranks(np.where(known, numbers, -np.inf))  # history is missing at first
        closeness = np.abs(correlations(ranks, _ranks(times[self.rows[some]]))) * (known.mean(axis=0) > 0.5)
        order = np.argsort(-closeness, kind="stable")
        return [names[at] for at in order if closeness[at] > LEAST_RANK_CORRELATION]

    def span(self, name: str) -> float:
        return float(np.nanmax(self.numbers(name)) - np.nanmin(self.numbers(name)))


def correlations(columns: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Of each column with the values, and 0 for a constant."""
    columns, values = columns - columns.mean(axis=0), values - values.mean()
    return values @ columns / (np.linalg.norm(columns, axis=0) * np.linalg.norm(values) + 1e-300)


@dataclass(frozen=True, eq=False)
class DatedNodes:
    """Masks of the nodes that tell when a row happened, by which trees can learn the past's accidents."""

    data: TrainingData
    days: np.ndarray
    """Those that can single out days: on the day of a month, or on a moment and a part of its own date."""
    moments: np.ndarray
    """Those on the time itself, or on a month that has not yet come round twice."""
    alone: np.ndarray
    """Those that read nothing else."""

    @classmethod
    def of(cls, data: TrainingData, sample: Sample | None) -> "DatedNodes":
        layer = data.X.layer
        if layer is None or not layer.has_rules:
            return cls(data, *[np.zeros(data.X.n_nodes, bool)] * 3)
        columns, read = layer.schema.columns, layer.node_features(data.X.nodes)
        times = sample.moments if sample else [column.name for column in columns if column.kind == "date"]
        is_short = {name: sample is not None and sample.span(name) < 1.9 * YEAR for name in times}

        def is_moment(name: str, kind: str) -> bool:
            return name in times and (is_short[name] if kind == "month" else kind not in CALENDAR_PARTS)

        days = np.array([*(f.kind == "day" for f in layer.features), False])
        moments = np.array([*(is_moment(columns[f.column].name, f.kind) for f in layer.features), False])
        is_alone, on_moment = read[:, 1] < 0, moments[read].any(axis=1)
        is_within_date = ~is_alone & (layer.node_columns(data.X.nodes)[:, 1] < 0)
        return cls(data, days[read].any(axis=1) | (on_moment & is_within_date), on_moment, is_alone)

    def allowed(self, days: bool = False, trained: np.ndarray | None = None) -> np.ndarray:
        """The mask of the other nodes, with or without those on days.

        Given the mask of the `trained` rows, it has the moments too, but for those that single out the last
        few of these rows. New rows would all be taken for them.
        """
        barred = self.moments
        if trained is not None and (times := self.data.splitter.times) is not None:
            rows = np.arange(0, len(trained), len(trained) // 2**18 + 1)
            rows = rows[trained[rows]]
            rows = rows[:: len(rows) // 4096 + 1]
            ends = rows[np.argsort(times[rows], kind="stable")[[int((1 - LAST_FEW) * len(rows)), -1]]]
            first, last = np.unpackbits(self.data.X[ends].words().view(np.uint8), 1, len(barred), "little")
            barred = barred & self.alone & (first != last)
        allowed = ~(barred | (self.days & (not days)))
        return allowed if allowed.any() else ~allowed


def _ranks(values: np.ndarray) -> np.ndarray:
    """Within each column. Ties get their mean rank."""
    return pd.DataFrame(values).rank().to_numpy().reshape(values.shape)
