"""More nodes for a store."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from bitstore import store
from bitstore.errors import BitstoreError, LayerMismatchError, StoreError
from bitstore.layer import Layer, check_settings
from bitstore.runtime import Memory, Plan
from bitstore.store import Location, Store
from bitstore.store.backends.locations import for_writing
from bitstore.store.format.columns import StoredColumns
from bitstore.store.format.layer_file import layer_from_arrays, with_layer
from bitstore.store.format.record import json_checksum
from bitstore.store.format.version import Version
from bitstore.store.format.writer import Writer, writing
from bitstore.store.operations.encoding import encode, encode_stored
from bitstore.store.operations.inputs import Inputs
from bitstore.store.operations.layers import lender, resized
from bitstore.store.operations.pending import PendingChunks
from bitstore.store.operations.upgrading import store_columns
from bitstore.tables import Table


def widen(
    location: Location,
    sources: Any = None,
    nodes: int | None = None,
    *,
    like: Location | Layer | None = None,
    memory: Memory = None,
) -> Store:
    """Add nodes up to `nodes`, all or nothing, and open the result. Only the new nodes are computed.

    They come from the stored columns. A store that has none needs `sources`: the table that was built, or a
    list of it and all that were appended, in any order. A dense store that was built `like` another needs
    that one again, widened first.
    """
    if nodes is None and isinstance(sources, Integral):
        sources, nodes = None, int(sources)
    if nodes is None:
        raise BitstoreError("Say how many nodes the store should have, as in widen(location, nodes=16384).")
    files = for_writing(location)
    settings = store.open(location).version.record.layer
    check_settings(nodes, settings.kind, settings.seed)
    inputs = Inputs.of_several(sources)
    with writing(files) as writer:
        old = writer.version().record
        inputs.check_stored_in(old)
        if nodes < old.nodes:
            raise StoreError(
                f"{files} has {old.nodes:,} nodes already. For fewer, use --nodes when you train or copy."
            )
        if nodes > old.nodes and not old.columns and not inputs.items:
            raise StoreError(
                f"{files} does not hold the table's columns, so name every file that was built and appended: "
                "`bitstore widen STORE FILE... --nodes N`."
            )
        if old.columns is None and inputs.items:
            store_columns(writer, inputs, memory)
        if nodes > old.nodes:
            _widen(writer, int(nodes), inputs, like, memory)
        return store.open(location)


def _widen(writer: Writer, nodes: int, inputs: Inputs, like: Any, memory: Memory) -> None:
    base, job = writer.version(), json_checksum(["widen", nodes])
    old, draft = base.record, writer.resume(job, base)
    narrow = layer_from_arrays(old, base.layer_arrays)
    tables = {
        rows.start: inputs.reopen(old, number, narrow.schema, memory)
        for number, rows in enumerate([] if old.columns else old.batch_rows)
    }
    layer = draft and draft.written_layer()
    if not draft or not layer:
        layer = (
            _wider(base, narrow, nodes, tables, memory)
            if like is None
            else _lent(narrow, nodes, like, memory)
        )
        draft = writer.start(job, with_layer(old, layer), base)
    with writer.committing(draft):
        draft.write_layer(layer)
        if old.columns:
            encode_stored(draft, layer, memory)
        else:
            encode(PendingChunks.of(draft), layer, tables, memory)
            inputs.check_unchanged()


def _wider(base: Version, narrow: Layer, nodes: int, tables: dict[int, Table], memory: Memory) -> Layer:
    """A dense layer takes its thresholds from the first batch, and one that has grown looks at all rows."""
    record, dense = base.record, narrow.kind == "dense"

    def read(names: Sequence[str]) -> Table:
        if dense and record.layer.borrowed:
            raise LayerMismatchError(
                "This store has its layer from another one. Give that store with --like, widened to "
                f"{nodes:,} nodes or more."
            )
        if record.columns:
            return StoredColumns.of(base).table(
                narrow.schema.select(names), record.batch_rows[0] if dense else None
            )
        if dense:
            return tables[0]
        raise StoreError(
            "This store's layer has grown, so widening it needs the table's columns. Store them with "
            "`bitstore add STORE FILE...`, or widen the store that this one was copied from."
        )

    return narrow.widened(nodes, read, Plan.of(memory))


def _lent(narrow: Layer, nodes: int, like: Any, memory: Memory) -> Layer:
    layer = resized(lender(like)[0], nodes, memory)
    names = [[column.name for column in each.schema.columns] for each in (layer, narrow)]
    if names[0] != names[1] or not layer.agrees_with(narrow, range(narrow.n_nodes)):
        raise LayerMismatchError(
            "The layer of --like is not the store's. Give a store with the same layer and columns as --like."
        )
    # The lender's record of how its table was spelled may differ from this store's.
    return replace(layer, schema=replace(narrow.schema, columns=layer.schema.columns))
