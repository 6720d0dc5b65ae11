import numpy as np
import pytest

import bitstore
from bitstore import BoostClassifier, BoostRegressor
from bitstore.errors import BitstoreError, BudgetError
from bitstore.matrix import BitMatrix
from tests import sizes
from tests.learners.boosting.kit import problem

X, SIGNAL, Y = problem(4000)
NEW, NEW_SIGNAL, NEW_Y = problem(2000, seed=1)


def rmse(predicted, actual):
    return np.sqrt(np.mean((predicted - actual) ** 2))


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber"])
@pytest.mark.parametrize("scale, shift", [(1.0, 0.0), (1e160, 0.0), (1e-160, 0.0), (1.0, 1e12), (2e307, 0.0)])
def test_numbers_of_any_magnitude_are_learned(loss, scale, shift):
    model = BoostRegressor(loss=loss).fit(X, Y * scale + shift)
    assert rmse((model.predict(NEW) - shift) / scale, NEW_SIGNAL) < 0.3
    assert 0.45 < model.validation_error_ / scale < 0.62


@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
def test_robust_losses_ignore_wild_targets(loss):
    wild = np.where(np.arange(len(Y)) % 50 == 7, 1e100, Y)
    assert np.median(np.abs(BoostRegressor(loss=loss).fit(X, wild).predict(NEW) - NEW_SIGNAL)) < 0.2


@pytest.mark.parametrize("quantile", [0.1, 0.9])
def test_a_quantile_has_its_share_of_the_rows_below_it(quantile):
    models = (BoostRegressor(loss="quantile", quantile=quantile, random_state=seed) for seed in range(4))
    predicted = np.array([model.fit(X, Y).predict(NEW) for model in models])
    assert np.mean(predicted > NEW_Y) == pytest.approx(quantile, abs=0.015)
    assert np.corrcoef(predicted, NEW_SIGNAL)[-1].min() > 0.93


def test_counts_get_positive_means():
    counts = np.random.default_rng(0).poisson(np.exp(SIGNAL))
    predicted = BoostRegressor(loss="poisson").fit(X, counts).predict(NEW)
    assert predicted.min() > 0 and rmse(np.log(predicted), NEW_SIGNAL) < 0.45


def test_a_constant_target_is_predicted_with_no_error():
    model = BoostRegressor().fit(X, np.full(len(X), 7.5))
    assert (model.predict(NEW) == 7.5).all() and model.validation_error_ == 0


@pytest.mark.parametrize("n_classes", [2, 5])
def test_probabilities_are_close_to_the_true_ones(n_classes):
    from scipy.stats import norm

    edges = np.quantile(Y, np.arange(1, n_classes) / n_classes)
    true = np.diff(norm.cdf(np.r_[-np.inf, edges, np.inf], NEW_SIGNAL[:, None], 0.5))
    model = BoostClassifier().fit(X, np.digitize(Y, edges))
    assert np.abs(model.predict_proba(NEW) - true).mean() < 0.07
    assert model.validation_error_ == pytest.approx(1 - model.score(NEW, np.digitize(NEW_Y, edges)), abs=0.07)


def test_weights_set_the_shares_where_the_bits_say_nothing():
    blank, y = BitMatrix.from_bits(np.zeros((1000, 3))), np.arange(1000) % 4 == 0
    for options, weights, share in (
        ({}, None, 0.25),
        ({}, 1e300 * (1 + 8 * y), 0.75),
        ({"class_weight": "balanced"}, None, 0.5),
    ):
        model = BoostClassifier(**options).fit(blank, y, weights)
        assert model.predict_proba(blank[:1])[0, 1] == pytest.approx(share, abs=0.01)


def test_near_copies_of_a_row_in_one_group_do_not_hide_overfitting():
    rows = np.arange(300).repeat(10)
    noise = np.random.default_rng(0).standard_normal(300)[rows] + np.arange(3000) * 1e-6
    plain, grouped = (
        BoostRegressor(max_iter=512).fit(X[rows], noise, groups=groups) for groups in (None, rows)
    )
    assert (
        plain.validation_error_ < 0.3
        and grouped.validation_error_ > 0.7
        and grouped.n_iter_ < plain.n_iter_ / 4
    )


def test_the_latest_rows_stop_the_boosting_and_are_then_learned_too():
    late = np.arange(len(X)) >= 3700
    with_flag = BitMatrix.from_bits(np.column_stack([X.bits(), late]))
    model = BoostRegressor().fit(with_flag, Y + 3 * late, times=np.arange(len(X)))
    assert model.validation_error_ > 2
    assert np.mean(model.predict(with_flag[late]) - Y[late]) == pytest.approx(3, abs=0.4)


def test_a_table_longer_than_the_samples_taken_from_it_starts_from_its_mean(shrink):
    shrink(sizes.SMALL_BOOSTING_SAMPLES)
    model = BoostClassifier(max_iter=32).fit(X, Y > 1)
    assert model.predictor_.link.predict(model.trees_.baseline[None])[0, 1] == pytest.approx(
        np.mean(Y > 1), abs=0.07
    )
    assert model.validation_error_ < 0.15


def test_the_trees_obey_their_limits():
    model = BoostRegressor(max_iter=40, max_leaf_nodes=5, early_stopping=False).fit(X, Y)
    assert (
        model.n_iter_ == 40 and np.diff(model.trees_.offsets).max() == 4 and model.validation_error_ is None
    )
    assert BoostRegressor(time_limit=1e-9).fit(X, Y).n_iter_ == 32
    with pytest.raises(BitstoreError, match="no intervals"):
        model.predict_interval(NEW)


def test_a_saved_model_gives_the_same_intervals_and_holds_no_path(tmp_path):
    model = BoostRegressor(checkpoint=tmp_path / "run").fit(X, Y)
    bitstore.save(model, tmp_path / "model")
    loaded = bitstore.load(tmp_path / "model")
    lower, upper = loaded.predict_interval(NEW, 0.8).T
    np.testing.assert_array_equal(lower, model.predict_interval(NEW, 0.8)[:, 0])
    assert np.mean((lower <= NEW_Y) & (upper >= NEW_Y)) == pytest.approx(0.8, abs=0.06)
    assert loaded.checkpoint is None and [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize(
    "name, value",
    [
        ("learning_rate", 0),
        ("learning_rate", 2),
        ("max_iter", 1.5),
        ("max_leaf_nodes", 1),
        ("max_leaf_nodes", 5000),
        ("max_depth", 0),
        ("min_samples_leaf", None),
        ("l2_regularization", -1),
        ("subsample", "half"),
        ("validation_fraction", 1),
        ("early_stopping", "no"),
        ("time_limit", -1),
    ],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(BitstoreError, match=name):
        BoostRegressor(**{name: value}).fit(X, Y)


def test_a_model_past_the_budget_is_refused_before_any_work():
    with pytest.raises(BudgetError, match="too small"):
        BoostRegressor(max_iter=10**7, memory="1GB").fit(X, Y)
