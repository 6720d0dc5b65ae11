"""The lazy matrix of bits that every learner reads."""

from bitstore.matrix.bitmatrix import BitMatrix
from bitstore.matrix.blocks import cached, load, map_blocks, prefetched, spans, without_layer
from bitstore.matrix.origin import Origin
from bitstore.matrix.sources import Nodes, Rows, WordSource, as_array, words_for

__all__ = [
    "BitMatrix",
    "Nodes",
    "Origin",
    "Rows",
    "WordSource",
    "as_array",
    "cached",
    "load",
    "map_blocks",
    "prefetched",
    "spans",
    "without_layer",
    "words_for",
]
