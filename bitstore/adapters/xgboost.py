"""Gradient boosting by XGBoost, with early stopping."""

from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Annotated, Any, Self

import numpy as np

from bitstore.adapters.base import Adapter, refusals_of
from bitstore.errors import BitstoreError
from bitstore.learners.base import BitRegressor, ProbabilisticClassifier, in_order_of_rows
from bitstore.learners.copies import merge_copies
from bitstore.learners.estimators import Classifier, Regressor
from bitstore.learners.folds import Splitter
from bitstore.learners.random_layer import seed_from
from bitstore.learners.targets import codes_among, encode_classes, encode_numbers
from bitstore.learners.training_data import TrainingData
from bitstore.matrix import BitMatrix
from bitstore.messages import parameter
from bitstore.model.fields import Array
from bitstore.model.libraries import Features, Forest, LibraryPredictor
from bitstore.model.links import Link
from bitstore.ranges import Count, OneOf, Positive
from bitstore.runtime import Memory, Plan

# On fewer rows, a held-out share is too noisy to stop by, and is missed in training.
EARLY_STOPPING_ROWS = 10_000
PATIENCE = 10
ROUNDS, MOST_ROUNDS = 100, 500
PASSED_ON = (
    "learning_rate",
    "max_depth",
    "min_child_weight",
    "gamma",
    "subsample",
    "colsample_bytree",
    "colsample_bynode",
    "reg_alpha",
    "reg_lambda",
)

NotNegative = Annotated[float, Positive(zero=True)]


def _import_xgboost() -> None:
    """Only training needs the library. A saved model holds plain arrays, and predicts without it."""
    try:
        import_module("xgboost")
    except ImportError:
        raise BitstoreError(
            "XGBoost is not installed. Install it with: pip install xgboost. The model `boost` grows "
            "boosted trees without it."
        ) from None
    except (ValueError, OSError) as error:  # XGBoostError is a ValueError
        raise BitstoreError(
            "XGBoost is installed, but its library does not load, most likely because OpenMP is missing. On "
            "macOS, install it with: brew install libomp. Elsewhere: pip install --force-reinstall xgboost. "
            "The model `boost` grows boosted trees without it."
        ) from error


@dataclass(eq=False, repr=False, kw_only=True)
class _XGBoost(Adapter):
    n_estimators: Annotated[int | None, Count()] = None
    learning_rate: NotNegative = 0.3
    max_depth: Annotated[int, Count()] = 6
    min_child_weight: NotNegative = 1.0
    gamma: NotNegative = 0.0
    subsample: NotNegative = 1.0
    colsample_bytree: NotNegative = 1.0
    colsample_bynode: NotNegative = 1.0
    reg_alpha: NotNegative = 0.0
    reg_lambda: NotNegative = 1.0
    max_bin: Annotated[int, Count(2)] = 256
    early_stopping_rounds: Annotated[int | str | None, Count(), OneOf("auto", None)] = "auto"
    validation_fraction: Annotated[float, Positive()] = 0.1
    encoding: str = "bits"
    random_state: Any = 0
    memory: Memory = None

    n_estimators_: int = field(init=False)
    validation_losses_: Annotated[np.ndarray | None, Array("f8", "rounds", finite=False)] = field(init=False)
    external_memory_: bool = field(init=False)

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        eval_set: Any = None,
        *,
        groups: Any = None,
        times: Any = None,
    ) -> Self:
        self._fit(*self._training_data(X, y, sample_weight, groups, times), eval_set)
        return self

    def _fit(self, data: TrainingData, plan: Plan, eval_set: Any = None) -> None:
        raise NotImplementedError

    def _boost(
        self, training: TrainingData, validation: TrainingData | None, objective: dict[str, Any], plan: Plan
    ) -> Forest:
        _import_xgboost()
        from bitstore.adapters.xgboost_api import XGBoostRun

        seed, patience = seed_from(self.random_state), self._patience(len(training), validation is not None)
        rounds = (MOST_ROUNDS if patience else ROUNDS) if self.n_estimators is None else self.n_estimators
        if patience and validation is None:
            training, validation = self._split(merge_copies(training, plan), seed)
        bins = 2 if self.encoding == "bits" else self.max_bin
        settings = (
            {name: getattr(self, name) for name in PASSED_ON} | objective | {"seed": seed, "max_bin": bins}
        )
        job = XGBoostRun(training, validation, self.encoding, settings, rounds, patience)
        with refusals_of("XGBoost"):
            trees, self.validation_losses_, self.external_memory_ = job.run(plan)
        self.n_estimators_ = len(trees.roots) // trees.n_scores
        return trees

    def _keep(self, trees: Forest) -> None:
        self.predictor_ = LibraryPredictor(Features(len(self.nodes_), self.encoding), trees)

    def _patience(self, n_rows: int, has_validation: bool) -> int | None:
        if self.early_stopping_rounds == "auto":
            return PATIENCE if has_validation or n_rows >= EARLY_STOPPING_ROWS else None
        if self.early_stopping_rounds is None:
            return None
        return int(self.early_stopping_rounds)

    def _split(self, data: TrainingData, seed: int) -> tuple[TrainingData, TrainingData]:
        if not 1 <= self.validation_fraction * len(data) <= len(data) - 1:
            raise BitstoreError(
                f"A validation_fraction of {self.validation_fraction} does not split {len(data):,} rows in "
                f"two. Change it, or set {parameter('early_stopping_rounds')} to None."
            )
        held = data.splitter.holdout(self.validation_fraction, seed)
        return data[~held], data[held]

    def _evaluation_rows(self, eval_set: Any) -> tuple[BitMatrix, Any]:
        """As in XGBoost, the last pair of a list is the one that stops training."""
        X, y = eval_set[-1] if isinstance(eval_set, list) else eval_set
        return self.encode(X), in_order_of_rows(X, y=y)[0]


def _rows_with_target(X: BitMatrix, y: np.ndarray, known: np.ndarray) -> TrainingData:
    if not known.any():
        raise BitstoreError("No row of eval_set has a target that training knows. Check its labels.")
    return TrainingData(X, y, np.ones(len(y)), Splitter(y))[known]


@dataclass(eq=False, repr=False, kw_only=True)
class XGBClassifier(Classifier, _XGBoost, ProbabilisticClassifier):
    """XGBoost's trees on every bit or on words. Its parameters keep their names and defaults.

    From 10,000 rows on, or given an `eval_set`, training stops once 10 rounds have not lowered the loss on
    `validation_fraction` of the rows, and keeps the best round. `n_estimators=None` means 100 rounds, or
    up to 500 when stopping early. Rows that do not fit `memory` go to XGBoost's cache on disk, in the
    temporary folder, and give the same model.
    """

    class_weight: Any = None

    def _fit(self, data: TrainingData, plan: Plan, eval_set: Any = None) -> None:
        validation = None
        if eval_set is not None:
            X, y = self._evaluation_rows(eval_set)
            codes = codes_among(self.classes_, *encode_classes(y, len(X)))
            validation = _rows_with_target(X, codes, codes >= 0)
        many = {"objective": "multi:softprob", "num_class": len(self.classes_)}
        objective = many if len(self.classes_) > 2 else {"objective": "binary:logistic"}
        self._keep(replace(self._boost(data, validation, objective, plan), link=Link("logit")))

    def decision_function(self, X: Any) -> np.ndarray:
        return self._apply("decision_function", X)


@dataclass(eq=False, repr=False, kw_only=True)
class XGBRegressor(Regressor, _XGBoost, BitRegressor):
    """XGBoost's trees for a numeric target, under squared error. See `XGBClassifier` for the parameters."""

    def _fit(self, data: TrainingData, plan: Plan, eval_set: Any = None) -> None:
        y, validation = data.y, None
        # XGBoost works in float32 and ignores gains below 1e-6. A target that they would blur is rescaled.
        spread = y.std() or 1.0
        is_well_scaled = 1e-2 <= spread <= 1e9 and abs(y.mean()) <= 1e3 * spread
        centre, scale = (0.0, 1.0) if is_well_scaled else (y.mean(), spread)
        if eval_set is not None:
            rows, given = self._evaluation_rows(eval_set)
            values = (encode_numbers(given, len(rows)) - centre) / scale
            validation = _rows_with_target(rows, values, ~np.isnan(values))
        trees = self._boost(
            replace(data, y=(y - centre) / scale), validation, {"objective": "reg:squarederror"}, plan
        )
        if not is_well_scaled:
            trees.values = trees.values * np.float64(scale)
            trees.start = trees.start * np.float64(scale) + centre
        self._keep(trees)
