"""One reader for each kind of column. It turns cells into the parts of a block, and into the values to store.

A reader takes the values that it stored as it takes any other cells, so a store never guesses a type again.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.errors import TableError
from bitstore.schema import DATE_ORDERS, INFERRED, MISSING, Column, Dtype, Rules
from bitstore.tables.cells.arrays import (
    are_extreme,
    as_lists,
    as_sets,
    as_text,
    as_vectors,
    blanked,
    decoded,
    distinct,
    flags,
    floats,
    holds_numbers,
    is_na,
    is_text_type,
    lengths,
)
from bitstore.tables.cells.dates import NO_TIME, Moments, holds_times, is_fixed, number_dates, parse_dates
from bitstore.tables.cells.levels import Coder
from bitstore.tables.cells.numbers import number_in, parse_numbers

WITH_WORDS = ("value", "word")
"""The fields of the stored values of numbers or dates that have words among them."""
PLAIN_NUMBER = r"^-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?$"
_ORNAMENTS = (r"^\+|[^-+\deE.]", r"^\+|[^-+\deE,]")
"""What is no part of a plain number, with a decimal point and with a decimal comma."""


class Parts(NamedTuple):
    """What one column adds to a block: the parts that its kind has, and None for the others."""

    numbers: Any = None
    codes: Any = None
    array: Any = None
    values: pa.Array | None = None


class CellError(TableError):
    """A cell that does not fit its column. The caller adds the column's name and the row's place."""

    def __init__(self, problem: str, row: int = 0) -> None:
        super().__init__(problem)
        self.row = row


@dataclass(frozen=True)
class ColumnReader:
    column: Column
    rules: Rules
    style: str = "."
    """The decimal mark or date order."""
    from_pandas: bool = False
    """Whether a null may have been a word such as None, before pandas read it."""
    dtype: Dtype = INFERRED

    def read(self, cells: pa.Array, values: bool = False) -> Parts:
        raise NotImplementedError

    def _as_spelled(self, cells: pa.Array, known: pa.Array, also: pa.Array | None = None) -> pa.Array:
        """The text to store: the cells' own where it is `known` or `also` marks it, and otherwise null."""
        if cells.type != pa.string() or not (self.rules.keeps_spaces or self.dtype.name == "str"):
            return known
        kept = known.is_valid() if also is None else pc.or_(known.is_valid(), also)
        return blanked(pc.coalesce(cells, known) if cells.null_count else cells, pc.invert(kept))

    @property
    def coder(self) -> Coder:
        return Coder.of(self.column, self.rules)


def has_words(cells: pa.Array) -> bool:
    return pa.types.is_struct(cells.type) and tuple(cells.type.names) == WITH_WORDS


class NumericReader(ColumnReader):
    """Numbers or dates, and the words among them."""

    def _read(self, cells: pa.Array, values: bool) -> Parts:
        raise NotImplementedError

    def read(self, cells: pa.Array, values: bool = False) -> Parts:
        words = None
        if has_words(cells):
            cells, words = cells.flatten()
        parts = self._read(cells, values)
        if not self.column.levels:
            return parts
        if words is None:
            words = _words(cells, np.isnan(parts.numbers))
        stored = pa.StructArray.from_arrays([parts.values, words], WITH_WORDS) if values else None
        return parts._replace(codes=self.coder(words), values=stored)


def _words(cells: pa.Array, unread: np.ndarray) -> pa.Array:
    """The text of the cells that gave no number and are not missing."""
    text = as_text(cells.take(pa.array(np.arange(len(cells)), mask=~unread)))
    return blanked(text, is_na(text))


class NumberReader(NumericReader):
    def _read(self, cells: pa.Array, values: bool) -> Parts:
        numbers = self._numbers(cells)
        if values and self.dtype.is_exact:
            return Parts(numbers, values=self._exact(decoded(cells), numbers))
        return Parts(numbers, values=stored_numbers(numbers) if values else None)

    def _exact(self, cells: pa.Array, numbers: np.ndarray) -> pa.Array:
        """Integers, or else each number's own digits, which give the same float when they are read again."""
        if "int" in self.dtype.name:
            return (cells if pa.types.is_integer(cells.type) else as_text(cells)).cast(self.dtype.name)
        digits = as_text(cells)
        if is_text_type(cells.type):
            digits = pc.replace_substring_regex(digits, _ORNAMENTS[self.style == ","], "")
            digits = pc.replace_substring(digits, ",", ".")
        digits = blanked(digits, pc.invert(pc.match_substring_regex(digits, PLAIN_NUMBER)))
        # A cell such as 12% or (5) is not the number that its digits spell.
        digits = blanked(digits, pa.array(floats(digits.cast(pa.float64())) != numbers))
        return pc.coalesce(digits, as_text(stored_numbers(numbers))) if digits.null_count else digits

    def _numbers(self, cells: pa.Array) -> np.ndarray:
        if holds_numbers(cells):
            return floats(cells)
        if pa.types.is_dictionary(cells.type):
            spellings, indices = distinct(cells)
            return self._numbers(spellings)[indices]
        if pa.types.is_boolean(cells.type):
            return floats(cells.cast(pa.float64()))
        if pa.types.is_decimal(cells.type):
            return floats(cells.cast(pa.string()).cast(pa.float64()))
        return parse_numbers(cells if cells.type == pa.string() else as_text(cells), self.style, self.rules)


def stored_numbers(numbers: np.ndarray) -> pa.Array:
    return pa.array(numbers, pa.float64(), from_pandas=bool(np.isnan(numbers).any()))


class DateReader(NumericReader):
    def _read(self, cells: pa.Array, values: bool) -> Parts:
        moments, zone, local = self._moments(cells), self.column.zone, None
        if zone:
            moments = moments.in_zone(zone)
            local = moments.local().seconds
        elif self.rules.local_clock:  # The training times had no zone, so they were on the local clock.
            moments = moments.local()
        return Parts(moments.seconds, None, local, self._stored(moments) if values else None)

    def _stored(self, moments: Moments) -> pa.Array:
        zone, is_moment = self.column.zone, self.column.form == "moment"
        with_offsets = bool(is_moment and zone and is_fixed(zone))
        kind = pa.timestamp("us", "UTC" if with_offsets else zone) if is_moment else pa.duration("us")
        return moments.as_type(kind, with_offsets, with_nanoseconds=self.dtype.long)

    def _moments(self, cells: pa.Array) -> Moments:
        if holds_times(cells):
            return Moments.of(cells)
        if pa.types.is_dictionary(cells.type):
            spellings, indices = distinct(cells)
            return self._moments(spellings).take(indices)
        if cells.null_count == len(cells):
            return Moments(np.full(len(cells), NO_TIME))
        if holds_numbers(cells):
            return Moments(number_dates(floats(cells), self.rules))
        text, order = as_text(cells), self.style if self.style in DATE_ORDERS else DATE_ORDERS[0]
        moments = parse_dates(text, order, self.rules, self.column.first_year).moments
        unread = np.isnat(moments.times) & flags(text.is_valid())
        if self.rules.more_spellings and unread.any():
            numbers = parse_numbers(rest := text.filter(unread), ".")
            if self.rules.dotted_months:  # A sheet with decimal commas writes 11,2023.
                numbers = np.where(np.isnan(numbers), parse_numbers(rest, ","), numbers)
            moments.times[unread] = number_dates(numbers, self.rules)
        return moments


class LevelReader(ColumnReader):
    """Categories and booleans."""

    def read(self, cells: pa.Array, values: bool = False) -> Parts:
        column = self.column
        null = column.null_means[0] if self.from_pandas and len(column.null_means) == 1 else ""
        if not (values or column.with_numbers or column.with_text or (null and cells.null_count)):
            return Parts(codes=self.coder(cells))
        spellings, indices = distinct(_plain_strings(cells))
        texts = as_text(spellings)
        if null:
            texts = pc.if_else(spellings.is_null(), null, texts)
        codes = self.coder.of_distinct(texts)
        known = blanked(texts, pa.array(codes == MISSING))
        return Parts(
            parse_finite(texts, self.rules)[indices] if column.with_numbers else None,
            codes[indices],
            known.take(indices) if column.with_text else None,
            self._stored(spellings, texts, known).take(indices) if values else None,
        )

    def _stored(self, spellings: pa.Array, texts: pa.Array, known: pa.Array) -> pa.Array:
        """`texts` are the spellings trimmed, and `known` those of them that do not count as missing."""
        if self.dtype.name != "str":
            return self._as_spelled(spellings, known)
        # NA is missing among numeric codes, but would be a level once they have gained a word.
        is_lost = known.null_count > texts.null_count and None not in map(number_in, self.column.levels)
        return self._as_spelled(spellings, known, texts.is_null() if is_lost else spellings.is_valid())


def _plain_strings(cells: pa.Array) -> pa.Array:
    """Any text as Arrow's `string`, with its spaces."""
    if pa.types.is_dictionary(cells.type) and cells.type.value_type == pa.large_string():
        return pa.DictionaryArray.from_arrays(cells.indices, cells.dictionary.cast(pa.string()))
    return cells.cast(pa.string()) if cells.type == pa.large_string() else cells


def parse_finite(texts: pa.Array, rules: Rules) -> np.ndarray:
    numbers = parse_numbers(texts, ".", rules)
    return np.where(np.isinf(numbers), np.nan, numbers)


class TextReader(ColumnReader):
    def read(self, cells: pa.Array, values: bool = False) -> Parts:
        text = as_text(cells)
        # pandas would have made these null, and a table must give the same bits through it.
        blanks = text.is_null() if self.dtype.name == "str" else None
        stored = self._as_spelled(decoded(_plain_strings(cells)), text, blanks) if values else None
        return Parts(array=blanked(text, is_na(text)), values=stored)


def _lists(cells: pa.Array) -> pa.ListArray:
    if (lists := as_lists(cells)) is None:
        # Halve the cells until one is left.
        first, stop = 0, len(cells)
        while stop - first > 1:
            middle = (first + stop) // 2
            first, stop = (first, middle) if as_lists(cells[first:middle]) is None else (middle, stop)
        raise CellError("a cell that is not a list like the others", first)
    return lists


class SetReader(ColumnReader):
    def read(self, cells: pa.Array, values: bool = False) -> Parts:
        sets = as_sets(_lists(cells))
        return Parts(array=sets, values=sets if values else None)


class VectorReader(ColumnReader):
    def read(self, cells: pa.Array, values: bool = False) -> Parts:
        lists, size = _lists(cells), self.column.size
        sizes = lengths(lists)
        if (odd := (sizes != size) & (sizes > 0)).any():
            row = int(odd.argmax())
            raise CellError(f"a list of {sizes[row]:,} values, where its vectors have {size:,}", row)
        if not holds_numbers(lists.values):
            if lists.values.null_count < len(lists.values):
                raise CellError("a list of words, where its vectors have numbers", int(sizes.argmax()))
            lists = pa.nulls(len(lists), pa.list_(pa.float32()))
        vectors = as_vectors(lists, size)
        largest = np.maximum(vectors.max(axis=1), -vectors.min(axis=1))
        if has_gaps := np.isnan(largest).any():
            largest = np.fmax.reduce(np.abs(vectors), axis=1)
        if np.isinf(largest).any():
            raise CellError("an infinite value", int(np.isinf(largest).argmax()))
        extreme = are_extreme(largest)
        stored = self._stored(vectors, sizes, extreme) if values else None
        if extreme.any():  # Nodes read only a vector's direction, which a power of two does not change.
            vectors = np.ldexp(vectors, -np.frexp(largest)[1][:, None] * extreme[:, None])
        if has_gaps:
            vectors = np.where(np.isnan(vectors) & ~np.isnan(largest)[:, None], np.float32(0), vectors)
        return Parts(array=vectors.astype(np.float32, copy=False), values=stored)

    def _stored(self, vectors: np.ndarray, sizes: np.ndarray, extreme: np.ndarray) -> pa.ListArray:
        dtype = np.float64 if self.column.as_float64 else np.float32
        if extreme.any() and not np.can_cast(vectors.dtype, dtype):
            problem = "numbers too small or too large for float32, in which the store keeps its vectors,"
            raise CellError(problem, int(extreme.argmax()))
        offsets = np.concatenate([[0], np.cumsum(sizes)]).astype(np.int32)
        items = (vectors if sizes.all() else vectors[sizes > 0]).astype(dtype, copy=False).ravel()
        return pa.ListArray.from_arrays(offsets, items, mask=pa.array(sizes == 0))


READERS: dict[str, type[ColumnReader]] = {
    "number": NumberReader,
    "date": DateReader,
    "category": LevelReader,
    "boolean": LevelReader,
    "text": TextReader,
    "set": SetReader,
    "vector": VectorReader,
}
