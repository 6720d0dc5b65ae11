"""Choosing what to summarise: the time scales, the seasons, the columns and their frequent classes."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from bitstore.errors import TableError
from bitstore.history.cells import Rows, column_of, hashes, keys_of, numbers
from bitstore.history.description import (
    DAY,
    HOUR,
    TREND_RATIO,
    UNITS,
    Derived,
    History,
    Statistic,
    duration,
    unit_of,
)
from bitstore.kernels.history import NO_KEY, periods_of
from bitstore.messages import option, quote
from bitstore.schema import Column
from bitstore.tables.cells.arrays import as_text
from bitstore.tables.cells.levels import sorted_levels

SAMPLE_ROWS = 2**16
MOST_NUMBERS, MOST_CLASSES = 24, 24
"""Of a table, beside its target."""
MOST_LEVELS = 12
"""Of one column."""
MOST_TARGETS = 8
"""In a table with no target, so many of its numbers and classes are summarised as a target is."""
_BATCH_ROWS = 2**17
_SAMPLE_CELLS = 2**21
_MOST_COLUMNS = 100
_RARE = 0.01
# A bare m may mean minutes or months, and months and years have no one length.
_GAP = re.compile(r"(\d+\.?\d*|\.\d+) *(s|secs?|seconds?|mins?|minutes?|h|hours?|d|days?|w|weeks?)")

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
    history = empty_history(clock, clock, gap)
    paces = _paces(rows, history, keys)
    unused = {time, *(name for key in keys for name in key)}
    candidates = sorted((c for c in columns if c.name not in unused), key=lambda c: c.name != target)
    sample = _Sample(rows, candidates, keys[0])
    # A row's own categories are in the model already, so the past of one with many levels adds little.
    others = sample.varying_signals(but=target, with_many_levels=False)
    targets = sample.signals(target) if target in sample.columns else others[:MOST_TARGETS]
    derived = [*_first_entity_columns(paces[keys[0]], targets, others)]
    derived += [column for key in keys[1:] for column in _further_columns(paces[key], targets)]
    return _named(history, derived)


def infer_events(
    name: str,
    events: Rows,
    columns: Sequence[Column],
    on: Sequence[str],
    event_time: str,
    time: Column,
    gap: Any = None,
) -> History:
    """The history that a related table of events gives to the rows. `columns` are those of the events."""
    history = empty_history(time, next(column for column in columns if column.name == event_time), gap)
    pace = _paces(events, replace(history, time=event_time), [key := tuple(on)])[key]
    sample = _Sample(events, [c for c in columns if c.name not in (event_time, *key)], key)
    derived = [replace(column, table=name) for column in _event_columns(pace, sample.varying_signals())]
    return _named(replace(history, table=name), derived)


def _first_entity_columns(pace: "_Pace", targets: list[Signal], others: list[Signal]) -> Iterator[Derived]:
    """With no entity, the whole table is the first."""
    short, middle, long = pace.half_lives
    yield from pace.of_rows("count", *[0] * bool(pace.key), short, middle)
    yield from pace.of_rows("since last", 0)
    yield from pace.of_rows("since first", 0) if pace.key else ()
    for signal in targets:
        yield from pace.of(signal, "last", 0)
        yield from pace.of(signal, "mean", 0, short, middle, long)
        yield from pace.of_seasons(signal, "seasonal")
        if signal[1] is None or len(targets) == 1:
            yield from pace.of_seasons(signal, "season")
            yield from pace.of(signal, "sum", middle)
            yield from pace.of(signal, "trend", short)
        if signal[1] is None:
            yield from pace.of(signal, "deviation", 0)
    for signal in others:
        past = [*pace.of(signal, "last", 0), *pace.of(signal, "mean", middle)]
        yield from past
        yield from (replace(column, present=True) for column in past if signal[1] is None)


def _further_columns(pace: "_Pace", targets: list[Signal]) -> Iterator[Derived]:
    """The whole table has no slow summaries. They would only tell the time, and so mislead on later rows."""
    short, middle, long = pace.half_lives
    if pace.key:
        yield from pace.of_rows("count", 0, short, middle)
        yield from pace.of_rows("since last", 0)
    for signal in targets:
        yield from pace.of(signal, "last", 0) if pace.key else ()
        yield from pace.of(signal, "mean", *([0, short, long] if pace.key else [short]))
        yield from pace.of_seasons(signal, "seasonal")


def _event_columns(pace: "_Pace", signals: list[Signal]) -> Iterator[Derived]:
    short, middle, long = pace.half_lives
    yield from pace.of_rows("count", 0, short, middle, long)
    yield from pace.of_rows("times", 0, middle)
    yield from pace.of_rows("since last", 0)
    yield from pace.of_rows("since first", 0)
    for signal in signals:
        yield from pace.of(signal, "last", 0)
        yield from pace.of(signal, "sum", short, long)
        if signal[1] is None:
            yield from pace.of(signal, "mean", 0, middle)
            yield from pace.of(signal, "trend", short)
        else:
            yield from pace.of(signal, "mean", long)


def empty_history(time: Column, event_time: Column, gap: Any) -> History:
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
    return History(time.name, event_time.name, time.kind == "date", parse_gap(gap, time), ())


def parse_gap(gap: Any, time: Column) -> float:
    """A gap in the unit of a history's times."""
    length = math.nan
    with suppress(TypeError, ValueError):
        length = float(0 if gap is None else gap)
    if time.kind != "date":
        if not 0 <= length < math.inf:
            raise TableError(
                f"The time {quote(time.name)} holds numbers, so the gap is a number in its unit, such as "
                f"{option('gap', 1)}, and not {quote(gap)}."
            )
        return length
    if isinstance(gap, timedelta | np.timedelta64):
        length = pd.Timedelta(gap) / pd.Timedelta(1, "us")
    elif isinstance(gap, str) and (spelled := _GAP.fullmatch(gap.strip().lower())):
        length = round(
            float(spelled[1]) * next(size for name, size in UNITS.items() if name.startswith(spelled[2][:3]))
        )
    elif length:
        length = math.nan
    if not 0 <= length < math.inf:
        raise TableError(
            f"{quote(gap)} is not a gap between dates. Write it like {option('gap', '7d')}, with s, min, h, "
            "d or w."
        )
    return float(length)


class _Lowest:
    """The lowest distinct pairs of key and time: all the times of some entities, whatever the rows' order.

    A pair is a complex number, since those sort by their real part first.
    """

    def __init__(self) -> None:
        self.pairs = np.empty(0, np.complex128)

    def add(self, keys: np.ndarray, times: np.ndarray) -> None:
        if len(self.pairs) == SAMPLE_ROWS:
            key, time = self.pairs[-1].real, self.pairs[-1].imag
            lower = (keys < key) | ((keys == key) & (times < time))
            keys, times = keys[lower], times[lower]
        if len(keys):
            pairs = np.sort(np.append(self.pairs, np.sort(pd.unique(keys + 1j * times))), kind="stable")
            self.pairs = pairs[np.append(True, pairs[1:] != pairs[:-1])][:SAMPLE_ROWS]


class _Pace:
    """How the events of a key follow one another."""

    def __init__(self, history: History, key: Key) -> None:
        self.history, self.key = history, key
        self.first, self.last = math.inf, -math.inf
        # A busy entity's first times may all lie in one season, so its hours are sampled too.
        self._times, self._hours = _Lowest(), _Lowest()

    def add(self, keys: np.ndarray, times: np.ndarray) -> None:
        known = (keys != NO_KEY) & ~np.isnan(times)
        keys, times = (keys[known] >> 11).astype(np.float64), times[known]
        self.first, self.last = times.min(initial=self.first), times.max(initial=self.last)
        self._times.add(keys, times)
        unit = HOUR if self.history.dated else 1
        hours = np.floor(times / unit) * unit
        changes = np.append(True, (hours[1:] != hours[:-1]) | (keys[1:] != keys[:-1]))[: len(keys)]
        self._hours.add(keys[changes], hours[changes])

    @cached_property
    def step(self) -> float:
        """The usual wait between two times of an entity."""
        steps = np.diff(self._times.pairs)
        if len(waits := steps.imag[steps.real == 0]):
            return float(np.median(waits))
        return float(self.last - self.first) / 10 or (DAY if self.history.dated else 1.0)

    @cached_property
    def half_lives(self) -> list[float]:
        """Short, middle and long. They lie further apart where events are many."""
        short = self._rounded(1.5 * max(self.step, self.history.gap / 4))
        # One stray date must not stretch the scales, so the span is that of most sampled hours.
        low, high = np.quantile(self._hours.pairs.imag, [0.01, 0.99])
        if (high - low) / 100 < 32 * short:
            return [short, TREND_RATIO * short, TREND_RATIO**2 * short]
        long = self._rounded((high - low) / 100)
        return [short, self._rounded(math.sqrt(short * long)), long]

    def _rounded(self, length: float) -> float:
        """To halves of a unit that a person would use, or to two digits."""
        unit = unit_of(length)[1] if self.history.dated else 1.0
        units = float(f"{length / unit:.2g}")
        return unit * (units if units < 1 else round(2 * units) / 2 if units < 2 else round(units))

    @cached_property
    def seasons(self) -> list[Season]:
        if self.history.dated:
            options = list(_SEASONS.values())
        else:
            options = [[Season(1.0, n)] for word, n in _COUNTED.items() if word in self.history.time.lower()]
        found = (next(filter(self._recurs, each), None) for each in options)
        return [season for season in found if season]

    def _recurs(self, season: Season) -> bool:
        """Whether a third of the entities' periods had events a season earlier too."""
        if _length(season.period, 1) < self.step / 2:
            return False
        pairs = self._hours.pairs
        periods_of(pairs.imag.copy(), float(season.period), periods := np.empty(len(pairs), np.int64))
        seen = pd.unique(pairs.real + 1j * periods)
        earlier = seen - 1j * season.lag
        return bool(np.mean(seen[seen.searchsorted(earlier)] == earlier) >= 1 / 3)

    def of_rows(self, statistic: Statistic, *half_lives: float) -> list[Derived]:
        return [Derived("", statistic, self.key, half_life=float(life)) for life in half_lives]

    def of(self, signal: Signal, statistic: Statistic, *half_lives: float) -> list[Derived]:
        return [Derived("", statistic, self.key, *signal, float(life)) for life in half_lives]

    def of_seasons(self, signal: Signal, statistic: Statistic) -> Iterator[Derived]:
        for period, lag in self.seasons:
            column = Derived("", statistic, self.key, *signal, period=float(period), lag=lag)
            if statistic == "seasonal":
                yield replace(column, half_life=self.half_lives[0])
            # Where the gap hides the last season, it is the latest that shows.
            elif (lag := lag * (1 + int(self.history.gap // _length(period, lag)))) <= 120:
                yield replace(column, lag=lag)


def _length(period: float, lag: int) -> float:
    return lag * (period if period > 0 else -period * UNITS["month"])


def _paces(rows: Rows, history: History, keys: list[Key]) -> dict[Key, _Pace]:
    paces = {key: _Pace(history, key) for key in keys}
    for _, table in rows.batches([history.time, *(name for key in keys for name in key)], _BATCH_ROWS):
        times = history.times(table)
        for key, pace in paces.items():
            pace.add(keys_of(table, key), times)
    for key in reversed(keys):
        if paces[key].first == math.inf:
            names = " and ".join(map(quote, [*key, history.time]))
            raise TableError(f"No row has a value for {names}, so there is no history. Choose other columns.")
    return paces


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
        self._keys = np.concatenate([keys_of(table, key) for table in self._tables] or [np.empty(0)])

    def _cells(self, name: str) -> Iterator[pa.Array]:
        return (column_of(table, name) for table in self._tables)

    def signals(self, name: str, with_many_levels: bool = True) -> list[Signal]:
        """The column's numbers, or else its classes, the commonest first. Of two, one says it all."""
        if self.columns[name].has_numbers:
            return [(name, None)]
        spellings = Counter(
            chain.from_iterable(as_text(cells).drop_null().to_pylist() for cells in self._cells(name))
        )
        texts = sorted(spellings, key=lambda text: (-spellings[text], text))
        counts: Counter[str] = Counter()
        usual: dict[int, str] = {}
        for text, key in zip(
            texts, hashes(pa.array(texts, pa.string()), any_case=True).tolist(), strict=True
        ):
            counts[usual.setdefault(key, text)] += spellings[text]
        if len(counts) <= 2:
            return [(name, level) for level in sorted_levels(counts)[-1:]]
        if len(counts) > MOST_LEVELS and not with_many_levels:
            return []
        least = _RARE * counts.total() * (len(counts) > MOST_LEVELS)
        return [(name, level) for level, count in counts.most_common(MOST_LEVELS) if count >= least]

    def varying_signals(self, but: str | None = None, with_many_levels: bool = True) -> list[Signal]:
        """Of the columns that change within an entity: numbers, and then each column's classes in turn."""
        names = [name for name in self.columns if name != but and self._varies(name)]
        each = [self.signals(name, with_many_levels) for name in names]
        signals = [signal for turn in zip_longest(*each) for signal in turn if signal]
        of_numbers = [signal for signal in signals if signal[1] is None]
        return of_numbers[:MOST_NUMBERS] + [s for s in signals if s[1] is not None][:MOST_CLASSES]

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
    named = (replace(column, name=_name(history, column)) for column in columns)
    return replace(history, columns=tuple(dict.fromkeys(named)))


def _name(history: History, column: Derived) -> str:
    """Such as `mean sales over 6 months by city`."""
    table, statistic = column.table, column.statistic
    rows = "rows" if table is None else f"{table} rows"
    value = column.source if table is None else f"{table}.{column.source}"
    if is_class := column.level is not None:
        value = f"{value}={column.level}"
    length = _length(column.period, column.lag)
    # A number of the time's own units, which its name may tell.
    unit = next((f"{word}s" for word in ("year", *_COUNTED) if word in history.time.lower()), history.time)
    if history.dated:
        unit, over = "days", duration(column.half_life)
        ago = duration(UNITS["year"] if length == 364 * DAY else length)
    else:
        over, ago = f"{column.half_life:g} {unit}", f"{length:g} {unit}"
    words = {
        "count": f"number of {rows}",
        "times": f"number of times with {rows}",
        "since last": f"{unit} since last {rows[:-1]}",
        "since first": f"{unit} since first {rows[:-1]}",
        "last": f"last {value}",
        "mean": f"share of {value}" if is_class else f"mean {value}",
        "deviation": f"deviation of {value}",
        "sum": f"number of {value}" if is_class else f"sum of {value}",
        "trend": f"trend of {value}",
        "season": f"{value} {ago} ago",
        "seasonal": f"{value} expected from its cycle of {ago}",
    }[statistic]
    if column.half_life and statistic != "seasonal":
        words += f" over {over}"
    if column.present:
        words = f"{value} less {words}"
    return f"{words} by {'+'.join(column.key)}" if column.key else f"{words} overall"
