"""What one process holds during boosting: its pages, and the scores of their rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from bitstore.io.arrays import rows_in_memory
from bitstore.kernels.simd import aligned_zeros
from bitstore.kernels.trees import BLOCK
from bitstore.learners.boosting.grower import (
    Columns,
    ScoredRows,
    TreeGrower,
    TreeTask,
    Workspace,
    best_nodes,
)
from bitstore.learners.boosting.losses import Loss
from bitstore.learners.boosting.pages import PageLayout, PageStore
from bitstore.learners.boosting.settings import MAX_TASKS, Settings
from bitstore.matrix import BitMatrix, spans
from bitstore.model.trees import TreeEnsemble, padded_width, rounded_up
from bitstore.runtime import Plan
from bitstore.runtime.threads import Threads

Result = TypeVar("Result")

FEWEST_FOR_THREADS = 4096
"""A task on fewer rows is too short to pay for handing the GIL from thread to thread."""
LEAST_CELLS, SHARED_CELLS = 2**12, 2**16
"""The fewest scores in a task that adds trees to them, and in one that sums them by leaf."""


@dataclass(frozen=True, eq=False)
class BoostProblem:
    """What is to be learned. The arrays have an entry for each row of the table."""

    y: np.ndarray
    weights: np.ndarray
    mean_weight: float
    held_out: np.ndarray
    """A mask."""
    start: np.ndarray
    """The raw scores before any tree. A constant is one row, since a broadcast view would travel in full."""
    loss: Loss
    settings: Settings
    directions: np.ndarray | None = None


class PageRows:
    """The padded targets, weights and scores of a page that is in use."""

    def __init__(self, rows: np.ndarray, problem: BoostProblem, *own: np.ndarray) -> None:
        """`own` has these rows' entries of the problem's arrays."""
        y, weights, is_held_out, start = own
        self.rows, real = rows, rows < len(problem.y)
        self.y = problem.loss.targets(y)
        self.weights = (weights / problem.mean_weight * real).astype(np.float32)
        self.held_out = np.flatnonzero(is_held_out & real)
        self.held_out_weights = self.weights[self.held_out].astype(np.float64)
        self.weights[self.held_out] = 0
        self.scores = aligned_zeros((len(rows), padded_width(problem.loss.n_outputs)), np.float32)
        self.scores[:, : problem.loss.n_outputs] = start
        self.loss, self.total_loss = problem.loss, 0.0

    def part(self, rows: slice = slice(0, None)) -> ScoredRows:
        return ScoredRows(self.y[rows], self.weights[rows], self.scores[rows], rows.start)

    def held_out_scores(self) -> np.ndarray:
        return self.scores[self.held_out, : self.loss.n_outputs]

    def evaluate(self) -> tuple[float, float, float]:
        """The held-out rows' total loss when this was last called, their total loss now, and their weight."""
        losses = self.loss.pointwise(self.held_out_scores(), self.y[self.held_out])
        before, self.total_loss = self.total_loss, float((losses * self.held_out_weights).sum())
        return before, self.total_loss, float(self.held_out_weights.sum())


def gains_from_threads(layout: PageLayout) -> bool:
    """Twelve classes make a task about twice as long."""
    return layout.page_rows * (12 + layout.n_outputs) >= 12 * FEWEST_FOR_THREADS


def reserve_shard(plan: Plan, layout: PageLayout, X: BitMatrix) -> Plan:
    """Set aside all that a process takes, other than the trees and the pages that it keeps in memory."""
    purpose = f"boosting on {layout.n_rows:,} rows"
    in_use = min(layout.n_pages, MAX_TASKS) * layout.page_rows * (32 + 4 * padded_width(layout.n_outputs))
    plan = plan.reserve(
        in_use + 32 * rows_in_memory(layout.n_rows) * (layout.n_pages > MAX_TASKS) + 64 * layout.n_nodes,
        purpose,
    )
    return plan.reserve_tasks(
        max(TreeGrower.size(layout.page_rows, layout.n_outputs), layout.read_bytes + X.scratch), purpose
    )


class Shard:
    """Process `index` of `count` runs the tasks whose turns fall to it, and holds their pages."""

    def __init__(self, index: int, count: int, plan: Plan, layout: PageLayout) -> None:
        self.index, self.count, self.layout = index, count, layout
        self.readers, self.room = Threads(plan.workers), Workspace(layout.page_rows, layout.n_outputs)
        self.threads = self.readers if gains_from_threads(layout) else Threads(1)
        self.store = PageStore(layout, self._pages(range(max(MAX_TASKS, layout.n_pages))), plan.spare)

    def _is_mine(self, turn: int) -> bool:
        return turn % MAX_TASKS % self.count == self.index

    def _pages(self, turns: range) -> list[int]:
        return sorted({turn % self.layout.n_pages for turn in turns if self._is_mine(turn)})

    def read(self, parts: list[BitMatrix]) -> dict[int, int]:
        return self.store.read(parts, self.readers)

    def begin(self, problem: BoostProblem) -> None:
        """Start another fit on the same pages. Its state is all new, so copies of a shard share none."""
        self.problem = problem
        self.dealt = [
            self.layout.deal(each) for each in (problem.y, problem.weights, problem.held_out, problem.start)
        ]
        self.rounds: list[TreeEnsemble] = []
        self.in_use: dict[int, PageRows] = {}
        self.rounds_seen = dict.fromkeys(self.store.pages, 0)
        self.grower = TreeGrower(problem.loss, problem.settings, problem.directions)

    def add(self, rounds: list[TreeEnsemble], turns: range) -> dict[int, tuple[float, float, float]]:
        """Take in new rounds, and return what they did to the held-out loss of the pages of these turns."""
        pages = self._pages(turns)
        arrived = self._use(pages)
        self._catch_up(arrived)
        self._evaluate(arrived)
        self.rounds += rounds
        self._catch_up(pages)
        return self._evaluate(pages)

    def grow(self, tasks: list[TreeTask]) -> dict[int, TreeEnsemble]:
        """The trees of this process's tasks, by turn. Their pages are those that `add` was last given."""
        return self._run(self.grower.grow, tasks)

    def screen(self, tasks: list[TreeTask]) -> dict[int, np.ndarray]:
        """The best of each task's nodes, by turn, as rows of a node and its gain."""
        return self._run(
            lambda task, *page: best_nodes(np.column_stack([task.nodes, self.grower.screen(task, *page)])),
            tasks,
        )

    def leaf_sums(self, trees: TreeEnsemble, turns: range, rate: float) -> dict[int, tuple[np.ndarray, int]]:
        """By turn, the sums in every leaf as its rows are boosted by the trees, and how many rows count.

        Turns that have the same page share out its rows, if those are enough to be worth it.
        """
        layout = self.layout
        parts = self._spans(max(1, MAX_TASKS // layout.n_pages), SHARED_CELLS)

        def run(turn: int) -> tuple[int, tuple[np.ndarray, int]]:
            page = turn % layout.n_pages
            rows = self.in_use[page].part(parts[turn % MAX_TASKS // layout.n_pages])
            sums = self.grower.leaf_sums(trees, rate, rows, partial(self.store.columns, page), self.room)
            return turn, (sums, int(np.count_nonzero(rows.weights)))

        return dict(self.threads.map(run, filter(self._is_mine, turns[: layout.n_pages * len(parts)])))

    def held_out_scores(self, n_rounds: int) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """The held-out rows of the pages in use, and their scores after so many rounds. This ends the fit."""
        if self.rounds[n_rounds:]:
            self.rounds.append(TreeEnsemble.concatenate(self.rounds[n_rounds:]).scaled(-1))
            self._catch_up(list(self.in_use))
        return {
            page: (rows.rows[rows.held_out], rows.held_out_scores()) for page, rows in self.in_use.items()
        }

    def close(self) -> None:
        self.store.close()

    def _use(self, pages: list[int]) -> list[int]:
        """Put the other pages' scores away, and return the pages that were not in use before."""
        for page in [page for page in self.in_use if page not in pages]:
            self.store.put_scores(page, self.in_use.pop(page).scores)
        arrived = [page for page in pages if page not in self.in_use]
        self.in_use |= zip(arrived, self.threads.map(self._page_rows, arrived), strict=True)
        self.store.keep(pages, self.threads)
        return arrived

    def _page_rows(self, page: int) -> PageRows:
        rows = PageRows(self.layout.rows(page), self.problem, *(own(page) for own in self.dealt))
        if self.rounds_seen[page]:
            self.store.take_scores(page, rows.scores)
        return rows

    def _evaluate(self, pages: list[int]) -> dict[int, tuple[float, float, float]]:
        return dict(zip(pages, self.threads.map(PageRows.evaluate, map(self.in_use.get, pages)), strict=True))

    def _catch_up(self, pages: list[int]) -> None:
        """Add the trees that each page has not seen."""
        pages = [page for page in pages if self.rounds_seen[page] < len(self.rounds)]
        if not pages:
            return
        parts = self._spans(
            -(-self.threads.count // len(pages)), LEAST_CELLS
        )  # but a page on disk is read whole
        jobs = [
            (page, rows)
            for page in pages
            for rows in (parts if page in self.store.in_memory else [slice(0, None)])
        ]
        list(self.threads.map(lambda job: self._add_trees(*job), jobs))
        self.rounds_seen |= dict.fromkeys(pages, len(self.rounds))

    def _add_trees(self, page: int, rows: slice) -> None:
        for trees in self.rounds[self.rounds_seen[page] :]:
            for batch, columns, lines in self._batches(page, trees):
                batch.add_to(self.in_use[page].scores[rows], columns, lines, rows.start)

    def _spans(self, most: int, least_cells: int) -> list[slice]:
        """Cut a page's rows into at most this many spans, each with enough scores to be worth a task."""
        n_rows, least = self.layout.page_rows, least_cells // padded_width(self.layout.n_outputs)
        return spans(n_rows, rounded_up(max(-(-n_rows // most), least), BLOCK))

    def _batches(
        self, page: int, trees: TreeEnsemble
    ) -> Iterator[tuple[TreeEnsemble, np.ndarray, np.ndarray]]:
        """The trees with the columns that they need: all at once, or for a page on disk a few at a time."""
        if page in self.store.in_memory:
            yield trees, *self.store.columns(page, self.store.all_nodes)
        else:
            for batch in trees.batches(2 * BLOCK):
                yield batch.compact(), *self.store.columns(page, batch.nodes)

    def _run(
        self, step: Callable[[TreeTask, ScoredRows, Columns, Workspace], Result], tasks: list[TreeTask]
    ) -> dict[int, Result]:
        def run(task: TreeTask) -> tuple[int, Result]:
            page = task.turn % self.layout.n_pages
            return task.turn, step(
                task, self.in_use[page].part(), partial(self.store.columns, page), self.room
            )

        return dict(self.threads.map(run, [task for task in tasks if self._is_mine(task.turn)]))
