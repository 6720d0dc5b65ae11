"""More rows for a store, and the nodes that their new values need."""

from dataclasses import asdict, replace
from typing import Any

from bitstore import store
from bitstore.errors import StoreError, TableError
from bitstore.layer import Layer
from bitstore.messages import listing
from bitstore.runtime import Memory, Plan, tell
from bitstore.store import Location, Store
from bitstore.store.backends.locations import for_writing
from bitstore.store.format.layer_file import layer_from_arrays, with_layer
from bitstore.store.format.record import Batch, Record, json_checksum
from bitstore.store.format.writer import writing
from bitstore.store.operations.chunk_shapes import part_rows
from bitstore.store.operations.encoding import encode_appended
from bitstore.store.operations.inputs import Inputs, target_of
from bitstore.tables import ReadOptions, Schema, Table, check_spelling, column_names, name_key, open_table


def append(
    location: Location,
    table: Any,
    target: Any = None,
    *,
    again: bool = False,
    grow: bool = True,
    memory: Memory = None,
    **reading: Any,
) -> Store:
    """Add a table's rows to a store, all or nothing, and open the result.

    Columns, the target and the id are found by their stored names; `target` names another column, or holds
    the labels. New classes are added. With `grow`, new levels and values past a column's old range get nodes
    of their own, after the old ones. A file that the store already holds is refused, unless `again`.
    """
    files = for_writing(location)
    store.open(location)
    inputs = Inputs([table])
    with writing(files) as writer:
        base = writer.version()
        old, number = base.record, len(base.record.batches)
        options = ReadOptions.of({"id": old.id} | reading)
        batch = inputs.batch(target, options)
        job = json_checksum(["append", asdict(batch), grow])
        if writer.recovered == job:
            return store.open(location)
        if not again:
            _check_new(inputs, old)
        before, draft = layer_from_arrays(old, base.layer_arrays), writer.resume(job, base)
        # A layer taken from another store must stay equal to it. New nodes need the old rows' stored columns.
        grow = grow and bool(old.columns) and before.kind != "dense" and not old.layer.borrowed
        rows = open_table(
            inputs.table,
            target=target,
            like=before.schema,
            like_target=target_of(old),
            options=options,
            memory=memory,
            values=bool(old.columns),
            grow=grow,
            summary=draft.scans.get(number) if draft else None,
        )
        _check_columns(rows, old)
        _tell_absent(inputs.table, before.schema, options)
        if (stored := target_of(old)) and rows.target and (new := check_spelling(rows.target, stored)):
            tell(f"{len(new):,} new class(es): {str(new)[1:-1]:.200}.")
        layer = draft and draft.written_layer()
        if not draft or not layer:
            layer = replace(before.grown(rows, Plan.of(memory)) if grow else before, schema=rows.schema)
            draft = writer.start(job, _record(old, layer, rows, batch), base)
        with writer.committing(draft):
            draft.scans = {number: rows.summary()}
            draft.write_layer(layer)
            encode_appended(draft, layer, rows, memory)
            inputs.check_unchanged()
        if layer.n_nodes > before.n_nodes:
            tell(f"Added {layer.describe_growth(before)}. Models that were trained before do not read them.")
        return store.open(location)


def _record(old: Record, layer: Layer, rows: Table, batch: Batch) -> Record:
    height = part_rows(rows)
    record = replace(
        old,
        rows=old.rows + rows.n_rows,
        target=replace(old.target, labels=rows.target.labels) if old.target and rows.target else None,
        batches=(*old.batches, replace(batch, rows=rows.n_rows)),
        columns=old.columns
        and tuple(replace(group, part_rows=(*group.part_rows, height)) for group in old.columns),
    )
    return record if old.format == 1 else with_layer(record, layer)


def _check_new(inputs: Inputs, record: Record) -> None:
    seen = inputs.among(record.batches)
    for position, file in enumerate(inputs.fingerprints):
        if file in seen:
            raise StoreError(
                f"{inputs.name(position)} is in the store already, or is given twice. To add the same rows "
                "again, use --again."
            )
        seen.add(file)


def _tell_absent(source: Any, schema: Schema, options: ReadOptions) -> None:
    names = [] if schema.headerless else [column.name for column in schema.carried]
    present = set(map(name_key, column_names(source, options))) if names else ()
    if absent := [name for name in names if name_key(name) not in present]:
        tell(f"The new rows lack the carried {listing(absent)}, so it is stored as missing for them.")


def _check_columns(table: Table, record: Record) -> None:
    if record.target and not table.target:
        raise TableError(
            f"The new rows lack the store's target, {record.target.name!r}. Add that column, with empty "
            "cells for rows that have no label, or name another with --target."
        )
    for flag, given, stored in (
        ("--target", table.target, record.target),
        ("--id", table.id_name, record.id),
    ):
        if (given is None) != (stored is None):
            raise TableError(
                f"The store was built with{'out' * (stored is None)} {flag}, and new rows must be too."
            )
