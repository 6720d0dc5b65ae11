"""Approximate search through an inverted index.

Each row is listed under its nearest centre, and a query is compared only with the rows of the lists nearest
to it. The distances are exact.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from bitstore.io.scratch import Scratch
from bitstore.kernels.bits import pick
from bitstore.kernels.hamming import hamming
from bitstore.kernels.neighbors import NO_KEY, ROW_MASK, offer_distances
from bitstore.matrix import BitMatrix, cached, map_blocks, spans, words_for
from bitstore.model.fields import Array, Plain, require
from bitstore.model.predictor import in_source_order, predict_blocks
from bitstore.model.search import check_neighbor_count, nearest, split_keys, without_own_rows
from bitstore.runtime import Plan
from bitstore.runtime.parallel import locally

TRIAL_QUERIES = 1024
BAND_ROWS = 256  # rows whose distances to all the centres stay in the cache
_PIECE_ROWS, _PIECE_BYTES = 512, 2**22  # the most of each side that is compared at once
_MOST_QUERIES = 2**16  # in one task; the more there are, the less often a list is read


@dataclass(eq=False, repr=False)
class InvertedIndex(Plain):
    """Rows are compared with the `centres` on the `sketch` nodes alone, and with each other on all."""

    sketch: Annotated[np.ndarray, Array("i8", "sketch")]
    centres: Annotated[np.ndarray, Array("u8", "lists", "words")]
    lists: Annotated[np.ndarray, Array("i4", "rows")]
    copies: Annotated[np.ndarray, Array("i4", "rows")]
    """How many earlier rows equal each row. A search for k rows needs only the first k of equal ones."""
    recall: float
    """The share of their true neighbours that a sample of the rows must find."""
    probes: dict[int, int] = field(default_factory=dict)
    """The number of lists to search, for each number of neighbours that has been asked for."""

    def nearest_lists(self, words: np.ndarray, count: int) -> np.ndarray:
        """The numbers of each row's `count` nearest lists, nearest first."""
        return nearest_centres(pick(words, self.sketch), self.centres, count)

    def probes_for(self, X: BitMatrix, k: int, plan: Plan) -> int:
        """The fewest lists that hold `recall` of the true neighbours of a sample of the indexed rows."""
        if k not in self.probes:
            rows = np.unique(np.linspace(0, len(X) - 1, TRIAL_QUERIES).astype(np.int64))
            _, neighbours = without_own_rows(*nearest(X, X[rows], min(k + 1, len(X)), plan), rows)
            plan.reserve(20 * len(rows) * len(self.centres), "trying the index")
            order = np.argsort(hamming(X[rows, self.sketch].words(), self.centres), axis=1, kind="stable")
            ranks = np.take_along_axis(np.argsort(order, axis=1), self.lists[neighbours], axis=1)
            self.probes[k] = 1 + int(np.quantile(ranks, self.recall, method="higher")) if ranks.size else 1
        return self.probes[k]

    def check_state(self) -> None:
        require(
            0 <= self.recall <= 1
            and len(self.sketch)
            and self.sketch.min() >= 0
            and self.centres.shape[1] == words_for(len(self.sketch))
            and 0 <= self.lists.min() <= self.lists.max() < len(self.centres)
            and all(1 <= count <= len(self.centres) for count in self.probes.values()),
            "its index is malformed",
        )


def nearest_centres(words: np.ndarray, centres: np.ndarray, count: int) -> np.ndarray:
    found, numbers = np.empty((len(words), count), np.int32), np.arange(len(centres))
    for rows in spans(len(words), BAND_ROWS):
        distances = hamming(words[rows], centres)
        if count == 1:
            found[rows, 0] = distances.argmin(axis=1)
        else:
            heaps = np.full((len(distances), count), NO_KEY)
            offer_distances(heaps, distances, numbers)
            found[rows] = np.sort(heaps, axis=1) & ROW_MASK
    return found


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
    queries_by_list = np.argsort(probes.astype(np.min_scalar_type(len(index.centres))), kind="stable")
    queries_by_list //= n_probes
    heaps, step = np.full((len(words), k), NO_KEY), max(1, min(_PIECE_ROWS, _PIECE_BYTES // words[0].nbytes))
    for number, queries in enumerate(np.split(queries_by_list, np.cumsum(np.bincount(probes))[:-1])):
        for rows, listed in lists.pieces(number, 2 * step) if len(queries) else ():
            for some in (queries[span] for span in spans(len(queries), step)):
                part = heaps[some]
                offer_distances(part, hamming(words[some], listed), rows)
                heaps[some] = part
    return heaps
