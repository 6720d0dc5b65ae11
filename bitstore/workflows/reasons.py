"""`reasons`: how much each raw column moved each row's prediction, as Shapley values.

A walk starts at a background row and takes over the explained row's cells one column at a time. The
change at each step goes to that step's column, so a walk's effects add up to the row's prediction less
the background row's. Each background row has its own random order of the columns and the reverse of it.
Such a pair is exact where columns act alone or in twos, and the orders of different rows average out
the rest.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bitstore.errors import BitstoreError
from bitstore.matrix import spans, words_for
from bitstore.messages import option
from bitstore.model.fitted import Model
from bitstore.ranges import Count, check
from bitstore.runtime import Memory, Plan, listening, map_tasks, track
from bitstore.runtime.progress import Advance, Listener
from bitstore.schema import Schema
from bitstore.store import At, Conditions, is_store
from bitstore.tables import Block
from bitstore.workflows.blocks import differences, hybrids, positions, row_bytes, take_rows, typical_rows
from bitstore.workflows.rows import EncodedRows, InputRows, open_rows, predicting_model

# The default number of background rows keeps the predictions for one row near this many.
PREDICTIONS_A_ROW = 1280
FEWEST_SAMPLES, MOST_SAMPLES = 8, 64
_STEPS_AT_ONCE = 2**16
_STEP_BYTES = 96
_HYBRID_BYTES = 2**24


def reasons(
    model: Any,
    rows: Any,
    *,
    background: Any = None,
    samples: int | None = None,
    where: Conditions = None,
    at: At = None,
    store: Any = None,
    seed: int = 0,
    memory: Memory = None,
    **reading: Any,
) -> pd.DataFrame:
    """The effect of each raw column on each row's prediction. `rows` is a table or a store.

    A row's effects add up to its prediction less `attrs["baseline"]`, the mean prediction for the
    background. For two classes that is the probability of the rarer one; for more it is that of the row's
    predicted class, and the baseline is a dict by class. `attrs["explains"]` says which.

    The `background` is by default made-up rows that follow each training column. `samples` of its rows are
    used, and more of them give more exact effects in more time.
    """
    model, plan = predicting_model(model), Plan.of(memory)
    source = open_rows(model, rows, plan, reading, where=where, at=at, store=store)
    its_store = None if is_store(background) else store
    given = None if background is None else open_rows(model, background, plan, reading, store=its_store)
    plan = source.plan.reserve(
        16 * source.n_rows * len(source.schema.columns),
        f"the effects for {source.n_rows:,} rows",
        f"write the strongest with `predict` and {option('reasons', 3)}",
    )
    explainer = Explainer(source, plan, given, samples, seed)
    with track("Finding reasons", source.n_rows) as advance:
        batches = source.batches(raw=True)
        parts = [effects for batch in batches for effects in explainer.effects(batch, advance)]
    frame = pd.DataFrame(np.concatenate(parts), columns=explainer.names)
    frame.attrs = {"baseline": explainer.baseline, "explains": explainer.explains}
    return frame


class Explainer:
    """A row's effects depend on the model, the background and the seed, and on no other row."""

    def __init__(
        self,
        source: InputRows,
        plan: Plan,
        background: InputRows | None = None,
        samples: int | None = None,
        seed: int = 0,
    ) -> None:
        self.model, self.given_schema = source.model.compact(), source.schema
        self.names = [column.name for column in source.schema.columns]
        self.schema, self.plan = self.model.schema, plan
        """The columns that the model uses. Any other has no effect."""
        self.places = positions(source.schema, {column.name for column in self.schema.columns})
        n_columns, generator = len(self.places), np.random.default_rng(seed)
        if samples is None:
            samples = int(np.clip(PREDICTIONS_A_ROW // (2 * n_columns), FEWEST_SAMPLES, MOST_SAMPLES))
        check(option("samples"), samples, Count())
        hybrid_bytes = 4 * row_bytes(self.schema) + self.model.known_layer.cell_bytes
        self.hybrids_at_once = max(1, _HYBRID_BYTES // (hybrid_bytes + 8 * words_for(len(self.model.nodes))))
        steps = max(_STEPS_AT_ONCE, 2 * samples * n_columns)
        task_bytes = 3 * _HYBRID_BYTES + _STEP_BYTES * steps  # with the predictions for the hybrids
        self.workers = plan.reserve_tasks(task_bytes, "finding reasons").workers
        self.background = self._background(source, background, samples, generator)
        # Each background row starts equally many walks, so that the baseline is their plain mean.
        n_pairs = -(-samples // len(self.background)) * len(self.background)
        forward = generator.permuted(np.tile(np.arange(n_columns), (n_pairs, 1)), axis=1)
        self.orders = np.concatenate([forward, forward[:, ::-1]])
        steps_before = n_columns * np.arange(len(self.orders))[:, None]
        self.ranks = (steps_before + np.argsort(self.orders, axis=1)).astype(np.int32)
        """For each walk and column, the step that takes that column over, counted through all the walks."""
        self.starts = np.arange(len(self.orders)) % len(self.background)
        self.cells = (self.starts[:, None] * n_columns + self.orders).ravel()
        """For each step, the cell of the background that it replaces."""
        self.start_outputs = self._outputs(self.background)

    def _background(
        self, source: InputRows, given: InputRows | None, samples: int, generator: np.random.Generator
    ) -> Block:
        if given is None:
            if (typical := typical_rows(self.model, self.schema, samples)) is not None:
                return typical
            if source.n_rows < FEWEST_SAMPLES:
                raise BitstoreError(
                    "This model does not know what its training rows were like, so reasons compare the given "
                    f"rows with each other. Give at least {FEWEST_SAMPLES} rows."
                )
            given = source
        rows = np.sort(generator.choice(given.n_rows, min(samples, given.n_rows), replace=False))
        return given.take(rows).select(given.schema, self.schema)

    def _outputs(self, block: Block) -> np.ndarray:
        return raw_outputs(self.model, self.schema, block, self.plan)

    @property
    def baseline(self) -> float | dict[Any, float]:
        means = self.start_outputs.mean(axis=0).tolist()
        if len(means) == 1 or self.model.positive is not None:
            return means[self.model.positive or 0]
        labels = self.model.labels or range(len(means))
        return dict(zip(labels, means, strict=True))

    @property
    def explains(self) -> str:
        return subject_of(self.model, "the predicted class", "row's nearness to its cluster")

    def effects(self, batch: EncodedRows, advance: Advance) -> Iterator[np.ndarray]:
        """(rows, columns), for a few of the batch's rows at a time."""
        assert batch.block is not None
        block = batch.block.select(self.given_schema, self.schema)
        step = max(1, _STEPS_AT_ONCE // max(self.orders.size, len(self.names)))
        parts = (take_rows(block, rows) for rows in spans(len(block), step))
        for found in map_tasks(_walk, parts, self, workers=self.workers, ahead=2):
            effects = np.zeros((len(found), len(self.names)))
            effects[:, self.places] = found
            yield effects
            advance(len(effects))

    def strongest(self, batch: EncodedRows, count: int, advance: Advance) -> dict[str, np.ndarray]:
        """The columns `reason_1`, `effect_1`, ... for each row's largest effects, in either direction."""
        places, sizes = [], []
        for effects in self.effects(batch, advance):
            places.append(np.argsort(-np.abs(effects), axis=1, kind="stable")[:, :count].copy())
            sizes.append(np.take_along_axis(effects, places[-1], axis=1))
        names, columns = np.array(self.names, object)[np.concatenate(places)], {}
        for rank, pair in enumerate(zip(names.T, np.concatenate(sizes).T, strict=True), 1):
            columns[f"reason_{rank}"], columns[f"effect_{rank}"] = pair
        return columns

    def walk(self, block: Block) -> np.ndarray:
        n_rows, (n_walks, n_columns) = len(block), self.orders.shape
        outputs = self._outputs(block)
        explained = self._explained_outputs(outputs)
        # A step that changes no cell changes no prediction, so it is passed over.
        differ = differences(block, self.background, self.schema)
        places = np.flatnonzero(differ.reshape(n_rows, -1).take(self.cells, axis=1))
        rows = places // self.orders.size
        steps = places - rows * self.orders.size  # counted through all of a row's walks
        walks = steps // n_columns
        is_first = np.diff(places // n_columns, prepend=-1) > 0
        after = outputs[rows, explained[rows]]  # a walk's last step gives the row itself
        both, inner = Block.join([block, self.background]), np.flatnonzero(~np.roll(is_first, -1))
        for span in spans(len(inner), self.hybrids_at_once):
            at = inner[span]
            taken = self.ranks.take(walks[at], axis=0) <= steps[at, None].astype(np.int32)
            mixed = hybrids(both, self.schema, rows[at], n_rows + self.starts[walks[at]], taken)
            after[at] = self._outputs(mixed)[np.arange(len(at)), explained[rows[at]]]
        before = np.where(
            is_first, self.start_outputs[self.starts[walks], explained[rows]], np.roll(after, 1)
        )
        cells = rows * n_columns + self.orders.take(steps)
        return np.bincount(cells, after - before, n_rows * n_columns).reshape(n_rows, n_columns) / n_walks

    def _explained_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """For each row, the output that its effects add up to."""
        if (positive := self.model.positive) is not None:
            return np.full(len(outputs), positive)
        return self.model.decide(outputs)


def subject_of(model: Model, of_many_classes: str, of_clusters: str) -> str:
    """What the model's outputs are, in words. Of two classes, it names the rarer."""
    if model.output == "number":
        return "the prediction"
    if not model.labels:
        return f"the {of_clusters}"
    subject = of_many_classes if model.positive is None else repr(model.labels[model.positive])
    return f"the {'probability' if model.output == 'probability' else 'score'} of {subject}"


def _walk(block: Block, explainer: Explainer) -> np.ndarray:
    return explainer.walk(block)


def raw_outputs(model: Model, schema: Schema, block: Block, plan: Plan) -> np.ndarray:
    """float64 (rows, outputs): the number that a model predicts, or a score for each class or cluster."""
    X = model.encode(block, schema)
    with listening(Listener()):
        if model.output == "class":
            return np.eye(len(model.labels))[model.codes(X, plan)]
        outputs = np.asarray(model.outputs(X, plan), np.float64)
    if model.output == "distance":
        return outputs.mean(axis=1, keepdims=True) - outputs
    return outputs[:, None] if model.output == "number" else outputs
