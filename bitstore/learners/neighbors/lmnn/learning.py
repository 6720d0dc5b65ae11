"""The weights, by multiplicative steps on Weinberger and Saul's loss with a diagonal metric.

For a row i, its same-class neighbours j and its nearest rows l of other classes, the loss adds d(i, j) and
max(0, margin + d(i, j) − d(i, l)). Its gradient is what pulls a weight down less what pushes it up, so
multiplying the weight by a power of their ratio descends, and keeps it positive.
"""

from dataclasses import dataclass

import numpy as np

from bitstore.kernels.hamming import differing_sums, hamming, weighted_distances
from bitstore.kernels.simd import read_only
from bitstore.matrix import BitMatrix, load, spans
from bitstore.model.neighbors import thermometer_code
from bitstore.runtime import Plan, map_tasks, track

IMPOSTORS = 15
STEPS_PER_SEARCH = 10
SEARCH_ROWS = 128
POWER = 0.5
# Added to both sides of the ratio, as a share of their mean: a node that few pairs differ in moves little.
DAMPING = 0.5
FAR = np.iinfo(np.int32).max


def levels_per_feature(encoding: str) -> int:
    """How finely a feature is compared while learning."""
    return 1 if encoding == "bits" else 32


def search_width(n_features: int, encoding: str) -> int:
    """The sum of the whole-number weights."""
    return max(8192, 2 * n_features * levels_per_feature(encoding))


@dataclass(frozen=True)
class Pairs:
    """Each row's partners. `real` is false where a class has too few rows to fill a place."""

    others: np.ndarray
    real: np.ndarray


def learn_weights(
    X: BitMatrix,
    codes: np.ndarray,
    weights: np.ndarray,
    *,
    encoding: str,
    n_targets: int,
    margin: float,
    steps: int,
    plan: Plan,
) -> tuple[np.ndarray, np.ndarray]:
    """Better weights than those given, for rows in memory, and the mean loss of a row before each step.

    `margin` is in units of the mean distance to a same-class neighbour at the start.
    """
    fineness, width = levels_per_feature(encoding), search_width(len(weights), encoding)
    even = X if fineness == 1 else thermometer_code(X, encoding, np.full(len(weights), fineness))
    words, losses, unit = read_only(load(even, plan), np.uint64), np.zeros(steps), 0.0

    def by_feature(pairs: Pairs, amounts: np.ndarray) -> np.ndarray:
        sums = differing_sums(words, pairs.others, amounts.astype(np.float32))
        return sums[: even.n_nodes].reshape(-1, fineness).sum(axis=1, dtype=np.float64)

    with track("Learning the weights", steps) as advance:
        for step in range(steps):
            if step % STEPS_PER_SEARCH == 0:
                weighted = thermometer_code(X, encoding, whole_weights(weights, width))
                targets, impostors = _find_pairs(load(weighted, plan), codes, n_targets, plan)
            by_level = np.pad(np.repeat(weights, fineness), (0, -even.n_nodes % 64)).astype(np.float32)
            near, far = (weighted_distances(words, pairs.others, by_level) for pairs in (targets, impostors))
            # Where rows of a class are mostly equal, the other classes set the scale.
            unit = unit or max(_mean(near, targets.real), 0.1 * _mean(far, impostors.real), 1.0)
            intrusions = np.maximum(margin * unit + near[:, :, None] - far[:, None, :], 0)
            intrusions *= targets.real[:, :, None] & impostors.real[:, None, :]
            losses[step] = (near[targets.real].sum() + intrusions.sum()) / (unit * len(X))
            down = by_feature(targets, (intrusions > 0).sum(axis=2) + targets.real)
            up = by_feature(impostors, (intrusions > 0).sum(axis=1))
            damping = DAMPING * (down + up).mean() / 2 or 1.0
            weights = weights * ((up + damping) / (down + damping)) ** POWER
            advance()
    return weights, losses


def _mean(values: np.ndarray, real: np.ndarray) -> float:
    return float(values[real].sum(dtype=np.float64)) / max(1, int(real.sum()))


def _find_pairs(words: np.ndarray, codes: np.ndarray, n_targets: int, plan: Plan) -> list[Pairs]:
    """Each row's nearest rows of its own class, and of the others."""
    blocks = map_tasks(
        _nearest_by_side, spans(len(words), SEARCH_ROWS), words, codes, n_targets, workers=plan.workers
    )
    sides = (np.concatenate(side) for side in zip(*blocks, strict=True))
    return [Pairs(keys & 0xFFFFFFFF, keys >> 32 < FAR) for keys in sides]


def _nearest_by_side(rows: slice, words: np.ndarray, codes: np.ndarray, n_targets: int) -> list[np.ndarray]:
    """Keys of a distance above a row number, so that ties go to the lower row."""
    distances, same = hamming(words[rows], words), codes[rows, None] == codes
    np.fill_diagonal(distances[:, rows], FAR)
    found = []
    for side, count in ((same, n_targets), (~same, IMPOSTORS)):
        keys = np.where(side, distances, FAR).astype(np.int64) << 32 | np.arange(len(words))
        keys.partition(min(count, len(words)) - 1, axis=1)
        found.append(np.sort(keys[:, :count], axis=1))
    return found


def whole_weights(weights: np.ndarray, total: int) -> np.ndarray:
    """Whole numbers in the same proportions that add up to `total`, each within 1 of its share."""
    ends = np.cumsum(weights, dtype=np.float64)
    return np.diff(np.rint(ends * (total / ends[-1])).astype(np.int64), prepend=0)
