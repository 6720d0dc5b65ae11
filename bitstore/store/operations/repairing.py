"""Computing a store's damaged files again: bits from the stored columns, and the rest from the sources."""

from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from bitstore.errors import LayerMismatchError, StoreError
from bitstore.layer import Layer, fit_layer
from bitstore.runtime import Memory, Plan
from bitstore.store.backends.files import CHECKSUMS
from bitstore.store.format.draft import Draft
from bitstore.store.format.layer_file import layer_from_arrays, with_layer
from bitstore.store.format.record import Record
from bitstore.store.format.version import DamageError, Version, decode_chunk
from bitstore.store.format.writer import Writer
from bitstore.store.operations.adding import add_again
from bitstore.store.operations.encoding import encode, encode_stored
from bitstore.store.operations.inputs import Inputs
from bitstore.store.operations.layers import lender, resized
from bitstore.store.operations.pending import PendingChunks
from bitstore.tables import Table


def _has_checksums(version: Version) -> bool:
    try:
        return version.checksums.values is not None
    except DamageError:
        return False


def restore_checksums(writer: Writer) -> None:
    """Write lost checksums again if every chunk is intact, which the hash in their file's name proves."""
    version = writer.version()
    if _has_checksums(version):
        return
    try:
        checksums = [
            layout.checksum(layout.clip(index, decode_chunk(version.files, layout.key(index), layout)))
            for layout in version.record.layouts.values()
            for index in layout.indices()
        ]
    except DamageError:
        return
    data = np.array(checksums, "<u8").tobytes()
    if xxh3_64_hexdigest(data) == version.commit.checksums:
        writer.files.write(f"{CHECKSUMS}/{version.commit.checksums}", data)


def repair_chunks(writer: Writer, damaged: set[str], inputs: Inputs, like: Any, memory: Memory) -> None:
    """Without the checksums no chunk can be trusted, so the whole store is then written again."""
    base = writer.version()
    record, whole = base.record, not _has_checksums(base)
    try:
        layer = layer_from_arrays(record, base.layer_arrays)
    except DamageError:
        layer = _layer_again(record, inputs, like, memory)
        record = with_layer(record, layer)
    draft = writer.start("repair", record, None if whole else base)
    for name, layout in record.layouts.items():
        for index in layout.indices():
            if layout.key(index) in damaged:
                draft.checksums[name][index] = 0
    with writer.committing(draft):
        pending = PendingChunks.of(draft, bits=not record.columns)
        tables = _needed_batches(pending, layer, inputs, memory)
        draft.write_layer(layer)
        encode(pending, layer, tables, memory)
        for number in range(len(record.columns or ())):
            add_again(draft, number, inputs, memory)
        inputs.check_unchanged()
        encode_stored(draft, layer, memory)


def _needed_batches(pending: PendingChunks, layer: Layer, inputs: Inputs, memory: Memory) -> dict[int, Table]:
    draft, spans, tables = pending.draft, pending.spans(), {}
    record = draft.record
    for number, rows in enumerate(record.batch_rows):
        if record.batches[number].labels and _lacks_target(draft, rows):
            raise StoreError(
                "The damaged target was given apart from its table, so it cannot be read again. Build the "
                "store anew, with overwrite=True."
            )
        if ((spans[:, 0] < rows.stop) & (rows.start < spans[:, 1])).any():
            tables[rows.start] = inputs.reopen(
                record, number, layer.schema, memory, values=bool(record.columns)
            )
    return tables


def _lacks_target(draft: Draft, rows: range) -> bool:
    size = draft.record.chunks["target"][0]
    return not draft.checksums["target"][rows.start // size : -(-rows.stop // size)].all()


def _layer_again(record: Record, inputs: Inputs, like: Any, memory: Memory) -> Layer:
    """A store's layer, from its lender or its first batch."""
    settings = record.layer
    if like is not None:
        layer = resized(lender(like)[0], record.nodes, memory)
    elif settings.borrowed:
        raise LayerMismatchError(
            f"This store has its layer from another one. Give that store with --like, with {record.nodes:,} "
            "nodes or more."
        )
    else:
        table = inputs.first_batch(record, memory)
        layer = fit_layer(
            table, record.nodes, settings.kind, settings.seed, settings.scale, plan=Plan.of(memory)
        )
    if layer.identity != settings.identity:
        origin = "The layer of --like" if like is not None else "The layer that these files give"
        raise LayerMismatchError(f"{origin} is not the store's. Give a store with the same layer as --like.")
    if record.format > 1 and with_layer(record, layer).layer_file != record.layer_file:
        raise StoreError(
            "The layer and its spare are both damaged, and the layer has changed since the build. Restore "
            f"layer/{record.layer_file} from a copy, or build the store again."
        )
    return layer
