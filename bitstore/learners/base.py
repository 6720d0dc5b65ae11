"""What every learner shares: which bits it accepts, its training rows, and how classes are decided."""

from dataclasses import replace
from functools import cache
from importlib.metadata import version
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier, is_regressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from bitstore.errors import BitstoreError, LayerMismatchError
from bitstore.layer import Layer, restrict
from bitstore.learners.leaks import check_no_leak, target_name
from bitstore.learners.random_layer import checked_table, default_bits
from bitstore.learners.saveable import IF_SET, Array, Saveable, require
from bitstore.learners.settings import check_positive
from bitstore.learners.targets import (
    class_factors,
    codes_among,
    encode_classes,
    encode_numbers,
    encode_target,
    row_weights,
)
from bitstore.learners.training_data import TrainingData
from bitstore.matrix import BitMatrix, Nodes, positions_among, spans, stop_of
from bitstore.runtime import Memory, Plan
from bitstore.tables import Target, in_order_of
from bitstore.tables.cells.arrays import PANDAS_NA
from bitstore.tables.inference.labels import ambiguous_nulls

_PROBABILITY_CELLS = 2**21  # held at once while only the classes are wanted


class BitLearner(Saveable, BaseEstimator):
    """A learner on a `BitMatrix`. Any other input is a raw table, and goes through the layer.

    Fitted on a raw table, a learner makes the default layer for it. `layer_` is None when the training
    bits came from no known layer, and `nodes_` holds the numbers of the nodes that were used.
    """

    memory: Memory
    layer_: Layer | None
    nodes_: Annotated[Nodes, Array("i8", "nodes")]
    classes_: Annotated[np.ndarray, Array(None, "classes"), IF_SET]
    class_counts_: Annotated[np.ndarray | None, Array("f8", "classes")] = None
    """The weighted training rows of each class, before `class_weight`."""
    thresholds_: Annotated[np.ndarray | None, Array("f8", "classes")] = None
    """If set, `predict` gives the class whose probability is the largest multiple of its threshold."""
    target_: Target | None = None
    """The column that the model predicts, if `fit` could tell its name."""
    training_: dict[str, Any] | None = None
    """Facts about the training, as JSON: the library's version, the rows and the store's identity."""
    validation_error_: Annotated[float | None, IF_SET]

    @property
    def columns_(self) -> list[str] | None:
        """The raw columns that the model reads, or None if its bits came from no known layer."""
        check_is_fitted(self, "nodes_")
        if self.layer_ is None:
            return None
        return [column.name for column in self.layer_.schema_for(self.nodes_).columns]

    def encode(self, X: Any) -> BitMatrix:
        """The nodes that this model was trained on, from bits of its layer or from raw rows."""
        check_is_fitted(self, "nodes_")
        if not isinstance(X, BitMatrix):
            if self.layer_ is None:
                raise BitstoreError("This model was trained on bits of no known layer: give it a BitMatrix.")
            if self.n_features_in_ != len(self.nodes_):  # it was fitted on a raw table
                X = checked_table(self, X, reset=False)
            return self.layer_.transform(X, self.memory, self.nodes_)
        if X.layer is None or self.layer_ is None:
            if X.n_nodes != len(self.nodes_):
                raise LayerMismatchError(f"The model takes {len(self.nodes_):,} nodes, not {X.n_nodes:,}.")
            return X
        positions = positions_among(X.nodes, self.nodes_)
        is_same = X.layer.identity == self.layer_.identity
        if not is_same or (positions is not None and not X.layer.agrees_with(self.layer_, self.nodes_)):
            raise LayerMismatchError(
                "These bits come from another layer than the model's. Give the raw rows instead, or "
                "build their store with --like TRAINING_STORE."
            )
        if positions is None:
            raise LayerMismatchError(
                f"The model takes {len(self.nodes_):,} of the first {stop_of(self.nodes_):,} nodes, and the "
                f"{X.n_nodes:,} given lack some of them. Give the raw rows, or all the bits of a store that "
                "is wide enough."
            )
        return X[:, positions]

    def _training_bits(self, X: Any) -> BitMatrix:
        """The bits to fit, for a learner that trains on every row that it is given."""
        return self._restricted(self._given_bits(X), Plan.of(self.memory))

    def _restricted(self, given: BitMatrix, plan: Plan) -> BitMatrix:
        """Note the nodes that these training rows may use, and the part of the layer that the model keeps."""
        X, self.layer_ = restrict(given, plan, supervised=is_classifier(self) or is_regressor(self))
        self.nodes_ = X.nodes
        if self.n_features_in_ == given.n_nodes:  # it counts nodes, and not the columns of a raw table
            self.n_features_in_ = X.n_nodes
        return X

    def _given_bits(self, X: Any) -> BitMatrix:
        """Forget any earlier fit, and encode a raw table."""
        for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]:
            delattr(self, name)
        if isinstance(X, BitMatrix):
            self.n_features_in_ = X.n_nodes
        else:
            X = default_bits(self, X, self.memory)
        if not len(X):
            raise BitstoreError("There are no rows to train on.")
        self.training_ = {"version": _version(), "rows": len(X), "store": X.origin and X.origin.store}
        return X

    def fit_data(self, data: TrainingData, plan: Plan) -> Self:
        """Fit to a training set that is ready, inside a larger job's budget."""
        self._given_bits(data.X)
        self._fit(self._prepared(data, plan), plan)
        return self

    def _fit(self, data: TrainingData, plan: Plan) -> None:
        raise BitstoreError(f"A {type(self).__name__} is not trained on a target. Choose another model.")

    def _training_data(self, X: Any, y: Any, sample_weight: Any, groups: Any, times: Any) -> TrainingData:
        """The arguments of `fit` as a training set."""
        y, *per_row = in_order_of_rows(X, y=y, sample_weight=sample_weight, groups=groups, times=times)
        X = self._given_bits(X)
        classes, values = encode_target(y, len(X), "classification" if is_classifier(self) else "regression")
        data = TrainingData.of(X, values, classes, *per_row)
        return self._prepared(replace(data, name=target_name(data, y)), Plan.of(self.memory))

    def _prepared(self, data: TrainingData, plan: Plan) -> TrainingData:
        """Note the target and its classes, refuse a target that the bits give away, and weigh the classes."""
        data = data.for_fitting()
        check_no_leak(data.X, data.y, data.classes, data.name)
        data = replace(data, X=self._restricted(data.X, plan))
        self.training_ = {**(self.training_ or {}), "rows": len(data), "unlabelled": data.n_unlabelled}
        self.target_ = data.target if data.name else None
        if data.classes is None:
            return data
        self.classes_, self.class_counts_ = data.classes, data.class_counts()
        if (class_weight := getattr(self, "class_weight", None)) is None:
            return data
        factors = class_factors(class_weight, data.classes, data.y, data.weights)
        return replace(data, weights=data.weights * factors[data.y])

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """The labels that `predict` gives for rows with these probabilities."""
        return self.classes_[self._decided(probabilities)]

    def _decided(self, probabilities: np.ndarray) -> np.ndarray:
        if self.thresholds_ is None:
            return probabilities.argmax(axis=1)
        return (probabilities / self._checked_thresholds()).argmax(axis=1)

    def _checked_thresholds(self) -> np.ndarray:
        if not hasattr(self, "predict_proba"):
            raise BitstoreError("This model gives no probabilities, so it cannot use thresholds_.")
        thresholds = check_positive("thresholds_", self.thresholds_, several=True)
        if thresholds.shape != self.classes_.shape:
            raise BitstoreError(
                f"thresholds_ must have one number for each of {len(self.classes_):,} classes."
            )
        return thresholds

    def _predict_labels(self, X: Any) -> np.ndarray:
        X = self.encode(X)
        if self.thresholds_ is None:
            return self.classes_[self._predict_codes(X)]
        self._checked_thresholds()
        return self.classes_[self._codes_from_probabilities(X)]

    def _codes_from_probabilities(self, X: BitMatrix) -> np.ndarray:
        codes = np.empty(len(X), np.int32)
        for rows in spans(len(X), max(1, _PROBABILITY_CELLS // len(self.classes_))):
            codes[rows] = self._decided(self.predict_proba(X[rows]))
        return codes

    def _predict_codes(self, X: BitMatrix) -> np.ndarray:
        """The index of each row's most likely class. Override this where it needs no probabilities."""
        return self._codes_from_probabilities(X)

    def _score(self, X: Any, y: Any, sample_weight: Any) -> float:
        """Accuracy or R² over the rows that have a target, which is read as `fit` reads it."""
        y, sample_weight = in_order_of_rows(X, y=y, sample_weight=sample_weight)
        predicted = self.predict(X)
        weights = row_weights(sample_weight, len(predicted))
        if is_classifier(self):
            metric, (classes, codes) = accuracy_score, encode_classes(y, len(predicted))
            known, actual = codes >= 0, codes_among(self.classes_, classes, codes)
            nulls = ~known if known.all() else pd.isna(np.asarray(y, object).ravel())
            if nulls.any() and (lost := self._class_of_nulls(classes)) is not None:
                actual[nulls], known[nulls] = lost, True
            predicted = pd.Index(self.classes_).get_indexer(predicted)
        else:
            metric, actual = r2_score, encode_numbers(y, len(predicted))
            known = ~np.isnan(actual)
        if not known.any():
            raise BitstoreError("No row has a target, so there is nothing to score.")
        return float(metric(actual[known], predicted[known], sample_weight=weights[known]))

    def null_label(self) -> str | None:
        """The one class, such as None, that pandas would read as null, if every training row had a label."""
        words = PANDAS_NA.intersection(self.classes_.tolist() if is_classifier(self) else ())
        return min(words) if len(words) == 1 and (self.training_ or {}).get("unlabelled") == 0 else None

    def _class_of_nulls(self, present: np.ndarray) -> int | None:
        """The class, such as None, that pandas has read as null if labels with these classes lack it."""
        labels = self.classes_.tolist()
        words = PANDAS_NA.intersection(labels)
        if not words or not words.isdisjoint(present.tolist()):
            return None
        if (label := self.null_label()) is None:
            raise BitstoreError(ambiguous_nulls("the labels", words))
        return labels.index(label)

    def saved_state(self) -> dict[str, Any]:
        if self.thresholds_ is not None:  # a user may have set a list
            self.thresholds_ = self._checked_thresholds()
        return super().saved_state()

    def check_state(self) -> None:
        nodes = self.nodes_
        is_sound = nodes.step == 1 and nodes.start >= 0 if isinstance(nodes, range) else (nodes >= 0).all()
        require(len(nodes) and is_sound, "its nodes are malformed")
        require(
            self.layer_ is None or stop_of(nodes) <= self.layer_.n_nodes, "its layer lacks some of its nodes"
        )
        require(hasattr(self, "n_features_in_"), "it does not say how many inputs it takes")
        require(isinstance(self.memory, int | float | str | None), "its memory budget is malformed")
        require(not is_classifier(self) or len(getattr(self, "classes_", ())), "it has no classes")
        if self.thresholds_ is not None:
            self._checked_thresholds()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags


class _Supervised(BitLearner):
    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, groups: Any = None, times: Any = None
    ) -> Self:
        """Rows with no target are left out. The learner's own folds follow `groups` or `times`."""
        self._fit(self._training_data(X, y, sample_weight, groups, times), Plan.of(self.memory))
        return self


class BitClassifier(ClassifierMixin, _Supervised):
    """The base class of classifiers. A subclass defines `_fit`, and `predict_proba` or `_predict_codes`."""

    def predict(self, X: Any) -> np.ndarray:
        return self._predict_labels(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the rows that have a label."""
        return self._score(X, y, sample_weight)


class BitRegressor(RegressorMixin, _Supervised):
    """The base class of regressors. A subclass defines `_fit` and `predict`."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² on the rows that have a target."""
        return self._score(X, y, sample_weight)


def in_order_of_rows(X: Any, **per_row: Any) -> list[Any]:
    """The values for each row. A Series whose index is that of the frame behind X is matched by it."""
    index = X.index if isinstance(X, pd.DataFrame) else None
    if isinstance(X, BitMatrix) and X.origin is not None and X.origin.index is not None:
        index = X.origin.index[X.source_rows()]
    return [values if index is None else in_order_of(values, index, name) for name, values in per_row.items()]


@cache
def _version() -> str:
    return version("bitstore")
