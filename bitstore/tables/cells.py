"""A column's cells as an Arrow array, whatever they came from, and their plain text."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.errors import TableError

BLANKS = ("", "?")
"""Missing in any column."""
NA_WORDS = frozenset({"na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none", "\\n"})
"""In lower case: missing among numbers, dates and booleans, but words among words."""
NA_MARKS = frozenset({"-", "--", "–", "—", "."})
"""Missing among numbers and dates."""
TRUTH = {"true": 1, "t": 1, "yes": 1, "y": 1, "false": 0, "f": 0, "no": 0, "n": 0}

_BLANKS = pa.array(BLANKS)
_NA = pa.array(NA_WORDS | NA_MARKS)
NO_TEXT = pa.scalar(None, pa.string())


def as_cells(values: Any) -> pa.Array:
    """Values of one type keep it; a mixture becomes text."""
    cells = values if isinstance(values, pa.Array | pa.ChunkedArray) else _to_arrow(values)
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    if pa.types.is_dictionary(cells.type) and cells.type.value_type == pa.string_view():  # From Polars.
        return pa.DictionaryArray.from_arrays(cells.indices, cells.dictionary.cast(pa.string()))
    if pa.types.is_decimal(cells.type):  # Through text, which rounds as a CSV file would.
        return cells.cast(pa.string()).cast(pa.float64()) if cells.type.scale else cells.cast(pa.string())
    return cells


def _to_arrow(values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, np.ndarray) and not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, pd.SparseDtype):
        values = np.asarray(values)
    # Arrow would make True a 1 among numbers, and cut the time off a datetime among dates.
    objects = dtype is None or (
        dtype.kind == "O" and not isinstance(dtype, pd.StringDtype | pd.CategoricalDtype)
    )
    if not (objects and pd.api.types.infer_dtype(values) in ("mixed", "mixed-integer", "date")):
        with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
            cells = pa.array(values, from_pandas=True)
            if not isinstance(cells.type, pa.BaseExtensionType) and not isinstance(
                getattr(cells.type, "value_type", None), pa.BaseExtensionType
            ):
                return cells
    if any(isinstance(value, list | dict | np.ndarray) for value in values):
        return pa.array([[str(value)] for value in values])
    text = pa.array(
        [None if pd.isna(value) else str(value).encode(errors="replace") for value in values], pa.string()
    )
    return text.dictionary_encode() if isinstance(dtype, pd.CategoricalDtype) else text


def decoded(cells: pa.Array) -> pa.Array:
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells


def holds_numbers(cells: pa.Array | pa.Field) -> bool:
    return pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)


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


def _one_value(value: Any) -> str:
    if isinstance(value, list | dict):
        raise TableError("holds lists or records")
    return str(value)


def blanked(text: pa.Array, where: pa.Array) -> pa.Array:
    return pc.if_else(where, NO_TEXT, text) if where.true_count else text


def is_na(text: pa.Array) -> pa.Array:
    return pc.is_in(pc.ascii_lower(text), _NA)


def floats(cells: pa.Array) -> np.ndarray:
    """Cells that hold numbers as float64, with NaN for null."""
    return cells.to_numpy(zero_copy_only=False).astype(np.float64, copy=False)


def flags(cells: pa.Array) -> np.ndarray:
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


def quote(value: Any) -> str:
    """A user's text for a message: short, with control characters spelled out."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(values: Iterable[Any], most: int = 8) -> str:
    shown = list(islice(values, most + 1))
    return ", ".join(map(quote, shown[:most])) + (", ..." if len(shown) > most else "")
