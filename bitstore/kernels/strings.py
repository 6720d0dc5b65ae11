"""Finding the strings in one of Zarr's `vlen-utf8` buffers, without a Python object for each."""

import numpy as np

from bitstore.kernels.simd import kernel


@kernel
def item_offsets(encoded: np.ndarray, offsets: np.ndarray) -> None:
    """Where each item starts, after the 4 bytes of their count. An item is 4 bytes of length, then text.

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
