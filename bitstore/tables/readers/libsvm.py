"""LIBSVM text: a label, then `index:value` for each cell that is not zero."""

import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import scipy.sparse

from bitstore.errors import TableError
from bitstore.tables.cells import quote
from bitstore.tables.limits import MAX_SPARSE_COLUMNS, check_width
from bitstore.tables.readers.base import Batch, Source, numbered
from bitstore.tables.readers.streams import CHUNK, open_lines
from bitstore.tables.schema import Schema

_ROW = re.compile(r"\s*[-+]?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?(?:\s+(?:qid|\d+):[-+.\w]+)*\s*")


def _content(line: str) -> str:
    return line.partition("#")[0]


def is_libsvm(lines: list[str]) -> bool:
    rows = [row for row in map(_content, lines) if row.strip()]
    return any(":" in row for row in rows) and all(map(_ROW.fullmatch, rows[:2]))


class Libsvm(Source):
    named = typed = portable = False
    sparse = True
    label = 0
    numeric = range(1, MAX_SPARSE_COLUMNS + 2)
    working_bytes = 32 * CHUNK

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path, self.origin, self.encoding = path, path.name, encoding
        self.first, self.last, self.names = 1, 0, []
        with open_lines(path, encoding) as lines:
            while text := lines.read():
                if re.search(r"\s0:", text := re.sub("#.*", "", text)):
                    self.first = 0
                # Indices rise along a line, which the parser checks.
                indices = (
                    line.rpartition(":")[0].rpartition(" ")[2] for line in text.replace("\t", " ").split("\n")
                )
                self.last = max([self.last, *(int(index[:18]) for index in indices if index.isdecimal())])
        check_width(self.last, self.origin, sparse=True)

    def batches(self, wanted: Sequence[int]) -> Iterator[Batch]:
        with open_lines(self.path, self.encoding) as lines:
            before = 0
            while text := lines.read():
                split = enumerate(map(_content, text.split("\n")), before + 1)
                if rows := {number: row for number, row in split if row.strip()}:
                    labels = pa.array([row.split(None, 1)[0] for row in rows.values()])
                    yield Batch(len(rows), {0: labels}, self._matrix(rows), offset=1, lines=list(rows))
                before = lines.count

    def _matrix(self, rows: dict[int, str]) -> scipy.sparse.csr_array:
        from sklearn.datasets import load_svmlight_file  # Takes a second to import.

        try:
            matrix, _ = load_svmlight_file(io.BytesIO("\n".join(rows.values()).encode()), zero_based=True)
        except (ValueError, OverflowError) as error:
            numbered_rows = list(rows.items())
            if len(rows) > 1:  # Halve until one line is left.
                self._matrix(dict(numbered_rows[: len(rows) // 2]))
                self._matrix(dict(numbered_rows[len(rows) // 2 :]))
            number, row = numbered_rows[0]
            raise TableError(
                f"Line {number:,} of {self.origin} is not LIBSVM ({quote(error)}): {quote(row)}. "
                "Write a label, then index:value pairs with rising indices."
            ) from None
        matrix = scipy.sparse.csr_array(matrix)
        matrix.resize((len(rows), self.last + 1))
        return matrix[:, 1:] if self.first else matrix


def align(files: list[Libsvm], like: Schema | None) -> None:
    """A file may show neither its width nor that it counts from 0, so all follow the others, or the layer."""
    first, last = min(file.first for file in files), max(file.last for file in files)
    if like:
        features = [name for name in like.layout or [c.name for c in like.columns] if name != like.target]
        if like.headerless and like.target == "label":
            if first == 0 and features[0] != "column0":
                raise TableError(
                    f"{files[0].origin} counts its columns from 0, and the training file from 1. "
                    "Renumber them."
                )
            first = int(features[0] != "column0")
        if last >= first + len(features):
            files[0].notes = [
                f"Indices past {first + len(features) - 1:,} are ignored: the layer lacks them."
            ]
        last = first + len(features) - 1
    for file in files:
        file.first, file.last, file.names = first, last, ["label", *numbered(last + 1 - first, first)]
