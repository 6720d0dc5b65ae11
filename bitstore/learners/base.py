"""What every learner shares: its parameters, its training rows, and the `Model` through which it predicts.

Learners need no scikit-learn, which takes longer to import than a small fit. `estimators.py` adds it.
"""

import inspect
import warnings
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pandas as pd

from bitstore.errors import BitstoreError
from bitstore.io.arrays import blockwise, in_memory
from bitstore.layer import Layer, restrict, without_columns
from bitstore.learners.leaks import check_no_leak, target_name, without_carried_history
from bitstore.learners.monotone import with_directions, with_monotone_columns
from bitstore.learners.offsets import OFFSET_ROW_BYTES, fit_offset, with_offset_column
from bitstore.learners.random_layer import check_fitted, checked_table, default_bits
from bitstore.learners.targets import (
    class_factors,
    encode_target,
)
from bitstore.learners.training_data import FIT_ROW_BYTES, TrainingData, stored_times
from bitstore.matrix import BitMatrix, Nodes
from bitstore.model.fields import IF_SET, Array, require
from bitstore.model.fitted import Model, select_nodes
from bitstore.model.offset import Offset
from bitstore.model.predictor import Predictor
from bitstore.model.trees import Intervals
from bitstore.ranges import Positive, check, check_parameters
from bitstore.runtime import Memory, Plan
from bitstore.schema import Target, Task
from bitstore.tables import in_order_of


class BitLearner:
    """A learner on a `BitMatrix`. Any other input is a raw table, and goes through the layer.

    Fitted on a raw table, a learner makes the default layer for it. A subclass's `fit` sets `predictor_`, and
    annotates any other fitted attribute, so that it is saved and is checked when it is loaded.
    """

    task: ClassVar[Task | None] = None
    """None for a learner that takes no target."""
    memory: Memory

    # The fields of `Model`, which describes them.
    predictor_: Predictor
    layer_: Layer | None
    nodes_: Nodes
    classes_: Annotated[np.ndarray, IF_SET]
    class_counts_: np.ndarray | None = None
    thresholds_: np.ndarray | None = None
    intervals_: Intervals | None = None
    target_: Target | None = None
    training_: dict[str, Any] | None = None
    offset_: Offset | None = None

    n_features_in_: int
    feature_names_in_: Annotated[np.ndarray, Array("O", "input columns"), IF_SET]
    validation_error_: Annotated[float | None, IF_SET]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in sorted(inspect.signature(type(self)).parameters)}

    def set_params(self, **parameters: Any) -> Self:
        vars(self).update(parameters)
        return self

    def __sklearn_clone__(self) -> Self:
        return type(self)(**deepcopy(self.get_params()))

    @property
    def columns_(self) -> list[str] | None:
        """The raw columns that the model reads, or None if its bits came from no known layer."""
        check_fitted(self, "nodes_")
        if self.layer_ is None:
            return None
        return [column.name for column in self.to_model().schema.columns]

    def to_model(self) -> Model:
        """The fitted model as plain data. It shares its arrays with this learner."""
        check_fitted(self, "predictor_")
        return Model(
            self._predictor(),
            self.layer_,
            self.nodes_,
            getattr(self, "classes_", None),
            self.class_counts_,
            None if self.thresholds_ is None else self._checked_thresholds(),
            self.intervals_,
            self.target_,
            self.training_,
            self.offset_,
        )

    def _predictor(self) -> Predictor:
        """Override this where a parameter can change the predictions after `fit`."""
        return self.predictor_

    def encode(self, X: Any, memory: Memory | Plan = None) -> BitMatrix:
        """The nodes that this model was trained on, from bits of its layer or from raw rows."""
        check_fitted(self, "nodes_")
        if isinstance(X, BitMatrix):
            return select_nodes(X, self.layer_, self.nodes_)
        if self.layer_ is None:
            raise BitstoreError("This model was trained on bits of no known layer: give it a BitMatrix.")
        if self.n_features_in_ != len(self.nodes_):  # it was fitted on a raw table
            X = checked_table(self, X, reset=False)
        return self.layer_.transform(X, memory or self.memory, self.nodes_, self.to_model().cell_columns)

    def _input(self, X: Any) -> tuple[BitMatrix, Plan]:
        """The bits and the budget of one call that predicts."""
        plan = Plan.of(self.memory)
        bits = self.encode(X, plan)
        return bits, plan if isinstance(X, BitMatrix) else plan.reserve(bits.nbytes, "the bits of these rows")

    def _training_bits(self, X: Any, plan: Plan | None = None) -> tuple[BitMatrix, Plan]:
        """The bits and the budget of a fit on every row that is given. A larger job hands its `plan` down."""
        X, plan = self._given_bits(X), plan or Plan.of(self.memory)
        return self._restricted(X, plan), plan

    def _restricted(
        self,
        given: BitMatrix,
        plan: Plan,
        target: str | None = None,
        unread: Sequence[str] = (),
        **options: Any,
    ) -> BitMatrix:
        """Note the nodes that these training rows may use, and the part of the layer that the model keeps."""
        X = without_columns(without_carried_history(given, target), unread)
        X, self.layer_ = restrict(X, plan, self.task is not None, **options)
        self.nodes_ = X.nodes
        if self.n_features_in_ == given.n_nodes:  # it counts nodes, and not the columns of a raw table
            self.n_features_in_ = X.n_nodes
        return X

    def _given_bits(self, X: Any) -> BitMatrix:
        """Check the parameters, forget any earlier fit, and encode a raw table."""
        check_parameters(self)
        for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]:
            delattr(self, name)
        if isinstance(X, BitMatrix):
            self.n_features_in_ = X.n_nodes
        else:
            X = default_bits(self, X, self.memory, keeps_cells=getattr(self, "offset", None) is not None)
        if not len(X):
            raise BitstoreError("There are no rows to train on.")
        self.training_ = {"version": _version(), "rows": len(X), "store": X.origin and X.origin.store}
        self.training_["store_version"] = X.origin and X.origin.version
        return X

    def fit_data(self, data: TrainingData, plan: Plan) -> Self:
        """Fit to a training set that is ready, inside a larger job's budget."""
        self._given_bits(data.X)
        self._fit(*self._prepared(data, plan))
        return self

    def _fit(self, data: TrainingData, plan: Plan) -> None:
        raise BitstoreError(f"A {type(self).__name__} is not trained on a target. Choose another model.")

    def _training_data(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, times: Any
    ) -> tuple[TrainingData, Plan]:
        """The arguments of `fit` as a training set, and the fit's budget."""
        y, weights, groups, times = in_order_of_rows(
            X, y=y, sample_weight=sample_weight, groups=groups, times=times
        )
        X, plan = self._given_bits(X), Plan.of(self.memory)
        if groups is None and times is None:
            times = stored_times(X, plan)
        classes, values = encode_target(y, len(X), self.task or "regression")
        data = TrainingData.of(X, values, classes, weights, groups, times)
        return self._prepared(replace(data, name=target_name(data, y, plan)), plan)

    def _prepared(self, data: TrainingData, plan: Plan) -> tuple[TrainingData, Plan]:
        """Note the target and its classes, refuse a target that the bits give away, and weigh the classes."""
        data = data if self._streams() else data.in_memory(plan)
        given, data = data.splitter.splittable(), data.for_fitting()
        plan = plan.expecting(FIT_ROW_BYTES * data.n_held).measured()  # The training set is now in memory.
        if not data.is_fold:  # whoever cut the folds has checked all their rows
            check_no_leak(data.X, data.y, data.classes, data.name, plan)
        constraints = getattr(self, "monotonic_cst", None)
        data = with_monotone_columns(data, constraints)
        if (name := getattr(self, "offset", None)) is not None:
            plan = plan.reserve(OFFSET_ROW_BYTES * data.n_held, "the offsets")
            self.offset_, offsets = fit_offset(data, name, self._tweedie_power(), plan)
            data = replace(data, offsets=offsets if self._streams() else in_memory(offsets))
        options = {"groups": given.groups, "times": given.times, "private": not data.is_fold}
        X = self._restricted(data.X, plan, data.name, self._unread_columns(data), **options)
        if self.offset_ and self.layer_:
            self.layer_ = with_offset_column(self.layer_, data.X.layer.schema, self.offset_)
        data = with_directions(replace(data, X=X), constraints)
        self.training_ = {**(self.training_ or {}), "rows": len(data), "unlabelled": data.n_unlabelled}
        if data.monotone:
            self.training_["monotone"] = dict(data.monotone)
        if power := self._tweedie_power():
            self.training_["power"] = power
        self.target_ = data.target if data.name else None
        if data.classes is None:
            return data, plan
        self.classes_, self.class_counts_ = data.classes, data.class_rows()
        if (class_weight := getattr(self, "class_weight", None)) is None:
            return data, plan
        factors = class_factors(class_weight, data.classes, data.y, data.weights)
        return replace(data, weights=data.weights * blockwise(factors.take, data.y)), plan

    def _unread_columns(self, data: TrainingData) -> list[str]:
        """The offset, and whatever a store derives from its present value or that of a monotone column."""
        offset = [self.offset_.column] if self.offset_ else []
        sources = [*offset, *data.monotone]
        return offset + data.X.layer.schema.dependents(sources) if sources else []

    def _streams(self) -> bool:
        """Override this if `_fit` reads the training set's arrays in blocks, so they may stay on disk."""
        return False

    def _tweedie_power(self) -> float | None:
        """Override this where a loss may have a log link."""
        return None

    def _checked_thresholds(self) -> np.ndarray:
        if not hasattr(self, "predict_proba"):
            raise BitstoreError("This model gives no probabilities, so it cannot use thresholds_.")
        check("thresholds_", self.thresholds_, Positive(several=True))
        thresholds = np.asarray(self.thresholds_, np.float64)
        if thresholds.shape != self.classes_.shape:
            raise BitstoreError(
                f"thresholds_ must have one number for each of {len(self.classes_):,} classes."
            )
        return thresholds

    def saved_parameters(self) -> dict[str, Any]:
        """The parameters as a model file holds them, with no local path."""
        return {
            name: None if name == "checkpoint" else value for name, value in self.get_params(False).items()
        }

    def finish_loading(self) -> None:
        """Undo `saved_parameters`, and `require` that the parameters suit the predictor."""
        model = self.to_model()
        model.check_state()
        task = "classification" if model.labels else "regression" if model.output == "number" else None
        require(self.task == task, "its predictor does not fit its learner")


class _Supervised(BitLearner):
    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, groups: Any = None, times: Any = None
    ) -> Self:
        """Rows with no target are left out. The learner's own folds follow `groups` or `times`."""
        self._fit(*self._training_data(X, y, sample_weight, groups, times))
        return self


class BitClassifier(_Supervised):
    """The base class of classifiers. A subclass defines `_fit`."""

    task = "classification"

    def predict(self, X: Any) -> np.ndarray:
        return self.to_model().predict(*self._input(X))


class ProbabilisticClassifier(BitClassifier):
    def predict_proba(self, X: Any) -> np.ndarray:
        return self.to_model().outputs(*self._input(X))


class BitRegressor(_Supervised):
    """The base class of regressors. A subclass defines `_fit`."""

    task = "regression"

    def predict(self, X: Any) -> np.ndarray:
        return self.to_model().predict(*self._input(X))


class IntervalRegressor(BitRegressor):
    """A subclass's `_fit` sets `intervals_` from rows that it held out."""

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """The (rows, 2) bounds that hold the target for about this share of rows like the training ones."""
        model, (X, plan) = self.to_model(), self._input(X)
        return model.bounds(X, model.predict(X, plan), coverage, plan)


def clone(learner: Any) -> Any:
    """An unfitted copy of one of our learners, or of any scikit-learn estimator."""
    if isinstance(learner, BitLearner):
        return learner.__sklearn_clone__()
    from sklearn.base import clone

    return clone(learner)


def warn_unconverged(message: str, stacklevel: int) -> None:
    from sklearn.exceptions import ConvergenceWarning

    warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel + 1)


def in_order_of_rows(X: Any, **per_row: Any) -> list[Any]:
    """The values for each row. A Series whose index is that of the frame behind X is matched by it."""
    index = X.index if isinstance(X, pd.DataFrame) else None
    if isinstance(X, BitMatrix) and X.origin is not None and X.origin.index is not None:
        index = X.origin.index[X.source_rows()]
    return [values if index is None else in_order_of(values, index, name) for name, values in per_row.items()]


@cache
def _version() -> str:
    return version("bitstore")
