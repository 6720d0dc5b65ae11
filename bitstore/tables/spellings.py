"""How a column's numbers and dates are written: the cells that each decimal mark and date order reads.

Cells that go on as the column began are parsed in that style alone. Any others are tried in every style.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.errors import TableError
from bitstore.schema import DATE_ORDERS, DECIMAL_MARKS, FIRST_YEAR, Column, DateForm, Kind, Rules
from bitstore.tables.cells.arrays import (
    as_text,
    blanked,
    distinct,
    flags,
    floats,
    holds_lists,
    holds_numbers,
    is_missing,
    is_na,
    is_text_type,
    text_bytes,
)
from bitstore.tables.cells.dates import (
    Dates,
    Moments,
    are_compact_dates,
    dotted_months,
    is_date,
    may_be_date,
    parse_dates,
)
from bitstore.tables.cells.numbers import (
    SURELY_POINT,
    contains,
    currencies_in,
    is_number,
    parse_numbers,
    plain_numbers,
    shapes_of,
)
from bitstore.tables.evidence import SAMPLE_SIZE, Distinct, Evidence, Example, Locate, as_dictionary

MOST_CODES = 1000
"""More distinct numbers than this are measurements, whatever words stand among them."""

_HEAD_ROWS = 4096
_DIGIT = "[0-9\uff10-\uff19]"
_SUFFIXED = r"^[-+]?[\d.,]+[\s\pZ]?(?:[a-zA-Z]+|-)$"
_NO_DATA = (999, 9999, 99999)
_DAY, _MINUTE = np.timedelta64(1, "D"), np.timedelta64(1, "m")
_MINUTES = 2**14
"""More than there are between the least and the greatest offset that can be written."""


class Tally:
    """Those cells of a column that are numbers, or those that are dates."""

    kind: ClassVar[Kind]
    styles: ClassVar[tuple[str, ...]]
    pattern: ClassVar[str]
    """Rules out most words at once."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.count = 0
        self.fits: Counter[str] = Counter()
        """How many cells each style reads."""
        self.first: Example | None = None
        self.clash: dict[str, Example] = {}
        """For each style, the first cell that only another style reads."""
        self.ambiguous: Example | None = None
        """The first cell whose value depends on the style."""

    @property
    def proven(self) -> str | None:
        """The one of the first two styles that reads more cells."""
        first, second = self.fits[self.styles[0]], self.fits[self.styles[1]]
        return None if first == second else self.styles[second > first]

    def parse(self, texts: pa.Array) -> dict[str, np.ndarray]:
        """The values of distinct texts in each style, with NaN where it does not read them."""
        raise NotImplementedError

    def add_alike(self, count: int, styles: tuple[str, ...]) -> None:
        """Count cells that all these styles read."""
        self.count += count
        for style in styles:
            self.fits[style] += count

    def add_distinct(
        self, values: dict[str, np.ndarray], counts: np.ndarray, example: Callable[[np.ndarray], Example]
    ) -> np.ndarray:
        """Count distinct cells by their values in each style, and return the mask of those that have one."""
        fit = {style: ~np.isnan(some) for style, some in values.items()}
        fitting = np.logical_or.reduce(list(fit.values()))
        if not fitting.any():
            return fitting
        self.count += int(counts[fitting].sum())
        self.first = self.first or example(fitting)
        for style in self.styles:
            self.fits[style] += int(counts[fit[style]].sum())
            if style not in self.clash and (others := fitting & ~fit[style]).any():
                self.clash[style] = example(others)
        one, other = self.styles[:2]
        if not self.ambiguous and (differ := fit[one] & fit[other] & (values[one] != values[other])).any():
            self.ambiguous = example(differ)
        return fitting


@dataclass
class Grouping:
    """Whether the mark of 1.234 separates thousands, in a column where no cell settles that by itself."""

    largest_plain: float = 0
    """Of the numbers that have no mark."""
    smallest_marked: float = np.inf
    """Of the others, read as whole numbers."""
    ends_in_zero: bool = False

    def add_plain(self, values: np.ndarray) -> None:
        if self.largest_plain < 1000:
            sizes = np.abs(values)
            if (largest := np.fmax.reduce(sizes, initial=self.largest_plain)) in _NO_DATA:
                largest = np.fmax.reduce(sizes[~np.isin(sizes, _NO_DATA)], initial=self.largest_plain)
            self.largest_plain = largest

    def add(self, texts: pa.Array, point: np.ndarray, comma: np.ndarray) -> None:
        """`point` and `comma` are the values of the texts under each decimal mark."""
        self.add_plain(point[point == comma])
        if (marked := (point != comma) & ~np.isnan(point) & ~np.isnan(comma)).any():
            larger = np.maximum(np.abs(point[marked]), np.abs(comma[marked]))
            self.smallest_marked = larger.min(initial=self.smallest_marked)
            self.ends_in_zero |= bool(flags(pc.match_substring_regex(texts.filter(marked), r"0\D*$")).any())

    @property
    def is_likely(self) -> bool:
        """Whether the numbers run on from below a thousand, as 987 and 1.234 do."""
        return 100 < self.largest_plain < 1000 and self.smallest_marked < 10 * self.largest_plain

    @property
    def is_certain(self) -> bool:
        """True if the mark must separate thousands: with three fixed decimals, 987 would be 987.000."""
        return self.is_likely and self.ends_in_zero


class NumberTally(Tally):
    kind, styles = "number", DECIMAL_MARKS
    pattern = rf"(?i)^[^a-z]*{_DIGIT}|^.?inf"

    def __init__(self, rules: Rules, may_be_days: bool, may_be_months: bool) -> None:
        super().__init__(rules)
        self.largest = 0.0
        """The largest absolute value."""
        self.infinite: Example | None = None
        self.shapes = 0
        """Those of the texts that may be numbers, as `shapes_of` gives them."""
        self.grouping = Grouping()
        self.currencies: set[str] = set()
        self.suffixed: set[str] = set()
        """The first texts that end in a letter or a minus, such as 3B and 50-, and so may be codes."""
        self.may_be_days = may_be_days
        """Whether every number so far is a date such as 20240329."""
        self.months: set[int] | None = set() if may_be_months else None
        """The months since 1970, while every number so far is one such as 11.2023."""

    @property
    def may_be_dates(self) -> bool:
        return self.may_be_days or self.months is not None

    def parse(self, texts: pa.Array) -> dict[str, np.ndarray]:
        point = parse_numbers(texts, ".", self.rules)
        comma = (
            parse_numbers(texts, ",", self.rules) if contains(texts, ".") or contains(texts, ",") else point
        )
        self.shapes |= shapes_of(texts)[0]
        self.grouping.add(texts, point, comma)
        self.add_signs(texts, ~np.isnan(np.fmax(point, comma)))
        return {".": point, ",": comma}

    def add_signs(self, text: pa.Array, are_numbers: np.ndarray) -> None:
        self.currencies |= currencies_in(text, are_numbers)
        ends, data = text_bytes(text)
        if len(self.suffixed) < SAMPLE_SIZE and data:
            last = np.frombuffer(data, np.uint8).take(ends[1:] - 1)
            if len(rows := np.flatnonzero(are_numbers & (last - ord("0") >= 10) & (last != ord("%")))):
                texts = as_text(pc.unique(text.take(rows)))
                self.suffixed.update(
                    texts.filter(pc.match_substring_regex(texts, _SUFFIXED))[:SAMPLE_SIZE].to_pylist()
                )

    def watch(self, values: np.ndarray, cells: pa.Array, locate: Locate) -> None:
        self.largest = np.fmax.reduce(np.abs(values), initial=self.largest)
        if self.largest == np.inf and not self.infinite:
            self.infinite = Example.first(np.isinf(values), cells, locate)
        self.may_be_days = self.may_be_days and are_compact_dates(values)
        if self.months is not None and any(
            value % 1 < 0.18 or value % 1 > 0.22 for value in values[:8].tolist()
        ):
            self.months = None  # Most columns fail at once.
        if self.months is not None:
            times = dotted_months(pd.unique(values[~np.isnan(values)])).view("M8[us]").astype("M8[M]")
            self.months = None if np.isnat(times).any() else self.months | set(times.view("i8").tolist())


class DateTally(Tally):
    kind, styles = "date", DATE_ORDERS
    pattern = rf"(?i)^[a-z]*[-.,/ ]*[a-z]*[-.,/ ]*{_DIGIT}+[^0-9]|^[a-z]{{3,9}}[-.,/ ']*{_DIGIT}{{2,4}}$"

    def __init__(self, rules: Rules, first_year: int) -> None:
        super().__init__(rules)
        self.first_year = first_year
        self.short_years: set[int] = set()
        """The years that were written with two digits."""
        self.short_days: set[int] = set()
        """The days that come first in such dates."""
        self.span = (np.inf, -np.inf)
        """The earliest and the latest time, in seconds."""
        self.has_days = False
        """Whether any cell is more exact than a month."""
        self.has_nanoseconds = False
        self.typed_form: DateForm | None = None
        self.named_zone: str | None = None
        self._day_offsets = np.empty(0, np.int64)

    def read(self, texts: pa.Array, order: str) -> Dates:
        return parse_dates(texts, order, self.rules, self.first_year)

    def parse(self, texts: pa.Array) -> dict[str, np.ndarray]:
        read = {order: self.read(texts, order) for order in DATE_ORDERS}
        for dates in read.values():
            self.add_text(dates)
        seconds = {order: dates.moments.seconds for order, dates in read.items()}
        for order in DATE_ORDERS[:2]:
            self.watch(seconds[order])
        return seconds

    def add_text(self, dates: Dates) -> None:
        self.short_years |= dates.short_years
        self.short_days |= dates.short_days
        self.has_days |= dates.has_days
        self.has_nanoseconds |= dates.moments.nanoseconds is not None
        if dates.has_durations:
            self.typed_form = "duration"
        if (offsets := dates.moments.offsets) is not None:
            zoned = ~np.isnat(offsets) & ~np.isnat(dates.moments.times)
            pairs = dates.moments.times[zoned] // _DAY * _MINUTES + offsets[zoned] // _MINUTE + _MINUTES // 2
            self._day_offsets = np.union1d(self._day_offsets, pd.unique(pairs))

    def add_typed(self, moments: Moments, kind: pa.DataType) -> None:
        self.has_days = True
        self.has_nanoseconds |= moments.nanoseconds is not None
        self.named_zone = self.named_zone or getattr(kind, "tz", None)
        if pa.types.is_time(kind) or pa.types.is_duration(kind):
            self.typed_form = "time of day" if pa.types.is_time(kind) else "duration"

    def watch(self, seconds: np.ndarray) -> None:
        first, last = self.span
        self.span = np.fmin.reduce(seconds, initial=first), np.fmax.reduce(seconds, initial=last)

    @property
    def day_offsets(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct pairs of a day since 1970 and the offset from UTC, in minutes, of a text on it."""
        days, minutes = np.divmod(self._day_offsets, _MINUTES)
        return days, minutes - _MINUTES // 2

    @property
    def offsets(self) -> list[int]:
        """The different offsets of the texts, in ascending order."""
        return np.unique(self.day_offsets[1]).tolist()

    def form(self, style: str | None) -> DateForm:
        return self.typed_form or ("time of day" if style == "time of day" else "moment")


class Spellings(Evidence):
    """The numbers, dates and words of a column. A column whose kind is known needs no more than this."""

    keeps_text = False
    """Whether `add` must return text as text, and not as the values that it spells."""

    def __init__(
        self,
        rules: Rules,
        may_be_days: bool = False,
        may_be_months: bool = False,
        first_year: int = FIRST_YEAR,
    ) -> None:
        self.rules = rules
        self.numbers = NumberTally(rules, may_be_days, may_be_months and rules.dotted_months)
        self.dates = DateTally(rules, first_year)
        self.arrow_types: set[pa.DataType] = set()
        self.n_filled = 0
        """Cells that are neither blank nor NA."""
        self.words = Distinct()
        """The texts that are neither numbers nor dates."""
        self.first_word: Example | None = None
        self.values = np.empty(0)
        """The distinct values of the texts that were tried in every style, up to one more than MOST_CODES."""
        self.smallest = np.inf
        """The least positive value of those texts, however many they are."""
        self._assumed: set[str] = set()
        """The styles in which `add` has turned text into values."""

    @property
    def n_numbers(self) -> int:
        return self.numbers.count

    @property
    def n_dates(self) -> int:
        return self.dates.count

    @property
    def kind(self) -> Kind:
        """Whether there are more numbers or dates."""
        return "date" if self.n_dates > self.n_numbers else "number"

    @property
    def n_strays(self) -> int:
        """The filled cells that are not of that kind."""
        return self.n_filled - max(self.n_numbers, self.n_dates)

    @property
    def is_integer(self) -> bool:
        """Whether the numbers are integers. Those in text count as such if they have no mark."""
        return not (any(map(pa.types.is_floating, self.arrow_types)) or self.numbers.proven)

    @property
    def has_long_integers(self) -> bool:
        """Whether some have more digits than a float holds."""
        return 2**53 <= self.numbers.largest < np.inf and self.is_integer

    @property
    def has_many_values(self) -> bool:
        return len(self.values) > MOST_CODES

    @property
    def watches_numbers(self) -> bool:
        return self.numbers.may_be_dates

    @property
    def only_counts(self) -> bool:
        """Whether all cells so far were numbers, and more plain ones need only be counted."""
        return 0 < self.n_numbers == self.n_filled and not (self.watches_numbers or self.numbers.ambiguous)

    def was_read_as(self, column: Column, style: str | None) -> bool:
        same_years = not self.dates.short_years or column.first_year == self.dates.first_year
        return same_years and self._assumed <= {style} and not (column.kind == "number" and self.n_dates)

    def add(self, cells: pa.Array, locate: Locate) -> pa.Array:
        if pa.types.is_dictionary(cells.type):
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
            self.dates.add_typed(moments := Moments.of(cells), cells.type)
            self._add_dates(moments, cells, DATE_ORDERS, locate)
        elif holds_lists(cells):
            self._add_lists(cells)
        elif pa.types.is_boolean(cells.type):
            self._add_any(cells.dictionary_encode(null_encoding="encode"), locate)
        else:
            return self._add_text(cells if cells.type == pa.string() else as_text(cells), locate)
        return cells

    def add_counted(
        self, values: np.ndarray, count: int, largest: float, shapes: int, mark: str | None
    ) -> None:
        """Add finite plain numbers that were read with the proven mark, or that have no mark."""
        self.n_filled += count
        self.numbers.add_alike(count, (mark,) if mark else DECIMAL_MARKS)
        self.numbers.largest = max(self.numbers.largest, largest)
        self.numbers.shapes |= shapes
        if mark:
            self._assumed.add(mark)
        elif largest > self.numbers.grouping.largest_plain:
            self.numbers.grouping.add_plain(values)

    def _add_lists(self, cells: pa.Array) -> pa.Array | None:
        raise TableError("holds lists, which only a mixed layer reads, and only as a feature")

    # Cells that go on as the column began

    def _add_text(self, text: pa.Array, locate: Locate) -> pa.Array:
        read = None
        if self.n_numbers == self.n_filled or (self.has_many_values and self.n_numbers > self.n_dates):
            read = self._add_number_text(text, locate)
        if read is None and self.n_dates == self.n_filled:
            read = self._add_date_text(text, locate)
        return self._add_other_text(text, locate) if read is None else text if self.keeps_text else read

    def _add_number_text(self, text: pa.Array, locate: Locate) -> pa.Array | None:
        numbers, words = self.numbers, None
        if not (mark := numbers.proven) and contains(text, "."):
            proofs = (row for row, cell in enumerate(text[:64]) if SURELY_POINT.match(cell.as_py() or ""))
            if (proof := next(proofs, None)) is None or (values := plain_numbers(text, mark := ".")) is None:
                return None
            numbers.clash.setdefault(",", Example(text[proof].as_py().strip(), locate(proof)))
        elif (values := plain_numbers(text, mark or ".")) is None:
            if self.keeps_text or not self.has_many_values or (not mark and contains(text, ",")):
                return None
            values = parse_numbers(text, mark or ".", self.rules)
            numbers.add_signs(text, ~np.isnan(values))
            words = np.flatnonzero(np.isnan(values) & flags(text.is_valid()))
        numbers.shapes |= shapes_of(text)[0]
        self._add_numbers(values, text, (mark,) if mark else DECIMAL_MARKS, locate)
        if not mark:
            numbers.grouping.add_plain(values)
        if words is not None and len(words):
            self._add_any(text.take(words), lambda row: locate(int(words[row])))
            return text
        self._assumed.update(mark or ())
        return pa.array(values)

    def _add_date_text(self, cells: pa.Array, locate: Locate) -> pa.Array | None:
        proven = self.dates.proven
        orders = (
            (proven,) if proven else DATE_ORDERS[2:] if self.dates.fits["time of day"] else DATE_ORDERS[:2]
        )
        if not may_be_date(first_text(cells), orders[0], self.rules):
            return None
        dates = self.dates.read(text := as_text(cells), orders[0])
        unread = np.isnat(dates.moments.times) & flags(text.is_valid())
        if (dates.needs_order and not proven) or (unread.any() and is_na(text.filter(unread)).false_count):
            return None
        self.dates.add_text(dates)
        self._add_dates(dates.moments, cells, orders, locate)
        self._assumed.update(orders if len(orders) == 1 else ())
        return dates.moments.to_arrow()

    def _add_numbers(
        self, values: np.ndarray, cells: pa.Array, styles: tuple[str, ...], locate: Locate
    ) -> None:
        self._add_alike(self.numbers, values, cells, styles, locate)
        self._watch_numbers(values, cells, locate)

    def _add_dates(self, moments: Moments, cells: pa.Array, styles: tuple[str, ...], locate: Locate) -> None:
        self._add_alike(self.dates, seconds := moments.seconds, cells, styles, locate)
        self.dates.watch(seconds)

    def _add_alike(
        self, tally: Tally, values: np.ndarray, cells: pa.Array, styles: tuple[str, ...], locate: Locate
    ) -> None:
        """Add cells that are all of one kind, or missing."""
        filled = ~np.isnan(values)
        self.n_filled += (count := int(np.count_nonzero(filled)))
        tally.add_alike(count, styles)
        if count and not tally.first:
            tally.first = Example.first(filled, cells, locate)

    def _watch_numbers(self, values: np.ndarray, cells: pa.Array, locate: Locate) -> None:
        self.numbers.watch(values, cells, locate)

    # Any other cells

    def _add_other_text(self, text: pa.Array, locate: Locate) -> pa.Array:
        is_long_start = not (self.n_filled or self.keeps_text) and len(text) > 2 * _HEAD_ROWS
        if not (is_long_start and (is_number(first := first_text(text)) or is_date(first))):
            return self._add_any(text, locate)
        # The first rows usually prove the style, after which the others are parsed in that one alone.
        self._add_any(head := text[:_HEAD_ROWS], locate)
        rest = self._add_text(text[_HEAD_ROWS:], lambda row: locate(_HEAD_ROWS + row))
        if pa.types.is_dictionary(rest.type):
            return text.dictionary_encode(null_encoding="encode")
        if len(self._assumed) == 1 and self.n_filled in (self.n_numbers, self.n_dates):
            (style,) = self._assumed
            if style in DECIMAL_MARKS:
                head = pa.array(parse_numbers(head, style, self.rules))
            else:
                head = self.dates.read(as_text(head), style).moments.to_arrow()
        return pa.concat_arrays([head, rest]) if head.type == rest.type else text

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
            return Example.first(where[indices], cells, locate)

        for tally in () if self._are_known_words(texts) else (self.numbers, self.dates):
            if not is_word.any():
                break
            if len(rows := np.flatnonzero(is_word & flags(pc.match_substring_regex(filled, tally.pattern)))):
                found = tally.parse(filled.take(rows))
                values = {style: _spread(some, rows, len(texts)) for style, some in found.items()}
                if (fitting := tally.add_distinct(values, counts, example)).any():
                    self._add_values(np.fmax.reduce(list(values.values())))
                    if tally is self.numbers:
                        self._watch_numbers(_as_whole(values)[indices], cells, locate)
                    is_word &= ~fitting
        if is_word.any() and not self.first_word:
            self.first_word = example(is_word)
        self._add_texts(texts, counts, is_word)
        return as_dictionary(spellings, indices)

    def _are_known_words(self, texts: pa.Array) -> bool:
        return False

    def _add_texts(self, texts: pa.Array, counts: np.ndarray, is_word: np.ndarray) -> None:
        if is_word.any():
            self.words.add(texts.filter(is_word), counts[is_word])

    def _add_values(self, values: np.ndarray) -> None:
        self.smallest = values[values > 0].min(initial=self.smallest)
        if not self.has_many_values:
            self.values = pd.unique(np.concatenate([self.values, values[~np.isnan(values)]]))[
                : MOST_CODES + 1
            ]


def add_together(
    evidence: Mapping[str, Evidence], cells_of: Callable[[str], pa.Array]
) -> list[tuple[list[str], np.ndarray]]:
    """Parse the text of all the columns of plain numbers at once. Gives their names and a row for each.

    Calls for each column would cost more than its cells, above all in the short batches of a wide table.
    """
    groups: dict[str | None, dict[str, Spellings]] = {}
    for name, found in evidence.items():
        if isinstance(found, Spellings) and found.only_counts and isinstance(cells_of(name), pa.StringArray):
            groups.setdefault(found.numbers.proven, {})[name] = found
    parsed = []
    for mark, group in groups.items():
        text = pa.concat_arrays(list(map(cells_of, group)))
        values = plain_numbers(text, mark or ".") if mark or not contains(text, ".") else None
        if values is None:
            continue
        columns = values.reshape(len(group), -1)
        sizes = np.maximum(np.fmax.reduce(columns, 1, initial=0), -np.fmin.reduce(columns, 1, initial=0))
        if sizes.max() == np.inf:
            continue
        empty = np.isnan(columns)
        counts = columns.shape[1] - (np.count_nonzero(empty, 1) if empty.any() else np.zeros(len(group), int))
        facts = zip(columns, counts.tolist(), sizes.tolist(), shapes_of(text, len(group)), strict=True)
        for found, own in zip(group.values(), facts, strict=True):
            found.add_counted(*own, mark)
        parsed.append((list(group), columns))
    return parsed


def first_text(text: pa.Array) -> str:
    """The first cell that is not missing."""
    cells = (cell.as_py().strip() for cell in (text.drop_null() if text.null_count else text))
    return next((cell for cell in cells if not is_missing(cell)), "")


def _spread(values: np.ndarray, rows: np.ndarray, size: int) -> np.ndarray:
    spread = np.full(size, np.nan)
    spread[rows] = values
    return spread


def _as_whole(values: dict[str, np.ndarray]) -> np.ndarray:
    """Of the two values of 1,234 the whole one, since only that could be an identifier."""
    point, comma = values["."], values[","]
    return np.where(~np.isnan(point) & ~(np.abs(comma) > np.abs(point)), point, comma)
