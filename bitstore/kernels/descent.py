"""Coordinate descent on the dual of a linear model, with products read from Hamming distances.

The product of rows i and j is `shift[i] + shift[j] - distance / 2`. A model is a weight `alpha` for each
row, and `scores` is kept equal to the products times `alpha`.
"""

import numpy as np

from bitstore.kernels.simd import inlined, kernel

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


@kernel
def add_scores(
    table: np.ndarray,
    at: np.ndarray,
    rows: np.ndarray,
    shift: np.ndarray,
    change: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Add to `scores` what follows from a `change` of the weights of `rows`, which are `table[at]`."""
    moved = np.flatnonzero(change)
    if not len(moved):
        return
    # Four rows share each load and store of a score; a short last group is filled with rows of no weight.
    lines, halves = np.full(len(moved) + 3, at[moved[0]]), np.zeros(len(moved) + 3)
    for place, i in enumerate(moved):
        lines[place], halves[place] = at[i], change[i] / 2
    for first in range(0, len(moved), 4):
        i, j, k, m = lines[first : first + 4]
        a, b, c, d = table[i], table[j], table[k], table[m]
        p, q, r, s = halves[first : first + 4]
        for row in range(len(scores)):
            scores[row] -= (p * a[row] + q * b[row]) + (r * c[row] + s * d[row])
    total = shifted = 0.0
    for i in moved:
        total += change[i]
        shifted += change[i] * shift[rows[i]]
    for row in range(len(scores)):
        scores[row] += shifted + total * shift[row]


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
        gathered = np.zeros(size, np.bool_)
        for model in models:
            local, change = scores[model][these], np.zeros(size)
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
                change[i] += new - old
                line = products[i]
                for j in range(size):
                    local[j] += (new - old) * line[j]
            add_scores(table, lines, these, shift, change, scores[model])
