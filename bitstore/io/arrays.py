"""Arrays with an entry for each row of a table, which a long table keeps in temporary files.

Where an array is kept follows from its length alone, and never from the budget.
"""

import mmap
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from bitstore.io.scratch import Scratch, check_room
from bitstore.runtime import Plan

MEMORY_ROWS = 2**20
"""An array that is collected from more rows than this goes to disk."""
BLOCK_ROWS = 2**18
_SLICE_ROWS = 2**20
"""A slice of at most this many rows is an ordinary array."""
_GROUPING_BYTES = 112
"""What a row takes while it is sorted into its group."""
_REDUCTIONS = (np.add, np.minimum, np.maximum, np.fmin, np.fmax, np.logical_and, np.logical_or)


class DiskArray(np.ndarray):
    """An array in a temporary file. Unlike NumPy's, a slice of it is a copy.

    Indexing its rows, ufuncs and reductions such as `max` read the file in blocks, and a long result is
    another `DiskArray`. Anything else works as on any array, through a memory map that then fills the memory.
    """

    _file: Scratch | None = None
    """A view or a copy that NumPy makes has none, and is an ordinary array."""

    @classmethod
    def of(cls, file: Scratch, shape: tuple[int, ...], dtype: np.dtype) -> "DiskArray":
        array = cls(shape, dtype, mmap.mmap(file.fileno(), 0))
        array._file = file
        return array

    def __getitem__(self, key: Any) -> Any:
        if self._file and isinstance(key, slice):
            if key == slice(None):
                return self
            if len(rows := range(len(self))[key]) <= _SLICE_ROWS:
                return self._read(rows)
            return collect(self._read(rows[part]) for part in row_blocks(len(rows)))
        if self._file and isinstance(key, int | np.integer):
            row = range(len(self))[key]
            return self._read(range(row, row + 1))[0]
        if self._file and isinstance(key, np.ndarray) and key.ndim == 1:
            if key.dtype == bool and len(key) == len(self):
                return collect(self[rows][key[rows]] for rows in row_blocks(len(self)))
            if key.dtype.kind == "i" and len(key) and 0 <= key.min() <= key.max() < len(self):
                return blockwise(self._take, key)
        return np.asarray(self)[key]

    def _read(self, rows: range) -> np.ndarray:
        assert self._file
        if rows.step != 1:
            return self._take(np.arange(rows.start, rows.stop, rows.step))
        values = np.empty((len(rows), *self.shape[1:]), self.dtype)
        return self._file.read(rows.start * self.strides[0], values) if len(rows) else values

    def _take(self, rows: np.ndarray) -> np.ndarray:
        """Each block that has some of the rows is read once."""
        values, order = np.empty((len(rows), *self.shape[1:]), self.dtype), np.argsort(rows, kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(rows[order] // BLOCK_ROWS)) + 1):
            if len(own := rows[places]):
                values[places] = self._read(range(own[0], int(own[-1]) + 1))[own - own[0]]
        return values

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        is_plain = self._file is not None and options.get("where", True) is True and "out" not in options
        if is_plain and method == "__call__" and ufunc.nout == 1 and not ufunc.signature:
            shapes = [np.shape(each) for each in inputs]
            if all(shape in ((), self.shape) for shape in shapes):
                return blockwise(lambda *blocks: ufunc(*blocks, **options), *inputs)
        is_whole = is_plain and self.ndim == 1 and not options.get("keepdims") and "initial" not in options
        if is_whole and method == "reduce" and ufunc in _REDUCTIONS:
            parts = [ufunc.reduce(self[rows], **options) for rows in row_blocks(len(self))]
            return ufunc.reduce(parts, **options)
        options = {
            name: tuple(map(_plain, given)) if name == "out" else _plain(given)
            for name, given in options.items()
        }
        return getattr(ufunc, method)(*map(_plain, inputs), **options)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)


def _plain(values: Any) -> Any:
    return np.asarray(values) if isinstance(values, DiskArray) else values


def is_on_disk(values: Any) -> bool:
    return isinstance(values, DiskArray) and values._file is not None


def in_memory(values: Any) -> Any:
    """A `DiskArray` as an ordinary array, and anything else as it is."""
    return values._read(range(len(values))) if is_on_disk(values) else values


def is_long(n_rows: int) -> bool:
    return n_rows > MEMORY_ROWS


def rows_in_memory(n_rows: int) -> int:
    """The most rows of a collected array that are held at once."""
    return min(n_rows, MEMORY_ROWS)


def thinned(values: np.ndarray) -> np.ndarray:
    """All the values or, of a long array, about a block of them at even steps."""
    return values[:: len(values) // BLOCK_ROWS] if is_long(len(values)) else values


def row_blocks(n_rows: int) -> Iterator[slice]:
    """At least one block, so that an empty result has a type."""
    return (slice(start, min(start + BLOCK_ROWS, n_rows)) for start in range(0, max(1, n_rows), BLOCK_ROWS))


class _Collector:
    def __init__(self) -> None:
        self.held: list[np.ndarray] = []
        self.n_rows = 0
        self.file: Scratch | None = None

    def add(self, block: np.ndarray) -> None:
        self.held.append(block)
        self.n_rows += len(block)
        if is_long(self.n_rows) and not block.dtype.hasobject:
            self.file = self.file or Scratch()
            check_room(self.file.size // 8 + block.nbytes, "the targets and other values of a long table")
            for each in filter(len, self.held):
                self.file.append(np.ascontiguousarray(each, self.held[0].dtype).view(np.uint8))
            self.held = [self.held[0][:0].copy()]

    def result(self) -> np.ndarray:
        if self.file:
            return DiskArray.of(self.file, (self.n_rows, *self.held[0].shape[1:]), self.held[0].dtype)
        return self.held[0] if len(self.held) == 1 else np.concatenate(self.held)


def collect_each(blocks: Iterable[Sequence[np.ndarray]]) -> list[np.ndarray]:
    """`collect` for several arrays, whose blocks come together."""
    collectors: list[_Collector] = []
    for parts in blocks:
        collectors = collectors or [_Collector() for _ in parts]
        for collector, part in zip(collectors, parts, strict=True):
            collector.add(part)
    return [collector.result() for collector in collectors]


def collect(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """`np.concatenate` for blocks of one type, into a `DiskArray` if they are long. No block gives no row."""
    return next(iter(collect_each([block] for block in blocks)), np.empty(0))


def blockwise(function: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
    """Apply a function of each row on its own. If an array is on disk, all of its length go in blocks."""
    if not (n_rows := next((len(each) for each in arguments if is_on_disk(each)), 0)):
        return function(*arguments)
    are_rows = [np.shape(each)[:1] == (n_rows,) for each in arguments]
    return collect(
        function(
            *(each[rows] if is_rows else each for each, is_rows in zip(arguments, are_rows, strict=True))
        )
        for rows in row_blocks(n_rows)
    )


def groupwise(
    function: Callable[..., Sequence[np.ndarray]],
    keys: np.ndarray,
    *columns: np.ndarray,
    plan: Plan,
    purpose: str,
) -> Sequence[np.ndarray]:
    """Apply `function(keys, *columns)`, whose results for a row follow from the rows with its key.

    Keys are uint64 hashes. On disk, the rows are partitioned by them. Each part keeps their order.
    """
    if not is_on_disk(keys):
        plan.reserve(_GROUPING_BYTES * len(keys), purpose)
        return function(keys, *columns)
    n_parts, blocks, counts = len(keys) // (2 * BLOCK_ROWS) + 1, list(row_blocks(len(keys))), []

    def sort(rows: slice) -> list[np.ndarray]:
        parts = ((keys[rows] >> 32) % n_parts).astype(np.uint16)
        counts.append(np.bincount(parts, minlength=n_parts))
        order = np.argsort(parts, kind="stable")
        return [order.astype(np.int32), *(values[rows][order] for values in (keys, *columns))]

    def transposed(arrays: Sequence[np.ndarray], sizes: np.ndarray) -> Iterator[list[np.ndarray]]:
        """The arrays hold a matrix of runs with these sizes, row by row. Join the runs of each column."""
        runs = [slice(*ends) for ends in pairwise([0, *sizes.cumsum().tolist()])]
        for column in range(sizes.shape[1]):
            yield [np.concatenate([each[run] for run in runs[column :: sizes.shape[1]]]) for each in arrays]

    def unsort(rows: slice, results: list[np.ndarray]) -> list[np.ndarray]:
        places = np.empty(len(results[0]), np.int64)
        places[orders[rows]] = np.arange(len(places))
        return [values[places] for values in results]

    orders, *by_block = collect_each(map(sort, blocks))
    sizes = np.array(counts)
    plan.reserve(_GROUPING_BYTES * sizes.sum(axis=0).max(), purpose)
    by_part = collect_each(function(*part) for part in transposed(by_block, sizes) if len(part[0]))
    return collect_each(map(unsort, blocks, transposed(by_part, sizes.T)))


def row_numbers(rows: range | np.ndarray) -> np.ndarray:
    """A range of step 1 as an array, which is on disk if it is long."""
    if not isinstance(rows, range):
        return rows
    return collect(rows.start + np.arange(part.start, part.stop) for part in row_blocks(len(rows)))


def true_rows(mask: np.ndarray) -> np.ndarray:
    """`np.flatnonzero`, in blocks for a mask on disk."""
    if not is_on_disk(mask):
        return np.flatnonzero(mask)
    return collect(rows.start + np.flatnonzero(mask[rows]) for rows in row_blocks(len(mask)))


def ascends(values: range | np.ndarray, strictly: bool = True) -> bool:
    if isinstance(values, range):
        return True
    blocks = (values[rows.start : rows.stop + 1] for rows in row_blocks(len(values)))
    return all((np.greater if strictly else np.greater_equal)(own[1:], own[:-1]).all() for own in blocks)
