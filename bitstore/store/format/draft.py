"""The next version of a store while its chunks are written, and the file that records how far it has come."""

import json
import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic

import numpy as np
from xxhash import xxh3_64_hexdigest

from bitstore.errors import StoreError
from bitstore.runtime import on_cluster
from bitstore.store.backends.files import PROGRESS, STAGE, WritableFiles
from bitstore.store.format.grid import Grid
from bitstore.store.format.layer_file import layer_from_arrays, layer_to_bytes
from bitstore.store.format.layout import LAYER, Index
from bitstore.store.format.record import MALFORMED, MAX_CHUNKS, MAX_LAYER_BYTES, Record
from bitstore.store.format.version import (
    AnyLayout,
    DamageError,
    StoredArray,
    Version,
    checked_chunk,
    decode_chunk,
    read_chunk,
    read_layer_arrays,
)

if TYPE_CHECKING:
    from bitstore.layer import Layer
    from bitstore.store.format.columns import StoredColumns

CHECKPOINT_SECONDS = 0.25


@dataclass(frozen=True)
class ChunkWriter(Generic[AnyLayout]):
    """Writes the chunks of one component, in any process. `old` is its committed version."""

    files: WritableFiles
    prefix: str
    layout: AnyLayout
    old: StoredArray[AnyLayout] | None
    local: bool
    """Whether the chunks are written on the draft's machine."""

    def _replaces(self, index: Index) -> bool:
        old = self.old.layout if self.old else None
        return old is not None and old.has(index) and old.key(index) == self.layout.key(index)

    def syncs_later(self, index: Index) -> bool:
        """The draft waits for the disk while the workers go on, unless committed values are at stake."""
        return self.local and not self._replaces(index)

    def write(self, index: Index, values: Any) -> int:
        """Write a chunk and give its checksum. An array's committed values can only replace themselves."""
        key, old = self.prefix + self.layout.key(index), self.old
        # A damaged Parquet file may be replaced by other bytes, since they depend on the library's version.
        guarded = isinstance(self.layout, Grid) and self._replaces(index)
        if old and guarded and old.layout.checksum(old.layout.clip(index, values)) != old.checksums[index]:
            raise StoreError(
                f"{key} in {self.files} came out differently from when it was committed, and was left as it "
                "is. This release reads the source files differently, so build the store again."
            )
        self.files.write(key, self.layout.encode(values), not self.syncs_later(index))
        return self.layout.checksum(values)

    def widen(self, index: Index, kept: int, words: np.ndarray) -> int:
        """Put `words` after the first `kept` words of a committed chunk of bits, and give its checksum."""
        assert self.old
        old, key = self.old, self.layout.key(index)
        on_disk = decode_chunk(old.files, key, old.layout)
        held = checked_chunk(old.files, key, old.layout, index, int(old.checksums[index]), on_disk)
        values = np.hstack([held[:, :kept], words])
        # The nodes that an append adds are mostly 0 for older rows, and so is the padding of their file.
        if np.array_equal(on_disk[: len(words), kept : values.shape[1]], words):
            return self.layout.checksum(values)
        return self.write(index, values)

    def read(self, index: Index, checksum: int) -> Any:
        return read_chunk(self.files, self.prefix + self.layout.key(index), self.layout, index, checksum)


class Draft:
    """The next version of a store. Its checksums are 0 for the chunks that are still to be written.

    A draft that grows the version `base` is written in place; one that replaces a store is `staged`.
    """

    def __init__(
        self,
        files: WritableFiles,
        check_lock: Callable[[], None],
        job: str,
        record: Record,
        base: Version | None,
        staged: bool,
    ) -> None:
        self.files, self.check_lock, self.job, self.base = files, check_lock, job, base
        self.prefix = f"{STAGE}/" if staged else ""
        self.scans: dict[int, Any] = {}
        """What scanning each batch's table found, so that a resumed job need not scan it again."""
        self._local = not on_cluster()
        self._unflushed: list[str] = []
        self._next_checkpoint = 0.0
        # The caller's thread reads the table, so others wait for the disk, which serves many in one flush.
        self._syncer = ThreadPoolExecutor(16)
        self._syncing: list[Future[None]] = []
        self._lay_out(record)
        if base:
            self._inherit(base.record, {name: array.checksums for name, array in base.arrays.items()})

    def _lay_out(self, record: Record) -> None:
        self.record = record
        self.all_checksums = np.zeros(record.n_chunks, "<u8")
        ends = np.cumsum([math.prod(layout.counts) for layout in record.layouts.values()])
        parts = zip(record.layouts.values(), np.split(self.all_checksums, ends[:-1]), strict=True)
        self.checksums = {layout.name: part.reshape(layout.counts) for layout, part in parts}

    def _inherit(self, record: Record, checksums: Mapping[str, np.ndarray]) -> None:
        for name in record.layouts.keys() & self.record.layouts.keys():
            kept = self.record.layouts[name].unchanged_from(record.layouts[name])
            self.checksums[name][kept] = checksums[name][kept]

    def grow(self, record: Record) -> None:
        """Go on with a larger record, once the chunks written so far have shown what it must be."""
        record.check_limits()
        earlier = self.record, self.checksums
        self._lay_out(record)
        self._inherit(*earlier)

    def chunks(self, name: str) -> ChunkWriter[Any]:
        old = self.base.arrays.get(name) if self.base else None
        return ChunkWriter(self.files, self.prefix, self.record.layouts[name], old, self._local)

    def read(self, name: str, index: Index) -> Any:
        return self.chunks(name).read(index, int(self.checksums[name][index]))

    def columns(self) -> "StoredColumns":
        from bitstore.store.format.columns import StoredColumns  # It loads Arrow, which a copy does not need.

        return StoredColumns(self.files, self.record, self.checksums, self.prefix)

    def written(self, name: str, index: Index, checksum: int) -> None:
        key = self.prefix + self.record.layouts[name].key(index)
        if self.chunks(name).syncs_later(index):
            self._syncing.append(self._syncer.submit(self.files.sync, key))
        self._unflushed.append(key)
        self.checksums[name][index] = checksum
        if time.monotonic() > self._next_checkpoint:
            self.checkpoint()

    def abandon(self) -> None:
        """Mark this draft as one that cannot be resumed, so that a later job may delete its chunks."""
        self.job = ""

    def flush(self, *others: str) -> None:
        for syncing in self._syncing:
            syncing.result()
        self.files.flush([*self._unflushed, *others])
        self._unflushed, self._syncing = [], []

    def checkpoint(self) -> None:
        self.check_lock()
        started = time.monotonic()
        self.flush()
        header = {
            "job": self.job,
            "base": self.base and self.base.commit.checksums,
            "prefix": self.prefix,
            "record": self.record.to_json(),
            "scans": self.scans,
        }
        data = json.dumps(header).encode() + b"\n" + self.all_checksums.tobytes()
        self.files.write(PROGRESS, xxh3_64_hexdigest(data).encode() + data)
        self.flush(PROGRESS)
        # A large or distant store spends at most a tenth of its time on this.
        self._next_checkpoint = started + np.clip(10 * (time.monotonic() - started), CHECKPOINT_SECONDS, 60)

    @classmethod
    def from_checkpoint(
        cls, files: WritableFiles, check_lock: Callable[[], None], base: Version | None
    ) -> "Draft | None":
        """The draft that an earlier writer left, if it grows this very `base`."""
        data = files.read(PROGRESS, MAX_LAYER_BYTES + 8 * MAX_CHUNKS)
        if not data or data[:16] != xxh3_64_hexdigest(data[16:]).encode():
            return None
        header, _, checksums = data[16:].partition(b"\n")
        try:
            fields = json.loads(header)
            if not fields["job"] or fields["base"] != (base and base.commit.checksums):
                return None
            record = Record.from_json(fields["record"])
            draft = cls(files, check_lock, fields["job"], record, base, bool(fields["prefix"]))
            draft.all_checksums[:] = np.frombuffer(checksums, "<u8")
            draft.scans = {int(number): scan for number, scan in fields["scans"].items()}
        except MALFORMED:
            return None
        return draft

    def write_layer(self, layer: "Layer") -> None:
        if LAYER in self.checksums and not self.checksums[LAYER].all():
            data, chunks = layer_to_bytes(layer), self.chunks(LAYER)
            for index in chunks.layout.indices():
                self.written(LAYER, index, chunks.write(index, data))
        self.checkpoint()  # It also records what the job has changed in the draft since it started.

    def written_layer(self) -> "Layer | None":
        """The layer that an interrupted run stored, if it is whole."""
        try:
            return layer_from_arrays(self.record, read_layer_arrays(self.files, self.record, self.prefix))
        except DamageError:
            return None
