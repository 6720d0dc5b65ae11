"""More columns for a store, and their nodes."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import pyarrow as pa

from bitstore import store
from bitstore.errors import StoreError, TableError
from bitstore.layer import Layer, rules_for
from bitstore.messages import listing, quote
from bitstore.runtime import Memory, Plan, map_tasks, tell, track
from bitstore.store import Location, Store
from bitstore.store.backends.locations import for_writing
from bitstore.store.format.columns import encode_part
from bitstore.store.format.draft import ChunkWriter, Draft
from bitstore.store.format.layer_file import layer_from_arrays, with_layer
from bitstore.store.format.layout import PART_BYTES, ColumnParts
from bitstore.store.format.record import Batch, ColumnGroup, Record, json_checksum
from bitstore.store.format.writer import Writer, writing
from bitstore.store.operations.chunk_shapes import part_rows
from bitstore.store.operations.encoding import encode_stored
from bitstore.store.operations.inputs import Inputs
from bitstore.store.operations.joining import (
    check_no_other_order,
    in_store_order,
    joining_column,
    with_index_as_column,
)
from bitstore.store.operations.upgrading import store_columns
from bitstore.tables import ReadOptions, Schema, Table, name_key, open_table


def add(location: Location, table: Any, *, memory: Memory = None, **reading: Any) -> Store:
    """Add a table's columns to a store, all or nothing, and open the result. Only their nodes are computed.

    The table has one row for each stored row. They are joined by the store's id if the table has that column,
    and otherwise by their order. `reading` takes the fields of `ReadOptions`, such as `carry` and `drop`.

    A store that does not hold its own columns gains them when `table` is the list of all its sources.
    """
    files = for_writing(location)
    id_name = reading.get("id", store.open(location).id_name)
    inputs = Inputs.of_several(with_index_as_column(table, id_name))
    with writing(files) as writer:
        record = writer.version().record
        if record.columns and inputs.are_all_of(record.batches) and not reading:
            tell(f"{files} was made from this table. To add a column that was left out, --drop the others.")
        elif record.columns:
            _add(writer, inputs, ReadOptions.of(reading), memory)
        elif any(map(inputs.hold, record.batches)):
            inputs.check_stored_in(record)
            store_columns(writer, inputs, memory)
        else:
            raise StoreError(
                f"New columns are paired with the old ones, which {files} does not hold. First give it every "
                "file that was built and appended: `bitstore add STORE FILE...`."
            )
        return store.open(location)


def _add(writer: Writer, inputs: Inputs, options: ReadOptions, memory: Memory) -> None:
    base = writer.version()
    old, narrow = base.record, layer_from_arrays(base.record, base.layer_arrays)
    ids = base.arrays["ids"].chunk if old.id is not None else None
    options = replace(options, id=joining_column(inputs.table, old.id, options))
    source = replace(inputs.batch(None, options), rows=old.rows)
    if any(group.source == source for group in old.columns or ()):
        tell(f"{writer.files} holds these columns already.")
        return
    job = json_checksum(["add", asdict(source)])
    draft = writer.resume(job, base)
    layer = draft.written_layer() if draft and draft.record.layer_file != old.layer_file else None
    if not draft or not layer:
        table = open_table(
            inputs.table, options=options, memory=memory, rules=rules_for(narrow.kind), values=True
        )
        schema = _joined(narrow, table, old)
        if options.id is None:
            check_no_other_order(inputs.table, table, options, old.rows, ids)
        values = in_store_order(table, old.rows, ids, memory)
        record = _record(old, table, source)
        draft = draft if draft and draft.record == record else writer.start(job, record, base)
    with writer.committing(draft):
        if not layer:
            write_added(draft, len(old.columns or ()), values, memory)
            inputs.check_unchanged()
            layer = _with_nodes(narrow, schema, draft, memory)
            draft.grow(with_layer(draft.record, layer))
        draft.write_layer(layer)
        encode_stored(draft, layer, memory)
    names = draft.record.columns[-1].names if draft.record.columns else ()
    order = "row order" if options.id is None else quote(old.id)
    tell(f"Added {listing(names)}, joined by {order}, with {layer.n_nodes - narrow.n_nodes:,} new nodes.")


def _joined(layer: Layer, table: Table, record: Record) -> Schema:
    """The schema with the new columns, or a refusal."""
    taken = [
        *(column.name for column in layer.schema.stored),
        record.id,
        record.target and record.target.name,
    ]
    keys = {name_key(name) for name in taken if name is not None}
    if existing := [column.name for column in table.schema.stored if name_key(column.name) in keys]:
        raise TableError(
            f"The store has {listing(existing)} already, and a column is never replaced. Rename the new "
            "one, or leave it out with --drop."
        )
    if table.schema.row_cells is not None:
        raise TableError(
            "A sparse table cannot be added to a store. Give its columns in a frame or a CSV file."
        )
    if layer.kind == "dense" and table.schema.columns:
        raise StoreError(
            "Every node of a dense store reads every column, so none can be added to its bits. Keep the "
            "column beside them with --carry, or build the store again."
        )
    return layer.schema.joined(table.schema)


def _record(old: Record, table: Table, source: Batch) -> Record:
    names = tuple(column.name for column in table.schema.stored)
    group = ColumnGroup((part_rows(table),) * len(old.batches), names, source)
    return replace(old, columns=(*(old.columns or ()), group))


def _with_nodes(narrow: Layer, schema: Schema, draft: Draft, memory: Memory) -> Layer:
    def read(names: Sequence[str]) -> Table:
        return draft.columns().table(schema.select(names))

    if len(schema.columns) == len(narrow.schema.columns):
        return replace(narrow, schema=schema)
    return narrow.added(schema, read, Plan.of(memory))


def add_again(draft: Draft, number: int, inputs: Inputs, memory: Memory) -> None:
    """Write the pending files of an added group of columns from the table that was added."""
    group, parts = (draft.record.columns or ())[number], draft.record.column_parts[number]
    if group.source and not draft.checksums[parts.name][parts.overlapping(range(group.source.rows))].all():
        origin = f"the added {listing(group.names)}"
        table = inputs.open_again(
            group.source, origin, memory, rules=rules_for(draft.record.layer.kind), values=True
        )
        values = in_store_order(table, group.source.rows, partial(draft.read, "ids"), memory)
        write_added(draft, number, values, memory)


def write_added(draft: Draft, number: int, values: Iterable[pa.Table], memory: Memory) -> None:
    """Write the pending files of a group of columns, from its values in the store's order."""
    parts = draft.record.column_parts[number]
    checksums = draft.checksums[parts.name]
    plan = Plan.of(memory).reserve_tasks(4 * PART_BYTES, "storing the columns")
    pending = (part for part in _cut(values, parts) if not checksums[part[0]])
    results = map_tasks(_write_part, pending, draft.chunks(parts.name), workers=plan.workers, ahead=1)
    with closing(results), track("Storing columns", int((checksums == 0).sum())) as advance:
        for index, checksum in results:
            draft.written(parts.name, (index,), checksum)
            advance()


def _cut(tables: Iterable[pa.Table], parts: ColumnParts) -> Iterator[tuple[int, pa.Table]]:
    number, held = 0, None
    for table in tables:
        held = table if held is None else pa.concat_tables([held, table])
        while number < parts.counts[0] and len(held) >= (n_rows := len(parts.rows(number))):
            yield number, held[:n_rows]
            number, held = number + 1, held[n_rows:] if len(held) > n_rows else table[:0]


def _write_part(part: tuple[int, pa.Table], writer: ChunkWriter[ColumnParts]) -> tuple[int, int]:
    number, values = part
    return number, writer.write((number,), encode_part(values))
