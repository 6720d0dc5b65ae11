"""Approximate search: exact distances, but only to the rows in the lists nearest to each query."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from bitstore.io.scratch import Scratch
from bitstore.kernels.hamming import hamming
from bitstore.kernels.neighbors import NO_KEY, offer_distances
from bitstore.learners.neighbors.index import InvertedIndex
from bitstore.learners.neighbors.search import (
    check_neighbor_count,
    nearest,
    split_keys,
    without_own_rows,
)
from bitstore.learners.prediction import predict_blocks
from bitstore.learners.tiles import in_source_order
from bitstore.matrix import BitMatrix, cached, map_blocks, spans
from bitstore.runtime import Plan
from bitstore.runtime.parallel import locally

_PIECE_ROWS, _PIECE_BYTES = 512, 2**22  # the most of each side that is compared at once
_MOST_QUERIES = 2**16  # in one task; the more there are, the less often a list is read


@dataclass(frozen=True)
class _Lists:
    """The rows in the order of their lists. Their words are in `bits`, or in that order in `file`."""

    rows: np.ndarray
    starts: np.ndarray
    bits: BitMatrix
    file: Scratch | None

    def pieces(self, number: int, step: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The row numbers and the words of one list."""
        for start in range(self.starts[number], self.starts[number + 1], step):
            rows = self.rows[start : min(start + step, self.starts[number + 1])]
            if self.file is None:
                yield rows, self.bits[rows].words()
            else:
                words = np.empty((len(rows), self.bits.n_words), np.uint64)
                yield rows, self.file.read(start * words[0].nbytes, words)


def approximate_nearest(
    X: BitMatrix,
    index: InvertedIndex,
    queries: BitMatrix | None,
    k: int,
    plan: Plan,
    most_probes: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """As `nearest`, among the rows of the lists that the index finds necessary, or of `most_probes` lists."""
    check_neighbor_count(k, len(X), queries is None)
    n_probes = min(index.probes_for(X, k, plan), most_probes or len(index.centres))
    if n_probes > len(index.centres) // 3:  # comparing all rows takes no longer
        return nearest(X, queries, k, plan)
    n_queries, width = len(X if queries is None else queries), k + (queries is None)
    purpose = f"{k:,} neighbours of {n_queries:,} rows"
    plan.reserve(n_queries * (24 * width + 16), purpose, "ask for fewer neighbours")
    plan = plan.reserve(24 * len(X), purpose)
    if not X.in_memory and 2 * X.nbytes + 8 * width * n_queries < plan.spare:
        X, plan = cached(X, plan), plan.reserve(X.nbytes, purpose)
    Q = X if queries is None else queries
    with locally(), _sorted_lists(X, index, width, plan) as lists:
        keys = predict_blocks(
            _search_block,
            Q,
            index,
            lists,
            n_probes,
            width,
            plan=plan,
            result_bytes=8 * width,
            row_bytes=8 * (X.n_words + index.centres.shape[1]) + 16 * n_probes,
            task_bytes=2**23 + 4 * max(_PIECE_BYTES, 8 * X.n_words),
            block_rows=_MOST_QUERIES,
            label="Finding neighbours",
        )
    short = np.flatnonzero((keys == NO_KEY).any(axis=1))
    distances, rows = split_keys(keys)
    if len(short):  # their lists held too few rows
        distances[short], rows[short] = nearest(X, Q[short], width, plan)
    return without_own_rows(distances, rows, np.arange(len(X))) if queries is None else (distances, rows)


@contextmanager
def _sorted_lists(X: BitMatrix, index: InvertedIndex, k: int, plan: Plan) -> Iterator[_Lists]:
    """The lists. Bits that are not in memory are copied to a file, so that a list is one read."""
    source, order = in_source_order(X)
    numbers = np.arange(len(X))[order]
    places = np.flatnonzero(index.copies[numbers] < k)
    places = places[np.argsort(index.lists[numbers[places]], kind="stable")]
    rows = numbers[places]
    lists = _Lists(rows, np.searchsorted(index.lists[rows], np.arange(len(index.centres) + 1)), X, None)
    if X.in_memory:
        yield lists
        return
    positions = np.full(len(X), -1)
    positions[places] = np.arange(len(places))
    del numbers, places
    reading = plan.reserve_tasks(X.scratch + 32 * X.n_words, "sorting the rows")
    step = reading.block_rows(32 * X.n_words, most=_MOST_QUERIES)
    with Scratch(8 * X.n_words * len(rows), "a sorted copy of the bits") as file:
        for _ in map_blocks(
            _write_runs, source, file, plan=reading, block_rows=step, per_row=(positions,), label="Sorting"
        ):
            pass
        del positions
        yield _Lists(rows, lists.starts, X, file)


def _write_runs(words: np.ndarray, positions: np.ndarray, file: Scratch) -> None:
    """Write each row at its position, if it has one. A block's rows of one list lie side by side."""
    order = np.argsort(positions)[np.count_nonzero(positions < 0) :]
    for run in np.split(order, np.flatnonzero(np.diff(positions[order]) > 1) + 1) if len(order) else ():
        file.write(int(positions[run[0]]) * words[0].nbytes, words[run])


def _search_block(block: BitMatrix, index: InvertedIndex, lists: _Lists, n_probes: int, k: int) -> np.ndarray:
    """Each query's heap of keys. One list at a time meets all the queries that probe it."""
    words = block.words()
    probes = index.nearest_lists(words, n_probes).ravel()
    askers = np.argsort(probes.astype(np.min_scalar_type(len(index.centres))), kind="stable")
    askers //= n_probes
    heaps, step = np.full((len(words), k), NO_KEY), max(1, min(_PIECE_ROWS, _PIECE_BYTES // words[0].nbytes))
    for number, queries in enumerate(np.split(askers, np.cumsum(np.bincount(probes))[:-1])):
        for rows, listed in lists.pieces(number, 2 * step) if len(queries) else ():
            for some in (queries[span] for span in spans(len(queries), step)):
                part = heaps[some]
                offer_distances(part, hamming(words[some], listed), rows)
                heaps[some] = part
    return heaps
