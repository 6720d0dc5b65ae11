"""Free text and dirty strings: their frequent words, their length and, if short, fragments of words."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.kernels.terms import FRAGMENTS, WORDS
from bitstore.layer.encoders.base import Budget, Fitted
from bitstore.layer.encoders.numbers import Number
from bitstore.layer.encoders.terms import Split, Terms, split_texts
from bitstore.layer.survey import Survey
from bitstore.tables import Block, Column, Schema

# Up to this mean length, a text has too few whole words, so fragments of them get nodes too.
SHORT_TEXT = 40
MOST_FRAGMENTS = 1024
LENGTH_CUTS = 16


class Words(Terms):
    kind: ClassVar[str] = "words"

    @staticmethod
    def split(cells: pa.Array) -> Split:
        return split_texts(cells, WORDS)

    def is_consistent(self) -> bool:
        return self.column.has_text and super().is_consistent()


class Fragments(Words):
    """The runs of three characters in each word with a space on both sides, and each word's initial."""

    kind: ClassVar[str] = "fragments"

    @staticmethod
    def split(cells: pa.Array) -> Split:
        return split_texts(cells, FRAGMENTS)

    def rule(self, index: int, key: np.uint64) -> str:
        return f"{self.terms[index]!r} in {self.name}"


class Length(Number):
    """The number of characters of a text, or of items in a set; 0 for an empty cell."""

    kind: ClassVar[str] = "length"
    is_derived: ClassVar[bool] = True
    may_be_empty: ClassVar[bool] = False

    @staticmethod
    def of(cells: pa.Array) -> np.ndarray:
        lengths = pc.list_value_length(cells) if pa.types.is_list(cells.type) else pc.utf8_length(cells)
        return np.nan_to_num(lengths.to_numpy(zero_copy_only=False).astype(float))

    def values(self, block: Block, schema: Schema) -> np.ndarray:
        return self.of(block.arrays[self.column.name])

    def is_consistent(self) -> bool:
        return (self.column.has_text or self.column.kind == "set") and super().is_consistent()


def fit_length(column: Column, cells: pa.Array, budget: Budget) -> Iterator[Fitted]:
    """A few cuts and no pairs, so that the length counts for less than the words."""
    if not budget.known:
        own = replace(budget, nodes=min(budget.nodes, LENGTH_CUTS), fill=0)
        yield from (replace(fitted, weight=0.0) for fitted in Length.fit(column, Length.of(cells), own))


def fit(column: Column, survey: Survey, budget: Budget) -> Iterator[Fitted]:
    if not column.has_text:
        return
    cells, count = survey.rows.arrays[column.name], budget.level_terms if column.has_codes else budget.terms
    codes = survey.rows.codes[:, survey.schema.code_index[column.name]] if column.has_codes else None
    if Length.of(cells).sum() <= SHORT_TEXT * (len(cells) - cells.null_count):
        budget = replace(budget, distance=budget.distance / 2)
        rows = np.arange(len(cells)) if codes is None else codes
        yield from Fragments.fit(column, cells, min(count, MOST_FRAGMENTS), budget, rows)
    yield from Words.fit(column, cells, count, budget, codes)
    yield from fit_length(column, cells, budget)
