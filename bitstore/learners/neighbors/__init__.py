"""Exact nearest neighbours by Hamming distance, and the learners that vote with them."""

from bitstore.learners.neighbors.estimators import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    NearestNeighbors,
)

__all__ = ["KNeighborsClassifier", "KNeighborsRegressor", "NearestNeighbors"]
