"""What every source of rows offers: a layout, column names, and batches of cells that are not yet typed."""

import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import pairwise
from operator import length_hint
from typing import Any, Literal, Self, get_args

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.runtime import Plan
from bitstore.schema import FULL, Rules, Schema
from bitstore.tables.cells.arrays import as_cells, is_sparse
from bitstore.tables.options import ReadOptions

# A batch is sized by the table alone, so that no budget can change how a table is read.
BATCH_CELLS = 2**20
BATCH_BYTES = 2**24
"""Of text and lists. Only a batch of a few rows has much more."""
PIECE_CELLS = 2**23
PYTHON_CELLS = 2**17
"""Cells in a batch whose parser makes a Python object of each."""
_FEW_ROWS = 16

Format = Literal["object", "delimited", "workbook", "parquet", "json", "arff", "libsvm", "npy"]


def name_key(name: Any) -> str:
    """The form in which names are compared, so that letter case and spacing do not matter."""
    return " ".join(unicodedata.normalize("NFC", str(name)).split()).casefold()


def numbered(count: int, first: int = 1) -> list[str]:
    return [f"column{position}" for position in range(first, first + count)]


def batch_rows(n_columns: int, cells: int = BATCH_CELLS) -> int:
    return max(_FEW_ROWS, cells // max(n_columns, 16))


@dataclass(frozen=True)
class Hints:
    """What is known about a table before it is opened."""

    options: ReadOptions = field(default_factory=ReadOptions)
    target: str | None = None
    like: Schema | None = None
    """The schema of the training table or, among several files, the columns of the first."""
    plan: Plan | None = None
    """The job's budget, which a workbook must fit. None if it is known to, or the table is in memory."""
    every_row: bool = False
    """Whether each row needs a result, as in `predict` and `fit`, so that no guess may drop or refuse one."""
    rules: Rules = FULL

    def asks_for(self, name: str) -> bool:
        """Whether an option, the target or the training table names this column."""
        return name_key(name) in self._asked

    @cached_property
    def _asked(self) -> set[str]:
        options, like = self.options, self.like
        lists = (value for value in vars(options).values() if isinstance(value, tuple))
        names = [self.target, options.id, *(name for given in lists for name in given)]
        if like:
            names += [like.id, like.target, *(column.name for column in like.stored)]
        return {name_key(name) for name in names if name is not None}


@dataclass(frozen=True)
class SourceLayout:
    """Where a source holds its table. A reader that is given this guesses nothing."""

    format: Format = "object"
    encoding: str | None = None
    sheet: str | None = None
    separator: str | None = None
    quotes: bool | None = None
    """Whether quotes enclose cells. With None they do, except where they would enclose whole rows."""
    n_above: int = 0
    """Lines above the first row of data."""
    last_line: int | None = None
    """The last line that is parsed, if not the file's last."""
    header: tuple[str, ...] | None = None
    width: int = 0
    least_width: int = 0
    """The fewest cells that a row may have."""
    usual_width: int = 0
    skips_headers: bool = False
    """Whether later copies of the header are left out."""
    keeps_empty_rows: bool = False
    """Whether a line of nothing but separators is a row."""
    n_footer_rows: int | None = 0
    """Parsed rows at the end that are no data. A text file has None until it has been read once."""
    first_index: int | None = None
    """The index of a LIBSVM file's first column."""

    def to_json(self) -> dict[str, Any]:
        record = {f.name: value for f in fields(self) if (value := getattr(self, f.name)) != f.default}
        return record if self.header is None else record | {"header": list(self.header)}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "SourceLayout":
        """Raises TypeError or ValueError if the record is not that of a layout."""
        layout = cls(**record)
        if layout.header is not None:
            layout = replace(layout, header=tuple(map(str, layout.header)))
        ReadOptions(encoding=layout.encoding, separator=layout.separator)  # Checks these two.
        sizes = (layout.n_above, layout.width, layout.least_width, layout.usual_width)
        optional = (layout.last_line, layout.n_footer_rows, layout.first_index)
        counts = (*sizes, *(count for count in optional if count is not None))
        if layout.format not in get_args(Format) or not all(type(n) is int and n >= 0 for n in counts):
            raise ValueError("the fields do not fit together")
        return layout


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
        return as_cells(column.toarray().ravel() if is_sparse(column) else column)

    def rows(self, start: int, stop: int) -> "RawBatch":
        if start == 0 and stop >= self.n_rows:
            return self
        columns = {position: cells[start:stop] for position, cells in self.columns.items()}
        matrix, lines = (None if part is None else part[start:stop] for part in (self.matrix, self.lines))
        return RawBatch(stop - start, columns, matrix, self.offset, lines)

    def cut_by_bytes(self) -> list["RawBatch"]:
        """The same rows in batches of about `BATCH_BYTES` at most. No cell is copied."""
        if self.n_rows <= _FEW_ROWS:
            return [self]
        ends = np.cumsum(sum(map(_cell_bytes, self.columns.values())))
        if ends[-1] <= BATCH_BYTES:
            return [self]
        cuts = np.flatnonzero(np.diff(ends // BATCH_BYTES)) + 1
        return [self.rows(*span) for span in pairwise([0, *cuts.tolist(), self.n_rows])]


def _cell_bytes(cells: Any) -> np.ndarray | int:
    """Roughly the size of each cell of text or lists, once it is decoded. 0 for other types."""
    if isinstance(cells, pa.Array):
        return _arrow_bytes(cells)
    if isinstance(cells, pa.ChunkedArray):
        sizes = list(map(_arrow_bytes, cells.chunks))
        return np.concatenate(sizes) if sizes and isinstance(sizes[0], np.ndarray) else 0
    if cells.dtype.kind not in "OU":
        return 0
    if isinstance(cells, pd.arrays.ArrowExtensionArray):
        return _cell_bytes(cells.__arrow_array__())
    if isinstance(cells, pd.Categorical):
        if cells.categories.dtype == object:
            return _cell_bytes(np.asarray(cells))
        sizes_of_levels = _cell_bytes(cells.categories.array)
        return np.append(sizes_of_levels, 0)[cells.codes] if isinstance(sizes_of_levels, np.ndarray) else 0
    if isinstance(cells, np.ndarray | pd.arrays.NumpyExtensionArray):
        objects = np.asarray(cells)
        # Measuring objects is slow, and enough long ones to matter show in a sample.
        if 7 * sum(map(length_hint, objects[::7])) > BATCH_BYTES // 8:
            return np.fromiter(map(length_hint, objects), np.int64, len(objects))
    return 0


def _arrow_bytes(cells: pa.Array) -> np.ndarray | int:
    if isinstance(cells, pa.StringArray | pa.LargeStringArray | pa.BinaryArray | pa.LargeBinaryArray):
        return pc.binary_length(cells).fill_null(0).to_numpy().astype(np.int64)
    if isinstance(cells, pa.StringViewArray | pa.BinaryViewArray):  # Each view starts with its length.
        views = np.frombuffer(cells.buffers()[1] or b"", np.uint32, 4 * len(cells), 16 * cells.offset)
        return views[::4].astype(np.int64)
    if isinstance(cells, pa.ListArray | pa.LargeListArray) and not isinstance(cells, pa.MapArray):
        return 8 * pc.list_value_length(cells).fill_null(0).to_numpy().astype(np.int64)
    if isinstance(cells, pa.DictionaryArray) and np.ndim(sizes := _arrow_bytes(cells.dictionary)):
        return np.append(sizes, 0)[cells.indices.fill_null(0).to_numpy()]
    return sum(map(_arrow_bytes, cells.flatten())) if isinstance(cells, pa.StructArray) else 0


class Source:
    """One file, or one table in memory. A reader sets the attributes that apply and gives `batches`."""

    layout = SourceLayout()
    names: list[str]
    origin = "the table"
    """The file's name, for messages."""
    named = True
    """Whether `names` are the user's, or only stand for positions."""
    blank: Collection[int] = ()
    """Positions of columns that may be no more than padding: with no name, or trailing and empty so far."""
    numeric: Collection[int] = ()
    """Positions of columns whose type says that they hold only numbers."""
    nullable: Collection[int] = ()
    """Positions of columns that pandas would read with NA for a missing value."""
    typed = True
    """Whether a cell of text was meant as text, as it is in a frame but not in a CSV file."""
    partition_keys: Collection[str] = ()
    """Columns that come from the names of folders, and so are text whatever they mean."""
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
    n_cut = 0
    """Rows left out at the end of a typed table. Labels that are given apart still have them."""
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

    def all_batches(self, wanted: Sequence[int]) -> Iterator[RawBatch]:
        return (batch for piece in self.pieces() for batch in piece.batches(wanted))

    def copy_with(self, **attributes: Any) -> Self:
        other = copy(self)
        vars(other).update(attributes)
        return other

    def skipped(self) -> list[str]:
        """Remarks on the rows that the latest pass left out."""
        return [f"Skipped {self.n_empty_rows:,} empty row(s) of {self.origin}."] if self.n_empty_rows else []

    def set_layout(self, layout: SourceLayout) -> None:
        """Take the columns of a text file or sheet from its layout."""
        self.layout = layout
        if layout.header is None:
            self.names, self.named = numbered(layout.width), False
            self.blank = range(layout.least_width, layout.width)
        else:
            self.set_names(layout.header)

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
