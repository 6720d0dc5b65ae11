from itertools import product

import numpy as np
import pandas as pd
import pytest

import bitstore
from bitstore import BoostClassifier, BoostRegressor, KernelClassifier, KernelRegressor, RandomLayer, Ridge
from bitstore.learners.copies import merge_copies
from bitstore.learners.training_data import TrainingData
from bitstore.runtime import Plan

N = 600
RNG = np.random.default_rng(0)
TABLE = RNG.normal(size=(N + 2000, 5))
BITS = RandomLayer(512).fit_transform(TABLE)
Y = TABLE[:, 0] + RNG.normal(size=len(TABLE))
TWICE = np.tile(np.arange(N), 2)
REPEATS = {
    "all twice": TWICE,
    "a third twice": np.r_[:N, : N // 3],
    "a tenth twenty times": np.r_[:N, np.arange(N // 10).repeat(19)],
    "drawn with replacement": RNG.integers(N, size=4 * N),
}


def training_data(table, y, **more):
    classes = None if y.dtype.kind == "f" else np.arange(y.max() + 1)
    return TrainingData.of(RandomLayer(512).fit_transform(table), y, classes, **more)


def grid(*sizes):
    return pd.DataFrame(product(*([f"level {chr(97 + at)}" for at in range(size)] for size in sizes)))


@pytest.mark.parametrize("rows", REPEATS.values(), ids=REPEATS)
@pytest.mark.parametrize("y", [Y, (Y > 1).astype(np.int32)], ids=["numbers", "classes"])
def test_copies_become_one_row_with_their_total_weight(rows, y):
    weights = np.random.default_rng(1).uniform(1, 2, len(rows))
    merged = merge_copies(training_data(TABLE[rows], y[rows], sample_weight=weights), Plan.of())
    expected = pd.Series(weights).groupby(rows, sort=False).sum()
    assert rows[merged.positions].tolist() == expected.index.tolist()
    np.testing.assert_allclose(merged.weights, expected)


def test_the_earliest_copy_is_kept():
    data = training_data(TABLE[TWICE], Y[TWICE], times=np.arange(2 * N)[::-1])
    assert merge_copies(data, Plan.of()).positions.tolist() == list(range(N, 2 * N))


def test_a_few_copies_of_a_rare_class_are_found():
    rows, y = np.r_[:2600, 0, 0, 1, 1, 2, 2], (np.arange(2600) < 5).astype(np.int32)
    assert len(merge_copies(training_data(TABLE[rows], y[rows]), Plan.of())) == 2600


def test_a_long_table_is_judged_on_a_sample():
    words = np.random.default_rng(0).integers(2**64, size=(200_000, 1), dtype=np.uint64)
    X = bitstore.BitMatrix.from_words(np.vstack([words, words[:100_000]]), 64)
    assert len(merge_copies(TrainingData.of(X, np.zeros(len(X))), Plan.of())) == 200_000


@pytest.mark.parametrize("noise", [0, 0.03, 0.5])
@pytest.mark.parametrize("sizes", [(3,), (25, 2), (4, 3, 5), (6, 6, 6, 6)])
def test_rows_that_repeat_by_nature_are_left_alone(sizes, noise):
    rng, cells = np.random.default_rng(0), grid(*sizes)
    rows = rng.integers(len(cells), size=3000)
    y = (np.arange(len(cells)) % 2)[rows] ^ (rng.random(3000) < noise)
    data = training_data(cells.iloc[rows], y.astype(np.int32))
    assert merge_copies(data, Plan.of()) is data


@pytest.mark.parametrize("y", [Y, (Y > 0).astype(np.int32)], ids=["numbers", "classes"])
def test_a_table_of_few_values_that_was_loaded_twice_is_halved(y):
    cells = grid(5, 5, 5, 4).iloc[np.random.default_rng(0).integers(500, size=N)]
    assert len(merge_copies(training_data(cells.iloc[TWICE], y[TWICE]), Plan.of())) == N


@pytest.mark.parametrize("learner", [KernelRegressor(), KernelRegressor(solver="exact"), BoostRegressor()])
def test_every_row_twice_gives_the_model_of_every_row_once(learner):
    once = learner.fit(BITS[:N], Y[:N]).predict_interval(BITS[N:]), learner.validation_error_
    twice = learner.fit(BITS[TWICE], Y[TWICE]).predict_interval(BITS[N:]), learner.validation_error_
    np.testing.assert_allclose(twice[0], once[0])
    assert twice[1] == pytest.approx(once[1])


@pytest.mark.parametrize("extra", ["sample_weight", "groups", "times"])
def test_scores_and_intervals_hold_on_new_rows(extra):
    rows = np.r_[:N, np.arange(N // 2).repeat(4)]
    values = np.arange(len(rows)) if extra == "times" else np.random.default_rng(0).integers(1, 40, len(rows))
    model = KernelRegressor().fit(BITS[rows], Y[rows], **{extra: values})
    lower, upper = model.predict_interval(BITS[N:]).T
    assert 0.82 < np.mean((lower <= Y[N:]) & (Y[N:] <= upper)) < 0.97
    assert 0.8 < model.validation_error_ < 1.3


@pytest.mark.parametrize("learner", [KernelClassifier(), BoostClassifier()])
def test_a_coin_stays_a_coin(learner):
    coins, rows = np.random.default_rng(0).random(N) < 0.5, np.arange(N).repeat(5)
    assert learner.fit(BITS[rows], coins[rows]).validation_error_ > 0.35


def test_the_penalty_of_a_linear_model_is_not_chosen_on_copies():
    once, many = (Ridge().fit(BITS[rows], Y[rows]) for rows in (np.arange(N), np.arange(N).repeat(5)))
    assert many.alpha_ == pytest.approx(5 * once.alpha_)


def test_liblinear_cross_validates_on_new_rows():
    pytest.importorskip("liblinear")
    coins, rows = np.random.default_rng(0).random(150) < 0.5, np.arange(150).repeat(4)
    assert bitstore.LiblinearClassifier(C=[0.01, 1]).fit(BITS[rows], coins[rows]).cv_errors_.min() > 0.35


def test_xgboost_stops_on_new_rows():
    pytest.importorskip("xgboost")
    rows = np.arange(N).repeat(4)
    model = bitstore.XGBRegressor(early_stopping_rounds=3, n_estimators=30).fit(BITS[rows], Y[rows])
    assert model.n_estimators_ < 15


def test_a_threshold_is_picked_on_new_rows(tmp_path):
    coins = np.where(np.random.default_rng(0).random(N) < 0.3, "yes", "no")
    table = pd.DataFrame(TABLE[:N], columns=list("abcde")).assign(coin=coins).iloc[np.arange(N).repeat(4)]
    store = bitstore.build(table, tmp_path / "coins.zarr", target="coin", nodes=512)
    model = bitstore.train(store, model="knn", optimize="balanced_accuracy")
    assert model.training_["optimized"]["balanced_accuracy"] < 0.6
