"""Labels mean the same in every form that a Python program may give them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn import semi_supervised
from sklearn.pipeline import make_pipeline

import bitstore
from bitstore import BitstoreError, KNeighborsClassifier, KNeighborsRegressor, RandomLayer
from bitstore.learners.targets import encode_classes, encode_numbers
from tests import sizes
from tests.samples import classes_of, mixed_table, signal

BIG = 2**60


def polars_series(values):
    return pytest.importorskip("polars").Series(values)


FORMS = {
    "list": list,
    "tuple with NaN": lambda values: tuple(np.nan if value is None else value for value in values),
    "column of NA": lambda values: [[pd.NA if value is None else value] for value in values],
    "objects": lambda values: np.array(values, object),
    "nullable": lambda values: pd.Series(pd.array(values)),
    "nullable array": pd.array,
    "nullable frame": lambda values: pd.DataFrame({"y": pd.array(values)}),
    "categorical": lambda values: pd.Series(pd.array(values)).astype("category"),
    "categorical out of order": lambda values: pd.Categorical(values, [values[0], values[2]]),
    "arrow": pa.array,
    "arrow in pandas": lambda values: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values))),
    "polars": polars_series,
    "masked": lambda values: np.ma.array([values[0], values[0], *values[2:]], mask=[0, 1, 0, 0]),
}


@pytest.mark.filterwarnings("ignore:A column-vector")
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("labels", [["a", "b"], [3, 7], [BIG, BIG + 1], [False, True]], ids=str)
def test_a_missing_label_is_no_class_and_the_others_keep_their_type(form, labels):
    classes, codes = encode_classes(FORMS[form]([labels[1], None, labels[0], labels[1]]), 4)
    assert [(type(label), label) for label in classes.tolist()] == [(type(label), label) for label in labels]
    assert codes.tolist() == [1, -1, 0, 1]


@pytest.mark.filterwarnings("ignore:A column-vector")
@pytest.mark.parametrize("form", FORMS)
def test_a_missing_number_is_nan(form):
    np.testing.assert_array_equal(encode_numbers(FORMS[form]([2, None, 1, 2]), 4), [2, np.nan, 1, 2])


@pytest.mark.parametrize(
    ("spellings", "classes"),
    [
        (["Churn", "Churn", "churn", "Stay"], ["Churn", "Stay"]),
        (["yes", "no", "NA", "no"], ["no", "yes"]),
        (["a", "a ", "", "a", "b"], ["a", "b"]),
        (["3.1", "3.10", "3.9", "3.1"], ["3.1", "3.10", "3.9"]),
        (["EU", "NA", "ASIA", "EU"], ["ASIA", "EU", "NA"]),
    ],
)
def test_text_labels_are_read_as_build_reads_them(spellings, classes, tmp_path):
    y = (spellings * 10)[:40]
    table = pd.DataFrame({"x": np.arange(40) % len(spellings) + np.arange(40) / 1000})
    model = KNeighborsClassifier(1).fit(table, y)
    store = bitstore.build(table.assign(y=y), tmp_path / "store", "y", nodes=64, task="classification")
    assert model.classes_.tolist() == classes == sorted(store.target_info.labels)
    assert model.score(table, y) == 1


def test_blocks_of_labels_are_numbered_as_one(shrink):
    shrink(sizes.SMALL_LABEL_BLOCKS)
    for y in (["c", "b", None, None, "a", "c", "b"], pd.Categorical([*"cb", None, None, *"acb"], [*"xcba"])):
        classes, codes = encode_classes(y, 7)
        assert (classes.tolist(), codes.tolist()) == (["a", "b", "c"], [2, 1, -1, -1, 0, 2, 1])


@pytest.mark.parametrize("piped", [False, True])
def test_a_series_is_matched_by_the_frames_index(piped):
    table = mixed_table().set_axis([f"row {number}" for number in range(120)])
    y, weights = signal(table), table["count"] + 1.0
    model = bitstore.Ridge(1.0)
    model, name = (make_pipeline(RandomLayer(256), model), "ridge__") if piped else (model, "")
    expected = model.fit(table, y, **{f"{name}sample_weight": weights}).predict(table)
    model.fit(table, y.sort_values(), **{f"{name}sample_weight": weights.sort_values()})
    np.testing.assert_array_equal(model.predict(table), expected)
    assert model.score(table, y.sort_values()) == model.score(table, y) > 0.9


def test_an_index_that_may_have_been_numbered_anew_is_refused():
    table = mixed_table()
    with pytest.raises(BitstoreError, match=r"y\.loc\[table\.index\]"):
        KNeighborsRegressor().fit(table.sort_values("stamp"), signal(table))


@pytest.mark.parametrize(
    "model", [bitstore.LabelPropagation(), bitstore.Unpacked(semi_supervised.LabelSpreading("knn"))]
)
def test_minus_one_and_plus_one_are_two_classes(model):
    table = mixed_table()
    y = np.where(signal(table) > 0, 1, -1)
    assert model.fit(table, y).classes_.tolist() == [-1, 1] and (model.transduction_ == y).mean() > 0.9


def test_a_score_leaves_out_rows_with_no_label_and_refuses_labels_of_another_type():
    table = mixed_table()
    y = classes_of(table)
    model = KNeighborsClassifier(1).fit(table, y)
    assert model.score(table, np.where(np.arange(120) % 2, None, y)) == 1
    assert model.score(table, [label.upper() for label in y]) == 1
    assert model.score(table, np.where(np.arange(120) % 2, "other", y)) == 0.5
    with pytest.raises(BitstoreError, match="same type"):
        model.score(table, np.arange(120) % 3)
