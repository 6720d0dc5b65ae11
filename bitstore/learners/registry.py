"""Every learner, by name. A new learner is its own module and one entry here.

The CLI's help, `make_model`, `load` and the contract tests all follow these entries. This module imports
no learner, so that `--help` waits for neither Numba nor scikit-learn.
"""

from importlib import import_module
from typing import Any, NamedTuple

from bitstore.errors import BitstoreError


class Model(NamedTuple):
    """`classifier` and `regressor` name a class or a function, as "module.name" under `bitstore`."""

    summary: str
    classifier: str | None = None
    regressor: str | None = None
    requires: str | None = None
    """The optional library that training imports."""

    def path(self, task: str) -> str | None:
        return self.regressor if task == "regression" else self.classifier


def _from_scikit_learn(name: str, summary: str) -> Model:
    return Model(summary, f"adapters.named.{name}_classifier", f"adapters.named.{name}_regressor")


MODELS = {
    "kernel": Model(
        "the default model", "learners.default.KernelClassifier", "learners.default.KernelRegressor"
    ),
    "boost": Model("boosted trees", "learners.boosting.BoostClassifier", "learners.boosting.BoostRegressor"),
    "svm": Model("a linear support vector machine", "learners.linear.LinearSVC"),
    "logistic": Model("logistic regression", "learners.linear.LogisticRegression"),
    "ridge": Model("ridge regression", "learners.linear.RidgeClassifier", "learners.linear.Ridge"),
    "knn": Model(
        "k nearest neighbours",
        "learners.neighbors.KNeighborsClassifier",
        "learners.neighbors.KNeighborsRegressor",
    ),
    "lmnn": Model("k nearest neighbours with learned weights", "learners.neighbors.lmnn.LMNN"),
    "liblinear": Model(
        "liblinear's SVM", "adapters.LiblinearClassifier", "adapters.LiblinearRegressor", requires="liblinear"
    ),
    "xgboost": Model(
        "XGBoost's trees", "adapters.XGBClassifier", "adapters.XGBRegressor", requires="xgboost"
    ),
    "mlp": _from_scikit_learn("mlp", "a neural network"),
    "tree": _from_scikit_learn("tree", "one decision tree"),
    "bagging": _from_scikit_learn("bagging", "bagged trees"),
    "forest": _from_scikit_learn("forest", "a random forest"),
    "adaboost": _from_scikit_learn("adaboost", "AdaBoost"),
    "logitboost": Model("LogitBoost", "adapters.named.logitboost_classifier"),
    "gbrt": _from_scikit_learn("gbrt", "scikit-learn's gradient boosting"),
}

OTHER_CLASSES = (
    "learners.kmeans.KMeans",
    "learners.neighbors.NearestNeighbors",
    "learners.neighbors.propagation.LabelPropagation",
    "adapters.Unpacked",
    "learners.random_layer.RandomLayer",
)
"""The estimators that can be saved, but that `--model` does not name."""


def model_names() -> str:
    """The names in a sentence, for `--help`."""
    *others, last = MODELS
    return f"{', '.join(others)} or {last}"


def find_model(name: str) -> Model:
    if name not in MODELS:
        raise BitstoreError(f"There is no model {name!r}. Choose from: {', '.join(MODELS)}.")
    return MODELS[name]


def all_paths() -> list[str]:
    named = (path for model in MODELS.values() for path in (model.classifier, model.regressor))
    return [*filter(None, named), *OTHER_CLASSES]


def resolve(path: str) -> Any:
    module, name = path.rsplit(".", 1)
    return getattr(import_module(f"bitstore.{module}"), name)
