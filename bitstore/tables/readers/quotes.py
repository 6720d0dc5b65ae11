"""Where the quoted cells of delimited text lie, found on bit masks that hold 64 characters in a word."""

import numpy as np


def row_starts(data: bytes, separator: str) -> np.ndarray | slice | None:
    """Which lines start a row; None unless quotes only surround whole cells, or are doubled inside them."""
    codes = np.frombuffer(data, np.uint8)
    quotes, line_ends = _mask(codes == ord('"')), _mask(codes == ord("\n"))
    quoted = _running_parity(quotes)
    bare = _mask(codes != ord(separator)) & ~(quotes | line_ends | quoted)
    if quoted[-1] >> 63 or _precedes(bare, quotes) or _precedes(quotes, bare):
        return None
    if not (line_ends & quoted).any():
        return slice(None)
    is_quoted = np.unpackbits(quoted.view(np.uint8), count=len(codes) - 1, bitorder="little")
    return np.append(True, is_quoted[codes[:-1] == ord("\n")] == 0)


def _mask(flags: np.ndarray) -> np.ndarray:
    packed = np.packbits(flags, bitorder="little")
    return np.append(packed, np.zeros(-len(packed) % 8, np.uint8)).view("<u8")


def _running_parity(mask: np.ndarray) -> np.ndarray:
    """The bits up to which an odd number are set: from an opening quote to just before its closing one."""
    for shift in (1, 2, 4, 8, 16, 32):
        mask = mask ^ (mask << shift)
    mask[1:] ^= -np.bitwise_xor.accumulate(mask[:-1] >> 63)
    return mask


def _precedes(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether some bit of the first mask stands right before one of the second."""
    return bool((first << 1 & second).any() or (first[:-1] >> 63 & second[1:]).any())
