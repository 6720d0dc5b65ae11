"""Made-up rows that are like the training rows in each column, as a background for explanations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from bitstore.layer.group import NodeGroup
from bitstore.layer.summary import Summary
from bitstore.tables import MISSING, Block, Column, Schema


def typical_rows(schema: Schema, groups: Sequence[NodeGroup], n_rows: int, seed: int) -> Block | None:
    """Each column has its own quantiles, shuffled. A text or a set is empty, and a vector is the mean."""
    if groups[0].summary is None:
        return None
    numbers = np.full((n_rows, len(schema.number_index)), np.nan)
    codes = np.full((n_rows, len(schema.code_index)), MISSING, np.int32)
    generator, arrays = np.random.default_rng(seed), {}
    homes = {
        (column.name, column.kind): (group.schema, group.summary)
        for group in reversed(groups)
        if group.summary
        for column in group.schema.columns
    }
    for column in schema.columns:
        name = column.name
        own, summary = homes.get((name, column.kind), (groups[0].schema, groups[0].summary))
        picks = ((generator.permutation(n_rows) + 0.5) / n_rows * len(summary.numbers)).astype(int)
        number, code = np.full(n_rows, np.nan), np.full(n_rows, MISSING)
        if column.has_codes and name in own.code_index:
            code = codes[:, schema.code_index[name]] = summary.codes[picks, own.code_index[name]]
        if column.has_numbers and name in own.number_index:
            number = numbers[:, schema.number_index[name]] = summary.numbers[picks, own.number_index[name]]
        if (cells := _array(column, number, code, own, summary)) is not None:
            arrays[name] = cells
    return Block(0, numbers, codes, arrays=arrays)


def _array(column: Column, numbers: np.ndarray, codes: np.ndarray, own: Schema, summary: Summary) -> Any:
    if column.has_text:
        return pa.array([column.levels[code] if code >= 0 else None for code in codes], pa.string())
    if column.kind == "set":
        return pa.nulls(len(codes), pa.list_(pa.string()))
    if column.kind == "vector":
        vectors = [other for other in own.columns if other.kind == "vector"]
        start = sum(other.size for other in vectors[: vectors.index(column)])
        return np.tile(summary.vectors[start : start + column.size].astype(np.float32), (len(codes), 1))
    return numbers if column.kind == "date" and column.zone else None
