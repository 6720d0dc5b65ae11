"""Delimited text. Arrow parses the chunks that are regular, and `csv` the others."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bitstore.errors import TableError
from bitstore.messages import option, quote
from bitstore.tables.cells.arrays import flags
from bitstore.tables.layout.dialect import (
    SPACES,
    Row,
    are_rows,
    escape_stray_quotes,
    guess_quotes,
    guess_separator,
    is_value,
    lines_of,
    plain_width,
    quotes_close,
    quotes_hide_rows,
    row_starts,
    split_rows,
    usual_width,
)
from bitstore.tables.layout.footer import MOST_NOTE_ROWS, FooterSearch, are_notes, without_last
from bitstore.tables.layout.header import SAMPLE_ROWS, find_heading
from bitstore.tables.limits import MAX_CELL, check_width
from bitstore.tables.readers.files import CHUNK, Lines, count_mark, open_lines
from bitstore.tables.source import PYTHON_CELLS, Hints, RawBatch, Source, SourceLayout, batch_rows

_SAMPLE = 2**20


class Delimited(Source):
    """Unless a layout is given, the top of the file is guessed at once, and its end during the first pass."""

    typed = portable = False
    spooled = True
    separator: str

    def __init__(self, path: Path, hints: Hints, layout: SourceLayout | None) -> None:
        self.path, self.origin, self.hints = path, path.name, hints
        self.first_rows: list[Row] = []
        self.footer_notes: list[str] = []
        self.n_repeated_headers = 0
        self.layout = layout or self._given_layout()
        with self._open() as lines:
            lines.skip(self.layout.n_above)
            sample = lines.read(_SAMPLE) + "".join(islice(lines, 5))
            if layout is None:
                self._find_dialect(sample)
            self.separator = self.layout.separator or ","
            n_separators = count_mark(sample, self.separator)
            self.set_layout(layout or self._find_heading(sample, lines, n_separators))
        # Each column of a chunk has a fixed cost, so a very wide table takes more lines at a time.
        self.chunk = CHUNK * min(4, 1 + len(self.names) // 500)
        size = self.chunk if len(sample) >= _SAMPLE else len(sample)
        cells = size * n_separators // max(len(sample), 1)
        self.working_bytes = 16 * size + 32 * cells + 4000 * len(self.names)

    def _open(self) -> AbstractContextManager[Lines]:
        return open_lines(self.path, self.layout.encoding, self.layout.last_line)

    def _given_layout(self) -> SourceLayout:
        """The part of the layout that the options give."""
        options, last_line = self.hints.options, None
        if options.skip_footer:
            with open_lines(self.path, options.encoding) as lines:
                last_line = lines.last_before(options.skip_footer)
        return SourceLayout(
            "delimited",
            options.encoding,
            separator=options.separator,
            quotes=options.quotes,
            n_above=options.skip_rows or 0,
            last_line=last_line,
            keeps_empty_rows=self.hints.every_row and self.hints.rules.predicts_empty_rows,
            n_footer_rows=0 if options.skip_footer == 0 else None,
        )

    def _find_dialect(self, sample: str) -> None:
        quotes = self.layout.quotes
        separator = self.layout.separator or guess_separator(sample, quotes is not False)
        self.layout = replace(
            self.layout,
            separator=separator,
            quotes=guess_quotes(sample, separator) if quotes is None else quotes,
            usual_width=plain_width(islice(lines_of(sample), 100)) if separator == "\t" else 0,
        )

    def _find_heading(self, sample: str, lines: Lines, n_separators: int) -> SourceLayout:
        most = min(SAMPLE_ROWS, 20 + PYTHON_CELLS // (1 + n_separators // (1 + count_mark(sample, "\n"))))
        filled = (row for row in self._rows(sample, lines, self.layout.n_above) if any(row[0]))
        found = list(islice(filled, most))
        rows = [row for row, _, _ in found]
        check_width(max(map(len, rows), default=0), self.origin)
        heading = find_heading(rows, self.hints, self.origin)
        self.notes, self.first_rows = heading.notes, rows[heading.n_rows :]
        return replace(
            self.layout,
            n_above=found[heading.n_rows - 1][2] if heading.n_rows else self.layout.n_above,
            header=heading.names,
            width=heading.width,
            least_width=heading.least_width,
            usual_width=usual_width(self.first_rows) if self.first_rows else heading.width,
            skips_headers=len(_words_of(heading.names)) > 1 and self.hints.options.units is not False,
        )

    def from_line(self, line: int) -> Source | None:
        if self.layout.n_footer_rows is None:
            return None
        return self.copy_with(layout=replace(self.layout, n_above=line - 1))

    def batches(self, wanted: Sequence[int]) -> Iterator[RawBatch]:
        if self.layout.n_footer_rows is not None:
            yield from without_last(self._parsed(), self.layout.n_footer_rows)
            return
        search = FooterSearch(self, self.first_rows, self.hints)
        yield from search.run(self._parsed(), lambda: copy(self)._parsed())
        self.layout, self.first_rows = replace(self.layout, n_footer_rows=search.n_rows), []
        self.footer_notes[:0] = search.notes

    def skipped(self) -> list[str]:
        notes = super().skipped()
        if self.n_repeated_headers:
            notes.append(f"Skipped {self.n_repeated_headers:,} more copies of the header in {self.origin}.")
        return notes + self.footer_notes

    def _parsed(self) -> Iterator[RawBatch]:
        self.n_empty_rows = self.n_repeated_headers = 0
        header = _words_of(self.layout.header) if self.layout.skips_headers else {}
        with self._open() as lines:
            before = lines.skip(self.layout.n_above)
            while text := lines.read(self.chunk):
                if '"' in text and count_mark(text, '"') % 2:  # Probably cut inside a quoted cell.
                    text += _through_next_quote(lines)
                last = lines.count
                if len(self.names) == 1 or self.layout.keeps_empty_rows:
                    text = self._without_padding(text, lines)
                    if not text:
                        return
                    last = before + count_mark(text, "\n")
                batch = self._regular(text.encode(), range(before + 1, last + 1))
                for part in [batch] if batch else self._irregular(text, lines, before):
                    if (part := self._without_headers(part, header)).n_rows:
                        yield part
                before = lines.count

    def _without_padding(self, text: str, lines: Lines) -> str:
        """Where empty rows count, a run of them at the very end still does not: spreadsheets write those."""
        blank = " \t\n" + self.separator * (len(self.names) > 1)
        more = [text[text.rfind("\n", 0, -1) + 1 :]]
        while more[-1] and not more[-1].strip(blank):
            more.append(lines.read(0))
        text = (text + "".join(more[1:])).removesuffix("\n") + "\n"
        n_filled = len(text.rstrip(blank))
        end = n_filled and text.index("\n", n_filled) + 1
        padding = [line for line in text[end:].split("\n") if self.separator in line]
        if len(padding) == 1 and len(self.names) > 1:
            return text
        self.n_empty_rows += len(padding)
        return text[:end]

    def _without_headers(self, batch: RawBatch, header: dict[int, str]) -> RawBatch:
        """Files that were joined end to end repeat their header, perhaps with its byte-order mark."""
        repeated = np.full(batch.n_rows, bool(header))
        for position, name in islice(reversed(header.items()), 8):
            repeated &= flags(pc.equal(pc.utf8_trim(batch.cells(position), " \ufeff"), name))
            if not repeated.any():
                break
        if not repeated.any():
            return batch
        self.n_repeated_headers += int(repeated.sum())
        columns = {position: cells.filter(~repeated) for position, cells in batch.columns.items()}
        return RawBatch(int((~repeated).sum()), columns, lines=np.asarray(batch.lines)[~repeated])

    def _regular(self, data: bytes, numbers: range) -> RawBatch | None:
        """The fast path: the rows, if each has the usual width and standard quoting."""
        separator, width, quotes = self.separator, self.layout.usual_width, self.layout.quotes
        if not self.layout.least_width <= width <= len(self.names):
            return None
        lines = np.arange(numbers.start, numbers.stop)
        if b'"' in data and quotes is not False:
            if separator == SPACES or (starts := row_starts(data, separator)) is None:
                return None
            if isinstance(starts, np.ndarray):  # Some rows span lines.
                if quotes is None and quotes_hide_rows(data, starts, separator, width):
                    return None
                lines = lines[starts]
        elif separator == SPACES:
            data = _single_spaced(data)
        names = [str(position) for position in range(width)]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                pyarrow.csv.ParseOptions(
                    delimiter=separator,
                    quote_char=quotes is not False and '"',
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            return None
        may_be_long = len(lines) < len(numbers) or _has_long_line(data)
        if table.num_rows != len(lines) or (may_be_long and _longest_cell(table) > MAX_CELL):
            return None
        if len(self.names) > 1 and (empty := _empty_rows(table)).any():
            if self.layout.keeps_empty_rows:  # Arrow does not tell them from empty lines.
                return None
            self.n_empty_rows += int(empty.sum())
            table, lines = table.filter(~empty), lines[~empty]
        padding = [pa.nulls(table.num_rows, pa.string())] * (len(self.names) - width)
        return RawBatch(table.num_rows, dict(enumerate(table.columns + padding)), lines=lines)

    def _irregular(self, text: str, lines: Lines, before: int) -> Iterator[RawBatch]:
        width, found = len(self.names), self._whole_rows(text, lines, before)
        while chunk := list(islice(found, batch_rows(width, PYTHON_CELLS))):
            rows, numbers = zip(*chunk, strict=True)
            columns = {j: pa.array([row[j] or None for row in rows], pa.string()) for j in range(width)}
            yield RawBatch(len(rows), columns, lines=numbers)

    def _whole_rows(self, text: str, lines: Lines, before: int) -> Iterator[tuple[Row, int]]:
        """Each row with a cell for every column, and its line."""
        width, least, keeps_empty = len(self.names), self.layout.least_width, self.layout.keeps_empty_rows
        for row, line, _ in self._rows(text, lines, before):
            if width > 1 and not (any(row) or (keeps_empty and len(row) >= max(least, 2))):
                self.n_empty_rows += 1
            elif not (0 < len(row) < least or any(row[width:])):
                yield row + [""] * (width - len(row)), line
            elif self.layout.n_footer_rows is None and self._end_with_notes(line):
                lines.last = line - 1
                return
            else:
                raise TableError(
                    f"Line {line:,} of {self.origin} has {len(row)} cell(s) where the table has {width}: "
                    f"{quote(self.separator.join(row))}. Mend or remove that line; if the table is laid out "
                    f"otherwise, use {option('separator')}, {option('skip_rows')} or {option('skip_footer')}."
                )

    def _end_with_notes(self, line: int) -> bool:
        """End the table above this ragged line, if it and all that follows are notes."""
        start = max(self.layout.n_above, line - 1 - MOST_NOTE_ROWS)
        with self._open() as lines:
            lines.skip(start)
            texts = list(islice(lines, line - start + MOST_NOTE_ROWS))
        rows = [next(split_rows([text], self.separator))[0] for text in texts]
        at = line - 1 - start
        if at == 0 or len(rows) - at > MOST_NOTE_ROWS:
            return False
        first = next((i + 1 for i in reversed(range(at)) if not any(rows[i])), None)
        notes = list(filter(any, rows[at:]))
        if not (are_notes(notes, False) or (first and are_notes(list(filter(any, rows[first:])), True))):
            return False
        if self.hints.every_row and any(len(row) == self.layout.usual_width for row in notes):
            return False
        self.layout = replace(self.layout, last_line=line - 1)
        first_note = quote(texts[at].strip())
        self.footer_notes = [f"Skipped {len(notes)} line(s) below the table in {self.origin}: {first_note}."]
        return True

    def _rows(self, text: str, more: Lines, before: int) -> Iterator[tuple[Row, int, int]]:
        """The rows that start in `text`, each with its first and last line. The last may run into `more`."""
        separator, quotes, width = self.separator, self.layout.quotes, self.layout.usual_width
        stop = before + count_mark(text, "\n") + (not text.endswith("\n"))
        n_read = more.count
        lines: Iterator[str] = chain(lines_of(text), more)
        if quotes is None and separator == "\t":
            lines = escape_stray_quotes(lines, width, self.hints.rules.quotes_as_text)
        try:
            for row, spanned in split_rows(lines, separator, quotes is not False):
                is_last = before + len(spanned) >= stop + more.count - n_read
                may_be_open = quotes is not False and (len(spanned) > 1 or is_last)
                if may_be_open and not quotes_close("".join(spanned), separator):
                    raise csv.Error
                if quotes is None and len(spanned) > 1 and are_rows(spanned, separator, width):
                    raise TableError(
                        f"The quotes in lines {before + 1:,} and {before + len(spanned):,} of {self.origin} "
                        f"enclose what look like rows. Read quotes as text with {option('quotes', False)}, "
                        f"or those lines as one row with {option('quotes', True)}."
                    )
                yield row, before + 1, before + len(spanned)
                before += len(spanned)
                if is_last:
                    return
        except csv.Error:
            raise TableError(
                f"Line {before + 1:,} of {self.origin} opens a quote that is not closed, or has a cell past "
                f'the limit of {MAX_CELL:,} characters. Mend that line: inside quotes, " is written "". If '
                f"the file's quotes are only text, use {option('quotes', False)}."
            ) from None


@lru_cache(1)
def _words_of(header: tuple[str, ...] | None) -> dict[int, str]:
    """The names by which a copy of the header can be told from data."""
    return {j: name for j, name in enumerate(header or ()) if name and not is_value(name)}


def _through_next_quote(lines: Lines) -> str:
    text = ""
    while len(text) < MAX_CELL and (line := lines.read(0)):
        text += line
        if line.count('"') % 2:
            break
    return text


def _longest_cell(table: pa.Table) -> int:
    large = (column for column in table.itercolumns() if column.nbytes > MAX_CELL)
    return max((pc.max(pc.utf8_length(column)).as_py() or 0 for column in large), default=0)


def _single_spaced(data: bytes) -> bytes:
    """With one space between cells and none at the ends of lines."""
    codes = np.frombuffer(data.replace(b"\t", b" "), np.uint8)
    after_gap = np.concatenate([[True], (codes[:-1] == ord(" ")) | (codes[:-1] == ord("\n"))])
    return codes[~(after_gap & (codes == ord(" ")))].tobytes().replace(b" \n", b"\n").removesuffix(b" ")


def _has_long_line(data: bytes) -> bool:
    step = MAX_CELL // 2
    return any(data.find(b"\n", start, start + step) < 0 for start in range(0, len(data) - step, step))


def _empty_rows(table: pa.Table) -> np.ndarray:
    empty = np.ones(table.num_rows, bool)
    for column in table.itercolumns():
        empty &= flags(pc.utf8_is_space(column.chunk(0)).fill_null(True))
        if not empty.any():
            break
    return empty
