"""Dates become seconds since 1970 in UTC, and times of day seconds since midnight."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.tables.cells import NO_TEXT, flags, floats

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {name[:size]: n for n, name in enumerate(_MONTHS, 1) for size in (3, 4, 9)}
_MONTH = f"(?P<month>{'|'.join(_MONTH_NUMBERS)})"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_CLOCK = (
    r"(?P<hour>\d\d?)[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)?"
    r"[ \x{202f}]?(?:(?P<half>[ap])\.?m\.?)? ?"
    r"(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?"
)
_TIME = rf"(?:(?:t|,? +){_CLOCK})?"
_UNAMBIGUOUS = (
    rf"(?P<year>\d{{4}})[-/.](?P<month>\d\d?)[-/.]{_DAY}{_TIME}",
    rf"{_WEEKDAY}{_DAY}\.?[- /]?{_MONTH}\.?,?[- /]?{_YEAR}{_TIME}",
    rf"{_WEEKDAY}{_MONTH}\.?[- /]{_DAY},?[- /]{_YEAR}{_TIME}",
)
_FORMS = {
    "day first": (rf"{_DAY}[-/.] ?(?P<month>\d\d?)[-/.] ?{_YEAR}{_TIME}", *_UNAMBIGUOUS),
    "month first": (rf"(?P<month>\d\d?)[-/.] ?{_DAY}[-/.] ?{_YEAR}{_TIME}", *_UNAMBIGUOUS),
    "time of day": (_CLOCK,),
}
_IP_ADDRESS = r"^\d+\.\d+\.\d+\.\d"
# Rules out most words at once, and with them decimals such as 12.30 and versions such as 1.2.10.
DATE_LIKE = r"(?i)\d[-/]\d+[-/]\d|\d\d\.\d\d\.\d\d|\d\. ?\d+\. ?\d{4}|\d{4}\.\d+\.\d|\d:\d\d|" + (
    rf"(?:{'|'.join(name[:3] for name in _MONTHS)}).*\d\d"
)


def typed_seconds(cells: pa.Array) -> np.ndarray:
    """The value of Arrow's dates, times and durations."""
    if pa.types.is_time(cells.type):
        unit = pa.time64("us")
    elif pa.types.is_duration(cells.type):
        unit = pa.duration("us")
    else:
        unit = pa.timestamp("us", getattr(cells.type, "tz", None))
    return floats(cells.cast(unit, safe=False).cast(pa.int64())) / 1e6


def iso_moments(text: pa.Array) -> pa.Array | None:
    """The timestamps, if every cell is a plain ISO 8601 date."""
    try:
        text[:16].cast(pa.timestamp("us"))  # A cast that fails is slow, so most fail here.
        return text.cast(pa.timestamp("us"))
    except pa.ArrowInvalid:
        return None


def parse_dates(text: pa.Array, order: str) -> np.ndarray:
    """The value of each cell, or NaN where it is not a date in this order."""
    if order != "time of day" and (moments := iso_moments(text)) is not None:
        return typed_seconds(moments)
    values = np.full(len(text), np.nan)
    likely, address = (flags(pc.match_substring_regex(text, form)) for form in (DATE_LIKE, _IP_ADDRESS))
    pending = np.flatnonzero(likely & ~address)
    for form in _FORMS[order]:
        if len(pending):
            parts = pc.extract_regex(pc.ascii_lower(text.take(pending)), f"^{form}$")
            matched = flags(parts.is_valid())
            if matched.any():
                values[pending[matched]] = _seconds(parts.filter(matched))
            pending = pending[~matched]
    return values


def _whole(digits: pa.Array) -> np.ndarray:
    return pc.if_else(pc.equal(digits, ""), NO_TEXT, digits).cast(pa.int64()).fill_null(0).to_numpy()


def _seconds(parts: pa.StructArray) -> np.ndarray:
    hour, minute, second, zone_hour, zone_minute = (
        _whole(parts.field(name)) for name in ("hour", "minute", "second", "zone_hour", "zone_minute")
    )
    am, pm = (flags(pc.equal(parts.field("half"), half)) for half in "ap")
    valid = (hour <= np.where(am | pm, 12, 24)) & (minute < 60) & (second <= 60)
    hour = np.where(am | pm, hour % 12 + 12 * pm, hour)
    zone = (zone_hour * 60 + zone_minute) * np.where(flags(pc.equal(parts.field("sign"), "-")), -1, 1)
    seconds = (hour * 60 + minute - zone) * 60 + second
    if parts.type.get_field_index("year") >= 0:
        days, exists = _days(parts)
        seconds, valid = seconds + days * 86_400, valid & exists
    microseconds = _whole(pc.utf8_rpad(parts.field("fraction"), 6, "0"))
    return np.where(valid, (seconds * 10**6 + microseconds) / 1e6, np.nan)


def _days(parts: pa.StructArray) -> tuple[np.ndarray, np.ndarray]:
    """Days since 1970, and whether the calendar has that day."""
    year, day, months = (
        _whole(parts.field("year")),
        _whole(parts.field("day")),
        parts.field("month").dictionary_encode(),
    )
    month = np.array([_MONTH_NUMBERS.get(m) or int(m) for m in months.dictionary.to_pylist()])[months.indices]
    year = np.where(year < 100, year + np.where(year < 69, 2000, 1900), year)
    first = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    date = first.astype("datetime64[D]") + (day - 1)
    return date.astype(np.int64), (month >= 1) & (month <= 12) & (date.astype("datetime64[M]") == first)
