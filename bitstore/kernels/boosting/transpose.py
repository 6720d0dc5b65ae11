"""Transpose a matrix of bits, in squares of 512 by 512."""

from typing import Any

import numpy as np

from bitstore.kernels.boosting import BLOCK
from bitstore.kernels.simd import element, inlined, kernel, load, prefetch, put, store


@inlined
def _swap(one: Any, other: Any, shift: int, mask: np.uint64) -> tuple[Any, Any]:
    moved = ((one >> shift) ^ other) & mask
    return one ^ (moved << shift), other ^ moved


@inlined
def _clear_bits(shift: int) -> np.uint64:
    """The bits whose position has the bit `shift` clear: 0x5555... for 1, 0x3333... for 2, and so on."""
    return np.uint64(2**64 - 1) // np.uint64((1 << shift) + 1)


@inlined
def _three_stages(square: np.ndarray, at: int, step: int) -> None:
    """The stages of a 64 by 64 transpose that swap lines 4, 2 and 1 `step` apart, for 8 of its lines."""
    gap, far, middle, near = 8 * step, _clear_bits(4 * step), _clear_bits(2 * step), _clear_bits(step)
    a, e = _swap(load(square, at, 8), load(square, at + 4 * gap, 8), 4 * step, far)
    b, f = _swap(load(square, at + gap, 8), load(square, at + 5 * gap, 8), 4 * step, far)
    c, g = _swap(load(square, at + 2 * gap, 8), load(square, at + 6 * gap, 8), 4 * step, far)
    d, h = _swap(load(square, at + 3 * gap, 8), load(square, at + 7 * gap, 8), 4 * step, far)
    a, c = _swap(a, c, 2 * step, middle)
    b, d = _swap(b, d, 2 * step, middle)
    e, g = _swap(e, g, 2 * step, middle)
    f, h = _swap(f, h, 2 * step, middle)
    for pair in (
        _swap(a, b, step, near),
        _swap(c, d, step, near),
        _swap(e, f, step, near),
        _swap(g, h, step, near),
    ):
        store(square, at, pair[0])
        store(square, at + gap, pair[1])
        at += 2 * gap


@kernel
def transpose(source: np.ndarray, lines: np.ndarray, target: np.ndarray, square: np.ndarray) -> None:
    """Write the transpose of `source[lines]` to `target`. Both sides are multiples of 512 bits."""
    width, stride = source.shape[1], target.shape[1]
    for block in range(len(lines) // BLOCK):
        for word in range(0, width, 8):
            for line in range(BLOCK):
                at = element(lines, BLOCK * block + line) * width + word
                store(square, 8 * line, load(source, at, 8))
                prefetch(source, at + 8)
            for part in range(0, 8 * BLOCK, BLOCK):
                for line in range(8):
                    _three_stages(square, part + 8 * line, np.int64(8))
                for line in range(8):
                    _three_stages(square, part + 64 * line, np.int64(1))
            # Each word is now in order, and what is left is to transpose the words.
            for lane in range(8):
                for line in range(64):
                    at = (64 * (word + lane) + line) * stride + 8 * block
                    for part in range(8):
                        put(target, at + part, element(square, BLOCK * part + 8 * line + lane))
