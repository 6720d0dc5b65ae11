"""Gradients and hessians of the losses, and their sums in each leaf. A gradient here points downhill."""

from typing import Any

import numpy as np

from bitstore.kernels.boosting import CLASS_LANES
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
