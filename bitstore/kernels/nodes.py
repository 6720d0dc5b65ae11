"""The bits of a layer's nodes: on one or two columns, on all columns, and on rotated vectors."""

from typing import Any

import numpy as np

from bitstore.kernels.draws import below, draw, normal, normal_lanes, scramble, uniform_lanes
from bitstore.kernels.simd import (
    WIDE,
    aligned,
    aligned_zeros,
    element,
    fma,
    inlined,
    kernel,
    load,
    pack,
    prefetch,
    reinterpret,
    splat,
    store,
    total,
    where,
)

# Nodes on one or two columns: draw them, and project, compare and pack with a row in each lane.
#
# Columns are numbered with the numeric ones first. A cell is 32 bits: a standardised float32 with NaN for
# missing, or a category's code.

PAIR_LANES = 64 if WIDE else 32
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
    cells = load(tiles, start + term.column * PAIR_LANES, PAIR_LANES)
    if plain and term.column < n_numeric:
        return reinterpret(cells, np.float32) * term.weight
    return _project(cells, term, n_numeric)


@inlined
def _half_word(
    tiles: np.ndarray, start: int, terms: Any, thresholds: Any, first: int, n_numeric: int, plain: bool
) -> Any:
    """The outputs of 32 nodes for the tile of rows at `start`. If `plain`, no number is missing."""
    bits = splat(np.uint32(0), PAIR_LANES)
    for n in range(first, min(first + 32, len(thresholds))):
        one, other = terms[np.uint64(n), 0], terms[np.uint64(n), 1]
        value = _term(tiles, start, one, n_numeric, plain)
        if other.column != NO_COLUMN:
            value = value + _term(tiles, start, other, n_numeric, plain)
        bits = where(value > thresholds[np.uint64(n)], bits | (1 << (n - first)), bits)
    return bits


@inlined
def _fill_tiles(cells: np.ndarray, tiles: np.ndarray, n_numeric: int) -> bool:
    """Turn rows into tiles of (columns, PAIR_LANES), and tell whether any number is missing."""
    n_columns, largest = cells.shape[1], 0
    for left in range(0, n_columns, 16):  # a cache line of each row at a time
        for row in range(len(cells)):
            start = row // PAIR_LANES * n_columns * PAIR_LANES + row % PAIR_LANES
            for column in range(left, min(left + 16, n_columns)):
                cell = element(cells, row * n_columns + column)
                tiles[np.uint64(start + column * PAIR_LANES)] = cell
                largest = max(largest, cell & 0x7FFFFFFF if column < n_numeric else 0)
    return largest > INFINITY


def project_pairs(cells: np.ndarray, n_numeric: int, terms: Any) -> np.ndarray:
    """The (nodes, 2, rows) terms of nodes on two columns. Their sum is what `encode_pairs` compares."""
    columns = np.zeros((cells.shape[1], -(-len(cells) // 16) * 16), np.uint32)
    columns[:, : len(cells)] = cells.T
    values = np.empty((terms.size, columns.shape[1]), np.float32)
    _project_pairs(columns, n_numeric, terms.ravel(), values)
    return values[:, : len(cells)].reshape(len(terms), 2, len(cells))


@kernel
def _project_pairs(columns: np.ndarray, n_numeric: int, terms: Any, values: np.ndarray) -> None:
    n_rows = columns.shape[1]
    for at in range(len(terms)):
        for row in range(0, n_rows, 16):
            cells = load(columns, terms[at].column * n_rows + row, 16)
            store(values, at * n_rows + row, _project(cells, terms[at], n_numeric))


def encode_pairs(
    cells: np.ndarray, n_numeric: int, terms: Any, thresholds: np.ndarray, halves: np.ndarray
) -> None:
    """Write the bits of (rows, columns) cells into `halves`, the words seen as uint32."""
    # Several tiles share each run of nodes, which teaches the processor that run's branches.
    n_tiles = max(1, min(8, 2**16 // (cells.shape[1] * PAIR_LANES), -(-len(cells) // PAIR_LANES)))
    scratch = aligned_zeros((RUN + n_tiles * cells.shape[1]) * PAIR_LANES, np.uint32)
    _encode_pairs(
        cells, n_numeric, terms, thresholds, halves, scratch[RUN * PAIR_LANES :], scratch[: RUN * PAIR_LANES]
    )


@kernel
def _encode_pairs(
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
        plain = not _fill_tiles(cells[top : top + height], tiles, n_numeric)
        for first in range(0, n_halves, RUN):
            length = min(RUN, n_halves - first)
            for row in range(0, height, PAIR_LANES):
                at = (top + row) * halves.shape[1] + first
                for half in range(length):
                    node = 32 * (first + half)
                    if plain:  # twice over, so that each loop is compiled for its own case
                        bits = _half_word(tiles, row * n_columns, terms, thresholds, node, n_numeric, True)
                    else:
                        bits = _half_word(tiles, row * n_columns, terms, thresholds, node, n_numeric, False)
                    store(run, half * PAIR_LANES, bits)
                    for lane in range(half * PAIR_LANES // RUN, (half + 1) * PAIR_LANES // RUN):
                        prefetch(halves, at + lane * halves.shape[1])
                        prefetch(halves, at + lane * halves.shape[1] + RUN - 1)
                for lane in range(min(PAIR_LANES, height - row)):
                    for half in range(length):
                        store(
                            halves, at + lane * halves.shape[1] + half, load(run, half * PAIR_LANES + lane, 1)
                        )


# Nodes on one or two numbers, for sparse rows: only those that read a stored cell are computed.


@inlined
def _sparse_term(cell: np.float32, term: Any) -> np.float32:
    return term.missing if np.isnan(cell) else cell * term.weight


@kernel
def update_sparse_rows(
    rows: tuple[np.ndarray, np.ndarray, np.ndarray],
    zeros: np.ndarray,
    readers: tuple[np.ndarray, np.ndarray],
    terms: Any,
    thresholds: np.ndarray,
    words: np.ndarray,
) -> None:
    """Turn `words`, each a copy of the bits of a row of zeros, into those of the rows.

    `rows` are the offsets, columns and cells of a CSR matrix, and `zeros` each column's cell for 0.
    `readers` are the offsets and the list of the nodes that read each column.
    """
    (row_starts, columns, cells), (starts, nodes), current = rows, readers, zeros.copy()
    for row in range(len(words)):
        stored = range(row_starts[row], row_starts[row + 1])
        for at in stored:
            current[columns[at]] = cells[at]
        for at in stored:
            for node in nodes[starts[columns[at]] : starts[columns[at] + 1]]:
                one, other = terms[node, 0], terms[node, 1]
                value = _sparse_term(current[one.column], one)
                if other.column != NO_COLUMN:
                    value = value + _sparse_term(current[other.column], other)
                word, place = words[row, node >> 6], np.uint64(node & 63)
                words[row, node >> 6] = (
                    word & ~(np.uint64(1) << place) | np.uint64(value > thresholds[node]) << place
                )
        for at in stored:
            current[columns[at]] = zeros[columns[at]]


# Dense nodes: project, compare and pack with one node in each vector lane.
#
# Weights are made as they are needed. A projection adds the categories and then the numbers, in column order,
# with one rounding each, so it does not depend on the tiling or the processor.

DENSE_LANES = 64 if WIDE else 16  # six rows of these fill the registers
PIECE = np.uint64 if WIDE else np.uint16  # holds one bit for each lane


@inlined
def _weights(feature: int, low: Any, high: Any) -> Any:
    return uniform_lanes(scramble(low, feature, high))


def split_keys(keys: np.ndarray) -> np.ndarray:
    """The low and high halves of the nodes' keys, padded to whole words."""
    halves = np.zeros((2, (len(keys) + 63) // 64 * 64), np.uint32)
    halves[:, : len(keys)] = keys.view(np.uint32).reshape(-1, 2).T
    return halves


@kernel
def project_rows(
    numbers: np.ndarray, features: np.ndarray, keys: np.ndarray, rows: np.ndarray, result: np.ndarray
) -> None:
    """`result[n]` is the projection of row `rows[n]` on node n."""
    for n in range(len(rows)):
        low, high = splat(keys[0, n], 1), splat(keys[1, n], 1)
        value = splat(np.float32(0), 1)
        for feature in features[rows[n]]:
            if feature >= 0:
                value = value + _weights(feature, low, high)
        for column in range(numbers.shape[1]):
            value = fma(_weights(column, low, high), numbers[rows[n], column], value)
        store(result, n, value)


@inlined
def _category_sum(features: np.ndarray, keys: np.ndarray, node: int) -> Any:
    low, high = load(keys, node, DENSE_LANES), load(keys, keys.shape[1] + node, DENSE_LANES)
    value = splat(np.float32(0), DENSE_LANES)
    for feature in features:
        if feature >= 0:
            value = value + _weights(feature, low, high)
    return value


@kernel
def _interleave(numbers: np.ndarray, top: int, bottom: int, tiles: np.ndarray) -> None:
    """Tiles of six rows in column order, to be read through one pointer. A short one repeats its last row."""
    width = numbers.shape[1]
    for i in range(top, bottom, 6):
        for k in range(6):
            for column in range(width):
                cell = element(numbers, min(i + k, bottom - 1) * width + column)
                tiles[np.uint64((i - top) * width + 6 * column + k)] = (
                    np.float32(0) if np.isnan(cell) else cell
                )


@kernel
def encode_dense(
    numbers: np.ndarray, features: np.ndarray, keys: np.ndarray, thresholds: np.ndarray, pieces: np.ndarray
) -> None:
    """Write the bits into `pieces`, the words seen as PIECE.

    A missing number counts as 0. `features` numbers each row's one-hot levels; -1 is none.
    """
    n_rows, width = numbers.shape
    # As many nodes at a time as keep their weights in the first-level cache.
    span = DENSE_LANES * max(1, min(8, 4096 // (DENSE_LANES * max(width, 1))))
    weights, starts = aligned(width * span, np.float32), aligned(6 * DENSE_LANES, np.float32)
    band = 6 * max(32, min(128, 2**17 // max(width, 1)))  # rows that share the making of those weights
    tiles, last = np.empty(min(band, n_rows + 5) * width, np.float32), n_rows - 1
    for top in range(0, n_rows, band):
        _interleave(numbers, top, min(top + band, n_rows), tiles)
        for first in range(0, len(thresholds), span):
            nodes = range(first, min(first + span, len(thresholds)), DENSE_LANES)
            for node in nodes:
                low, high = load(keys, node, DENSE_LANES), load(keys, keys.shape[1] + node, DENSE_LANES)
                for column in range(width):
                    store(weights, (node - first) * width + column * DENSE_LANES, _weights(column, low, high))
            for i in range(top, min(top + band, n_rows), 6):
                r0, r1, r2 = i, min(i + 1, last), min(i + 2, last)
                r3, r4, r5 = min(i + 3, last), min(i + 4, last), min(i + 5, last)
                for row in range(i + 6, i + 12):
                    prefetch(pieces, row * pieces.shape[1] + first // DENSE_LANES + len(nodes) - 1)
                for node in nodes:
                    p0 = p1 = p2 = p3 = p4 = p5 = splat(np.float32(0), DENSE_LANES)
                    if features.shape[1]:
                        for k in range(6):
                            store(
                                starts, k * DENSE_LANES, _category_sum(features[min(i + k, last)], keys, node)
                            )
                        p0, p1 = load(starts, 0, DENSE_LANES), load(starts, DENSE_LANES, DENSE_LANES)
                        p2, p3 = (
                            load(starts, 2 * DENSE_LANES, DENSE_LANES),
                            load(starts, 3 * DENSE_LANES, DENSE_LANES),
                        )
                        p4, p5 = (
                            load(starts, 4 * DENSE_LANES, DENSE_LANES),
                            load(starts, 5 * DENSE_LANES, DENSE_LANES),
                        )
                    for column in range(width):
                        weight = load(weights, (node - first) * width + column * DENSE_LANES, DENSE_LANES)
                        at = (i - top) * width + 6 * column
                        p0 = fma(weight, element(tiles, at), p0)
                        p1 = fma(weight, element(tiles, at + 1), p1)
                        p2 = fma(weight, element(tiles, at + 2), p2)
                        p3 = fma(weight, element(tiles, at + 3), p3)
                        p4 = fma(weight, element(tiles, at + 4), p4)
                        p5 = fma(weight, element(tiles, at + 5), p5)
                    cut, piece = (
                        load(thresholds, node, DENSE_LANES),
                        np.uint64(node) // np.uint64(DENSE_LANES),
                    )
                    pieces[np.uint64(r0), piece] = pack(p0 > cut)
                    pieces[np.uint64(r1), piece] = pack(p1 > cut)
                    pieces[np.uint64(r2), piece] = pack(p2 > cut)
                    pieces[np.uint64(r3), piece] = pack(p3 > cut)
                    pieces[np.uint64(r4), piece] = pack(p4 > cut)
                    pieces[np.uint64(r5), piece] = pack(p5 > cut)


# The signs of randomly rotated vectors, with one row in each vector lane.
#
# A rotation is three rounds of random sign flips, each followed by a Walsh-Hadamard transform. That takes
# only sums and differences, in a fixed order, so the bits are the same on every processor.

ROTATION_LANES = 16
ROUNDS = 3


@inlined
def _rotate(source: np.ndarray, key: np.uint64, length: int, rotated: np.ndarray) -> None:
    for turn in range(ROUNDS):
        for i in range(length):
            sign = np.float32(1 - 2 * np.int64(draw(key, turn * length + i) & np.uint64(1)))
            store(rotated, i * ROTATION_LANES, load(source, i * ROTATION_LANES, ROTATION_LANES) * sign)
        source, stride = rotated, 1
        while stride < length:
            for pair in range(length // 2):
                at = (2 * pair - (pair & (stride - 1))) * ROTATION_LANES
                one, other = (
                    load(rotated, at, ROTATION_LANES),
                    load(rotated, at + stride * ROTATION_LANES, ROTATION_LANES),
                )
                store(rotated, at, one + other)
                store(rotated, at + stride * ROTATION_LANES, one - other)
            stride *= 2


@kernel
def encode_rotated(
    vectors: np.ndarray, length: int, indices: np.ndarray, keys: np.ndarray, halves: np.ndarray
) -> None:
    """Write the bits into `halves`, the words seen as uint32. A missing number counts as 0.

    Vectors are padded with zeros to `length`, a power of two. Node n is 1 where coordinate
    `indices[n] % length` is positive under the rotation of `keys[n]`. Equal keys should lie together.
    """
    tile, rotated = aligned(length * ROTATION_LANES, np.float32), aligned(length * ROTATION_LANES, np.float32)
    finished = np.empty(ROTATION_LANES, np.uint32)
    for top in range(0, len(vectors), ROTATION_LANES):
        n_rows = min(ROTATION_LANES, len(vectors) - top)
        for row in range(n_rows):
            for i in range(vectors.shape[1]):
                cell = vectors[top + row, i]
                tile[i * ROTATION_LANES + row] = np.float32(0) if np.isnan(cell) else cell
        for first in range(0, len(keys), 32):
            bits = splat(np.uint32(0), ROTATION_LANES)
            for n in range(first, min(first + 32, len(keys))):
                if n == 0 or keys[n] != keys[n - 1]:
                    _rotate(tile, keys[n], length, rotated)
                coordinate = load(rotated, (indices[n] & (length - 1)) * ROTATION_LANES, ROTATION_LANES)
                bits = where(coordinate > np.float32(0), bits | np.uint32(1 << (n - first)), bits)
            store(finished, 0, bits)
            for row in range(n_rows):
                halves[top + row, first // 32] = finished[row]
