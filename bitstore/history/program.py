"""The columns of one key, compiled for the kernel, and run on events that fit in memory."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from bitstore.history.buckets import time_order
from bitstore.history.cells import class_key, column_of, hashes, keys_of, numbers
from bitstore.history.description import DAY, TREND_RATIO, Derived, History
from bitstore.kernels import history as kernels
from bitstore.kernels.history import KEY, NO_KEY, ROW, TIME, VALUES
from bitstore.kernels.simd import read_only

_WORDS = {kernels.LAST: 3, kernels.MOMENTS: 3, kernels.DECAYED: 2, kernels.RING: 3, kernels.PROFILE: 4}
_SEASONAL = {"season": (kernels.RING, kernels.SEASON), "seasonal": (kernels.PROFILE, kernels.SEASONAL)}
_FIELDS = {
    "count": kernels.COUNT,
    "times": kernels.TIMES,
    "since last": kernels.LATEST,
    "since first": kernels.FIRST,
}


def key_column(records: np.ndarray) -> np.ndarray:
    """The keys of events, queries or states, as a view."""
    return records.view(np.int64)[:, KEY]


class Slots(NamedTuple):
    """The distinct keys of some events and queries in ascending order, and the place of each one's key."""

    keys: np.ndarray
    of_events: np.ndarray
    of_queries: np.ndarray

    @classmethod
    def of(cls, events: np.ndarray, queries: np.ndarray) -> "Slots":
        both = [events] if events is queries else [events, queries]
        codes, keys = pd.factorize(np.concatenate([key_column(records) for records in both]))
        places = np.empty(len(keys), np.int64)
        places[order := np.argsort(keys)] = np.arange(len(keys))
        slots = places[codes]
        return cls(keys[order], slots[: len(events)], slots[len(slots) - len(queries) :])


class Answers(NamedTuple):
    values: np.ndarray
    """float32. For each query, a free word and then its columns."""
    unmatched: int


@dataclass(eq=False)
class Program:
    history: History
    key: tuple[str, ...]

    def __post_init__(self) -> None:
        derived = [column for column in self.history.columns if column.key == self.key]
        first = self.history.columns.index(derived[0])
        self.place = slice(first, first + len(derived))
        """Of its columns among the history's."""
        self.signals = list(dict.fromkeys((c.source, c.level) for c in derived if c.source is not None))
        self.present = {column.source for column in derived if column.present}
        slower = (c.half_life * TREND_RATIO for c in derived if c.statistic == "trend")
        self.half_lives = sorted({*(c.half_life for c in derived), *slower} - {0})
        self._scales = [*self.half_lives, DAY if self.history.dated else 1.0]
        self.width = kernels.ACCUMULATORS
        """Of a state."""
        self._offsets: dict[tuple[int, ...], int] = {}
        # Unsigned, so that the kernel tests no index for being negative.
        self._columns = np.array([self._compile(column) for column in derived], np.uint32)
        rows = [(kind, at, *rest) for (kind, *rest), at in self._offsets.items()]
        self._accumulators = np.array(rows, np.uint32).reshape(-1, 6)
        self._rings = self._accumulators[self._accumulators[:, 0] >= kernels.RING, 1]
        self.n_columns, self.event_width = len(derived), VALUES + len(self.signals)

    def _compile(self, column: Derived) -> tuple[int, int, int, int, int]:
        """How the column is read, from where, a second place or the lag, its scale, and the present value."""
        statistic, life = column.statistic, column.half_life
        scale = self.half_lives.index(life) if life else 0
        if column.source is None:
            if life:
                kind = kernels.RECENT_TIMES if statistic == "times" else kernels.RECENT_EVENTS
                return kernels.DECAYED_COUNT, self._offset(kind, 0, scale), 0, scale, 0
            how = kernels.ELAPSED if statistic.startswith("since") else kernels.FIELD
            return how, _FIELDS[statistic], 0, len(self.half_lives), 0
        value = VALUES + self.signals.index((column.source, column.level))
        present = value if column.present else 0
        if statistic in _SEASONAL:
            if column.period not in self._scales:
                self._scales.append(column.period)
            (kind, how), period = _SEASONAL[statistic], self._scales.index(column.period)
            return how, self._offset(kind, value, scale, period, column.lag), column.lag, period, present
        kind = kernels.DECAYED if life else kernels.LAST if statistic == "last" else kernels.MOMENTS
        at = self._offset(kernels.MOMENTS if statistic == "deviation" else kind, value, scale)
        if statistic == "trend":
            slower = self._offset(kind, value, self.half_lives.index(life * TREND_RATIO))
            return kernels.TREND, at, slower, 0, present
        ways = {"deviation": kernels.DEVIATION, "sum": kernels.DECAYED_SUM if life else kernels.SUM}
        return ways.get(statistic, kernels.MEAN), at, 0, scale, present

    def _offset(self, kind: int, value: int, scale: int, period: int = 0, lag: int = 0) -> int:
        """Where an accumulator lies in a state. Columns that read the same one share it."""
        if (accumulator := (kind, value, scale, period, lag)) not in self._offsets:
            self._offsets[accumulator] = self.width
            self.width += _WORDS.get(kind, 1) + 2 * lag
        return self._offsets[accumulator]

    def reads(self, as_events: bool) -> list[str]:
        sources = [source for source, _ in self.signals if as_events or source in self.present]
        return [self.history.event_time if as_events else self.history.time, *self.key, *sources]

    def records(self, table: pa.Table, start: int, as_events: bool) -> np.ndarray:
        """The rows as events or queries. One that has no time gets NO_KEY."""
        time, *names = self.reads(as_events)
        records = np.zeros((len(table), self.event_width if as_events or self.present else VALUES))
        records[:, TIME] = times = numbers(column_of(table, time))
        records[:, ROW] = np.arange(start, start + len(table))
        key_column(records)[:] = np.where(np.isnan(times), NO_KEY, keys_of(table, self.key))
        classes: dict[str, np.ndarray] = {}
        for at, (source, level) in enumerate(self.signals, VALUES):
            if source not in names[len(self.key) :]:
                continue
            if level is None:
                records[:, at] = numbers(column_of(table, source))
                continue
            if source not in classes:
                classes[source] = hashes(column_of(table, source), any_case=True)
            records[:, at] = np.where(classes[source] == NO_KEY, np.nan, classes[source] == class_key(level))
        return records

    def new_states(self, keys: np.ndarray, known: np.ndarray) -> np.ndarray:
        """A state for each of these ascending keys: the `known` one, or else that of no events."""
        states = np.zeros((len(keys), self.width))
        states[:, self._rings] = -(2.0**52)
        key_column(states)[:] = keys
        states[keys.searchsorted(key_column(known))] = known
        return states

    def run(
        self, states: np.ndarray, slots: Slots, events: np.ndarray, queries: np.ndarray, horizon: float
    ) -> Answers:
        """Answer the queries, and fold the events before `horizon` into the states."""
        order = time_order(events)
        query_order = order if queries is events else time_order(queries)
        values = np.empty((len(queries), 1 + self.n_columns), np.float32)
        unmatched = kernels.scan(
            states,
            read_only(events, np.float64),
            slots.of_events,
            order[: np.count_nonzero(events[:, TIME] < horizon)],
            read_only(queries, np.float64),
            slots.of_queries,
            query_order,
            float(self.history.gap),
            self._accumulators,
            self._columns,
            np.array(self._scales, np.float64),
            np.empty(len(self.half_lives) + 1),
            values,
        )
        return Answers(values, unmatched)
