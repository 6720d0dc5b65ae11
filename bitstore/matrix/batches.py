"""Rows in small batches. Their order follows from the shape and the seed; a budget only sets the reading."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.matrix.blocks import load
from bitstore.matrix.encodings import as_numbers, count_features
from bitstore.matrix.lazy import LazyWords
from bitstore.runtime import Memory, Plan

# Up to POOL rows are shuffled as one. A taller matrix is dealt into pools in stretches, so that a pool
# is read from its own chunks alone.
STRETCH, POOL = 4096, 2**20
# The row numbers, and the copies of them that reading in the store's order takes.
ORDER_BYTES = 48


def shuffled_rows(n_rows: int, generator: np.random.Generator) -> np.ndarray:
    starts = STRETCH * generator.permutation(-(-n_rows // STRETCH))
    rows = (starts[:, None] + np.arange(min(STRETCH, n_rows))).ravel()
    rows = rows[rows < n_rows]
    for start in range(0, n_rows, POOL):
        generator.shuffle(rows[start : start + POOL])
    return rows


def reading_bytes(X: LazyWords) -> int:
    """What one worker takes to read for `word_batches`, beside the batch itself."""
    return ORDER_BYTES * len(X) + (0 if X.in_memory else X.scratch + 2**24)


def word_batches(X: LazyWords, batch_rows: int, plan: Plan) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield `(rows, words)` in the order of `X`. The caller has reserved `reading_bytes` and a batch.

    As many batches as fit in what is spare are read at once, since each read decodes whole chunks.
    """
    reading = X.scratch + 2**24
    workers = min(plan.workers, 1 + plan.spare // 2 // reading)
    size = 0 if X.in_memory else (plan.spare - (workers - 1) * reading) // 2
    if isinstance(X.rows, range):
        size = min(size, 8 * X.n_words * 4 * X.chunk_rows)  # consecutive rows gain nothing from more
    window = batch_rows * max(1, size // (8 * X.n_words * batch_rows))
    for first in range(0, len(X), window):
        words = load(X[first : first + window], Plan(plan.budget, workers))
        for start in range(0, len(words), batch_rows):
            stop = min(start + batch_rows, len(words))
            yield slice(first + start, first + stop), words[start:stop].copy()
        del words


def batches(
    X: LazyWords, batch_size: int, shuffle: bool, seed: int | None, encoding: str, dtype: Any, memory: Memory
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    if not isinstance(batch_size, Integral) or batch_size < 1:
        raise BitstoreError(f"batch_size must be a whole number from 1 up, not {batch_size!r}.")
    # The caller still holds one batch while the next is made.
    row_bytes = count_features(X.n_nodes, encoding) * (2 * np.dtype(dtype).itemsize + 1) + 24 * X.n_words
    plan = Plan.of(memory).reserve(
        reading_bytes(X) + min(batch_size, len(X)) * row_bytes,
        f"batches of {batch_size:,} rows",
        "take a smaller batch_size or fewer nodes",
    )
    order = shuffled_rows(len(X), np.random.default_rng(seed)) if shuffle else np.arange(len(X))
    return (
        (order[rows], as_numbers(words, X.n_nodes, encoding, dtype))
        for rows, words in word_batches(X[order] if shuffle else X, batch_size, plan)
    )
