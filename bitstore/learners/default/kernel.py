"""The kernel of the default model: its node weights, its solver, and whether a large table is worth it."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bitstore.learners.boosting import Settings, boost, paged
from bitstore.learners.boosting.losses import LogLoss
from bitstore.learners.default.problem import Problem, with_every_fold
from bitstore.learners.kernel_ridge import gauss_seidel, relevance
from bitstore.learners.kernel_ridge.exact import leave_folds_out, leave_one_out
from bitstore.matrix import BitMatrix, load
from bitstore.model.blend import KernelExpansion, Metric, weighted_sum
from bitstore.runtime import Plan

EXACT_ROWS = 3000
FIRST_ROWS, TRIAL_ROWS = 600, 1200
RELEVANCE_ROWS = 8192
MOST_CANDIDATES = 8192
LEAST_PICKED, MOST_PICKED = 4096, 8192
MOST_CENTRES, CENTRE_CELLS = 2**16, 2**20
MOST_FOLDS, MOST_SWEEPS = 4, 20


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
        + relevance.working_bytes(n_rows, n_candidates),
        n_exact * ((21 if by_folds else 13) * n_exact + 120 * n_outputs + row_bytes),
        n_centres * (row_bytes + 8 * n_outputs * (MOST_FOLDS + 8))
        + gauss_seidel.TASK_BYTES * bool(n_centres),
    ]
    return max(steps) + X.scratch + 2**23


def some_rows(problem: Problem, count: int) -> np.ndarray:
    return with_every_fold(
        problem.random(1).permutation(len(problem.y))[:count], problem.folds[problem.sample]
    )


def _targets(problem: Problem, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Centred targets, and their means. A positive skewed number has its logarithm as a second output."""
    targets, log = problem.expected(rows), problem.scale.log
    if log and problem.y.min() > 0:
        targets = np.column_stack([targets, np.log(problem.y[rows]) - np.log(log.scale)])
    means = np.average(targets, axis=0, weights=problem.weights[rows])
    return targets - means, means


def fit_metric(problem: Problem, rows: np.ndarray, deadline: float, plan: Plan) -> Metric:
    """Learn the nodes' weights on these rows of the sample."""
    n_nodes, rng = problem.X.n_nodes, problem.random(2)
    rows = np.sort(rng.permutation(rows)[:RELEVANCE_ROWS])
    candidates = np.sort(rng.permutation(n_nodes)[:MOST_CANDIDATES])
    targets = _targets(problem, rows)[0]
    if not isinstance(problem.scale.loss, LogLoss):  # a logarithm is closer to normal than its number
        targets = targets[:, -1:]
    halfway = (time.monotonic() + deadline) / 2  # the rest is for solving
    words = load(problem.bits[rows][:, candidates], plan)
    weights = relevance.node_weights(
        words, problem.features[candidates], targets, problem.weights[rows], rng, halfway
    )
    counts, decay = relevance.counts_by_weight(weights, _n_picked(n_nodes))
    # The weights suit a batch, and more rows lie closer together, which calls for a narrower kernel.
    n_centres = most_centres(len(problem.y), problem.scale.loss.n_outputs)
    return Metric.of(candidates, counts, decay * max(1, n_centres / relevance.BATCH_ROWS) ** 0.2)


def _centres(problem: Problem, metric: Metric, rows: np.ndarray, plan: Plan) -> BitMatrix:
    return BitMatrix.from_words(load(problem.bits[rows][:, metric.nodes], plan), len(metric.nodes))


def _folds_among(problem: Problem, rows: np.ndarray, n_folds: int) -> list[np.ndarray]:
    folds = problem.folds[problem.sample[rows]]
    return [np.flatnonzero(folds == fold) for fold in range(n_folds)]


def _calibrated(
    problem: Problem, expansion: KernelExpansion, ridge: float, rows: np.ndarray, scores: np.ndarray
) -> FittedKernel:
    """`scores` are the centred scores of these rows, from fits that left them out."""
    held_out, log, means = problem.held_out(rows), problem.scale.log, expansion.means.copy()
    if log and len(means) == 2:  # exp(mean(log y)) underestimates mean(y)
        logs = log.predict(scores[:, 1:] + means[1]) / log.scale
        means[1] += np.log(held_out.weights @ (held_out.y / log.scale) / (held_out.weights @ logs))
    terms, origins = (
        problem.scale.links.kernel_terms(scores + means),
        problem.scale.links.kernel_terms(means[None]),
    )
    if isinstance(held_out.loss, LogLoss):
        moved = [term - origin + problem.baseline for term, origin in zip(terms, origins, strict=True)]
        weights = held_out.fit_weights(moved, np.array([1.0, 0.7]), share_sd=5, total_sd=5)
        weights[0] = max(
            weights[0], 1e-3
        )  # keeps the order of the classes when the held-out rows say nothing
        bias = problem.baseline - weighted_sum(origins, weights)[0]
    else:
        weights = (
            np.ones(1) if len(terms) == 1 else held_out.fit_weights(terms, np.full(2, 0.5), total_sd=0.005)
        )
        bias = problem.baseline * (1 - weights.sum())
    return FittedKernel(
        replace(expansion, means=means), ridge, weights, bias, rows, weighted_sum(terms, weights) + bias
    )


def advantage_over_trees(problem: Problem, trial: FittedKernel, plan: Plan) -> float:
    """The fraction by which averaging with a kernel lowers the trees' loss, on the trial's small sample."""
    rows, loss = some_rows(problem, TRIAL_ROWS), problem.scale.loss
    scores, y, weights = np.zeros((len(rows), loss.n_outputs)), problem.y[rows], problem.weights[rows]
    folds = _folds_among(problem, rows, 1 if problem.in_time else problem.n_folds)
    folds = [np.concatenate(folds[at::5]) for at in range(min(5, len(folds)))]
    with paged(problem.bits[rows], loss.n_outputs, plan) as pages:
        for fold in folds:
            fit = boost(
                pages, y, weights, loss, Settings(learning_rate=0.15, max_iter=512, tol=0.003), held_out=fold
            )
            scores[fit.held_out] = fit.held_out_scores
    scores, held_out = scores[np.isin(rows, trial.rows)], problem.held_out(trial.rows)
    return 1 - held_out.mean_loss((scores + trial.scores) / 2) / (held_out.mean_loss(scores) or 1)


def solve_exactly(
    problem: Problem, metric: Metric, rows: np.ndarray, ridge: float | None, plan: Plan
) -> FittedKernel:
    centres, (targets, means) = _centres(problem, metric, rows, plan), _targets(problem, rows)
    kernel, weights = metric.kernel(centres, centres, np.float64), problem.weights[rows]
    folds = (
        []
        if problem.data.splitter.rows_are_independent
        else _folds_among(problem, rows, 1 if problem.in_time else problem.n_folds)
    )
    if folds:
        ridge, coefficients, scores = leave_folds_out(kernel, targets, weights, ridge, folds)
    else:
        ridge, coefficients, scores = leave_one_out(kernel, targets, weights, ridge)
    held = np.sort(np.concatenate(folds)) if folds else np.arange(len(rows))
    expansion = KernelExpansion(**vars(metric), centres=centres, coefficients=coefficients, means=means)
    return _calibrated(problem, expansion, ridge, rows[held], scores[held])


def solve_in_time(
    problem: Problem, metric: Metric, ridge: float | None, deadline: float, plan: Plan
) -> FittedKernel:
    """Solve exactly, on all the rows or on as many as the deadline allows.

    A solve cannot be interrupted, and its time is at most cubic in the rows. So small ones measure the pace.
    """
    n_rows = len(problem.y)
    count = n_rows if deadline == math.inf else min(n_rows, FIRST_ROWS)
    while True:
        began = time.monotonic()
        fitted = solve_exactly(problem, metric, some_rows(problem, count), ridge, plan)
        now = time.monotonic()
        affordable = count * (max(0, deadline - now) / (now - began + 1e-3)) ** (1 / 3)
        if count == n_rows or affordable < min(n_rows, 1.2 * count):
            return fitted
        count = n_rows if affordable >= n_rows else int(min(affordable, 2 * count))


def solve_by_sweeps(
    problem: Problem,
    metric: Metric,
    rows: np.ndarray,
    ridge: float,
    n_folds: int,
    deadline: float,
    plan: Plan,
) -> Iterator[FittedKernel]:
    """A better kernel after each sweep, with out-of-fold scores for the first folds."""
    centres, (targets, means) = _centres(problem, metric, rows, plan), _targets(problem, rows)
    folds = _folds_among(problem, rows, n_folds)
    held, ridges = np.sort(np.concatenate(folds)), ridge / problem.weights[rows]
    plan = plan.reserve(centres.nbytes, "the kernel").reserve_tasks(gauss_seidel.TASK_BYTES, "the kernel")
    for coefficients, scores in gauss_seidel.sweeps(
        centres, metric, targets, ridges, folds, problem.random(3), deadline, plan
    ):
        expansion = KernelExpansion(**vars(metric), centres=centres, coefficients=coefficients, means=means)
        yield _calibrated(problem, expansion, ridge, rows[held], scores[held])
