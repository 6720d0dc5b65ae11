"""Stored columns as Arrow arrays in the user's types, each of which must be known before a stream starts."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.schema import Column, Dtype
from bitstore.tables.cells.arrays import as_text, is_text_type
from bitstore.tables.cells.columns import has_words
from bitstore.tables.cells.dates import has_time_fields
from bitstore.tables.stored import NULLABLE, are_decimals, categorical, in_users_type


class ArrowColumn:
    """Finds the one type that holds every value of a column, and then converts runs of them to it.

    Numbers are stored as floats, and codes as text, so only the values tell whether all are integers.
    """

    def __init__(self, column: Column, dtype: Dtype) -> None:
        self.column, self.dtype = column, dtype
        self.is_settled = False
        """Whether no further run could change the type."""
        self.has_nulls = False
        self._values = pa.null()
        self._is_empty, self._is_ordered = True, bool(dtype.order)

    def add(self, cells: pa.Array) -> None:
        """Take note of a run of stored values."""
        cells = self._plain(cells)
        self.has_nulls |= cells.null_count > 0
        if (is_empty := cells.null_count == len(cells)) and not self._is_empty:
            return
        kind = self._own_type(cells)
        kind = kind if self._is_empty or kind == self._values else _for_both(kind, self._values)
        self._values, self._is_empty = kind or cells.type, is_empty
        if self._is_ordered:
            self._is_ordered = categorical(self._cast(cells), self.dtype.order).cat.ordered
        is_declared = self.dtype.name not in ("", "null") and not self.dtype.long
        is_final = is_declared or (self._values == cells.type and not pa.types.is_integer(cells.type))
        may_overflow = getattr(self._values, "unit", None) == "ns"
        self.is_settled = is_final and not (is_empty or self._is_ordered or may_overflow)

    @property
    def type(self) -> pa.DataType:
        if self.dtype.categorical and not pa.types.is_nested(self._values):
            return pa.dictionary(pa.int32(), self._values, self._is_ordered)
        return self._values

    def convert(self, cells: pa.Array) -> pa.Array:
        cells = self._cast(self._plain(cells))
        if not pa.types.is_dictionary(self.type):
            return cells
        if self._is_ordered:
            return pa.array(categorical(cells, self.dtype.order)).cast(self.type)
        return cells.dictionary_encode()

    def _plain(self, cells: pa.Array) -> pa.Array:
        """Arrow's readers take no column of two types, so numbers among words are given as text."""
        if has_words(cells):
            values, words = cells.flatten()
            return pc.coalesce(words, as_text(self._plain(values)))
        return in_users_type(cells, self.column, self.dtype) if has_time_fields(cells) else cells

    def _own_type(self, cells: pa.Array) -> pa.DataType | None:
        if self.column.is_numeric and self.column.levels:
            return cells.type
        cells = in_users_type(cells, self.column, self.dtype)
        if not are_decimals(cells, self.dtype) or cells.null_count == len(cells):
            return cells.type
        try:
            return _decimal_for(pa.infer_type(list(map(Decimal, pc.unique(cells.drop_null()).to_pylist()))))
        except pa.ArrowInvalid:
            return None

    def _cast(self, cells: pa.Array) -> pa.Array:
        if cells.type == self._values:
            return cells
        if pa.types.is_temporal(cells.type):
            return cells.cast(self._values, safe=False)
        return (as_text(cells) if is_text_type(cells.type) else cells).cast(self._values)


def _for_both(one: Any, other: pa.DataType) -> pa.DataType | None:
    if pa.types.is_temporal(other):  # Only microseconds reach a date such as 9999-12-31.
        return other if other.unit == "us" else one
    return _decimal_for(one, other)


def _decimal_for(*kinds: Any) -> pa.DataType | None:
    """The type of 128 bits for both decimals and integers, if there is one."""
    if None in kinds or not any(map(pa.types.is_decimal, kinds)):
        return None
    if not all(pa.types.is_decimal(kind) or pa.types.is_integer(kind) for kind in kinds):
        return None
    digits = [(k.precision - k.scale, k.scale) if pa.types.is_decimal(k) else (20, 0) for k in kinds]
    whole, scale = map(max, zip(*digits, strict=True))
    return pa.decimal128(whole + scale, scale) if whole + scale <= 38 else None


def arrow_schema(columns: Mapping[str, ArrowColumn]) -> pa.Schema:
    """Its metadata tells pandas which columns have NA, without which long integers would become floats."""
    schema = pa.schema((name, column.type) for name, column in columns.items())
    nullable = {
        field.name: pd.array([], NULLABLE[field.type])
        for field, column in zip(schema, columns.values(), strict=True)
        if field.type in NULLABLE and (column.dtype.nullable or (column.dtype.long and column.has_nulls))
    }
    if not nullable:
        return schema
    return schema.with_metadata(pa.Schema.from_pandas(pd.DataFrame(nullable), preserve_index=False).metadata)
