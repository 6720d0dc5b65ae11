"""`train`: from a store to a saved model."""

import os
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from bitstore.io.arrays import blockwise, true_rows
from bitstore.learners.base import clone
from bitstore.learners.boosting.checkpoint import hold
from bitstore.learners.registry import make_models
from bitstore.learners.saving import save
from bitstore.learners.targets import class_factors
from bitstore.learners.training_data import TrainingData
from bitstore.messages import option
from bitstore.model import check_destination
from bitstore.runtime import Memory, Plan, listening, tell
from bitstore.runtime.progress import Listener
from bitstore.schema import Task
from bitstore.store import At, ColumnNames, Conditions, as_names
from bitstore.workflows.metrics import scores_of
from bitstore.workflows.selection import Selection, as_view, check_not_inputs
from bitstore.workflows.thresholds import check_optimize, count_folds, optimized_thresholds
from bitstore.workflows.training_set import constrain, fitted, plan_for, training_data

# A class is rare with less than this part of an even share, and neglected if the model finds less than
# NEGLECTED of its rows.
RARE, NEGLECTED = 0.5, 0.1
CHECKED_ROWS = 500


def train(
    store: Any,
    output: str | os.PathLike[str] | None = None,
    *,
    model: Any = "kernel",
    target: str | None = None,
    without: ColumnNames = None,
    only: ColumnNames = None,
    where: Conditions = None,
    at: At = None,
    nodes: int | None = None,
    labels: Any = None,
    task: Task | None = None,
    weight: Any = None,
    groups: Any = None,
    times: Any = None,
    monotone: Mapping[str, int] | None = None,
    offset: str | None = None,
    optimize: str | None = None,
    time_limit: float | None = None,
    parameters: dict[str, Any] | None = None,
    seed: int = 0,
    overwrite: bool = False,
    memory: Memory = None,
) -> Any:
    """Fit a model, given by name or as a learner, to a store. Save it to `output` if given, and return it.

    `target`, `without`, `only`, `where` and `nodes` choose from the store, as in `Store.select`, and `at`
    names an earlier version. `labels` is another table to take the target from. `weight`, `groups` and
    `times` are columns' names or arrays, and `times=True` is the stored order. `optimize` picks thresholds
    for "f1" or "balanced_accuracy".
    `monotone` maps columns to 1 or -1: the prediction, or the probability of the second of two classes, then
    never falls, or never rises, as that column rises. `offset` is a column that is added to the raw score.
    With an `output`, a long fit that was interrupted goes on from its checkpoint.
    """
    check_not_inputs(output, store, labels)
    if output is not None:
        check_destination(output, overwrite)
    selection = Selection(target, without, only, where, nodes, task)
    plan = plan_for(memory, [model])
    store = as_view(store, at)
    _, data = training_data(
        store,
        selection,
        plan,
        labels=labels,
        weight=weight,
        groups=groups,
        times=times,
        on_disk=optimize is None,
    )
    data.check_classes()
    settings = (parameters or {}) | ({} if time_limit is None else {"time_limit": time_limit})
    [(_, learner)] = named = make_models([model], data.target.task, memory, seed, settings)
    constrain(named, monotone, offset)
    if optimize is not None:
        check_optimize(optimize, learner, data, plan)
        if time_limit is not None:
            learner.set_params(time_limit=time_limit / (count_folds(data) + 1))

    resumes = output is not None and "checkpoint" in learner.get_params()
    checkpoint = (learner.checkpoint or f"{output}.checkpoint") if resumes else None
    # The checkpoint is this run's alone, and is removed only once the model is safe.
    with nullcontext() if checkpoint is None else hold(checkpoint):
        trained = fitted(
            learner if checkpoint is None else clone(learner).set_params(checkpoint=checkpoint), data, plan
        )
        if checkpoint is not None:
            trained.set_params(checkpoint=learner.checkpoint)
        if optimize is not None:
            _set_thresholds(trained, learner, data, optimize, seed, plan)
        choices = {"without": as_names(without), "only": as_names(only), "where": where, "nodes": nodes}
        choices |= {"weight": weight, "groups": groups, "time": times, "optimize": optimize}
        trained.training_ |= {
            "selection": _described(choices),
            "trivial_error": _trivial_error(trained, data),
        }
        if data.classes is None:
            trained.training_["mean"] = data.mean()
        if output is not None:
            save(trained, output, overwrite)
    if optimize is None:
        _point_to_thresholds(trained, data)
    return trained


def _set_thresholds(model: Any, learner: Any, data: TrainingData, metric: str, seed: int, plan: Plan) -> None:
    thresholds, outcomes = optimized_thresholds(learner, data, metric, seed, plan)
    model.thresholds_ = thresholds[data.class_shares() > 0]
    scores = scores_of(replace(outcomes, class_scores=None), len(thresholds), data.positive)
    # The error that the learner found was that of other predictions.
    model.validation_error_, model.training_["optimized"] = scores["error"], {metric: scores[metric]}


def _described(choices: dict[str, Any]) -> dict[str, Any]:
    """The choices that were made, as plain data. An array of values is only noted."""
    return {
        name: value
        if isinstance(value, str | int) or name in ("without", "only", "where")
        else "given by hand"
        for name, value in choices.items()
        if value is not None and not (isinstance(value, list) and not value)
    }


def _trivial_error(model: Any, data: TrainingData) -> float:
    """The RMSE of the mean or the error of the largest class, with the rows weighted as the model's were."""
    if data.classes is None:
        deviations = data.y - data.mean()
        return float(np.sqrt(np.average(deviations**2, weights=data.sample_weight)))
    shares = data.class_shares()
    shares = shares[shares > 0]
    if model.thresholds_ is None and (class_weight := getattr(model, "class_weight", None)) is not None:
        shares = shares * class_factors(class_weight, model.classes_, np.arange(len(shares)), shares)
    return float(1 - shares.max() / shares.sum())


def _point_to_thresholds(model: Any, data: TrainingData) -> None:
    """Say so if the model all but ignores a rare class."""
    if data.classes is None or not hasattr(model, "predict_proba"):
        return
    shares = data.class_rows() / len(data)
    rare = (shares > 0) & (shares < RARE / np.count_nonzero(shares))
    if not rare.any():
        return
    rows = true_rows(blockwise(rare.take, data.y))
    rows = rows[:: -(-len(rows) // CHECKED_ROWS)]
    with listening(Listener()):
        found = model.predict(data.X[rows]) == data.classes[data.y[rows]]
    tested = np.bincount(data.y[rows], minlength=len(shares))
    neglected = np.bincount(data.y[rows], found, len(shares)) < NEGLECTED * tested
    # A model that has memorised its rows finds them, but on others it does no better than the guess.
    error = getattr(model, "validation_error_", None)
    is_trivial = error is not None and error > (1 - NEGLECTED) * model.training_["trivial_error"]
    if is_trivial and not neglected.any():
        neglected = rare
    if neglected.any():
        lower = f", or predict with a lower {option('threshold')}"
        code = np.where(neglected, shares, 0).argmax()
        tell(
            f"The class {data.target.labels[code]!r} has {shares[code]:.1%} of the rows, and this model will "
            f"seldom or never predict it. To flag more of it, train with {option('optimize', 'f1')} or "
            f"{option('optimize', 'balanced_accuracy')}{lower if len(model.classes_) == 2 else ''}."
        )
