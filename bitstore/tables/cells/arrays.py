"""A column's cells as an Arrow array, whatever they came from, and their plain text."""

from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.errors import TableError

BLANKS = ("", "?")
"""Missing in any column."""
SHEET_ERRORS = frozenset({"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"})
"""In lower case: what a spreadsheet exports for a cell that is missing in its workbook."""
NA_WORDS = SHEET_ERRORS | {"na", "n/a", "n.a.", "<na>", "nan", "-nan", "nat", "null", "none", "\\n"}
"""In lower case: missing among numbers, dates and booleans, but words among words."""
NA_MARKS = frozenset({"-", "--", "–", "—", "."})
"""Missing among numbers and dates."""
PANDAS_NA = frozenset({"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None"})
"""The words that `pandas.read_csv` turns into null in any column."""
TRUTH = {"true": 1, "t": 1, "yes": 1, "y": 1, "false": 0, "f": 0, "no": 0, "n": 0}

_LISTS = (list, tuple, set, np.ndarray)
_UNCONVERTIBLE = (pa.ArrowException, OverflowError, TypeError, ValueError)
_BLANKS = pa.array(BLANKS)
_NA = pa.array(NA_WORDS | NA_MARKS)
NO_TEXT = pa.scalar(None, pa.string())


def as_cells(values: Any, keep_decimals: bool = False) -> pa.Array:
    """A column as one Arrow array. Values of one type keep that type, and a mixture becomes text."""
    cells = values if isinstance(values, pa.Array | pa.ChunkedArray) else _to_arrow(values)
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    if isinstance(cells.type, pa.BaseExtensionType):  # Periods and intervals, or Arrow's tensors.
        from_pandas = cells.type.extension_name.startswith("pandas.")
        return as_cells(cells.to_pandas() if from_pandas else cells.storage)
    if (plain := _plain_type(cells.type)) != cells.type:
        return cells.cast(plain)
    # Through text, which rounds as a CSV file would.
    if pa.types.is_decimal(cells.type) and not keep_decimals:
        return cells.cast(pa.string()).cast(pa.float64()) if cells.type.scale else cells.cast(pa.string())
    return cells


def _plain_type(kind: pa.DataType) -> pa.DataType:
    """The type without Polars' string views and half floats, for which Arrow lacks many functions."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _plain_type(kind.value_type), kind.ordered)
    if pa.types.is_large_list(kind) and kind.value_type == pa.string_view():
        return pa.large_list(pa.string())
    return pa.string() if kind == pa.string_view() else pa.float32() if kind == pa.float16() else kind


def _to_arrow(values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, np.ndarray) and not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, pd.SparseDtype):
        values = np.asarray(values)
    # Arrow would make True a 1 among numbers, cut the time off a datetime among dates, and take a number
    # among dates for microseconds.
    objects = dtype is None or (
        dtype.kind == "O" and not isinstance(dtype, pd.StringDtype | pd.CategoricalDtype | pd.ArrowDtype)
    )
    mixed = objects and pd.api.types.infer_dtype(values) in ("mixed", "mixed-integer", "date", "datetime")
    if mixed and any(isinstance(value, (*_LISTS, dict)) for value in values):
        return _nested(values)
    if not mixed:
        with suppress(*_UNCONVERTIBLE):
            cells = pa.array(values, from_pandas=True)
            if not isinstance(cells.type, pa.BaseExtensionType) and not isinstance(
                getattr(cells.type, "value_type", None), pa.BaseExtensionType
            ):
                return cells
    elif _are_alike_datetimes(values):
        return pa.array(values, from_pandas=True)
    text = pa.array(
        [None if pd.isna(value) else str(value).encode(errors="replace") for value in values], pa.string()
    )
    return text.dictionary_encode() if isinstance(dtype, pd.CategoricalDtype) else text


def _are_alike_datetimes(values: Any) -> bool:
    """Whether Arrow can hold them: it would move them all into the zone of the first."""
    zones = {
        str(value.tzinfo) if isinstance(value, datetime) else None for value in values if not pd.isna(value)
    }
    return len(zones) == 1 and None not in zones


def _nested(values: Any) -> pa.Array:
    """Lists, among which a single value is a list of one. Records are kept only to be refused by name."""
    if any(isinstance(value, dict) for value in values):
        return pa.array([{"record": str(value)} for value in values])
    lists = [
        value if isinstance(value, _LISTS) else None if pd.isna(value) or value in BLANKS else [value]
        for value in values
    ]
    with suppress(*_UNCONVERTIBLE):
        return pa.array(lists, from_pandas=True)
    return pa.array([None if items is None else list(map(str, items)) for items in lists])


def decoded(cells: pa.Array) -> pa.Array:
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells


def holds_numbers(cells: pa.Array | pa.Field) -> bool:
    return pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)


def is_text_type(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def as_text(cells: pa.Array) -> pa.Array:
    """Each cell's text with no spaces around it; blanks are null."""
    cells = decoded(cells)
    if pa.types.is_floating(cells.type):
        cells = pa.array(floats(cells) + 0.0, from_pandas=True)
        whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**63))
        return pc.if_else(
            whole, cells.cast(pa.int64(), safe=False).cast(pa.string()), cells.cast(pa.string())
        )
    try:
        text = pc.utf8_trim_whitespace(cells if cells.type == pa.string() else cells.cast(pa.string()))
    except pa.ArrowException:
        text = pa.array(
            [None if value is None else _one_value(value) for value in cells.to_pylist()], pa.string()
        )
    return blanked(text, pc.is_in(text, _BLANKS))


def text_bytes(text: pa.Array) -> tuple[np.ndarray, bytes]:
    """The bytes of all the cells, and the places in them at which each starts and the last one ends."""
    _, offsets, data = text.buffers()
    ends = np.frombuffer(offsets, np.int32, len(text) + 1, 4 * text.offset)
    return ends - ends[0], data[int(ends[0]) : int(ends[-1])].to_pybytes() if data else b""


def half_width(text: pa.Array) -> pa.Array:
    """The text with ASCII in place of the full-width digits and signs of East Asian keyboards."""
    data = text_bytes(text)[1]
    return text if data.isascii() or b"\xef\xbc" not in data else pc.utf8_normalize(text, "NFKC")


def _one_value(value: Any) -> str:
    if isinstance(value, list | dict):
        raise TableError("holds lists or records")
    return str(value)


def blanked(text: pa.Array, where: pa.Array) -> pa.Array:
    """The text with null in the cells that `where` marks."""
    return pc.if_else(where, NO_TEXT, text) if where.true_count else text


def is_missing(text: str) -> bool:
    """Whether one trimmed cell is missing among numbers or dates."""
    return text in BLANKS or text in NA_MARKS or text.lower() in NA_WORDS


def is_na(text: pa.Array) -> pa.Array:
    return pc.is_in(pc.ascii_lower(text), _NA)


def floats(cells: pa.Array) -> np.ndarray:
    """Cells that hold numbers as float64, with NaN for null."""
    return cells.to_numpy(zero_copy_only=False).astype(np.float64, copy=False)


def flags(cells: pa.Array) -> np.ndarray:
    """Arrow's booleans as NumPy's, with False for null."""
    return (cells.fill_null(False) if cells.null_count else cells).to_numpy(zero_copy_only=False)


def distinct(cells: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The distinct cells, null among them, and each cell's index into them."""
    if (
        not pa.types.is_dictionary(cells.type)
        or cells.indices.null_count
        or len(cells.dictionary) > len(cells)
    ):
        cells = decoded(cells)
        cells = pc.dictionary_encode(
            cells if cells.type == pa.string() or holds_numbers(cells) else as_text(cells),
            null_encoding="encode",
        )
    return cells.dictionary, cells.indices.to_numpy()
