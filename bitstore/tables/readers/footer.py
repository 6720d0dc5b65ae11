"""Keeps totals and footnotes at the end of a table out of the data."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence

import pyarrow as pa

from bitstore.errors import TableError
from bitstore.tables.cells import as_cells, as_text, listing
from bitstore.tables.inference.text_rows import Row
from bitstore.tables.inference.totals import MOST_SUMMARY_ROWS, TAIL_ROWS, find_totals
from bitstore.tables.options import Hints
from bitstore.tables.source import RawBatch, Source

_MOST_COLUMNS = 100


class Footer:
    def __init__(self, origin: str, first_rows: list[Row], hints: Hints) -> None:
        self.origin, self.skip_footer, self.like = origin, hints.options.skip_footer, hints.like
        self.first_words = {cell for row in first_rows[:-MOST_SUMMARY_ROWS] for cell in row[:_MOST_COLUMNS]}
        self.n_rows = 0 if self.skip_footer == 0 else None
        """How many rows to leave out. The first pass finds out, and later passes agree with it."""
        self.notes: list[str] = []

    def trim(
        self,
        batches: Iterable[RawBatch],
        from_the_start: Callable[[], Iterable[RawBatch]],
        whole: bool = True,
    ) -> Iterator[RawBatch]:
        """The same rows without the totals. `whole` says that `batches` begin at the table's first row."""
        if self.n_rows is None and not whole:
            deque(self.trim(from_the_start(), from_the_start), maxlen=0)
        held: deque[RawBatch] = deque()
        n_held = 0
        for batch in batches:
            held.append(batch)
            n_held += batch.n_rows
            while n_held - held[0].n_rows >= self._rows_to_hold(batch):
                n_held -= held[0].n_rows
                whole = False
                yield held.popleft()
                if not held:
                    break
        if self.n_rows is None:
            self.n_rows = (
                self._count(list(held), from_the_start, whole and n_held <= TAIL_ROWS) if held else 0
            )
        n_left = n_held - self.n_rows
        for batch in held:
            if n_left > 0:
                yield batch if batch.n_rows <= n_left else batch.head(n_left)
            n_left -= batch.n_rows

    def _rows_to_hold(self, batch: RawBatch) -> int:
        return max(20, min(TAIL_ROWS, 2**17 // len(batch.columns))) if self.n_rows is None else self.n_rows

    def _count(self, held: list[RawBatch], again: Callable[[], Iterable[RawBatch]], whole: bool) -> int:
        def whole_columns(positions: list[int]) -> Iterator[list[pa.Array]]:
            return ([as_text(batch.cells(position)) for position in positions] for batch in again())

        def last_cells(position: int) -> pa.Array:
            parts = [as_text(as_cells(batch.columns[position][-TAIL_ROWS:])) for batch in held]
            return pa.concat_arrays(parts)[-TAIL_ROWS:]

        tail = [last_cells(position) for position in range(min(len(held[0].columns), _MOST_COLUMNS))]
        totals = find_totals(tail, None if whole else whole_columns, self._is_level)
        if totals is None or (totals.verdict != "sums" and self.skip_footer is not None):
            return 0
        lines = [line for b in held if b.lines is not None for line in b.lines[-MOST_SUMMARY_ROWS:]]
        place = f" (line {lines[-totals.n_rows]:,})" if lines else ""
        cells = listing(filter(None, (column[-totals.n_rows].as_py() for column in tail)), 3)
        row = f"row at the end of {self.origin}{place} that starts with {cells}"
        if totals.verdict == "footnote":
            self.notes = [f"Skipped {totals.n_rows} line(s) below the table in {self.origin}: {cells}."]
            return totals.n_rows
        if totals.verdict == "subtotals":
            raise TableError(
                f"The {row} holds half of the columns' sums, so the table also has rows of subtotals. Take "
                "them all out, or read them as data with --skip-footer 0."
            )
        if totals.verdict == "perhaps":
            raise TableError(
                f"The {row} may sum up the others. Leave it out with --skip-footer {totals.n_rows}, or read "
                "it as data with --skip-footer 0."
            )
        below = f", and the {totals.n_rows - 1} below it" if totals.n_rows > 1 else ""
        self.notes = [f"Skipped the {row}{below}: it holds the columns' sums. --skip-footer 0 keeps it."]
        return totals.n_rows

    def _is_level(self, word: str) -> bool:
        return word in self.first_words or bool(
            self.like and any(word in c.levels for c in self.like.columns)
        )


class WithoutFooter(Source):
    """A frame or another typed table as one piece, without its totals or the rows that the options name."""

    def __init__(self, source: Source, hints: Hints) -> None:
        settings = (name for name in dir(Source) if not callable(getattr(Source, name)) and name[0] != "_")
        vars(self).update({name: getattr(source, name) for name in ("names", *settings)})
        self.whole, self.footer = source, Footer(source.origin, [], hints)
        self.footer.n_rows = hints.options.skip_footer
        if self.footer.n_rows is None:
            deque(self.footer.trim(self._flat_cells(), self._flat_cells), maxlen=0)
        self.n_left_out = self.footer.n_rows or 0
        self.n_rows = source.n_rows and max(0, source.n_rows - self.n_left_out)
        self.notes = [*source.notes, *self.footer.notes]

    def batches(self, wanted: Sequence[int]) -> Iterator[RawBatch]:
        return self.footer.trim(self._all_batches(wanted), list)

    def _all_batches(self, wanted: Sequence[int]) -> Iterator[RawBatch]:
        return (batch for piece in self.whole.pieces() for batch in piece.batches(wanted))

    def _flat_cells(self) -> Iterator[RawBatch]:
        wanted = range(min(len(self.names), _MOST_COLUMNS))
        for batch in self._all_batches(wanted):
            columns = map(batch.cells, wanted)
            flat = (pa.nulls(len(cells)) if pa.types.is_nested(cells.type) else cells for cells in columns)
            yield RawBatch(batch.n_rows, dict(enumerate(flat)))
