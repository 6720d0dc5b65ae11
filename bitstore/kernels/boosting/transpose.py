"""Transpose a matrix of bits, in squares of 512 by 512."""

import numpy as np

from bitstore.kernels.boosting import BLOCK
from bitstore.kernels.simd import element, inlined, kernel, load, prefetch, put, store


@inlined
def _swap(one, other, shift, mask):  # type: ignore[no-untyped-def]
    moved = ((one >> shift) ^ other) & mask
    return one ^ (moved << shift), other ^ moved


@inlined
def _three_stages(square: np.ndarray, at: int, step: int, masks: np.ndarray) -> None:
    """The stages of a 64 by 64 transpose that swap lines 4, 2 and 1 `step` apart, for 8 of its lines."""
    gap, far, middle, near = (
        8 * step,
        element(masks, 4 * step),
        element(masks, 2 * step),
        element(masks, step),
    )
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


# For each shift, the bits whose position has that bit clear.
_MASKS = np.array([sum(1 << at for at in range(64) if not at & shift) for shift in range(33)], np.uint64)


@kernel
def transpose(
    source: np.ndarray, lines: np.ndarray, target: np.ndarray, first: int, square: np.ndarray
) -> None:
    """Write the transpose of `source[lines]` to `target[:, first:]`. Both sides are multiples of 512 bits."""
    width, stride = source.shape[1], target.shape[1]
    for block in range(len(lines) // BLOCK):
        for word in range(0, width, 8):
            for line in range(BLOCK):
                at = element(lines, BLOCK * block + line) * width + word
                store(square, 8 * line, load(source, at, 8))
                prefetch(source, at + 8)
            for part in range(0, 8 * BLOCK, BLOCK):
                for line in range(8):
                    _three_stages(square, part + 8 * line, 8, _MASKS)
                for line in range(8):
                    _three_stages(square, part + 64 * line, 1, _MASKS)
            # Each word is now in order, and what is left is to transpose the words.
            for lane in range(8):
                for line in range(64):
                    at = (64 * (word + lane) + line) * stride + first + 8 * block
                    for part in range(8):
                        put(target, at + part, element(square, BLOCK * part + 8 * line + lane))
