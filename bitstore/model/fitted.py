"""`Model`: all that it takes to get from a raw row to a prediction, whichever learner fitted it."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Annotated, Any

import numpy as np

from bitstore.errors import BitstoreError, LayerMismatchError
from bitstore.layer import Layer, former_bits
from bitstore.layer.survey import HeldCells
from bitstore.matrix import BitMatrix, Nodes, as_array, positions_among, stop_of
from bitstore.messages import option
from bitstore.model.fields import Array, Plain, require
from bitstore.model.linear_part import LinearPart
from bitstore.model.links import OutputKind
from bitstore.model.offset import Offset
from bitstore.model.predictor import Predictor, decide
from bitstore.model.trees import BoostedTrees, Intervals
from bitstore.runtime import Plan
from bitstore.schema import FORMAT_1, Schema, Target
from bitstore.tables import Block
from bitstore.tables.cells.arrays import PANDAS_NA


@dataclass(eq=False, repr=False)
class Model(Plain):
    """A predictor, the nodes of the layer that it reads, and what its outputs stand for.

    Its methods take bits of its layer that include its nodes, or just those nodes.
    """

    predictor: Predictor
    layer: Layer | None
    """None if the training bits came from no known layer."""
    nodes: Annotated[Nodes, Array("i8", "nodes")]
    classes: Annotated[np.ndarray | None, Array(None, "classes")] = None
    class_counts: Annotated[np.ndarray | None, Array("f8", "classes")] = None
    """The training rows of each class. Format 2 counted their weights, and format 1 nothing."""
    thresholds: Annotated[np.ndarray | None, Array("f8", "classes")] = None
    """If set, the predicted class is the one whose probability is the largest multiple of its threshold."""
    intervals: Intervals | None = None
    target: Target | None = None
    """The column that the model predicts, if training could tell its name."""
    training: dict[str, Any] | None = None
    """Facts about the training, as JSON: the library's version, the rows and the store's identity."""
    offset: Offset | None = None

    # What it reads

    @property
    def known_layer(self) -> Layer:
        if self.layer is None:
            raise BitstoreError("This model was trained on bits of no known layer, so it knows no columns.")
        return self.layer

    @property
    def linear_parts(self) -> list[LinearPart]:
        beyond = self.intervals and self.intervals.beyond
        return self.predictor.linear_parts + ([beyond] if beyond else [])

    @property
    def cell_columns(self) -> frozenset[str]:
        """The columns whose raw cells the model reads beside the bits."""
        offset = [self.offset.column] if self.offset else []
        return frozenset(offset).union(*(part.columns for part in self.linear_parts))

    @property
    def schema(self) -> Schema:
        """The raw columns that the model reads."""
        return self.known_layer.schema_for(self.nodes, self.cell_columns)

    @property
    def compiling_bytes(self) -> int:
        """What a first run takes for the kernels that trees on numbers and categories do not need."""
        return self.known_layer.compiling_bytes + (
            0 if isinstance(self.predictor, BoostedTrees) else 20_000_000
        )

    def encode(self, block: Block, schema: Schema) -> BitMatrix:
        """The bits of the model's nodes for raw rows, with those rows behind them."""
        bits = BitMatrix.from_words(self.known_layer.encode(block, self.nodes, schema), len(self.nodes))
        bits.origin = HeldCells(schema, [block])
        return bits

    def select(self, X: BitMatrix) -> BitMatrix:
        return select_nodes(X, self.layer, self.nodes)

    def _input(self, X: BitMatrix) -> BitMatrix:
        """The model's nodes with its own layer, whose schema says how the cells behind them are read."""
        X = self.select(X)
        return BitMatrix(X.source, X.rows, X.nodes, self.layer, X.origin) if self.linear_parts else X

    def compact(self) -> "Model":
        """A model that predicts the same from fewer nodes, if it can, and has no intervals."""
        if (compact := self.predictor.compact()) is None:
            return self
        return replace(self, predictor=compact[0], nodes=as_array(self.nodes)[compact[1]], intervals=None)

    # What it predicts

    @property
    def output(self) -> OutputKind | None:
        return self.predictor.output

    @property
    def labels(self) -> tuple[Any, ...]:
        return () if self.classes is None else tuple(self.classes.tolist())

    @property
    def positive(self) -> int | None:
        """Of two classes, the one that a threshold, F1 and reasons refer to."""
        if self.classes is None or len(self.classes) != 2:
            return None
        return 1 if self.class_counts is None else positive_class(self.class_counts)

    @property
    def expected_target(self) -> Target | None:
        """The target to look for in new rows, with the classes in the model's order. None if it learned none.

        A model of format 1 did not note its target's name, and is taken to predict that of its layer's table.
        """
        schema = self.known_layer.schema
        is_old = self.training is None or schema.rules == FORMAT_1
        name = self.target.name if self.target else (is_old and schema.target) or "target"
        if self.classes is not None:
            return Target(name, "classification", self.labels)
        return Target(name, "regression") if self.output == "number" else None

    @property
    def null_label(self) -> str | None:
        """The one class, such as None, that pandas would read as null, if every training row had a label."""
        words = PANDAS_NA.intersection(self.labels)
        return min(words) if len(words) == 1 and (self.training or {}).get("unlabelled") == 0 else None

    def outputs(self, X: BitMatrix, plan: Plan) -> np.ndarray:
        """What `output` names: a number for each row, or a column for each class or cluster."""
        if self.offset is None:
            return self.predictor.outputs(self._input(X), plan)
        plan = plan.reserve(48 * len(X), f"the offsets of {len(X):,} rows", "take fewer rows at a time")
        offsets = self.offset.read(X, self.known_layer.schema, plan)
        return self.offset.apply(self.predictor.outputs(self._input(X), plan), offsets)

    def codes(self, X: BitMatrix, plan: Plan) -> np.ndarray:
        """The index of each row's predicted class or cluster."""
        if self.offset:
            return self.decide(self.outputs(X, plan))
        if self.thresholds is None:
            return self.predictor.codes(self._input(X), plan)
        return self.predictor.weighted_codes(self._input(X), self.thresholds, plan)

    def predict(self, X: BitMatrix, plan: Plan) -> np.ndarray:
        """Numbers, labels, or the numbers of clusters."""
        if self.output == "number":
            return self.outputs(X, plan)
        codes = self.codes(X, plan)
        return codes if self.classes is None else self.classes[codes]

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        """The index of the class that is predicted for rows with these probabilities or scores."""
        return decide(outputs, self.thresholds)

    def with_threshold(self, threshold: float | None) -> "Model":
        """A copy that predicts the positive class from this probability on."""
        if threshold is None:
            return self
        if not isinstance(threshold, Real) or not 0 < threshold < 1:
            raise BitstoreError(f"{option('threshold')} is a probability between 0 and 1, not {threshold!r}.")
        if self.positive is None or self.output != "probability":
            raise BitstoreError(
                f"{option('threshold')} needs a model that gives probabilities for two classes. For more "
                f"classes, train with {option('optimize')}."
            )
        return replace(self, thresholds=threshold_pair(threshold, self.positive))

    def bounds(self, X: BitMatrix, predicted: np.ndarray, coverage: float, plan: Plan) -> np.ndarray:
        """The (rows, 2) interval around each prediction that holds the target for this share of rows."""
        if self.intervals is None:
            raise BitstoreError(
                "This model has no intervals. They need a model of numbers, the default one or boost, that "
                "held out rows: train one with early stopping, on 50 rows or more."
            )
        if self.offset is None:
            return self.intervals.bounds(self._input(X), predicted, coverage, plan)
        spreads = self.offset.spreads(self.offset.read(X, self.known_layer.schema, plan))
        return self.intervals.bounds(self._input(X), predicted / spreads, coverage, plan) * spreads[:, None]

    def check_state(self) -> None:
        nodes, n_classes = self.nodes, 0 if self.classes is None else len(self.classes)
        is_sound = nodes.step == 1 and nodes.start >= 0 if isinstance(nodes, range) else (nodes >= 0).all()
        require(len(nodes) and is_sound, "its nodes are malformed")
        require(self.layer is None or stop_of(nodes) <= self.layer.n_nodes, "its layer lacks some nodes")
        self.predictor.check_nodes(len(nodes))
        for part in self.linear_parts:
            require(self.layer, "its linear part has no layer")
            part.check_schema(self.known_layer.schema)
        fits = self.predictor.n_classes == n_classes and (self.classes is None) == (not n_classes)
        require(fits, "its predictor does not fit its classes")
        if self.thresholds is not None:
            require(
                self.output == "probability" and self.thresholds.min() > 0, "its thresholds are malformed"
            )
        if self.offset is not None:
            fits = (
                self.output == ("probability" if self.offset.link == "logit" else "number") and n_classes < 3
            )
            has_column = self.layer and self.offset.column in self.layer.schema.number_index
            require(fits and has_column, "its offset does not fit it")
        if self.intervals is not None:
            require(self.output == "number", "its classes have intervals")
            self.intervals.check_nodes(len(nodes))


def positive_class(rows: np.ndarray) -> int | None:
    """From the rows of each class, the rarer of two. A tie goes to the second, and more classes have none.

    Weights do not count, since they are often there to make the rare class weigh more than the other.
    """
    return int(rows[1] <= rows[0]) if len(rows) == 2 else None


def threshold_pair(threshold: float, positive: int) -> np.ndarray:
    """The thresholds of two classes, under which the positive one is predicted from this probability on."""
    # A hair lower, so that a probability right on the threshold counts as reaching it.
    pair = np.maximum([1 - threshold, threshold * (1 - 1e-12)], 1e-300)
    return pair if positive else pair[::-1].copy()


def select_nodes(X: BitMatrix, layer: Layer | None, nodes: Nodes) -> BitMatrix:
    """These nodes of this layer, among the bits of X. Bits of no known layer are taken as they are."""
    if X.layer is None or layer is None:
        if X.n_nodes != len(nodes):
            raise LayerMismatchError(f"The model takes {len(nodes):,} nodes, not {X.n_nodes:,}.")
        return X
    if X.origin and layer.identity in X.layer.former and not X.layer.agrees_with(layer, nodes):
        return former_bits(X, layer, nodes)
    positions = positions_among(X.nodes, nodes)
    if X.layer.identity != layer.identity or (
        positions is not None and not X.layer.agrees_with(layer, nodes)
    ):
        raise LayerMismatchError(
            "These bits come from another layer than the model's. Give the raw rows instead, or build their "
            f"store with {option('like', 'TRAINING_STORE')}."
        )
    if positions is None:
        raise LayerMismatchError(
            f"The model takes {len(nodes):,} of the first {stop_of(nodes):,} nodes, and the {X.n_nodes:,} "
            "given lack some of them. Give the raw rows, or all the bits of a store that is wide enough."
        )
    return X[:, positions]
