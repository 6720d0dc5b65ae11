"""`Unpacked`: any scikit-learn estimator on a `BitMatrix`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any

import numpy as np
from joblib import parallel_config
from sklearn import config_context
from sklearn.base import clone, is_classifier, is_clusterer, is_regressor
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import has_fit_parameter

from bitstore.adapters import streaming
from bitstore.adapters.base import WORKING_MEMORY, Adapter, refusals_of
from bitstore.adapters.conversion import from_recipe, predictor_of, recipe_of
from bitstore.adapters.footprints import Footprint, footprint_of
from bitstore.adapters.logitboost import LogitBoost
from bitstore.adapters.private_apis import check_parameters
from bitstore.errors import BitstoreError
from bitstore.learners.base import in_order_of_rows
from bitstore.learners.random_layer import seed_from
from bitstore.learners.saveable import IF_SET, Array, require
from bitstore.learners.settings import check_count
from bitstore.learners.targets import class_factors, encode_partial_classes, row_weights
from bitstore.learners.training_data import TrainingData
from bitstore.matrix import BitMatrix, words_for
from bitstore.matrix.batches import word_batches
from bitstore.matrix.encodings import as_numbers, count_features
from bitstore.matrix.slabs import plan_width, slab_bytes, slab_rows
from bitstore.runtime import Memory, Plan, track

# Standardised rows are scaled to the absolute sum that this many centred bits have.
NORM_FEATURES = 256


def _delegated(method: str) -> Callable[..., Any]:
    return available_if(lambda self: hasattr(self.estimator, method))


def _given(**per_row: Any) -> dict[str, np.ndarray]:
    return {name: np.array(values) for name, values in per_row.items() if values is not None}


@dataclass(eq=False, repr=False)
class Unpacked(Adapter):
    """Fit a scikit-learn estimator on every bit, or on words as numbers, and predict block by block.

    An estimator with `partial_fit` is streamed in shuffled blocks, for `max_epochs` passes at most; any
    other gets the whole matrix, if it fits. Classifiers, regressors, clusterers, transformers and the
    estimators of `sklearn.semi_supervised` all work. `standardize` centres the features, scales them so that
    a step of gradient descent does as much at any width, and standardises a numeric target.

    `estimator_` is the fitted estimator. It knows classes by their positions in `classes_`.
    """

    estimator: Any
    encoding: str = "bits"
    standardize: bool = False
    max_epochs: int | None = None
    random_state: Any = 0
    memory: Memory = None

    estimator_: Any = field(init=False)
    dtype_: str = field(init=False)
    centres_: Annotated[np.ndarray | None, Array("f4 f8", "features")] = field(init=False)
    target_centre_: float = field(init=False)
    target_scale_: float = field(init=False)
    n_epochs_: Annotated[int, IF_SET] = field(init=False)

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, groups: Any = None, times: Any = None
    ) -> "Unpacked":
        if not hasattr(self.estimator, "get_params"):
            raise BitstoreError(f"Unpacked takes a scikit-learn estimator, not {self.estimator!r}.")
        self._fit_rows(*self._training_rows(X, y, sample_weight, groups, times), Plan.of(self.memory))
        return self

    def _fit(self, data: TrainingData, plan: Plan) -> None:
        self._fit_rows(data.X, _given(y=data.y, sample_weight=data.sample_weight), plan)

    def _fit_rows(self, X: BitMatrix, per_row: dict[str, np.ndarray], plan: Plan) -> None:
        if "sample_weight" in per_row and not has_fit_parameter(self.estimator, "sample_weight"):
            raise BitstoreError(f"{type(self.estimator).__name__} takes no sample weights. Leave them out.")
        if self.max_epochs is not None:
            check_count("max_epochs", self.max_epochs)
        estimator, name = clone(self.estimator), type(self.estimator).__name__
        with refusals_of(name), config_context(working_memory=WORKING_MEMORY):
            for part in (estimator, *estimator.get_params().values()):
                check_parameters(part.as_gradient_boosting() if isinstance(part, LogitBoost) else part)
            streams = hasattr(estimator, "partial_fit")
            n_classes = len(self.classes_) if is_classifier(estimator) else 1
            footprint = footprint_of(estimator, len(X), n_classes)
            need = partial(self._need, footprint, len(X), streams)
            plan = plan_width(plan, X, need, name, footprint.way_out)

            self.dtype_ = np.dtype(footprint.dtype).name
            self._fit_scaling(X, per_row, plan)
            self._number_class_weights(estimator, per_row, streams)
            if streams:
                self._fit_streamed(estimator, X, per_row, plan)
            else:
                threads = min(plan.workers, 1 + int(plan.spare / (footprint.thread * len(X))))
                with track(f"Fitting {name}", None), parallel_config("threading", n_jobs=threads):
                    estimator.fit(self._whole(X, footprint, plan), **per_row)
        self.estimator_ = estimator
        if is_clusterer(estimator):
            self.labels_ = self.predict(X) if streams else estimator.labels_
        if hasattr(estimator, "transduction_"):
            self.transduction_ = self._labelled(estimator.transduction_)

    def _training_rows(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, times: Any
    ) -> tuple[BitMatrix, dict[str, np.ndarray]]:
        """The rows to fit, and what the estimator's `fit` takes for each of them."""
        if type(self.estimator).__module__.startswith("sklearn.semi_supervised"):
            (y,) = in_order_of_rows(X, y=y)
            X = self._training_bits(X)
            self.classes_, codes = encode_partial_classes(y, len(X))
            return X, _given(y=codes, sample_weight=sample_weight)
        if is_classifier(self.estimator) or is_regressor(self.estimator):
            data = self._training_data(X, y, sample_weight, groups, times)
            X, y, weights = data.X, data.y, data.weights
        else:
            y, sample_weight = in_order_of_rows(X, y=y, sample_weight=sample_weight)
            X = self._training_bits(X)
            weights = row_weights(sample_weight, len(X))
        return X, _given(y=y, sample_weight=None if sample_weight is None else weights)

    def _need(self, footprint: Footprint, n_rows: int, streams: bool, n_nodes: int) -> float:
        n_features = count_features(n_nodes, self.encoding)
        held = min(n_rows, streaming.most_block_rows(n_features)) if streams else n_rows
        unpacking = held * (n_features + 24 * words_for(n_nodes)) if streams else 0
        return footprint.size(held, n_features) + unpacking + slab_bytes(n_nodes, self.encoding) + 48 * n_rows

    def _fit_scaling(self, X: BitMatrix, per_row: dict[str, np.ndarray], plan: Plan) -> None:
        self.centres_, self.target_centre_, self.target_scale_ = None, 0.0, 1.0
        if not self.standardize:
            return
        unpack, step = self._unpacker(), slab_rows(count_features(X.n_nodes, self.encoding))
        total = sum(unpack(words).sum(0, np.float64) for _, words in word_batches(X, step, plan))
        self.centres_ = np.asarray(total / len(X), self.dtype_)
        if is_regressor(self.estimator):
            self.target_centre_, self.target_scale_ = (
                float(per_row["y"].mean()),
                float(per_row["y"].std()) or 1.0,
            )
            per_row["y"] = ((per_row["y"] - self.target_centre_) / self.target_scale_).astype(self.dtype_)

    def _number_class_weights(self, estimator: Any, per_row: dict[str, np.ndarray], streams: bool) -> None:
        """The estimator sees numbered classes, and in `partial_fit` too few rows to balance them."""
        for name, given in estimator.get_params().items():
            if name.endswith("class_weight") and (isinstance(given, dict) or (streams and given)):
                weights = row_weights(per_row.get("sample_weight"), len(per_row["y"]))
                factors = class_factors(given, self.classes_, per_row["y"], weights)
                estimator.set_params(**{name: dict(enumerate(factors))})

    def _fit_streamed(self, estimator: Any, X: BitMatrix, per_row: dict[str, np.ndarray], plan: Plan) -> None:
        self.n_epochs_ = streaming.fit_by_blocks(
            estimator,
            X,
            self._unpacker(),
            per_row,
            {"classes": np.arange(len(self.classes_))} if is_classifier(estimator) else {},
            n_features=count_features(X.n_nodes, self.encoding),
            epochs=self.max_epochs or streaming.default_epochs(estimator, len(X)),
            seed=seed_from(self.random_state),
            plan=plan,
        )

    def _whole(self, X: BitMatrix, footprint: Footprint, plan: Plan) -> np.ndarray:
        unpack, n_features = self._unpacker(), count_features(X.n_nodes, self.encoding)
        features = np.empty((len(X), n_features), footprint.dtype, footprint.order)
        for rows, words in word_batches(X, slab_rows(n_features), plan):
            features[rows] = unpack(words)
        return features

    def _unpacker(self) -> Callable[[np.ndarray], np.ndarray]:
        return partial(_features, len(self.nodes_), self.encoding, self.dtype_, self.centres_)

    def _predictor(self) -> Any:
        return self.estimator_

    def _labelled(self, codes: np.ndarray) -> np.ndarray:
        """The user's labels, with None for a row that the estimator left without one."""
        return self.classes_[codes] if codes.min() >= 0 else np.array([*self.classes_, None], object)[codes]

    @_delegated("predict")
    def predict(self, X: Any) -> np.ndarray:
        predictions = super().predict(X)
        if is_regressor(self) and self.centres_ is not None:
            return predictions.astype(np.float64) * self.target_scale_ + self.target_centre_
        return predictions

    @_delegated("predict_proba")
    def predict_proba(self, X: Any) -> np.ndarray:
        return self._streamed("predict_proba", X)

    @_delegated("decision_function")
    def decision_function(self, X: Any) -> np.ndarray:
        return self._streamed("decision_function", X)

    @_delegated("transform")
    def transform(self, X: Any) -> np.ndarray:
        return self._streamed("transform", X)

    @_delegated("transform")
    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        return self.fit(X, y).transform(X)

    @available_if(is_clusterer)
    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        return self.fit(X, sample_weight=sample_weight).labels_

    @available_if(lambda self: is_classifier(self) or is_regressor(self))
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        return self._score(X, y, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.estimator_type, tags.target_tags.required = inner.estimator_type, inner.target_tags.required
        tags.classifier_tags, tags.regressor_tags = inner.classifier_tags, inner.regressor_tags
        tags.transformer_tags = inner.transformer_tags
        if tags.classifier_tags:
            tags.classifier_tags.multi_label = False
        return tags

    def saved_state(self) -> dict[str, Any]:
        plain = {"estimator": recipe_of(self.estimator), "estimator_": predictor_of(self.estimator_)}
        return super().saved_state() | plain

    def restore_state(self, state: dict[str, Any]) -> None:
        super().restore_state(state | {"estimator": from_recipe(state["estimator"])})

    def check_state(self) -> None:
        super().check_state()
        centres_fit = self.centres_ is None or len(self.centres_) == self.estimator_.n_features
        require(self.dtype_ == "float32" and centres_fit, "its scaling does not fit its features")


def _features(n_nodes: int, encoding: str, dtype: str, centres: np.ndarray | None, words: np.ndarray) -> Any:
    features = as_numbers(words, n_nodes, encoding, dtype)
    if centres is not None:
        features -= centres
        features *= min(1.0, NORM_FEATURES / len(centres))
    return features
