"""Made-up rows that are like the training rows in each column, as a background for explanations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from bitstore.layer.encoders.terms import Terms
from bitstore.layer.group import NodeGroup
from bitstore.layer.summary import Summary
from bitstore.tables import MISSING, Block, Column, Schema
from bitstore.tables.cells.moments import Moments


def typical_rows(schema: Schema, groups: Sequence[NodeGroup], n_rows: int, seed: int) -> Block | None:
    """Each column is drawn by itself, from the first group that knows it, so no row is a real one."""
    if groups[0].summary is None:
        return None
    numbers = np.full((n_rows, len(schema.number_index)), np.nan)
    codes = np.full((n_rows, len(schema.code_index)), MISSING, np.int32)
    generator, arrays = np.random.default_rng(seed), {}
    known = [(group, group.summary) for group in groups if group.summary]
    homes = {(c.name, c.kind): home for home in reversed(known) for c in home[1].schema.columns}
    for column in schema.columns:
        group, summary = homes.get((column.name, column.kind), known[0])
        name, own = column.name, summary.schema
        picks = ((generator.permutation(n_rows) + 0.5) / n_rows * len(summary.numbers)).astype(int)
        if column.has_numbers and name in own.number_index:
            numbers[:, schema.number_index[name]] = summary.numbers[picks, own.number_index[name]]
        if column.has_codes and name in own.code_index:
            codes[:, schema.code_index[name]] = summary.codes[picks, own.code_index[name]]
        if column.with_text:
            levels = [
                column.levels[code] if code >= 0 else None for code in codes[:, schema.code_index[name]]
            ]
            arrays[name] = pa.array(levels, pa.string())
        elif column.kind in ("text", "set"):
            arrays[name] = _terms(column, group, n_rows, generator)
        elif column.kind == "vector":
            arrays[name] = _vectors(column, summary, n_rows, generator)
        elif column.zone:
            arrays[name] = _local_seconds(numbers[:, schema.number_index[name]], column.zone)
    return Block(0, numbers, codes, arrays=arrays)


def _local_seconds(seconds: np.ndarray, zone: str) -> np.ndarray:
    microseconds = pa.array(np.round(1e6 * seconds), pa.int64(), from_pandas=True)
    return Moments.of(microseconds.view(pa.timestamp("us", zone))).local().seconds


def _terms(column: Column, group: NodeGroup, n_rows: int, generator: np.random.Generator) -> Any:
    own = (f for f in group.features if f.column.name == column.name and f.kind in ("words", "items"))
    feature = next(own, None)
    rows = [feature.draw(generator) if isinstance(feature, Terms) else [] for _ in range(n_rows)]
    if column.kind == "set":
        return pa.array(rows, pa.list_(pa.string()))
    texts = (" ".join(term for term in terms if " " not in term) for terms in rows)
    return pa.array([text or None for text in texts], pa.string())


def _vectors(column: Column, summary: Summary, n_rows: int, generator: np.random.Generator) -> Any:
    sizes = {other.name: other.size for other in summary.schema.columns}
    start = sum([*sizes.values()][: [*sizes].index(column.name)]) if column.name in sizes else 0
    if sizes.get(column.name) != column.size:
        return np.full((n_rows, column.size), np.nan, np.float32)
    means, spreads = summary.vectors[start : start + column.size].T
    return (means + spreads * generator.normal(size=(n_rows, column.size))).astype(np.float32)
