"""Finding a store's damage, and repairing it on request."""

from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from bitstore.errors import StoreError
from bitstore.messages import option
from bitstore.runtime import Memory, Plan, map_tasks, on_cluster, track
from bitstore.store import Location
from bitstore.store.backends.files import KEPT, RECORD, Files
from bitstore.store.backends.locations import for_reading, for_writing
from bitstore.store.format import log
from bitstore.store.format.damage import DamageError
from bitstore.store.format.earlier import At, kept_key
from bitstore.store.format.layout import COLUMNS, LAYER, MAX_FILE_BYTES, PART_BYTES, Index
from bitstore.store.format.record import Record, read_commit
from bitstore.store.format.version import StoredArray, Version
from bitstore.store.format.writer import writing

if TYPE_CHECKING:
    from bitstore.layer import Layer

TASK_CHUNKS = 32
SERIAL_CHUNKS = 32
"""One thread is done with so few chunks in less time than it takes to import Dask."""


@dataclass(frozen=True)
class Report:
    """Files are named by their path in the store, such as bits/c/3/0."""

    n_chunks: int
    damaged: dict[str, str]
    """What is wrong with each file that is still damaged."""
    repaired: dict[str, str] = field(default_factory=dict)
    needs_sources: bool = False
    """Whether a repair would need source files, because the store cannot compute all the damage again."""

    @property
    def ok(self) -> bool:
        return not self.damaged

    def __bool__(self) -> bool:
        return self.ok


def verify(
    location: Location,
    sources: Any = None,
    *,
    at: At = None,
    repair: bool = False,
    like: "Location | Layer | None" = None,
    memory: Memory = None,
) -> Report:
    """Read every chunk and report those that are missing, damaged or misplaced.

    That covers the files of all versions, or only those of the version `at`.

    With `repair`, damaged bits are computed again from the stored columns. `sources`, the tables that the
    store was made from, imply `repair`, and also mend the columns, the target and the ids. A lost layer that
    came from another store needs that store as `like`.
    """
    if at is not None and (repair or sources is not None):
        raise StoreError(f"A repair covers all versions, so leave {option('at')} out.")
    found = inspect(for_reading(location), memory, at=at)
    if found.ok or not (repair or sources is not None):
        return found
    # This loads Numba and pandas, which checking alone does not need.
    from bitstore.store.operations.repairing import repair_store

    plan, files = Plan.of(memory), for_writing(location)
    with writing(files) as writer:
        repair_store(writer, set(found.damaged), sources, like, plan)
        # Lost checksums hid all other damage. Otherwise the files that were intact need no second look.
        left = inspect(files, plan, found.damaged if found.n_chunks else None)
    repaired = {key: problem for key, problem in found.damaged.items() if key not in left.damaged}
    return replace(left, repaired=repaired)


def inspect(files: Files, memory: Memory | Plan, keys: Container[str] | None = None, at: At = None) -> Report:
    """Check the metadata, and all chunks or those with these keys."""
    while True:
        commit = read_commit(files)
        report = _inspect(Version(files, commit, at), memory, keys, with_earlier=at is None)
        if report.ok or read_commit(files) == commit:  # Otherwise a writer committed while we looked.
            return report


def _inspect(
    version: Version, memory: Memory | Plan, keys: Container[str] | None, with_earlier: bool
) -> Report:
    record, damage = version.record, version.damaged_metadata()
    try:
        version.checksums.values  # noqa: B018 (without them, no chunk can be judged)
    except DamageError as error:
        return Report(0, {problem.key: problem.problem for problem in (*damage, error)})
    plan = chunk_plan(record, memory)
    if version.commit is not version.newest:
        keys = record.without_caches().chunk_keys()
    damage += _damaged_chunks(version, keys, plan, "Verifying")
    if with_earlier:
        damage += _damaged_pages(version)
        with suppress(DamageError):  # The log ends at a page that is lost.
            for earlier, kept in version.earlier():
                damage += _damaged_kept_files(earlier, kept, plan)
    from_sources = (
        ("target/c/", "ids/c/", f"{COLUMNS}/")
        if record.columns
        else ("target/c/", "ids/c/", "bits/c/", f"{LAYER}/")
    )
    needs_sources = any(
        error.key.startswith(from_sources) and not error.key.endswith(RECORD) for error in damage
    )
    return Report(record.n_chunks, {error.key: error.problem for error in damage}, {}, needs_sources)


def _damaged_chunks(
    version: Version, keys: Container[str] | None, plan: Plan, label: str | None
) -> list[DamageError]:
    wanted = {
        name: np.array(
            [keys is None or layout.key(index) in keys for index in layout.indices()], bool
        ).reshape(layout.counts)
        for name, layout in version.record.layouts.items()
    }
    damage = []
    with track(label, sum(mask.sum() for mask in wanted.values())) as advance:
        batches = chunk_batches(version.arrays, plan, wanted)
        for count, found in map_tasks(_check, batches, workers=plan.workers, ahead=min(plan.workers, 4)):
            damage += found
            advance(count)
    return damage


def _damaged_pages(version: Version) -> Iterator[DamageError]:
    for digest in version.commit.log:
        for key in log.page_keys(digest):
            if (data := version.files.read(key, MAX_FILE_BYTES)) is None or xxh3_64_hexdigest(data) != digest:
                yield DamageError.of(version.files, key, data)


def _damaged_kept_files(version: Version, keys: set[str], plan: Plan) -> Iterator[DamageError]:
    n_later = version.newest.version - version.number
    problem = (
        f"is missing or damaged, and version {version.number} needs it (to forget that version, use "
        f"`compact` with {option('keep', n_later)})"
    )
    for error in _damaged_chunks(version, keys, plan, None):
        key = error.key if error.key.startswith(KEPT) else kept_key(version.number + 1, error.key)
        yield DamageError(error.store, key, problem)


def _check(batch: tuple[StoredArray[Any], list[Index]]) -> tuple[int, list[DamageError]]:
    (array, indices), damage = batch, []
    for index in indices:
        try:
            array.chunk(index)
        except DamageError as error:
            damage.append(DamageError(*error.args))  # without the traceback, which holds the chunk
    return len(indices), damage


def chunk_plan(record: Record, memory: Memory | Plan, concurrency: int = 1) -> Plan:
    """The plan of a pass whose tasks each hold one chunk in its stored, decoded and encoded forms."""
    if record.n_chunks <= SERIAL_CHUNKS and not on_cluster() and not isinstance(memory, Plan):
        memory = Plan.of(memory, workers=1)
    plan = Plan.of(memory).reserve(2 * record.layer_bytes, "this store's layer")
    largest = max(grid.chunk_bytes for grid in record.grids.values() if grid.dtype != "string")
    task_bytes = max(6 * largest, PART_BYTES * bool(record.columns))
    return replace(plan, workers=max(plan.workers, concurrency)).reserve_tasks(
        task_bytes, "reading this store"
    )


def chunk_batches(
    arrays: Mapping[str, StoredArray[Any]], plan: Plan, wanted: dict[str, np.ndarray]
) -> Iterator[tuple[StoredArray[Any], list[Index]]]:
    """The chunks that the masks pick, a few at a time."""
    size = min(TASK_CHUNKS, max(1, sum(mask.size for mask in wanted.values()) // (2 * plan.workers)))
    for name, mask in wanted.items():
        array, indices = arrays[name], map(tuple, np.argwhere(mask).tolist())
        while batch := list(islice(indices, size)):
            yield array, batch
