"""Where words come from, and how chosen rows and nodes are read from there."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from bitstore.io.arrays import ascends, blockwise, true_rows

Rows = range | np.ndarray
"""A range of step 1, or int64 row numbers in any order, repeats allowed."""
Nodes = range | np.ndarray
"""The same for nodes."""


def words_for(n_nodes: int) -> int:
    return -(-n_nodes // 64)


def as_array(rows: Rows) -> np.ndarray:
    return np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows


class WordSource(Protocol):
    """A picklable, thread-safe reader of a uint64 matrix."""

    @property
    def chunk_rows(self) -> int:
        """Rows that are decoded together; 0 if the words are in memory."""

    @property
    def scratch(self) -> int:
        """Bytes that one `read` takes beside its result."""

    def read(self, rows: Rows, words: range) -> np.ndarray:
        """The (rows, words) matrix. It may be a view, so callers never write to it."""


def expect(source: WordSource, rows: Rows, words: range) -> None:
    """Let a source that has an `expect` method start to fetch what will be read soon."""
    if hasattr(source, "expect"):
        source.expect(rows, words)


@dataclass(frozen=True, eq=False)
class ArrayWords:
    array: np.ndarray
    chunk_rows = 0
    scratch = 0

    def read(self, rows: Rows, words: range) -> np.ndarray:
        index = slice(rows.start, rows.stop) if isinstance(rows, range) else rows
        return self.array[index, words.start : words.stop]


@dataclass(frozen=True, eq=False)
class Cache:
    """Some ascending rows of a source, held in memory under the numbers that they have there."""

    numbers: Rows
    held: ArrayWords
    rest: WordSource | None = None
    """The source, if rows after the held ones will be read."""

    @property
    def chunk_rows(self) -> int:
        return 0 if self.rest is None else self.rest.chunk_rows

    @property
    def scratch(self) -> int:
        return 0 if self.rest is None else self.rest.scratch

    def read(self, rows: Rows, words: range) -> np.ndarray:
        if self.rest is None or not len(later := self._later(rows)):
            return self.held.read(self._places(rows), words)
        if len(later) == len(rows):
            return self.rest.read(rows, words)
        rows = as_array(rows)
        is_held, result = rows <= self.numbers[-1], np.empty((len(rows), len(words)), np.uint64)
        result[is_held] = self.held.read(self._places(rows[is_held]), words)
        result[~is_held] = self.rest.read(later, words)
        return result

    def expect(self, rows: Rows, words: range) -> None:
        if self.rest is not None:
            expect(self.rest, self._later(rows), words)

    def _later(self, rows: Rows) -> Rows:
        stop = int(self.numbers[-1]) + 1
        return range(max(rows.start, stop), rows.stop) if isinstance(rows, range) else rows[rows >= stop]

    def _places(self, rows: Rows) -> Rows:
        if not isinstance(self.numbers, range):
            return _range_if_consecutive(np.searchsorted(self.numbers, as_array(rows)))
        first = self.numbers.start
        return range(rows.start - first, rows.stop - first) if isinstance(rows, range) else rows - first


# Reading any rows and words of a matrix that is kept in tiles: a store's chunks, or a model file's.

Pick = slice | np.ndarray
ReadTile = Callable[[tuple[int, int], np.ndarray | None], np.ndarray]
"""From a tile's place in the grid to its words. If it is given room for the tile, it may fill that."""


def read_tiles(rows: Rows, words: range, shape: tuple[int, ...], read_tile: ReadTile) -> np.ndarray:
    """The (rows, words) matrix, from tiles of this shape. Each tile is read once."""
    result, (height, width) = np.empty((len(rows), len(words)), np.uint64), shape
    columns = list(split_by_chunk(words, width))
    for i, to_rows, from_rows in split_by_chunk(rows, height):
        for j, to_words, from_words in columns:
            # Where a tile is a run of the result, it is decoded in place and NumPy skips the copy.
            is_whole = isinstance(rows, range) and result[to_rows].shape == (height, width)
            into = result[to_rows] if is_whole and words.start % width == 0 else None
            result[to_rows, to_words] = read_tile((i, j), into)[from_rows, from_words]
    return result


def split_by_chunk(positions: Rows, size: int) -> Iterator[tuple[int, Pick, Pick]]:
    """For each chunk touched: its number, where its values go, and where in the chunk they lie."""
    if not len(positions):
        return
    if isinstance(positions, range):
        for edge in range(positions.start - positions.start % size, positions.stop, size):
            start, stop = max(edge, positions.start), min(edge + size, positions.stop)
            into: Pick = slice(start - positions.start, stop - positions.start)
            yield edge // size, into, slice(start - edge, stop - edge)
    else:
        order = np.argsort(positions, kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(positions[order] // size)) + 1):
            is_run = (np.diff(group) == 1).all()  # a slice is copied to much faster than a list of rows
            into = slice(int(group[0]), int(group[-1]) + 1) if is_run else group
            yield int(positions[group[0]]) // size, into, positions[group] % size


# Choosing rows and nodes by an index, and reading the chosen nodes as words side by side.

STRIP_WORDS = 128
"""A store's chunks are this wide, so reading by strips decodes each of them once."""
GROUP_ROWS = 2048


def select(numbers: Rows, key: Any, unit: str) -> Rows:
    """`numbers[key]` for a slice, a list or a mask. Consecutive numbers become a range."""
    if key is ...:
        return numbers
    if isinstance(key, slice):
        chosen = numbers[key]
        if isinstance(chosen, range) and chosen.step != 1:
            chosen = np.arange(chosen.start, chosen.stop, chosen.step)
    elif isinstance(key, range) and key.step == 1 and 0 <= key.start <= key.stop <= len(numbers):
        chosen = numbers[key.start : key.stop]
    else:
        index = _positions(key, len(numbers), unit)
        chosen = index + numbers.start if isinstance(numbers, range) else numbers[index]
    return _range_if_consecutive(chosen)


def _range_if_consecutive(rows: Rows) -> Rows:
    if not len(rows):
        return range(0)
    if isinstance(rows, np.ndarray) and rows[-1] - rows[0] == len(rows) - 1 and ascends(rows):
        return range(rows[0], rows[-1] + 1)
    return rows


def _positions(key: Any, size: int, unit: str) -> np.ndarray:
    index = np.atleast_1d(key)
    if index.dtype == bool and index.shape == (size,):
        return true_rows(index)
    if index.ndim != 1 or (index.size and index.dtype.kind not in "iu"):
        raise IndexError(f"Pick {unit}s with a slice, {unit} numbers or a mask of {size:,} booleans.")
    if index.size and not -size <= int(index.min()) <= int(index.max()) < size:
        raise IndexError(f"A {unit} number is out of range for {size:,} {unit}s.")
    index = index.astype(np.int64, copy=False)
    return blockwise(np.mod, index, size) if index.size and index.min() < 0 else index


def stop_of(nodes: Nodes) -> int:
    """The width of the narrowest prefix that holds all these nodes."""
    return nodes.stop if isinstance(nodes, range) else int(nodes.max()) + 1


def same_nodes(one: Nodes, other: Nodes) -> bool:
    if isinstance(one, range) and isinstance(other, range):
        return one == other
    return one is other or np.array_equal(as_array(one), as_array(other))


def positions_among(held: Nodes, wanted: Nodes) -> slice | np.ndarray | None:
    """Where each wanted node stands among the held ones, or None if one is not there."""
    if isinstance(held, range) and isinstance(wanted, range):
        inside = held.start <= wanted.start and wanted.stop <= held.stop
        return slice(wanted.start - held.start, wanted.stop - held.start) if inside else None
    if isinstance(held, range):
        positions = as_array(wanted) - held.start
        return positions if 0 <= positions.min() <= positions.max() < len(held) else None
    if same_nodes(held, wanted):
        return slice(None)
    order = np.argsort(held, kind="stable")
    positions = order[np.searchsorted(held, as_array(wanted), sorter=order).clip(max=len(held) - 1)]
    return positions if np.array_equal(held[positions], as_array(wanted)) else None


def word_ranges(nodes: Nodes) -> list[range]:
    """The source's words that hold these nodes, leaving out every strip that holds none."""
    if isinstance(nodes, range):
        return [range(nodes.start // 64, words_for(nodes.stop))]
    return [words for words, _ in _by_strip(nodes if ascends(nodes) else np.unique(nodes))]


def selecting_bytes(source: WordSource, nodes: Nodes) -> int:
    """What `read_nodes` holds of the source's words while it picks from them."""
    if isinstance(nodes, range):
        return 0
    return 16 * max(GROUP_ROWS, source.chunk_rows) * min(STRIP_WORDS, words_for(stop_of(nodes)))


def read_nodes(source: WordSource, rows: Rows, nodes: Nodes) -> np.ndarray:
    """C-contiguous words whose bit i is the node `nodes[i]`, with zeros after the last."""
    if isinstance(nodes, range):
        return _read_range(source, rows, nodes)
    from bitstore.kernels.bits import add_ascending, pick  # A range needs no Numba.

    if not ascends(nodes):
        distinct, positions = np.unique(nodes, return_inverse=True)
        return pick(read_nodes(source, rows, distinct), positions)
    picked, strips = np.zeros((len(rows), words_for(len(nodes))), np.uint64), list(_by_strip(nodes))
    for places, group in _row_groups(rows, max(GROUP_ROWS, source.chunk_rows)):
        part = picked[places]
        for words, span in strips:
            add_ascending(source.read(group, words), nodes[span] - 64 * words.start, part, span.start)
        picked[places] = part  # NumPy skips this copy where `part` is a view
    return picked


def _read_range(source: WordSource, rows: Rows, nodes: range) -> np.ndarray:
    first, shift = divmod(nodes.start, 64)
    words = source.read(rows, range(first, words_for(nodes.stop)))
    if shift:
        shifted = words >> np.uint64(shift)
        shifted[:, :-1] |= words[:, 1:] << np.uint64(64 - shift)
        words = shifted[:, : words_for(len(nodes))]
    tail = np.uint64(2**64 - 1 >> -len(nodes) % 64)
    if len(nodes) % 64 and (words[:, -1] > tail).any():
        words = words if words.flags.owndata else words.copy()
        words[:, -1] &= tail
    return np.ascontiguousarray(words)


def _by_strip(nodes: np.ndarray) -> Iterator[tuple[range, slice]]:
    """For each strip that holds some of the ascending nodes, its words in use and those nodes' span."""
    step = 64 * STRIP_WORDS
    edges = np.searchsorted(nodes, np.arange(0, nodes[-1] + step + 1, step)).tolist()
    for start, stop in pairwise(edges):
        if start < stop:
            yield range(nodes[start] // 64, nodes[stop - 1] // 64 + 1), slice(start, stop)


def _row_groups(rows: Any, size: int) -> Iterator[tuple[Pick, Rows]]:
    """The rows in each stretch of `size` source rows, after their places among `rows`."""
    if len(rows) <= size:
        return iter([(slice(None), rows)])
    return ((places, rows[places]) for _, places, _ in split_by_chunk(rows, size))
