"""What a profile notes beside its counts: about thousands separators, about times, and about lists."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.schema import FIRST_YEAR, DateForm
from bitstore.tables.cells.arrays import flags, floats, holds_numbers
from bitstore.tables.cells.dates import Dates
from bitstore.tables.cells.lists import are_extreme, lengths
from bitstore.tables.inference.centuries import first_year_around, first_year_of
from bitstore.tables.inference.zones import Offsets

_YEAR = 365.2425 * 86_400
_NO_DATA = (999, 9999, 99999)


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
        """Whoever writes the decimal 2.050 with its final zero also writes 987 as 987.000."""
        return self.is_likely and self.ends_in_zero


@dataclass
class Times:
    short_years: set[int] = field(default_factory=set)
    """The years that were written with two digits."""
    short_days: set[int] = field(default_factory=set)
    """The days that come first in such dates."""
    offsets: Offsets = field(default_factory=Offsets)
    span: tuple[float, float] = (np.inf, -np.inf)
    """The earliest and the latest time, in seconds."""
    named_zone: str | None = None
    has_days: bool = False
    typed_form: DateForm | None = None

    def add(self, dates: Dates) -> None:
        self.short_years |= dates.short_years
        self.short_days |= dates.short_days
        self.has_days |= dates.has_days
        if dates.has_durations:
            self.typed_form = "duration"
        self.offsets.add(dates.moments)

    def add_seconds(self, seconds: np.ndarray) -> None:
        self.span = (
            np.fmin.reduce(seconds, initial=self.span[0]),
            np.fmax.reduce(seconds, initial=self.span[1]),
        )

    def first_year(self, name: str) -> int | None:
        """The earliest year that two digits stand for, in this table and in later ones. None if in doubt."""
        if self.short_years:
            return first_year_of(self.short_years, name)
        first, last = (1970 + seconds / _YEAR for seconds in self.span)
        return first_year_around(first, last) if first <= last else FIRST_YEAR

    def add_typed(self, kind: pa.DataType) -> None:
        self.has_days = True
        self.named_zone = self.named_zone or getattr(kind, "tz", None)
        if pa.types.is_time(kind) or pa.types.is_duration(kind):
            self.typed_form = "time of day" if pa.types.is_time(kind) else "duration"

    @property
    def zone(self) -> str | None:
        return self.named_zone or self.offsets.zone()


@dataclass
class Lists:
    allowed: bool
    """If not, text such as [1, 2] stays text, and real lists are refused."""
    count: int = 0
    shortest: int = 2**31 - 1
    """Of those that are not empty."""
    longest: int = 0
    has_words: bool = False
    has_fractions: bool = False
    needs_float64: bool = False
    """Whether some number is too small or too large for float32."""

    def add(self, lists: pa.ListArray) -> None:
        sizes, items = lengths(lists), lists.flatten()
        self.count += len(lists) - lists.null_count
        self.shortest = int(sizes[sizes > 0].min(initial=self.shortest))
        self.longest = int(sizes.max(initial=self.longest))
        if not holds_numbers(items):
            self.has_words |= items.null_count < len(items)
        elif pa.types.is_floating(items.type):
            parts = map(floats, (items[:100], items))
            self.has_fractions = self.has_fractions or any((x > np.floor(x)).any() for x in parts)
            self.needs_float64 |= items.type == pa.float64() and bool(are_extreme(floats(items)).any())
