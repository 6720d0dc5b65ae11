"""Gradient-boosted trees on packed bits. docs/spec/learners.md describes the method."""

from bitstore.learners.boosting.estimators import BoostClassifier, BoostRegressor
from bitstore.learners.boosting.gradient_boosting import Boosted, Pages, boost, paged
from bitstore.learners.boosting.settings import Settings

__all__ = [
    "BoostClassifier",
    "BoostRegressor",
    "Boosted",
    "Pages",
    "Settings",
    "boost",
    "paged",
]
