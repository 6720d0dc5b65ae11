"""Large-margin nearest neighbours: node weights by Weinberger and Saul's loss, and k-NN under them.

For a row i, its same-class neighbours j and its nearest rows l of other classes, the loss adds d(i, j) and
max(0, margin + d(i, j) − d(i, l)). Its gradient is what pulls a weight down less what pushes it up, so
multiplying the weight by a power of their ratio descends, and keeps it positive.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

import numpy as np

from bitstore.kernels.hamming import differing_sums, hamming, weighted_distances
from bitstore.kernels.simd import read_only
from bitstore.learners.folds import stratified_order
from bitstore.learners.neighbors import KNeighborsClassifier, Weights
from bitstore.learners.random_layer import seed_from
from bitstore.learners.training_data import TrainingData
from bitstore.matrix import BitMatrix, load, spans
from bitstore.matrix.encodings import count_features
from bitstore.matrix.slabs import plan_width
from bitstore.messages import parameter
from bitstore.model.fields import Array
from bitstore.model.neighbors import READING_BYTES, NodeWeights, thermometer_code
from bitstore.ranges import Count, Positive
from bitstore.runtime import Memory, Plan, map_tasks, track
from bitstore.runtime.parallel import locally

IMPOSTORS = 15
STEPS_PER_SEARCH = 10
SEARCH_ROWS = 128
POWER = 0.5
# Added to both sides of the ratio, as a share of their mean: a node that few pairs differ in moves little.
DAMPING = 0.5
FAR = np.iinfo(np.int32).max


class LMNN(KNeighborsClassifier):
    """k-NN under node weights that pull a row's `n_targets` same-class neighbours in, and push rows of other
    classes past a `margin`, which is in units of the mean distance to those neighbours.

    The weights are learned in `max_iter` steps on at most `max_rows` rows; the search is exact, over all
    rows. `weights_` are whole numbers, and a distance is their sum over the nodes that differ. With words
    as numbers there is a weight for each word, and it multiplies the absolute difference. Sample
    weights count in the vote alone.
    """

    loss_curve_: Annotated[np.ndarray, Array("f8", "steps")]
    n_iter_: int

    def __init__(
        self,
        n_neighbors: Annotated[int, Count()] = 5,
        weights: Weights = "uniform",
        n_targets: Annotated[int, Count()] = 3,
        margin: Annotated[float, Positive()] = 2.0,
        max_iter: Annotated[int, Count()] = 40,
        max_rows: Annotated[int, Count(2)] = 8192,
        encoding: str = "bits",
        random_state: Any = 0,
        memory: Memory = None,
    ) -> None:
        super().__init__(n_neighbors, weights, memory)
        self.n_targets = n_targets
        self.margin = margin
        self.max_iter = max_iter
        self.max_rows = max_rows
        self.encoding = encoding
        self.random_state = random_state

    def _fit(self, data: TrainingData, plan: Plan) -> None:
        super()._fit(data, plan)
        X, n_rows = self.predictor_.bits, min(len(data), self.max_rows)
        rest = plan_width(plan, X, partial(self._need, n_rows), "LMNN", f"lower {parameter('max_rows')}")
        workers = min(plan.workers, 1 + rest.spare // (X.scratch + self._task_bytes(n_rows)))
        plan = replace(plan, workers=workers)  # the steps below reserve what `_need` counts

        order = stratified_order(data.y, seed_from(self.random_state))
        sample = np.sort(order[np.arange(n_rows) * len(X) // n_rows])
        n_features = count_features(X.n_nodes, self.encoding)
        held = BitMatrix.from_words(load(X[sample], plan), X.n_nodes)
        with locally():
            weights, self.loss_curve_ = learn_weights(
                held,
                data.y[sample],
                np.ones(n_features),
                encoding=self.encoding,
                n_targets=self.n_targets,
                margin=self.margin,
                steps=self.max_iter,
                plan=plan,
            )
        metric = NodeWeights(self.encoding, whole_weights(weights, search_width(n_features, self.encoding)))
        bits = thermometer_code(X, self.encoding, metric.weights)
        self.predictor_, self.n_iter_ = replace(self.predictor_, bits=bits, metric=metric), self.max_iter

    @property
    def weights_(self) -> np.ndarray:
        assert self.predictor_.metric
        return self.predictor_.metric.weights

    def _task_bytes(self, n_rows: int) -> int:
        return max(READING_BYTES, 32 * SEARCH_ROWS * n_rows)

    def _need(self, n_rows: int, n_nodes: int) -> float:
        width = search_width(count_features(n_nodes, self.encoding), self.encoding)
        levels = width * (1 if self.encoding == "bits" else 1.5)
        triples = 16 * IMPOSTORS * (min(self.n_targets, n_rows) + 4)
        return n_rows * ((n_nodes + levels) / 8 + triples) + 48 * width + self._task_bytes(n_rows)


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
