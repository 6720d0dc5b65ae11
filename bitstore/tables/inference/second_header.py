"""Rows below the header that are not data: units, and the second header of a survey's export."""

import re
from collections import Counter
from itertools import zip_longest

from bitstore.tables.cells import BLANKS, NA_WORDS
from bitstore.tables.cells.arrays import is_missing
from bitstore.tables.inference.text_rows import Row, are_values, is_value
from bitstore.tables.options import Hints

# What SurveyMonkey and Qualtrics write below each question.
_SURVEY_MARK = re.compile(r"(?:Open-Ended )?Response|\{.ImportId.:.*", re.IGNORECASE)


def find_survey_header(rows: list[Row], last: int, hints: Hints) -> int | None:
    """The row above a survey's second header. With its many empty cells, it could pass for a title."""
    for row in range(min(last + 1, len(rows) - 1)):
        marks = _survey_marks(rows[row + 1], rows[row + 2 :])
        # A lone Response may be a column's name, unless the row begins as a second header does.
        second = all(rows[row][:2]) and len(rows[row]) == len(rows[row + 1]) and not rows[row + 1][0]
        if len(marks) > 1 or (marks and second and not hints.asks_for(marks[0])):
            return row - (row > 0 and "ImportId" in marks[0])
    return None


def doubtful_cells(body: list[Row]) -> Row:
    """The cells that make the first row look like units or a second header, if any do."""
    return _units_in(body) or _foreign_cells(body)


def count_survey_rows(body: list[Row]) -> int:
    """How many rows below the header surely belong to it, as in the exports of survey tools."""
    if len(body) > 1 and _survey_marks(body[1], body[2:]) and any("ImportId" in cell for cell in body[1]):
        return 2
    if body and _survey_marks(body[0], body[1:]):
        return 1
    foreign = _foreign_cells(body)
    return int(2 * sum(cell.endswith("?") or len(cell.split()) > 3 for cell in foreign) > len(foreign))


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
