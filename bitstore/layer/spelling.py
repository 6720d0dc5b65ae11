"""Names, numbers and times as a rule prints them."""

import keyword
import math

import numpy as np

DAY = 86_400


def spell_name(name: str) -> str:
    """A name that is not an identifier stands in backticks."""
    is_plain = name.isidentifier() and not keyword.iskeyword(name) and name != "days"
    return name if is_plain else f"`{name.replace('`', '``')}`"


def spell_number(value: float, tolerance: float) -> str:
    """The number with the fewest digits within the tolerance."""
    candidates = (0.0, *(float(f"{value:.{digits}g}") for digits in range(1, 18)))
    roundest = next((number for number in candidates if abs(number - value) <= tolerance), value)
    return repr(roundest).removesuffix(".0")


def spell_time(seconds: float, tolerance: float, is_clock: bool, zoned: bool = False) -> str:
    """The roundest moment, or time of day, within the tolerance, in quotes. A `zoned` one is in UTC."""
    if math.isinf(seconds):
        return repr(seconds)
    units = {"D": DAY, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6}
    near = (unit for unit, size in units.items() if abs(round(seconds / size) * size - seconds) <= tolerance)
    unit = next(near, "us")
    text = str(np.datetime64(round(seconds / units[unit]), unit))  # type: ignore[call-overload]
    if zoned:
        return repr(f"{text[:10]} {text[11:] or '00:00'}Z")
    return repr((text[11:] or "00:00") if is_clock and 0 <= seconds < DAY else text.replace("T", " "))
