"""Rounds of gradient boosting, a page at a time, until the held-out rows stop gaining."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bitstore.learners.default.forest import SKETCH, Forest, boost_once, on_grid
from bitstore.learners.default.layout import GROUP_WORDS, Layout
from bitstore.learners.default.objectives import Objective, blended
from bitstore.learners.default.pages import Page, Pages
from bitstore.runtime import Plan, map_tasks, track

TREES_A_TILE = 8
TILES_A_ROUND = 4
SIMPLE_LEAVES = 10
"""Boosting starts with small trees on lone nodes, which find each column's own effect with less noise."""
STALLS = 3
"""The rate is halved at each stall, and boosting ends at this one."""


@dataclass(frozen=True, eq=False)
class Problem:
    layout: Layout
    pages: Pages
    objective: Objective
    y: np.ndarray
    weights: np.ndarray
    means: np.ndarray

    @property
    def start(self) -> np.ndarray:
        """The scores before any tree."""
        return on_grid(self.objective.constant_scores(self.means))[:, None]

    @property
    def validation(self) -> tuple[np.ndarray, np.ndarray]:
        """The targets and weights of the held-out rows, member by member."""
        rows = np.concatenate(self.layout.held_out)
        return self.y[rows], self.weights[rows]


@dataclass
class Round:
    forests: list[list[Forest]]
    """Each member's new trees."""
    gains: np.ndarray
    """What each of the `nodes` gained as a split."""
    nodes: np.ndarray
    loss: float


@dataclass(frozen=True)
class Schedule:
    """Where boosting stands. It is a function of the losses alone, so a checkpoint need not hold it."""

    best: int
    stalls: int
    simple: bool

    @classmethod
    def after(cls, rounds: list[Round], layout: Layout) -> "Schedule":
        stalls, mark, since, simple = 0, np.inf, 0, max_rounds(layout) >= 8
        for index, round_ in enumerate(rounds):
            since += 1
            if round_.loss < mark * (1 - 5e-4) - 2e-5:
                mark, since = round_.loss, 0
            elif simple:
                simple, since = False, 0
            elif since > max(1, index // 16):
                stalls, since = stalls + 1, 0
            simple = simple and index + 1 < max_rounds(layout) // 8
        return cls(int(np.argmin([round_.loss for round_ in rounds] or [0])), stalls, simple)


def max_rounds(layout: Layout) -> int:
    return layout.max_trees // (TREES_A_TILE * TILES_A_ROUND)


def task_bytes(layout: Layout) -> int:
    page_rows = -(-layout.n_rows // layout.n_pages)
    histograms = layout.n_leaves * (SKETCH + 1) * 4 * 64 * GROUP_WORDS
    return page_rows * (8 * GROUP_WORDS + 32 * layout.n_outputs + 100) + histograms


def boost(problem: Problem, rounds: list[Round], deadline: float, plan: Plan) -> Iterator[Round]:
    """Extend `rounds`, which is empty or comes from a checkpoint, and yield each new one."""
    layout, objective, (y, weights) = problem.layout, problem.objective, problem.validation
    most = max_rounds(layout)
    # A tree that follows a few directions of many outputs moves each of them less.
    top_rate = min(0.15, 0.05 * max(1, layout.n_outputs / SKETCH) ** 0.5)
    rounds_seen: dict[Page, int] = {}
    with track(f"Boosting, at most {most} rounds", most) as advance:
        advance(len(rounds))
        while len(rounds) < most and (schedule := Schedule.after(rounds, layout)).stalls < STALLS:
            if rounds and time.monotonic() > deadline:
                break
            # A run that never stalls still ends on small steps, which averages over its pages.
            rate = top_rate * (
                2 if schedule.simple else min(0.5**schedule.stalls, 4 * (1 - len(rounds) / most))
            )
            page = problem.pages.training[len(rounds) % layout.n_pages]
            shared = (problem, page, rounds, rounds_seen, rate, schedule.simple)
            results = list(map_tasks(_member_round, range(layout.n_members), *shared, workers=plan.workers))
            forests, gains, scores = zip(*results, strict=True)
            logits = blended(objective.tree_terms(np.hstack(scores)), np.ones(1))
            gained = np.sum(gains, axis=0)
            loss = float(np.average(objective.losses(logits, y), weights=weights))
            rounds.append(Round(list(forests), gained[gained > 0], np.flatnonzero(gained > 0), loss))
            rounds_seen |= dict.fromkeys([page, *problem.pages.held_out], len(rounds))
            yield rounds[-1]
            advance(1, objective.describe(objective.error(logits, y, weights)))


def forests_of(member: int, rounds: list[Round]) -> list[Forest]:
    return [forest for round_ in rounds for forest in round_.forests[member]]


def add_forests(scores: np.ndarray, page: Page, forests: list[Forest]) -> np.ndarray:
    for forest in Forest.by_group(forests):
        forest.add_to(scores, page.tile(forest.group))
    return scores


def _member_round(
    member: int,
    problem: Problem,
    page: Page,
    rounds: list[Round],
    rounds_seen: dict[Page, int],
    rate: float,
    simple: bool,
) -> tuple[list[Forest], np.ndarray, np.ndarray]:
    """One member's new trees, what each node gained, and the scores of its held-out rows."""
    layout, rng = problem.layout, problem.layout.random(member, len(rounds))

    def caught_up(page: Page, new: list[Forest]) -> np.ndarray:
        missed = forests_of(member, rounds[rounds_seen.get(page, 0) :])
        return add_forests(page.scores(member) + problem.start, page, missed + new)

    scores = caught_up(page, [])
    targets = problem.objective.targets(problem.y[page.rows])
    weights = (problem.weights[page.rows] * (layout.holders[page.rows] != member)).astype(np.float32)
    n_leaves = SIMPLE_LEAVES if simple else layout.n_leaves
    forests, gains = [], np.zeros(64 * layout.n_words)
    for turn in range(TILES_A_ROUND):
        group = 0 if simple else 1 + (TILES_A_ROUND * len(rounds) + turn + member) % (layout.n_groups - 1)
        tile, trees = page.tile(group), []
        for _ in range(TREES_A_TILE):
            tree, gain = boost_once(
                tile, group, scores, targets, weights, problem.objective, n_leaves, rate, rng
            )
            np.add.at(gains[64 * GROUP_WORDS * group :], tree.splits[:, 0], gain)
            trees.append(tree)
        forests.append(Forest.joined(trees))
        del tile
    page.keep_scores(member, scores - problem.start)
    held_out = problem.pages.held_out[member]
    scores = caught_up(held_out, forests)
    held_out.keep_scores(member, scores - problem.start)
    return forests, gains, scores
