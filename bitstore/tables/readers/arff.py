"""Weka's ARFF: declared attributes, then dense or sparse rows."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from bitstore.errors import TableError
from bitstore.messages import quote
from bitstore.tables.limits import check_width
from bitstore.tables.readers.files import CHUNK, open_lines
from bitstore.tables.source import PYTHON_CELLS, RawBatch, Source, SourceLayout, batch_rows

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(
    rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]+)\s*"
    rf"(?:\{{((?:{_QUOTED}|[^}}])*)\}}|(numeric|real|integer)\b|string\b|date\b)"
)
_TOKEN = re.compile(rf"{_QUOTED}|[{{}},%]|[^\s{{}},%]++")
_TOKEN_WITH_PERCENT = re.compile(rf"{_QUOTED}|[{{}},%]|[^\s{{}},]++")
_NOT_PLAIN = re.compile(r"""[\s'"{%]""")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


def is_arff(lines: list[str]) -> bool:
    first = next((line for line in map(str.strip, lines) if line and not line.startswith("%")), "")
    return first.lower().startswith("@relation")


class _Attribute(NamedTuple):
    name: str
    numeric: bool
    levels: list[str] | None

    @property
    def zero(self) -> str:
        """The value that a sparse row leaves out."""
        return self.levels[0] if self.levels else "0" if self.numeric else "?"


class Arff(Source):
    typed = portable = False
    spooled = True

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path, self.origin, self.encoding = path, path.name, encoding
        self.layout = SourceLayout("arff", encoding)
        self.attributes: list[_Attribute] = []
        with open_lines(path, encoding) as lines:
            for line in map(str.strip, lines):
                if line.lower().startswith("@data"):
                    break
                if found := _ATTRIBUTE.match(line):
                    levels = found[2] and [
                        _unquote(x) for x in _TOKEN_WITH_PERCENT.findall(found[2]) if x != ","
                    ]
                    self.attributes.append(_Attribute(_unquote(found[1]), bool(found[3]), levels or None))
                    check_width(len(self.attributes), self.origin)
                elif line and not line.lower().startswith(("%", "@relation")):
                    raise self._invalid(
                        lines.count, f"{quote(line)} is no numeric, nominal, string or date attribute"
                    )
            self.n_above = lines.count
        self.set_names([attribute.name for attribute in self.attributes])
        # To Weka a % always starts a comment, but files with levels such as 5% are about.
        texts = (a.levels or ["%"] for a in self.attributes if not a.numeric)
        self.token = _TOKEN_WITH_PERCENT if any("%" in "".join(each) for each in texts) else _TOKEN

    def _invalid(self, line: int, cause: str) -> TableError:
        return TableError(f"Line {line:,} of {self.origin} is not valid ARFF: {cause}. Mend that line.")

    def batches(self, wanted: Sequence[int]) -> Iterator[RawBatch]:
        for chunk in self._chunks():
            numbers, *columns = zip(*chunk, strict=True)
            cells = {j: self._cells(self.attributes[j], columns[j], numbers) for j in wanted}
            yield RawBatch(len(chunk), cells, lines=numbers)

    def _chunks(self) -> Iterator[list[tuple[Any, ...]]]:
        """Runs of rows, each row as its line and then its values."""
        chunk, size, most = [], 0, batch_rows(len(self.names), PYTHON_CELLS)
        with open_lines(self.path, self.encoding) as lines:
            lines.skip(self.n_above)
            for line in map(str.strip, lines):
                if line and not line.startswith("%"):
                    chunk.append((lines.count, *self._row(line, lines.count)))
                    if len(chunk) == most or (size := size + len(line)) > CHUNK:
                        yield chunk
                        chunk, size = [], 0
        if chunk:
            yield chunk

    def _row(self, line: str, number: int) -> list[str]:
        width = len(self.attributes)
        if not _NOT_PLAIN.search(line) and len(row := line.split(",")) == width:
            return row
        tokens = self.token.findall(line)
        tokens = tokens[: tokens.index("%")] if "%" in tokens else tokens
        if len(tokens) > 3 and tokens[-3] == "{" and tokens[-1] == "}":
            raise self._invalid(number, "its weight in braces has to be a column")
        if tokens[0] == "{" and tokens[-1] == "}":
            return self._sparse_row([token for token in tokens[1:-1] if token != ","], number)
        # Commas and spaces both separate values, and two commas in a row leave one out.
        row = [
            "?" if token == "," else _unquote(token)
            for before, token in zip([",", *tokens], [*tokens, ","], strict=True)
            if token != "," or before == ","
        ]
        if len(row) != width and not (len(row) == width + 1 and tokens[-1] == ","):
            raise self._invalid(number, f"it has {len(row)} values for {width} attributes")
        return row[:width]

    def _sparse_row(self, pairs: list[str], number: int) -> list[str]:
        row = [attribute.zero for attribute in self.attributes]
        if len(pairs) % 2 or not all(index.isdecimal() and int(index) < len(row) for index in pairs[::2]):
            raise self._invalid(number, "a sparse row holds pairs of an attribute's index and a value")
        for index, value in zip(pairs[::2], pairs[1::2], strict=True):
            row[int(index)] = _unquote(value)
        return row

    def _cells(self, attribute: _Attribute, values: Sequence[str], lines: Sequence[int]) -> pa.Array:
        text = pa.array([None if value in ("?", "") else value for value in values], pa.string())
        if attribute.levels:
            if not (wrong := set(values) - {*attribute.levels, "?", ""}):
                return text.dictionary_encode()
        elif not attribute.numeric:
            return text
        else:
            try:
                numbers = text.cast(pa.float64())
                # As text, ids past 2⁵³ stay exact.
                return text if (pc.max(numbers).as_py() or 0) >= 2**53 else numbers
            except pa.ArrowInvalid:
                wrong = {value for value in text.drop_null().unique().to_pylist() if not _is_number(value)}
        row = next(row for row, value in enumerate(values) if value in wrong)
        raise self._invalid(lines[row], f"{quote(values[row])} is not a value of {quote(attribute.name)}")


def _is_number(value: str) -> bool:
    try:
        pa.scalar(value).cast(pa.float64())
    except pa.ArrowInvalid:
        return False
    return True


def _unquote(token: str) -> str:
    if len(token) < 2 or token[0] not in "'\"" or token[-1] != token[0]:
        return token
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), token[1:-1])
