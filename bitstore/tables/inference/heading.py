"""Where the table starts in the first rows of a text file or sheet, and whether it has a header."""

from itertools import filterfalse, islice, pairwise, zip_longest

from bitstore.errors import TableError
from bitstore.tables.cells import TRUTH, is_number, listing, number_in, quote
from bitstore.tables.cells.arrays import is_missing
from bitstore.tables.inference.second_header import count_survey_rows, doubtful_cells, find_survey_header
from bitstore.tables.inference.text_rows import Row, is_value, usual_width
from bitstore.tables.names import name_key
from bitstore.tables.options import Hints
from bitstore.tables.source import Heading

SAMPLE_ROWS = 1000
_MOST_TITLE_ROWS = 100


def _extent(row: Row) -> int:
    """The number of cells up to the last one that is filled."""
    if row and row[-1]:
        return len(row)
    return next((len(row) - back for back, cell in enumerate(reversed(row)) if cell), 0)


def read_heading(rows: list[Row], hints: Hints, origin: str) -> Heading:
    """Find the titles and the header in a table's first rows, none of which is empty."""
    if not rows:
        raise TableError(f"{origin} is empty.")
    width = usual_width(rows)
    n_titles, has_header = _find_start(rows, width, hints, origin)
    first, body = rows[n_titles], rows[n_titles + has_header :]
    notes = [f"Skipped {n_titles} line(s) above the table in {origin}: {quote(rows[0][0])}."] * bool(n_titles)
    if not has_header:
        if hints.options.header is None and not (hints.like and hints.like.headerless):
            notes.append(f"The first row of {origin} is read as data; --header makes it names.")
        return Heading(n_titles, None, width, max(_extent(row[:width]) for row in body), notes)
    names = [first[0].removeprefix("# "), *first[1:]]
    if _has_row_names(first, body):
        names.insert(0, "")
    units = hints.options.units
    n_more = 0 if units is False else count_survey_rows(body)
    if n_more:
        # The options of a multiple choice are named in the second row only.
        names = [name or below for name, below in zip_longest(names, body[0][: len(names)], fillvalue="")]
        notes.append(
            f"Skipped {n_more} more header row(s) of {origin}: {listing(filter(None, body[0]), 3)}. "
            "--no-units reads them as data."
        )
    elif units is None and (cells := doubtful_cells(body)):
        raise TableError(
            f"The row below the header of {origin} may hold units or a second header: {listing(cells)}. "
            "Leave it out with --units, or read it as data with --no-units."
        )
    return Heading(n_titles + 1 + (n_more or bool(units and body)), names, len(names), _extent(names), notes)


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
    if header is not False and (row := find_survey_header(rows, min(most, 20), hints)) is not None:
        return row, True
    if like and not like.headerless and header is not False:
        known = {name_key(column.name) for column in like.columns}
        found = [len(known.intersection(map(name_key, row))) for row in rows[: most + 1]]
        if 2 * max(found) >= len(known):
            return found.index(max(found)), True
    if hints.target and not is_value(hints.target) and header is not False:
        # The target's name shows the header, even below rows that are just as wide.
        key = name_key(hints.target)
        row = next(
            (i for i in range(min(most, 20)) if _extent(rows[i]) > 1 and key in map(name_key, rows[i])), 0
        )
        if row and _is_header(rows[row], rows[row + 1 :], Hints(hints.options)):
            return row, True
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
    if _extent(row) != 1 or is_number(row[0]):
        return False
    below = [other[0] for other in body if not is_missing(other[0])]
    prose = " " in row[0] and not any(" " in cell for cell in below)
    return row[0] not in below and (len(row) < extent or prose or all(map(is_value, below)))


def _is_header(first: Row, body: list[Row], hints: Hints) -> bool | None:
    """Weigh each cell against those below it. None if they disagree or say nothing."""
    if _has_row_names(first, body):
        body = [row[1:] for row in body]
    if hints.like and hints.like.headerless:
        levels = {level for column in hints.like.columns for level in column.levels}
        if any(cell in levels or is_value(cell) for cell in first):
            return False
    as_names = as_data = 0.0
    for position, cell in enumerate(first):
        if is_missing(cell):
            continue
        column = (row[position] for row in body if position < len(row))
        filled = filterfalse(is_missing, column)
        below = list(islice(filled, 50))
        typed = sum(is_value(other) or other.lower() in TRUTH for other in below) / (len(below) or 1)
        if typed < 0.9 or cell.lower() in TRUTH:  # A rare level shows only further down.
            below += filled
        if below and is_value(cell) and not is_number(cell) and all(map(is_number, below[:50])):
            as_names += 1  # A date above numbers.
        elif is_value(cell) or (cell in below and (typed < 0.9 or cell.lower() in TRUTH)):
            as_data += 1
        elif hints.target is not None and name_key(cell) == name_key(hints.target):
            return True
        elif not body or (typed > 0.5 and (cell.lower() not in TRUTH or any(map(is_value, below[:50])))):
            as_names += 1
        elif below and 2 * len(set(below)) <= len(below):
            as_names += 0.5
    if _is_scale(first) and 2 * sum(map(_is_scale, body[:20])) < len(body[:20]):
        return True if as_names >= 1 else None
    if as_names >= max(1, as_data) or (as_names and not as_data):
        return True
    return False if as_data and as_names < 1 else None


def _is_scale(row: Row) -> bool:
    """Whether a row's numbers could be names: years, wavelengths, or the 0, 1, 2 that pandas writes."""
    numbers = [number for number in map(number_in, row) if number is not None]
    if numbers and all(number == int(number) and 1900 <= number <= 2100 for number in numbers):
        return True
    counted = numbers in (list(range(len(numbers))), list(range(1, len(numbers) + 1)))
    return (counted and len(numbers) > 1) or (len(numbers) > 5 and all(a < b for a, b in pairwise(numbers)))
