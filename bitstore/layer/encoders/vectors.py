"""Vectors: signs of random projections, whose Hamming distance estimates the angle between two rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from bitstore.kernels.nodes import encode_rotated
from bitstore.kernels.simd import read_only
from bitstore.layer.features import BitFeature, Budget, Encode, Fitted, spell_name
from bitstore.layer.survey import Survey
from bitstore.matrix import words_for
from bitstore.schema import Column, Schema
from bitstore.tables import Block

# A shorter rotation would have too few directions to choose from.
LEAST_LENGTH = 256


@dataclass(frozen=True, eq=False)
class Directions(BitFeature):
    """Each run of nodes holds the axes of one random rotation, so there is no end to them.

    Directions at right angles estimate an angle more closely than independent ones.
    """

    kind: ClassVar[str] = "vector"

    @property
    def name(self) -> str:
        return spell_name(self.column.name)

    @property
    def n_nodes(self) -> int:
        return 2**31 - 1

    @property
    def nodes_per_key(self) -> int:
        return max(LEAST_LENGTH, 1 << (self.column.size - 1).bit_length())

    def rule(self, index: int, key: np.uint64) -> str:
        return f"dot({self.name}, direction({index})) > 0"

    def is_consistent(self) -> bool:
        return self.column.kind == "vector"

    def encoder(self, indices: np.ndarray, keys: np.ndarray) -> Encode:
        return partial(self._encode, read_only(indices, np.int64), read_only(keys, np.uint64))

    def _encode(self, indices: np.ndarray, keys: np.ndarray, block: Block, schema: Schema) -> np.ndarray:
        vectors = read_only(block.arrays[self.column.name], np.float32)
        words = np.empty((len(block), words_for(len(keys))), np.uint64)
        encode_rotated(vectors, self.nodes_per_key, indices, keys, words.view(np.uint32))
        return words


def fit_directions(column: Column, survey: Survey, budget: Budget) -> Iterator[Fitted]:
    if column.kind == "vector" and not budget.known:
        # Two unrelated vectors differ in half of their signs.
        count = int(min(2 * budget.terms, 2 * budget.distance))
        yield Fitted(Directions(column), np.arange(count), continues=True)
