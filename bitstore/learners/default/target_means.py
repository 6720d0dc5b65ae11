"""The mean target of each level of a category, or of a combination of categories, as extra nodes.

A tree needs one split for each level that it singles out, and a rare level has no node of its own. One
split on the levels' means separates thousands of them. A level is recognised by the bits of the nodes that
read its column alone, so the raw table is not needed.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from bitstore.kernels.bits import pick
from bitstore.kernels.draws import mix
from bitstore.learners.saveable import Array, Saveable, require
from bitstore.matrix import BitMatrix, Rows

Combination = tuple[int, ...]
"""Factors, by their numbers."""


def level_keys(words: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """A hash of each row's bits at these nodes."""
    picked = pick(words, nodes)
    return mix.py_func(mix.py_func(picked) + np.arange(picked.shape[1], dtype=np.uint64)).sum(axis=1)


def combined_keys(keys: list[np.ndarray], combination: Combination) -> np.ndarray:
    return np.sum([keys[factor] * np.uint64(2 * at + 1) for at, factor in enumerate(combination)], axis=0)


@dataclass(eq=False)
class MeansTable(Saveable):
    """For each sorted key, a word of cuts on its count and its mean target. The last row is for unseen keys.

    While a model is fitted, column f of `words` leaves out the rows of fold f. The last column has all rows.
    """

    combination: Combination
    keys: Annotated[np.ndarray, Array("u8", "keys")]
    words: Annotated[np.ndarray, Array("u8", "rows", "folds")]

    def look_up(self, keys: list[np.ndarray], folds: np.ndarray | int) -> np.ndarray:
        wanted = combined_keys(keys, self.combination)
        at = self.keys.searchsorted(wanted).clip(max=len(self.keys) - 1)
        return self.words[np.where(self.keys[at] == wanted, at, -1), folds]

    def check_state(self) -> None:
        require(len(self.keys) and self.words.shape == (len(self.keys) + 1, 1), "its means are malformed")


@dataclass(eq=False)
class TargetMeans(Saveable):
    """A factor is the nodes whose bits tell the levels of one column apart."""

    factors: list[np.ndarray]
    tables: list[MeansTable]

    @property
    def nbytes(self) -> int:
        return sum(table.keys.nbytes + table.words.nbytes for table in self.tables)

    def encode(self, words: np.ndarray, folds: np.ndarray | int = -1) -> np.ndarray:
        """One word a row for each table."""
        keys = [level_keys(words, nodes) for nodes in self.factors]
        return np.column_stack([table.look_up(keys, folds) for table in self.tables])

    def out_of_fold(self, X: BitMatrix, folds: np.ndarray) -> BitMatrix:
        """The training rows' words, computed as they are read. No row's own target is in its means."""
        return BitMatrix(_OutOfFold(self, X, folds), range(len(X)), range(64 * len(self.tables)))

    def for_new_rows(self) -> "TargetMeans":
        tables = [MeansTable(each.combination, each.keys, each.words[:, -1:].copy()) for each in self.tables]
        return TargetMeans(self.factors, tables)

    def passed_on(self, gains: np.ndarray, n_nodes: int) -> np.ndarray:
        """The gains of the tables' bits, spread over the nodes that their keys come from."""
        spread = np.zeros(n_nodes)
        for table, gain in zip(self.tables, gains.reshape(-1, 64).sum(axis=1), strict=True):
            for nodes in (self.factors[factor] for factor in table.combination):
                spread[nodes] += gain / len(table.combination) / len(nodes)
        return spread

    def check_state(self) -> None:
        for nodes in self.factors:
            require(
                nodes.dtype == np.int64 and nodes.ndim == 1 and nodes.min() >= 0, "its means are malformed"
            )
        known = set(range(len(self.factors)))
        require(
            self.tables
            and all(table.combination and known >= set(table.combination) for table in self.tables),
            "its means are malformed",
        )


@dataclass(frozen=True, eq=False)
class _OutOfFold:
    means: TargetMeans
    X: BitMatrix
    folds: np.ndarray

    @property
    def chunk_rows(self) -> int:
        return self.X.chunk_rows or _BLOCK_ROWS

    @property
    def scratch(self) -> int:
        return self.X.scratch + 16 * _BLOCK_ROWS * self.X.n_words

    def read(self, rows: Rows, words: range) -> np.ndarray:
        blocks = (np.asarray(rows[at : at + _BLOCK_ROWS]) for at in range(0, len(rows), _BLOCK_ROWS))
        parts = [self.means.encode(self.X[block].words(), self.folds[block]) for block in blocks]
        return np.vstack(parts)[:, words.start : words.stop]


_BLOCK_ROWS = 4096
