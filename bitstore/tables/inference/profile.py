"""What one pass learns about a column: how many cells each style fits, and the first that it does not."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.tables.cells import (
    as_text,
    blanked,
    decoded,
    distinct,
    flags,
    floats,
    holds_numbers,
    is_na,
    quote,
)
from bitstore.tables.dates import DATE_LIKE, iso_moments, parse_dates
from bitstore.tables.inference.identifiers import WholeNumbers
from bitstore.tables.levels import Distinct
from bitstore.tables.numbers import as_numbers, contains, parse_numbers, plain_numbers
from bitstore.tables.schema import DATE_ORDERS, DECIMAL_MARKS

Locate = Callable[[int], str]
"""From a row of a batch to its place in the user's table."""

STYLES = (*DECIMAL_MARKS, *DATE_ORDERS)
_SURELY_POINT = r"^\s*[-+]?(?:\d+\.(?:\d\d?|\d{4,})|0?\.\d+)(?:[eE][-+]?\d+)?\s*$"


class Example(NamedTuple):
    text: str
    place: str

    def __str__(self) -> str:
        return f"{quote(self.text)} in {self.place}"


class Profile:
    def __init__(self, gather: bool = False, whole: WholeNumbers | None = None) -> None:
        self.gather = gather
        """Whether to keep the distinct values even of cells that are numbers or dates."""
        self.declared = False
        """Whether the source itself says that this is a category."""
        self.types: set[pa.DataType] = set()
        self.n_filled = self.n_numbers = self.n_dates = 0
        """Cells that are neither blank nor NA; those that are numbers, or dates, in any style."""
        self.fits: Counter[str] = Counter()
        self.misfit: dict[str, Example] = {}
        self.ambiguous: dict[str, Example] = {}
        """For "number" and "date", the first cell whose value depends on the style."""
        self.infinite: Example | None = None
        self.levels = Distinct()
        self.has_gaps = False
        """Whether `levels` lacks cells, which were taken for numbers or dates at the time."""
        self.assumed: set[str] = set()
        """The styles in which `add` has turned text into numbers."""
        self.whole = whole or WholeNumbers(0, 0)

    def proven(self, styles: tuple[str, ...]) -> str | None:
        """The one of two styles that fits more cells."""
        first, second = self.fits[styles[0]], self.fits[styles[1]]
        return None if first == second else styles[second > first]

    @property
    def watches_numbers(self) -> bool:
        """Whether there is anything to learn from cells that are known to be numbers."""
        return self.gather or self.whole.possible

    def add(self, cells: pa.Array, locate: Locate) -> pa.Array:
        """Returns the cells in the form that is quickest to read again."""
        if pa.types.is_dictionary(cells.type):
            self.declared = self.gather = True
            cells = decoded(cells)
        if cells.null_count == len(cells):
            return cells
        self.types.add(cells.type)
        if holds_numbers(cells):
            self._add_numbers(floats(cells), cells, DECIMAL_MARKS, locate)
            return cells
        if pa.types.is_temporal(cells.type):
            self._add_dates(cells, DATE_ORDERS, locate)
            return cells
        if pa.types.is_boolean(cells.type):
            self._add_any(as_text(cells), locate)
            return cells
        if cells.type != pa.string():
            cells = as_text(cells)
        # The quick ways, for text that goes on as it began: as bare numbers, dates or free text.
        if self.n_numbers == self.n_filled and (values := self._add_plain(cells, locate)) is not None:
            return cells if self.gather else pa.array(values)
        if self.n_dates == self.n_filled and (moments := self._add_moments(cells, locate)) is not None:
            return cells if self.gather else moments
        if self.levels.overflowed and 2 * (self.n_numbers + self.n_dates) < self.n_filled:
            self.n_filled += len(cells) - cells.null_count
            return cells
        return self._add_any(cells, locate)

    def _add_moments(self, cells: pa.Array, locate: Locate) -> pa.Array | None:
        if (moments := iso_moments(cells)) is not None:
            self._add_dates(cells, DATE_ORDERS[:2], locate)
        elif order := self.proven(DATE_ORDERS):
            seconds = as_numbers(cells.dictionary_encode(null_encoding="encode"), order)
            if np.count_nonzero(np.isnan(seconds)) == cells.null_count:
                self._add_dates(cells, (order,), locate)
                self.assumed.add(order)
                return pa.array(seconds)
        return moments

    def _add_plain(self, text: pa.Array, locate: Locate) -> np.ndarray | None:
        mark = self.proven(DECIMAL_MARKS)
        if not mark and contains(text, "."):
            head = text[:64]
            if not (proof := flags(pc.match_substring_regex(head, _SURELY_POINT))).any():
                return None
            mark = "."
            self.misfit.setdefault(",", _first(proof, head, locate))
        values = plain_numbers(text, mark or ".")
        if values is not None:
            self._add_numbers(values, text, (mark,) if mark else DECIMAL_MARKS, locate)
            self.assumed.update(mark or ())
        return values

    def _add_numbers(
        self, values: np.ndarray, cells: pa.Array, styles: tuple[str, ...], locate: Locate
    ) -> None:
        missing = np.isnan(values)
        self._add_uniform(cells, missing, styles, locate)
        self.n_numbers += len(values) - int(np.count_nonzero(missing))
        self._watch(values, cells, locate)

    def _add_dates(self, cells: pa.Array, styles: tuple[str, ...], locate: Locate) -> None:
        self._add_uniform(cells, flags(cells.is_null()), styles, locate)
        self.n_dates += len(cells) - cells.null_count

    def _add_uniform(
        self, cells: pa.Array, missing: np.ndarray, styles: tuple[str, ...], locate: Locate
    ) -> None:
        count = len(cells) - int(np.count_nonzero(missing))
        self.n_filled += count
        for style in STYLES:
            if style in styles:
                self.fits[style] += count
            elif count and style not in self.misfit:
                self.misfit[style] = _first(~missing, cells, locate)
        if not self.gather:
            self.has_gaps = True
        elif not self.levels.overflowed:
            self.levels.add(as_text(distinct(cells)[0]), len(cells) - cells.null_count)

    def _watch(self, values: np.ndarray, cells: pa.Array, locate: Locate) -> None:
        if not self.infinite and (infinite := np.isinf(values)).any():
            self.infinite = _first(infinite, cells, locate)
        if self.whole.possible:
            self.whole.add(values)

    def _add_any(self, text: pa.Array, locate: Locate) -> pa.Array:
        """Try every style on each distinct cell."""
        spellings, indices = distinct(text)
        words, counts = as_text(spellings), np.bincount(indices)
        self.levels.add(words, int(counts[flags(words.is_valid())].sum()))
        words = blanked(words, is_na(words))
        filled = flags(words.is_valid())
        read = _read_every_way(words)
        fit = {style: ~np.isnan(values) for style, values in read.items()}
        self.n_filled += int(counts[filled].sum())
        self.n_numbers += int(counts[fit["."] | fit[","]].sum())
        self.n_dates += int(counts[np.any([fit[order] for order in DATE_ORDERS], axis=0)].sum())
        for style in STYLES:
            self.fits[style] += int(counts[fit[style]].sum())
            if style not in self.misfit and (misfits := filled & ~fit[style]).any():
                self.misfit[style] = _first(misfits[indices], text, locate)
        for kind, (one, other, *_) in (("number", DECIMAL_MARKS), ("date", DATE_ORDERS)):
            differ = fit[one] & fit[other] & (read[one] != read[other])
            if kind not in self.ambiguous and differ.any():
                self.ambiguous[kind] = _first(differ[indices], text, locate)
        if self.n_numbers:
            # Of the two values of 1,234 the whole one is watched, since only that could be an identifier.
            larger = np.where(fit["."] & ~(np.abs(read[","]) > np.abs(read["."])), read["."], read[","])
            self._watch(larger[indices], text, locate)
        return pa.DictionaryArray.from_arrays(indices.astype(np.min_scalar_type(-len(spellings))), spellings)


def _read_every_way(words: pa.Array) -> dict[str, np.ndarray]:
    read = {style: np.full(len(words), np.nan) for style in STYLES}
    rest = np.flatnonzero(flags(pc.match_substring_regex(words, r"(?i)^[^a-z]*\d|^.?inf")))
    if len(rest):
        for mark in DECIMAL_MARKS:
            read[mark][rest] = parse_numbers(words.take(rest), mark)
    rest = np.flatnonzero(flags(words.is_valid()) & np.isnan(read["."]) & np.isnan(read[","]))
    if len(rest) and pc.match_substring_regex(words.take(rest), DATE_LIKE).true_count:
        for order in DATE_ORDERS:
            read[order][rest] = parse_dates(words.take(rest), order)
    return read


def _first(where: np.ndarray, cells: pa.Array, locate: Locate) -> Example:
    row = int(where.argmax())
    return Example(str(cells[row].as_py()).strip(), locate(row))
