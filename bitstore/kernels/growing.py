"""Growing gradient-boosted trees on bits. `boost_trees` is a task's whole loop, and needs no Python.

The bits are held in two layouts: the `columns` of `trees.py`, and a `tile`, which has a row of 8 words, one
cache line, for each of the table's rows, with a bit for each of 512 nodes.
"""

from typing import Any, NamedTuple

import numpy as np

from bitstore.kernels.draws import below, draw
from bitstore.kernels.losses import (
    HUBER,
    differentiate,
    huber_bound,
    robust_steps,
    softmax,
    sum_by_leaf,
    sum_classes_by_leaf,
)
from bitstore.kernels.simd import (
    append,
    borrowing,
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
from bitstore.kernels.trees import BLOCK, add_leaves, route

# Histograms by counting.
#
# A gradient is rounded at random to a whole number, and its row is listed that many times. The sum of the
# gradients at each node is then a count of set bits over the list, which carry-save adders make for 512 nodes
# in a few instructions a row. An entry of a list is twice the row's number, plus one for a negative gradient.

PLANES = 32
"""The most binary digits of a count."""


@borrowing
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
        bits = (reinterpret(rows, np.uint32) ^ seed) * 0x9E3779B1
        bits = (bits ^ (bits >> 15)) * 0x85EBCA6B
        uniform = convert(reinterpret(bits >> 12, np.int32), np.float32) * 2.0**-20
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


@borrowing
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
def _put_list(leaves: np.ndarray, at: int, start: int, stop: int, balance: int) -> None:
    put(leaves, at + START, start)
    put(leaves, at + STOP, stop)
    put(leaves, at + SUM, balance)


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


@inlined
def _grow(
    tile: np.ndarray,
    columns: np.ndarray,
    lines: np.ndarray,
    entries: np.ndarray,
    l2: float,
    least: float,
    gain_unit: float,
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
    a split has more than `least` entries for hessians.
    No split goes against its node's entry in `directions`. Numba compiles the case of None without that test.
    """
    old = new = n_splits = 0
    put(leaves, DEPTH, 0)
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
        put(gains, n_splits, np.int32(best - node).view(np.float32) * np.float32(gain_unit))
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
            _put_list(leaves, clear_at, start, middle, when_clear)
            _put_list(leaves, set_at, middle, stop, np.int64(when_set))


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


# The nodes that a round's tasks are offered.

FOCUS = 0.5
"""The most of a task's nodes that are drawn by their gains."""


@borrowing
def draw_nodes(gains: np.ndarray, prior: np.ndarray, seed: int, edges: np.ndarray, nodes: np.ndarray) -> None:
    """Fill each row of `nodes` with one from each of 512 equal slices of the chances. `edges` is scratch."""
    gained = focused = mass = 0.0
    for node in range(len(gains)):
        gained += element(gains, node)
    scale = FOCUS / gained if gained > 0 else 0.0
    for node in range(len(gains)):
        put(edges, node, min(element(gains, node) * scale, 1 / BLOCK))
        focused += element(edges, node)
    for node in range(len(gains)):
        mass += element(edges, node) + (1 - focused) * element(prior, node)
        put(edges, node, mass)
    first = last = 0
    for part in range(BLOCK):
        while last < len(gains) - 1 and element(edges, last) <= (part + 1) * (mass / BLOCK):
            last += 1
        for at in range(part, nodes.size, BLOCK):
            point = (part + np.int64(draw(np.uint64(seed), at) >> np.uint64(40)) * 2.0**-24) * (mass / BLOCK)
            node = first
            for other in range(first, last):
                node += element(edges, other) <= point
            put(nodes, at, node)
        first = last


# A task's trees.

GIVEN = -1
L2_FACTOR = 5
LEAST_ENTRIES = 2048
"""A list is at least this long, since sampling a small page saves no time and only adds noise."""


class TreeRules(NamedTuple):
    """A fit's loss and settings."""

    loss: int
    power: float
    n_outputs: int
    largest_step: float
    n_leaves: int
    max_depth: int
    min_samples_leaf: float
    l2: float
    """Negative for the default, which follows the hessians."""
    subsample: float


class Buffers(NamedTuple):
    """What one thread needs for the trees of so many rows. Only the first five have exactly those rows."""

    scores: np.ndarray
    probabilities: np.ndarray
    gradients: np.ndarray
    hessians: np.ndarray
    leaf_of: np.ndarray
    tile: np.ndarray
    entries: np.ndarray
    spare: np.ndarray
    leaves: np.ndarray
    histograms: np.ndarray
    planes: np.ndarray
    masks: np.ndarray
    copies: np.ndarray


@inlined
def _draw_side(key: np.uint64, n_classes: int, side: np.ndarray) -> None:
    """A tree is split to tell a random half of the classes from the others, and its leaves move them all."""
    wanted = n_classes // 2
    for at in range(n_classes):
        is_chosen = below(draw(key, at), n_classes - at) < wanted
        put(side, at, is_chosen)
        wanted -= is_chosen


@inlined
def _total_hessian(sums: np.ndarray) -> float:
    width, mass = sums.shape[2], 0.0
    for first in range(width, sums.size, 2 * width):
        for at in range(first, first + width):
            mass += element(sums, at)
    return mass


@borrowing
def penalty(l2: float, mean_hessian: float) -> float:
    """The L2 penalty. A fixed default would all but stop the learning of well-separated classes."""
    return L2_FACTOR * mean_hessian**0.5 if l2 < 0 else l2


@kernel
def leaf_values(
    sums: np.ndarray,
    l2: float,
    largest_step: float,
    rate: float,
    splits: np.ndarray,
    directions: np.ndarray | None,
    values: np.ndarray,
) -> None:
    """Newton's step for each leaf of a tree, from the (leaves, 2, width) sums of gradients and hessians."""
    width, ridge, most = values.shape[1], np.float32(max(l2, 1e-6)), np.float32(largest_step)
    for leaf in range(len(sums)):
        for at in range(leaf * width, (leaf + 1) * width):
            step = element(sums, leaf * width + at) / (element(sums, (leaf + 1) * width + at) + ridge)
            put(values, at, min(max(step, -most), most) * np.float32(rate))
    if directions is not None:
        order_leaves(splits, directions, sums[:, 1, 0] + ridge, values[:, 0])


@borrowing
def boost_trees(
    rules: TreeRules,
    own: Buffers,
    y: np.ndarray,
    weights: np.ndarray,
    scores: np.ndarray,
    first_row: int,
    columns: np.ndarray,
    lines: np.ndarray,
    rate: float,
    seed: int,
    splits: np.ndarray,
    offsets: np.ndarray,
    gains: np.ndarray,
    sums: np.ndarray,
    values: np.ndarray,
    side: np.ndarray | None,
    quantile: float | None,
    directions: np.ndarray | None,
) -> tuple[float, float, float]:
    """Boost a copy of the scores, in `own.scores`, and fill in the leaves' `sums` (from zero) and `values`.

    It chooses the `splits`, `offsets` and `gains` among the nodes of the tile, unless the seed is `GIVEN`.
    Many classes have a `side`, which is zeros as wide as the scores, and the Huber and pinball losses have a
    `quantile`. Numba compiles nothing for an argument that is None.

    Returns the last tree's L2 penalty and least hessian of a leaf, both in entries, and its unit of gain.
    """
    weighted = splat(np.int32(0), 16)
    for row in range(0, len(y), 16):
        weighted = where(load(weights, row, 16) > 0, weighted + 1, weighted)
    for at in range(0, scores.size, 16):
        store(own.scores, at, load(scores, at, 16))
    n_weighted, n_trees = max(1, total(weighted)), len(offsets) - 1
    length = max(float(LEAST_ENTRIES), rules.subsample * n_weighted)
    entries_a_row, shape = length / n_weighted, rules.power
    listed_l2, least, gain_unit = 0.0, (rules.min_samples_leaf - 0.5) * entries_a_row, 0.0
    gradients, hessians, leaf_of = own.gradients, own.hessians, own.leaf_of
    for tree in range(n_trees):
        key = draw(np.uint64(seed), tree)
        if quantile is not None:
            shape = huber_bound(own.scores, y, weights, quantile) if rules.loss == HUBER else quantile
        if side is None:
            differentiate(rules.loss, shape, own.scores, y, weights, gradients, hessians)
        if side is not None:
            _draw_side(key, rules.n_outputs, side)
            softmax(own.scores, y, weights, rules.n_outputs, side, own.probabilities, gradients, hessians)

        first, l2 = element(offsets, tree), 0.0
        if seed != GIVEN:
            rounding = np.int64(key >> np.uint64(33))
            middle, balance, gradient_unit = list_rows(gradients, length, rounding, own.entries)
            n_hessians, _, hessian_unit = list_rows(hessians, length, rounding, own.entries[middle:])
            _put_list(own.leaves, np.int64(0), np.int64(0), middle, np.int64(balance))
            _put_list(own.leaves, np.int64(1), middle, middle + n_hessians, n_hessians)
            # With many classes, the hessian that is listed is that of half of them.
            l2 = penalty(rules.l2, hessian_unit * entries_a_row * min(1.0, 2 / rules.n_outputs))
            listed_l2, gain_unit = min(l2 / hessian_unit, 1e9) + 1e-3, gradient_unit**2 / hessian_unit
            l2, last = listed_l2 * hessian_unit, first + rules.n_leaves - 1
            n_splits = _grow(
                own.tile,
                columns,
                lines,
                own.entries,
                listed_l2,
                least,
                gain_unit,
                rules.max_depth,
                own.leaves,
                own.histograms,
                own.planes,
                own.spare,
                splits[first:last],
                gains[first:last],
                directions,
            )
            put(offsets, tree + 1, first + n_splits)

        # A sample chose the splits, and every row has a say in the leaves.
        last = element(offsets, tree + 1)
        leaves = slice(first + tree, last + tree + 1)
        own_splits, own_sums, own_values = splits[first:last], sums[leaves], values[leaves]
        route(columns, lines, first_row, own_splits, own.masks, leaf_of)
        if quantile is not None:
            centre, bound = (0.5, shape) if rules.loss == HUBER else (quantile, 0.0)
            robust_steps(leaf_of, len(own_sums), centre, bound, own.scores, y, weights, gradients)
        if side is None:
            sum_by_leaf(leaf_of, gradients, hessians, own.copies, own_sums)
        if side is not None:
            sum_classes_by_leaf(leaf_of, own.probabilities, y, weights, own_sums)
        if seed == GIVEN:
            l2 = penalty(rules.l2, _total_hessian(own_sums) / (n_weighted * rules.n_outputs))
        leaf_values(own_sums, l2, rules.largest_step, rate, own_splits, directions, own_values)
        if tree + 1 < n_trees or seed == GIVEN:
            add_leaves(leaf_of, own_values, own.scores)
    return listed_l2, least, gain_unit
