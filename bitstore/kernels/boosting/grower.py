"""Grow one tree, leaf by leaf, from the lists of `histogram`."""

import numpy as np

from bitstore.kernels.boosting import BLOCK
from bitstore.kernels.boosting.histogram import count
from bitstore.kernels.simd import (
    append,
    convert,
    element,
    gather,
    inlined,
    kernel,
    lane_numbers,
    largest,
    load,
    put,
    reinterpret,
    splat,
    store,
    where,
)

# What is known of a leaf. The first three come twice: for the gradients' list, and then for the hessians'.
START, STOP, SUM, BEST, DEPTH, LINK, LEAF_FIELDS = 0, 2, 4, 6, 7, 8, 9


@inlined
def _best_split(histograms: np.ndarray, at: int, gradient: int, hessian: int, l2: float, least: float) -> int:
    """The highest gain's float32 bits, with its node in the last 9, so that one maximum finds both."""
    all_g, all_h = splat(np.float32(gradient), 16), splat(np.float32(hessian), 16)
    unsplit = all_g * all_g / (all_h + l2)
    best = splat(np.int32(0), 16)
    for node in range(0, BLOCK, 16):
        g = convert(load(histograms, at + node, 16), np.float32)
        h = convert(load(histograms, at + BLOCK + node, 16), np.float32)
        other_g, other_h = all_g - g, all_h - h
        gain = (g * g * (other_h + l2) + other_g * other_g * (h + l2)) / ((h + l2) * (other_h + l2)) - unsplit
        key = (reinterpret(gain, np.int32) & -BLOCK) | (lane_numbers(16) + node)
        best = where((key > best) & (where(h < other_h, h, other_h) > least), key, best)
    return largest(best)


@inlined
def _partition(
    columns: np.ndarray, column: int, entries: np.ndarray, start: int, stop: int, spare: np.ndarray
) -> int:
    """Move the entries whose rows are set in the column to the end, in order, and return where they start."""
    kept, moved = start, 0
    whole = stop - (stop - start) % 16
    for at in range(start, whole, 16):
        some = load(entries, at, 16)
        bits = (gather(columns, column, some >> 6) >> ((some >> 1) & 31)) & 1
        kept = append(entries, kept, some, bits == 0)
        moved = append(spare, moved, some, bits != 0)
    for at in range(whole, stop):
        entry = element(entries, at)
        is_set = 1 if element(columns, column + (entry >> 7)) >> np.uint64((entry >> 1) & 63) & 1 else 0
        put(entries, kept, entry)
        put(spare, moved, entry)
        kept += 1 - is_set
        moved += is_set
    for at in range(moved):
        put(entries, kept + at, element(spare, at))
    return kept


@kernel
def grow(
    tile: np.ndarray,
    columns: np.ndarray,
    lines: np.ndarray,
    entries: np.ndarray,
    l2: float,
    least: float,
    max_depth: int,
    leaves: np.ndarray,
    histograms: np.ndarray,
    planes: np.ndarray,
    spare: np.ndarray,
    splits: np.ndarray,
    gains: np.ndarray,
) -> int:
    """Fill `splits` and `gains`, always splitting the leaf that gains most, and return how many there are.

    Node i of the tile is `columns[lines[i]]`. The caller gives the root's lists in `leaves[0]`. Each side of
    a split has more than `least` entries for hessians. The gains are the float32 bits of `_best_split`.
    """
    old = new = n_splits = 0
    while True:
        # Only the smaller child is counted. It is the new leaf, and the old one keeps the rest.
        mine, parents = 2 * BLOCK * new, 2 * BLOCK * old
        for kind in range(2):
            at = LEAF_FIELDS * new + kind
            start, stop, balance = (
                element(leaves, at + START),
                element(leaves, at + STOP),
                element(leaves, at + SUM),
            )
            count(tile, entries, start, stop, balance, planes, histograms, mine + BLOCK * kind)
        for node in range(0, 2 * BLOCK * (new > 0), 64):
            store(
                histograms,
                parents + node,
                load(histograms, parents + node, 64) - load(histograms, mine + node, 64),
            )
        for leaf in (old, new):
            at, best = LEAF_FIELDS * leaf, 0
            gradient, hessian = element(leaves, at + SUM), element(leaves, at + SUM + 1)
            if element(leaves, at + DEPTH) < max_depth and hessian > 2 * least:
                best = _best_split(histograms, 2 * BLOCK * leaf, gradient, hessian, l2, least)
            put(leaves, at + BEST, best)
        best = 0
        for leaf in range(new + 1):
            best = max(best, element(leaves, LEAF_FIELDS * leaf + BEST) << 16 | leaf)
        old, new, best = best & 0xFFFF, new + 1, best >> 16
        if best < BLOCK:
            return n_splits
        node, parent, child = best % BLOCK, LEAF_FIELDS * old, LEAF_FIELDS * new
        side = np.int64(
            2 * element(histograms, 2 * BLOCK * old + BLOCK + node) < element(leaves, parent + SUM + 1)
        )
        if n_splits:
            put(splits, element(leaves, parent + LINK), n_splits)
        put(gains, n_splits, best - node)
        put(splits, 3 * n_splits, node)
        depth = element(leaves, parent + DEPTH) + 1
        for leaf, link in ((new, 3 * n_splits + 1 + side), (old, 3 * n_splits + 2 - side)):
            put(splits, link, ~leaf)
            put(leaves, LEAF_FIELDS * leaf + LINK, link)
            put(leaves, LEAF_FIELDS * leaf + DEPTH, depth)
        n_splits += 1
        if n_splits == len(splits):
            return n_splits
        for kind in range(2):
            start, stop = element(leaves, parent + START + kind), element(leaves, parent + STOP + kind)
            middle = _partition(columns, element(lines, node) * columns.shape[1], entries, start, stop, spare)
            when_set = element(histograms, BLOCK * (2 * old + kind) + node)
            when_clear = element(leaves, parent + SUM + kind) - when_set
            set_at, clear_at = (child + kind, parent + kind) if side else (parent + kind, child + kind)
            for at, first, last, balance in (
                (clear_at, start, middle, when_clear),
                (set_at, middle, stop, np.int64(when_set)),
            ):
                put(leaves, at + START, first)
                put(leaves, at + STOP, last)
                put(leaves, at + SUM, balance)
