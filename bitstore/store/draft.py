"""Changing a store: write chunks, then commit them with one atomic write of the record."""

import errno
import json
import math
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from bitstore.errors import StoreError
from bitstore.layer import Layer
from bitstore.runtime import tell
from bitstore.store.files import CHECKSUMS, LOCK, PROGRESS, RECORD, STAGE, TEMPORARY, Files, WritableFiles
from bitstore.store.grid import Grid, Index
from bitstore.store.record import MALFORMED, MAX_CHUNKS, MAX_RECORD_BYTES, Commit, Record, read_commit
from bitstore.store.version import StoredArray, Version, layer_from_arrays, layer_to_arrays, read_chunk

CHECKPOINT_SECONDS = 0.25
# Tidying up deletes nothing else, so notes that a user keeps beside the arrays are safe.
_OURS = re.compile(r"(bits|target|ids|layer/\w+)/(zarr\.json|c(/\d+)+)|ledger/(next/.+|checksums/\w+)")


@dataclass(frozen=True)
class ChunkWriter:
    """Writes the chunks of one array, in any process. `old` is the committed array that it grows."""

    files: WritableFiles
    prefix: str
    grid: Grid
    old: StoredArray | None

    def write(self, index: Index, values: np.ndarray) -> int:
        """Write a chunk and give its checksum. Committed values can only be replaced by themselves."""
        key, old = self.prefix + self.grid.key(index), self.old
        if old and old.has(index) and old.grid.checksum(old.grid.clip(index, values)) != old.checksums[index]:
            raise StoreError(
                f"{key} in {self.files} came out differently from when it was committed, and was left as it "
                "is. Check that the source files are the ones stored."
            )
        self.files.write(key, self.grid.encode(values))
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
        self._next_checkpoint = 0.0

    def chunks(self, name: str) -> ChunkWriter:
        old = self.base.arrays[name] if self.base else None
        return ChunkWriter(self.writer.files, self.prefix, self.record.grids[name], old)

    def written(self, name: str, index: Index, checksum: int) -> None:
        self.checksums[name][index] = checksum
        if time.monotonic() > self._next_checkpoint:
            self.checkpoint()

    def abandon(self) -> None:
        """No later job goes on from this draft, or has to ask before it clears the chunks away."""
        self.job = ""

    def checkpoint(self) -> None:
        started = time.monotonic()
        self.writer.check_lock()
        header = {
            "job": self.job,
            "prefix": self.prefix,
            "record": self.record.to_json(),
            "scans": self.scans,
        }
        data = json.dumps(header).encode() + b"\n" + self.all_checksums.tobytes()
        self.writer.files.write(PROGRESS, xxh3_64_hexdigest(data).encode() + data)
        # A large or distant store spends at most a twentieth of its time on this.
        self._next_checkpoint = started + max(CHECKPOINT_SECONDS, 20 * (time.monotonic() - started))

    def write_layer(self, layer: Layer) -> None:
        for part, values in layer_to_arrays(layer).items():
            chunks = self.chunks(name := f"layer/{part}")
            for index in chunks.grid.indices():
                if not self.checksums[name][index]:
                    self.checksums[name][index] = chunks.write(index, values[chunks.grid.region(index)])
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
        commit = Commit("settling", self.record, xxh3_64_hexdigest(data))
        self.writer.files.write(f"{CHECKSUMS}/{commit.checksums}", data)
        self.writer.publish(commit)
        self.writer.settle(commit)


class Writer:
    """The holder of a store's lock."""

    def __init__(self, files: WritableFiles, check_lock: Callable[[], None]) -> None:
        self.files = files
        self.check_lock = check_lock
        self.recovered = False
        """Whether the last writer had committed, but was interrupted before it could say so."""
        with suppress(StoreError):  # each job refuses a damaged record in its own way
            commit = read_commit(files)
            self.recovered = commit is not None and commit.state == "settling"
        if self.recovered and commit:
            self.settle(commit)

    def version(self) -> Version:
        return Version(self.files, read_commit(self.files))

    def publish(self, commit: Commit) -> None:
        self.check_lock()
        self.files.write(RECORD, commit.to_bytes())

    def interrupted(self, base: Version | None = None) -> Draft | None:
        """The draft that an earlier writer left."""
        data = self.files.read(PROGRESS, MAX_RECORD_BYTES + 8 * MAX_CHUNKS)
        if not data or data[:16] != xxh3_64_hexdigest(data[16:]).encode():
            return None
        header, _, checksums = data[16:].partition(b"\n")
        try:
            fields = json.loads(header)
            prefix = f"{STAGE}/" if fields["prefix"] else ""
            draft = Draft(self, fields["job"], Record.from_json(fields["record"]), base, prefix)
            draft.all_checksums[:] = np.frombuffer(checksums, "<u8")
            draft.scans = {int(number): scan for number, scan in fields["scans"].items()}
        except MALFORMED:
            return None
        return draft if draft.job else None

    def resume(self, job: str, base: Version | None = None) -> Draft | None:
        """The draft that an earlier run of the same job left, less the chunks that are gone since."""
        draft = self.interrupted(base)
        if draft is None or draft.job != job:
            return None
        present = {key for key, size in self.files.sizes() if size}
        for name, grid in draft.record.grids.items():
            gone = [draft.prefix + grid.key(index) not in present for index in grid.indices()]
            draft.checksums[name][np.array(gone, bool).reshape(grid.counts)] = 0
        tell(f"Resuming: {(draft.all_checksums != 0).mean():.0%} of the chunks are written.")
        return draft

    def start(self, job: str, record: Record, base: Version | None = None) -> Draft:
        """A draft that grows `base`, or else makes a new store: beside the old one, if there is one."""
        record.check_limits()
        Commit("settling", record).to_bytes()  # refuses a record that is too large before the work, not after
        try:
            commit = read_commit(self.files)
        except StoreError:  # a damaged store, whose files stay until their replacement is whole
            commit = Commit("ready")
            self._delete(lambda key: key.startswith(STAGE))
        if commit is None:
            self.publish(commit := Commit("building"))
        elif self.files.read(PROGRESS, 1) is not None and (commit.record or commit.state == "building"):
            self._sweep(commit.record, lambda key: key.startswith(CHECKSUMS))
        replacing = base is None and commit.state != "building"
        draft = Draft(self, job, record, base, f"{STAGE}/" if replacing else "")
        for name, old in base.arrays.items() if base else ():
            kept = record.grids[name].unchanged_from(old.grid)
            draft.checksums[name][kept] = old.checksums[kept]
        draft.checkpoint()  # from here on, the next writer knows that there may be files to clear away
        return draft

    def settle(self, commit: Commit) -> None:
        """Bring the files in line with a commit. This can be interrupted and run again."""
        assert commit.record
        metadata = commit.record.metadata()
        staged = [key for key, _ in self.files.sizes(STAGE)]
        if staged:
            # Other Zarr readers must not see the old arrays with some new chunks.
            self._delete(lambda key: key.endswith("/zarr.json"))
            self._sweep(commit.record, lambda key: key.startswith(STAGE) or key.endswith(commit.checksums))
            for key in staged:
                self.check_lock()
                self.files.move(key, key.removeprefix(f"{STAGE}/"))
        for key, document in metadata.items():
            self.files.write(key, json.dumps(document, indent=1).encode())
        self.files.delete([PROGRESS])
        self.publish(replace(commit, state="ready"))

    def _sweep(self, record: Record | None, spare: Callable[[str], bool]) -> None:
        """Delete the files of ours that neither belong to `record` nor are spared."""
        keep = set(record.metadata() if record else ())
        keep.update(
            grid.key(index) for grid in (record.grids.values() if record else ()) for index in grid.indices()
        )
        self._delete(lambda key: key not in keep and not spare(key))

    def _delete(self, unwanted: Callable[[str], bool]) -> None:
        self.files.delete([key for key, _ in self.files.sizes() if _OURS.fullmatch(key) and unwanted(key)])


def is_vacant(files: Files) -> bool:
    """Whether nothing lies here, except what a writer leaves when it is killed as it begins."""
    return all(key == LOCK or key.startswith(TEMPORARY) for key, _ in files.sizes())


@contextmanager
def disk_space(place: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise StoreError(
            f"The disk of {place} is full ({error.strerror}). Nothing was lost: free some space, then run "
            "the same command again."
        ) from None


@contextmanager
def writing(files: WritableFiles) -> Iterator[Writer]:
    with disk_space(files), files.lock() as check_lock:
        yield Writer(files, check_lock)
