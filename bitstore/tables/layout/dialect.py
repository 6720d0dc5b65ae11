"""How the lines of a text file split into cells: the separator, and which quotes enclose a cell."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from operator import itemgetter
from typing import Any

import numpy as np

from bitstore.tables.cells.arrays import is_missing
from bitstore.tables.cells.dates import is_date
from bitstore.tables.cells.numbers import is_number
from bitstore.tables.limits import MAX_CELL

Row = list[str]

SPACES = " "
"""As a separator, any run of spaces and tabs."""

_DIGIT = re.compile(r"\d|inf")
_QUOTED = r'"(?:[^"]++|"")*+"'
_WHOLE_CELL = re.compile(rf"\s*{_QUOTED}\s*")
_WHOLE_TSV_CELLS = re.compile(r'(?:(?: *"(?:[^"\t]++|"")*+" *|(?! *")[^\t\n]*+)(?:\t|\n?\Z))*+')
_OPEN_TSV_CELL = re.compile(rf'(?:(?: *{_QUOTED}|(?! *"))[^\t]*+\t)*+ *"(?:[^"]++|"")*+')
_ENOUGH_ROWS = 20

csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))


def is_value(cell: str) -> bool:
    """Whether a cell looks like a number or a date."""
    if cell.removeprefix("-").replace(".", "", 1).isdecimal():  # Far quicker than the grammar.
        return True
    return len(cell) < 60 and bool(_DIGIT.search(cell)) and (is_number(cell) or is_date(cell))


def is_word(cell: str) -> bool:
    """Whether a cell could not be read in a column of numbers or dates."""
    return not (is_missing(cell) or is_value(cell))


def are_values(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells if not is_missing(cell)]
    return bool(filled) and all(map(is_value, filled))


def usual_width(rows: list[Row]) -> int:
    """The commonest number of cells; among equals that of the latest row, since titles come first."""
    return Counter(map(len, reversed(rows))).most_common(1)[0][0]


def lines_of(text: str) -> Iterator[str]:
    """The lines with their ends. Only those that are asked for are split off."""
    return map(itemgetter(0), re.finditer(".*\n|.+", text))


def split_rows(lines: Iterable[str], separator: str, quotes: bool = True) -> Iterator[tuple[Row, list[str]]]:
    """Each row's cells, and the lines that they came from."""
    taken: list[str] = []

    def feed() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line.replace("\t", " ").strip() + "\n" if separator == SPACES else line

    quoting: Any = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    for row in csv.reader(feed(), delimiter=separator, skipinitialspace=True, quoting=quoting):
        yield list(map(str.strip, row)), taken.copy()
        taken.clear()


def guess_separator(sample: str, quotes: bool = True) -> str:
    """The separator that gives the most rows the same number of cells."""
    lines = list(islice((line for line in lines_of(sample) if not line.startswith("#")), 200)) or [sample]
    del lines[max(30, 2**16 // (len(lines[-1]) + 1)) :]
    tables, shares, head = {}, {}, "".join(lines)
    for separator in (*(mark for mark in "\t;|," if mark in head), SPACES):
        mended = escape_stray_quotes(lines, plain_width(lines)) if separator == "\t" and quotes else lines
        try:
            rows = tables[separator] = [row for row, _ in split_rows(mended, separator, quotes) if any(row)]
        except csv.Error:
            continue
        if split := [row for row in rows if len(row) > 1]:
            width = usual_width(split)
            body = rows[next(i for i, row in enumerate(rows) if len(row) == width) :]
            even = sum(len(row) == width for row in rows)
            if 2 * len(split) >= len(body) and (even > 1 or len(rows) <= 2 or len(split) == len(rows)):
                shares[separator] = (even / len(rows), even / len(body))
    spaced = shares.pop(SPACES, (0, 0))
    best = max(shares, key=shares.__getitem__, default=None)
    if best is None:
        # One column may hold several words, or a date and a time, below a name of one word.
        rows = tables.get(SPACES) or [[""]]
        values = any(map(is_value, chain(*rows)))
        single = (usual_width(rows) < 3) + (len(rows[0]) == 1) + (not values) >= 2
        return SPACES if not single and (spaced[0] > 0.9 or (spaced[1] > 0.5 and values)) else ","
    if best == "\t":
        return SPACES if spaced[0] > shares[best][0] and spaced[1] == 1 and shares[best][1] < 1 else best
    if best == "," and spaced >= shares[best]:  # Perhaps these commas are decimal marks.
        cells = [cell for row in tables[SPACES][1:] for cell in row if "," in cell]
        if cells and all(re.fullmatch(r"[-+]?[\d.]+,\d+", cell) for cell in cells):
            return SPACES
    return best


def guess_quotes(sample: str, separator: str) -> bool | None:
    """True if the file's writer is seen to quote cells. A TSV often has quotes that are only text."""
    if separator in (SPACES, "\t"):
        return True if separator == SPACES else None
    mark = re.escape(separator)
    quoted = rf'(?:^|{mark})"[^"\n{mark}]*+(?:{mark}|"")[^\n]*?"(?:{mark}|$)'
    return True if '"' in sample and re.search(quoted, sample[: 2**16], re.MULTILINE) else None


def plain_width(lines: Iterable[str]) -> int:
    """The usual number of cells in those lines of a TSV that have tabs, by preference with no quotes."""
    split = [line for line in lines if "\t" in line]
    rows = [line.split("\t") for line in [line for line in split if '"' not in line] or split[:1]]
    return usual_width(rows) if rows else 0


def are_rows(lines: Sequence[str], separator: str, width: int) -> bool:
    """Whether lines that one quoted cell would span are each a row, so that its quotes are only text."""
    rows = [[cell.strip() for cell in line.split(separator)] for line in lines if line.strip()]
    if width < 2 or any(len(row) != width for row in rows):
        return False
    first, *others = rows
    values = [j for j, cell in enumerate(first) if is_value(cell)]
    alike = [row for row in others if (row[0] or not first[0]) and not any(is_word(row[j]) for j in values)]
    if separator == "\t":
        return not others or 2 * len(alike) > len(others)
    # Other separators are common in prose, so the lines must also have something in common.
    shared = values or any(a == b != "" for row in others for a, b in zip(first, row, strict=True))
    return bool(shared) and len(alike) == len(others) > 1


def escape_stray_quotes(lines: Iterable[str], width: int, within_lines: bool = True) -> Iterator[str]:
    """The lines of a TSV, with standard quoting around each cell whose quotes are only text.

    `within_lines` includes cells such as `"Hello" she said`, which would otherwise lose their quotes.
    """
    lines, ahead = iter(lines), deque[str]()

    def take() -> str:
        return ahead.popleft() if ahead else next(lines, "")

    while line := take():
        if '"' not in line or _WHOLE_TSV_CELLS.fullmatch(line):
            yield line
        elif not _OPEN_TSV_CELL.fullmatch(line):
            yield _escaped(line) if within_lines and line.count("\t") + 1 == width else line
        else:
            spanned, size = [line], 0
            while size < MAX_CELL and (following := take()):
                spanned.append(following)
                size += len(following)
                is_enough = len(spanned) == _ENOUGH_ROWS and are_rows(spanned, "\t", width)
                if following.count('"') % 2 or is_enough:
                    break
            if are_rows(spanned, "\t", width):
                ahead.extendleft(reversed(spanned[1:]))
                spanned = [_escaped(line)]
            yield from spanned


def _escaped(line: str) -> str:
    def escape(cell: str) -> str:
        return cell if '"' not in cell or _WHOLE_CELL.fullmatch(cell) else '"' + cell.replace('"', '""') + '"'

    return "\t".join(map(escape, line.removesuffix("\n").split("\t"))) + "\n"


def quotes_close(row: str, separator: str) -> bool:
    between = r" \t" if separator == SPACES else re.escape(separator)
    cell = rf'(?> *{_QUOTED}(?:[^{between}\n"]*+)|(?! *")[^{between}\n]*+)'
    return '"' not in row or bool(re.fullmatch(rf"{cell}(?:[{between}]{cell})*+\n?", row))


def quotes_hide_rows(data: bytes, starts: np.ndarray, separator: str, width: int) -> bool:
    """Whether `are_rows` holds for any row of several lines. `starts` comes from `row_starts`."""
    codes = np.frombuffer(data, np.uint8)
    edges = np.concatenate([[0], np.flatnonzero(codes[:-1] == ord("\n")) + 1, [len(data)]])
    n_cells = np.diff(np.searchsorted(np.flatnonzero(codes == ord(separator)), edges)) + 1
    firsts = np.flatnonzero(starts)
    stops = np.append(firsts[1:], len(starts))
    suspect = (stops - firsts > 1) & (n_cells[firsts] == width) & (n_cells[stops - 1] == width)
    spans = zip(edges[firsts[suspect]], edges[stops[suspect]], strict=True)
    return any(are_rows(data[start:stop].decode().split("\n"), separator, width) for start, stop in spans)


def row_starts(data: bytes, separator: str) -> np.ndarray | slice | None:
    """Which lines start a row; None unless quotes only surround whole cells, or are doubled inside them."""
    codes = np.frombuffer(data, np.uint8)
    quotes, line_ends = _mask(codes == ord('"')), _mask(codes == ord("\n"))
    quoted = _running_parity(quotes)
    bare = _mask(codes != ord(separator)) & ~(quotes | line_ends | quoted)
    if quoted[-1] >> 63 or _precedes(bare, quotes) or _precedes(quotes, bare):
        return None
    if not (line_ends & quoted).any():
        return slice(None)
    is_quoted = np.unpackbits(quoted.view(np.uint8), count=len(codes) - 1, bitorder="little")
    return np.append(True, is_quoted[codes[:-1] == ord("\n")] == 0)


def _mask(flags: np.ndarray) -> np.ndarray:
    """A bit for each character, 64 to a word."""
    packed = np.packbits(flags, bitorder="little")
    return np.append(packed, np.zeros(-len(packed) % 8, np.uint8)).view("<u8")


def _running_parity(mask: np.ndarray) -> np.ndarray:
    """The bits up to which an odd number are set: from an opening quote to just before its closing one."""
    for shift in (1, 2, 4, 8, 16, 32):
        mask = mask ^ (mask << shift)
    mask[1:] ^= -np.bitwise_xor.accumulate(mask[:-1] >> 63)
    return mask


def _precedes(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether some bit of the first mask stands right before one of the second."""
    return bool((first << 1 & second).any() or (first[:-1] >> 63 & second[1:]).any())
