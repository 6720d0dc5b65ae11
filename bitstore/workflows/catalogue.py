"""The old place of `bitstore.learners.factory`, until its callers have moved."""

from bitstore.learners.factory import make_model, make_models
from bitstore.learners.registry import MODELS

__all__ = ["MODELS", "make_model", "make_models"]
