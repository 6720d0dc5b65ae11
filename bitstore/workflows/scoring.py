"""`score`: how well a fitted model predicts new rows."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.learners.folds import one_for_each_row
from bitstore.learners.targets import has_target
from bitstore.messages import option
from bitstore.model.fitted import Model
from bitstore.runtime import Memory, Plan, tell, track
from bitstore.store import At, Conditions
from bitstore.workflows import plots
from bitstore.workflows.metrics import (
    Outcomes,
    guessed,
    outcome_bytes,
    outcomes_of,
    scores_of,
    with_deviances,
)
from bitstore.workflows.results import ScoreReport
from bitstore.workflows.rows import InputRows, StoreRows, open_rows, predicting_model
from bitstore.workflows.segments import Segments
from bitstore.workflows.selection import check_not_inputs


def score(
    model: Any,
    rows: Any,
    target: Any = None,
    *,
    threshold: float | None = None,
    where: Conditions = None,
    at: At = None,
    store: Any = None,
    by: Any = None,
    plot: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    memory: Memory = None,
    **reading: Any,
) -> ScoreReport:
    """Score a model on a table or a store that has its target, beside the trivial guess.

    `target` is the column that holds the truth, if it has another name here, or the labels themselves.
    `plot` gets the confusion matrix with the precision-recall and calibration curves, or the predictions
    against the true numbers. `by` is a column, or a value for each row, whose segments are scored too.
    `store` is as in `predict`.
    """
    check_not_inputs(plot, model, rows, store)
    plots.check_plot(plot, overwrite)
    report = ScoreReport()
    report.model = Path(model).name if isinstance(model, str | os.PathLike) else report.model
    report.by = by if isinstance(by, str) else report.by
    model, plan = predicting_model(model).with_threshold(threshold), Plan.of(memory)
    if (known := model.expected_target) is None:
        raise BitstoreError("This model learned no target, so there is nothing to score it against.")
    source = open_rows(
        model,
        rows,
        plan,
        reading,
        where=where,
        at=at,
        store=store,
        labelled=True,
        target=target,
        beside=by if isinstance(by, str) else None,
    )
    if source.target is None:
        raise BitstoreError(
            f"These rows have no column {known.name!r} to score against. Name it with {option('target')}."
        )
    labels, positive = source.target.labels, model.positive
    size = source.n_rows * outcome_bytes(len(labels)) + plots.PLOT_BYTES * (plot is not None)
    plan = source.plan.reserve(size, f"the scores of {source.n_rows:,} rows")
    _tell_if_trained_on(source)
    power = (model.training or {}).get("power")
    outcomes = with_deviances(_outcomes(source, labels, plan), power)
    trivial = guessed(_trivial_guess(model, outcomes.truth, len(labels)), outcomes.truth)
    trivial = with_deviances(trivial, power)
    report |= {
        "target": source.target.name,
        "rows": len(outcomes),
        **({} if positive is None else {"positive": labels[positive]}),
        **scores_of(outcomes, len(labels), positive),
        **({"power": power} if power else {}),
        "trivial": scores_of(trivial, len(labels), positive, trivial=True),
    }
    if by is not None:
        column = source.series(by) if isinstance(by, str) else one_for_each_row(by, source.n_rows, "by")
        segments = Segments.of(column[has_target(source.targets())])
        report["by"] = segments.scores(outcomes, trivial, len(labels), positive)
    if plot is not None:
        plots.plot_outcomes(outcomes, labels, positive, report, plot, overwrite)
    return report


def _outcomes(source: InputRows, labels: tuple[Any, ...], plan: Plan) -> Outcomes:
    parts = []
    with track("Scoring", source.n_rows) as advance:
        for batch in source.batches(check_drift=True):
            assert batch.y is not None
            if (known := has_target(batch.y)).any():
                bits = batch.bits if known.all() else batch.bits[known]
                parts.append(outcomes_of(source.model, bits, batch.y[known], labels, plan))
            advance(len(known))
    if not parts:
        raise BitstoreError(f"No row has a target, so there is nothing to score. Check {option('target')}.")
    outcomes = Outcomes.join(parts)
    if left_out := source.n_rows - len(outcomes):
        tell(f"Left out {left_out:,} of {source.n_rows:,} rows, whose target is empty.")
    return outcomes


def _trivial_guess(model: Model, truth: np.ndarray, n_classes: int) -> float | np.ndarray:
    """The mean or the classes' shares in training. If the model does not know those, the scored rows'."""
    if model.classes is None:
        mean = (model.training or {}).get("mean")
        return mean if isinstance(mean, float) else float(truth.mean())
    counts = np.bincount(truth) if model.class_counts is None else model.class_counts
    return np.pad(counts / counts.sum(), (0, n_classes - len(counts)))


def _tell_if_trained_on(source: InputRows) -> None:
    """The rows overlap for certain if there are too many on both sides to lie apart in the store."""
    training = source.model.training or {}
    if not isinstance(source, StoreRows) or (origin := source.bits.origin) is None:
        return
    n_rows = training.get("rows", 0) + training.get("unlabelled", 0) + source.n_rows
    if origin.store == training.get("store") and n_rows > source.view.store.n_rows:
        tell("The model was trained on this store, so these scores flatter it. Give it new rows.")
