"""The training and test rows on which `evaluate` scores every model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bitstore.errors import BitstoreError, LayerMismatchError
from bitstore.learners.training_data import TrainingData
from bitstore.matrix import as_array, spans
from bitstore.messages import option
from bitstore.runtime import Plan, tell
from bitstore.store import View
from bitstore.workflows.frames import FRAME_ROWS, after_ids, ids_at, probability_columns
from bitstore.workflows.inputs.dataset import training_data
from bitstore.workflows.inputs.rows import in_known_labels
from bitstore.workflows.inputs.selection import Selection, bits_of_rows, stored_name
from bitstore.workflows.metrics import Outcomes, Scores, scores_of
from bitstore.workflows.scores.copies import row_hashes
from bitstore.workflows.scores.folds import Split, cross_validation, held_out_outcomes
from bitstore.workflows.scores.thresholds import decided, optimized_thresholds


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
            return cross_validation(self.train, self.n_folds, self.seed)
        return iter([(self.train, self.test)])

    def at_width(self, nodes: int | None) -> "Trial":
        """With only those of its nodes that are among the layer's first."""
        if nodes is None:
            return self
        if not (kept := as_array(self.train.X.nodes) < nodes).any():
            raise BitstoreError(f"None of the chosen nodes is among the first {nodes:,}. Take more nodes.")
        train, test = (data and replace(data, X=data.X[:, kept]) for data in (self.train, self.test))
        return replace(self, train=train or self.train, test=test)

    def test_rows(self, plan: Plan) -> tuple[np.ndarray, np.ndarray]:
        """For each outcome, its position in the tested view and whether training saw a copy of it."""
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
        return np.concatenate(places), is_copy

    def outcomes(
        self, learner: Any, optimize: str | None, plan: Plan, advance: Callable[[], None]
    ) -> Outcomes:
        parts = []
        for fold, (train, test) in enumerate(self.splits()):
            outcomes = held_out_outcomes(learner, train, test, plan)
            if optimize:
                outcomes = decided(
                    outcomes, optimized_thresholds(learner, train, optimize, self.seed, plan)[0]
                )
            parts.append(replace(outcomes, folds=np.full(len(test), fold, np.int32)))
            advance()
        return Outcomes.join(parts)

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


def with_test(trial: Trial, test: View, selection: Selection, weight: Any, plan: Plan) -> Trial:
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
    test, tested = training_data(test, chosen, plan, weight=weight if isinstance(weight, str) else None)
    same_store = test.version.files.address == view.version.files.address
    if same_store and np.isin(tested.X.source_rows(), train.X.source_rows()).any():
        raise _same_rows()
    target, y = in_known_labels(tested.target, tested.y, train.target)
    classes = None if train.classes is None else np.array(target.labels, object)
    X = bits_of_rows(test.take(tested.positions))[:, as_array(train.X.nodes)]
    return replace(trial, n_folds=1, test_view=test, test=replace(tested, X=X, classes=classes, y=y))
