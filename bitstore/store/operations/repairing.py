"""Computing a store's damaged files again: bits from the stored columns, and the rest from the sources."""

from dataclasses import replace
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from bitstore.errors import LayerMismatchError, StoreError
from bitstore.layer import Layer, fit_layer, rules_for
from bitstore.messages import option
from bitstore.runtime import Plan
from bitstore.store.backends.files import CHECKSUMS
from bitstore.store.format.damage import DamageError
from bitstore.store.format.record import Commit, Record
from bitstore.store.format.version import Version, decode_chunk, with_layer
from bitstore.store.format.writer import Draft, Writer
from bitstore.store.operations.building import lender, resized
from bitstore.store.operations.inputs import Inputs
from bitstore.store.operations.job import Change
from bitstore.store.operations.table_job import TableJob


def repair_store(writer: Writer, damaged: set[str], sources: Any, like: Any, plan: Plan) -> None:
    inputs = Inputs.of_several(sources)
    inputs.check_stored_in(writer.version().record)
    _restore_checksums(writer)
    Repair(writer.version(), inputs, plan, damaged, like).run(writer)


def _has_checksums(version: Version) -> bool:
    try:
        return version.checksums.values is not None
    except DamageError:
        return False


def _restore_checksums(writer: Writer) -> None:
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


class Repair(TableJob):
    def __init__(self, version: Version, inputs: Inputs, plan: Plan, damaged: set[str], like: Any) -> None:
        # Without the checksums no chunk can be trusted, so the whole store is then written again.
        super().__init__(version if _has_checksums(version) else None, inputs, plan)
        self.version, self.damaged, self.like, self.overwrite = version, damaged, like, True

    def identity(self) -> None:
        """What an earlier repair wrote may have been damaged since."""

    def describe(self, draft: Draft, commit: Commit) -> Commit:
        """The version stays what it was."""
        fields = {name: getattr(commit, name) for name in ("state", "record", "checksums", "sweeps")}
        return replace(self.version.commit, **fields)

    def stored_rows(self, record: Record) -> int:
        return record.rows if record.columns else 0

    def prepare(self) -> Change:
        record = self.version.record
        try:
            layer = self.version.layer
        except DamageError:
            layer = _recomputed_layer(record, self.inputs, self.like, self.plan)
            record = with_layer(record, layer)
        return Change(record, layer, self.damaged | _bits_of_damaged_columns(record, self.damaged))


def _bits_of_damaged_columns(record: Record, damaged: set[str]) -> set[str]:
    """Computing these again proves that the cells are read now as they were when they were stored."""
    bits, rows = record.grids["bits"], set[int]()
    for parts in record.column_parts:
        for (number,) in parts.indices():
            if parts.key((number,)) in damaged:
                span = parts.rows(number)
                rows.update(range(span.start // bits.chunks[0], -(-span.stop // bits.chunks[0])))
    return {bits.key((row, column)) for row in rows for column in range(bits.counts[1])}


def _recomputed_layer(record: Record, inputs: Inputs, like: Any, plan: Plan) -> Layer:
    """A store's layer, from the store `like` or from its first batch."""
    settings = record.layer
    if like is not None:
        layer = resized(lender(like)[0], record.nodes, plan)
    elif settings.borrowed:
        raise LayerMismatchError(
            f"This store has its layer from another one. Give that store with {option('like')}, with "
            f"{record.nodes:,} nodes or more."
        )
    else:
        rules = rules_for(settings.kind).as_of(record.batches[0].format)
        table = inputs.infer_again(
            record.batches[0], "the store's build", plan, rules=rules, values=record.format > 2
        )
        layer = fit_layer(table, record.nodes, settings.kind, settings.seed, settings.scale, plan=plan)
    if layer.identity != settings.identity:
        origin = f"The layer of {option('like')}" if like is not None else "The layer that these files give"
        raise LayerMismatchError(
            f"{origin} is not the store's. Give a store with the same layer as {option('like')}."
        )
    if record.format > 1 and with_layer(record, layer).layer_file != record.layer_file:
        raise StoreError(
            "The layer and its spare are both damaged, and the layer has changed since the build. Restore "
            f"layer/{record.layer_file} from a copy, or build the store again."
        )
    return layer
