"""Hashing keys, and folding each key's events into running summaries. See docs/spec/history.md.

An event or a query is a row of float64: the bits of its key, its time, its row's number, then its values.
A key's state is a row of float64 too: the fields below, then one stretch for each accumulator.
"""

import math

import numpy as np

from bitstore.kernels.draws import mix
from bitstore.kernels.simd import borrowing, element, inlined, kernel

NO_KEY = -1
KEY, TIME, ROW, VALUES = range(4)
COUNT, FIRST, LATEST, TIMES, ACCUMULATORS = range(1, 6)

# The kinds of accumulator, and their fields.
RECENT_EVENTS, RECENT_TIMES = 0, 1  # a decayed count
LAST = 2  # count, mean, time
MOMENTS = 3  # count, mean, sum of squared deviations
DECAYED = 4  # weight, mean
RING = 5  # latest period; then a count and a mean for each of the last `lag + 1` periods
PROFILE = 6  # latest period and its usual value; a weight and a mean of the departures, and of each phase

# What a column reads from a state.
FIELD, DECAYED_COUNT, ELAPSED, MEAN, DEVIATION, SUM, DECAYED_SUM, TREND, SEASON, SEASONAL = range(10)

SEASON_WEIGHT = 0.8
"""In a profile, what a season counts against the next."""
MICROSECONDS_A_DAY = 86_400e6
_LARGEST = float(np.finfo(np.float32).max)
_TEXT, _INTEGER = np.uint64(0x243F6A8885A308D3), np.uint64(0x13198A2E03707344)


@inlined
def _as_key(bits: np.uint64) -> np.int64:
    return np.int64(mix(bits) >> np.uint64(1))


@kernel
def hash_integers(integers: np.ndarray, keys: np.ndarray) -> None:
    for row in range(len(keys)):
        keys[row] = _as_key(np.uint64(integers[row]) ^ _INTEGER)


@inlined
def _integer_key(text: np.ndarray, start: int, stop: int) -> np.int64:
    """The key of the int64 that the text spells, as in -18 or 18.0 but not 018. Otherwise NO_KEY."""
    negative = text[start] == 45
    at = first = start + negative
    number = np.uint64(0)
    while at < stop and 48 <= text[at] <= 57:
        number = number * np.uint64(10) + np.uint64(text[at] - 48)
        at += 1
    digits = at - first
    if not 0 < digits <= 19 or (digits > 1 and text[first] == 48) or number >> np.uint64(63):
        return np.int64(NO_KEY)
    if at + 1 < stop and text[at] == 46:
        at += 1
        while at < stop and text[at] == 48:
            at += 1
    if at < stop:
        return np.int64(NO_KEY)
    return _as_key((np.uint64(0) - number if negative else number) ^ _INTEGER)


@borrowing
def hash_texts(offsets: np.ndarray, text: np.ndarray, any_case: bool, keys: np.ndarray) -> None:
    """Spaces around a text do not count, and a blank one has NO_KEY."""
    for row in range(len(keys)):
        start, stop = offsets[row], offsets[row + 1]
        while start < stop and text[start] <= 32:
            start += 1
        while start < stop and text[stop - 1] <= 32:
            stop -= 1
        keys[row] = NO_KEY if start == stop else _integer_key(text, start, stop)
        if keys[row] == NO_KEY and start < stop:
            bits = mix(_TEXT + np.uint64(stop - start))
            for first in range(start, stop, 8):
                word = np.uint64(0)
                for at in range(first, min(stop, first + 8)):
                    byte = element(text, at)
                    is_capital = any_case & (np.uint8(byte - 65) < 26)
                    word = (word << np.uint64(8)) | np.uint64(byte + 32 * is_capital)
                bits = mix(bits ^ word)
            keys[row] = _as_key(bits)


@kernel
def combine_keys(keys: np.ndarray, more: np.ndarray) -> None:
    for row in range(len(keys)):
        missing = keys[row] == NO_KEY or more[row] == NO_KEY
        keys[row] = NO_KEY if missing else _as_key(mix(np.uint64(keys[row])) + np.uint64(more[row]))


@kernel
def order_by(groups: np.ndarray, bounds: np.ndarray, order: np.ndarray) -> None:
    """A stable counting sort that leaves out negative groups. `bounds` starts as zeros."""
    for group in groups:
        if 0 <= group < len(bounds) - 2:
            bounds[group + 2] += 1
    for group in range(2, len(bounds)):
        bounds[group] += bounds[group - 1]
    for row in range(len(groups)):
        if groups[row] >= 0:
            order[bounds[groups[row] + 1]] = row
            bounds[groups[row] + 1] += 1


@borrowing
def spread(pieces: np.ndarray, sources: np.ndarray, columns: np.ndarray, start: int) -> None:
    """Copy the rows at `sources`, less their first word, into the columns of a matrix from `start` on.

    A negative source gives NaN. A few cached rows go at a time.
    """
    width = pieces.shape[1]
    for first in range(0, len(sources), 64):
        rows = sources[first : first + 64]
        for column in range(len(columns)):
            out = columns[column, start + first :]
            for row in range(len(rows)):
                out[row] = element(pieces, rows[row] * width + column + 1) if rows[row] >= 0 else np.nan


@inlined
def period_of(time: float, width: float) -> int:
    """The number of the period that holds a time. A negative width counts calendar months."""
    if width > 0:
        return int(min(max(np.floor(time / width), -4e15), 4e15))
    # Hinnant's civil_from_days, with years that start in March.
    days = int(np.floor(time / MICROSECONDS_A_DAY)) + 719_468
    era, day = days // 146_097, days % 146_097
    year = (day - day // 1460 + day // 36_524 - day // 146_096) // 365
    month = (5 * (day - (365 * year + year // 4 - year // 100)) + 2) // 153
    return (12 * (400 * era + year) + month + 2) // int(-width)


@kernel
def periods_of(times: np.ndarray, width: float, periods: np.ndarray) -> None:
    for row in range(len(times)):
        periods[row] = period_of(times[row], width)


@inlined
def _set_decays(elapsed: float, scales: np.ndarray, decays: np.ndarray) -> None:
    """`decays` ends with the time that they were last made for, which regular series keep repeating."""
    if elapsed != decays[-1]:
        decays[-1] = elapsed
        for scale in range(len(decays) - 1):
            decays[scale] = math.exp(-math.log(2) * elapsed / scales[scale])


@inlined
def _average(states: np.ndarray, slot: int, at: int, value: float) -> None:
    """Add a value to a weight and a mean."""
    states[slot, at] += 1
    states[slot, at + 1] += (value - states[slot, at + 1]) / states[slot, at]


@inlined
def _fade(states: np.ndarray, slot: int, at: int, decay: float) -> None:
    if states[slot, at] > 0:  # Only the weight of no value at all is 0.
        states[slot, at] = max(states[slot, at] * decay, 1e-200)


@inlined
def _mean(states: np.ndarray, slot: int, at: int) -> float:
    return states[slot, at + 1] if states[slot, at] > 0 else np.nan


@inlined
def _fold(
    states: np.ndarray,
    slot: int,
    events: np.ndarray,
    event: int,
    accumulators: np.ndarray,
    scales: np.ndarray,
    decays: np.ndarray,
) -> None:
    time = events[event, TIME]
    is_new_time = states[slot, COUNT] == 0 or time > states[slot, LATEST]
    if states[slot, COUNT] == 0:
        states[slot, FIRST] = states[slot, LATEST] = time
    _set_decays(time - states[slot, LATEST], scales, decays)
    states[slot, COUNT] += 1
    states[slot, TIMES] += is_new_time
    states[slot, LATEST] = time
    for each in range(len(accumulators)):
        kind, at, decay = accumulators[each, 0], accumulators[each, 1], decays[accumulators[each, 3]]
        if kind <= RECENT_TIMES:
            states[slot, at] = states[slot, at] * decay + (kind == RECENT_EVENTS or is_new_time)
            continue
        if kind == DECAYED:
            _fade(states, slot, at, decay)
        elif kind == PROFILE:
            _fade(states, slot, at + 2, decay)
        value = events[event, accumulators[each, 2]]
        if np.isnan(value):
            continue
        if kind == LAST and time != states[slot, at + 2]:
            states[slot, at], states[slot, at + 1], states[slot, at + 2] = 0, 0, time
        elif kind == MOMENTS:
            count = states[slot, at]
            states[slot, at + 2] += (value - states[slot, at + 1]) ** 2 * count / (count + 1) if count else 0
        elif kind >= RING:
            lag, period = accumulators[each, 5], period_of(time, scales[accumulators[each, 4]])
            latest, states[slot, at] = int(states[slot, at]), period
            if kind == RING:
                for begun in range(max(latest + 1, period - lag), period + 1):
                    place = at + 1 + 2 * (begun % (lag + 1))
                    states[slot, place] = states[slot, place + 1] = 0
                at += 1 + 2 * (period % (lag + 1))
            else:
                phase = at + 4 + 2 * (period % lag)
                if period > latest:
                    states[slot, at + 1] = _mean(states, slot, phase)
                    states[slot, phase] *= SEASON_WEIGHT
                if not np.isnan(states[slot, at + 1]):
                    _average(states, slot, at + 2, value - states[slot, at + 1])
                at = phase
        _average(states, slot, at, value)


@inlined
def _read(
    states: np.ndarray,
    slot: int,
    time: float,
    columns: np.ndarray,
    column: int,
    scales: np.ndarray,
    decays: np.ndarray,
) -> float:
    how, at, other, scale = columns[column, 0], columns[column, 1], columns[column, 2], columns[column, 3]
    if how == MEAN:
        return _mean(states, slot, at)
    if how == FIELD:
        return states[slot, at]
    if how == DECAYED_COUNT:
        return states[slot, at] * decays[scale]
    if how == DECAYED_SUM:
        return states[slot, at] * states[slot, at + 1] * decays[scale]
    if how == SUM:
        return states[slot, at] * states[slot, at + 1]
    if how == ELAPSED:
        return (time - states[slot, at]) / scales[scale] if states[slot, COUNT] > 0 else np.nan
    if how == DEVIATION:
        return math.sqrt(states[slot, at + 2] / states[slot, at]) if states[slot, at] > 1 else np.nan
    if how == TREND:
        return _mean(states, slot, at) - _mean(states, slot, other)
    lag, period = other, period_of(time, scales[scale])
    if how == SEASON:
        is_held = period - lag <= states[slot, at]
        return _mean(states, slot, at + 1 + 2 * ((period - lag) % (lag + 1))) if is_held else np.nan
    return _mean(states, slot, at + 4 + 2 * (period % lag)) + _mean(states, slot, at + 2)


@borrowing
def scan(
    states: np.ndarray,
    events: np.ndarray,
    event_slots: np.ndarray,
    event_order: np.ndarray,
    queries: np.ndarray,
    query_slots: np.ndarray,
    query_order: np.ndarray,
    gap: float,
    accumulators: np.ndarray,
    columns: np.ndarray,
    scales: np.ndarray,
    decays: np.ndarray,
    out: np.ndarray,
) -> int:
    """Fold all the events in their order, and answer each query before any event that it may not see.

    Both orders ascend in time. `out` gets each query's columns after its first. Returns how many queries
    saw no event.
    """
    folded = unmatched = 0
    decays[-1] = np.nan
    for step in range(len(query_order) + 1):
        query = query_order[step] if step < len(query_order) else -1
        cutoff = queries[query, TIME] - gap if query >= 0 else np.inf
        while folded < len(event_order) and events[event_order[folded], TIME] < cutoff:
            event = np.uint32(event_order[folded])
            _fold(states, np.uint32(event_slots[event]), events, event, accumulators, scales, decays)
            folded += 1
        if query < 0:
            break
        slot, time = np.uint32(query_slots[query]), queries[query, TIME]
        unmatched += states[slot, COUNT] == 0
        _set_decays(time - states[slot, LATEST] if states[slot, COUNT] > 0 else 0.0, scales, decays)
        for column in range(len(columns)):
            value = _read(states, slot, time, columns, column, scales, decays)
            if columns[column, 4] > 0:
                value = queries[query, columns[column, 4]] - value
            out[query, column + 1] = value if abs(value) <= _LARGEST else np.nan
    return unmatched
