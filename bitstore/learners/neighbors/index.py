"""Fitting an inverted index: its centres, and the list of each row."""

import numpy as np

from bitstore.kernels.bits import pick
from bitstore.kernels.linear import transposed_times
from bitstore.matrix import BitMatrix, load, spans
from bitstore.model.index import BAND_ROWS, InvertedIndex, nearest_centres
from bitstore.model.predictor import predict_blocks
from bitstore.runtime import Plan, map_tasks
from bitstore.runtime.parallel import locally

RECALL = 0.965  # a margin above 0.95, since it is measured on a sample
SKETCH_NODES = 2048
SAMPLE_ROWS_A_LIST, ROUNDS = 32, 5


def fit_index(X: BitMatrix, plan: Plan, recall: float = RECALL) -> InvertedIndex:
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
        task_bytes=8 * BAND_ROWS * n_lists,
        label="Indexing",
    )
    return InvertedIndex(sketch, centres, found[:, 0].astype(np.int32), _earlier_equals(found[:, 1]), recall)


def _majority_centres(words: np.ndarray, count: int, rng: np.random.Generator, workers: int) -> np.ndarray:
    """Lloyd's method on bits: a centre takes each bit from the majority of its rows."""
    centres = words[np.sort(rng.choice(len(words), count, replace=False))]
    for _ in range(ROUNDS):
        blocks = (words[rows] for rows in spans(len(words), 4096))
        with locally():
            lists = np.concatenate(list(map_tasks(nearest_centres, blocks, centres, 1, workers=workers)))[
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
    lists = nearest_centres(pick(words, sketch), centres, 1)[:, 0]
    mixed = words * factors
    mixed ^= mixed >> np.uint64(32)  # multiplying spreads bits only upward, so fold the high half down
    return np.column_stack([lists, np.vecdot(mixed, factors).view(np.int64)])


def _earlier_equals(hashes: np.ndarray) -> np.ndarray:
    order, counts = np.argsort(hashes, kind="stable"), np.empty(len(hashes), np.int32)
    counts[order] = np.arange(len(hashes)) - np.searchsorted(hashes[order], hashes[order])
    return counts
