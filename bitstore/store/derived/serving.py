"""The derived columns of new rows, from a store, with the values that they would have if they were stored."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import pyarrow as pa

from bitstore.errors import LayerMismatchError, TableError
from bitstore.history import History, LateRows, Lookup, Rows, Summaries, summarise
from bitstore.messages import listing, option, quote
from bitstore.runtime import Plan, tell
from bitstore.schema import HISTORY, Column, Schema
from bitstore.store.derived.lookups import LookupTable, key_texts
from bitstore.store.derived.relations import (
    OwnRows,
    Relation,
    StoreShelf,
    own_column,
    related_rows,
    relations_of,
)
from bitstore.store.format.damage import DamageError
from bitstore.store.format.version import Version
from bitstore.tables import Block, Table, from_values

STALE_FACTOR = 3
"""A row may lie past the last event by so many times the gap and the longest pause that the store has had."""
HELD_BYTES = 2**26
"""For each relation, what an open store keeps of its lookup table or its state."""

_servers: WeakKeyDictionary[Version, dict[tuple[str, ...], "Server"]] = WeakKeyDictionary()


def server_for(version: Version, schema: Schema) -> "Server":
    """An open store keeps the servers of the models that it was used with, and so what they have read."""
    known = _servers.setdefault(version, {})
    key = tuple(f"{c.name} {c.derived and c.derived.definition}" for c in schema.columns)
    if key not in known:
        known[key] = Server(version, schema)
    return known[key]


class Server:
    """Gives the derived columns of a model's schema."""

    def __init__(self, version: Version, schema: Schema) -> None:
        stored = version.layer.schema
        _check_definitions(version, schema)
        needed, self.relations = set(schema.derived), list[Relation]()
        for relation in reversed(relations_of(version.record)):
            if used := [c.derived for c in relation.columns(stored) if c.derived and c.name in needed]:
                self.relations.insert(0, relation)
                needed.update(name for derived in used for name in derived.reads)
        self.needed = needed
        self.raw = [own_column(version.record, stored, name) for name in sorted(needed - set(stored.derived))]
        # A copy, so that this server does not keep its own key in `_servers` alive.
        self.version, self.stored = copy(version), stored
        self._lookups: dict[str, Lookup | LookupTable] = {}

    def raw_schema(self, schema: Schema) -> Schema:
        """What new rows must have: the model's own columns, and those that the derived ones read."""
        own = tuple(column for column in schema.columns if not column.derived)
        names = {column.name for column in own}
        # Only the values of the others count, so their levels need not be known.
        more = (c if c.is_numeric else Column(c.name, "text") for c in self.raw if c.name not in names)
        layout = schema.layout + tuple(c.name for c in self.raw if c.name not in schema.layout)
        styles = self.stored.styles | schema.styles
        return replace(schema, columns=(*own, *more), layout=layout, styles=styles)

    @cached_property
    def row_bytes(self) -> int:
        """A row's derived values, as they are computed and as they are put into a block."""
        columns = [column for relation in self.relations for column in relation.columns(self.stored)]
        return sum(32 + 2 * column.cell_bytes + 12 * column.size for column in columns)

    @cached_property
    def working_bytes(self) -> int:
        tables = (r.table for r in self.relations if r.table and not r.history)
        pages = sum(len(r.state.pages) for r in self.relations if r.state)
        return sum(min(HELD_BYTES, 1000 * sum(t.sizes)) for t in tables) + min(HELD_BYTES, 2**19 * pages)

    def blocks(self, table: Table, schema: Schema, max_rows: int, plan: Plan) -> Iterator[Block]:
        """The rows of a table of `raw_schema`, which was opened with its values, as blocks of `schema`."""
        with ExitStack() as stack:
            reading = _Reading(self, table, max_rows, plan, stack)
            for block in table.blocks(max_rows):
                yield _with_derived(block, table.schema, reading.derive(block), schema)
        for name, count in reading.unmatched.items():
            if count:
                tell(f"{count:,} of {table.n_rows:,} rows found no match in {quote(name)}.")

    def lookup_table(self, relation: Relation) -> LookupTable:
        if (found := self._lookups.get(relation.name)) is None and relation.table:
            columns = [column for column in relation.columns(self.stored) if column.name in self.needed]
            rows, keys = related_rows(self.version, relation), list(relation.table.keys.values())
            found = self._lookups[relation.name] = LookupTable(rows, keys, columns, HELD_BYTES)
        assert isinstance(found, LookupTable)
        return found

    def from_state(self, relation: Relation, history: History, rows: pa.Table) -> np.ndarray | None:
        """None if the state cannot tell: the rows are earlier than the store's last, or it is not there."""
        if (found := self._lookups.get(relation.name)) is None:
            if not (relation.state and relation.has_state_in(self.version.record)):
                return None
            shelf = StoreShelf(self.version)
            found = self._lookups[relation.name] = Lookup(history, relation.state, shelf, HELD_BYTES)
        assert isinstance(found, Lookup)
        with suppress(LateRows, DamageError):
            return found(rows)
        return None


Cells = dict[str, pa.Array | pa.ChunkedArray | np.ndarray]


class _Reading:
    """One pass over a table of new rows."""

    def __init__(self, server: Server, table: Table, max_rows: int, plan: Plan, stack: ExitStack) -> None:
        self.server, self.table, self.max_rows, self.plan, self.stack = server, table, max_rows, plan, stack
        self.unmatched: dict[str, int] = {}
        self._summaries: dict[str, Summaries] = {}

    def derive(self, block: Block, until: Relation | None = None) -> Cells:
        """The raw cells that the relations read, and the columns of the relations before `until`."""
        assert block.values is not None
        cells: Cells = {column.name: block.values[column.name] for column in self.server.raw}
        for relation in self.server.relations:
            if relation is until:
                break
            if history := relation.history:
                values = self._history(relation, history, block, cells)
                cells |= zip((column.name for column in history.columns), values.T, strict=True)
            elif relation.table:
                keys = key_texts(_table(cells, list(relation.table.keys), len(block)), relation.table.keys)
                found, missed = self.server.lookup_table(relation).find(keys)
                cells |= zip(found.column_names, found.columns, strict=True)
                self.unmatched[relation.name] = self.unmatched.get(relation.name, 0) + missed * (not until)
        return cells

    def _history(self, relation: Relation, history: History, block: Block, cells: Cells) -> np.ndarray:
        rows = _table(cells, history.row_columns, len(block))
        _check_fresh(relation, history, history.times(rows), block.start)
        if relation.name not in self._summaries:
            if (values := self.server.from_state(relation, history, rows)) is not None:
                return values
            version = self.server.version
            events = related_rows(version, relation) if relation.table else OwnRows.of(version).rows()
            all_rows = Rows(self.table.n_rows, partial(self._read, relation))
            self._summaries[relation.name] = self.stack.enter_context(
                summarise(history, all_rows, self.plan, events)
            )
        return self._summaries[relation.name].read(block.start, block.start + len(block))

    def _read(self, relation: Relation, names: list[str]) -> Iterator[pa.Table]:
        for block in self.table.blocks(self.max_rows):
            yield _table(self.derive(block, relation), names, len(block))


def _table(cells: Cells, names: list[str], n_rows: int) -> pa.Table:
    """What only columns that the model does not read would need is missing."""
    return pa.table(
        [cells[name] if name in cells else pa.nulls(n_rows, pa.float64()) for name in names], names
    )


def _with_derived(block: Block, raw: Schema, cells: Cells, schema: Schema) -> Block:
    """Summaries are numbers already. Looked-up values are read as the store's own are."""
    looked_up = [name for name, derived in schema.derived.items() if not derived.is_summary]
    sources = [(raw, block)]
    if looked_up:
        part = schema.select(looked_up)
        sources.append((part, from_values(_table(cells, looked_up, len(block)), part)))
    numbers = {n: b.numbers[:, at] for s, b in sources for n, at in s.number_index.items()}
    codes = {n: b.codes[:, at] for s, b in sources for n, at in s.code_index.items()}
    arrays = {n: array for _, b in sources for n, array in b.arrays.items()}
    all_numbers = np.array(
        [numbers[n] if n in numbers else cells[n] for n in schema.number_index], np.float64
    )
    all_codes = np.array([codes[name] for name in schema.code_index], np.int32)
    return replace(
        block,
        numbers=all_numbers.reshape(-1, len(block)).T + 0.0,
        codes=all_codes.reshape(-1, len(block)).T,
        arrays={column.name: arrays[column.name] for column in schema.columns if column.name in arrays},
    )


def _check_definitions(version: Version, schema: Schema) -> None:
    known = version.layer.schema.derived if version.record.columns else {}
    if absent := [name for name, derived in schema.derived.items() if known.get(name) != derived]:
        raise LayerMismatchError(
            f"{version.files} does not derive {listing(absent, 3)} as the model's own store did. Give that "
            "store, or train the model again on this one."
        )


def _check_fresh(relation: Relation, history: History, times: np.ndarray, start: int) -> None:
    if relation.last is None:
        return
    usual = history.gap + relation.wait
    # Where events come every second but an entity's weeks apart, a pause of a day changes little.
    shortest = min((each.half_life for each in history.columns if each.key and each.half_life), default=0)
    if not (is_stale := times > relation.last + max(STALE_FACTOR * usual, shortest)).any():
        return
    row = int(is_stale.argmax())
    is_own = relation.name == HISTORY
    last = pd.Timestamp(relation.last, unit="us") if history.dated else f"{relation.last:g}"
    raise TableError(
        f"Row {start + row + 1:,} is {history.duration(float(times[row]) - relation.last)} past the last "
        f"time of {'the store' if is_own else quote(relation.name)}, {last}, and in training the history was "
        f"at most {history.duration(usual)} old. Bring the store up to date with `append`"
        f"{'' if is_own else ' and ' + option('to', relation.name)}. To predict this far ahead, build it "
        f"with a longer {option('gap')} and train again."
    )
