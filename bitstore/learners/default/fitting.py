"""Fitting the default model: the trees, the kernel where it is worth its time, and their blend."""

import math
import os
import time
from dataclasses import dataclass, replace

import numpy as np

from bitstore.learners.boosting.checkpoint import hold
from bitstore.learners.boosting.losses import LogLoss
from bitstore.learners.default import kernel, trees
from bitstore.learners.default.kernel import EXACT_ROWS, FittedKernel
from bitstore.learners.default.problem import Problem, Scale, deal_folds, sample_size, with_every_fold
from bitstore.learners.default.trees import FittedTrees
from bitstore.learners.training_data import TrainingData
from bitstore.matrix import cached, without_layer
from bitstore.model.blend import Blend, weighted_sum
from bitstore.runtime import Plan, one_blas_thread
from bitstore.runtime.parallel import locally

FEWEST_FOR_TREES = 40
TREES_TIME, KERNEL_TIME = 0.7, 0.9
"""The shares of a time limit after which the trees, and then the kernel, stop."""
FREE_ROWS = 6000
"""Up to this many rows the kernel takes no longer than the trees, and is fitted without a trial."""
LEAST_EXPLAINED = 0.35
"""Where the trees remove less of the loss than this, most of it is noise, which no kernel removes."""
LEAST_GAIN = 0.002
KERNEL_SHARE = 0.4
"""The kernel's weight in the blend before any held-out row is seen."""


@dataclass(frozen=True)
class Options:
    solver: str
    ridge: float | None
    time_limit: float | None
    checkpoint: str | os.PathLike[str] | None
    seed: int


@dataclass(frozen=True, eq=False)
class Fitted:
    """The blend, and its raw scores for some of the sample's rows from parts that did not learn from them."""

    blend: Blend
    ridge: float | None
    rows: np.ndarray
    scores: np.ndarray
    kernel_gain: float
    """The share of the trees' loss that the kernel removes."""


def _shape(data: TrainingData, solver: str) -> tuple[bool, int, int]:
    """Whether the kernel is fitted alone, the rows of the sample, and the outputs."""
    n_outputs = 1 if data.classes is None else LogLoss(len(data.classes)).n_outputs
    alone = solver == "exact" or len(data) < FEWEST_FOR_TREES
    return alone, len(data) if alone else sample_size(len(data), n_outputs), n_outputs


def reserve_blend(data: TrainingData, solver: str, plan: Plan) -> tuple[Plan, Plan]:
    """The plan beside what is held throughout, and what is left of it during the largest step."""
    n_rows, (alone, n_sampled, n_outputs) = len(data), _shape(data, solver)
    purpose = f"training on {n_rows:,} rows"
    plan = plan.reserve(
        2 * n_rows + n_sampled * (64 + 40 * n_outputs) + trees.model_bytes(n_rows, n_outputs), purpose
    )
    by_folds = not data.splitter.rows_are_independent
    needs = [kernel.working_bytes(data.X, n_sampled, n_outputs, alone or n_rows <= EXACT_ROWS, by_folds)]
    needs += [] if alone else [trees.working_bytes(data.X, n_sampled, n_outputs)]
    return plan, plan.reserve(max(needs), purpose)


def fit_blend(data: TrainingData, scale: Scale, options: Options, plan: Plan) -> tuple[Problem, Fitted]:
    began, seconds = time.monotonic(), options.time_limit or math.inf
    n_rows, (alone, n_sampled, _) = len(data), _shape(data, options.solver)
    plan, rest = reserve_blend(data, options.solver, plan)
    folds, rng = deal_folds(data, options.seed), np.random.default_rng(options.seed)
    sample = with_every_fold(rng.choice(n_rows, n_sampled, replace=False, shuffle=False), folds)
    bits = without_layer(data.X if n_sampled == n_rows else data.X[sample])
    if not bits.in_memory and bits.nbytes < rest.spare // 2:
        bits, plan = cached(bits, rest), plan.reserve(bits.nbytes, "the sample")
    problem = Problem(data, scale, folds, sample, bits, options.seed, options.checkpoint)
    # BLAS threads gain little at these sizes, stall on a busy machine and change the rounding.
    with one_blas_thread(), hold(options.checkpoint):
        forest = None if alone else trees.fit_trees(problem, began + TREES_TIME * seconds, plan)
        with locally():  # the kernel's steps are short, and wait on each other
            return problem, _with_kernel(problem, forest, options, began + KERNEL_TIME * seconds, plan)


def _with_kernel(
    problem: Problem, forest: FittedTrees | None, options: Options, deadline: float, plan: Plan
) -> Fitted:
    n_rows = len(problem.data)
    if forest and time.monotonic() > deadline:
        return _blended(problem, forest, None)
    if forest is None or n_rows <= EXACT_ROWS:
        metric = kernel.fit_metric(problem, np.arange(n_rows), deadline, plan)
        return _blended(problem, forest, kernel.solve_in_time(problem, metric, options.ridge, deadline, plan))
    best = _blended(problem, forest, None)
    is_due = options.solver == "blend" or n_rows <= FREE_ROWS
    held_out = problem.held_out(forest.rows)
    explained = 1 - held_out.mean_loss(forest.scores) / (held_out.mean_loss(problem.baseline) or 1)
    if not (is_due or explained >= LEAST_EXPLAINED):
        return best
    n_folds = min(forest.n_folds, kernel.MOST_FOLDS, max(1, problem.n_folds // 2))
    metric = kernel.fit_metric(
        problem, np.flatnonzero(problem.folds[problem.sample] >= n_folds), deadline, plan
    )
    trial = kernel.solve_exactly(
        problem, metric, kernel.some_rows(problem, kernel.TRIAL_ROWS), options.ridge, plan
    )
    n_centres = kernel.most_centres(len(problem.y), problem.scale.loss.n_outputs)
    if not is_due and min(n_rows, 2 * kernel.MOST_CENTRES) > _rows_worth_a_kernel(problem, trial, plan):
        return best
    rows, gain, loss = kernel.some_rows(problem, n_centres), 0.0, math.inf
    sweeps = kernel.solve_by_sweeps(problem, metric, rows, trial.ridge, n_folds, deadline, plan)
    for done, fitted in enumerate(sweeps, 1):
        blended = _blended(problem, forest, fitted)
        before, loss = loss, problem.held_out(fitted.rows).mean_loss(fitted.scores)
        gained, gain = gain, blended.kernel_gain
        if gain > LEAST_GAIN or is_due:
            best = blended
        # A sweep's time is quadratic in the rows, so on a larger table it must gain more to justify another.
        wanted = LEAST_GAIN * min(n_centres / FREE_ROWS, 3) ** 2
        if done >= kernel.MOST_SWEEPS or (
            done > 1 and gain - gained < wanted and (not is_due or loss > (1 - 2 * wanted) * before)
        ):
            break
    return best


def _rows_worth_a_kernel(problem: Problem, trial: FittedKernel, plan: Plan) -> float:
    """The kernel's time grows with the square of the rows, so a larger table needs a clearer trial.

    Many classes slow the trees and hardly the kernel, so they afford it on more rows.
    """
    advantage = kernel.advantage_over_trees(problem, trial, plan)
    return FREE_ROWS * math.exp(5 * advantage) * problem.scale.loss.n_outputs**0.75


def _blended(problem: Problem, forest: FittedTrees | None, fitted: FittedKernel | None) -> Fitted:
    """Weigh the parts on the rows that both held out, which also calibrates the probabilities."""
    parts = [part for part in (forest, fitted) if part]
    rows = np.intersect1d(parts[0].rows, parts[-1].rows)
    terms = [part.scores[np.isin(part.rows, rows)] for part in parts]
    held_out, baseline = problem.held_out(rows), problem.baseline
    prior = np.array([1 - KERNEL_SHARE, KERNEL_SHARE]) if len(parts) == 2 else np.ones(1)
    is_class = isinstance(held_out.loss, LogLoss)
    shares = held_out.fit_weights(terms, prior, 0.1, 0.1 if is_class else 0.005) if forest else prior
    scores = weighted_sum([term - baseline for term in terms], shares) + baseline
    shift = held_out.class_shifts(scores) if is_class else 0
    bias = baseline * (1 - shares.sum()) + shift + (shares[-1] * fitted.bias if fitted else 0)
    weights = np.concatenate([share * part.weights for share, part in zip(shares, parts, strict=True)])
    expansion, ridge = (fitted.expansion, fitted.ridge) if fitted else (None, None)
    blend = Blend(problem.scale.links, None, None, None, expansion, weights, np.asarray(bias, np.float64))
    if forest:
        blend = replace(blend, means=forest.means, trees=forest.trees, log_trees=forest.log_trees)
    gain = 1 - held_out.mean_loss(scores) / (held_out.mean_loss(terms[0]) or 1)
    return Fitted(blend, ridge, rows, scores + shift, gain)
