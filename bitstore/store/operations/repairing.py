"""Computing a store's damaged files again: bits from the stored columns, and the rest from the sources."""

from contextlib import suppress
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from bitstore.errors import LayerMismatchError, StoreError
from bitstore.layer import Layer, fit_layer, rules_for
from bitstore.messages import option
from bitstore.runtime import Plan, tell
from bitstore.store.backends.files import CHECKSUMS, HASHED, KEPT
from bitstore.store.format import log
from bitstore.store.format.columns import StoredColumns
from bitstore.store.format.damage import DamageError, read_hashed
from bitstore.store.format.earlier import kept_key
from bitstore.store.format.record import CACHE, Commit, Record
from bitstore.store.format.version import Version, decode_chunk, with_layer
from bitstore.store.format.writer import Draft, Writer
from bitstore.store.operations.building import lender, resized
from bitstore.store.operations.inputs import Inputs
from bitstore.store.operations.job import Change, Forget
from bitstore.store.operations.table_job import TableJob, check_unedited


def repair_store(writer: Writer, damaged: set[str], sources: Any, like: Any, plan: Plan) -> None:
    inputs = Inputs.of_several(sources)
    inputs.check_stored_in(writer.version().record)
    _restore_checksums(writer)
    _restore_log(writer, damaged, plan)
    Repair(writer.version(), inputs, plan, damaged, like).run(writer)
    if any(key.startswith(KEPT) for key in damaged):
        _restore_kept_bits(writer, damaged)


def _restore_log(writer: Writer, damaged: set[str], plan: Plan) -> None:
    """Restore each page from its spare. If both are lost, so are the versions from there back."""
    commit = writer.version().commit
    oldest = commit.version
    for digest in reversed(commit.log):
        try:
            data = read_hashed(writer.files, digest, *log.page_keys(digest))
        except DamageError:
            Forget(writer.version(), plan, oldest).run(writer)
            tell(f"A page of the log is lost, and with it the versions before {oldest}.")
            return
        if damaged.intersection(log.page_keys(digest)):
            log.write_page(writer.files, data)
        oldest = log.first_version(writer.files, digest)


def _restore_kept_bits(writer: Writer, damaged: set[str]) -> None:
    """Compute the bits of earlier versions from their own columns, where those are intact."""
    for version, keys in writer.version().earlier():
        bits = version.arrays["bits"]
        for index in bits.layout.indices() if version.record.columns else ():
            if (key := bits.layout.key(index)) in keys and (
                key := kept_key(version.number + 1, key)
            ) in damaged:
                with suppress(DamageError):
                    words = _encoded(version, *bits.layout.region(index))
                    if bits.layout.checksum(words) == bits.checksums[index]:
                        writer.files.write(key, bits.layout.encode(words))
                        writer.files.flush([key])


def _encoded(version: Version, rows: slice, words: slice) -> np.ndarray:
    layer, nodes = version.layer, range(version.record.nodes)[64 * words.start : 64 * words.stop]
    schema = layer.schema_for(nodes)
    table = StoredColumns.of(version).table(schema, range(rows.start, rows.stop))
    return np.concatenate([layer.encode(block, nodes, schema) for block in table.blocks(table.n_rows)])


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
        if self.base is None:
            check_unedited(version)

    def identity(self) -> None:
        """What an earlier repair wrote may have been damaged since."""

    def describe(self, draft: Draft, commit: Commit) -> Commit:
        """The version stays what it was."""
        return commit.as_version(self.version.commit)

    def stored_rows(self, record: Record) -> int:
        return record.rows if record.columns else 0

    def prepare(self) -> Change:
        record = self.version.record
        lost = (name for name, digest in record.files.items() if f"{HASHED}/{digest}" in self.damaged)
        if self.base is None or any(name.startswith(CACHE) for name in lost):
            record = record.without_caches()
        try:
            layer = self.version.layer
        except DamageError:
            layer = _recomputed_layer(record, self.inputs, self.like, self.plan)
            record = with_layer(record, layer)
        named = {f"{HASHED}/{digest}" for digest in record.files.values()}  # Nothing can give these again.
        return Change(record, layer, self.damaged - named | _bits_of_damaged_columns(record, self.damaged))

    def write(self, draft: Draft) -> None:
        batches, hashed = draft.record.batches, draft.record.hashed
        for number in np.flatnonzero(draft.checksums[HASHED] == 0).tolist():
            if (digest := hashed.digests[number]) in batches.pages:
                data = batches.page(digest)
            else:
                data = read_hashed(draft.files, digest, hashed.key((number,)))
            draft.written(HASHED, (number,), draft.chunks(HASHED).write((number,), data))
        super().write(draft)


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
    elif 0 not in record.batch_rows:
        raise StoreError(
            "The layer and its spare are both damaged, and the rows of the build have changed since. Restore "
            f"layer/{record.layer_file} from a copy."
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
