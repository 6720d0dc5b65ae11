"""A model as the jobs take it: a file, a fitted learner or a pipeline that ends in one."""

import os
from typing import Any

from bitstore.errors import BitstoreError
from bitstore.model import Model, read_model


def as_model(given: Any) -> Model:
    if isinstance(given, Model):
        return given
    if isinstance(given, str | os.PathLike):
        return read_model(given)[0]
    from bitstore.learners.saving import as_learner  # imports scikit-learn, which a file does not need

    return as_learner(given).to_model()


def predicting_model(given: Any) -> Model:
    """As `as_model`, for the jobs that need predictions."""
    if (model := as_model(given)).output is None:
        raise BitstoreError("This model predicts nothing. Give a model from `bitstore train`.")
    return model
