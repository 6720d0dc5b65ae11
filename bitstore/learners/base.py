"""What every learner shares: which bits it accepts, and how targets and weights are read."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, column_or_1d

from bitstore.errors import BitstoreError, LayerMismatchError
from bitstore.layer import Layer
from bitstore.learners.random_layer import checked_table, layer_for
from bitstore.learners.saveable import Saveable
from bitstore.matrix import BitMatrix
from bitstore.runtime import Memory, tell

MAX_CLASSES = 100_000


class BitLearner(Saveable, BaseEstimator):
    """A learner on a `BitMatrix`. Any other input is a raw table, and goes through the layer.

    Fitted on a raw table, a learner makes the default layer for it. `layer_` is None when the
    training bits came from no known layer, and `nodes_` is the range of its nodes that were used.
    """

    memory: Memory
    layer_: Layer | None
    nodes_: range

    def _training_bits(self, X: Any) -> BitMatrix:
        if isinstance(X, BitMatrix):
            self.n_features_in_ = X.n_nodes
        else:
            X = layer_for(self, X, self.memory).transform(checked_table(self, X, reset=False), self.memory)
        if not len(X):
            raise BitstoreError("There are no rows to train on.")
        self.layer_ = X.layer and X.layer.prefix(X.nodes.stop)
        self.nodes_ = X.nodes
        return X

    def _bits(self, X: Any) -> BitMatrix:
        """The nodes that this model was trained on, from bits of its layer or from raw rows."""
        check_is_fitted(self, "nodes_")
        if not isinstance(X, BitMatrix):
            if self.layer_ is None:
                raise BitstoreError("This model was trained on bits of no known layer: give it a BitMatrix.")
            if self.n_features_in_ != len(self.nodes_):  # it was fitted on a raw table
                X = checked_table(self, X, reset=False)
            X = self.layer_.transform(X, self.memory)
        if X.layer is None or self.layer_ is None:
            if X.n_nodes != len(self.nodes_):
                raise LayerMismatchError(f"The model takes {len(self.nodes_):,} nodes, not {X.n_nodes:,}.")
            return X
        if X.layer.identity != self.layer_.identity:
            raise LayerMismatchError(
                "These bits come from another layer than the model's. Give the raw rows instead, or "
                "build their store with --like TRAINING_STORE."
            )
        if X.nodes.start > self.nodes_.start or X.nodes.stop < self.nodes_.stop:
            raise LayerMismatchError(
                f"The model takes nodes {self.nodes_.start:,} to {self.nodes_.stop:,}, and these bits hold "
                f"{X.nodes.start:,} to {X.nodes.stop:,}. Give the raw rows, or a store that is wide enough."
            )
        return X[:, self.nodes_.start - X.nodes.start : self.nodes_.stop - X.nodes.start]

    def _training_classes(
        self, X: Any, y: Any, sample_weight: Any = None, class_weight: Any = None
    ) -> tuple[BitMatrix, np.ndarray, np.ndarray]:
        """The labelled rows, their indices into `classes_` (which this sets) and their weights."""
        X = self._training_bits(X)
        classes, codes = encode_classes(y, len(X))
        X, codes, weights = _usable_rows(X, codes, codes >= 0, sample_weight)
        present = np.bincount(codes, minlength=len(classes)) > 0
        self.classes_, codes = classes[present], (np.cumsum(present, dtype=np.int32) - 1)[codes]
        if len(self.classes_) < 2:
            raise BitstoreError(
                f"The target has one class only, {self.classes_.tolist()[0]!r}, and training needs two or "
                "more. Check --target, or add rows of other classes."
            )
        if class_weight is not None:
            weights = weights * class_factors(class_weight, self.classes_, codes, weights)[codes]
        return X, codes, weights

    def _training_numbers(
        self, X: Any, y: Any, sample_weight: Any = None
    ) -> tuple[BitMatrix, np.ndarray, np.ndarray]:
        """The rows that have a target, its float64 values and their weights."""
        X = self._training_bits(X)
        values = encode_numbers(y, len(X))
        return _usable_rows(X, values, ~np.isnan(values), sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags


def _target_column(y: Any, n_rows: int) -> np.ndarray:
    if y is None:
        raise BitstoreError(
            "This learner requires y to be passed, but the target y is None. Build the store with "
            "--target, or give --labels."
        )
    y = np.asarray(y)
    y = y if y.ndim == 1 else column_or_1d(y, warn=True)
    if len(y) != n_rows:
        raise BitstoreError(f"There are {len(y):,} labels for {n_rows:,} rows. Give one label a row.")
    if y.dtype.kind == "c":
        raise BitstoreError("Complex data not supported: give labels or real numbers as the target.")
    if y.dtype.kind == "f" and np.isinf(y).any():
        raise BitstoreError(
            f"The target is infinite in row {np.isinf(y).argmax() + 1:,}. Correct or empty it."
        )
    return y


def encode_classes(y: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted labels, and each row's int32 index among them: -1 where None or NaN stands."""
    y = _target_column(y, n_rows)
    codes, classes = pd.factorize(y, sort=True)
    classes = np.asarray(classes, y.dtype)
    if classes.dtype == object and pd.api.types.infer_dtype(classes) in ("integer", "floating", "boolean"):
        classes = np.array(classes.tolist())
    fractional = classes.dtype.kind == "f" and (classes % 1 != 0).any()
    if len(classes) > MAX_CLASSES or (fractional and len(classes) > n_rows / 2):
        raise BitstoreError(
            f"Unknown label type: the target has {len(classes):,} different values, which looks continuous "
            "rather than classes. Use a regressor (--task regression)."
        )
    return classes, codes.astype(np.int32)


def encode_numbers(y: Any, n_rows: int) -> np.ndarray:
    """The target as float64, with NaN where it is missing."""
    y = _target_column(y, n_rows)
    try:
        values = np.asarray(pd.to_numeric(y), np.float64)
    except (ValueError, TypeError) as error:
        raise BitstoreError(f"Regression needs numbers ({error}). For classes, use a classifier.") from None
    return _target_column(values, n_rows)


def row_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    """float64 weights, checked. The default is a read-only view of ones that takes no memory."""
    weights = np.asarray(1.0 if sample_weight is None else sample_weight, np.float64)
    if weights.shape not in ((), (n_rows,)):
        raise BitstoreError(
            f"sample_weight has shape {weights.shape}. Give one weight for each of {n_rows:,} rows."
        )
    if not np.isfinite(weights).all() or (weights < 0).any() or not weights.any():
        raise BitstoreError(
            "Sample weights must be finite and not negative, and not all weights can be zero."
        )
    return np.broadcast_to(weights, n_rows)


def class_factors(
    class_weight: Any, classes: np.ndarray, codes: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The weight of each class, from "balanced" or a dict by label."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        mass = np.bincount(codes, weights, len(classes))
        return mass.sum() / (len(classes) * mass)
    if not isinstance(class_weight, dict):
        raise BitstoreError(f'class_weight must be "balanced" or a dict by label, not {class_weight!r}.')
    labels = classes.tolist()
    unknown = [label for label in class_weight if label not in labels]
    if unknown and any(label not in class_weight for label in labels):
        raise BitstoreError(f"class_weight names {unknown}, but the classes are {labels[:20]}.")
    return row_weights([class_weight.get(label, 1.0) for label in labels], len(labels))


def _usable_rows(
    X: BitMatrix, target: np.ndarray, known: np.ndarray, sample_weight: Any
) -> tuple[BitMatrix, np.ndarray, np.ndarray]:
    weights = row_weights(sample_weight, len(X))
    usable = known & (weights > 0)
    if not usable.any():
        raise BitstoreError("No row has a target, so there is nothing to learn from. Check --target.")
    if not known.all():
        tell(f"Left out {len(X) - known.sum():,} of {len(X):,} rows, whose target is empty.")
    return (X, target, weights) if usable.all() else (X[usable], target[usable], weights[usable])
