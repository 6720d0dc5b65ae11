"""`Unpacked`: any scikit-learn estimator on a `BitMatrix`."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Any, Self

import numpy as np
from joblib import parallel_config
from scipy.sparse import issparse
from sklearn import config_context
from sklearn.base import clone, is_classifier, is_clusterer, is_regressor
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import has_fit_parameter

from bitstore.adapters.base import Adapter, check_parameters, refusals_of
from bitstore.adapters.conversion import arrays_of, from_recipe, recipe_of
from bitstore.adapters.footprints import Footprint, footprint_of
from bitstore.adapters.logitboost import LogitBoost
from bitstore.errors import BitstoreError
from bitstore.learners.base import in_order_of_rows
from bitstore.learners.random_layer import seed_from
from bitstore.learners.targets import class_factors, encode_partial_classes, row_weights
from bitstore.learners.training_data import TrainingData
from bitstore.matrix import (
    BitMatrix,
    cached,
    count_features,
    plan_width,
    shuffled_rows,
    slab_bytes,
    slab_rows,
    word_batches,
    words_for,
)
from bitstore.model.fields import IF_SET
from bitstore.model.libraries import WORKING_MEMORY, ArrayModel, Features, LibraryPredictor
from bitstore.model.links import Link, OutputKind
from bitstore.ranges import Count
from bitstore.runtime import Memory, Plan, track
from bitstore.schema import Task

# The mini-batch of scikit-learn's MLP. A block holds a whole number of them.
STEP_ROWS = 200
MOST_ROWS = 2000
BLOCK_CELLS = 2**22
# Without `max_epochs`, training ends after about this many rows, but sees each at least FEWEST_EPOCHS times.
ROWS_TO_SEE = 200_000
FEWEST_EPOCHS, MOST_EPOCHS = 5, 100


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
    max_epochs: Annotated[int | None, Count()] = None
    random_state: Any = 0
    memory: Memory = None

    n_epochs_: Annotated[int, IF_SET] = field(init=False)

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, groups: Any = None, times: Any = None
    ) -> "Unpacked":
        if not hasattr(self.estimator, "get_params"):
            raise BitstoreError(f"Unpacked takes a scikit-learn estimator, not {self.estimator!r}.")
        self._fit_rows(*self._training_rows(X, y, sample_weight, groups, times))
        return self

    def _fit(self, data: TrainingData, plan: Plan) -> None:
        self._fit_rows(data.X, _given(y=data.y, sample_weight=data.sample_weight), plan)

    def _fit_rows(self, X: BitMatrix, per_row: dict[str, np.ndarray], plan: Plan) -> None:
        if "sample_weight" in per_row and not has_fit_parameter(self.estimator, "sample_weight"):
            raise BitstoreError(f"{type(self.estimator).__name__} takes no sample weights. Leave them out.")
        estimator, name = clone(self.estimator), type(self.estimator).__name__
        with refusals_of(name), config_context(working_memory=WORKING_MEMORY):
            for part in (estimator, *estimator.get_params().values()):
                check_parameters(part.as_gradient_boosting() if isinstance(part, LogitBoost) else part)
            streams = hasattr(estimator, "partial_fit")
            n_classes = len(self.classes_) if is_classifier(estimator) else 1
            footprint = footprint_of(estimator, len(X), n_classes)
            need = partial(self._fit_bytes, footprint, len(X), streams)
            plan = plan_width(plan, X, need, name, footprint.way_out)

            features, target = Features(X.n_nodes, self.encoding, footprint.dtype), None
            if self.standardize:
                features, target = self._standardized(features, X, per_row, plan)
            self._number_class_weights(estimator, per_row, streams)
            if streams:
                self._fit_streamed(estimator, features, X, per_row, plan)
            else:
                threads = min(plan.workers, 1 + int(plan.spare / (footprint.thread * len(X))))
                with track(f"Fitting {name}", None), parallel_config("threading", n_jobs=threads):
                    estimator.fit(_all_features(features, X, footprint, plan), **per_row)
        self.predictor_ = _FittedEstimator(features, estimator, target)
        if is_clusterer(estimator):
            self.labels_ = self.predictor_.codes(X, plan) if streams else estimator.labels_
        if hasattr(estimator, "transduction_"):
            self.transduction_ = self._labelled(estimator.transduction_)

    def _training_rows(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, times: Any
    ) -> tuple[BitMatrix, dict[str, np.ndarray], Plan]:
        """The rows to fit, what the estimator's `fit` takes for each of them, and the budget."""
        if type(self.estimator).__module__.startswith("sklearn.semi_supervised"):
            (y,) = in_order_of_rows(X, y=y)
            X, plan = self._training_bits(X)
            self.classes_, codes = encode_partial_classes(y, len(X))
            self.class_counts_ = np.bincount(codes[codes >= 0]).astype(np.float64)
            return X, _given(y=codes, sample_weight=sample_weight), plan
        if is_classifier(self.estimator) or is_regressor(self.estimator):
            data, plan = self._training_data(X, y, sample_weight, groups, times)
            X, y, weights = data.X, data.y, data.weights
        else:
            y, sample_weight = in_order_of_rows(X, y=y, sample_weight=sample_weight)
            X, plan = self._training_bits(X)
            weights = row_weights(sample_weight, len(X))
        return X, _given(y=y, sample_weight=None if sample_weight is None else weights), plan

    def _fit_bytes(self, footprint: Footprint, n_rows: int, streams: bool, n_nodes: int) -> float:
        n_features = count_features(n_nodes, self.encoding)
        held = min(n_rows, most_block_rows(n_features)) if streams else n_rows
        unpacking = held * (n_features + 24 * words_for(n_nodes)) if streams else 0
        return footprint.size(held, n_features) + unpacking + slab_bytes(n_nodes, self.encoding) + 48 * n_rows

    def _standardized(
        self, features: Features, X: BitMatrix, per_row: dict[str, np.ndarray], plan: Plan
    ) -> tuple[Features, Link | None]:
        """The centred features and, for a numeric target, the link that undoes standardising it."""
        batches = word_batches(X, slab_rows(len(features)), plan)
        total = sum(features(words).sum(0, np.float64) for _, words in batches)
        features = replace(features, centres=np.asarray(total / len(X), features.dtype))
        if not is_regressor(self.estimator):
            return features, None
        link = Link("identity", float(per_row["y"].mean()), float(per_row["y"].std()) or 1.0)
        per_row["y"] = ((per_row["y"] - link.center) / link.scale).astype(features.dtype)
        return features, link

    def _number_class_weights(self, estimator: Any, per_row: dict[str, np.ndarray], streams: bool) -> None:
        """The estimator sees numbered classes, and in `partial_fit` too few rows to balance them."""
        for name, given in estimator.get_params().items():
            if name.endswith("class_weight") and (isinstance(given, dict) or (streams and given)):
                weights = row_weights(per_row.get("sample_weight"), len(per_row["y"]))
                factors = class_factors(given, self.classes_, per_row["y"], weights)
                estimator.set_params(**{name: dict(enumerate(factors))})

    def _fit_streamed(
        self, estimator: Any, features: Features, X: BitMatrix, per_row: dict[str, np.ndarray], plan: Plan
    ) -> None:
        self.n_epochs_ = fit_by_blocks(
            estimator,
            X,
            features,
            per_row,
            {"classes": np.arange(len(self.classes_))} if is_classifier(estimator) else {},
            epochs=self.max_epochs or default_epochs(estimator, len(X)),
            seed=seed_from(self.random_state),
            plan=plan,
        )

    @property
    def estimator_(self) -> Any:
        return self.predictor_.model

    def _labelled(self, codes: np.ndarray) -> np.ndarray:
        """The user's labels, with None for a row that the estimator left without one."""
        return self.classes_[codes] if codes.min() >= 0 else np.array([*self.classes_, None], object)[codes]

    @_delegated("predict")
    def predict(self, X: Any) -> np.ndarray:
        return self.to_model().predict(*self._input(X))

    @_delegated("predict_proba")
    def predict_proba(self, X: Any) -> np.ndarray:
        return self._apply("predict_proba", X)

    @_delegated("decision_function")
    def decision_function(self, X: Any) -> np.ndarray:
        return self._apply("decision_function", X)

    @_delegated("transform")
    def transform(self, X: Any) -> np.ndarray:
        return self._apply("transform", X)

    @_delegated("transform")
    def set_output(self, *, transform: str | None = None) -> Self:
        if transform not in (None, "default"):
            raise BitstoreError(
                "Unpacked transforms to arrays only. Call set_output on the other steps alone."
            )
        return self

    @_delegated("transform")
    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        return self.fit(X, y).transform(X)

    @available_if(is_clusterer)
    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        return self.fit(X, sample_weight=sample_weight).labels_

    @property
    def task(self) -> Task | None:  # type: ignore[override]
        return "classification" if is_classifier(self) else "regression" if is_regressor(self) else None

    @available_if(lambda self: self.task is not None)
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

    def saved_parameters(self) -> dict[str, Any]:
        return super().saved_parameters() | {"estimator": recipe_of(self.estimator)}

    def finish_loading(self) -> None:
        self.estimator = from_recipe(self.estimator)
        super().finish_loading()


@dataclass(eq=False, repr=False)
class _FittedEstimator(LibraryPredictor):
    """Any of scikit-learn's estimators. It becomes plain arrays only when it is saved or explained."""

    model: Any

    @property
    def output(self) -> OutputKind | None:
        if is_regressor(self.model):
            return "number"
        if not is_classifier(self.model):
            return "distance" if hasattr(self.model, "predict") else None
        if hasattr(self.model, "predict_proba"):
            return "probability"
        return "score" if hasattr(self.model, "decision_function") else "class"

    @property
    def n_classes(self) -> int:
        return len(self.model.classes_) if is_classifier(self.model) else 0

    def arrays(self) -> ArrayModel:
        return arrays_of(self.model)

    def _method(self, name: str) -> Callable[[np.ndarray], np.ndarray]:
        if not hasattr(self.model, name):
            raise BitstoreError(
                f"This needs an estimator with {name}, which {type(self.model).__name__} lacks."
            )
        return partial(_call, getattr(self.model, name))


def _call(method: Callable[[np.ndarray], Any], features: np.ndarray) -> np.ndarray:
    with config_context(working_memory=WORKING_MEMORY):
        result = method(features)
    return result.toarray() if issparse(result) else result


def _all_features(features: Features, X: BitMatrix, footprint: Footprint, plan: Plan) -> np.ndarray:
    matrix = np.empty((len(X), len(features)), footprint.dtype, footprint.order)
    for rows, words in word_batches(X, slab_rows(len(features)), plan):
        matrix[rows] = features(words)
    return matrix


# Training through `partial_fit`, on shuffled blocks whose size and order no budget changes


def block_rows(n_features: int) -> int:
    return int(np.clip(BLOCK_CELLS // n_features // STEP_ROWS * STEP_ROWS, STEP_ROWS, MOST_ROWS))


def most_block_rows(n_features: int) -> float:
    """A bound on `block_rows` whose product with the width never falls as the width grows."""
    return float(np.clip(BLOCK_CELLS / n_features, STEP_ROWS, MOST_ROWS))


def default_epochs(estimator: Any, n_rows: int) -> int:
    """An estimator without `max_iter`, such as naive Bayes, counts its rows, and must see each once."""
    most = estimator.get_params().get("max_iter") or 1
    return min(most, MOST_EPOCHS, max(FEWEST_EPOCHS, math.ceil(ROWS_TO_SEE / n_rows)))


def fit_by_blocks(
    estimator: Any,
    X: BitMatrix,
    features: Features,
    per_row: dict[str, np.ndarray],
    constant: dict[str, Any],
    *,
    epochs: int,
    seed: int,
    plan: Plan,
) -> int:
    """Run up to `epochs` passes, ending early if there is a loss and it stops falling. Returns the count."""
    if X.nbytes < plan.spare // 2:
        X = cached(X, plan)
    generator = np.random.default_rng(seed)
    patience, tolerance = getattr(estimator, "n_iter_no_change", 10), getattr(estimator, "tol", None) or 0
    best, last_gain = math.inf, 0
    with track("Training", epochs * len(X)) as advance:
        for epoch in range(1, epochs + 1):
            order, loss = shuffled_rows(len(X), generator), 0.0
            for rows, words in word_batches(X[order], block_rows(len(features)), plan):
                arguments = {name: values[order[rows]] for name, values in per_row.items()}
                _step(estimator, features(words), arguments | constant)
                loss += getattr(estimator, "loss_", math.nan) * len(words) / len(X)
                advance(len(words), note=f"epoch {epoch}")
            if not loss > best - tolerance:  # also true of NaN, where there is no loss to watch
                last_gain = epoch
            best = min(best, loss)
            if epoch - last_gain >= patience:
                break
    return epoch


def _step(estimator: Any, features: np.ndarray, arguments: dict[str, Any]) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Got `batch_size`")  # an epoch's last block may be short
        # The MLP turns Ctrl-C into a warning, which would only end this block.
        warnings.filterwarnings("error", "Training interrupted")
        try:
            estimator.partial_fit(features, **arguments)
        except UserWarning as warning:
            if isinstance(warning.__context__, KeyboardInterrupt):
                raise KeyboardInterrupt from None
            raise
