"""What is summarised, as plain data. It is inferred once, and from then on nothing guesses."""

import math
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
import pyarrow as pa

from bitstore.errors import TableError
from bitstore.history.cells import column_of, numbers

SECOND = 1e6
HOUR, DAY = 3600 * SECOND, 86_400 * SECOND
UNITS = {
    "year": 365.25 * DAY,
    "month": 30.4375 * DAY,
    "week": 7 * DAY,
    "day": DAY,
    "hour": HOUR,
    "minute": 60 * SECOND,
    "second": SECOND,
}
TREND_RATIO = 4
"""A trend is the mean at its half-life, less the mean at this many times that."""

OfRows = Literal["count", "times", "since last", "since first"]
OfSeasons = Literal["season", "seasonal"]
Statistic = Literal[OfRows, OfSeasons, "last", "mean", "deviation", "sum", "trend"]


@dataclass(frozen=True)
class Derived:
    """One column of history: a statistic of the earlier events that have the row's key."""

    name: str
    statistic: Statistic
    key: tuple[str, ...] = ()
    """The entity's columns. With none, the events are those of the whole table."""
    source: str | None = None
    level: str | None = None
    """The class whose share or count is taken. None for a column of numbers."""
    half_life: float = 0.0
    """The age at which an event counts half. With 0, all count alike."""
    period: float = 0.0
    """For a season: the length of a period or, if negative, its number of calendar months."""
    lag: int = 0
    """For a season: its number of periods."""
    present: bool = False
    """Whether the column is the row's own value of `source`, less the statistic."""
    table: str | None = None
    """The related table that has the events. None if they are the table's own rows."""

    def _is_sound(self) -> bool:
        texts = [self.name, *self.key, *(t for t in (self.source, self.level, self.table) if t is not None)]
        is_seasonal = self.statistic in get_args(OfSeasons)
        return (
            all(type(text) is str for text in texts)
            and self.statistic in get_args(Statistic)
            and (self.source is None) == (self.statistic in get_args(OfRows))
            and 0 <= self.half_life < math.inf
            and (self.half_life > 0 or self.statistic not in ("trend", "seasonal"))
            and type(self.lag) is int
            and (not is_seasonal or 0 < self.lag <= 1000)
            and (not is_seasonal or 0 < self.period < math.inf or self.period in (-1, -3))
            and not (self.present and (self.source is None or self.table is not None))
        )


@dataclass(frozen=True)
class History:
    """The columns that one table of events gives to the rows: the rows themselves, or a related table.

    Times and durations are microseconds if the time is a date, and otherwise in its own unit.
    """

    time: str
    event_time: str
    dated: bool
    gap: float
    columns: tuple[Derived, ...]
    """Those with the same key stand together."""
    table: str | None = None

    @cached_property
    def keys(self) -> tuple[tuple[str, ...], ...]:
        return tuple(dict.fromkeys(column.key for column in self.columns))

    @property
    def row_columns(self) -> list[str]:
        """What a row must have for its history to be looked up."""
        present = (column.source for column in self.columns if column.present and column.source is not None)
        return list(dict.fromkeys([self.time, *(name for key in self.keys for name in key), *present]))

    def times(self, rows: pa.Table) -> np.ndarray:
        return numbers(column_of(rows, self.time))

    def duration(self, length: float) -> str:
        return duration(length) if self.dated else f"{length:g}"

    def without(self, names: Collection[str]) -> "History":
        """Without these columns of history, and those that read these columns. It needs a new state."""
        kept = (c for c in self.columns if not {c.name, c.source, *c.key}.intersection(names))
        return replace(self, columns=tuple(kept))

    def to_json(self) -> dict[str, Any]:
        usual = asdict(Derived("", "count"))
        columns = [
            {field: value for field, value in vars(column).items() if value != usual[field]}
            | {"statistic": column.statistic, "key": list(column.key)}
            for column in self.columns
        ]
        return {field: getattr(self, field) for field in self.__dataclass_fields__} | {"columns": columns}

    @classmethod
    def from_json(cls, record: Any) -> "History":
        """The history in a record that came from a file, and so may hold anything."""
        try:
            columns = tuple(Derived(**each | {"key": tuple(each["key"])}) for each in record["columns"])
            history = cls(**record | {"columns": columns})
            keys = [column.key for column in columns]
            sound = (
                all(column._is_sound() and column.table == history.table for column in columns)
                and keys == sorted(keys, key=history.keys.index)
                and type(history.time) is type(history.event_time) is str
                and 0 <= history.gap < math.inf
            )
        except (KeyError, TypeError, ValueError):
            sound = False
        if not sound:
            raise TableError("The record of the table's history is damaged.")
        return history


def unit_of(microseconds: float) -> tuple[str, float]:
    """The longest unit that fits into a duration."""
    return next(((name, size) for name, size in UNITS.items() if size <= microseconds), ("second", SECOND))


def duration(microseconds: float) -> str:
    halves = ((name, size) for name, size in UNITS.items() if size <= microseconds < 100 * size)
    name, size = next((unit for unit in halves if 2 * microseconds % unit[1] == 0), unit_of(microseconds))
    return f"{microseconds / size:.3g} {name}{'s' * (microseconds != size)}"
