"""Delimited text. Arrow parses the chunks that are regular, and `csv` the others."""

import csv
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bitstore.errors import TableError
from bitstore.tables.cells import flags, quote
from bitstore.tables.inference.dialect import SPACES, guess_separator, lines_of, split_rows
from bitstore.tables.inference.heading import SAMPLE_ROWS, read_heading
from bitstore.tables.inference.text_rows import Row, is_value, usual_width
from bitstore.tables.limits import MAX_CELL, check_width
from bitstore.tables.options import Hints
from bitstore.tables.readers.footer import Footer
from bitstore.tables.readers.quotes import row_starts
from bitstore.tables.readers.streams import CHUNK, Lines, count_mark, open_lines
from bitstore.tables.source import PYTHON_CELLS, RawBatch, Source, batch_rows

_SAMPLE = 2**20


class Delimited(Source):
    typed = portable = False
    spooled = True
    separator: str

    def __init__(self, path: Path, hints: Hints) -> None:
        self.path, self.origin, self.encoding = path, path.name, hints.options.encoding
        self.last_line = sys.maxsize
        if hints.options.skip_footer:
            with open_lines(path, self.encoding) as lines:
                self.last_line = lines.last_before(hints.options.skip_footer)
        with open_lines(path, self.encoding, self.last_line) as lines:
            self.n_above = lines.skip(hints.options.skip_rows or 0)
            sample = lines.read(_SAMPLE) + "".join(islice(lines, 5))
            self.separator = hints.options.separator or guess_separator(sample)
            n_lines, n_separators = count_mark(sample, "\n"), count_mark(sample, self.separator)
            most = min(SAMPLE_ROWS, 20 + PYTHON_CELLS // (1 + n_separators // (1 + n_lines)))
            rows = list(islice((row for row in self._rows(sample, lines, self.n_above) if any(row[0])), most))
        first_rows = [row for row, _, _ in rows]
        check_width(max(map(len, first_rows), default=0), self.origin)
        heading = read_heading(first_rows, hints, self.origin)
        self.set_heading(heading)
        n_rows_above, self.least = heading.n_rows, heading.least
        if n_rows_above:
            self.n_above = rows[n_rows_above - 1][2]
        self.n_cells = usual_width(first_rows[n_rows_above:] or [self.names])
        self.footer = Footer(self.origin, first_rows[n_rows_above:], hints)
        self.n_above_data = self.n_above
        header = {j: name for j, name in enumerate(heading.names or ()) if name and not is_value(name)}
        self.header = header if len(header) > 1 and hints.options.units is not False else {}
        self.n_repeated_headers = 0
        # Each column of a chunk has a fixed cost, so a very wide table takes more lines at a time.
        self.chunk = CHUNK * min(4, 1 + len(self.names) // 500)
        size = self.chunk if len(sample) >= _SAMPLE else len(sample)
        cells = size * n_separators // len(sample)
        self.working_bytes = 16 * size + 32 * cells + 4000 * len(self.names)

    def from_line(self, line: int) -> Source:
        rest = copy(self)
        rest.n_above = line - 1
        return rest

    def batches(self, wanted: Sequence[int]) -> Iterator[RawBatch]:
        def from_the_start() -> Iterator[RawBatch]:
            return copy(self)._batches(self.n_above_data)

        return self.footer.trim(
            self._batches(self.n_above), from_the_start, self.n_above == self.n_above_data
        )

    def skipped(self) -> list[str]:
        repeats = [f"Skipped {self.n_repeated_headers:,} more copies of the header in {self.origin}."]
        return [*super().skipped(), *repeats[: self.n_repeated_headers], *self.footer.notes]

    def _batches(self, n_above: int) -> Iterator[RawBatch]:
        self.n_empty_rows = self.n_repeated_headers = 0
        with open_lines(self.path, self.encoding, self.last_line) as lines:
            before = lines.skip(n_above)
            while text := lines.read(self.chunk):
                if '"' in text and count_mark(text, '"') % 2:  # Probably cut inside a quoted cell.
                    text += _through_next_quote(lines)
                last = lines.count
                if len(self.names) == 1:
                    text = _without_final_blanks(text, lines)
                    last = before + text.count("\n")
                    if not text:
                        return
                batch = self._regular(text.encode(), range(before + 1, last + 1))
                parts = [batch] if batch else self._irregular(text, lines, before)
                for part in map(self._without_headers, parts):
                    if part.n_rows:
                        yield part
                before = lines.count

    def _without_headers(self, batch: RawBatch) -> RawBatch:
        """Files that were joined end to end repeat their header, perhaps with its byte-order mark."""
        repeated = np.full(batch.n_rows, bool(self.header))
        for position, name in islice(reversed(self.header.items()), 8):
            repeated &= flags(pc.equal(pc.utf8_trim(batch.cells(position), " \ufeff"), name))
            if not repeated.any():
                break
        if not repeated.any():
            return batch
        self.n_repeated_headers += int(repeated.sum())
        columns = {position: cells.filter(~repeated) for position, cells in batch.columns.items()}
        return RawBatch(int((~repeated).sum()), columns, lines=np.asarray(batch.lines)[~repeated])

    def _regular(self, data: bytes, numbers: range) -> RawBatch | None:
        """The rows, if each has the usual width and its quotes are in the usual places."""
        if not self.least <= self.n_cells <= len(self.names):
            return None
        lines = np.arange(numbers.start, numbers.stop)
        if b'"' in data:
            starts = None if self.separator == SPACES else row_starts(data, self.separator)
            if starts is None:
                return None
            lines = lines[starts]
        elif self.separator == SPACES:
            data = _single_spaced(data)
        names = [str(position) for position in range(self.n_cells)]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator, newlines_in_values=True, ignore_empty_lines=False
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
            self.n_empty_rows += int(empty.sum())
            table, lines = table.filter(~empty), lines[~empty]
        padding = [pa.nulls(table.num_rows, pa.string())] * (len(self.names) - self.n_cells)
        return RawBatch(table.num_rows, dict(enumerate(table.columns + padding)), lines=lines)

    def _irregular(self, text: str, more: Iterable[str], before: int) -> Iterator[RawBatch]:
        width, found = len(self.names), self._rows(text, more, before)
        while chunk := list(islice(found, batch_rows(width, PYTHON_CELLS))):
            rows, numbers = [], []
            for row, line, _ in chunk:
                if not any(row) and width > 1:
                    self.n_empty_rows += 1
                    continue
                if 0 < len(row) < self.least or any(row[width:]):
                    raise TableError(
                        f"Line {line:,} of {self.origin} has {len(row)} cell(s) where the table has {width}: "
                        f"{quote(self.separator.join(row))}. Mend or remove that line; if the table is "
                        "laid out otherwise, use --separator, --skip-rows or --skip-footer."
                    )
                rows.append(row + [""] * (width - len(row)))
                numbers.append(line)
            columns = {j: pa.array([row[j] or None for row in rows], pa.string()) for j in range(width)}
            yield RawBatch(len(rows), columns, lines=numbers)

    def _rows(self, text: str, more: Iterable[str], before: int) -> Iterator[tuple[Row, int, int]]:
        """The rows that start in `text`, each with its first and last line. The last may run into `more`."""
        stop = before + count_mark(text, "\n") + (not text.endswith("\n"))
        try:
            for row, lines in split_rows(chain(lines_of(text), more), self.separator):
                if (len(lines) > 1 or before + 1 == stop) and not self._quotes_close("".join(lines)):
                    raise csv.Error
                yield row, before + 1, before + len(lines)
                before += len(lines)
                if before >= stop:
                    return
        except csv.Error:
            raise TableError(
                f"Line {before + 1:,} of {self.origin} opens a quote that is not closed, or has a cell past "
                f'the limit of {MAX_CELL:,} characters. Mend that line: inside quotes, " is written "".'
            ) from None

    def _quotes_close(self, row: str) -> bool:
        between = r" \t" if self.separator == SPACES else re.escape(self.separator)
        cell = rf'(?> *"(?:[^"]++|"")*+"(?:[^{between}\n"]*+)|(?! *")[^{between}\n]*+)'
        return '"' not in row or bool(re.fullmatch(rf"{cell}(?:[{between}]{cell})*+\n?", row))


def _through_next_quote(lines: Lines) -> str:
    text = ""
    while len(text) < MAX_CELL and (line := lines.read(0)):
        text += line
        if line.count('"') % 2:
            break
    return text


def _without_final_blanks(text: str, lines: Lines) -> str:
    """In a table of one column an empty line is a missing cell, unless only empty lines follow."""
    more = [text[text.rfind("\n", 0, -1) + 1 :]]
    while more[-1].isspace():
        more.append(lines.read(0))
    text = (text + "".join(more[1:])).rstrip()
    return text and text + "\n"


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
