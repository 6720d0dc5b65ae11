"""Tables that Python holds: frames, arrays, lists, dicts and Dask collections; and arrays in .npy files."""

import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_list_like

from bitstore.errors import TableError
from bitstore.messages import quote
from bitstore.tables.cells.arrays import as_cells, is_sparse, sparse
from bitstore.tables.limits import check_width
from bitstore.tables.readers.arrow import ArrowTable, from_polars
from bitstore.tables.readers.json_records import column_keys, columns_of, flattened
from bitstore.tables.source import (
    BATCH_CELLS,
    PIECE_CELLS,
    Hints,
    RawBatch,
    Source,
    SourceLayout,
    batch_rows,
    numbered,
)


class InMemory(Source):
    """A pandas frame, a NumPy array or a CSR matrix."""

    in_memory = True
    n_rows: int

    def __init__(self, data: Any) -> None:
        self.data, (self.n_rows, width) = data, data.shape
        self.sparse = is_sparse(data)
        check_width(width, self.origin, self.sparse)
        self.row_cells = data.nnz // max(self.n_rows, 1) if self.sparse else width + _extra_cells(data)
        self.working_bytes = 48 * min(BATCH_CELLS, self.n_rows * self.row_cells)
        if isinstance(data, pd.DataFrame):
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
        if self.sparse:  # Its slices are copies.
            return [self]
        return [self.copy_with(data=rows, n_rows=len(rows)) for rows in self._slices(PIECE_CELLS)]

    def batches(self, wanted: Sequence[int]) -> Iterator[RawBatch]:
        data, step = self.data, batch_rows(self.row_cells, BATCH_CELLS)
        is_frame = isinstance(data, pd.DataFrame)
        if len(self.numeric) == len(self.names) and (not is_frame or _has_one_type(data)):
            for rows in self._slices(BATCH_CELLS):
                yield RawBatch(rows.shape[0], matrix=rows.to_numpy() if is_frame else rows)
            return
        if is_frame:
            chosen = set(wanted)
            columns = {j: _values(column) for j, (_, column) in enumerate(data.items()) if j in chosen}
        else:
            columns = {j: data[:, j] for j in wanted}
        for start in range(0, self.n_rows, step):
            rows = slice(start, start + step)
            cut = columns if self.n_rows <= step else {j: cells[rows] for j, cells in columns.items()}
            yield from RawBatch(min(step, self.n_rows - start), cut).cut_by_bytes()


def _has_one_type(frame: pd.DataFrame) -> bool:
    dtypes = set(frame.dtypes.tolist())
    return len(dtypes) == 1 and isinstance(dtypes.pop(), np.dtype)


def _extra_cells(data: Any) -> int:
    """Vectors and long texts count as several cells. A few rows show how many."""
    if len(data) < 100:
        return 0
    sample = slice(None, None, len(data) // 16)
    if isinstance(data, pd.DataFrame):
        cells = data.iloc[sample, [j for j, dtype in enumerate(data.dtypes) if dtype.kind in "OU"]].to_numpy()
    else:
        cells = data[sample] if data.dtype == object else np.empty(0)
    items = sum(len(cell) for cell in cells.flat if isinstance(cell, list | tuple))
    items += sum(cell.size for cell in cells.flat if isinstance(cell, np.ndarray))
    characters = sum(len(cell) for cell in cells.flat if isinstance(cell, str))
    return (items + characters // 16) // max(len(cells), 1)


def _values(column: pd.Series) -> Any:
    """Arrow takes these much quicker than the Series."""
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


class DaskCollection(Source):
    """A Dask frame or array, computed one partition at a time."""

    def __init__(self, data: Any) -> None:
        self.is_frame = hasattr(data, "columns")
        if self.is_frame:
            self.data = data
            self.set_names(data.columns.tolist())
        else:
            from dask.array.utils import meta_from_array

            _check_matrix(data)
            self.data = data.rechunk({1: -1})
            self.names, self.named = numbered(data.shape[1]), False
            self.numeric = range(data.shape[1] if data.dtype.kind in "iuf" else 0)
            self.sparse = is_sparse(meta_from_array(data))
        check_width(len(self.names), self.origin, self.sparse)
        # A partition is computed whole, often through a copy. A frame does not tell the size of its own.
        rows = np.nan if self.is_frame else max(self.data.chunks[0])
        if not (np.isnan(rows) or self.sparse):
            self.working_bytes += 2 * rows * len(self.names) * data.dtype.itemsize

    def pieces(self) -> Sequence[Source]:
        partitions = self.data.to_delayed() if self.is_frame else self.data.to_delayed().ravel()
        return [_Partition(partition, self.numeric) for partition in partitions]


class _Partition(Source):
    def __init__(self, delayed: Any, numeric: Collection[int]) -> None:
        self.delayed, self.numeric = delayed, numeric

    def batches(self, wanted: Sequence[int]) -> Iterator[RawBatch]:
        return open_object(self.delayed.compute(scheduler="synchronous")).batches(wanted)


class Npy(Source):
    """A .npy file. Its rows are read and not mapped, since mapped pages would count against the budget."""

    layout = SourceLayout("npy")
    n_rows: int

    def __init__(self, path: Path) -> None:
        self.path, self.origin = path.absolute(), path.name
        try:
            array = np.load(path, mmap_mode="r", allow_pickle=False)
        except (ValueError, EOFError) as error:
            raise TableError(
                f"{self.origin} is cut off, or holds Python objects ({error}). "
                "Save it again as numbers or text."
            ) from None
        self.offset, self.strides, self.by_column = array.offset, array.strides, not array.flags.c_contiguous
        self.dtype, self.row_shape = array.dtype, array.shape[1:]
        empty = open_object(array[:0] if array.ndim else array)
        self.names, self.named, self.numeric = empty.names, empty.named, empty.numeric
        self.first, self.n_rows = 0, len(array)
        self.row_cells = max(len(self.names), array[:1].nbytes // 8)

    def pieces(self) -> Sequence[Source]:
        step = batch_rows(self.row_cells, PIECE_CELLS)
        firsts = range(0, self.n_rows, step)
        return [self.copy_with(first=first, n_rows=min(step, self.n_rows - first)) for first in firsts]

    def batches(self, wanted: Sequence[int]) -> Iterator[RawBatch]:
        step, stop = batch_rows(self.row_cells), self.first + self.n_rows
        for start in range(self.first, stop, step):
            shape = (min(step, stop - start), *self.row_shape)
            rows = np.empty(shape, self.dtype, "F" if self.by_column else "C")
            with self.path.open("rb") as file:
                for index, run in enumerate(rows.T if self.by_column else [rows]):
                    file.seek(self.offset + start * self.strides[0] + index * self.strides[-1])
                    if file.readinto(run.view(np.uint8).data) < run.nbytes:
                        raise TableError(f"{self.origin} was cut off while it was read.")
            yield from open_object(rows).batches(wanted)


def _check_matrix(data: Any) -> None:
    if data.ndim != 2:
        raise TableError(
            f"A table has rows and columns, but this array's shape is {data.shape}. Reshape your data with "
            "array.reshape(-1, 1) for one column, array.reshape(1, -1) for one row, or to (rows, -1)."
        )
    if data.dtype.kind == "c":
        raise TableError("Complex data not supported: give the real and imaginary parts as columns.")


def _is_dask(data: Any) -> bool:
    return "dask" in sys.modules and sys.modules["dask"].is_dask_collection(data)


def open_object(data: Any, hints: Hints | None = None) -> Source:
    hints = hints or Hints()
    if isinstance(data, pd.Series):  # With a layer of several columns, it is one of a frame's rows.
        data = data.to_frame().T if hints.like and len(hints.like.columns) > 1 else data.to_frame()
    if isinstance(data, pd.DataFrame):
        return InMemory(_with_index(data, hints))
    if _is_dask(data):
        data = data.to_frame() if data.ndim == 1 and hasattr(data, "to_frame") else data
        asked = hasattr(data, "columns") and _index_to_keep(data, [data.index.name], hints)
        return DaskCollection(data.assign(**{asked[0]: data.index}) if asked else data)
    if is_sparse(data):
        _check_matrix(data)
        return InMemory(sparse().csr_array(data))
    if hasattr(data, "collect_schema") and hasattr(data, "collect"):  # A Polars LazyFrame.
        data = data.collect()
    if hasattr(data, "__arrow_c_stream__"):
        return ArrowTable(_arrow_table(data), hints)
    if isinstance(data, Mapping):
        return InMemory(_frame_of_records([data]) if _is_one_row(data, hints) else _frame_of_columns(data))
    if isinstance(data, list | tuple) and data and isinstance(data[0], Mapping):
        return InMemory(_frame_of_records(data))
    if isinstance(data, np.ma.MaskedArray):
        data = np.where(np.ma.getmaskarray(data), np.nan if data.dtype.kind in "iuf" else None, data.data)  # type: ignore[arg-type]
    array = _as_array(data)
    if not array.ndim:
        raise TableError(f"A {type(data).__name__} is not a table. Give a path, a frame or a 2-D array.")
    if array.dtype.names:
        return InMemory(_frame_of_columns({name: array[name] for name in array.dtype.names}))
    _check_matrix(array)
    return InMemory(array)


def _arrow_table(data: Any) -> pa.Table:
    with arrow_errors(data):
        if type(data).__module__.startswith("polars"):
            return from_polars(data.to_frame() if hasattr(data, "to_frame") else data)
        return data if isinstance(data, pa.Table) else pa.table(data)


@contextmanager
def arrow_errors(data: Any) -> Iterator[None]:
    try:
        yield
    except pa.ArrowException as error:
        raise TableError(
            f"This {type(data).__name__} cannot be read as a table ({quote(error)}). Give columns of "
            "numbers, dates, text or lists."
        ) from None


def _index_to_keep(frame: Any, levels: Sequence[Any], hints: Hints) -> list[str]:
    """A layer that was fitted on a Parquet file may use the index of the frame that was saved there."""
    trained = Hints(like=hints.like)
    named = (name for name in levels if isinstance(name, str) and name not in frame.columns)
    return list(filter(trained.asks_for, named))


def _with_index(frame: pd.DataFrame, hints: Hints) -> pd.DataFrame:
    asked = _index_to_keep(frame, frame.index.names, hints)
    levels = {name: frame.index.get_level_values(name).array for name in asked}
    return frame.assign(**levels) if levels else frame


def label_cells(target: Any) -> pa.Array | None:
    """The labels, if `target` holds them instead of naming a column."""
    if target is None or isinstance(target, str | int | np.integer):
        return None
    if _is_dask(target):
        target = target.compute()
    if type(target).__module__.startswith("polars") and target.shape[1:] in ((), (1,)):
        return as_cells(_arrow_table(target).column(0))
    if np.shape(target)[1:] == (1,):  # A frame or array of one column.
        if isinstance(target, pd.DataFrame):
            target = target.iloc[:, 0]
        elif hasattr(target, "__arrow_c_stream__"):
            return as_cells(pa.table(target).column(0))
        else:
            target = _as_array(target)[:, 0]
    if np.ndim(target) != 1:
        raise TableError("The target is one column: give its name, its position, or one label for each row.")
    return as_cells(target)


# Python's own lists and dicts, with every cell's value kept exactly.


def _is_one_row(data: Mapping[Any, Any], hints: Hints) -> bool:
    """Whether a dict maps names to cells and not to columns. A cell may be a vector or a list of words."""
    listed = {c.name for c in hints.like.columns if c.kind in ("vector", "set")} if hints.like else set()
    return all(
        not is_list_like(value) or (name in listed and not any(map(is_list_like, value)))
        for name, value in data.items()
    )


def _frame_of_records(records: Sequence[Mapping[Any, Any]]) -> pd.DataFrame:
    if not all(isinstance(record, Mapping) for record in records):
        raise TableError("Some rows are dicts and others are not. Give every row as a dict.")
    rows = list(map(flattened, records))
    keys = column_keys(rows, Source.origin)
    return _frame_of_columns(dict(zip(keys, columns_of(rows, keys), strict=True)))


def _frame_of_columns(columns: Mapping[Any, Any]) -> pd.DataFrame:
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


def _as_array(data: Any) -> np.ndarray:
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
