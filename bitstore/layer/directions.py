"""Which way each node's bit moves when a column rises, for models that must be monotone in that column."""

from collections.abc import Mapping

import numpy as np

from bitstore.layer.encoders.categories import Levels
from bitstore.layer.encoders.numbers import Number
from bitstore.layer.features import Feature
from bitstore.layer.layer import Layer, Nodes


def node_directions(layer: Layer, nodes: Nodes, signs: Mapping[str, int]) -> np.ndarray:
    """For each node, which way a prediction may move when its bit is set, if it must follow these signs.

    A column's sign is 1 if the prediction must not fall as the column rises, and -1 if it must not rise.
    The result is float32: 1 or -1, 0 for either way, and NaN for a node that must not be used, because it
    moves both ways with one column, as a hash or a weekday does, or opposite ways with two.
    """
    nodes = range(layer.n_nodes) if nodes is None else nodes
    sides = np.zeros((len(nodes), 2), np.float32)
    for number, places, own in layer.by_group(nodes):
        features, table = layer.groups[number].features, layer.groups[number].describe(own)
        for owner, feature in enumerate(features):
            if sign := signs.get(feature.column.name):
                at, side = np.nonzero(table.features == owner)
                sides[places[at], side] = _slopes(feature, table.terms[at, side]) * sign
    return np.where(sides.prod(axis=1) < 0, np.float32(np.nan), np.sign(sides.sum(axis=1)))


def _slopes(feature: Feature, terms: np.ndarray) -> np.ndarray | float:
    """The sign of each term's change as the column rises. An empty cell or a word is outside that order.

    A cell, its product with a weight and a sum of two are each rounded, but rounding never reverses an order.
    """
    if isinstance(feature, Number) and not feature.is_derived:
        return np.sign(terms["weight"])
    if isinstance(feature, Levels) and feature.column.kind == "boolean":
        return np.sign([np.diff(feature.projections(term)[:2])[0] for term in terms])
    if isinstance(feature, Levels) and (feature.column.is_numeric or feature.column.is_empty):
        return 0.0  # all numbers have one code
    return np.nan
