"""A last row that sums up the others. Read as data, it would be an outlier in every column."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from bitstore.errors import TableError
from bitstore.tables.cells import as_text, quote
from bitstore.tables.inference.heading import Hints, Row, is_value
from bitstore.tables.readers.base import Batch

_TOTAL = re.compile(
    r"(?i)(?:grand |sub-? ?|overall )?"
    r"(?:totals?|sum|average|mean|totale|totaal|totalt|summe|gesamt|suma|razem|итого|合计|合計)"
    r"(?: ?\(.*\))? ?:?"
)


@dataclass(frozen=True)
class TotalsGuard:
    origin: str
    active: bool
    levels: frozenset[str]
    """Words such as Average that are a category here: the first rows or the training table have them."""

    @classmethod
    def of(cls, origin: str, first_rows: list[Row], hints: Hints) -> "TotalsGuard":
        if hints.options.skip_footer is not None:
            return cls(origin, False, frozenset())
        trained = (column.levels for column in hints.like.columns) if hints.like else ()
        words = set(chain(*first_rows[:-1], *trained))
        return cls(origin, True, frozenset(filter(_TOTAL.fullmatch, words)))

    def watch(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """The same batches, and after the last a refusal if it ends in totals."""
        batch = None
        for batch in batches:
            yield batch
        if self.active and batch and batch.lines is not None and (word := self._heading_of_totals(batch)):
            raise TableError(
                f"The last row of {self.origin} (line {batch.lines[-1]:,}) starts with {quote(word)}, so "
                "it may sum up the others. Leave it out with --skip-footer 1, or read it as data with "
                "--skip-footer 0."
            )

    def _heading_of_totals(self, batch: Batch) -> str | None:
        last_row = ((j, as_text(batch.cells(j)[-1:])[0].as_py()) for j in sorted(batch.columns))
        filled = ((position, cell) for position, cell in last_row if cell)
        position, word = next(filled, (0, ""))
        if not _TOTAL.fullmatch(word) or word in self.levels:
            return None
        alone = as_text(batch.cells(position)).to_pylist().count(word) == 1
        return word if alone and any(is_value(cell) for _, cell in filled) else None
