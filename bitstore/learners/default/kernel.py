"""The kernel of the default model: its node weights, its solver, and whether a large table is worth it."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bitstore.learners import kernel_ridge
from bitstore.learners.boosting import Boosted, BoostParameters, Pages, boost, paged
from bitstore.learners.boosting.losses import LogLoss
from bitstore.learners.default.folded import FoldedData, with_every_fold
from bitstore.matrix import BitMatrix, load
from bitstore.model.blend import KernelExpansion, Metric, weighted_sum
from bitstore.runtime import Plan

EXACT_ROWS = 3000
FIRST_ROWS, TRIAL_ROWS = 600, 1200
RELEVANCE_ROWS = 8192
MOST_CANDIDATES = 8192
LEAST_PICKED, MOST_PICKED = 4096, 8192
MOST_CENTRES, CENTRE_CELLS = 2**16, 2**20
FEWEST_CENTRES = 3000
"""So few predict about as fast as the trees, and are not thinned further."""
MOST_FOLDS, MOST_SWEEPS = 4, 20
TRIAL_TREES = BoostParameters(learning_rate=0.15, max_iter=512, tol=0.003)


@dataclass(frozen=True, eq=False)
class FittedKernel:
    """`weights` and `bias` make raw scores of the terms. The ascending `rows` have held-out `scores`."""

    expansion: KernelExpansion
    ridge: float
    weights: np.ndarray
    bias: np.ndarray
    rows: np.ndarray
    scores: np.ndarray


def most_centres(n_rows: int, n_outputs: int) -> int:
    return min(n_rows, MOST_CENTRES, max(EXACT_ROWS, CENTRE_CELLS // n_outputs))


def _n_picked(n_nodes: int) -> int:
    return int(np.clip(n_nodes // 512 * 512, LEAST_PICKED, MOST_PICKED))


def working_bytes(X: BitMatrix, n_rows: int, n_outputs: int, exact: bool, by_folds: bool) -> int:
    """The most that any step holds at once, on one worker."""
    row_bytes, n_candidates = _n_picked(X.n_nodes) // 8, min(X.n_nodes, MOST_CANDIDATES)
    n_exact, n_centres = n_rows if exact else TRIAL_ROWS, 0 if exact else most_centres(n_rows, n_outputs)
    steps = [
        min(n_rows, RELEVANCE_ROWS) * (n_candidates // 8 + 24 * n_outputs)
        + kernel_ridge.relevance_bytes(n_rows, n_candidates),
        n_exact * ((21 if by_folds else 13) * n_exact + 120 * n_outputs + row_bytes),
        n_centres * (3 * row_bytes // 2 + 8 * n_outputs * (2 * MOST_FOLDS + 8))
        + kernel_ridge.SWEEP_TASK_BYTES * bool(n_centres),
    ]
    return max(steps) + X.scratch + 2**23


def some_rows(folded: FoldedData, count: int) -> np.ndarray:
    return with_every_fold(folded.random(1).permutation(len(folded.y))[:count], folded.folds[folded.sample])


def _targets(folded: FoldedData, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Centred targets, and their means. A positive skewed number has its logarithm as a second output."""
    targets, log = folded.expected(rows), folded.poisson
    if folded.kernel_base:
        targets -= folded.kernel_base.trained[rows]
    elif log and folded.y.min() > 0:
        targets = np.column_stack([targets, np.log(folded.y[rows]) - np.log(log.scale)])
    means = np.average(targets, axis=0, weights=folded.weights[rows])
    return targets - means, means


def fit_metric(folded: FoldedData, rows: np.ndarray, deadline: float, plan: Plan) -> Metric:
    """Learn the nodes' weights on these rows of the sample."""
    n_nodes, rng = folded.X.n_nodes, folded.random(2)
    rows = np.sort(rng.permutation(rows)[:RELEVANCE_ROWS])
    candidates = np.sort(
        rng.permutation(n_nodes if folded.kernel_nodes is None else folded.kernel_nodes)[:MOST_CANDIDATES]
    )
    targets = _targets(folded, rows)[0]
    if not isinstance(folded.loss, LogLoss):  # a logarithm is closer to normal than its number
        targets = targets[:, -1:]
    halfway = (time.monotonic() + deadline) / 2  # the rest is for solving
    words = load(folded.bits[rows][:, candidates], plan)
    weights = kernel_ridge.node_weights(
        words, folded.features[candidates], targets, folded.weights[rows], rng, halfway, plan.workers
    )
    counts, decay = kernel_ridge.counts_by_weight(weights, _n_picked(n_nodes))
    # The weights suit a batch, and more rows lie closer together, which calls for a narrower kernel.
    n_centres = most_centres(len(folded.y), folded.loss.n_outputs)
    return Metric.of(candidates, counts, decay * max(1, n_centres / kernel_ridge.BATCH_ROWS) ** 0.2)


def _centres(folded: FoldedData, metric: Metric, rows: np.ndarray, plan: Plan) -> BitMatrix:
    return BitMatrix.from_words(load(folded.bits[rows][:, metric.nodes], plan), len(metric.nodes))


def _folds_among(folded: FoldedData, rows: np.ndarray, n_folds: int) -> list[np.ndarray]:
    folds = folded.folds[folded.sample[rows]]
    return [np.flatnonzero(folds == fold) for fold in range(n_folds)]


def _calibrated(
    folded: FoldedData, expansion: KernelExpansion, ridge: float, rows: np.ndarray, scores: np.ndarray
) -> FittedKernel:
    """`scores` are the centred scores of these rows, from fits that left them out."""
    held_out, log, means = folded.held_out(rows), folded.poisson, expansion.means.copy()
    if log and len(means) == 2:  # exp(mean(log y)) underestimates mean(y)
        logs = log.predict(scores[:, 1:] + means[1]) / log.scale
        means[1] += np.log(held_out.weights @ (held_out.y / log.scale) / (held_out.weights @ logs))
    terms, origins = folded.links.kernel_terms(scores + means), folded.links.kernel_terms(means[None])
    if folded.kernel_base:
        terms[0] = terms[0] + folded.kernel_base.held_out[rows]
    if isinstance(held_out.loss, LogLoss):
        moved = [term - origin + folded.baseline for term, origin in zip(terms, origins, strict=True)]
        weights = held_out.fit_weights(moved, np.array([1.0, 0.7]), share_sd=5, total_sd=5)
        # This keeps the order of the classes when the held-out rows say nothing.
        weights[0] = max(weights[0], 1e-3)
        bias = folded.baseline - weighted_sum(origins, weights)[0]
    else:
        weights = (
            np.ones(1) if len(terms) == 1 else held_out.fit_weights(terms, np.full(2, 0.5), total_sd=0.005)
        )
        bias = folded.baseline * (1 - weights.sum())
    return FittedKernel(
        replace(expansion, means=means), ridge, weights, bias, rows, weighted_sum(terms, weights) + bias
    )


def advantage_over_trees(folded: FoldedData, trial: FittedKernel, plan: Plan) -> float:
    """The fraction by which averaging with a kernel lowers the trees' loss, on the trial's small sample."""
    rows, loss = some_rows(folded, TRIAL_ROWS), folded.loss
    scores, y, weights = np.zeros((len(rows), loss.n_outputs)), folded.y[rows], folded.weights[rows]
    folds = _folds_among(folded, rows, folded.n_held_out)
    folds = [np.concatenate(folds[at::5]) for at in range(min(5, len(folds)))]
    start = folded.kernel_base.held_out[rows] if folded.kernel_base else None

    def without(pages: Pages, fold: np.ndarray) -> Boosted:
        return boost(pages, y, weights, loss, TRIAL_TREES, held_out=fold, start=start)

    with paged(folded.bits[rows], loss.n_outputs, plan) as pages:
        for fit in pages.map(without, folds):
            scores[fit.held_out] = fit.held_out_scores
    scores, held_out = scores[np.isin(rows, trial.rows)], folded.held_out(trial.rows)
    return 1 - held_out.mean_loss((scores + trial.scores) / 2) / (held_out.mean_loss(scores) or 1)


def solve_exactly(
    folded: FoldedData, metric: Metric, rows: np.ndarray, ridge: float | None, plan: Plan
) -> FittedKernel:
    centres, (targets, means) = _centres(folded, metric, rows, plan), _targets(folded, rows)
    kernel, weights = metric.kernel(centres, centres, np.float64), folded.weights[rows]
    if folded.data.splitter.rows_are_independent:
        held = np.arange(len(rows))
        ridge, coefficients, scores = kernel_ridge.leave_one_out(kernel, targets, weights, ridge)
    else:
        held = np.sort(np.concatenate(folds := _folds_among(folded, rows, folded.n_held_out)))
        ridge, coefficients, scores = kernel_ridge.leave_folds_out(kernel, targets, weights, ridge, folds)
    expansion = KernelExpansion(**vars(metric), centres=centres, coefficients=coefficients, means=means)
    return _calibrated(folded, expansion, ridge, rows[held], scores[held])


def solve_in_time(
    folded: FoldedData, metric: Metric, ridge: float | None, deadline: float, plan: Plan
) -> FittedKernel:
    """Solve exactly, on all the rows or on as many as the deadline allows.

    A solve cannot be interrupted, and its time is at most cubic in the rows. So small ones measure the pace.
    """
    n_rows = len(folded.y)
    count = n_rows if deadline == math.inf else min(n_rows, FIRST_ROWS)
    while True:
        began = time.monotonic()
        fitted = solve_exactly(folded, metric, some_rows(folded, count), ridge, plan)
        now = time.monotonic()
        affordable = count * (max(0, deadline - now) / (now - began + 1e-3)) ** (1 / 3)
        if count == n_rows or affordable < min(n_rows, 1.2 * count):
            return fitted
        count = n_rows if affordable >= n_rows else int(min(affordable, 2 * count))


class Sweeps:
    """A kernel on many rows, beside one for each of the first folds, which gives its held-out scores."""

    def __init__(
        self,
        folded: FoldedData,
        metric: Metric,
        rows: np.ndarray,
        ridge: float,
        n_folds: int,
        deadline: float,
        plan: Plan,
    ) -> None:
        self.folded, self.metric, self.rows, self.ridge = folded, metric, rows, ridge
        self.deadline, self.rng = deadline, folded.random(3)
        self.X, (targets, self.means) = _centres(folded, metric, rows, plan), _targets(folded, rows)
        self.targets = np.broadcast_to(targets[:, None], (len(rows), n_folds + 1, targets.shape[1]))
        folds = folded.folds[folded.sample[rows]]
        self.left_out = np.where(folds < n_folds, folds + 1, 0)
        plan = plan.reserve(3 * self.X.nbytes // 2, "the kernel")
        self.plan = plan.reserve_tasks(kernel_ridge.SWEEP_TASK_BYTES, "the kernel")

    def __iter__(self) -> Iterator[FittedKernel]:
        """A better kernel after each sweep."""
        ridges = self.ridge / self.folded.weights[self.rows]
        for coefficients in kernel_ridge.sweeps(
            self.X, self.metric, self.targets, ridges, self.left_out, self.rng, self.deadline, self.plan
        ):
            self.coefficients = coefficients
            yield self._fitted(self.X, coefficients)

    def thinned(self) -> Iterator[FittedKernel]:
        """The last sweep's kernel on a quarter of its centres, and then on half."""
        for count in (len(self.X) // 4, len(self.X) // 2):
            if count >= FEWEST_CENTRES and time.monotonic() < self.deadline:
                kept, coefficients = kernel_ridge.thinned(
                    self.X,
                    self.metric,
                    self.coefficients,
                    self.left_out,
                    count,
                    self.rng,
                    self.deadline,
                    self.plan,
                )
                yield self._fitted(BitMatrix.from_words(self.X[kept].words(), self.X.n_nodes), coefficients)

    def _fitted(self, centres: BitMatrix, coefficients: np.ndarray) -> FittedKernel:
        held, scores = self.left_out > 0, np.zeros((len(self.X), len(self.means)))
        for model in np.unique(self.left_out[held]).tolist():
            rows = self.left_out == model
            scores[rows] = kernel_ridge.kernel_times(
                self.X[rows], centres, self.metric, coefficients[:, model], self.plan
            )
        expansion = KernelExpansion(
            **vars(self.metric), centres=centres, coefficients=coefficients[:, 0].copy(), means=self.means
        )
        return _calibrated(self.folded, expansion, self.ridge, self.rows[held], scores[held])
