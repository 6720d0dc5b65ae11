"""One sheet of an Excel or OpenDocument workbook. Its reader cannot stream, so the sheet is held whole."""

import posixpath
import re
import sys
import zipfile
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from bitstore.errors import TableError
from bitstore.messages import listing, option, quote
from bitstore.runtime import track
from bitstore.tables.cells.arrays import as_cells
from bitstore.tables.layout.dialect import Row
from bitstore.tables.layout.footer import FooterSearch, without_last
from bitstore.tables.layout.header import SAMPLE_ROWS, SheetTop, choose_sheet, find_heading
from bitstore.tables.source import PYTHON_CELLS, Hints, RawBatch, Source, SourceLayout, batch_rows, name_key

Place = tuple[int, int]
"""A cell's row and column, from 0."""
Merged = tuple[Place, Place]
"""The first and the last cell of a merged range."""

_XLSX, _ODS = "[Content_Types].xml", "content.xml"
_XLSX_BOOK, _XLSX_LINKS = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+)(\d+):([A-Z]+)(\d+)"')
_FORMULA = re.compile(
    rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"([^>]*+)>\s*+<(?:\w+:)?f\b(?:[^>]*/>|[^>]*+>[^<]*+<[^>]*+>)\s*+'
    rb"(?:<(?:\w+:)?v\b[^>/]*+>([^<]*+))?"
)
_FORMULA_END = re.compile(rb"f>(?<=[/:]f>)")  # Starting at the rare letter makes the search quick.
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"


def is_workbook(path: Path, magic: bytes) -> bool:
    if magic.startswith(b"PK"):
        return not {_XLSX, _ODS}.isdisjoint(_members(path))
    return magic.startswith(b"\xd0\xcf\x11\xe0")


def _members(path: Path) -> dict[str, int]:
    """The unpacked size of each file in a zip. An .xls file has none."""
    if not zipfile.is_zipfile(path):
        return {}
    with zipfile.ZipFile(path) as archive:
        return {member.filename: member.file_size for member in archive.infolist()}


class _Hidden(NamedTuple):
    """What the values of a sheet do not show: its merged ranges, and its formulas with no saved value."""

    merged: list[Merged]
    uncomputed: list[Place]


class Sheet(Source):
    typed = portable = False

    def __init__(self, path: Path, hints: Hints, layout: SourceLayout | None) -> None:
        self.origin, members = path.name, _members(path)
        # A cell of .xls takes a quarter of its size in XML.
        self.working_bytes = 2**24 + 3 * (sum(members.values()) or 4 * path.stat().st_size)
        if hints.plan:
            hints.plan.reserve(self.working_bytes, "a workbook of this size", "save the sheet as CSV")
        is_xlsx, hidden = members.keys() >= {_XLSX_BOOK, _XLSX_LINKS}, _Hidden([], [])
        # The XML has to be searched for formulas anyway, and Calamine would parse it again for its merges.
        with_merges = hints.rules.merged_cells and not is_xlsx and _ODS not in members
        try:
            with (
                track("Opening", None),
                path.open("rb") as file,
                CalamineWorkbook.from_filelike(file) as book,
            ):
                sheet = self._load(book, hints, layout.sheet if layout else hints.options.sheet, with_merges)
                if with_merges:
                    hidden = _Hidden(sheet.merged_cell_ranges, [])
                elif hints.rules.merged_cells:
                    hidden = (_hidden_in_xlsx if is_xlsx else _hidden_in_ods)(path, sheet.name)
        except (CalamineError, ElementTree.ParseError, zipfile.BadZipFile) as error:
            raise TableError(
                f"{self.origin} is damaged, or has a password ({quote(error)}). Save it again, or as CSV."
            ) from None
        first_rows: list[Row] = []
        if layout is None:
            layout, first_rows = self._find_layout(sheet, hints)
        self.set_layout(layout)
        held = self._parsed(sheet, hidden.merged)
        if layout.n_footer_rows is None:
            search = FooterSearch(self, first_rows, hints)
            deque(search.run(held, lambda: held), maxlen=0)
            self.layout = replace(layout, n_footer_rows=search.n_rows)
            self.notes = [*self.notes, *search.notes]
        self.held = list(map(_convert, without_last(held, self.layout.n_footer_rows or 0)))
        self.uncomputed = self._in_table(hidden.uncomputed, _left_edge(sheet))

    def batches(self, wanted: Sequence[int]) -> Iterator[RawBatch]:
        for position in filter(self.uncomputed.__contains__, wanted):
            raise TableError(
                f"Column {quote(self.names[position])} has a formula with no saved value in line "
                f"{self.uncomputed[position]:,} of {self.origin}. Open the file in Excel or LibreOffice and "
                f"save it, which computes the formulas, or use {option('drop', self.names[position])}."
            )
        return (part for batch in self.held for part in batch.cut_by_bytes())

    def _load(
        self, book: CalamineWorkbook, hints: Hints, wanted: str | int | None, with_merges: bool
    ) -> CalamineSheet:
        names = book.sheet_names
        load = lru_cache(1)(partial(book.get_sheet_by_name, load_merged_cells=with_merges))
        if wanted is not None:
            choices = {str(position): name for position, name in enumerate(names, 1)}
            choices |= {name_key(name): name for name in names}
            if name_key(wanted) not in choices:
                raise TableError(
                    f"{self.origin} has no sheet {quote(wanted)}. Give {option('sheet')} one of "
                    f"{listing(names, 30)}."
                )
            return load(choices[name_key(wanted)])
        visible = (about.name for about in book.sheets_metadata if about.visible == SheetVisibleEnum.Visible)
        tops = (
            SheetTop(
                sheet.name, sheet.height * sheet.width, [_texts(row) for _, row in islice(_rows(sheet), 101)]
            )
            for sheet in map(load, visible)
            if min(sheet.height, sheet.width) > 1
        )
        name = choose_sheet((top for top in tops if top.rows), hints, self.origin) or names[0]
        if others := [other for other in names if other != name]:
            self.notes = [f"Read sheet {quote(name)}; {option('sheet')} can choose {listing(others)}."]
        return load(name)

    def _find_layout(self, sheet: CalamineSheet, hints: Hints) -> tuple[SourceLayout, list[Row]]:
        """The layout but for the footer, and the first rows of data."""
        n_above, n_below, last_line = hints.options.skip_rows or 0, hints.options.skip_footer, None
        if n_below:
            final = deque((line for line, _ in _rows(sheet)), maxlen=n_below)
            last_line = final[0] - 1 if final else 0
        first = list(islice(_rows(sheet, n_above, last_line), SAMPLE_ROWS))
        rows = [_texts(row) for _, row in first]
        heading = find_heading(rows, hints, self.origin)
        self.notes = [*heading.notes, *self.notes]
        layout = SourceLayout(
            "workbook",
            sheet=sheet.name,
            n_above=first[heading.n_rows - 1][0] if heading.n_rows else n_above,
            last_line=last_line,
            header=heading.names,
            width=heading.width,
            least_width=heading.least_width,
            n_footer_rows=0 if n_below == 0 else None,
        )
        return layout, rows[heading.n_rows :]

    def _parsed(self, sheet: CalamineSheet, merged: list[Merged]) -> list[RawBatch]:
        rows = _rows(sheet, self.layout.n_above, self.layout.last_line)
        if merged:
            rows = _unmerged(rows, merged, _left_edge(sheet))
        held, n_rows, last = [], 0, self.layout.n_above
        while chunk := list(islice(rows, batch_rows(len(self.names), PYTHON_CELLS))):
            columns = dict(enumerate(zip(*(row for _, row in chunk), strict=True)))
            held.append(RawBatch(len(chunk), columns, lines=[line for line, _ in chunk]))
            n_rows, last = n_rows + len(chunk), chunk[-1][0]
            if len(held) > 2:  # The last rows keep their own types until the footer is cut off.
                _convert(held[-3])
        self.n_empty_rows = last - self.layout.n_above - n_rows
        return held

    def _in_table(self, places: list[Place], left: int) -> dict[int, int]:
        """For each column that has one of these cells among its data, the line of the first."""
        last = self.layout.last_line
        if self.layout.n_footer_rows and self.held and self.held[-1].lines is not None:
            last = int(self.held[-1].lines[-1])
        rows = range(self.layout.n_above, sys.maxsize if last is None else last)
        return {column - left: row + 1 for row, column in reversed(places) if row in rows}


def _left_edge(sheet: CalamineSheet) -> int:
    """Rows come without the sheet's first columns, if those are empty."""
    return sheet.start[1] if sheet.start else 0


def _rows(sheet: CalamineSheet, n_above: int = 0, last: int | None = None) -> Iterator[tuple[int, list[Any]]]:
    """The rows that have a cell, each with its line."""
    rows: Iterable[list[Any]] = sheet.iter_rows() if sheet.height else ()
    for line, row in islice(enumerate(rows, 1), n_above, last):
        for position, value in enumerate(row):
            if type(value) is float:  # A sheet has one type of number, and shows whole ones with no decimals.
                if value.is_integer() and abs(value) < 2.0**53:
                    row[position] = int(value)
            elif type(value) is str and not value.strip():
                row[position] = None
        if row.count(None) < len(row):
            yield line, row


def _texts(row: list[Any]) -> Row:
    return ["" if cell is None else str(cell).strip() for cell in row]


def _convert(batch: RawBatch) -> RawBatch:
    batch.columns = {position: as_cells(cells) for position, cells in batch.columns.items()}
    return batch


def _unmerged(
    rows: Iterator[tuple[int, list[Any]]], merged: list[Merged], left: int
) -> Iterator[tuple[int, list[Any]]]:
    """Give each cell of a merged range its value. A note alone in its row does not spread sideways."""
    starting: dict[int, list[tuple[int, int, int]]] = {}
    for (top, first), (bottom, last) in merged:
        starting.setdefault(top + 1, []).append((bottom + 1, first - left, last + 1 - left))
    current: list[tuple[int, int, list[Any]]] = []
    for line, cells in rows:
        current = [each for each in current if each[0] >= line]
        for _, first, values in current:
            cells[first : first + len(values)] = values
        is_alone = line in starting and cells.count(None) == len(cells) - 1
        for last_line, first, stop in starting.get(line, ()):
            if 0 <= first < len(cells):
                values = [cells[first]] * (1 if is_alone else len(cells[first:stop]))
                cells[first : first + len(values)] = values
                current.append((last_line, first, values))
        yield line, cells


def _hidden_in_xlsx(path: Path, sheet: str) -> _Hidden:
    with zipfile.ZipFile(path) as archive:
        book = ElementTree.fromstring(archive.read(_XLSX_BOOK))
        links = ElementTree.fromstring(archive.read(_XLSX_LINKS))
        entries = (entry for entry in book.iterfind(".//{*}sheet") if entry.get("name") == sheet)
        ids = {value for entry in entries for key, value in entry.items() if key.endswith("}id")}
        parts = (
            posixpath.join("xl", link.get("Target", "")).lstrip("/")
            for link in links
            if link.get("Id") in ids
        )
        xml = b"".join(archive.read(part) for part in parts if part in archive.namelist())
    ranges = _MERGED.findall(xml, max(0, xml.rfind(b"sheetData>")))
    merged = [(_place(*corners[:2]), _place(*corners[2:])) for corners in ranges]
    if not _FORMULA_END.search(xml):
        return _Hidden(merged, [])
    # Libraries write formulas without computing them: openpyxl saves no value, and XlsxWriter saves 0.
    is_stale = any(e.get("fullCalcOnLoad") in ("1", "true") for e in book.iterfind(".//{*}calcPr"))
    has_zeros = is_stale and all(formula[4] == b"0" for formula in _FORMULA.finditer(xml))
    unsaved = (f for f in _FORMULA.finditer(xml) if has_zeros or not (f[4] or b't="str"' in f[3]))
    return _Hidden(merged, [_place(formula[1], formula[2]) for formula in unsaved])


def _place(letters: bytes, digits: bytes) -> Place:
    return int(digits) - 1, sum((code - ord("@")) * 26**i for i, code in enumerate(reversed(letters))) - 1


def _hidden_in_ods(path: Path, sheet: str) -> _Hidden:
    hidden, table, row = _Hidden([], []), None, 0
    with zipfile.ZipFile(path) as archive:
        if not any(map(archive.read(_ODS).__contains__, (b":formula=", b"-spanned="))):
            return hidden
        for event, element in ElementTree.iterparse(archive.open(_ODS), ("start", "end")):
            if event == "start" and element.tag == f"{_TABLE}table":
                table, row = element.get(f"{_TABLE}name"), 0
            elif event == "end" and element.tag == f"{_TABLE}table-row":
                column = 0
                for cell in element if table == sheet else ():
                    height, width = _count(cell, "rows-spanned"), _count(cell, "columns-spanned")
                    if height * width > 1:
                        hidden.merged.append(((row, column), (row + height - 1, column + width - 1)))
                    if cell.get(f"{_TABLE}formula") and cell.get(_VALUE_TYPE) is None and not len(cell):
                        hidden.uncomputed.append((row, column))
                    column += _count(cell, "columns-repeated")
                row += _count(element, "rows-repeated")
                element.clear()
    return hidden


def _count(element: ElementTree.Element, what: str) -> int:
    count = element.get(f"{_TABLE}number-{what}", "")
    return int(count) if count.isdecimal() else 1
