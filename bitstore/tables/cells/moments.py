"""Points in time with their offsets from UTC, and how they are placed in a column's time zone."""

import re
from dataclasses import dataclass
from datetime import timezone

import numpy as np
import pandas as pd
import pyarrow as pa

NO_TIME = np.timedelta64("NaT", "us")
WITH_OFFSETS = pa.struct({"time": pa.timestamp("us", "UTC"), "offset": pa.duration("us")})
"""The Arrow type of times that each have an offset of their own."""

_FIXED_ZONE = re.compile(r"([-+])(\d\d):(\d\d)")
_ZONE_YEARS = np.array(["1700", "2200"], "M8[us]")
"""A zone's rules are looked up within these years, since dates such as 9999-12-31 overflow."""


@dataclass(frozen=True)
class Moments:
    """Times as timedelta64[us], with NaT for a missing one."""

    times: np.ndarray
    """Since 1970: in UTC, or on the cell's clock if it has no offset. A time of day counts from midnight."""
    offsets: np.ndarray | None = None
    """From UTC, and NaT for a cell that has none. None if no cell has one."""

    @classmethod
    def of(cls, cells: pa.Array) -> "Moments":
        """From Arrow's dates, times and durations, or from what `to_arrow` gave."""
        if cells.type == WITH_OFFSETS:
            return cls(*map(_microseconds, cells.flatten()))
        times, zone = _microseconds(cells), getattr(cells.type, "tz", None)
        return cls(times, zone and offsets_in(zone, times, local=False))

    def to_arrow(self) -> pa.Array:
        if self.offsets is None:
            return _arrow(self.times, pa.timestamp("us"))
        parts = [_arrow(self.times, WITH_OFFSETS[0].type), _arrow(self.offsets, WITH_OFFSETS[1].type)]
        return pa.StructArray.from_arrays(parts, fields=list(WITH_OFFSETS))

    def as_type(self, kind: pa.DataType) -> pa.Array:
        return self.to_arrow() if kind == WITH_OFFSETS else _arrow(self.times, kind)

    def to_objects(self) -> pd.Series:
        """Timestamps that each have their own offset, which no column of one pandas type can hold."""
        assert self.offsets is not None
        objects, times = np.full(len(self.times), None), pd.DatetimeIndex(self.times.view("M8[us]"), tz="UTC")
        for offset in np.unique(self.offsets[~np.isnat(self.times)]):
            rows = (self.offsets == offset) & ~np.isnat(self.times)
            objects[rows] = times[rows].tz_convert(timezone(offset.item())).astype(object)
        return pd.Series(objects, dtype=object)

    def take(self, rows: np.ndarray) -> "Moments":
        return Moments(self.times[rows], None if self.offsets is None else self.offsets[rows])

    @property
    def seconds(self) -> np.ndarray:
        return np.where(np.isnat(self.times), np.nan, self.times.view(np.int64) / 1e6)

    def local(self) -> "Moments":
        """The times that the cells' own clocks show."""
        if self.offsets is None:
            return self
        return Moments(np.where(np.isnat(self.offsets), self.times, self.times + self.offsets))

    def in_zone(self, zone: str) -> "Moments":
        """Give every cell an offset. One that had none is taken to be on the zone's clock."""
        offsets = np.full(len(self.times), NO_TIME) if self.offsets is None else self.offsets
        times, naive = self.times.copy(), np.isnat(offsets)
        times[naive] -= offsets_in(zone, times[naive], local=True)
        in_zone = offsets_in(zone, times, local=False)
        # A fixed zone does not know summer time, so a cell's own offset is better, unless that is UTC.
        if is_fixed(zone):
            return Moments(times, np.where(naive | (offsets.view(np.int64) == 0), in_zone, offsets))
        return Moments(times, in_zone)


def is_fixed(zone: str) -> bool:
    return bool(_FIXED_ZONE.fullmatch(zone))


def offsets_in(zone: str, times: np.ndarray, local: bool) -> np.ndarray:
    """The zone's offset at each time, which is on its own clock if `local` and otherwise in UTC."""
    index = pd.DatetimeIndex(times.view("M8[us]").clip(*_ZONE_YEARS))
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


def _arrow(times: np.ndarray, kind: pa.DataType) -> pa.Array:
    return pa.array(times.view(np.int64), mask=np.isnat(times)).view(kind)
