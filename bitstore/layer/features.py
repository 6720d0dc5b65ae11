"""A feature is one way to read a column, such as its value, its weekday or its words.

Nodes read features. Each feature also lists its own nodes, which read nothing else.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bitstore.layer.spelling import spell_name
from bitstore.tables import Block, Column, Schema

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
