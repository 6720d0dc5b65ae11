"""Linear models on the bits: liblinear's objectives, solved without unpacking."""

from bitstore.learners.linear.estimators import LinearSVC, LogisticRegression, Ridge, RidgeClassifier

__all__ = ["LinearSVC", "LogisticRegression", "Ridge", "RidgeClassifier"]
