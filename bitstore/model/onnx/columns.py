"""A graph's inputs, and the parts of a `Block` that they become."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from bitstore.errors import BitstoreError
from bitstore.layer.encoders.dates import FARTHEST
from bitstore.layer.features import DAY
from bitstore.messages import quote
from bitstore.model.onnx.characters import any_case
from bitstore.model.onnx.graph import Graph, Tensor
from bitstore.model.onnx.levels import UNDECIDED, read_codes, read_numbers
from bitstore.model.onnx.text import Sets, Texts
from bitstore.schema import MISSING, Column, Schema
from bitstore.tables.cells.arrays import BLANKS, NA_MARKS, NA_WORDS
from bitstore.tables.cells.columns import parse_finite
from bitstore.tables.cells.dates import ZONE_YEARS, offsets_in
from bitstore.tables.cells.levels import is_hidden

OUTPUTS = ("prediction", "probabilities", "distances")
_DATES = {
    "moment": "seconds since 1970, on the clock of the training rows",
    "time of day": "seconds since midnight",
    "duration": "seconds",
}


def word_input(column: Column) -> str | None:
    """The second input of dates that have words among them."""
    return f"word({column.name})" if column.kind == "date" and column.levels else None


def offset_input(column: Column, schema: Schema) -> str | None:
    """The second input of times from several zones, which tells their local clocks."""
    return f"offset({column.name})" if column.many_zones and schema.rules.local_clock else None


class Columns:
    """The raw columns of a model. It notes the rows whose cells the graph cannot read as bitstore does."""

    def __init__(self, graph: Graph, schema: Schema) -> None:
        self.graph, self.schema = graph, schema
        self.vocabularies: dict[str, list[str]] = {}
        """The terms of each column of texts or sets that is read. It must be whole before any is."""
        self._readers: dict[str, Texts | Sets] = {}
        self.inputs: dict[str, Tensor] = {}
        self._faults: list[Tensor] = []
        self._parsed: dict[str, Tensor] = {}
        for column in schema.columns:
            self._declare(column)

    def add_input(self, name: str, dtype: type, meaning: str, width: int | str = 1) -> Tensor:
        if name in (*OUTPUTS, *self.inputs):
            raise BitstoreError(
                f"An ONNX model cannot have a column named {quote(name)}, since it has another input or an "
                "output of that name. Rename the column, and build and train again."
            )
        self.inputs[name] = self.graph.input(name, dtype, width, meaning)
        return self.inputs[name]

    def _declare(self, column: Column) -> None:
        name, kind = column.name, column.kind
        if kind == "date":
            self.add_input(name, float, "seconds since 1970 in UTC" if column.zone else _DATES[column.form])
            if word := word_input(column):
                self.add_input(word, object, "the word in place of a date, or empty")
            if offset := offset_input(column, self.schema):
                self.add_input(offset, float, "seconds by which the local clock is ahead of UTC")
        elif kind == "vector":
            self.add_input(name, float, kind, column.size)
        elif kind == "set":
            self.add_input(name, object, "a set's items, padded with empty strings", f"items of {name}")
        elif kind == "number" and column.levels:
            self.add_input(name, object, "a number or a word")
        else:
            self.add_input(name, float if kind == "number" else object, kind)

    @property
    def any(self) -> Tensor:
        """A tensor with a row for each row of the batch."""
        return next(iter(self.inputs.values()))

    def flag(self, cells: Tensor) -> None:
        """Give no answer for the rows in which this matrix has a true."""
        self._faults.append(cells)

    def flagged(self) -> Tensor:
        faults = self.graph.concat(self._faults or [self.any.filled(np.False_, [1])])
        return faults.cast(np.int32).reduce("Sum").cast(bool)

    def number(self, name: str) -> Tensor:
        """A column of `Block.numbers`."""
        column, cells = self.schema.column(name), self.inputs[name]
        if cells.dtype == object and name not in self._parsed:
            levels = [text for text in column.levels if column.with_numbers and not is_hidden(text)]
            values = parse_finite(pa.array(levels, pa.string()), self.schema.rules) + 0.0
            style = "." if column.with_numbers else self.schema.styles.get(name, ".")
            known = dict(zip(levels, values.tolist(), strict=True))
            self._parsed[name], unread = read_numbers(cells, known, style, self.schema.rules)
            self.flag(unread)
        return self._parsed.get(name, cells)

    def finite(self, numbers: Tensor) -> Tensor:
        self.flag(numbers.op("IsInf"))
        return numbers

    @cached_property
    def codes(self) -> Tensor:
        """`Block.codes`, as int64."""
        columns = [self.schema.column(name) for name in self.schema.code_index]
        codes = read_codes(self.graph.concat([*map(self._words, columns)]), columns, self.schema.rules)
        self.flag(codes.equals(UNDECIDED))
        return codes

    def code(self, name: str) -> Tensor:
        return self.codes.take([self.schema.code_index[name]], axis=1)

    def _words(self, column: Column) -> Tensor:
        cells = self.inputs[word_input(column) or column.name]
        if not column.is_numeric:
            return cells
        return (self.number(column.name).op("IsNaN") & ~_is_missing(cells)).choose(cells, "")

    def texts(self, name: str) -> Texts | Sets:
        """The reader of a column of texts or sets. All texts share one."""
        if name not in self._readers:
            reader: Texts | Sets
            if self.schema.column(name).kind == "set":
                names, reader = [name], Sets(self.inputs[name], self.vocabularies[name])
            else:
                names = [each for each in self.vocabularies if self.schema.column(each).kind != "set"]
                terms = [term for each in names for term in self.vocabularies[each]]
                reader = Texts({each: self._text(each) for each in names}, terms)
            self._readers |= dict.fromkeys(names, reader)
            self.flag(reader.unreadable)
        return self._readers[name]

    def _text(self, name: str) -> Tensor:
        cells = self.inputs[name]
        is_empty = self.code(name).equals(MISSING) if name in self.schema.code_index else _is_missing(cells)
        return is_empty.choose("", cells)

    def local_seconds(self, name: str) -> Tensor:
        """`Block.local_seconds`."""
        column, seconds = self.schema.column(name), self.finite(self.inputs[name])
        if offset := offset_input(column, self.schema):
            local = seconds + self.finite(self.inputs[offset])
            self.flag(local.op("IsNaN") & ~seconds.op("IsNaN"))
            return local
        if not column.zone:
            return seconds
        changes, offsets = _zone_changes(column.zone)
        if not len(changes):
            return seconds + offsets[0]
        return seconds + (~(seconds < changes)).cast(np.int64).reduce("Sum", keep=True).of(offsets)

    def calendar(self, name: str) -> dict[str, Tensor]:
        """The value of each `CalendarPart`, by its kind. All of it is exact in doubles."""
        seconds = self.local_seconds(name).clip(-FARTHEST, FARTHEST).op("Floor")
        days = _floor(seconds, DAY)
        # The Gregorian calendar, with years that start in March (Neri and Schneider, 2022).
        of_century = _floor(_remainder(days * 4 + (4 * 719_468 + 3), 146_097), 4)
        fifths = _floor(_remainder(of_century * 4 + 3, 1461), 4) * 5 + 2
        return {
            "month": _remainder(_floor(fifths, 153) + 2, 12) + 1,
            "day": _floor(_remainder(fifths, 153), 5) + 1,
            "weekday": _remainder(days + 3, 7),
            "hour": (seconds - days * DAY) / 3600,
        }


def _is_missing(cells: Tensor) -> Tensor:
    return cells.matches(any_case({*BLANKS, *NA_WORDS, *NA_MARKS}))


def _floor(numbers: Tensor, unit: int) -> Tensor:
    return (numbers / unit).op("Floor")


def _remainder(numbers: Tensor, unit: int) -> Tensor:
    return numbers - _floor(numbers, unit) * unit


def _zone_changes(zone: str) -> tuple[np.ndarray, np.ndarray]:
    """The seconds at which a zone's offset changes, and the offsets before, between and after them."""

    def offsets(seconds: np.ndarray) -> np.ndarray:
        return offsets_in(zone, seconds * 1_000_000, local=False).view(np.int64) / 1e6

    first, last = ZONE_YEARS.astype("M8[s]").view(np.int64)
    days = np.arange(first, last, DAY)
    daily = offsets(days)
    changed = np.flatnonzero(np.diff(daily))
    before, after = days[changed], days[changed + 1]
    while (after - before > 1).any():
        is_new = offsets(middle := (before + after) // 2) != daily[changed]
        before, after = np.where(is_new, before, middle), np.where(is_new, middle, after)
    return after, np.append(daily[0], daily[changed + 1])
