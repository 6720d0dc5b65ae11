"""Rows that are no data: totals, footnotes and legends below a table, and subtotals inside it.

Read as data, a row of sums would be an outlier in every column, and would count the other rows twice.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.errors import TableError
from bitstore.messages import listing, option
from bitstore.tables.cells.arrays import as_cells, as_text, flags, floats, holds_numbers, text_buffers
from bitstore.tables.cells.numbers import is_number, parse_numbers
from bitstore.tables.layout.dialect import Row, is_value, is_word
from bitstore.tables.layout.header import has_words_for_numbers
from bitstore.tables.source import Hints, RawBatch, Source

MOST_NOTE_ROWS = 30
_MOST_SUMMARY_ROWS = 6
_MOST_FOOTER_ROWS = MOST_NOTE_ROWS + _MOST_SUMMARY_ROWS
_HEAD_ROWS, _TAIL_ROWS, _TAIL_BATCHES = 2**14, 1000, 4
"""Subtotals are looked for in a table's head, and a footer in its tail."""
_MOST_COLUMNS, _MOST_SUMMED, _MOST_LABELLED = 100, 32, 16
"""How many columns are looked at, added up, and searched for the label of a subtotal."""

_TOTAL = "totals?|sum|totale|totaal|totalt|summe|gesamt|suma|razem"
_SUMMARY_WORD = re.compile(
    rf"(?i)(?:grand |sub-? ?|overall )?(?:{_TOTAL}|average|mean|итого|合计|合計)(?: ?\(.*\))? ?:?"
)
_SAYS_TOTAL = rf"(?i)\b(?:sub-?|zwischen)?(?:{_TOTAL})\b|итого|[合小][计計]"
_STATISTIC = re.compile(r"(?i)(?:count|n|min|minimum|max|maximum|median|avg|sd|std|stdev|%)\.? ?:?")
_PROSE = re.compile(r"^[*©#]|\w: |\S+(?: \S+){3}")
_NOTE_MARK = re.compile(r"[*©#]|\w+: ")

Reread = Callable[[], Iterable[RawBatch]]


class Footer(NamedTuple):
    n_rows: int
    """Counted from the end of the table."""
    verdict: Literal["sums", "perhaps", "subtotals", "footnote"]


class FooterSearch:
    """Finds a table's footer during a pass that is made anyway, by holding back the last rows."""

    def __init__(self, source: Source, first_rows: list[Row], hints: Hints) -> None:
        self.origin, self.names, self.hints = source.origin, source.names, hints
        self.first_rows = first_rows[:-_MOST_SUMMARY_ROWS]
        self.n_rows = 0
        """How many rows the pass has left out."""
        self.notes: list[str] = []

    def run(self, batches: Iterable[RawBatch], again: Reread) -> Iterator[RawBatch]:
        """The rows without the footer. `again` reads the table once more, should sums have to be checked."""
        for index, batch in enumerate(self._without_footer(batches, again)):
            if index == 0 and not self.hints.every_row:
                _refuse_subtotals(batch, self.origin)
            yield batch

    def _without_footer(self, batches: Iterable[RawBatch], again: Reread) -> Iterator[RawBatch]:
        held: deque[RawBatch] = deque()
        n_held, is_whole, n_tail = 0, True, max(20, min(_TAIL_ROWS, 2**17 // len(self.names)))
        for batch in batches:
            held.append(batch)
            n_held += batch.n_rows
            # Long cells make short batches, of which only a few can be held.
            while n_held - held[0].n_rows >= (n_tail if len(held) <= _TAIL_BATCHES else _MOST_FOOTER_ROWS):
                n_held, is_whole = n_held - held[0].n_rows, False
                yield held.popleft()
        if held:
            self.n_rows = self._count(held, None if is_whole and n_held <= _TAIL_ROWS else again)
        yield from without_last(held, self.n_rows)

    def _count(self, held: Sequence[RawBatch], again: Reread | None) -> int:
        """The rows of the footer: a legend, totals, or both."""

        def last_cells(position: int) -> pa.Array:
            parts = [as_text(as_cells(batch.columns[position][-_TAIL_ROWS:])) for batch in held]
            return pa.concat_arrays(parts)[-_TAIL_ROWS:]

        hints, tail = self.hints, list(map(last_cells, range(min(len(self.names), _MOST_COLUMNS))))
        if hints.every_row and not self._is_unreadable(tail, _MOST_FOOTER_ROWS):
            return 0
        lines = [line for b in held if b.lines is not None for line in b.lines[-_MOST_FOOTER_ROWS - 2 :]]
        legend = _find_legend(tail, lines)
        n_notes = legend.n_rows if legend and legend.verdict == "footnote" else 0
        totals = _find_totals([cells[: len(cells) - n_notes] for cells in tail], again, self._is_level)
        footer = totals._replace(n_rows=totals.n_rows + n_notes) if totals else legend
        if footer is None or (footer.verdict != "sums" and hints.options.skip_footer is not None):
            return 0
        if hints.every_row and not self._is_unreadable(tail, footer.n_rows):
            return 0
        cells = listing(filter(None, (column[-footer.n_rows].as_py() for column in tail)), 3)
        self.notes = [_explain(footer, self.origin, lines[-footer.n_rows] if lines else None, cells)]
        return footer.n_rows

    def _is_unreadable(self, tail: Sequence[pa.Array], n_rows: int) -> bool:
        return any(has_words_for_numbers(self.names, row, self.hints.like) for row in _rows(tail, n_rows))

    def _is_level(self, word: str) -> bool:
        like = self.hints.like
        return word in self._early_cells or bool(like and any(word in c.levels for c in like.columns))

    @cached_property
    def _early_cells(self) -> set[str]:
        return set().union(*(row[:_MOST_COLUMNS] for row in self.first_rows))


def _explain(footer: Footer, origin: str, line: int | None, cells: str) -> str:
    """The remark on a footer that is left out. A doubtful one is refused."""
    row = f"row at the end of {origin}{f' (line {line:,})' if line else ''} that starts with {cells}"
    as_data = option("skip_footer", 0)
    if footer.verdict == "footnote":
        return f"Skipped {footer.n_rows} line(s) below the table in {origin}: {cells}."
    if footer.verdict == "subtotals":
        raise TableError(
            f"The {row} holds half of the columns' sums, so the table also has rows of subtotals. Take "
            f"them all out, or read them as data with {as_data}."
        )
    if footer.verdict == "perhaps":
        raise TableError(
            f"The {row} may sum up or explain the others. Leave it out with "
            f"{option('skip_footer', footer.n_rows)}, or read it as data with {as_data}."
        )
    below = f", and the {footer.n_rows - 1} below it" if footer.n_rows > 1 else ""
    return f"Skipped the {row}{below}: it holds the columns' sums. {as_data} keeps it."


def without_last(batches: Iterable[RawBatch], n_rows: int) -> Iterator[RawBatch]:
    held: deque[RawBatch] = deque()
    n_held = 0
    for batch in batches:
        held.append(batch)
        n_held += batch.n_rows
        while held and n_held - held[0].n_rows >= n_rows:
            n_held -= held[0].n_rows
            yield held.popleft()
    if n_held > n_rows:
        yield held[0].rows(0, n_held - n_rows)


# Typed tables: frames, Parquet and JSON. Their scan may read no number, so they are searched beforehand.


class WithoutFooter(Source):
    """A typed table as one piece, without its last rows."""

    def __init__(self, whole: Source, n_cut: int, notes: Sequence[str] = ()) -> None:
        # It stands in for the table, so it takes every attribute that a source declares.
        settings = (name for name in dir(Source) if not callable(getattr(Source, name)) and name[0] != "_")
        vars(self).update({name: getattr(whole, name) for name in ("names", *settings)})
        self.whole, self.n_cut, self.notes = whole, n_cut, [*whole.notes, *notes]
        self.layout = replace(whole.layout, n_footer_rows=n_cut)
        self.n_rows = whole.n_rows and max(0, whole.n_rows - n_cut)

    def batches(self, wanted: Sequence[int]) -> Iterator[RawBatch]:
        return without_last(self.whole.all_batches(wanted), self.n_cut)


def cut_total(source: Source, hints: Hints) -> Source:
    """The table without a last row of sums. Only a row that stands out from the tail costs a whole pass."""

    def flat_cells() -> Iterator[RawBatch]:
        wanted = range(min(len(source.names), _MOST_COLUMNS))
        for batch in source.all_batches(wanted):
            columns = map(batch.cells, wanted)
            flat = (pa.nulls(len(cells)) if pa.types.is_nested(cells.type) else cells for cells in columns)
            yield RawBatch(batch.n_rows, dict(enumerate(flat)))

    if not _may_end_in_sums(source):
        return source
    search = FooterSearch(source, [], hints)
    deque(search.run(flat_cells(), flat_cells), maxlen=0)
    return WithoutFooter(source, search.n_rows, search.notes) if search.n_rows else source


def refuse_subtotals(source: Source) -> None:
    wanted = range(min(len(source.names), _MOST_SUMMED))
    labels = [j for j in wanted[:_MOST_LABELLED] if j not in source.numeric]
    head = next(source.all_batches(labels), None) if labels else None
    if head and len(_saying_total([head.cells(j)[:_HEAD_ROWS] for j in labels])[0]):
        _refuse_subtotals(next(source.all_batches(wanted)), source.origin)


def _may_end_in_sums(source: Source) -> bool:
    """A quick look at a few columns. Amounts tend to stand to the right of keys and dates."""
    wanted = sorted(source.numeric) or list(range(min(len(source.names), _MOST_COLUMNS)))
    wanted = wanted[:2] + wanted[2:][-6:] if source.numeric else wanted
    held: list[RawBatch] = []
    for piece in reversed(source.pieces() if wanted else ()):
        held[:0] = deque(piece.batches(wanted), maxlen=2)
        if sum(batch.n_rows for batch in held) >= _TAIL_ROWS or len(held) > 1:
            break
    held = [batch.rows(max(0, batch.n_rows - _TAIL_ROWS), batch.n_rows) for batch in held]
    if sum(batch.n_rows for batch in held) < 6:  # Fewer rows add up by chance too often.
        return False
    tail = np.hstack([_numbers(batch, wanted) for batch in held])[:, -_TAIL_ROWS:]
    last, sizes = tail[:, -_MOST_SUMMARY_ROWS:], np.abs(tail)
    above = np.maximum.accumulate(np.pad(sizes, ((0, 0), (1, 0))), axis=1)[:, -1 - last.shape[1] : -1]
    stands_out = np.abs(last) > above * (2 if tail.shape[1] > 100 else 1)
    if not (chosen := stands_out.any(1)).any():
        return False
    wanted, last = np.array(wanted)[chosen].tolist(), last[chosen]
    sums = np.sum([_numbers(batch, wanted).sum(1) for batch in source.all_batches(wanted)], axis=0)
    summed = sums[:, None] - np.cumsum(last[:, ::-1], axis=1)[:, ::-1]
    return bool((stands_out[chosen] & np.isclose([summed, summed / 2], last, rtol=0.01, atol=0)).any())


def _numbers(batch: RawBatch, positions: Sequence[int]) -> np.ndarray:
    """As (columns, rows), with 0 for each cell that is no number."""
    values = np.zeros((len(positions), batch.n_rows))
    for column, cells in zip(values, map(batch.cells, positions), strict=True):
        if holds_numbers(cells):
            column[:] = floats(cells)
        elif _holds_text(cells) and any(map(is_number, _cells(as_text(cells[-_MOST_SUMMARY_ROWS:])))):
            column[:] = parse_numbers(as_text(cells), ".")
    return np.where(np.abs(values) < 1e100, values, 0)


def _holds_text(cells: pa.Array) -> bool:
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    return kind in (pa.string(), pa.large_string())


# Subtotals


def _refuse_subtotals(head: RawBatch, origin: str) -> None:
    head = head.rows(0, _HEAD_ROWS)
    columns = [head.cells(j) for j in sorted(head.columns)[:_MOST_SUMMED]]
    if rows := _find_subtotals(columns):
        raise TableError(
            f"The data of {origin} has totals or subtotals, first in row{'s' * (len(rows) > 1)} "
            f"{', '.join(f'{row + 1:,}' for row in rows)}, which would count the other rows twice. Take them "
            f"all out, or read them as data with {option('skip_footer', 0)}."
        )


def _find_subtotals(columns: Sequence[pa.Array]) -> list[int]:
    """The first rows that say "total" and add up the rows above or below them, up to the next such row."""
    rows, labels = _saying_total(columns[:_MOST_LABELLED])
    if not len(rows):
        return []
    amounts = [as_text(cells) for cells in columns if holds_numbers(cells) or _holds_text(cells)]
    values = np.nan_to_num(_by_either_mark(amounts))
    totals, step = values[..., rows], _last_digit(values[..., :64])[..., None]
    values[..., rows] = 0
    is_plain = any(map(_SUMMARY_WORD.fullmatch, labels))
    # The sums and counts of the runs between those rows. Each row is zero, so it may begin its run.
    edges = np.append(0, rows)
    sums, counts = np.add.reduceat(values, edges, -1), np.add.reduceat(1 * (values != 0), edges, -1)
    for side in (slice(None, -1), slice(1, None)):
        # A spreadsheet adds up the true values and exports rounded ones.
        rounding = 1e-6 * np.abs(totals) + np.where(step < 1, step * np.sqrt(counts[..., side]) / 2, 0)
        tested = (counts[..., side] > 1) & (totals != 0)
        equal = tested & (np.abs(sums[..., side] - totals) <= rounding)
        equal &= 2 * equal.sum(-1, keepdims=True) >= tested.sum(-1, keepdims=True)
        # One sum may be chance, as for a film named Total Recall.
        if equal.any(0).sum() > 1 or (equal.any() and is_plain):
            return rows[equal.any((0, 1))][:3].tolist()
    return []


def _saying_total(columns: Sequence[pa.Array]) -> tuple[np.ndarray, Row]:
    """The rows that have a short cell with a word such as "total", and those cells."""
    texts = (cells.cast(pa.string()) for cells in columns if _holds_text(cells))
    if not (labels := list(filter(_has_letters, texts))):
        return np.empty(0, np.intp), []
    text = pa.concat_arrays(labels)
    short = flags(pc.less(pc.binary_length(text), 80))
    places = np.flatnonzero(short)[flags(pc.match_substring_regex(text.filter(short), _SAYS_TOTAL))]
    return np.unique(places % len(columns[0])), _cells(as_text(text.take(places)))


def _has_letters(text: pa.Array) -> bool:
    ends, data = text_buffers(text)
    return bool(data[ends[0] : ends[-1]].max(initial=0) >= ord("A"))


# Notes


def are_notes(rows: Sequence[Row], after_blank: bool) -> bool:
    """Whether a file's last lines, which lack the table's cells, are notes and not rows that were cut off."""
    is_marked = bool(_NOTE_MARK.match(rows[0][0]))
    has_prose = any(" " in cell and is_word(cell) for row in rows for cell in row)
    numbers = (cell for row in rows for cell in row if is_number(cell))
    only_years = all(re.fullmatch(r"(19|20)\d\d", number) for number in numbers)
    return (is_marked or (after_blank and has_prose)) and only_years


def _find_legend(tail: Sequence[pa.Array], lines: Sequence[int]) -> Footer | None:
    """Last rows below a blank line, if they have words where the table has numbers. Rows start on `lines`."""
    steps = [after - before for before, after in pairwise(lines[-MOST_NOTE_ROWS - 2 :])]
    if max(steps, default=1) == 1:
        return None
    rows = _rows(tail, MOST_NOTE_ROWS + 50)
    # By a row's distance from the end. A quoted cell may span lines too.
    follows_blank = {
        back: step > 1 + "".join(rows[-back - 1]).count("\n") for back, step in enumerate(reversed(steps), 1)
    }
    for back in range(min(len(steps) - 1, len(rows) // 2), 0, -1):
        if follows_blank[back] and not follows_blank[back + 1]:
            verdict = _judge_legend(rows[:-back], rows[-back:])
            if verdict:
                return Footer(back, verdict)
    return None


def _judge_legend(above: list[Row], block: list[Row]) -> Literal["footnote", "perhaps"] | None:
    columns = [list(filter(None, cells)) for cells in zip(*above, strict=True)]
    fits = {
        j: is_number if 2 * sum(map(is_number, cells)) > len(cells) else is_value
        for j, cells in enumerate(columns)
        if 2 * sum(map(is_value, cells)) > len(cells)
    }

    def is_foreign(row: Row) -> bool:
        new = [j for j, cell in enumerate(row) if is_word(cell) and cell not in columns[j]]
        return any(j in fits for j in new) or len(new) == sum(map(bool, row)) == 1

    if any(fit(row[j]) for row in block for j, fit in fits.items()):
        return "perhaps" if all(map(is_foreign, block)) else None
    are_sparse = all(2 * sum(map(bool, row)) <= len(row) for row in block)
    return "footnote" if is_foreign(block[0]) and (fits or are_sparse) else None


def _count_footnotes(tail: Sequence[pa.Array]) -> int:
    """Last rows that hold a sentence in their first cell and nothing else, unlike any row above them."""
    first, *others = tail
    if len(others) < 2:
        return 0
    alone = np.all([flags(cells.is_null()) for cells in others], axis=0)
    count = int(alone.sum())
    if not 0 < count <= _MOST_SUMMARY_ROWS or not all(alone[-count:]):
        return 0
    prose = [bool(_PROSE.search(cell)) and not is_value(cell) for cell in _cells(first)]
    return count if all(prose[-count:]) and 10 * sum(prose[:-count]) < len(first) - count else 0


# Totals


def _find_totals(
    tail: Sequence[pa.Array], again: Reread | None, is_level: Callable[[str], bool]
) -> Footer | None:
    """Judge the last rows of a table. `tail` holds the text of each column's last cells.

    `again` is None if the tail is the whole table. The table is read again only if a row stands out from
    those above it. `is_level` knows the words of the first rows and of the training table.
    """
    rows = _rows(tail, _MOST_SUMMARY_ROWS)
    numeric = [j for j in range(len(tail)) if any(is_value(row[j]) for row in rows)][:_MOST_SUMMED]
    n_notes = 0 if any(rows[-1][1:]) else _count_footnotes(tail)
    found = Footer(n_notes, "footnote") if n_notes else None
    if not numeric or len(tail[0]) < 2:
        return found
    values = _by_either_mark([tail[j] for j in numeric])

    @cache
    def sums_and_counts() -> np.ndarray:
        if again is None:
            return _sums_and_counts(values)
        batches = (_by_either_mark([as_text(batch.cells(j)) for j in numeric]) for batch in again())
        return sum(map(_sums_and_counts, batches), np.zeros(()))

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
        if above.size and (again is None or titled or _stands_out(last, above)):
            sums, counts = sums_and_counts() - _sums_and_counts(values[..., -back:])
            verdict = _judge(last, above, sums, counts, titled, labelled=bool(new) and only_summaries)
        if verdict and only_summaries:
            return Footer(back, verdict)
        if verdict == "sums":  # The rows below it could be data.
            return Footer(back, "perhaps")
        if not new:
            break
        if titled and only_summaries:
            found = Footer(back, "perhaps")
        only_summaries &= titled or bool(_STATISTIC.fullmatch(new[0]))
    return found


def _cells(column: pa.Array) -> Row:
    return [cell or "" for cell in column.to_pylist()]


def _rows(tail: Sequence[pa.Array], n_last: int) -> list[Row]:
    return list(map(list, zip(*(_cells(column[-n_last:]) for column in tail), strict=True)))


def _by_either_mark(columns: list[pa.Array]) -> np.ndarray:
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


def _last_digit(values: np.ndarray) -> np.ndarray:
    """The power of ten of the last digit that each run of values uses, such as 0.01 for prices."""
    values = np.nan_to_num(values)
    steps = np.zeros(values.shape[:-1])
    for digits in range(8, -7, -1):
        steps[(np.round(values, digits) == values).all(-1)] = 10.0**-digits
    return steps


def _judge(
    last: np.ndarray, above: np.ndarray, sums: np.ndarray, counts: np.ndarray, titled: bool, labelled: bool
) -> Literal["sums", "perhaps", "subtotals"] | None:
    """Whether the row `last` holds the `sums` of the rows above it.

    `titled` says that it starts with a word such as Total, and `labelled` that it has a word that no other
    row has. Small whole numbers often add up by chance, so those need a label or several columns to count.
    """
    size, terms = np.abs(last), np.count_nonzero(np.nan_to_num(above), axis=-1)
    close = 1e-9 * size
    if not (np.abs(last - [sums, sums / 2]) <= 0.01 * size)[:, size > 0].any():
        return None
    # A spreadsheet adds up the true values and exports rounded ones.
    step = np.maximum(_last_digit(above), np.minimum(_last_digit(last[..., None]), 1))
    rounding = close + np.minimum(0.01 * size, np.minimum(step, 1) * np.sqrt(counts))
    outlier = (terms >= 8) & (size > 2 * _largest(above))
    many_digits = (terms >= 3) & (size >= 1000 * _last_digit(last[..., None]))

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
