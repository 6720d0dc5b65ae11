"""A feature is one way to read a column, such as its value, its weekday or its words.

Nodes read features. Each feature also lists its own nodes, which read nothing else.
"""

import keyword
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from bitstore.schema import Column, Schema
from bitstore.tables import Block

Encode = Callable[[Block, Schema], np.ndarray]
"""Gives the packed outputs of some nodes for a block, which was read with that schema."""


@dataclass(frozen=True, eq=False)
class Feature(ABC):
    """The fields of a subclass are what a record stores: numbers, lists of texts and flat arrays."""

    kind: ClassVar[str]
    kinds: ClassVar[dict[str, type["Feature"]]] = {}
    array_types: ClassVar[dict[str, str]] = {}

    column: Column

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            Feature.kinds[cls.kind] = cls

    @property
    def name(self) -> str:
        """The feature as an expression in a rule."""
        return f"{self.kind}({spell_name(self.column.name)})"

    @property
    @abstractmethod
    def n_nodes(self) -> int:
        """The length of its list of nodes."""

    @property
    def nodes_per_key(self) -> int:
        """Each run of this many nodes shares one random key."""
        return 1

    @abstractmethod
    def rule(self, index: int, key: np.uint64) -> str:
        """The text of one of its nodes, which has this random key, as a rule."""

    def stand_ins(self, index: int) -> dict[str, str]:
        """The value that an empty number takes in that rule, under its name."""
        return {}

    @abstractmethod
    def is_consistent(self) -> bool:
        """Whether the fields, which may come from any file, fit each other and the column."""


@dataclass(frozen=True, eq=False)
class CellFeature(Feature):
    """A feature with one 32-bit cell for each row, a number or a code. Pair nodes can read these."""

    points: np.ndarray
    """The sorted cells that the threshold of a pair node may pass through, as uint32."""

    @abstractmethod
    def fill_terms(self, terms: np.ndarray, thresholds: np.ndarray, keys: np.ndarray) -> None:
        """Describe all its own nodes, which have these keys, to the kernel."""


@dataclass(frozen=True, eq=False)
class BitFeature(Feature):
    """A feature that computes the bits of its nodes by itself."""

    @abstractmethod
    def encoder(self, indices: np.ndarray, keys: np.ndarray) -> Encode:
        """Prepare to encode these nodes, which ascend and have these keys. Later bits may hold anything."""


# What an encoder is given, and what it gives back.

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
    least_step: float = SMALL_STEP
    """By what share of its width such rows must be past a range to get cuts."""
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


# Names, numbers and times as a rule prints them.

DAY = 86_400


def spell_name(name: str) -> str:
    """A name that is not an identifier stands in backticks."""
    is_plain = name.isidentifier() and not keyword.iskeyword(name) and name != "days"
    return name if is_plain else f"`{name.replace('`', '``')}`"


def spell_number(value: float, tolerance: float) -> str:
    """The number with the fewest digits within the tolerance."""
    candidates = (0.0, *(float(f"{value:.{digits}g}") for digits in range(1, 18)))
    roundest = next((number for number in candidates if abs(number - value) <= tolerance), value)
    return repr(roundest).removesuffix(".0")


def spell_time(seconds: float, tolerance: float, is_clock: bool, zoned: bool = False) -> str:
    """The roundest moment, or time of day, within the tolerance, in quotes. A `zoned` one is in UTC."""
    if math.isinf(seconds):
        return repr(seconds)
    units = {"D": DAY, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6}
    near = (unit for unit, size in units.items() if abs(round(seconds / size) * size - seconds) <= tolerance)
    unit = next(near, "us")
    text = str(np.datetime64(round(seconds / units[unit]), unit))  # type: ignore[call-overload]
    if zoned:
        return repr(f"{text[:10]} {text[11:] or '00:00'}Z")
    return repr((text[11:] or "00:00") if is_clock and 0 <= seconds < DAY else text.replace("T", " "))
