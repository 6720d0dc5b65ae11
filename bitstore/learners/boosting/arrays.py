"""Arrays in the shapes that the boosting kernels take."""

import numpy as np

from bitstore.kernels.simd import aligned_zeros
from bitstore.kernels.trees import CLASS_LANES


def rounded_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def padded_width(n_outputs: int) -> int:
    return 1 if n_outputs == 1 else rounded_up(n_outputs, CLASS_LANES)


def kernel_input(array: np.ndarray) -> np.ndarray:
    """The array, or a copy that is contiguous and writable. Numba would compile again for other kinds."""
    return array if array.flags.carray else array.copy()


def mask_space(n_leaves: int) -> np.ndarray:
    """The scratch space that routing a tree takes."""
    return aligned_zeros(8 * (16 + 2 * n_leaves), np.uint64)
