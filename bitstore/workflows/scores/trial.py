"""The training and test rows on which `evaluate` scores every model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bitstore.errors import BitstoreError, LayerMismatchError
from bitstore.matrix import as_array, spans
from bitstore.runtime import Memory, tell
from bitstore.store import View
from bitstore.workflows.frames import FRAME_ROWS, after_ids, ids_at, probability_columns
from bitstore.workflows.inputs.dataset import Dataset, dataset_of
from bitstore.workflows.inputs.rows import in_known_labels
from bitstore.workflows.inputs.selection import Selection, bits_of_rows, stored_name
from bitstore.workflows.metrics import Outcomes, Scores, rarer_class, scores_of
from bitstore.workflows.scores.copies import row_hashes
from bitstore.workflows.scores.folds import Split, cross_validation, held_out_outcomes
from bitstore.workflows.scores.thresholds import decided, optimized_thresholds

_SAME_ROWS = (
    "The test rows are the training rows, so the score would be the training error. Give --test a store of "
    "other rows, or leave it out to score on folds."
)


@dataclass(frozen=True)
class Trial:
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

    def at_width(self, nodes: int | None) -> "Trial":
        test = None if self.test is None else self.test.first_nodes(nodes)
        return replace(self, train=self.train.first_nodes(nodes), test=test)

    def test_rows(self, memory: Memory) -> tuple[np.ndarray, np.ndarray]:
        """For each outcome, its place among the tested rows and whether training saw a copy of it."""
        from_cells = self.train.view.has_columns and self.tested.view.has_columns
        schema = self.train.view.layer.schema_for(self.train.bits.nodes) if from_cells else None
        ours = row_hashes(self.train, schema, memory)
        theirs = ours if self.test is None else row_hashes(self.test, schema, memory)
        if self.test is not None and np.array_equal(np.sort(ours), np.sort(theirs)):
            raise BitstoreError(_SAME_ROWS)
        places, copies = [], []
        for train, test in self.splits():
            places.append(np.searchsorted(as_array(self.tested.view.rows), as_array(test.view.rows)))
            seen = ours[np.searchsorted(as_array(self.train.view.rows), as_array(train.view.rows))]
            copies.append(pd.Index(theirs[places[-1]]).isin(seen))
        is_copy = np.concatenate(copies)
        if is_copy.any():
            count = f"{is_copy.sum():,} of {len(is_copy):,} test rows have an exact copy in training"
            rest = (
                "these scores say nothing of new rows" if is_copy.all() else "the rest are also scored alone"
            )
            tell(f"{count}, so {rest}.")
        return np.concatenate(places), is_copy

    def outcomes(self, learner: Any, optimize: str | None, advance: Callable[[], None]) -> Outcomes:
        parts = []
        for fold, (train, test) in enumerate(self.splits()):
            outcomes = held_out_outcomes(learner, train, test)
            if optimize:
                outcomes = decided(outcomes, optimized_thresholds(learner, train, optimize, self.seed)[0])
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


def with_test(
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
    bits = bits_of_rows(tested.view)[:, as_array(train.bits.nodes)]
    return train, replace(tested, bits=bits, target=target, classes=classes, y=y)
