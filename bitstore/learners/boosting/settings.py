"""The parameters of boosting, and the defaults that follow from a table's shape."""

from dataclasses import dataclass

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.learners.settings import check_count, check_positive

MAX_LEAVES = 4096
MAX_TASKS = 8
"""The most tasks that grow trees side by side in a round."""
TREES_A_TASK = 4
L2_FACTOR = 5
DEFAULT_MODEL_BYTES = 2**26


@dataclass(frozen=True)
class Settings:
    """The names are scikit-learn's, and None is a default that `resolved` fills in.

    `rates` gives the learning rate of each round, in place of the schedule and of `max_iter`.
    """

    learning_rate: float | None = None
    max_iter: int | None = None
    max_leaf_nodes: int | None = None
    max_depth: int | None = None
    min_samples_leaf: int = 3
    l2_regularization: float | None = None
    subsample: float | None = None
    n_iter_no_change: int | None = None
    tol: float = 5e-4
    seed: int = 0
    rates: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        for name, least in (
            ("max_iter", 1),
            ("max_leaf_nodes", 2),
            ("max_depth", 1),
            ("n_iter_no_change", 1),
        ):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), least)
        check_count("min_samples_leaf", self.min_samples_leaf)
        if self.l2_regularization is not None:
            check_positive("l2_regularization", self.l2_regularization, zero=True)
        check_positive("tol", self.tol, zero=True)
        for name in ("learning_rate", "subsample"):
            if getattr(self, name) is not None:
                check_positive(name, getattr(self, name))
        for name, most in (("learning_rate", 1), ("subsample", 4), ("max_leaf_nodes", MAX_LEAVES)):
            if (getattr(self, name) or 0) > most:
                raise BitstoreError(f"{name} can be at most {most:,}, not {getattr(self, name)!r}.")

    def resolved(self, n_rows: int, n_outputs: int) -> "Resolved":
        n_leaves = self.max_leaf_nodes or int(np.clip(n_rows**0.5 / 5, 12, 64))
        if self.max_depth is not None:
            n_leaves = min(n_leaves, 2 ** min(self.max_depth, 12))
        # A tree that follows one direction among many classes does less for each of them.
        rate = self.learning_rate or float(np.interp(n_outputs, [4, 32], [0.075, 0.125]))
        # A round sees half a million rows or more, and there must be enough rounds to see them all.
        # Millions of rows also go on teaching the trees for longer.
        most_trees = max(2048, min(n_rows // 1024, 4096), n_rows // 2**14)
        max_iter = self.max_iter or int(
            np.clip(DEFAULT_MODEL_BYTES // _tree_bytes(n_leaves, n_outputs), 64, most_trees)
        )
        # The tasks' trees are averaged, so each takes a step of `n_tasks * rate`, which must not overshoot.
        n_tasks = int(np.clip(1 / rate, 1, MAX_TASKS))
        if self.rates is not None:
            max_iter = min(max_iter, len(self.rates) * n_tasks * TREES_A_TASK)
        subsample = self.subsample or float(np.clip(64 / n_rows**0.5, 0.3, 0.5))
        return Resolved(
            self, rate, max_iter, n_leaves, subsample, n_tasks, max_iter * _tree_bytes(n_leaves, n_outputs)
        )


def _tree_bytes(n_leaves: int, n_outputs: int) -> int:
    return n_leaves * (16 + 4 * n_outputs)


@dataclass(frozen=True)
class Resolved:
    """Settings for a table of a known shape."""

    given: Settings
    learning_rate: float
    max_iter: int
    n_leaves: int
    subsample: float
    n_tasks: int
    model_bytes: int

    def l2(self, mean_hessian: float) -> float:
        """The L2 penalty. A fixed default would all but stop the learning of well-separated classes."""
        given = self.given.l2_regularization
        return L2_FACTOR * mean_hessian**0.5 if given is None else given

    @property
    def trees_a_round(self) -> int:
        return self.n_tasks * TREES_A_TASK

    def round_bytes(self, n_outputs: int) -> int:
        """What a round takes for each leaf: the tasks' histograms, and their sums for all its trees."""
        return self.n_leaves * MAX_TASKS * (2**12 + 10 * self.trees_a_round * n_outputs)

    @property
    def max_rounds(self) -> int:
        return -(-self.max_iter // self.trees_a_round)
