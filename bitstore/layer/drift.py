"""Noticing that new rows are unlike those of training: a column that is now empty, or in other units."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from bitstore.layer.features import DAY, spell_number, spell_time
from bitstore.layer.layer import Layer
from bitstore.layer.summary import UNUSUAL_SHARE, count_empty
from bitstore.schema import UNSEEN, Column, Schema
from bitstore.tables import Block
from bitstore.tables.cells.levels import is_hidden

# A value is far outside the training range if it is so many times its width past either end.
FAR_WIDTHS = 3
# Later dates are what new rows bring, so a date must also be so many seconds past the range.
FAR_DATE = 30 * 365 * DAY
# A column is named if this share of its values is far outside.
FAR_SHARE = 0.1
# A value is of another magnitude if it is this many times larger or smaller than the usual ones.
OTHER_MAGNITUDE = 2
# So many times further from every magnitude of training, even a few values are enough.
EXTREME = 50
# A change is named only if rows like those of training would show it less often than this.
CHANCE = 1e-7
MOST_REMARKS = 10


class DriftCheck:
    """Compares blocks of new rows, of the layer's schema or of a part of it, with the training rows."""

    def __init__(self, layer: Layer, schema: Schema | None = None) -> None:
        self.schema = schema = schema or layer.schema
        self.baseline = _Baseline(layer, schema)
        self.n_rows = 0
        # History moves on by its nature, and is no cell that a user could check.
        self._is_given = np.array([not (c.derived and c.derived.is_summary) for c in schema.columns], bool)
        self.empty = np.zeros(len(schema.columns), np.int64)
        self.unseen = np.zeros(len(schema.code_index), np.int64)
        masks = ([*map(is_hidden, schema.column(name).levels)] for name in schema.code_index)
        self.hidden = {slot: np.flatnonzero(mask) for slot, mask in enumerate(masks) if any(mask)}
        self.counts = np.zeros((6, len(schema.number_index)), np.int64)
        """The values that are far outside, that are not zero, too small, too large, tiny and huge."""

    def add(self, block: Block) -> None:
        self.n_rows += len(block)
        self.empty += count_empty(block, self.schema)
        self.unseen += (block.codes == UNSEEN).sum(axis=0)
        for slot, codes in self.hidden.items():
            self.unseen[slot] += np.isin(block.codes[:, slot], codes).sum()
        numbers: Any = block.numbers
        is_sparse = not isinstance(numbers, np.ndarray)
        values, slots = (numbers.data, numbers.indices) if is_sparse else (numbers, slice(None))
        low, high, small, large, tiny, huge = self.baseline.bounds[:, slots]
        sizes = np.where(values == 0, np.nan, np.abs(values))
        is_far = (values < low) | (values > high)
        tests = (is_far, sizes > 0, sizes < small, sizes > large, sizes < tiny, sizes > huge)
        for counts, found in zip(self.counts, tests, strict=True):
            counts += (
                np.bincount(numbers.indices[found], minlength=len(counts)) if is_sparse else found.sum(axis=0)
            )

    def remarks(self) -> list[str]:
        """One sentence for each column that has changed."""
        found = [*self._now_empty(), *self._out_of_range(), *self._unseen_levels()] if self.n_rows else []
        if len(found) > MOST_REMARKS:
            found[MOST_REMARKS:] = [
                f"{len(found) - MOST_REMARKS:,} more columns are unlike those of training."
            ]
        return found

    def _now_empty(self) -> Iterator[str]:
        before, now = self.baseline.empty, self.empty / self.n_rows
        changed = _surprising(1 - now <= (1 - before) / 10, self.empty, self.n_rows, before)
        for place in np.flatnonzero(changed & self._is_given):
            yield (
                f"Column {self.schema.columns[place].name!r} is empty in {now[place]:.0%} of these rows, "
                f"against {before[place]:.0%} in training. Check that it was exported."
            )

    def _out_of_range(self) -> Iterator[str]:
        far, nonzero, small, large, tiny, huge = self.counts
        is_far = far > FAR_SHARE * np.maximum(1, self.n_rows - self.empty[self.baseline.number_places])
        is_small, is_large = (
            (extreme > nonzero / 2) | _surprising(odd > nonzero / 2, odd, nonzero, 2 * UNUSUAL_SHARE)
            for odd, extreme in ((small, tiny), (large, huge))
        )
        for slot in np.flatnonzero(
            (is_far | is_small | is_large) & self._is_given[self.baseline.number_places]
        ):
            column = self.schema.columns[self.baseline.number_places[slot]]
            low, high = (_spell(column, end) for end in self.baseline.ranges[slot, :2].tolist())
            if is_far[slot]:
                change = f"is far outside its training range in {far[slot]:,} of {self.n_rows:,} rows"
            else:
                change = f"has far {'smaller' if is_small[slot] else 'larger'} values than in training"
            advice = "format" if column.kind == "date" else "units"
            yield f"Column {column.name!r} {change}: it ran from {low} to {high}. Check its {advice}."

    def _unseen_levels(self) -> Iterator[str]:
        expected, shares = self.baseline.unseen, self.unseen / self.n_rows
        changed = _surprising(shares > (1 + expected) / 2, self.unseen, self.n_rows, expected)
        for name, slot in self.schema.code_index.items():
            if changed[slot]:
                yield (
                    f"Column {name!r} has a value that training never saw in {shares[slot]:.0%} of these "
                    "rows. Check its spelling or coding."
                )


class _Baseline:
    """The summaries of a layer's groups, merged, in the order of a schema. NaN turns a check off."""

    def __init__(self, layer: Layer, schema: Schema) -> None:
        places = {column.name: place for place, column in enumerate(schema.columns)}
        self.number_places = np.array([places[name] for name in schema.number_index], np.intp)
        self.empty = np.full(len(schema.columns), np.nan)
        self.unseen = np.full(len(schema.code_index), np.nan)
        self.ranges = np.full((len(schema.number_index), 5), np.nan)
        for summary in filter(None, (group.summary for group in layer.groups)):
            (n_rows, n_sampled), own = summary.sizes, summary.schema
            mine, theirs = _common(places, {column.name: place for place, column in enumerate(own.columns)})
            self.empty[mine] = np.fmax(self.empty[mine], (summary.empty[theirs] + 1) / (n_sampled + 1))
            mine, theirs = _common(schema.code_index, own.code_index)
            self.unseen[mine] = np.fmax(self.unseen[mine], (summary.lone[theirs] + 1) / (n_rows + 1))
            mine, theirs = _common(schema.number_index, own.number_index)
            both, is_upper = (self.ranges[mine], summary.ranges[theirs]), [False, True, False, True, False]
            self.ranges[mine] = np.where(is_upper, np.fmax(*both), np.fmin(*both))
        was_empty = [slot for name, slot in schema.code_index.items() if schema.column(name).is_empty]
        self.unseen[was_empty] = np.nan

        is_date = np.array([schema.columns[place].kind == "date" for place in self.number_places], bool)
        low, high, small, large, least = self.ranges.T
        with np.errstate(over="ignore"):
            # No node reads a column that was constant.
            margin = np.where(high > low, np.maximum(FAR_WIDTHS * (high - low), FAR_DATE * is_date), np.nan)
            factor = np.where((high > low) & ~is_date, OTHER_MAGNITUDE, np.nan)
            extremes = least / (factor * EXTREME), np.fmax(-low, high) * (factor * EXTREME)
            self.bounds = np.array([low - margin, high + margin, small / factor, large * factor, *extremes])


def _common(places: dict[str, int], others: dict[str, int]) -> tuple[list[int], list[int]]:
    """The places, in each numbering, of the names that both have."""
    names = [name for name in others if name in places]
    return [places[name] for name in names], [others[name] for name in names]


def _surprising(suspects: np.ndarray, counts: np.ndarray, n_trials: Any, chance: Any) -> np.ndarray:
    """The mask of the suspects whose count is too high for a binomial with that chance."""
    found, (counts, n_trials, chance) = suspects.copy(), np.broadcast_arrays(counts, n_trials, chance)
    for at in np.flatnonzero(suspects):
        found[at] = is_surprising(int(counts[at]), int(n_trials[at]), float(chance[at]))
    return found


def is_surprising(count: int, n_trials: int, chance: float) -> bool:
    """Whether a binomial reaches this count less often than CHANCE."""
    if not count > n_trials * chance:
        return False
    ways = math.lgamma(n_trials + 1) - math.lgamma(count + 1) - math.lgamma(n_trials - count + 1)
    exactly = math.exp(ways + count * math.log(chance) + (n_trials - count) * math.log1p(-chance))
    # The later terms, as multiples of that one. They vanish within some standard deviations.
    later = np.arange(count, min(n_trials, count + 30 + 5 * math.isqrt(n_trials)))
    multiples = np.cumprod((n_trials - later) / (later + 1) * chance / (1 - chance))
    return bool(exactly * (1 + multiples.sum()) < CHANCE)


def _spell(column: Column, value: float) -> str:
    if column.kind == "date" and column.form != "duration":
        return spell_time(value, DAY / 2 if column.form == "moment" else 30, column.form == "time of day")
    return spell_number(value, abs(value) * 1e-4)
