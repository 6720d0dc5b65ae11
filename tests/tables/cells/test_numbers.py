import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, strategies as st

from bitstore import TableError
from bitstore.kernels import decimals
from bitstore.schema import Schema
from bitstore.tables.cells.numbers import is_number, parse_numbers, shapes_of

PLAIN = st.from_regex(r"-?[0-9]{0,10}\.?[0-9]{1,10}(e-?[0-9])?", fullmatch=True)


@given(
    st.lists(PLAIN | st.sampled_from([None, "", "-", "NA", "1.2.3", "--1", "1-2", "x1"])),
    st.sampled_from(".,"),
)
def test_plain_numbers_are_the_floats_that_python_reads(cells, mark):
    expected = np.array([float(cell) if cell and is_number(cell) else np.nan for cell in cells])
    text = pa.array(["9", *(cell and cell.replace(".", mark) for cell in cells)], pa.string())[1:]
    np.testing.assert_array_equal(found := parse_numbers(text, mark), expected)
    np.testing.assert_array_equal(np.signbit(found), np.signbit(expected))


@given(st.lists(st.tuples(*[st.text("001. x", max_size=5) | PLAIN] * 2), min_size=1))
def test_the_shapes_of_cells_are_those_that_patterns_find(rows):
    patterns = {
        decimals.LONG: ".{15}",
        decimals.LEADING_ZERO: r"^0(\d|\d.*\d)$",
        decimals.ONE_DECIMAL: r"\.\d$",
        decimals.TRAILING_ZERO: r"\..0$|^\.0$",
    } | {2**length: rf"^.{{{length - 1}}}\d$" for length in range(1, 26)}
    columns = list(zip(*rows, strict=True))
    assert shapes_of(pa.array([*columns[0], *columns[1]]), 2) == [
        sum(bit for bit, pattern in patterns.items() if any(re.search(pattern, c.strip()) for c in cells))
        for cells in columns
    ]


UNITS = {"{}%": -2, "${}K": 3, "{}k": 3, "£{}m": 6, "{} million": 6, "{}bn €": 9, "${} B": 9, "{}": 0}


@given(
    st.lists(
        st.tuples(st.decimals(0, 10**5, places=3), st.sampled_from(list(UNITS)), st.booleans()), min_size=1
    )
)
def test_amounts_are_the_floats_of_their_full_spelling(cells):
    texts = ["-" * minus + form.format(f"{value:,}") for value, form, minus in cells]
    expected = [float(Decimal(value).scaleb(UNITS[form]) * (-1) ** minus) for value, form, minus in cells]
    assert all(map(is_number, texts))
    assert parse_numbers(pa.array(texts), ".").tolist() == expected
    european = [text.translate(str.maketrans(".,", ",.")) for text in texts]
    assert parse_numbers(pa.array(["", *european])[1:], ",").tolist() == expected


def test_units_and_codes_are_not_amounts(column):
    assert not any(map(is_number, ["5m", "2t", "3kg", "12Mb", "M5"]))
    assert column(["1B", "2B", "3B"] * 4).kinds["x"] == "category"
    assert column([f"{n}.5K" for n in range(30)]).numbers[2, 0] == 2500
    assert column(["$1M", "$2M"] * 4).numbers[1, 0] == 2e6


def test_what_spreadsheets_and_wide_keyboards_write(column):
    np.testing.assert_array_equal(
        column(["\uff11\uff12.5", "#DIV/0!", "1e1%"]).numbers[:, 0], [12.5, np.nan, 0.1]
    )
    assert column(["red", "#REF!", "blue"]).codes[:, 0].tolist() == [1, -1, 0]


def test_a_schema_of_format_1_reads_text_as_it_did(read, file):
    kinds = {"rate": "number", "day": "date", "plan": "category"}
    columns = [
        {"name": name, "kind": kind, "levels": ["None", "Pro", "pro"] * (name == "plan")}
        for name, kind in kinds.items()
    ]
    old = {"layout": list(kinds), "target": None, "headerless": False, "styles": {}, "id": None}
    schema = Schema.from_json(old | {"columns": columns, "lenient": ["rate", "day"]})
    got = read(
        file("rate,day,plan\n12%,7/25/62,pro\n$5M,2021-03,NA\n1,1970-01-01T01:00+01:00,#REF!\n"), like=schema
    )
    np.testing.assert_array_equal(got.numbers, [[12, 2921011200], [np.nan, np.nan], [1, 0]])
    assert got.codes[:, 0].tolist() == [2, -2, -2] and not got.block.arrays


@pytest.mark.parametrize("mark", ".,")
@pytest.mark.parametrize("separator", "\t,;")
def test_thousands_are_known_by_the_numbers_below_them(mark, separator, column, small_batches):
    cells = ["987"] * 60 + [f"1{mark}234", f"2{mark}050"]
    assert column(cells, separator).numbers[-3:, 0].tolist() == [987, 1234, 2050]
    with pytest.raises(TableError, match="decimal="):
        column(cells[:-1], separator)


@pytest.mark.parametrize("plain", ["0", "5", "100", "-999", "0.125", "1500"])
def test_three_decimals_stay_decimals(plain, column):
    assert column([plain, "1.234", "2.050"], "\t").numbers[1:, 0].tolist() == [1.234, 2.05]


@pytest.mark.parametrize("row", [3, 11000])
def test_a_long_column_of_amounts_with_a_word(row, column):
    values = np.arange(12000) * 1.25
    cells = [f"${value:,.2f}" for value in values]
    np.testing.assert_array_equal(column(cells).numbers[:, 0], values)
    cells[row], values[row] = "sold", np.nan
    got = column(cells)
    np.testing.assert_array_equal(got.numbers[:, 0], values)
    assert (
        np.flatnonzero(got.codes[:, 0] == 0).tolist() == [row] and f"'sold' in row {row + 1:,}" in got.notes
    )
