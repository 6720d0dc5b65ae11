"""Finding a store's damage, and computing it again from the source files."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from bitstore.errors import StoreError
from bitstore.layer import Layer
from bitstore.runtime import Memory, Plan, map_tasks, track
from bitstore.store import Location
from bitstore.store.backends.files import CHECKSUMS, Files
from bitstore.store.backends.locations import for_reading, for_writing
from bitstore.store.format.grid import Index
from bitstore.store.format.record import Record
from bitstore.store.format.version import DamageError, StoredArray, Version, latest
from bitstore.store.format.writer import Writer, writing
from bitstore.store.operations.encoding import encode, needed_rows
from bitstore.store.operations.inputs import Inputs
from bitstore.store.operations.layers import recreated, with_layer
from bitstore.tables import Table

TASK_CHUNKS = 32


@dataclass(frozen=True)
class Report:
    """Files are named by their path in the store, such as bits/c/3/0."""

    n_chunks: int
    damaged: dict[str, str]
    """What is wrong with each file that is still damaged."""
    repaired: dict[str, str] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        return not self.damaged

    def __bool__(self) -> bool:
        return self.ok


def verify(
    location: Location, sources: Any = None, *, like: Location | Layer | None = None, memory: Memory = None
) -> Report:
    """Read every chunk and report those that are missing, damaged or misplaced.

    With `sources`, the tables that were built and appended, the damage is repaired. A damaged layer that
    came from another store needs that store as `like`.
    """
    found = inspect(for_reading(location), memory)
    if found.ok or sources is None:
        return found
    files, inputs = for_writing(location), Inputs.of_several(sources)
    with writing(files) as writer:
        _repair(writer, set(found.damaged), inputs, like, memory)
        left = inspect(files, memory)
    repaired = {key: problem for key, problem in found.damaged.items() if key not in left.damaged}
    return Report(left.n_chunks, left.damaged, repaired)


def inspect(files: Files, memory: Memory) -> Report:
    version, damage = latest(files)
    record = version.record
    try:
        version.checksums.values  # noqa: B018 (without them, no chunk can be judged)
    except DamageError as error:
        return Report(0, {problem.key: problem.problem for problem in (*damage, error)})
    workers = plan_chunks(record, memory).workers
    with track("Verifying", record.n_chunks) as advance:
        for count, found in map_tasks(_check, chunk_batches(version), workers=workers):
            damage += found
            advance(count)
    return Report(record.n_chunks, {error.key: error.problem for error in damage})


def plan_chunks(record: Record, memory: Memory) -> Plan:
    """For tasks that hold one chunk at a time, in its stored, decoded and encoded forms."""
    largest = max(grid.chunk_bytes for grid in record.grids.values() if grid.dtype != "string")
    return Plan.of(memory).reserve_tasks(6 * largest, "reading this store")


def chunk_batches(
    version: Version, wanted: dict[str, np.ndarray] | None = None
) -> Iterator[tuple[StoredArray, list[Index]]]:
    """All chunks, or those that the masks pick, a few at a time."""
    for name, array in version.arrays.items():
        indices = array.grid.indices() if wanted is None else map(tuple, np.argwhere(wanted[name]).tolist())
        while batch := list(islice(indices, TASK_CHUNKS)):
            yield array, batch


def _check(batch: tuple[StoredArray, list[Index]]) -> tuple[int, list[DamageError]]:
    (array, indices), damage = batch, []
    for index in indices:
        try:
            array.chunk(index)
        except DamageError as error:
            damage.append(DamageError(*error.args))  # without the traceback, which holds the chunk
    return len(indices), damage


def _repair(writer: Writer, damaged: set[str], inputs: Inputs, like: Any, memory: Memory) -> None:
    base = writer.version()
    record = base.record
    inputs.check_stored_in(record)
    everything = any(key.startswith(CHECKSUMS) for key in damaged)
    if everything or any(key.startswith("layer/") and "/c/" in key for key in damaged):
        layer, tables = recreated(record, record.nodes, inputs, like, memory)
    else:
        layer, tables = base.layer(), dict[int, Table]()
    draft = (
        writer.start("repair", with_layer(record, layer))
        if everything
        else writer.start("repair", record, base)
    )
    for name, grid in record.grids.items():
        for index in grid.indices():
            if grid.key(index) in damaged:
                draft.checksums[name][index] = 0
    needed, start = needed_rows(draft), 0
    for number, batch in enumerate(record.batches):
        stop = start + batch.rows
        if number not in tables and ((needed[:, 0] < stop) & (start < needed[:, 1])).any():
            tables[number] = inputs.reopen(record, number, layer.schema, memory)
        if batch.labels and "target" in record.grids:
            size = record.chunks["target"][0]
            if not draft.checksums["target"][start // size : -(-stop // size)].all():
                raise StoreError(
                    "The damaged target was given apart from its table, so it cannot be read again. Build "
                    "the store anew, with overwrite=True."
                )
        start = stop
    encode(draft, layer, tables, inputs, memory)
