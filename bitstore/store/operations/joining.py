"""Bringing the rows of a table into the order of a store, by their ids, inside the budget."""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.errors import TableError
from bitstore.io.scratch import scratch_folder
from bitstore.messages import quote
from bitstore.runtime import Memory, Plan, track
from bitstore.store.format.layout import Index
from bitstore.tables import ReadOptions, Table, has_column, name_key, open_table
from bitstore.tables.options import ColumnRef

ReadChunk = Callable[[Index], np.ndarray]
"""Gives a chunk of the store's ids."""

BLOCK_BYTES = 2**22
# Beside its text, an id of both tables takes this much in Arrow's arrays and hash table.
ID_BYTES = 130


def with_index_as_column(source: Any, id_name: Any) -> Any:
    """A frame may have the id as its index."""
    named = isinstance(source, pd.DataFrame | pd.Series) and source.index.name is not None
    return source.reset_index() if named and name_key(source.index.name) == name_key(id_name) else source


def joining_column(source: Any, id_name: str | None, options: ReadOptions) -> ColumnRef | None:
    """The table's column that holds the store's ids, if it has one."""
    if id_name is None and options.id is not None:
        raise TableError(
            "The store has no id to join by. Leave --id out, and give the rows in the store's order."
        )
    if id_name is None or options.id is not None:
        return options.id
    return id_name if has_column(source, id_name, replace(options, id=id_name)) else None


def check_no_other_order(
    source: Any, table: Table, options: ReadOptions, n_rows: int, ids: ReadChunk | None
) -> None:
    """Refuse to join by row order a table that shows signs of being in another one."""
    index = source.index if isinstance(source, pd.DataFrame | pd.Series) else pd.RangeIndex(0)
    if (
        index.dtype.kind == "i"
        and not index.is_monotonic_increasing
        and index.sort_values().equals(pd.RangeIndex(n_rows))
    ):
        raise TableError(
            "The frame's index is a shuffle of the store's row numbers. Join by it with frame.sort_index(), "
            "or by position with frame.reset_index(drop=True)."
        )
    for name, kind, remark in table.describe() if ids else ():
        if ids and kind == "left out" and remark != "as asked":
            join = _Join(
                open_table(source, options=replace(options, id=name), rules=table.schema.rules, quiet=True),
                n_rows,
                ids,
            )
            if not join.same_order() and join.starts_with_our_ids():
                raise TableError(
                    f"The column {quote(name)} holds the store's ids in another order. Join by it with --id "
                    f"{quote(name)}, or by row order with --drop {quote(name)}."
                )


def in_store_order(table: Table, n_rows: int, ids: ReadChunk | None, memory: Memory) -> Iterator[pa.Table]:
    """The values for the store's first `n_rows` rows. Bad ids are refused before this returns."""
    plan = Plan.of(memory).reserve(table.working_bytes + 6 * BLOCK_BYTES, "reading this table")
    if ids is None or table.id_name is None:
        if table.n_rows != n_rows:
            by_id = "" if ids is None else ", or give it the store's id column"
            raise TableError(
                f"The table has {table.n_rows:,} rows, and the store {n_rows:,}. Give one row for each "
                f"stored row, in the same order{by_id}."
            )
        return _values(table, _block_rows(table))
    join = _Join(table, n_rows, ids)
    if join.same_order():
        return _values(table, _block_rows(table))
    plan = plan.reserve(
        12 * max(n_rows, table.n_rows), "matching the ids", "give the rows in the store's order"
    )
    return _reordered(table, join.destinations(plan), plan)


def _block_rows(table: Table) -> int:
    return max(1, BLOCK_BYTES // table.row_bytes)


def _values(table: Table, block_rows: int) -> Iterator[pa.Table]:
    return (block.values for block in table.blocks(block_rows))


class _Join:
    def __init__(self, table: Table, n_rows: int, ids: ReadChunk) -> None:
        self.table, self.n_rows, self.ids = table, n_rows, ids
        self.name = quote(table.id_name)

    def _ours(self) -> Iterator[np.ndarray]:
        number, left = 0, self.n_rows
        while left:
            yield (ids := self.ids((number,))[:left])
            number, left = number + 1, left - len(ids)

    def _theirs(self) -> Iterator[np.ndarray]:
        for block in self.table.blocks(_block_rows(self.table)):
            assert block.ids is not None
            yield block.ids

    def same_order(self) -> bool:
        if self.table.n_rows != self.n_rows:
            return False
        stored, held = self._ours(), np.empty(0, object)
        for theirs in self._theirs():
            while len(held) < len(theirs):
                held = np.concatenate([held, next(stored)])
            if (held[: len(theirs)] != theirs).any():
                return False
            held = held[len(theirs) :]
        return True

    def starts_with_our_ids(self) -> bool:
        unknown = set(next(self._theirs())[:100])
        for ours in self._ours():
            unknown.difference_update(ours)
        return not unknown

    def destinations(self, plan: Plan) -> np.ndarray:
        """The store's row for each row of the table. Ids that do not fit in memory are matched in shares."""
        id_bytes = ID_BYTES + 6 * np.mean([len(text) for text in next(self._ours())])
        n_shares = math.ceil(
            max(self.n_rows, self.table.n_rows) * id_bytes / max(plan.spare, 4 * BLOCK_BYTES)
        )
        destinations = np.empty(self.table.n_rows, np.int64)
        with track("Matching ids", n_shares) as advance:
            for share in range(n_shares):
                ours, our_rows = _share(self._ours(), share, n_shares)
                theirs, their_rows = _share(self._theirs(), share, n_shares)
                destinations[their_rows] = our_rows[self._positions(theirs, their_rows, ours)]
                advance()
        return destinations

    def _positions(self, theirs: pa.Array, their_rows: np.ndarray, ours: pa.Array) -> np.ndarray:
        """Where each of their ids stands among ours, if the two match one to one."""
        if (blank := pc.index(theirs, "").as_py()) >= 0:
            raise TableError(f"Row {their_rows[blank] + 1:,} of the table has no {self.name}. Fill it in.")
        found = pc.index_in(theirs, ours)
        if found.null_count:
            row = int(np.argmax(found.is_null()))
            raise TableError(
                f"The store has no row whose {self.name} is {quote(theirs[row].as_py())}, as in row "
                f"{their_rows[row] + 1:,} of the new table. Correct or remove it, and any others: at least "
                f"{found.null_count:,} row(s) do not match."
            )
        counts = np.bincount(found.to_numpy(), minlength=len(ours))
        if (counts == 1).all():
            return found.to_numpy()
        first = pc.index_in(ours, ours).to_numpy()
        if len(repeated := np.flatnonzero(first != np.arange(len(ours)))):
            raise TableError(
                f"The {self.name} {quote(ours[repeated[0]].as_py())} is repeated in the store, so rows "
                "cannot be matched by it. Give one row for each stored row, in the store's order."
            )
        if counts.max() > 1:
            twice = quote(ours[counts.argmax()].as_py())
            raise TableError(f"The {self.name} {twice} is repeated in the table. Give each stored row once.")
        raise TableError(
            f"The {self.name} {quote(ours[counts.argmin()].as_py())} is missing from the table. Give a row "
            "for each stored row, with empty cells where there is no value."
        )


def _share(runs: Iterable[np.ndarray], share: int, n_shares: int) -> tuple[pa.Array, np.ndarray]:
    """The ids whose hash falls into one share, and their rows."""
    texts, rows, start = [], [], 0
    for ids in runs:
        hashes = pd.util.hash_array(ids, categorize=False) if n_shares > 1 else np.zeros(len(ids), np.uint64)
        chosen = np.flatnonzero(hashes % n_shares == share)
        texts.append(pa.array(ids[chosen], pa.large_string()))
        rows.append(chosen + start)
        start += len(ids)
    return pa.concat_arrays(texts), np.concatenate(rows)


def _reordered(table: Table, destinations: np.ndarray, plan: Plan) -> Iterator[pa.Table]:
    """An external sort: rows go to a temporary file by the run of the store that they belong to."""
    run_rows = max(_block_rows(table), min(plan.spare // 4, 2**28) // table.row_bytes)
    places: list[list[tuple[int, int]]] = [[] for _ in range(0, len(destinations), run_rows)]
    with tempfile.TemporaryFile(dir=scratch_folder()) as file:
        start = 0
        for values in _values(table, _block_rows(table)):
            runs = destinations[start : start + len(values)] // run_rows
            for run in np.unique(runs):
                offset = file.tell()
                with pa.ipc.new_stream(file, values.schema) as stream:
                    stream.write_table(values.filter(runs == run))
                places[run].append((offset, file.tell() - offset))
            start += len(values)
        for run, pieces in enumerate(places):
            tables = []
            for offset, size in pieces:
                file.seek(offset)
                tables.append(pa.ipc.open_stream(file.read(size)).read_all())
            held = (run * run_rows <= destinations) & (destinations < (run + 1) * run_rows)
            yield pa.concat_tables(tables).take(np.argsort(destinations[held]))
