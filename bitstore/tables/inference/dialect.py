"""How the lines of a text file split into cells."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from operator import itemgetter

from bitstore.tables.inference.text_rows import Row, is_value, usual_width
from bitstore.tables.limits import MAX_CELL

SPACES = " "
"""As a separator, any run of spaces and tabs."""

csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))


def lines_of(text: str) -> Iterator[str]:
    """The lines with their ends. Only those that are asked for are split off."""
    return map(itemgetter(0), re.finditer(".*\n|.+", text))


def split_rows(lines: Iterable[str], separator: str) -> Iterator[tuple[Row, list[str]]]:
    """Each row's cells, and the lines that they came from."""
    taken: list[str] = []

    def feed() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line.replace("\t", " ").strip() + "\n" if separator == SPACES else line

    for row in csv.reader(feed(), delimiter=separator, skipinitialspace=True):
        yield list(map(str.strip, row)), taken.copy()
        taken.clear()


def guess_separator(sample: str) -> str:
    """The separator that gives the most rows the same number of cells."""
    lines = list(islice((line for line in lines_of(sample) if not line.startswith("#")), 200)) or [sample]
    del lines[max(30, 2**16 // (len(lines[-1]) + 1)) :]
    tables, shares, head = {}, {}, "".join(lines)
    for separator in (*(mark for mark in "\t;|," if mark in head), SPACES):
        try:
            rows = tables[separator] = [row for row, _ in split_rows(lines, separator) if any(row)]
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
