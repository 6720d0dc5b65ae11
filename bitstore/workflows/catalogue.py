"""Models by name."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from sklearn.base import clone

from bitstore.errors import BitstoreError
from bitstore.runtime import Memory
from bitstore.tables.schema import Task

# For each name, what makes it for classes and for numbers, as "module.callable" under `learners`.
MODELS: dict[str, tuple[str | None, str | None]] = {
    "kernel": ("default.KernelClassifier", "default.KernelRegressor"),
    "knn": ("neighbors.KNeighborsClassifier", "neighbors.KNeighborsRegressor"),
    "svm": ("linear.LinearSVC", None),
    "logistic": ("linear.LogisticRegression", None),
    "ridge": ("linear.RidgeClassifier", "linear.Ridge"),
    "liblinear": ("external.LiblinearClassifier", "external.LiblinearRegressor"),
    "xgboost": ("external.XGBClassifier", "external.XGBRegressor"),
    "mlp": ("external.named.mlp_classifier", "external.named.mlp_regressor"),
    "tree": ("external.named.tree_classifier", "external.named.tree_regressor"),
    "bagging": ("external.named.bagging_classifier", "external.named.bagging_regressor"),
    "forest": ("external.named.forest_classifier", "external.named.forest_regressor"),
    "adaboost": ("external.named.adaboost_classifier", "external.named.adaboost_regressor"),
    "logitboost": ("external.named.logitboost_classifier", None),
    "gbrt": ("external.named.gbrt_classifier", "external.named.gbrt_regressor"),
    "lmnn": ("neighbors.lmnn.LMNN", None),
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


def parameter_paths(model: Any) -> dict[str, str]:
    """Each name that sets a parameter. A wrapped estimator's parameters may go without their prefix."""
    paths = [path for path in model.get_params() if not path.endswith("estimator")]
    # Where a wrapper and its estimator share a name, the wrapper's comes last and wins.
    short = {path.rsplit("__", 1)[-1]: path for path in sorted(paths, key=lambda path: -path.count("__"))}
    return short | {path: path for path in paths}


def make_models(
    models: Sequence[Any], task: Task, memory: Memory, seed: int, parameters: dict[str, Any]
) -> list[tuple[str, Any]]:
    """Named, unfitted learners from names or learners. A parameter goes to each one that has it."""
    named = [(m, _factory(m, task)()) if isinstance(m, str) else (type(m).__name__, clone(m)) for m in models]
    valid = {name for _, model in named for name in parameter_paths(model)}
    if unknown := [name for name in parameters if name not in valid]:
        raise BitstoreError(
            f"{' and '.join(repr(name) for name, _ in named)} cannot take the parameter {unknown[0]!r}. "
            f"Choose from: {', '.join(sorted(name for name in valid if '__' not in name))}."
        )
    for given, (_, model) in zip(models, named, strict=True):
        paths = parameter_paths(model)
        settings: dict[str, Any] = {
            path: seed for path in paths.values() if path.endswith("random_state") and isinstance(given, str)
        }
        settings |= {} if memory is None else {"memory": memory}
        model.set_params(
            **settings | {paths[name]: value for name, value in parameters.items() if name in paths}
        )
    return named


def make_model(name: str, /, task: Task, memory: Memory = None, seed: int = 0, **parameters: Any) -> Any:
    return make_models([name], task, memory, seed, parameters)[0][1]
