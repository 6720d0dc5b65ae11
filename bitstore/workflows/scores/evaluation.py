"""`evaluate`: how well models do on rows that they were not trained on."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bitstore.errors import BitstoreError, LayerMismatchError
from bitstore.learners.factory import make_models
from bitstore.matrix import as_array, spans
from bitstore.runtime import Memory, Plan, tell, track, whole_job
from bitstore.runtime.overwriting import check_apart
from bitstore.store import View
from bitstore.tables import check_output, write_table
from bitstore.tables.schema import Task
from bitstore.workflows import plots
from bitstore.workflows.frames import FRAME_ROWS, after_ids, ids_at, probability_columns
from bitstore.workflows.inputs.dataset import Dataset, dataset_of
from bitstore.workflows.inputs.rows import in_known_labels
from bitstore.workflows.inputs.selection import Columns, Selection, as_view, location_of, stored_name
from bitstore.workflows.scores.copies import row_hashes
from bitstore.workflows.scores.folds import (
    Split,
    check_folds,
    cross_validation,
    held_out_outcomes,
    trivial_outcomes,
)
from bitstore.workflows.scores.metrics import Outcomes, Scores, outcome_bytes, rarer_class, scores_of
from bitstore.workflows.scores.thresholds import check_optimize, optimized_thresholds


@whole_job()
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
    data = dataset_of(store, selection, memory, labels=labels, y=y, weight=weight, groups=groups, times=times)
    data.check_classes()
    if test is None:
        check_folds(data, folds)
        trial = _Trial(data, None, folds, seed)
    else:
        trial = _Trial(*_with_test(data, as_view(test), selection, weight, memory), 1, seed)
    if plot is not None and len(widths) == 1:
        widths = [*plots.widths_below(as_array(data.bits.nodes)), *widths]
    several = models if isinstance(models, list | tuple) else [models]
    learners = make_models(several, data.target.task, memory, seed, parameters or {})
    for _, learner in learners if optimize else ():
        check_optimize(optimize, learner, data, memory)
    n_tested = len(trial.tested)
    Plan.of(memory).reserve(n_tested * outcome_bytes(len(trial.labels)), f"the scores of {n_tested:,} rows")

    results: list[Scores] = []
    with track("Evaluating", len(learners) * len(widths) * trial.n_folds) as advance:
        rows, is_copy = trial.test_rows(memory)
        trivial = Outcomes.join([trivial_outcomes(*split) for split in trial.splits()])
        common = {"trivial": trial.scores(trivial, trivial=True), "copies": int(is_copy.sum())}

        def frames() -> Iterator[pd.DataFrame]:
            for name, learner in learners:
                for width in widths:
                    began, narrow = time.perf_counter(), trial.at_width(width)
                    outcomes = narrow.outcomes(learner, optimize, advance)
                    key = {"model": name, "nodes": narrow.train.bits.n_nodes}
                    result = key | trial.scores(outcomes) | {"seconds": round(time.perf_counter() - began, 3)}
                    if is_copy.any() and not is_copy.all():
                        rest = {"trivial": trial.scores(trivial[~is_copy], trivial=True)}
                        result["without_copies"] = trial.scores(outcomes[~is_copy]) | rest
                    results.append(result | common)
                    if output is not None:
                        yield from trial.frames(
                            rows, outcomes, key if len(learners) * len(widths) > 1 else {}
                        )

        list(frames()) if output is None else write_table(output, frames(), overwrite)
    if plot is not None:
        plots.plot_widths(results, plot, overwrite)
    return results


@dataclass(frozen=True)
class _Trial:
    """The splits on which every model is scored: folds of the training rows, or one set of test rows."""

    train: Dataset
    test: Dataset | None
    n_folds: int
    seed: int

    @property
    def tested(self) -> Dataset:
        return self.train if self.test is None else self.test

    @property
    def labels(self) -> tuple[Any, ...]:
        return self.tested.target.labels

    def splits(self) -> Iterator[Split]:
        if self.test is None:
            return cross_validation(self.train, self.n_folds, self.seed)
        return iter([(self.train, self.test)])

    def at_width(self, nodes: int | None) -> "_Trial":
        test = None if self.test is None else self.test.first_nodes(nodes)
        return replace(self, train=self.train.first_nodes(nodes), test=test)

    def test_rows(self, memory: Memory) -> tuple[np.ndarray, np.ndarray]:
        """For each outcome, its place among the tested rows and whether training saw a copy of it."""
        from_cells = self.train.view.has_columns and self.tested.view.has_columns
        schema = self.train.view.layer.schema_for(self.train.bits.nodes) if from_cells else None
        ours = row_hashes(self.train, schema, memory)
        theirs = ours if self.test is None else row_hashes(self.test, schema, memory)
        if self.test is not None and np.array_equal(ours, theirs):
            raise BitstoreError(_SAME_ROWS)
        places, copies = [], []
        for train, test in self.splits():
            places.append(np.searchsorted(as_array(self.tested.view.rows), as_array(test.view.rows)))
            seen = ours[np.searchsorted(as_array(self.train.view.rows), as_array(train.view.rows))]
            copies.append(pd.Index(theirs[places[-1]]).isin(seen))
        is_copy = np.concatenate(copies)
        if is_copy.any():
            tell(
                f"{is_copy.sum():,} of {len(is_copy):,} test rows have an exact copy in training, "
                + (
                    "so these scores say nothing of new rows."
                    if is_copy.all()
                    else "so the rest are also scored alone."
                )
            )
        return np.concatenate(places), is_copy

    def outcomes(self, learner: Any, optimize: str | None, advance: Callable[[], None]) -> Outcomes:
        parts = []
        for fold, (train, test) in enumerate(self.splits()):
            outcomes = held_out_outcomes(learner, train, test)
            if optimize and outcomes.class_scores is not None:
                thresholds = np.ones(len(self.labels))
                thresholds[: len(train.target.labels)] = optimized_thresholds(
                    learner, train, optimize, self.seed
                )
                outcomes = replace(outcomes, predicted=(outcomes.class_scores / thresholds).argmax(axis=1))
            parts.append(replace(outcomes, folds=np.full(len(test), fold, np.int32)))
            advance()
        return Outcomes.join(parts)

    def scores(self, outcomes: Outcomes, trivial: bool = False) -> Scores:
        is_binary = len(self.train.target.labels) == 2
        positive = rarer_class(self.train.class_shares()) if is_binary else None
        return scores_of(outcomes, len(self.labels), positive, trivial)

    def frames(self, places: np.ndarray, outcomes: Outcomes, key: dict[str, Any]) -> Iterator[pd.DataFrame]:
        """The predictions in the store's order."""
        view, classes, order = self.tested.view, self.tested.classes, np.argsort(places)
        for span in spans(len(order), FRAME_ROWS):
            part, here = outcomes[order[span]], places[order[span]]
            columns = {"row": as_array(view.rows)[here], **key, "fold": part.folds}
            for name, values in (("true", part.truth), ("prediction", part.predicted)):
                columns[name] = values if classes is None else classes[values]
            if part.likelihoods is not None:
                columns |= probability_columns(self.labels, part.class_scores)
            elif key:  # every model's rows have the same columns
                columns |= probability_columns(self.labels, np.full((len(part), len(self.labels)), np.nan))
            yield after_ids(ids_at(view, here), columns)


_SAME_ROWS = (
    "The test rows are the training rows, so the score would be the training error. Give --test a store of "
    "other rows, or leave it out to score on folds."
)


def _with_test(
    train: Dataset, test: View, selection: Selection, weight: Any, memory: Memory
) -> tuple[Dataset, Dataset]:
    """The training rows and the test rows, with the same nodes, target and codes for the classes."""
    view = train.view
    if not view.layer.agrees_with(test.layer, view.nodes):
        raise LayerMismatchError(
            f"The test store does not hold the {view.n_nodes:,} nodes of the training store's layer. Build "
            f"it with --like {view.location}."
        )
    if (name := stored_name(test, train.target.name)) is None:
        raise BitstoreError(
            f"The test store has no column {train.target.name!r} to score. Build it with --like from a table "
            "that has it."
        )
    chosen = Selection(name, where=selection.where, task=train.target.task)
    tested = dataset_of(test, chosen, memory, weight=weight if isinstance(weight, str) else None)
    if test.location == view.location and np.isin(as_array(tested.view.rows), as_array(view.rows)).any():
        raise BitstoreError(_SAME_ROWS)
    target, y = in_known_labels(tested.target, tested.y, train.target)
    classes = None if train.classes is None else np.array(target.labels, object)
    bits = test.store.bits[as_array(tested.view.rows), train.bits.nodes]
    return train, replace(tested, bits=bits, target=target, classes=classes, y=y)
