import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from sklearn import metrics

import bitstore
from bitstore import BitstoreError, KernelClassifier, KernelRegressor, LayerMismatchError
from bitstore.workflows.labels import groups_of, target_of, times_of
from bitstore.workflows.splits import forward_folds, shuffled_folds
from tests.samples import classes_of, mixed_table, signal

TABLE = mixed_table(200)
LABELLED = TABLE.assign(y=classes_of(TABLE), key=[f"k{row}" for row in range(200)])


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return bitstore.build(
        LABELLED, tmp_path_factory.mktemp("stores") / "a.zarr", target="y", id="key", nodes=256
    )


@given(st.lists(st.integers(-1, 3), min_size=30, max_size=80), st.integers(2, 5))
def test_folds_are_a_stratified_partition_of_the_labelled_rows(y, n_folds):
    y = np.array([*y, *range(5)])
    splits = list(shuffled_folds(y, y >= 0, None, n_folds, seed=0))
    np.testing.assert_array_equal(sum(test.astype(int) for _, test in splits), y >= 0)
    assert all(((train ^ test) == (y >= 0)).all() for train, test in splits)
    assert np.ptp([np.bincount(y[test], minlength=5) for _, test in splits], axis=0).max() <= 1


@given(st.lists(st.integers(0, 12), min_size=10, max_size=80))
def test_groups_stay_together_and_time_runs_forward(values):
    values = np.array([*values, *np.tile(np.arange(13), 8)])
    usable = np.ones(len(values), bool)
    for train, test in shuffled_folds(np.arange(len(values)) % 2, usable, values, 3, seed=0):
        assert test.any()
        assert not set(values[train]) & set(values[test])
    for train, test in forward_folds(values.astype(float), usable, 2):
        assert train.sum() == (values < values[test].min()).sum()


def test_class_scores_equal_scikit_learns_on_a_test_store(store, tmp_path):
    new = mixed_table(300, seed=1)
    y = classes_of(new)
    test = bitstore.build(new.assign(y=y), tmp_path / "test.zarr", like=store)
    model = KernelClassifier().fit(store.bits, store.target)
    [result] = bitstore.evaluate(store, test=test)
    assert result["error"] == pytest.approx(1 - metrics.accuracy_score(y, model.predict(new)))
    assert result["balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(y, model.predict(new))
    )
    assert result["auc"] == pytest.approx(
        metrics.roc_auc_score(y, model.predict_proba(new), multi_class="ovr")
    )
    assert result["trivial"]["error"] == pytest.approx(np.mean(y != LABELLED["y"].mode()[0]))


def test_number_scores_equal_scikit_learns_on_the_same_folds(store):
    y, predicted = signal(TABLE).to_numpy(), np.empty(200)
    for train, test in shuffled_folds(np.zeros(200), np.ones(200, bool), None, 4, seed=3):
        predicted[test] = KernelRegressor().fit(store.bits[train], y[train]).predict(store.bits[test])
    [result] = bitstore.evaluate(store, y=y, task="regression", folds=4, seed=3)
    assert result["rmse"] == pytest.approx(metrics.root_mean_squared_error(y, predicted))
    assert result["r2"] == pytest.approx(metrics.r2_score(y, predicted))


def test_a_target_of_noise_scores_no_better_than_guessing(store):
    noise = np.random.default_rng(9).integers(2, size=200)
    assert bitstore.evaluate(store, y=noise, task="classification")[0]["error"] > 0.4


def test_a_class_of_one_row_against_one_other(store):
    [result] = bitstore.evaluate(store, y=np.arange(200) == 0, task="classification")
    assert result["error"] == 1 / 200


def test_a_test_store_of_another_layer_is_refused(store, tmp_path):
    other = bitstore.build(LABELLED, tmp_path / "other.zarr", target="y", seed=1, nodes=256)
    with pytest.raises(LayerMismatchError, match="--like"):
        bitstore.evaluate(store, test=other)


def test_labels_match_by_id_where_the_file_has_it_and_else_by_position(store, tmp_path):
    LABELLED[["key", "flag", "count"]].assign(day=pd.date_range("2020-01-01", periods=200))[:0:-1].to_csv(
        tmp_path / "a.csv", index=False
    )
    with pytest.raises(BitstoreError, match="fed this store's layer"):
        target_of(store, tmp_path / "a.csv", "count")
    assert target_of(store, tmp_path / "a.csv", "count", to_learn=False)[0].tolist() == [
        None,
        *TABLE["count"][1:],
    ]
    assert (np.diff(times_of(store, tmp_path / "a.csv", "day")[1:]) > 0).all()
    np.testing.assert_array_equal(groups_of(store, tmp_path / "a.csv", "flag")[1:], TABLE["flag"][1:])
    (tmp_path / "b.csv").write_text("kind\n" + "a\n\nb\nb\n" * 50)
    assert target_of(store, tmp_path / "b.csv")[0].tolist() == ["a", None, "b", "b"] * 50


@pytest.mark.parametrize(
    "text, message",
    [
        ("y\na\nb\n", "2 rows, and the store 200"),
        ("key,y\nk1,a\nk1,b\n", "twice"),
        ("key,y\nk1,a\nz,b\n", "'z'"),
    ],
)
def test_labels_that_do_not_fit_the_rows_are_refused(store, tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(BitstoreError, match=message):
        target_of(store, tmp_path / "a.csv")
