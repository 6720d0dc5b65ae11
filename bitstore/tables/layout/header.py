"""The top of a text file or workbook: which sheet holds the table, its titles, and its header rows."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import filterfalse, islice, pairwise, zip_longest
from typing import NamedTuple

from bitstore.errors import TableError
from bitstore.messages import listing, option, quote
from bitstore.schema import Schema
from bitstore.tables.cells.arrays import BLANKS, NA_WORDS, TRUTH, is_missing
from bitstore.tables.cells.numbers import is_number, number_in
from bitstore.tables.layout.dialect import Row, are_values, is_value, is_word, usual_width
from bitstore.tables.source import Hints, name_key

SAMPLE_ROWS = 1000
_MOST_TITLE_ROWS = 100
_MOST_COVER_ROWS = 40
# What SurveyMonkey and Qualtrics write below each question.
_SURVEY_MARK = re.compile(r"(?:Open-Ended )?Response|\{.ImportId.:.*", re.IGNORECASE)


class Heading(NamedTuple):
    n_rows: int
    """How many rows come before the data."""
    names: tuple[str, ...] | None
    """None if the table has no header."""
    width: int
    least_width: int
    """The fewest cells that a row may have."""
    notes: list[str]


class SheetTop(NamedTuple):
    name: str
    n_cells: int
    """The area of the whole sheet."""
    rows: list[Row]
    """The first that are not empty."""


def choose_sheet(sheets: Iterable[SheetTop], hints: Hints, origin: str) -> str | None:
    """The first sheet with the training table's columns, or else the first, unless that may be a cover."""
    first, sheets = None, iter(sheets)
    for sheet in sheets:
        first = first or sheet
        if not hints.like or hints.like.headerless:
            break
        if _find_known_names(sheet.rows[: _MOST_TITLE_ROWS + 1], hints.like) is not None:
            return sheet.name
    if first is None or len(first.rows) > _MOST_COVER_ROWS or _has_target(first.rows[0], hints):
        return first and first.name
    body = first.rows[len(first.rows) // 2 :]
    has_values = len(body) > 1 and any(
        are_values(cells) and 2 * sum(map(bool, cells)) > len(body) for cells in zip(*body, strict=True)
    )
    for sheet in sheets:
        if len(sheet.rows) > len(first.rows) and sheet.n_cells > first.n_cells * (10 if has_values else 1):
            raise TableError(
                f"The first sheet of {origin} may only hold notes. Choose the table with "
                f"{option('sheet', sheet.name)}, or {option('sheet', first.name)} if that is it."
            )
    return first.name


def find_heading(rows: list[Row], hints: Hints, origin: str) -> Heading:
    """Find the titles and the header in a table's first rows, none of which is empty."""
    if not rows:
        raise TableError(f"{origin} is empty.")
    width = usual_width(rows)
    n_titles, has_header = _find_start(rows, width, hints, origin)
    first, body = rows[n_titles], rows[n_titles + has_header :]
    title = quote(next(filter(None, rows[0]), ""))
    notes = [f"Skipped {n_titles} line(s) above the table in {origin}: {title}."] * bool(n_titles)
    if not has_header:
        if hints.options.header is None and not (hints.like and hints.like.headerless):
            notes.append(
                f"The first row of {origin} is read as data; {option('header', True)} makes it names."
            )
        return Heading(n_titles, None, width, max(_extent(row[:width]) for row in body), notes)
    names = [first[0].removeprefix("# "), *first[1:]]
    if _has_row_names(first, body):
        names.insert(0, "")
    elif n_titles and hints.rules.split_headers and _completes(rows[n_titles - 1], names):
        names = _filled_from(names, rows[n_titles - 1])
        notes = [*notes[: n_titles - 1], f"The header of {origin} is read from two rows."]
    n_more = _count_second_headers(names, body, hints, origin)
    if n_more:
        # The options of a multiple choice are named in the second row only.
        names = _filled_from(names, body[0])
        notes.append(
            f"Skipped {n_more} more header row(s) of {origin}: {listing(filter(None, body[0]), 3)}. "
            f"{option('units', False)} reads them as data."
        )
    n_more = n_more or bool(hints.options.units and body)
    least = _least_width(_extent(names), body[n_more:])
    if lacking := names[max(map(len, body), default=len(names)) : _extent(names)]:
        notes.append(f"The rows of {origin} end before {listing(lacking)}, whose cells are read as missing.")
    return Heading(n_titles + 1 + n_more, tuple(names), len(names), least, notes)


def has_words_for_numbers(names: Sequence[str], row: Sequence[str], like: Schema | None) -> bool:
    """Whether a row has a word where the training table has only numbers or dates, and so cannot be data."""
    words = {name_key(name) for name, cell in zip(names, row, strict=False) if is_word(cell)}
    return like is not None and any(
        column.is_numeric
        and not column.levels
        and name_key(column.name) in words
        and column.name not in like.lenient
        for column in (like.columns if words else ())
    )


def _extent(row: Row) -> int:
    """The number of cells up to the last one that is filled."""
    extent = len(row)
    while extent and not row[extent - 1]:
        extent -= 1
    return extent


def _least_width(n_names: int, body: list[Row]) -> int:
    """Rows may leave off last cells that are always empty, or that many rows do leave off."""
    least = min(n_names, max(map(_extent, body), default=n_names))
    short = sorted(len(row) for row in body if len(row) < least)
    if len(short) < 10:
        return least
    padded = min(_extent(row) for row in body if len(row) >= least)
    return min(least, max(padded, short[9]))


def _has_row_names(header: Row, body: list[Row]) -> bool:
    """R writes no name above its row names."""
    longer = all(len(row) == len(header) + 1 for row in body) and any(row[-1] for row in body)
    counted = [row[0] for row in body] == [str(number + 1) for number in range(len(body))]
    return (
        longer
        and len(body) > 1
        and (counted or len({row[0] for row in body if not is_value(row[0])}) == len(body))
    )


def _filled_from(names: Row, other: Row) -> Row:
    return [name or cell for name, cell in zip_longest(names, other[: len(names)], fillvalue="")]


def _completes(above: Row, names: Row) -> bool:
    """Whether the row above the header has the names that the header lacks."""
    lacking = [cell for cell, name in zip(above, names, strict=False) if cell and not name]
    return len(lacking) > 1 and len(above) == len(names) and _extent(above) <= _extent(names)


def _find_start(rows: list[Row], width: int, hints: Hints, origin: str) -> tuple[int, bool]:
    """The number of titles, and whether a header follows them."""
    header, like = hints.options.header, hints.like
    most = 0 if hints.options.skip_rows is not None else min(_MOST_TITLE_ROWS, len(rows) - 1)
    if header is not False and (row := _find_named_header(rows, most, hints)) is not None:
        return row, True
    extent = min(width, max(map(_extent, rows)))
    short = next((i for i in range(most) if not _may_be_title(rows[i], extent, width)), most)
    titles = next((i for i in range(short) if not _is_title(rows[i], rows[short:], extent)), short)
    untitled = titles
    if hints.every_row:  # Only a header shows that the full rows above it are no data.
        untitled = next((i for i in range(titles) if len(rows[i]) == width), titles)
    if header is False:
        return untitled, False
    # Rows of a few cells are titles only if a header follows them.
    if (below := _count_stray_notes(rows, most)) > titles and _heads_numbers(rows[below:], hints):
        return below, True
    if short > titles and _is_header(rows[short], rows[short + 1 :], hints):
        return short, True
    verdict = (
        header or _has_target(rows[titles], hints) or _is_header(rows[titles], rows[titles + 1 :], hints)
    )
    if verdict is None:
        if not like:
            raise TableError(
                f"The first row of {origin} could be column names or data: {listing(rows[titles])}. "
                f"Say which with {option('header', True)} or {option('header', False)}."
            )
        verdict = not like.headerless
    return (titles, True) if verdict else (untitled, False)


def _find_named_header(rows: list[Row], most: int, hints: Hints) -> int | None:
    """The row that a survey's marks, the training table's names or the target's name mark as the header."""
    row = _find_survey_header(rows, min(most, 20), hints)
    if row is None and hints.like and not hints.like.headerless:
        row = _find_known_names(rows[: most + 1], hints.like)
    if row is None and hints.target and not is_value(hints.target):
        named = (i for i in range(min(most, 20)) if _extent(rows[i]) > 1 and _has_target(rows[i], hints))
        if (found := next(named, 0)) and _is_header(rows[found], rows[found + 1 :], Hints()):
            return found
    return row


def _find_known_names(rows: list[Row], like: Schema) -> int | None:
    known = {name_key(column.name) for column in like.columns}
    if known.issubset(map(name_key, rows[0])):
        return 0
    found = [len(known.intersection(map(name_key, row))) for row in rows]
    return found.index(max(found)) if 2 * max(found) >= len(known) else None


def _has_target(row: Row, hints: Hints) -> bool:
    """A target such as 5 may be a column's position, and so names nothing."""
    target = hints.target
    if not target or (target.isdecimal() and 1 <= int(target) <= len(row)):
        return False
    return name_key(target) in map(name_key, row)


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


def _count_stray_notes(rows: list[Row], most: int) -> int:
    """The first rows that fill at most half of the columns that the table uses, wherever else they write."""
    lower = rows[len(rows) // 2 :][:50]
    used = [j for j, cells in enumerate(zip_longest(*lower)) if any(cells)]
    filled = (sum(j < len(row) and bool(row[j]) for j in used) for row in rows[:most])
    return next((i for i, count in enumerate(filled) if 2 * count > len(used)), 0)


def _heads_numbers(rows: list[Row], hints: Hints) -> bool:
    """Whether the first row is a header, with no number but years, above some column of numbers or dates."""
    first, *body = rows
    columns = zip_longest(first, *body[:50], fillvalue="")
    has_names = not any(map(is_number, first)) and any(is_word(a) and are_values(b) for a, *b in columns)
    return (has_names or _is_run_of_years(first, body)) and bool(_is_header(first, body, hints))


def _is_header(first: Row, body: list[Row], hints: Hints) -> bool | None:
    """Whether a row is unlike those below it, by a vote of the columns. None if they disagree or abstain."""
    if _has_row_names(first, body):
        body = [row[1:] for row in body]
    if hints.like and hints.like.headerless:
        levels = {level for column in hints.like.columns for level in column.levels}
        has_gaps = hints.every_row and any(map(is_missing, first[1 : len(hints.like.columns)]))
        if has_gaps or any(cell in levels or is_value(cell) for cell in first):
            return False
    if _is_run_of_years(first, body):
        return True
    as_names = as_data = 0.0
    for position, cell in enumerate(first):
        if is_missing(cell):
            continue
        column = (row[position] for row in body if position < len(row))
        filled = filterfalse(is_missing, column)
        below = list(islice(filled, 50))
        typed = _typed_share(below)
        if typed < 0.9 or cell.lower() in TRUTH:  # A rare level shows only further down.
            below += filled
        if below and is_value(cell) and not is_number(cell) and all(map(is_number, below[:50])):
            as_names += 1  # A date above numbers.
        elif is_value(cell) or (cell in below and (typed < 0.9 or cell.lower() in TRUTH)):
            as_data += 1
        elif not body or (typed > 0.5 and (cell.lower() not in TRUTH or any(map(is_value, below[:50])))):
            as_names += 1
        elif below and 2 * len(set(below)) <= len(below):
            as_names += 0.5
    if _is_scale(first) and 2 * sum(map(_is_scale, body[:20])) < len(body[:20]):
        return True if as_names >= 1 else None
    if as_names >= max(1, as_data) or (as_names and not as_data):
        return True
    return False if as_data and as_names < 1 else None


def _typed_share(cells: list[str]) -> float:
    """The share of these filled cells that are numbers, dates or booleans."""
    if "".join(cells).isdecimal():  # The widest tables hold whole numbers.
        return 1
    return sum(is_value(cell) or cell.lower() in TRUTH for cell in cells) / (len(cells) or 1)


def _numbers(row: Row) -> list[Decimal]:
    return [number for number in map(number_in, row) if number is not None]


def _is_run_of_years(first: Row, body: list[Row]) -> bool:
    """Whether a row's numbers are years in order, above numbers that are not."""
    years = _numbers(first)
    if len(years) < 2 or not all(year == int(year) and 1700 <= year <= 2200 for year in years):
        return False
    in_order = all(a < b for a, b in pairwise(years)) or all(a > b for a, b in pairwise(years))
    below = [1700 <= number <= 2200 for row in body[:20] for number in _numbers(row)]
    return in_order and bool(below) and (2 * sum(below) < len(below) if len(years) > 2 else not any(below))


def _is_scale(row: Row) -> bool:
    """Whether a row's numbers could be names: years, wavelengths, or the 0, 1, 2 that pandas writes."""
    numbers = _numbers(row)
    if numbers and all(number == int(number) and 1900 <= number <= 2100 for number in numbers):
        return True
    counted = numbers in (list(range(len(numbers))), list(range(1, len(numbers) + 1)))
    return (counted and len(numbers) > 1) or (len(numbers) > 5 and all(a < b for a, b in pairwise(numbers)))


def _count_second_headers(names: Row, body: list[Row], hints: Hints, origin: str) -> int:
    """How many rows below the header surely belong to it. A row that only may is refused."""
    if hints.options.units is False or not body:
        return 0
    if len(body) > 1 and _survey_marks(body[1], body[2:]) and any("ImportId" in cell for cell in body[1]):
        return 2
    if _survey_marks(body[0], body[1:]):
        return 1
    if hints.every_row and not has_words_for_numbers(names, body[0], hints.like):
        return 0
    foreign = _foreign_cells(body)
    if 2 * sum(cell.endswith("?") or len(cell.split()) > 3 for cell in foreign) > len(foreign):
        return 1
    if hints.options.units is None and (cells := _units_in(body) or foreign):
        raise TableError(
            f"The row below the header of {origin} may hold units or a second header: {listing(cells)}. "
            f"Leave it out with {option('units', True)}, or read it as data with {option('units', False)}."
        )
    return 0


def _find_survey_header(rows: list[Row], last: int, hints: Hints) -> int | None:
    """The row above a survey's second header. With its many empty cells, it could pass for a title."""
    for row in range(min(last + 1, len(rows) - 1)):
        marks = _survey_marks(rows[row + 1], rows[row + 2 :])
        # A lone Response may be a column's name, unless the row begins as a second header does.
        second = all(rows[row][:2]) and len(rows[row]) == len(rows[row + 1]) and not rows[row + 1][0]
        if len(marks) > 1 or (marks and second and not hints.asks_for(marks[0])):
            return row - (row > 0 and "ImportId" in marks[0])
    return None


def _survey_marks(row: Row, below: list[Row]) -> Row:
    """The cells that a survey tool writes into its second header, unless the row could be an answer."""
    if not any(map(_SURVEY_MARK.fullmatch, row)):
        return []
    marks = []
    for cell, *others in zip_longest(row, *below, fillvalue=""):
        if is_value(cell) and len({*others, cell} - {""}) > 1:
            return []
        if _SURVEY_MARK.fullmatch(cell) and cell not in others:
            marks.append(cell)
    return marks if len(below) > 1 or len(marks) > 1 else []


def _foreign_cells(body: list[Row]) -> Row:
    """The first row's words, if none of its cells is like those below and enough columns show that."""
    if len(body) < 20 or any(map(is_value, body[0])):
        return []
    foreign = []
    for cell, *others in zip_longest(*body, fillvalue=""):
        if is_missing(cell):
            continue
        if cell in others:
            return []
        counts = Counter(filter(None, others))
        rare = sum(count == 1 for count in counts.values())
        if are_values(others[:50]) or counts.total() >= 15 + 20 * rare:
            foreign.append(cell)
    alone = len(body[0]) > 1 and sum(map(bool, body[0])) == 1
    return foreign if len(foreign) > 1 or alone else []


def _units_in(body: list[Row]) -> Row:
    """The first row's cells above columns of numbers, if most are words or dashes that no other row has."""
    if not body or 2 * sum(map(is_value, body[0])) > len(body[0]):
        return []
    columns = (cells for cells in zip_longest(*body[:50], fillvalue="") if are_values(cells[1:]))
    tops = [(cells[0], cells[0] in cells[1:]) for cells in columns]
    units = [
        cell
        for cell, recurs in tops
        if not (recurs or is_value(cell) or cell in BLANKS or cell.lower() in NA_WORDS)
    ]
    return units if len(units) > max(1, sum(is_value(cell) for cell, _ in tops)) else []
