"""What a table is once it has been read: its columns, its target and blocks of typed cells."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
import scipy.sparse

MISSING = -1
"""The code of an empty category or label."""
UNSEEN = -2
"""The code of a category that the schema does not list."""

Task = Literal["classification", "regression"]


@dataclass(frozen=True)
class Column:
    """Numbers and dates are read as float64; categories and booleans as indices into `levels`."""

    name: str
    kind: Literal["number", "date", "category", "boolean"]
    levels: tuple[str, ...] = ()

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("number", "date")


@dataclass(frozen=True)
class Schema:
    """The columns that feed a layer, and all that is needed to read new rows the same way."""

    columns: tuple[Column, ...]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Schema":
        return cls(tuple(Column(c["name"], c["kind"], tuple(c["levels"])) for c in record["columns"]))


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
