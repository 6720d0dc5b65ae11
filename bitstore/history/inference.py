"""Choosing what to summarise: the time scales, the seasons, the columns and their frequent classes."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from bitstore.errors import TableError
from bitstore.history.cells import Rows, column_of, hashes, keys_of, numbers
from bitstore.history.description import DAY, HOUR, UNITS, Derived, History, Statistic, duration, unit_of
from bitstore.kernels.history import NO_KEY, periods_of
from bitstore.messages import option, quote
from bitstore.schema import Column
from bitstore.tables.cells.arrays import as_text
from bitstore.tables.cells.levels import sorted_levels

SAMPLE_ROWS = 2**16
MOST_SIGNALS = 24
"""Numbers and classes that are summarised beside the target."""
MOST_TARGET_CLASSES, MOST_CLASSES = 12, 4
_BATCH_ROWS = 2**17
_SAMPLE_CELLS = 2**21
_MOST_COLUMNS = 100
_RARE = 0.02

Key = tuple[str, ...]
Signal = tuple[str, str | None]
"""A column, and one of its classes unless it holds numbers."""


class Season(NamedTuple):
    period: float
    lag: int


# Each season, in the periods that may measure it, the finest first.
_SEASONS = {
    "day": [Season(HOUR, 24)],
    "week": [Season(DAY, 7)],
    "year": [Season(7 * DAY, 52), Season(-1, 12), Season(-3, 4)],
}
# A time that is a number has a season if its name tells what it counts.
_COUNTED = {"hour": 24, "day": 7, "week": 52, "month": 12, "quarter": 4}


def infer_history(
    rows: Rows,
    columns: Sequence[Column],
    time: str,
    entities: Sequence[Sequence[str]],
    gap: Any = None,
    target: str | None = None,
) -> History:
    """A table's own history, for each entity and for the whole table. `columns` include the target."""
    clock = next(column for column in columns if column.name == time)
    keys = list(dict.fromkeys([*map(tuple, entities), ()]))
    if any(time in key for key in keys):
        raise TableError(f"{quote(time)} is the time, so it cannot be part of an entity. Leave it out there.")
    history = _empty_history(clock, clock, gap)
    paces = _paces(rows, history, keys)
    unused = {time, *(name for key in keys for name in key)}
    candidates = sorted((c for c in columns if c.name not in unused), key=lambda c: c.name != target)
    sample = _Sample(rows, candidates, keys[0])
    targets = sample.signals(target, MOST_TARGET_CLASSES) if target in sample.columns else []
    others = sample.varying_signals(but=target)
    derived = []
    for key, pace in paces.items():
        derived += _own_columns(pace, targets, others if key == keys[0] else [], is_first=key == keys[0])
    return _named(replace(history, longest_wait=paces[()].longest_wait), derived)


def infer_events(
    name: str,
    events: Rows,
    columns: Sequence[Column],
    on: Sequence[str],
    event_time: str,
    rows: Rows,
    time: Column,
    gap: Any = None,
) -> History:
    """The history that a related table of events gives to the rows. `columns` are those of the events."""
    history = _empty_history(time, next(column for column in columns if column.name == event_time), gap)
    pace = _paces(events, replace(history, time=event_time), [key := tuple(on)])[key]
    sample = _Sample(events, [c for c in columns if c.name not in (event_time, *key)], key)
    derived = [replace(column, table=name) for column in _event_columns(pace, sample.varying_signals())]
    return _named(
        replace(history, table=name, longest_wait=_paces(rows, history, [()])[()].longest_wait), derived
    )


def _own_columns(
    pace: "_Pace", targets: list[Signal], others: list[Signal], is_first: bool
) -> Iterator[Derived]:
    short, middle, long = pace.half_lives
    if pace.key:
        yield from pace.of_rows("count", 0, short, middle, long)
    if is_first and pace.key:
        yield from pace.of_rows("since last", 0)
        yield from pace.of_rows("since first", 0)
    for signal in targets:
        if is_first:
            yield from pace.of(signal, "last", 0)
            yield from pace.of(signal, "mean", 0, short, middle, long)
            yield from pace.of(signal, "deviation", 0) if signal[1] is None else ()
        else:
            yield from pace.of(signal, "mean", *([0] if pace.key else []), short, long)
        yield from pace.a_season_ago(signal, adjusted=is_first)
    for signal in others:
        past = [*pace.of(signal, "last", 0), *pace.of(signal, "mean", middle)]
        yield from past
        yield from (replace(column, present=True) for column in past if signal[1] is None)


def _event_columns(pace: "_Pace", signals: list[Signal]) -> Iterator[Derived]:
    short, middle, long = pace.half_lives
    yield from pace.of_rows("count", 0, short, middle, long)
    for statistic in ("times", "since last", "since first"):
        yield from pace.of_rows(statistic, 0)
    for signal in signals:
        if signal[1] is None:
            yield from pace.of(signal, "last", 0)
            yield from pace.of(signal, "mean", 0, middle)
            yield from pace.of(signal, "sum", short, long)
        else:
            yield from pace.of(signal, "mean", long)
            yield from pace.of(signal, "sum", middle)


def _empty_history(time: Column, event_time: Column, gap: Any) -> History:
    for column in (time, event_time):
        if not column.has_numbers or column.form == "time of day":
            raise TableError(
                f"Column {quote(column.name)} holds no dates or numbers, so it cannot order the rows. Choose "
                f"another for {option('time')}."
            )
    kinds = [
        "numbers" if c.kind != "date" else "durations" if c.form == "duration" else "dates"
        for c in (time, event_time)
    ]
    if kinds[0] == kinds[1] == "dates" and (time.zone is None) != (event_time.zone is None):
        kinds = [f"dates with{'' if c.zone else 'out'} a time zone" for c in (time, event_time)]
    if kinds[0] != kinds[1]:
        raise TableError(
            f"The times cannot be compared: the rows' {quote(time.name)} holds {kinds[0]}, and the events' "
            f"{quote(event_time.name)} holds {kinds[1]}. Write both alike."
        )
    return History(time.name, event_time.name, time.kind == "date", parse_gap(gap, time), 0.0, ())


def parse_gap(gap: Any, time: Column) -> float:
    """A gap in the unit of a history's times."""
    try:
        length = float(0 if gap is None else gap) if isinstance(gap, str | Real | None) else None
    except ValueError:
        length = None
    if time.kind != "date":
        if length is None or not 0 <= length < math.inf:
            raise TableError(
                f"The time {quote(time.name)} holds numbers, so the gap is a number in its unit, such as "
                f"{option('gap', 1)}, and not {quote(gap)}."
            )
        return length
    if length is None and isinstance(gap, str | timedelta | np.timedelta64):
        # pandas reads 3m and 3M alike as minutes, and either may have meant months.
        if not isinstance(gap, str) or not gap.strip().lower().endswith("m"):
            try:
                spelled = gap.lower().replace("d", "D").replace("w", "W") if isinstance(gap, str) else gap
                length = pd.Timedelta(spelled) / pd.Timedelta(1, "us")
            except (ValueError, OverflowError):
                length = None
    elif length:
        length = None
    if length is None or not 0 <= length < math.inf:
        raise TableError(
            f"{quote(gap)} is not a gap between dates. Write it like {option('gap', '7d')}, with s, min, h, "
            "d or w."
        )
    return length


@dataclass(frozen=True)
class _Pace:
    """How a key's events follow one another, from all the distinct times of some of its entities."""

    history: History
    key: Key
    keys: np.ndarray
    times: np.ndarray

    @cached_property
    def _waits(self) -> np.ndarray:
        return np.diff(self.times)[self.keys[1:] == self.keys[:-1]]

    @property
    def longest_wait(self) -> float:
        return float(self._waits.max(initial=0))

    @cached_property
    def step(self) -> float:
        """The usual wait between two times of an entity."""
        if len(self._waits):
            return float(np.median(self._waits))
        return float(np.ptp(self.times)) / 10 or (DAY if self.history.dated else 1.0)

    @cached_property
    def half_lives(self) -> list[float]:
        return [self._rounded(self.step * steps) for steps in (1.5, 6, 24)]

    def _rounded(self, length: float) -> float:
        unit = unit_of(length)[1] if self.history.dated else 1.0
        return unit * (round(length / unit) if length > 3 * unit else float(f"{length / unit:.2g}"))

    @cached_property
    def seasons(self) -> list[Season]:
        if self.history.dated:
            options = list(_SEASONS.values())
        else:
            options = [[Season(1.0, n)] for word, n in _COUNTED.items() if word in self.history.time.lower()]
        found = (next(filter(self._recurs, map(self._past_gap, each)), None) for each in options)
        return [season for season in found if season]

    def _past_gap(self, season: Season) -> Season:
        return season._replace(lag=season.lag * (1 + int(self.history.gap // _length(*season))))

    def _recurs(self, season: Season) -> bool:
        """Whether most of the entities' periods had events a season earlier too."""
        if season.lag > 120 or _length(season.period, 1) < self.step / 2:
            return False
        periods_of(self.times, float(season.period), periods := np.empty(len(self.times), np.int64))
        seen = pd.MultiIndex.from_arrays([self.keys, periods]).unique()
        earlier = pd.MultiIndex.from_arrays([seen.get_level_values(0), seen.get_level_values(1) - season.lag])
        return earlier.isin(seen).mean() >= 1 / 3

    def of_rows(self, statistic: Statistic, *half_lives: float) -> list[Derived]:
        return [Derived("", statistic, self.key, half_life=float(life)) for life in half_lives]

    def of(self, signal: Signal, statistic: Statistic, *half_lives: float) -> list[Derived]:
        return [Derived("", statistic, self.key, *signal, float(life)) for life in half_lives]

    def a_season_ago(self, signal: Signal, adjusted: bool) -> Iterator[Derived]:
        for period, lag in self.seasons:
            yield (column := Derived("", "season", self.key, *signal, period=float(period), lag=lag))
            if adjusted and signal[1] is None:
                yield replace(column, statistic="seasonal")


def _length(period: float, lag: int) -> float:
    return lag * (period if period > 0 else -period * UNITS["month"])


def _paces(rows: Rows, history: History, keys: list[Key]) -> dict[Key, _Pace]:
    """Keeps the lowest pairs of key and time, which do not depend on the order of the rows."""
    lowest = dict.fromkeys(keys, np.empty(0, np.complex128))
    for _, table in rows.batches([history.time, *(name for key in keys for name in key)], _BATCH_ROWS):
        times = history.times(table)
        for key, held in lowest.items():
            found = keys_of(table, key)
            pairs = ((found >> 11) + 1j * times)[(found != NO_KEY) & ~np.isnan(times)]
            if len(held) == SAMPLE_ROWS:
                pairs = pairs[pairs < held[-1]]
            if len(pairs):
                pairs = np.sort(np.concatenate([held, np.sort(pairs)]), kind="stable")
                lowest[key] = pairs[np.append(True, pairs[1:] != pairs[:-1])][:SAMPLE_ROWS]
    for key in reversed(keys):
        if not len(lowest[key]):
            names = " and ".join(map(quote, [*key, history.time]))
            raise TableError(f"No row has a value for {names}, so there is no history. Choose other columns.")
    return {key: _Pace(history, key, held.real.copy(), held.imag.copy()) for key, held in lowest.items()}


class _Sample:
    """Evenly spaced rows of the columns that can be summarised."""

    def __init__(self, rows: Rows, columns: Sequence[Column], key: Key) -> None:
        usable = [column for column in columns if column.kind in ("number", "boolean", "category")]
        self.columns = {column.name: column for column in usable[:_MOST_COLUMNS]}
        step = -(-rows.n_rows // min(SAMPLE_ROWS, _SAMPLE_CELLS // (len(self.columns) + 1)))
        names = [*self.columns, *key] if self.columns else []
        self._tables = [
            table.take(np.arange(-start % step, len(table), step))
            for start, table in (rows.batches(names, _SAMPLE_CELLS // len(names)) if names else ())
        ]
        self._keys = np.concatenate([keys_of(table, key) for table in self._tables] or [[]])

    def _cells(self, name: str) -> Iterator[pa.Array]:
        return (column_of(table, name) for table in self._tables)

    def signals(self, name: str, most: int) -> list[Signal]:
        """The column's numbers, or else its frequent classes. Of two classes, one says it all."""
        if self.columns[name].has_numbers:
            return [(name, None)]
        spellings = Counter(
            text for cells in self._cells(name) for text in as_text(cells).to_pylist() if text
        )
        counts: Counter[str] = Counter()
        usual: dict[int, str] = {}
        texts = sorted(spellings, key=lambda text: (-spellings[text], text))
        for text, key in zip(texts, hashes(pa.array(texts, pa.string()), any_case=True), strict=True):
            counts[usual.setdefault(key, text)] += spellings[text]
        if len(counts) <= 2:
            return [(name, level) for level in sorted_levels(counts)[-1:]]
        least = _RARE * counts.total() * MOST_CLASSES / most
        return [(name, level) for level, count in counts.most_common(most) if count >= least]

    def varying_signals(self, but: str | None = None) -> list[Signal]:
        """Of the columns that change within an entity: numbers first, then classes."""
        names = [name for name in self.columns if name != but and self._varies(name)]
        names.sort(key=lambda name: not self.columns[name].has_numbers)
        return [signal for name in names[:MOST_SIGNALS] for signal in self.signals(name, MOST_CLASSES)][
            :MOST_SIGNALS
        ]

    def _varies(self, name: str) -> bool:
        if self.columns[name].has_numbers:
            known = ~np.isnan(values := np.concatenate(list(map(numbers, self._cells(name)))))
        else:
            known = (values := np.concatenate(list(map(hashes, self._cells(name))))) != NO_KEY
        order = np.flatnonzero(known & (self._keys != NO_KEY))
        order = order[np.argsort(self._keys[order], kind="stable")]
        same, differs = np.diff(self._keys[order]) == 0, values[order][1:] != values[order][:-1]
        # Where entities hardly come twice in the sample, it cannot show that a column is fixed.
        return bool(differs[same].mean() > 0.005 if same.sum() >= 100 else differs.any())


def _named(history: History, columns: Sequence[Derived]) -> History:
    named = {(name := _name(history, column)): replace(column, name=name) for column in columns}
    return replace(history, columns=tuple(named.values()))


def _name(history: History, column: Derived) -> str:
    """Such as `mean sales over 6 months by city`."""
    table, statistic = column.table, column.statistic
    rows = "rows" if table is None else f"{table} rows"
    value = column.source if table is None else f"{table}.{column.source}"
    if is_class := column.level is not None:
        value = f"{value}={column.level}"
    length = _length(column.period, column.lag)
    ago = duration(UNITS["year"] if length == 364 * DAY else length) if history.dated else f"{length:g}"
    elapsed = "days" if history.dated else "time"
    words = {
        "count": f"number of {rows}",
        "times": f"number of times with {rows}",
        "since last": f"{elapsed} since last {rows[:-1]}",
        "since first": f"{elapsed} since first {rows[:-1]}",
        "last": f"last {value}",
        "mean": f"share of {value}" if is_class else f"mean {value}",
        "deviation": f"deviation of {value}",
        "sum": f"number of {value}" if is_class else f"sum of {value}",
        "trend": f"trend of {value}",
        "season": f"{value} {ago} ago",
        "seasonal": f"last {value} plus its change {ago} ago",
    }[statistic]
    if column.half_life:
        words += f" over {history.duration(column.half_life)}"
    if column.present:
        words = f"{value} less {words}"
    return f"{words} by {'+'.join(column.key)}" if column.key else f"{words} overall"
