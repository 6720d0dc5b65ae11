"""The lazy matrix of bits that every learner reads."""

from bitstore.matrix.bitmatrix import BitMatrix
from bitstore.matrix.blocks import cached, load, map_blocks, prefetched, spans, without_layer
from bitstore.matrix.sources import Rows, WordSource, words_for

__all__ = [
    "BitMatrix",
    "Rows",
    "WordSource",
    "cached",
    "load",
    "map_blocks",
    "prefetched",
    "spans",
    "without_layer",
    "words_for",
]
