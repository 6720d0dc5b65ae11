"""The types in which a table's values came, so that a store can give them back as they were."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.schema import DECIMAL_MARKS, DTYPE_NAMES, INFERRED, NO_VALUES, Column, Dtype, Schema
from bitstore.tables.cells.arrays import as_text, is_text_type
from bitstore.tables.cells.numbers import parse_numbers
from bitstore.tables.evidence import Evidence
from bitstore.tables.source import RawBatch, Source
from bitstore.tables.spellings import Spellings

_FLOAT_INTEGERS = 2**53
"""From here on, float64 skips whole numbers."""
_PLAIN_OR_WORD = r"^(?:-?\d+(?:\.\d+)?|\D*)$"


def promote(one: Dtype, other: Dtype) -> Dtype:
    """A type that holds the values of both without loss."""
    if one == other or NO_VALUES in (one, other):
        return other if one == NO_VALUES else one
    long = one.long or other.long
    # Of two orders the later one wins only if it extends the first.
    extends = tuple(filter(set(one.order).__contains__, other.order)) == one.order
    order = other.order if extends else one.order
    return Dtype(
        _promote_names(one.name, other.name, long),
        nullable=one.nullable or other.nullable,
        long=long,
        categorical=bool(order) or (one.categorical and other.categorical),
        order=order,
    )


def _promote_names(one: str, other: str, long: bool) -> str:
    if one == other:
        return one
    for widest in ("str", "decimal", "object"):
        if widest in (one, other):
            return widest
    name = np.promote_types(one, other).name if one and other else ""
    return "object" if long and "int" not in name else name


def with_earlier_rows(schema: Schema, earlier: Schema) -> Schema:
    """The schema of appended rows, with types that also hold the values of the rows before them."""
    filled = {column.name for column in earlier.stored if not column.is_empty} | {earlier.target, earlier.id}
    dtypes = {
        name: promote(earlier.dtype(name) if name in filled else NO_VALUES, schema.dtype(name))
        for name in earlier.dtypes | schema.dtypes
    }
    return replace(schema, dtypes={name: dtype for name, dtype in dtypes.items() if dtype != INFERRED})


class DtypeFinder:
    """Notes the types of the named columns while a table is scanned."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(dict.fromkeys(names))
        self._found = dict.fromkeys(self.names, NO_VALUES)

    def add(
        self,
        source: Source,
        positions: Mapping[str, int],
        batch: RawBatch,
        cells_of: Callable[[str], pa.Array],
        evidence: Mapping[str, Evidence],
    ) -> list[str]:
        """Look at a batch that has been tallied. Returns the columns whose text must not become floats."""
        found, texts = {}, {}
        profiles = {name: each for name, each in evidence.items() if isinstance(each, Spellings)}
        in_matrix = None if batch.matrix is None else _of_array(batch.matrix)
        for name in self.names:
            if (position := positions.get(name)) is None:
                continue
            if in_matrix and batch.in_matrix(position):
                found[name] = (
                    _of_array(batch.matrix[:, position - batch.offset]) if in_matrix.long else in_matrix
                )
                continue
            found[name] = _of_cells(batch.columns[position], name, cells_of) if source.typed else INFERRED
            spelled = found[name].name in ("", "str") and not found[name].categorical
            if (
                spelled
                and name in profiles
                and profiles[name].n_numbers
                and is_text_type(cells_of(name).type)
            ):
                texts[name] = cells_of(name)
        exact = _of_number_texts(texts, profiles, found)
        for name, dtype in found.items():
            if dtype is not self._found[name]:
                self._found[name] = promote(self._found[name], dtype)
        return exact

    def dtypes(self, schema: Schema) -> dict[str, Dtype]:
        """The types that say more than the schema's columns do."""
        columns = {column.name: column for column in schema.stored}
        kept = {*columns, schema.target, schema.id}
        return {
            name: dtype
            for name, dtype in self._found.items()
            if name in kept and dtype != INFERRED and not _is_implied(dtype, columns.get(name))
        }


def _is_implied(dtype: Dtype, column: Column | None) -> bool:
    if column is None or dtype == NO_VALUES:
        return False
    if column.kind == "number":
        return dtype == _named(f"{column.value_type}64")
    return column.kind in ("date", "vector", "set")


@cache
def _named(name: str) -> Dtype:
    return Dtype(name) if name in DTYPE_NAMES else INFERRED


def _of_array(values: Any) -> Dtype:
    """For NumPy's numbers."""
    dtype = _named(values.dtype.name)
    if dtype.name in ("int64", "uint64") and max(-int(values.min()), int(values.max())) >= _FLOAT_INTEGERS:
        return replace(dtype, long=True)
    return dtype


def _of_cells(given: Any, name: str, cells_of: Callable[[str], pa.Array]) -> Dtype:
    """`given` is the column as its source holds it."""
    if isinstance(given, np.ndarray) and given.dtype.kind in "iuf":
        is_empty = given[0] != given[0] and np.isnan(given).all()
        return NO_VALUES if is_empty else _of_array(given)
    cells = cells_of(name)
    if cells.null_count == len(cells):
        return NO_VALUES
    if pa.types.is_dictionary(cells.type):
        order = as_text(cells.dictionary).drop_null().to_pylist() if cells.type.ordered else ()
        return replace(_of_arrow(cells.dictionary), categorical=True, order=tuple(dict.fromkeys(order)))
    own = getattr(given, "dtype", None)
    dtype, arrow_type = _of_arrow(cells), getattr(given, "type", getattr(own, "pyarrow_dtype", None))
    if arrow_type is not None:
        content = "decimal" if pa.types.is_decimal(arrow_type) else "string"
    else:
        content = pd.api.types.infer_dtype(given)
    if content == "decimal":
        dtype = Dtype("decimal", long=True)
    elif dtype.name == "str" and content != "string":  # Values of several types, which were made text.
        dtype = INFERRED
    return replace(dtype, nullable=True) if getattr(own, "na_value", None) is pd.NA else dtype


def _of_arrow(cells: pa.Array) -> Dtype:
    if pa.types.is_integer(cells.type):
        return _of_array(cells.fill_null(0).to_numpy())
    if pa.types.is_floating(cells.type):
        return _named(f"float{cells.type.bit_width}")
    return _named("str" if is_text_type(cells.type) else str(cells.type))


def _of_number_texts(
    texts: dict[str, pa.Array], profiles: Mapping[str, Spellings], found: dict[str, Dtype]
) -> list[str]:
    """Put the types of numbers in text into `found`, and return the columns that floats would change.

    The columns are searched as one array, since a wide table's batches have few rows.
    """
    exact, whole, others = [], {}, {}
    for name, text in texts.items():
        profile = profiles[name]
        if found[name].name == "str" and not pc.match_substring_regex(text, _PLAIN_OR_WORD).false_count:
            exact.append(name)
            continue
        if found[name].name == "str" and profile.n_numbers > profile.n_filled / 2:  # Such as $1,200.
            found[name] = replace(found[name], name="")
        if profile.has_long_integers:
            found[name] = promote(found[name], Dtype("object", long=True))
            exact.append(name)
        else:
            (whole if profile.is_integer else others)[name] = text
    for name in _columns_with(whole, _zero_padded):
        found[name] = replace(found[name], name="str")
        exact.append(name)
    large = {name: others.pop(name) for name in list(others) if profiles[name].numbers.largest >= 1e12}
    # Programs print a float with up to 17 digits, not always the nearest. Large amounts are meant exactly.
    for group, most_digits in ((others, 17), (large, 15)):
        for name, rows in _columns_with(group, lambda text, most=most_digits: _longer(text, most)).items():
            if _has_long_decimal(group[name].take(rows[:: len(rows) // 16 + 1])):
                found[name] = promote(found[name], Dtype("decimal", long=True))
                exact.append(name)
    return exact


def _columns_with(texts: dict[str, pa.Array], test: Callable[..., np.ndarray]) -> dict[str, np.ndarray]:
    """The rows that pass the test, for each column that has some."""
    if not texts:
        return {}
    passed = test(pa.concat_arrays([_strings(text) for text in texts.values()])).reshape(len(texts), -1)
    names = list(texts)
    return {names[place]: np.flatnonzero(passed[place]) for place in np.flatnonzero(passed.any(axis=1))}


def _strings(text: pa.Array) -> pa.Array:
    return text if text.type == pa.string() else text.cast(pa.string())


def _zero_padded(text: pa.Array) -> np.ndarray:
    ends, data = _offsets(text), np.frombuffer(text.buffers()[2] or b"0", np.uint8)
    padded = (data.take(ends[:-1], mode="clip") == ord("0")) & (np.diff(ends) > 1)
    rows = np.flatnonzero(padded)
    padded[rows] = pc.ascii_is_decimal(text.take(rows)).fill_null(False).to_numpy(zero_copy_only=False)
    return padded


def _longer(text: pa.Array, most_digits: int) -> np.ndarray:
    """The cells that may have more significant digits than this."""
    longer = np.diff(_offsets(text)) > most_digits + 1
    if len(rows := np.flatnonzero(longer)):
        digits = pc.ascii_trim(text.take(rows), "-+0., ")
        marks = np.diff(_offsets(digits)) - most_digits
        # Only a cell with one character to spare needs a look for its decimal mark.
        longer[rows] = marks > 1
        one_over = np.flatnonzero(marks == 1)
        longer[rows[one_over]] = pc.ascii_is_decimal(digits.take(one_over)).to_numpy(zero_copy_only=False)
    return longer


def _offsets(text: pa.Array) -> np.ndarray:
    return np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset)


def _has_long_decimal(text: pa.Array) -> bool:
    """Whether a cell has other digits than its float64 prints with, to any number of places."""
    text = _strings(text)
    for cell, number in zip(
        text.to_pylist(), np.fmax(*(parse_numbers(text, mark) for mark in DECIMAL_MARKS)), strict=True
    ):
        digits = _significant(cell)
        printed = (str(number), f"{number:.{max(len(digits), 1) - 1}e}")
        if np.isfinite(number) and digits not in map(_significant, printed):
            return True
    return False


def _significant(number: str) -> str:
    return re.sub(r"[eE].*|\D", "", number).strip("0")
