"""Finding a store's damage, and repairing it on request."""

from collections.abc import Container
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.runtime import Memory, tell, track
from bitstore.store import Location
from bitstore.store.backends.files import RECORD, Files
from bitstore.store.backends.locations import for_reading, for_writing
from bitstore.store.format.layout import COLUMNS, LAYER, Index
from bitstore.store.format.record import read_commit
from bitstore.store.format.version import DamageError, StoredArray, Version
from bitstore.store.format.writer import writing
from bitstore.store.operations.chunk_tasks import chunk_batches, chunk_workers, map_chunks

if TYPE_CHECKING:
    from bitstore.layer import Layer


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
    repair: bool = False,
    like: "Location | Layer | None" = None,
    memory: Memory = None,
) -> Report:
    """Read every chunk and report those that are missing, damaged or misplaced.

    With `repair`, damaged bits are computed again from the stored columns. `sources`, the tables that the
    store was made from, imply `repair`, and also mend the columns, the target and the ids. A lost layer that
    came from another store needs that store as `like`.
    """
    report = inspect(for_reading(location), memory)
    if sources is None and (report.ok or not repair):
        return report
    if not report.ok:
        report = _repair(location, report, sources, like, memory)
    if report.ok and sources is not None:
        _upgrade(location, sources, memory)
    return report


def _repair(location: Location, found: Report, sources: Any, like: Any, memory: Memory) -> Report:
    # These load Numba and pandas, which checking alone does not need.
    from bitstore.store.operations.inputs import Inputs
    from bitstore.store.operations.repairing import repair_chunks, restore_checksums

    inputs, files = Inputs.of_several(sources), for_writing(location)
    with writing(files) as writer:
        inputs.check_stored_in(writer.version().record)
        restore_checksums(writer)
        repair_chunks(writer, set(found.damaged), inputs, like, memory)
        # Lost checksums hid all other damage. Otherwise the files that were intact need no second look.
        left = inspect(files, memory, found.damaged if found.n_chunks else None)
    repaired = {key: problem for key, problem in found.damaged.items() if key not in left.damaged}
    return replace(left, repaired=repaired)


def _upgrade(location: Location, sources: Any, memory: Memory) -> None:
    """A store from format 1 gains its columns, if all its sources are at hand and it can be written to."""
    from bitstore.store.operations.inputs import Inputs
    from bitstore.store.operations.upgrading import store_columns

    commit = read_commit(for_reading(location))
    if commit and commit.record and commit.record.columns is None:
        try:
            if (inputs := Inputs.of_several(sources)).are_all_of(commit.record.batches):
                with writing(for_writing(location)) as writer:
                    store_columns(writer, inputs, memory)
        except (BitstoreError, OSError) as error:
            tell(f"The store is intact, but the table's columns could not be added to it. {error}")


def inspect(files: Files, memory: Memory, keys: Container[str] | None = None) -> Report:
    """Check the metadata, and all chunks or those with these keys."""
    while True:
        version = Version(files, read_commit(files))
        report = _inspect(version, memory, keys)
        if report.ok or read_commit(files) == version.commit:  # Otherwise a writer committed while we looked.
            return report


def _inspect(version: Version, memory: Memory, keys: Container[str] | None) -> Report:
    record, damage = version.record, version.damaged_metadata()
    try:
        version.checksums.values  # noqa: B018 (without them, no chunk can be judged)
    except DamageError as error:
        return Report(0, {problem.key: problem.problem for problem in (*damage, error)})
    workers = chunk_workers(record, memory)
    wanted = {
        name: np.reshape(
            [keys is None or layout.key(index) in keys for index in layout.indices()], layout.counts
        )
        for name, layout in record.layouts.items()
    }
    with track("Verifying", sum(mask.sum() for mask in wanted.values())) as advance:
        for count, found in map_chunks(_check, chunk_batches(version, workers, wanted), workers=workers):
            damage += found
            advance(count)
    from_sources = (
        ("target/c/", "ids/c/", f"{COLUMNS}/")
        if record.columns
        else ("target/c/", "ids/c/", "bits/c/", f"{LAYER}/")
    )
    needs_sources = any(
        error.key.startswith(from_sources) and not error.key.endswith(RECORD) for error in damage
    )
    return Report(record.n_chunks, {error.key: error.problem for error in damage}, {}, needs_sources)


def _check(batch: tuple[StoredArray[Any], list[Index]]) -> tuple[int, list[DamageError]]:
    (array, indices), damage = batch, []
    for index in indices:
        try:
            array.chunk(index)
        except DamageError as error:
            damage.append(DamageError(*error.args))  # without the traceback, which holds the chunk
    return len(indices), damage
