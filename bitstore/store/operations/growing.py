"""More rows or more nodes for a store."""

from dataclasses import asdict, replace
from typing import Any

from bitstore import store
from bitstore.errors import StoreError, TableError
from bitstore.layer import Layer, check_settings
from bitstore.runtime import Memory, tell
from bitstore.store import Location, Store
from bitstore.store.backends.locations import for_writing
from bitstore.store.format.record import Record, json_checksum
from bitstore.store.format.version import Version
from bitstore.store.format.writer import Writer, writing
from bitstore.store.operations.encoding import encode
from bitstore.store.operations.inputs import Inputs
from bitstore.store.operations.layers import recreated, resized, with_layer
from bitstore.tables import ReadOptions, Table, check_spelling, open_table


def append(
    location: Location,
    table: Any,
    target: Any = None,
    *,
    again: bool = False,
    memory: Memory = None,
    **reading: Any,
) -> Store:
    """Add a table's rows under the store's layer, all or nothing, and open the result.

    The target and the id are found by their stored names; `target` names another column, or holds the
    labels. New classes are welcome. A file that the store already holds is refused, unless `again`.
    """
    files = for_writing(location)
    store.open(location)
    inputs = Inputs([table])
    with writing(files) as writer:
        base = writer.version()
        old = base.record
        options = ReadOptions.of({"id": old.id} | reading)
        batch = inputs.batch(table, target, options)
        job = json_checksum(["append", asdict(batch)])
        if writer.recovered == job:
            return store.open(location)
        if not again:
            _check_new(inputs, old)
        layer, number = base.layer(), len(old.batches)
        draft = writer.resume(job, base)
        rows = open_table(
            table,
            target=target,
            like=layer.schema,
            like_target=old.target,
            options=options,
            memory=memory,
            settled=draft.scans.get(number) if draft else None,
        )
        _check_columns(rows, old)
        record = replace(
            old,
            rows=old.rows + rows.n_rows,
            target=old.target and rows.target and replace(old.target, labels=rows.target.labels),
            batches=(*old.batches, replace(batch, rows=rows.n_rows)),
        )
        if old.target and rows.target and (new := check_spelling(rows.target, old.target)):
            tell(f"{len(new):,} new class(es): {str(new)[1:-1]:.200}.")
        encode(draft or writer.start(job, record, base), layer, {number: rows}, inputs, memory)
        return store.open(location)


def _check_new(inputs: Inputs, record: Record) -> None:
    seen = {file for batch in record.batches for file in batch.files}
    for position, file in enumerate(inputs.fingerprints):
        if file in seen:
            raise StoreError(
                f"{inputs.name(position)} is in the store already, or is given twice. To add the same rows "
                "again, use --again."
            )
        seen.add(file)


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


def widen(
    location: Location,
    sources: Any,
    nodes: int,
    *,
    like: Location | Layer | None = None,
    memory: Memory = None,
) -> Store:
    """Add nodes up to `nodes`, all or nothing, and open the result. Only the new nodes are computed.

    `sources` is the table that was built, or a list of it and all that were appended, in any order.
    A dense store that was built `like` another needs that one again, widened first.
    """
    files = for_writing(location)
    settings = store.open(location).version.record.layer
    check_settings(nodes, settings.kind, settings.seed)
    inputs = Inputs.of_several(sources)
    with writing(files) as writer:
        base = writer.version()
        old = base.record
        inputs.check_stored_in(old)
        if nodes < old.nodes:
            raise StoreError(
                f"{files} has {old.nodes:,} nodes already. For fewer, use --nodes when you train or copy."
            )
        if nodes > old.nodes:
            _widen(writer, base, int(nodes), inputs, like, memory)
        return store.open(location)


def _widen(writer: Writer, base: Version, nodes: int, inputs: Inputs, like: Any, memory: Memory) -> None:
    job, narrow = json_checksum(["widen", nodes]), base.layer()
    draft, tables = writer.resume(job, base), dict[int, Table]()
    layer = (draft and draft.written_layer()) or resized(narrow, nodes)
    if layer is None:
        layer, tables = recreated(base.record, nodes, inputs, like, memory)
        # A lender's record of how its table was spelled may differ from the one stored.
        layer = replace(layer, schema=narrow.schema)
    for number in sorted(set(range(len(base.record.batches))) - set(tables)):
        scan = draft.scans.get(number) if draft else None
        tables[number] = inputs.reopen(base.record, number, layer.schema, memory, scan)
    encode(draft or writer.start(job, with_layer(base.record, layer), base), layer, tables, inputs, memory)
