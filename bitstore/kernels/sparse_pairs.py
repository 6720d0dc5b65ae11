"""Nodes on one or two numbers, for sparse rows: only those that read a stored cell are computed."""

from typing import Any

import numpy as np

from bitstore.kernels.pairs import NO_COLUMN
from bitstore.kernels.simd import inlined, kernel


@inlined
def _term(cell: np.float32, term: Any) -> np.float32:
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
                value = _term(current[one.column], one)
                if other.column != NO_COLUMN:
                    value = value + _term(current[other.column], other)
                word, place = words[row, node >> 6], np.uint64(node & 63)
                words[row, node >> 6] = (
                    word & ~(np.uint64(1) << place) | np.uint64(value > thresholds[node]) << place
                )
        for at in stored:
            current[columns[at]] = zeros[columns[at]]
