"""Models by name."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from bitstore.errors import BitstoreError
from bitstore.runtime import Memory
from bitstore.tables.schema import Task

# For each name, what makes it for classes and for numbers, as "module.callable" under `learners`.
MODELS: dict[str, tuple[str | None, str | None]] = {
    "kernel": ("kernel.KernelClassifier", "kernel.KernelRegressor"),
    "knn": ("neighbors.KNeighborsClassifier", "neighbors.KNeighborsRegressor"),
    "svm": ("linear.LinearSVC", None),
    "logistic": ("linear.LogisticRegression", None),
    "ridge": ("linear.RidgeClassifier", "linear.Ridge"),
    "liblinear": ("adapters.LiblinearClassifier", "adapters.LiblinearRegressor"),
    "xgboost": ("adapters.XGBClassifier", "adapters.XGBRegressor"),
    "mlp": ("adapters.named.mlp_classifier", "adapters.named.mlp_regressor"),
    "tree": ("adapters.named.tree_classifier", "adapters.named.tree_regressor"),
    "bagging": ("adapters.named.bagging_classifier", "adapters.named.bagging_regressor"),
    "forest": ("adapters.named.forest_classifier", "adapters.named.forest_regressor"),
    "adaboost": ("adapters.named.adaboost_classifier", "adapters.named.adaboost_regressor"),
    "logitboost": ("adapters.named.logitboost_classifier", None),
    "gbrt": ("adapters.named.gbrt_classifier", "adapters.named.gbrt_regressor"),
    "lmnn": ("lmnn.LMNN", None),
}


def _factory(name: str, task: Task) -> Callable[[], Any]:
    if name not in MODELS:
        raise BitstoreError(f"There is no model {name!r}. Choose from: {', '.join(MODELS)}.")
    side = task == "regression"
    if (path := MODELS[name][side]) is None:
        suited = ", ".join(other for other, paths in MODELS.items() if paths[side])
        raise BitstoreError(f"The model {name!r} does not do {task}. Choose from: {suited}.")
    module, attribute = path.rsplit(".", 1)
    return getattr(import_module(f"bitstore.learners.{module}"), attribute)


def make_model(name: str, task: Task, memory: Memory = None, seed: int = 0, **parameters: Any) -> Any:
    """An unfitted learner. A wrapped estimator's parameters may be named without their prefix."""
    model = _factory(name, task)()
    paths = list(model.get_params())
    # Where a wrapper and its estimator share a name, the wrapper's comes last and wins.
    valid = {path.rsplit("__", 1)[-1]: path for path in sorted(paths, key=lambda path: -path.count("__"))}
    valid.pop("estimator", None)
    if unknown := [key for key in parameters if key not in valid and key not in paths]:
        raise BitstoreError(
            f"The model {name!r} has no parameter {unknown[0]!r}. Choose from: {', '.join(sorted(valid))}."
        )
    seeds = {path: seed for path in paths if path.endswith("random_state")}
    given = {valid.get(key, key): value for key, value in parameters.items()}
    return model.set_params(**{"memory": memory, **seeds, **given})
