import json
from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from bitstore.errors import TableError
from bitstore.history import History, Rows, infer_events, infer_history, summarise
from bitstore.history.cells import hashes
from bitstore.history.description import DAY
from bitstore.runtime import Plan
from bitstore.schema import Column
from tests.history.oracle import brute_force


def rows_of(frame):
    return Rows.of(pa.Table.from_pandas(frame, preserve_index=False))


def columns_of(frame):
    kinds = {"M": "date", "i": "number", "f": "number"}
    return [Column(name, kinds.get(cells.dtype.kind, "category")) for name, cells in frame.items()]


def inferred(frame, time="when", entities=(["shop"],), gap=None, target="sales"):
    return infer_history(rows_of(frame), columns_of(frame), time, entities, gap, target)


def panel(times, shops=3):
    rng = np.random.default_rng(0)
    frame = pd.MultiIndex.from_product([times, list("abcdefgh")[:shops]], names=["when", "shop"]).to_frame(
        False
    )
    noise = {name: rng.normal(10, 1, len(frame)) for name in ("sales", "price")}
    return frame.assign(**noise, town=frame["shop"] + "ton", offer=rng.choice(["no", "yes"], len(frame)))


MONTHLY = panel(pd.date_range("2020-01-01", periods=40, freq="MS"))


def names(history):
    return [column.name for column in history.columns]


def test_an_inferred_history_has_readable_names_and_the_values_that_they_promise():
    history = inferred(MONTHLY)
    assert {
        "last sales by shop",
        "mean sales over 6 months by shop",
        "sales 1 year ago by shop",
        "price less last price by shop",
        "share of offer=yes over 6 months by shop",
        "days since last row by shop",
        "mean sales over 1.5 months overall",
    } <= set(names(history))
    assert len(set(names(history))) == len(history.columns)
    assert not any(c.source == "town" or (c.source == "sales" and c.present) for c in history.columns)
    assert "sales" not in history.row_columns
    with summarise(history, rows_of(MONTHLY), Plan.of()) as result:
        values = result.read(0, len(MONTHLY))
    np.testing.assert_allclose(values, brute_force(history, MONTHLY), rtol=1e-6, atol=1e-9)
    year_ago = values[:, names(history).index("sales 1 year ago by shop")]
    np.testing.assert_allclose(year_ago, MONTHLY.groupby("shop")["sales"].shift(12), rtol=1e-6)


@pytest.mark.parametrize(
    ("frequency", "periods", "gap", "ago"),
    [
        ("h", 400, None, ["1 day", "1 week"]),
        ("D", 800, None, ["1 week", "1 year"]),
        ("D", 100, "7d", ["2 weeks"]),
        ("W", 150, None, ["1 year"]),
        ("QS", 20, None, ["1 year"]),
        ("YS", 20, None, []),
        ("MS", 10, None, []),
    ],
)
def test_seasons_follow_the_data(frequency, periods, gap, ago):
    history = inferred(panel(pd.date_range("2000-01-01", periods=periods, freq=frequency)), gap=gap)
    assert [c.name for c in history.columns if c.statistic == "season"] == [
        f"sales {n} ago by shop" for n in ago
    ]


def test_a_count_of_weeks_has_a_season_and_other_numbers_have_none():
    frame = panel(range(130))
    assert "sales 52 weeks ago by shop" in names(inferred(frame.rename(columns={"when": "WeekNo"}), "WeekNo"))
    assert not any(column.lag for column in inferred(frame).columns)


def test_the_description_does_not_depend_on_the_order_of_the_rows_and_survives_json():
    history = inferred(MONTHLY, entities=[["shop"], ["town", "offer"]], gap="36h")
    assert inferred(MONTHLY.sample(frac=1, random_state=0), entities=history.keys[:2], gap="36h") == history
    assert History.from_json(json.loads(json.dumps(history.to_json()))) == history


@pytest.mark.parametrize("change", [{"statistic": "median"}, {"half_life": -1}, {"source": 3}, {"lag": "x"}])
def test_a_damaged_description_is_refused(change):
    record = inferred(MONTHLY).to_json()
    record["columns"][7] |= change
    with pytest.raises(TableError, match="damaged"):
        History.from_json(record)


def test_with_no_target_each_column_could_become_one():
    history = inferred(MONTHLY, target=None)
    assert {"sales 1 year ago by shop", "price 1 year ago by shop"} <= set(names(history))
    assert all(column.source != "price" for column in history.without(["price"]).columns)


def test_a_related_tables_rare_kinds_are_counted_and_its_thousands_of_codes_are_not():
    rng = np.random.default_rng(0)
    events = panel(pd.date_range("2020-01-01", periods=2000, freq="h"))[["when", "shop"]].assign(
        kind=rng.choice(["visit", "sale", "complaint"], 6000, p=[0.9, 0.095, 0.005]),
        code=rng.integers(2000, size=6000).astype(str),
    )
    history = infer_events(
        "log", rows_of(events), columns_of(events), ["shop"], "when", Column("when", "date")
    )
    assert {(c.source, c.level) for c in history.columns if c.source} == {
        ("kind", k) for k in set(events["kind"])
    }
    assert "number of log.kind=complaint over 1 day by shop" in names(history)


@pytest.mark.parametrize(
    ("gap", "days"),
    [("7d", 7), ("2W", 14), ("36 hours", 1.5), ("1 Day", 1), (timedelta(3), 3), ("0", 0), (0, 0)],
)
def test_gaps(gap, days):
    assert inferred(MONTHLY[:9], gap=gap).gap == days * DAY


@pytest.mark.parametrize("gap", ["7", 7, "-1d", "1M", "3m", "1y", "soon", "", "nat", [1]])
def test_a_gap_between_dates_needs_a_clear_unit(gap):
    with pytest.raises(TableError, match="gap='7d'"):
        inferred(MONTHLY[:9], gap=gap)


def test_times_and_entities_that_cannot_serve_are_refused():
    with pytest.raises(TableError, match="the gap is a number"):
        inferred(panel(range(3)), gap="7d")
    with pytest.raises(TableError, match="holds no dates or numbers"):
        inferred(MONTHLY, "town")
    with pytest.raises(TableError, match="cannot be part of an entity"):
        inferred(MONTHLY, entities=[["shop", "when"]])
    with pytest.raises(TableError, match="No row has a value for 'shop' and 'when'"):
        inferred(MONTHLY.assign(shop=None))
    rows, columns = rows_of(MONTHLY), columns_of(MONTHLY)
    for time in (Column("when", "number"), Column("when", "date", zone="UTC")):
        with pytest.raises(TableError, match="cannot be compared"):
            infer_events("log", rows, columns, ["shop"], "when", time)


@pytest.mark.parametrize("n_rows", [1, 3])
def test_a_table_of_one_time_has_an_empty_history(n_rows):
    history = inferred(frame := MONTHLY[:n_rows])
    with summarise(history, rows_of(frame), Plan.of()) as result:
        assert not np.nan_to_num(result.read(0, n_rows)).any()


def test_keys_are_equal_by_their_value_in_any_type():
    numbers = [18, -7, 0, 2**53, None]
    texts = pa.array(["skipped", " 18", "-7.00", "0", str(2**53), ""])[1:]
    others = (
        pa.array(numbers, pa.float64()),
        texts,
        texts.dictionary_encode(),
        texts.cast(pa.large_string()),
    )
    for cells in others:
        np.testing.assert_array_equal(hashes(cells), hashes(pa.array(numbers)))
    np.testing.assert_array_equal(hashes(pa.array([1.5])), hashes(pa.array(["1.5"])))
    distinct = [
        "18",
        "018",
        "18.",
        "18.5",
        "-18",
        "-",
        "a",
        "A",
        "ab" * 9,
        "ba" * 9,
        str(2**63),
        str(2**64 + 18),
    ]
    assert len(set(hashes(pa.array(distinct)))) == len(distinct)
