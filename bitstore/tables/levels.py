"""The distinct values of a column of words, and how new cells find their place among them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.tables.cells import BLANKS, NA_WORDS, TRUTH, as_text, distinct
from bitstore.tables.limits import MAX_LEVEL_BYTES, MAX_LEVELS
from bitstore.tables.schema import MISSING, UNSEEN, Column

_NUMBER = re.compile(r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d{1,3})?", re.ASCII)
_WHOLE = re.compile(r"(-?\d+)\.0+", re.ASCII)
# Letters of different pairs, such as f and n, are more likely the codes of a category.
_BOOLEAN_WORDS = ({"true", "false", "t", "f"}, {"yes", "no", "y", "n"}, {"true", "false", "yes", "no"})
_NO_VALUES = pa.array([], pa.string())
_CODERS: "WeakKeyDictionary[Column, Coder]" = WeakKeyDictionary()


class Distinct:
    """Gathers distinct texts, until there are too many."""

    def __init__(self) -> None:
        self.values = _NO_VALUES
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
            self.overflowed, self.values = True, _NO_VALUES

    def texts(self) -> list[str]:
        return self.values.to_pylist()


def number_in(text: str) -> Decimal | None:
    return Decimal(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def level_order(text: str) -> tuple[bool, Decimal, str]:
    """Numbers by value, then words."""
    number = number_in(text)
    return number is None, number or Decimal(0), text


def canonical(text: str) -> str:
    """One spelling for what looks the same, and `1` for `1.0`, which one missing cell makes pandas write."""
    if not text.isascii():
        return unicodedata.normalize("NFC", text).replace("\xa0", " ")
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def category_levels(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(map(canonical, texts)), key=level_order))


def bare(value: Any) -> str:
    """Without case, spacing or a final stop. Signs stay: A+ and A- are different grades."""
    text = unicodedata.normalize("NFKC", str(value)).casefold()
    return "".join(text.replace("_", " ").split()).rstrip(".,;").strip("'\"")


def lookalikes(values: Sequence[Any]) -> list[Any]:
    """The first values that are probably one word spelled in several ways."""
    groups: dict[str, list[Any]] = {}
    for value in values[:1000]:
        groups.setdefault(bare(value), []).append(value)
    return next((group for word, group in groups.items() if len(group) > 1 and len(word) > 1), [])


def are_booleans(texts: Iterable[str]) -> bool:
    words = {text.lower() for text in texts} - NA_WORDS
    return bool(words) and any(words <= family for family in _BOOLEAN_WORDS)


def numbered_levels(levels: Iterable[Any]) -> dict[str, int]:
    return {str(level): code for code, level in enumerate(levels)}


def _meaning(text: str) -> Decimal | int | None:
    return TRUTH.get(text.lower(), number_in(text))


def _spelled_alike(kind: pa.DataType) -> bool:
    """Whether Python writes these cells as Arrow does."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.types.is_integer(kind) or kind in (pa.string(), pa.large_string())


class Coder:
    """Finds cells among levels: by their text, or else by the number or truth value that they spell."""

    def __init__(self, codes: dict[str, int], na_is_missing: bool = False, loose: bool = False) -> None:
        self.codes = codes
        self.na_is_missing = na_is_missing
        self.loose = loose
        """Whether a new spelling of a level, such as its capitals, counts as that level."""

    @classmethod
    def of(cls, column: Column) -> "Coder":
        """Kept as long as the column, so that a model indexes its levels once and not for each row."""
        if (coder := _CODERS.get(column)) is None:
            numbers = column.kind == "boolean" or all(map(_NUMBER.fullmatch, column.levels))
            coder = _CODERS[column] = cls(numbered_levels(column.levels), numbers, loose=True)
        return coder

    @cached_property
    def _arrays(self) -> tuple[pa.Array, np.ndarray]:
        return pa.array(list(self.codes), pa.string()), np.array([*self.codes.values(), UNSEEN], np.int32)

    @cached_property
    def _canonical(self) -> dict[str, int]:
        return {canonical(level): code for level, code in self.codes.items()}

    @cached_property
    def _by_bare(self) -> dict[str, int]:
        """Not single letters, whose case often matters, nor words that several levels share."""
        words = Counter(map(bare, self.codes))
        return {
            word: code
            for level, code in self.codes.items()
            if len(word := bare(level)) > 1 and words[word] == 1
        }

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
        if canonical(text) in self._canonical:
            return self._canonical[canonical(text)]
        if self.loose and number_in(text) is None and bare(text) in self._by_bare:
            return self._by_bare[bare(text)]
        codes, binary = self._by_meaning
        return codes.get(_meaning(text) if binary else number_in(text), UNSEEN)

    def __call__(self, cells: pa.Array) -> np.ndarray:
        if len(cells) <= 32 and _spelled_alike(cells.type):  # Quicker for one row.
            texts = ("" if cell is None else str(cell).strip() for cell in cells.to_pylist())
            return np.array([MISSING if text in BLANKS else self.code(text) for text in texts], np.int32)
        values, indices = distinct(cells)
        texts, (known, known_codes) = as_text(values), self._arrays
        codes = known_codes[pc.index_in(texts, known).fill_null(-1).to_numpy()]
        others = codes == UNSEEN
        codes[others] = [self.code(text) for text in texts.filter(others).to_pylist()]
        return codes[indices]
