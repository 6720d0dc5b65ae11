"""The distinct values of many columns at once, for ragged arrays of float64 bit patterns."""

import numpy as np

from bitstore.kernels.draws import mix
from bitstore.kernels.simd import kernel, read_only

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
