"""A model as the jobs take it: a file, a fitted learner or a pipeline that ends in one."""

import copy
import os
from typing import Any

from sklearn.base import is_classifier, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from bitstore.errors import BitstoreError
from bitstore.layer import Layer
from bitstore.learners.base import BitLearner
from bitstore.matrix import BitMatrix, as_array
from bitstore.model import load
from bitstore.runtime import Memory
from bitstore.schema import FORMAT_1
from bitstore.tables import Block, Schema, Target


def as_model(model: Any, memory: Memory = None) -> Any:
    """The fitted learner, held to `memory` if that is given. The caller's own object is not changed."""
    if isinstance(model, str | os.PathLike):
        model = load(model)
    elif isinstance(model, Pipeline):
        model = model[-1]
    if not isinstance(model, BitLearner):
        raise BitstoreError(f"Give a model file or a fitted bitstore learner, not a {type(model).__name__}.")
    check_is_fitted(model)
    return model if memory is None else copy.copy(model).set_params(memory=memory)


def as_predictor(model: Any, memory: Memory = None) -> Any:
    """As `as_model`, for the jobs that need predictions."""
    model = as_model(model, memory)
    if not hasattr(model, "predict"):
        raise BitstoreError(f"A {type(model).__name__} predicts nothing. Give a model from `bitstore train`.")
    return model


def layer_of(model: Any) -> Layer:
    if model.layer_ is None:
        raise BitstoreError("This model was trained on bits of no known layer, so it knows no columns.")
    return model.layer_


def schema_of(model: Any) -> Schema:
    """The raw columns that the model reads."""
    return layer_of(model).schema_for(model.nodes_)


def encode(model: Any, block: Block, schema: Schema) -> BitMatrix:
    """The bits of the model's nodes for raw rows."""
    return BitMatrix.from_words(model.layer_.encode(block, model.nodes_, schema), len(model.nodes_))


def on_used_nodes(model: Any) -> Any:
    """A model that predicts the same from fewer nodes, if it can. Boosted trees split on few of theirs."""
    if not hasattr(model, "trees_") or not len(used := model.trees_.nodes):
        return model
    narrow = copy.copy(model)
    narrow.trees_, narrow.nodes_ = model.trees_.compact(), as_array(model.nodes_)[used]
    return narrow


def target_of(model: Any) -> Target | None:
    """What the model predicts, with its classes in its own order. None if it learned no target.

    A model of format 1 did not note its target's name, and is taken to predict that of its layer's table.
    """
    schema = layer_of(model).schema
    is_old = model.training_ is None or schema.rules == FORMAT_1
    name = model.target_.name if model.target_ else (is_old and schema.target) or "target"
    if is_classifier(model):
        return Target(name, "classification", tuple(model.classes_.tolist()))
    return Target(name, "regression") if is_regressor(model) else None
