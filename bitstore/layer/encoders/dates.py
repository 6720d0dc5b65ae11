"""Dates and times: the moment itself, and the parts of the calendar in local time, each as a number."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from bitstore.layer.encoders.numbers import Number
from bitstore.layer.features import DAY, Budget, Fitted, spell_name, spell_time
from bitstore.layer.survey import Survey
from bitstore.schema import Column, Schema
from bitstore.tables import Block

# Past 30,000 years from 1970, a date has the calendar of that bound.
FARTHEST = 1e12


class Seconds(Number):
    kind: ClassVar[str] = "seconds"
    round_steps: ClassVar[np.ndarray] = np.array([1e-6, 1e-3, 1, 60, 3600, DAY])

    @property
    def name(self) -> str:
        name = spell_name(self.column.name)
        return f"seconds({name})" if self.column.form == "duration" else name

    def spell(self, value: float, tolerance: float = 0.0) -> str:
        if self.column.form == "duration":
            return super().spell(value, tolerance)
        return spell_time(value, tolerance, self.column.form == "time of day", bool(self.column.zone))


@dataclass(frozen=True, eq=False)
class CalendarPart(Number):
    is_derived: ClassVar[bool] = True

    @staticmethod
    def part(days: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        """This part of some moments, which are given in whole days and in whole seconds since 1970."""
        raise NotImplementedError

    @classmethod
    def of(cls, seconds: np.ndarray) -> np.ndarray:
        empty = np.isnan(seconds)
        whole = np.floor(np.where(empty, 0, seconds).clip(-FARTHEST, FARTHEST)).astype(np.int64)
        return np.where(empty, np.nan, cls.part(whole // DAY, whole))

    def values(self, block: Block, schema: Schema) -> np.ndarray:
        return self.of(block.local_seconds(schema, self.column.name))

    def is_consistent(self) -> bool:
        return self.column.kind == "date" and super().is_consistent()


def _by_day(part: Callable[[np.ndarray], np.ndarray], days: np.ndarray) -> np.ndarray:
    """The calendar is slow, so where rows share their days it is asked once for each day."""
    if not len(days) or (last := days.max()) - (first := days.min()) >= len(days):
        return part(days.view("M8[D]"))
    return part(np.arange(first, last + 1).view("M8[D]"))[days - first]


class Month(CalendarPart):
    kind: ClassVar[str] = "month"

    @staticmethod
    def part(days: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        return _by_day(lambda days: days.astype("M8[M]").view(np.int64) % 12 + 1, days)


class Day(CalendarPart):
    kind: ClassVar[str] = "day"

    @staticmethod
    def part(days: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        return _by_day(lambda days: (days - days.astype("M8[M]")).view(np.int64) + 1, days)


class Weekday(CalendarPart):
    """Monday is 0."""

    kind: ClassVar[str] = "weekday"

    @staticmethod
    def part(days: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        return _by_day(lambda days: (days.view(np.int64) + 3) % 7, days)


class Hour(CalendarPart):
    """With its fraction: half past seven is 7.5."""

    kind: ClassVar[str] = "hour"

    @staticmethod
    def part(days: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        return (seconds - days * DAY) / 3600


# Each part's share of a column's nodes and of its pairs.
PARTS: dict[type[CalendarPart], float] = {Month: 0.25, Day: 0.125, Weekday: 0.25, Hour: 0.5}


def fit_dates(column: Column, survey: Survey, budget: Budget) -> Iterator[Fitted]:
    if column.kind != "date":
        return
    yield from Seconds.fit(column, survey.numbers(column), budget, survey.distinct_numbers(column))
    if column.form == "moment":
        seconds = survey.rows.local_seconds(survey.schema, column.name)
        # The weekday of a month such as 2021-03 means nothing.
        days = np.unique(seconds[~np.isnan(seconds)] // DAY) * DAY
        is_monthly = len(days) > 2 and (Day.of(days) == 1).all()
        for part, share in PARTS.items():
            if part is Weekday and is_monthly:
                continue
            # However wide the table, there is room for every day of the month and every hour.
            own = replace(budget.times(share), nodes=max(31, budget.times(share).nodes))
            for fitted in part.fit(column, part.of(seconds), own):
                yield replace(fitted, weight=fitted.weight * min(1, 2 * share))
