"""A column's cells as an Arrow array, whatever they came from: their plain text, and the lists among them."""

import re
import sys
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.errors import TableError
from bitstore.messages import quote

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
_FEW_CELLS = 500
_BLANKS = pa.array(BLANKS)
_NA = pa.array(NA_WORDS | NA_MARKS)
NO_TEXT = pa.scalar(None, pa.string())


def as_cells(values: Any, keep_decimals: bool = False) -> pa.Array:
    """A column as one Arrow array. Values of one type keep that type, and a mixture becomes text."""
    cells = values if isinstance(values, (pa.Array, pa.ChunkedArray)) else _to_arrow(values)
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    if isinstance(cells, (pa.StringArray, pa.DoubleArray)):
        return cells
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
    if pa.types.is_timestamp(kind) and kind.tz:
        return pa.timestamp(kind.unit, _plain_zone(kind.tz))
    return pa.string() if kind == pa.string_view() else pa.float32() if kind == pa.float16() else kind


@cache
def _plain_zone(zone: str) -> str:
    """An offset such as +0530 or UTC+5:30 as +05:30, which Arrow and pandas read alike."""
    if zone.upper() in ("Z", "UTC"):
        return "UTC"
    if offset := re.fullmatch(r"(?:UTC|GMT)?([-+])([01]?\d|2[0-3])(?::?([0-5]\d))?(?::00)?", zone):
        return f"{offset[1]}{int(offset[2]):02}:{offset[3] or '00'}"
    try:
        ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        raise TableError(
            f"The time zone {quote(zone)} is unknown. Use a name such as Asia/Kolkata, or +05:30."
        ) from None
    return zone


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


def is_sparse(data: Any) -> bool:
    """Whether this is one of SciPy's sparse matrices. Dense tables never import that module."""
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(data)


def sparse() -> Any:
    """That module, for the code that handles sparse tables."""
    import scipy.sparse

    return scipy.sparse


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
        text = cells if cells.type == pa.string() else cells.cast(pa.string())
        if len(text) > _FEW_CELLS and _is_trimmed(text):
            return text
        text = pc.utf8_trim_whitespace(text)
    except pa.ArrowException:
        text = pa.array(
            [None if value is None else _one_value(value) for value in cells.to_pylist()], pa.string()
        )
    return blanked(text, pc.is_in(text, _BLANKS))


def _is_trimmed(text: pa.Array) -> bool:
    """True if every cell starts and ends in visible ASCII, and none is blank."""
    ends, data = text_buffers(text)
    if not (ends[1:] > ends[:-1]).all():
        return False
    firsts, lasts = data.take(ends[:-1]).view(np.int8), data.take(ends[1:] - 1).view(np.int8)
    return min(firsts.min(), lasts.min()) > ord(" ") and not (firsts == ord("?")).any()


def text_buffers(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Where each cell starts and the last one ends, and the bytes that these places count. Both are views."""
    _, offsets, data = text.buffers()
    ends = np.frombuffer(offsets or bytes(4), np.int32, len(text) + 1, 4 * text.offset * bool(offsets))
    codes = np.frombuffer(data or b" ", np.uint8)
    ends.flags.writeable = codes.flags.writeable = False  # Numba would compile once more for writable ones.
    return ends, codes


def text_bytes(text: pa.Array) -> tuple[np.ndarray, bytes]:
    """The bytes of all the cells, and the places in them at which each starts and the last one ends."""
    ends, data = text_buffers(text)
    return ends - ends[0], data[ends[0] : ends[-1]].tobytes()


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


# As JSON, Python and NumPy write lists into a CSV file.
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_WORD_LIST = rf"^(?:[\[{{]\s*(?:(?:{_QUOTED}|None|null)[,\s]*)*[\]}}]|set\(\))$"
_ESCAPE = re.compile(r"(?:\\u[0-9a-fA-F]{4})+|\\(.)")


def holds_lists(cells: pa.Array) -> bool:
    kinds = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
    return isinstance(cells.type, kinds) and not pa.types.is_map(cells.type)


def as_lists(cells: pa.Array) -> pa.ListArray | None:
    """Lists of numbers or of strings, or None if some cell is neither a list nor missing."""
    if holds_lists(cells):
        items = as_cells(cells.flatten())
        if pa.types.is_nested(items.type):
            raise TableError("holds lists of lists or of records")
        return _lists(lengths(cells), items if holds_numbers(items) else as_text(items), cells)
    text = as_text(decoded(cells))
    text = blanked(text, is_na(text))
    if pc.match_substring_regex(text, r"^[\[{]|^set\(").false_count:
        return None
    if not pc.match_substring_regex(text, _WORD_LIST).false_count:
        return _word_lists(text)
    return _number_lists(text)


def lengths(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def _lists(sizes: np.ndarray, items: pa.Array, like: pa.Array) -> pa.ListArray:
    offsets = np.concatenate([[0], np.cumsum(sizes)]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, items, mask=like.is_null() if like.null_count else None)


def _word_lists(text: pa.Array) -> pa.ListArray:
    find = re.compile(_QUOTED).findall
    found = [[_unquoted(word) for word in find(cell or "")] for cell in text.to_pylist()]
    lists = pa.array(found, pa.list_(pa.string()))
    return _lists(lengths(lists), as_text(lists.flatten()), text)


def _unquoted(word: str) -> str:
    return _ESCAPE.sub(_unescaped, word[1:-1]) if "\\" in word else word[1:-1]


def _unescaped(escape: re.Match[str]) -> str:
    if escape[1] is None:
        return bytes.fromhex(escape[0].replace("\\u", "")).decode("utf-16-be", "replace")
    return {"n": "\n", "t": "\t", "r": "\r"}.get(escape[1], escape[1])


def _number_lists(text: pa.Array) -> pa.ListArray | None:
    if pc.or_(pc.ends_with(text, "]"), pc.ends_with(text, "}")).false_count:
        return None
    inside = pc.ascii_trim(pc.replace_substring(text, ",", " "), "[]{} \n\r\t")
    lists = pc.ascii_split_whitespace(blanked(inside, pc.equal(inside, "").fill_null(False)))
    items = lists.flatten()
    try:
        return _lists(lengths(lists), blanked(items, is_na(items)).cast(pa.float64()), text)
    except pa.ArrowInvalid:
        return None


def as_sets(lists: pa.ListArray) -> pa.ListArray:
    """Lists of trimmed strings, with no null or blank among them."""
    items = as_text(lists.flatten())
    rows = np.repeat(np.arange(len(lists)), lengths(lists))[flags(items.is_valid())]
    return _lists(np.bincount(rows, minlength=len(lists)), items.drop_null(), lists)


def as_vectors(lists: pa.ListArray, size: int) -> np.ndarray:
    """A matrix of floats, from lists that are empty or of this size. The rows of the empty ones are NaN."""
    items, filled = lists.flatten(), lengths(lists) > 0
    values = items.to_numpy(zero_copy_only=False) if items.type == pa.float32() else floats(items)
    if filled.all():
        return values.reshape(-1, size)
    vectors = np.full((len(lists), size), np.nan, values.dtype)
    vectors[filled] = values.reshape(-1, size)
    return vectors


def are_extreme(numbers: np.ndarray) -> np.ndarray:
    """Which numbers are so small or so large that sums of them could vanish or overflow in float32."""
    sizes = np.abs(numbers)
    return (sizes > 1e30) | ((sizes < 1e-30) & (sizes > 0))
