"""Columns that repeat the target, as a join leaves them behind. They would give the labels away."""

from collections.abc import Callable, Iterable

import pyarrow as pa
import pyarrow.compute as pc

from bitstore.tables.cells.arrays import as_text
from bitstore.tables.cells.levels import canonical
from bitstore.tables.cells.numbers import WHOLE_WITH_POINT
from bitstore.tables.names import name_key

FEWEST_ROWS = 30
"""In a smaller table a column may equal the target by chance, so its name must say so too."""


class Copies:
    def __init__(self, target: str, names: Iterable[str]) -> None:
        self.target = target
        self.matches = dict.fromkeys(names, 0)
        """For each column that has not differed yet, the rows in which it equals the target."""
        self.n_labels = 0

    def add(self, cells_of: Callable[[str], pa.Array | None]) -> None:
        if not self.matches or (labels := cells_of(self.target)) is None:
            return
        self.n_labels += len(labels) - labels.null_count
        first_labels = _first(labels)
        for name in list(self.matches):
            cells = cells_of(name)
            if (
                cells is None
                or pa.types.is_nested(cells.type)
                or _differ(_first(cells), first_labels)
                or (equal := pc.equal(_spelled(cells), _spelled(labels))).false_count
            ):
                del self.matches[name]
            else:
                self.matches[name] += equal.true_count

    def found(self) -> list[str]:
        return [
            name
            for name, count in self.matches.items()
            if 2 * count > self.n_labels
            and (count >= FEWEST_ROWS or name_key(name).startswith(name_key(self.target)))
        ]


def _first(cells: pa.Array) -> list[str]:
    """A quick look, which rules out nearly every column."""
    return ["" if cell is None else canonical(str(cell).strip().lower()) for cell in cells[:8].to_pylist()]


def _differ(cells: list[str], labels: list[str]) -> bool:
    return any(cell and label and cell != label for cell, label in zip(cells, labels, strict=True))


def _spelled(cells: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(pc.utf8_lower(as_text(cells)), WHOLE_WITH_POINT.pattern, r"\1")
