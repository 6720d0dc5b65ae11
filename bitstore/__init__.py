"""An out-of-core feature store: tables become packed random bits, read inside a memory budget."""

from importlib import import_module
from typing import Any

# Names load on first use, so that `bitstore --help` does not wait for Numba and scikit-learn.
_MODULES = {
    "errors": [
        "BitstoreError",
        "BudgetError",
        "LayerMismatchError",
        "ModelError",
        "StoreError",
        "TableError",
    ],
    "matrix": ["BitMatrix"],
    "layer": ["Layer"],
    "tables": ["ReadOptions"],
    "store": ["Store", "open"],
    "jobs": ["append", "build", "copy", "verify", "widen"],
    "learners.random_layer": ["RandomLayer"],
    "learners.kernel": ["KernelClassifier", "KernelRegressor"],
    "learners.linear": ["LinearSVC", "LogisticRegression", "Ridge", "RidgeClassifier"],
    "learners.neighbors": ["KNeighborsClassifier", "KNeighborsRegressor", "NearestNeighbors"],
    "learners.distances": ["hamming_distances"],
    "learners.kmeans": ["KMeans"],
    "learners.propagation": ["LabelPropagation"],
    "learners.adapters": [
        "LiblinearClassifier",
        "LiblinearRegressor",
        "Unpacked",
        "XGBClassifier",
        "XGBRegressor",
    ],
    "learners.lmnn": ["LMNN"],
    "models": ["load", "save"],
    "workflows.evaluation": ["evaluate"],
    "workflows.explanation": ["rules", "tree_rules"],
    "workflows.importance": ["column_importance"],
    "workflows.plots": ["plot_importance"],
    "workflows.catalogue": ["make_model"],
    "workflows.export": ["export"],
}
_HOME = {name: module for module, names in _MODULES.items() for name in names}

__all__ = sorted(_HOME)


def __getattr__(name: str) -> Any:
    if name not in _HOME:
        raise AttributeError(f"module 'bitstore' has no attribute {name!r}")
    return getattr(import_module(f"bitstore.{_HOME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
