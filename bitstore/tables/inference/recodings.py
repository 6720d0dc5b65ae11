"""Columns from which the target follows: its classes under other names, or its numbers on another scale."""

import re
from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.messages import quote
from bitstore.tables.cells.arrays import as_text, distinct, floats, holds_numbers, is_missing
from bitstore.tables.cells.numbers import parse_numbers
from bitstore.tables.names import name_key

_FEWEST_PAIRS, _FEWEST_REPEATS = 50, 8
"""With fewer rows, or fewer outside the largest class, a good predictor may make no mistake."""
_FEWEST_STEPS = 20
"""A column of fewer values may rise with the target by chance, as one that is nearly always 0 does."""
_MOST_CLASSES = 10_000
_WORD, _CAPITAL = re.compile(r"[^\W\d_]+"), re.compile(r"(?<=[a-z])(?=[A-Z])")
_TARGET_WORDS = {"class", "label", "target", "y"}
_PLAIN_WORDS = {"code", "enc", "encoded", "flag", "has", "id", "idx", "in", "is", "name", "num", "of"}


def may_be_classes(labels: pa.Array) -> bool:
    return len(distinct(labels)[0]) <= min(_MOST_CLASSES, max(100, len(labels) // 2))


def _words(name: str | None) -> set[str]:
    return set(_WORD.findall(_CAPITAL.sub(" ", name or "").casefold()))


def extends_name(name: str, target: str | None) -> bool:
    """Whether one name has all the words of the other and more, as log_price has of price."""
    ours, theirs = _words(name), _words(target)
    return bool(ours and theirs) and (ours < theirs or theirs < ours)


def is_named_after(name: str, target: str | None) -> bool:
    """Whether a name is that of a target, as class_id is, or has a telling word of this one's."""
    ours, theirs = _words(name), _words(target)
    telling = ours - _PLAIN_WORDS
    begins = len(target or "") > 3 and name_key(name).startswith(name_key(target))
    return (
        begins
        or bool(telling & theirs)
        or (bool(telling) and telling <= _TARGET_WORDS and name.lower() != "y")
    )


def decides_alone(name: str) -> str:
    return f"Column {quote(name)} alone decides the target. If it was made from the target, leave it out."


class Pairing:
    """Follows a column and the labels for as long as each value of either goes with one of the other."""

    def __init__(self) -> None:
        self.counts: Counter[tuple[str, str]] = Counter()

    def add(self, cells: pa.Array, labels: pa.Array) -> bool:
        """Take in some rows, and return whether that still holds."""
        head = [
            pair
            for pair in zip(cells[:16].to_pylist(), labels[:16].to_pylist(), strict=True)
            if _is_filled(pair)
        ]
        if not _is_one_to_one({(str(cell).lower(), str(label).lower()) for cell, label in head}):
            return False
        (texts, ours), (names, theirs) = (distinct(side) for side in (cells, labels))
        pairs, counts = np.unique(ours.astype(np.int64) * len(names) + theirs, return_counts=True)
        if len(pairs) > 8 * min(len(texts), len(names)):  # Spellings and empty cells add only a few.
            return False
        texts, names = (pc.utf8_lower(as_text(side)).to_pylist() for side in (texts, names))
        for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
            if _is_filled(both := (texts[pair // len(names)], names[pair % len(names)])):
                self.counts[both] += count
        return len(self.counts) <= _MOST_CLASSES and _is_one_to_one(self.counts)

    def is_proven(self, n_labels: int) -> bool:
        """A rare flag may well meet a rare class, and any two columns pair up while their values differ."""
        repeats = sorted(count - 1 for count in self.counts.values())
        enough = self.counts.total() >= max(_FEWEST_PAIRS, n_labels / 2, 2 * len(repeats))
        return enough and sum(repeats[:-1]) >= _FEWEST_REPEATS


def _is_filled(pair: tuple[Any, Any]) -> bool:
    return not any(cell is None or is_missing(str(cell).strip()) for cell in pair)


def _is_one_to_one(pairs: Collection[tuple[str, str]]) -> bool:
    return len({cell for cell, _ in pairs}) == len({label for _, label in pairs}) == len(pairs)


class Ranking:
    """Follows a column for as long as it rises or falls with the target, as its logarithm does."""

    def __init__(self) -> None:
        self.n_rows = self.n_steps = 0

    def add(self, cells: pa.Array, labels: pa.Array) -> bool:
        """Take in some rows, and return whether that still holds. Either side may have been rounded."""
        numbers, target = _numbers(cells), _numbers(labels)
        filled = np.isfinite(numbers) & np.isfinite(target)
        numbers, target = numbers[filled], target[filled]
        if not any(_is_sorted(side[np.lexsort((side, target))]) for side in (numbers, -numbers)):
            return False
        # In a series that only grows, earlier values and other running totals rise with the target too.
        values = np.unique(numbers)
        is_series = _is_sorted(target) or _is_sorted(-target) or np.isin(values, target).mean() > 0.5
        if not is_series:
            self.n_rows += len(target)
            self.n_steps = max(self.n_steps, min(len(values), len(np.unique(target))))
        return True

    def is_proven(self, n_labels: int) -> bool:
        return self.n_rows >= max(_FEWEST_PAIRS, n_labels / 2) and self.n_steps >= _FEWEST_STEPS


def _is_sorted(values: np.ndarray) -> bool:
    return bool((values[1:] >= values[:-1]).all())


Relation = Pairing | Ranking


def _numbers(cells: pa.Array) -> np.ndarray:
    if holds_numbers(cells):
        return floats(cells)
    point, comma = (parse_numbers(as_text(cells), mark) for mark in ".,")
    return point if np.isnan(point).sum() <= np.isnan(comma).sum() else comma
