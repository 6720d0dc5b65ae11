"""`evaluate`: how well models do on rows that they were not trained on."""

import itertools
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.errors import BitstoreError, LayerMismatchError
from bitstore.io.arrays import in_memory
from bitstore.learners.base import BitLearner
from bitstore.learners.boosting import BoostClassifier, BoostRegressor
from bitstore.learners.boosting.losses import tweedie_power
from bitstore.learners.copies import bit_keys, hash_rows, independent_units
from bitstore.learners.folds import one_for_each_row
from bitstore.learners.leaks import check_no_leak
from bitstore.learners.registry import make_models
from bitstore.learners.training_data import TrainingData
from bitstore.matrix import BitMatrix, as_array, cached, spans, stop_of
from bitstore.messages import option, quote
from bitstore.runtime import Memory, Plan, each_remark_once, map_tasks, tell, track
from bitstore.runtime.progress import with_remarks
from bitstore.schema import Schema, Task
from bitstore.store import At, ColumnNames, Conditions, View
from bitstore.tables import Block, check_output, write_table
from bitstore.workflows import plots
from bitstore.workflows.blocks import block_rows
from bitstore.workflows.comparison import Candidate, LossTotals, blocks_of, candidates, differences
from bitstore.workflows.frames import FRAME_ROWS, after_ids, ids_at, probability_columns
from bitstore.workflows.metrics import Outcomes, Scores, outcome_bytes, scores_of, with_deviances
from bitstore.workflows.results import Evaluation
from bitstore.workflows.rows import in_known_labels, stored_series
from bitstore.workflows.segments import Segments
from bitstore.workflows.selection import Selection, as_view, check_not_inputs, stored_name
from bitstore.workflows.thresholds import check_optimize, decided, optimized_thresholds
from bitstore.workflows.training_set import (
    constrain,
    held_out_outcomes,
    plan_for,
    training_data,
    trivial_outcomes,
)

# The compiled kernels of each learner stay in memory while the next ones run, and while the plot is drawn.
# Learners of one family share theirs.
_KERNEL_BYTES, _MOST_KERNEL_SETS = 50_000_000, 5
_SMALL_FIT_ROWS, _SMALL_FIT_BYTES = 2**18, 200_000_000


def evaluate(
    store: Any,
    models: Any = "kernel",
    *,
    target: str | None = None,
    without: ColumnNames = None,
    only: ColumnNames = None,
    where: Conditions = None,
    at: At = None,
    nodes: int | Sequence[int] | None = None,
    labels: Any = None,
    y: Any = None,
    task: Task | None = None,
    weight: Any = None,
    groups: Any = None,
    times: Any = None,
    monotone: Mapping[str, int] | None = None,
    offset: str | None = None,
    folds: int = 5,
    test: Any = None,
    optimize: str | None = None,
    parameters: dict[str, Any] | None = None,
    try_: Mapping[str, Iterable[Any]] | None = None,
    by: Any = None,
    output: str | os.PathLike[str] | None = None,
    plot: str | os.PathLike[str] | None = None,
    seed: int = 0,
    overwrite: bool = False,
    memory: Memory = None,
) -> Evaluation:
    """Score each model, a name or a learner, at each number of `nodes`, beside the trivial guess.

    Folds are shuffled and stratified, and each model is tuned on its training rows alone. `groups` keeps
    rows of equal value on one side, and `times` tests each stretch of time on all that came before.
    `test` is another store of the same layer, to be scored in place of folds. `output` gets the
    predictions for the test rows, and `plot` a picture of the error against the number of nodes. The
    other arguments are those of `train`.

    `try_` gives values to try for some parameters, in every combination. `difference` is a model's loss less
    the best one's, with a 95 % interval. `by` is a column, or an array, whose segments are scored too.
    """
    check_not_inputs([output, plot], store, test, labels)
    check_output(output, overwrite)
    plots.check_plot(plot, overwrite)
    if test is not None and (y is not None or labels is not None):
        raise BitstoreError("A test store is scored on a column of its own, so other labels cannot be given.")
    store = as_view(store, at)
    widths = np.atleast_1d(np.array(nodes, object)).tolist()
    selection = Selection(target, without, only, where, None if None in widths else max(widths), task)
    several = list(models) if isinstance(models, list | tuple) else [models]
    plan = plan_for(memory, several)
    view, data = training_data(
        store, selection, plan, labels=labels, y=y, weight=weight, groups=groups, times=times
    )
    data.check_classes()
    check_no_leak(data.X, data.y, data.classes, data.name, plan)
    trial = Trial(view, data, folds, seed)
    if test is None:
        _check_folds(data, folds)
    else:
        trial = with_test(trial, as_view(test), selection, plan, weight=weight, groups=groups, times=times)
    if plot is not None and len(widths) == 1:
        widths = [*plots.widths_below(as_array(data.X.nodes)), *widths]
    if twice := set(parameters or ()) & set(try_ or ()):
        raise BitstoreError(
            f"{quote(min(twice))} is in both {option('parameters')} and {option('try_')}. Choose one."
        )
    named = make_models(several, data.target.task, memory, seed, parameters or {})
    constrain(named, monotone, offset)
    compared = candidates(named, try_ or {})
    if optimize is not None:
        for each in compared:
            check_optimize(optimize, each.learner, data, plan)
    n_tested = len(trial.tested)
    kernel_bytes = _KERNEL_BYTES * min(len(several) - 1, _MOST_KERNEL_SETS)
    size = kernel_bytes + n_tested * outcome_bytes(len(trial.labels))
    plan = plan.reserve(size, f"{len(compared)} model(s) and the scores of {n_tested:,} rows")
    plan.reserve(plots.PLOT_BYTES * (plot is not None), "a plot")  # It is drawn once the fits have ended.
    segments = None if by is None else Segments.of(_by_column(trial.test_view or view, by, plan))

    results, n_results = Evaluation(), len(compared) * len(widths)
    with track("Evaluating", n_results * trial.n_folds) as advance, each_remark_once():
        X, plan = _read_once(data.X, plan)
        trial = replace(trial, train=replace(data, X=X))
        sheet = _ScoreSheet(trial, segments, _deviance_power(compared), plan)

        def frames() -> Iterator[pd.DataFrame]:
            runs = [(each, trial.at_width(width)) for each, width in itertools.product(compared, widths)]
            fits = _fit_folds([(each.learner, narrow) for each, narrow in runs], optimize, plan)
            for each, narrow in runs:
                parts, seconds = [], 0.0
                for part, taken in itertools.islice(fits, sheet.n_splits):
                    parts.append(part)
                    seconds += taken
                    advance()
                outcomes = Outcomes.join(parts)
                del parts
                key = {"model": each.name, "nodes": narrow.train.X.n_nodes}
                tried = {"parameters": each.parameters} if try_ else {}
                results.append(key | tried | sheet.add(outcomes, seconds))
                if output is not None:
                    yield from trial.frames(sheet.rows, outcomes, key if n_results > 1 else {})

        if output is None:
            list(frames())
        else:
            write_table(output, frames(), overwrite)
    sheet.compare(results)
    results.by = by if isinstance(by, str) else results.by
    if plot is not None:
        plots.plot_widths(results, plot, overwrite)
    return results


def _read_once(X: BitMatrix, plan: Plan) -> tuple[BitMatrix, Plan]:
    """The bits in memory, if they fit in half of what is spare, and the plan that is left."""
    whole = BitMatrix(X.source, X.rows, range(stop_of(X.nodes)), X.layer, X.origin)
    if X.in_memory or 2 * whole.nbytes > plan.spare or not (whole := cached(whole, plan)).in_memory:
        return X, plan
    return whole[:, X.nodes], plan.holding(whole.nbytes)


def _fit_folds(
    runs: list[tuple[Any, "Trial"]], optimize: str | None, plan: Plan
) -> Iterator[tuple[Outcomes, float]]:
    """The outcomes and seconds of each learner on each fold of its trial, in order."""
    folds = ((learner, trial, *each) for learner, trial in runs for each in enumerate(trial.splits()))
    data = runs[0][1].train
    workers = min(plan.workers, plan.spare // (_SMALL_FIT_BYTES + 4 * data.X.nbytes))
    is_small = data.X.in_memory and len(data) * max(1, len(data.target.labels) // 2) <= _SMALL_FIT_ROWS
    if (
        workers < 2
        or not is_small
        or not all(isinstance(each, BoostClassifier | BoostRegressor) for each, _ in runs)
    ):
        return (_fit_fold(fold, optimize, plan) for fold in folds)
    # A small booster gains little from a second core, so each fit gets one.
    share = replace(plan.shared(workers), workers=1)
    return map_tasks(with_remarks(_fit_fold), folds, optimize, share, workers=workers)


def _fit_fold(
    fold: tuple[Any, "Trial", int, "Split"], optimize: str | None, plan: Plan
) -> tuple[Outcomes, float]:
    (learner, trial, number, (train, test)), began = fold, time.perf_counter()
    outcomes = held_out_outcomes(learner, train, test, plan)
    if optimize:
        outcomes = decided(outcomes, optimized_thresholds(learner, train, optimize, trial.seed, plan)[0])
    return replace(outcomes, folds=np.full(len(test), number, np.int32)), time.perf_counter() - began


def _deviance_power(compared: list[Candidate]) -> float | None:
    """That of the first Poisson, gamma or Tweedie loss. Deviances of different powers cannot be compared."""
    learners: list[Any] = [each.learner for each in compared if isinstance(each.learner, BitLearner)]
    return next(
        filter(None, (tweedie_power(own.loss, own.power) for own in learners if hasattr(own, "power"))), None
    )


def _by_column(view: View, by: Any, plan: Plan) -> pd.Series:
    return stored_series(view, by, plan) if isinstance(by, str) else one_for_each_row(by, len(view), "by")


class _ScoreSheet:
    """Scores each model's outcomes on the trial's test rows, and keeps what it takes to compare them."""

    def __init__(self, trial: "Trial", segments: Segments | None, power: float | None, plan: Plan) -> None:
        self.trial, self.power = trial, power
        self.rows, self.is_copy, self.blocks = trial.test_rows(plan)
        guesses = [trivial_outcomes(*split) for split in trial.splits()]
        self.trivial, self.n_splits = with_deviances(Outcomes.join(guesses), power), len(guesses)
        self.segments = segments and segments[self.rows]
        self.totals: list[LossTotals] = []
        self.totals_without_copies: list[LossTotals] = []

    def add(self, outcomes: Outcomes, seconds: float) -> Scores:
        trial, is_new, outcomes = self.trial, ~self.is_copy, with_deviances(outcomes, self.power)
        result = trial.scores(outcomes) | ({"power": self.power} if self.power else {})
        result["seconds"] = round(seconds, 3)
        self.totals.append(LossTotals.of(outcomes, self.blocks, bool(trial.labels)))
        if is_new.any() and not is_new.all():
            guess = trial.scores(self.trivial[is_new], trivial=True)
            result["without_copies"] = trial.scores(outcomes[is_new]) | {"trivial": guess}
            self.totals_without_copies.append(
                LossTotals.of(outcomes[is_new], self.blocks[is_new], bool(trial.labels))
            )
        if self.segments:
            result["by"] = self.segments.scores(
                outcomes, self.trivial, len(trial.labels), trial.train.positive
            )
        return result | {
            "trivial": trial.scores(self.trivial, trivial=True),
            "copies": int(self.is_copy.sum()),
        }

    def compare(self, results: list[Scores]) -> None:
        """Give each result, in the order in which they were added, its difference from the best."""
        loss, found = differences(self.totals)
        for result, difference in zip(results, found, strict=True):
            result |= {"compared_by": loss, "difference": difference}
        if self.totals_without_copies:
            for result, difference in zip(results, differences(self.totals_without_copies)[1], strict=True):
                result["without_copies"]["difference"] = difference


Split = tuple[TrainingData, TrainingData]
"""The training rows and the test rows."""


def _check_folds(data: TrainingData, n_folds: int) -> None:
    n_units = data.splitter.n_units
    if data.splitter.times is not None:
        if not 1 <= n_folds < n_units or data.splitter.folds(n_folds + 1, 0).max() < n_folds:
            raise BitstoreError(
                f"The rows have too few different times for {n_folds} folds. Lower {option('folds')}."
            )
    elif not 2 <= n_folds <= n_units:
        units = "rows with a target" if data.splitter.groups is None else "groups"
        raise BitstoreError(
            f"{option('folds')} must be from 2 to the number of {units}, {n_units:,}; not {n_folds}."
        )


def _same_rows() -> BitstoreError:
    return BitstoreError(
        f"The test rows are the training rows, so the score would be the training error. Give "
        f"{option('test')} a store of other rows, or leave it out to score on folds."
    )


@dataclass(frozen=True)
class Trial:
    """The splits on which every model is scored: folds of the training rows, or one set of test rows."""

    view: View
    train: TrainingData
    n_folds: int
    seed: int
    test_view: View | None = None
    test: TrainingData | None = None

    @property
    def tested(self) -> TrainingData:
        return self.train if self.test is None else self.test

    @property
    def labels(self) -> tuple[Any, ...]:
        return self.tested.target.labels

    def splits(self) -> Iterator[Split]:
        if self.test is None:
            masks = self.train.splitter.splits(self.n_folds, self.seed)
            return ((self.train[train], self.train[test]) for train, test in masks)
        return iter([(self.train, self.test)])

    def at_width(self, nodes: int | None) -> "Trial":
        """With only those of its nodes that are among the layer's first."""
        if nodes is None:
            return self
        if not (kept := as_array(self.train.X.nodes) < nodes).any():
            raise BitstoreError(f"None of the chosen nodes is among the first {nodes:,}. Take more nodes.")
        train, test = (data and replace(data, X=data.X[:, kept]) for data in (self.train, self.test))
        return replace(self, train=train or self.train, test=test)

    def test_rows(self, plan: Plan) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each outcome, its position in the tested view, whether training saw a copy, and its block."""
        from_cells = self.view.has_columns and (self.test_view or self.view).has_columns
        schema = self.view.layer.schema_for(self.train.X.nodes) if from_cells else None
        ours = row_hashes(self.view, self.train, schema, plan)
        theirs = ours if self.test_view is None else row_hashes(self.test_view, self.tested, schema, plan)
        if self.test is not None and np.array_equal(np.sort(ours), np.sort(theirs)):
            raise _same_rows()
        places, copies = [], []
        for train, test in self.splits():
            places.append(test.positions)
            seen = ours[np.searchsorted(self.train.positions, train.positions)]
            copies.append(pd.Index(theirs[np.searchsorted(self.tested.positions, test.positions)]).isin(seen))
        is_copy = np.concatenate(copies)
        if is_copy.any():
            count = f"{is_copy.sum():,} of {len(is_copy):,} test rows have an exact copy in training"
            rest = (
                "these scores say nothing of new rows" if is_copy.all() else "the rest are also scored alone"
            )
            tell(f"{count}, so {rest}.")
        rows = np.concatenate(places)
        return rows, is_copy, self._blocks(rows, theirs if is_copy.any() else None, plan)

    def _blocks(self, places: np.ndarray, hashes: np.ndarray | None, plan: Plan) -> np.ndarray:
        """For the outcomes at these places, blocks that keep groups, near times or copies together."""
        groups, times = self.tested.splitter.groups, self.tested.splitter.times
        units = groups if times is None else times
        if units is None:
            units = (
                np.arange(len(self.tested))
                if hashes is None
                else independent_units(self.tested, hashes, plan)
            )
        return blocks_of(units[np.searchsorted(self.tested.positions, places)], times is not None)

    def scores(self, outcomes: Outcomes, trivial: bool = False) -> Scores:
        return scores_of(outcomes, len(self.labels), self.train.positive, trivial)

    def frames(self, places: np.ndarray, outcomes: Outcomes, key: dict[str, Any]) -> Iterator[pd.DataFrame]:
        """The predictions in the store's order."""
        view, classes, order = self.test_view or self.view, self.tested.classes, np.argsort(places)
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


def with_test(trial: Trial, test: View, selection: Selection, plan: Plan, **per_row: Any) -> Trial:
    """The trial on another store's rows, with the same nodes, target and codes for the classes."""
    view, train = trial.view, trial.train
    if not view.layer.agrees_with(test.layer, view.nodes):
        raise LayerMismatchError(
            f"The test store does not hold the {view.n_nodes:,} nodes of the training store's layer. Build "
            f"it with {option('like', view.location)}."
        )
    if (name := stored_name(test, train.target.name)) is None:
        raise BitstoreError(
            f"The test store has no column {train.target.name!r} to score. Build it with {option('like')} "
            "from a table that has it."
        )
    chosen = Selection(name, where=selection.where, task=train.target.task)
    # An array is for the training rows. Groups and times are taken only if the test store has them too.
    shared: dict[str, Any] = {
        key: given
        for key, given in per_row.items()
        if given is True or (isinstance(given, str) and (key == "weight" or test.find(given)))
    }
    test, tested = training_data(test, chosen, plan, **shared)
    same_store = test.snapshot.files.address == view.snapshot.files.address
    if same_store and np.isin(tested.X.source_rows(), train.X.source_rows()).any():
        raise _same_rows()
    target, y = in_known_labels(tested.target, tested.y, train.target)
    classes = None if train.classes is None else np.array(target.labels, object)
    X = test.store.bits[test.take(tested.positions).rows, as_array(train.X.nodes)]
    return replace(trial, n_folds=1, test_view=test, test=replace(tested, X=X, classes=classes, y=y))


def row_hashes(view: View, data: TrainingData, schema: Schema | None, plan: Plan) -> np.ndarray:
    """A uint64 for each row, from its raw cells in the schema's columns or, with no schema, from its bits.

    Cells are preferred, since a narrow layer gives the same bits to rows that are merely close.
    """
    if schema is None:
        return in_memory(bit_keys(data, plan))
    blocks = view.take(data.positions).blocks(block_rows(schema), schema)
    return np.concatenate(list(map(_hash_cells, blocks)))


def _hash_cells(block: Block) -> np.ndarray:
    parts = (block.numbers, block.codes, *block.arrays.values())
    return hash_rows(np.column_stack([_hash_part(part) for part in parts]))


def _hash_part(part: Any) -> np.ndarray:
    if isinstance(part, pa.Array):
        texts = pc.binary_join(part, "\0") if pa.types.is_list(part.type) else part
        return pd.util.hash_array(texts.to_numpy(zero_copy_only=False))
    if isinstance(part, np.ndarray):
        numbers = np.nan_to_num(part.reshape(len(part), -1) + 0.0, nan=np.inf)  # one 0 and one NaN
        return hash_rows(pd.util.hash_array(numbers.ravel()).reshape(numbers.shape))
    cells = _hash_part(np.column_stack([part.indices, part.data])) * (part.data != 0)
    return np.diff(np.concatenate([np.zeros(1, np.uint64), cells.cumsum()])[part.indptr])
