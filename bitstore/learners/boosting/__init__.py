"""Gradient-boosted trees on packed bits. docs/spec/learners.md describes the method."""

from bitstore.learners.boosting.estimators import BoostClassifier, BoostRegressor
from bitstore.learners.boosting.gradient_boosting import Boosted, Pages, boost, paged
from bitstore.learners.boosting.settings import BoostParameters

__all__ = ["BoostClassifier", "BoostParameters", "BoostRegressor", "Boosted", "Pages", "boost", "paged"]
