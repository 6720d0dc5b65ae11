"""The types in which a table's values came, so that a store can give them back as they were."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.kernels.decimals import LEADING_ZERO, LONG
from bitstore.schema import DTYPE_NAMES, INFERRED, NO_VALUES, Column, Dtype, Schema
from bitstore.tables.cells.arrays import as_text, flags, is_text_type, text_buffers
from bitstore.tables.cells.numbers import is_number, number_in
from bitstore.tables.evidence import Evidence
from bitstore.tables.source import RawBatch, Source
from bitstore.tables.spellings import Spellings

_FLOAT_INTEGERS = 2**53
"""From here on, float64 skips whole numbers."""
_TESTED_CELLS = 2**13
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
        self._with_nanoseconds: set[str] = set()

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
        in_matrix = None if batch.matrix is None else _of_array(batch.matrix)
        for name in self.names:
            if (position := positions.get(name)) is None:
                continue
            if in_matrix and batch.in_matrix(position):
                column = batch.matrix[:, position - batch.offset] if in_matrix.long else None
                found[name] = in_matrix if column is None else _of_array(column)
                continue
            dtype = _of_cells(batch.columns[position], name, cells_of) if source.typed else INFERRED
            if position in source.nullable and dtype != NO_VALUES:
                dtype = replace(dtype, nullable=True)
            found[name], seen = dtype, evidence.get(name)
            if isinstance(seen, Spellings) and seen.dates.has_nanoseconds:
                self._with_nanoseconds.add(name)
            has_numbers = isinstance(seen, Spellings) and seen.n_numbers and not dtype.categorical
            if has_numbers and dtype.name in ("", "str") and is_text_type(cells_of(name).type):
                texts[name] = cells_of(name)
        _type_number_texts(texts, evidence, found)
        for name, dtype in found.items():
            if dtype is not self._found[name]:
                self._found[name] = promote(self._found[name], dtype)
        return [
            name for name in found if self._found[name].is_exact and isinstance(evidence.get(name), Spellings)
        ]

    def dtypes(self, schema: Schema) -> dict[str, Dtype]:
        """The types that say more than the schema's columns do."""
        columns = {column.name: column for column in schema.stored}
        kept = {*columns, schema.target, schema.id}
        found = {
            name: dtype
            for name, dtype in self._found.items()
            if name in kept and dtype != INFERRED and not _is_implied(dtype, columns.get(name))
        }
        dates = (name for name, column in columns.items() if column.kind == "date")
        return found | {name: Dtype(long=True) for name in dates if name in self._with_nanoseconds}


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
        categories = cells.dictionary if is_text_type(cells.dictionary.type) else as_text(cells.dictionary)
        order = categories.drop_null().to_pylist() if cells.type.ordered else ()
        return replace(_of_arrow(cells.dictionary), categorical=True, order=tuple(dict.fromkeys(order)))
    own = getattr(given, "dtype", None)
    dtype, arrow_type = _of_arrow(cells), getattr(given, "type", getattr(own, "pyarrow_dtype", None))
    if arrow_type is not None:
        content = "decimal" if pa.types.is_decimal(arrow_type) else "string"
    else:
        content = pd.api.types.infer_dtype(given)
    if content == "decimal":
        dtype = Dtype("decimal", long=True)
    elif dtype.name == "str" and content != "string":  # Values that Arrow has no one type for.
        dtype = Dtype("object", long=True) if content in ("integer", "mixed-integer-float") else INFERRED
    return replace(dtype, nullable=True) if getattr(own, "na_value", None) is pd.NA else dtype


def _of_arrow(cells: pa.Array) -> Dtype:
    if pa.types.is_integer(cells.type):
        return _of_array(cells.fill_null(0).to_numpy())
    if pa.types.is_floating(cells.type):
        return _named(f"float{cells.type.bit_width}")
    return _named("str" if is_text_type(cells.type) else str(cells.type))


def _type_number_texts(
    texts: dict[str, pa.Array], evidence: Mapping[str, Any], found: dict[str, Dtype]
) -> None:
    """Change the types in `found` of the columns whose numbers, now in text, a float would not give back."""
    whole, large, others = (dict[str, pa.Array]() for _ in range(3))
    for name, text in texts.items():
        seen: Spellings = evidence[name]
        if found[name].name == "str":
            if not pc.match_substring_regex(text, _PLAIN_OR_WORD).false_count:
                continue
            if seen.n_numbers > seen.n_filled / 2:  # Such as $1,200, which is stored as a float.
                found[name] = replace(found[name], name="")
        if seen.has_long_integers:
            found[name] = promote(found[name], Dtype("object", long=True))
        if not seen.n_strays and not seen.numbers.shapes & (LEADING_ZERO | LONG):
            continue
        (whole if seen.is_integer else large if seen.numbers.largest >= 1e12 else others)[name] = text
    for name in _columns_with(whole, _zero_padded):
        found[name] = replace(found[name], name="str")
    # Programs print a float with up to 17 digits, not always the nearest. Large amounts are meant exactly.
    for group, most in ((others, 17), (large, 14)):
        for name, rows in _columns_with(group, partial(_longer, most=most + 1)).items():
            sample = group[name].take(rows[:: len(rows) // 16 + 1]).to_pylist()
            if any(_is_long_decimal(cell, most) for cell in sample):
                found[name] = promote(found[name], Dtype("decimal", long=True))


def _columns_with(texts: dict[str, pa.Array], test: Callable[..., np.ndarray]) -> dict[str, np.ndarray]:
    """The rows that pass the test, for each column that has some.

    A wide table's batches have few rows, so short columns are tested several at a time.
    """
    names, found = list(texts), dict[str, np.ndarray]()
    step = _TESTED_CELLS // len(texts[names[0]]) + 1 if names else 1
    for group in (names[first : first + step] for first in range(0, len(names), step)):
        arrays = [_strings(texts[name]) for name in group]
        passed = test(pa.concat_arrays(arrays) if group[1:] else arrays[0]).reshape(len(group), -1)
        found |= {group[place]: np.flatnonzero(passed[place]) for place in np.flatnonzero(passed.any(axis=1))}
    return found


def _strings(text: pa.Array) -> pa.Array:
    return text if text.type == pa.string() else text.cast(pa.string())


def _bytes(text: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where each cell starts, its length, and the bytes of all."""
    ends, data = text_buffers(text)
    return ends[:-1], np.diff(ends), data


def _zero_padded(text: pa.Array) -> np.ndarray:
    starts, lengths, data = _bytes(text)
    padded = (data.take(starts, mode="clip") == ord("0")) & (lengths > 1)
    rows = np.flatnonzero(padded)
    padded[rows] = flags(pc.ascii_is_decimal(text.take(rows)))
    return padded


def _longer(text: pa.Array, most: int) -> np.ndarray:
    """The cells that have more characters than this from their first significant digit to their last."""
    starts, lengths, data = _bytes(text)
    if (longer := lengths > most).any():
        # This spares most floats the trimming, which takes as long as parsing them.
        signed = data.take(starts, mode="clip") == ord("-")
        longer = lengths - signed - (data.take(starts + signed, mode="clip") == ord("0")) > most
        rows = np.flatnonzero(longer)
        longer[rows] = _bytes(pc.ascii_trim(text.take(rows), "-+0., "))[1] > most
    return longer


def _is_long_decimal(cell: str, most_digits: int) -> bool:
    """Whether a cell has other digits than its float64 prints with, to any number of places."""
    digits = _significant(cell)
    if len(digits) <= most_digits:
        return False
    plain = re.sub(r"[^-+\d.,eE]|[.,](?=.*[.,])", "", cell).replace(",", ".")
    if (exact := number_in(plain)) is None or not is_number(cell.strip()):
        return False
    printed = repr(float(exact)), f"{float(exact):.{len(digits) - 1}e}"
    return digits not in map(_significant, printed)


def _significant(number: str) -> str:
    return re.sub(r"[eE].*|\D", "", number).strip("0")
