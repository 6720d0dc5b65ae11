"""What one process holds during boosting: its pages, and the scores of their rows."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import TypeVar

import numpy as np

from bitstore.kernels.boosting import BLOCK
from bitstore.learners.boosting.arrays import aligned_zeros, padded_width, rounded_up
from bitstore.learners.boosting.ensemble import TreeEnsemble
from bitstore.learners.boosting.grower import Task, TreeGrower
from bitstore.learners.boosting.losses import Loss
from bitstore.learners.boosting.pages import Layout, PageStore
from bitstore.learners.boosting.sampling import best_nodes
from bitstore.learners.boosting.settings import MAX_TASKS, Resolved
from bitstore.matrix import BitMatrix, spans
from bitstore.runtime import Plan
from bitstore.runtime.residents import Threads

Result = TypeVar("Result")

THREADED_CELLS = 4096
"""With fewer scores in a page, a tree takes less time than waking a thread."""


@dataclass(frozen=True, eq=False)
class Problem:
    """What is to be learned. The arrays have an entry for each row of the table."""

    y: np.ndarray
    weights: np.ndarray
    mean_weight: float
    held_out: np.ndarray
    """A mask."""
    start: np.ndarray
    """The raw scores before any tree. For a constant, a broadcast view."""
    loss: Loss
    settings: Resolved


class PageRows:
    """The padded targets, weights and scores of a page that is in use."""

    def __init__(self, rows: np.ndarray, problem: Problem) -> None:
        real = rows < len(problem.y)
        self.rows = rows = np.where(real, rows, 0)
        self.y = problem.loss.targets(problem.y[rows])
        self.weights = (problem.weights[rows] / problem.mean_weight * real).astype(np.float32)
        self.held_out = np.flatnonzero(problem.held_out[rows] & real)
        self.held_out_weights = self.weights[self.held_out].astype(np.float64)
        self.weights[self.held_out] = 0
        self.scores = aligned_zeros((len(rows), padded_width(problem.loss.n_outputs)), np.float32)
        self.scores[:, : problem.loss.n_outputs] = problem.start[rows]
        self.loss, self.total_loss = problem.loss, 0.0

    def held_out_scores(self) -> np.ndarray:
        return self.scores[self.held_out, : self.loss.n_outputs]

    def evaluate(self) -> tuple[float, float, float]:
        """The held-out rows' total loss when this was last called, their total loss now, and their weight."""
        losses = self.loss.pointwise(self.held_out_scores(), self.y[self.held_out])
        before, self.total_loss = self.total_loss, float((losses * self.held_out_weights).sum())
        return before, self.total_loss, float(self.held_out_weights.sum())


def reserve_shard(plan: Plan, layout: Layout, X: BitMatrix) -> Plan:
    """Set aside all that a process takes, other than the trees and the pages that it keeps in memory."""
    purpose = f"boosting on {layout.n_rows:,} rows"
    in_use = min(layout.n_pages, MAX_TASKS) * layout.page_rows * (32 + 4 * padded_width(layout.n_outputs))
    plan = plan.reserve(in_use + 4 * layout.n_rows + 64 * layout.n_nodes, purpose)
    return plan.reserve_tasks(
        max(TreeGrower.size(layout.page_rows, layout.n_outputs), layout.read_bytes + X.scratch), purpose
    )


class Shard:
    """Process `index` of `count` runs the tasks whose turns fall to it, and holds their pages."""

    def __init__(self, index: int, count: int, plan: Plan, layout: Layout) -> None:
        self.index, self.count, self.layout = index, count, layout
        self.threads = Threads(plan.workers if layout.page_rows * layout.n_outputs >= THREADED_CELLS else 1)
        self.store = PageStore(layout, self._pages(range(max(MAX_TASKS, layout.n_pages))), plan.spare)

    def _is_mine(self, turn: int) -> bool:
        return turn % MAX_TASKS % self.count == self.index

    def _pages(self, turns: range) -> list[int]:
        return sorted({turn % self.layout.n_pages for turn in turns if self._is_mine(turn)})

    def read(self, parts: list[BitMatrix]) -> dict[int, int]:
        return self.store.read(parts, self.threads)

    def begin(self, problem: Problem) -> None:
        """Forget the fit before, and start another on the same pages."""
        self.problem = problem
        self.rounds: list[TreeEnsemble] = []
        self.in_use: dict[int, PageRows] = {}
        self.rounds_seen = dict.fromkeys(self.store.pages, 0)
        self.of_thread = threading.local()

    def add(self, rounds: list[TreeEnsemble], turns: range) -> dict[int, tuple[float, float, float]]:
        """Take in new rounds, and return what they did to the held-out loss of the pages of these turns."""
        pages = self._pages(turns)
        arrived = self._use(pages)
        self._catch_up(arrived)
        list(self.threads.map(PageRows.evaluate, [self.in_use[page] for page in arrived]))
        self.rounds += rounds
        self._catch_up(pages)
        return {page: self.in_use[page].evaluate() for page in pages}

    def grow(self, tasks: list[Task]) -> dict[int, TreeEnsemble]:
        """The trees of this process's tasks, by turn. Their pages are those that `add` was last given."""

        def grow(grower: TreeGrower, task: Task, page: int) -> TreeEnsemble:
            rows = self.in_use[page]
            return grower.grow(task, *self.store.columns(page, task.nodes), rows.y, rows.weights, rows.scores)

        return self._run(grow, tasks)

    def screen(self, tasks: list[Task]) -> dict[int, np.ndarray]:
        """The best of each task's nodes, by turn, as rows of a node and its gain."""

        def screen(grower: TreeGrower, task: Task, page: int) -> np.ndarray:
            rows = self.in_use[page]
            gains = grower.screen(task, partial(self.store.columns, page), rows.y, rows.weights, rows.scores)
            return best_nodes(np.column_stack([task.nodes, gains]))

        return self._run(screen, tasks)

    def held_out_scores(self, n_rounds: int) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """The held-out rows of the pages in use, and their scores after so many rounds. This ends the fit."""
        if self.rounds[n_rounds:]:
            self.rounds.append(TreeEnsemble.concatenate(self.rounds[n_rounds:]).scaled(-1))
            self._catch_up(list(self.in_use))
        return {
            page: (rows.rows[rows.held_out], rows.held_out_scores()) for page, rows in self.in_use.items()
        }

    def close(self) -> None:
        self.threads.close()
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
        rows = PageRows(self.layout.rows(page), self.problem)
        if self.rounds_seen[page]:
            self.store.take_scores(page, rows.scores)
        return rows

    def _catch_up(self, pages: list[int]) -> None:
        """Add the trees that each page has not seen. With few pages, each is cut into spans of rows."""
        pages = [page for page in pages if self.rounds_seen[page] < len(self.rounds)]
        n_rows = self.layout.page_rows
        n_spans = MAX_TASKS // len(pages) if pages and not self.store.files else 1
        step = rounded_up(max(-(-n_rows // n_spans), 2**13 // padded_width(self.layout.n_outputs)), BLOCK)
        list(self.threads.map(lambda job: self._add_trees(*job), product(pages, spans(n_rows, step))))
        self.rounds_seen |= dict.fromkeys(pages, len(self.rounds))

    def _add_trees(self, page: int, rows: slice) -> None:
        scores = self.in_use[page].scores[rows]
        for trees in self.rounds[self.rounds_seen[page] :]:
            if page in self.store.in_memory:
                trees.add_to(scores, *self.store.columns(page, self.store.all_nodes), rows.start)
            else:
                for batch in trees.batches(2 * BLOCK):
                    batch.compact().add_to(scores, *self.store.columns(page, batch.nodes), rows.start)

    def _run(self, step: Callable[[TreeGrower, Task, int], Result], tasks: list[Task]) -> dict[int, Result]:
        """`step(grower, task, page)` for each task of this process, by turn."""

        def run(task: Task) -> tuple[int, Result]:
            if not hasattr(self.of_thread, "grower"):
                self.of_thread.grower = TreeGrower(
                    self.layout.page_rows, self.problem.loss, self.problem.settings
                )
            return task.turn, step(self.of_thread.grower, task, task.turn % self.layout.n_pages)

        return dict(self.threads.map(run, [task for task in tasks if self._is_mine(task.turn)]))
