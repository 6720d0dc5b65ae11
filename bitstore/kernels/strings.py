"""Finding and hashing the strings in a buffer, without a Python object for each."""

import numpy as np

from bitstore.kernels.draws import mix
from bitstore.kernels.simd import kernel


@kernel
def item_offsets(encoded: np.ndarray, offsets: np.ndarray) -> None:
    """Where each item of Zarr's `vlen-utf8` starts, after 4 bytes of their count. An item is 4 bytes of
    length, then text.

    No offset lies past the buffer, whatever lengths it claims.
    """
    offset, size = 4, len(encoded)
    for item in range(len(offsets)):
        offsets[item] = offset
        if offset + 4 <= size:
            length = np.int64(0)
            for byte in range(4):
                length |= np.int64(encoded[offset + byte]) << (8 * byte)
            offset = min(size, offset + 4 + int(length))


@kernel
def hash_strings(offsets: np.ndarray, data: np.ndarray, hashes: np.ndarray) -> None:
    """FNV-1a of each string's bytes, mixed so that the high bits are uniform. Stores depend on these."""
    for item in range(len(hashes)):
        state = np.uint64(0xCBF29CE484222325)
        for at in range(offsets[item], offsets[item + 1]):
            state = (state ^ np.uint64(data[at])) * np.uint64(0x100000001B3)
        hashes[item] = mix(state)
