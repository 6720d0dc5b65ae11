"""JSON records: one object after another, as in JSON Lines, or an array of objects."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bitstore.errors import TableError
from bitstore.messages import quote
from bitstore.tables.cells.arrays import as_cells
from bitstore.tables.limits import MAX_LINE, check_width
from bitstore.tables.readers.files import CHUNK, open_lines
from bitstore.tables.readers.spool import Kept, Spool
from bitstore.tables.source import PYTHON_CELLS, RawBatch, Source, SourceLayout, batch_rows

Record = dict[str, Any]

_GAP = re.compile(r"(?:\s++|(?://|#)[^\n]*+)*+")
"""Spaces and comments."""
_START = re.compile(r'(?:\[\s*)?\{\s*["}]|\[\s*\[|\[\s*\]\s*$')
_OPENING = re.compile(r'[\[{]\s*$|\[\{"')
_decode = json.JSONDecoder().raw_decode


def is_json(head: str) -> bool:
    """Also true for records below a title, which is then refused for what it is."""
    start = _GAP.match(head).end()  # type: ignore[union-attr]
    lines = head[start:].split("\n", 5)[:5]
    return bool(_START.match(head, start) or any(map(_OPENING.match, lines)) or any(map(_is_object, lines)))


def _is_object(line: str) -> bool:
    with suppress(ValueError, RecursionError):
        return line.startswith('{"') and bool(json.loads(line))
    return False


def flattened(record: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """Nested objects give keys such as `a.b`."""
    if dict not in map(type, record.values()):
        return record
    flat: dict[Any, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{inner}": cell for inner, cell in flattened(value).items()}
        else:
            flat[key] = value
    return flat


def column_keys(records: Iterable[Mapping[Any, Any]], origin: str) -> list[Any]:
    """Every key, in order of appearance. A null where other records have an object is no column."""
    keys: dict[Any, Any] = {}
    filled: set[Any] = set()
    for record in records:
        if not filled.issuperset(record):
            keys.update(record)
            filled.update(key for key, value in record.items() if value is not None)
            check_width(len(keys), origin)
    parents = {key[: dot.start()] for key in keys if isinstance(key, str) for dot in re.finditer(r"\.", key)}
    return [key for key in keys if key in filled or key not in parents]


def columns_of(records: Sequence[Mapping[Any, Any]], keys: Sequence[Any]) -> list[list[Any]]:
    return [[record.get(key) for record in records] for key in keys]


class _Run(NamedTuple):
    """Consecutive records, as a column for each key that one of them has."""

    lines: np.ndarray
    columns: dict[str, pa.Array]


class JsonRecords(Source):
    """A key that a record lacks is a missing cell.

    The keys are known only at the end of the file, so the pass that finds them spools the parsed records.
    """

    portable = False
    spooled = True

    def __init__(self, path: Path, encoding: str | None, spool: Spool) -> None:
        """The files of one table share a spool, since each spool takes memory or a file descriptor."""
        self.path, self.origin, self.encoding = path, path.name, encoding
        self.layout = SourceLayout("json", encoding)
        self.spool: Spool | None = spool
        self.runs: list[tuple[list[str], Kept]] = []
        self.keys = column_keys(map(self._spool_run, self._parsed()), self.origin)
        if not self.keys:
            raise TableError(f"There are no rows in {self.origin}.")
        self.set_names(self.keys)

    def batches(self, wanted: Sequence[int]) -> Iterator[RawBatch]:
        step = batch_rows(len(self.keys))  # Later records may have brought many more keys.
        for lines, columns in self._replayed(self.spool) if self.spool else self._parsed():
            for start in range(0, len(lines), step):
                absent = pa.nulls(len(some := lines[start : start + step]))
                cells = (
                    columns[key][start : start + step] if key in columns else absent for key in self.keys
                )
                yield RawBatch(len(some), dict(enumerate(cells)), lines=some)

    def _spool_run(self, run: _Run) -> Record:
        """Spool the run if there is room, and give one record that has its keys, with null for empty ones."""
        try:
            if self.spool:
                kept = self.spool.put(dict(enumerate([pa.array(run.lines), *run.columns.values()])))
                self.runs.append((list(run.columns), kept))
        except OSError:
            self.spool = None
        return {key: None if cells.null_count == len(cells) else True for key, cells in run.columns.items()}

    def _replayed(self, spool: Spool) -> Iterator[_Run]:
        for keys, kept in self.runs:
            lines, *columns = spool.columns(kept).values()
            yield _Run(lines.to_numpy(), dict(zip(keys, columns, strict=True)))

    def _parsed(self) -> Iterator[_Run]:
        records = self._records()
        while True:
            lines, rows, keys, size = [], [], dict[str, Any](), 0
            for line, length, record in records:
                lines.append(line)
                rows.append(record)
                keys.update(record)
                if (size := size + length) > CHUNK or len(rows) * max(len(keys), 16) >= PYTHON_CELLS:
                    break
            if not rows:
                return
            check_width(len(keys), self.origin)
            cells = map(as_cells, columns_of(rows, list(keys)))
            yield _Run(np.array(lines), dict(zip(keys, cells, strict=True)))

    def _records(self) -> Iterator[tuple[int, int, Mapping[str, Any]]]:
        """Each record's line, the length of its text, and its cells."""
        values = self._objects()
        first = list(islice(values, 2))
        if len(first) == 1:
            line, length, only = first[0]
            records = self._unwrap(only)
            first = [(line, length // len(records), record) for record in records]
        return ((line, length, flattened(record)) for line, length, record in chain(first, values))

    def _unwrap(self, only: Record) -> list[Record]:
        """A file of one object holds one row, or else a whole table, as in `{"data": [...]}`."""
        lists = [
            v for v in only.values() if isinstance(v, list) and v and all(isinstance(x, dict) for x in v)
        ]
        if len(lists) == 1:
            return lists[0]
        sizes = {len(value) if isinstance(value, dict | list) else 0 for value in only.values()}
        if (
            lists
            or {"columns", "data"} <= only.keys()
            or (len(only) > 1 and len(sizes) == 1 and min(sizes) > 1)
        ):
            raise TableError(
                f"{self.origin} is one JSON object and not a list of records. Write one object for each row, "
                'as pandas does with to_json(orient="records").'
            )
        return [only]

    def _objects(self) -> Iterator[tuple[int, int, Record]]:
        """Read in chunks and not in lines, since an array is often one long line."""
        with open_lines(self.path, self.encoding) as lines:
            text, at, line, in_array, ended = "", 0, 1, False, False
            while True:
                start = _GAP.match(text, at).end()  # type: ignore[union-attr]
                mark, value, end = text[start : start + 1], None, start + 1
                if mark == "{":
                    with suppress(ValueError, RecursionError):
                        value, end = _decode(text, start)
                cut = value is None and (mark == "{" or end >= len(text))
                if cut and not ended and len(text) - at < MAX_LINE:
                    more = lines.file.read(max(CHUNK, len(text) - at))
                    text, at, ended = text[at:] + more, 0, not more
                    continue
                line += text.count("\n", at, start)
                if value is not None:
                    yield line, end - start, value
                    line += text.count("\n", start, end)
                elif mark == ("]" if in_array else "["):
                    in_array = not in_array
                elif not mark and not in_array and ended:
                    return
                elif mark != ",":
                    raise self._invalid(line, text[start : start + 100], ended)
                at = end

    def _invalid(self, line: int, text: str, ended: bool) -> TableError:
        if not text:
            return TableError(f"{self.origin} is cut off: its array is not closed. Fetch or write it again.")
        limit = "" if ended or text[0] != "{" else f" of at most {MAX_LINE:,} characters"
        return TableError(
            f"Line {line:,} of {self.origin} is not one whole JSON object{limit}: "
            f"{quote(text.splitlines()[0])}. Write one object for each row, in an array or one to a line."
        )
