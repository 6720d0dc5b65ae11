"""What every source of rows offers: column names, and batches of cells that are not yet typed."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from bitstore.tables.cells import as_cells
from bitstore.tables.names import numbered

# A batch is sized by the table's shape alone, so that no budget can change how a table is read.
BATCH_CELLS = 2**20
PIECE_CELLS = 2**23
PYTHON_CELLS = 2**17
"""Cells in a batch whose parser makes a Python object of each."""


def batch_rows(n_columns: int, cells: int = BATCH_CELLS) -> int:
    return max(16, cells // max(n_columns, 16))


@dataclass(frozen=True)
class Heading:
    """What the first rows of a text file or sheet say about its columns."""

    n_rows: int
    """How many rows come before the data."""
    names: list[str] | None
    """None if the table has no header."""
    width: int
    least: int
    """How many cells a row must have."""
    notes: list[str]


@dataclass
class RawBatch:
    """Consecutive rows as the source holds them, before their columns are typed."""

    n_rows: int
    columns: Mapping[int, Any] = field(default_factory=dict)
    """Anything that `as_cells` takes, by position."""
    matrix: Any = None
    """A dense or CSR matrix of numbers, which holds the columns from position `offset` on."""
    offset: int = 0
    lines: Sequence[int] | np.ndarray | None = None
    """The line of the file on which each row starts."""

    def in_matrix(self, position: int) -> bool:
        return self.matrix is not None and position >= self.offset

    def cells(self, position: int) -> pa.Array:
        if not self.in_matrix(position):
            return as_cells(self.columns[position])
        column = self.matrix[:, position - self.offset]
        return as_cells(column.toarray().ravel() if scipy.sparse.issparse(column) else column)

    def head(self, n_rows: int) -> "RawBatch":
        columns = {position: cells[:n_rows] for position, cells in self.columns.items()}
        matrix, lines = (None if part is None else part[:n_rows] for part in (self.matrix, self.lines))
        return RawBatch(n_rows, columns, matrix, self.offset, lines)


class Source:
    """One file, or one table in memory. A reader sets the attributes that apply and gives `batches`."""

    names: list[str]
    origin = "the table"
    """The file's name, for messages."""
    named = True
    """Whether `names` are the user's, or only stand for positions."""
    blank: Collection[int] = ()
    """Positions of columns that may be no more than padding: with no name, or trailing and empty so far."""
    numeric: Collection[int] = ()
    """Positions of columns whose type says that they hold only numbers."""
    typed = True
    """Whether a cell of text was meant as text, as it is in a frame but not in a CSV file."""
    separator: str | None = None
    label: int | None = None
    """The position of the target, in a format that fixes it."""
    notes: Sequence[str] = ()
    n_rows: int | None = None
    """Where it is known without reading the rows."""
    in_memory = False
    sparse = False
    spooled = False
    """Whether parsing is slow enough to be done only once."""
    portable = True
    """Whether the pieces can be read on their own, by other processes."""
    n_empty_rows = 0
    """Skipped in the latest pass."""
    working_bytes = 48 * BATCH_CELLS
    """What reading holds at most, however small the blocks."""

    def batches(self, wanted: Sequence[int]) -> Iterator[RawBatch]:
        """The rows in order, with at least the columns at the wanted positions."""
        raise NotImplementedError

    def from_line(self, line: int) -> "Source | None":
        """The rows from this line on, if those above it can be passed over without parsing."""
        return None

    def pieces(self) -> "Sequence[Source]":
        """Runs of rows that can be read independently of one another."""
        return [self]

    def skipped(self) -> list[str]:
        """Remarks on the rows that the latest pass left out."""
        return [f"Skipped {self.n_empty_rows:,} empty row(s) of {self.origin}."] if self.n_empty_rows else []

    def set_heading(self, heading: Heading) -> None:
        self.notes = heading.notes
        if heading.names is None:
            self.names, self.named = numbered(heading.width), False
            self.blank = range(heading.least, heading.width)
        else:
            self.set_names(heading.names)

    def set_names(self, given: Sequence[Any]) -> None:
        """Blank names stand for their position, and repeated ones are numbered."""
        names = [str(name).strip() for name in given]
        self.blank = {position for position, name in enumerate(names) if not name}
        self.names, taken, repeats = [], set(names), dict[str, int]()
        for position, name in enumerate(names):
            if not name or name in repeats:
                base = name = name or f"column{position + 1}"
                while name in taken:
                    repeats[base] = repeats.get(base, 1) + 1
                    name = f"{base} ({repeats[base]})"
                taken.add(name)
            repeats.setdefault(name, 1)
            self.names.append(name)
