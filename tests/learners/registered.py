"""Every learner in the registry, set to train quickly, and a small problem for it."""

from functools import cache
from importlib.util import find_spec

import numpy as np
import pytest
from sklearn.base import is_classifier

import bitstore
from bitstore.learners.registry import MODELS, OTHER_CLASSES, parameter_paths, resolve
from tests.samples import classes_of, mixed_table, signal

TABLE = mixed_table()
QUICK = {"n_estimators": 5, "max_epochs": 3, "hidden_layer_sizes": 5, "cv": 2, "n_init": 2}
QUICK_BY_CLASS = {
    "KernelClassifier": {"solver": "exact"},
    "KernelRegressor": {"solver": "exact"},
    "KMeans": {"n_clusters": 3},
    "LMNN": {"max_iter": 1},
    "BoostClassifier": {"max_iter": 30},
    "BoostRegressor": {"max_iter": 30},
}


def _case(path, requires=None):
    absent = requires is not None and find_spec(requires) is None
    skip = pytest.mark.skipif(absent, reason=f"{requires} is not installed")
    return pytest.param(path, id=path.rsplit(".", 1)[1], marks=skip)


SUPERVISED = [
    _case(path, model.requires)
    for model in MODELS.values()
    for path in (model.classifier, model.regressor)
    if path
]
# `Unpacked` is the class of the named scikit-learn models, and `RandomLayer` learns nothing.
LEARNERS = SUPERVISED + [
    _case(path) for path in OTHER_CLASSES if not path.endswith(("Unpacked", "RandomLayer"))
]
# The named scikit-learn models share their classes, so one of each kind stands for the others.
DISTINCT = [
    case
    for case in LEARNERS
    if ".named." not in case.values[0]
    or case.id in ("forest_classifier", "adaboost_regressor", "mlp_classifier")
]


def make(path):
    model = resolve(path)()
    paths, settings = parameter_paths(model), QUICK | QUICK_BY_CLASS.get(type(model).__name__, {})
    seeds = {path: 0 for path in paths.values() if path.endswith("random_state")}
    return model.set_params(
        **seeds, **{paths[name]: value for name, value in settings.items() if name in paths}
    )


@cache
def bits():
    return bitstore.RandomLayer(200, "pairs").fit_transform(TABLE)


def target_for(model):
    if isinstance(model, bitstore.LabelPropagation):
        return np.where(np.arange(len(TABLE)) % 3, None, classes_of(TABLE))
    return classes_of(TABLE) if is_classifier(model) else signal(TABLE).to_numpy()


def fitted(path, X=None, **arguments):
    model = make(path)
    return model.fit(bits() if X is None else X, target_for(model), **arguments)


def outputs(model, X):
    names = ("predict", "predict_proba", "decision_function", "transform", "kneighbors")
    return {name: getattr(model, name)(X) for name in names if hasattr(model, name)}
