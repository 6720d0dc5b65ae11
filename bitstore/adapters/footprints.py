"""The form in which a scikit-learn estimator takes its features, and the memory that it then needs."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from sklearn.base import is_classifier
from sklearn.ensemble import AdaBoostRegressor

from bitstore.adapters.conversion import (
    ADABOOST,
    BAGGING,
    FORESTS,
    GRADIENT_BOOSTING,
    NETWORKS,
    SINGLE_TREES,
)
from bitstore.adapters.logitboost import LogitBoost
from bitstore.messages import parameter

BOOSTING = (*GRADIENT_BOOSTING, LogitBoost)
# These packages and classes compute in float64, so a float32 matrix would only be one more copy.
FLOAT64 = {"svm", "gaussian_process", "HistGradientBoostingClassifier", "HistGradientBoostingRegressor"}
# These hold matrices of rows × rows.
QUADRATIC = {
    "gaussian_process",
    "kernel_ridge",
    "manifold",
    "KernelPCA",
    "AgglomerativeClustering",
    "AffinityPropagation",
    "SpectralClustering",
}


@dataclass(frozen=True)
class Footprint:
    """Bytes for each cell of the rows held at once, for each feature and row, and for the model."""

    cell: float
    feature: float = 0
    row: float = 0
    model: float = 0
    dtype: Literal["float32", "float64"] = "float32"
    order: Literal["C", "F"] = "C"
    thread: float = math.inf
    """Bytes for each row that one more thread takes; infinite where one thread must do."""
    way_out: str = "take fewer rows"

    def size(self, n_rows: float, n_features: int) -> float:
        # The rows are freed before the model is saved, which copies it once.
        fitting = n_features * (n_rows * self.cell + self.feature) + n_rows * self.row
        return self.model + max(fitting, self.model)


def footprint_of(estimator: Any, n_rows: int, n_classes: int) -> Footprint:
    """`n_classes` is 1 where there are none. Parameters must have been validated."""
    if isinstance(estimator, NETWORKS):
        return _network(estimator, n_classes)
    member = getattr(estimator, "estimator", None)
    grows_trees = isinstance(estimator, BAGGING + ADABOOST) and isinstance(
        member, (type(None), *SINGLE_TREES)
    )
    if grows_trees or isinstance(estimator, SINGLE_TREES + FORESTS + BOOSTING):
        return _trees(estimator, n_rows, n_classes)
    return _other(estimator, n_rows, n_classes)


def _network(estimator: Any, n_classes: int) -> Footprint:
    units = np.append(estimator.hidden_layer_sizes, n_classes).astype(float)
    # Each weight has its gradient, its optimiser's history and their temporaries.
    weight = 400 if estimator.solver == "lbfgs" else 64
    return Footprint(
        cell=8,
        feature=weight * units[0],
        row=32 * units.sum(),
        model=weight * (units[:-1] @ units[1:]),
        way_out=f"take fewer units with {parameter('hidden_layer_sizes')}",
    )


def _trees(estimator: Any, n_rows: int, n_classes: int) -> Footprint:
    own = estimator.get_params(deep=False)
    member = own.get("estimator")
    shape = own if member is None else member.get_params()
    boosts_each_class = isinstance(estimator, BOOSTING)
    n_trees = own.get("n_estimators", 1) * (n_classes if boosts_each_class and n_classes > 2 else 1)

    drawn = own.get("bootstrap") and own.get("max_samples") is None
    distinct_rows = min(n_rows, 0.65 * n_rows + 50) if drawn else n_rows
    depth = shape.get("max_depth", 3 if isinstance(estimator, ADABOOST) else None) or 64
    leaves = min(
        distinct_rows / max(1, shape.get("min_samples_leaf", 1)),
        2 ** min(depth, 64),
        shape.get("max_leaf_nodes") or math.inf,
    )
    scores = n_classes if is_classifier(estimator) and not boosts_each_class else 1
    tree = 2 * leaves * (64 + 8 * scores)

    takes_columns = isinstance(estimator, BAGGING) and (
        own["max_features"] != 1.0 or own["bootstrap_features"]
    )
    takes_rows = (
        isinstance(estimator, AdaBoostRegressor) or own.get("oob_score") or own.get("n_iter_no_change")
    )
    growing = 128 + 2 * tree / n_rows
    return Footprint(
        cell=4 * (1 + bool(takes_columns) + bool(takes_rows)),
        feature=64 + 16 * n_trees * isinstance(estimator, BAGGING),
        row=growing + 64 * n_classes,
        model=n_trees * (tree + 3000),
        order="C" if takes_rows else "F",  # a tree reads one column at a time
        thread=math.inf if takes_columns else growing,
        way_out=f"grow smaller trees with {parameter('max_depth')}, or fewer of them",
    )


def _other(estimator: Any, n_rows: int, n_classes: int) -> Footprint:
    """An estimate: the matrix and what the family is known to hold, or else two float64 copies."""
    package = type(estimator).__module__.removeprefix("sklearn.").partition(".")[0]
    names = {package, type(estimator).__name__}
    settings = estimator.get_params(deep=False)
    dense_graph = package == "semi_supervised" and settings.get("kernel") == "rbf"
    outputs = max(n_classes, settings.get("n_clusters") or 1)
    return Footprint(
        cell=8 if package == "neighbors" else 12 if names & {"KMeans", "MiniBatchKMeans"} else 24,
        feature=64 * outputs,
        row=64 * outputs + (32 * n_rows if dense_graph or names & QUADRATIC else 0),
        model=settings.get("cache_size", 0) * 2**20,
        dtype="float64" if names & FLOAT64 else "float32",
    )
