import numpy as np
import pytest
from hypothesis import given, strategies as st
from sklearn import cluster
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from bitstore import BitMatrix, BitstoreError, BudgetError, KMeans
from tests import sizes


def blobs(n_rows, n_nodes, spread=1.0, seed=0):
    rng = np.random.default_rng(seed)
    groups = np.arange(n_rows) * 6 // n_rows  # sorted, as files often are
    rows = 3 * rng.normal(size=(6, 5))[groups] + spread * rng.normal(size=(n_rows, 5))
    bits = (rows @ rng.normal(size=(5, n_nodes)) > 3 * rng.normal(size=n_nodes)).astype(np.float64)
    return BitMatrix.from_bits(bits), bits, groups


@pytest.fixture
def small_samples(shrink):
    shrink(sizes.SMALL_KMEANS_SAMPLES)


def assert_consistent(model, X, bits, weights=1):
    squares = ((bits[:, None] - model.cluster_centers_) ** 2).sum(axis=2)
    own = squares[np.arange(len(bits)), model.labels_]
    assert len(np.unique(model.labels_)) == model.n_clusters
    np.testing.assert_allclose(own, squares.min(axis=1), atol=0.02)
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    np.testing.assert_allclose(model.transform(X) ** 2, squares, atol=0.02)
    assert model.inertia_ == pytest.approx((weights * own).sum(), abs=1e-6)
    assert model.score(X, None, weights) == pytest.approx(-model.inertia_, rel=1e-4, abs=1e-3)


@pytest.mark.parametrize("n_nodes", [130, 17_000])
def test_lloyds_passes_equal_scikit_learns_from_the_same_start(n_nodes):
    X, bits, _ = blobs(200, n_nodes, spread=2)
    weights = np.random.default_rng(0).uniform(0.1, 2, 200)
    start = bits.reshape(40, 5, -1).mean(axis=0) + np.random.default_rng(0).normal(0, 0.01, (5, n_nodes))
    start = (start + bits[::40]) / 2
    ours = KMeans(5, init=start, tol=0).fit(X, sample_weight=weights)
    theirs = cluster.KMeans(5, init=start, tol=0).fit(bits, sample_weight=weights)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-6)
    assert ours.inertia_ == pytest.approx(theirs.inertia_)


@pytest.mark.parametrize("n_rows", [90, 500, 2000])
def test_restarts_reach_scikit_learns_inertia_with_any_number_of_samples(small_samples, n_rows):
    X, bits, groups = blobs(n_rows, 200, spread=0.6)
    ours = KMeans(6).fit(X)
    assert ours.inertia_ <= 1.001 * cluster.KMeans(6, n_init=10, random_state=0).fit(bits).inertia_
    assert adjusted_rand_score(groups, ours.labels_) > 0.9
    assert_consistent(ours, X, bits)


def test_more_restarts_find_a_lower_inertia():
    X = blobs(200, 100, spread=3)[0]
    one, ten, thousand = (KMeans(12, n_init=count).fit(X).inertia_ for count in (1, 10, 1000))
    assert thousand < ten <= one


@given(st.integers(0, 999), st.integers(1, 60), st.sampled_from([2, 7, 65]), st.integers(1, 12))
def test_no_cluster_is_empty_among_repeated_weighted_rows(seed, n_rows, n_nodes, k):
    rng = np.random.default_rng(seed)
    X, bits, _ = blobs(n_rows, n_nodes, seed=seed)
    rows, weights = rng.integers(0, n_rows, 80), rng.choice([0, 0.5, 3], 80)
    if len(np.unique(bits[rows][weights > 0], axis=0)) < k:
        with pytest.raises(BitstoreError, match="distinct rows"):
            KMeans(k).fit(X[rows], sample_weight=weights)
    else:
        model = KMeans(k, n_init=2, random_state=seed).fit(X[rows], sample_weight=weights)
        assert_consistent(model, X[rows], bits[rows], weights)


def test_distinct_rows_that_the_sample_misses_are_found(small_samples):
    bits = np.zeros((5000, 70))
    bits[[17, 2500, 4999], :3] = np.eye(3)
    model = KMeans(4).fit(BitMatrix.from_bits(bits))
    assert sorted(np.bincount(model.labels_)) == [1, 1, 1, 4997]
    with pytest.raises(BitstoreError, match="5 clusters of 4 distinct rows"):
        KMeans(5).fit(BitMatrix.from_bits(bits))


def test_empty_clusters_are_filled_even_when_passes_run_out():
    X, bits, _ = blobs(100, 80)
    with pytest.warns(ConvergenceWarning):
        model = KMeans(4, init=np.full((4, 80), 0.5), max_iter=1).fit(X)
    assert_consistent(model, X, bits)


def test_refusals():
    X = blobs(10, 64)[0]
    with pytest.raises(BitstoreError, match="11 clusters of 10 rows"):
        KMeans(11).fit(X)
    with pytest.raises(BitstoreError, match="init must be"):
        KMeans(2, init="random").fit(X)
    wide = BitMatrix.from_words(np.zeros((1, 15_625), np.uint64), 10**6)[np.zeros(400, int)]
    with pytest.raises(BudgetError, match="100 clusters"):
        KMeans(100, memory="1GB").fit(wide)
