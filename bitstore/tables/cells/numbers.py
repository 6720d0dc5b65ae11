"""The grammar of numbers as people write them. Every spelling of a number gives the same float64."""

import re
from contextlib import suppress
from decimal import Decimal
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.kernels import decimals
from bitstore.schema import DECIMAL_MARKS, FULL, Rules
from bitstore.tables.cells.arrays import (
    NO_TEXT,
    as_text,
    flags,
    floats,
    half_width,
    is_missing,
    is_na,
    text_buffers,
    text_bytes,
)

_CURRENCIES = "$€£¥₹"
_CURRENCY = f"[{_CURRENCIES}]"
_SPACE = "[ \u00a0\u202f\u2009]"
_POWERS = {"%": -2, "k": 3, "thousand": 3, "m": 6, "mn": 6, "mm": 6, "million": 6}
_POWERS |= {"b": 9, "bn": 9, "billion": 9, "t": 12, "tn": 12, "trillion": 12}
_MULTIPLE = f"(?i:{'|'.join(unit for unit in _POWERS if unit != '%')})"
# With no currency, 5m is more likely metres or minutes, and 2t tonnes.
_LETTER_MULTIPLE, _WORD_MULTIPLE = "[kKMB]", "(?i:bn|thousand|million|billion|trillion)"
_UNIT = rf"(?P<unit>%|{_MULTIPLE}\b)"
SHORTENED = rf"^[-+]?[\d.,]+{_SPACE}?(?:{_LETTER_MULTIPLE}|{_WORD_MULTIPLE})$"
"""A number such as 3B, which may also be a code."""
SURELY_POINT = re.compile(r"\s*[-+]?(?:\d+\.(?:\d\d?|\d{4,})|0?\.\d+)(?:[eE][-+]?\d+)?\s*$", re.ASCII)
"""A plain number whose point cannot separate thousands."""
LEADING_ZERO = r"^\s*0\d+\s*$"
"""A whole number such as 007, which is likely a code."""
WHOLE_WITH_POINT = re.compile(r"(-?\d+)\.0+", re.ASCII)
"""A whole number as pandas writes it in a column with a missing cell. The group is the number."""
_PADDED_FRACTION = re.compile(r"\d+\.\d*[1-9]0+", re.ASCII)


def _digits(decimal: str, whole: str = r"\d+") -> str:
    return rf"(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)"


@cache
def number_pattern(decimal: str, rules: Rules) -> str:
    """A number with this decimal mark, for Arrow's regular expressions and Python's alike."""
    thousands = _other(decimal)
    # Groups of two before the last group of three are the Indian way.
    groups = (
        rf"(?:[{thousands}]\d\d)*[{thousands}]\d{{3}}|(?:[{thousands}]\d{{3}})+|(?:(?:{_SPACE}|['’])\d{{3}})+"
    )
    digits = _digits(decimal, rf"(?:\d+|[1-9]\d{{0,2}}(?:{groups}))")
    number = rf"{digits}(?:[eE][-+]?\d+)?"
    amount = rf"(?:{_CURRENCY}{_SPACE}?)?{number}(?:{_SPACE}?(?:{_CURRENCY}|%))?"
    after_currency = number
    if rules.multiples:
        multiple = rf"{digits}{_SPACE}?{_MULTIPLE}"
        after_currency = f"(?:{number}|{multiple})"
        money = rf"{_CURRENCY}{_SPACE}?{multiple}|{multiple}{_SPACE}?{_CURRENCY}"
        # Nobody shortens an amount to five digits and a letter, but product codes look so: 84997B.
        short = rf"(?:\d{{1,4}}|[1-9]\d{{0,2}}(?:{groups}))"
        short = rf"(?:{_digits(decimal, short)}|\d+[{decimal}]\d*)" if rules.finds_codes else digits
        bare = rf"{short}{_SPACE}?{_LETTER_MULTIPLE}|{digits}{_SPACE}?{_WORD_MULTIPLE}"
        amount = rf"(?:{amount}|{money}|{bare})"
    negative = rf"{_CURRENCY}{_SPACE}?[-−]{after_currency}|\({amount}\)|{number}-"
    return rf"^(?:[-+−]?{amount}|{negative}|[-+]?(?i:inf|infinity))$"


_PLAIN = re.compile(rf"[-+]?{_digits('.,')}(?:[eE][-+]?\d{{1,3}})?", re.ASCII)


def _other(mark: str) -> str:
    return "," if mark == "." else "."


def is_number(text: str) -> bool:
    """Whether one cell is a number in any spelling, with either decimal mark."""
    return any(re.fullmatch(number_pattern(mark, FULL), text, re.ASCII) for mark in DECIMAL_MARKS)


def number_in(text: str) -> Decimal | None:
    """The exact value of a plain number, which has no currency, unit or thousands separator."""
    return Decimal(text.replace(",", ".")) if _PLAIN.fullmatch(text) else None


def is_padded(text: str) -> bool:
    """Whether this is a fraction that ends in 0, such as the version 3.10."""
    return bool(_PADDED_FRACTION.fullmatch(text))


def contains(text: pa.Array, mark: str) -> bool:
    """False if no cell has the mark. This is far quicker than a search cell by cell."""
    return mark.encode() in text_bytes(text)[1]


def currencies_in(text: pa.Array, are_numbers: np.ndarray) -> set[str]:
    """The currency signs of the cells that are numbers."""
    signs = [sign for sign in _CURRENCIES if contains(text, sign)]
    return {sign for sign in signs if contains(text.filter(are_numbers), sign)}


def shapes_of(text: pa.Array, n_columns: int = 1) -> list[int]:
    """The bits of `kernels.decimals` for the cells of each column. The columns follow one another."""
    decimals.find_shapes(*text_buffers(text), shapes := np.empty(n_columns, np.int64))
    return shapes.tolist()


def may_hold_twins(shapes: int) -> bool:
    """Whether cells of these shapes may have both 01 and 1, or both 3.10 and 3.1."""
    padded = shapes & decimals.LEADING_ZERO and (shapes & decimals.LENGTHS).bit_count() > 1
    return bool(padded or (shapes & decimals.TRAILING_ZERO and shapes & decimals.ONE_DECIMAL))


def _cast(text: pa.Array, decimal: str) -> tuple[np.ndarray, np.ndarray]:
    """The values of plain numbers, and a mask of the filled cells that are left to the grammar."""
    values, states = np.empty(len(text)), np.empty(len(text), np.uint8)
    decimals.read_decimals(*text_buffers(text), ord(decimal), values, states)
    if text.null_count:
        empty = flags(text.is_null())
        values[empty], states[empty] = np.nan, decimals.DONE
    if not states.any():
        return values, states.view(bool)
    ends, data = text_bytes(text)
    if b" " in data and len(text_bytes(trimmed := pc.ascii_trim_whitespace(text))[1]) < len(data):
        return _cast(trimmed, decimal)
    # Arrow rounds long numbers and those with an exponent. A cast that fails is slow, so a few go first.
    if (long := states == decimals.ENDS_IN_DIGIT).any() and _other(decimal).encode() not in data:
        data = data.replace(b",", b".") if decimal == "," else data
        buffers = map(pa.py_buffer, (np.packbits(long, bitorder="little"), ends, data))
        chosen = pa.Array.from_buffers(pa.string(), len(text), list(buffers))
        with suppress(pa.ArrowInvalid):
            chosen.slice(long.argmax(), 16).cast(pa.float64())
            np.copyto(values, floats(chosen.cast(pa.float64())), where=long)
            return values, states == decimals.OTHER
    return values, states != decimals.DONE


def plain_numbers(text: pa.Array, decimal: str) -> np.ndarray | None:
    """The values, if every cell is missing or a plain number with this decimal mark."""
    values, rest = _cast(text, decimal)
    if rest.any():
        if not is_missing(text[int(rest.argmax())].as_py().strip()):
            return None
        others = as_text(pc.unique(text.filter(rest)))
        if is_na(others).true_count + others.null_count < len(others):
            return None
    return values


def parse_numbers(text: pa.Array, decimal: str, rules: Rules = FULL) -> np.ndarray:
    """The value of each cell, or NaN where it is not a number with this decimal mark."""
    values, rest = _cast(text, decimal)
    if rest.any():
        values[rest] = _parse_spelled(text.filter(rest), decimal, rules)
    return values


def _parse_spelled(text: pa.Array, decimal: str, rules: Rules) -> np.ndarray:
    text = half_width(as_text(text)) if rules.more_spellings else as_text(text)
    matched = pc.match_substring_regex(text, number_pattern(decimal, rules))
    values = np.full(len(text), np.nan)
    if matched.true_count:
        values[flags(matched)] = _values(text.filter(matched), decimal, rules)
    return values


def _values(text: pa.Array, decimal: str, rules: Rules) -> np.ndarray:
    """The values of cells that the grammar accepts."""
    if pc.ends_with(text, "-").true_count:
        text = pc.replace_substring_regex(text, "^(.*)-$", r"-\1")
    units = None
    if rules.percents and re.search(rb"(?i)[%kmbt]", text_bytes(text)[1]):
        units = pc.ascii_lower(pc.struct_field(pc.extract_regex(text, _UNIT), "unit"))
        text = pc.replace_substring_regex(text, _UNIT, "")
    for old, new in ((_other(decimal), ""), (",", "."), ("−", "-"), ("(", "-")):
        if contains(text, old):
            text = pc.replace_substring(text, old, new)
    text = _without_ornaments(text)
    if units is None:
        return floats(text.cast(pa.float64()))
    # A change of the exponent rounds once, so that 12.3% is the very float that a workbook holds.
    powers = pa.array(_POWERS.values()).take(pc.index_in(units, pa.array(_POWERS))).fill_null(0)
    has_exponent = pc.match_substring_regex(text, "[a-zA-Z]")
    exponents = pc.if_else(has_exponent, NO_TEXT, powers.cast(pa.string()))
    values = floats(
        pc.binary_join_element_wise(text, exponents, "e", null_handling="skip").cast(pa.float64())
    )
    return np.where(flags(has_exponent), values / 10.0 ** -powers.to_numpy(), values)


_NUMBER_BYTES = np.array([bool(re.match(rb"[-+.\da-zA-Z]", bytes([byte]))) for byte in range(256)])


def _without_ornaments(text: pa.Array) -> pa.Array:
    """The text without currencies, spaces and brackets."""
    ends, data = text_bytes(text)
    codes = np.frombuffer(data, np.uint8)
    kept = _NUMBER_BYTES[codes]
    ends = ends - np.searchsorted(np.flatnonzero(~kept), ends).astype(np.int32)
    return pa.StringArray.from_buffers(len(text), pa.py_buffer(ends), pa.py_buffer(codes[kept]))
