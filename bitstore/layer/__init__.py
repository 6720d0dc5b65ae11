"""The hidden layer: threshold nodes that are fitted to a table's columns, never to its target."""

from bitstore.layer.drift import DriftCheck
from bitstore.layer.fitting import DEFAULT_KIND, check_settings, fit_and_encode, fit_layer, rules_for
from bitstore.layer.layer import Layer
from bitstore.layer.records import KINDS

__all__ = [
    "DEFAULT_KIND",
    "KINDS",
    "DriftCheck",
    "Layer",
    "check_settings",
    "fit_and_encode",
    "fit_layer",
    "rules_for",
]
