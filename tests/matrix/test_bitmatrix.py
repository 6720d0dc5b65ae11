import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, strategies as st

from bitstore import BitMatrix, BitstoreError, BudgetError
from bitstore.matrix import cached, load, map_blocks
from bitstore.matrix.bitmatrix import _by_chunks
from bitstore.matrix.sources import ArrayWords, Cache
from bitstore.runtime import Plan
from tests import sizes

BITS = np.random.default_rng(0).integers(2, size=(40, 300), dtype=np.uint8)
WIDE = np.random.default_rng(0).integers(2, size=(50, 20_000), dtype=np.uint8)


class Counting:
    """A lazy source that counts its reads."""

    chunk_rows, scratch = 16, 0

    def __init__(self, bits=BITS):
        self.words, self.reads = ArrayWords(BitMatrix.from_bits(bits).words()), 0

    def read(self, rows, words):
        self.reads += 1
        return self.words.read(rows, words)


def lazy():
    return BitMatrix(Counting(), range(40), range(300))


row_keys = st.slices(40) | st.lists(st.integers(-40, 39)) | st.lists(st.booleans(), min_size=40, max_size=40)
node_keys = (
    st.integers(0, 299).flatmap(lambda start: st.builds(slice, st.just(start), st.integers(start + 1, 300)))
    | st.builds(slice, st.none(), st.none(), st.sampled_from([-1, 2, 67]))
    | st.lists(st.integers(-300, 299), min_size=1)
    | st.floats(0.02, 1).map(lambda share: np.random.default_rng(0).random(300) <= share)
)


def test_bit_p_of_word_w_is_node_64w_plus_p():
    bits = np.zeros((1, 70))
    bits[0, [0, 2, 65]] = 1
    assert BitMatrix.from_bits(bits).words().tolist() == [[5, 2]]


@given(row_keys, node_keys, st.slices(10))
def test_indexing_is_lazy_and_equals_numpy(rows, nodes, again):
    X = lazy()
    picked, expected = X[rows, ...][:, nodes][again], BITS[rows][:, nodes][again]
    assert X.source.reads == 0
    assert picked.shape == expected.shape
    words = BitMatrix.from_bits(expected).words()
    np.testing.assert_array_equal(np.asarray(picked), expected)
    np.testing.assert_array_equal(picked.words(), words)
    np.testing.assert_array_equal(load(picked, Plan.of()), words)
    np.testing.assert_array_equal(cached(picked, Plan.of()).words(), words)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(picked)).words(), words)


@given(st.integers(0, 99), st.sampled_from([0, 16, 5000]), st.floats(0.0005, 1), st.booleans(), st.booleans())
def test_nodes_chosen_across_strips_and_chunks_equal_numpy(seed, chunk_rows, share, any_order, shuffled):
    rng = np.random.default_rng(seed)
    source = Counting(WIDE)
    source.chunk_rows = chunk_rows
    nodes = rng.integers(20_000, size=700) if any_order else np.flatnonzero(rng.random(20_000) <= share)
    rows = rng.integers(50, size=60) if shuffled else slice(3, 47)
    X, expected = BitMatrix(source, range(50), range(20_000))[rows, nodes], WIDE[rows][:, nodes]
    with sizes.shrunk(sizes.SMALL_ROW_GROUPS):
        np.testing.assert_array_equal(X.words(), BitMatrix.from_bits(expected).words())
    np.testing.assert_array_equal(X[:, 1:][:, ::-2].bits(), expected[:, 1:][:, ::-2])


def test_strips_that_hold_no_chosen_node_are_not_read():
    X = BitMatrix(Counting(WIDE), range(10), range(20_000))
    X[:, [1, 19_000]].words()
    assert X.source.reads == 2


def test_to_dask_is_lazy_and_gives_the_words():
    X = lazy()[3:, :200]
    array = X.to_dask()
    assert X.source.reads == 0
    np.testing.assert_array_equal(array.compute(), BitMatrix.from_bits(BITS[3:, :200]).words())


def test_stray_tail_bits_are_masked_and_the_callers_array_is_untouched():
    words = np.full((2, 1), 2**64 - 1, np.uint64)
    assert BitMatrix.from_words(words, 3).words().tolist() == [[7], [7]]
    assert BitMatrix.from_words(words, 3)[[0]].words().tolist() == [[7]]
    assert (words == 2**64 - 1).all()


@given(row_keys, st.integers(1, 39))
def test_a_cached_head_and_a_lazy_tail_read_as_one(rows, n_head):
    X = lazy()
    both = BitMatrix(Cache(range(n_head), ArrayWords(X[:n_head].words()), X), range(40), range(300))
    np.testing.assert_array_equal(both[rows, 64:].bits(), BITS[rows][:, 64:])


@given(row_keys, st.integers(1, 30), st.booleans())
def test_a_cache_of_any_size_gives_the_same_rows_and_keeps_ascending_numbers(rows, n_held, ascending):
    chosen = np.random.default_rng(n_held).permutation(40)[:25]
    X = lazy()[np.sort(chosen) if ascending else chosen]
    plan = Plan(10**9, workers=1)
    held = cached(X, plan.reserve(plan.spare - X.scratch - 2**23 - n_held * (8 * X.n_words + 24), "the rest"))
    assert held.in_memory == (n_held >= 25)
    assert np.array_equal(held.source_rows(), X.source_rows()) == ascending
    picked = np.arange(40)[rows] % 25
    np.testing.assert_array_equal(held[picked].words(), X[picked].words())


def test_a_cache_is_read_once_and_only_when_the_budget_allows():
    X = lazy()
    held = cached(X, Plan.of())
    reads = X.source.reads
    held.words()
    assert X.source.reads == reads
    assert not cached(X, Plan(budget=331_000_000, workers=2)).in_memory


def weighted_ones(words, weights, offset):
    return np.bitwise_count(words).sum(axis=1) * weights + offset


def test_blocks_come_in_order_with_their_own_rows():
    weights = np.arange(40)
    blocks = map_blocks(weighted_ones, lazy(), 5, plan=Plan.of(), block_rows=7, per_row=(weights,))
    np.testing.assert_array_equal(
        np.concatenate([part for _, part in blocks]), BITS.sum(axis=1) * weights + 5
    )


@pytest.mark.parametrize("key", [[40], [0.5], [True], (..., [300]), (..., slice(5, 5)), (..., [True])])
def test_bad_indices_are_refused(key):
    with pytest.raises(IndexError):
        lazy()[key]


def test_bad_words_are_refused():
    with pytest.raises(BitstoreError, match="uint64"):
        BitMatrix.from_words(np.zeros((2, 2)), 100)
    with pytest.raises(BitstoreError, match="65 to 128 nodes"):
        BitMatrix.from_words(np.zeros((2, 2), np.uint64), 64)


def test_unpacking_more_than_fits_is_refused_before_any_read():
    with pytest.raises(BudgetError, match="fewer rows or nodes"):
        np.asarray(BitMatrix(Counting(), range(10**8), range(10**6)))


@given(st.lists(st.integers(0, 499), unique=True), st.integers(1, 100))
def test_loading_takes_each_chunk_in_one_task_of_bounded_size(rows, most):
    X = BitMatrix(SimpleNamespace(chunk_rows=8), np.array(rows, np.int64), range(64))
    groups = [X.rows[group] for group in _by_chunks(X, most)]
    assert np.concatenate(groups).tolist() == sorted(rows)
    assert sum(len(set(group // 8)) for group in groups) == len(set(X.rows // 8))
    assert max(map(len, groups)) <= max(most, 8)
