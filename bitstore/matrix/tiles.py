"""Reading any rows and words of a matrix that is kept in tiles: a store's chunks, or a model file's."""

from collections.abc import Callable, Iterator

import numpy as np

from bitstore.matrix.sources import Rows

Pick = slice | np.ndarray
ReadTile = Callable[[tuple[int, int], np.ndarray | None], np.ndarray]
"""From a tile's place in the grid to its words. If it is given room for the tile, it may fill that."""


def read_tiles(rows: Rows, words: range, shape: tuple[int, ...], read_tile: ReadTile) -> np.ndarray:
    """The (rows, words) matrix, from tiles of this shape. Each tile is read once."""
    result, (height, width) = np.empty((len(rows), len(words)), np.uint64), shape
    for i, to_rows, from_rows in split_by_chunk(rows, height):
        for j, to_words, from_words in split_by_chunk(words, width):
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
