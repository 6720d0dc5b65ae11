import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from bitstore import TableError
from bitstore.schema import BASIC, MISSING
from bitstore.tables import open_table
from tests import sizes


@given(st.lists(st.floats(allow_infinity=False), min_size=1), st.sampled_from(["{!r}", "{:.17e}", "{:,}"]))
def test_floats_are_parsed_exactly(read, values, form):
    got = read(pd.DataFrame({"x": [form.format(value) for value in values]}), decimal=".").numbers[:, 0]
    np.testing.assert_array_equal(got, values)
    assert not np.signbit(got[got == 0]).any()


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$1,200.50", "-$3", "(4.5)", "7-", "−2", "12%"], [1200.5, -3, -4.5, -7, -2, 0.12]),
        (["1.234,5 €", "1.000", "n/a"], [1234.5, 1000, np.nan]),
        (["1'234.5", "12,34,567", "-"], [1234.5, 1234567, np.nan]),
        (["1,234", "0,500"], [1.234, 0.5]),
        (["1.234", "007", "+1e3", "None"], [1.234, 7, 1000, np.nan]),
    ],
)
def test_spellings_of_numbers(cells, values, column):
    np.testing.assert_array_equal(column(cells).numbers[:, 0], values)


def test_an_unclear_mark_is_refused(column):
    for cells, separator in ((["1,234", "5"], ","), (["1.234", "5"], ";")):
        with pytest.raises(TableError, match=r"'1.234' in row 1 .* decimal="):
            column(cells, separator)
    assert [column(["1,234"], decimal=mark).numbers[0, 0] for mark in ".,"] == [1234, 1.234]
    with pytest.raises(TableError, match="'2,5' in row 3"):
        column(["1.5", "1.25", "2,5"])


@pytest.mark.parametrize("n_rows", [2, 9000])
def test_amounts_in_two_currencies_are_refused(column, n_rows):
    cells = [*(f"${row}.25" for row in range(n_rows)), "€5"]
    with pytest.raises(TableError, match=r"amounts in \$ and €. .* numeric="):
        column(cells)
    assert column(cells, numeric="x").numbers[-1, 0] == 5
    assert column([*cells[:-1], "5"]).numbers[-1, 0] == 5


def test_a_late_cell_settles_the_mark(column, small_batches):
    assert column(["1.000"] * 99 + ["2,5"], ";").numbers[0, 0] == 1000


@given(
    st.lists(st.datetimes(dt.datetime(1000, 1, 1)), min_size=1, max_size=5),
    st.sampled_from(
        ["%Y-%m-%dT%H:%M:%S.%f", "%d.%m.%Y %H:%M:%S,%f", "%d %b %Y %I:%M:%S.%f %p", "%Y/%m/%d %H:%M:%S.%fZ"]
    ),
)
def test_dates_become_seconds(read, moments, form):
    got = read(pd.DataFrame({"x": [moment.strftime(form) for moment in moments]}), dayfirst=True)
    np.testing.assert_array_equal(got.numbers, read(pd.DataFrame({"x": moments})).numbers)
    np.testing.assert_allclose(
        got.numbers[:, 0], [m.replace(tzinfo=dt.UTC).timestamp() for m in moments], 1e-15
    )


def test_zones_times_and_other_typed_cells(column, read):
    assert column(["1970-01-01T02:00+01:00", "1970-01-01 00:00:00 -0130"]).numbers[:, 0].tolist() == [
        3600,
        5400,
    ]
    assert column(["18.00.00", "01.02.03", "12:30 am"]).numbers[:, 0].tolist() == [64800, 3723, 1800]
    frame = pd.DataFrame(
        {
            "zoned": pd.to_datetime(["1970-01-01 02:00", None]).tz_localize("Etc/GMT-1"),
            "mixed": [dt.date(1970, 1, 2), dt.datetime(1970, 1, 1, 1)],
            "time": [dt.time(0, 1), None],
            "span": pd.to_timedelta([2, 3], "s"),
            "decimal": [Decimal("0.1"), Decimal("1.234")],
            "huge": [10**30, 1],
            "sparse": pd.arrays.SparseArray([0.0, 2.0]),
            "blank": [1.5, "?"],
        }
    )
    expected = [[3600, 86400, 60, 2, 0.1, 1e30, 0, 1.5], [np.nan, 3600, np.nan, 3, 1.234, 1, 2, np.nan]]
    np.testing.assert_array_equal(read(frame).numbers, expected)


def test_bins_and_periods_are_categories_to_a_basic_layer(read):
    frame = pd.DataFrame(
        {"bin": pd.cut([1, 9, 9], 2), "month": pd.PeriodIndex(["2024-01", "2024-02", None], freq="M")}
    )
    assert read(frame, rules=BASIC).codes.tolist() == [[0, 0], [1, 1], [1, MISSING]]


def test_an_unclear_date_order_is_refused(column, read, file):
    with pytest.raises(TableError, match=r"'01/02/1970' in row 1 .* dayfirst=True or dayfirst=False"):
        column(["01/02/1970"])
    assert [column(["01/02/1970"], dayfirst=first).numbers[0, 0] / 86400 for first in (True, False)] == [
        31,
        1,
    ]
    assert read(file("a,b\n01/02/1970,13/01/1970\n")).numbers[0, 0] / 86400 == 31
    with pytest.raises(TableError, match="'31/02/2024' in row 3"):
        column(["13/02/2024", "14/02/2024", "31/02/2024"], rules=BASIC)


@pytest.mark.parametrize("row", [0, 150, 199])
def test_a_stray_word_is_reported_wherever_it_is(row, column, small_batches):
    cells = [str(n % 7 + 0.5) for n in range(200)]
    cells[row] = "oops"
    with pytest.raises(
        TableError, match=rf"'oops' in row {row + 1} \(line {row + 2} .*numeric=.*categorical="
    ):
        column(cells, rules=BASIC)
    assert np.flatnonzero(np.isnan(column(cells, numeric="x").numbers)).tolist() == [row]
    assert len(column(cells, categorical="x").table.schema.columns[0].levels) == 8


def test_many_numbers_beside_a_frequent_word_are_not_a_category(column):
    with pytest.raises(TableError, match="'unknown' in row 41"):
        column([n / 2 for n in range(40)] + ["unknown"] * 60, rules=BASIC)


def test_a_category_that_starts_with_numbers_keeps_them(column, small_batches):
    got = column(["10"] * 60 + ["2.0"] * 60 + ["more"] * 60, rules=BASIC)
    assert got.table.schema.columns[0].levels == ("2", "10", "more") and "'more' in row 121" in got.notes
    assert got.codes[::60, 0].tolist() == [1, 0, 2]


def test_na_is_a_word_among_words(column, read, file, small_batches):
    got = column(["None"] * 100 + ["NA", "EU", "?", ""])
    assert got.table.schema.columns[0].levels == ("EU", "NA", "None")
    assert got.codes[-5:, 0].tolist() == [2, 1, 0, MISSING, MISSING]
    assert read(file("x,y\n1,NA\n1,EU\n1,?\n1,None\n"), "y").labels == ["NA", "EU", None, "None"]
    assert read(file("x,y\n1,NA\n1,0\n1,1\n"), "y").labels == [None, 0, 1]


def test_booleans_and_letter_codes(column):
    assert column(["TRUE", "false", "NA", "T"]).codes[:, 0].tolist() == [1, 0, MISSING, 1]
    assert column(["f", "n", "f"]).codes[:, 0].tolist() == [0, 1, 0]


def test_ip_addresses_are_not_times(column):
    assert column(["10.10.10.10", "10.12.11.10"]).kinds["x"] == "category"


def test_lookalikes(column):
    assert len(column(["Zu\u0308rich", "Zürich", "a\xa0b", "a b"]).table.schema.columns[0].levels) == 2
    assert "'Red', 'red'" in column(["Red", "red", "red"], rules=BASIC).notes


def test_infinite_values_name_column_and_row(column, read):
    with pytest.raises(TableError, match=r"'x' has an infinite value.* row 2"):
        column(["1.5", "-inf"])
    with pytest.raises(TableError, match=r"'column2' has an infinite value.* row 3"):
        read(np.array([[1, 1], [1, 1], [1, np.inf]]), drop_identifiers=False)
    with pytest.raises(TableError, match=r"'target' has an infinite value.* row 2"):
        read(np.eye(2), [0.5, np.inf])


def test_constant_and_empty_columns_are_kept(read, file):
    assert read(file("a,b,c\n1,,x\n1,,x\n")).kinds == {"a": "number", "b": "category", "c": "category"}


def test_a_lone_vector_of_nans_is_missing(read):
    trained = read(pd.DataFrame({"v": [[0.5, 1.5, 2.5], [1.0, 2.0, 4.5]]}))
    row = pd.DataFrame({"v": [[np.nan] * 3]})
    (block,) = open_table(row, like=trained.table.schema, values=True).blocks(10)
    assert np.isnan(block.arrays["v"]).all()


def test_a_word_in_several_odd_cases_is_one_level(column):
    got = column(["Midwest", "Midwest", "MIDWEST", "MIdWest", "MidWest", "aXbQz", "AxBqZ"] * 5)
    assert got.table.schema.columns[0].levels == ("AxBqZ", "Midwest", "aXbQz")
    assert len(column(["North East USA", "Northeast USA", "Ohio"] * 5).table.schema.columns[0].levels) == 2


def test_id_is_carried_as_written(read, file):
    path = file("code,x\n007,1.5\n,2.5\n1e3,1\n")
    assert read(path, id="code").block.ids.tolist() == ["007", "", "1e3"]
    kept = read(path, id="code", keep="code")
    assert (read(path, id=1).numbers.shape, kept.numbers[0, 0], kept.block.ids[0].as_py()) == (
        (3, 1),
        7,
        "007",
    )


def test_too_many_levels(read, shrink):
    shrink(sizes.TEN_CLASSES)
    with pytest.raises(TableError, match=r"limit .* drop='x'"):
        read(pd.DataFrame({"x": [f"w{n % 11}" for n in range(99)]}), rules=BASIC)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "nope"}, "'day', 'amount'"),
        ({"target": 0}, "position from 1 to 7"),
        ({"target": [1, 2]}, "2 labels for 90 rows"),
        ({"target": "rate", "drop": "rate"}, "both the target"),
        ({"drop": range(1, 8)}, "No column"),
        ({"numeric": "rate", "categorical": "RATE"}, "both `categorical`"),
        ({"task": "ranking"}, "`task` is"),
    ],
)
def test_bad_options(options, message, shop, read):
    with pytest.raises(TableError, match=message):
        read(shop, **options)


def test_labels_that_are_also_a_column_are_refused(shop, read):
    with pytest.raises(TableError, match="give them away"):
        read(shop, shop["target"])
