"""The default model: a blend of boosted trees and kernel ridge, each where it earns its time."""

from bitstore.learners.default.estimators import KernelClassifier, KernelRegressor

__all__ = ["KernelClassifier", "KernelRegressor"]
