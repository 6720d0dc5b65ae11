"""Linear algebra for the linear and kernel models."""

from typing import Any

import numpy as np
from numba.extending import overload

from bitstore.kernels.bits import transposed
from bitstore.kernels.simd import (
    WIDE,
    aligned,
    convert,
    element,
    fma,
    inlined,
    kernel,
    load,
    prefetch,
    read_only,
    splat,
    store,
    unpack,
    where,
)

# Products of packed bits with numbers.
#
# Four nodes have 16 patterns. A table holds the sum of their weights for each, a cache line of columns at a
# time, so that one vector addition does the work of 4 nodes times 8 or 16 columns. For one or two columns,
# the bits serve as the masks of additions instead.

BAND = 1024  # rows that share one table
FEW_COLUMNS = 2


def _lanes(array: np.ndarray) -> Any:
    """Elements in 64 bytes, as a constant that the compiler sees."""


@overload(_lanes, jit_options={"forceinline": True})
def _lanes_of(array):  # type: ignore[no-untyped-def]  # Numba compares annotations too
    lanes = 512 // array.dtype.bitwidth
    return lambda array: lanes


def _line(array: np.ndarray, index: int) -> Any:
    """The 64 bytes from a flat index on, as a vector."""


@overload(_line, jit_options={"forceinline": True})
def _line_of(array, index):  # type: ignore[no-untyped-def]  # Numba compares annotations too
    lanes = 512 // array.dtype.bitwidth
    return lambda array, index: load(array, index, lanes)


def times(words: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`bits @ weights` for float32 or float64 (nodes, columns) weights, in a fixed order of additions."""
    n_nodes, n_columns = weights.shape
    if words.shape[1] != -(-n_nodes // 64):
        raise ValueError(f"Cannot multiply words of shape {words.shape} by weights of {weights.shape}.")
    if n_columns <= FEW_COLUMNS and weights.dtype != np.float32:
        lines, results = np.zeros((n_columns, 64 * words.shape[1])), np.empty((n_columns, len(words)))
        lines[:, :n_nodes] = weights.T
        for line, result in zip(lines, results, strict=True):
            _masked_times(read_only(words, np.uint64).view(np.uint32), line, result)
        return results.T
    dtype = np.dtype(np.float32 if weights.dtype == np.float32 else np.float64)
    padded = np.zeros((64 * words.shape[1], n_columns + -n_columns % (64 // dtype.itemsize)), dtype)
    padded[:n_nodes, :n_columns] = weights
    products = np.empty((len(words), padded.shape[1]), dtype)
    _times(read_only(words, np.uint64), padded, products)
    return products[:, :n_columns]


def transposed_times(words: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`bits.T @ values`, with a row for each of the 64 nodes of every word."""
    if len(values) != len(words):
        raise ValueError(f"Cannot multiply words of shape {words.shape} by values of {values.shape}.")
    if values.shape[1] > FEW_COLUMNS:
        return times(transposed(words), values)
    results = np.zeros((values.shape[1], 64 * words.shape[1]))
    for line, result in zip(values.T, results, strict=True):
        _masked_sums(read_only(words, np.uint64), read_only(line, np.float64), result)
    return results.T


@kernel
def _masked_times(halves: np.ndarray, weights: np.ndarray, products: np.ndarray) -> None:
    n_rows, width = halves.shape
    lanes, own = np.empty(32), aligned(len(weights), np.float64)
    own[:] = weights
    for i in range(0, n_rows, 4):
        # A short last tile repeats the last row.
        last = (n_rows - 1) * width
        r0, r1, r2, r3 = (
            i * width,
            min((i + 1) * width, last),
            min((i + 2) * width, last),
            min((i + 3) * width, last),
        )
        s0 = s1 = s2 = s3 = splat(0.0, 32)
        for h in range(width):
            part = load(own, 32 * h, 32)
            s0 = where(unpack(element(halves, r0 + h), 32), s0 + part, s0)
            s1 = where(unpack(element(halves, r1 + h), 32), s1 + part, s1)
            s2 = where(unpack(element(halves, r2 + h), 32), s2 + part, s2)
            s3 = where(unpack(element(halves, r3 + h), 32), s3 + part, s3)
        sums = s0, s1, s2, s3
        for r in range(min(4, n_rows - i)):
            store(lanes, 0, sums[r])
            store(
                lanes, 0, (load(lanes, 0, 8) + load(lanes, 8, 8)) + (load(lanes, 16, 8) + load(lanes, 24, 8))
            )
            total = 0.0
            for lane in range(8):
                total += lanes[lane]
            products[i + r] = total


@kernel
def _masked_sums(words: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    n_rows, n_words = words.shape
    own = aligned(len(sums), np.float64)
    for top in range(0, n_rows, 16):
        for w in range(n_words):
            prefetch(words, (top + 16) * n_words + 16 * w)  # the next rows, which are read out of order
            prefetch(words, (top + 16) * n_words + 16 * w + 8)
            part = load(own, 64 * w, 64)
            for i in range(top, min(top + 16, n_rows)):
                part = where(unpack(element(words, i * n_words + w), 64), part + element(values, i), part)
            store(own, 64 * w, part)
    sums[:] = own


@kernel
def _times(words: np.ndarray, weights: np.ndarray, products: np.ndarray) -> None:
    n_rows, n_words = words.shape
    n_columns = weights.shape[1]
    lanes = _lanes(weights)
    table = aligned(256 * lanes, weights.dtype)
    sums = aligned(BAND * lanes, weights.dtype)
    stride = BAND + 8  # keeps the panel's words in different cache sets
    panel = np.empty(8 * stride, np.uint64)
    for top in range(0, n_rows, BAND):
        height = min(BAND, n_rows - top)
        for column in range(0, n_columns, lanes):
            sums[:] = 0
            for first in range(0, n_words, 8):
                depth = min(8, n_words - first)
                for i in range(height):
                    for w in range(depth):
                        panel[np.uint64(w * stride + i)] = element(words, (top + i) * n_words + first + w)
                for w in range(depth):
                    for node in range(64):
                        weight = _line(weights, (64 * (first + w) + node) * n_columns + column)
                        start, known = node // 4 * 16, 1 << node % 4
                        for at in range(start, start + known):
                            store(table, (at + known) * lanes, _line(table, at * lanes) + weight)
                    _add_lookups(panel, w * stride, height, table, sums)
            for i in range(height):
                store(products, (top + i) * n_columns + column, _line(sums, i * lanes))


@kernel
def _add_lookups(panel: np.ndarray, start: int, height: int, table: np.ndarray, sums: np.ndarray) -> None:
    lanes = _lanes(table)
    for i in range(height):
        word = np.int64(element(panel, start + i))
        even = _line(sums, i * lanes) + _line(table, (word & 15) * lanes)
        odd = _line(table, (16 + (word >> 4 & 15)) * lanes)
        for nibble in range(2, 16, 2):
            even = even + _line(table, (16 * nibble + (word >> 4 * nibble & 15)) * lanes)
            odd = odd + _line(table, (16 * nibble + 16 + (word >> 4 * nibble + 4 & 15)) * lanes)
        store(sums, i * lanes, even + odd)


# Coordinate descent on the dual of a linear model, with products read from Hamming distances.
#
# The product of rows i and j is `shift[i] + shift[j] - distance / 2`. A model is a weight `alpha` for each
# row, and `scores` is kept equal to the products times `alpha`.

SQUARED, SQUARED_HINGE, LOGISTIC = range(3)


@inlined
def _best_alpha(loss: int, target: float, cost: float, own: float, alpha: float, score: float) -> float:
    """The best weight for one row, whose product with itself is `own`, given all the others."""
    rest = score - own * alpha
    if loss != LOGISTIC:
        best = (target - rest) / (own + 0.5 / cost)
        return 0.0 if loss == SQUARED_HINGE and best * target < 0 else best
    # Newton's method on the margin never leaves the side of zero that holds the root, and so converges.
    rest, reach = target * rest, own * cost
    side = 1.0 if rest + reach / 2 > 0 else -1.0
    margin, miss = target * score, 0.0
    for _ in range(60):
        margin = side * max(side * margin, 0.0)
        miss = 1 / (1 + np.exp(margin))
        slope = miss * (1 - miss)
        step = (margin - rest - reach * miss) / (1 + reach * slope)
        if abs(step) < 1e-4:
            return target * cost * (miss + slope * step)
        margin -= step
    return target * cost * miss


_SCORES = 16 if WIDE else 4  # a vector of so many for each of eight rows fills half of the registers


@kernel
def add_scores(
    table: np.ndarray,
    at: np.ndarray,
    rows: np.ndarray,
    shift: np.ndarray,
    models: np.ndarray,
    changes: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Add to `scores[models]` what follows from `changes` of the weights of `rows`, which are `table[at]`.

    The models share each load of a distance. A change of 0 adds nothing, so no model depends on another.
    """
    n_rows, n_moved = scores.shape[1], 0
    # A short last group of eight is filled with rows of no weight.
    starts, halves = np.zeros(len(at) + 7, np.int64), np.zeros((len(models), len(at) + 7))
    for i in range(len(at)):
        has_moved = False
        for m in range(len(models)):
            halves[m, n_moved] = changes[m, i] / -2
            has_moved |= changes[m, i] != 0
        starts[n_moved] = at[i] * n_rows
        n_moved += has_moved
    whole = n_rows - n_rows % _SCORES
    for first in range(0, n_moved, 8):
        s0, s1, s2, s3, s4, s5, s6, s7 = starts[first : first + 8]
        for j in range(0, whole, _SCORES):
            d0, d1, d2, d3 = (
                _run(table, s0 + j),
                _run(table, s1 + j),
                _run(table, s2 + j),
                _run(table, s3 + j),
            )
            d4, d5, d6, d7 = (
                _run(table, s4 + j),
                _run(table, s5 + j),
                _run(table, s6 + j),
                _run(table, s7 + j),
            )
            for i in range(first, first + 8):
                prefetch(table, element(starts, i) + j + 128)
            for m in range(len(models)):
                h, place = m * halves.shape[1] + first, element(models, m) * n_rows + j
                sums = fma(d0, element(halves, h), load(scores, place, _SCORES))
                sums = fma(d2, element(halves, h + 2), fma(d1, element(halves, h + 1), sums))
                sums = fma(d4, element(halves, h + 4), fma(d3, element(halves, h + 3), sums))
                sums = fma(d6, element(halves, h + 6), fma(d5, element(halves, h + 5), sums))
                store(scores, place, fma(d7, element(halves, h + 7), sums))
    for m, model in enumerate(models):
        total = shifted = 0.0
        for i in range(len(at)):
            total += changes[m, i]
            shifted += changes[m, i] * shift[rows[i]]
            for j in range(whole, n_rows):
                scores[model, j] -= changes[m, i] / 2 * table[at[i], j]
        own = scores[model]
        for j in range(n_rows):
            own[j] += shifted + total * shift[j]


@inlined
def _run(table: np.ndarray, index: int) -> Any:
    return convert(load(table, index, _SCORES), np.float64)


@kernel
def descend(
    table: np.ndarray,
    at: np.ndarray,
    rows: np.ndarray,
    shift: np.ndarray,
    loss: int,
    block: int,
    sweeps: int,
    models: np.ndarray,
    targets: np.ndarray,
    costs: np.ndarray,
    alpha: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Improve the weights of `rows` in several models, which share each block while it is in cache."""
    products = np.empty((block, block))
    for start in range(0, len(rows), block):
        these, lines = rows[start : start + block], at[start : start + block]
        size = len(these)
        gathered, changes = np.zeros(size, np.bool_), np.zeros((len(models), size))
        for m, model in enumerate(models):
            local = scores[model][these]
            for visit in range(sweeps * size):
                i = visit % size
                row = these[i]
                if costs[model, row] == 0:
                    continue
                old = alpha[model, row]
                new = _best_alpha(loss, targets[model, row], costs[model, row], 2 * shift[row], old, local[i])
                if new == old:
                    continue
                if not gathered[i]:
                    gathered[i] = True
                    for j in range(size):
                        products[i, j] = shift[row] + shift[these[j]] - table[lines[i], these[j]] / 2
                alpha[model, row] = new
                changes[m, i] += new - old
                line = products[i]
                for j in range(size):
                    local[j] += (new - old) * line[j]
        add_scores(table, lines, these, shift, models, changes, scores)


# The diagonal of an inverse matrix, from its tridiagonal form.


def inverse_diagonals(basis: np.ndarray, pivots: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
    """For each of several tridiagonal matrices `T = L D Lᵀ`, the diagonal of `basisᵀ T⁻¹ basis`.

    A row of `pivots` is the diagonal of one D. The same row of `multipliers` has L[k, k - 1] at k.
    """
    solved, diagonals = np.zeros((2, len(pivots), basis.shape[1]))
    _add_squares(basis, pivots, multipliers, solved, diagonals)
    return diagonals


@kernel
def _add_squares(
    basis: np.ndarray, pivots: np.ndarray, multipliers: np.ndarray, solved: np.ndarray, diagonals: np.ndarray
) -> None:
    for k in range(len(basis)):  # `solved` holds row k of L⁻¹ basis
        for m in range(len(pivots)):
            multiplier, weight = multipliers[m, k], 1 / pivots[m, k]
            for i in range(basis.shape[1]):
                value = basis[k, i] - multiplier * solved[m, i]
                solved[m, i] = value
                diagonals[m, i] += weight * value * value
