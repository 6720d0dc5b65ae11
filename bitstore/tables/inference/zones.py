"""The time zone behind a column whose times were written with offsets, such as +01:00 and +02:00."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.tables.cells.moments import Moments, offsets_in

_DAY, _MINUTE = np.timedelta64(1, "D"), np.timedelta64(1, "m")
_MINUTES = 2**14
"""More than there are between the least and the greatest offset that can be written."""
_ZONES = (
    "America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles", "America/Anchorage",
    "America/Halifax", "America/St_Johns", "America/Mexico_City", "America/Mazatlan", "America/Santiago",
    "America/Sao_Paulo", "America/Asuncion", "America/Montevideo", "America/Argentina/Buenos_Aires",
    "America/Caracas", "America/Nuuk", "America/Havana", "Atlantic/Azores", "Europe/London", "Europe/Berlin",
    "Europe/Helsinki", "Europe/Istanbul", "Europe/Moscow", "Europe/Minsk", "Africa/Cairo",
    "Africa/Casablanca", "Asia/Jerusalem", "Asia/Beirut", "Asia/Amman", "Asia/Damascus", "Asia/Tehran",
    "Asia/Baku", "Asia/Almaty", "Asia/Yekaterinburg", "Asia/Novosibirsk", "Asia/Vladivostok",
    "Australia/Sydney", "Australia/Adelaide", "Pacific/Auckland", "Pacific/Fiji",
)  # fmt: skip
"""A zone for each set of rules by which clocks are changed. A list gives the same answer on every system."""


class Offsets:
    """The offsets from UTC that a column has on each day."""

    def __init__(self) -> None:
        self._pairs = np.empty(0, np.int64)

    def add(self, moments: Moments) -> None:
        if moments.offsets is not None:
            zoned = ~np.isnat(moments.offsets) & ~np.isnat(moments.times)
            days, minutes = moments.times[zoned] // _DAY, moments.offsets[zoned] // _MINUTE
            self._pairs = np.union1d(
                self._pairs, pc.unique(pa.array(days * _MINUTES + minutes + _MINUTES // 2))
            )

    @property
    def minutes(self) -> list[int]:
        """The different offsets, in ascending order."""
        return (np.unique(self._pairs % _MINUTES) - _MINUTES // 2).tolist()

    def zone(self) -> str | None:
        """The zone that gives these offsets. If the rows are from several, a fixed one among them."""
        if not (minutes := self.minutes):
            return None
        if minutes == [0]:
            return "UTC"
        if len(minutes) == 2 and minutes[1] - minutes[0] <= 60 and (zone := self._zone_with_summer_time()):
            return zone
        least = 0 if 0 in minutes else minutes[0]
        hours, rest = divmod(min(abs(least), 24 * 60 - 1), 60)
        return f"{'-' if least < 0 else '+'}{hours:02}:{rest:02}"

    def _zone_with_summer_time(self) -> str | None:
        days, minutes = np.divmod(self._pairs, _MINUTES)
        starts, offsets = (days * _DAY).astype("m8[us]"), (minutes - _MINUTES // 2) * _MINUTE

        def fits(zone: str) -> bool:
            """On the day of a change, the offsets of both its ends count."""
            first, last = (offsets_in(zone, times, local=False) for times in (starts, starts + _DAY))
            return bool(((first == offsets) | (last == offsets)).all())

        return next(filter(fits, _ZONES), None)
