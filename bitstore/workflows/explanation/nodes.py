"""A model's nodes: their rules on the raw columns, and the weight that the model gives to each."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from bitstore.adapters import Unpacked
from bitstore.adapters.conversion import predictor_of
from bitstore.adapters.predictors import Network, Trees
from bitstore.errors import BitstoreError, ModelError
from bitstore.layer import Layer
from bitstore.layer.rules import Rule, rule_of
from bitstore.learners.neighbors.lmnn import LMNN
from bitstore.matrix import as_array
from bitstore.store import View
from bitstore.workflows.inputs.models import as_model, layer_of, schema_of


def rules(source: Any, nodes: Iterable[int]) -> list[Rule]:
    """These nodes of a model, a store or a layer as rules on the raw columns. Nodes count from 0."""
    if not isinstance(source, Layer):
        source = source.layer if isinstance(source, View) else layer_of(as_model(source))
    return [rule_of(source, int(node)) for node in nodes]


def predictor_in(model: Any) -> Any:
    """The trees or the network that another library has fitted, or None."""
    try:
        return (
            predictor_of(model.estimator_)
            if isinstance(model, Unpacked)
            else getattr(model, "predictor_", None)
        )
    except ModelError:
        return None


def node_weights(model: Any) -> np.ndarray | None:
    """For each of the model's nodes, the size of its weights or the rows that it splits, if it has those."""
    predictor = predictor_in(model)
    if getattr(model, "encoding", "bits") != "bits":
        return None
    if isinstance(predictor, Trees):
        forks = predictor.tests >= 0
        return np.bincount(predictor.tests[forks], predictor.masses[forks], predictor.n_features)
    if isinstance(predictor, Network):
        return np.linalg.norm(predictor.weights[0], axis=1)
    if isinstance(model, LMNN):
        return model.weights_
    return np.linalg.norm(np.atleast_2d(model.coef_), axis=0) if hasattr(model, "coef_") else None


def heaviest_nodes(model: Any, count: int) -> np.ndarray | None:
    """The layer's numbers of the nodes with the largest weights, or None if the model weighs none."""
    if (weights := node_weights(model)) is None:
        return None
    order = np.argsort(-weights, kind="stable")[:count]
    return as_array(model.nodes_)[order[weights[order] > 0]]


def column_weights(model: Any) -> np.ndarray:
    """For each column that the model reads, its share of the nodes' weights. A pair shares its node's."""
    layer, weights = layer_of(model), getattr(model, "node_importances_", None)
    weights = node_weights(model) if weights is None else weights
    if weights is None or not layer.has_rules or not np.any(weights):
        raise BitstoreError("This model's columns can be ranked only on rows: bitstore explain MODEL FILE.")
    columns = layer.node_columns(model.nodes_)
    is_read = columns >= 0
    shares = is_read * (weights / weights.sum() / is_read.sum(axis=1).clip(1))[:, None]
    totals = np.bincount(columns[is_read], shares[is_read], len(layer.schema.columns))
    by_name = dict(zip((column.name for column in layer.schema.columns), totals, strict=True))
    return np.array([by_name[column.name] for column in schema_of(model).columns])
