"""Columns that repeat the target, as it is or in other terms. They would give the labels away."""

import math
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.tables.cells.arrays import TRUTH, as_text, floats
from bitstore.tables.cells.levels import canonical
from bitstore.tables.cells.numbers import number_in, parse_numbers
from bitstore.tables.inference.recodings import Pairing, Ranking, extends_name, is_named_after, may_be_classes
from bitstore.tables.names import name_key

FEWEST_ROWS = 30
"""In a smaller table a column may equal the target by chance, so its name must say so too."""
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
        self.rescalings = {name: Ranking() for name in self.matches if extends_name(name, target)}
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
        if self.recodings and not may_be_classes(labels):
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
        named = (name for name in self.deciding(has_classes) if is_named_after(name, self.target))
        return dict.fromkeys(named, "the target in other terms") | {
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
