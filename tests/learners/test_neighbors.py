import numpy as np
import pytest
from hypothesis import given, strategies as st
from sklearn import neighbors as reference

import bitstore
from bitstore import BitMatrix, BitstoreError, BudgetError, KNeighborsClassifier, KNeighborsRegressor
from bitstore.model import search
from bitstore.model.search import nearest
from bitstore.runtime import Plan
from tests import sizes


def random_bits(seed, n_rows, n_nodes):
    return np.random.default_rng(seed).integers(0, 2, (n_rows, n_nodes), np.uint8)


def by_sorting(bits, queries, k):
    a, b = (bits if queries is None else queries).astype(np.float32), bits.astype(np.float32)
    distances = a.sum(axis=1)[:, None] + b.sum(axis=1) - 2 * a @ b.T
    if queries is None:
        np.fill_diagonal(distances, np.inf)
    rows = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, rows, axis=1), rows


@given(
    seed=st.integers(0, 99),
    n_rows=st.integers(2, 200),
    n_nodes=st.sampled_from([1, 3, 64, 65, 700, 16_500]),
    k=st.integers(1, 200),
    mutual=st.booleans(),
    side=st.sampled_from([37, 64, 4096]),
)
def test_search_equals_a_stable_sort_under_any_tiling(hook, seed, n_rows, n_nodes, k, mutual, side):
    order = np.random.default_rng(seed).integers(0, n_rows, n_rows)  # shuffled, with repeats
    bits, queries = random_bits(seed, n_rows, n_nodes), random_bits(seed + 1, 50, n_nodes)
    k = min(k, n_rows - mutual)
    hook(search, "tile_side", lambda *_: side)
    with sizes.shrunk(sizes.SMALL_SEARCH_PIECES):
        asking = None if mutual else BitMatrix.from_bits(queries)[::-1]
        found = nearest(BitMatrix.from_bits(bits)[order], asking, k, Plan.of())
    np.testing.assert_array_equal(found, by_sorting(bits[order], None if mutual else queries[::-1], k))


@given(st.integers(0, 99), st.sampled_from([2048, 2500]), st.sampled_from([1, 7, 40]), st.booleans())
def test_pairs_that_are_ruled_out_early_hold_no_neighbour(hook, seed, n_nodes, k, mutual):
    rng = np.random.default_rng(seed)
    bits = rng.normal(size=(600, 2)).round(1) @ rng.normal(size=(2, n_nodes)) > rng.normal(size=n_nodes)
    bits, queries = bits[:450], None if mutual else bits[450:]
    hook(search, "tile_side", lambda *_: 300)
    with sizes.shrunk(sizes.SMALL_SEARCH_PIECES):
        found = nearest(
            BitMatrix.from_bits(bits), None if mutual else BitMatrix.from_bits(queries), k, Plan.of()
        )
    np.testing.assert_array_equal(found, by_sorting(bits, queries, k))


def test_sample_weights_multiply_the_votes():
    X = BitMatrix.from_bits(np.array([0, 1, 2, 3, 9])[:, None] > np.arange(10))
    weights, query = [1, 0, 2, 5, 100], X[:1]
    assert KNeighborsRegressor(3).fit(X, [8, 50, 4, 0, 50], weights).predict(query) == [(8 + 2 * 4) / 8]
    model = KNeighborsClassifier(3).fit(X, list("aaaba"), weights)
    assert model.predict_proba(query).tolist() == [[3 / 8, 5 / 8]] and model.kneighbors(query)[1].max() == 3


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_votes_equal_scikit_learns(weights):
    bits, rng = random_bits(0, 260, 3000), np.random.default_rng(1)
    train, test = bits[:200], bits[190:]
    distances, _ = by_sorting(train, test, 6)
    test = test[distances[:, 4] < distances[:, 5]]  # scikit-learn breaks ties its own way
    X, Q = BitMatrix.from_bits(train), BitMatrix.from_bits(test)
    labels, values = rng.choice(["a", "b", "c"], 200), rng.normal(size=200)

    ours = KNeighborsClassifier(weights=weights).fit(X, labels)
    theirs = reference.KNeighborsClassifier(weights=weights, metric="hamming").fit(train, labels)
    np.testing.assert_allclose(ours.predict_proba(Q), theirs.predict_proba(test))
    np.testing.assert_array_equal(ours.predict(Q), theirs.predict(test))
    np.testing.assert_allclose(
        KNeighborsRegressor(weights=weights).fit(X, values).predict(Q),
        reference.KNeighborsRegressor(weights=weights, metric="hamming").fit(train, values).predict(test),
    )


def test_lazy_queries_are_read_once(hook):
    hook(search, "tile_side", lambda *_: 8)
    X, reads = BitMatrix.from_bits(random_bits(0, 100, 64)), []

    class Counted:
        chunk_rows, scratch = 1024, 0

        def read(self, rows, words):
            reads.append(rows)
            return X.read(rows, words)

    _, found = nearest(X, BitMatrix(Counted(), range(100), range(64))[::20], 1, Plan.of())
    assert found.ravel().tolist() == [0, 20, 40, 60, 80] and len(reads) == 1


def test_row_numbers_count_the_unlabelled_rows_too():
    X = BitMatrix.from_bits(random_bits(0, 6, 200))
    model = KNeighborsClassifier(1).fit(X, [None, "a", None, "b", "a", "b"])
    assert model.kneighbors(X[[1, 3, 5]], return_distance=False).ravel().tolist() == [1, 3, 5]


def test_a_saved_model_outlives_its_bits(tmp_path):
    bits = random_bits(0, 40, 130)
    X, y = BitMatrix.from_bits(bits), np.arange(40) % 3
    model = KNeighborsClassifier(3).fit(X, y)
    expected = model.predict_proba(X)
    bitstore.save(model, tmp_path / "model")
    X.source.array[:] = 0
    loaded = bitstore.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(BitMatrix.from_bits(bits)), expected)


def test_refusals():
    X, y = BitMatrix.from_bits(random_bits(0, 6, 64)), [0, 1] * 3
    with pytest.raises(BitstoreError, match="7 neighbours among 6 rows"):
        KNeighborsClassifier(7).fit(X, y)
    with pytest.raises(BitstoreError, match="6 neighbours among 5 other rows"):
        KNeighborsClassifier(6).fit(X, y).kneighbors()
    with pytest.raises(BitstoreError, match="whole number"):
        KNeighborsClassifier(0).fit(X, y)
    with pytest.raises(BitstoreError, match="weights must be"):
        KNeighborsRegressor(weights="near").fit(X, y)
    with pytest.raises(BitstoreError, match="5 labels for 6 rows"):
        KNeighborsRegressor().fit(X, y[:5])
    with pytest.raises(BudgetError, match="fewer neighbours"):
        nearest(X[np.zeros(100_000, int)], None, 1000, Plan.of("1GB"))
