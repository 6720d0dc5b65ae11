"""The next version of a store: its chunks are written first, and one write of the record commits them."""

import json
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from bitstore.errors import StoreError
from bitstore.layer import Layer
from bitstore.runtime import on_cluster
from bitstore.store.backends.files import CHECKSUMS, PROGRESS, WritableFiles
from bitstore.store.format.grid import Grid, Index
from bitstore.store.format.record import Commit, Record
from bitstore.store.format.version import StoredArray, Version, layer_from_arrays, layer_to_arrays, read_chunk

if TYPE_CHECKING:
    from bitstore.store.format.writer import Writer

CHECKPOINT_SECONDS = 0.25


@dataclass(frozen=True)
class ChunkWriter:
    """Writes the chunks of one array, in any process. `old` is the committed array that it grows."""

    files: WritableFiles
    prefix: str
    grid: Grid
    old: StoredArray | None
    local: bool
    """Whether the chunks are written on the draft's machine."""

    def syncs_later(self, index: Index) -> bool:
        """The draft waits for the disk while the workers go on, unless committed values are at stake."""
        return self.local and not (self.old and self.old.has(index))

    def write(self, index: Index, values: np.ndarray) -> int:
        """Write a chunk and give its checksum. Committed values can only be replaced by themselves."""
        key, old = self.prefix + self.grid.key(index), self.old
        if old and old.has(index) and old.grid.checksum(old.grid.clip(index, values)) != old.checksums[index]:
            raise StoreError(
                f"{key} in {self.files} came out differently from when it was committed, and was left as it "
                "is. Check that the source files are the ones stored."
            )
        self.files.write(key, self.grid.encode(values), not self.syncs_later(index))
        return self.grid.checksum(values)

    def read(self, index: Index, checksum: int) -> np.ndarray:
        return read_chunk(self.files, self.prefix + self.grid.key(index), self.grid, index, checksum)


class Draft:
    """The next version of a store. Its checksums are 0 for the chunks that are still to be written."""

    def __init__(self, writer: "Writer", job: str, record: Record, base: Version | None, prefix: str) -> None:
        self.writer, self.job, self.record, self.base, self.prefix = writer, job, record, base, prefix
        self.all_checksums = np.zeros(record.n_chunks, "<u8")
        ends = np.cumsum([math.prod(grid.counts) for grid in record.grids.values()])
        parts = zip(record.grids.values(), np.split(self.all_checksums, ends[:-1]), strict=True)
        self.checksums = {grid.name: part.reshape(grid.counts) for grid, part in parts}
        self.scans: dict[int, Any] = {}
        """What scanning each batch's table settled, so that a resumed job need not scan it again."""
        self._local = not on_cluster()
        self._unflushed: list[str] = []
        self._next_checkpoint = 0.0

    def chunks(self, name: str) -> ChunkWriter:
        old = self.base.arrays[name] if self.base else None
        return ChunkWriter(self.writer.files, self.prefix, self.record.grids[name], old, self._local)

    def written(self, name: str, index: Index, checksum: int) -> None:
        key = self.prefix + self.record.grids[name].key(index)
        if self.chunks(name).syncs_later(index):
            self.writer.files.sync(key)
        self._unflushed.append(key)
        self.checksums[name][index] = checksum
        if time.monotonic() > self._next_checkpoint:
            self.checkpoint()

    def abandon(self) -> None:
        """No later job goes on from this draft, or has to ask before it clears the chunks away."""
        self.job = ""

    def _flush(self, *others: str) -> None:
        self.writer.files.flush([*self._unflushed, *others])
        self._unflushed = []

    def checkpoint(self) -> None:
        self.writer.check_lock()
        self._flush()
        started = time.monotonic()
        header = {
            "job": self.job,
            "base": self.base and self.base.commit.checksums,
            "prefix": self.prefix,
            "record": self.record.to_json(),
            "scans": self.scans,
        }
        data = json.dumps(header).encode() + b"\n" + self.all_checksums.tobytes()
        self.writer.files.write(PROGRESS, xxh3_64_hexdigest(data).encode() + data)
        self._flush(PROGRESS)
        # A large or distant store spends at most a tenth of its time on this.
        self._next_checkpoint = started + max(CHECKPOINT_SECONDS, 10 * (time.monotonic() - started))

    def write_layer(self, layer: Layer) -> None:
        for part, values in layer_to_arrays(layer).items():
            chunks = self.chunks(name := f"layer/{part}")
            for index in chunks.grid.indices():
                if not self.checksums[name][index]:
                    self.written(name, index, chunks.write(index, values[chunks.grid.region(index)]))
        self.checkpoint()

    def written_layer(self) -> Layer | None:
        """The layer that an interrupted run stored, if it is whole."""
        arrays = {}
        for part, (dtype, _) in self.record.layer_arrays.items():
            chunks, checksums = self.chunks(f"layer/{part}"), self.checksums[f"layer/{part}"]
            try:
                pieces = [chunks.read(index, int(checksums[index])) for index in chunks.grid.indices()]
            except StoreError:
                checksums[:] = 0
                return None
            arrays[part] = np.concatenate([np.empty(0, dtype), *pieces])
        return layer_from_arrays(self.record, arrays)

    @contextmanager
    def committing(self) -> Iterator[None]:
        """Commit when the block ends. If it fails or is interrupted, save how far it came."""
        try:
            yield
        except BaseException:
            with suppress(OSError, StoreError):
                self.checkpoint()
            raise
        if not self.all_checksums.all():
            raise StoreError(
                "The table gave fewer rows than it had before. Did it change? Nothing was committed."
            )
        data = self.all_checksums.tobytes()
        commit = Commit("settling", self.record, xxh3_64_hexdigest(data), self.job)
        self.writer.files.write(key := f"{CHECKSUMS}/{commit.checksums}", data)
        self._flush(key)
        self.writer.publish(commit)
        self.writer.settle(commit)
