"""How one component of a store is cut into files, and the two components that are not Zarr arrays."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np
from xxhash import xxh3_64_intdigest

from bitstore.store.backends.files import LEDGER

Index = tuple[int, ...]

COLUMNS = "table"
LAYER = "layer"
MAX_FILE_BYTES = 2**31 - 2**20
PART_BYTES = 2**24
"""What the rows of one Parquet file should take in memory while they are encoded."""


class Layout(ABC):
    """A grid of files, called chunks. Unless a subclass says otherwise, a chunk's value is its bytes."""

    name: str

    @property
    @abstractmethod
    def counts(self) -> Index:
        """The number of chunks along each axis."""

    @abstractmethod
    def key(self, index: Index) -> str:
        """The path of a chunk inside the store."""

    @abstractmethod
    def unchanged_from(self, old: Self) -> tuple[slice, ...]:
        """The chunks that hold just what they held before this component grew from `old`."""

    @property
    def file_bytes(self) -> int:
        """The most that a chunk's file can hold."""
        return MAX_FILE_BYTES

    def indices(self) -> Iterator[Index]:
        return product(*map(range, self.counts))

    def has(self, index: Index) -> bool:
        return all(at < count for at, count in zip(index, self.counts, strict=True))

    def clip(self, index: Index, values: Any) -> Any:
        return values

    def checksum(self, clipped: Any) -> int:
        """Never 0, which stands for a chunk that is not written yet."""
        return xxh3_64_intdigest(clipped) or 1

    def encode(self, values: Any) -> bytes:
        return values

    def decode(self, data: bytes, into: np.ndarray | None = None) -> Any:
        return data


@dataclass(frozen=True)
class ColumnParts(Layout):
    """The Parquet files of one group of columns. They end where a batch does, so none is ever rewritten."""

    name: str
    batch_rows: tuple[int, ...]
    part_rows: tuple[int, ...]
    """For each batch, the number at whose multiples its rows are cut."""
    cuts: tuple[int, ...] = ()
    """Further rows at which a file starts, in ascending order."""

    def _starts(self) -> Iterator[tuple[range, list[int]]]:
        """For each batch, the multiples at which a file starts, and the other rows at which one does."""
        start = 0
        for rows, step in zip(self.batch_rows, self.part_rows, strict=True):
            cuts = self.cuts[bisect_left(self.cuts, start + 1) : bisect_left(self.cuts, start + rows)]
            yield (
                range(start - start % step + step, start + rows, step),
                [start, *(c for c in cuts if c % step)],
            )
            start += rows

    @cached_property
    def counts(self) -> Index:
        return (sum(len(multiples) + len(others) for multiples, others in self._starts()),)

    @cached_property
    def edges(self) -> np.ndarray:
        """The first row of each part, and then the number of rows."""
        starts = (row for multiples, others in self._starts() for row in (*multiples, *others))
        return np.sort([*starts, sum(self.batch_rows)])

    def key(self, index: Index) -> str:
        return f"{self.name}/{self.edges[index[0]]}.parquet"

    def unchanged_from(self, old: Self) -> tuple[slice, ...]:
        return (slice(old.counts[0]),)

    def rows(self, number: int) -> range:
        return range(*self.edges[number : number + 2].tolist())

    def overlapping(self, rows: range) -> range:
        """The numbers of the parts that hold some of these rows."""
        return range(
            int(np.searchsorted(self.edges, rows.start, "right")) - 1,
            int(np.searchsorted(self.edges, rows.stop)),
        )


@dataclass(frozen=True)
class LayerFiles(Layout):
    """The layer's file and a spare copy, since no source could give a layer that has grown again."""

    digest: str
    size: int
    name: str = LAYER

    @property
    def counts(self) -> Index:
        return (2,)

    @property
    def file_bytes(self) -> int:
        return self.size + 1

    def key(self, index: Index) -> str:
        return f"{LEDGER}/{LAYER}/{self.digest}" if index[0] else f"{LAYER}/{self.digest}"

    def unchanged_from(self, old: Self) -> tuple[slice, ...]:
        return (slice(None if self == old else 0),)
