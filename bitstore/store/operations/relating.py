"""Giving a store its history, a lookup table or a table of events, and more rows for such a table."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

from bitstore.errors import StoreError, TableError
from bitstore.history import History, Rows, infer_events, infer_history
from bitstore.history.description import SECOND
from bitstore.history.inference import empty_history
from bitstore.messages import listing, option, quote
from bitstore.runtime import Plan, tell
from bitstore.schema import HISTORY, LOOKUP, Column, Derivation, Schema
from bitstore.store.derived.deriving import derived_group
from bitstore.store.derived.lookups import check_key_types, check_unique
from bitstore.store.derived.relations import (
    OwnRows,
    RelatedTable,
    Relation,
    history_columns,
    keep_rows,
    own_column,
    related_rows,
    related_schema,
    relations_of,
    typed_rows,
    with_relations,
)
from bitstore.store.format.layout import PART_BYTES
from bitstore.store.format.record import Record, json_checksum
from bitstore.store.format.version import Version, with_layer
from bitstore.store.format.writer import Draft
from bitstore.store.operations.chunk_shapes import part_rows
from bitstore.store.operations.inputs import Inputs
from bitstore.store.operations.job import Change
from bitstore.store.operations.table_job import InPlaceJob
from bitstore.tables import ReadOptions, Table, has_column, name_key, open_table, with_earlier_rows
from bitstore.tables.roles import Names

Key = str | Sequence[str]
"""A column, or several as a list or with commas between them."""
Entities = str | Sequence[Key] | None

_PACKED = (".gz", ".bz2", ".xz", ".zst", ".zip")


@dataclass(frozen=True)
class Timeline:
    """What a user asks of a store's own history."""

    time: str
    entities: tuple[Key, ...]
    gap: Any

    @classmethod
    def of(cls, time: str | None, entity: Entities, gap: Any) -> "Timeline | None":
        entities = (entity,) if isinstance(entity, str) else tuple(entity or ())
        if time is None and (entities or gap is not None):
            raise TableError(
                f"{option('entity' if entities else 'gap')} needs the column that orders the rows. Name it "
                f"with {option('time')}."
            )
        return None if time is None else cls(str(time), entities, gap)

    @property
    def digest(self) -> str:
        return json_checksum([self.time, self.entities, str(self.gap or 0)])

    def columns(self, schema: Schema) -> tuple[str, list[list[str]]]:
        """The time and the entities, as the schema's table spells them."""
        [time] = _columns(schema, [self.time], "time")
        return time, [_columns(schema, entity, "entity") for entity in self.entities]


def _names(schema: Schema) -> Names:
    return Names(list(dict.fromkeys([*schema.layout, *(column.name for column in schema.stored)])))


def _parts(key: Key, names: Names) -> list[str]:
    if not isinstance(key, str):
        return list(map(str, key))
    return [key] if names.find(key) is not None else [part.strip() for part in key.split(",")]


def _columns(schema: Schema, key: Key, keyword: str) -> list[str]:
    names = _names(schema)
    return list(dict.fromkeys(names.names[names.resolve(part, keyword)] for part in _parts(key, names)))


def _sides(on: Key, schema: Schema) -> tuple[list[str], list[str]]:
    """A key's columns in the store, and as they were given for the related table."""
    names = _names(schema)
    pairs = [part.split("=", 1) if names.find(part) is None else [part] for part in _parts(on, names)]
    return _columns(schema, [pair[0] for pair in pairs], "on"), [pair[-1] for pair in pairs]


def check_timeline(table: Table, timeline: Timeline) -> None:
    """What a build can refuse before it writes anything."""
    time, entities = timeline.columns(table.schema)
    _check_usable(table, table.schema, [time], "time")
    _check_usable(table, table.schema, (name for entity in entities for name in entity), "entity")
    clock = next((column for column in table.schema.stored if column.name == time), Column(time, "text"))
    empty_history(clock, clock, timeline.gap)


def _check_usable(rows: Record | Table, schema: Schema, names: Iterable[str], keyword: str) -> None:
    """Refuse a time or a key whose values the store lacks, or that a new row would not have."""
    if schema.row_cells is not None:
        raise TableError("A sparse table has no history or related tables. Give it as a frame or a CSV file.")
    for name in names:
        derived = schema.derived.get(name)
        if (rows.target and name == rows.target.name) or (derived and derived.is_summary):
            raise TableError(
                f"{option(keyword, name)} names {'a column of history' if derived else 'the target'}, which "
                "new rows do not have. Choose another column."
            )
        if name != schema.id and all(column.name != name for column in schema.stored):
            raise TableError(
                f"{option(keyword)} names {quote(name)}, which is left out of the store. Keep its values "
                f"with {option('carry', name)}."
            )


def with_history(owner: Version | Draft, timeline: Timeline) -> tuple[Record, Schema]:
    """The record and the schema of a store that gains its own history. No value is computed yet."""
    record, schema = owner.record, owner.layer.schema
    time, entities = timeline.columns(schema)
    keys = [name for entity in entities for name in entity]
    _check_usable(record, schema, [time], "time")
    _check_usable(record, schema, keys, "entity")
    target = record.target.name if record.target else None
    names = [*(column.name for column in schema.stored if not column.derived), time, target or time]
    # A carried column may become the target. Its words are stored as text, and here they are classes.
    carried = {column.name for column in schema.carried}
    own = (own_column(record, schema, name) for name in dict.fromkeys(names))
    columns = [replace(c, kind="category") if c.name in carried and c.kind == "text" else c for c in own]
    history = infer_history(OwnRows.of(owner).rows(), columns, time, entities, timeline.gap, target)
    history = history.without(
        [each.name for each in history.columns if each.present and each.source in carried]
    )
    if not history.columns:
        raise TableError(
            f"The rows have no target whose past could be summarised. Name an {option('entity')}, or a "
            f"{option('target')}."
        )
    relation = Relation(HISTORY, history, asked=timeline.digest)
    return _with_relation(record, _with_time(schema, history), relation, history_columns(history))


def _with_time(schema: Schema, history: History) -> Schema:
    if schema.time not in (None, history.time):
        raise TableError(
            f"The store has a time already, and can have only one. Use {option('time', schema.time)}."
        )
    if schema.time and history.table:
        return schema
    return replace(schema, time=history.time, gap=history.gap / (SECOND if history.dated else 1))


def _with_relation(
    record: Record,
    schema: Schema,
    relation: Relation,
    columns: Sequence[Column],
    carried: Sequence[Column] = (),
) -> tuple[Record, Schema]:
    taken = set(map(name_key, _names(schema).names))
    if clashes := [column.name for column in (*columns, *carried) if name_key(column.name) in taken]:
        raise TableError(
            f"The store has {listing(clashes, 3)} already, and would derive a column of that name. Leave the "
            f"stored one out{', or give the table another ' + option('name') if relation.table else ''}."
        )
    group = derived_group([*columns, *carried], record.rows)
    record = replace(record, columns=(*(record.columns or ()), group))
    schema = replace(schema, columns=(*schema.columns, *columns), carried=(*schema.carried, *carried))
    return with_relations(record, [*relations_of(record), relation]), schema


class _AddsDerived(InPlaceJob):
    command = "add"

    def __init__(self, base: Version, inputs: Inputs, plan: Plan) -> None:
        super().__init__(base, inputs, plan)
        if not self.old.columns:
            raise StoreError(
                f"Derived columns come from the store's own, which {base.files} does not hold. First give it "
                "every file that was built and appended: `bitstore add STORE FILE...`."
            )
        if self.old_layer.kind == "dense":
            raise StoreError(
                "Every node of a dense store reads every column, so none can be added to its bits. Build the "
                "store again, of the default kind."
            )
        self.relations = {relation.name: relation for relation in relations_of(self.old)}

    def changed(self, record: Record, schema: Schema) -> Change:
        layer = replace(self.old_layer, schema=schema)
        return Change(with_layer(record, layer), layer)

    def write_derived(self, draft: Draft) -> None:
        super().write_derived(draft)
        self.add_nodes(draft)


class AddHistory(_AddsDerived):
    def __init__(self, base: Version, plan: Plan, timeline: Timeline) -> None:
        super().__init__(base, Inputs([]), plan)
        self.timeline = timeline
        self.is_done = HISTORY in self.relations and self.relations[HISTORY].asked == timeline.digest

    def identity(self) -> Any:
        return self.timeline.digest

    def prepare(self) -> Change:
        if HISTORY in self.relations:
            raise StoreError(
                f"The store has a history already. To derive another, first `drop` {quote(HISTORY)}."
            )
        return self.changed(*with_history(self.base, self.timeline))


class AddRelated(_AddsDerived):
    def __init__(
        self,
        base: Version,
        inputs: Inputs,
        plan: Plan,
        options: ReadOptions,
        on: Key,
        time: str | None,
        gap: Any,
        name: str | None,
    ) -> None:
        super().__init__(base, inputs, plan)
        if time is None and gap is not None:
            raise TableError(f"{option('gap')} is for a table of events. Name its {option('time')}.")
        self.options, self.on, self.time, self.gap = options, on, time, gap
        self.asked = json_checksum([on, time, str(gap), name])
        self.name = name or _default_name(inputs, "lookup" if time is None else "events", self.relations)
        self.is_done = any(
            each.table and each.asked == self.asked and set(inputs.fingerprints) <= set(each.table.sources)
            for each in self.relations.values()
        )

    def identity(self) -> None:
        """The table is kept in files whose names do not tell how far a run came."""

    def prepare(self) -> Change:
        old, schema, name = self.old, self.old_layer.schema, self.name
        if name_key(name) in map(name_key, [HISTORY, *self.relations]):
            raise StoreError(
                f"The store has a {quote(name)} already. Give this table another {option('name')}, or add "
                f"its rows to that one with `append` and {option('to', name)}."
            )
        ours, theirs = _sides(self.on, schema)
        _check_usable(old, schema, ours, "on")
        self.table = table = self._open(theirs)
        keys = dict(zip(ours, _columns(table.schema, theirs, "on"), strict=False))
        relation = Relation(name, None, RelatedTable(keys, (), ()), asked=self.asked)
        _check_keys(self.base, relation, table)
        if self.time is not None:
            history = self._history(table, keys)
            relation, schema = replace(relation, history=history), _with_time(schema, history)
            return self.changed(*_with_relation(old, schema, relation, history_columns(history)))
        check_unique(_rows_of(table), list(keys.values()), name, self.plan)
        return self.changed(*_with_lookup(old, schema, relation, table.schema))

    def _open(self, keys: list[str]) -> Table:
        """The keys and the time are carried, so they are kept whatever they look like."""
        roles = dict.fromkeys(keys, "on") | ({} if self.time is None else {self.time: "time"})
        options = replace(self.options, carry=(*self.options.carry, *roles))
        rules = self.old_layer.schema.rules
        try:
            table = open_table(self.inputs.table, options=options, memory=self.plan, rules=rules, values=True)
        except TableError as error:
            message = str(error)
            for name, keyword in roles.items():
                message = message.replace(option("carry", name), option(keyword, name))
            raise TableError(message) from None
        _check_usable(table, table.schema, (), "on")
        return table

    def _history(self, table: Table, keys: dict[str, str]) -> History:
        old, schema, gap = self.old, self.old_layer.schema, self.gap
        [event_time] = _columns(table.schema, [str(self.time)], "time")
        if schema.time is None and _names(schema).find(event_time) is None:
            raise TableError(
                "The store has no time, as of which the events could be summarised. First give it one, with "
                f"`add` and {option('time')} but no table."
            )
        [time] = _columns(schema, [schema.time or event_time], "time")
        _check_usable(old, schema, [time], "time")
        clock = own_column(old, schema, time)
        if gap is None:
            gap = timedelta(seconds=schema.gap) if clock.kind == "date" else schema.gap
        columns = [*table.schema.columns, table.schema.column(event_time)]
        return infer_events(self.name, _rows_of(table, keys), columns, list(keys), event_time, clock, gap)

    def write_values(self, draft: Draft) -> None:
        _keep_table(
            draft, relations_of(draft.record)[-1], self.table, self.table.schema, self.inputs, self.plan
        )


def _with_lookup(record: Record, schema: Schema, relation: Relation, theirs: Schema) -> tuple[Record, Schema]:
    """A looked-up column keeps its name, unless the store has that."""
    assert relation.table
    keys, taken = relation.table.keys, set(map(name_key, [*_names(schema).names, *_own_names(record)]))

    def looked_up(columns: Iterable[Column]) -> list[Column]:
        return [
            replace(
                column,
                name=f"{relation.name}.{column.name}" if name_key(column.name) in taken else column.name,
                derived=Derivation(LOOKUP, column.name, relation.name, tuple(keys), json_checksum(keys)),
            )
            for column in columns
            if column.name not in keys.values()
        ]

    columns, carried = looked_up(theirs.columns), looked_up(theirs.carried)
    if not columns and not carried:
        raise TableError(f"{quote(relation.name)} has no column to look up, beside its key.")
    record, schema = _with_relation(record, schema, relation, columns, carried)
    return record, _as_in_lookup(schema, relation, theirs)


def _own_names(record: Record) -> list[str]:
    return [name for name in (record.id, record.target and record.target.name) if name]


def _as_in_lookup(schema: Schema, relation: Relation, theirs: Schema) -> Schema:
    """With the levels and types that the lookup table's columns have now."""
    sources = {c.name: str(c.derived.column) for c in relation.columns(schema) if c.derived}
    now = {
        name: replace(theirs.column(source), name=name, derived=schema.derived[name])
        for name, source in sources.items()
    }
    dtypes = {name: theirs.dtypes[source] for name, source in sources.items() if source in theirs.dtypes}
    return replace(schema.updated(now.values()), dtypes=schema.dtypes | dtypes)


class AppendRelated(InPlaceJob):
    command = "append"

    def __init__(
        self,
        base: Version,
        inputs: Inputs,
        plan: Plan,
        options: ReadOptions,
        name: str,
        again: bool,
        grow: bool,
    ) -> None:
        super().__init__(base, inputs, plan)
        tables = {name_key(each.name): each for each in relations_of(self.old) if each.table}
        if name_key(name) not in tables:
            known = f"It has {listing(each.name for each in tables.values())}." if tables else ""
            raise StoreError(
                f"The store has no related table {quote(name)}. "
                f"{known or 'Give it one with `add` and ' + option('on') + '.'}"
            )
        self.relation, self.options, self.again, self.grow = tables[name_key(name)], options, again, grow

    def identity(self) -> Any:
        return [self.relation.name, self.inputs.fingerprints, self.again, self.grow]

    def prepare(self) -> Change:
        relation, schema = self.relation, self.old_layer.schema
        assert relation.table
        for position, file in enumerate(files := self.inputs.fingerprints):
            if not self.again and file in (*relation.table.sources, *files[:position]):
                raise StoreError(
                    f"{self.inputs.name(position)} is in {quote(relation.name)} already, or is given twice. "
                    f"To add the same rows again, use {option('again', True)}."
                )
        table, theirs = self._opened
        _check_keys(self.base, relation, table)
        if relation.history is None:
            old, new = related_rows(self.base, relation), _rows_of(table)
            both = Rows(old.n_rows + new.n_rows, lambda names: (p for r in (old, new) for p in r.read(names)))
            check_unique(both, list(relation.table.keys.values()), relation.name, self.plan)
            schema = _as_in_lookup(schema, relation, theirs)
        layer = replace(self.old_layer, schema=schema)
        return Change(with_layer(self.old, layer), layer)

    @cached_property
    def _opened(self) -> tuple[Table, Schema]:
        """The new rows, and the schema of all."""
        assert self.relation.table
        before, history = related_schema(self.base, self.relation), self.relation.history
        source, options = self.inputs.table, self.options
        # These are carried, and a carried column may otherwise be absent.
        for name in (*self.relation.table.keys.values(), *([history.event_time] if history else ())):
            if not before.headerless and not has_column(source, name, options, self.plan):
                raise TableError(f"The new rows lack {quote(name)}. Add that column.")
        table = open_table(source, like=before, options=options, memory=self.plan, values=True, grow=True)
        return table, with_earlier_rows(table.schema, before)

    def write_values(self, draft: Draft) -> None:
        _keep_table(draft, self.relation, *self._opened, self.inputs, self.plan)

    def write_derived(self, draft: Draft) -> None:
        super().write_derived(draft)
        if self.grow and self.can_grow and self.relation.history is None:
            names = [column.name for column in self.relation.columns(draft.layer.schema)]
            self.grow_nodes(draft, draft.layer.schema.select(names), range(draft.record.rows))


def _rows_of(table: Table, renamed: dict[str, str] | None = None) -> Rows:
    return typed_rows(
        table.n_rows, lambda _: (b.values for b in table.batches()), table.schema, renamed or {}
    )


def _check_keys(base: Version, relation: Relation, table: Table) -> None:
    assert relation.table
    rows = OwnRows.of(base).rows()
    for ours, theirs in relation.table.keys.items():
        column = own_column(base.record, base.layer.schema, ours)
        check_key_types(column, rows, table.schema.column(theirs), _rows_of(table), relation.name)


def _keep_table(
    draft: Draft, relation: Relation, table: Table, theirs: Schema, inputs: Inputs, plan: Plan
) -> None:
    assert relation.table
    plan.reserve(table.working_bytes + 4 * PART_BYTES, "storing this table")
    sources = replace(relation.table, sources=(*relation.table.sources, *inputs.fingerprints))
    parts = (block.values for block in table.blocks(part_rows(table)))
    keep_rows(draft, replace(relation, table=sources), parts, theirs)


def _default_name(inputs: Inputs, kind: str, taken: Iterable[str]) -> str:
    """The first file's name without its ending. Frames are numbered."""
    if isinstance(first := inputs.items[0], os.PathLike):
        path = Path(first)
        return (path.with_suffix("") if path.suffix.lower() in _PACKED else path).stem
    names = (kind + (f" {number}" if number > 1 else "") for number in range(1, 1000))
    return next(name for name in names if name not in taken)


def tell_added(draft: Draft, old: Record) -> None:
    relation = relations_of(draft.record)[-1]
    names = [column.name for column in relation.columns(draft.layer.schema)]
    origin = f"from {quote(relation.name)}" if relation.table else "of history"
    tell(
        f"Added {len(names):,} column(s) {origin}, such as {listing(names[:3])}, with "
        f"{draft.record.nodes - old.nodes:,} new nodes."
    )
