"""Numbers as people write them. Every spelling of a number gives the same float64, correctly rounded."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.tables.cells import NO_TEXT, as_text, distinct, flags, floats, holds_numbers, is_na
from bitstore.tables.dates import parse_dates, typed_seconds
from bitstore.tables.schema import DATE_ORDERS

_CURRENCY = "[$€£¥₹]"
_SPACE = "[ \u00a0\u202f\u2009]"


def _pattern(decimal: str, thousands: str) -> str:
    # Groups of two before the last group of three are the Indian way.
    groups = (
        rf"(?:[{thousands}]\d\d)*[{thousands}]\d{{3}}|(?:[{thousands}]\d{{3}})+|(?:(?:{_SPACE}|['’])\d{{3}})+"
    )
    digits = rf"(?:(?:\d+|[1-9]\d{{0,2}}(?:{groups}))(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"
    amount = rf"(?:{_CURRENCY}{_SPACE}?)?{digits}(?:{_SPACE}?(?:{_CURRENCY}|%))?"
    negative = rf"{_CURRENCY}{_SPACE}?[-−]{digits}|\({amount}\)|{digits}-"
    return rf"^(?:[-+−]?{amount}|{negative}|[-+]?(?i:inf|infinity))$"


PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def contains(text: pa.Array, mark: str) -> bool:
    """False if no cell has the mark. Far quicker than a search cell by cell."""
    data = text.buffers()[2]
    return data is not None and mark.encode() in data.to_pybytes()


def plain_numbers(text: pa.Array, decimal: str) -> np.ndarray | None:
    """The values, if every cell is missing or bare digits with this decimal mark.

    This is the hot path of reading text, and a cast that fails is slow, so the bytes are looked at first.
    """
    if text.null_count == len(text):
        return np.full(len(text), np.nan)
    if text.offset:
        text = pa.concat_arrays([text])
    validity, offsets, data = text.buffers()
    if not data.size:
        return np.full(len(text), np.nan)
    ends, codes = np.frombuffer(offsets, np.int32, len(text) + 1), np.frombuffer(data, np.uint8)
    if contains(text, " "):
        trimmed = pc.ascii_trim_whitespace(text)
        return None if contains(trimmed, " ") else plain_numbers(trimmed, decimal)
    if contains(text, "," if decimal == "." else "."):
        return None
    valid = (codes.take(ends[1:] - 1) - ord("0") < 10) & (ends[1:] > ends[:-1])
    if text.null_count:
        valid &= flags(text.is_valid())
    if np.count_nonzero(valid) + text.null_count < len(text):
        others = as_text(pc.unique(text.filter(~valid)))
        if is_na(others).true_count + others.null_count < len(others):
            return None
        validity = pa.py_buffer(np.packbits(valid, bitorder="little"))
    if decimal == ",":
        data = pa.py_buffer(codes + (codes == ord(",")) * np.uint8(ord(".") - ord(",")))
    try:
        return floats(
            pa.Array.from_buffers(text.type, len(text), [validity, offsets, data]).cast(pa.float64())
        )
    except pa.ArrowInvalid:
        return None


def parse_numbers(text: pa.Array, decimal: str) -> np.ndarray:
    """The value of each cell, or NaN where it is not a number with this decimal mark."""
    if (values := plain_numbers(text, decimal)) is not None:
        return values
    text = as_text(text)
    text = pc.if_else(pc.match_substring_regex(text, PATTERNS[decimal]), text, NO_TEXT)
    if pc.ends_with(text, "-").true_count:
        text = pc.replace_substring_regex(text, "^(.*)-$", r"-\1")
    text = pc.replace_substring(text, "," if decimal == "." else ".", "")
    for old, new in ((",", "."), ("−", "-"), ("(", "-")):
        if contains(text, old):
            text = pc.replace_substring(text, old, new)
    if (values := plain_numbers(text, ".")) is not None:
        return values
    return floats(pc.replace_substring_regex(text, r"[^-+.\da-zA-Z]", "").cast(pa.float64()))


def as_numbers(cells: pa.Array, style: str) -> np.ndarray:
    """Numbers or dates, with NaN for every other cell; the scan has already objected to those."""
    if pa.types.is_dictionary(cells.type):
        values, indices = distinct(cells)
        return as_numbers(values, style)[indices]
    if holds_numbers(cells):
        return floats(cells)
    if pa.types.is_boolean(cells.type):
        return floats(cells.cast(pa.float64()))
    if pa.types.is_temporal(cells.type):
        return typed_seconds(cells)
    if style in DATE_ORDERS:
        return parse_dates(as_text(cells), style)
    return parse_numbers(cells if cells.type == pa.string() else as_text(cells), style)
