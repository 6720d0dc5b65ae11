"""Merging the small files that appends leave, and forgetting old versions."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bitstore import store
from bitstore.errors import BitstoreError
from bitstore.messages import option
from bitstore.runtime import Memory, Plan, map_tasks, track
from bitstore.store import Location
from bitstore.store.backends.locations import for_writing
from bitstore.store.format import log
from bitstore.store.format.columns import PartFile, encode_part
from bitstore.store.format.earlier import join_arrays
from bitstore.store.format.layout import PART_BYTES, ColumnParts
from bitstore.store.format.record import FORMAT, ColumnGroup, Commit
from bitstore.store.format.version import Version
from bitstore.store.format.writer import ChunkWriter, Draft, writing
from bitstore.store.operations.erasing import erase
from bitstore.store.operations.job import Change, Job
from bitstore.tables.block import TEXT_BYTES

# The files of a part as read, decoded, joined and encoded. A part of a wide table takes 4 × PART_BYTES.
_TASK_BYTES = 8 * PART_BYTES


def compact(location: Location, *, keep: int | None = None, memory: Memory = None) -> "store.Store":
    """Merge the small files that many appends or deletions leave, and open the result. No row changes.

    With `keep`, all but that many last versions are forgotten. `keep=1` erases all that was deleted.
    """
    if keep is not None and (not isinstance(keep, Integral) or isinstance(keep, bool) or keep < 1):
        raise BitstoreError(f"{option('keep')} is a number of versions, at least 1, not {keep!r}.")
    files, plan = for_writing(location), Plan.of(memory)
    store.open(location)
    with writing(files) as writer:
        if keep is not None:
            erase(writer, plan, int(keep))
        job = Merge(writer.version(), plan)
        if job.groups != job.base.record.columns:
            job.run(writer)
        return store.open(location)


class Merge(Job):
    """It makes no new version. Earlier versions read their rows from the merged files."""

    rewrites = True
    base: Version

    def __init__(self, base: Version, plan: Plan) -> None:
        plan = replace(plan, workers=max(plan.workers, base.files.concurrency))
        super().__init__(base, plan.reserve_tasks(_TASK_BYTES, "merging the columns"))
        record = base.record
        self.groups = record.columns and tuple(map(self._merged, record.columns, record.column_parts))

    def _file(self, parts: ColumnParts, number: int) -> PartFile:
        checksum = int(self.base.arrays[parts.name].checksums[number])
        return PartFile(self.base.files, parts.key((number,)), checksum, parts.rows(number))

    def _merged(self, group: ColumnGroup, parts: ColumnParts) -> ColumnGroup:
        sizes = np.array(group.sizes)
        fits = sizes[1:] + sizes[:-1] <= group.part_rows
        small = np.flatnonzero(np.append(fits, False) | np.append(False, fits)).tolist()
        files = (self._file(parts, number) for number in small)
        shapes = dict(zip(small, map_tasks(_shape, files, workers=self.plan.workers), strict=True))
        merged: list[int] = []
        last, n_bytes = None, 0
        for number, n_rows in enumerate(group.sizes):
            schema, size = shapes.get(number, (None, 0))
            n_bytes += size
            if (
                schema is not None
                and schema == last  # A later batch may store a column in another type.
                and merged[-1] + n_rows <= group.part_rows
                and not (group.long_cells and n_bytes > TEXT_BYTES)
                # A repair reads the rows on either side from different tables.
                and not (group.source and parts.edges[number] == group.source.rows)
            ):
                merged[-1] += n_rows
            else:
                merged.append(n_rows)
                n_bytes = size
            last = schema
        return replace(group, sizes=tuple(merged))

    def identity(self) -> Any:
        return []

    def prepare(self) -> Change:
        record = replace(self.base.record, columns=self.groups, format=FORMAT)
        return Change(record, join_arrays(self.base.layer_arrays))

    def write(self, draft: Draft) -> None:
        def tasks(old: ColumnParts, new: ColumnParts) -> Iterator[tuple[int, list[PartFile]]]:
            for number in np.flatnonzero(draft.checksums[new.name] == 0).tolist():
                yield number, [self._file(old, each) for each in old.overlapping(new.rows(number))]

        with track("Merging", int((draft.all_checksums == 0).sum())) as advance:
            for old, new in zip(self.base.record.column_parts, draft.record.column_parts, strict=True):
                results = map_tasks(
                    _merge, tasks(old, new), draft.chunks(new.name), workers=self.plan.workers
                )
                with closing(results):
                    for number, checksum in results:
                        draft.written(new.name, (number,), checksum)
                        advance()

    def describe(self, draft: Draft, commit: Commit) -> Commit:
        commit = replace(commit.as_version(self.base.commit), sweeps=True)
        return replace(commit, log=log.with_entry(draft.files, commit.log, draft.undo(commit)))


def _read(file: PartFile) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(file.content())).read(use_threads=False)


def _shape(file: PartFile) -> tuple[pa.Schema, int]:
    values = _read(file)
    return values.schema, values.nbytes


def _merge(task: tuple[int, list[PartFile]], writer: ChunkWriter[ColumnParts]) -> tuple[int, int]:
    number, files = task
    return number, writer.write((number,), encode_part(pa.concat_tables(map(_read, files))))
