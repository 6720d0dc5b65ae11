"""A store's relations as plain data, and the rows that they read."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from bitstore.errors import StoreError, TableError
from bitstore.history import History, Rows, State
from bitstore.schema import HISTORY, Column, Derivation, Schema
from bitstore.store.format.columns import StoredColumns, encode_part, read_part
from bitstore.store.format.record import CACHE, MALFORMED, Record, json_checksum
from bitstore.store.format.version import NamedFile, Version
from bitstore.store.format.writer import Draft
from bitstore.tables import stored_column

NOTE = "relations"
"""The key of the record's note that lists them."""
DELETED = "deleted"
"""A related table's file of the keys that only deleted rows had."""
_STATES = f"{CACHE}history/"
_OWN_ROWS = 2**16


@dataclass(frozen=True)
class RelatedTable:
    """A table that the store keeps in named files: its schema, and its rows as Parquet."""

    keys: dict[str, str]
    """For each of the store's key columns, the table's own name for it."""
    sizes: tuple[int, ...]
    """The rows of each file."""
    sources: tuple[str, ...]
    """The fingerprints of the files or frames that it came from."""


@dataclass(frozen=True)
class Relation:
    """What one group of derived columns comes from: the store's own past, events, or a lookup table."""

    name: str
    history: History | None = None
    """None for a lookup table."""
    table: RelatedTable | None = None
    """None for the store's own rows."""
    state: State | None = None
    last: float | None = None
    """The latest time of an event, in the history's unit."""
    wait: float = 0.0
    """The longest time that passed without an event."""
    asked: str = ""
    """A digest of the options that added it, by which a repeated command knows its work."""

    def columns(self, schema: Schema) -> list[Column]:
        return [c for c in schema.stored if c.derived and (c.derived.table or HISTORY) == self.name]

    def file(self, part: int | str) -> str:
        return f"related/{self.name}/{part}"

    @property
    def files(self) -> list[str]:
        return [self.file(part) for part in ("schema", *range(len(self.table.sizes)))] if self.table else []

    @property
    def pages(self) -> dict[str, str]:
        """The named files of its state. They are a cache, since the rows can give them again."""
        return {f"{_STATES}{page}": page for page in (self.state.pages if self.state else ())}

    def has_state_in(self, record: Record) -> bool:
        return self.state is not None and self.pages.keys() <= record.files.keys()

    def to_json(self) -> dict[str, Any]:
        parts = {"history": self.history, "state": self.state}
        table = self.table and asdict(self.table)
        return vars(self) | {name: part and part.to_json() for name, part in parts.items()} | {"table": table}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Relation":
        history, table, state, last = (record[name] for name in ("history", "table", "state", "last"))
        return cls(
            str(record["name"]),
            history and History.from_json(history),
            table
            and RelatedTable(dict(table["keys"]), tuple(map(int, table["sizes"])), tuple(table["sources"])),
            state and State.from_json(state),
            None if last is None else float(last),
            float(record["wait"]),
            str(record["asked"]),
        )


def relations_of(record: Record) -> list[Relation]:
    """In the order in which they were added. A later one may have an earlier one's column as its key."""
    try:
        return list(map(Relation.from_json, record.notes.get(NOTE, ())))
    except (*MALFORMED, TableError):
        raise StoreError("The store's record of its history is malformed. Build the store again.") from None


def with_relations(record: Record, relations: Sequence[Relation]) -> Record:
    """The record with these relations, and without the files that only its former ones had."""
    kept = {name for each in relations for name in (*each.files, each.file(DELETED), *each.pages)}
    files = {n: at for n, at in record.files.items() if n in kept or not n.startswith(("related/", _STATES))}
    notes = record.notes | {NOTE: json.loads(json.dumps([relation.to_json() for relation in relations]))}
    return replace(record, files=files, notes={name: note for name, note in notes.items() if note != []})


def without_derived(record: Record, schema: Schema) -> Record:
    """The record's relations, less the derived columns that the schema lacks."""
    relations = []
    for relation in relations_of(record):
        if names := {column.name for column in relation.columns(schema)}:
            history = relation.history
            if history and (gone := {column.name for column in history.columns} - names):
                relation = replace(relation, history=history.without(gone), state=None, asked="")
            relations.append(relation)
    return with_relations(record, relations)


def history_columns(history: History) -> tuple[Column, ...]:
    columns = []
    for each in history.columns:
        reads = (*each.key, history.time, *([each.source] if each.source and each.present else ()))
        definition = json_checksum([asdict(each), history.time, history.event_time, history.gap])
        derived = Derivation(each.statistic, each.source, each.table, reads, definition)
        columns.append(Column(each.name, "number", value_type="float", derived=derived))
    return tuple(columns)


@dataclass(frozen=True)
class StoreShelf:
    """Keeps the pages of a history's state among the store's files, each under its hash."""

    owner: Version | Draft

    def put(self, data: bytes) -> str:
        assert isinstance(self.owner, Draft)
        return self.owner.file_writer().write(data)

    def get(self, name: str) -> bytes:
        return NamedFile(self.owner.files, name).read()


@dataclass(frozen=True)
class OwnRows:
    """The rows of a version or a draft by their columns' names, the target and the id among them."""

    record: Record
    schema: Schema
    columns: StoredColumns
    chunk: Callable[[str, int], np.ndarray]

    @classmethod
    def of(cls, owner: Version | Draft) -> "OwnRows":
        if isinstance(owner, Draft):
            columns, read = owner.columns(), lambda name, number: owner.read(name, (number,))
        else:
            columns, read = StoredColumns.of(owner), lambda name, number: owner.arrays[name].chunk((number,))
        return cls(owner.record, owner.layer.schema, columns, lru_cache(4)(read))

    def rows(self, first: int = 0) -> Rows:
        rows = range(first, self.record.rows)
        return Rows(len(rows), lambda names: self._read(names, rows) if rows else ())

    def _read(self, names: list[str], rows: range) -> Iterator[pa.Table]:
        stored = {column.name for column in self.schema.stored}
        typed, start = [name for name in names if name in stored], rows.start
        parts = (part for run in self.columns.runs(rows, typed) for part in run.read(typed))
        blanks = (
            pa.table({"": pa.nulls(len(rows[at:][:_OWN_ROWS]))}) for at in range(len(rows))[::_OWN_ROWS]
        )
        for part in parts if typed else blanks:
            span = range(start, start := start + len(part))
            yield pa.table(
                {n: stored_column(part, self.schema, n) if n in stored else self._own(n, span) for n in names}
            )

    def _own(self, name: str, rows: range) -> pa.Array:
        array = "ids" if name == self.record.id else "target"
        size = self.record.chunks[array][0]
        chunks = [self.chunk(array, number) for number in range(rows.start // size, -(-rows.stop // size))]
        values = np.concatenate(chunks)[rows.start % size :][: len(rows)]
        if array == "ids":
            return pa.array(values, pa.string(), values == "")
        if values.dtype.kind == "f":
            return pa.array(values, from_pandas=True)
        return pa.DictionaryArray.from_arrays(pa.array(values, mask=values < 0), self._labels)

    @cached_property
    def _labels(self) -> pa.Array:
        assert self.record.target
        return pa.array(map(str, self.record.target.labels), pa.string())


def own_column(record: Record, schema: Schema, name: str) -> Column:
    """A stored column, or one that describes the id or the target as `OwnRows` gives them."""
    if any(column.name == name for column in schema.stored):
        return schema.column(name)
    if name == record.id:
        return Column(name, "text")
    return Column(name, "number" if record.target and record.target.task == "regression" else "category")


def related_schema(owner: Version | Draft, relation: Relation) -> Schema:
    return Schema.from_json(json.loads(owner.file(relation.file("schema"))))


def needed_columns(relation: Relation, schema: Schema) -> list[str]:
    """Those of a related table that a store with this schema reads. It keeps no others."""
    assert relation.table
    sources = (column.derived.column for column in relation.columns(schema) if column.derived)
    time = relation.history.event_time if relation.history else None
    return list(filter(None, dict.fromkeys([*relation.table.keys.values(), time, *sources])))


def keep_rows(draft: Draft, relation: Relation, parts: Iterable[pa.Table], theirs: Schema) -> Relation:
    """Give a related table further files. `theirs` is its schema."""
    assert relation.table
    names, sizes = needed_columns(relation, draft.layer.schema), list(relation.table.sizes)
    theirs = theirs.without({column.name for column in theirs.stored}.difference(names))
    write = draft.file_writer().write
    files = {relation.file("schema"): write(json.dumps(theirs.to_json()).encode())}
    for part in parts:
        files[relation.file(len(sizes))] = write(encode_part(part.select(names)))
        sizes.append(len(part))
    relation = replace(relation, table=replace(relation.table, sizes=tuple(sizes)))
    relations = [relation if each.name == relation.name else each for each in relations_of(draft.record)]
    record = replace(draft.record, files=draft.record.files | files)
    draft.change(with_relations(record, relations), files.values())
    return relation


def related_rows(owner: Version | Draft, relation: Relation, first_file: int = 0) -> Rows:
    """A related table's rows from one of its files on. The keys of events have the store's names."""
    assert relation.table
    schema, keys, sizes = related_schema(owner, relation), relation.table.keys, relation.table.sizes
    files = [owner.named(relation.file(number)) for number in range(first_file, len(sizes))]

    def read(names: list[str]) -> Iterator[pa.Table]:
        return (read_part(file.read(), names) for file in files)

    return typed_rows(sum(sizes[first_file:]), read, schema, keys if relation.history else {})


def typed_rows(
    n_rows: int, read: Callable[[list[str]], Iterable[pa.Table]], schema: Schema, renamed: Mapping[str, str]
) -> Rows:
    """Stored values in their present types. `renamed` gives the schema's names for other ones."""

    def parts(names: list[str]) -> Iterator[pa.Table]:
        own = {name: renamed.get(name, name) for name in names}
        for part in read(list(dict.fromkeys(own.values()))):
            yield pa.table({name: stored_column(part, schema, theirs) for name, theirs in own.items()})

    return Rows(n_rows, parts)
