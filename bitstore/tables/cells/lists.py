"""Cells that hold lists: of numbers, which are vectors, or of words, which are sets."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.errors import TableError
from bitstore.tables.cells.arrays import (
    as_cells,
    as_text,
    blanked,
    decoded,
    flags,
    floats,
    holds_numbers,
    is_na,
)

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
