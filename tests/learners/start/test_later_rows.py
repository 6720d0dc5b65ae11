"""Trends, seasons and history are followed past the training rows, and the past's accidents are not."""

import numpy as np
import pandas as pd
import pytest

import bitstore
from bitstore import BitstoreError, KernelClassifier, KernelRegressor
from bitstore.learners.folds import Splitter

T = np.arange(900)
DAYS = pd.DataFrame({"day": pd.Timestamp("2021-01-01") + pd.to_timedelta(T, "D")})
NOISE = np.random.default_rng(0).normal(0, 5, 900)
MODELS = ["kernel", "boost"]


def forecaster(name, y, table=DAYS):
    return bitstore.make_model(name, "regression").fit(table[:600], y[:600], times=T[:600])


def rmse(errors):
    return np.sqrt(np.mean(np.square(errors)))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "signal",
    [T, 1000 - T, T / 2 + 60 * np.sin(2 * np.pi * T / 7), T / 2 + 60 * np.sin(2 * np.pi * T / 45)],
    ids=["rising", "falling", "weekly", "a cycle of its own"],
)
def test_lines_and_seasons_go_on(name, signal):
    model = forecaster(name, y := signal + NOISE)
    assert rmse(model.predict(DAYS[600:]) - y[600:]) < 2 * 5
    lower, upper = model.predict_interval(DAYS[600:]).T
    assert np.mean((lower <= y[600:]) & (y[600:] <= upper)) > 0.8
    assert (upper - lower)[-30:].mean() > 1.1 * (upper - lower)[:30].mean()


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "signal",
    [50 * np.exp(T / 300), 4 * np.exp(T / 200), 2000 * np.exp(-T / 200)],
    ids=["growth", "from near 0", "decay"],
)
def test_growth_goes_on(name, signal):
    y = signal + NOISE
    assert rmse(forecaster(name, y).predict(DAYS[600:]) - y[600:]) < 3 * 5


def test_a_target_that_follows_a_column_follows_it_into_a_boom():
    rng = np.random.default_rng(0)
    table = DAYS.assign(
        last_price=rng.uniform(100, 200, 900) * np.where(T < 600, 1, 1.3), z=rng.normal(size=900)
    )
    y = table["last_price"] + 6 * np.sin(3 * table["z"]) + NOISE / 5
    errors = (forecaster("kernel", y, table).predict(table[600:]) - y[600:])[table["last_price"][600:] > 220]
    assert abs(errors.mean()) < 2


def test_a_line_goes_on_without_times_and_one_far_cell_goes_only_so_far():
    model = KernelRegressor().fit(T[:600, None] + 0.5, T[:600] + NOISE[:600])
    assert rmse(model.predict(T[600:, None] + 0.5) - T[600:]) < 5
    assert np.abs(model.predict([[1e12], [-1e300]])).max() < 1200
    inside, outside = np.ptp(model.predict_interval([[300.0], [1200.0]]), axis=1)
    assert outside > 1.5 * inside


def test_one_far_training_cell_does_not_bend_the_line():
    x = np.where(T == 17, 1e9, T + 0.5)[:, None]
    assert rmse(KernelRegressor().fit(x[:600], T[:600] + NOISE[:600]).predict(x[50:500]) - T[50:500]) < 10


@pytest.mark.parametrize("name", MODELS)
def test_a_trend_that_has_stopped_is_not_followed(name):
    y = np.minimum(T, 250) + NOISE
    assert abs(forecaster(name, y).predict(DAYS[-50:]).mean() - 250) < 25


@pytest.mark.parametrize("name", MODELS)
def test_the_last_days_accident_is_not_taken_for_the_future(name):
    y = NOISE + 40 * ((T > 590) & (T < 600))
    assert abs(forecaster(name, y).predict(DAYS[600:]).mean()) < 10


@pytest.mark.parametrize("name", MODELS)
def test_series_of_very_different_sizes_are_foretold_about_as_well_as_by_their_last_values(name):
    rng = np.random.default_rng(1)
    sizes = np.exp(rng.normal(6, 2, 30) + rng.normal(0.01, 0.03, (61, 30)).cumsum(axis=0))
    table, y = (
        pd.DataFrame({"month": np.arange(60).repeat(30), "last": sizes[:-1].ravel()}),
        sizes[1:].ravel(),
    )
    model = bitstore.make_model(name, "regression").fit(table[:1350], y[:1350], times=table["month"][:1350])
    assert rmse(model.predict(table[1350:]) - y[1350:]) < 1.3 * rmse(table["last"][1350:] - y[1350:])


def test_a_class_that_came_late_is_expected_as_often_as_it_has_lately_come():
    rng = np.random.default_rng(2)
    table = DAYS.assign(x=rng.normal(size=900))
    y = np.where((T > 520) & (rng.random(900) < 0.5), "new", np.where(table["x"] > 0, "high", "low"))
    model = KernelClassifier().fit(table[:600], y[:600], times=T[:600])
    assert 0.1 < model.predict_proba(table[600:])[:, 2].mean() < 0.7


def test_stretches_run_back_from_the_latest_and_keep_equal_times_together():
    times = np.random.default_rng(3).integers(200, size=5000)
    stretches = Splitter(times=times).stretches(0)
    assert (np.diff(stretches[np.argsort(times)].astype(int)) <= 0).all()
    assert pd.Series(stretches).groupby(times).nunique().max() == 1
    np.testing.assert_allclose(np.bincount(stretches)[:3] / 5000, 0.15, atol=0.015)


def test_splits_leave_the_gap():
    times = np.random.default_rng(4).permutation(100) * 2.0
    for train, test in Splitter(times=times, gap=6).splits(3, 0):
        np.testing.assert_array_equal(train, times < times[test].min() - 6)
    with pytest.raises(BitstoreError, match="gap"):
        list(Splitter(times=times, gap=60).splits(3, 0))
