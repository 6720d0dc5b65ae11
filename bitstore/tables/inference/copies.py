"""Columns that repeat the target, as it is or in other terms. They would give the labels away."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.tables.cells.arrays import TRUTH, as_text, distinct, floats, holds_numbers, is_missing, quote
from bitstore.tables.cells.levels import canonical
from bitstore.tables.cells.numbers import number_in, parse_numbers
from bitstore.tables.names import name_key

FEWEST_ROWS = 30
"""In a smaller table a column may equal the target by chance, so its name must say so too."""
_FEWEST_PAIRS, _FEWEST_REPEATS = 50, 8
"""With fewer rows, or fewer outside the largest class, a good predictor may make no mistake."""
_MOST_CLASSES = 10_000
_WORD, _CAPITAL = re.compile(r"[^\W_]+"), re.compile(r"(?<=[a-z])(?=[A-Z])")
_TARGET_WORDS = {"class", "label", "target", "y"}
_PLAIN_WORDS = {
    "code",
    "enc",
    "encoded",
    "flag",
    "has",
    "id",
    "idx",
    "in",
    "index",
    "is",
    "name",
    "num",
    "of",
    "value",
}
_ROUNDING = 2e-7
"""How far a copy may be from its number after passing through float32."""


class Copies:
    def __init__(self, target: str, names: Iterable[str], labels: pa.Array | None = None) -> None:
        self.target = target
        self.labels = labels
        """The target's cells, if they were given apart from the table."""
        self.matches = dict.fromkeys(names, 0)
        """For each column that has not differed yet, the rows in which it equals the target."""
        self.recodings = {name: Pairing() for name in self.matches}
        """For each column that has followed the target one to one so far, the values that go together."""
        self.rescalings = {name: Ranking() for name in self.matches if is_named_after(name, target)}
        """Likewise for those that are named after the target, and have risen or fallen with it."""
        self.n_labels = 0

    def add(self, cells_of: Callable[[str], pa.Array | None], rows: slice) -> None:
        if not (self.matches or self.recodings or self.rescalings):
            return
        labels = cells_of(self.target) if self.labels is None else self.labels[rows]
        if labels is None or pa.types.is_nested(labels.type):
            return
        self.n_labels += len(labels) - labels.null_count
        first_labels = _first(labels)
        if self.recodings and len(distinct(labels)[0]) > min(_MOST_CLASSES, max(100, len(labels) // 2)):
            self.recodings = {}
        for name in self.matches | self.recodings | self.rescalings:
            cells = cells_of(name)
            if cells is None or pa.types.is_nested(cells.type) or len(cells) != len(labels):
                for suspects in (self.matches, self.recodings, self.rescalings):
                    suspects.pop(name, None)
                continue
            if name in self.matches:
                as_flag = self._begins_alike(name)
                if (
                    _differ(_first(cells), first_labels)
                    or (same := _equal(cells, labels, as_flag)).false_count
                ):
                    del self.matches[name]
                else:
                    self.matches[name] += same.true_count
            for related in (self.recodings, self.rescalings):
                if name in related and not related[name].add(cells, labels):
                    del related[name]

    def found(self, has_classes: bool) -> dict[str, str]:
        """The columns that give the target away, each with what it is."""
        found = dict.fromkeys(self.deciding(has_classes), "the target in other terms")
        return {name: found[name] for name in found if is_named_after(name, self.target)} | {
            name: "a copy of the target"
            for name, count in self.matches.items()
            if 2 * count > self.n_labels and (count >= FEWEST_ROWS or self._begins_alike(name))
        }

    def deciding(self, has_classes: bool) -> list[str]:
        """The columns from which the target follows. Only a name tells a recoded copy from a true cause."""
        related = self.recodings if has_classes else self.rescalings
        return [name for name, relation in related.items() if relation.is_proven(self.n_labels)]

    def _begins_alike(self, name: str) -> bool:
        return name_key(name).startswith(name_key(self.target))


def is_named_after(name: str, target: str | None) -> bool:
    """Whether a name is that of a target, as class_id is, or has a telling word of this one's."""
    ours, theirs = (set(_WORD.findall(_CAPITAL.sub(" ", each).casefold())) for each in (name, target or ""))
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
        self.n_rows += int(filled.sum())
        for ours in (numbers[filled], -numbers[filled]):
            order = np.lexsort((ours, theirs := target[filled]))
            if (ours[order][1:] >= ours[order][:-1]).all():
                self.n_steps = max(self.n_steps, min(len(np.unique(ours)), len(np.unique(theirs))))
                return True
        return False

    def is_proven(self, n_labels: int) -> bool:
        return self.n_rows >= max(FEWEST_ROWS, n_labels / 2) and self.n_steps > 1


Relation = Pairing | Ranking


def _numbers(cells: pa.Array) -> np.ndarray:
    if holds_numbers(cells):
        return floats(cells)
    point, comma = (parse_numbers(as_text(cells), mark) for mark in ".,")
    return point if np.isnan(point).sum() <= np.isnan(comma).sum() else comma


def _first(cells: pa.Array) -> list[str | float]:
    """The first eight cells in a comparable form. Comparing these rules out nearly every column."""
    return ["" if cell is None else _meaning(str(cell).strip().lower()) for cell in cells[:8].to_pylist()]


def _meaning(text: str) -> str | float:
    number = TRUTH.get(text, number_in(text))
    return canonical(text) if number is None else float(number)


def _differ(cells: list[str | float], labels: list[str | float]) -> bool:
    return any("" not in pair and not _close(*pair) for pair in zip(cells, labels, strict=True))


def _close(cell: str | float, label: str | float) -> bool:
    if isinstance(cell, str) or isinstance(label, str):
        return cell == label
    return math.isclose(cell, label, rel_tol=_ROUNDING)


def _equal(cells: pa.Array, labels: pa.Array, as_flag: bool) -> pa.Array:
    """For each row whether both say the same, or null if one is empty. `as_flag` takes 1 for yes."""
    texts = [pc.utf8_lower(as_text(side)) for side in (cells, labels)]
    numbers = [parse_numbers(text, ".") for text in texts]
    if as_flag:
        truths = (pa.array(TRUTH.values()).take(pc.index_in(text, pa.array(TRUTH))) for text in texts)
        numbers = list(map(np.fmax, numbers, map(floats, truths)))
    # Whole numbers are never rounded, and two columns of times in seconds may well lie this close.
    rounded = np.isclose(numbers[0], numbers[1], rtol=_ROUNDING, atol=0) & (
        numbers[1] != np.floor(numbers[1])
    )
    return pc.or_(pc.equal(*texts), pa.array((numbers[0] == numbers[1]) | rounded))
