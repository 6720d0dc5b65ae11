"""Joining a lookup table to rows, many to one, and the checks of keys that tables of events need too."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.errors import TableError
from bitstore.history import Rows
from bitstore.messages import option, quote
from bitstore.runtime import Plan
from bitstore.schema import Column
from bitstore.store.ids import LOOKUP_BYTES, Ids, without_zero_decimals
from bitstore.tables.cells.arrays import as_cells, as_text
from bitstore.tables.cells.columns import PLAIN_NUMBER, has_words
from bitstore.tables.cells.dates import has_time_fields

_SEPARATOR = "\x1f"
_KEY_BYTES = 150
"""What a key takes in a hash table."""


def _text(cells: pa.Array) -> pa.Array:
    if has_words(cells):
        return pc.coalesce(*map(_text, cells.flatten()))
    if has_time_fields(cells):
        cells = cells.flatten()[0]
    return without_zero_decimals(
        as_text(cells.cast(pa.int64()) if pa.types.is_temporal(cells.type) else cells)
    )


def key_texts(table: pa.Table, names: Iterable[str]) -> pa.Array:
    """One text for each row's key, or null if a part of it is missing. 18, 18.0 and "18" are the same."""
    first, *others = (_text(as_cells(table.column(name))) for name in names)
    return pc.binary_join_element_wise(first, *others, _SEPARATOR) if others else first


class LookupTable:
    """It is held in memory if it fits, and is otherwise read once for each call."""

    def __init__(self, rows: Rows, keys: Sequence[str], columns: Sequence[Column], room: int) -> None:
        """`keys` are the table's own names for them, and `columns` those that the store has from it."""
        self._rows, self._keys = rows, list(keys)
        self._sources = {c.name: str(c.derived.column) for c in columns if c.derived}
        self.row_bytes = sum(32 + c.cell_bytes + 8 * c.size for c in columns)
        self.is_held = rows.n_rows * (self.row_bytes + _KEY_BYTES) <= room

    def _indexed(self, wanted: pa.Array | None) -> tuple[pd.Index, pa.Table]:
        keys, parts = [], []
        for part in self._rows.read(list(dict.fromkeys([*self._keys, *self._sources.values()]))):
            texts = key_texts(part, self._keys)
            kept = texts.is_valid() if wanted is None else pc.is_in(texts, wanted)
            keys.append(texts.filter(kept).to_numpy(zero_copy_only=False))
            parts.append(
                pa.table({name: part[source] for name, source in self._sources.items()}).filter(kept)
            )
        return pd.Index(np.concatenate(keys), object), pa.concat_tables(parts).combine_chunks()

    @cached_property
    def _held(self) -> tuple[pd.Index, pa.Table]:
        return self._indexed(None)

    def find(self, keys: pa.Array) -> tuple[pa.Table, int]:
        """The values for each key, null where it has no row, and the number of those."""
        coded = keys.dictionary_encode()
        index, values = self._held if self.is_held else self._indexed(coded.dictionary)
        found = index.get_indexer(pd.Index(coded.dictionary.to_numpy(zero_copy_only=False), object))
        rows = np.append(found, -1)[coded.indices.fill_null(-1).to_numpy()]
        return values.take(pa.array(rows, mask=rows < 0)), int((rows < 0).sum())


def check_unique(rows: Rows, keys: Sequence[str], name: str, plan: Plan) -> None:
    ids = Ids(lambda: (key_texts(part, keys) for part in rows.read(list(keys))))
    if (row := ids.first_repeat(plan.reserve(LOOKUP_BYTES, "checking the keys"))) is None:
        return
    for part in rows.read(list(keys)):
        if row < len(part):
            break
        row -= len(part)
    key = " and ".join(f"{quote(each)} {quote(_shown(as_cells(part[each])[row:][:1]))}" for each in keys)
    raise TableError(
        f"The key {key} is repeated in {quote(name)}, and a lookup table has one row for each key. Take the "
        f"repeats out, add a column to {option('on')}, or name the {option('time')} of a table of events."
    )


def _shown(cell: pa.Array) -> object:
    return (cell if pa.types.is_temporal(cell.type) else _text(cell))[0].as_py()


def _key_type(column: Column, rows: Rows) -> str | None:
    """What the first of a key's cells hold. None if they could match numbers as well as text."""
    if column.kind == "date":
        return f"dates with{'' if column.zone else 'out'} a time zone"
    if column.kind in ("vector", "set"):
        raise TableError(f"Column {quote(column.name)} holds lists, so it cannot be a key. Choose another.")
    parts = (key_texts(part, [column.name]).drop_null() for part in rows.read([column.name]))
    if (texts := next(filter(len, parts), None)) is None:
        return None
    if pc.match_substring_regex(texts, r"^0\d+$").true_count:
        return "codes with leading zeros"
    n_numbers = pc.match_substring_regex(texts, PLAIN_NUMBER).true_count
    if n_numbers == len(texts) and column.kind == "number":
        return "numbers"
    return None if n_numbers else "text"


def check_key_types(ours: Column, rows: Rows, theirs: Column, related: Rows, name: str) -> None:
    """Refuse keys that could never match, or that have lost their leading zeros on one side."""
    types = _key_type(ours, rows), _key_type(theirs, related)
    has_dates = "date" in (ours.kind, theirs.kind)
    if types[0] != types[1] and (has_dates or ("numbers" in types and None not in types)):
        raise TableError(
            f"The keys are of different types: the store's {quote(ours.name)} holds {types[0] or 'codes'}, "
            f"and {quote(theirs.name)} of {quote(name)} holds {types[1] or 'codes'}. Write both alike."
        )
