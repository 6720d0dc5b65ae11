"""A new packed matrix from chosen nodes of another."""

import numpy as np

from bitstore.kernels.simd import element, inlined, kernel, popcount, put, read_only
from bitstore.kernels.transpose import transposed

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
