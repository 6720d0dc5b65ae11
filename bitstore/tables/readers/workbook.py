"""One sheet of an Excel or OpenDocument workbook. Its reader cannot stream, so the sheet is held whole."""

import zipfile
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice, tee
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from bitstore.errors import TableError
from bitstore.runtime import Plan, track
from bitstore.tables.cells import as_cells, listing, quote
from bitstore.tables.inference.heading import SAMPLE_ROWS, read_heading
from bitstore.tables.names import name_key
from bitstore.tables.options import Hints
from bitstore.tables.readers.footer import Footer
from bitstore.tables.source import PYTHON_CELLS, RawBatch, Source, batch_rows

_MARKERS = {"[Content_Types].xml", "content.xml"}


def is_workbook(path: Path, magic: bytes) -> bool:
    if magic.startswith(b"PK") and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return not _MARKERS.isdisjoint(archive.namelist())
    return magic.startswith(b"\xd0\xcf\x11\xe0")


def _unpacked_size(path: Path) -> int:
    if not zipfile.is_zipfile(path):
        return 4 * path.stat().st_size  # A cell of .xls takes a quarter of its size in XML.
    with zipfile.ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())


class Sheet(Source):
    typed = portable = False

    def __init__(self, path: Path, hints: Hints) -> None:
        self.origin = path.name
        self.working_bytes = 2**24 + 3 * _unpacked_size(path)
        Plan.of(hints.memory).reserve(self.working_bytes, "a workbook of this size", "save the sheet as CSV")
        try:
            with (
                track("Opening", None),
                path.open("rb") as file,
                CalamineWorkbook.from_filelike(file) as book,
            ):
                sheet = self._choose(book, hints.options.sheet)
                others = [name for name in book.sheet_names if name != sheet.name]
        except CalamineError as error:
            raise TableError(
                f"{self.origin} is damaged, or has a password ({quote(error)}). Save it again, or as CSV."
            ) from None
        rows = _but_last(self._rows(sheet, hints.options.skip_rows or 0), hints.options.skip_footer or 0)
        first = list(islice(rows, SAMPLE_ROWS))
        texts = [["" if cell is None else str(cell).strip() for cell in row] for _, row in first]
        heading = read_heading(texts, hints, self.origin)
        self.set_heading(heading)
        footer = Footer(self.origin, texts[heading.n_rows :], hints)
        if others and hints.options.sheet is None:
            self.notes = [
                *self.notes,
                f"Read sheet {quote(sheet.name)}; --sheet can choose {listing(others)}.",
            ]
        held, rows = [], chain(first[heading.n_rows :], rows)
        while chunk := list(islice(rows, batch_rows(len(self.names), PYTHON_CELLS))):
            columns = dict(enumerate(zip(*(row for _, row in chunk), strict=True)))
            held.append(RawBatch(len(chunk), columns, lines=[number for number, _ in chunk]))
            if len(held) > 2:  # The last rows keep their own types until the footer is cut off.
                _convert(held[-3])
        self.held = list(map(_convert, footer.trim(held, lambda: held)))
        self.notes = [*self.notes, *footer.notes]

    def _choose(self, book: CalamineWorkbook, wanted: str | int | None) -> CalamineSheet:
        names, load = book.sheet_names, partial(book.get_sheet_by_name, load_merged_cells=False)
        if wanted is None:
            visible = (
                about.name for about in book.sheets_metadata if about.visible == SheetVisibleEnum.Visible
            )
            tables = (sheet for sheet in map(load, visible) if min(sheet.height, sheet.width) > 1)
            return next(tables, None) or load(names[0])
        choices = {str(position): name for position, name in enumerate(names, 1)}
        choices |= {name_key(name): name for name in names}
        if name_key(wanted) not in choices:
            raise TableError(
                f"{self.origin} has no sheet {quote(wanted)}. Give --sheet one of {listing(names, 30)}."
            )
        return load(choices[name_key(wanted)])

    def _rows(self, sheet: CalamineSheet, skip: int) -> Iterator[tuple[int, list[Any]]]:
        for number, row in islice(enumerate(sheet.iter_rows() if sheet.height else (), 1), skip, None):
            cells = list(map(_cell, row))
            if any(cell is not None for cell in cells):
                yield number, cells
            else:
                self.n_empty_rows += 1

    def batches(self, wanted: Sequence[int]) -> Iterator[RawBatch]:
        return iter(self.held)


def _convert(batch: RawBatch) -> RawBatch:
    batch.columns = {position: as_cells(cells) for position, cells in batch.columns.items()}
    return batch


def _but_last(rows: Iterator[Any], count: int) -> Iterator[Any]:
    rows, ahead = tee(rows)
    return (row for _, row in zip(islice(ahead, count, None), rows, strict=False))


def _cell(value: Any) -> Any:
    """A sheet has one type of number, and shows whole ones with no decimals."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    return None if isinstance(value, str) and not value.strip() else value
