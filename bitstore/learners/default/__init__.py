"""The default model: kernel ridge on the Hamming distance, joined by boosted trees on larger tables."""

from bitstore.learners.default.estimators import KernelClassifier, KernelRegressor

__all__ = ["KernelClassifier", "KernelRegressor"]
