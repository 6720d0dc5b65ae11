"""Cells that look like numbers, or like one word, and are neither."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import bitstore
from bitstore import TableError
from bitstore.schema import BASIC, FORMAT_2_FULL, FULL, UNSEEN
from bitstore.tables import ReadOptions, read_column


def only(got):
    (column,) = got.table.schema.columns
    return column


@pytest.mark.parametrize(
    "codes",
    [
        [f"{30000 + 7 * n}{'B' * (n % 9 == 0)}" for n in range(60)],
        [f"{30000 + 7 * n}{'M' * (n % 9 == 0)}" for n in range(60)],
        [f"{200 + n}{'B' * (n % 9 == 0)}" for n in range(60)],
        [f"{10 + n // 4}{'AKMB'[n % 4]}" for n in range(60)],
        ["POST", *(f"{30000 + n // 3}{['', '', 'B', 'A'][n % 4]}" for n in range(3300))],
        ["50-", "55-", "60-"],
        ["20", "30", "40", "50-"],
        ["0-17", "18-", "50-", "65+"],
        ["01", "1", "2"],
        ["007", "07", "8"],
        ["3.1", "3.10", "3.2"],
        ["3.8", "3.9", "3.10", "3.11"],
    ],
    ids=lambda codes: codes[0],
)
def test_codes_are_levels_and_no_numbers(codes, column, read, small_batches):
    cells = [code for code in codes for _ in range(40 if len(codes) < 100 else 3)]
    for got in (column(cells), read(pd.DataFrame({"x": cells}))):
        assert [only(got).levels[code] for code in got.codes[:, 0]] == cells
        assert np.nanmax(np.abs(got.numbers), initial=0) < 40000 and not (got.numbers < 0).any()


@pytest.mark.parametrize(
    ("usual", "late"),
    [
        (["1", "2"], "01"),
        (["-1", "1"], "01"),
        (["01", "02"], "1"),
        (["3.1", "3.2"], "3.10"),
        (["7", "8"], " 007 "),
    ],
)
def test_a_twin_is_found_in_the_last_of_many_rows(usual, late, column, shrink):
    shrink({"tables.readers.delimited.CHUNK": 2**16})
    got = column([*usual * 55_000, late])
    assert [only(got).levels[code] for code in got.codes[-3:, 0]] == [*usual, late.strip()]


def test_padded_numbers_without_a_twin_stay_numbers(column, small_batches):
    cells = [f"{number % 120:02}" for number in range(500)]
    assert column(cells).numbers[:, 0].tolist() == list(map(int, cells))


@pytest.mark.parametrize(
    ("cells", "last"),
    [
        ([*(str(n * 13) for n in range(40)), "12K", "3M", "2B"], 2e9),
        ([*(str(n * 13) for n in range(40)), "1.5B", "2B"], 2e9),
        ([f"{n * 50}K" for n in range(41)], 2e6),
        (["12.50-", "3.25-", "99.00-"], -99),
        (["12", "40", "5-"], -5),
        (["01", "02", "12"], 12),
        (["2.5", "2.50", "3.1", "3.10"], 3.1),
    ],
)
def test_amounts_stay_numbers(cells, last, column):
    got = column(cells * 3)
    assert only(got).kind == "number" and got.numbers[-1, 0] == last


def test_a_slip_of_the_shift_key_is_no_unit(column):
    assert only(column(["Mid West", "Mid West", "MId West", "midwest"])).levels == ("Mid West",)


def test_codes_do_not_order_the_rows_of_a_split_by_time(tmp_path):
    months = np.repeat(["2023.9", "2023.10", "2023.11", "2024.1"], 20)
    frame = pd.DataFrame({"month": months, "x": np.sin(np.arange(80)), "y": np.cos(np.arange(80))})
    with pytest.raises(bitstore.BitstoreError, match="a number or a date for each row"):
        bitstore.evaluate(bitstore.build(frame, tmp_path / "store", target="y"), "ridge", times="month")


def test_a_month_may_have_a_decimal_comma(column):
    trained = column(cells := ["12,2023", "01,2024"], ";")
    for got in (trained, column(cells, ";", like=trained)):
        assert got.numbers[:, 0].tolist() == [
            pd.Timestamp(month).timestamp() for month in ("2023-12", "2024-01")
        ]


def test_the_export_of_one_month_has_a_date(column):
    assert only(column(["03.2023"] * 5)).kind == "date"


def test_times_in_a_table_of_labels_may_be_months_with_a_dot(file):
    seconds = read_column(file("month\n12.2023\n01.2024\n"), "month", ReadOptions(task="regression"))[1]
    assert pd.to_datetime(seconds, unit="s").strftime("%Y-%m").tolist() == ["2023-12", "2024-01"]


def test_a_later_code_is_no_amount_unless_the_layer_is_older(column):
    numbers = [str(20000 + n % 7) for n in range(30)]
    with pytest.raises(TableError, match="'84997B'"):
        column(["84997B"], like=column(numbers))
    assert column(["84997B"], like=column(numbers, rules=FORMAT_2_FULL)).numbers[0, 0] == 84997e9


@pytest.mark.parametrize(
    "units",
    [("MW", "mW"), ("MB", "Mb"), ("MV", "mV"), ("MBps", "Mbps"), ("CO", "Co"), ("5 MW peak", "5 mW peak")],
    ids=" ".join,
)
def test_units_that_differ_in_case_are_two_levels_and_two_classes(units, column, read):
    assert only(column(units * 3)).levels == units
    assert read(np.eye(6), list(units * 3)).target.labels == units
    assert column(units, like=column([units[0], "other"])).codes[:, 0].tolist() == [0, UNSEEN]
    older = column(units * 3, rules=FORMAT_2_FULL)
    assert older.codes.tolist() == column(units * 3, like=older).codes.tolist() == [[0]] * 6


@pytest.mark.parametrize("rules", [BASIC, FULL], ids=["basic", "full"])
@pytest.mark.parametrize("months", [["11.2019", "12.2019", "01.2020", "2.2020"], ["12.2019", "12.2020"]])
def test_a_month_with_a_dot_is_a_date(months, rules, column, read):
    expected = [pd.to_datetime(month, format="%m.%Y").timestamp() for month in months]
    trained = column(months, rules=rules)
    assert only(trained).kind == "date" and trained.numbers[:, 0].tolist() == expected
    for dtype in ("float64", "float32"):
        frame = pd.DataFrame({"x": np.array(months, dtype)})
        assert read(frame, rules=rules).numbers[:, 0].tolist() == expected
    assert column(months[-1:], like=trained).numbers[0, 0] == expected[-1]


@pytest.mark.parametrize(
    "cells", [["1.1950", "1.2023", "1.2048"], ["1.2", "2.2", "3.19"], ["11.2023", "13.2023"]]
)
def test_other_fractions_are_no_months(cells, column):
    assert column(cells).numbers[:, 0].tolist() == list(map(float, cells))


@pytest.mark.parametrize(
    ("zone", "hours"), [("+0530", 5.5), ("-0330", -3.5), ("+05", 5), ("UTC+05:45", 5.75), ("Z", 0)]
)
def test_every_spelling_of_an_offset_is_a_zone(zone, hours, read, tmp_path):
    table = pa.table({"x": pa.array(np.arange(20) * 10**11, pa.timestamp("us", zone))})
    got = read(table)
    assert set(got.block.arrays["x"] - got.numbers[:, 0]) == {hours * 3600}
    stored = bitstore.build(table, tmp_path / "store").table()["x"]
    assert stored[0].utcoffset() == pd.Timedelta(hours=hours) and stored[0].timestamp() == 0


def test_an_unknown_zone_is_named(read):
    with pytest.raises(TableError, match="'Mars/Olympus' is unknown"):
        read(pa.table({"x": pa.array([0], pa.timestamp("us", "Mars/Olympus"))}))


def test_a_frames_strings_of_digits_are_a_category_with_numbers(read):
    zips = [f"{2134 + 7 * (n % 30):05}" for n in range(300)]
    column = only(read(pd.DataFrame({"zip": zips})))
    assert (column.kind, column.with_numbers, set(column.levels)) == ("category", True, set(zips))
    assert only(read(pd.DataFrame({"zip": zips}), rules=FORMAT_2_FULL)).kind == "number"
    for amounts in ([str(n * n) for n in range(300)], ["1", "2.5"] * 9, ["1", "-2"] * 9, ["1", "$2"] * 9):
        assert only(read(pd.DataFrame({"x": amounts}))).kind == "number"


def test_a_few_dozen_codes_get_a_hash_and_as_many_ages_do_not():
    rng = np.random.default_rng(0)
    zips = 98001 + rng.choice(70, 5000, p=rng.dirichlet(np.full(70, 1.5)))
    layer = bitstore.RandomLayer().fit(pd.DataFrame({"zip": zips, "age": rng.poisson(40, 5000)})).layer_
    assert [feature.name for feature in layer.features if feature.kind == "hash"] == ["hash(zip)"]
