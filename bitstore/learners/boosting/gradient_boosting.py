"""The boosting loop.

In a round, several tasks start from the same scores, and each grows a few trees at the learning rate times
the number of tasks. The mean of their trees is the round's. The tasks follow from the table and the settings
alone, so the model is the same on any number of threads or processes.
"""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import xxhash

from bitstore.io.arrays import blockwise
from bitstore.learners.boosting.checkpoint import Checkpoint, Round, hold
from bitstore.learners.boosting.grower import NodeSampler, TreeGrower, TreeTask, best_nodes
from bitstore.learners.boosting.losses import SAMPLE_ROWS, Loss
from bitstore.learners.boosting.pages import PageLayout
from bitstore.learners.boosting.settings import MAX_TASKS, BoostParameters, Schedule, Settings
from bitstore.learners.boosting.shard import BoostProblem, Shard, gains_from_threads, reserve_shard
from bitstore.matrix import BitMatrix, spans, without_layer
from bitstore.model.predictor import in_source_order
from bitstore.model.trees import TreeEnsemble
from bitstore.runtime import Plan, on_cluster, track
from bitstore.runtime.progress import with_remarks
from bitstore.runtime.residents import Residents, residents
from bitstore.runtime.threads import Threads

Result = TypeVar("Result")

STAY = 4
"""The most rounds in a row on the same pages."""


@dataclass(frozen=True, eq=False)
class Pages:
    """Bits that are ready for boosting, wherever they are held."""

    layout: PageLayout
    order: slice | np.ndarray
    """The caller's rows in the order of their source, in which the pages were dealt."""
    node_weights: np.ndarray
    digest: bytes
    shards: Residents
    fits: Threads
    """Those on which fits run side by side."""

    def map(self, fit: Callable[["Pages", Any], Result], items: Sequence[Any]) -> Iterator[Result]:
        """`fit(pages, item)` for each item: side by side, under one progress bar, if these pages allow."""
        if min(self.fits.count, len(items)) < 2:
            return map(partial(fit, self), items)
        apart, results = with_remarks(lambda item: fit(replace(self, shards=copy(self.shards)), item)), []
        with track(f"Boosting, {len(items)} models", len(items)) as advance:
            for result in self.fits.map(apart, items):
                results.append(result)
                advance()
        return iter(results)

    def call(self, method: Any, *arguments: Any, changes: bool = True) -> list[Any]:
        """Run a method that gives results by page or by turn on the shards, and list them in that order."""
        return _merged(self.shards.call(method, *arguments, changes=changes))


@dataclass(frozen=True, eq=False)
class Boosted:
    trees: TreeEnsemble
    rates: tuple[float, ...]
    """The learning rate of each round that was kept."""
    losses: tuple[float, ...]
    """The held-out loss after each round, kept or not."""
    held_out: np.ndarray
    """The held-out rows, ascending. Of a table with many pages, those of the pages that were last in use."""
    held_out_scores: np.ndarray


def _merged(results: list[dict[int, Any]]) -> list[Any]:
    merged = {key: value for result in results for key, value in result.items()}
    return [merged[key] for key in sorted(merged)]


@contextmanager
def paged(X: BitMatrix, n_outputs: int, plan: Plan, extra: BitMatrix | None = None) -> Iterator[Pages]:
    """Read the bits once, for any number of fits. Node j of `extra` becomes node `64 * X.n_words + j`."""
    ordered, order = in_source_order(X)
    parts = [ordered] if extra is None else [ordered, without_layer(extra)[order]]
    weights = np.concatenate([np.arange(64 * part.n_words) < part.n_nodes for part in parts]).astype(
        np.float64
    )
    layout = PageLayout(len(X), len(weights), n_outputs)
    plan = reserve_shard(plan, layout, X)
    # The rounds of several pages are long, and share out well as they are.
    has_room = layout.page_bytes + plan.workers * layout.n_rows * (96 + 24 * n_outputs) < plan.spare
    is_one_page = layout.n_pages == 1 and not on_cluster()
    fits = Threads(plan.workers if has_room and is_one_page and gains_from_threads(layout) else 1)
    with residents(Shard, layout, plan=plan, most=MAX_TASKS) as shards:
        digests = _merged(shards.call(Shard.read, parts))
        yield Pages(layout, order, weights, np.array(digests, np.uint64).tobytes(), shards, fits)


def boost(
    pages: Pages,
    y: np.ndarray,
    weights: np.ndarray,
    loss: Loss,
    parameters: BoostParameters,
    *,
    seed: int = 0,
    rates: tuple[float, ...] | None = None,
    held_out: np.ndarray | None = None,
    start: np.ndarray | None = None,
    offsets: np.ndarray | None = None,
    node_weights: np.ndarray | None = None,
    node_features: np.ndarray | None = None,
    directions: np.ndarray | None = None,
    deadline: float = math.inf,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Boosted:
    """Fit trees until the `held_out` rows stop gaining, `max_iter` is reached or the `deadline` has passed.

    `rates` repeats the rounds of an earlier fit. With `start`, the raw scores of each row before any tree,
    the trees hold only what they add to those. `node_weights` says how often each node is offered to the
    trees, and `node_features` comes from `features_if_wide`. The deadline is by `time.monotonic`.

    `offsets` are added to the rows' scores too, but leave the trees their baseline.

    `directions` come from `node_directions`. Setting a bit never lowers the score where its node has 1, and
    never raises it where that has -1. A node with NaN is not used, and nodes past the last are free.
    """
    validates, monotone = held_out is not None, directions is not None
    settings = Settings.of(
        parameters, len(y), loss.n_outputs, validates=validates, seed=seed, rates=rates, monotone=monotone
    )
    problem = _problem(pages, y, weights, loss, settings, held_out, start)
    baseline = TreeEnsemble.constant(problem.start[0] if start is None else np.zeros(loss.n_outputs))
    if offsets is not None:
        shifted = blockwise(
            lambda own, start: start + own[:, None].astype(np.float32), offsets[pages.order], problem.start
        )
        problem = replace(problem, start=shifted)
    prior = pages.node_weights.copy()
    if node_weights is not None:
        prior[: len(node_weights)] *= node_weights
    if directions is not None:
        directions = np.pad(directions.astype(np.float32), (0, len(prior) - len(directions)))
        problem, prior = replace(problem, directions=directions), prior * ~np.isnan(directions)
    sampler = NodeSampler(prior, node_features)
    pages.shards.call(Shard.begin, problem)
    with hold(checkpoint):
        saved = None if checkpoint is None else Checkpoint(checkpoint, _digest(pages, problem, sampler))
        rounds, schedule = _run_rounds(pages, problem, sampler, deadline, saved)
    rows, scores = map(np.concatenate, zip(*pages.call(Shard.held_out_scores, schedule.best), strict=True))
    rows = rows if isinstance(pages.order, slice) else pages.order[rows]
    ascending = np.argsort(rows)
    trees = TreeEnsemble.concatenate([baseline, *rounds[: schedule.best]])
    return Boosted(
        trees,
        tuple(schedule.rates[: schedule.best]),
        tuple(schedule.losses),
        rows[ascending],
        scores[ascending],
    )


def _problem(
    pages: Pages,
    y: np.ndarray,
    weights: np.ndarray,
    loss: Loss,
    settings: Settings,
    held_out: np.ndarray | None,
    start: np.ndarray | None,
) -> BoostProblem:
    mask = np.broadcast_to(False, len(y)) if held_out is None else held_out
    if mask.dtype != bool:
        mask = np.zeros(len(y), bool)
        mask[held_out] = True
    y, weights, mask = y[pages.order], weights[pages.order], mask[pages.order]
    mean_weight = sum(float((weights[rows] / len(y)).sum()) for rows in spans(len(y), SAMPLE_ROWS))
    if start is None:
        rows = _sample_of_training_rows(mask)
        baseline = loss.baseline(loss.targets(y[rows]), weights[rows] / mean_weight)
        start = baseline.astype(np.float32)[None]
    else:
        start = (start if start.ndim == 2 else start[:, None])[pages.order]
    return BoostProblem(y, weights, mean_weight, mask, start, loss, settings)


def _sample_of_training_rows(held_out: np.ndarray) -> np.ndarray:
    """All the rows that are not held out or, of a long table, about `SAMPLE_ROWS` of them."""
    rng, share = np.random.default_rng(0), SAMPLE_ROWS / (len(held_out) - held_out.sum())
    parts = (rows.start + np.flatnonzero(~held_out[rows]) for rows in spans(len(held_out), SAMPLE_ROWS))
    return np.concatenate([rows[rng.random(len(rows)) < share] for rows in parts])


def _digest(pages: Pages, problem: BoostProblem, sampler: NodeSampler) -> bytes:
    digest = xxhash.xxh3_128(pages.digest + repr((pages.layout, problem.loss, problem.settings)).encode())
    for array in (
        problem.y,
        problem.weights,
        problem.held_out,
        problem.start,
        sampler.prior,
        sampler.features,
        *(() if problem.directions is None else (problem.directions,)),
    ):
        # A broadcast array has one row in memory.
        for rows in spans(len(array), 2**14) if array.strides[0] else [slice(1)]:
            digest.update(array[rows].tobytes())
    return digest.digest()


def _turns(layout: PageLayout, settings: Settings, round_: int) -> range:
    """The numbers of a round's tasks, which also select their pages.

    Loading a page is slow, so several rounds use the same pages, unless other pages would then never be used.
    """
    first = 0
    if layout.n_pages > MAX_TASKS:
        first = round_ // int(np.clip(settings.max_rounds * MAX_TASKS // layout.n_pages, 1, STAY)) * MAX_TASKS
    return range(first, first + MAX_TASKS)


def _with_pooled_leaves(
    trees: TreeEnsemble, pages: Pages, problem: BoostProblem, turns: range, rate: float
) -> TreeEnsemble:
    """Refit the leaves on all the pages in use, since the page that chose a tree's splits overfits them."""
    parts, counts = zip(*pages.call(Shard.leaf_sums, trees, turns, rate, changes=False), strict=True)
    grower = TreeGrower(problem.loss, problem.settings, problem.directions)
    return grower.with_leaves(trees, sum(parts[1:], parts[0]), sum(counts), rate)


def _tasks(
    turns: range, n_trees: int, rate: float, sampler: NodeSampler, rng: np.random.Generator
) -> list[TreeTask]:
    turns = turns[:n_trees]
    sizes = [len(range(at, n_trees, len(turns))) for at in range(len(turns))]
    seed, *seeds = rng.integers(2**63, size=1 + len(turns)).tolist()
    nodes = sampler.draw(len(turns), seed)
    return [
        TreeTask(turn, nodes[at], sizes[at], rate * len(turns), seeds[at]) for at, turn in enumerate(turns)
    ]


def _screen(pages: Pages, turns: range, sampler: NodeSampler, rng: np.random.Generator) -> np.ndarray:
    """The nodes that would gain most as the first split of a tree, as rows of a node and its gain."""
    parts = np.array_split(np.flatnonzero(sampler.prior).astype(np.int32), len(turns))
    tasks = [
        TreeTask(turn, nodes, 0, 0.0, int(rng.integers(2**63)))
        for turn, nodes in zip(turns, parts, strict=True)
    ]
    return best_nodes(np.vstack(pages.call(Shard.screen, tasks, changes=False)))


def _run_rounds(
    pages: Pages, problem: BoostProblem, sampler: NodeSampler, deadline: float, checkpoint: Checkpoint | None
) -> tuple[list[TreeEnsemble], Schedule]:
    settings = problem.settings
    schedule, rounds = Schedule(settings, bool(problem.held_out.any())), []

    def record(round_: Round) -> None:
        rounds.append(round_.trees)
        sampler.record(round_.trees)
        schedule.record(*round_.losses.tolist())

    for round_ in checkpoint.resume() if checkpoint else ():
        sampler.add_screened(round_.screened)
        record(round_)
    turns = _turns(pages.layout, settings, len(rounds))
    pages.call(Shard.add, list(rounds), turns)
    with track(f"Boosting, at most {settings.max_iter:,} trees", settings.max_iter) as advance:
        advance(sum(map(len, rounds)))
        while not (schedule.done or (rounds and time.monotonic() > deadline)):
            rng = np.random.default_rng([len(rounds), settings.seed])
            screened = np.empty((0, 2))
            if sampler.needs_screening(schedule.just_stalled):
                screened = _screen(pages, turns, sampler, rng)
            sampler.add_screened(screened)
            n_trees = min(settings.trees_a_round, settings.max_iter - len(rounds) * settings.trees_a_round)
            tasks = _tasks(turns[: settings.n_tasks], n_trees, schedule.rate, sampler, rng)
            grown = pages.call(Shard.grow, tasks, changes=False)
            trees = TreeEnsemble.concatenate(grown).scaled(1 / len(grown))
            if pages.layout.n_pages > 1:
                trees = _with_pooled_leaves(trees, pages, problem, turns, schedule.rate)
            turns = _turns(pages.layout, settings, len(rounds) + 1)
            totals = np.sum(pages.call(Shard.add, [trees], turns), axis=0)
            record(round_ := Round(trees, screened, totals[:2] / (totals[2] or 1)))
            if checkpoint:
                checkpoint.add(round_)
            advance(n_trees, f"held-out loss {schedule.losses[-1]:.4g}" if schedule.validates else "")
    return rounds, schedule
