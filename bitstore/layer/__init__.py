"""The hidden layer: random threshold nodes that are fitted to a table's columns, never to its target."""

from bitstore.layer.base import Cells, Layer
from bitstore.layer.dense import DenseLayer
from bitstore.layer.fitting import check_settings, fit_layer
from bitstore.layer.pairs import PairsLayer

__all__ = ["Cells", "DenseLayer", "Layer", "PairsLayer", "check_settings", "fit_layer"]
