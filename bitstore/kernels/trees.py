"""Sending rows down trees on bits, and down the trees of other libraries.

`columns` has a row of words for each node, with a bit for each of the table's rows. Arrays with an entry for
each row are padded to a multiple of 512 rows, which weigh nothing.
"""

import numpy as np

from bitstore.kernels.simd import (
    convert,
    element,
    gather,
    inlined,
    kernel,
    load,
    prefetch,
    put,
    reinterpret,
    splat,
    store,
    unpack,
    where,
)

BLOCK = 512
"""The bits in a cache line: the nodes of a tile, and the rows that are routed together."""
CLASS_LANES = 8
"""The scores of a row are padded to a multiple of this, unless there is only one."""


# Send rows down trees: 512 at a time as bit masks, or one at a time.
#
# A split is a node and two children, for a clear and for a set bit. A child is a later split of the same
# tree, or the complement of a leaf's number.


@inlined
def route(
    columns: np.ndarray,
    lines: np.ndarray,
    first_row: int,
    splits: np.ndarray,
    masks: np.ndarray,
    leaf_of: np.ndarray,
) -> None:
    """The leaf of each row from `first_row` on. Node i is `columns[lines[i]]`.

    `masks` is scratch space of 8 words for each split and leaf, and for 16 more.
    """
    n_leaves, nothing = len(splits) + 1, splat(np.uint64(0), 8)
    n_digits = 0
    while len(splits) >> n_digits:
        n_digits += 1
    # The mask of child c lies at root + 8 c, so the leaves come before the root, and the splits after it.
    root = 8 * (16 + n_leaves)
    for row in range(0, len(leaf_of), BLOCK):
        store(masks, root, nothing ^ -1)
        for split in range(len(splits)):
            at = element(lines, element(splits, 3 * split)) * columns.shape[1] + (first_row + row) // 64
            prefetch(columns, at + 16)
            arrived = load(masks, root + 8 * split, 8)
            is_set = arrived & load(columns, at, 8)
            store(masks, root + 8 * element(splits, 3 * split + 1), arrived ^ is_set)
            store(masks, root + 8 * element(splits, 3 * split + 2), is_set)
        # The top digit of a leaf's number is set in the upper leaves, which are then folded onto the lower.
        stop = n_leaves
        for digit in range(n_digits - 1, -1, -1):
            plane, half = nothing, 1 << digit
            for leaf in range(half, stop):
                mask, lower = load(masks, root + 8 * ~leaf, 8), root + 8 * ~(leaf - half)
                store(masks, lower, load(masks, lower, 8) | mask)
                plane = plane | mask
            store(masks, 8 * digit, plane)
            stop = half
        for word in range(8):
            numbers = splat(np.uint16(0), 64)
            for digit in range(n_digits):
                numbers = where(unpack(element(masks, 8 * digit + word), 64), numbers + (1 << digit), numbers)
            store(leaf_of, row + 64 * word, numbers)


@inlined
def add_leaves(leaf_of: np.ndarray, values: np.ndarray, scores: np.ndarray) -> None:
    """`scores += values[leaf_of]`, where both have the same padded width."""
    width = scores.shape[1]
    if width == 1:
        for row in range(0, len(leaf_of), 16):
            steps = gather(values, 0, convert(load(leaf_of, row, 16), np.int32))
            store(scores, row, load(scores, row, 16) + reinterpret(steps, np.float32))
        return
    for row in range(len(leaf_of)):
        leaf = element(leaf_of, row)
        for output in range(0, width, CLASS_LANES):
            at = row * width + output
            store(
                scores, at, load(scores, at, CLASS_LANES) + load(values, leaf * width + output, CLASS_LANES)
            )


@kernel
def add_trees(
    columns: np.ndarray,
    lines: np.ndarray,
    first_row: int,
    splits: np.ndarray,
    offsets: np.ndarray,
    leaves: np.ndarray,
    masks: np.ndarray,
    leaf_of: np.ndarray,
    values: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Add each tree in turn to the scores of the rows from `first_row` on. `values` is zeros, for scratch."""
    n_outputs = leaves.shape[1]
    for tree in range(len(offsets) - 1):
        start, stop = element(offsets, tree), element(offsets, tree + 1)
        for leaf in range(stop - start + 1):
            for output in range(n_outputs):
                value = element(leaves, (start + tree + leaf) * n_outputs + output)
                put(values, leaf * scores.shape[1] + output, value)
        route(columns, lines, first_row, splits[start:stop], masks, leaf_of)
        add_leaves(leaf_of, values, scores)


@kernel
def add_walks(
    words: np.ndarray, splits: np.ndarray, offsets: np.ndarray, leaves: np.ndarray, scores: np.ndarray
) -> None:
    """The sums of `add_trees`, in the same order, for a few rows of words. The scores are not padded."""
    n_outputs = leaves.shape[1]
    for row in range(len(words)):
        for tree in range(len(offsets) - 1):
            start = element(offsets, tree)
            child = 0 if element(offsets, tree + 1) > start else -1
            while child >= 0:
                node = element(splits, 3 * (start + child))
                is_set = element(words, row * words.shape[1] + (node >> 6)) >> np.uint64(node & 63)
                child = element(splits, 3 * (start + child) + 1 + (np.int64(is_set) & 1))
            for output in range(n_outputs):
                at = row * n_outputs + output
                put(
                    scores,
                    at,
                    element(scores, at) + element(leaves, (start + tree + ~child) * n_outputs + output),
                )


# Other libraries' trees, held as plain arrays.


@kernel
def find_leaves(
    features: np.ndarray, roots: np.ndarray, tests: np.ndarray, cuts: np.ndarray, children: np.ndarray
) -> np.ndarray:
    """The (trees, rows) leaf of each row. A fork sends `features[row, test] <= cut` to its first child."""
    leaves = np.empty((len(roots), len(features)), np.int32)
    for tree in range(len(roots)):
        for row in range(len(features)):
            at = roots[tree]
            while tests[at] >= 0:
                at = children[at, np.intp(features[row, tests[at]] > cuts[at])]
            leaves[tree, row] = at
    return leaves
