"""The grammar of dates, times of day and durations, and their place in a time zone.

Cells that differ only in their digits have one shape, such as `00/00/0000 0:00 pm`. A column has few, so
each is matched once, and the digits are then read from their places for all its cells together.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timezone
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.schema import DATE_ORDERS, FIRST_YEAR, FULL, Rules
from bitstore.tables.cells.arrays import flags, half_width, text_bytes

NO_TIME = np.timedelta64("NaT", "us")
TIME_FIELDS = ("time", "offset", "nanosecond")
"""Those of a struct of times, which has one or both of the last two."""

_FIXED_ZONE = re.compile(r"([-+])(\d\d):(\d\d)")
ZONE_YEARS = np.array(["1700", "2200"], "M8[us]")
"""A zone's rules are looked up within these years, since dates such as 9999-12-31 overflow."""


@dataclass(frozen=True)
class Moments:
    """Times as timedelta64[us], with NaT for a missing one."""

    times: np.ndarray
    """Since 1970: in UTC, or on the cell's clock if it has no offset. A time of day counts from midnight."""
    offsets: np.ndarray | None = None
    """From UTC, and NaT for a cell that has none. None if no cell has one."""
    nanoseconds: np.ndarray | None = None
    """What is left below a microsecond, as int16, or None. They are only kept, and no bit reads them."""

    @classmethod
    def of(cls, cells: pa.Array) -> "Moments":
        """From Arrow's dates, times and durations, or from what `to_arrow` gave."""
        if has_time_fields(cells):
            fields = dict(zip(cells.type.names, cells.flatten(), strict=True))
            moments = (
                cls.of(fields["time"])
                if "offset" not in fields
                else cls(*map(_microseconds, cells.flatten()[:2]))
            )
            finer = fields.get("nanosecond")
            return replace(moments, nanoseconds=None if finer is None else finer.fill_null(0).to_numpy())
        times, zone = _microseconds(cells), getattr(cells.type, "tz", None)
        return cls(times, zone and offsets_in(zone, times, local=False), _nanoseconds(cells))

    def to_arrow(self) -> pa.Array:
        has_offsets = self.offsets is not None
        kind = pa.timestamp("us", "UTC" if has_offsets else None)
        return self.as_type(kind, has_offsets, self.nanoseconds is not None)

    def as_type(self, kind: pa.DataType, with_offsets: bool, with_nanoseconds: bool) -> pa.Array:
        fields = {"time": _arrow(self.times, kind)}
        if with_offsets:
            assert self.offsets is not None
            fields["offset"] = _arrow(self.offsets, pa.duration("us"))
        if with_nanoseconds:
            finer = np.zeros(len(self.times), np.int16) if self.nanoseconds is None else self.nanoseconds
            fields["nanosecond"] = pa.array(finer)
        return pa.StructArray.from_arrays(fields.values(), fields) if len(fields) > 1 else fields["time"]

    def take(self, rows: np.ndarray) -> "Moments":
        others = (None if part is None else part[rows] for part in (self.offsets, self.nanoseconds))
        return Moments(self.times[rows], *others)

    @property
    def seconds(self) -> np.ndarray:
        return np.where(np.isnat(self.times), np.nan, self.times.view(np.int64) / 1e6)

    def local(self) -> "Moments":
        """The times that the cells' own clocks show."""
        if self.offsets is None:
            return self
        times = np.where(np.isnat(self.offsets), self.times, self.times + self.offsets)
        return Moments(times, None, self.nanoseconds)

    def in_zone(self, zone: str) -> "Moments":
        """Give every cell an offset. One that had none is taken to be on the zone's clock."""
        offsets = np.full(len(self.times), NO_TIME) if self.offsets is None else self.offsets
        times, naive = self.times.copy(), np.isnat(offsets)
        times[naive] -= offsets_in(zone, times[naive], local=True)
        in_zone = offsets_in(zone, times, local=False)
        # A fixed zone does not know summer time, so a cell's own offset is better, unless that is UTC.
        if is_fixed(zone):
            in_zone = np.where(naive | (offsets.view(np.int64) == 0), in_zone, offsets)
        return Moments(times, in_zone, self.nanoseconds)


def has_time_fields(cells: pa.Array) -> bool:
    names = cells.type.names if pa.types.is_struct(cells.type) else []
    return names[:1] == ["time"] and set(names) <= set(TIME_FIELDS)


def holds_times(cells: pa.Array) -> bool:
    return pa.types.is_temporal(cells.type) or has_time_fields(cells)


def plain_times(cells: pa.StructArray, zone: str | None) -> pa.Array:
    """A struct of times in one zone, and in nanoseconds if it has them and their 584 years hold it."""
    times, names = cells.flatten()[0], cells.type.names
    is_duration = pa.types.is_duration(times.type)
    if "nanosecond" in names:
        with suppress(pa.ArrowInvalid):
            counts = pc.add_checked(
                pc.multiply_checked(times.view(pa.int64()), 1000), cells.field("nanosecond")
            )
            return counts.view(pa.duration("ns") if is_duration else pa.timestamp("ns", zone))
    return times if is_duration else times.cast(pa.timestamp("us", zone))


def with_own_offsets(cells: pa.StructArray) -> pd.Series:
    """Timestamps that each have their own offset, which no column of one pandas type can hold."""
    times, offsets = (
        pd.DatetimeIndex(plain_times(cells, "UTC").to_pandas()),
        _microseconds(cells.field("offset")),
    )
    objects = np.full(len(times), None)
    for offset in np.unique(offsets[times.notna()]):
        rows = (offsets == offset) & times.notna()
        objects[rows] = times[rows].tz_convert(timezone(offset.item())).astype(object)
    return pd.Series(objects, dtype=object)


def is_fixed(zone: str) -> bool:
    return bool(_FIXED_ZONE.fullmatch(zone))


def offsets_in(zone: str, times: np.ndarray, local: bool) -> np.ndarray:
    """The zone's offset at each time, which is on its own clock if `local` and otherwise in UTC."""
    index = pd.DatetimeIndex(times.view("M8[us]").clip(*ZONE_YEARS))
    if not local:
        return (index.tz_localize("UTC").tz_convert(zone).tz_localize(None) - index).to_numpy("m8[us]")
    # An hour that comes twice is taken in summer time, and one that is skipped as the hour before.
    zoned = index.tz_localize(zone, np.ones(len(index), bool), nonexistent=pd.Timedelta(hours=-1))
    return (index - zoned.tz_convert(None)).to_numpy("m8[us]")


def _microseconds(cells: pa.Array) -> np.ndarray:
    if pa.types.is_time(cells.type):
        unit = pa.time64("us")
    elif pa.types.is_duration(cells.type):
        unit = pa.duration("us")
    else:
        unit = pa.timestamp("us", getattr(cells.type, "tz", None))
    counts = (cells if cells.type == unit else cells.cast(unit, safe=False)).view(pa.int64())
    return (
        (counts.fill_null(np.iinfo(np.int64).min) if counts.null_count else counts).to_numpy().view("m8[us]")
    )


def _nanoseconds(cells: pa.Array) -> np.ndarray | None:
    if getattr(cells.type, "unit", None) != "ns":
        return None
    # The cast to microseconds rounds toward zero.
    rest = np.fmod(cells.view(pa.int64()).fill_null(0).to_numpy(), 1000).astype(np.int16)
    return rest if rest.any() else None


def _arrow(times: np.ndarray, kind: pa.DataType) -> pa.Array:
    return pa.array(times.view(np.int64), mask=np.isnat(times)).view(kind)


_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {name[:size]: n for n, name in enumerate(_MONTHS, 1) for size in (3, 4, 9)}
_MONTH = f"(?P<month_name>{'|'.join(_MONTH_NUMBERS)})"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_LONG_YEAR = r"(?P<year>\d{4})"
_ZONE_HOURS = {
    "z": 0, "utc": 0, "gmt": 0, "bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9,
    "aest": 10, "aedt": 11, "est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6,
    "pst": -8, "pdt": -7,
}  # fmt: skip
_FRACTION = r"(?:[.,](?P<fraction>\d{1,6})(?P<finer>\d{0,3})\d*)?"
_CLOCK = (
    rf"(?P<hour>\d\d?)[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d){_FRACTION})?"
    "(?: |\u202f)?"
    r"(?:(?P<half>[ap])\.?m\.?)? ?"
    rf"(?P<utc>{'|'.join(_ZONE_HOURS)})?"
    r"(?:(?P<sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?"
)
_TIME = rf"(?:(?:t|,? +){_CLOCK})?"
_UNAMBIGUOUS = (
    rf"{_LONG_YEAR}[-/.](?P<month>\d\d?)[-/.]{_DAY}{_TIME}",
    rf"{_WEEKDAY}{_DAY}\.?[- /]?{_MONTH}\.?,?[- /]?{_YEAR}{_TIME}",
    rf"{_WEEKDAY}{_MONTH}\.?[- /]{_DAY},?[- /]{_YEAR}{_TIME}",
)
_FORMS = {
    "day first": (rf"{_DAY}[-/.] ?(?P<month>\d\d?)[-/.] ?{_YEAR}{_TIME}", *_UNAMBIGUOUS),
    "month first": (rf"(?P<month>\d\d?)[-/.] ?{_DAY}[-/.] ?{_YEAR}{_TIME}", *_UNAMBIGUOUS),
    "time of day": (_CLOCK,),
}
# These stand for their first day.
_PERIODS = (
    rf"{_LONG_YEAR}[-/m](?P<month>\d\d)",
    rf"(?P<month>\d\d?)[-/]{_LONG_YEAR}",
    rf"{_MONTH}\.?,?[- /]?{_LONG_YEAR}",
    rf"{_MONTH}(?:-| ?')(?P<year>\d\d)",
    rf"{_LONG_YEAR}[- /]{_MONTH}",
    rf"{_LONG_YEAR}[- ]?q(?P<quarter>\d)",
    rf"q(?P<quarter>\d)[- /]{_LONG_YEAR}",
    rf"{_LONG_YEAR}-(?P<month>\d\d)-(?P<day>\d\d)/\d{{4}}-\d\d-\d\d",
)
_COMPACT_TIME = (
    rf"{_LONG_YEAR}(?P<month>\d\d)(?P<day>\d\d)t(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d)?(?P<utc>z)?"
)
_DURATION = rf"(?P<minus>-)?(?P<days>\d{{1,6}}) days?(?:,? \+?{_CLOCK})?"

# A time of day, or a duration of any length such as 82:01:00.
_HOURS = rf"(?P<hours>\d{{1,4}}):(?P<minute>\d\d)(?::(?P<second>\d\d){_FRACTION})?"

_IP_ADDRESS = r"^\d+\.\d+\.\d+\.\d"
DATE_LIKE = r"(?i)\d[-/]\d+[-/]\d|\d\d\.\d\d\.\d\d|\d\. ?\d+\. ?\d{4}|\d{4}\.\d+\.\d|\d:\d\d|" + (
    rf"(?:{'|'.join(name[:3] for name in _MONTHS)}).*\d\d"
)
"""Rules out most words at once, and with them decimals such as 12.30 and versions such as 1.2.10."""

_LONGEST = 100
_TO_SHAPE = bytes.maketrans(b"123456789", b"0" * 9).lower()
_CLOCK_NUMBERS = ("hour", "minute", "second", "fraction", "zone_hour", "zone_minute")
_NUMBERS = ("year", "quarter", "month", "day", "days", "hours", *_CLOCK_NUMBERS)
_RECENT_YEARS = (1800, 2199)
"""Outside these, 1234-05 or 12340506 is more likely a code."""


@dataclass(frozen=True)
class Dates:
    """Parsed cells, with what their spelling tells about the column."""

    moments: Moments
    short_years: frozenset[int] = frozenset()
    """The years that were written with two digits, as written."""
    has_days: bool = True
    """Whether any cell was more exact than a month."""
    has_durations: bool = False
    needs_order: bool = False
    """Whether any cell starts with two numbers, either of which could be the day."""
    short_days: frozenset[int] = frozenset()
    """The days of the cells that start with two digits for the day and end in two for the year."""


@cache
def _patterns(order: str, rules: Rules, date_like: bool) -> list[re.Pattern[bytes]]:
    forms = list(_FORMS[order]) if date_like else []
    if rules.periods:
        forms = [_HOURS, *forms, _DURATION] if order == "time of day" else [*forms, *_PERIODS, _COMPACT_TIME]
    return [re.compile(form.encode()) for form in forms]


@lru_cache(4096)
def _match(shape: bytes, order: str, rules: Rules) -> re.Match[bytes] | None:
    date_like = bool(re.search(DATE_LIKE.encode(), shape) and not re.match(_IP_ADDRESS.encode(), shape))
    return next(filter(None, (form.fullmatch(shape) for form in _patterns(order, rules, date_like))), None)


@cache
def _any_form(order: str, rules: Rules) -> str:
    forms = "|".join(form.pattern.decode() for form in _patterns(order, rules, True))
    return f"^(?:{re.sub(r'[(][?]P<[a-z_]+>', '(?:', forms)})$"


def may_be_date(text: str, order: str, rules: Rules) -> bool:
    """Whether one cell has the shape of a date."""
    return len(text) <= _LONGEST and bool(_match(text.encode().translate(_TO_SHAPE), order, rules))


def is_date(text: str) -> bool:
    """Whether one cell has the shape of a date, a time or a duration in any order."""
    return any(may_be_date(text, order, FULL) for order in DATE_ORDERS)


def _iso(text: pa.Array) -> pa.Array | None:
    """The timestamps, if every cell is a plain ISO 8601 date."""
    try:
        if len(text) > 256:  # A cast that fails is slow.
            text[:16].cast(pa.timestamp("us"))
        return text.cast(pa.timestamp("us"))
    except pa.ArrowInvalid:
        return None


def parse_dates(text: pa.Array, order: str, rules: Rules = FULL, first_year: int = FIRST_YEAR) -> Dates:
    """Read trimmed text. A cell that is no date in this order has no time."""
    if order != "time of day" and (stamps := _iso(text)) is not None:
        return Dates(Moments.of(stamps))
    text = half_width(text) if rules.more_spellings else text
    times, offsets = np.full(len(text), NO_TIME), np.full(len(text), NO_TIME)
    nanoseconds = np.zeros(len(text), np.int16)
    short_years: set[int] = set()
    short_days: set[int] = set()
    found: set[str] = set()
    needs_order = False
    for match, rows in _by_shape(text, order, rules):
        digits = np.frombuffer(text_bytes(text.take(rows))[1], np.uint8).reshape(len(rows), -1)
        words = {name: value.decode() for name, value in match.groupdict().items() if value}
        numbers = {name: _number(digits, *match.span(name)) for name in _NUMBERS if name in words}
        needs_order |= {"day", "month"} <= words.keys() and match.start("year") > 0
        times[rows], offsets[rows] = _times(numbers, words, first_year)
        if (valid := ~np.isnat(times[rows])).any():
            found.update(words)
            if finer := words.get("finer"):
                nanoseconds[rows] = valid * _number(digits, *match.span("finer")) * 10 ** (3 - len(finer))
            if len(words.get("year", "")) == 2:
                short_years.update(np.flatnonzero(np.bincount(numbers["year"][valid])).tolist())
                if "day" in words and match.span("day") == (0, 2):
                    short_days.update(np.flatnonzero(np.bincount(numbers["day"][valid])).tolist())
    is_zoned = found & {"utc", "sign"} and order != "time of day"
    moments = Moments(times, offsets if is_zoned else None, nanoseconds if nanoseconds.any() else None)
    has_days = bool(found & {"day", "hour", "hours", "days"})
    has_durations = "days" in found or ("hours" in found and (times > np.timedelta64(1, "D")).any())
    return Dates(
        moments, frozenset(short_years), has_days, bool(has_durations), needs_order, frozenset(short_days)
    )


def _by_shape(text: pa.Array, order: str, rules: Rules) -> list[tuple[re.Match[bytes], np.ndarray]]:
    """For each shape that is a date's, its match and the rows that have it."""
    ends, data = text_bytes(text)
    shapes = pa.StringArray.from_buffers(
        len(text), pa.py_buffer(ends), pa.py_buffer(data.translate(_TO_SHAPE))
    )
    lengths = np.diff(ends)
    rows = np.flatnonzero(flags(text.is_valid()) & (lengths > 3) & (lengths <= _LONGEST))
    encoded = (shapes if len(rows) == len(text) else shapes.take(rows)).dictionary_encode()
    kinds, indices = encoded.dictionary, encoded.indices.to_numpy()
    likely = np.arange(len(kinds))
    if len(kinds) > 200:  # Words, most probably, which Arrow rules out sooner than Python.
        likely = likely[flags(pc.match_substring_regex(kinds, _any_form(order, rules)))]
    matches = {int(j): _match(kinds[j].as_buffer().to_pybytes(), order, rules) for j in likely}
    if not any(matches.values()):
        return []
    rows = rows[np.argsort(indices.astype(np.min_scalar_type(len(kinds))), kind="stable")]
    stops = np.concatenate([[0], np.bincount(indices).cumsum()])
    return [(match, rows[stops[j] : stops[j + 1]]) for j, match in matches.items() if match]


def _number(digits: np.ndarray, start: int, stop: int) -> np.ndarray:
    value = np.zeros(len(digits), np.int32)
    for place in range(start, stop):
        value = value * 10 + (digits[:, place] - ord("0"))
    return value


def _times(numbers: dict[str, np.ndarray], words: dict[str, str], first_year: int) -> tuple[np.ndarray, Any]:
    """The times since 1970 in UTC of cells of one shape, and their offsets from UTC."""
    hour, minute, second, fraction, zone_hour, zone_minute = (
        numbers.get(name, np.int32(0)) for name in _CLOCK_NUMBERS
    )
    valid = (hour <= (12 if "half" in words else 24)) & (minute < 60) & (second <= 60)
    hour = numbers.get("hours", hour)
    if "half" in words:
        hour = hour % 12 + 12 * (words["half"] == "p")
    offset = (zone_hour * 60 + zone_minute) * (-60 if words.get("sign") == "-" else 60)
    offset = offset + 3600 * _ZONE_HOURS[words.get("utc", "utc")]
    days = numbers.get("days", np.int32(0)).astype(np.int64) * (-1 if "minus" in words else 1)
    if "year" in numbers:
        days, exists = _days(numbers, words, first_year)
        valid = valid & exists
    seconds = days * 86_400 + ((hour * 60 + minute) * 60 + second - offset)
    times = (seconds * 10**6 + fraction * 10 ** (6 - len(words.get("fraction", "")))).view("m8[us]")
    zoned = "utc" in words or "sign" in words
    return np.where(valid, times, NO_TIME), np.asarray(offset).astype("m8[s]") if zoned else NO_TIME


def _days(numbers: dict[str, np.ndarray], words: dict[str, str], first_year: int) -> tuple[np.ndarray, ...]:
    """Days since 1970, and whether the calendar has that day."""
    year = numbers["year"]
    month = 3 * numbers["quarter"] - 2 if "quarter" in numbers else numbers.get("month")
    if year.min() < 100 and ("day" in numbers or len(words["year"]) == 2):
        year = np.where(year < 100, first_year + (year - first_year) % 100, year)
    days, exists = calendar_days(
        year,
        _MONTH_NUMBERS[words["month_name"]] if month is None else month,
        numbers.get("day", 1),
    )
    return days, exists if "day" in numbers else exists & _is_recent(year)


def _is_recent(year: np.ndarray) -> np.ndarray:
    return (year >= _RECENT_YEARS[0]) & (year <= _RECENT_YEARS[1])


def calendar_days(year: np.ndarray, month: np.ndarray | int, day: np.ndarray | int) -> tuple[np.ndarray, ...]:
    """Days since 1970, and whether the calendar has that day."""
    months = (year - 1970) * 12 + month - 1
    first = months.min()
    starts = np.arange(first, months.max() + 2).astype("M8[M]").astype("M8[D]").view(np.int64)
    days = starts[months - first] + (day - 1)
    return days, (month >= 1) & (month <= 12) & (day >= 1) & (days < starts[months - first + 1])


def compact_dates(numbers: np.ndarray) -> np.ndarray:
    """The times of numbers such as 20240329. Any other number has no time."""
    usable = (numbers >= 1e7) & (numbers < 1e8) & (numbers == np.floor(numbers))
    whole = np.where(usable, numbers, 19700101).astype(np.int32)
    days, exists = calendar_days(whole // 10_000, whole // 100 % 100, whole % 100)
    return np.where(usable & exists, (days * 86_400 * 10**6).view("m8[us]"), NO_TIME)


def dotted_months(numbers: np.ndarray) -> np.ndarray:
    """The first days of months that are written as 11.2023. Any other number has no time."""
    numbers = np.where((numbers > 1) & (numbers < 13), numbers, 0)
    digits = np.round(numbers * 10_000)
    month, year = np.divmod(digits.astype(np.int32), 10_000)
    # The tolerance is that of float32.
    usable = (np.abs(numbers * 10_000 - digits) < 0.01) & (year >= 1900) & (year < 2100)
    return np.where(
        usable, ((year - 1970) * 12 + month - 1).astype("M8[M]").astype("M8[us]").view("m8[us]"), NO_TIME
    )


def number_dates(numbers: np.ndarray, rules: Rules) -> np.ndarray:
    """The times of numbers in a column of dates."""
    times = compact_dates(numbers)
    return np.where(np.isnat(times), dotted_months(numbers), times) if rules.dotted_months else times


def are_compact_dates(numbers: np.ndarray) -> bool:
    """Whether all the numbers are dates such as 20240329, in recent centuries or the open end 99991231."""
    if len(numbers) and numbers[0] < 1e7:  # Most columns fail at once.
        return False
    for some in (numbers[:8], numbers):
        some = some[~np.isnan(some) & (some != 99991231)]
        if len(some) and (not _is_recent(some / 10_000).all() or np.isnat(compact_dates(some)).any()):
            return False
    return True
