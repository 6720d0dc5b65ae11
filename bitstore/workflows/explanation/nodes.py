"""A model's nodes: their rules on the raw columns, and the weight that the model gives to each."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.layer import Layer
from bitstore.layer.rules import Rule, rule_of
from bitstore.matrix import as_array
from bitstore.model.fitted import Model
from bitstore.store import View
from bitstore.workflows.inputs.models import as_model


def rules(source: Any, nodes: Iterable[int]) -> list[Rule]:
    """These nodes of a model, a store or a layer as rules on the raw columns. Nodes count from 0."""
    if not isinstance(source, Layer):
        source = source.layer if isinstance(source, View) else as_model(source).known_layer
    return [rule_of(source, int(node)) for node in nodes]


def heaviest_nodes(model: Model, count: int) -> np.ndarray | None:
    """The layer's numbers of the nodes with the largest weights, or None if the model weighs none."""
    if (weights := model.predictor.node_weights(len(model.nodes))) is None:
        return None
    order = np.argsort(-weights, kind="stable")[:count]
    return as_array(model.nodes)[order[weights[order] > 0]]


def column_weights(model: Model) -> np.ndarray:
    """For each column that the model reads, its share of the nodes' weights. A pair shares its node's."""
    layer, weights = model.known_layer, model.predictor.node_importances(len(model.nodes))
    if weights is None or not layer.has_rules or not np.any(weights):
        raise BitstoreError("This model's columns can be ranked only on rows: bitstore explain MODEL FILE.")
    columns = layer.node_columns(model.nodes)
    is_read = columns >= 0
    shares = is_read * (weights / weights.sum() / is_read.sum(axis=1).clip(1))[:, None]
    totals = np.bincount(columns[is_read], shares[is_read], len(layer.schema.columns))
    by_name = dict(zip((column.name for column in layer.schema.columns), totals, strict=True))
    return np.array([by_name[column.name] for column in model.schema.columns])
