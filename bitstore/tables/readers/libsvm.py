"""LIBSVM text: a label, then `index:value` for each cell that is not zero."""

import io
import re
import sys
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from bitstore.errors import TableError
from bitstore.messages import option, quote
from bitstore.schema import Schema
from bitstore.tables.cells.arrays import sparse
from bitstore.tables.limits import MAX_SPARSE_COLUMNS, check_width
from bitstore.tables.readers.files import CHUNK, open_lines
from bitstore.tables.source import Hints, RawBatch, Source, SourceLayout, numbered

_PARSER_BYTES = 80_000_000
"""What loading scikit-learn takes."""
_LABEL = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_PAIR = r"(?:qid|\d+):[-+.\w]+"
_ROW = re.compile(rf"\s*{_LABEL}(?:,{_LABEL})*+(?:\s+{_PAIR})*+\s*")
_ODD_ROW = re.compile(rf"\s*(?:[^\s:]+\s+)*+{_PAIR}(?:\s+{_PAIR})++\s*|\s+{_PAIR}\s*")
"""Pairs after no label, or after labels that are not one number. The reader refuses these."""
_SIZES = re.compile(r"\d+ \d+ \d+\s*")
"""The numbers of rows, columns and labels, with which multi-label benchmarks begin."""
_NO_TIME = re.compile(r"(?<!\S)(?![0-2]?\d:[0-5]\d(?!\S))\w+:")
_DECLARED_START = re.compile(r"# Column indices are (zero|one)-based")
"""scikit-learn writes this above the rows when it is given a comment."""


def _content(line: str) -> str:
    return line.partition("#")[0]


def is_libsvm(lines: list[str], cut: bool) -> bool:
    """`cut` says that the last of these lines may end in the middle of a pair."""
    if cut:
        lines = [*lines[:-1], lines[-1].rpartition(" ")[0]]
    rows = filter(str.strip, map(_content, lines))
    first = list(islice(rows, 2))
    if not all(any(form.fullmatch(row) for form in (_ROW, _ODD_ROW, _SIZES)) for row in first):
        return False
    if all(map(_SIZES.fullmatch, first)):
        return False
    return any(map(_NO_TIME.search, chain(first, islice(rows, 1000))))  # A column of 12:30 is no pair.


class Libsvm(Source):
    named = typed = portable = False
    sparse = True
    label = 0
    numeric = range(1, MAX_SPARSE_COLUMNS + 2)

    def __init__(self, path: Path, encoding: str | None, layout: SourceLayout | None) -> None:
        """With no layout, the columns are known only after `align`."""
        self.path, self.origin, self.encoding = path, path.name, encoding
        self.working_bytes = 32 * CHUNK + (0 if "sklearn" in sys.modules else _PARSER_BYTES)
        self.first: int | None = None
        """The index of the first column, 0 or 1, once it is known."""
        self.last, self.names = 0, []
        if layout:
            self.set_indices(layout.first_index or 0, layout.width)
        else:
            self._find_indices()

    def set_indices(self, first: int, width: int) -> None:
        self.first, self.last, self.names = first, first + width - 1, ["label", *numbered(width, first)]
        self.layout = SourceLayout("libsvm", self.encoding, width=width, first_index=first)

    def _find_indices(self) -> None:
        with open_lines(self.path, self.encoding) as lines:
            while text := lines.read():
                if declared := _DECLARED_START.search(text, endpos=1000):
                    self.first = int(declared[1] == "one")
                if re.search(r"\s0:", text := re.sub("#.*", "", text)):
                    self.first = 0
                # Indices rise along a line, which the parser checks.
                indices = (
                    line.rpartition(":")[0].rpartition(" ")[2] for line in text.replace("\t", " ").split("\n")
                )
                self.last = max([self.last, *(int(index[:18]) for index in indices if index.isdecimal())])
        check_width(self.last, self.origin, sparse=True)

    def batches(self, wanted: Sequence[int]) -> Iterator[RawBatch]:
        with open_lines(self.path, self.encoding) as lines:
            before = 0
            while text := lines.read():
                split = enumerate(map(_content, text.split("\n")), before + 1)
                if rows := {number: row for number, row in split if row.strip()}:
                    labels = pa.array([row.split(None, 1)[0] for row in rows.values()])
                    yield RawBatch(len(rows), {0: labels}, self._matrix(rows), offset=1, lines=list(rows))
                before = lines.count

    def _matrix(self, rows: dict[int, str]) -> Any:
        from sklearn.datasets import load_svmlight_file  # Takes a second to import.

        try:
            matrix, _ = load_svmlight_file(io.BytesIO("\n".join(rows.values()).encode()), zero_based=True)
        except (ValueError, OverflowError) as error:
            numbered_rows = list(rows.items())
            if len(rows) > 1:  # Halve until one line is left.
                self._matrix(dict(numbered_rows[: len(rows) // 2]))
                self._matrix(dict(numbered_rows[len(rows) // 2 :]))
            number, row = numbered_rows[0]
            if {",", ":"} & set(row.split()[0]) or _SIZES.fullmatch(row):
                raise TableError(
                    f"{self.origin} is multi-label LIBSVM: line {number:,} has several labels or none "
                    f"({quote(row)}). A target is one label for each row, so write a file for each label."
                ) from None
            raise TableError(
                f"Line {number:,} of {self.origin} is not LIBSVM ({quote(error)}): {quote(row)}. "
                "Write a label, then index:value pairs with rising indices."
            ) from None
        matrix = sparse().csr_array(matrix)
        matrix.resize((len(rows), self.last + 1))
        return matrix[:, 1:] if self.first else matrix


def align(files: list[Libsvm], hints: Hints) -> None:
    """Give all files the same columns. One file may show neither its width nor that it counts from 0."""
    like, zero_based = hints.like, hints.options.zero_based
    first = min((file.first for file in files if file.first is not None), default=None)
    last, origin = max(file.last for file in files), files[0].origin
    if zero_based is not None:
        if first == 0 and not zero_based:
            raise TableError(
                f"{origin} has an index 0, so it counts from 0. Leave out {option('zero_based', False)}."
            )
        first = int(not zero_based)
    if like:
        features = [name for name in like.layout or [c.name for c in like.columns] if name != like.target]
        if first is None or (zero_based is None and _came_from_libsvm(like)):
            first = _first_index(like, len(features), first, last, origin)
        if last >= first + len(features):
            files[0].notes = [
                f"Indices past {first + len(features) - 1:,} are ignored: the layer lacks them."
            ]
        last = first + len(features) - 1
    first = 1 if first is None else first
    for file in files:
        file.set_indices(first, last + 1 - first)


def check_matrix_width(source: Source, like: Schema | None) -> None:
    """If a sparse matrix is one column too wide, matching by position would take its first for the label."""
    if like and source.sparse and _came_from_libsvm(like) and len(source.names) == len(like.layout):
        raise TableError(
            f"The matrix has {len(source.names):,} columns, and the LIBSVM file of the training table had "
            f"{len(like.layout) - 1:,}: {like.layout[1]} to {like.layout[-1]}. Give just those."
        )


def _came_from_libsvm(like: Schema) -> bool:
    return like.headerless and like.layout[:1] == ("label",)


def _first_index(like: Schema, n_features: int, shown: int | None, last: int, origin: str) -> int:
    if _came_from_libsvm(like):
        trained = int("column0" not in like.layout[1:2])
        if shown not in (None, trained):
            raise TableError(
                f"{origin} counts its columns from {shown}, and the training file was read as counting from "
                f"{trained}. If they really differ, use {option('zero_based', not shown)}; "
                "otherwise build the store again with that option."
            )
        return trained
    if last in (0, n_features):  # The rows are empty, or the last index is only possible from 1.
        return 1
    raise TableError(
        f"{origin} does not show whether its indices count from 0, as scikit-learn writes them, or from 1, "
        f"as LIBSVM does. Say which with {option('zero_based', True)} or {option('zero_based', False)}."
    )
