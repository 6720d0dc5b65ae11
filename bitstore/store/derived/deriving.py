"""Bringing a draft's derived columns in line with its rows: for the new rows alone, wherever that will do."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from bitstore.history import History, LateRows, Rows, Summaries, summarise
from bitstore.messages import quote
from bitstore.runtime import Plan, locally, map_tasks, tell, track
from bitstore.schema import Column, Schema
from bitstore.store.derived.lookups import LookupTable, key_texts
from bitstore.store.derived.relations import (
    OwnRows,
    Relation,
    StoreShelf,
    keep_rows,
    needed_columns,
    related_rows,
    related_schema,
    relations_of,
    with_relations,
)
from bitstore.store.format.columns import encode_part
from bitstore.store.format.damage import DamageError
from bitstore.store.format.layout import PART_BYTES, ColumnParts
from bitstore.store.format.record import ColumnGroup, part_sizes
from bitstore.store.format.version import Version
from bitstore.store.format.writer import Draft
from bitstore.store.joining import cut_at

MOST_PART_ROWS = 2**16
_LATEST_TIMES = 2**16


def derived_group(columns: Collection[Column], n_rows: int) -> ColumnGroup:
    """The files for a relation's columns. One of them becomes a block of float64 when it is encoded."""
    row_bytes, height = sum(16 + 2 * c.cell_bytes + 8 * c.size for c in columns), MOST_PART_ROWS
    while height > 1 and height * row_bytes > PART_BYTES:
        height //= 2
    names = tuple(column.name for column in columns)
    return ColumnGroup(part_sizes(range(n_rows), height), height, names, derived=True)


def derive(draft: Draft, plan: Plan, changed: Collection[str] | None = None) -> None:
    """Write the derived columns and their states, and mark the bits of the rows whose values have changed.

    `changed` names the columns in which stored cells have changed. With None, any may have, or rows are gone.
    Rows and events that the draft's base lacks are new. This can be interrupted and run again.
    """
    before = {each.name: each for each in relations_of(draft.base.record)} if draft.base else {}
    relations, altered = relations_of(draft.record), set(changed or ())
    for place, relation in enumerate(relations):
        job = _Derivation(draft, relation, plan)
        old = None if changed is None or altered & job.reads else before.get(relation.name)
        relations[place], is_whole = job.run(old)
        altered.update(job.names if is_whole else ())
        # The pages of a continued state are in part the base's.
        pages, held = relations[place].pages, draft.base.record.files if draft.base else {}
        record = with_relations(replace(draft.record, files=draft.record.files | pages), relations)
        draft.change(record, (page for name, page in pages.items() if is_whole or name not in held))


def prune_related(draft: Draft, source: Version, rest: Mapping[str, tuple[Rows, Schema]]) -> None:
    """Write those of the source's related tables again that lose columns, or are left with `rest`."""
    for relation in relations_of(draft.record):
        if relation.table:
            whole = related_rows(source, replace(relation, history=None)), related_schema(source, relation)
            (rows, theirs), names = (
                rest.get(relation.name, whole),
                needed_columns(relation, draft.layer.schema),
            )
            if relation.name in rest or len(names) < len(theirs.stored):
                emptied = replace(relation, table=replace(relation.table, sizes=()))
                keep_rows(draft, emptied, rows.read(names), theirs)


class _Derivation:
    """The work for one relation."""

    def __init__(self, draft: Draft, relation: Relation, plan: Plan) -> None:
        self.draft, self.relation, self.own = draft, relation, OwnRows.of(draft)
        self.plan = plan.reserve(6 * PART_BYTES, "the derived columns")
        self.columns = relation.columns(draft.layer.schema)
        self.names = [column.name for column in self.columns]
        self.parts: ColumnParts = next(p for p in draft.record.column_parts if self.names[0] in p.columns)
        self.reads = {name for column in self.columns if column.derived for name in column.derived.sources}

    def run(self, old: Relation | None) -> tuple[Relation, bool]:
        """The relation with its new state, and whether the old rows were derived again."""
        if old and self.draft.base:
            first = self.draft.base.record.rows
            is_intact = self.draft.checksums[self.parts.name][self.parts.edges[:-1] < first].all()
            with suppress(LateRows, DamageError):
                if is_intact and (relation := self._continued(old, first)):
                    return relation, False
        if history := self.relation.history:
            return self._summarise(history, None, 0), True
        return self._join(0), True

    def _continued(self, old: Relation, first: int) -> Relation | None:
        if (history := self.relation.history) is None:
            return self._join(first) if old.table == self.relation.table else None
        if history != old.history or not (self.draft.base and old.has_state_in(self.draft.base.record)):
            return None
        is_same = first == self.draft.record.rows and old.table == self.relation.table
        return old if is_same else self._summarise(history, old, first)

    def _summarise(self, history: History, old: Relation | None, first: int) -> Relation:
        draft, relation, rows, events = self.draft, self.relation, self.own.rows(first), None
        if relation.table:
            events = related_rows(draft, relation, len(old.table.sizes) if old and old.table else 0)
        state, last = (old.state, old.last) if old else (None, None)
        with summarise(history, rows, self.plan, events, state, StoreShelf(draft)) as summaries:
            self._write(self._tables(summaries, first), first)
        if relation.table and rows.n_rows and self._are_new(first):
            self._tell_unmatched(summaries.unmatched, rows.n_rows, "no earlier event")
        last, wait = latest_time(history, rows if events is None else events, last)
        if relation.table and relation.last is None and last is not None:
            wait = max(wait, summaries.state.last - last)  # The rows may run on past the last event.
        elif relation.table or old:
            wait = max(wait, relation.wait)
        return replace(relation, state=summaries.state, last=last, wait=wait)

    def _tables(self, summaries: Summaries, first: int) -> Iterator[pa.Table]:
        edges = self.parts.edges[self.parts.edges >= first] - first
        for start, stop in zip(edges.tolist(), edges[1:].tolist(), strict=False):
            yield pa.table(list(summaries.read(start, stop).T), self.names)

    def _join(self, first: int) -> Relation:
        assert self.relation.table
        keys, rows, unmatched = self.relation.table.keys, self.own.rows(first), 0
        room = self.plan.spare // 2
        table = LookupTable(related_rows(self.draft, self.relation), [*keys.values()], self.columns, room)
        # A table that is not held is read once for each window of rows.
        window = MOST_PART_ROWS if table.is_held else max(MOST_PART_ROWS, room // (3 * table.row_bytes + 200))

        def joined() -> Iterator[pa.Table]:
            nonlocal unmatched
            for _, part in rows.batches(keys, window):
                values, missed = table.find(key_texts(part, keys))
                unmatched += missed
                yield values

        self._write(cut_at(joined(), self.parts.edges[self.parts.edges >= first]), first)
        if rows.n_rows and self._are_new(first):
            self._tell_unmatched(unmatched, rows.n_rows, "no match")
        return self.relation

    def _are_new(self, first: int) -> bool:
        """Whether the rows are new to this relation, or its table has grown."""
        base = self.draft.base
        tables = {each.name: each.table for each in relations_of(base.record)} if base else {}
        return first > 0 or (base is not None and tables.get(self.relation.name) != self.relation.table)

    def _tell_unmatched(self, count: int, n_rows: int, what: str) -> None:
        tell(f"{count:,} of {n_rows:,} rows found {what} in {quote(self.relation.name)}.")

    def _write(self, tables: Iterable[pa.Table], first: int) -> None:
        """Write the files from row `first` on, except those that are as they were."""
        draft, parts, height = self.draft, self.parts, self.draft.record.chunks["bits"][0]
        numbers = range(int(np.searchsorted(parts.edges, first)), parts.counts[0])
        plan = self.plan.reserve_tasks(2 * PART_BYTES, "the derived columns")
        with locally():
            files = map_tasks(encode_part, tables, workers=plan.workers, ahead=1)
        with closing(files), track("Storing derived columns", len(numbers)) as advance:
            for number, data in zip(numbers, files, strict=True):
                if (known := draft.checksums[parts.name][number]) != parts.checksum(data):
                    if known or draft.prefix:  # Otherwise the file is new or lost, and no value changes.
                        rows, columns = parts.rows(number), range(draft.checksums["bits"].shape[1])
                        chunks = range(rows.start // height, -(-rows.stop // height))
                        draft.replace("bits", ((row, column) for row in chunks for column in columns))
                    draft.written(parts.name, (number,), draft.chunks(parts.name).write((number,), data))
                advance()


def latest_time(history: History, events: Rows, earlier: float | None) -> tuple[float | None, float]:
    """The time of the last event, and the longest pause between two of the latest."""
    times = np.array([] if earlier is None else [earlier])
    for part in events.read([history.event_time]) if events.n_rows else ():
        found = history.times(part.rename_columns([history.time]))
        times = np.union1d(times, found[found >= (times[0] if len(times) == _LATEST_TIMES else -np.inf)])
        times = times[-_LATEST_TIMES:]
    return float(times[-1]) if len(times) else None, float(np.diff(times).max(initial=0))
