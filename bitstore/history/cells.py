"""A table's stored values as the keys, times and numbers that are summarised."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa

from bitstore.kernels import history as kernels
from bitstore.kernels.history import NO_KEY
from bitstore.kernels.simd import read_only
from bitstore.schema import FULL
from bitstore.tables.cells.arrays import as_cells, as_text, flags, floats, holds_numbers
from bitstore.tables.cells.columns import has_words, parse_finite
from bitstore.tables.cells.dates import Moments, holds_times


@dataclass(frozen=True)
class Rows:
    """A table that can be read as often as needed: `read(names)` gives those columns, in batches."""

    n_rows: int
    read: Callable[[list[str]], Iterable[pa.Table]]

    @classmethod
    def of(cls, table: pa.Table) -> "Rows":
        return cls(len(table), lambda names: [table.select(names)])

    def batches(self, names: Iterable[str], size: int) -> Iterator[tuple[int, pa.Table]]:
        """Batches of `size` rows but for the last, each with the number of its first row."""
        start, held = 0, list[pa.Table]()
        for table in self.read(list(dict.fromkeys(names))) if self.n_rows else ():
            if held and held[0].schema != table.schema:  # Parts of a store may differ in their types.
                yield start, (rest := pa.concat_tables(held))
                start, held = start + len(rest), []
            held.append(table)
            while sum(map(len, held)) >= size:
                table = pa.concat_tables(held)
                yield start, table[:size]
                start, held = start + size, [table[size:]]
        if sum(map(len, held)):
            yield start, pa.concat_tables(held)


def column_of(table: pa.Table, name: str) -> pa.Array:
    return as_cells(table.column(name))


def numbers(cells: pa.Array) -> np.ndarray:
    """Numbers, or dates as microseconds, which float64 holds exactly. NaN is missing, and so is a word."""
    if has_words(cells):
        cells = cells.flatten()[0]
    if holds_numbers(cells):
        values = floats(cells)
        return np.where(np.isinf(values), np.nan, values)
    if holds_times(cells):
        moments = cells.cast(pa.timestamp("us"), safe=False) if pa.types.is_timestamp(cells.type) else cells
        times = Moments.of(moments).times
        return np.where(np.isnat(times), np.nan, times.view(np.int64))
    return parse_finite(as_text(cells), FULL)


def hashes(cells: pa.Array, any_case: bool = False) -> np.ndarray:
    """63 bits for each cell, or NO_KEY. They are the same for 18, 18.0 and the text "18"."""
    kind, keys = cells.type, np.empty(len(cells), np.int64)
    if has_words(cells):
        by_value, by_word = (hashes(part, any_case) for part in cells.flatten())
        return np.where(by_word == NO_KEY, by_value, by_word)
    if pa.types.is_dictionary(kind):
        known = np.append(hashes(cells.dictionary, any_case), NO_KEY)
        return known[cells.indices.cast(pa.int64()).fill_null(-1).to_numpy()]
    if kind in (pa.string(), pa.large_string()):
        _, offsets, text = cells.buffers()
        ends = np.frombuffer(offsets or b"", np.int32 if kind == pa.string() else np.int64)[cells.offset :]
        ends = read_only(ends[: len(cells) + 1], np.int64)
        kernels.hash_texts(ends, read_only(np.frombuffer(text or b"", np.uint8), np.uint8), any_case, keys)
    elif pa.types.is_integer(kind) and kind != pa.uint64():
        kernels.hash_integers(read_only(cells.fill_null(0).to_numpy(), np.int64), keys)
    elif pa.types.is_floating(kind) or holds_times(cells):
        values = numbers(cells)
        whole = (np.floor(values) == values) & (np.abs(values) < 2.0**63)
        kernels.hash_integers(read_only(np.where(whole, values, 0), np.int64), keys)
        if not whole.all():
            keys[~whole] = hashes(pa.array(values[~whole], from_pandas=True).cast(pa.string()))
    else:
        return hashes(cells.cast(pa.string()), any_case)
    if cells.null_count:
        keys[flags(cells.is_null())] = NO_KEY
    return keys


def keys_of(table: pa.Table, names: Sequence[str]) -> np.ndarray:
    """One key for the cells in these columns, or NO_KEY if one is missing. With no columns, it is 0."""
    keys = hashes(column_of(table, names[0])) if names else np.zeros(len(table), np.int64)
    for name in names[1:]:
        kernels.combine_keys(keys, hashes(column_of(table, name)))
    return keys


@lru_cache(4096)
def class_key(level: str) -> int:
    return int(hashes(pa.array([level]), any_case=True)[0])
