"""Results for rows as frames, after the rows' id column if they have one."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bitstore.matrix import as_array, spans
from bitstore.store import View
from bitstore.tables import write_table

FRAME_ROWS = 2**16

Output = str | os.PathLike[str] | None
"""A CSV or Parquet file, "-" for CSV on standard output, or None to get the result back."""


def deliver(frames: Iterable[pd.DataFrame], output: Output, overwrite: bool) -> pd.DataFrame | None:
    """Write the frames one at a time or, with no output, give them as one."""
    if output is None:
        return pd.concat(frames, ignore_index=True)
    write_table(output, frames, overwrite)
    return None


def after_ids(ids: dict[str, np.ndarray], columns: dict[str, Any]) -> pd.DataFrame:
    """The id column, renamed if a result has its name, and then the results."""
    return pd.DataFrame({f"id_{name}" if name in columns else name: v for name, v in ids.items()} | columns)


def probability_columns(labels: Sequence[Any], probabilities: Any) -> dict[str, np.ndarray]:
    return {f"probability_{label}": column for label, column in zip(labels, probabilities.T, strict=True)}


def ids_at(view: View, rows: np.ndarray) -> dict[str, np.ndarray]:
    """The id column of some of the view's rows, if it has one, without holding the ids of all."""
    if view.id_name is None:
        return {}
    ids, (pages, within) = np.empty(len(rows), object), np.divmod(rows, FRAME_ROWS)
    for page in np.unique(pages).tolist():
        here = pages == page
        ids[here] = view.ids_of(slice(page * FRAME_ROWS, (page + 1) * FRAME_ROWS))[within[here]]
    return {view.id_name: ids}


def row_keys(view: View, rows: slice) -> dict[str, np.ndarray]:
    """What tells these rows apart: their ids or, in a part of a store without ids, their row numbers."""
    if view.id_name is not None:
        return {view.id_name: view.ids_of(rows)}
    return {} if view.n_rows == view.store.n_rows else {"row": as_array(view.rows[rows])}


def row_frames(view: View, columns: dict[str, np.ndarray]) -> Iterator[pd.DataFrame]:
    """Columns that have a value for each row of the view."""
    for rows in spans(view.n_rows, FRAME_ROWS):
        yield after_ids(row_keys(view, rows), {name: values[rows] for name, values in columns.items()})
