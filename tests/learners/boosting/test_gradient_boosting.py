import numpy as np
import pytest

from bitstore.learners.boosting import BoostParameters, pages, shard
from bitstore.matrix import BitMatrix
from bitstore.runtime import Plan, listening
from pipelines.reliability.services import cluster, kill_a_worker
from tests import sizes
from tests.learners.boosting.kit import AfterRounds, assert_same, fitted, problem


def rmse(fit, loss, X, y):
    return np.sqrt(np.mean((loss.predict(fit.trees.raw_scores(X.words())) - y) ** 2))


@pytest.fixture
def small_pages(shrink):
    shrink(sizes.SMALL_PAGES)


@pytest.mark.parametrize("n_rows", [1, 511, 1025, 5000, 24_001])
def test_every_row_is_in_one_page(small_pages, n_rows):
    layout = pages.PageLayout(n_rows, 64, 1)
    rows = np.concatenate([layout.rows(page) for page in range(layout.n_pages)])
    np.testing.assert_array_equal(np.sort(rows[rows < n_rows]), np.arange(n_rows))


@pytest.mark.parametrize("n_rows, n_classes", [(900, 0), (3500, 3), (16_000, 0)])
def test_the_model_is_the_same_for_any_workers_and_any_room_for_pages(small_pages, n_rows, n_classes, hook):
    X, _, y = problem(n_rows, cuts=150)
    y = np.digitize(y, [-0.5, 0.5]) if n_classes else y
    options = {"parameters": BoostParameters(max_iter=200), "held_out": np.arange(0, n_rows, 7)}
    first, _ = fitted(X, y, plan=Plan(2 * 10**9, 1), **options)
    np.testing.assert_allclose(
        first.held_out_scores, first.trees.raw_scores(X[first.held_out].words()), atol=1e-5
    )
    for n_pages in (0, 3):
        hook(
            shard,
            "PageStore",
            lambda layout, own, _, n=n_pages: pages.PageStore(layout, own, n * layout.page_bytes),
        )
        other, _ = fitted(X, y, plan=Plan(2 * 10**9, 3), **options)
        assert_same(first.trees, other.trees)
        np.testing.assert_array_equal(first.held_out_scores, other.held_out_scores)


def test_bits_that_fit_are_not_copied_to_disk(small_pages, monkeypatch):
    monkeypatch.delattr(pages, "Scratch")
    X, _, y = problem(16_000)
    assert len(fitted(X, y)[0].trees) == 96


def test_a_table_sorted_by_its_target_is_learned_from_all_its_pages(small_pages):
    X, _, y = problem(24_000)
    tables = [
        (BitMatrix.from_words(X.words()[y.argsort()], X.n_nodes), np.sort(y)),
        (X, y),
        (X[:1000], y[:1000]),
    ]
    new, signal, _ = problem(2000, seed=1)
    ordered, shuffled, one_page = (
        rmse(*fitted(*table, BoostParameters(max_iter=200)), new, signal) for table in tables
    )
    assert ordered < 1.1 * shuffled and ordered < 0.8 * one_page


def test_held_out_rows_teach_nothing_and_keep_their_numbers_in_a_shuffled_matrix():
    X, _, y = problem(1500)
    order, held_out = np.random.default_rng(0).permutation(1500), np.arange(3, 1500, 5)
    X, y = X[order], np.digitize(y[order], [0])
    fit, _ = fitted(X, y, BoostParameters(max_iter=32), held_out=held_out)
    np.testing.assert_array_equal(fit.held_out, held_out)
    np.testing.assert_array_equal(fit.held_out_scores, fit.trees.raw_scores(X[held_out].words()))
    assert np.mean((fit.held_out_scores[:, 0] > 0) == y[held_out]) > 0.75
    y[held_out] ^= 1
    flipped, _ = fitted(X, y, BoostParameters(max_iter=32), held_out=held_out)
    assert_same(flipped.trees, fit.trees[: len(flipped.trees)])


def test_noise_stops_early_and_the_rates_replay():
    X, _, y = problem(1500)
    noise, _ = fitted(X, np.random.default_rng(1).permutation(y), BoostParameters(), held_out=np.arange(300))
    assert len(noise.trees) <= 64 and len(noise.losses) < 12
    fit, _ = fitted(X, y, BoostParameters(), held_out=np.arange(300))
    again, _ = fitted(X, y, BoostParameters(), rates=fit.rates, held_out=np.arange(300))
    assert_same(again.trees, fit.trees)


@pytest.mark.parametrize("n_trees", [1, 5, 33, 70])
def test_without_held_out_rows_there_are_exactly_max_iter_trees(n_trees):
    X, _, y = problem(300)
    assert len(fitted(X, y, BoostParameters(max_iter=n_trees))[0].trees) == n_trees


def test_trees_add_only_what_the_starting_scores_leave():
    X, signal, y = problem(2000)
    _, loss = fitted(X, y, BoostParameters(max_iter=1))
    start = loss.targets(signal)[:, None]
    fit, _ = fitted(X, y, BoostParameters(), start=start, held_out=np.arange(400))
    added = fit.trees.raw_scores(X.words())
    assert np.abs(added).mean() < 0.08
    np.testing.assert_allclose(fit.held_out_scores, (start + added)[:400], atol=1e-5)


def test_extra_nodes_follow_the_words_of_x_and_can_be_switched_off():
    X, _, _ = problem(1000)
    hidden = np.random.default_rng(5).integers(2, size=(1000, 3))
    extra, y = BitMatrix.from_bits(hidden), hidden[:, 2] * 1.0
    fit, loss = fitted(X, y, extra=extra)
    assert fit.trees.node_gains(256).argmax() == 64 * X.n_words + 2
    assert np.abs(loss.predict(fit.trees.raw_scores(np.hstack([X.words(), extra.words()]))) - y).max() < 0.05
    without, _ = fitted(X, y, extra=extra, node_weights=np.arange(256) < X.n_nodes)
    assert without.trees.nodes.max() < X.n_nodes


def test_a_few_useful_nodes_are_found_among_many():
    rng = np.random.default_rng(0)
    X = BitMatrix.from_words(rng.integers(2**64, size=(1024, 3000), dtype=np.uint64), 192_000)
    useful = X[:, [5, 70_001, 191_999]].bits().astype(float)
    y = useful[:, 0] + useful[:, 1] * (1 + useful[:, 2]) + rng.normal(0, 0.2, 1024)
    fit, loss = fitted(X, y, BoostParameters(), held_out=np.arange(200))
    assert set(fit.trees.node_gains(192_000).argsort()[-3:]) == {5, 70_001, 191_999}
    assert rmse(fit, loss, X[:200], y[:200]) < 0.25


def test_a_cluster_gives_the_same_model_even_if_it_loses_a_worker():
    from distributed import Client

    X, _, y = problem(2000)
    options = {"parameters": BoostParameters(max_iter=128), "held_out": np.arange(200)}
    local, killer = fitted(X, y, **options)[0], AfterRounds(2, lambda: kill_a_worker(client))
    with cluster() as address, Client(address) as client, listening(killer):
        remote = fitted(X, y, **options)[0]
    assert killer.left < 0
    assert_same(remote.trees, local.trees)
    np.testing.assert_array_equal(remote.held_out_scores, local.held_out_scores)
