import numpy as np
import pandas as pd
import pytest

import bitstore
from bitstore import BitstoreError
from bitstore.runtime import Plan
from bitstore.workflows.selection import Selection
from bitstore.workflows.training_set import training_data
from tests.workflows.customers import customers

TABLE = customers(400)


def store_with(ids, folder):
    table = pd.DataFrame({"key": ids, "size": [0.5, 2.5, 1.5, 4.5], "y": list("abab")})
    return bitstore.build(table, folder / "store", "y", id="key", nodes=64)


def written(table, folder):
    (folder / "labels.csv").write_text(table if isinstance(table, str) else table.to_csv(index=False))
    return folder / "labels.csv"


def labels_of(store, table, folder, **selection):
    _, target, codes = Selection(**selection).with_target(store, written(table, folder), None)
    return [[*target.labels, None][code] for code in codes] if target.labels else codes.tolist()


def test_labels_match_by_id_whatever_the_case_of_the_names(tmp_path):
    store = store_with(["k1", "k2", "k3", "k4"], tmp_path)
    assert labels_of(store, "Key,Y,Size\nk4,d,1\nk3,c,2\nk1,a,4\n", tmp_path) == ["a", None, "c", "d"]


@pytest.mark.parametrize("ids", [["7", "07", "7.0", "8"], ["1", "2", "NA", "4"], ["no", "No", "yes", "y"]])
def test_ids_match_by_their_text(ids, tmp_path):
    rows = [f"{key},{label}" for key, label in zip(ids, "abcd", strict=True)]
    assert labels_of(store_with(ids, tmp_path), "\n".join(["key,y", *reversed(rows)]), tmp_path) == list(
        "abcd"
    )


def test_an_empty_id_matches_no_row(tmp_path):
    store = store_with(["k1", None, None, "k4"], tmp_path)
    assert labels_of(store, "key,y\nk1,a\n,b\n,c\nk4,d\n", tmp_path) == list("abcd")
    with pytest.raises(BitstoreError, match=r"Row 2 .* has no 'key'"):
        labels_of(store, "key,y\nk4,d\n,b\n", tmp_path)


def test_labels_match_by_position_and_follow_the_chosen_rows(store, tmp_path):
    text, expected = "kind\n" + "a\n\nb\nb\n" * 100, np.array(["a", None, "b", "b"] * 100)
    assert labels_of(store, text, tmp_path, where="age > 50") == expected[TABLE["age"] > 50].tolist()


@pytest.mark.parametrize("shared", ["age", "noise", "plan", "joined", "shop", "value", "churned"])
def test_a_shared_column_gives_away_rows_that_are_out_of_order(store, tmp_path, shared):
    table = TABLE[[shared]].round({"noise": 3}).assign(label=np.arange(400) % 2)
    assert labels_of(store, table, tmp_path, target="label") == table["label"].tolist()
    with pytest.raises(BitstoreError, match=f"'{shared}'.*order"):
        labels_of(store, table.sample(frac=1, random_state=0), tmp_path, target="label")


def test_new_labels_may_differ_from_the_stored_ones(store, tmp_path):
    table = TABLE[["age"]].assign(churned=TABLE["churned"].to_numpy()[::-1])
    assert labels_of(store, table, tmp_path) == table["churned"].tolist()


def test_a_label_that_fed_the_layer_is_not_read_and_groups_come_from_the_same_table(store, tmp_path):
    table = written(TABLE[["key", "spend"]].assign(team=np.arange(400) // 100)[::-1], tmp_path)
    _, data = training_data(store, Selection("spend"), Plan.of(), labels=table, groups="team")
    assert (
        data.y.tolist() == TABLE["spend"].tolist()
        and data.splitter.groups.tolist() == (np.arange(400) // 100).tolist()
    )
    assert not store.layer.nodes_reading(["spend"])[data.X.nodes].any()


@pytest.mark.parametrize(
    "text, message",
    [
        ("churned\na\nb\n", "2 rows, and the store 400"),
        ("key,churned\nc0-1,a\nc0-1,b\n", "repeated"),
        ("key,churned\nc0-1,a\nz,b\n", "'z'"),
    ],
)
def test_labels_that_do_not_fit_the_rows_are_refused(store, tmp_path, text, message):
    with pytest.raises(BitstoreError, match=message):
        labels_of(store, text, tmp_path)
