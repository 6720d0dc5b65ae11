import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from bitstore import TableError
from bitstore.schema import UNSEEN, Schema, Target
from bitstore.tables import label_codes, merge_labels


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["3.1", "3.10", "3.9"], ["3.1", "3.10", "3.9"]),
        (["1", "01", "1.0", "+1"], ["1", "01", "1", "1"]),
        (["Churn", "churn", "Churn", "stay"], ["Churn", "Churn", "Churn", "stay"]),
        (["a", "A"], ["a", "A"]),
        (["yes", "NA", "no", "-"], ["yes", None, "no", None]),
        (["Y", "yes", "N", "no", "Yes"], ["Y", "Y", "N", "N", "Y"]),
        (["good", "NA", "bad", "nan", "None"], ["good", None, "bad", None, "None"]),
        (["OK", "NA", "NG"], ["OK", None, "NG"]),
        (["NA", "EU", "#N/A"], ["NA", "EU", None]),
    ],
)
def test_which_spellings_are_one_class(cells, labels, read, file):
    frame = pd.DataFrame({"x": 0.5, "y": cells * 4})
    for source in (frame, file(frame.to_csv(index=False))):
        trained = read(source, "y")
        assert trained.labels == labels * 4
        again = read(source, like=trained, like_target=trained.target)
        assert again.target == trained.target and again.labels == trained.labels


@given(
    st.sets(
        st.sampled_from(
            ["1", "1.0", "01", "3.1", "3.10", "yes", "Yes", "y", "no", "NA", "EU", "eu", "-", "None"]
        )
    )
)
def test_merged_labels_merge_no_further(texts):
    merged = sorted(set(merge_labels(sorted(texts), [1] * len(texts))) - {None})
    assert set(merged) <= texts and merge_labels(merged, [1] * len(merged)) == merged


def test_labels_are_found_among_known_ones_however_they_are_spelled():
    def classes(*labels):
        return Target("y", "classification", labels)

    assert label_codes(classes("CHURN", "3.10", 3.1, "new"), classes("3.1", "Churn")).tolist() == [
        1,
        UNSEEN,
        0,
        UNSEEN,
    ]
    assert label_codes(classes("1", 0.0, True), classes(0, 1)).tolist() == [1, 0, 1]


@pytest.mark.parametrize("word", ["None", "NA"])
def test_a_class_that_pandas_reads_as_null_is_that_class(word, read, file):
    trained = read(path := file(f"x,y\n1,{word}\n2,EU\n"), "y")
    like = {"like": Schema.from_json(trained.table.schema.to_json()), "like_target": trained.target}
    assert read(pd.read_csv(path), **like).labels == [word, "EU"]
    assert read(pd.read_csv(path).astype({"y": "category"}), **like).labels == [word, "EU"]
    assert read(pd.DataFrame({"x": 1, "y": [word, None]}), **like).labels == [word, None]
    assert read(pd.DataFrame({"x": 1, "y": [None, None]}), **like).labels == [None, None]
    assert read(file("x,y\n1,\n2,EU\n", "gap.csv"), **like).labels == [None, "EU"]


def test_nulls_are_refused_if_training_had_rows_with_none(read, file):
    trained = read(path := file("x,y\n1,None\n2,Mild\n3,\n"), "y")
    with pytest.raises(TableError, match="missing labels, or the class 'None'"):
        read(pd.read_csv(path), like=trained, like_target=trained.target)
    got = read(pd.read_csv(path, keep_default_na=False), like=trained, like_target=trained.target)
    assert got.labels == ["None", "Mild", None]


def test_nullable_integers_stay_exact(read, tmp_path):
    labels = [2**60 + 1, None, 2**60, 2**60]
    frame = pd.DataFrame({"x": 0.5, "y": pd.array(labels, "Int64")})
    frame.to_parquet(tmp_path / "y.parquet")
    frame.to_csv(tmp_path / "y.csv", index=False)
    for source in (frame, tmp_path / "y.parquet", tmp_path / "y.csv"):
        assert repr(read(source, "y").labels) == repr(labels)
    assert read(frame[["x"]], frame["y"]).labels == read(frame[["x"]], labels).labels == labels


def test_a_copy_of_the_target_is_left_out(read, file, small_batches):
    sold = np.random.default_rng(0).integers(0, 2, 100)
    frame = pd.DataFrame(
        {"sold": sold, "outcome": np.where(np.arange(100) % 9, sold, np.nan), "nearly": sold}
    )
    frame.loc[99, "nearly"] = 1 - sold[99]
    for source in (frame, file(frame.to_csv(index=False))):
        got = read(source, "sold")
        assert got.kinds == {"sold": "target", "outcome": "left out", "nearly": "number"}
        assert (
            "a copy of the target" in got.notes and read(source, "sold", keep="outcome").numbers.shape[1] == 2
        )
    kinds = read(file("y,x,same,y\nup,1,up,up\ndown,5,down,down\n"), "y").kinds
    assert (kinds["y (2)"], kinds["same"]) == ("left out", "category")


def test_a_copy_in_another_spelling_is_left_out(read, file, small_batches):
    price = np.random.default_rng(0).random(100).round(2) * 50
    frame = pd.DataFrame({"a": [f"{p:.4f}" for p in price], "b": price.astype("f4"), "c": price + 0.01})
    kinds = {"a": "left out", "b": "left out", "c": "number"}
    assert read(file(frame.assign(y=price).to_csv(index=False)), "y").kinds == kinds | {"y": "target"}
    assert kinds.items() <= read(frame, price).kinds.items()
    frame = pd.DataFrame({"x": price, "sold": np.where(price > 9, "Yes", "No"), "sold_flag": price > 9})
    assert read(frame, "sold").kinds["sold_flag"] == "left out"


def test_labels_in_another_order_of_a_repeating_index_are_refused(read):
    frame = pd.DataFrame({"x": [0.5, 1.5, 2.5, 3.5]}, index=[0, 1, 0, 1])
    labels = pd.Series(list("abcd"), frame.index)
    assert read(frame, labels).labels == read(frame, labels.reset_index(drop=True)).labels == list("abcd")
    with pytest.raises(TableError, match="values repeat"):
        read(frame, labels.sort_index())


def test_labels_in_another_order_are_aligned_or_refused(read):
    frame, labels = pd.DataFrame({"x": [0.5, 1.5, 2.5]}), pd.Series(["a", "b", "c"])
    named = frame.set_axis(list("pqr"))[::-1], labels.set_axis(list("pqr"))
    assert read(*named).labels == ["c", "b", "a"]
    assert read(named[0], labels).labels == ["a", "b", "c"]
    with pytest.raises(TableError, match=r"loc\[table.index\].*to_numpy"):
        read(frame[::-1], labels)
