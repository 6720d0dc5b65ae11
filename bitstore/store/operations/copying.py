"""Copying a store, or its first nodes, between a folder, a zip file and S3."""

import json
import os
import zipfile
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_hexdigest

from bitstore import store
from bitstore.errors import StoreError
from bitstore.runtime import Memory, map_tasks, track
from bitstore.runtime.outputs import whole_file
from bitstore.store import Location, Store
from bitstore.store.backends.files import CHECKSUMS, RECORD, Archive, WritableFiles, make_folder, sync_folder
from bitstore.store.backends.locations import for_writing, is_zip, parse
from bitstore.store.format.draft import ChunkWriter
from bitstore.store.format.grid import Grid, Index
from bitstore.store.format.record import Commit, Record, json_checksum
from bitstore.store.format.version import StoredArray, Version
from bitstore.store.format.writer import disk_space, writing
from bitstore.store.operations.layers import with_layer
from bitstore.store.operations.outputs import check_ours, existing, taken
from bitstore.store.operations.verifying import chunk_batches, inspect, plan_chunks


def copy(
    location: Location,
    destination: Location,
    *,
    nodes: int | None = None,
    overwrite: bool = False,
    memory: Memory = None,
) -> Store:
    """Copy a store, or its first `nodes` nodes, to a folder, a .zip file or s3://, and open the copy.

    Every chunk is checked as it is read, and again after it is written. The source stays.
    """
    source = location if isinstance(location, Store) else store.open(location)
    record = with_layer(
        source.version.record, source.layer.prefix(source.n_nodes if nodes is None else nodes)
    )
    place = parse(destination)
    one, other = (f"{name}/".replace(os.sep, "/") for name in (source.location, place))
    if one.startswith(other) or other.startswith(one):
        raise StoreError("A copy cannot be its source, lie inside it or hold it. Choose another place.")
    if isinstance(place, Path) and is_zip(place):
        _copy_to_zip(source.version, record, place, overwrite, memory)
    else:
        _copy_to_files(source.version, record, for_writing(destination), overwrite, memory)
    return store.open(destination)


def _copy_to_files(
    source: Version, record: Record, files: WritableFiles, overwrite: bool, memory: Memory
) -> None:
    check_ours(files)
    plan = plan_chunks(record, memory)
    job = json_checksum([source.commit.checksums, asdict(record)])
    with writing(files) as writer:
        if writer.recovered == job:
            return
        commit, draft = existing(files, overwrite), writer.resume(job)
        if commit and commit.record:
            raise StoreError(f"{files} exists. Choose another name, or replace it with --overwrite.")
        if commit and not draft and writer.interrupted():
            raise taken(files, commit)
        draft = draft or writer.start(job, record)
        lacking = {name: checksums == 0 for name, checksums in draft.checksums.items()}
        writers = {name: draft.chunks(name) for name in lacking}
        results = map_tasks(_copy_chunks, chunk_batches(source, lacking), writers, workers=plan.workers)
        total = sum(int(mask.sum()) for mask in lacking.values())
        with draft.committing(), closing(results), track("Copying", total) as advance:
            for name, written in results:
                for index, checksum in written:
                    draft.written(name, index, checksum)
                advance(len(written))


def _copy_chunks(
    batch: tuple[StoredArray, list[Index]], writers: dict[str, ChunkWriter]
) -> tuple[str, list[tuple[Index, int]]]:
    array, indices = batch
    writer, written = writers[array.grid.name], []
    for index in indices:
        checksum = writer.write(index, writer.grid.clip(index, array.chunk(index)))
        writer.read(index, checksum)
        written.append((index, checksum))
    return array.grid.name, written


def _copy_to_zip(source: Version, record: Record, path: Path, overwrite: bool, memory: Memory) -> None:
    """The archive gets its name only once it is whole and checked."""
    if path.exists():
        check_ours(Archive(path))
    make_folder(path.parent)
    with whole_file(path, overwrite, StoreError) as draft:
        with disk_space(path), zipfile.ZipFile(draft, "w") as archive:
            _fill_archive(archive, source, record, memory)
        if not inspect(Archive(draft), memory).ok:
            raise StoreError(f"The copy in {path} did not read back as it was written. Check that disk.")
    sync_folder(path.parent)


def _fill_archive(archive: zipfile.ZipFile, source: Version, record: Record, memory: Memory) -> None:
    chunks = ((source.arrays[name], index) for name, grid in record.grids.items() for index in grid.indices())
    results = map_tasks(
        _encode_chunk, chunks, record.grids, workers=plan_chunks(record, memory).workers, ahead=2
    )
    checksums = np.empty(record.n_chunks, "<u8")
    with closing(results), track("Copying", record.n_chunks) as advance:
        for position, (key, data, checksum) in enumerate(results):
            checksums[position] = checksum
            archive.writestr(key, data)
            advance()
    commit = Commit("ready", record, xxh3_64_hexdigest(checksums.tobytes()))
    archive.writestr(f"{CHECKSUMS}/{commit.checksums}", checksums.tobytes())
    for key, document in record.metadata().items():
        archive.writestr(key, json.dumps(document, indent=1))
    archive.writestr(RECORD, commit.to_bytes())


def _encode_chunk(chunk: tuple[StoredArray, Index], grids: dict[str, Grid]) -> tuple[str, bytes, int]:
    array, index = chunk
    grid = grids[array.grid.name]
    values = grid.clip(index, array.chunk(index))
    return grid.key(index), grid.encode(values), grid.checksum(values)
