"""Every learner, by name. A new learner is its own module, an entry here and a line in `estimators.py`.

The CLI's help, `make_model`, `load` and the contract tests all follow these entries. A learner is imported
only when it is asked for, so that the help waits for neither Numba nor scikit-learn.
"""

from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from bitstore.errors import BitstoreError
from bitstore.messages import in_command

if TYPE_CHECKING:
    from bitstore.runtime import Memory
    from bitstore.schema import Task


class NamedModel(NamedTuple):
    """`classifier` and `regressor` name a class or a function, as "module.name" under `bitstore`."""

    summary: str
    classifier: str | None = None
    regressor: str | None = None
    requires: str | None = None
    """The optional library that training imports."""

    def path(self, task: str) -> str | None:
        return self.regressor if task == "regression" else self.classifier


def _from_scikit_learn(name: str, summary: str) -> NamedModel:
    return NamedModel(summary, f"adapters.named.{name}_classifier", f"adapters.named.{name}_regressor")


MODELS = {
    "kernel": NamedModel(
        "the default model", "learners.default.KernelClassifier", "learners.default.KernelRegressor"
    ),
    "boost": NamedModel(
        "boosted trees", "learners.boosting.BoostClassifier", "learners.boosting.BoostRegressor"
    ),
    "svm": NamedModel("a linear support vector machine", "learners.linear.LinearSVC"),
    "logistic": NamedModel("logistic regression", "learners.linear.LogisticRegression"),
    "ridge": NamedModel("ridge regression", "learners.linear.RidgeClassifier", "learners.linear.Ridge"),
    "knn": NamedModel(
        "k nearest neighbours",
        "learners.neighbors.KNeighborsClassifier",
        "learners.neighbors.KNeighborsRegressor",
    ),
    "lmnn": NamedModel("k nearest neighbours with learned weights", "learners.lmnn.LMNN"),
    "liblinear": NamedModel(
        "liblinear's SVM", "adapters.LiblinearClassifier", "adapters.LiblinearRegressor", requires="liblinear"
    ),
    "xgboost": NamedModel(
        "XGBoost's trees", "adapters.XGBClassifier", "adapters.XGBRegressor", requires="xgboost"
    ),
    "mlp": _from_scikit_learn("mlp", "a neural network"),
    "tree": _from_scikit_learn("tree", "one decision tree"),
    "bagging": _from_scikit_learn("bagging", "bagged trees"),
    "forest": _from_scikit_learn("forest", "a random forest"),
    "adaboost": _from_scikit_learn("adaboost", "AdaBoost"),
    "logitboost": NamedModel("LogitBoost", "adapters.named.logitboost_classifier"),
    "gbrt": _from_scikit_learn("gbrt", "scikit-learn's gradient boosting"),
}

OTHER_CLASSES = (
    "learners.kmeans.KMeans",
    "learners.neighbors.NearestNeighbors",
    "learners.propagation.LabelPropagation",
    "adapters.Unpacked",
    "learners.random_layer.RandomLayer",
)
"""The estimators that can be saved, but have no short name."""


def model_names() -> str:
    """The names in a sentence, for the help."""
    default, quick, *others, last = MODELS
    return (
        f"{default}, the most accurate, or {quick}, which is several times quicker. There are also "
        f"{', '.join(others)} and {last}"
    )


def find_model(name: str) -> NamedModel:
    if name not in MODELS:
        raise BitstoreError(f"There is no model {name!r}. Choose from: {', '.join(MODELS)}.")
    return MODELS[name]


def all_paths() -> list[str]:
    named = (path for model in MODELS.values() for path in (model.classifier, model.regressor))
    return [*filter(None, named), *OTHER_CLASSES]


def resolve(path: str, is_bare: bool = False) -> Any:
    """The public estimator or, if `is_bare`, the learner inside it, which needs no scikit-learn."""
    module, name = path.rsplit(".", 1)
    if module.startswith("learners.") and not is_bare:
        module = "learners.estimators"
    return getattr(import_module(f"bitstore.{module}"), name)


def _named(name: str, task: "Task") -> Any:
    if task not in ("classification", "regression"):
        raise BitstoreError(f'The task must be "classification" or "regression", not {task!r}.')
    if (path := find_model(name).path(task)) is None:
        suited = ", ".join(other for other, model in MODELS.items() if model.path(task))
        raise BitstoreError(f"The model {name!r} does not do {task}. Choose from: {suited}.")
    return resolve(path, is_bare=in_command())()


def parameter_paths(model: Any) -> dict[str, str]:
    """Each name that sets a parameter. A wrapped estimator's parameters may go without their prefix."""
    paths = [path for path in model.get_params() if not path.endswith("estimator")]
    # Where a wrapper and its estimator share a name, the wrapper's comes last and wins.
    short = {path.rsplit("__", 1)[-1]: path for path in sorted(paths, key=lambda path: -path.count("__"))}
    return short | {path: path for path in paths}


def check_parameter_names(named: Sequence[tuple[str, Any]], names: Iterable[str]) -> None:
    valid = {name for _, model in named for name in parameter_paths(model)}
    if unknown := [name for name in names if name not in valid]:
        raise BitstoreError(
            f"{' and '.join(repr(name) for name, _ in named)} cannot take the parameter {unknown[0]!r}. "
            f"Choose from: {', '.join(sorted(name for name in valid if '__' not in name))}."
        )


def make_models(
    models: Sequence[Any], task: "Task", memory: "Memory", seed: int, parameters: dict[str, Any]
) -> list[tuple[str, Any]]:
    """Named, unfitted learners from names or learners. A parameter goes to each one that has it."""
    from bitstore.learners.base import clone

    named = [(m, _named(m, task)) if isinstance(m, str) else (type(m).__name__, clone(m)) for m in models]
    check_parameter_names(named, parameters)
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


def make_model(name: str, /, task: "Task", memory: "Memory" = None, seed: int = 0, **parameters: Any) -> Any:
    """The unfitted learner of this name for "classification" or "regression"."""
    return make_models([name], task, memory, seed, parameters)[0][1]
