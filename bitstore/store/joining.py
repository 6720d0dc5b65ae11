"""Matching the rows of a table to those of a store: by their ids, or else by their order."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.errors import BitstoreError, TableError
from bitstore.io.scratch import Extent, Scratch
from bitstore.matrix import Rows
from bitstore.messages import listing, option, quote
from bitstore.runtime import Plan
from bitstore.store.format.layout import PART_BYTES
from bitstore.store.format.version import Version
from bitstore.store.ids import LOOKUP_BYTES, Ids, without_zero_decimals
from bitstore.tables import ReadOptions, Table, name_key
from bitstore.tables.cells.arrays import as_text
from bitstore.tables.options import ColumnRef
from bitstore.tables.readers import Hints, open_sources
from bitstore.tables.roles import Names
from bitstore.tables.source import SourceLayout

NO_ROW = -1

_SAMPLE_ROWS = 256
# A column of n random whole numbers holds 63 % of the ids from 1 to n.
_MOST_IDS = 0.8


class RawColumns:
    """The columns of a table as its files hold them, with no scan for their types."""

    def __init__(self, source: Any, hints: Hints, layouts: Sequence[SourceLayout] | None = None) -> None:
        self.source, self.hints, self.layouts = source, hints, layouts
        self.sources = open_sources(source, hints, layouts)
        self.named = all(each.named for each in self.sources)
        named = (name for each in self.sources for at, name in enumerate(each.names) if at not in each.blank)
        self.names = list(dict.fromkeys(named))
        """Those that any of the files has."""

    @classmethod
    def of(cls, source: Any, options: ReadOptions, table: Table) -> "RawColumns":
        """Those of a table that has been opened, in the layout that was found then."""
        layouts = [file.layout for file in table.recipe.source.files]
        return cls(source, Hints(options, like=table.schema, rules=table.schema.rules), layouts)

    def with_hidden_columns(self) -> "RawColumns":
        """With the index of a frame that was saved as Parquet."""
        hints = self.hints
        asking = _AllColumnsHints(hints.options, like=hints.like, plan=hints.plan, rules=hints.rules)
        return RawColumns(self.source, asking, self.layouts)

    @cached_property
    def _first(self) -> Names:
        return Names(self.sources[0].names)

    def has(self, name: ColumnRef) -> bool:
        return self._first.find(str(name)) is not None

    def resolve(self, columns: Collection[ColumnRef], keyword: str = "drop") -> list[str]:
        """The names of columns that a user gave by name or by position."""
        return [self._first.names[self._first.resolve(column, keyword)] for column in columns]

    def has_rows(self, n_rows: int) -> bool:
        """Whether there are at least so many."""
        sizes = (
            size
            for source in self.sources
            for size in (
                (batch.n_rows for batch in source.batches([])) if source.n_rows is None else [source.n_rows]
            )
        )
        return any(total >= n_rows for total in accumulate(sizes))

    def batches(self, names: Collection[str]) -> Iterator[dict[str, pa.Array]]:
        for source in self.sources:
            find = Names(source.names).find
            positions = {name: position for name in names if (position := find(name)) is not None}
            for batch in source.batches(sorted(positions.values())):
                absent = dict.fromkeys(names, pa.nulls(batch.n_rows, pa.string()))
                yield absent | {name: batch.cells(position) for name, position in positions.items()}

    def ids(self, name: str) -> Ids:
        return Ids(lambda: (as_text(batch[name]) for batch in self.batches([name])))


class _AllColumnsHints(Hints):
    def asks_for(self, name: str) -> bool:
        return True


def with_index_as_column(source: Any, id_name: Any) -> Any:
    """A frame may have the id as its index."""
    named = isinstance(source, pd.DataFrame | pd.Series) and source.index.name is not None
    if not named or name_key(source.index.name) != name_key(id_name):
        return source
    return source.reset_index(drop=source.index.name in getattr(source, "columns", ()))


@dataclass(frozen=True)
class Join:
    """The stored side of a join: the first `n_rows` rows of a store."""

    n_rows: int
    id_name: str | None
    ids: Ids | None
    plan: Plan

    @classmethod
    def of(cls, version: Version, plan: Plan) -> "Join":
        record = version.record
        return cls(record.rows, record.id, Ids.of_store(version) if record.id else None, plan)

    def by_id(self, theirs: Ids, n_rows: int, complete: bool) -> np.ndarray | None:
        """The table's row for each stored row, or NO_ROW. None if the table is in the store's order.

        Each of the table's `n_rows` ids must be a stored one, and stand only once. A `complete` join also
        needs a row of its own for every stored row.
        """
        assert self.ids
        spellings = [(self.ids, theirs), (self.ids.without_zero_decimals(), theirs.without_zero_decimals())]
        unused: list[np.ndarray] = []
        for ours, spelled in spellings:
            if n_rows == self.n_rows and ours.equals(spelled):
                return None
            rows = self._rows(ours, spelled, n_rows)
            uses = np.bincount(rows + 1, minlength=n_rows + 1)[1:]
            if complete and uses.max() > 1:
                raise self._repeated_in_store(theirs.at(int(uses.argmax())))
            if not uses.all():
                unused.append(np.flatnonzero(uses == 0))
            elif complete and rows.min() == NO_ROW:
                raise self._missing(int(rows.argmin()))
            else:
                return rows
            del rows, uses
        raise self._unmatched(theirs, min(unused, key=len))

    def matches(self, theirs: Ids) -> tuple[np.ndarray, np.ndarray]:
        """The stored rows that have one of these ids, each with the first place of its id among them.

        18.0 stands for 18, and the reverse, unless the store has that very spelling.
        """
        assert self.ids
        plan = self.plan.reserve(LOOKUP_BYTES, "matching the ids")
        rows, places = _pairs(self.ids, theirs, plan)
        if len(np.unique(places)) < sum(map(len, theirs.read())):
            more, others = _pairs(self.ids.without_zero_decimals(), theirs.without_zero_decimals(), plan)
            is_new = np.isin(others, places, invert=True, kind="table")
            rows, places = np.append(rows, more[is_new]), np.append(places, others[is_new])
        return rows, places

    def lookup(self, asked: Ids, among: Rows) -> np.ndarray:
        """Those of some ascending rows that have each of these ids, in their order."""
        texts = pa.chunked_array(asked.read(), pa.string()).combine_chunks()
        distinct = texts.dictionary_encode(null_encoding="encode")
        rows, places = self.matches(Ids(lambda: [distinct.dictionary]))
        is_chosen = (
            (among.start <= rows) & (rows < among.stop) if isinstance(among, range) else np.isin(rows, among)
        )
        rows, places = rows[is_chosen], places[is_chosen]
        counts, codes = np.bincount(places, minlength=len(distinct.dictionary)), distinct.indices.to_numpy()
        if len(unknown := np.flatnonzero(counts == 0)):
            shown = listing(distinct.dictionary.take(unknown[:100]).to_pylist())
            raise BitstoreError(f"No row has the {quote(self.id_name)} {shown}. Check the spelling.")
        sizes = counts[codes]
        picks = np.repeat(counts.cumsum()[codes] - sizes.cumsum(), sizes) + np.arange(sizes.sum())
        return rows[np.lexsort((rows, places))][picks]

    def stored_rows(self, theirs: Ids, n_rows: int, with_new: bool) -> np.ndarray:
        """The one stored row for each of a table's ids. With `with_new`, an unknown id gets NO_ROW."""
        assert self.ids
        if n_rows == self.n_rows and self.ids.equals(theirs):
            return np.arange(n_rows)
        join = replace(self, plan=self.plan.reserve(64 * n_rows, "matching the ids", "split the table"))
        stored, places = join.matches(theirs)
        if (uses := np.bincount(places, minlength=n_rows)).max() > 1:
            raise self._repeated_in_store(theirs.at(int(uses.argmax())))
        rows = np.full(n_rows, NO_ROW)
        rows[places] = stored
        _, firsts = np.unique(stored, return_index=True)
        if len(wrong := np.sort(np.delete(places, firsts))):
            raise self._unmatched(theirs, wrong)
        if len(wrong := np.flatnonzero(uses == 0)):
            if (repeat := theirs.first_repeat(join.plan)) is not None:
                raise self._repeated_in_table(theirs.at(repeat), repeat)
            if not with_new:
                raise self._unmatched(theirs, wrong, f" To append them, use {option('insert', True)}.")
            if (is_blank := pa.chunked_array(texts.is_null() for texts in theirs.read())).to_numpy().any():
                raise self._unmatched(theirs, np.flatnonzero(is_blank))
        return rows

    def rows_of(self, table: Table) -> np.ndarray | None:
        """As `by_id`, for a complete join with a scanned table. One that has no id is taken as it comes."""
        if table.id_name is None:
            return None
        join = replace(self, plan=self.plan.reserve(table.working_bytes, "reading this table"))
        return join.by_id(Ids.of_table(table), table.n_rows, complete=True)

    def _rows(self, ours: Ids, theirs: Ids, n_rows: int) -> np.ndarray:
        size = LOOKUP_BYTES + 16 * (self.n_rows + n_rows)
        plan = self.plan.reserve(size, "matching the ids", "give the rows in the store's order")
        rows = np.full(self.n_rows, NO_ROW)
        for stored, found in ours.find(theirs, plan):
            new = rows[stored] == NO_ROW
            rows[stored[new]] = found[new]
        return rows

    def _missing(self, row: int) -> TableError:
        name, text = quote(self.id_name), self.ids and self.ids.at(row)
        if text is None:
            return TableError(
                f"Row {row + 1:,} of the store has no {name}. Give the rows in the store's order."
            )
        return TableError(
            f"The {name} {quote(text)} is missing from the table. Give a row for each stored row, with empty "
            "cells where there is no value."
        )

    def _repeated_in_store(self, text: str | None) -> TableError:
        return TableError(
            f"The {quote(self.id_name)} {quote(text)} is repeated in the store, so rows cannot be matched by "
            "it. Give one row for each stored row, in the store's order."
        )

    def _repeated_in_table(self, text: str | None, row: int) -> TableError:
        return TableError(
            f"The {quote(self.id_name)} {quote(text)} is repeated in the table, in row {row + 1:,}. No id "
            "may stand twice, unless the rows are in the store's order."
        )

    def _unmatched(self, theirs: Ids, rows: np.ndarray, way_out: str = "") -> TableError:
        """Why no stored row took the first of these rows of the table."""
        assert self.ids
        name, row = quote(self.id_name), int(rows[0])
        if (text := theirs.at(row)) is None:
            return TableError(
                f"Row {row + 1:,} of the table has no {name}. Fill it in, or give the rows in the store's "
                "order."
            )
        one = Ids(lambda: [pa.array([text])]).without_zero_decimals()
        if next(self.ids.without_zero_decimals().find(one, self.plan), None):
            return self._repeated_in_table(text, row)
        return TableError(
            f"The store has no row whose {name} is {quote(text)}, as in row {row + 1:,} of the table. "
            f"Correct or remove it, and any others: {len(rows):,} row(s) do not match.{way_out}"
        )

    def check_order(
        self, cells: RawColumns, n_rows: int, ignored: Collection[str], has_id_option: bool
    ) -> None:
        """Refuse to match by position a table of another length, or one that is in another order.

        The `ignored` columns are not searched for the store's ids.
        """
        if n_rows != self.n_rows:
            by_id = "" if self.id_name is None else f", or give it the store's id, {quote(self.id_name)}"
            raise TableError(
                f"The table has {n_rows:,} rows, and the store {self.n_rows:,}. Give one row for each stored "
                f"row, in the same order and under a header{by_id}."
            )
        if isinstance(cells.source, pd.DataFrame | pd.Series):
            self._check_index(cells.source.index)
        if self.ids and (name := self._shuffled_ids(cells.with_hidden_columns(), ignored)):
            way_out = f"Rename it to {quote(self.id_name)} to join by it. If it is no id, add that column."
            if has_id_option:
                way_out = (
                    f"Join by it with {option('id', name)}, or by row order with {option('drop', name)}."
                )
            raise TableError(f"The column {quote(name)} holds the store's ids in another order. {way_out}")

    def _check_index(self, index: pd.Index) -> None:
        positions = pd.RangeIndex(self.n_rows)
        if index.equals(positions):
            return
        if index.dtype.kind == "i" and index.sort_values().equals(positions):
            raise TableError(
                "The frame's index is a shuffle of the store's row numbers. Join by it with "
                "frame.sort_index(), or by position with frame.reset_index(drop=True)."
            )
        levels = index.to_frame(index=False, name=list(range(index.nlevels)) if index.nlevels > 1 else "id")
        if self.ids and self._shuffled_ids(RawColumns(levels, Hints(every_row=True)), ()):
            raise TableError(
                "The frame's index holds the store's ids in another order. Join by it with "
                f"frame.rename_axis({self.id_name!r}), or by position with frame.reset_index(drop=True)."
            )

    def _shuffled_ids(self, cells: RawColumns, ignored: Collection[str]) -> str | None:
        """A column that holds most of the store's ids, and not in the store's order."""
        assert self.ids
        ours = self.ids.without_zero_decimals()
        first = next(cells.batches([name for name in cells.sources[0].names if name not in ignored]))
        heads = {
            name: _distinct(column[:_SAMPLE_ROWS])
            for name, column in first.items()
            if not pa.types.is_nested(column.type)
        }
        if not heads:
            return None
        sample, known = self._survey(ours, pa.chunked_array(list(heads.values())))
        # Most columns show in their first rows that they hold something else. The others are read whole.
        unseen = {
            name: sample
            for name, head in heads.items()
            if pc.is_in(head, known).true_count > len(head) / 2 and len(sample)
        }
        for batch in cells.batches(list(unseen)) if unseen else ():
            for name, left in unseen.items():
                unseen[name] = left.filter(pc.invert(pc.is_in(left, _distinct(batch[name]))))
        for name, left in unseen.items():
            theirs = cells.ids(name).head(self.n_rows).without_zero_decimals()
            if len(left) <= (1 - _MOST_IDS) * len(sample) and not ours.equals(theirs):
                return name
        return None

    def _survey(self, ours: Ids, texts: pa.ChunkedArray) -> tuple[pa.Array, pa.Array]:
        """Distinct ids from all over the store, and those of the `texts` that are stored ids."""
        step, start, sample = max(1, self.n_rows // _SAMPLE_ROWS), 0, []
        known = np.zeros(len(texts), bool)

        def sampling() -> Iterator[pa.Array]:
            nonlocal start
            for ids in ours.read():
                sample.append(ids.take(np.arange(-start % step, len(ids), step)))
                start += len(ids)
                yield ids

        for _, found in Ids(sampling).find(Ids(lambda: [texts.combine_chunks()]), self.plan):
            known[found] = True
        return pa.chunked_array(sample).drop_null().unique(), texts.filter(known).combine_chunks()


def _pairs(ours: Ids, theirs: Ids, plan: Plan) -> tuple[np.ndarray, np.ndarray]:
    runs = [(np.empty(0, np.int64),) * 2, *ours.find(theirs, plan)]
    rows, places = map(np.concatenate, zip(*runs, strict=True))
    return rows, places


def _distinct(cells: pa.Array) -> pa.Array:
    return without_zero_decimals(as_text(cells.unique()).drop_null())


def in_store_order(
    table: Table, rows: np.ndarray | None, edges: np.ndarray, plan: Plan
) -> Iterator[pa.Table]:
    """The table's values for the stored rows between each two `edges`. `rows` come from a complete join.

    This is an external sort: rows go to a temporary file by the run of the store that they belong to.
    """
    batches = (block.values for block in table.batches())
    yield from cut_at(batches if rows is None else _sorted(batches, rows, edges, plan), edges)


def _sorted(
    batches: Iterator[pa.Table], rows: np.ndarray, edges: np.ndarray, plan: Plan
) -> Iterator[pa.Table]:
    # The rows between two edges are those of a Parquet file, so their bytes are bounded.
    runs = np.append(edges[: -1 : max(1, min(plan.spare, 2**30) // (4 * PART_BYTES))], edges[-1])
    run_of = np.empty(len(rows), np.int32)
    run_of[rows] = np.repeat(np.arange(len(runs) - 1, dtype=np.int32), np.diff(runs))
    extents: list[list[Extent]] = [[] for _ in runs[1:]]
    with Scratch() as scratch:
        start = 0
        for values in batches:
            own = run_of[start : start + len(values)]
            for run in np.unique(own):
                with pa.ipc.new_stream(sink := pa.BufferOutputStream(), values.schema) as stream:
                    stream.write_table(values.filter(own == run))
                extents[run].append(scratch.append(sink.getvalue()))
            start += len(values)
        for run, pieces in enumerate(extents):
            values = pa.concat_tables(pa.ipc.open_stream(scratch.get(piece)).read_all() for piece in pieces)
            # They were written in the table's order, so a row's place is the rank of its number.
            wanted = rows[runs[run] : runs[run + 1]]
            ranks = np.empty(len(wanted), np.int64)
            ranks[np.argsort(wanted)] = np.arange(len(wanted))
            yield values.take(ranks)


def cut_at(tables: Iterator[pa.Table], edges: np.ndarray) -> Iterator[pa.Table]:
    held: list[pa.Table] = []
    for n_rows in np.diff(edges).tolist():
        while sum(map(len, held)) < n_rows:
            held.append(next(tables))
        values = pa.concat_tables(held)
        yield values[:n_rows]
        held = [values[n_rows:]] if len(values) > n_rows else []
