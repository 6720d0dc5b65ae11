"""What an encoder is given, and what it gives back."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from bitstore.layer.features import Feature

# Values that a layer has no nodes for get some once this share of the new rows holds them.
NOVEL_SHARE = 0.01
# A batch under this share of all rows gets cuts only once it is past a range by this share of its width.
# Otherwise the dates of daily batches would soon outweigh every other column.
SMALL_STEP = 1 / 16


@dataclass(frozen=True)
class Budget:
    """How many nodes one column may have."""

    nodes: int
    """For a number or a category."""
    fill: int = 0
    """A column of few values repeats its nodes up to this many, to weigh as much as the others."""
    points: int = 0
    """The number of points that its pair nodes choose from."""
    terms: int = 0
    """For the words of a text or the items of a set. A vector gets twice as many."""
    level_terms: int = 0
    """For the words of a category."""
    distance: float = 0.0
    """The most that a text or a vector may add to the mean Hamming distance between two rows."""
    known: tuple[Feature, ...] = ()
    """The column's features in earlier groups. If it has any, only values new to them get nodes."""
    is_small_batch: bool = False
    """Whether the rows are few beside those of the earlier groups."""
    was_empty: bool = False
    """Whether the column was empty in the rows of those groups."""

    def times(self, factor: float) -> "Budget":
        return replace(self, nodes=int(np.ceil(self.nodes * factor)), fill=int(self.fill * factor))

    def known_as(self, kind: str) -> list[Any]:
        return [feature for feature in self.known if feature.kind == kind]


@dataclass(frozen=True)
class Fitted:
    feature: Feature
    order: np.ndarray
    """Those of its nodes that a layer of the default width has, the most telling first."""
    weight: float = 0.0
    """How often pair nodes read it, where a column of numbers has 1."""
    continues: bool = False
    """Whether it gets more nodes past the default width."""


def diversity(counts: np.ndarray) -> float:
    """Near 1 if rows usually differ in a column with these counts of values, and less if they seldom do."""
    others = 1 - int(counts.max()) / int(counts.sum())
    return float(np.sqrt(np.clip(4 * others, 0.01, 1)))


@lru_cache(maxsize=1024)
def coarse_to_fine(count: int) -> np.ndarray:
    """The middle of `range(count)`, then the quarters, the eighths and so on."""
    halves = np.array([0.5])
    order = [halves]
    while len(halves) < count:
        halves = np.concatenate([halves / 2, halves / 2 + 0.5]).reshape(2, -1).T.ravel()
        order.append(halves)
    return np.array([*dict.fromkeys((np.concatenate(order) * count).astype(int).tolist())][:count], np.int64)
