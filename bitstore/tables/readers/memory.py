"""Tables that Python holds: frames, arrays, sparse matrices, and Dask's lazy versions of them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse
from dask.base import is_dask_collection

from bitstore.errors import TableError
from bitstore.tables.cells import as_cells, holds_numbers
from bitstore.tables.limits import check_width
from bitstore.tables.readers.base import BATCH_CELLS, PIECE_CELLS, Batch, Source, batch_rows, numbered


class Held(Source):
    """A pandas frame, an Arrow table, a NumPy array or a CSR matrix."""

    in_memory = True
    n_rows: int

    def __init__(self, data: Any) -> None:
        self.data, (self.n_rows, width) = data, data.shape
        self.sparse = scipy.sparse.issparse(data)
        check_width(width, self.origin, self.sparse)
        self.row_cells = data.nnz // max(self.n_rows, 1) if self.sparse else width
        self.working_bytes = 48 * min(BATCH_CELLS, self.n_rows * self.row_cells)
        if isinstance(data, pa.Table):
            self.set_names(data.column_names)
            self.numeric = {position for position, field in enumerate(data.schema) if holds_numbers(field)}
        elif isinstance(data, pd.DataFrame):
            self.set_names(data.columns.tolist())
            self.numeric = {j for j, dtype in enumerate(data.dtypes.tolist()) if dtype.kind in "iuf"}
        else:
            self.names, self.named = numbered(width), False
            self.numeric = range(width if self.sparse or data.dtype.kind in "iuf" else 0)

    def _slices(self, cells: int) -> Iterator[Any]:
        step = batch_rows(self.row_cells, cells)
        if 0 < self.n_rows <= step:
            yield self.data
        else:
            rows = self.data.iloc if isinstance(self.data, pd.DataFrame) else self.data
            yield from (rows[start : start + step] for start in range(0, self.n_rows, step))

    def pieces(self) -> Sequence[Source]:
        # A slice of a sparse matrix is a copy, and a slice of an Arrow table pickles the whole.
        if not isinstance(self.data, pd.DataFrame | np.ndarray):
            return [self]
        return [self._with(rows) for rows in self._slices(PIECE_CELLS)]

    def _with(self, rows: Any) -> "Held":
        piece = copy(self)
        piece.data, piece.n_rows = rows, rows.shape[0]
        return piece

    def batches(self, wanted: Sequence[int]) -> Iterator[Batch]:
        return (self._batch(rows, wanted) for rows in self._slices(BATCH_CELLS))

    def _batch(self, rows: Any, wanted: Sequence[int]) -> Batch:
        n_rows, all_numeric = rows.shape[0], len(self.numeric) == len(self.names)
        if isinstance(rows, pa.Table):
            return Batch(n_rows, {position: rows.column(position) for position in wanted})
        if not isinstance(rows, pd.DataFrame):
            return (
                Batch(n_rows, matrix=rows) if all_numeric else Batch(n_rows, {j: rows[:, j] for j in wanted})
            )
        if (
            all_numeric
            and len(dtypes := set(rows.dtypes.tolist())) == 1
            and isinstance(dtypes.pop(), np.dtype)
        ):
            return Batch(n_rows, matrix=rows.to_numpy())
        return Batch(n_rows, {position: _values(column) for position, (_, column) in enumerate(rows.items())})


def _values(column: pd.Series) -> Any:
    """Arrow takes these much quicker than the Series."""
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


class Lazy(Source):
    """A Dask frame or array, computed one partition at a time."""

    def __init__(self, data: Any) -> None:
        self.is_frame = hasattr(data, "columns")
        if self.is_frame:
            self.data = data
            self.set_names(data.columns.tolist())
        else:
            _check_matrix(data)
            self.data = data.rechunk({1: -1})
            self.names, self.named = numbered(data.shape[1]), False
            self.numeric = range(data.shape[1] if data.dtype.kind in "iuf" else 0)
            self.sparse = scipy.sparse.issparse(data._meta)
        check_width(len(self.names), self.origin, self.sparse)
        # A partition is computed whole, often through a copy. A frame does not tell the size of its own.
        rows = np.nan if self.is_frame else max(self.data.chunks[0])
        self.working_bytes += (
            0 if np.isnan(rows) or self.sparse else 2 * rows * len(self.names) * data.dtype.itemsize
        )

    def pieces(self) -> Sequence[Source]:
        partitions = self.data.to_delayed()
        return [
            _Partition(partition, self.numeric)
            for partition in (partitions if self.is_frame else partitions.ravel())
        ]


class _Partition(Source):
    def __init__(self, delayed: Any, numeric: Collection[int]) -> None:
        self.delayed, self.numeric = delayed, numeric

    def batches(self, wanted: Sequence[int]) -> Iterator[Batch]:
        return open_object(self.delayed.compute(scheduler="synchronous")).batches(wanted)


def _check_matrix(data: Any) -> None:
    if data.ndim != 2:
        raise TableError(
            f"A table has rows and columns, but this array's shape is {data.shape}. Reshape your data with "
            "array.reshape(-1, 1) for one column, array.reshape(1, -1) for one row, or to (rows, -1)."
        )
    if data.dtype.kind == "c":
        raise TableError("Complex data not supported: give the real and imaginary parts as columns.")


def open_object(data: Any) -> Source:
    if isinstance(data, pd.DataFrame | pa.Table):
        return Held(data)
    if isinstance(data, pd.Series):
        return Held(data.to_frame())
    if is_dask_collection(data):
        return Lazy(data.to_frame() if data.ndim == 1 and hasattr(data, "to_frame") else data)
    if scipy.sparse.issparse(data):
        _check_matrix(data)
        return Held(scipy.sparse.csr_array(data))
    if hasattr(data, "collect_schema") and hasattr(data, "collect"):  # A Polars LazyFrame.
        data = data.collect()
    if hasattr(data, "__arrow_c_stream__"):
        return Held(pa.table(data))
    if isinstance(data, Mapping):
        one_row = not any(map(pd.api.types.is_list_like, data.values()))
        return Held(pd.DataFrame([data] if one_row else data))
    if isinstance(data, list | tuple) and data and isinstance(data[0], Mapping):
        return Held(pd.DataFrame(data))
    if isinstance(data, np.ma.MaskedArray):
        data = np.where(np.ma.getmaskarray(data), np.nan if data.dtype.kind in "iuf" else None, data.data)  # type: ignore[arg-type]
    array = _as_array(data)
    if not array.ndim:
        raise TableError(f"A {type(data).__name__} is not a table. Give a path, a frame or a 2-D array.")
    if array.dtype.names:
        return Held(pd.DataFrame(array))
    _check_matrix(array)
    return Held(array)


def _as_array(data: Any) -> np.ndarray:
    try:
        array = np.asarray(data)
    except ValueError:
        raise TableError("The rows have different lengths. Give each row a cell for every column.") from None
    # Among words, NumPy would turn NaN and True into words too.
    return np.array(data, object) if array.dtype.kind == "U" and array is not data else array


def label_cells(target: Any) -> pa.Array | None:
    """The labels, if `target` holds them instead of naming a column."""
    if target is None or isinstance(target, str | int | np.integer):
        return None
    if is_dask_collection(target):
        target = target.compute()
    if np.ndim(target) == 2 and np.shape(target)[1] == 1:
        target = np.asarray(target)[:, 0]
    if np.ndim(target) != 1:
        raise TableError("The target is one column: give its name, its position, or one label for each row.")
    return as_cells(pa.chunked_array(target) if type(target).__module__.startswith("polars") else target)
