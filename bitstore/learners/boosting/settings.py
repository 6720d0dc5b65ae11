"""The parameters of boosting, their values for one fit, and the learning rate of each round."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from bitstore.ranges import Count, Positive

MAX_TASKS = 8
"""The most tasks that grow trees side by side in a round."""
TREES_A_TASK = 4
TREES_WITHOUT_STOPPING = 256
DEFAULT_MODEL_BYTES = 2**26
WARM_UP = 3
"""Monotone trees reach the default rate in this round, since they cannot take back an overshoot."""
STALLS = 2
"""The rate is halved each time that the held-out loss stalls, and boosting ends at this stall."""


@dataclass(eq=False, repr=False, kw_only=True)
class BoostParameters:
    """The names are scikit-learn's, and None is a default that follows the table's shape."""

    learning_rate: Annotated[float | None, Positive(most=1)] = None
    max_iter: Annotated[int | None, Count()] = None
    max_leaf_nodes: Annotated[int | None, Count(2, 4096)] = None
    max_depth: Annotated[int | None, Count()] = None
    min_samples_leaf: Annotated[int, Count()] = 3
    l2_regularization: Annotated[float | None, Positive(zero=True)] = None
    subsample: Annotated[float | None, Positive(most=4)] = None
    n_iter_no_change: Annotated[int | None, Count()] = None
    tol: Annotated[float, Positive(zero=True)] = 5e-4


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`BoostParameters` for one fit, with the defaults filled in."""

    learning_rate: float
    max_iter: int
    n_leaves: int
    max_depth: int | None
    min_samples_leaf: int
    l2_regularization: float | None
    subsample: float
    n_iter_no_change: int | None
    tol: float
    warm_up: int
    """The first round, counted from 1, that has the whole learning rate."""
    n_outputs: int
    seed: int
    rates: tuple[float, ...] | None
    """The learning rate of each round, in place of the schedule, to repeat a fit on more rows."""

    @classmethod
    def of(
        cls,
        given: BoostParameters,
        n_rows: int,
        n_outputs: int,
        *,
        validates: bool = True,
        seed: int = 0,
        rates: tuple[float, ...] | None = None,
        monotone: bool = False,
    ) -> "Settings":
        n_leaves = given.max_leaf_nodes or int(np.clip(n_rows**0.5 / 5, 12, 64))
        if given.max_depth is not None:
            n_leaves = min(n_leaves, 2 ** min(given.max_depth, 12))
        # A tree that follows one direction among many classes does less for each of them.
        rate = given.learning_rate or float(np.interp(n_outputs, [4, 32], [0.075, 0.125]))
        # A round sees half a million rows or more, and there must be enough rounds to see them all.
        # Millions of rows also go on teaching the trees for longer.
        most_trees = max(2048, min(n_rows // 1024, 4096), n_rows // 2**14)
        most_trees = int(np.clip(DEFAULT_MODEL_BYTES // _tree_bytes(n_leaves, n_outputs), 64, most_trees))
        max_iter = given.max_iter or (most_trees if validates or rates else TREES_WITHOUT_STOPPING)
        if rates is not None:
            max_iter = min(max_iter, len(rates) * _n_tasks(rate) * TREES_A_TASK)
        return cls(
            learning_rate=rate,
            max_iter=max_iter,
            n_leaves=n_leaves,
            max_depth=given.max_depth,
            min_samples_leaf=given.min_samples_leaf,
            l2_regularization=given.l2_regularization,
            subsample=given.subsample or float(np.clip(64 / n_rows**0.5, 0.3, 0.5)),
            n_iter_no_change=given.n_iter_no_change,
            tol=given.tol,
            warm_up=WARM_UP if monotone and given.learning_rate is None else 1,
            n_outputs=n_outputs,
            seed=seed,
            rates=rates,
        )

    @property
    def n_tasks(self) -> int:
        return _n_tasks(self.learning_rate)

    @property
    def trees_a_round(self) -> int:
        return self.n_tasks * TREES_A_TASK

    @property
    def max_rounds(self) -> int:
        return -(-self.max_iter // self.trees_a_round)

    @property
    def model_bytes(self) -> int:
        return self.max_iter * _tree_bytes(self.n_leaves, self.n_outputs)

    @property
    def round_bytes(self) -> int:
        """What a round takes for each leaf: the tasks' histograms, and their sums for all its trees."""
        return self.n_leaves * MAX_TASKS * (2**12 + 10 * self.trees_a_round * self.n_outputs)


def _n_tasks(rate: float) -> int:
    """The tasks' trees are averaged, so each takes a step of `n_tasks * rate`, which must not overshoot."""
    return int(min(max(1 / rate, 1), MAX_TASKS))


def _tree_bytes(n_leaves: int, n_outputs: int) -> int:
    return n_leaves * (16 + 4 * n_outputs)


class Schedule:
    """It depends on the held-out losses alone, so a resumed fit follows the one that was interrupted."""

    def __init__(self, settings: Settings, validates: bool) -> None:
        self.settings, self.validates = settings, validates
        self.rates: list[float] = []
        self.losses: list[float] = []
        self.stalls = self.waited = 0
        self.mark, self.first_loss, self.just_stalled = math.inf, math.inf, False

    @property
    def done(self) -> bool:
        return self.stalls >= STALLS or len(self.rates) >= self.settings.max_rounds

    @property
    def rate(self) -> float:
        """The next round's rate. A fit that never stalls still ends on small steps, which are less noisy."""
        if self.settings.rates is not None:
            return self.settings.rates[len(self.rates)]
        left = 1 - len(self.rates) / self.settings.max_rounds
        warmth = (len(self.rates) + 1) / self.settings.warm_up
        return self.settings.learning_rate * min(0.5**self.stalls, 4 * left, warmth)

    @property
    def best(self) -> int:
        """The number of rounds to keep."""
        return self.losses.index(min(self.losses)) + 1 if self.validates else len(self.rates)

    def record(self, before: float, after: float) -> None:
        """End a round, given the held-out loss before and after it.

        A table of many pages measures each round on other rows, so the losses are chained by their ratios.
        """
        self.rates.append(self.rate)
        loss = self.losses[-1] * after / before if self.losses and before > 0 else after
        self.first_loss = self.first_loss if self.losses else before
        self.losses.append(loss)
        if not self.validates or self.settings.rates is not None:
            return
        self.waited += 1
        patience = max(1, len(self.rates) // 16)
        if self.settings.n_iter_no_change is not None:
            patience = -(-self.settings.n_iter_no_change // self.settings.trees_a_round)
        # Outliers add loss that no tree can remove, so `tol` is also taken relative to the gain so far.
        if loss < self.mark - self.settings.tol * min(loss, 2 * max(0, self.first_loss - loss)):
            self.mark, self.waited = loss, 0
        self.just_stalled = self.waited >= patience
        if self.just_stalled:
            self.stalls, self.waited = self.stalls + 1, 0
