"""Python's own lists and dicts as frames and arrays, with every cell's value kept exactly."""

from collections.abc import Mapping, Sequence
from itertools import starmap
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from bitstore.errors import TableError
from bitstore.tables.options import Hints
from bitstore.tables.readers.json_records import column_keys, columns_of, flattened
from bitstore.tables.source import Source


def frame_of_dict(data: Mapping[Any, Any], hints: Hints) -> pd.DataFrame:
    return frame_of_records([data]) if _is_one_row(data, hints) else frame_of_columns(data)


def _is_one_row(data: Mapping[Any, Any], hints: Hints) -> bool:
    """Whether a dict maps names to cells and not to columns. A cell may be a vector or a list of words."""
    listed = {c.name for c in hints.like.columns if c.kind in ("vector", "set")} if hints.like else set()

    def is_cell(name: Any, value: Any) -> bool:
        return not is_list_like(value) or (name in listed and not any(map(is_list_like, value)))

    if listed and all(starmap(is_cell, data.items())):
        return True
    return not any(map(is_list_like, data.values()))


def frame_of_records(records: Sequence[Mapping[Any, Any]]) -> pd.DataFrame:
    if not all(isinstance(record, Mapping) for record in records):
        raise TableError("Some rows are dicts and others are not. Give every row as a dict.")
    rows = list(map(flattened, records))
    keys = column_keys(rows, Source.origin)
    return frame_of_columns(dict(zip(keys, columns_of(rows, keys), strict=True)))


def frame_of_columns(columns: Mapping[Any, Any]) -> pd.DataFrame:
    try:
        return pd.DataFrame({name: _column(values) for name, values in columns.items()})
    except ValueError:
        raise TableError(
            "The columns have different lengths. Give each column a cell for every row."
        ) from None


def _column(values: Any) -> Any:
    if isinstance(values, np.ndarray) and values.ndim == 2:  # Vectors.
        return list(values)
    if not isinstance(values, list | tuple):
        return values
    typed = pd.Series(values)
    return np.array(values, object) if _may_be_rounded(typed.to_numpy()) else typed.array


def _may_be_rounded(array: np.ndarray) -> bool:
    """Among floats or None, pandas and NumPy turn integers into floats, which end at 2⁵³."""
    return array.dtype.kind == "f" and bool((np.abs(array) >= 2.0**53).any())


def as_array(data: Any) -> np.ndarray:
    try:
        array = np.asarray(data)
    except ValueError:
        if len({len(row) if is_list_like(row) else None for row in data}) > 1:
            raise TableError(
                "The rows have different lengths. Give each row a cell for every column."
            ) from None
        return np.stack([np.fromiter(row, object) for row in data])  # Some cells are lists.
    # Among words, NumPy would turn NaN and True into words too.
    inexact = isinstance(data, list | tuple) and (array.dtype.kind == "U" or _may_be_rounded(array))
    return np.array(data, object) if inexact else array
