"""Rearranging a packed matrix of bits: transposing it, and picking or placing its nodes."""

from typing import Any

import numpy as np

from bitstore.kernels.simd import (
    aligned_zeros,
    element,
    inlined,
    interleave,
    kernel,
    load,
    popcount,
    prefetch,
    put,
    read_only,
    store,
)

# Transpose a matrix of bits, in squares of 512 by 512.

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
    transpose_into(words, lines, columns, aligned_zeros(8 * SIDE, np.uint64))
    return columns


def transpose_into(source: np.ndarray, lines: np.ndarray, target: np.ndarray, square: np.ndarray) -> None:
    """Write the transpose of `source[lines]` to `target`. Both sides are multiples of 512 bits.

    `square` is scratch space of 512 by 512 bits.
    """
    _transpose(read_only(source, np.uint64), lines, target, square)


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


@inlined
def _interleave_four(square: np.ndarray, at: int) -> tuple[Any, Any, Any, Any]:
    """The words of four lines that are 128 apart, in turn."""
    a, b = interleave(load(square, at, 8), load(square, at + 4 * SIDE, 8))
    c, d = interleave(load(square, at + 2 * SIDE, 8), load(square, at + 6 * SIDE, 8))
    return interleave(a, c) + interleave(b, d)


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
            for line in range(side // 8):
                even, odd = _interleave_four(square, 8 * line), _interleave_four(square, 8 * line + SIDE)
                at = (64 * word + line) * stride + 8 * block
                for part in range(4):
                    low, high = interleave(even[part], odd[part])
                    store(target, at + 128 * part * stride, low)
                    store(target, at + (128 * part + 64) * stride, high)


# A new packed matrix from chosen nodes of another.

FEW_ROWS = 8
BAND = 1024  # rows whose transpose stays in the cache


def is_ascending(nodes: np.ndarray) -> bool:
    return bool((nodes[1:] > nodes[:-1]).all())


def pick(words: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """The packed matrix whose bit i is the bit `nodes[i]` of `words`. Nodes may repeat, in any order."""
    if len(nodes) and not 0 <= nodes.min() <= nodes.max() < 64 * words.shape[1]:
        raise ValueError(f"A node is out of range for {words.shape[1]:,} words.")
    picked = np.zeros((len(words), -(-len(nodes) // 64)), np.uint64)
    if len(words) <= FEW_ROWS:
        bits = np.unpackbits(np.ascontiguousarray(words).view(np.uint8), axis=1, bitorder="little")
        packed = np.packbits(bits.take(nodes, axis=1), axis=1, bitorder="little")
        picked.view(np.uint8)[:, : packed.shape[1]] = packed
    elif is_ascending(nodes):
        add_ascending(words, nodes, picked, 0)
    else:  # after a transpose, a node is a row
        for top in range(0, len(words), BAND):
            band = words[top : top + BAND]
            picked[top : top + BAND] = transposed(transposed(band)[nodes])[: len(band)]
    return picked


def add_ascending(words: np.ndarray, nodes: np.ndarray, picked: np.ndarray, first: int) -> None:
    """Write the bits of ascending `nodes` into `picked` from bit `first` on, where it must hold zeros."""
    if len(picked) != len(words) or not 0 <= first <= 64 * picked.shape[1] - len(nodes):
        raise ValueError(f"{len(nodes):,} nodes do not fit words of shape {picked.shape}.")
    chosen = np.zeros(64 * words.shape[1], bool)
    chosen[nodes] = True
    masks = np.packbits(chosen, bitorder="little").view(np.uint64)
    _compress(read_only(words, np.uint64), masks, picked, first, np.empty((7, len(masks)), np.uint64))


@inlined
def _find_moves(masks: np.ndarray, moves: np.ndarray) -> None:
    """For each step, the bits that move right by 1, 2, 4, ... 32 places to close the gaps in each mask.

    This is the `compress` of Warren's Hacker's Delight, which needs no special instruction.
    """
    for w in range(len(masks)):
        mask = element(masks, w)
        gaps = ~mask << np.uint64(1)
        for step in range(6):
            odd = gaps
            for power in range(6):
                odd ^= odd << np.uint64(1 << power)
            put(moves, step * len(masks) + w, odd & mask)
            mask, gaps = (mask & ~odd) | ((odd & mask) >> np.uint64(1 << step)), gaps & ~odd


@kernel
def _compress(words: np.ndarray, masks: np.ndarray, picked: np.ndarray, first: int, work: np.ndarray) -> None:
    """`work` has a row for the moves of each step, and a last one for words with their gaps closed."""
    n_words, one = words.shape[1], np.uint64(1)
    _find_moves(masks, work)
    for row in range(len(words)):
        for w in range(n_words):
            bits = element(words, row * n_words + w) & element(masks, w)
            for step in range(6):
                moving = bits & element(work, step * n_words + w)
                bits = (bits ^ moving) | (moving >> np.uint64(1 << step))
            put(work, 6 * n_words + w, bits)
        at, filled, pending = np.uint64(first // 64), np.uint64(first % 64), np.uint64(0)
        for w in range(n_words):
            bits = element(work, 6 * n_words + w)
            pending |= bits << filled
            total = filled + popcount(element(masks, w))
            if total >= 64:
                picked[row, at] |= pending
                at, pending = at + one, bits >> one >> (np.uint64(63) - filled)
            filled = total & np.uint64(63)
        if pending:
            picked[row, at] |= pending


# Moving bits from one packed matrix to their places in another, a run of neighbours at a time.


def find_runs(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The (source, target, length) runs that move these bits. No run crosses a word on either side."""
    starts = (sources % 64 == 0) | (targets % 64 == 0)
    starts[1:] |= (np.diff(sources) != 1) | (np.diff(targets) != 1)
    starts[:1] = True
    firsts = np.flatnonzero(starts)
    lengths = np.diff(firsts, append=len(sources))
    return np.column_stack([sources[firsts], targets[firsts], lengths]).astype(np.uint64)


@kernel
def place_bits(source: np.ndarray, runs: np.ndarray, target: np.ndarray) -> None:
    """Set the bits of `target` that are set in `source`, in every row."""
    size = np.uint64(64)
    for row in range(len(source)):
        for run in range(len(runs)):
            start, place, length = runs[run, 0], runs[run, 1], runs[run, 2]
            bits = (source[row, start // size] >> (start % size)) & (~np.uint64(0) >> (size - length))
            target[row, place // size] |= bits << (place % size)
