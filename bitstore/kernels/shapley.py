"""Shapley values of the columns, for trees and kernels whose nodes each read a few columns.

A *mixture* takes some cells from an explained row and the others from a background row. A node on k columns
has a *line* for each of the 2^k mixtures of those: a word with a bit for each of 64 explained rows. Bit i of
the line's number is set if the node's column i is the explained row's. `lines` has a row for each tour.

A *tour* starts at a background row, takes over the explained row's cells one column at a time, and then gives
them back in the same order. Scores are laid out as (tours, 1 + steps, rows, outputs).
"""

from functools import cache
from itertools import product

import numpy as np

from bitstore.kernels.losses import exp
from bitstore.kernels.simd import (
    WIDE,
    borrowing,
    convert,
    element,
    inlined,
    load,
    pack,
    popcount,
    put,
    splat,
    store,
    total,
    unpack,
    where,
)

ROWS = 64
BOTH_WAYS = 2 * ROWS
OUTPUT_LANES = 8
CENTRE_LANES = 128 if WIDE else 32


@borrowing
def mix_pairs(
    own: np.ndarray, background: np.ndarray, starts: np.ndarray, thresholds: np.ndarray, lines: np.ndarray
) -> None:
    """Fill the last lines, four for each node, given the (nodes, 2, rows) terms of both kinds of rows."""
    first, stride = lines.shape[1] - 4 * len(thresholds), background.shape[2]
    for node in range(len(thresholds)):
        a, b = load(own, 2 * node * ROWS, ROWS), load(own, (2 * node + 1) * ROWS, ROWS)
        threshold = element(thresholds, node)
        for tour in range(len(lines)):
            at, start = tour * lines.shape[1] + first + 4 * node, 2 * node * stride + element(starts, tour)
            other_a, other_b = element(background, start), element(background, start + stride)
            put(lines, at, -np.int64(other_a + other_b > threshold))
            put(lines, at + 1, pack(a + other_b > threshold))
            put(lines, at + 2, pack(b + other_a > threshold))
            put(lines, at + 3, pack(a + b > threshold))


@borrowing
def accumulate(starts: np.ndarray, changes: np.ndarray, scores: np.ndarray) -> None:
    """The scores, from each tour's start and each step's changes. Those may have more rows and outputs."""
    _, _, n_rows, n_outputs = scores.shape
    for tour in range(len(scores)):
        for output in range(n_outputs):
            for row in range(n_rows):
                scores[tour, 0, row, output] = starts[tour, output]
        for step in range(changes.shape[1]):
            for output in range(n_outputs):
                for row in range(n_rows):
                    change = changes[tour, step, row, output]
                    scores[tour, step + 1, row, output] = scores[tour, step, row, output] + change


@borrowing
def credit_steps(outputs: np.ndarray, explained: np.ndarray, orders: np.ndarray, effects: np.ndarray) -> None:
    """Add to the (columns, rows) effects what the steps do to each row's explained output, by both ways."""
    n_columns = orders.shape[1]
    for tour in range(len(orders)):
        for forth in range(n_columns):
            column, back = np.uint64(orders[tour, forth]), forth + n_columns
            for row in range(len(explained)):
                own = outputs[tour, :, row, np.uint64(explained[row])]
                effects[column, row] += (own[forth + 1] - own[forth]) / 2 - (own[back + 1] - own[back]) / 2


# Tours through trees. A step revisits only the splits that read its column, and those above them. The way
# back passes the opposite mixtures of the way forth, so both are taken at once.


@inlined
def _route(lines: np.ndarray, line: int, forks: np.ndarray, fork: int, reached: np.ndarray) -> None:
    """What each row reaches from a split on, given what it reaches from the children."""
    own, at = element(forks, 8 * fork), 8 * fork + 2
    words = element(lines, line + own), element(lines, line + (own ^ element(forks, 8 * fork + 1)))
    target, clear, chosen = element(forks, at), element(forks, at + 1), element(forks, at + 2)
    forth = where(unpack(words[0], ROWS), load(reached, chosen, ROWS), load(reached, clear, ROWS))
    clear, chosen = element(forks, at + 3), element(forks, at + 4)
    back = where(unpack(words[1], ROWS), load(reached, chosen, ROWS), load(reached, clear, ROWS))
    store(reached, target, forth)
    store(reached, target + ROWS, back)


@inlined
def _add_change(
    leaves: np.ndarray, first: int, unit: float, reached: np.ndarray, way: int, changes: np.ndarray, at: int
) -> None:
    """Add what the rows reach now, less what they reached before."""
    before, after, width = ROWS * way, ROWS * (2 + way), leaves.shape[1]
    change = load(reached, after, ROWS) - load(reached, before, ROWS)
    if width == 1:
        store(changes, at, load(changes, at, ROWS) + convert(change, np.float32) * unit)
        return
    moved = pack(change != 0)
    while moved:
        rest = moved & (moved - np.uint64(1))
        row, moved = np.int64(popcount((moved ^ rest) - np.uint64(1))), rest
        old, new = element(reached, before + row) & 0xFFFF, element(reached, after + row) & 0xFFFF
        for lane in range(0, width, OUTPUT_LANES):
            place, gain = (at + row) * width + lane, load(leaves, (first + new) * width + lane, OUTPUT_LANES)
            move = gain - load(leaves, (first + old) * width + lane, OUTPUT_LANES)
            store(changes, place, load(changes, place, OUTPUT_LANES) + move)


@borrowing
def tour_trees(
    lines: np.ndarray,
    orders: np.ndarray,
    forks: np.ndarray,
    offsets: np.ndarray,
    leaves: np.ndarray,
    levels: np.ndarray,
    units: np.ndarray,
    visits: np.ndarray,
    updates: np.ndarray,
    column_visits: np.ndarray,
    tree_visits: np.ndarray,
    agenda: np.ndarray,
    reached: np.ndarray,
    changes: np.ndarray,
) -> None:
    """Add the (tours, steps, ROWS, outputs) changes of the scores.

    A leaf's level is its value in its tree's unit or, with several outputs, its number. The scratch `reached`
    holds levels: for both ways, what each row reached before a step and what it reaches from each split, and
    then the leaves. A fork is a split: its present line, the bits in which the opposite one differs, its
    place in `reached`, those of its children on either way, and its first line.

    A visit is a tree and its first update, and each column has a run of visits. An update is a split and the
    bit by which its line changes. `tree_visits` says where each tree's visits end in the scratch `agenda`.
    """
    n_columns = orders.shape[1]
    for tour in range(len(orders)):
        line = tour * lines.shape[1]
        for step in range(n_columns - 1, -1, -1):
            column = element(orders, tour * n_columns + step)
            for visit in range(element(column_visits, column), element(column_visits, column + 1)):
                tree = element(visits, 2 * visit)
                at = element(tree_visits, tree) - 1
                put(tree_visits, tree, at)
                put(agenda, 2 * at, visit)
                put(agenda, 2 * at + 1, step)
        for tree in range(len(offsets) - 1):
            first, stop = element(offsets, tree), element(offsets, tree + 1)
            for leaf in range(stop - first + 1):
                value = element(levels, first + tree + leaf)
                store(reached, ROWS * (2 + 2 * (stop - first) + leaf), splat(value, ROWS))
            for fork in range(stop - 1, first - 1, -1):
                put(forks, 8 * fork, element(forks, 8 * fork + 7))
                _route(lines, line, forks, fork, reached)
            begin, end = element(tree_visits, tree), element(tree_visits, tree + 1)
            put(tree_visits, tree, end)
            for at in range(begin, end):
                visit, step = element(agenda, 2 * at), 2 * n_columns * tour + element(agenda, 2 * at + 1)
                store(reached, 0, load(reached, 2 * ROWS, BOTH_WAYS))
                update, fork = element(visits, 2 * visit + 1), -1
                while fork != first:
                    fork = element(updates, 2 * update)
                    put(forks, 8 * fork, element(forks, 8 * fork) ^ element(updates, 2 * update + 1))
                    _route(lines, line, forks, fork, reached)
                    update += 1
                for way in range(2):
                    _add_change(
                        leaves,
                        first + tree,
                        element(units, tree),
                        reached,
                        way,
                        changes,
                        (step + way * n_columns) * ROWS,
                    )


# Exact values for trees, as in interventional TreeSHAP (Lundberg and others, 2020).
#
# A *case* is a pair of rows, the columns that must be the explained row's and those that must be the
# background row's. All its mixtures take one path. A split that they pass differently divides it, and at a
# leaf its Shapley values have a closed form. Columns are numbered by their *slot*: their order on the path.

PAIR_BITS, SLOTS = 10, 27
"""A case is one word: the number of its pair, and two sets of slots."""
BACKGROUND_ROWS = 2**PAIR_BITS // ROWS
SUM_LANES = 32
_BOTH = 1 | 1 << SLOTS


@cache
def case_table() -> np.ndarray:
    """What a split makes of a case, by the node's four bits and by what the case demands of its two columns.

    For each child, there are the further demands on either column of up to two cases, and their number.
    """
    table = np.zeros((16, 16, 2, 5), np.int64)
    # The values that a column may take, by its demands: none, the explained row, or the background row.
    allowed = {0: (0, 1), 1: (1,), 4: (0,)}
    for bits, a, b in product(range(16), allowed, allowed):
        for child, cases in enumerate(table[bits, a | b << 1]):
            ways = [[j for j in allowed[b] if bits >> (i + 2 * j) & 1 == child] for i in allowed[a]]
            parts = [(None, ways[0])] if ways[0] == ways[-1] else enumerate(ways)
            for at, (i, js) in enumerate(part for part in parts if part[1]):
                j = js[0] if len(js) < len(allowed[b]) else None
                cases[[at, 2 + at, 4]] = *(0 if k is None else 1 << SLOTS * (1 - k) for k in (i, j)), at + 1
    return table


@cache
def shapley_weights() -> np.ndarray:
    """At [p, q]: the share of the orders in which one of p columns comes after those and before q others."""
    counts, factorials = np.arange(SUM_LANES), np.append(1, np.cumprod(np.arange(1.0, 2 * SUM_LANES)))
    return (
        factorials[(counts - 1).clip(0), None] * factorials[counts] / factorials[counts[:, None] + counts]
    ).astype(np.float32)


@inlined
def _divide(
    cases: np.ndarray, start: int, end: int, bits: np.ndarray, a: int, b: int, table: np.ndarray
) -> tuple[int, int]:
    """Write the cases of the two children after these, each in twice their room, and return their ends."""
    clear, chosen = end, 3 * end - 2 * start + 2
    for at in range(start, end):
        case = element(cases, at)
        demands = case >> a & _BOTH | (case >> b & _BOTH) << 1
        entry = 10 * (16 * element(bits, case & 2**PAIR_BITS - 1) + ((demands | demands >> SLOTS - 2) & 15))
        store(cases, clear, load(table, entry, 2) << a | load(table, entry + 2, 2) << b | case)
        store(cases, chosen, load(table, entry + 5, 2) << a | load(table, entry + 7, 2) << b | case)
        clear, chosen = clear + element(table, entry + 4), chosen + element(table, entry + 9)
    return clear, chosen


@inlined
def _credit(
    cases: np.ndarray, start: int, end: int, value: float, weights: np.ndarray, sums: np.ndarray
) -> None:
    nothing = splat(np.float32(0), SUM_LANES)
    for at in range(start, end):
        case = element(cases, at)
        own, other = case >> PAIR_BITS & 2**SLOTS - 1, case >> PAIR_BITS + SLOTS & 2**SLOTS - 1
        p, q, place = popcount(own), popcount(other), (case & ROWS - 1) * SUM_LANES
        losses = where(unpack(other, SUM_LANES), -value * element(weights, q * SUM_LANES + p), nothing)
        shares = where(unpack(own, SUM_LANES), value * element(weights, p * SUM_LANES + q), losses)
        store(sums, place, load(sums, place, SUM_LANES) + shares)


@inlined
def _hand_over(slot: int, path: np.ndarray, sums: np.ndarray, effects: np.ndarray) -> None:
    """Move a slot's sums to its column."""
    for row in range(effects.shape[1]):
        at = element(path, slot) * effects.shape[1] + row
        put(effects, at, element(effects, at) + element(sums, row * SUM_LANES + slot))
        put(sums, row * SUM_LANES + slot, 0)


@inlined
def _slot_of(column: int, n_slots: int, path: np.ndarray, sums: np.ndarray, effects: np.ndarray) -> int:
    for slot in range(n_slots):
        if element(path, slot) == column:
            return slot
    _hand_over(n_slots, path, sums, effects)
    put(path, n_slots, column)
    return n_slots


@borrowing
def add_exact(
    lines: np.ndarray,
    splits: np.ndarray,
    offsets: np.ndarray,
    leaves: np.ndarray,
    columns: np.ndarray,
    table: np.ndarray,
    weights: np.ndarray,
    cases: np.ndarray,
    pending: np.ndarray,
    bits: np.ndarray,
    path: np.ndarray,
    sums: np.ndarray,
    effects: np.ndarray,
) -> bool:
    """Add the (columns, rows) values against each of a few background rows. False if `cases` is too short.

    `columns` has the two of each split, or -1 to leave out all below it. The arrays from `cases` to `sums`
    are scratch, and the last two start as zeros.
    """
    n_rows = effects.shape[1]
    for tour in range(len(lines)):
        for row in range(n_rows):
            put(cases, tour * n_rows + row, tour * ROWS + row)
    for tree in range(len(offsets) - 1):
        first = element(offsets, tree)
        at, start, end, n_slots, depth = 0, 0, len(lines) * n_rows, 0, 0
        while element(offsets, tree + 1) > first:
            split = first + at
            if at < 0:
                _credit(cases, start, end, element(leaves, first + tree + ~at), weights, sums)
            elif element(columns, 2 * split) >= 0:
                if 5 * end - 4 * start + 4 > len(cases):
                    return False
                a = b = 0
                for side in range(2):
                    a, b = b, _slot_of(element(columns, 2 * split + side), n_slots, path, sums, effects)
                    n_slots = max(n_slots, b + 1)
                for tour in range(len(lines)):
                    line, nibbles = (
                        tour * lines.shape[1] + element(splits, 3 * split),
                        splat(np.uint8(0), ROWS),
                    )
                    for mixture in range(4):
                        nibbles = where(
                            unpack(element(lines, line + mixture), ROWS), nibbles | 1 << mixture, nibbles
                        )
                    store(bits, tour * ROWS, nibbles)
                clear, chosen = _divide(cases, start, end, bits, PAIR_BITS + a, PAIR_BITS + b, table)
                for field, value in enumerate(
                    (np.int64(element(splits, 3 * split + 1)), end, clear, n_slots)
                ):
                    put(pending, 4 * depth + field, value)
                at, start, end, depth = (
                    element(splits, 3 * split + 2),
                    3 * end - 2 * start + 2,
                    chosen,
                    depth + 1,
                )
                continue
            if not depth:
                break
            depth -= 1
            at, start = element(pending, 4 * depth), element(pending, 4 * depth + 1)
            end, n_slots = element(pending, 4 * depth + 2), element(pending, 4 * depth + 3)
    for slot in range(len(path)):
        _hand_over(slot, path, sums, effects)
    return True


# A tour through a kernel. A step changes the distances by the nodes that read its column.


@borrowing
def tour_kernel(
    rows: np.ndarray,
    order: np.ndarray,
    column_words: np.ndarray,
    counts: np.ndarray,
    centres: np.ndarray,
    starts: np.ndarray,
    decay: np.float32,
    coefficients: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Add the scores along one tour, from the background row's distances `starts`.

    Each column has a run of 32-bit words, whose nodes count `counts` times. For each way, `rows` has ROWS
    rows of the bits before their column's step, and then ROWS of those that it flips. `centres` and
    `coefficients` are tiles of (words, CENTRE_LANES) and of (outputs, CENTRE_LANES).
    """
    n_columns, (n_steps, n_rows, n_outputs), stride = len(order), scores.shape, rows.shape[1]
    for tile in range(len(centres)):
        for row in range(n_rows):
            distances = load(starts, tile * CENTRE_LANES, CENTRE_LANES)
            for step in range(n_steps):
                if step:
                    is_back = step > n_columns
                    column, at = (
                        element(order, step - 1 - is_back * n_columns),
                        (2 * is_back * ROWS + row) * stride,
                    )
                    nearing, n_flips = splat(np.int32(0), CENTRE_LANES), 0
                    for word in range(element(column_words, column), element(column_words, column + 1)):
                        flips, count = element(rows, at + ROWS * stride + word), element(counts, word)
                        cells = load(centres, (tile * centres.shape[1] + word) * CENTRE_LANES, CENTRE_LANES)
                        nearing = nearing + popcount((cells ^ element(rows, at + word)) & flips) * count
                        n_flips += popcount(flips) * count
                    distances = distances + n_flips - (nearing << 1)
                values = exp(convert(distances, np.float32) * -decay)
                for output in range(n_outputs):
                    own = load(coefficients, (tile * n_outputs + output) * CENTRE_LANES, CENTRE_LANES)
                    place = (step * n_rows + row) * n_outputs + output
                    put(scores, place, element(scores, place) + total(values * own))
