"""What one pass learns about a column: how many of its cells each kind and style fits, with examples."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from bitstore.messages import quote
from bitstore.schema import DATE_ORDERS, DECIMAL_MARKS, FIRST_YEAR, Column, Rules
from bitstore.tables.inference.distinct import Distinct
from bitstore.tables.inference.evidence import Grouping, Lists, Times
from bitstore.tables.inference.identifiers import WholeNumbers

MOST_CODES = 1000
"""More distinct numbers than this are measurements, whatever words stand among them."""


class Example(NamedTuple):
    text: str
    place: str

    def __str__(self) -> str:
        return f"{quote(self.text)} in {self.place}"


class Profile:
    """The counts and examples of one column, which `profiling.add_cells` fills."""

    def __init__(
        self,
        rules: Rules,
        gather: bool = False,
        whole: WholeNumbers | None = None,
        may_be_compact: bool = False,
        first_year: int = FIRST_YEAR,
    ) -> None:
        self.rules, self.first_year = rules, first_year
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
        """The styles in which `add_cells` has turned text into numbers."""
        self.compact = may_be_compact
        """Whether all numbers are dates such as 20240329."""
        self.currencies: set[str] = set()
        self.shortened = False
        """Whether a number has a letter and no currency, as 3B has."""
        self.leading_zeros: bool | None = None
        """Whether a whole number is written as 007 is. Set it to False to have that watched."""
        self.largest = 0.0
        """The size of the largest number."""
        self.whole = whole or WholeNumbers(0, 0)
        self.grouping, self.times = Grouping(), Times()
        self.lists = Lists(allowed=rules.all_kinds and not gather)

    def again(self, large: bool) -> "Profile":
        """An empty profile for a second pass, which keeps all the distinct texts."""
        profile = Profile(
            self.rules, True, WholeNumbers(self.whole.sample_size, self.whole.n_files), self.compact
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
        """Whether the cells that `add_cells` returned are right for this column and style."""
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

    def add_values(self, values: np.ndarray) -> None:
        if not self.has_many_values:
            found = pd.unique(np.concatenate([self.values, values[~np.isnan(values)]]))
            self.values = found[: MOST_CODES + 1]
