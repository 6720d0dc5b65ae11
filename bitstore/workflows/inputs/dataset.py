"""The labelled rows that `train` and `evaluate` learn from, with their weights, groups and times."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.utils.validation import has_fit_parameter

from bitstore.errors import BitstoreError, TableError
from bitstore.learners.folds import Splitter, one_for_each_row
from bitstore.learners.targets import encode_classes, encode_numbers, row_weights
from bitstore.matrix import BitMatrix, as_array
from bitstore.runtime import Memory, Plan, tell
from bitstore.schema import Task
from bitstore.store import View
from bitstore.tables import MISSING, Target, name_key
from bitstore.workflows.inputs.labels import LabelTable, has_target
from bitstore.workflows.inputs.selection import Selection, as_names, as_view, feeds_layer, require_target

_TARGET_BYTES = 24  # a row's target, in the forms that are held at once
_EXTRA_BYTES = 24  # its weight, and its group or time


@dataclass(frozen=True)
class Dataset:
    """Every row has a target and a weight above 0. `y` holds numbers, or indices into `classes`."""

    view: View
    bits: BitMatrix
    target: Target
    classes: np.ndarray | None
    y: np.ndarray
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    n_unlabelled: int = 0
    """How many of the chosen rows were left out for having no target."""

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: np.ndarray) -> "Dataset":
        """The rows of a mask."""
        arrays = {name: getattr(self, name) for name in ("y", "weights", "groups", "times")}
        taken: Any = {name: None if values is None else values[rows] for name, values in arrays.items()}
        return replace(self, view=self.view.take(rows), bits=self.bits[rows], **taken)

    def first_nodes(self, count: int | None) -> "Dataset":
        """With only those of its nodes that are among the layer's first."""
        if count is None:
            return self
        if not (kept := as_array(self.bits.nodes) < count).any():
            raise BitstoreError(f"None of the chosen nodes is among the first {count:,}. Take more nodes.")
        return replace(self, bits=self.bits[:, kept])

    def class_shares(self) -> np.ndarray:
        assert self.classes is not None
        counts = np.bincount(self.y, self.weights, len(self.classes))
        return counts / counts.sum()

    def splitter(self) -> Splitter:
        return Splitter(self.y, self.groups, self.times)

    def check_classes(self) -> None:
        if self.classes is not None and not np.ptp(self.y):
            raise BitstoreError(
                f"The target has one class only, {self.target.labels[self.y[0]]!r}, and training needs two "
                "or more. Check --target and --where, or add rows of other classes."
            )

    def fit(self, learner: Any) -> Any:
        """A copy of the learner, fitted to these rows."""
        if is_classifier(learner) != (self.classes is not None):
            raise BitstoreError(
                f"A {type(learner).__name__} does not do {self.target.task}. Choose another, or set `task`."
            )
        given = {"sample_weight": self.weights, "groups": self.groups, "times": self.times}
        extras = {name: v for name, v in given.items() if v is not None and has_fit_parameter(learner, name)}
        if self.weights is not None and "sample_weight" not in extras:
            raise BitstoreError(f"A {type(learner).__name__} cannot weigh its rows. Choose another --model.")
        # As categories, the labels take a byte a row while the learner runs.
        classes = None if self.classes is None else pd.Index(self.classes, self.classes.dtype)
        y = self.y if classes is None else pd.Categorical.from_codes(self.y, classes)
        return clone(learner).fit(self.bits, y, **extras)


def dataset_of(
    store: Any,
    selection: Selection,
    memory: Memory,
    *,
    labels: Any = None,
    y: Any = None,
    weight: Any = None,
    groups: Any = None,
    times: Any = None,
) -> Dataset:
    """`weight`, `groups` and `times` are columns' names, or arrays with a value for each selected row.

    `times=True` takes the rows to be stored in the order of time.
    """
    if groups is not None and times is not None:
        raise BitstoreError("Groups and time order are two ways to split the rows. Choose one.")
    store = as_view(store)
    table = None if labels is None else LabelTable(labels, store.store, memory)
    if isinstance(weight, str):
        selection = _without_weights(selection, store, weight)
    if y is None:
        view, found, y = selection.with_target(store, table, memory)
        target = require_target(found)
    elif selection.task is None or labels is not None or selection.target is not None:
        raise BitstoreError('Give `y` with task="classification" or "regression", and with no other target.')
    else:
        view, target = replace(selection, task=None).of(store, memory), Target("target", selection.task)
    n_rows = view.n_rows
    row_bytes = _TARGET_BYTES + _EXTRA_BYTES * any(given is not None for given in (weight, groups, times))
    Plan.of(memory).reserve(row_bytes * n_rows, f"the targets of {n_rows:,} rows")

    def values_of(given: Any, task: Task, flag: str) -> np.ndarray | None:
        values = _column(view, table, given, task, flag, memory) if isinstance(given, str) else given
        return None if values is None else one_for_each_row(values, n_rows, f"{flag.strip('-s')}s").to_numpy()

    if target.task == "classification":
        classes, codes = encode_classes(y, n_rows)
        data = Dataset(view, view.bits, replace(target, labels=tuple(classes.tolist())), classes, codes)
    else:
        data = Dataset(view, view.bits, target, None, encode_numbers(y, n_rows))
    data = replace(
        data,
        weights=None
        if weight is None
        else encode_numbers(values_of(weight, "regression", "--weight"), n_rows),
        groups=values_of(groups, "classification", "--groups"),
        times=values_of(np.arange(n_rows) if times is True else times, "regression", "--time"),
    )
    data = _usable_rows(data)
    splitter = data.splitter()  # its codes are quicker to split again than the user's values
    return replace(data, groups=splitter.groups, times=splitter.times)


def _without_weights(selection: Selection, view: View, name: str) -> Selection:
    """Weights often follow from the target, and new rows have none, so the model does not read them."""
    is_left_out = name_key(name) in map(name_key, as_names(selection.without))
    if not feeds_layer(view, name) or is_left_out or selection.only or view.layer.kind == "dense":
        return selection
    tell(f"The column {name!r} holds the weights, so the model does not read it.")
    return replace(selection, without=[*as_names(selection.without), name])


def _column(
    view: View, table: LabelTable | None, name: str, task: Task, flag: str, memory: Memory
) -> np.ndarray:
    """The values of the store's id, of a column of the table of labels, or else of a stored column."""
    if task == "classification" and view.id_name is not None and name_key(name) == name_key(view.id_name):
        return np.asarray(view.ids)
    if table is not None and table.has(name):
        values = table.column(name, task)[1][view.rows]
    else:
        try:
            values = view.column(name, task, memory, flag)[1]
        except TableError:  # Its way out would be a flag of `build`.
            if view.find(name) is None:
                raise
            kind = "a number or a date" if task == "regression" else "one value"
            raise BitstoreError(f"{flag} needs {kind} for each row, which {name!r} does not have.") from None
    return values if task == "regression" else np.where(values == MISSING, np.nan, values)


def _usable_rows(data: Dataset) -> Dataset:
    usable = has_target(data.y)
    if not usable.any():
        raise BitstoreError("No row has a target, so there is nothing to learn or score. Check --target.")
    if not usable.all():
        tell(f"Left out {len(usable) - usable.sum():,} of {len(usable):,} rows, whose target is empty.")
        data = replace(data[usable], n_unlabelled=int((~usable).sum()))
    for values, meaning in ((data.times, "time"), (data.weights, "weight")):
        if values is not None and pd.isna(values).any():
            row = data.view.rows[pd.isna(values).argmax()]
            raise BitstoreError(
                f"Row {row + 1:,} has no {meaning}. Fill it in, or leave it out with --where."
            )
    if data.weights is not None and not row_weights(data.weights, len(data)).all():
        data = data[data.weights > 0]
    return data
