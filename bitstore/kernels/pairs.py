"""Pair nodes: draw them, and project, compare and pack with one row in each vector lane.

Columns are numbered with the numeric ones first. A cell is 32 bits: a standardised float32 with NaN
for missing, or a category's code.
"""

from typing import Any

import numpy as np

from bitstore.kernels.draws import below, draw, node_key, normal, normal_lanes, scramble
from bitstore.kernels.simd import WIDE, aligned, inlined, kernel, load, reinterpret, splat, store, where

LANES = 64 if WIDE else 32
UNSEEN = np.int32(-2).view(np.uint32)
NO_COLUMN = -1
SINGLE_EVERY = 4  # every fourth node reads one column alone, for targets that jump at one value

TERM = np.dtype(
    [("column", "i4"), ("weight", "f4"), ("missing", "f4"), ("low", "u4"), ("high", "u4")], align=True
)
"""A node's use of one column: a number's weight and its term when missing, or the key of a category."""


@inlined
def _project(cells: Any, term: Any, n_numeric: int) -> Any:
    if term.column < n_numeric:
        numbers = reinterpret(cells, np.float32)
        return where(numbers != numbers, term.missing, numbers * term.weight)
    return where(cells == UNSEEN, 0, normal_lanes(scramble(cells, term.low, term.high)))


@kernel
def project_cell(cell: np.uint32, term: Any, n_numeric: int, scratch: np.ndarray) -> np.float32:
    """One cell's term, by the code that encodes rows: a row on a threshold must fall on the same side."""
    store(scratch, 0, _project(splat(cell, 1), term, n_numeric))
    return scratch[0]


@kernel
def draw_pairs(
    seed: np.uint64,
    first: int,
    usable: np.ndarray,
    n_numeric: int,
    offsets: np.ndarray,
    points: np.ndarray,
    terms: np.ndarray,
    thresholds: np.ndarray,
) -> None:
    """Fill in nodes from `first` on. `points[offsets[c]:offsets[c + 1]]` are column c's sorted cells."""
    scratch = np.empty(1, np.float32)
    for n in range(len(thresholds)):
        key = node_key(seed, first + n)
        single = (first + n) % SINGLE_EVERY == SINGLE_EVERY - 1 or len(usable) == 1
        pick = below(draw(key, 0), len(usable))
        terms[n, 1].column = NO_COLUMN
        thresholds[n] = 0
        for side in range(1 if single else 2):
            if side:
                pick = (pick + 1 + below(draw(key, 1), len(usable) - 1)) % len(usable)
            term = terms[n, side]
            term.column = usable[pick]
            bits = draw(key, 2 + side)
            term.weight = normal(bits)
            term.low, term.high = np.uint32(bits), np.uint32(bits >> np.uint64(32))
            term.missing = term.weight * normal(draw(key, 4 + side))
            cells = points[offsets[term.column] : offsets[term.column + 1]]
            # A cut at a column's extreme would part no rows, so a lone column is cut between two values.
            between = single and len(cells) > 1
            at = below(draw(key, 6 + side), len(cells) - between)
            value = project_cell(cells[at], term, n_numeric, scratch)
            if between:
                value = (value + project_cell(cells[at + 1], term, n_numeric, scratch)) * np.float32(0.5)
            thresholds[n] += value


@kernel
def encode_pairs(
    cells: np.ndarray, n_numeric: int, terms: np.ndarray, thresholds: np.ndarray, halves: np.ndarray
) -> None:
    """Write the bits of (rows, columns) cells into `halves`, the result's words seen as uint32."""
    n_rows, n_columns = cells.shape
    # Several tiles share each run of nodes, which teaches the processor that run's branches.
    n_tiles = max(1, min(8, 2**16 // (n_columns * LANES)))
    tiles = aligned(n_tiles * n_columns * LANES, np.uint32)
    lanes = np.empty(LANES, np.uint32)
    for top in range(0, n_rows, n_tiles * LANES):
        height = min(n_tiles * LANES, n_rows - top)
        for row in range(height):
            start = row // LANES * n_columns * LANES + row % LANES
            for column in range(n_columns):
                tiles[np.uint64(start + column * LANES)] = cells[top + row, column]
        for first in range(0, len(thresholds), 32):
            for row in range(0, height, LANES):
                bits = splat(np.uint32(0), LANES)
                for n in range(first, min(first + 32, len(thresholds))):
                    one, other = terms[np.uint64(n), 0], terms[np.uint64(n), 1]
                    value = _project(load(tiles, row * n_columns + one.column * LANES, LANES), one, n_numeric)
                    if other.column != NO_COLUMN:
                        second = load(tiles, row * n_columns + other.column * LANES, LANES)
                        value = value + _project(second, other, n_numeric)
                    bits = where(value > thresholds[np.uint64(n)], bits | (1 << (n - first)), bits)
                store(lanes, 0, bits)
                for lane in range(min(LANES, height - row)):
                    halves[top + row + lane, first // 32] = lanes[lane]
