"""scikit-learn's learners as the models that have names, with defaults that suit thousands of bits.

Boosting tries √d features a split: the nodes are many and alike, and all of them would take 90 times as long.
"""

from sklearn import ensemble, neural_network, tree

from bitstore.adapters.logitboost import LogitBoost
from bitstore.adapters.unpacked import Unpacked

TREE_DEPTH = 8
BAGGED_TREES = 20


def mlp_classifier() -> Unpacked:
    return Unpacked(neural_network.MLPClassifier(100), standardize=True)


def mlp_regressor() -> Unpacked:
    return Unpacked(neural_network.MLPRegressor(hidden_layer_sizes=100), standardize=True)


def tree_classifier() -> Unpacked:
    return Unpacked(tree.DecisionTreeClassifier(max_depth=TREE_DEPTH))


def tree_regressor() -> Unpacked:
    return Unpacked(tree.DecisionTreeRegressor(max_depth=TREE_DEPTH))


def bagging_classifier() -> Unpacked:
    return Unpacked(ensemble.BaggingClassifier(tree.DecisionTreeClassifier(), BAGGED_TREES))


def bagging_regressor() -> Unpacked:
    return Unpacked(ensemble.BaggingRegressor(tree.DecisionTreeRegressor(), BAGGED_TREES))


def forest_classifier() -> Unpacked:
    return Unpacked(ensemble.RandomForestClassifier(max_features="sqrt"))


def forest_regressor() -> Unpacked:
    return Unpacked(ensemble.RandomForestRegressor(max_features=1 / 3, min_samples_leaf=5))


def adaboost_classifier() -> Unpacked:
    member = tree.DecisionTreeClassifier(max_depth=TREE_DEPTH, min_samples_leaf=3, max_features="sqrt")
    return Unpacked(ensemble.AdaBoostClassifier(member, n_estimators=100))


def adaboost_regressor() -> Unpacked:
    member = tree.DecisionTreeRegressor(max_depth=TREE_DEPTH, max_features="sqrt")
    return Unpacked(ensemble.AdaBoostRegressor(member, n_estimators=100))


def logitboost_classifier() -> Unpacked:
    return Unpacked(LogitBoost(max_features="sqrt"))


def gbrt_classifier() -> Unpacked:
    return Unpacked(ensemble.GradientBoostingClassifier(max_features="sqrt"))


def gbrt_regressor() -> Unpacked:
    return Unpacked(ensemble.GradientBoostingRegressor(max_features="sqrt"))
