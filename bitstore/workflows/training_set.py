"""The training set that `train` and `evaluate` choose from a store, and fitting a learner to a part of it."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bitstore.errors import BitstoreError, TableError
from bitstore.io.arrays import blockwise, is_long, is_on_disk, row_numbers, rows_in_memory, true_rows
from bitstore.layer import without_hindsight
from bitstore.learners.base import BitLearner, clone
from bitstore.learners.classes import sorted_classes
from bitstore.learners.folds import one_for_each_row
from bitstore.learners.leaks import target_name
from bitstore.learners.targets import encode_numbers, encode_target, has_target
from bitstore.learners.training_data import TrainingData, check_targets_fit, stored_times
from bitstore.messages import option, parameter
from bitstore.runtime import Plan, tell
from bitstore.schema import MISSING, Task
from bitstore.store import View, as_names
from bitstore.tables import name_key
from bitstore.workflows.labels import LabelTable
from bitstore.workflows.metrics import Outcomes, guessed, outcomes_of
from bitstore.workflows.rows import as_model
from bitstore.workflows.selection import Selection, as_view, feeds_layer, require_target


def training_data(
    store: Any,
    selection: Selection,
    plan: Plan,
    *,
    labels: Any = None,
    y: Any = None,
    weight: Any = None,
    groups: Any = None,
    times: Any = None,
    on_disk: bool = False,
) -> tuple[View, TrainingData]:
    """The chosen part of the store, and those of its rows that can be learned from.

    `weight`, `groups` and `times` are columns' names, or arrays with a value for each chosen row.
    `times=True` takes the rows to be stored in the order of time. With neither `groups` nor `times`, the
    rows are split by the store's time column, if it has one.

    With `on_disk`, a long table's arrays may be left in temporary files.
    """
    if groups is not None and times is not None:
        raise BitstoreError("Groups and time order are two ways to split the rows. Choose one.")
    store = as_view(store)
    table = None if labels is None else LabelTable(labels, store.store, plan)
    if isinstance(weight, str):
        selection = _without_weights(selection, store, weight)
    if y is None:
        view, found, values = selection.with_target(store, table, plan)
        name, (classes, values) = require_target(found).name, sorted_classes(require_target(found), values)
    elif selection.task is None or labels is not None or selection.target is not None:
        raise BitstoreError('Give `y` with task="classification" or "regression", and with no other target.')
    else:
        view = replace(selection, task=None).of(store, plan)
        name, (classes, values) = None, encode_target(y, view.n_rows, selection.task)
    n_rows, known = view.n_rows, has_target(values)
    extras = (weight, groups, times, view.layer.schema.time)
    n_held = rows_in_memory(n_rows) if on_disk and is_on_disk(values) else n_rows
    check_targets_fit(n_held, any(given is not None for given in extras), plan)

    def per_row(given: Any, task: Task, keyword: str) -> np.ndarray | None:
        if given is None:
            return None
        cells = _column(view, table, given, task, keyword, plan) if isinstance(given, str) else given
        meaning = keyword.removesuffix("s")
        if not is_on_disk(cells) or len(cells) != n_rows:
            cells = one_for_each_row(cells, n_rows, f"{meaning}s").to_numpy()
        if task == "regression" and (empty := blockwise(pd.isna, cells) & known).any():
            raise BitstoreError(
                f"Row {view.rows[true_rows(empty)[0]] + 1:,} has no {meaning}. Fill it in, or leave it out "
                f"with {option('where')}."
            )
        return cells

    if (weights := per_row(weight, "regression", "weight")) is not None:
        weights = blockwise(
            lambda own, is_known: np.where(is_known, encode_numbers(own, len(own)), 1.0), weights, known
        )
    groups, schema = per_row(groups, "classification", "groups"), view.layer.schema
    is_own_time = times is None or (isinstance(times, str) and view.find(times) == schema.time)
    times = per_row(row_numbers(range(n_rows)) if times is True else times, "regression", "times")
    if groups is None and times is None:
        times = stored_times(view.bits, plan)
    data = TrainingData.of(view.bits, values, classes, weights, groups, times, gap=schema.gap * is_own_time)
    data = data if on_disk else data.in_memory(plan)
    # A fold may lack the rows which show that the store is out of order, so all the rows decide.
    return view, replace(
        data, X=without_hindsight(data.X, data.splitter.times, plan), name=name or target_name(data, y, plan)
    )


def _without_weights(selection: Selection, view: View, name: str) -> Selection:
    """Weights often follow from the target, and new rows have none, so the model does not read them."""
    is_left_out = name_key(name) in map(name_key, as_names(selection.without))
    if not feeds_layer(view, name) or is_left_out or selection.only or view.layer.kind == "dense":
        return selection
    tell(f"The column {name!r} holds the weights, so the model does not read it.")
    return replace(selection, without=[*as_names(selection.without), name])


def _column(
    view: View, table: LabelTable | None, name: str, task: Task, keyword: str, plan: Plan
) -> np.ndarray:
    """The values of the store's id, of a column of the table of labels, or else of a stored column."""
    if task == "classification" and view.id_name is not None and name_key(name) == name_key(view.id_name):
        return np.asarray(view.ids)
    if table is not None and table.has(name):
        values = table.column(name, task)[1][view.rows]
    else:
        if is_long(view.n_rows) and view.columns.get(view.find(name) or "") == "number":
            task = "regression"  # Numbers tell the groups apart as well as a table of labels would.
        try:
            values = view.column(name, task, plan, option(keyword))[1]
        except TableError:  # Its way out would be an option of `build`.
            if view.find(name) is None:
                raise
            kind = "a number or a date" if task == "regression" else "one value"
            raise BitstoreError(
                f"{option(keyword)} needs {kind} for each row, which {name!r} does not have."
            ) from None
    return values if task == "regression" else blockwise(np.where, values == MISSING, np.nan, values)


def plan_for(memory: Any, models: list[Any]) -> Plan:
    """The job's budget, or else that of a learner that was given with one."""
    given = [memory, *(model.memory for model in models if isinstance(model, BitLearner))]
    return Plan.of(next((each for each in given if each is not None), None))


def constrain(named: list[tuple[str, Any]], monotone: Mapping[str, int] | None, offset: str | None) -> None:
    """Give these options to every learner, or refuse one that cannot keep to them."""
    for keyword, name, value in (("monotone", "monotonic_cst", monotone), ("offset", "offset", offset)):
        for title, learner in named if value is not None else ():
            if not isinstance(learner, BitLearner) or name not in learner.get_params(deep=False):
                raise BitstoreError(
                    f"The model {title!r} cannot take {option(keyword)}. Choose the default model, or "
                    f"{option('model', 'boost')}."
                )
            if getattr(learner, name) is not None:
                raise BitstoreError(f"Give {option(keyword)} or {parameter(name)}, and not both.")
            learner.set_params(**{name: value})


def fitted(learner: Any, data: TrainingData, plan: Plan) -> Any:
    """A copy of the learner, fitted to these rows."""
    kind = type(learner).__name__
    arguments = inspect.signature(learner.fit).parameters
    if _is_classifier(learner) != (data.classes is not None):
        raise BitstoreError(
            f"A {kind} does not do {data.target.task}. Choose another, or set {option('task')}."
        )
    if data.sample_weight is not None and "sample_weight" not in arguments:
        raise BitstoreError(f"A {kind} cannot weigh its rows. Choose another {option('model')}.")
    if isinstance(learner, BitLearner):
        return clone(learner).fit_data(data, plan)
    # Such as a search over the parameters of one of our learners.
    data = data.in_memory(plan)
    given = {
        "sample_weight": data.sample_weight,
        "groups": data.splitter.groups,
        "times": data.splitter.times,
    }
    extras = {name: v for name, v in given.items() if v is not None and name in arguments}
    return clone(learner).fit(data.X, data.y if data.classes is None else data.classes[data.y], **extras)


def _is_classifier(learner: Any) -> bool:
    if isinstance(learner, BitLearner):
        return learner.task == "classification"
    from sklearn.base import is_classifier

    return is_classifier(learner)


def trivial_outcomes(train: TrainingData, test: TrainingData) -> Outcomes:
    """What the training rows' mean, or their largest class, would predict."""
    guess = train.mean() if train.classes is None else train.class_shares()
    return replace(guessed(guess, test.y), weights=test.sample_weight)


def held_out_outcomes(learner: Any, train: TrainingData, test: TrainingData, plan: Plan) -> Outcomes:
    if train.classes is not None and not np.ptp(train.y):  # a rare class fell wholly among the test rows
        shares = np.tile(train.class_shares(), (len(test), 1))
        outcomes = replace(trivial_outcomes(train, test), class_scores=shares)
        return outcomes if hasattr(learner, "predict_proba") else replace(outcomes, likelihoods=None)
    trained = fitted(learner, replace(train, is_fold=True), plan)
    if train.classes is None and not isinstance(trained, BitLearner):
        return Outcomes(test.y, trained.predict(test.X), test.sample_weight)
    outcomes = outcomes_of(as_model(trained), test.X, test.y, test.target.labels, plan)
    return replace(outcomes, weights=test.sample_weight)
