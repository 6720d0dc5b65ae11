"""The solver for large tables: boosted trees and kernel ridge on the same bits, blended.

Both are sums over conjunctions of nodes. The kernel takes all of them, evenly, which suits smooth
targets; the trees pick a few, which suits sharp ones. Held-out rows say how much each counts.
"""

import os
import time
from dataclasses import dataclass, replace

import numpy as np

from bitstore.learners.default.boosting import (
    Problem,
    Round,
    Schedule,
    add_forests,
    boost,
    forests_of,
    task_bytes,
)
from bitstore.learners.default.checkpoint import Checkpoint
from bitstore.learners.default.forest import Forest
from bitstore.learners.default.layout import GROUP_WORDS, MAX_NODES, Layout
from bitstore.learners.default.objectives import Objective, blended
from bitstore.learners.default.pages import lone_nodes, paged, with_lone_group
from bitstore.learners.default.sweeps import Expansion, nodes_by_gain, solver_bytes, sweep
from bitstore.learners.saveable import Saveable
from bitstore.learners.tiles import in_source_order
from bitstore.matrix import BitMatrix
from bitstore.runtime import Plan, tell
from bitstore.runtime.parallel import locally

# The shares of a time limit after which the trees, and then the kernel, stop.
TREES_TIME, KERNEL_TIME = 0.7, 0.9


@dataclass
class BlendedReadout(Saveable):
    """`forests` holds the trees of all the members, with their leaves already averaged."""

    objective: Objective
    n_nodes: int
    lone: np.ndarray
    start: np.ndarray
    forests: list[Forest]
    expansion: Expansion | None
    mix: np.ndarray

    @property
    def row_bytes(self) -> int:
        """What a row takes while it is predicted."""
        return self.n_nodes // 3 + 80 * len(self.start) + 2560

    @property
    def nbytes(self) -> int:
        trees = sum(forest.splits.nbytes + forest.leaves.nbytes for forest in self.forests)
        return trees + (
            self.expansion.centres.nbytes + self.expansion.coefficients.nbytes if self.expansion else 0
        )

    def predict(self, X: BitMatrix) -> np.ndarray:
        words = with_lone_group(X.words(), self.lone)
        scores = np.repeat(self.start, len(words), axis=1)
        for forest in self.forests:
            forest.add_to(scores, words[:, forest.words])
        terms = self.objective.tree_terms(scores)
        if self.expansion:
            terms += self.objective.kernel_terms(self.expansion.scores(words))
        return self.objective.predictions(blended(terms, self.mix))


def fit_blend(
    X: BitMatrix,
    y: np.ndarray,
    weights: np.ndarray,
    objective: Objective,
    ridge: float | None,
    plan: Plan,
    seed: int,
    time_limit: float | None,
    checkpoint_path: str | os.PathLike[str] | None,
) -> tuple[BlendedReadout, float | None, float]:
    """The readout, the kernel's ridge and the error on the held-out rows."""
    began, seconds = time.monotonic(), time_limit or np.inf
    if X.n_nodes > MAX_NODES:
        tell(f"On this many rows the default model reads the first {MAX_NODES:,} nodes.")
    X, order = in_source_order(X[:, :MAX_NODES])
    y, weights = y[order], weights[order]
    layout = Layout(len(X), GROUP_WORDS + X.n_words, objective.n_outputs, seed)
    purpose = f"training on {len(X):,} rows"
    # The allocator keeps much of what the trees free, so the kernel cannot count on it.
    kept = _kept_bytes(layout, X, y, weights) + solver_bytes(layout)
    plan.reserve(kept + task_bytes(layout), purpose)
    reading = plan.reserve(kept - solver_bytes(layout), purpose)
    plan = plan.reserve(kept, purpose).reserve_tasks(task_bytes(layout), purpose)

    # The workers of a cluster read the store. The steps that follow are short and wait on each other.
    with paged(X, layout, reading) as pages, locally():
        problem = Problem(layout, pages, objective, y, weights, objective.means(y, weights))
        checkpoint = None if checkpoint_path is None else Checkpoint(checkpoint_path, problem)
        rounds = checkpoint.resume() if checkpoint else []
        for round_ in boost(problem, rounds, began + TREES_TIME * seconds, plan):
            if checkpoint:
                checkpoint.add(round_)
        del rounds[Schedule.after(rounds, layout).best + 1 :]
        result = _with_kernel(problem, rounds, X, ridge, began + KERNEL_TIME * seconds, plan)
    if checkpoint:
        checkpoint.path.unlink()
    return result


def _kept_bytes(layout: Layout, X: BitMatrix, y: np.ndarray, weights: np.ndarray) -> int:
    """The labels and the layout for each row, the trees, and the held-out rows' scores."""
    per_row = 13 + y.itemsize + weights.strides[0] + 8 * isinstance(X.rows, np.ndarray)
    trees = 2 * layout.n_members * layout.max_trees * layout.n_leaves * (6 + 4 * layout.n_outputs)
    return layout.n_rows * per_row + trees + 64 * layout.n_members * layout.n_held_out * layout.n_outputs


def _with_kernel(
    problem: Problem, rounds: list[Round], X: BitMatrix, ridge: float | None, deadline: float, plan: Plan
) -> tuple[BlendedReadout, float | None, float]:
    layout, objective, validation = problem.layout, problem.objective, problem.validation
    members = [forests_of(member, rounds) for member in range(layout.n_members)]
    scores = [
        add_forests(np.repeat(problem.start, len(page.rows), axis=1), page, forests)
        for page, forests in zip(problem.pages.held_out, members, strict=True)
    ]
    forests = Forest.by_group([forest for own in members for forest in own])
    for forest in forests:
        forest.leaves /= layout.n_members
    tree_terms = objective.tree_terms(np.hstack(scores))
    readout = BlendedReadout(
        objective,
        X.n_nodes,
        lone_nodes(X),
        problem.start,
        forests,
        None,
        objective.blend(tree_terms, *validation),
    )
    best = blended(tree_terms, readout.mix)

    gains = np.zeros(64 * layout.n_words)
    for round_ in rounds:
        gains[round_.nodes] += round_.gains
    if gains.any() and time.monotonic() < deadline:
        sweeps = sweep(problem, nodes_by_gain(gains), ridge, deadline, plan)
        for expansion, ridge, kernel_scores in sweeps:  # noqa: B007
            terms = tree_terms + objective.kernel_terms(kernel_scores)
            mix = objective.blend(terms, *validation)
            if not _is_better(blended(terms, mix), best, problem):
                break
            readout, best = replace(readout, expansion=expansion, mix=mix), blended(terms, mix)
    return readout, ridge, objective.error(best, *validation)


def _is_better(new: np.ndarray, old: np.ndarray, problem: Problem) -> bool:
    """A sweep is kept, and earns another, if it lowers the held-out loss by 0.2 % and by more than chance."""
    y, weights = problem.validation
    before, after = (weights * problem.objective.losses(scores, y) for scores in (old, new))
    gains = before - after
    return bool(gains.mean() > max(0.002 * before.mean(), gains.std() / len(gains) ** 0.5))
