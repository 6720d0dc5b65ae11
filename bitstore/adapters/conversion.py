"""scikit-learn's trees, ensembles and networks as plain values, for a model file."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import ensemble, neural_network, tree
from sklearn.base import BaseEstimator, is_classifier

from bitstore.adapters.logitboost import LogitBoost, plain_tree
from bitstore.errors import ModelError
from bitstore.model.libraries import ArrayModel, Forest, Network
from bitstore.model.links import Link

SINGLE_TREES = (tree.DecisionTreeClassifier, tree.DecisionTreeRegressor)
FORESTS = (
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
)
BAGGING = (ensemble.BaggingClassifier, ensemble.BaggingRegressor)
ADABOOST = (ensemble.AdaBoostClassifier, ensemble.AdaBoostRegressor)
GRADIENT_BOOSTING = (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor)
NETWORKS = (neural_network.MLPClassifier, neural_network.MLPRegressor)
# The only classes that a file can name.
SAVEABLE = {
    kind.__name__: kind
    for kind in (*SINGLE_TREES, *FORESTS, *BAGGING, *ADABOOST, *GRADIENT_BOOSTING, *NETWORKS, LogitBoost)
}


def recipe_of(estimator: Any) -> dict[str, Any]:
    """An unfitted estimator as its class's name and the parameters that differ from their defaults."""
    kind = type(estimator)
    if SAVEABLE.get(kind.__name__) is not kind:
        raise _unsaveable(kind.__name__)
    given, defaults = estimator.get_params(deep=False), kind().get_params(deep=False)
    changed = {name: value for name, value in given.items() if repr(value) != repr(defaults[name])}
    inner = {name: recipe_of(value) for name, value in changed.items() if isinstance(value, BaseEstimator)}
    plain = {name: value for name, value in changed.items() if name not in inner}
    return {"class": kind.__name__, "parameters": plain, "estimators": inner}


def from_recipe(recipe: dict[str, Any]) -> Any:
    kind = SAVEABLE[recipe["class"]]
    given = recipe["parameters"] | {name: from_recipe(inner) for name, inner in recipe["estimators"].items()}
    # Predictions do not depend on these, so one that scikit-learn has since dropped is left out.
    known = kind().get_params(deep=False)
    return kind(**{name: value for name, value in given.items() if name in known})


def arrays_of(fitted: Any) -> ArrayModel:
    """The plain form of an estimator that was fitted on classes numbered from 0, or on numbers."""
    if isinstance(fitted, ArrayModel):
        return fitted
    if isinstance(fitted, LogitBoost):
        return fitted.trees_
    if isinstance(fitted, NETWORKS):
        return _network(fitted)
    if isinstance(fitted, SINGLE_TREES):
        return _average(fitted, [fitted])
    if isinstance(fitted, GRADIENT_BOOSTING) and fitted.init in (None, "zero"):
        return _gradient_boosting(fitted)
    if isinstance(fitted, FORESTS + BAGGING + ADABOOST) and isinstance(fitted.estimators_[0], SINGLE_TREES):
        return _adaboost(fitted) if isinstance(fitted, ADABOOST) else _average(fitted, fitted.estimators_)
    raise _unsaveable(repr(fitted))


def _unsaveable(name: str) -> ModelError:
    return ModelError(
        f"Unpacked({name}) cannot be saved without running code from the file. Model files hold "
        "scikit-learn's trees, ensembles of trees and MLPs. Pickle it instead, for readers who trust you."
    )


def _network(fitted: Any) -> Network:
    return Network(
        link=Link({"identity": "identity", "exp": "log"}.get(fitted.out_activation_, "logit")),
        n_features=fitted.n_features_in_,
        n_scores=fitted.n_outputs_,
        weights=fitted.coefs_,
        biases=fitted.intercepts_,
        activation=fitted.activation,
    )


def _average(fitted: Any, members: list[Any]) -> Forest:
    trees = [plain_tree(member, member.tree_.value[:, 0]) for member in members]
    if isinstance(fitted, BAGGING):  # each member has its own numbering of the features
        trees = [
            replace(one, tests=np.where(one.tests < 0, -1, features[np.maximum(one.tests, 0)]))
            for one, features in zip(trees, fitted.estimators_features_, strict=True)
        ]
    return Forest.of(
        trees,
        np.zeros(trees[0].values.shape[1]),
        link=Link("probability" if is_classifier(fitted) else "identity"),
        n_features=fitted.n_features_in_,
        divisor=len(trees),
    )


def _adaboost(fitted: Any) -> Forest:
    members, weights = fitted.estimators_, fitted.estimator_weights_[: len(fitted.estimators_)]
    if not is_classifier(fitted):
        return replace(_average(fitted, members), divisor=1.0, votes=weights)
    n_classes = fitted.n_classes_
    # Row c is a member's vote for class c, as SAMME counts it.
    ballots = np.where(np.eye(n_classes), 1, -1 / (n_classes - 1)) if n_classes > 2 else np.c_[[-2.0, 2.0]]
    trees = [
        plain_tree(member, weight * ballots[member.tree_.value[:, 0].argmax(axis=1)])
        for member, weight in zip(members, weights, strict=True)
    ]
    return Forest.of(
        trees,
        np.zeros(ballots.shape[1]),
        link=Link("logit", scale=1 / (n_classes - 1)),
        n_features=fitted.n_features_in_,
        divisor=float(fitted.estimator_weights_.sum()),
    )


def _gradient_boosting(fitted: Any) -> Forest:
    trees = [
        plain_tree(member, fitted.learning_rate * member.tree_.value[:, 0], position)
        for stage in fitted.estimators_
        for position, member in enumerate(stage)
    ]
    return Forest.of(
        trees,
        starting_scores(fitted),
        link=Link(
            "logit" if is_classifier(fitted) else "identity",
            scale=2.0 if fitted.loss == "exponential" else 1.0,
        ),
        n_features=fitted.n_features_in_,
        tie=-np.finfo(float).smallest_subnormal,  # here a score of exactly 0 means the second class
    )


def starting_scores(boosting: Any) -> np.ndarray:
    """The exact scores of a fitted gradient boosting model before its first tree, by a private method."""
    return boosting._raw_predict_init(np.zeros((1, boosting.n_features_in_), np.float32))[0]
