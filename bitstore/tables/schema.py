"""What a table is once it has been read: its columns, its target and blocks of typed cells."""

from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import numpy as np
import scipy.sparse

from bitstore.errors import TableError

MISSING = -1
"""The code of an empty category or label."""
UNSEEN = -2
"""The code of a category that the schema does not list."""

BOOLEAN_LEVELS = ("false", "true")
DECIMAL_MARKS = (".", ",")
DATE_ORDERS = ("day first", "month first", "time of day")

Kind = Literal["number", "date", "category", "boolean"]
Task = Literal["classification", "regression"]


@dataclass(frozen=True)
class Column:
    """Numbers and dates are read as float64; categories and booleans as indices into `levels`."""

    name: str
    kind: Kind
    levels: tuple[str, ...] = ()

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("number", "date")


@dataclass(frozen=True)
class Schema:
    """The columns that feed a layer, and all that is needed to read new rows the same way.

    Only `columns` decides what the cells mean, so only it counts in comparisons. The other fields
    record how the training table was spelled.
    """

    columns: tuple[Column, ...]
    layout: tuple[str, ...] = field(default=(), compare=False)
    """Every column of the training table in order, for matching by position."""
    target: str | None = field(default=None, compare=False)
    """Which column of `layout` was the target."""
    headerless: bool = field(default=False, compare=False)
    styles: dict[str, str] = field(default_factory=dict, compare=False)
    """The decimal mark or date order of a column, for new cells that could be read either way."""
    lenient: tuple[str, ...] = field(default=(), compare=False)
    """Numeric columns in which a word counts as missing."""
    id: str | None = field(default=None, compare=False)
    """The column that is carried to the outputs, from any table that has it."""

    def to_json(self) -> dict[str, Any]:
        columns = [{"name": c.name, "kind": c.kind, "levels": list(c.levels)} for c in self.columns]
        lists = {"columns": columns, "layout": list(self.layout), "lenient": list(self.lenient)}
        return vars(self) | lists | {"styles": dict(self.styles)}

    @classmethod
    def from_json(cls, record: Any) -> "Schema":
        """The schema in a record that came from a file, and so may hold anything."""
        try:
            columns = tuple(Column(c["name"], c["kind"], _texts(c["levels"])) for c in record["columns"])
            layout, lenient = _texts(record["layout"]), _texts(record["lenient"])
            plain = {name: record[name] for name in ("target", "headerless", "styles", "id")}
            schema = cls(columns, layout, lenient=lenient, **plain)
            sound = schema._is_sound()
        except (KeyError, TypeError, AttributeError):
            sound = False
        if not sound:
            raise TableError("The record of the table's columns is damaged.")
        return schema

    def _is_sound(self) -> bool:
        names = _texts([column.name for column in self.columns])
        return (
            bool(names)
            and all(column.kind in get_args(Kind) for column in self.columns)
            and not any(column.levels for column in self.columns if column.is_numeric)
            and all(column.levels == BOOLEAN_LEVELS for column in self.columns if column.kind == "boolean")
            and set(names) <= set(self.layout or names)
            and {self.target, self.id} <= {None, *self.layout}
            and isinstance(self.headerless, bool)
            and set(self.styles.values()) <= {*DECIMAL_MARKS, *DATE_ORDERS}
        )


def _texts(values: Any) -> tuple[str, ...]:
    if not isinstance(values, list) or set(map(type, values)) - {str} or len(set(values)) < len(values):
        raise TypeError("expected a list of distinct texts")
    return tuple(values)


@dataclass(frozen=True)
class Target:
    """The column to predict. `labels` are the user's own values, sorted; empty for regression."""

    name: str
    task: Task
    labels: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Block:
    """Consecutive rows of a table, from row `start` on."""

    start: int
    numbers: np.ndarray | scipy.sparse.csr_array
    """float64 (rows, numeric columns in schema order); NaN is missing, and nothing is infinite."""
    codes: np.ndarray
    """int32 (rows, other columns in schema order): an index into the levels, MISSING or UNSEEN."""
    target: np.ndarray | None = None
    """int32 indices into the labels or MISSING; for regression float64, with NaN for missing."""
    ids: np.ndarray | None = None
    """The text of the `--id` column."""

    def __len__(self) -> int:
        return len(self.codes)

    def rows(self, first: int, stop: int) -> "Block":
        """The rows from `first` to `stop`, counted inside this block."""
        target, ids = (None if values is None else values[first:stop] for values in (self.target, self.ids))
        return Block(self.start + first, self.numbers[first:stop], self.codes[first:stop], target, ids)

    @staticmethod
    def join(blocks: "list[Block]") -> "Block":
        if len(blocks) == 1:
            return blocks[0]
        fields = zip(*((b.numbers, b.codes, b.target, b.ids) for b in blocks), strict=True)
        return Block(blocks[0].start, *map(_stack, fields))


def _stack(pieces: tuple[Any, ...]) -> Any:
    if any(map(scipy.sparse.issparse, pieces)):
        return scipy.sparse.vstack([scipy.sparse.csr_array(piece) for piece in pieces], format="csr")
    return None if pieces[0] is None else np.concatenate(pieces)
