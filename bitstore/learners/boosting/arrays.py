"""Arrays in the shapes that the boosting kernels take."""

import math
from typing import Any

import numpy as np

from bitstore.kernels.boosting import BLOCK, CLASS_LANES
from bitstore.kernels.boosting.transpose import transpose


def rounded_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def padded_width(n_outputs: int) -> int:
    return 1 if n_outputs == 1 else rounded_up(n_outputs, CLASS_LANES)


def aligned_zeros(shape: int | tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = (shape if isinstance(shape, int) else math.prod(shape)) * np.dtype(dtype).itemsize
    buffer = np.zeros(size + 64, np.uint8)
    skip = -buffer.ctypes.data % 64
    return buffer[skip : skip + size].view(dtype).reshape(shape)


def kernel_input(array: np.ndarray) -> np.ndarray:
    """The array, or a copy that is contiguous and writable. Numba would compile again for other kinds."""
    return array if array.flags.carray else array.copy()


def mask_space(n_leaves: int) -> np.ndarray:
    """The scratch space that routing a tree takes."""
    return aligned_zeros(8 * (16 + 2 * n_leaves), np.uint64)


def transposed(words: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """The columns of `words[rows]`, padded with nodes of zeros and with copies of the last row."""
    if words.shape[1] % 8:
        words = np.pad(words, ((0, 0), (0, -words.shape[1] % 8)))
    rows = np.arange(len(words)) if rows is None else rows
    lines = np.full(rounded_up(len(rows), BLOCK), rows[-1], np.int32)
    lines[: len(rows)] = rows
    columns = aligned_zeros((64 * words.shape[1], len(lines) // 64), np.uint64)
    transpose(kernel_input(words), lines, columns, aligned_zeros(8 * BLOCK, np.uint64))
    return columns
