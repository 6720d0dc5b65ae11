"""`evaluate`: how well models do on rows that they were not trained on."""

import os
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bitstore.errors import BitstoreError
from bitstore.io.outputs import check_apart
from bitstore.learners.factory import make_models
from bitstore.matrix import as_array
from bitstore.runtime import Memory, track
from bitstore.schema import Task
from bitstore.tables import check_output, write_table
from bitstore.workflows import plots
from bitstore.workflows.inputs.dataset import plan_for, training_data
from bitstore.workflows.inputs.selection import Columns, Selection, as_view, location_of
from bitstore.workflows.metrics import Outcomes, Scores, outcome_bytes
from bitstore.workflows.scores.folds import check_folds, trivial_outcomes
from bitstore.workflows.scores.thresholds import check_optimize
from bitstore.workflows.scores.trial import Trial, with_test

# The compiled kernels of each learner stay in memory while the next ones run, and while the plot is drawn.
# Learners of one family share theirs.
_KERNEL_BYTES, _MOST_KERNEL_SETS = 50_000_000, 5
_PLOT_BYTES = 110_000_000


def evaluate(
    store: Any,
    models: Any = "kernel",
    *,
    target: str | None = None,
    without: Columns = None,
    only: Columns = None,
    where: str | None = None,
    nodes: int | Sequence[int] | None = None,
    labels: Any = None,
    y: Any = None,
    task: Task | None = None,
    weight: Any = None,
    groups: Any = None,
    times: Any = None,
    folds: int = 5,
    test: Any = None,
    optimize: str | None = None,
    parameters: dict[str, Any] | None = None,
    output: str | os.PathLike[str] | None = None,
    plot: str | os.PathLike[str] | None = None,
    seed: int = 0,
    overwrite: bool = False,
    memory: Memory = None,
) -> list[Scores]:
    """Score each model, a name or a learner, at each number of `nodes`, beside the trivial guess.

    Folds are shuffled and stratified, and each model is tuned on its training rows alone. `groups` keeps
    rows of equal value on one side, and `times` tests each stretch of time on all that came before.
    `test` is another store of the same layer, to be scored in place of folds. `output` gets the
    predictions for the test rows, and `plot` a picture of the error against the number of nodes. The
    other arguments are those of `train`.
    """
    check_apart([output, plot], [location_of(store), location_of(test), labels])
    check_output(output, overwrite)
    plots.check_plot(plot, overwrite, memory)
    if test is not None and (y is not None or labels is not None):
        raise BitstoreError("A test store is scored on a column of its own, so other labels cannot be given.")
    store = as_view(store)
    widths = np.atleast_1d(np.array(nodes, object)).tolist()
    selection = Selection(target, without, only, where, None if None in widths else max(widths), task)
    several = list(models) if isinstance(models, list | tuple) else [models]
    plan = plan_for(memory, several)
    view, data = training_data(
        store, selection, plan, labels=labels, y=y, weight=weight, groups=groups, times=times
    )
    data.check_classes()
    trial = Trial(view, data, folds, seed)
    if test is None:
        check_folds(data, folds)
    else:
        trial = with_test(trial, as_view(test), selection, weight, plan)
    if plot is not None and len(widths) == 1:
        widths = [*plots.widths_below(as_array(data.X.nodes)), *widths]
    learners = make_models(several, data.target.task, memory, seed, parameters or {})
    if optimize is not None:
        for _, learner in learners:
            check_optimize(optimize, learner, data, plan)
    n_tested = len(trial.tested)
    kernel_bytes = _KERNEL_BYTES * min(len(learners) - 1, _MOST_KERNEL_SETS) + _PLOT_BYTES * (
        plot is not None
    )
    size = kernel_bytes + n_tested * outcome_bytes(len(trial.labels))
    plan = plan.reserve(size, f"{len(learners)} model(s) and the scores of {n_tested:,} rows")

    results: list[Scores] = []
    n_results = len(learners) * len(widths)
    with track("Evaluating", n_results * trial.n_folds) as advance:
        rows, is_copy = trial.test_rows(plan)
        trivial = Outcomes.join([trivial_outcomes(*split) for split in trial.splits()])
        common = {"trivial": trial.scores(trivial, trivial=True), "copies": int(is_copy.sum())}

        def frames() -> Iterator[pd.DataFrame]:
            for name, learner in learners:
                for width in widths:
                    began, narrow = time.perf_counter(), trial.at_width(width)
                    outcomes = narrow.outcomes(learner, optimize, plan, advance)
                    key = {"model": name, "nodes": narrow.train.X.n_nodes}
                    result = key | trial.scores(outcomes) | {"seconds": round(time.perf_counter() - began, 3)}
                    if is_copy.any() and not is_copy.all():
                        rest = {"trivial": trial.scores(trivial[~is_copy], trivial=True)}
                        result["without_copies"] = trial.scores(outcomes[~is_copy]) | rest
                    results.append(result | common)
                    if output is not None:
                        yield from trial.frames(rows, outcomes, key if n_results > 1 else {})

        if output is None:
            list(frames())
        else:
            write_table(output, frames(), overwrite)
    if plot is not None:
        plots.plot_widths(results, plot, overwrite)
    return results
