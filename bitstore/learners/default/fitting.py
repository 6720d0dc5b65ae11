"""Fitting the default model: the trees, the kernel where it is worth its time, and their blend."""

import math
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from bitstore.learners.boosting.checkpoint import hold
from bitstore.learners.boosting.grower import TreeGrower
from bitstore.learners.boosting.losses import LogLoss, Loss, PoissonLoss
from bitstore.learners.boosting.stand_in import with_stand_in
from bitstore.learners.default import kernel, trees
from bitstore.learners.default.folded import (
    SAMPLE_ROWS,
    FoldedData,
    KernelBase,
    deal_folds,
    most_stretches,
    sample_size,
    with_every_fold,
)
from bitstore.learners.default.kernel import EXACT_ROWS, FittedKernel
from bitstore.learners.default.trees import FittedTrees
from bitstore.learners.folds import CLEAR_MARGIN
from bitstore.learners.start import Sample, start_bytes
from bitstore.learners.training_data import TrainingData
from bitstore.matrix import cached, without_layer
from bitstore.model.blend import Blend, Metric, weighted_sum
from bitstore.model.linear_part import LinearPart
from bitstore.runtime import Plan, on_cluster, one_blas_thread
from bitstore.runtime.parallel import locally
from bitstore.runtime.threads import Threads

FEWEST_FOR_TREES = 40
TREES_TIME, KERNEL_TIME = 0.7, 0.9
"""The shares of a time limit after which the trees, and then the kernel, stop."""
FREE_ROWS = 6000
"""Up to this many rows the kernel takes no longer than the trees, and is fitted without a trial."""
LEAST_EXPLAINED = 0.35
"""Where the trees remove less of the loss than this, most of it is noise, which no kernel removes."""
LEAST_GAIN = 0.002
THINNING_COST = 0.003
"""The share of the held-out log loss or RMSE that fewer centres may add. New rows lose half or less."""
KERNEL_SHARE = 0.4
"""The kernel's weight in the blend before any held-out row is seen."""


@dataclass(frozen=True)
class Options:
    solver: str
    """The estimator's, or "trees" where the kernel cannot do what is asked."""
    ridge: float | None
    began: float
    """When the fit began, by `time.monotonic`."""
    seconds: float
    checkpoint: str | os.PathLike[str] | None
    seed: int

    def deadline(self, share: float) -> float:
        return self.began + share * self.seconds

    def has_trees(self, n_rows: int) -> bool:
        return self.solver == "trees" or (self.solver != "exact" and n_rows >= FEWEST_FOR_TREES)

    def n_sampled(self, n_rows: int, n_outputs: int) -> int:
        return sample_size(n_rows, n_outputs) if self.has_trees(n_rows) else n_rows


@dataclass(frozen=True, eq=False)
class FittedBlend:
    """The blend, and its raw scores for some of the sample's rows from parts that did not learn from them."""

    blend: Blend
    ridge: float | None
    rows: np.ndarray
    scores: np.ndarray
    kernel_gain: float
    """The share of the trees' loss that the kernel removes."""
    start: LinearPart | None
    """The blend's linear start, which `fit_blend` puts in it."""


Trial = tuple[Metric, FittedKernel] | None


def reserve_blend(data: TrainingData, n_outputs: int, options: Options, plan: Plan) -> tuple[Plan, Plan]:
    """The plan beside what is held throughout, and what is left of it during the largest step."""
    n_rows, has_trees = len(data), options.has_trees(len(data))
    n_sampled, purpose = options.n_sampled(n_rows, n_outputs), f"training on {n_rows:,} rows"
    held = 2 * n_rows + n_sampled * (64 + 40 * n_outputs) + trees.model_bytes(n_rows, n_outputs)
    n_cells = Sample.size(data, SAMPLE_ROWS // n_outputs) * has_trees
    if n_cells:
        held += Sample.nbytes(data, n_cells)
    if n_cells := n_cells * trees.has_start(n_rows, n_outputs):
        n_starts = 2 * (1 + most_stretches(data)) if most_stretches(data) else 1
        held += n_rows * (4 * n_outputs * (n_starts + 1) + 1)
    held += 8 * n_rows * bool(most_stretches(data))  # the weights of a booster
    is_exact, by_folds = not has_trees or n_rows <= EXACT_ROWS, not data.splitter.rows_are_independent
    working = max(
        kernel.working_bytes(data.X, n_sampled, n_outputs, is_exact, by_folds),
        trees.working_bytes(data.X, n_sampled, n_outputs) if has_trees else 0,
        start_bytes(data, n_cells, n_outputs),
    )
    rest = plan.reserve(held + working, purpose)
    return plan.reserve(held, purpose), rest


def fit_blend(
    data: TrainingData,
    loss: Loss,
    poisson: PoissonLoss | None,
    options: Options,
    plan: Plan,
) -> tuple[FoldedData, FittedBlend]:
    plan, rest = reserve_blend(data, loss.n_outputs, options, plan)
    working = plan.room - rest.room
    n_rows, n_sampled = len(data), options.n_sampled(len(data), loss.n_outputs)
    folds, rng = deal_folds(data, options.seed), np.random.default_rng(options.seed)
    sample = with_every_fold(rng.choice(n_rows, n_sampled, replace=False, shuffle=False), folds)
    bits = without_layer(data.X if n_sampled == n_rows else data.X[sample])
    if not bits.in_memory and bits.nbytes < rest.spare // 2:
        bits, plan = cached(bits, rest), plan.reserve(bits.nbytes, "the sample")
    cells = Sample.of(data, SAMPLE_ROWS // loss.n_outputs, plan) if options.has_trees(n_rows) else None
    folded = FoldedData(data, loss, poisson, folds, sample, bits, options.seed, options.checkpoint, cells)
    # BLAS threads gain little at these sizes, stall on a busy machine and change the rounding.
    with one_blas_thread(), hold(options.checkpoint):
        forest, own, trial = _trees_and_trial(folded, working, options, plan)
        with locally():  # the kernel's steps are short, and wait on each other
            fitted = _with_kernel(own, forest, trial, options, plan)
        fitted = _without_idle_kernel(fitted) if options.solver == "auto" else fitted
        start, log_start = (
            with_stand_in(linear, data, plan, options.seed) if linear else None
            for linear in (fitted.start, forest.log_start if forest else None)
        )
    return folded, replace(fitted, blend=replace(fitted.blend, start=start, log_start=log_start))


def _without_idle_kernel(fitted: FittedBlend) -> FittedBlend:
    """A kernel of no weight would only slow the predictions."""
    blend, n_forests = fitted.blend, len(fitted.blend.forests)
    if not n_forests or blend.weights[n_forests:].any():
        return fitted
    return replace(fitted, blend=replace(blend, kernel=None, weights=blend.weights[:n_forests]), ridge=None)


def _trees_and_trial(
    folded: FoldedData, working: int, options: Options, plan: Plan
) -> tuple[FittedTrees | None, FoldedData, Trial]:
    """The trees, the rows as the kernel is to see them, and its trial.

    The trees seldom change what the kernel sees, so a trial that is likely to be needed runs beside them.
    """
    if not options.has_trees(len(folded.data)):
        with locally():
            return None, folded, _trial(folded, options, plan)
    (aside, own_plan), early = _room_aside(folded, working, options, plan), list[Callable[[], Trial]]()

    def foresee(explained: float) -> None:
        if aside.count > 1 and not folded.in_time and _is_tried(len(folded.data), explained, options):
            early.append(stack.enter_context(aside.later(partial(_trial, folded, options, own_plan))))

    with ExitStack() as stack:
        forest = trees.fit_trees(folded, options.deadline(TREES_TIME), own_plan, aside, foresee)
        if not _has_kernel(own := _for_kernel(folded, forest), forest, options):
            return forest, own, None
        if early and own is folded:
            return forest, own, early[0]()
    with locally():
        return forest, own, _trial(own, options, plan)


def _for_kernel(folded: FoldedData, forest: FittedTrees) -> FoldedData:
    """Like most of the trees, the kernel fits what a linear start leaves or not, and reads time or not."""
    if folded.in_time:
        nodes = folded.dated.allowed(False, folded.folds > 0 if forest.recent_share > 0.5 else None)
        folded = replace(folded, kernel_nodes=np.flatnonzero(nodes))
    if forest.start and forest.start_share > 0.5 and not isinstance(folded.loss, LogLoss):
        base = KernelBase(*(forest.start.before(stretch)[folded.sample] for stretch in (None, 0)))
        folded = replace(folded, kernel_base=base)
    return folded


def _room_aside(folded: FoldedData, working: int, options: Options, plan: Plan) -> tuple[Threads, Plan]:
    """The threads on which the start and the kernel's trial run beside the trees, and the plan of each."""
    third = plan.reserve(plan.spare * 2 // 3, "the steps beside the trees")
    tasks = plan.workers * TreeGrower.size(len(folded.y), folded.loss.n_outputs)
    if working + tasks + 2 * folded.X.nbytes > third.spare or options.seconds < math.inf or on_cluster():
        return Threads(1), plan
    return Threads(plan.workers), third


def _is_tried(n_rows: int, explained: float, options: Options) -> bool:
    is_promising = n_rows <= FREE_ROWS or explained >= LEAST_EXPLAINED
    return options.solver == "blend" or (options.solver == "auto" and (is_promising or n_rows <= EXACT_ROWS))


def _has_kernel(folded: FoldedData, forest: FittedTrees, options: Options) -> bool:
    explained, is_bare = folded.explained(forest.rows, forest.scores), not folded.kernel_base
    has_start = forest.start or forest.log_start
    if has_start and is_bare and options.solver == "auto" and trees.is_foretold(folded, 1 - explained):
        return False
    has_time = time.monotonic() <= options.deadline(KERNEL_TIME)
    return has_time and _is_tried(len(folded.data), explained, options)


def _is_exact(n_rows: int, options: Options) -> bool:
    return n_rows <= EXACT_ROWS or not options.has_trees(n_rows)


def _judged_folds(folded: FoldedData) -> int:
    return min(folded.n_held_out, kernel.MOST_FOLDS, max(1, folded.n_folds // 2))


def _trial(folded: FoldedData, options: Options, plan: Plan) -> Trial:
    """The metric, and the exact kernel of a small table or of a sample. None if the rest is not worth it."""
    n_rows, deadline = len(folded.data), options.deadline(KERNEL_TIME)
    if _is_exact(n_rows, options):
        metric = kernel.fit_metric(folded, np.arange(n_rows), deadline, plan)
        return metric, kernel.solve_in_time(folded, metric, options.ridge, deadline, plan)
    not_held_out = np.flatnonzero(folded.folds[folded.sample] >= _judged_folds(folded))
    metric = kernel.fit_metric(folded, not_held_out, deadline, plan)
    trial_rows = kernel.some_rows(folded, kernel.TRIAL_ROWS)
    trial = kernel.solve_exactly(folded, metric, trial_rows, options.ridge, plan)
    is_free = options.solver == "blend" or n_rows <= FREE_ROWS
    if not is_free and min(n_rows, 2 * kernel.MOST_CENTRES) > _rows_worth_a_kernel(folded, trial, plan):
        return None
    return metric, trial


def _with_kernel(
    folded: FoldedData, forest: FittedTrees | None, tried: Trial, options: Options, plan: Plan
) -> FittedBlend:
    if tried is None:
        return _blended(folded, forest, None)
    (metric, trial), n_rows, deadline = tried, len(folded.data), options.deadline(KERNEL_TIME)
    always = options.solver == "blend" or (n_rows <= FREE_ROWS and not folded.in_time)
    if forest is None or _is_exact(n_rows, options):
        blended = _blended(folded, forest, trial)
        is_kept = always or not forest or blended.kernel_gain > _least_gain(folded)
        return blended if is_kept else _blended(folded, forest, None)
    n_folds = min(forest.n_folds, _judged_folds(folded))
    n_centres = kernel.most_centres(len(folded.y), folded.loss.n_outputs)
    rows = kernel.some_rows(folded, n_centres)
    sweeps = kernel.Sweeps(folded, metric, rows, trial.ridge, n_folds, deadline, plan)
    # A sweep's time is quadratic in the rows, so on a larger table it must gain more to justify another.
    return _after_sweeps(folded, forest, sweeps, LEAST_GAIN * min(n_centres / FREE_ROWS, 3) ** 2, always)


def _least_gain(folded: FoldedData) -> float:
    """In time the kernel is judged on one stretch, which says less than as many shuffled rows."""
    return CLEAR_MARGIN if folded.in_time else LEAST_GAIN


def _after_sweeps(
    folded: FoldedData, forest: FittedTrees, sweeps: kernel.Sweeps, wanted: float, always: bool
) -> FittedBlend:
    """Sweep while the blend gains `wanted`. If the kernel is `always` kept, its own gain also counts.

    The kernel then keeps as few centres as cost the blend next to nothing.
    """
    best, gain, loss = _blended(folded, forest, None), 0.0, math.inf
    for done, fitted in enumerate(islice(sweeps, kernel.MOST_SWEEPS)):
        blended = _blended(folded, forest, fitted)
        last_gain, gain = gain, blended.kernel_gain
        last_loss, loss = loss, folded.held_out(fitted.rows).mean_loss(fitted.scores)
        if always or gain > _least_gain(folded):
            best = blended
        if done and gain - last_gain < wanted and (not always or loss > (1 - 2 * wanted) * last_loss):
            break
    if best.blend.kernel is None:
        return best
    cost = THINNING_COST * (1 if isinstance(folded.loss, LogLoss) else 2)  # an RMSE is the loss's root
    least = best.kernel_gain - cost * (1 - best.kernel_gain)
    thinned = (_blended(folded, forest, fitted) for fitted in sweeps.thinned())
    return next((blended for blended in thinned if blended.kernel_gain >= least), best)


def _rows_worth_a_kernel(folded: FoldedData, trial: FittedKernel, plan: Plan) -> float:
    """The kernel's time grows with the square of the rows, so a larger table needs a clearer trial.

    Many classes slow the trees and hardly the kernel, so they afford it on more rows.
    """
    advantage = kernel.advantage_over_trees(folded, trial, plan)
    return FREE_ROWS * math.exp(5 * advantage) * folded.loss.n_outputs**0.75


def _blended(folded: FoldedData, forest: FittedTrees | None, fitted: FittedKernel | None) -> FittedBlend:
    """Weigh the parts on the rows that both held out, which also calibrates the probabilities."""
    parts = [part for part in (forest, fitted) if part]
    rows = np.intersect1d(parts[0].rows, parts[-1].rows)
    terms = [part.scores[np.isin(part.rows, rows)] for part in parts]
    held_out, baseline = folded.held_out(rows), folded.baseline
    prior = np.array([1 - KERNEL_SHARE, KERNEL_SHARE]) if len(parts) == 2 else np.ones(1)
    is_class = isinstance(held_out.loss, LogLoss)
    shares = held_out.fit_weights(terms, prior, 0.1, 0.1 if is_class else 0.005) if forest else prior
    if len(parts) == 2 and shares.min() < trees.LEAST_SHARE * shares.max():
        shares = np.where(shares < shares.max(), 0, shares.sum())
    scores = weighted_sum([term - baseline for term in terms], shares) + baseline
    # In time, the held-out rows' classes would be counted twice, since the trees are fitted again with them.
    shift = held_out.class_shifts(scores) if is_class and not folded.in_time else 0
    bias = baseline * (1 - shares.sum()) + shift + (shares[-1] * fitted.bias if fitted else 0)
    weights = np.concatenate([share * part.weights for share, part in zip(shares, parts, strict=True)])
    expansion, ridge = (fitted.expansion, fitted.ridge) if fitted else (None, None)
    blend = Blend(folded.links, None, None, None, expansion, weights, np.asarray(bias, np.float64))
    if forest:
        blend = replace(blend, means=forest.means, trees=forest.trees, log_trees=forest.log_trees)
    gain = 1 - held_out.mean_loss(scores) / (held_out.mean_loss(terms[0]) or 1)
    start = None
    if forest and forest.start:
        share = shares[0] * forest.start_share + (shares[-1] if fitted and folded.kernel_base else 0)
        start = forest.start.linear.mapped(share * np.eye(len(baseline)))
    if forest and folded.in_time:  # the kernel holds out one stretch, and the trees' others tell more
        scores, latest = forest.scores.copy(), scores
        scores[np.isin(forest.rows, rows)], rows = latest, forest.rows
    return FittedBlend(blend, ridge, rows, scores + shift, gain, start)
