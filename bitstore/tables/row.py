"""One new row, given as a dict, read without a frame or a scan.

Only cells that leave nothing to guess, remark on or refuse are read here. A row with any other cell is read
as a table, so both ways give the same answers and the same refusals.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bitstore.schema import MISSING, Column, Schema
from bitstore.tables.block import Block, BlockBuilder
from bitstore.tables.cells.arrays import BLANKS
from bitstore.tables.cells.levels import Coder
from bitstore.tables.readers.json_records import column_keys
from bitstore.tables.source import name_key
from bitstore.tables.table import Part, Table

_NUMBERS = frozenset({float, int, np.float64, np.float32, np.int64, np.int32})
_LEVELS = frozenset({str, int, np.int64, np.int32})
_TIMES = frozenset({datetime, date, pd.Timestamp})
_SCALARS = _NUMBERS | _LEVELS | _TIMES | {bool, np.bool_, type(None)}
_PLAIN = re.compile(r"-?\d{1,15}(?:\.(?:\d\d?|\d{4,17}))?", re.ASCII)
"""A number whose point cannot separate thousands."""
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?(?:Z|[-+]\d\d:\d\d)?)?", re.ASCII)
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_ROW_BYTES = 2**10

_Cell = tuple[float | None, int | None, Any]
"""What a cell adds to a block's numbers, codes and arrays, with None for a part that its column lacks."""


@dataclass(frozen=True)
class _Row(Part):
    block: Block

    def read(self, first: int = 0) -> Iterator[Block]:
        yield self.block


def open_row(row: dict[Any, Any], schema: Schema, values: Sequence[str] = ()) -> Table | None:
    """The table of this one row under a known schema, or None if the row must be read as a table.

    Its block has the `values` of these columns.
    """
    builder, id_name = BlockBuilder(schema, from_pandas=True), schema.id if schema.id in row else None
    numbers, codes, arrays = [], [], {}
    try:
        for column in schema.columns:
            number, code, array = _read(row[column.name], column, builder)
            if number is not None:
                numbers.append(number)
            if code is not None:
                codes.append(code)
            if array is not None and schema.rules.all_kinds:
                arrays[column.name] = array
        ids = None if id_name is None else np.array([_text(row[id_name])], object)
        _check_keys(row, schema)
        kept = (
            pa.table({name: _value(row[name], schema.column(name), builder) for name in values})
            if values
            else None
        )
    except (KeyError, TypeError, ValueError, OverflowError, pa.ArrowException):
        return None
    block = Block(0, np.array([numbers], np.float64), np.array([codes], np.int32), None, ids, arrays, kept)
    return Table(schema, [_Row(0, 1, builder, block)], _ROW_BYTES, 0, id_name=id_name)


def _require(condition: Any) -> None:
    if not condition:
        raise ValueError


def _check_keys(row: dict[Any, Any], schema: Schema) -> None:
    """The keys that the schema does not read must name no column loosely, and hold no lists or records."""
    if others := row.keys() - {column.name for column in schema.columns}:
        _require(
            all(type(key) is str and key == key.strip() and type(row[key]) in _SCALARS for key in others)
        )
        names = row.keys() if schema.id is None else row.keys() | {schema.id}
        _require(len(set(map(name_key, names))) == len(names))
    if any(cell is None for cell in row.values()):
        _require(len(column_keys([row], "")) == len(row))


def _read(cell: Any, column: Column, builder: BlockBuilder) -> _Cell:
    kind = type(cell)
    if cell is None or (kind in _NUMBERS and cell != cell) or (cell is pd.NaT and column.kind == "date"):
        _require(len(column.null_means) < 2)  # Such a column's nulls are remarked on.
        if column.is_numeric and not column.zone:
            return math.nan, MISSING if column.levels else None, None
        return _through_arrow(None, column, builder)
    if column.kind == "number":
        _require(_PLAIN.fullmatch(cell) if kind is str else kind in _NUMBERS and abs(cell) < 2**53)
        return float(cell) + 0.0, MISSING if column.levels else None, None
    if column.kind == "date":
        return _read_date(cell, column, builder)
    if column.has_codes and kind in _LEVELS:
        code = Coder.of(column, builder.schema.rules).code(_text(cell) or None)
        _require(code >= 0 or len(column.null_means) < 2)  # So are its new levels.
        if not (column.with_numbers or column.with_text):
            return None, code, None
    elif column.kind in ("vector", "set"):
        items = set(map(type, cell)) if kind in (list, np.ndarray) else ()
        _require(len(items) == 1 and items <= _NUMBERS | {str})
    else:
        _require(kind in _SCALARS - _TIMES and len(column.null_means) < 2)
    return _through_arrow(cell, column, builder)


def _value(cell: Any, column: Column, builder: BlockBuilder) -> pa.Array:
    if column.kind == "number" and cell is not None:
        return pa.array([cell], pa.float64(), from_pandas=True)
    if column.kind == "date" and not column.zone and cell is not None and cell is not pd.NaT:
        return pa.array([_time(cell)], pa.timestamp("us"))
    return builder.reader(column).read(pa.array([cell], from_pandas=True), values=True).values


def _read_date(cell: Any, column: Column, builder: BlockBuilder) -> _Cell:
    time = _time(cell)
    _require(column.form == "moment" and not column.many_zones and (column.zone or not time.tzinfo))
    if not column.zone:
        return (time - _EPOCH) // _MICROSECOND / 1e6, MISSING if column.levels else None, None
    read = _through_arrow(cell if type(cell) is str else time, column, builder)
    _require(read[0] == read[0])
    return read


def _through_arrow(cell: Any, column: Column, builder: BlockBuilder) -> _Cell:
    numbers, codes, array, _ = builder.reader(column).read(pa.array([cell], from_pandas=True))
    return None if numbers is None else numbers[0] + 0.0, None if codes is None else codes[0], array


def _text(cell: Any) -> str:
    """The trimmed text of a word or a whole number, which is empty for a blank."""
    _require(cell.isprintable() if type(cell) is str else type(cell) in _LEVELS and abs(cell) < 2**53)
    return "" if (text := str(cell).strip()) in BLANKS else text


def _time(cell: Any) -> datetime:
    if type(cell) is str:
        _require(_ISO.fullmatch(cell))
        cell = datetime.fromisoformat(cell)
    _require(type(cell) in _TIMES and 1900 <= cell.year <= 2200 and not getattr(cell, "nanosecond", 0))
    if type(cell) is date:
        return datetime(cell.year, cell.month, cell.day)
    return cell.to_pydatetime() if type(cell) is pd.Timestamp else cell
