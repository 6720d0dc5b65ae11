"""The public scikit-learn estimators. Each is the learner of its name, with scikit-learn's base classes."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags

from bitstore.errors import BitstoreError
from bitstore.learners import boosting, default, kmeans, linear, lmnn, neighbors, propagation, random_layer
from bitstore.learners.base import BitLearner, in_order_of_rows
from bitstore.learners.targets import codes_among, encode_classes, encode_numbers, row_weights
from bitstore.tables.cells.arrays import PANDAS_NA
from bitstore.tables.labels import ambiguous_nulls


class _TableEstimator(BaseEstimator):
    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__name__ == (learner := cls.__bases__[0]).__name__:
            cls.__doc__ = cls.__doc__ or learner.__doc__

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags


class Estimator(_TableEstimator, BitLearner):
    """Listed after a learner, it puts scikit-learn's handling of parameters in place of `BitLearner`'s."""

    def _score(self, X: Any, y: Any, sample_weight: Any) -> float:
        """Accuracy or R² over the rows that have a target, which is read as `fit` reads it."""
        y, sample_weight = in_order_of_rows(X, y=y, sample_weight=sample_weight)
        predicted = self.predict(X)
        weights = row_weights(sample_weight, len(predicted))
        if self.task == "classification":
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

    def _class_of_nulls(self, present: np.ndarray) -> int | None:
        """The class, such as None, that pandas has read as null if labels with these classes lack it."""
        labels = self.classes_.tolist()
        words = PANDAS_NA.intersection(labels)
        if not words or not words.isdisjoint(present.tolist()):
            return None
        if (label := self.to_model().null_label) is None:
            raise BitstoreError(ambiguous_nulls("the labels", words))
        return labels.index(label)


class Classifier(ClassifierMixin, Estimator):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the rows that have a label."""
        return self._score(X, y, sample_weight)


class Regressor(RegressorMixin, Estimator):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² on the rows that have a target."""
        return self._score(X, y, sample_weight)


class KernelClassifier(default.KernelClassifier, Classifier): ...


class KernelRegressor(default.KernelRegressor, Regressor): ...


class BoostClassifier(boosting.BoostClassifier, Classifier): ...


class BoostRegressor(boosting.BoostRegressor, Regressor): ...


class LinearSVC(linear.LinearSVC, Classifier): ...


class LogisticRegression(linear.LogisticRegression, Classifier): ...


class RidgeClassifier(linear.RidgeClassifier, Classifier): ...


class Ridge(linear.Ridge, Regressor): ...


class KNeighborsClassifier(neighbors.KNeighborsClassifier, Classifier): ...


class KNeighborsRegressor(neighbors.KNeighborsRegressor, Regressor): ...


class NearestNeighbors(neighbors.NearestNeighbors, Estimator): ...


class LMNN(lmnn.LMNN, Classifier): ...


class LabelPropagation(propagation.LabelPropagation, Classifier): ...


class KMeans(kmeans.KMeans, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin, Estimator):
    transform = kmeans.KMeans.transform  # `set_output` applies only to a class's own methods.

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)


class RandomLayer(random_layer.RandomLayer, TransformerMixin, _TableEstimator):
    def set_output(self, *, transform: str | None = None) -> "RandomLayer":
        """The output stays a `BitMatrix`, which learners need. Only a pipeline's other steps change."""
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags
