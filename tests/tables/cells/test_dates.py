import datetime as dt
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, strategies as st

import bitstore
from bitstore import TableError
from bitstore.schema import BASIC, FULL
from bitstore.tables.cells.dates import parse_dates
from bitstore.tables.inference.times import first_year_of


def seconds(*dates):
    return [pd.Timestamp(date).timestamp() for date in dates]


FORMS = ["%m/%d/%Y %I:%M %p", "%b %d, %Y %H:%M", "%A, %d %B %Y %H:%M", "%Y.%m.%d %H:%M", "%Y-%m-%dT%H:%M%z"]
MOMENTS = st.datetimes(
    dt.datetime(1000, 1, 2),
    dt.datetime(9999, 12, 30),
    timezones=st.integers(-48, 56).map(lambda quarters: dt.timezone(dt.timedelta(minutes=15 * quarters))),
)


@given(st.lists(st.tuples(MOMENTS, st.sampled_from(FORMS), st.booleans()), min_size=1))
def test_dates_of_many_shapes_in_one_column_agree_with_strptime(cells):
    texts = [moment.strftime(form) for moment, form, _ in cells]
    parsed = [dt.datetime.strptime(text, form) for text, (_, form, _) in zip(texts, cells, strict=True)]
    texts = [
        text.replace("/0", "/") if short else text for text, (*_, short) in zip(texts, cells, strict=True)
    ]
    moments = parse_dates(pa.array(["word", None, *texts])[1:], "month first").moments
    assert np.isnan(moments.seconds[0])
    assert moments.seconds[1:].tolist() == [m.replace(tzinfo=m.tzinfo or dt.UTC).timestamp() for m in parsed]
    assert moments.local().seconds[1:].tolist() == [m.replace(tzinfo=dt.UTC).timestamp() for m in parsed]


@pytest.mark.parametrize(
    "cell", ["2021-04", "2021/04", "4/2021", "Apr 2021", "April-2021", "2021M04", "2021Q2"]
)
def test_a_month_stands_for_its_first_day(cell, column):
    assert column([cell]).numbers[0].tolist() == seconds("2021-04-01")
    assert column([cell], rules=BASIC).kinds["x"] == "category"


def test_seasons_and_codes_are_not_months(column):
    assert column([f"{year}-{year % 100 + 1:02}" for year in range(2003, 2015)] * 2).kinds["x"] == "category"
    assert column(["1234-05", "4711-11"]).kinds["x"] == "category"


@pytest.mark.parametrize(
    "years",
    [range(1962, 2007), range(1925, 1999), range(1940, 2021, 7), range(1995, 2061), range(2019, 2025)],
)
def test_two_digit_years_make_one_run(years, column, read, file, small_batches):
    trained = column([f"7/25/{year % 100:02}" for year in years] * 3)
    assert trained.numbers[: len(years), 0].tolist() == seconds(*(f"{year}-07-25" for year in years))
    assert read(file(f"x\n1/2/{years[0] % 100}\n"), like=trained).numbers[0].tolist() == seconds(
        f"{years[0]}-1-2"
    )


def test_short_years_follow_the_long_years_of_training(column):
    trained = column(["1935-05-01", "2004-05-01"])
    assert column(["5/31/41", "5/31/05"], like=trained).numbers[:, 0].tolist() == seconds(
        "1941-05-31", "2005-05-31"
    )


@pytest.mark.parametrize(
    ("name", "first", "last"),
    [
        ("x", 1995, 2075),
        ("x", 1950, 1968),
        ("x", 1912, 1990),
        ("x", 2020, 2038),
        ("maturity", 2025, 2075),
        ("due_on", 2045, 2060),
        ("expiry", 1975, 1990),
        ("date_of_birth", 1930, 1960),
        ("DOB", 1985, 2015),
    ],
)
def test_the_century_of_a_run_of_two_digit_years(name, first, last, read):
    years = range(first, last + 1)
    got = read(pd.DataFrame({name: [f"25.07.{year % 100:02}" for year in years]}))
    assert got.numbers[:, 0].tolist() == seconds(*(f"{year}-07-25" for year in years))


@pytest.mark.parametrize(
    "years",
    [range(1925, 1976), range(2025, 2076), range(1930, 1961), range(2020, 2061), [1955], range(1924, 2024)],
)
def test_years_that_could_be_in_either_century_are_refused_until_the_first_is_named(years, read):
    frame = pd.DataFrame({"x": [f"25.07.{year % 100:02}" for year in years], "sold": "25.07.24"})
    with pytest.raises(TableError, match=r"'x' has two-digit years .* first_year="):
        read(frame)
    got = read(frame, first_year=min(years[0], 2000))
    assert got.numbers[:, 0].tolist() == seconds(*(f"{year}-07-25" for year in years))
    assert set(got.numbers[:, 1]) == set(seconds("2024-07-25"))


def test_later_years_may_run_on_past_2068(column):
    for trained in (column(["2030-05-01", "2066-05-01"]), column(["5/31/30", "5/31/66"], first_year=2000)):
        assert column(["5/31/72"], like=trained).numbers[0].tolist() == seconds("2072-05-31")


@pytest.mark.parametrize(
    ("cells", "times"),
    [
        (["Dec-11", "jan-99", "Mar '05"], ["2011-12-01", "1999-01-01", "2005-03-01"]),
        (["2024-01-01/2024-01-07", "2024-01-29/2024-02-04"], ["2024-01-01", "2024-01-29"]),
        (["20240131T183005", "20240201T0100"], ["2024-01-31 18:30:05", "2024-02-01 01:00:00"]),
    ],
)
def test_short_months_weeks_and_compact_times(cells, times, column):
    assert column(cells).numbers[:, 0].tolist() == seconds(*times)


def test_a_count_among_dates_is_refused_with_a_way_to_convert_it(column):
    with pytest.raises(TableError, match="to_datetime"):
        column(["1696118400000"], like=column(["2023-10-01"]))


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_a_categorical_of_times_is_dates(zone, read, file, tmp_path):
    plain = pd.DataFrame({"x": pd.to_datetime(["2024-01-31 18:30", None, "2024-02-01 00:00"] * 5), "z": 0.5})
    plain["x"] = plain["x"].dt.tz_localize(zone)
    (frame := plain.astype({"x": "category"})).to_parquet(tmp_path / "x.parquet")
    for source in (frame, tmp_path / "x.parquet", file(frame.to_csv(index=False))):
        read(source).assert_same(read(plain))


def test_scattered_years_keep_the_usual_century():
    assert first_year_of({99, 20, 45}) == first_year_of({70}) == 1969


def test_whole_numbers_can_be_dates(read, column):
    trained = read(pd.DataFrame({"x": pd.date_range("2024-01-01", periods=5)}), rules=BASIC)
    for cells in ([20240329], [20240329.0], ["20240329"], [dt.date(2024, 3, 29), 20240329]):
        assert set(read(pd.DataFrame({"x": cells}), like=trained).numbers[:, 0]) == set(seconds("2024-03-29"))
    for number in (20241399, 1711670400, 45380):
        with pytest.raises(TableError, match=f"holds dates, but has '{number}'"):
            read(pd.DataFrame({"x": [number]}), like=trained)
    for cells in (["20240329", "2024-04-01"], ["20240329", "20240401"]):
        assert column(cells).numbers[:, 0].tolist() == seconds("2024-03-29", "2024-04-01")
    assert (
        column(["20240329", "20240432"]).kinds["x"]
        == column(["20240329"], numeric="x").kinds["x"]
        == "number"
    )


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "Europe/London", "America/New_York"])
@pytest.mark.parametrize("rules", [BASIC, FULL], ids=["basic", "full"])
def test_times_are_placed_in_the_training_zone(zone, rules, read):
    times = pd.date_range("2024-01-01 12:00", periods=50, freq="173h", tz=zone)
    trained = read(pd.DataFrame({"x": times}), rules=rules)
    for given_as in (
        times.tz_localize(None),
        times.tz_convert("UTC"),
        times.tz_convert("Asia/Kolkata").astype(str),
    ):
        got = read(pd.DataFrame({"x": given_as}), like=trained)
        assert got.numbers[:, 0].tolist() == seconds(*times)
        if rules == FULL:
            assert got.block.local_seconds(got.table.schema, "x").tolist() == seconds(
                *times.tz_localize(None)
            )


@pytest.mark.parametrize(
    "zone",
    [
        "Europe/Paris",
        "Europe/Lisbon",
        "America/Toronto",
        "Australia/Hobart",
        "Asia/Jerusalem",
        "Asia/Kolkata",
    ],
)
def test_offsets_show_their_zone_so_that_utc_gives_the_same_local_times(zone, column, read, small_batches):
    times = pd.date_range("2021-01-01", "2024-12-31", freq="53h", tz=zone)
    trained = column(times[:300].astype(str))
    utc = times.tz_convert("UTC")
    for given_as in (utc, utc.strftime("%Y-%m-%dT%H:%M:%SZ"), times.astype(str)):
        got = read(pd.DataFrame({"x": given_as}), like=trained)
        assert got.numbers[:, 0].tolist() == seconds(*times)
        assert got.block.arrays["x"].tolist() == seconds(*times.tz_localize(None))


def test_utc_is_refused_where_the_rows_came_from_several_zones(column, read):
    trained = column(["2024-01-01T09:00+01:00", "2024-01-01T09:00+02:00"])
    for cells in (["2024-01-01T08:00Z"], pd.to_datetime(["2024-01-01T08:00Z"])):
        with pytest.raises(TableError, match="each with its own offset"):
            read(pd.DataFrame({"x": cells}), like=trained)
    with_london = column(["2024-01-01T09:00+00:00", "2024-01-01T09:00+02:00"])
    got = column(["2024-01-02T08:00+00:00"], like=with_london)
    assert got.block.arrays["x"].tolist() == seconds("2024-01-02 08:00")


def test_each_cell_keeps_its_own_offset(column, read):
    trained = column(["2024-01-01T09:00+09:00", "2024-01-01T09:00-05:00"])
    assert trained.block.arrays["x"].tolist() == seconds("2024-01-01 09:00") * 2
    times = [pd.Timestamp("2024-01-01 09:00", tz=zone) for zone in ("Asia/Tokyo", "America/New_York")]
    assert (
        read(pd.DataFrame({"x": times}), like=trained).block.arrays["x"].tolist()
        == seconds("2024-01-01 09:00") * 2
    )


def test_the_open_end_of_time_has_a_zone_too(read):
    ends = pa.array([dt.datetime(9999, 12, 31), dt.datetime(2020, 7, 1)], pa.timestamp("us", "Europe/Paris"))
    got = read(pa.table({"x": ends}))
    assert (got.block.arrays["x"] - got.numbers[:, 0]).tolist() == [3600, 7200]


def test_forms_of_time(read):
    frame = pd.DataFrame(
        {"clock": ["9:30", "18:00"], "wait": ["-1 days +23:00:00", "2 days"], "day": "2024-01-01"}
    )
    got = read(frame)
    assert [column.form for column in got.table.schema.columns] == ["time of day", "duration", "moment"]
    assert got.numbers[:, :2].tolist() == [[34200, -3600], [64800, 172800]]


@pytest.mark.parametrize("proof", [0, 5000, 11999])
def test_a_long_column_is_read_in_the_order_that_any_cell_proves(proof, column):
    dates = [dt.datetime(2001 + row % 20, 1 + row % 11, 1 + row % 12, row % 23) for row in range(12000)]
    dates[proof] = dt.datetime(2020, 1, 31)
    for form in ("%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M"):
        got = column([date.strftime(form) for date in dates]).numbers[:, 0]
        np.testing.assert_array_equal(got, np.array(dates, "M8[s]").astype(float))


@pytest.mark.parametrize("form", ["%y-%m-%d", "%y/%m/%d %H:%M", "%y.%m.%d"])
@pytest.mark.parametrize("start", ["2009", "2021"])
def test_dates_that_start_with_a_short_year_are_not_read_backwards(form, start, column):
    days = pd.date_range(start, periods=200, freq="3D")
    with pytest.raises(TableError, match="start with a two-digit year"):
        column(days.strftime(form))
    for usual in (days, pd.date_range("2001", "2027", freq="MS"), pd.date_range("2001", "2032", freq="43D")):
        got = column(["31/12/05", *usual.strftime("%d/%m/%y")])
        assert got.numbers[1:, 0].tolist() == seconds(*usual)


def test_long_durations_and_named_offsets(column):
    got = column(["82:01:00", "0:30:15.5", "123:00"])
    assert (
        got.numbers[:, 0].tolist() == [295260, 1815.5, 442800]
        and got.table.schema.columns[0].form == "duration"
    )
    got = column(["2021-01-05 10:00:00 EST", "2021-07-05 10:00 AM EDT"])
    assert got.numbers[:, 0].tolist() == seconds("2021-01-05 15:00", "2021-07-05 14:00")


def test_dates_and_durations_do_not_stand_in_for_each_other(column, read):
    dates, clocks = ["2024-01-01", "2024-02-01"], ["10:30", "11:00"]
    for trained, given_as in ((dates, clocks), (dates, pd.to_timedelta([1, 2], "D")), (clocks, dates)):
        with pytest.raises(TableError, match="in training, but has"):
            read(pd.DataFrame({"x": given_as}), like=column(trained))


def test_a_store_gives_back_the_local_times_of_several_zones(tmp_path):
    times = [f"2024-01-01T{hour:02}:00{zone}" for hour in range(24) for zone in ("+09:00", "-05:00")]
    store = bitstore.build(pd.DataFrame({"x": [*times, None], "z": 0.5}), tmp_path / "store")
    assert [time and time.isoformat(timespec="minutes") for time in store.table()["x"]] == [*times, None]
    np.testing.assert_array_equal(store.layer.transform(store.table()).words(), store.bits.words())
    assert (
        store.select(where="x.dt.hour < 3").n_rows == store.select(where="x < '2024-01-01 03:00'").n_rows == 6
    )


def test_rules_and_clusters_show_a_zoned_date_so_that_it_cannot_be_misread(tmp_path):
    times = pd.Series(pd.to_datetime(["2024-01-01 09:00", "2024-06-01 09:00"] * 20)).dt.tz_localize(
        "Asia/Tokyo"
    )
    store = bitstore.build(pd.DataFrame({"x": times + pd.to_timedelta(times.index, "h")}), tmp_path / "store")
    rules = [rule for rule in bitstore.rules(store, range(100)) if re.fullmatch(r"x > '[^']+'", rule.text)]
    assert rules
    for rule in rules:
        assert store.select(where=rule.text).n_rows == store.bits[:, [rule.node]].bits().sum()
    store = bitstore.build(pd.DataFrame({"x": times}), tmp_path / "two")
    assert all("09:00" in each["traits"][0]["text"] for each in bitstore.cluster(store, 2).clusters)


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_a_target_of_dates_or_durations_is_seconds_and_may_be_empty(unit):
    X, waits = (
        pd.DataFrame({"x": np.arange(40.0) % 2}),
        pd.Series(pd.to_timedelta([1, 2] * 19 + [None] * 2, "min")),
    )
    for y in (waits.dt.as_unit(unit), (pd.Timestamp(0) + waits).dt.as_unit(unit)):
        assert bitstore.KNeighborsRegressor().fit(X, y).predict(X[:2]).tolist() == pytest.approx([60, 120])
