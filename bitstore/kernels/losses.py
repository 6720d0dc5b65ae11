"""The gradients and hessians of boosting's losses, and their sums in each leaf.

A gradient here points downhill. The arrays are float32, and padded as `trees.py` describes.
"""

from typing import Any

import numpy as np

from bitstore.kernels.simd import (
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
    total,
    where,
)
from bitstore.kernels.trees import CLASS_LANES

SQUARED, HUBER, PINBALL, LOGISTIC, POISSON, TWEEDIE = range(6)
COPIES = 4
"""Rows take turns among copies of a leaf's sums, so that a row need not wait for the one before it."""
BOUND_ROWS = 4096
"""The bound of Huber's loss is a quantile of at most this many residuals."""


@inlined
def exp(x: Any) -> Any:
    """e to the power of each lane, to 6 digits. The power is kept within ±25, clear of slow denormals."""
    x = where(x > 25, 25, where(x < -25, -25, x))
    # Adding 1.5 * 2**23 rounds to a whole number, and leaves it in the last bits.
    shifted = x * 1.442695041 + 12582912.0
    rest = x - (shifted - 12582912.0) * 0.693147181
    series = ((((rest * (1 / 120) + 1 / 24) * rest + 1 / 6) * rest + 0.5) * rest + 1) * rest + 1
    return reinterpret(reinterpret(series, np.int32) + (reinterpret(shifted, np.int32) << 23), np.float32)


@inlined
def differentiate(
    kind: int,
    shape: float,
    scores: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    gradients: np.ndarray,
    hessians: np.ndarray,
) -> None:
    """For one output. The `shape` is Huber's bound, the pinball loss's quantile or Tweedie's power."""
    zero = splat(np.float32(0), 16)
    for row in range(0, len(y), 16):
        score, target, weight = load(scores, row, 16), load(y, row, 16), load(weights, row, 16)
        slope, curvature = target - score, zero + 1
        if kind == HUBER:
            slope = where(slope > shape, shape, where(slope < -shape, -shape, slope))
        elif kind == PINBALL:
            slope = where(slope > 0, shape, where(slope < 0, shape - 1, zero))
        elif kind == LOGISTIC:
            odds = exp(score)
            no = (zero + 1) / (odds + 1)
            slope, curvature = where(target > 0, no, odds * no * -1), odds * no * no
        elif kind == POISSON:
            curvature = exp(score)
            slope = target - curvature
        elif kind == TWEEDIE:
            seen, expected = exp(score * (1 - shape)) * target, exp(score * (2 - shape))
            slope, curvature = seen - expected, seen * (shape - 1) + expected * (2 - shape)
        store(gradients, row, slope * weight)
        store(hessians, row, curvature * weight)


@inlined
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
            store(probabilities, at, exp(load(probabilities, at, 16)))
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


@inlined
def sum_by_leaf(
    leaf_of: np.ndarray, gradients: np.ndarray, hessians: np.ndarray, copies: np.ndarray, sums: np.ndarray
) -> None:
    """Add each row's gradient and hessian to `sums`, of shape (leaves, 2, 1). `copies` is and stays zeros."""
    for first in range(0, len(leaf_of), COPIES):
        for copy in range(COPIES):
            at = 2 * (COPIES * element(leaf_of, first + copy) + copy)
            gradient, hessian = element(gradients, first + copy), element(hessians, first + copy)
            put(copies, at, element(copies, at) + gradient)
            put(copies, at + 1, element(copies, at + 1) + hessian)
    for at in range(COPIES * len(sums)):
        store(sums, at // COPIES * 2, load(sums, at // COPIES * 2, 2) + load(copies, 2 * at, 2))
        store(copies, 2 * at, splat(np.float32(0), 2))


@inlined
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


# The losses whose leaves are quantiles of the residuals.


@inlined
def _byte(value: np.float32, shift: int) -> np.int64:
    """A byte of the whole number that has the value's place among all floats."""
    bits = np.int64(np.float32(value).view(np.int32))
    return (bits ^ (bits >> 31 | 2**31)) >> shift & 255


@kernel
def quantiles_by_leaf(
    leaf_of: np.ndarray, n_leaves: int, values: np.ndarray, weights: np.ndarray, quantile: float
) -> np.ndarray:
    """The weighted quantile of the values in each leaf, or 0 where they weigh nothing.

    A radix selection: each pass finds the next byte of every leaf's quantile, and drops the rows without it.
    """
    rows, n_rows = np.empty(len(leaf_of), np.int32), 0
    for row in range(len(leaf_of)):
        put(rows, n_rows, row)
        n_rows += element(weights, row) > 0
    mass, wanted, chosen = np.empty(256 * n_leaves), np.empty(n_leaves), np.empty(n_leaves, np.int32)
    for shift in range(24, -1, -8):
        for at in range(len(mass)):
            put(mass, at, 0)
        for row in rows[:n_rows]:
            at = 256 * element(leaf_of, row) + _byte(element(values, row), shift)
            put(mass, at, element(mass, at) + element(weights, row))
        for leaf in range(n_leaves):
            if shift == 24:
                wanted[leaf] = 0
                for at in range(256 * leaf, 256 * leaf + 256):
                    wanted[leaf] += element(mass, at)
                wanted[leaf] *= quantile
            below = 0.0
            for byte in range(256):
                own = element(mass, 256 * leaf + byte)
                if own > 0:
                    chosen[leaf], wanted[leaf], below = byte, wanted[leaf] - below, own
                    if own >= wanted[leaf]:
                        break
        n_before, n_rows = n_rows, 0
        for row in rows[:n_before]:
            put(rows, n_rows, row)
            n_rows += _byte(element(values, row), shift) == element(chosen, element(leaf_of, row))
    quantiles = np.empty(n_leaves, np.float32)
    for leaf in range(n_leaves):
        put(quantiles, leaf, 0)
    for row in rows[:n_rows]:
        put(quantiles, element(leaf_of, row), element(values, row))
    return quantiles


@kernel
def huber_bound(scores: np.ndarray, y: np.ndarray, weights: np.ndarray, quantile: float) -> float:
    """That quantile of the sizes of the residuals that are not zero."""
    step = len(y) // BOUND_ROWS + 1
    count = (len(y) + step - 1) // step
    one_leaf, sizes, own = (
        np.empty(count, np.uint16),
        np.empty(count, np.float32),
        np.empty(count, np.float32),
    )
    for at in range(count):
        one_leaf[at], sizes[at] = 0, abs(y[step * at] - element(scores, step * at))
        own[at] = weights[step * at] * (sizes[at] > 0)
    return np.float64(quantiles_by_leaf(one_leaf, np.int64(1), sizes, own, quantile)[0])


@kernel
def robust_steps(
    leaf_of: np.ndarray,
    n_leaves: int,
    quantile: float,
    bound: float,
    scores: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    steps: np.ndarray,
) -> None:
    """Friedman's weighted steps: a leaf's quantile of the residuals, plus the rest of each up to a bound."""
    for row in range(0, len(y), 16):
        store(steps, row, load(y, row, 16) - load(scores, row, 16))
    quantiles = quantiles_by_leaf(leaf_of, n_leaves, steps, weights, quantile)
    for row in range(0, len(y), 16):
        centre = reinterpret(gather(quantiles, 0, convert(load(leaf_of, row, 16), np.int32)), np.float32)
        rest = load(steps, row, 16) - centre
        rest = where(rest > bound, bound, where(rest < -bound, -bound, rest))
        store(steps, row, (centre + rest) * load(weights, row, 16))
