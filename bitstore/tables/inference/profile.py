"""What one pass learns about a column: how many of its cells each kind and style fits, with examples."""

from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.errors import TableError
from bitstore.tables.cells.arrays import (
    as_text,
    blanked,
    distinct,
    flags,
    floats,
    holds_numbers,
    is_missing,
    is_na,
    is_text_type,
    quote,
)
from bitstore.tables.cells.dates import are_compact_dates, is_date, may_be_date, parse_dates
from bitstore.tables.cells.lists import as_lists, holds_lists
from bitstore.tables.cells.moments import Moments
from bitstore.tables.cells.numbers import SHORTENED, contains, is_number, parse_numbers, plain_numbers
from bitstore.tables.inference.distinct import Distinct
from bitstore.tables.inference.evidence import Grouping, Lists, Times
from bitstore.tables.inference.identifiers import WholeNumbers
from bitstore.tables.schema import DATE_ORDERS, DECIMAL_MARKS, FIRST_YEAR, Column, Types

Locate = Callable[[int], str]
"""From a row of a batch to its place in the user's table."""

MOST_CODES = 1000
"""More distinct numbers than this are measurements, whatever words stand among them."""
_HEAD_ROWS = 4096
_DIGIT = "[0-9\uff10-\uff19]"
# These rule out most words at once.
_NUMBER_LIKE = rf"(?i)^[^a-z]*{_DIGIT}|^.?inf"
_DATE_LIKE = rf"(?i)^[a-z]*[-.,/ ]*[a-z]*[-.,/ ]*{_DIGIT}+[^0-9]|^[a-z]{{3,9}}[-.,/ ]*{_DIGIT}{{4}}$"
_SURELY_POINT = r"^\s*[-+]?(?:\d+\.(?:\d\d?|\d{4,})|0?\.\d+)(?:[eE][-+]?\d+)?\s*$"


class Example(NamedTuple):
    text: str
    place: str

    def __str__(self) -> str:
        return f"{quote(self.text)} in {self.place}"


class Profile:
    """Cells that go on as the column began take a quick way. Any others are tried in every style."""

    def __init__(
        self,
        types: Types,
        gather: bool = False,
        whole: WholeNumbers | None = None,
        may_be_compact: bool = False,
        first_year: int = FIRST_YEAR,
    ) -> None:
        self.types, self.first_year = types, first_year
        self.gather = gather
        """Whether to keep the distinct texts even of cells that are numbers or dates."""
        self.declared = False
        """Whether the source itself says that this is a category."""
        self.arrow_types: set[pa.DataType] = set()
        self.n_filled = self.n_numbers = self.n_dates = 0
        """Cells that are neither blank nor NA; those that are numbers, or dates, in any style."""
        self.fits: Counter[str] = Counter()
        self.first: dict[str, Example] = {}
        """The first "number", "date" and "word"."""
        self.clash: dict[str, Example] = {}
        """For each style, the first number or date that only another style fits."""
        self.ambiguous: dict[str, Example] = {}
        """For "number" and "date", the first cell whose value depends on the style."""
        self.infinite: Example | None = None
        self.levels = Distinct()
        self.has_gaps = False
        """Whether `levels` lacks cells, which were taken for numbers, dates or lists at the time."""
        self.words = Distinct()
        """The texts that are no numbers or dates, in a column that has some that are."""
        self.values = np.empty(0)
        """The distinct numbers and dates among `levels`, up to one more than MOST_CODES."""
        self.assumed: set[str] = set()
        """The styles in which `add` has turned text into numbers."""
        self.compact = may_be_compact
        """Whether all numbers are dates such as 20240329."""
        self.shortened = False
        """Whether a number has a letter and no currency, as 3B has."""
        self.leading_zeros: bool | None = None
        """Whether a whole number is written as 007 is. Set it to False to have that watched."""
        self.largest = 0.0
        """The size of the largest number."""
        self.whole = whole or WholeNumbers(0, 0)
        self.grouping, self.times = Grouping(), Times()
        self.lists = Lists(allowed=types == "full" and not gather)

    def again(self, large: bool) -> "Profile":
        """An empty profile for a second pass, which keeps all the distinct texts."""
        profile = Profile(
            self.types, True, WholeNumbers(self.whole.sample_size, self.whole.n_files), self.compact
        )
        profile.levels, profile.leading_zeros = Distinct(large), self.leading_zeros
        return profile

    def proven(self, styles: tuple[str, ...]) -> str | None:
        """The one of two styles that fits more cells."""
        first, second = self.fits[styles[0]], self.fits[styles[1]]
        return None if first == second else styles[second > first]

    @property
    def watches_numbers(self) -> bool:
        """Whether there is anything to learn from cells that are known to be numbers."""
        return self.gather or self.whole.possible or self.compact

    @property
    def has_many_values(self) -> bool:
        return len(self.values) > MOST_CODES

    @property
    def has_fractions(self) -> bool:
        return bool((self.values > np.floor(self.values)).any())

    @property
    def is_integer(self) -> bool:
        """Whether the numbers are integers. Those in text count as such if they have no mark."""
        return not (any(map(pa.types.is_floating, self.arrow_types)) or self.proven(DECIMAL_MARKS))

    @property
    def has_long_integers(self) -> bool:
        """Whether some have more digits than a float holds."""
        return 2**53 <= self.largest < np.inf and self.is_integer

    def was_read_as(self, column: Column, style: str | None) -> bool:
        """Whether the cells that `add` returned are right for this column and style."""
        if not column.is_numeric:
            return not self.has_gaps or column.kind in ("vector", "set")
        same_years = not self.times.short_years or column.first_year == self.first_year
        return same_years and self.assumed <= {style} and not (column.kind == "number" and self.n_dates)

    @property
    def only_counts(self) -> bool:
        """Whether all cells so far were numbers, and more plain ones need only be counted."""
        watching = self.watches_numbers or self.leading_zeros is False or self.ambiguous
        return 0 < self.n_numbers == self.n_filled and not watching

    def add_counted(self, values: np.ndarray, count: int, largest: float, mark: str | None) -> None:
        """Add finite plain numbers that were read with the proven mark, or that have no mark."""
        self.n_filled += count
        self.n_numbers += count
        for style in (mark,) if mark else DECIMAL_MARKS:
            self.fits[style] += count
        self.has_gaps, self.largest = True, max(self.largest, largest)
        if mark:
            self.assumed.add(mark)
        elif largest > self.grouping.largest_plain:
            self.grouping.add_plain(values)

    def count_numbers_as_dates(self) -> None:
        """For a column in which numbers such as 20240329 are dates."""
        self.fits.update(dict.fromkeys(DATE_ORDERS[:2], self.n_numbers))
        self.n_numbers, self.n_dates = 0, self.n_dates + self.n_numbers
        self.first.pop("number", None)
        self.times.has_days = True

    def add(self, cells: pa.Array, locate: Locate) -> pa.Array:
        """Profile a batch of cells, and return them in the form that is quickest to read again."""
        if pa.types.is_dictionary(cells.type):
            self.declared = self.gather = True
            if is_text_type(cells.type.value_type):
                self.arrow_types.add(pa.string())
                return self._add_any(cells, locate)
            cells = cells.dictionary_decode()
        if cells.null_count == len(cells):
            return cells
        self.arrow_types.add(cells.type)
        if holds_numbers(cells):
            self._add_numbers(floats(cells), cells, DECIMAL_MARKS, locate)
        elif pa.types.is_temporal(cells.type):
            self.times.add_typed(cells.type)
            self._add_dates(Moments.of(cells), cells, DATE_ORDERS, locate)
        elif holds_lists(cells):
            if not self.lists.allowed:
                raise TableError("holds lists, which only a mixed layer reads, and only as a feature")
            self._add_lists(cells)
        elif pa.types.is_boolean(cells.type):
            self._add_any(cells.dictionary_encode(null_encoding="encode"), locate)
        else:
            return self._add_text(cells if cells.type == pa.string() else as_text(cells), locate)
        return cells

    def _add_text(self, text: pa.Array, locate: Locate) -> pa.Array:
        """Take a quick way if the text goes on as it began: as numbers, dates, lists or free text."""
        if self.leading_zeros is False:
            self.leading_zeros = pc.match_substring_regex(text, r"^\s*0\d+\s*$").true_count > 0
        numeric = self.n_numbers == self.n_filled or (self.has_many_values and self.n_numbers > self.n_dates)
        if numeric and (read := self._add_number_text(text, locate)) is not None:
            return text if self.gather else read
        if self.n_dates == self.n_filled and (read := self._add_date_text(text, locate)) is not None:
            return text if self.gather else read
        may_be_lists = self.lists.count == self.n_filled and self.lists.allowed
        bracketed = may_be_lists and _first_text(text).startswith(("[", "{", "set("))
        if (bracketed or (may_be_lists and self.lists.count)) and (read := self._add_lists(text)) is not None:
            return read
        if self.levels.overflowed and 2 * (self.n_numbers + self.n_dates) < self.n_filled:
            self.n_filled += len(text) - text.null_count
            self.levels.add(as_text(text), np.ones(len(text)), count_on=True)
            return text
        if not (self.n_filled or self.gather) and len(text) > 2 * _HEAD_ROWS and _starts_with_value(text):
            return self._add_head_first(text, locate)
        return self._add_any(text, locate)

    def _add_head_first(self, text: pa.Array, locate: Locate) -> pa.Array:
        """The first rows usually prove the style, after which the others can take a quick way."""
        self._add_any(head := text[:_HEAD_ROWS], locate)
        rest = self._add_text(text[_HEAD_ROWS:], lambda row: locate(_HEAD_ROWS + row))
        if pa.types.is_dictionary(rest.type):
            return text.dictionary_encode(null_encoding="encode")
        read = head
        if len(self.assumed) == 1 and self.n_filled in (self.n_numbers, self.n_dates):
            (style,) = self.assumed
            if style in DECIMAL_MARKS:
                read = pa.array(parse_numbers(head, style, self.types))
            else:
                read = parse_dates(as_text(head), style, self.types, self.first_year).moments.to_arrow()
        return pa.concat_arrays([read, rest]) if read.type == rest.type else text

    def _add_lists(self, cells: pa.Array) -> pa.Array | None:
        if (lists := as_lists(cells)) is not None:
            self.n_filled += len(lists) - lists.null_count
            self.lists.add(lists)
            self.has_gaps = True
        return lists

    def _add_number_text(self, text: pa.Array, locate: Locate) -> pa.Array | None:
        mark = self.proven(DECIMAL_MARKS)
        if not mark and contains(text, "."):
            head = text[:64]
            if not (proof := flags(pc.match_substring_regex(head, _SURELY_POINT))).any():
                return None
            if (values := plain_numbers(text, ".")) is None:
                return None
            mark = "."
            self.clash.setdefault(",", _first(proof, head, locate))
        else:
            values = plain_numbers(text, mark or ".")
        words = None
        if values is None:
            if self.gather or not self.has_many_values or (not mark and contains(text, ",")):
                return None
            values = parse_numbers(text, mark or ".", self.types)
            words = np.flatnonzero(np.isnan(values) & flags(text.is_valid()))
        self._add_numbers(values, text, (mark,) if mark else DECIMAL_MARKS, locate)
        if not mark:
            self.grouping.add_plain(values)
        if words is not None and len(words):
            self._add_any(text.take(words), lambda row: locate(int(words[row])))
            return text
        self.assumed.update(mark or ())
        return pa.array(values)

    def _add_date_text(self, cells: pa.Array, locate: Locate) -> pa.Array | None:
        proven = self.proven(DATE_ORDERS)
        orders = (proven,) if proven else DATE_ORDERS[2:] if self.fits["time of day"] else DATE_ORDERS[:2]
        if not may_be_date(_first_text(cells), orders[0], self.types):
            return None
        text = as_text(cells)
        dates = parse_dates(text, orders[0], self.types, self.first_year)
        unread = np.isnat(dates.moments.times) & flags(text.is_valid())
        if (dates.needs_order and not proven) or (unread.any() and is_na(text.filter(unread)).false_count):
            return None
        self.times.add(dates)
        self._add_dates(dates.moments, cells, orders, locate)
        self.assumed.update(orders if len(orders) == 1 else ())
        return dates.moments.to_arrow()

    def _add_numbers(
        self, values: np.ndarray, cells: pa.Array, styles: tuple[str, ...], locate: Locate
    ) -> None:
        self.n_numbers += self._add_uniform("number", values, cells, styles, locate)
        self._watch(values, cells, locate)

    def _add_dates(self, moments: Moments, cells: pa.Array, styles: tuple[str, ...], locate: Locate) -> None:
        self.n_dates += self._add_uniform("date", seconds := moments.seconds, cells, styles, locate)
        self.times.add_seconds(seconds)

    def _add_uniform(
        self, kind: str, values: np.ndarray, cells: pa.Array, styles: tuple[str, ...], locate: Locate
    ) -> int:
        """Add cells that are all of one kind or missing, and return how many are filled."""
        missing = np.isnan(values)
        count = len(cells) - int(np.count_nonzero(missing))
        self.n_filled += count
        for style in styles:
            self.fits[style] += count
        if count and kind not in self.first:
            self._note_first(kind, _first(~missing, cells, locate))
        if not self.gather:
            self.has_gaps = True
        elif not self.levels.overflowed:
            spellings, indices = distinct(cells)
            self.levels.add(as_text(spellings), np.bincount(indices, minlength=len(spellings)), self.declared)
            self._add_values(values)
        return count

    def _note_first(self, kind: str, example: Example) -> None:
        if kind != "word" and self.first.keys() == {"word"}:  # All the texts so far were words.
            self.words = deepcopy(self.levels)
        self.first[kind] = example

    def _add_values(self, values: np.ndarray) -> None:
        if not self.has_many_values:
            found = pd.unique(np.concatenate([self.values, values[~np.isnan(values)]]))
            self.values = found[: MOST_CODES + 1]

    def _watch(self, values: np.ndarray, cells: pa.Array, locate: Locate) -> None:
        self.largest = np.fmax.reduce(np.abs(values), initial=self.largest)
        if self.largest == np.inf and not self.infinite:
            self.infinite = _first(np.isinf(values), cells, locate)
        if self.whole.possible:
            self.whole.add(values)
        self.compact = self.compact and are_compact_dates(values)

    def _add_any(self, cells: pa.Array, locate: Locate) -> pa.Array:
        """Try every style on each distinct cell."""
        spellings, indices = distinct(cells)
        counts = np.bincount(indices, minlength=len(spellings))
        texts = as_text(spellings)
        if not counts.all():  # A categorical may list values that no cell has.
            texts = blanked(texts, pa.array(counts == 0))
        filled = blanked(texts, is_na(texts))
        is_word = flags(filled.is_valid()).copy()
        self.n_filled += int(counts[is_word].sum())

        def example(where: np.ndarray) -> Example:
            return _first(where[indices], cells, locate)

        for kind, like, read in (
            ("number", _NUMBER_LIKE, self._read_numbers),
            ("date", _DATE_LIKE, self._read_dates),
        ):
            if not is_word.any():
                break
            if len(rows := np.flatnonzero(is_word & flags(pc.match_substring_regex(filled, like)))):
                found = read(filled.take(rows))
                values = {style: _spread(some, rows, len(texts)) for style, some in found.items()}
                fitting = self._count(kind, values, counts, example)
                if kind == "number" and fitting.any():
                    self._watch(_as_whole(values)[indices], cells, locate)
                is_word &= ~fitting
        if is_word.any():
            if "word" not in self.first:
                self._note_first("word", example(is_word))
            if self.n_numbers or self.n_dates:
                self.words.add(texts.filter(is_word), counts[is_word])
        self.levels.add(texts, counts, count_on=self.types == "full")
        return pa.DictionaryArray.from_arrays(indices.astype(np.min_scalar_type(-len(spellings))), spellings)

    def _count(
        self, kind: str, values: dict[str, np.ndarray], counts: np.ndarray, example: Callable[..., Example]
    ) -> np.ndarray:
        """Count the distinct cells that each style reads, and return those that any does."""
        fit = {style: ~np.isnan(some) for style, some in values.items()}
        fitting = np.logical_or.reduce(list(fit.values()))
        if not fitting.any():
            return fitting
        self.n_numbers += int(counts[fitting].sum()) * (kind == "number")
        self.n_dates += int(counts[fitting].sum()) * (kind == "date")
        if kind not in self.first:
            self._note_first(kind, example(fitting))
        for style in values:
            self.fits[style] += int(counts[fit[style]].sum())
            if style not in self.clash and (others := fitting & ~fit[style]).any():
                self.clash[style] = example(others)
        one, other, *_ = values
        if (
            kind not in self.ambiguous
            and (differ := fit[one] & fit[other] & (values[one] != values[other])).any()
        ):
            self.ambiguous[kind] = example(differ)
        self._add_values(np.fmax.reduce(list(values.values())))
        return fitting

    def _read_numbers(self, texts: pa.Array) -> dict[str, np.ndarray]:
        values = {".": parse_numbers(texts, ".", self.types)}
        marked = contains(texts, ".") or contains(texts, ",")
        values[","] = parse_numbers(texts, ",", self.types) if marked else values["."]
        self.grouping.add(texts, values["."], values[","])
        if self.types == "full" and not self.shortened:
            self.shortened = pc.match_substring_regex(texts, SHORTENED).true_count > 0
        return values

    def _read_dates(self, texts: pa.Array) -> dict[str, np.ndarray]:
        read = {order: parse_dates(texts, order, self.types, self.first_year) for order in DATE_ORDERS}
        for dates in read.values():
            self.times.add(dates)
        self.times.add_seconds(read[DATE_ORDERS[0]].moments.seconds)
        self.times.add_seconds(read[DATE_ORDERS[1]].moments.seconds)
        return {order: dates.moments.seconds for order, dates in read.items()}


def _first_text(text: pa.Array) -> str:
    """The first cell that is not missing."""
    cells = (cell.as_py().strip() for cell in (text.drop_null() if text.null_count else text))
    return next((cell for cell in cells if not is_missing(cell)), "")


def _starts_with_value(text: pa.Array) -> bool:
    return is_number(first := _first_text(text)) or is_date(first)


def _spread(values: np.ndarray, rows: np.ndarray, size: int) -> np.ndarray:
    spread = np.full(size, np.nan)
    spread[rows] = values
    return spread


def _as_whole(values: dict[str, np.ndarray]) -> np.ndarray:
    """Of the two values of 1,234 the whole one, since only that could be an identifier."""
    point, comma = values["."], values[","]
    return np.where(~np.isnan(point) & ~(np.abs(comma) > np.abs(point)), point, comma)


def _first(where: np.ndarray, cells: pa.Array, locate: Locate) -> Example:
    row = int(where.argmax())
    cell = cells[row]
    return Example(
        str(cell.cast(pa.string()) if pa.types.is_temporal(cell.type) else cell.as_py()).strip(), locate(row)
    )
