"""ARFF and JSON Lines, which are parsed a row at a time."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import arff
import pyarrow as pa

from bitstore.errors import TableError
from bitstore.tables.cells import quote
from bitstore.tables.limits import check_width
from bitstore.tables.readers.base import PYTHON_CELLS, Batch, Source, batch_rows
from bitstore.tables.readers.streams import Lines, open_lines


def is_arff(lines: list[str]) -> bool:
    first = next((line for line in map(str.strip, lines) if line and not line.startswith("%")), "")
    return first.lower().startswith("@relation")


def _has_record(line: str) -> bool:
    return not line.lstrip().startswith(("//", "#")) and bool(line.strip())


def is_json(lines: list[str]) -> bool:
    """Also below a title, which is then refused for what it is."""
    lines = list(filter(_has_record, lines))
    return bool(re.match(r'\s*(?:\[\s*)?\{\s*["}]', "".join(lines))) or any(map(_is_object, lines[:5]))


def _is_object(line: str) -> bool:
    try:
        return line.startswith('{"') and bool(json.loads(line))
    except (ValueError, RecursionError):
        return False


class Arff(Source):
    typed = portable = False
    spooled = True

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path, self.origin, self.encoding = path, path.name, encoding
        with self._open() as (document, _):
            attributes = document["attributes"]
        check_width(len(attributes), self.origin)
        self.set_names([name for name, _ in attributes])
        self.nominal = [isinstance(kind, list) for _, kind in attributes]

    @contextmanager
    def _open(self) -> Iterator[tuple[dict[str, Any], Lines]]:
        with open_lines(self.path, self.encoding) as lines:
            try:
                yield arff.load(map(_declaration, lines), return_type=arff.DENSE_GEN), lines
            except TableError:
                raise
            except (arff.ArffException, ValueError) as error:
                raise TableError(
                    f"Line {lines.count:,} of {self.origin} is not valid ARFF ({type(error).__name__}). "
                    "Check its number of values, and that each is declared in its @attribute line."
                ) from None

    def batches(self, wanted: Sequence[int]) -> Iterator[Batch]:
        with self._open() as (document, lines):
            rows = ((lines.count, *row) for row in document["data"])
            while chunk := list(islice(rows, batch_rows(len(self.names), PYTHON_CELLS))):
                numbers, *columns = zip(*chunk, strict=True)
                cells = {j: pa.array(columns[j]) for j in wanted}
                cells |= {
                    j: cells[j].cast(pa.string()).dictionary_encode() for j in wanted if self.nominal[j]
                }
                yield Batch(len(chunk), cells, lines=numbers)


def _declaration(line: str) -> str:
    """liac-arff knows no dates and no tabs after a keyword, and it truncates what is declared an integer."""
    if not line.lstrip().startswith("@"):
        return line
    line = line.replace("\t", " ").strip()
    name = r"""(?i)^(@attribute +(?:'.*'|".*"|\S+) +)"""
    return re.sub(name + r"integer\b.*", r"\1numeric", re.sub(name + r"date\b.*", r"\1string", line))


class JsonLines(Source):
    """One object to a line. Nested objects give columns such as `a.b`; an absent key is a missing cell."""

    portable = False
    spooled = True

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path, self.origin, self.encoding = path, path.name, encoding
        keys: dict[str, Any] = {}
        self.n_rows = 0
        for _, record in self._records():
            keys.update(record)
            self.n_rows += 1
            check_width(len(keys), self.origin)
        self.keys = list(keys)
        self.set_names(self.keys)

    def _records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        with open_lines(self.path, self.encoding) as lines:
            for line in filter(_has_record, lines):
                try:
                    record = dict(_flattened(json.loads(line)))
                except (ValueError, AttributeError, RecursionError):
                    raise TableError(
                        f"Line {lines.count:,} of {self.origin} is not one whole JSON object: "
                        f"{quote(line.strip())}. Write JSON Lines, with one object to a line."
                    ) from None
                yield lines.count, record

    def batches(self, wanted: Sequence[int]) -> Iterator[Batch]:
        records = self._records()
        while chunk := list(islice(records, batch_rows(len(self.keys), PYTHON_CELLS))):
            columns = {j: [record.get(self.keys[j]) for _, record in chunk] for j in wanted}
            yield Batch(len(chunk), columns, lines=[number for number, _ in chunk])


def _flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
