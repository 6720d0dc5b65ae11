import datetime
import zipfile

import numpy as np
import openpyxl
import pytest

from bitstore import BudgetError, TableError
from bitstore.runtime import Plan
from bitstore.schema import FORMAT_2_FULL
from bitstore.tables import has_column, open_table

DATA = [["x", "z"], *([i / 8, i % 7] for i in range(60))]


@pytest.fixture
def book(tmp_path):
    def write(merged=(), **sheets):
        workbook = openpyxl.Workbook()
        workbook.remove(workbook.active)
        for name, rows in sheets.items():
            sheet = workbook.create_sheet(name)
            for row in rows:
                sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
        workbook.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return write


def test_a_merged_cell_holds_for_its_range(book, read):
    rows = [[None, ["north", "south"][i // 3], i / 2, 7 + i] for i in range(6)]
    path = book(
        ["B2:D2", "B4:B6", "B7:B9", "C5:D5", "B11:D11"],
        Sites=[[], [None, "All sites"], [None, "region", "x", "z"], *rows, [], [None, "Source: the shop"]],
    )
    got = read(path, "region")
    assert got.labels == ["north"] * 3 + ["south"] * 3
    assert got.numbers.tolist() == [[0, 7], [0.5, 0.5], [1, 9], [1.5, 10], [2, 11], [2.5, 12]]
    assert read(path, "region", rules=FORMAT_2_FULL).labels == ["north", None, None, "south", None, None]


def test_a_workbook_must_fit_the_budget_of_its_job(book):
    path, plan = book(Data=DATA), Plan(Plan.smallest_budget(2**20), 1)
    with pytest.raises(BudgetError, match="save the sheet as CSV"):
        open_table(path, memory=plan)
    with pytest.raises(BudgetError, match="save the sheet as CSV"):
        has_column(path, "x", memory=plan)


def ods(path, rows):
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="S">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return path


def test_opendocument_has_merged_cells_and_formulas_too(read, tmp_path):
    def cell(text, more=""):
        return (
            f'<table:table-cell office:value-type="string" {more}><text:p>{text}</text:p></table:table-cell>'
        )

    rows = [
        cell("x") + cell("region"),
        cell(1.5) + cell("north", 'table:number-rows-spanned="2"'),
        cell(2.5) + "<table:covered-table-cell/>",
        cell(0.5) + cell("south"),
    ]
    assert read(ods(tmp_path / "a.ods", rows), "region").labels == ["north", "north", "south"]
    rows.append('<table:table-cell table:formula="of:=[.A2]"/>' + cell("south"))
    with pytest.raises(TableError, match="'x' has a formula with no saved value in line 5"):
        read(ods(tmp_path / "b.ods", rows), "region")


def with_saved_values(path, value):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(new := path.with_name("saved.xlsx"), "w") as archive:
        for name in old.namelist():
            xml = old.read(name).replace(b"<v></v>", b"<v />").replace(b"<v/>", b"<v />")
            archive.writestr(name, xml.replace(b"<v />", b"<v>%d</v>" % value))
    return new


def test_formulas_that_were_never_computed_are_refused(book, read):
    rows = [[*row, f"=A{line}*2"] for line, row in enumerate(DATA[1:], 2)]
    path = book(Notes=[["=1+1"]], Data=[["x", "z", "twice"], *rows])
    for unsaved in (path, with_saved_values(path, 0)):
        with pytest.raises(TableError, match=r"'twice' has a formula with no saved value in line 2 .*drop="):
            read(unsaved)
    assert read(path, drop="twice").numbers.tolist() == DATA[1:]
    assert set(read(with_saved_values(path, 5)).numbers[:, 2]) == {5}
    assert read(book(Data=[*DATA, ["Total", "=SUM(B2:B61)"]]), skip_footer=1).numbers.tolist() == DATA[1:]


def test_a_cover_sheet_is_refused_and_new_rows_are_found_behind_it(book, read):
    path = book(
        About=[["Jobless rate"], ["Source", "Office"], ["Frequency", "Annual"], ["Year", 2020]], Data=DATA
    )
    with pytest.raises(TableError, match="sheet='Data'"):
        read(path)
    assert read(path, like=read(path, sheet="Data")).numbers.tolist() == DATA[1:]
    assert read(book(First=DATA[:20], Second=DATA)).table.n_rows == 19


def test_a_legend_below_a_sheet_is_left_out(book, read):
    rows = [[2000 + i, ":" if i < 3 else 5 + i % 4 / 2, 7 + i % 5 / 2] for i in range(21)]
    path = book(
        Rates=[["year", "north", "south"], *rows, [], ["Symbols"], [":", "no figure"], [], ["e", "estimate"]]
    )
    np.testing.assert_array_equal((got := read(path)).numbers[:, 0], range(2000, 2021))
    assert read(path, like=got, every_row=True).table.n_rows == 21


def test_a_note_beside_the_top_corner_is_no_header(book, read):
    rows = [[None, 700 + i * 13, datetime.date(2019, 1, 1 + i), "NS"[i % 2]] for i in range(9)]
    note = [*[None] * 5, "As of", datetime.date(2020, 1, 1)]
    got = read(book(Orders=[note, [None, "order", "placed", "depot"], *rows]))
    assert ([c.name for c in got.table.schema.columns], got.table.n_rows) == (["order", "placed", "depot"], 9)
