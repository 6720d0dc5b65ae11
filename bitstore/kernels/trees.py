"""Gradient-boosted trees on bits, and the trees of other libraries.

The bits are held in two layouts. `columns` has a row of words for each node, with a bit for each of the
table's rows. A `tile` has a row of 8 words, one cache line, for each of the table's rows, with a bit for each
of 512 nodes. Arrays with an entry for each row are padded to a multiple of 512 rows, which weigh nothing.
"""

from typing import Any

import numpy as np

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
    pack,
    prefetch,
    put,
    reinterpret,
    splat,
    store,
    total,
    unpack,
    where,
)

BLOCK = 512
"""The bits in a cache line: the nodes of a tile, and the rows that are routed together."""
CLASS_LANES = 8
"""The scores of a row are padded to a multiple of this, unless there is only one."""


# Gradients and hessians of the losses, and their sums in each leaf. A gradient here points downhill.

COPIES = 4
"""Rows take turns among copies of a leaf's sums, so that a row need not wait for the one before it."""


@inlined
def _exp(x: Any) -> Any:
    """e to the power of each lane, to 6 digits. The power is kept within ±25, clear of slow denormals."""
    x = where(x > 25, 25, where(x < -25, -25, x))
    # Adding 1.5 * 2**23 rounds to a whole number, and leaves it in the last bits.
    shifted = x * 1.442695041 + 12582912.0
    rest = x - (shifted - 12582912.0) * 0.693147181
    series = ((((rest * (1 / 120) + 1 / 24) * rest + 1 / 6) * rest + 0.5) * rest + 1) * rest + 1
    return reinterpret(reinterpret(series, np.int32) + (reinterpret(shifted, np.int32) << 23), np.float32)


@kernel
def logistic(
    scores: np.ndarray, y: np.ndarray, weights: np.ndarray, gradients: np.ndarray, hessians: np.ndarray
) -> None:
    for row in range(0, len(y), 16):
        odds, weight = _exp(load(scores, row, 16)), load(weights, row, 16)
        no = splat(np.float32(1), 16) / (odds + 1)
        yes = odds * no
        store(gradients, row, where(load(y, row, 16) > 0, no, yes * -1) * weight)
        store(hessians, row, yes * no * weight)


@kernel
def poisson(
    scores: np.ndarray, y: np.ndarray, weights: np.ndarray, gradients: np.ndarray, hessians: np.ndarray
) -> None:
    for row in range(0, len(y), 16):
        mean, weight = _exp(load(scores, row, 16)), load(weights, row, 16)
        store(gradients, row, (load(y, row, 16) - mean) * weight)
        store(hessians, row, mean * weight)


@kernel
def tweedie(
    scores: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    power: float,
    gradients: np.ndarray,
    hessians: np.ndarray,
) -> None:
    for row in range(0, len(y), 16):
        score, weight = load(scores, row, 16), load(weights, row, 16)
        seen = _exp(score * (1 - power)) * load(y, row, 16) * weight
        expected = _exp(score * (2 - power)) * weight
        store(gradients, row, seen - expected)
        store(hessians, row, seen * (power - 1) + expected * (2 - power))


@kernel
def softmax(
    scores: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    n_classes: int,
    side: np.ndarray,
    probabilities: np.ndarray,
    gradients: np.ndarray,
    hessians: np.ndarray,
) -> None:
    """Each row's probabilities, and its derivatives if the classes on one `side` move together."""
    width, zero = scores.shape[1], splat(np.float32(0), CLASS_LANES)
    # Three short loops over a few rows overlap far better than one long chain of steps for each row.
    for start in range(0, len(y), 16):
        for first in range(start * width, (start + 16) * width, width):
            top = zero - np.inf
            for k in range(0, width, CLASS_LANES):
                score = where(
                    lane_numbers(CLASS_LANES) < n_classes - k,
                    load(scores, first + k, CLASS_LANES),
                    zero - np.inf,
                )
                store(probabilities, first + k, score)
                top = where(score > top, score, top)
            highest = largest(top)
            for at in range(first, first + width, CLASS_LANES):
                store(probabilities, at, load(probabilities, at, CLASS_LANES) - highest)
        for at in range(start * width, (start + 16) * width, 16):
            store(probabilities, at, _exp(load(probabilities, at, 16)))
        for row in range(start, start + 16):
            first, sums, inside = row * width, zero, zero
            for k in range(0, width, CLASS_LANES):
                odds = load(probabilities, first + k, CLASS_LANES)
                sums, inside = sums + odds, inside + odds * load(side, k, CLASS_LANES)
            put(hessians, row, total(sums))
            put(gradients, row, total(inside))
        scale = splat(np.float32(1), 16) / load(hessians, start, 16)
        store(hessians, start, scale)
        for row in range(start, start + 16):
            for at in range(row * width, (row + 1) * width, CLASS_LANES):
                store(probabilities, at, load(probabilities, at, CLASS_LANES) * element(hessians, row))
        share, weight = load(gradients, start, 16) * scale, load(weights, start, 16)
        share = where(share > 1, 1, share)
        own = reinterpret(gather(side, 0, convert(load(y, start, 16), np.int32)), np.float32)
        store(gradients, start, (own - share) * weight)
        store(hessians, start, (share - share * share) * weight)


@kernel
def sum_by_leaf(leaf_of: np.ndarray, gradients: np.ndarray, hessians: np.ndarray, sums: np.ndarray) -> None:
    """Add each row's gradient and hessian to `sums`, of shape (leaves, COPIES, 2, 1)."""
    for first in range(0, len(leaf_of), COPIES):
        for copy in range(COPIES):
            at = 2 * (COPIES * element(leaf_of, first + copy) + copy)
            gradient, hessian = element(gradients, first + copy), element(hessians, first + copy)
            put(sums, at, element(sums, at) + gradient)
            put(sums, at + 1, element(sums, at + 1) + hessian)


@kernel
def sum_classes_by_leaf(
    leaf_of: np.ndarray, probabilities: np.ndarray, y: np.ndarray, weights: np.ndarray, sums: np.ndarray
) -> None:
    """Add each row's gradient and hessian for every class to `sums`, of shape (leaves, 2, padded classes)."""
    width = probabilities.shape[1]
    for row in range(len(leaf_of)):
        first, weight, label = (
            2 * width * element(leaf_of, row),
            element(weights, row),
            np.int64(element(y, row)),
        )
        for k in range(0, width, CLASS_LANES):
            share, at = load(probabilities, row * width + k, CLASS_LANES), first + k
            weighted = share * weight
            excess = where(lane_numbers(CLASS_LANES) == label - k, weighted - weight, weighted)
            store(sums, at, load(sums, at, CLASS_LANES) - excess)
            store(sums, at + width, load(sums, at + width, CLASS_LANES) + (weighted - weighted * share))


# Histograms by counting.
#
# A gradient is rounded at random to a whole number, and its row is listed that many times. The sum of the
# gradients at each node is then a count of set bits over the list, which carry-save adders make for 512 nodes
# in a few instructions a row. An entry of a list is twice the row's number, plus one for a negative gradient.

PLANES = 32
"""The most binary digits of a count."""


@kernel
def list_rows(values: np.ndarray, length: float, seed: int, entries: np.ndarray) -> tuple[int, int, float]:
    """List each row in proportion to its absolute value, in about `length` entries.

    Returns the number of entries, the positive less the negative ones, and the value of one entry. With the
    same seed a row is rounded by the same draw, so a row that is listed for its gradient tends to be listed
    for its hessian too. There are at most `length + len(values)` entries, and 16 more may be written.
    """
    zero = splat(np.float32(0), 16)
    mass = 0.0
    for block in range(0, len(values), BLOCK):
        sums = zero
        for row in range(block, block + BLOCK, 16):
            value = load(values, row, 16)
            sums = sums + where(value < 0, zero - value, value)
        mass += total(sums)
    if not 1e-25 < mass < np.inf:
        return 0, 0, 1.0
    scale, end, balance = np.float32(length / mass), 0, splat(np.int32(0), 16)
    for row in range(0, len(values), 16):
        value, rows = load(values, row, 16), lane_numbers(16) + row
        draw = (reinterpret(rows, np.uint32) ^ seed) * 0x9E3779B1
        draw = (draw ^ (draw >> 15)) * 0x85EBCA6B
        uniform = convert(reinterpret(draw >> 12, np.int32), np.float32) * 2.0**-20
        negative = value < 0
        times = convert(where(negative, zero - value, value) * scale + uniform, np.int32)
        balance = where(negative, balance - times, balance + times)
        rows = where(negative, rows + rows + 1, rows + rows)
        end = append(entries, end, rows, times > 0)
        end = append(entries, end, rows, times > 1)
        done = 2
        while pack(times > done):
            end = append(entries, end, rows, times > done)
            done += 1
    return end, total(balance), mass / length


@inlined
def _add(a: Any, b: Any, c: Any) -> tuple[Any, Any]:
    """A carry-save adder: the carry and the sum of three bits, at each position."""
    either = a ^ b
    return (a & b) | (either & c), either ^ c


@inlined
def _line(tile: np.ndarray, entries: np.ndarray, at: int) -> Any:
    """An entry's bits, inverted if it is negative."""
    entry = np.int64(element(entries, at))
    prefetch(tile, 4 * element(entries, at + 32))
    return load(tile, 4 * (entry & -2), 8) ^ -(entry & 1)


@inlined
def _add_four(tile: np.ndarray, entries: np.ndarray, at: int, ones: Any, twos: Any) -> tuple[Any, Any, Any]:
    first, ones = _add(ones, _line(tile, entries, at), _line(tile, entries, at + 1))
    second, ones = _add(ones, _line(tile, entries, at + 2), _line(tile, entries, at + 3))
    fours, twos = _add(twos, first, second)
    return fours, twos, ones


@kernel
def count(
    tile: np.ndarray,
    entries: np.ndarray,
    start: int,
    stop: int,
    balance: int,
    planes: np.ndarray,
    histograms: np.ndarray,
    first: int,
) -> None:
    """For each node, the positive less the negative entries from `start` to `stop` whose rows have it set.

    `balance` is that difference over all those entries. The result goes to the flat index `first`. The last
    row of the tile must be zeros, and the last 64 entries are scratch space.
    """
    ones = twos = fours = eights = splat(np.uint64(0), 8)
    depth = 4
    while (stop - start) >> depth:
        store(planes, 8 * depth, ones)
        depth += 1
    for step in range(start, stop, 16):
        at = step
        if step + 16 > stop:
            at = len(entries) - 64
            store(
                entries,
                at,
                where(lane_numbers(16) > stop - step - 1, 2 * len(tile) - 2, load(entries, step, 16)),
            )
        a, twos, ones = _add_four(tile, entries, at, ones, twos)
        b, twos, ones = _add_four(tile, entries, at + 4, ones, twos)
        first_eight, fours = _add(fours, a, b)
        a, twos, ones = _add_four(tile, entries, at + 8, ones, twos)
        b, twos, ones = _add_four(tile, entries, at + 12, ones, twos)
        second_eight, fours = _add(fours, a, b)
        carry, eights = _add(eights, first_eight, second_eight)
        for digit in range(4, depth):
            plane = load(planes, 8 * digit, 8)
            store(planes, 8 * digit, plane ^ carry)
            carry = plane & carry
    store(planes, 0, ones)
    store(planes, 8, twos)
    store(planes, 16, fours)
    store(planes, 24, eights)
    # A negative entry was counted where its bit is clear, which is one more than it should add everywhere.
    negatives = (stop - start - balance) // 2
    for word in range(8):
        counts = splat(np.int32(-negatives), 64)
        for low in range(0, depth, 8):
            byte = splat(np.uint8(0), 64)
            for digit in range(low, min(low + 8, depth)):
                byte = where(unpack(element(planes, 8 * digit + word), 64), byte + (1 << (digit - low)), byte)
            counts = counts + (convert(byte, np.int32) << low)
        store(histograms, first + 64 * word, counts)


# Grow one tree, leaf by leaf, from those lists.

# What is known of a leaf. The first three come twice: for the gradients' list, and then for the hessians'.
START, STOP, SUM, BEST, DEPTH, LINK, LEAF_FIELDS = 0, 2, 4, 6, 7, 8, 9


@inlined
def _best_split(
    histograms: np.ndarray,
    at: int,
    gradient: int,
    hessian: int,
    l2: float,
    least: float,
    directions: np.ndarray | None,
) -> int:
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
        is_better = (key > best) & (where(h < other_h, h, other_h) > least)
        if directions is None:
            best = where(is_better, key, best)
        else:  # the test fails for a direction of NaN
            rise = g * (other_h + l2) - other_g * (h + l2)
            best = where(is_better & (rise * load(directions, node, 16) > -1e-30), key, best)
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
    directions: np.ndarray | None,
) -> int:
    """Fill `splits` and `gains`, always splitting the leaf that gains most, and return how many there are.

    Node i of the tile is `columns[lines[i]]`. The caller gives the root's lists in `leaves[0]`. Each side of
    a split has more than `least` entries for hessians. The gains are the float32 bits of `_best_split`.
    No split goes against its node's entry in `directions`. Numba compiles the case of None without that test.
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
                best = _best_split(histograms, 2 * BLOCK * leaf, gradient, hessian, l2, least, directions)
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


# Monotone trees.

BISECTIONS = 16


@inlined
def _excess(
    leaf: int, following: np.ndarray, weights: np.ndarray, values: np.ndarray, level: float, sign: int
) -> float:
    """The weighted sum of how far a chain's leaves are above the level or, with a sign of -1, below it."""
    excess = 0.0
    while leaf >= 0:
        excess, leaf = excess + weights[leaf] * max(0.0, sign * (values[leaf] - level)), following[leaf]
    return excess


@inlined
def _separate(lower: int, upper: int, following: np.ndarray, weights: np.ndarray, values: np.ndarray) -> None:
    """If two chains of leaves overlap, clip both at the level where their changes balance."""
    low, high, leaf = values[upper], values[lower], lower
    while leaf >= 0:
        high, leaf = max(high, values[leaf]), following[leaf]
    leaf = upper
    while leaf >= 0:
        low, leaf = min(low, values[leaf]), following[leaf]
    if high <= low:
        return
    for _ in range(BISECTIONS):
        level = np.float32(low / 2 + high / 2)
        above = _excess(lower, following, weights, values, level, 1)
        low, high = (
            (level, high) if above > _excess(upper, following, weights, values, level, -1) else (low, level)
        )
    while lower >= 0:
        values[lower], lower = min(values[lower], low), following[lower]
    while upper >= 0:
        values[upper], upper = max(values[upper], low), following[upper]


@kernel
def order_leaves(splits: np.ndarray, directions: np.ndarray, weights: np.ndarray, values: np.ndarray) -> None:
    """Make one tree monotone, with the least weighted squared change to its leaves' values.

    Under a split whose node has a direction, no leaf on the lower side may exceed any on the upper.
    Separating the sides of each split, from the last to the first, is the isotonic regression for that order.
    """
    # The leaves under a child form a chain. A child is its own index, since ~leaf counts from the end.
    size = 2 * len(splits) + 1
    first, last, following = np.empty(size, np.int32), np.empty(size, np.int32), np.empty(size, np.int32)
    for leaf in range(len(splits) + 1):
        first[~leaf], last[~leaf], following[leaf] = leaf, leaf, -1
    for split in range(len(splits) - 1, -1, -1):
        direction = directions[splits[split, 0]]
        lower, upper = splits[split, 1 + (direction < 0)], splits[split, 2 - (direction < 0)]
        if direction != 0:
            _separate(first[lower], first[upper], following, weights, values)
        first[split], following[last[lower]], last[split] = first[lower], first[upper], last[upper]


# Send rows down trees: 512 at a time as bit masks, or one at a time.
#
# A split is a node and two children, for a clear and for a set bit. A child is a later split of the same
# tree, or the complement of a leaf's number.


@kernel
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


@kernel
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
