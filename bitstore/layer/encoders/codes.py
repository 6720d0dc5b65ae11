"""Whole numbers that are codes, such as products or postcodes: bits of a hash, which tell them apart."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from bitstore.kernels.draws import draws
from bitstore.layer.encoders.base import Budget, Fitted
from bitstore.layer.features import BitFeature, Encode
from bitstore.layer.survey import Survey
from bitstore.tables import Block, Column, Schema

N_BITS = 24
# With fewer codes, the cuts alone tell them apart. Fewer rows say too little about each code.
LEAST_CODES, LEAST_ROWS = 200, 4096
# In a smooth distribution, the counts of neighbouring values differ by their sampling error. If the squares
# of the differences are this many times larger, the order of the values says little about them.
SPIKY = 3
# Amounts are spiky too where people round them, and then more than this share are multiples of five.
ROUND_SHARE = 0.4


@dataclass(frozen=True, eq=False)
class Hash(BitFeature):
    """Node i is bit i of the value's hash. An empty cell has none set."""

    kind: ClassVar[str] = "hash"

    @property
    def n_nodes(self) -> int:
        return 64

    def rule(self, index: int, key: np.uint64) -> str:
        return f"{self.name} >> {index} & 1"

    def is_consistent(self) -> bool:
        return self.column.has_numbers

    def encoder(self, indices: np.ndarray, keys: np.ndarray) -> Encode:
        return partial(self._encode, indices.astype(np.uint64))

    def _encode(self, indices: np.ndarray, block: Block, schema: Schema) -> np.ndarray:
        values = block.numbers[:, [schema.number_index[self.column.name]]]
        values = (values if isinstance(values, np.ndarray) else values.toarray()) + 0.0
        hashes = np.where(np.isnan(values), np.uint64(0), draws(values.view(np.uint64), 0))
        if indices[-1] == len(indices) - 1:
            return hashes
        places = np.arange(len(indices), dtype=np.uint64)
        return ((hashes >> indices & np.uint64(1)) << places).sum(axis=1, keepdims=True)


def _look_like_codes(values: np.ndarray) -> bool:
    distinct, counts = np.unique(values, return_counts=True)
    if not LEAST_CODES < len(distinct) <= len(values) / 2 or (distinct != np.rint(distinct)).any():
        return False
    # The commonest value is left out, since many an amount is often 0.
    distinct, counts = (np.delete(array, counts.argmax()) for array in (distinct, counts))
    is_spiky = np.square(np.diff(counts)).sum() > SPIKY * 2 * counts.sum()
    return bool(is_spiky and counts[distinct % 5 == 0].sum() < ROUND_SHARE * counts.sum())


def fit(column: Column, survey: Survey, budget: Budget) -> Iterator[Fitted]:
    if column.kind == "number" and not budget.known and budget.fill >= N_BITS:
        values = survey.numbers(column)
        if len(values) >= LEAST_ROWS and _look_like_codes(values[~np.isnan(values)]):
            yield Fitted(Hash(column), np.arange(N_BITS))
