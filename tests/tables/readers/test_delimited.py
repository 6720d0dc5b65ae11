import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from bitstore import TableError
from bitstore.schema import BASIC


def text(frame, **style):
    return frame.to_csv(index=False, **style)


def spaced(frame, gap):
    rows = csv.reader(io.StringIO(text(frame, na_rep="?")))
    return "\n".join(gap.join(f'"{cell}"' if " " in cell else cell for cell in row) for row in rows)


def grouped(frame, marks):
    cells = {name: frame[name].map("{:,}".format).str.translate(marks) for name in ("amount", "count")}
    return text(frame.assign(**cells), sep=";", decimal=marks.get(ord("."), "."))


FORMS = {
    "bom": lambda f: text(f).encode("utf-8-sig"),
    "utf-16": lambda f: text(f, sep="\t").encode("utf-16"),
    "utf-32": lambda f: text(f).encode("utf-32"),
    "crlf": lambda f: text(f, lineterminator="\r\n"),
    "cr": lambda f: text(f, lineterminator="\r"),
    "bars": lambda f: text(f, sep="|"),
    "all quoted": lambda f: text(f, quoting=csv.QUOTE_ALL),
    "runs of spaces": lambda f: spaced(f, "  \t "),
    "spaces around cells": lambda f: spaced(f, " , "),
    "title": lambda f: "Sales, by day\nexported 2024-01-01\n\n" + text(f),
    "padded title": lambda f: "Sales,,,,,,\nFrom:,the shop,,,,,\n,,,,,,\n" + text(f),
    "comments": lambda f: "# one\n# two; three\n" + text(f),
    "excel's hint": lambda f: "sep=;\n" + text(f, sep=";"),
    "empty rows": lambda f: text(f).replace("good\n", "good\n\n,,,,,,\n  \n"),
    "files joined end to end": lambda f: text(f[:40]) + "\ufeff" + text(f[40:41]) + text(f[41:]),
    "padded footnotes": lambda f: text(f) + ",,,,,,\nSource: the shop,,,,,,\n* in euros,,,,,,\n",
    "trailing columns": lambda f: text(f, lineterminator=",,\n"),
    "trailing separator below the header": lambda f: (
        text(f[:0]) + text(f, header=False, lineterminator=",\n")
    ),
    "row names of R": lambda f: f.set_axis(f.index + 1).to_csv(index_label=False),
    "quoted line breaks": lambda f: text(f.assign(city=f["city"].str.replace(" ", "\r\n"))),
    "decimal commas": lambda f: text(f, sep=";", decimal=","),
    "quoted decimal commas": lambda f: text(f, decimal=","),
    "thousands commas": lambda f: grouped(f, {}),
    "thousands points": lambda f: grouped(f, {ord(","): ".", ord("."): ","}),
    "thousands spaces": lambda f: grouped(f, {ord(","): "\u202f", ord("."): ","}),
    "NA": lambda f: text(f, na_rep="NA"),
    "question marks": lambda f: text(f, na_rep=" ?"),
    "yes and no": lambda f: text(f.assign(member=f["member"].map({True: "Yes", False: "no"}))),
    "day first": lambda f: text(f, date_format="%d/%m/%Y"),
    "month first": lambda f: text(f, date_format="%m-%d-%y"),
    "month names": lambda f: text(f, date_format="%A, %B %d, %Y"),
}


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_resaved_forms_give_the_same_blocks(form, batched, shop, read, file, request):
    if batched:
        request.getfixturevalue("small_batches")
    read(file(FORMS[form](shop)), "target").assert_same(read(shop, "target"))


@pytest.mark.parametrize(
    ("word", "encoding"),
    [("café€", "cp1252"), ("Łódź", "cp1250"), ("Москва", "cp1251"), ("東京", "shift_jis")],
)
@pytest.mark.parametrize("before", [0, 100_000])
def test_other_encodings_are_refused_until_they_are_named(word, encoding, before, read, file):
    path = file(("a,b\r\n" + "1,x\r\n" * before + f"2,{word}\r\n1,x\r\n").encode(encoding))
    with pytest.raises(TableError, match=f"Line {before + 2:,} of .* not utf-8 .*encoding='cp1252'"):
        read(path)
    assert set(read(path, "b", encoding=encoding).target.labels) == {word, "x"}


def test_a_byte_order_mark_decides_and_without_one_utf_16_must_be_named(read, file):
    table = "a,b\n1,é\n2,x\n"
    assert read(file(table.encode("utf-8-sig")), "b", encoding="cp1252").labels == ["é", "x"]
    with pytest.raises(TableError, match="encoding='utf-16-le' or utf-16-be"):
        read(file(table.encode("utf-16-be")))
    assert read(file(table.encode("utf-16-be")), "b", encoding="utf-16-be").labels == ["é", "x"]


@given(
    st.lists(st.text('ab ,;"\n\t|', min_size=1, max_size=6).map("w{}w".format), min_size=3, max_size=12),
    st.sampled_from(",;\t|"),
)
def test_any_text_that_csv_writes_comes_back(read, tmp_path_factory, cells, separator):
    path = tmp_path_factory.mktemp("text") / "table"
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("n", "word"), *((0.5, cell) for cell in cells)])
    assert read(path, "word").labels == cells


@pytest.mark.parametrize(
    ("content", "shape"),
    [
        ("x\n1.5\n2\n", (2, 1)),
        ("first x\n1.5\n2\n3\n", (3, 1)),
        ("1.5,7\n2,3\n", (2, 2)),
        ("5,,\n2,3,4\n1,1,1\n", (3, 3)),
        ("|junk\n1.5, 7\n2, 3\n4, 1\n", (3, 2)),
        ("a b\n1,5 2,5\n3,5 4,5\n", (2, 2)),
        ("  1.5\t2\n3\t\t4\n5\t6 \n", (3, 2)),
        ("a\tb\tc\n1\t\t2\n3\t4\t5\n", (2, 3)),
        ("# a,b\n1,2\n3,1\n", (2, 2)),
        ("a,a,A\n1,2,3\n3,1,1\n", (2, 3)),
        ("1/22/20,1/23/20\n1,2\n3,1\n", (2, 2)),
        ("Q1 2024,Q2 2024,mar 2024\n1,2,3\n3,1,1\n", (2, 3)),
    ],
)
def test_layouts(content, shape, read, file):
    assert read(file(content)).numbers.shape == shape


@pytest.mark.parametrize(
    "content",
    ["red,big\nblue,small\ngreen,tiny\n", "0,1,2\n5.1,3,1\n4.2,1,1\n", "land,2021,2021\nA,3,1\nB,1,1\n"],
)
def test_an_unclear_header_is_refused(content, read, file):
    with pytest.raises(TableError, match="header=True or header=False"):
        read(file(content))
    assert [read(file(content), header=header).table.n_rows for header in (True, False)] == [2, 3]


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,2", "has 2 cell"),
        ("1,2,x,4", "has 4 cell"),
        ('1,2,"x', "opens a quote"),
        ('1,2,"x\n1,2,y\n1,2,"z"', "opens a quote"),
        ("1,2," + "x" * 1_000_001, "past the limit"),
    ],
    ids=range(5),
)
@pytest.mark.parametrize(("before", "after"), [(0, 50), (1500, 50), (1500, 0)])
def test_a_broken_row_is_named(line, message, before, after, batched, read, file, request):
    if batched:
        request.getfixturevalue("small_batches")
    with pytest.raises(TableError, match=f"Line {before + 2:,} of table.csv .*{message}"):
        read(file("a,b,c\n" + "1,2,x\n" * before + line + "\n" + "3,4,y\n" * after))


def test_a_ragged_first_row_is_not_taken_for_a_title(read, file):
    with pytest.raises(TableError, match="Line 1 of"):
        read(file("7,2\n" + "3,4,5\n" * 9))
    with pytest.raises(TableError, match="Line 2 of"):
        read(file("a,b,c\n" + "3,4,5,6\n" * 9))


def test_a_quote_inside_a_cell_is_text(read, file):
    assert read(file('n,size\n1,5" nail\n2,6" nail\n'), "size").labels == ['5" nail', '6" nail']


def test_empty_rows_are_mentioned(read, file):
    assert "2 empty row" in read(file("a,b\n1,2\n,\n\n3,1\n")).notes


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    "totals", ["Total,9.5,,,,,", ",Grand total:,9,,,,", "Average (n=90),1.5,2,,,,\n,,,,,,\n"]
)
def test_a_row_titled_total_that_does_not_add_up_is_refused_until_it_is_skipped(
    totals, batched, shop, read, file, request
):
    if batched:
        request.getfixturevalue("small_batches")
    path = file(text(shop) + totals)
    with pytest.raises(TableError, match=r"line 92\) .*skip_footer=1"):
        read(path, "target")
    read(path, "target", skip_footer=1).assert_same(read(shop, "target"))


@pytest.mark.parametrize(("style", "batched"), [({}, False), ({"sep": ";", "decimal": ","}, True)])
@pytest.mark.parametrize("label", ["Yhteensä", "Total", "Zürich", None])
def test_a_row_of_sums_is_left_out_whatever_its_label(label, style, batched, shop, read, file, request):
    if batched:
        request.getfixturevalue("small_batches")
    sums = {"city": label, "amount": round(shop["amount"].sum(), 2), "count": shop["count"].sum()}
    below = pd.DataFrame(
        [sums | {"rate": shop["rate"].mean()}, {"city": "Count", "count": 90}, {"city": "Source: the shop"}],
        columns=shop.columns,
    )
    for n_rows in (1, 3):
        path = file(text(shop, **style) + text(below[:n_rows], header=False, **style))
        got = read(path, "target")
        got.assert_same(read(shop, "target"))
        assert "line 92" in got.notes and "sums" in got.notes
        assert read(path, "target", skip_footer=0).table.n_rows == 90 + n_rows


@pytest.mark.parametrize("mean", [0, 50])
def test_sums_of_a_long_table_whose_cells_were_rounded(mean, read, file):
    values = np.random.default_rng(0).normal(mean, 9, (3000, 2))
    rows = [f'w{i % 7},"{a:,.1f}","{b:,.0f}"\n' for i, (a, b) in enumerate([*values, values.sum(0)])]
    assert read(file("k,a,b\n" + "".join(rows))).table.n_rows == 3000
    assert read(file("k,a,b\n" + "".join(rows[1500:]))).table.n_rows == 1501


@given(st.integers(0, 10**6), st.integers(2, 40), st.integers(1, 4), st.sampled_from([2, 10, 1000]))
def test_ordinary_rows_are_not_taken_for_sums(read, tmp_path_factory, seed, n_rows, width, most):
    values = np.random.default_rng(seed).integers(-most * (seed % 2), most, (n_rows, width))
    pd.DataFrame(values).add_prefix("x").to_csv(path := tmp_path_factory.mktemp("text") / "t", index=False)
    assert read(path, drop_identifiers=False).table.n_rows == n_rows


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,1\nb,2\nc,4\nAll,7", "may sum up"),
        ("a,10.25\nb,21.5\nc,4.01\nAll,35.76\nPer shop,11.92", "may sum up.*skip_footer=2"),
        ("a,10.25\nb,21.5\nNorth,31.75\nc,4.01\nd,1\nSouth,5.01\nAll,36.76", "subtotals"),
    ],
)
def test_doubtful_sums_are_refused(rows, message, read, file):
    with pytest.raises(TableError, match=f"{message}.*skip_footer=0"):
        read(file(f"k,x\n{rows}\n"))


ANSWERS = "".join(
    f"{900 + 7 * i},{'Yes' if i % 2 else 'No'},{'Tea' * (i % 3 > 0)},{i % 5}\n" for i in range(40)
)


@pytest.mark.parametrize(
    "heading",
    [
        "Respondent,Cycles?,Drinks,Age\n,Response,Tea,Open-Ended Response",
        "Respondent,Cycles?,,\n,Response,Tea,Age",
        "Id,Cycles?,Q2,Q3\nResponse ID,Do you cycle?,What do you drink?,How old are you?",
        "Id,Cycles?,Q2,Q3\nId,Cycle,Drink,Age\n" + ",".join(['"{""ImportId"":""QID1""}"'] * 4),
    ],
)
def test_a_surveys_second_header_is_left_out(heading, read, file):
    got = read(file(f"{heading}\n{ANSWERS}"), "Cycles?")
    assert got.labels == ["No", "Yes"] * 20 and "more header row" in got.notes
    assert read(file(f"{heading}\n{ANSWERS}")).table.n_rows == 40


def test_a_doubtful_second_header_is_refused_and_an_answer_is_kept(read, file):
    with pytest.raises(TableError, match=r"second header: 'Antwort', 'Alter'\..*units=True"):
        read(file(f"Nummer,Rad,Tee,Q\n,Antwort,,Alter\n{ANSWERS}"))
    assert read(file(f"n,a,b,c\n5,Response,Tea,3\n{ANSWERS}")).table.n_rows == 41


@given(st.integers(0, 3), st.sampled_from(["", "\n", "\n\n;\n"]))
def test_a_footer_may_have_any_shape(read, tmp_path_factory, n_more, end):
    path = tmp_path_factory.mktemp("text") / "table"
    path.write_text('a;b\n1.5;2\n2.5;7\n0.5;3\n\nSource: "the shop\n\n' + "1;2;3;4\n" * n_more + "end" + end)
    assert read(path, skip_footer=2 + n_more).numbers.tolist() == [[1.5, 2], [2.5, 7], [0.5, 3]]
    with pytest.raises(TableError, match="empty"):
        read(path, skip_footer=99)


def test_a_category_that_looks_like_totals_is_data(read, file):
    training = read(file("grade,a\nAverage,1.5\nGood,2\nAverage,3\n"))
    assert training.table.n_rows == 3
    assert read(file("grade,a\nGood,2\nAverage,3\n"), like=training).table.n_rows == 2
    assert read(file("k,a\nx,1.5\ny,2\nTotal,3\n"), skip_footer=0).table.n_rows == 3


@pytest.mark.parametrize(
    "units", ["-,-,-,-,-,-,-", ",€,,,,,", ",€,pieces,,,1/s,", "date,[kg],(1),text,bool,%,class"]
)
def test_a_row_of_units_is_refused_until_it_is_skipped(units, shop, read, file):
    path = file(text(shop[:0]) + units + "\n" + text(shop, header=False))
    with pytest.raises(TableError, match=r"units=True, .* units=False"):
        read(path, "target")
    read(path, "target", units=True).assert_same(read(shop, "target"))


@pytest.mark.parametrize(
    ("rows", "options"),
    [("?,?\n1,2", {}), ("NA,\n1,2", {}), ("-,-\n-,-", {}), ("-,-\n1,2", {"units": False})],
)
def test_a_first_row_of_missing_numbers_is_data(rows, options, read, file):
    assert read(file(f"a,b\n{rows}\n3.5,1\n"), **options).table.n_rows == 3


def test_the_targets_name_shows_the_header_below_rows_as_wide(read, file):
    assert read(file("Source:,lab\nDate:,today\nx,y\n1,2\n3,4\n5,6\n"), "y").numbers.tolist() == [
        [1],
        [3],
        [5],
    ]


def test_a_first_row_of_missing_cells_is_not_a_title(read, file):
    assert read(file("New York,,\nLos Angeles,1,2\nSan Jose,4,5\n"), header=False).table.n_rows == 3


def test_skip_rows_and_separator(read, file):
    got = read(file("x:y\nu:v\na:b\n1:2\n"), skip_rows=2, separator=":")
    assert list(got.kinds) == ["a", "b"]
    np.testing.assert_array_equal(got.numbers, [[1, 2]])


def test_public_files_as_downloaded(shared_data, read):
    with (shared_data / "raw" / "EXPECTED.tsv").open() as index:
        for about in csv.DictReader(index, delimiter="\t"):
            target = about["target"].removeprefix("column ").removesuffix(" (1-based)")
            got = read(shared_data / "raw" / about["file"], None if target == "none" else target, rules=BASIC)
            classes = len(got.target.labels) if got.target else "-"
            missing = np.isnan(got.numbers).sum() + (got.codes == -1).sum()
            expected = [about[key] for key in ("data_rows", "columns", "classes", "missing_cells")]
            assert list(map(str, (got.table.n_rows, len(got.kinds), classes, missing))) == expected, about[
                "file"
            ]
