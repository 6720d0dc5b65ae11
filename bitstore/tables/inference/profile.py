"""The evidence about a column whose kind is not known yet: its spellings, levels, lists and whole numbers."""

import re
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.schema import Column, Rules
from bitstore.tables.cells.arrays import (
    are_extreme,
    as_lists,
    as_text,
    decoded,
    distinct,
    floats,
    holds_numbers,
    is_text_type,
    lengths,
)
from bitstore.tables.cells.numbers import LEADING_ZERO, may_hold_twins
from bitstore.tables.evidence import Distinct, Locate
from bitstore.tables.spellings import Spellings, Tally, first_text

NEARLY_ALL = 0.9
_MOST_RUNS = 10_000
_NO_CODE = re.compile(r"-\d+\.\d|\.\d{3}")


@dataclass
class Lists:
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


class WholeNumbers:
    """Watches a column for as long as it holds whole numbers that count up, or nearly all differ."""

    def __init__(self, sample_size: int = 0, n_files: int = 0) -> None:
        """With no files nothing is watched, and with no sample only counting up."""
        self.possible = n_files > 0
        self.sample_size, self.n_files = sample_size, n_files
        self.sample = np.empty(0)
        """The distinct values among the first `n_sampled`."""
        self.n_sampled = self.count = 0
        self.low, self.high, self.last = np.inf, -np.inf, np.nan
        self.n_runs = 0
        """How many runs of values rise by one. Each file may start a run of its own."""
        self.n_rises = 0
        self.fractional = False

    def add(self, values: np.ndarray) -> None:
        if not self.possible or not len(values := values[np.isfinite(values)]):
            return
        self.fractional = bool((values != np.floor(values)).any())
        if self.fractional:
            self.possible, self.sample = False, np.empty(0)
            return
        steps = values - np.concatenate([[self.last], values[:-1]])
        self.n_runs += int(np.count_nonzero(steps != 1))
        self.n_rises += int(np.count_nonzero(steps > 0))
        self.count += len(values)
        self.low, self.high, self.last = min(self.low, values.min()), max(self.high, values.max()), values[-1]
        if len(taken := values[: self.sample_size - self.n_sampled]):
            self.sample = pd.unique(np.concatenate([self.sample, taken]))
            self.n_sampled += len(taken)
        repeats = self.n_sampled - len(self.sample) > (1 - NEARLY_ALL) * self.sample_size
        if (repeats or not self.sample_size) and self.n_runs > self.n_files:
            self.possible, self.sample = False, np.empty(0)


class Profile(Spellings):
    """With `gather`, it keeps the distinct texts even of cells that are numbers or dates."""

    def __init__(
        self,
        rules: Rules,
        gather: bool = False,
        *,
        may_be_days: bool = False,
        may_be_months: bool = False,
        whole: WholeNumbers | None = None,
        watch_zeros: bool = False,
        large: bool = False,
    ) -> None:
        super().__init__(rules, may_be_days, may_be_months)
        self.keeps_text = gather
        self.declared = False
        """Whether the source itself says that this is a category."""
        self.levels = Distinct(large)
        self.has_gaps = False
        """Whether `levels` lacks cells, which were taken for numbers, dates or lists at the time."""
        self._has_only_words = False
        self.lists = Lists()
        self._takes_lists = rules.all_kinds and not gather
        self.whole = whole or WholeNumbers()
        self._starts_as_measure = False
        self.leading_zeros = False if watch_zeros else None
        """Whether a whole number is written as 007 is, if that is watched."""

    def again(self, large: bool) -> "Profile":
        """An empty profile for a second pass, which keeps all the distinct texts."""
        return Profile(
            self.rules,
            gather=True,
            may_be_days=self.numbers.may_be_days,
            may_be_months=self.numbers.months is not None,
            whole=WholeNumbers(self.whole.sample_size, self.whole.n_files),
            watch_zeros=self.leading_zeros is not None,
            large=large,
        )

    @property
    def has_fractions(self) -> bool:
        return bool((self.values > np.floor(self.values)).any())

    @property
    def holds_only_lists(self) -> bool:
        return 0 < self.lists.count == self.n_filled

    @property
    def may_have_twins(self) -> bool:
        """Whether it takes the distinct texts to tell if there are both 01 and 1, or 3.10 and 3.1."""
        may_be_codes = self.rules.finds_codes and not (self._starts_as_measure or self.has_many_values)
        return may_be_codes and self.n_numbers > 0 and may_hold_twins(self.numbers.shapes)

    @property
    def watches_numbers(self) -> bool:
        return super().watches_numbers or self.keeps_text or self.whole.possible

    @property
    def only_counts(self) -> bool:
        return super().only_counts and self.leading_zeros is not False

    @property
    def n_bytes(self) -> int:
        return self.levels.n_bytes if self.levels.n_cells else 0

    def was_read_as(self, column: Column, style: str | None) -> bool:
        if column.is_numeric:
            return super().was_read_as(column, style)
        return not self.has_gaps or column.kind in ("vector", "set")

    def add(self, cells: pa.Array, locate: Locate) -> pa.Array:
        kind = cells.type
        # Dates as levels would be spelled otherwise by each format, and no later date would be known.
        if pa.types.is_dictionary(kind) and (
            self.keeps_text or not self.rules.all_kinds or not pa.types.is_temporal(kind.value_type)
        ):
            self.declared = self.keeps_text = True
        if self.leading_zeros is False and is_text_type(kind):
            self.leading_zeros = pc.match_substring_regex(cells, LEADING_ZERO).true_count > 0
        return super().add(cells, locate)

    def add_counted(
        self, values: np.ndarray, count: int, largest: float, shapes: int, mark: str | None
    ) -> None:
        super().add_counted(values, count, largest, shapes, mark)
        self.has_gaps = True

    def _add_lists(self, cells: pa.Array) -> pa.Array | None:
        if not self._takes_lists:
            return super()._add_lists(cells)
        if (lists := as_lists(cells)) is not None:
            self.n_filled += len(lists) - lists.null_count
            self.lists.add(lists)
            self.has_gaps = True
        return lists

    def _add_alike(
        self, tally: Tally, values: np.ndarray, cells: pa.Array, styles: tuple[str, ...], locate: Locate
    ) -> None:
        super()._add_alike(tally, values, cells, styles, locate)
        self._start_words()
        if not self.keeps_text:
            if not self.has_gaps and tally is self.numbers and cells.type == pa.string():
                self._starts_as_measure = any(map(_NO_CODE.search, filter(None, cells[:8].to_pylist())))
            self.has_gaps = True
        elif not self.levels.overflowed:
            spellings, indices = distinct(cells)
            self.levels.add(as_text(spellings), np.bincount(indices, minlength=len(spellings)), self.declared)
            distinct_values = np.full(len(spellings), np.nan)
            distinct_values[indices] = values
            self._add_values(distinct_values)

    def _watch_numbers(self, values: np.ndarray, cells: pa.Array, locate: Locate) -> None:
        super()._watch_numbers(values, cells, locate)
        self.whole.add(values)

    def _add_other_text(self, text: pa.Array, locate: Locate) -> pa.Array:
        if self._takes_lists and self.lists.count == self.n_filled:
            bracketed = self.lists.count or first_text(text).startswith(("[", "{", "set("))
            if bracketed and (lists := self._add_lists(text)) is not None:
                return lists
        if self.levels.overflowed and 2 * (self.n_numbers + self.n_dates) < self.n_filled:  # Free text.
            self.n_filled += len(text) - text.null_count
            self.levels.add(as_text(text), np.ones(len(text)), count_on=True)
            return text
        return super()._add_other_text(text, locate)

    def _are_known_words(self, texts: pa.Array) -> bool:
        return not (self.n_numbers or self.n_dates) and self.levels.has_all(texts)

    def _add_texts(self, texts: pa.Array, counts: np.ndarray, is_word: np.ndarray) -> None:
        if self.n_numbers or self.n_dates:
            self._start_words()
            super()._add_texts(texts, counts, is_word)
        else:
            self._has_only_words = bool(self.first_word)
        self.levels.add(texts, counts, count_on=self.rules.all_kinds)

    def _start_words(self) -> None:
        """Until the first number or date, the words are kept only as levels."""
        if self._has_only_words and (self.n_numbers or self.n_dates):
            self.words, self._has_only_words = deepcopy(self.levels), False


class LabelProfile(Profile):
    """The profile of a target, which also tells whether the table is sorted by it."""

    def __init__(self, rules: Rules) -> None:
        super().__init__(rules, gather=True)
        self.n_runs = 0
        """How many runs of equal labels there are, counted until they are many."""
        self._last: list[object] = []

    def add(self, cells: pa.Array, locate: Locate) -> pa.Array:
        parsed = super().add(cells, locate)
        if self.n_runs < _MOST_RUNS and len(labels := decoded(cells).drop_null()):
            labels = labels if holds_numbers(labels) or is_text_type(labels.type) else as_text(labels)
            self.n_runs += pc.not_equal(labels[1:], labels[:-1]).true_count
            self.n_runs += labels[:1].to_pylist() != self._last
            self._last = labels[-1:].to_pylist()
        return parsed

    def has_blocks(self, n_files: int) -> bool:
        """Whether each class comes in a few blocks of rows, as in a table that was put together by class."""
        most = min(3 * n_files * len(self.levels), self.levels.n_cells // 5, _MOST_RUNS - 1)
        return 1 < self.n_runs <= most
