"""Copying a store, or its first nodes, between a folder, a zip file and S3."""

import os
import zipfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from bitstore import store
from bitstore.errors import StoreError
from bitstore.io.outputs import whole_file
from bitstore.runtime import Memory, Plan, map_tasks, track
from bitstore.store import Location
from bitstore.store.backends.archive import Archive
from bitstore.store.backends.files import CHECKSUMS, RECORD
from bitstore.store.backends.folder import make_folder
from bitstore.store.backends.locations import for_reading, for_writing, is_zip, parse
from bitstore.store.format.earlier import join_arrays
from bitstore.store.format.layout import LAYER, ChunkLayout, Index
from bitstore.store.format.record import (
    Commit,
    Record,
    metadata_bytes,
    metadata_files,
)
from bitstore.store.format.version import (
    StoredArray,
    Version,
    layer_to_bytes,
    open_version,
    with_layer,
)
from bitstore.store.format.writer import ChunkWriter, Draft, check_ours, disk_space, writing
from bitstore.store.operations.job import Change, Job
from bitstore.store.operations.verifying import chunk_batches, chunk_plan, inspect


def copy(
    location: Location,
    destination: Location,
    *,
    nodes: int | None = None,
    bits_only: bool = False,
    overwrite: bool = False,
    memory: Memory = None,
) -> "store.Store":
    """Copy a store, or its first `nodes` nodes, to a folder, a .zip file or s3://, and open the copy.

    With `bits_only`, the copy has the bits, the layer, the target and the ids, but not the table's columns.
    Every chunk is checked as it is read, and again after it is written. The source stays.
    """
    if isinstance(location, store.View) and not isinstance(location, store.Store):
        raise StoreError(
            "A selection cannot be copied. Copy its store, or build one from `selection.table()`."
        )
    source = location.snapshot if isinstance(location, store.Store) else open_version(for_reading(location))
    copy_version(source, destination, nodes, bits_only, overwrite, memory)
    return store.open(destination)


def copy_version(
    source: Version,
    destination: Location,
    nodes: int | None,
    bits_only: bool,
    overwrite: bool,
    memory: Memory,
) -> None:
    """The work of `copy`. It opens no `Store`, so a whole copy loads neither Numba nor pandas."""
    if nodes is None and not bits_only and source.record.format > 1:
        record, layer = source.record, join_arrays(source.layer_arrays)
    else:
        record, layer = _rewritten_layer(source, nodes, bits_only)
    place = parse(destination)
    one, other = (f"{name}/".replace(os.sep, "/") for name in (source.files, place))
    if one.startswith(other) or other.startswith(one):
        raise StoreError("A copy cannot be its source, lie inside it or hold it. Choose another place.")
    if isinstance(place, Path) and is_zip(place):
        _copy_to_zip(source, record, layer, place, overwrite, chunk_plan(record, memory))
        return
    check_ours(files := for_writing(destination))
    job = Copy(source, Change(record, layer), chunk_plan(record, memory, files.concurrency), overwrite)
    with writing(files) as writer:
        job.run(writer)


def _rewritten_layer(source: Version, nodes: int | None, bits_only: bool) -> tuple[Record, bytes]:
    """The record and the layer's file of a copy that leaves something out, or whose source is older."""
    from bitstore.store.operations.building import under_schema

    record = replace(source.record, columns=()) if bits_only else source.record
    whole = source.layer
    layer = whole if nodes is None else whole.prefix(whole.at_most(nodes))
    # The columns whose nodes are cut off stay, as carried ones.
    layer = under_schema(layer, whole.schema, carried=bool(record.columns))
    return with_layer(record, layer), layer_to_bytes(layer)


class Copy(Job):
    def __init__(self, source: Version, change: Change, plan: Plan, overwrite: bool) -> None:
        super().__init__(None, plan, overwrite)
        self.source, self.change = source, change

    def identity(self) -> Any:
        return [self.source.commit.checksums, self.change.record.to_json()]

    def prepare(self) -> Change:
        return self.change

    def describe(self, draft: Draft, commit: Commit) -> Commit:
        return _as_version_of(self.source, commit)

    def write(self, draft: Draft) -> None:
        for index in draft.record.layouts[LAYER].indices():
            draft.read(LAYER, index)
        pending = {name: checksums == 0 for name, checksums in draft.checksums.items() if name != LAYER}
        writers = {name: draft.chunks(name) for name in pending}
        batches, workers = chunk_batches(self.source, self.plan, pending), self.plan.workers
        results = map_tasks(_copy_chunks, batches, writers, workers=workers, ahead=min(workers, 4))
        with closing(results), track("Copying", sum(int(mask.sum()) for mask in pending.values())) as advance:
            for name, written in results:
                for index, checksum in written:
                    draft.written(name, index, checksum)
                advance(len(written))


def _as_version_of(source: Version, commit: Commit) -> Commit:
    """A whole copy is the same version, so that `at` finds it under the number that a model has recorded."""
    if commit.record != source.record:
        return commit.stamped(1, "copy")
    old = source.commit
    return replace(commit, version=old.version, oldest=old.version, time=old.time, command=old.command)


def _copy_chunks(
    batch: tuple[StoredArray[Any], list[Index]], writers: dict[str, ChunkWriter[Any]]
) -> tuple[str, list[tuple[Index, int]]]:
    array, indices = batch
    writer, written = writers[array.layout.name], []
    for index in indices:
        checksum = writer.write(index, writer.layout.clip(index, array.chunk(index)))
        writer.read(index, checksum)
        written.append((index, checksum))
    return array.layout.name, written


def _copy_to_zip(
    source: Version, record: Record, layer: bytes, path: Path, overwrite: bool, plan: Plan
) -> None:
    """The archive gets its name only once it is whole and checked."""
    if path.exists():
        with closing(Archive(path)) as old:
            check_ours(old)
    make_folder(path.parent)
    with whole_file(path, overwrite, StoreError) as draft:
        with disk_space(path), zipfile.ZipFile(draft, "w") as archive:
            _fill_archive(archive, source, record, layer, plan)
        with closing(Archive(draft)) as written:
            if not inspect(written, plan).ok:
                raise StoreError(f"The copy in {path} did not read back as it was written. Check that disk.")


def _fill_archive(
    archive: zipfile.ZipFile, source: Version, record: Record, layer: bytes, plan: Plan
) -> None:
    chunks = (
        (layer if name == LAYER else source.arrays[name], layout, index)
        for name, layout in record.layouts.items()
        for index in layout.indices()
    )
    results = map_tasks(_encode_chunk, chunks, workers=plan.workers, ahead=min(plan.workers, 2))
    checksums = np.empty(record.n_chunks, "<u8")
    with closing(results), track("Copying", record.n_chunks) as advance:
        for position, (key, data, checksum) in enumerate(results):
            checksums[position] = checksum
            archive.writestr(key, data)
            advance()
    commit = _as_version_of(source, Commit("ready", record, xxh3_64_hexdigest(checksums.tobytes())))
    archive.writestr(f"{CHECKSUMS}/{commit.checksums}", checksums.tobytes())
    for key, document in metadata_files(record).items():
        archive.writestr(key, metadata_bytes(document, {}))
    archive.writestr(RECORD, commit.to_bytes())


def _encode_chunk(chunk: tuple[StoredArray[Any] | bytes, ChunkLayout, Index]) -> tuple[str, bytes, int]:
    source, layout, index = chunk
    values = source if isinstance(source, bytes) else layout.clip(index, source.chunk(index))
    return layout.key(index), layout.encode(values), layout.checksum(values)
