"""The hidden layer: threshold nodes that are fitted to a table's columns, never to its target."""

from bitstore.layer.directions import node_directions
from bitstore.layer.drift import DriftCheck
from bitstore.layer.former import former_bits
from bitstore.layer.layer import (
    DEFAULT_KIND,
    KINDS,
    Layer,
    check_settings,
    fit_and_encode,
    fit_layer,
    rules_for,
)
from bitstore.layer.restriction import restrict, without_columns, without_hindsight
from bitstore.layer.traces import holds_other_values

__all__ = [
    "DEFAULT_KIND",
    "KINDS",
    "DriftCheck",
    "Layer",
    "check_settings",
    "fit_and_encode",
    "fit_layer",
    "former_bits",
    "holds_other_values",
    "node_directions",
    "restrict",
    "rules_for",
    "without_columns",
    "without_hindsight",
]
