"""What a scan keeps about a column, in bounded memory."""

from collections.abc import Callable, Sequence, Sized
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.messages import quote
from bitstore.schema import Column
from bitstore.tables import limits
from bitstore.tables.cells.arrays import as_text, distinct

Locate = Callable[[int], str]
"""From a row of a batch to its place in the user's table."""

SAMPLE_SIZE = 1000
_NO_VALUES = pa.array([], pa.string())


class Example(NamedTuple):
    """A cell to show in a message."""

    text: str
    place: str

    @classmethod
    def first(cls, where: np.ndarray, cells: pa.Array, locate: Locate) -> "Example":
        row = int(where.argmax())
        cell = cells[row]
        text = cell.cast(pa.string()) if pa.types.is_temporal(cell.type) else cell.as_py()
        return cls(str(text).strip(), locate(row))

    def __str__(self) -> str:
        return f"{quote(self.text)} in {self.place}"


class Evidence:
    """A scan hands each batch of a column's cells to one of these."""

    def add(self, cells: pa.Array, locate: Locate) -> pa.Array:
        """Take note of the cells, and return them in the form that is quickest to read again."""
        raise NotImplementedError

    def was_read_as(self, column: Column, style: str | None) -> bool:
        """Whether the cells that `add` returned are right for this column and style."""
        return True

    @property
    def watches_numbers(self) -> bool:
        """Whether there is anything to learn from cells whose type says that they are numbers."""
        return True

    @property
    def n_bytes(self) -> int:
        """The memory that grows with the number of distinct cells."""
        return 0


class LevelCounts(Evidence):
    """The distinct texts of a column that is known to be a category."""

    def __init__(self, large: bool) -> None:
        self.levels = Distinct(large)

    def add(self, cells: pa.Array, locate: Locate) -> pa.Array:
        spellings, indices = distinct(cells)
        counts = np.bincount(indices, minlength=len(spellings))
        self.levels.add(as_text(spellings).filter(counts > 0), counts[counts > 0])
        return as_dictionary(spellings, indices)

    @property
    def n_bytes(self) -> int:
        return self.levels.n_bytes


def as_dictionary(spellings: pa.Array, indices: np.ndarray) -> pa.Array:
    return pa.DictionaryArray.from_arrays(indices.astype(np.min_scalar_type(-len(spellings))), spellings)


class Distinct:
    """Distinct texts with their counts, up to the limit on classes or, if `large`, that on levels."""

    def __init__(self, large: bool = False) -> None:
        self.large = large
        self.n_cells = 0
        self.overflowed = False
        """Whether the texts passed the limit, and were given up."""
        self._values = [_NO_VALUES]
        self._counts: list[np.ndarray] = [np.empty(0)]
        self._first: list[str] = []
        self._hashes: list[np.ndarray] = []
        self._n_distinct = self._n_counted = 0

    def add(self, values: pa.Array, counts: np.ndarray, count_on: bool = False) -> None:
        """Add texts with their counts. With `count_on`, those past the limit are still counted."""
        if values.null_count:
            values, counts = values.drop_null(), counts[values.is_valid().to_numpy(zero_copy_only=False)]
        self.n_cells += int(counts.sum())
        if not self.overflowed:
            self._values.append(values)
            self._counts.append(counts)
            if _is_due(self._values) or not self.large:
                self._merge(count_on)
        elif self._hashes and count_on:
            self._hashes.append(_hashed(values))
            if _is_due(self._hashes):
                self._merge_hashes()

    def has_all(self, values: pa.Array) -> bool:
        """Whether these texts are surely among the kept ones. Many levels are not searched."""
        known = self._values[0]
        return len(known) <= SAMPLE_SIZE and pc.index_in(values, known).null_count == values.null_count

    def _merge(self, count_on: bool = False) -> None:
        if len(self._values) == 1:
            return
        encoded = pa.concat_arrays(self._values).dictionary_encode()
        values = encoded.dictionary
        self._values = [values]
        self._counts = [np.bincount(encoded.indices.to_numpy(), np.concatenate(self._counts))]
        self._n_distinct, self._n_counted = len(values), self.n_cells
        most = limits.MAX_LEVELS if self.large else limits.MAX_CLASSES
        if len(values) > most or values.nbytes > (
            limits.MAX_LEVEL_BYTES if self.large else limits.MAX_CLASS_BYTES
        ):
            self.overflowed, self._first = True, values[:SAMPLE_SIZE].to_pylist()
            self._values, self._counts = [_NO_VALUES], [np.empty(0)]
            self._hashes = [_hashed(values)] if count_on else []

    def _merge_hashes(self) -> None:
        if len(self._hashes) > 1:
            hashes = pd.unique(np.concatenate(self._hashes))
            self._n_distinct, self._n_counted = len(hashes), self.n_cells
            self._hashes = [hashes] if len(hashes) <= limits.MAX_LEVELS else []

    @property
    def values(self) -> pa.Array:
        """In order of first appearance; none after an overflow."""
        self._merge()
        return self._values[0]

    def texts(self) -> list[str]:
        return self.values.to_pylist()

    def counts(self) -> dict[str, int]:
        return dict(zip(self.texts(), self._counts[0].astype(np.int64).tolist(), strict=True))

    def commonest(self, most: int) -> dict[str, int]:
        """The texts that repeat most, with their counts; none after an overflow."""
        values, counts = self.values, self._counts[0].astype(np.int64)
        repeated = np.flatnonzero(counts > 1)
        chosen = repeated[np.argsort(-counts[repeated], kind="stable")[:most]]
        return dict(zip(values.take(chosen).to_pylist(), counts[chosen].tolist(), strict=True))

    @property
    def sample(self) -> list[str]:
        """The first distinct texts."""
        return self.values[:SAMPLE_SIZE].to_pylist() or self._first

    def __len__(self) -> int:
        """The number of distinct texts, as far as they were counted."""
        self._merge()
        self._merge_hashes()
        return self._n_distinct

    @property
    def share(self) -> float:
        """Distinct texts for each cell, as far as they were counted."""
        return len(self) / max(self._n_counted, 1)

    @property
    def n_bytes(self) -> int:
        """What the texts take: as Arrow's strings now, and as Python's in the schema later."""
        held = self._values[0]
        return (3 * held.nbytes + 150 * len(held) if len(held) else 0) + 40 * sum(map(len, self._hashes))


def _is_due(pieces: Sequence[Sized]) -> bool:
    """Merging only when the new pieces outweigh the merged one keeps the whole work linear."""
    return sum(map(len, pieces[1:])) >= len(pieces[0])


def _hashed(values: pa.Array) -> np.ndarray:
    return pd.util.hash_array(values.to_numpy(zero_copy_only=False), categorize=False)
