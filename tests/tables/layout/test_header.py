import numpy as np
import pandas as pd
import pytest

from bitstore import TableError

BODY = "".join(f"area {i % 5},brand {i % 3},{1400 + i * 7 % 90},{1200 + i * 11 % 80}\n" for i in range(35))
NAMES = ["area", "brand", "petrol", "diesel"]


@pytest.mark.parametrize("years", [[1997, 2002, 2007, 2012], [2021, 2020], [1800, 1850, 1900]])
@pytest.mark.parametrize("label", [["Country Name"], []])
def test_a_run_of_years_is_a_header(years, label, read, file):
    table = pd.DataFrame(np.random.default_rng(0).integers(3000, 400_000, (60, len(years))), columns=years)
    for name in label:
        table.insert(0, name, [f"Land {a}{b}" for a in "ABCDEF" for b in "aeiouybcdf"])
    got = read(file(table.to_csv(index=False)))
    assert (list(got.kinds), got.table.n_rows) == ([*label, *map(str, years)], 60)


def test_years_above_years_are_data(read, file):
    assert read(file("".join(f"{1900 + i},{1950 + i},{1990 + i}\n" for i in range(20)))).table.n_rows == 20


def test_a_first_row_with_the_targets_name_is_the_header_unless_that_is_a_position(read, file):
    assert read(file("2012,7,3\n" + "1,5,2\n0,4,8\n" * 9), "2012").labels == [1, 0] * 9
    assert read(file("red,big\nblue,small\ngreen,tiny\n"), "big").labels == ["small", "tiny"]
    assert read(file("7,2,3\n" + "1,5,2\n0,4,8\n" * 9), "2").table.n_rows == 19


@pytest.mark.parametrize(
    "top", ["Fuel prices,,,\n\n,,,(unit: cents)\n", ",,As of,2020-01-01\n", ",,Price,\n", ",,,,,,draft\n"]
)
def test_notes_above_the_header_are_titles(top, read, file):
    got = read(file(top + ",".join(NAMES) + "\n" + BODY))
    assert (list(got.kinds), got.table.n_rows) == (NAMES, 35)


def test_a_header_in_two_rows_keeps_the_names_of_both(read, file):
    got = read(file("area,brand,Price,,,\n,,petrol,diesel,gas,oil\n" + BODY.replace("\n", ",1.5,7\n")))
    assert (list(got.kinds), got.table.n_rows) == ([*NAMES, "gas", "oil"], 35)


@pytest.mark.parametrize("n_full", [0, 15])
@pytest.mark.parametrize("filled", [False, True])
def test_rows_may_leave_off_their_empty_last_cells(n_full, filled, read, file):
    ends = [";" + "7" * (filled and i % 2) if i < n_full else "" for i in range(120)]
    path = file("x;z;closed\n" + "".join(f"{i / 8};{i % 9}{end}\n" for i, end in enumerate(ends)))
    expected = pd.read_csv(path, sep=";").dropna(axis=1, how="all")
    np.testing.assert_array_equal(read(path).numbers, expected)
    path.write_text(path.read_text() + "1.5\n")
    with pytest.raises(TableError, match="Line 122 "):
        read(path)
