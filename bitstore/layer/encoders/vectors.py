"""Vectors: signs of random projections, whose Hamming distance estimates the angle between two rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from bitstore.kernels.dense import PIECE, encode_dense, split_keys
from bitstore.kernels.simd import read_only
from bitstore.layer.encoders.base import Budget, Fitted
from bitstore.layer.features import BitFeature, Encode
from bitstore.layer.spelling import spell_name
from bitstore.layer.survey import Survey
from bitstore.tables import Block, Column, Schema


@dataclass(frozen=True, eq=False)
class Directions(BitFeature):
    """A node's key sets its direction, so there is no end to them."""

    kind: ClassVar[str] = "vector"

    @property
    def name(self) -> str:
        return spell_name(self.column.name)

    @property
    def n_nodes(self) -> int:
        return 2**31 - 1

    def rule(self, index: int, key: np.uint64) -> str:
        return f"dot({self.name}, direction({index})) > 0"

    def is_consistent(self) -> bool:
        return self.column.kind == "vector"

    def encoder(self, indices: np.ndarray, keys: np.ndarray) -> Encode:
        halves = split_keys(keys)
        return partial(self._encode, halves, np.zeros(halves.shape[1], np.float32))

    def _encode(self, keys: np.ndarray, thresholds: np.ndarray, block: Block, schema: Schema) -> np.ndarray:
        vectors = read_only(block.arrays[self.column.name], np.float32)
        words = np.empty((len(block), len(thresholds) // 64), np.uint64)
        encode_dense(
            vectors, read_only(np.empty((len(block), 0)), np.int64), keys, thresholds, words.view(PIECE)
        )
        return words


def fit(column: Column, survey: Survey, budget: Budget) -> Iterator[Fitted]:
    if column.kind == "vector" and not budget.known:
        # Two unrelated vectors differ in half of their signs.
        count = int(min(2 * budget.terms, 2 * budget.distance))
        yield Fitted(Directions(column), np.arange(count), continues=True)
