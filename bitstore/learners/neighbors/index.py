"""An inverted index: each row is listed under its nearest centre, so that a query can skip most lists."""

from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from bitstore.kernels.bits import pick
from bitstore.kernels.hamming import hamming
from bitstore.kernels.linear import transposed_times
from bitstore.kernels.neighbors import NO_KEY, ROW_MASK, offer_distances
from bitstore.learners.neighbors.search import nearest, without_own_rows
from bitstore.learners.prediction import predict_blocks
from bitstore.learners.saveable import Array, Saveable, require
from bitstore.matrix import BitMatrix, load, spans, words_for
from bitstore.runtime import Plan, map_tasks
from bitstore.runtime.parallel import locally

RECALL = 0.965  # a margin above 0.95, since it is measured on a sample
SKETCH_NODES = 2048
SAMPLE_ROWS_A_LIST, ROUNDS = 32, 5
TRIAL_QUERIES = 1024
_BAND = 256  # rows whose distances to all the centres stay in the cache


@dataclass(eq=False, repr=False)
class InvertedIndex(Saveable):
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

    @classmethod
    def fit(cls, X: BitMatrix, plan: Plan, recall: float = RECALL) -> "InvertedIndex":
        rng, n_lists = np.random.default_rng(0), max(1, min(int(3 * len(X) ** 0.5), len(X) // 256))
        sketch = np.sort(rng.choice(X.n_nodes, min(X.n_nodes, SKETCH_NODES), replace=False))
        sample = np.sort(rng.choice(len(X), min(len(X), SAMPLE_ROWS_A_LIST * n_lists), replace=False))
        purpose = f"an index of {len(X):,} rows"
        plan = plan.reserve(len(sample) * len(sketch) // 3 + 40 * len(X), purpose)
        reading = plan.reserve_tasks(X[:, sketch].scratch + 2**24, purpose)
        centres = _majority_centres(load(X[sample, sketch], reading), n_lists, rng, reading.workers)
        found = predict_blocks(
            _list_and_hash,
            X,
            sketch,
            centres,
            rng.integers(2**64, size=X.n_words, dtype=np.uint64) | np.uint64(1),
            plan=plan,
            result_bytes=16,
            row_bytes=32 * X.n_words,
            task_bytes=8 * _BAND * n_lists,
            label="Indexing",
        )
        return cls(sketch, centres, found[:, 0].astype(np.int32), _earlier_equals(found[:, 1]), recall)

    def nearest_lists(self, words: np.ndarray, count: int) -> np.ndarray:
        """The numbers of each row's `count` nearest lists, nearest first."""
        return _nearest_centres(pick(words, self.sketch), self.centres, count)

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


def _nearest_centres(words: np.ndarray, centres: np.ndarray, count: int) -> np.ndarray:
    found, numbers = np.empty((len(words), count), np.int32), np.arange(len(centres))
    for rows in spans(len(words), _BAND):
        distances = hamming(words[rows], centres)
        if count == 1:
            found[rows, 0] = distances.argmin(axis=1)
        else:
            heaps = np.full((len(distances), count), NO_KEY)
            offer_distances(heaps, distances, numbers)
            found[rows] = np.sort(heaps, axis=1) & ROW_MASK
    return found


def _majority_centres(words: np.ndarray, count: int, rng: np.random.Generator, workers: int) -> np.ndarray:
    """Lloyd's method on bits: a centre takes each bit from the majority of its rows."""
    centres = words[np.sort(rng.choice(len(words), count, replace=False))]
    for _ in range(ROUNDS):
        blocks = (words[rows] for rows in spans(len(words), 4096))
        with locally():
            lists = np.concatenate(list(map_tasks(_nearest_centres, blocks, centres, 1, workers=workers)))[
                :, 0
            ]
        order, sizes = np.argsort(lists, kind="stable"), np.bincount(lists, minlength=count)
        for number, rows in enumerate(np.split(order, np.cumsum(sizes)[:-1])):
            if len(rows):
                ones = transposed_times(words[rows], np.ones((len(rows), 1)))[:, 0]
                centres[number] = np.packbits(2 * ones > len(rows), bitorder="little").view(np.uint64)
    return centres


def _list_and_hash(
    block: BitMatrix, sketch: np.ndarray, centres: np.ndarray, factors: np.ndarray
) -> np.ndarray:
    words = block.words()
    lists = _nearest_centres(pick(words, sketch), centres, 1)[:, 0]
    mixed = words * factors
    mixed ^= mixed >> np.uint64(32)  # multiplying spreads bits only upward, so fold the high half down
    return np.column_stack([lists, np.vecdot(mixed, factors).view(np.int64)])


def _earlier_equals(hashes: np.ndarray) -> np.ndarray:
    order, counts = np.argsort(hashes, kind="stable"), np.empty(len(hashes), np.int32)
    counts[order] = np.arange(len(hashes)) - np.searchsorted(hashes[order], hashes[order])
    return counts
