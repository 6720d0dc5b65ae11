"""Numbers as people write them. Every spelling of a number gives the same float64, correctly rounded."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.tables.cells import NO_TEXT, floats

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
    """The values, if every cell is bare digits with this decimal mark."""
    if decimal == ",":
        if contains(text, "."):
            return None
        validity, offsets, data = text.buffers()
        points = pa.py_buffer(data.to_pybytes().replace(b",", b"."))
        text = pa.Array.from_buffers(text.type, len(text), [validity, offsets, points], offset=text.offset)
    try:
        text[:16].cast(pa.float64())  # A cast that fails is slow, so most fail here.
        return floats(text.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def parse_numbers(text: pa.Array, decimal: str) -> np.ndarray:
    """The value of each cell, or NaN where it is not a number with this decimal mark."""
    if (values := plain_numbers(text, decimal)) is not None:
        return values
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
