"""Transpose a matrix of bits, in squares of 512 by 512."""

from typing import Any

import numpy as np

from bitstore.kernels.simd import (
    aligned_zeros,
    element,
    inlined,
    kernel,
    load,
    prefetch,
    put,
    read_only,
    store,
)

SIDE = 512


def transposed(words: np.ndarray) -> np.ndarray:
    """The packed transpose: a row for each of the 64 nodes of every word, and a bit for each row."""
    columns = np.ascontiguousarray(padded_transpose(words)[: 64 * words.shape[1], : -(-len(words) // 64)])
    columns[:, -1:] &= np.uint64(2**64 - 1 >> -len(words) % 64)
    return columns


def padded_transpose(words: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """The transpose of `words[rows]`, padded to whole squares with nodes of zeros and the last row's bits."""
    if words.shape[1] % 8:
        words = np.pad(words, ((0, 0), (0, -words.shape[1] % 8)))
    rows = np.arange(len(words)) if rows is None else rows
    lines = np.empty(len(rows) + -len(rows) % SIDE, np.int32)
    lines[: len(rows)], lines[len(rows) :] = rows, rows[-1] if len(rows) else 0
    columns = aligned_zeros((64 * words.shape[1], len(lines) // 64), np.uint64)
    transpose_into(words, lines, columns)
    return columns


def transpose_into(source: np.ndarray, lines: np.ndarray, target: np.ndarray) -> None:
    """Write the transpose of `source[lines]` to `target`. Both sides are multiples of 512 bits."""
    _transpose(read_only(source, np.uint64), lines, target, aligned_zeros(8 * SIDE, np.uint64))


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
def _transpose(source: np.ndarray, lines: np.ndarray, target: np.ndarray, square: np.ndarray) -> None:
    width, stride = source.shape[1], target.shape[1]
    # LLVM would unroll loops over a constant, which takes long to compile and gains nothing here.
    side = len(square) // 8
    for block in range(len(lines) // SIDE):
        for word in range(0, width, 8):
            for line in range(side):
                at = element(lines, SIDE * block + line) * width + word
                store(square, 8 * line, load(source, at, 8))
                prefetch(source, at + 8)
            for line in range(side // 8):
                _three_stages(square, SIDE * (line >> 3) + 8 * (line & 7), np.int64(8))
            for line in range(side // 8):
                _three_stages(square, 64 * line, np.int64(1))
            # Each word is now in order, and what is left is to transpose the words.
            for line in range(side):
                at, first = (64 * word + line) * stride + 8 * block, 8 * (line & 63) + (line >> 6)
                for part in range(8):
                    put(target, at + part, element(square, SIDE * part + first))
