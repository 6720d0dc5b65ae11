"""Segments of the scored rows by one column: its levels, or bins of its numbers or dates."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bitstore.errors import BitstoreError
from bitstore.messages import option
from bitstore.tables.cells.levels import respellings
from bitstore.workflows.metrics import Outcomes, Scores, scores_of

MOST_LEVELS, MOST_VALUES, N_BINS = 50, 12, 5
EMPTY, OTHERS = "(empty)", "(others)"
_PERIODS = ("h", "D", "W", "M", "Q", "Y")


@dataclass(frozen=True)
class Segments:
    names: list[str]
    codes: np.ndarray

    @classmethod
    def of(cls, column: Any) -> "Segments":
        """Levels come in their own order or sorted, then the rarest of many as one, and then the empty."""
        column = pd.Series(column).infer_objects()
        try:
            filled = (column.notna() & ~column.isin([""] if column.dtype.kind == "O" else [])).to_numpy()
            names, found = _split(column[filled])
        except TypeError:  # Lists cannot be hashed.
            raise BitstoreError(f"{option('by')} needs a column with one value in each row.") from None
        codes = np.full(len(column), len(names), np.int16)
        codes[filled] = found
        return cls([*names, EMPTY], codes)

    def __getitem__(self, rows: np.ndarray) -> "Segments":
        return Segments(self.names, self.codes[rows])

    def scores(
        self, outcomes: Outcomes, trivial: Outcomes, n_classes: int, positive: int | None
    ) -> dict[str, Scores]:
        """The scores of each segment that has rows, beside those of the same trivial guess as for all."""
        found = {}
        for code in np.unique(self.codes).tolist():
            rows = np.flatnonzero(self.codes == code)
            own, guess = (
                scores_of(outcomes[rows], n_classes, positive),
                scores_of(trivial[rows], n_classes, positive, True),
            )
            found[self.names[code]] = {"rows": len(rows), **own, "trivial": guess}
        return found


def _split(column: pd.Series) -> tuple[list[str], np.ndarray]:
    kind = pd.api.types.infer_dtype(column)
    if kind in ("datetime", "date"):  # objects, each on its own local clock
        column = pd.Series([pd.Timestamp(moment).tz_localize(None) for moment in column], dtype="M8[us]")
    if column.dtype.kind == "M":
        return _periods(column.dt.tz_localize(None))
    if kind in ("integer", "floating", "decimal", "mixed-integer-float", "timedelta64"):
        return _bins(column) if column.nunique() > MOST_VALUES else _levels(column)
    return _levels(column)


def _levels(column: pd.Series) -> tuple[list[str], np.ndarray]:
    codes, values = pd.factorize(column, sort=True)
    texts = [_spelled(value) for value in (values.to_numpy() if values.dtype.kind == "f" else values)]
    counts = pd.Series(np.bincount(codes, minlength=len(texts))).groupby(texts, sort=False).sum()
    usual = respellings(counts.to_dict())
    counts = counts.groupby([usual.get(text, text) for text in counts.index], sort=False).sum()
    kept = counts.index[counts.index.isin(counts.nlargest(MOST_LEVELS).index)]
    places = kept.get_indexer([usual.get(text, text) for text in texts])
    return [*kept, OTHERS], np.where(places < 0, len(kept), places)[codes]


def _bins(column: pd.Series) -> tuple[list[str], np.ndarray]:
    """Bins of about equal size, each named by the least and the greatest value in it."""
    codes, values = pd.factorize(column, sort=True)
    counts = np.bincount(codes)
    middles = (np.cumsum(counts) - counts / 2) / len(column)
    _, firsts, bins = np.unique((middles * N_BINS).astype(int), return_index=True, return_inverse=True)
    ends = [
        (values[first], values[stop - 1])
        for first, stop in zip(firsts, [*firsts[1:], len(values)], strict=True)
    ]
    for digits in (4, 8, 17):
        names = [" to ".join(dict.fromkeys(_spelled(end, digits) for end in pair)) for pair in ends]
        if len(set(names)) == len(names):
            break
    return names, bins[codes]


def _periods(column: pd.Series) -> tuple[list[str], np.ndarray]:
    """The shortest periods of the calendar of which there are few, or else runs of years."""
    if (column == column.dt.normalize()).all() and column.nunique() <= MOST_VALUES:
        return _levels(column.dt.to_period("D"))
    for period in _PERIODS:
        if (periods := column.dt.to_period(period)).nunique() <= MOST_VALUES:
            return _levels(periods)
    return _bins(column.dt.year)


def _spelled(value: Any, digits: int = 15) -> str:
    if not isinstance(value, float | np.floating):
        return str(value)
    number = float(str(value))  # so that a float32 shows no digits that it does not have
    return f"{number:.0f}" if 10**digits <= abs(number) < 1e15 else f"{number:.{digits}g}"
