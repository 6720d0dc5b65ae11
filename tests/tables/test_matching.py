import json

import numpy as np
import pandas as pd
import pytest

from bitstore import TableError
from bitstore.schema import MISSING, UNSEEN, Schema, Target
from bitstore.tables import check_labels, check_spelling


def test_one_row_reads_as_it_did_in_training(shop, read, file):
    style = {"index": False, "sep": ";", "decimal": ",", "date_format": "%d/%m/%Y"}
    train = read(file(shop.to_csv(**style)), "target")
    schema = Schema.from_json(json.loads(json.dumps(train.table.schema.to_json())))
    for row in range(0, 90, 9):
        new = shop[row : row + 1].drop(columns="target").iloc[:, ::-1].assign(extra="?!")
        new = new.rename(columns=lambda name: f" {name.upper()}")
        for source in (
            new,
            new.iloc[0],
            new.iloc[0].to_dict(),
            file(new.to_csv(**style)),
            file(new.to_csv(), "plain"),
        ):
            got = read(source, like=schema)
            np.testing.assert_array_equal(got.numbers[0], train.numbers[row])
            np.testing.assert_array_equal(got.codes[0], train.codes[row])


def test_categories_match_by_value(read, file):
    train = read(file("zip,flag,n\n01,yes,1\n2,no,0\n"), categorical="zip")
    got = read(file("zip,flag,n\n1.0,TRUE,1\n2.0,0,1\n3,maybe,1\nNA,NA,1\n"), like=train)
    assert (
        got.codes.tolist() == [[0, 1], [1, 0], [UNSEEN, UNSEEN], [MISSING, MISSING]]
        and "'maybe'" in got.notes
    )
    got = read(pd.DataFrame({"zip": [2.0, np.nan], "flag": [1, 0], "n": [True, False]}), like=train)
    assert (got.codes.tolist(), got.numbers.tolist()) == ([[1, 1], [MISSING, 0]], [[1], [0]])


def test_prediction_refuses_what_training_would(shop, read):
    train = read(shop, "target")
    with pytest.raises(TableError, match="needs 'rate'"):
        read(shop.drop(columns="rate"), like=train)
    with pytest.raises(TableError, match="'high' in row 1"):
        read(shop.assign(rate="high"), like=train)
    lenient = read(shop, "target", numeric="rate")
    assert np.isnan(read(shop.assign(rate="high"), like=lenient).numbers[:, 3]).all()


def test_headerless_files_match_by_position(read, file):
    train = read(file("a,1.5,u,\nb,2.5,v,\na,3.5,u,\n"), 1)
    for content, has_target in (
        ("b,2.5,v", True),
        ("2.5,v", False),
        ("y,n,w\nb,2.5,v", True),
        ("junk\n2.5,v", False),
    ):
        got = read(file(content), like=train, like_target=train.target)
        assert (got.numbers.tolist(), got.codes.tolist(), got.target is not None) == (
            [[2.5]],
            [[1]],
            has_target,
        )
    with pytest.raises(TableError, match="has 4 where the training table had 3, or 2"):
        read(file("b,2.5,v,1"), like=train)


def test_arrays_and_frames_match_by_position(read):
    frame = pd.DataFrame({"a": [1.5, 2.5], "y": [0, 1], "b": [3.5, 4.5]})
    assert read([[7, 8]], like=read(frame, "y")).numbers.tolist() == [[7, 8]]
    assert read(frame[["b", "a"]], like=read(np.eye(2))).numbers[0].tolist() == [3.5, 1.5]


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["10", "-2", "10"], (-2, 10)),
        (["1.0", "0.0", "1.0"], (0.0, 1.0)),
        (["01", "02", "01"], ("01", "02")),
        (["+1", "-1", "+1"], ("-1", "+1")),
        (["1", "1.0", "2"], (1, 2)),
        (["yes", "no", "yes"], ("no", "yes")),
        (["+", "-", "+"], ("+", "-")),
        (["1", "U", "2", "U", "U"] + ["1"] * 90, ("1", "2", "U")),
    ],
)
def test_labels_of_a_file_come_back_as_written(cells, labels, read, file):
    got = read(file("x,y\n" + "".join(f"0.5,{cell}\n" for cell in cells)), "y").target.labels
    assert repr(got) == repr(labels)


@pytest.mark.parametrize("labels", [[3, 1], [3.0, 1.0], [True, False], ["3", "1"], [2**60 + 1, 2**60]])
def test_labels_in_memory_keep_their_type(labels, read):
    for given in (labels, np.array(labels), np.array(labels, object), pd.Categorical(labels)):
        assert repr(read(np.eye(2), given).labels) == repr(labels)


def test_the_task(read):
    rows = np.zeros((100, 1))
    for values, task in (
        (np.arange(100) % 5, "classification"),
        (np.arange(100) % 5 / 2, "regression"),
        (np.arange(100), "regression"),
    ):
        assert read(rows, values).target.task == task
    assert read(rows, np.arange(100) % 5, task="regression").block.target[4] == 4.0
    assert read(rows, np.arange(100) % 2 / 2, task="classification").target.labels == (0.0, 0.5)
    with pytest.raises(TableError, match="'a' in row 1"):
        read(rows, ["a"] * 100, task="regression")


def test_new_labels_follow_the_training_labels(read, file):
    train = read(file("x,y\n1,5\n2,7\n"), "y")
    test = read(file("Y,x\n7.0,1\n2,1\nNA,1\n"), like=train, like_target=train.target)
    assert test.target.labels == (5, 7, 2) and test.labels == [7, 2, None]
    assert check_labels(test.target, train.target) == [2]


def test_labels_that_match_nothing_are_named():
    def classes(*labels):
        return Target("y", "classification", ("<=50K", ">50K", *labels))

    with pytest.raises(TableError, match=r"'>50K\.' match no training label, but resemble '>50K'"):
        check_spelling(classes(">50K."), classes())
    assert check_spelling(classes("low", "high"), classes()) == ["low", "high"]
    with pytest.raises(TableError, match="'low', 'high'"):
        check_labels(classes("low", "high"), classes())


@pytest.mark.parametrize(
    "damage",
    [
        {"columns": []},
        {"columns": [{"name": "a", "kind": "code", "levels": []}]},
        {"columns": [{"name": "a", "kind": "category", "levels": "xy"}]},
        {"columns": [{"name": 1, "kind": "number", "levels": []}]},
        {"layout": ["b"]},
        {"styles": {"a": "?"}},
        {"styles": None},
        {"target": "absent"},
    ],
)
def test_a_damaged_schema_is_refused(damage, read):
    record = read(pd.DataFrame({"a": [0.5]})).table.schema.to_json()
    with pytest.raises(TableError, match="damaged"):
        Schema.from_json(record | damage)


def test_the_training_id_is_carried_when_a_new_table_has_it(read, file):
    train = read(file("key,x\na,1.5\nb,2.5\n"), id="key")
    assert read(file("x,KEY\n1,c\n"), like=train).block.ids.tolist() == ["c"]
    assert read(file("x\n1\n"), like=train).block.ids is None


def test_dropping_the_training_target_reads_rows_without_labels(shop, read):
    train = read(shop, "target")
    assert read(shop, like=train, like_target=train.target, drop="target").target is None
