"""The lazy matrix of bits that every learner reads."""

from bitstore.matrix.bitmatrix import BitMatrix
from bitstore.matrix.blocks import bare, cached, load, map_blocks, queued, spans
from bitstore.matrix.sources import Rows, WordSource, words_for

__all__ = [
    "BitMatrix",
    "Rows",
    "WordSource",
    "bare",
    "cached",
    "load",
    "map_blocks",
    "queued",
    "spans",
    "words_for",
]
