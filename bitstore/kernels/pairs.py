"""Nodes on one or two columns: draw them, and project, compare and pack with a row in each lane.

Columns are numbered with the numeric ones first. A cell is 32 bits: a standardised float32 with NaN
for missing, or a category's code.
"""

from typing import Any

import numpy as np

from bitstore.kernels.draws import below, draw, normal, normal_lanes, scramble
from bitstore.kernels.simd import (
    WIDE,
    aligned_zeros,
    element,
    inlined,
    kernel,
    load,
    prefetch,
    reinterpret,
    splat,
    store,
    total,
    where,
)

LANES = 64 if WIDE else 32
RUN = 16  # half words that a row gets at a time: a cache line
INFINITY = 0x7F800000  # as a float32's bits; NaN is above it
UNSEEN = np.int32(-2).view(np.uint32)
NO_COLUMN = -1

TERM = np.dtype(
    [("column", "i4"), ("weight", "f4"), ("missing", "f4"), ("low", "u4"), ("high", "u4")], align=True
)
"""A node's use of one column: a number's weight and its term when missing, or the key of a category.

A category's term with a weight of 0 tests for one level instead: it is 1 where the code equals `low`.
"""


@inlined
def _project(cells: Any, term: Any, n_numeric: int) -> Any:
    if term.column < n_numeric:
        numbers = reinterpret(cells, np.float32)
        return where(numbers != numbers, term.missing, numbers * term.weight)
    if term.weight == 0:
        return where(cells == term.low, 1, reinterpret(cells & 0, np.float32))
    return where(cells == UNSEEN, 0, normal_lanes(scramble(cells, term.low, term.high)))


@inlined
def _project_cell(cell: np.uint32, term: Any, n_numeric: int) -> np.float32:
    """One cell's term, by the code that encodes rows: a row on a threshold must fall on the same side."""
    return total(_project(splat(cell, 1), term, n_numeric))


def project_cells(cells: np.ndarray, term: Any, n_numeric: int) -> np.ndarray:
    values = np.empty(len(cells), np.float32)
    _project_cells(cells, term, n_numeric, values)
    return values


@kernel
def _project_cells(cells: np.ndarray, term: Any, n_numeric: int, values: np.ndarray) -> None:
    for i in range(len(cells)):
        values[i] = _project_cell(cells[i], term, n_numeric)


@kernel
def draw_pairs(
    keys: np.ndarray,
    n_numeric: int,
    offsets: np.ndarray,
    points: np.ndarray,
    terms: np.ndarray,
    thresholds: np.ndarray,
) -> None:
    """Draw the weights and thresholds of nodes whose terms already name their columns.

    `points[offsets[c]:offsets[c + 1]]` are the sorted cells of column c that a threshold may pass through.
    """
    for n in range(len(keys)):
        key, single = keys[n], terms[n, 1].column == NO_COLUMN
        thresholds[n] = 0
        for side in range(1 if single else 2):
            term = terms[n, side]
            bits = draw(key, 2 + side)
            term.weight = normal(bits)
            term.low, term.high = np.uint32(bits), np.uint32(bits >> np.uint64(32))
            term.missing = term.weight * normal(draw(key, 4 + side))
            cells = points[offsets[term.column] : offsets[term.column + 1]]
            # A cut at a column's extreme would part no rows, so a lone column is cut between two values.
            between = single and len(cells) > 1
            at = below(draw(key, 6 + side), len(cells) - between)
            value = _project_cell(cells[at], term, n_numeric)
            if between:
                value = (value + _project_cell(cells[at + 1], term, n_numeric)) * np.float32(0.5)
            thresholds[n] += value


@inlined
def _term(tiles: np.ndarray, start: int, term: Any, n_numeric: int, plain: bool) -> Any:
    cells = load(tiles, start + term.column * LANES, LANES)
    return reinterpret(cells, np.float32) * term.weight if plain else _project(cells, term, n_numeric)


@inlined
def _half_word(
    tiles: np.ndarray, start: int, terms: Any, thresholds: Any, first: int, n_numeric: int, plain: bool
) -> Any:
    """The outputs of 32 nodes for the tile of rows at `start`. `plain` cells are numbers, none missing."""
    bits = splat(np.uint32(0), LANES)
    for n in range(first, min(first + 32, len(thresholds))):
        one, other = terms[np.uint64(n), 0], terms[np.uint64(n), 1]
        value = _term(tiles, start, one, n_numeric, plain)
        if other.column != NO_COLUMN:
            value = value + _term(tiles, start, other, n_numeric, plain)
        bits = where(value > thresholds[np.uint64(n)], bits | (1 << (n - first)), bits)
    return bits


@inlined
def _fill_tiles(cells: np.ndarray, tiles: np.ndarray) -> bool:
    """Turn rows into tiles of (columns, LANES), and tell whether any cell, as a number, is missing."""
    n_columns, largest = cells.shape[1], 0
    for left in range(0, n_columns, 16):  # a cache line of each row at a time
        for row in range(len(cells)):
            start = row // LANES * n_columns * LANES + row % LANES
            for column in range(left, min(left + 16, n_columns)):
                cell = element(cells, row * n_columns + column)
                tiles[np.uint64(start + column * LANES)] = cell
                largest = max(largest, cell & 0x7FFFFFFF)
    return largest > INFINITY


def encode_pairs(
    cells: np.ndarray, n_numeric: int, terms: Any, thresholds: np.ndarray, halves: np.ndarray
) -> None:
    """Write the bits of (rows, columns) cells into `halves`, the words seen as uint32."""
    # Several tiles share each run of nodes, which teaches the processor that run's branches.
    n_tiles = max(1, min(8, 2**16 // (cells.shape[1] * LANES), -(-len(cells) // LANES)))
    scratch = aligned_zeros((RUN + n_tiles * cells.shape[1]) * LANES, np.uint32)
    _encode(cells, n_numeric, terms, thresholds, halves, scratch[RUN * LANES :], scratch[: RUN * LANES])


@kernel
def _encode(
    cells: np.ndarray,
    n_numeric: int,
    terms: Any,
    thresholds: np.ndarray,
    halves: np.ndarray,
    tiles: np.ndarray,
    run: np.ndarray,
) -> None:
    n_rows, n_columns = cells.shape
    n_halves, step = (len(thresholds) + 63) // 64 * 2, len(tiles) // n_columns
    for top in range(0, n_rows, step):
        height = min(step, n_rows - top)
        plain = not _fill_tiles(cells[top : top + height], tiles) and n_numeric == n_columns
        for first in range(0, n_halves, RUN):
            length = min(RUN, n_halves - first)
            for row in range(0, height, LANES):
                at = (top + row) * halves.shape[1] + first
                for half in range(length):
                    node = 32 * (first + half)
                    if plain:  # twice over, so that each loop is compiled for its own case
                        bits = _half_word(tiles, row * n_columns, terms, thresholds, node, n_numeric, True)
                    else:
                        bits = _half_word(tiles, row * n_columns, terms, thresholds, node, n_numeric, False)
                    store(run, half * LANES, bits)
                    for lane in range(half * LANES // RUN, (half + 1) * LANES // RUN):
                        prefetch(halves, at + lane * halves.shape[1])
                        prefetch(halves, at + lane * halves.shape[1] + RUN - 1)
                for lane in range(min(LANES, height - row)):
                    for half in range(length):
                        store(halves, at + lane * halves.shape[1] + half, load(run, half * LANES + lane, 1))
