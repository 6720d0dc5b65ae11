"""A target that is one of the columns behind the bits is refused, and no other is."""

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline

import bitstore
from bitstore import BitstoreError, KNeighborsClassifier, KNeighborsRegressor, RandomLayer
from tests import sizes
from tests.samples import mixed_table, signal

TABLE = mixed_table(700).assign(shop=lambda table: (table["count"] // 2 * 10).astype(str) + "a")
TARGETS = {
    "size": [TABLE["size"], TABLE["size"].astype(np.float32)],
    "count": [TABLE["count"], TABLE["count"].astype(str).tolist()],
    "flag": [TABLE["flag"], TABLE["flag"].astype(int), np.where(TABLE["flag"], "yes", "no")],
    "colour": [TABLE["colour"], TABLE["colour"].str.upper()],
}
CASES = [pytest.param(name, y, id=name) for name, forms in TARGETS.items() for y in forms]


def learner_for(name):
    return KNeighborsRegressor() if name == "size" else KNeighborsClassifier()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return bitstore.build(TABLE, tmp_path_factory.mktemp("leaks") / "store", nodes=512)


@pytest.mark.parametrize(("name", "y"), CASES)
def test_a_column_of_a_frame_is_refused(name, y):
    with pytest.raises(BitstoreError, match=f"column '{name}'.* is a copy of the target.*drop"):
        make_pipeline(RandomLayer(512), learner_for(name)).fit(TABLE, y)


@pytest.mark.parametrize(("name", "y"), CASES)
def test_a_column_of_a_store_is_refused_until_its_nodes_are_left_out(store, name, y):
    rows, y = np.random.default_rng(0).integers(700, size=500), np.asarray(y)
    with pytest.raises(BitstoreError, match=f"column '{name}'.* is a copy of the target.*select"):
        learner_for(name).fit(store.bits[rows], y[rows])
    model = learner_for(name).fit(store.bits[:, ~store.layer.nodes_reading([name])], y)
    assert name not in model.columns_
    np.testing.assert_array_equal(model.predict(TABLE.drop(columns=name)), model.predict(store.bits))


def test_files_arrays_and_partial_labels_are_checked_too(tmp_path):
    TABLE.to_csv(tmp_path / "table.csv", index=False)
    numbers = TABLE[["stamp", "count"]].to_numpy()
    for X in (TABLE, tmp_path / "table.csv", numbers):
        with pytest.raises(BitstoreError, match="is a copy of the target"):
            KNeighborsRegressor().fit(X, TABLE["count"])
    with pytest.raises(BitstoreError, match="is a copy of the target"):
        bitstore.LabelPropagation().fit(TABLE, np.where(np.arange(700) % 5, -1, TABLE["count"]))


def test_a_good_predictor_that_matches_a_few_labels_is_spread_with_a_remark(caplog):
    labels = np.where(np.arange(700) < 40, TABLE["flag"], -1)
    model = bitstore.LabelPropagation().fit(TABLE, labels)
    assert np.mean(model.transduction_ == TABLE["flag"]) > 0.7
    assert "'flag' alone decides the target" in caplog.text


def test_a_target_that_differs_in_the_last_row_is_learned(store):
    y = TABLE["count"] + 99 * (np.arange(700) == 699)
    for X in (store.bits, TABLE):
        assert KNeighborsRegressor().fit(X, y).training_["rows"] == 700


def test_a_sample_of_a_large_frame_convicts_a_copy_and_not_a_rare_flag(shrink):
    shrink(sizes.SMALL_LEAK_SAMPLE)
    X = RandomLayer(512).fit_transform(TABLE.assign(rare=0, signal=signal(TABLE)))
    with pytest.raises(BitstoreError, match=r"column 'signal'.* is a copy"):
        KNeighborsRegressor().fit(X[1::2], signal(TABLE)[1::2])
    unsampled = np.setdiff1d(np.arange(700), X.origin.rows)
    X = RandomLayer(512).fit_transform(TABLE.assign(rare=np.isin(np.arange(700), unsampled[:3])))
    assert len(KNeighborsClassifier().fit(X, np.isin(np.arange(700), unsampled[3:6])).classes_) == 2


def test_a_model_reads_a_store_that_has_since_gained_columns_and_rows(tmp_path):
    old, y = TABLE[["colour", "size", "flag"]], signal(TABLE)
    store = bitstore.build(old, tmp_path / "store", nodes=512)
    model = bitstore.Ridge(10.0).fit(store.select(without="flag").bits, y)
    new = mixed_table(100, 1).assign(size=lambda table: table["size"] + 50)[
        ["colour", "size", "flag", "count"]
    ]
    bitstore.add(tmp_path / "store", TABLE[["count"]])
    grown = bitstore.append(tmp_path / "store", new)
    assert len(grown.layer.groups) == 3 and model.columns_ == ["colour", "size"]
    np.testing.assert_array_equal(
        model.predict(grown.bits), model.predict(pd.concat([old, new])[model.columns_])
    )


def test_the_target_is_named_after_its_stored_column_or_its_series(tmp_path):
    store = bitstore.build(TABLE.assign(y=signal(TABLE)), tmp_path / "store", "y", nodes=512)
    view = store.select(target="colour")

    def name(X, y):
        target = (KNeighborsClassifier() if X is view else KNeighborsRegressor()).fit(X.bits, y).target_
        return target and target.name

    assert (name(store, store.target), name(view, view.target)) == ("y", "colour")
    assert name(store, store.target * 2) is name(store, store.table(["y"])["y"] * 2) is None
    assert name(store, signal(TABLE).rename("twice") * 2) == "twice"
    assert KNeighborsRegressor().fit(TABLE, signal(TABLE).rename("y")).target_.name == "y"
