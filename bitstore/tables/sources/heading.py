"""Where the table starts in the first rows of a text file or sheet, and whether it has a header."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from bitstore.errors import TableError
from bitstore.runtime import Memory
from bitstore.tables.cells import BLANKS, NA_MARKS, NA_WORDS, TRUTH, listing, quote
from bitstore.tables.dates import DATE_LIKE
from bitstore.tables.levels import number_in
from bitstore.tables.options import ReadOptions
from bitstore.tables.schema import Schema
from bitstore.tables.sources.base import Source, name_key, numbered

Row = list[str]

SAMPLE_ROWS = 1000
_MOST_TITLE_ROWS = 100
_NUMERIC = re.compile(r"[-+−($€£¥₹ ]*[.,]?\d[-\d.,:/'’\s]*(?:[eE][-+]?\d+)?[%)$€£¥₹ ]*|[-+]?inf")
_DATE = re.compile(DATE_LIKE)


@dataclass(frozen=True)
class Hints:
    """What is known about a table before it is opened."""

    options: ReadOptions
    target: str | None = None
    like: Schema | None = None
    memory: Memory = None


def is_value(cell: str) -> bool:
    """Whether a cell looks like a number or a date."""
    return bool(_NUMERIC.fullmatch(cell) or (len(cell) < 40 and _DATE.search(cell)))


def _is_missing(cell: str) -> bool:
    return cell in BLANKS or cell in NA_MARKS or cell.lower() in NA_WORDS


def _extent(row: Row) -> int:
    return next((len(row) - back for back, cell in enumerate(reversed(row)) if cell), 0)


def usual_width(rows: list[Row]) -> int:
    """The commonest number of cells; among equals that of the latest row, since titles come first."""
    return Counter(map(len, reversed(rows))).most_common(1)[0][0]


def read_heading(source: Source, rows: list[Row], hints: Hints) -> tuple[int, int]:
    """Name the source's columns from its first rows, none of them empty.

    Returns how many of these rows come before the data, and how many cells a row must have.
    """
    if not rows:
        raise TableError(f"{source.origin} is empty.")
    width = usual_width(rows)
    n_titles, has_header = _find_start(rows, width, hints, source.origin)
    first, body = rows[n_titles], rows[n_titles + has_header :]
    if n_titles:
        source.notes = [
            f"Skipped {n_titles} line(s) above the table in {source.origin}: {quote(rows[0][0])}."
        ]
    if not has_header:
        source.names, source.named = numbered(width), False
        least = max(_extent(row[:width]) for row in body)
        source.blank = range(least, width)
        return n_titles, least
    names = [first[0].removeprefix("# "), *first[1:]]
    if _has_row_names(first, body):
        names.insert(0, "")
    source.set_names(names)
    return n_titles + 1, _extent(names)


def _has_row_names(header: Row, body: list[Row]) -> bool:
    """R writes no name above its row names."""
    longer = all(len(row) == len(header) + 1 for row in body) and any(row[-1] for row in body)
    counted = [row[0] for row in body] == [str(number + 1) for number in range(len(body))]
    return (
        longer
        and len(body) > 1
        and (counted or len({row[0] for row in body if not is_value(row[0])}) == len(body))
    )


def _find_start(rows: list[Row], width: int, hints: Hints, origin: str) -> tuple[int, bool]:
    header, like = hints.options.header, hints.like
    most = 0 if hints.options.skip_rows is not None else min(_MOST_TITLE_ROWS, len(rows) - 1)
    if like and not like.headerless and header is not False:
        known = {name_key(column.name) for column in like.columns}
        found = [len(known.intersection(map(name_key, row))) for row in rows[: most + 1]]
        if 2 * max(found) >= len(known):
            return found.index(max(found)), True
    extent = min(width, max(map(_extent, rows)))
    short = next((i for i in range(most) if not _may_be_title(rows[i], extent, width)), most)
    titles = next((i for i in range(short) if not _is_title(rows[i], rows[short:], extent)), short)
    if header is False:
        return titles, False
    verdict = _is_header(rows[titles], rows[titles + 1 :], hints)
    # Rows of a few cells are titles only if a header follows them.
    if short > titles and _is_header(rows[short], rows[short + 1 :], hints):
        return short, True
    if header or verdict is not None:
        return titles, bool(header or verdict)
    if like:
        return titles, not like.headerless
    raise TableError(
        f"The first row of {origin} could be column names or data: {listing(rows[titles])}. "
        "Say which with --header or --no-header."
    )


def _may_be_title(row: Row, extent: int, width: int) -> bool:
    filled = sum(map(bool, row))
    return len(row) < extent or _extent(row) > width or (2 * filled <= extent and _extent(row) < extent)


def _is_title(row: Row, body: list[Row], extent: int) -> bool:
    """Whether a row is surely no data: a comment, or a lone text where a row would have more."""
    if row[0].startswith("#") and len(row) != extent:
        return True
    if _extent(row) != 1 or _NUMERIC.fullmatch(row[0]):
        return False
    below = [other[0] for other in body if not _is_missing(other[0])]
    return row[0] not in below and (len(row) < extent or " " in row[0] or all(map(is_value, below)))


def _is_header(first: Row, body: list[Row], hints: Hints) -> bool | None:
    """Weigh each cell against those below it. None if they disagree or say nothing."""
    if _has_row_names(first, body):
        body = [row[1:] for row in body]
    body = body[: max(20, 200_000 // len(first))]
    like, as_names, as_data, numbers = hints.like, 0, 0, []
    if like and like.headerless:
        levels = {level for column in like.columns for level in column.levels}
        if any(cell in levels or is_value(cell) for cell in first) and len(body) < 20:
            return False
    for position, cell in enumerate(first):
        below = [row[position] for row in body if position < len(row) and not _is_missing(row[position])]
        if _is_missing(cell):
            continue
        if is_value(cell):
            as_data += 1
            numbers.append(position)
        elif cell in below:
            as_data += 1
        elif hints.target is not None and name_key(cell) == name_key(hints.target):
            return True
        elif not below:
            as_names += not body
        else:
            typed = sum(is_value(other) or other.lower() in TRUTH for other in below[:50])
            if cell.lower() not in TRUTH and 2 * typed > len(below[:50]):
                as_names += 1
            elif 2 * len(set(below)) <= len(below):
                as_names += 0.5  # type: ignore[assignment]
    if _rises(first, numbers) and 2 * sum(_rises(row, numbers) for row in body[:20]) < len(body[:20]):
        return True if as_names >= 1 else None  # Years, wavelengths or pandas' 0, 1, 2.
    if as_names >= max(1, as_data) or (as_names and not as_data):
        return True
    return False if as_data and (as_names < 1 or (as_data > 4 * as_names and hints.like)) else None


def _rises(row: Row, positions: list[int]) -> bool:
    values = [number_in(row[position]) for position in positions if position < len(row)]
    numbers = [value for value in values if value is not None]
    return (
        len(numbers) >= 2
        and all(a < b for a, b in pairwise(numbers))
        and (
            len(numbers) > 4
            or (
                all(row[p].isdigit() for p in positions if p < len(row))
                and len({b - a for a, b in pairwise(numbers)}) == 1
                and (numbers[0] <= 1 or numbers[0] >= 1900)
            )
        )
    )
