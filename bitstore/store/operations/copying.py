"""Copying a store, a version or a part of it, between a folder, a zip file and S3."""

import os
import zipfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from bitstore import store
from bitstore.errors import StoreError
from bitstore.io.outputs import check_file, whole_file
from bitstore.io.scratch import scratch_folder
from bitstore.messages import option
from bitstore.runtime import Memory, Plan, map_tasks, track
from bitstore.store import Location
from bitstore.store.backends.archive import Archive
from bitstore.store.backends.files import CHECKSUMS, HASHED, RECORD
from bitstore.store.backends.folder import make_folder
from bitstore.store.backends.locations import for_reading, for_writing, is_zip, parse
from bitstore.store.format.earlier import At, join_arrays
from bitstore.store.format.layout import LAYER, ChunkLayout, Index
from bitstore.store.format.record import (
    Commit,
    Record,
    metadata_bytes,
    metadata_files,
    read_commit,
)
from bitstore.store.format.version import (
    StoredArray,
    Version,
    layer_to_bytes,
    open_version,
)
from bitstore.store.format.writer import ChunkWriter, Draft, check_ours, disk_space, writing
from bitstore.store.operations.job import OVERWRITTEN, Change, Job
from bitstore.store.operations.verifying import chunk_batches, chunk_plan, inspect


def copy(
    location: Location,
    destination: Location,
    *,
    at: At = None,
    where: "store.Conditions" = None,
    without: "store.ColumnNames" = None,
    nodes: int | None = None,
    bits_only: bool = False,
    overwrite: bool = False,
    memory: Memory = None,
) -> "store.Store":
    """Copy one version of a store to a folder, a .zip file or s3://, and open the copy. The source stays.

    `at` names an earlier version, `where` chooses rows, `without` leaves columns out, and `nodes` keeps to
    the first nodes. With `bits_only`, the copy has the bits, the layer, the target and the ids, but not the
    table's columns. Every chunk is checked as it is read.

    The copy holds nothing of rows and columns that were deleted or left out. So if it lacks rows, its layer
    is fitted again.
    """
    if isinstance(location, store.View) and not isinstance(location, store.Store):
        raise StoreError(
            f"A selection cannot be copied. Copy its store, with {option('where')} and {option('without')}."
        )
    is_open = isinstance(location, store.Store) and at is None
    source = location.snapshot if is_open else open_version(for_reading(location), at)  # type: ignore[union-attr]
    copy_version(source, destination, nodes, bits_only, overwrite, memory, where, without)
    return store.open(destination)


def copy_version(
    source: Version,
    destination: Location,
    nodes: int | None = None,
    bits_only: bool = False,
    overwrite: bool = False,
    memory: Memory | Plan = None,
    where: Any = None,
    without: Any = None,
) -> None:
    """The work of `copy`. It opens no `Store`, so a whole copy loads neither Numba nor pandas."""
    place = parse(destination)
    one, other = (f"{name}/".replace(os.sep, "/") for name in (source.files, place))
    if one.startswith(other) or other.startswith(one):
        raise StoreError("A copy cannot be its source, lie inside it or hold it. Choose another place.")
    to_zip = isinstance(place, Path) and is_zip(place)
    job: Job
    if where or without or source.record.deleted_at or _holds_overwritten(source, memory):
        from bitstore.store.operations.erasing import CopyRemains

        job = CopyRemains.of(source, where, without, nodes, bits_only, overwrite, Plan.of(memory))
        if to_zip:
            check_file(Path(str(place)), overwrite, StoreError)
            with TemporaryDirectory(dir=scratch_folder()) as folder:
                _run(job, folder)
                copy_version(
                    open_version(for_reading(folder)), destination, overwrite=overwrite, memory=job.plan
                )
            return
    else:
        record, layer = _record_and_layer(source, nodes, bits_only)
        if to_zip:
            _copy_to_zip(source, record, layer, Path(str(place)), overwrite, chunk_plan(record, memory))
            return
        plan = chunk_plan(record, memory, for_writing(destination).concurrency)
        job = Copy(source, Change(record, layer), plan, overwrite)
    _run(job, destination)


def _run(job: Job, destination: Location) -> None:
    check_ours(files := for_writing(destination))
    with writing(files) as writer:
        job.run(writer)


def _record_and_layer(source: Version, nodes: int | None, bits_only: bool) -> tuple[Record, bytes]:
    is_newest = read_commit(source.files.store) == source.commit
    record = source.record if is_newest else source.record.without_caches()
    if nodes is None and not bits_only and record.format > 1:
        return record, join_arrays(source.layer_arrays)
    from bitstore.store.operations.erasing import narrowed

    change = narrowed(record, source.layer, nodes, bits_only)
    return change.record, layer_to_bytes(change.layer)  # type: ignore[arg-type]


def _arrays(source: Version, record: Record) -> dict[str, StoredArray[Any]]:
    """Where each component of a copy is read from. It may have fewer named files than the source."""
    return source.arrays | {HASHED: replace(source.arrays[HASHED], layout=record.hashed)}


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
        batches, workers = (
            chunk_batches(_arrays(self.source, draft.record), self.plan, pending),
            self.plan.workers,
        )
        results = map_tasks(_copy_chunks, batches, writers, workers=workers, ahead=min(workers, 4))
        with closing(results), track("Copying", sum(int(mask.sum()) for mask in pending.values())) as advance:
            for name, written in results:
                for index, checksum in written:
                    draft.written(name, index, checksum)
                advance(len(written))


def _as_version_of(source: Version, commit: Commit) -> Commit:
    """A whole copy is the same version, so that `at` finds it under the number that a model has recorded."""
    new, old_record = commit.record, source.record
    if not new or (new.layer_file, new.columns) != (old_record.layer_file, old_record.columns):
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
    arrays = _arrays(source, record)
    chunks = (
        (layer if name == LAYER else arrays[name], layout, index)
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


def _holds_overwritten(source: Version, memory: Memory | Plan) -> bool:
    if OVERWRITTEN not in source.record.notes:
        return False
    from bitstore.store.operations.erasing import Remains

    return Remains(source, range(source.record.rows), (), Plan.of(memory)).has_unused_values
