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
from bitstore.tables.dates import DATE_LIKE, iso_seconds, parse_dates
from bitstore.tables.identifiers import WholeNumbers
from bitstore.tables.levels import Distinct
from bitstore.tables.numbers import contains, parse_numbers, plain_numbers
from bitstore.tables.schema import DATE_ORDERS, DECIMAL_MARKS

Locate = Callable[[int], str]
"""From a row of a batch to its place in the user's table."""

STYLES = (*DECIMAL_MARKS, *DATE_ORDERS)


class Example(NamedTuple):
    text: str
    place: str

    def __str__(self) -> str:
        return f"{quote(self.text)} in {self.place}"


class Profile:
    def __init__(self, gather: bool = False, sample_size: int = 0) -> None:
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
        self.whole = WholeNumbers(sample_size)

    def proven(self, styles: tuple[str, ...]) -> str | None:
        """The one of two styles that fits more cells."""
        first, second = (self.fits[style] for style in styles[:2])
        return None if first == second else styles[second > first]

    def add(self, cells: pa.Array, locate: Locate) -> None:
        if pa.types.is_dictionary(cells.type):
            self.declared = self.gather = True
            cells = decoded(cells)
        if cells.null_count == len(cells):
            return
        self.types.add(cells.type)
        if holds_numbers(cells):
            self._add_numbers(floats(cells), cells, DECIMAL_MARKS, locate)
        elif pa.types.is_temporal(cells.type):
            self._add_dates(cells, locate)
        elif self.gather or not self._add_plain(cells, locate):
            self._add_any(as_text(cells), locate)

    def _add_plain(self, cells: pa.Array, locate: Locate) -> bool:
        """The quick way, for text that goes on as bare numbers or ISO dates."""
        if self.n_numbers == self.n_filled and cells.type == pa.string():
            mark = self.proven(DECIMAL_MARKS)
            if mark or not contains(cells, "."):
                values = plain_numbers(cells, mark or ".")
                if values is None:
                    text = as_text(cells)
                    values = plain_numbers(blanked(text, is_na(text)), mark or ".")
                if values is not None:
                    self._add_numbers(values, cells, (mark,) if mark else DECIMAL_MARKS, locate)
                    return True
        if self.n_dates == self.n_filled and iso_seconds(text := as_text(cells)) is not None:
            self._add_dates(text, locate)
            return True
        return False

    def _add_numbers(
        self, values: np.ndarray, cells: pa.Array, styles: tuple[str, ...], locate: Locate
    ) -> None:
        missing = np.isnan(values)
        self._add_uniform(cells, missing, styles, locate)
        self.n_numbers += len(values) - int(np.count_nonzero(missing))
        self._watch(values, cells, locate)

    def _add_dates(self, cells: pa.Array, locate: Locate) -> None:
        self._add_uniform(cells, flags(cells.is_null()), DATE_ORDERS, locate)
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
            self.levels.add(as_text(cells), count)

    def _watch(self, values: np.ndarray, cells: pa.Array, locate: Locate) -> None:
        if not self.infinite and (infinite := np.isinf(values)).any():
            self.infinite = _first(infinite, cells, locate)
            self.whole.give_up()
        if self.whole.possible:
            self.whole.add(values)

    def _add_any(self, text: pa.Array, locate: Locate) -> None:
        """Try every style on each distinct cell."""
        words, indices = distinct(text)
        self.levels.add(words, len(text) - text.null_count)
        words = blanked(words, is_na(words))
        filled, counts = flags(words.is_valid()), np.bincount(indices)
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
        # Of the two values of 1,234 the whole one is watched, since only that could be an identifier.
        self._watch(
            np.where(
                np.abs(read[","]) > np.abs(read["."]),
                read[","],
                np.fmax(read["."], np.where(fit["."], np.nan, read[","])),
            )[indices],
            text,
            locate,
        )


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
