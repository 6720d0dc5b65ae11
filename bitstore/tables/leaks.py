"""The one check for columns that give the target away: copies of it, and recodings under a like name.

`build` runs it on a table's cells, and a learner on the cells behind its bits.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.messages import quote
from bitstore.tables.cells.arrays import (
    TRUTH,
    as_text,
    distinct,
    flags,
    floats,
    holds_numbers,
    is_missing,
    is_na,
)
from bitstore.tables.cells.levels import canonical
from bitstore.tables.cells.numbers import number_in, parse_numbers
from bitstore.tables.source import name_key

_FEWEST_MATCHES = 30
"""In fewer rows a column may equal the target by chance, so its name must say so too."""
_FEWEST_PAIRS, _FEWEST_REPEATS = 50, 8
"""With fewer rows, or fewer outside the largest class, a good predictor may make no mistake."""
_FEWEST_STEPS = 20
"""A column of fewer values may rise with the target by chance, as one that is nearly always 0 does."""
_MOST_CLASSES = 10_000
_ROUNDING = 2e-7
"""How far a copy may be from its number after passing through float32."""


class LeakCheck:
    """Follows columns through batches of rows, and forgets each as soon as it cannot be a leak."""

    def __init__(self, target: str | None, names: Iterable[str], recodings: bool = True) -> None:
        self.target, self.n_labels = target, 0
        self._copies = {name: _Equality() for name in names}
        related = list(self._copies) if recodings else []
        self._pairings = {name: _Pairing() for name in related}
        self._rankings = {name: _Ranking() for name in related if _extends_name(name, target)}

    @property
    def suspects(self) -> list[str]:
        return list(dict.fromkeys([*self._copies, *self._pairings, *self._rankings]))

    def add(self, cells_of: Callable[[str], pa.Array | None], labels: pa.Array | None) -> None:
        if labels is None or pa.types.is_nested(labels.type) or not (suspects := self.suspects):
            return
        self.n_labels += len(labels) - labels.null_count
        if self._pairings and len(distinct(labels)[0]) > min(_MOST_CLASSES, max(100, len(labels) // 2)):
            self._pairings = {}
        head = _head(labels)
        for name in suspects:
            cells = cells_of(name)
            if cells is None or pa.types.is_nested(cells.type) or len(cells) != len(labels):
                self._clear([name])
                continue
            if name in self._copies and _differ(_head(cells), head):
                del self._copies[name]
            for related in (self._copies, self._pairings, self._rankings):
                if name in related and not related[name].add(cells, labels):
                    del related[name]

    def screen(self, names: Sequence[str], numbers: np.ndarray, y: np.ndarray) -> None:
        """Clear most columns of a wide matrix at once. `y` holds the codes of classes, or floats."""
        if y.dtype.kind == "f":
            unrelated = ~np.isclose(numbers, y[:, None], rtol=_ROUNDING, atol=0) & ~np.isnan(numbers)
            self._pairings = {}
        else:
            _, firsts, places = np.unique(y, return_index=True, return_inverse=True)
            unrelated = (numbers < numbers[firsts[places]]) | (numbers > numbers[firsts[places]])
        self._clear(name for name in compress(names, unrelated.any(axis=0)) if name not in self._rankings)

    def _clear(self, names: Iterable[str]) -> None:
        for name in names:
            for related in (self._copies, self._pairings, self._rankings):
                related.pop(name, None)

    def equal(self) -> list[str]:
        """The columns that equal the target in all the rows so far, however few those are."""
        return [name for name, copy in self._copies.items() if copy.n_rows == self.n_labels]

    def found(self, has_classes: bool, is_sample: bool = False) -> dict[str, str]:
        """The columns that give the target away, each with what it is."""
        named = (name for name in self.deciding(has_classes) if _is_named_after(name, self.target))
        copies = (name for name in self._copies if self._is_copy(name, is_sample))
        return dict.fromkeys(named, "the target in other terms") | dict.fromkeys(
            copies, "a copy of the target"
        )

    def deciding(self, has_classes: bool) -> list[str]:
        """The columns from which the target follows. Only a name tells a recoded copy from a true cause."""
        related = self._pairings if has_classes else self._rankings
        return [name for name, relation in related.items() if relation.is_proven(self.n_labels)]

    def _is_copy(self, name: str, is_sample: bool) -> bool:
        copy = self._copies[name]
        if copy.n_unusual >= _FEWEST_MATCHES:
            return True
        # A sample proves nothing if nearly all of it has one value, as a rare class and a rare flag do.
        is_named = self.target is not None and name_key(name).startswith(name_key(self.target))
        return (
            not is_sample and 2 * copy.n_rows > self.n_labels and (copy.n_rows >= _FEWEST_MATCHES or is_named)
        )


def decides_alone(name: str) -> str:
    return f"Column {quote(name)} alone decides the target. If it was made from the target, leave it out."


# Names

_WORD, _CAPITAL = re.compile(r"log\d+p?|[^\W\d_]+|\d+"), re.compile(r"(?<=[a-z])(?=[A-Z])")
_TARGET_WORDS = {"class", "label", "target", "y"}
_PLAIN_WORDS = {
    "code",
    "desc",
    "enc",
    "encoded",
    "flag",
    "has",
    "id",
    "idx",
    "in",
    "is",
    "name",
    "num",
    "of",
    "text",
}
_EARLIER_WORDS = {
    "ago",
    "baseline",
    "before",
    "initial",
    "lag",
    "last",
    "old",
    "past",
    "pre",
    "prev",
    "previous",
    "prior",
}


def _words(name: str | None) -> set[str]:
    return set(_WORD.findall(_CAPITAL.sub(" ", name or "").casefold()))


def _is_other_measurement(ours: set[str], theirs: set[str]) -> bool:
    """Whether two names differ in a number or a time, as pop66 and pop71, or price and last_price, do."""
    return any(word.isdigit() or word in _EARLIER_WORDS for word in ours ^ theirs)


def _extends_name(name: str, target: str | None) -> bool:
    """Whether one name has all the words of the other and more, as log_price has of price."""
    ours, theirs = _words(name), _words(target)
    return (
        bool(ours and theirs) and (ours < theirs or theirs < ours) and not _is_other_measurement(ours, theirs)
    )


def _is_named_after(name: str, target: str | None) -> bool:
    """Whether a name is that of any target, as class_id is, or adds to or takes from this one's."""
    ours, theirs = _words(name) - _PLAIN_WORDS, _words(target) - _PLAIN_WORDS
    # A Series keeps its name through arithmetic, so the very same name is no sign of a copy.
    if not ours or name == target or _is_other_measurement(ours, theirs):
        return False
    begins = len(target or "") > 3 and name_key(name).startswith(name_key(target))
    shares = bool(theirs) and (ours <= theirs or theirs <= ours)
    return begins or shares or (ours <= _TARGET_WORDS and name.lower() != "y")


# Relations between a column and the target


class _Equality:
    """Follows a column for as long as it equals the target wherever both are filled."""

    def __init__(self) -> None:
        self.n_rows = 0
        self._values: Counter[str] = Counter()

    @property
    def n_unusual(self) -> int:
        """At least this many of the equal rows have another value than the commonest."""
        return self._values.total() - max(self._values.values(), default=0)

    def add(self, cells: pa.Array, labels: pa.Array) -> bool:
        """Take in some rows, and return whether that still holds."""
        texts = [pc.utf8_lower(as_text(side)) for side in (cells, labels)]
        ours, theirs = (_numbers_or_truths(text) for text in texts)
        # Whole numbers are rounded only by float32, and two columns of times in seconds may well lie close.
        close = np.isclose(ours, theirs, rtol=_ROUNDING, atol=0) & (theirs != np.floor(theirs))
        with np.errstate(over="ignore"):
            close |= (ours == theirs) | (np.float32(ours) == theirs) | (ours == np.float32(theirs))
        same = close | flags(pc.equal(*texts))
        empty = [flags(pc.or_(text.is_null(), is_na(text))) for text in texts]
        if not (same | empty[0] | empty[1]).all():
            return False
        self.n_rows += int(same.sum())
        if self.n_unusual < _FEWEST_MATCHES:
            self._values.update(texts[1].filter(same).to_pylist())
        return True


def _numbers_or_truths(text: pa.Array) -> np.ndarray:
    truths = pa.array(TRUTH.values()).take(pc.index_in(text, pa.array(TRUTH)))
    return np.fmax(_numbers(text), floats(truths))


def _head(cells: pa.Array) -> list[str | float]:
    """The first eight cells in a comparable form. Comparing these rules out nearly every column."""
    return ["" if cell is None else _meaning(str(cell).strip().lower()) for cell in cells[:8].to_pylist()]


def _meaning(text: str) -> str | float:
    number = TRUTH.get(text, number_in(text))
    return float(number) if number is not None else "" if is_missing(text) else canonical(text)


def _differ(cells: list[str | float], labels: list[str | float]) -> bool:
    return any("" not in pair and not _close(*pair) for pair in zip(cells, labels, strict=True))


def _close(cell: str | float, label: str | float) -> bool:
    if isinstance(cell, str) or isinstance(label, str):
        return cell == label
    return math.isclose(cell, label, rel_tol=_ROUNDING)


class _Pairing:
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


class _Ranking:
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


def _numbers(cells: pa.Array) -> np.ndarray:
    if holds_numbers(cells):
        return floats(cells)
    point, comma = (parse_numbers(as_text(cells), mark) for mark in ".,")
    return point if np.isnan(point).sum() <= np.isnan(comma).sum() else comma
