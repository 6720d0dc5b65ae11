"""Whether the last rows of a file sum up the others. Read as data, they would be outliers in every column."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.tables.cells import flags, parse_numbers
from bitstore.tables.inference.text_rows import Row, is_value

TAIL_ROWS = 1000
"""How many of the last rows `find_totals` should be given."""
MOST_SUMMARY_ROWS = 6

_SUMMARY_WORD = re.compile(
    r"(?i)(?:grand |sub-? ?|overall )?"
    r"(?:totals?|sum|average|mean|totale|totaal|totalt|summe|gesamt|suma|razem|итого|合计|合計)"
    r"(?: ?\(.*\))? ?:?"
)
_STATISTIC = re.compile(r"(?i)(?:count|n|min|minimum|max|maximum|median|avg|sd|std|stdev|%)\.? ?:?")
_PROSE = re.compile(r"^[*©#]|\w: |\S+(?: \S+){3}")
_MOST_COLUMNS = 32


class Totals(NamedTuple):
    n_rows: int
    """The row in question and those below it."""
    verdict: Literal["sums", "perhaps", "subtotals", "footnote"]


def find_totals(
    tail: Sequence[pa.Array],
    whole_columns: Callable[[list[int]], Iterable[list[pa.Array]]] | None,
    is_level: Callable[[str], bool],
) -> Totals | None:
    """Judge the last rows of a table. `tail` holds the text of each column's last cells.

    Unless the tail is the whole table, `whole_columns` reads some columns again in batches. That is done only
    if a row stands out from those above it. `is_level` knows words of the first rows or the training table.
    """
    rows = list(zip(*(_cells(column[-MOST_SUMMARY_ROWS:]) for column in tail), strict=True))
    numeric = [j for j in range(len(tail)) if any(is_value(row[j]) for row in rows)][:_MOST_COLUMNS]
    n_notes = 0 if any(rows[-1][1:]) else _count_footnotes(tail)
    found = Totals(n_notes, "footnote") if n_notes else None
    if not numeric or len(tail[0]) < 2:
        return found
    values = _both_ways([tail[j] for j in numeric])

    @cache
    def sums_and_counts() -> np.ndarray:
        batches = map(_both_ways, whole_columns(numeric)) if whole_columns else [values]
        return sum((_sums_and_counts(batch) for batch in batches), np.zeros(()))

    only_summaries = True
    for back, row in enumerate(reversed(rows), 1):
        words = [(cell, tail[j]) for j, cell in enumerate(row) if cell and not is_value(cell)]
        new = [
            cell for cell, column in words if not is_level(cell) and pc.equal(column, cell).true_count == 1
        ]
        titled = next(filter(None, row), "") in filter(_SUMMARY_WORD.fullmatch, new)
        above, last = values[..., :-back], values[..., -back]
        if np.isnan(last).all():
            continue
        verdict = None
        if above.size and (whole_columns is None or titled or _stands_out(last, above)):
            sums, counts = sums_and_counts() - _sums_and_counts(values[..., -back:])
            verdict = _judge(last, above, sums, counts, titled, labelled=bool(new) and only_summaries)
        if verdict and only_summaries:
            return Totals(back, verdict)
        if verdict == "sums":  # The rows below it could be data.
            return Totals(back, "perhaps")
        if not new:
            break
        if titled and only_summaries:
            found = Totals(back, "perhaps")
        only_summaries &= titled or bool(_STATISTIC.fullmatch(new[0]))
    return found


def may_end_in_sums(tail: np.ndarray, sums: Callable[[], np.ndarray]) -> bool:
    """A quick look at (columns, last rows) of numbers. `sums` adds up the whole columns, if need be."""
    last, sizes = tail[:, -MOST_SUMMARY_ROWS:], np.abs(tail)
    above = np.maximum.accumulate(np.pad(sizes, ((0, 0), (1, 0))), axis=1)[:, -1 - last.shape[1] : -1]
    stands_out = np.abs(last) > above * (2 if tail.shape[1] > 100 else 1)
    if not stands_out.any():
        return False
    summed = sums()[:, None] - np.cumsum(last[:, ::-1], axis=1)[:, ::-1]
    return bool((stands_out & np.isclose([summed, summed / 2], last, rtol=0.01, atol=0)).any())


def _cells(column: pa.Array) -> Row:
    return [cell or "" for cell in column.to_pylist()]


def _count_footnotes(tail: Sequence[pa.Array]) -> int:
    """Last rows that hold a sentence in their first cell and nothing else, unlike any row above them."""
    first, *others = tail
    if len(others) < 2:
        return 0
    alone = np.all([flags(cells.is_null()) for cells in others], axis=0)
    count = int(alone.sum())
    if not 0 < count <= MOST_SUMMARY_ROWS or not all(alone[-count:]):
        return 0
    prose = [bool(_PROSE.search(cell)) and not is_value(cell) for cell in _cells(first)]
    return count if all(prose[-count:]) and 10 * sum(prose[:-count]) < len(first) - count else 0


def _both_ways(columns: list[pa.Array]) -> np.ndarray:
    """The numbers by decimal mark, column and row. The mark is not known yet, so both are tried."""
    # One column of dates or words would send all the others the slow way with it.
    points = [parse_numbers(cells, ".") for cells in columns]
    values = np.array([points, parse_numbers(pa.concat_arrays(columns), ",").reshape(len(columns), -1)])
    return np.where(np.abs(values) < 1e100, values, np.nan)


def _sums_and_counts(values: np.ndarray) -> np.ndarray:
    return np.array([np.nansum(values, -1), np.sum(~np.isnan(values), -1)])


def _largest(values: np.ndarray) -> np.ndarray:
    return np.abs(np.nan_to_num(values)).max(-1)


def _stands_out(last: np.ndarray, above: np.ndarray) -> bool:
    """Whether a cell is large enough to be the sum of a long column that ends in `above`."""
    largest, magnitude = _largest(above), np.nansum(np.abs(above), -1)
    return bool((np.abs(last) > np.minimum(2 * largest, magnitude))[largest > 0].any())


def last_digit(values: np.ndarray) -> np.ndarray:
    """The power of ten of the last digit that each run of values uses, such as 0.01 for prices."""
    values = np.nan_to_num(values)
    steps = np.zeros(values.shape[:-1])
    for digits in range(8, -7, -1):
        steps[(np.round(values, digits) == values).all(-1)] = 10.0**-digits
    return steps


def _judge(
    last: np.ndarray, above: np.ndarray, sums: np.ndarray, counts: np.ndarray, titled: bool, labelled: bool
) -> Literal["sums", "perhaps", "subtotals"] | None:
    """Small whole numbers often add up by chance, so those need a label or several columns to count."""
    size, terms = np.abs(last), np.count_nonzero(np.nan_to_num(above), axis=-1)
    close = 1e-9 * size
    if not (np.abs(last - [sums, sums / 2]) <= 0.01 * size)[:, size > 0].any():
        return None
    # A spreadsheet adds up the true values and exports rounded ones.
    step = np.maximum(last_digit(above), np.minimum(last_digit(last[..., None]), 1))
    rounding = close + np.minimum(0.01 * size, np.minimum(step, 1) * np.sqrt(counts))
    outlier = (terms >= 8) & (size > 2 * _largest(above))
    many_digits = (terms >= 3) & (size >= 1000 * last_digit(last[..., None]))

    def compare(expected: np.ndarray) -> tuple[np.ndarray, bool]:
        error = np.abs(last - expected)
        equal = (error <= rounding) & (terms >= 2) & (size > 0)
        return equal.any(0), bool((equal & (outlier | (many_digits & (error <= close)))).any())

    summed, beyond_chance = compare(sums)
    averaged = (np.abs(last - sums / np.maximum(counts, 1)) <= step).any(0)
    others = np.count_nonzero((size > 0).any(0) & ~summed & ~averaged)
    all_add_up = summed.any() and not others and terms.max(0)[summed].min() >= 3
    if titled and summed.any():
        return "sums"
    if beyond_chance or (all_add_up and summed.sum() >= (2 if labelled else 3)):
        return "sums" if summed.sum() >= others else "perhaps"
    if all_add_up and labelled:
        return "perhaps"
    return "subtotals" if compare(sums / 2)[1] and (titled or labelled) else None
