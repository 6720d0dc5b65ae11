"""Columns that repeat the target, as a join leaves them behind. They would give the labels away."""

import math
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.tables.cells.arrays import TRUTH, as_text, floats
from bitstore.tables.cells.levels import canonical
from bitstore.tables.cells.numbers import number_in, parse_numbers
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
        self.n_labels = 0

    def add(self, cells_of: Callable[[str], pa.Array | None], rows: slice) -> None:
        if not self.matches:
            return
        labels = cells_of(self.target) if self.labels is None else self.labels[rows]
        if labels is None or pa.types.is_nested(labels.type):
            return
        self.n_labels += len(labels) - labels.null_count
        first_labels = _first(labels)
        for name in list(self.matches):
            cells = cells_of(name)
            if (
                cells is None
                or pa.types.is_nested(cells.type)
                or len(cells) != len(labels)
                or _differ(_first(cells), first_labels)
                or (equal := _equal(cells, labels, self._is_named_alike(name))).false_count
            ):
                del self.matches[name]
            else:
                self.matches[name] += equal.true_count

    def _is_named_alike(self, name: str) -> bool:
        return name_key(name).startswith(name_key(self.target))

    def found(self) -> list[str]:
        return [
            name
            for name, count in self.matches.items()
            if 2 * count > self.n_labels and (count >= FEWEST_ROWS or self._is_named_alike(name))
        ]


def _first(cells: pa.Array) -> list[str | float]:
    """A quick look, which rules out nearly every column."""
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
