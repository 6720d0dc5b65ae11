from dataclasses import dataclass, field

import numpy as np
import pytest
from hypothesis import given, strategies as st

from bitstore import BitMatrix, BitstoreError, BudgetError
from bitstore.matrix import shuffled_rows


@dataclass
class Chunked:
    """Words that behave as if they were on disk."""

    words: np.ndarray
    reads: list = field(default_factory=list)
    chunk_rows = 16
    scratch = 0

    def read(self, rows, words):
        self.reads.append(len(rows))
        return self.words[np.asarray(rows), words.start : words.stop]


def lazy(bits):
    return BitMatrix(Chunked(BitMatrix.from_bits(bits).words()), range(len(bits)), range(bits.shape[1]))


@given(st.integers(0, 90), st.integers(1, 40), st.booleans())
def test_an_epoch_has_each_row_once(n_rows, size, shuffle):
    bits = np.random.default_rng(0).integers(2, size=(n_rows, 70))
    epoch = list(lazy(bits).batches(size, shuffle=shuffle))
    order = [row for rows, _ in epoch for row in rows]
    assert (sorted(order) if shuffle else order) == list(range(n_rows))
    assert all(len(rows) == size for rows, _ in epoch[:-1])
    assert all(
        features.dtype == np.float32 and np.array_equal(features, bits[rows]) for rows, features in epoch
    )


def test_the_order_follows_the_seed_and_not_the_budget(crowd_memory):
    X = lazy(np.random.default_rng(0).integers(2, size=(200, 70)))

    def order(seed):
        X.source.reads.clear()
        return np.concatenate([rows for rows, _ in X.batches(20, seed=seed, memory="4GB")]).tolist(), len(
            X.source.reads
        )

    roomy, few_reads = order(1)
    assert roomy != order(2)[0] and roomy != sorted(roomy)
    crowd_memory()
    tight, many_reads = order(1)
    assert tight == roomy and many_reads > few_reads


def test_a_tall_matrix_is_mixed_in_pools_of_whole_stretches():
    n_rows = 3 * 2**20 + 5
    rows = shuffled_rows(n_rows, np.random.default_rng(0))
    assert np.array_equal(np.sort(rows), np.arange(n_rows))
    assert len(np.unique(rows[: 2**20] // 4096)) <= 257 and np.ptp(rows[:20]) > n_rows / 2


def test_refusals_come_before_the_first_batch():
    X = BitMatrix.from_words(np.broadcast_to(np.uint64(0), (10**5, 1000)), 64_000)
    with pytest.raises(BudgetError, match="smaller batch_size"):
        X.batches(10**5, memory="1GB")
    with pytest.raises(BitstoreError, match="batch_size"):
        X.batches(0)
