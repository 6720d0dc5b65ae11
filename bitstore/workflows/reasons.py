"""`reasons`: how much each raw column moved each row's prediction, as Shapley values.

A tour starts at a background row, takes over the explained row's cells one column at a time, and gives them
back in the same order. The change at each step goes to that step's column, so each way's effects add up to
the row's prediction less the background row's. A tour is exact where columns act alone or in twos, and the
random orders of different tours average out the rest. Where a prediction is linear in the scores of trees,
those take no tours and get exact values.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bitstore.errors import BitstoreError
from bitstore.kernels.shapley import BACKGROUND_ROWS, ROWS, credit_steps
from bitstore.matrix import BitMatrix, spans, words_for
from bitstore.messages import option
from bitstore.model.blend import Blend, KernelExpansion
from bitstore.model.fitted import Model
from bitstore.model.linear import Centres, Linear, squared_distances, squared_norms, with_ones
from bitstore.model.linear_part import VALUE, LinearPart, NumberTerms
from bitstore.model.links import Link
from bitstore.model.offset import Offset
from bitstore.model.trees import BoostedTrees, TreeEnsemble
from bitstore.ranges import Count, check
from bitstore.runtime import Memory, Plan, listening, map_tasks, track
from bitstore.runtime.progress import Advance, Listener
from bitstore.schema import Schema
from bitstore.store import At, Conditions, is_store
from bitstore.tables import Block
from bitstore.workflows.blocks import differences, hybrids, positions, row_bytes, take_rows, typical_rows
from bitstore.workflows.rows import EncodedRows, InputRows, open_rows, predicting_model
from bitstore.workflows.tours import Cells, ExactTrees, Kernel, Mixer, Part, Tours, Trees

# The default number of background rows keeps the steps for one row near this many.
STEPS_A_ROW = 1280
FEWEST_SAMPLES, MOST_SAMPLES = 8, 64
MOST_WEIGHTS = 2**20
"""A linear model with more, counting 8 for each node, is predicted whole: its parts take too much memory."""
_SCORES_AT_ONCE, _SCORE_BYTES = 2**16, 128
_LINES_AT_ONCE = 2**20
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
        given: InputRows | None = None,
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
            samples = int(np.clip(STEPS_A_ROW // (2 * n_columns), FEWEST_SAMPLES, MOST_SAMPLES))
        check(option("samples"), samples, Count())
        background = self._background(source, given, samples, generator)
        self.start_outputs = raw_outputs(self.model, self.schema, background, plan)
        # Each background row starts equally many tours, so that the baseline is their plain mean.
        starts = np.tile(np.arange(len(background)), -(-samples // len(background)))
        orders = generator.permuted(np.tile(np.arange(n_columns), (len(starts), 1)), axis=1)
        self.tours = Tours(starts, orders, np.argsort(orders, axis=1))
        tour_scores = (1 + 2 * n_columns) * self.start_outputs.shape[1]
        self.rows_at_once = int(np.clip(8 * _SCORES_AT_ONCE // tour_scores, 1, ROWS))
        at_once = max(1, _SCORES_AT_ONCE // (self.rows_at_once * tour_scores))
        found = _parts_of(self.model)
        self.walker = (
            _PartsWalker(self.model, background, at_once, plan, *found)
            if found
            else _WholeWalker(self.model, background, at_once, plan)
        )
        n_rows = max(self.rows_at_once, 8)  # trees fill a whole word of rows, in fewer bytes each
        task_bytes = self.walker.task_bytes + _SCORE_BYTES * at_once * n_rows * tour_scores
        self.workers = self.walker.plan.reserve_tasks(task_bytes, "finding reasons").workers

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
        step = self.rows_at_once * int(np.clip(len(block) // (2 * self.workers * self.rows_at_once), 1, 4))
        step = min(step, max(1, 4 * _SCORES_AT_ONCE // len(self.names)))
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
        X, each = self.model.encode(block, self.schema), np.arange(len(block))
        outputs = _outputs(self.model, X, self.plan)
        positive = self.model.positive
        explained = self.model.decide(outputs) if positive is None else np.full(len(block), positive)
        effects = np.empty((len(block), len(self.places)))
        for rows in spans(len(block), self.rows_at_once):
            some = block.rows(rows.start, rows.stop), X.words()[rows], explained[rows]
            effects[rows] = self.walker.effects(*some, self.tours).T
        # Parts round their sums in another order than a prediction does. The largest effect makes up for it.
        rest = (outputs - self.start_outputs.mean(axis=0))[each, explained] - effects.sum(axis=1)
        effects[each, np.abs(effects).argmax(axis=1)] += rest * effects.any(axis=1)
        return effects


class _Walker(ABC):
    task_bytes: int

    def __init__(self, model: Model, background: Block, at_once: int, plan: Plan) -> None:
        self.model, self.schema, self.background = model, model.schema, background
        self.at_once, self.plan = at_once, plan

    def effects(self, block: Block, words: np.ndarray, explained: np.ndarray, tours: Tours) -> np.ndarray:
        """The (columns, rows) effects on each row's `explained` output."""
        effects = np.zeros((tours.orders.shape[1], len(block)))
        batches = [Tours(*(own[some] for own in tours)) for some in spans(len(tours.starts), self.at_once)]
        for some, outputs in zip(batches, self._outputs(block, words, batches, effects), strict=True):
            credit_steps(np.ascontiguousarray(outputs), explained, some.orders, effects)
        return effects / len(tours.starts)

    @abstractmethod
    def _outputs(
        self, block: Block, words: np.ndarray, batches: list[Tours], effects: np.ndarray
    ) -> Iterator[np.ndarray]:
        """The (tours, 1 + steps, rows, outputs) of each batch. What they leave out is added to `effects`."""


class _WholeWalker(_Walker):
    """For any model: each step is a new row to predict."""

    task_bytes = 3 * _HYBRID_BYTES  # with the predictions for the hybrids

    def _outputs(
        self, block: Block, words: np.ndarray, batches: list[Tours], effects: np.ndarray
    ) -> Iterator[np.ndarray]:
        model, schema = self.model, self.schema
        size = 4 * row_bytes(schema) + model.known_layer.cell_bytes + 8 * words_for(len(model.nodes))
        for tours in batches:
            starts = take_rows(self.background, tours.starts)
            both, differ = Block.join([block, starts]), differences(starts, block, schema)
            # A step that changes no cell changes no prediction, so it takes that of the step before.
            differ = np.take_along_axis(differ.swapaxes(1, 2), tours.orders[..., None], axis=1)
            is_new = np.concatenate([np.ones_like(differ[:, :1]), differ, differ], axis=1)
            walked, steps, rows = np.nonzero(is_new)
            found = []
            for some in spans(len(rows), max(1, _HYBRID_BYTES // size)):
                ranks, done = tours.ranks[walked[some]], steps[some, None]
                taken = (ranks < done) & (done <= ranks + len(schema.columns))
                mixed = hybrids(both, schema, rows[some], len(block) + walked[some], taken)
                found.append(raw_outputs(model, schema, mixed, self.plan))
            places = (is_new.cumsum().reshape(is_new.shape) - 1) * is_new
            yield np.concatenate(found)[np.maximum.accumulate(places, axis=1)]


_Sources = list[TreeEnsemble | KernelExpansion | LinearPart | None]


def _parts_of(model: Model) -> tuple[_Sources, Callable[..., np.ndarray], float] | None:
    """The parts, the function from their scores to the outputs, and its slope in the first part or else 0."""
    own, linear = model.predictor, lambda start: start and start.linear
    if not model.known_layer.has_rules:
        return None
    if isinstance(own, BoostedTrees):
        return [own.trees, linear(own.start)], partial(_linked, own.link), _slope(model, own.link)
    if isinstance(own, Blend):
        parts = [own.trees, own.log_trees, own.kernel, linear(own.start), linear(own.log_start)]
        is_linear = own.trees is not None and own.floor == -np.inf
        return parts, own.combine, own.weights[0] * _slope(model, own.links.main) * is_linear
    if isinstance(own, Linear) and _fits(own.weights):
        return [_stumps(own.weights, own.intercepts)], own.link.predict, 0
    if isinstance(own, Centres) and _fits(weights := with_ones(own.centres)):
        return [_stumps(weights, 0 * weights[0])], partial(_distances, squared_norms(own.centres)), 0
    return None


def _fits(weights: np.ndarray) -> bool:
    return len(weights) * (8 + weights.shape[1]) <= MOST_WEIGHTS


def _slope(model: Model, link: Link) -> float:
    is_linear = link.name == "identity" and (not model.offset or model.offset.link == "identity")
    return link.scale if is_linear else 0


def _linked(link: Link, trees: np.ndarray, start: np.ndarray | None) -> np.ndarray:
    return link.predict(trees if start is None else trees + start)


def _distances(norms: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return np.sqrt(squared_distances(scores, norms))


def _stumps(weights: np.ndarray, intercepts: np.ndarray) -> TreeEnsemble:
    """A linear model on bits, as a tree of one split for each node."""
    nodes = np.arange(len(weights))
    splits = np.column_stack([nodes, np.full((len(nodes), 2), [~0, ~1])])
    leaves = np.stack([0 * weights, weights], axis=1).reshape(2 * len(nodes), -1)
    return TreeEnsemble(splits, np.append(nodes, len(nodes)), leaves, 0 * nodes, intercepts)


def _as_linear(offset: Offset) -> LinearPart:
    names, zero, far = [offset.column], np.zeros(1), np.full(1, np.inf)
    term = NumberTerms(names, names, zero + VALUE, zero, -far, far, zero + offset.centre, np.ones((1, 1)))
    return LinearPart(zero, term, [], [])


class _PartsWalker(_Walker):
    """For a model that is a function of a few sums. Its time is linear in the columns."""

    def __init__(
        self,
        model: Model,
        background: Block,
        at_once: int,
        plan: Plan,
        sources: _Sources,
        combine: Callable[..., np.ndarray],
        slope: float,
    ) -> None:
        on_nodes = [own for own in sources if isinstance(own, TreeEnsemble | KernelExpansion)]
        read = np.unique(np.concatenate([own.nodes for own in on_nodes]))
        node_bytes = 16 * max(len(background), ROWS) * len(read)
        plan = plan.reserve(node_bytes + sum(map(_part_bytes, on_nodes)), "finding reasons")
        self.mixer = mixer = Mixer(model, read, getattr(model.predictor, "means", None))
        super().__init__(model, background, min(at_once, max(1, _LINES_AT_ONCE // (1 + mixer.n_lines))), plan)
        self.task_bytes = 16 * ROWS * len(read) + 8 * (self.at_once + BACKGROUND_ROWS) * mixer.n_lines + 2**23
        self.starts = mixer.rows(background, model.encode(background, self.schema).words())
        self.combine, self.slope = combine, slope
        sources = [*sources, _as_linear(model.offset) if model.offset else None]
        self.parts = [self._part(own, bool(slope) and own is sources[0]) for own in sources]

    def _part(self, source: Any, is_exact: bool) -> Part | None:
        if isinstance(source, TreeEnsemble):
            return (ExactTrees if is_exact else Trees)(source, self.mixer, self.starts)
        if isinstance(source, KernelExpansion):
            return Kernel(source, self.mixer, self.starts)
        return source and Cells(source, self.schema, self.background)

    def _outputs(
        self, block: Block, words: np.ndarray, batches: list[Tours], effects: np.ndarray
    ) -> Iterator[np.ndarray]:
        own = self.mixer.rows(block, words)
        if isinstance(trees := self.parts[0], ExactTrees):
            n_tours = sum(len(tours.starts) for tours in batches)
            for starts in spans(len(self.background), BACKGROUND_ROWS):
                exact = trees.effects(len(block), self.mixer.lines(own, self.starts, np.r_[starts]))
                effects += self.slope * n_tours / len(self.background) * exact
        for tours in batches:
            lines = self.mixer.lines(own, self.starts, tours.starts)
            scores = (part.scores(own, tours, lines) if part else None for part in self.parts)
            *sums, offsets = (None if each is None else each.reshape(-1, each.shape[-1]) for each in scores)
            outputs = self.combine(*sums)
            if self.model.offset and offsets is not None:
                outputs = self.model.offset.apply(outputs, offsets[:, 0])
            outputs = _as_scores(self.model, outputs)
            yield outputs.reshape(len(lines), -1, len(block), outputs.shape[1])


def _part_bytes(source: TreeEnsemble | KernelExpansion) -> int:
    """What its `Part` takes while it is set up."""
    if isinstance(source, KernelExpansion):
        return 6 * source.centres.nbytes + 1024 * len(source.centres)
    return 512 * len(source.splits) + 8 * source.leaves.nbytes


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
    return _outputs(model, model.encode(block, schema), plan)


def _outputs(model: Model, X: BitMatrix, plan: Plan) -> np.ndarray:
    with listening(Listener()):
        if model.output == "class":
            return np.eye(len(model.labels))[model.codes(X, plan)]
        return _as_scores(model, np.asarray(model.outputs(X, plan), np.float64))


def _as_scores(model: Model, outputs: np.ndarray) -> np.ndarray:
    if model.output == "distance":
        return outputs.mean(axis=1, keepdims=True) - outputs
    return outputs[:, None] if model.output == "number" else outputs
