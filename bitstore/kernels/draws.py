"""Counter-based random numbers, and samples of distinct values by their hashes.

A draw is a function of its key and counter, made of integer and exactly rounded operations alone. So any
node can be made without the others, and is the same on every platform. These functions are part of the
stored format: see docs/spec/layer.md.
"""

from typing import Any

import numpy as np

from bitstore.kernels.simd import convert, inlined, kernel, read_only

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@kernel
def mix(x: Any) -> Any:
    """The SplitMix64 finaliser, a bijection on uint64."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@inlined
def draw(key: np.uint64, counter: int) -> np.uint64:
    return mix(key + (np.uint64(counter) + np.uint64(1)) * _GOLDEN)


def draws(keys: Any, counters: Any) -> np.ndarray:
    """`draw` in NumPy, for arrays of keys or of counters."""
    steps = np.atleast_1d(counters).astype(np.uint64) + np.uint64(1)
    return mix.py_func(np.asarray(keys, np.uint64) + steps * _GOLDEN)


def node_keys(seed: int, nodes: np.ndarray) -> np.ndarray:
    return draws(draws(seed, 0), nodes)


@inlined
def below(bits: np.uint64, limit: int) -> np.int64:
    return np.int64(bits % np.uint64(limit))


@inlined
def normal(bits: np.uint64) -> np.float32:
    """The sum of four uniforms, scaled to mean 0 and variance 1, and never 0."""
    added = np.int64(0)
    for shift in (0, 16, 32, 48):
        added += np.int64((bits >> np.uint64(shift)) & np.uint64(0xFFFF))
    return np.float32(added - 131069.5) * np.float32(1 / 37837)


@inlined
def scramble(items: Any, low: Any, high: Any) -> Any:
    """Lanes of 32 random bits for `items` under a key of two halves. Cheap enough for every cell."""
    x = (items ^ low) * 0x9E3779B1
    x = ((x ^ (x >> 15)) + high) * 0x85EBCA6B
    x = (x ^ (x >> 13)) * 0xC2B2AE35
    return x ^ (x >> 16)


@inlined
def normal_lanes(bits: Any) -> Any:
    """The sum of three uniforms, scaled to mean 0 and variance 1."""
    added = convert((bits >> 21) + ((bits >> 10) & 0x7FF) + ((bits & 0x3FF) << 1), np.int32)
    return convert(added - 3070, np.float32) * np.float32(1 / 1024)


@inlined
def uniform_lanes(bits: Any) -> Any:
    """Uniform in [-1, 1)."""
    return convert(convert(bits, np.int32) >> 8, np.float32) * np.float32(2.0**-23)


# The distinct values of many columns at once, for ragged arrays of float64 bit patterns.

_SIGN = np.uint64(1 << 63)
_INFINITY, _NAN = np.array([np.inf, np.nan]).view(np.uint64)


def union(
    offsets: np.ndarray, values: np.ndarray, new_offsets: np.ndarray, new_values: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's old and new values without repeats, as offsets and values. -0 is 0, and NaNs are equal.

    A column that already has `most` values takes no new one whose hash is above all of theirs.
    """
    ends, merged = np.zeros(len(offsets), np.int64), np.empty(len(values) + len(new_values), np.uint64)
    longest = int((np.diff(offsets) + np.diff(new_offsets)).max(initial=1))
    slots = np.zeros(2 << longest.bit_length(), np.int32)
    old = read_only(offsets, np.int64), read_only(values, np.uint64)
    new = read_only(new_offsets, np.int64), read_only(new_values, np.uint64)
    _union(*old, *new, most, slots, ends, merged)
    return ends, merged[: ends[-1]]


@kernel
def _union(
    offsets: np.ndarray,
    values: np.ndarray,
    new_offsets: np.ndarray,
    new_values: np.ndarray,
    most: int,
    slots: np.ndarray,
    ends: np.ndarray,
    merged: np.ndarray,
) -> None:
    """It allocates nothing, which makes it several times quicker to compile.

    `slots` is a hash table of places in `merged`, from 1. One that points into an earlier column is free.
    """
    size, mask = 0, len(slots) - 1
    for column in range(len(offsets) - 1):
        old, new, start = offsets[column], new_offsets[column], size
        n_old = offsets[column + 1] - old
        highest, limit = np.uint64(0), ~np.uint64(0)
        for i in range(n_old + new_offsets[column + 1] - new):
            value = values[old + i] if i < n_old else new_values[new + i - n_old]
            if value == _SIGN:
                value = np.uint64(0)
            elif value & ~_SIGN > _INFINITY:
                value = _NAN
            hashed = mix(value)
            if i == n_old and i >= most:
                limit = highest
            if hashed > limit:
                continue
            highest = hashed if hashed > highest else highest
            slot = np.int64(hashed) & mask
            while slots[slot] > start and merged[slots[slot] - 1] != value:
                slot = (slot + 1) & mask
            if slots[slot] <= start:
                merged[size] = value
                size += 1
                slots[slot] = size
        ends[column + 1] = size
