"""Scores by the levels of a column, or by bins of its numbers or dates."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import root_mean_squared_error

import bitstore
from bitstore import BitstoreError
from bitstore.workflows.segments import Segments
from tests.cli.runner import run

random = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "key": [f"k{row}" for row in range(400)],
        "x": random.normal(size=400).round(3),
        "plan": random.choice(["Pro", "Pro", "pro", "basic", None], 400),
        "age": random.integers(18, 80, 400),
        "day": pd.date_range("2024-01-01", periods=400),
    }
).assign(y=lambda table: (table.x + random.normal(size=400)).round(3).mask(table.index % 50 == 7))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return bitstore.build(TABLE, tmp_path_factory.mktemp("segments") / "store", "y", id="key", nodes=256)


@pytest.fixture(scope="module")
def model(store):
    return bitstore.train(store, model="ridge", only=["x", "age"])


def sizes(column):
    segments = Segments.of(column)
    return {
        segments.names[code]: count
        for code, count in pd.Series(segments.codes).value_counts().sort_index().items()
    }


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ([2.5, 1.0, np.nan, 1.0], {"1": 2, "2.5": 1, "(empty)": 1}),
        (np.float32([0.1, 0.2]), {"0.1": 1, "0.2": 1}),
        (np.arange(100), {f"{low} to {low + 19}": 20 for low in range(0, 100, 20)}),
        ([0] * 80 + list(range(1, 21)), {"0": 80, "1 to 20": 20}),
        (pd.Categorical(["high", "low", "low"], ["low", "high"], ordered=True), {"low": 2, "high": 1}),
        (pd.array([True, None, False], "boolean"), {"False": 1, "True": 1, "(empty)": 1}),
        (
            pd.date_range("2024-01-01", "2024-04-30"),
            {"2024-01": 31, "2024-02": 29, "2024-03": 31, "2024-04": 30},
        ),
        (
            pd.date_range("2024-01-31 23:00", periods=24, freq="h", tz="Asia/Tokyo"),
            {"2024-01-31": 1, "2024-02-01": 23},
        ),
        ([None, None], {"(empty)": 2}),
    ],
)
def test_segments_are_named_by_their_values(column, expected):
    assert list(sizes(column).items()) == list(expected.items())


def test_close_numbers_get_names_that_differ_and_rare_levels_share_one():
    assert len(sizes(1 + np.arange(100) * 1e-7)) == 5
    many = sizes([f"shop {row % 50}" for row in range(500)] + ["kiosk a", "kiosk b"])
    assert len(many) == 51 and many["(others)"] == 2


@pytest.mark.parametrize("by", ["plan", "age", "day", "key", "y"])
def test_a_file_a_frame_and_a_store_give_the_same_segments(store, model, by, tmp_path):
    TABLE.to_csv(tmp_path / "new.csv", index=False)
    first, *others = (
        bitstore.score(model, rows, by=by.upper())["by"] for rows in (store, TABLE, tmp_path / "new.csv")
    )
    assert sum(segment["rows"] for segment in first.values()) == 392
    assert others == [first, first] and bitstore.score(model, TABLE, by=TABLE[by])["by"] == first


def test_a_segment_has_the_scores_of_its_rows(store, model, tmp_path):
    found = bitstore.score(model, TABLE, by="plan")["by"]
    rows = TABLE[TABLE.plan.isin(["Pro", "pro"]) & TABLE.y.notna()]
    assert list(found) == ["Pro", "basic", "(empty)"] and found["Pro"]["rows"] == len(rows)
    assert found["Pro"]["rmse"] == pytest.approx(root_mean_squared_error(rows.y, model.predict(rows)))
    guess = np.full(len(rows), TABLE.y.mean())
    assert found["Pro"]["trivial"]["rmse"] == pytest.approx(root_mean_squared_error(rows.y, guess))

    flags = "--model ridge --by plan --time day --where 'age > 20' --json -o"
    [result] = run(f"evaluate {flags}", tmp_path / "out.csv", store.location).json()
    rows = pd.read_csv(tmp_path / "out.csv").merge(TABLE, on="key").query("plan == 'basic'")
    assert result["by"]["basic"]["rows"] == len(rows)
    assert result["by"]["basic"]["rmse"] == pytest.approx(root_mean_squared_error(rows.y, rows.prediction))


def test_a_column_that_is_absent_or_holds_lists_is_refused(store, model):
    for rows in (store, TABLE):
        with pytest.raises(BitstoreError, match="by='region' is not a column"):
            bitstore.score(model, rows, by="region")
    with pytest.raises(BitstoreError, match="one value in each row"):
        bitstore.score(model, TABLE.assign(tags=[["a", "b"]] * 400), by="tags")
