"""The training set: the bits of the rows that have a target, with their weights, groups and times."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.io.arrays import blockwise, in_memory, is_on_disk, row_numbers, rows_in_memory, true_rows
from bitstore.learners.folds import Splitter, one_for_each_row
from bitstore.learners.targets import class_totals, has_target, row_weights
from bitstore.matrix import BitMatrix
from bitstore.messages import option
from bitstore.model.fitted import positive_class
from bitstore.model.linear_part import read_numbers
from bitstore.runtime import Plan, tell
from bitstore.schema import Target

FIT_ROW_BYTES = 48
"""About what a learner holds for each training row."""
_TARGET_BYTES = 24  # a row's target, in the forms that are held at once
_EXTRA_BYTES = 24  # its weight, and its group or time


@dataclass(frozen=True)
class TrainingData:
    """Every row has a target and a weight. `y` holds float64 numbers or int32 indices into `classes`.

    The arrays of a long table may be on disk, as `DiskArray`s.
    """

    X: BitMatrix
    y: np.ndarray
    weights: np.ndarray
    splitter: Splitter
    rows: np.ndarray | None = None
    """The position of each row among those that were given, or None if they are all here, in order."""
    classes: np.ndarray | None = None
    """The sorted labels, or None for a numeric target. A part of the rows may lack some of them."""
    name: str | None = None
    """The target's column, if it is known."""
    n_unlabelled: int = 0
    """How many of the given rows were left out for having no target."""
    positive: int | None = None
    """The rarer of two classes among all the rows. A part of the rows keeps it."""
    is_fold: bool = False
    """Whether the model is only scored, and then thrown away."""
    monotone: Mapping[str, int] = field(default_factory=dict)
    """The columns with which the prediction may only rise (1) or only fall (-1)."""
    directions: np.ndarray | None = None
    """What that asks of each node of X, as `node_directions` gives it. None if nothing is asked."""
    offsets: np.ndarray | None = None
    """What is added to each row's raw score."""

    @classmethod
    def of(
        cls,
        X: BitMatrix,
        y: np.ndarray,
        classes: np.ndarray | None = None,
        sample_weight: Any = None,
        groups: Any = None,
        times: Any = None,
        name: str | None = None,
        gap: float = 0.0,
    ) -> "TrainingData":
        """Leave out the rows whose weight is 0 or whose target is missing: NaN, or -1 among classes."""
        if not (known := has_target(y)).any():
            raise BitstoreError(
                f"No row has a target, so there is nothing to learn or score. Check {option('target')}."
            )
        if not known.all():
            tell(f"Left out {len(X) - known.sum():,} of {len(X):,} rows, whose target is empty.")
        weights = row_weights(sample_weight, len(X))
        if not (usable := known if _is_constant(weights) else known & (weights > 0)).any():
            raise BitstoreError("Every row that has a target has a weight of zero. Check the weights.")
        rows = None if usable.all() else true_rows(usable)
        kept = slice(None) if rows is None else rows
        order = {
            key: values[kept] if is_on_disk(values) else one_for_each_row(values, len(X), key).iloc[kept]
            for key, values in (("groups", groups), ("times", times))
            if values is not None
        }
        y, n_unlabelled = y[kept], len(X) - int(known.sum())
        splitter = Splitter(y, order.get("groups"), order.get("times"), gap=gap)
        data = cls(X[kept], y, _taken(weights, kept, len(y)), splitter, rows, classes, name, n_unlabelled)
        return data._with_positive()

    def _with_positive(self) -> "TrainingData":
        return self if self.classes is None else replace(self, positive=positive_class(self.class_rows()))

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: slice | np.ndarray) -> "TrainingData":
        y, splitter = self.y[rows], self.splitter[rows]
        weights = _taken(self.weights, rows, len(y))
        offsets = None if self.offsets is None else self.offsets[rows]
        return replace(
            self,
            X=self.X[rows],
            y=y,
            weights=weights,
            splitter=splitter,
            rows=self.positions[rows],
            offsets=offsets,
        )

    def in_memory(self, plan: Plan) -> "TrainingData":
        """With no array on disk, for whoever needs all the rows at once."""
        has_extras = self.sample_weight is not None or not self.splitter.rows_are_independent
        if is_on_disk(self.y):
            check_targets_fit(len(self), has_extras, plan)
        X, y = self.X, in_memory(self.y)
        return replace(
            self,
            X=BitMatrix(X.source, in_memory(X.rows), X.nodes, X.layer, X.origin),
            y=y,
            splitter=self.splitter.with_arrays(lambda each: y if each is self.y else in_memory(each)),
            **{name: in_memory(getattr(self, name)) for name in ("weights", "rows", "offsets")},
        )

    @property
    def n_held(self) -> int:
        """For how many rows at most an array is in memory at once."""
        return rows_in_memory(len(self)) if is_on_disk(self.y) else len(self)

    @property
    def positions(self) -> np.ndarray:
        if self.rows is not None:
            return self.rows
        return row_numbers(range(len(self))) if is_on_disk(self.y) else np.arange(len(self))

    @property
    def sample_weight(self) -> np.ndarray | None:
        """The weights, or None if no row was given one of its own."""
        return None if _is_constant(self.weights) else self.weights

    @property
    def target(self) -> Target:
        if self.classes is None:
            return Target(self.name or "target", "regression")
        return Target(self.name or "target", "classification", tuple(self.classes.tolist()))

    def mean(self) -> float:
        return float(np.average(self.y, weights=self.sample_weight))

    def class_rows(self) -> np.ndarray:
        """The number of rows of each class."""
        assert self.classes is not None
        return class_totals(self.y, np.broadcast_to(1.0, len(self)), len(self.classes))

    def class_counts(self) -> np.ndarray:
        """The total weight of each class."""
        assert self.classes is not None
        return class_totals(self.y, self.weights, len(self.classes))

    def class_shares(self) -> np.ndarray:
        return (counts := self.class_counts()) / counts.sum()

    def check_classes(self) -> None:
        if self.classes is not None and not np.ptp(self.y):
            raise BitstoreError(
                f"The target has one class only, {self.target.labels[self.y[0]]!r}, and training needs two "
                f"or more. Check {option('target')} and {option('where')}, or add rows of other classes."
            )

    def for_fitting(self) -> "TrainingData":
        """With only the classes that these rows have, and a splitter of their own."""
        self.check_classes()
        y, classes = self.y, self.classes
        if classes is not None and not (present := self.class_counts() > 0).all():
            y, classes = blockwise((np.cumsum(present, dtype=np.int32) - 1).take, y), classes[present]
        splitter = Splitter(y, self.splitter.groups, self.splitter.times).splittable()
        data = replace(self, y=y, classes=classes, splitter=splitter)
        return data if classes is self.classes else data._with_positive()


def check_targets_fit(n_rows: int, has_extras: bool, plan: Plan) -> None:
    row_bytes = _TARGET_BYTES + _EXTRA_BYTES * has_extras
    plan = plan.expecting((row_bytes + FIT_ROW_BYTES) * n_rows)
    plan.reserve(row_bytes * n_rows, f"the targets of {n_rows:,} rows")


def stored_times(X: BitMatrix, plan: Plan) -> np.ndarray | None:
    """Each row's time, if the bits are those of a store that has a time column."""
    if X.layer is None or X.origin is None or not X.origin.store or (name := X.layer.schema.time) is None:
        return None
    if (times := read_numbers(X, X.layer.schema, name, plan)) is None or np.isnan(
        first := np.fmin.reduce(times)
    ):
        return None
    # Rows with no time count as the first, so they are trained on and never tested.
    return np.fmax(times, first)


def _is_constant(weights: np.ndarray) -> bool:
    """Whether the weights are one broadcast number, which takes no memory."""
    return weights.strides == (0,)


def _taken(weights: np.ndarray, rows: slice | np.ndarray, n_rows: int) -> np.ndarray:
    return np.broadcast_to(weights[:1], n_rows) if _is_constant(weights) else weights[rows]
