"""The distinct values of many columns at once, for ragged arrays of float64 bit patterns."""

import numpy as np

from bitstore.kernels.draws import mix
from bitstore.kernels.simd import kernel


@kernel
def union(
    offsets: np.ndarray, values: np.ndarray, new_offsets: np.ndarray, new_values: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's old and new values without repeats, as offsets and values.

    A column that already has `most` values takes no new one whose hash is above all of theirs.
    """
    merged_offsets = np.zeros(len(offsets), np.int64)
    merged = np.empty(len(values) + len(new_values), np.uint64)
    size = 0
    for column in range(len(offsets) - 1):
        old = values[offsets[column] : offsets[column + 1]]
        new = new_values[new_offsets[column] : new_offsets[column + 1]]
        capacity = 2
        while capacity < 2 * (len(old) + len(new)):
            capacity *= 2
        slots = np.zeros(capacity, np.int32)  # a place in this column's part of `merged`, from 1
        start, highest, limit = size, np.uint64(0), ~np.uint64(0)
        for i in range(len(old) + len(new)):
            value = old[i] if i < len(old) else new[i - len(old)]
            hashed = mix(value)
            if i == len(old) and i >= most:
                limit = highest
            if hashed > limit:
                continue
            highest = max(highest, hashed)
            slot = np.int64(hashed & np.uint64(capacity - 1))
            while slots[slot] and merged[start + slots[slot] - 1] != value:
                slot = (slot + 1) & (capacity - 1)
            if not slots[slot]:
                merged[size] = value
                size += 1
                slots[slot] = size - start
        merged_offsets[column + 1] = size
    return merged_offsets, merged[:size].copy()
