"""The distinct values of a column of words, and how new cells find their place among them."""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.tables.cells import NA_WORDS, TRUTH, as_text, decoded, distinct, holds_numbers
from bitstore.tables.limits import MAX_LEVEL_BYTES, MAX_LEVELS
from bitstore.tables.schema import MISSING, UNSEEN

_NUMBER = re.compile(r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d{1,3})?", re.ASCII)
_WHOLE = re.compile(r"(-?\d+)\.0+", re.ASCII)
# Letters of different pairs, such as f and n, are more likely the codes of a category.
_BOOLEAN_WORDS = ({"true", "false", "t", "f"}, {"yes", "no", "y", "n"}, {"true", "false", "yes", "no"})


class Distinct:
    """Gathers distinct texts, until there are too many."""

    def __init__(self) -> None:
        self.values = pa.array([], pa.string())
        self.n_cells = 0
        self.overflowed = False
        self.share = 0.0
        """Distinct values for each cell, up to the overflow."""

    def add(self, values: pa.Array, n_cells: int) -> None:
        if self.overflowed or not n_cells:
            return
        self.values = pc.unique(pa.concat_arrays([self.values, values.drop_null()]))
        self.n_cells += n_cells
        self.share = len(self.values) / self.n_cells
        if len(self.values) > MAX_LEVELS or self.values.nbytes > MAX_LEVEL_BYTES:
            self.overflowed, self.values = True, pa.array([], pa.string())

    def texts(self) -> list[str]:
        return self.values.to_pylist()


def number_in(text: str) -> Decimal | None:
    return Decimal(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def level_order(text: str) -> tuple[bool, Decimal, str]:
    """Numbers by value, then words."""
    number = number_in(text)
    return number is None, number or Decimal(0), text


def category_levels(texts: Iterable[str]) -> tuple[str, ...]:
    """Sorted, with `1.0` as `1`: one missing cell is enough for pandas to write a column that way."""
    return tuple(sorted({m[1] if (m := _WHOLE.fullmatch(text)) else text for text in texts}, key=level_order))


def are_booleans(texts: Iterable[str]) -> bool:
    words = {text.lower() for text in texts} - NA_WORDS
    return bool(words) and any(words <= family for family in _BOOLEAN_WORDS)


def _meaning(text: str) -> Decimal | int | None:
    return TRUTH.get(text.lower(), number_in(text))


class Coder:
    """Finds cells among levels: by their text, or else by the number or truth value that they spell."""

    def __init__(self, levels: Sequence[str], na_is_missing: bool = False) -> None:
        self.codes = {level: code for code, level in enumerate(levels)}
        self.na_is_missing = na_is_missing

    @cached_property
    def _by_meaning(self) -> tuple[dict[Decimal | int | None, int], bool]:
        meanings = {level: _meaning(level) for level in self.codes}
        binary = len(self.codes) <= 2 and (are_booleans(self.codes) or set(meanings.values()) <= {0, 1})
        usable = (level for level in reversed(self.codes) if binary or number_in(level) is not None)
        return {meanings[level]: self.codes[level] for level in usable if meanings[level] is not None}, binary

    def code(self, text: str | None) -> int:
        if text is None:
            return MISSING
        if text in self.codes:
            return self.codes[text]
        if self.na_is_missing and text.lower() in NA_WORDS:
            return MISSING
        if (whole := _WHOLE.fullmatch(text)) and whole[1] in self.codes:
            return self.codes[whole[1]]
        codes, binary = self._by_meaning
        return codes.get(_meaning(text) if binary else number_in(text), UNSEEN)

    def __call__(self, cells: pa.Array) -> np.ndarray:
        cells = decoded(cells)
        if not (holds_numbers(cells) and cells.type != pa.float16()) and cells.type != pa.string():
            cells = as_text(cells)
        values, indices = distinct(cells)
        return np.array([self.code(text) for text in as_text(values).to_pylist()], np.int32)[indices]
