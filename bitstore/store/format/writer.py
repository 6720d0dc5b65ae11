"""Writing a store: the draft of its next version, and the one writer that starts, resumes and commits it."""

import errno
import json
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Generic

import numpy as np
from xxhash import xxh3_64_hexdigest

from bitstore.errors import StoreError, TableError
from bitstore.runtime import background, concurrently, on_cluster, tell
from bitstore.store.backends.files import (
    CHECKSUMS,
    HASHED,
    KEPT,
    LEDGER,
    LOCK,
    LOG,
    PROGRESS,
    RECORD,
    STAGE,
    TEMPORARY,
    Files,
    WritableFiles,
)
from bitstore.store.format import log
from bitstore.store.format.damage import DamageError
from bitstore.store.format.earlier import StagedFiles, join_arrays, kept_key, layer_between, read_layer_file
from bitstore.store.format.layout import LAYER, Grid, Index
from bitstore.store.format.record import (
    MALFORMED,
    MAX_CHUNKS,
    MAX_LAYER_BYTES,
    MAX_RECORD_BYTES,
    Commit,
    DamagedRecordError,
    Document,
    Record,
    attributes_in,
    metadata_bytes,
    metadata_files,
    read_attributes,
    read_commit,
)
from bitstore.store.format.version import (
    AnyLayout,
    NamedFile,
    StoredArray,
    Version,
    checked_chunk,
    decode_chunk,
    layer_from_arrays,
    layer_to_bytes,
    read_chunk,
)

if TYPE_CHECKING:
    from bitstore.layer import Layer
    from bitstore.store.format.columns import StoredColumns

CHECKPOINT_SECONDS = 0.25

# No other file is ever deleted, so notes that a user keeps beside the arrays are safe.
_OURS = re.compile(
    r"(bits|target|ids|layer/\w+)/(zarr\.json|c(/\d+)+)|table/(zarr\.json|\d+/\d+\.parquet)"
    r"|(ledger/)?layer/[0-9a-f]{16}|ledger/((next|kept)/.+|(checksums|files|log)/\w+(\.spare)?)"
)


@dataclass(frozen=True)
class ChunkWriter(Generic[AnyLayout]):
    """Writes the chunks of one component, in any process. `old` is its committed version."""

    files: WritableFiles
    prefix: str
    layout: AnyLayout
    old: StoredArray[AnyLayout] | None
    local: bool
    """Whether the chunks are written on the draft's machine."""
    exact: bool = False
    """Whether a Parquet file can only replace its very bytes, because the sources' cells are out of date."""

    def _replaces(self, index: Index) -> bool:
        old = self.old.layout if self.old and not self.prefix else None
        return old is not None and old.has(index) and old.key(index) == self.layout.key(index)

    def syncs_later(self, index: Index) -> bool:
        """The draft waits for the disk while the workers go on, unless committed values are at stake."""
        return self.local and not self._replaces(index)

    def write(self, index: Index, values: Any) -> int:
        """Write a chunk and give its checksum. In place, committed values can only replace themselves."""
        key, old = self.prefix + self.layout.key(index), self.old
        # A damaged Parquet file may be replaced by other bytes, since they depend on the library's version.
        guarded = (self.exact or isinstance(self.layout, Grid)) and self._replaces(index)
        if old and guarded and old.layout.checksum(old.layout.clip(index, values)) != old.checksums[index]:
            cause = (
                "Its cells have changed since the source files were read, so restore it from a copy."
                if self.exact
                else "This release reads the source files differently, so build the store again."
            )
            raise StoreError(
                f"{key} in {self.files} came out differently from when it was committed, and was left as it "
                f"is. {cause}"
            )
        checksum = self.layout.checksum(values)
        # An edit often leaves a chunk as it was, and earlier versions then need no copy of it.
        is_same = self.prefix and old and old.layout == self.layout and old.checksums[index] == checksum
        if not is_same or self.files.read(key, 1) is not None:  # The draft may have staged other values.
            self.files.write(key, self.layout.encode(values), not self.syncs_later(index))
        return checksum

    def widen(self, index: Index, kept: int, words: np.ndarray) -> int:
        """Put `words` after the first `kept` words of a committed chunk of bits, and give its checksum."""
        assert self.old
        old, key = self.old, self.layout.key(index)
        on_disk = decode_chunk(self.files, key, old.layout)
        held = checked_chunk(self.files, key, old.layout, index, int(old.checksums[index]), on_disk)
        values = np.hstack([held[:, :kept], words])
        # The nodes that an append adds are mostly 0 for older rows, and so is the padding of their file.
        if np.array_equal(on_disk[: len(words), kept : values.shape[1]], words):
            return self.layout.checksum(values)
        return self.write(index, values)

    def begun(self: "ChunkWriter[Grid]", index: Index) -> np.ndarray:
        """Room for a chunk's values. If the array has grown, the committed ones are in their place."""
        values = np.zeros(
            [span.stop - span.start for span in self.layout.region(index)], self.layout.numpy_type
        )
        if self.old and self.old.layout != self.layout and self.old.layout.has(index):
            committed = self.old.chunk(index)[tuple(map(slice, values.shape))]
            values[tuple(map(slice, committed.shape))] = committed
        return values

    def read(self, index: Index, checksum: int) -> Any:
        files = StagedFiles(self.files) if self.prefix else self.files
        return read_chunk(files, self.layout.key(index), self.layout, index, checksum)


@dataclass(frozen=True)
class FileWriter:
    """Writes the content of named files, in any process. `Draft.all_kept` then names them."""

    files: WritableFiles

    def write(self, data: bytes) -> str:
        if not data:
            raise ValueError("No file of a store is empty.")
        self.files.write(f"{HASHED}/{(digest := xxh3_64_hexdigest(data))}", data)
        return digest


class Draft:
    """The next version of a store. Its checksums are 0 for the chunks that are still to be written.

    A draft that only grows the version `base` is written in place. One that replaces committed values, or a
    whole store, is `staged`: its chunks wait in ledger/next/ until it is committed.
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
        self._layer: Layer | None = None
        self._local = not on_cluster()
        self._unflushed: list[str] = []
        self._next_checkpoint = 0.0
        self._syncing: list[Future[None]] = []
        self._lay_out(record)
        if base:
            self._inherit(base.record, {name: array.checksums for name, array in base.arrays.items()})

    def _lay_out(self, record: Record) -> None:
        self.record = record
        self.all_checksums = np.zeros(record.n_chunks, "<u8")
        self.checksums = record.split(self.all_checksums)

    def _inherit(self, record: Record, checksums: Mapping[str, np.ndarray]) -> None:
        for name in record.layouts.keys() & self.record.layouts.keys():
            ours, theirs = self.record.layouts[name].unchanged_from(record.layouts[name])
            self.checksums[name][ours] = checksums[name][theirs]

    def change(self, record: Record, written: Iterable[str] = ()) -> None:
        """Go on with another record. `written` are the hashes of its files that `file_writer` has written."""
        record.check_limits()
        earlier = self.record, self.checksums
        self._lay_out(record)
        self._inherit(*earlier)
        for digest in written:
            self.checksums[HASHED][record.hashed.digests.index(digest)] = int(digest, 16) or 1
            self._unflushed.append(f"{HASHED}/{digest}")

    def grow(self, record: Record, layer: "Layer") -> None:
        """Go on with a larger record, once the chunks written so far have shown what it must be."""
        self.change(record)
        self.write_layer(layer)

    def replace(self, name: str, indices: Iterable[Index]) -> None:
        """Count these chunks as not written, and let them take other values than the committed ones."""
        self.prefix = self.prefix or f"{STAGE}/" * bool(self.base)
        for index in indices:
            self.checksums[name][index] = 0

    def file_writer(self) -> FileWriter:
        return FileWriter(self.files)

    def keep(self, name: str, data: bytes) -> None:
        """Give the version a named file, in the place of any that it has of this name."""
        self.all_kept({name: self.file_writer().write(data)})

    def all_kept(self, digests: dict[str, str]) -> None:
        """The same for files that `file_writer` has written, by their hashes."""
        self.change(replace(self.record, files=self.record.files | digests), digests.values())

    def discard(self, *names: str) -> None:
        files = {name: digest for name, digest in self.record.files.items() if name not in names}
        self.change(replace(self.record, files=files))

    def named(self, name: str) -> NamedFile:
        return NamedFile(self._readable, self.record.files[name])

    def file(self, name: str) -> bytes:
        return self.named(name).read()

    @property
    def _readable(self) -> Files:
        return StagedFiles(self.files) if self.prefix else self.files

    def page_batches(self) -> None:
        batches = self.record.batches
        if self.record.format > 2 and (paged := batches.paged(self.file_writer().write)) != batches:
            self.change(replace(self.record, batches=paged), paged.pages[len(batches.pages) :])

    def undo(self, commit: Commit) -> log.Entry:
        """The log's entry that leads from this draft, once it is `commit`, back to its base."""
        base = self.base
        assert base
        old, new = base.record.without_caches().layouts, self.record.layouts
        removed = [key for name in old.keys() - {LAYER} for key in old[name].lacked_by(new.get(name))]
        layer = None
        if base.record.layer_file not in (None, self.record.layer_file):
            layer = layer_between(self.layer_arrays(), base.layer_arrays)
            removed += [] if layer else [old[LAYER].key((0,))]
        staged = {key.removeprefix(self.prefix) for key, _ in self.files.sizes(STAGE)} if self.prefix else ()
        replaced = [
            key
            for name in (old.keys() - {LAYER, HASHED} if staged else ())
            if any(key.startswith(f"{name}/") for key in staged)
            for key in map(old[name].key, old[name].indices())
            if key in staged
        ]
        fields = (json.loads(json.dumps(each.version_fields())) for each in (commit, base.commit))
        checksums = {name: array.checksums for name, array in base.arrays.items() if name != HASHED}
        changes = log.checksums_between(self.checksums, checksums)
        kept = (sorted(replaced), sorted(removed)) if commit.version > base.number else ()
        return log.Entry(base.number, log.patch_between(*fields), changes, layer, *kept)

    def forget(self, unwanted: Callable[[str], bool]) -> None:
        """Count the chunks with such keys as not written."""
        for name, layout in self.record.layouts.items():
            for index in layout.indices():
                if unwanted(layout.key(index)):
                    self.checksums[name][index] = 0

    def forget_missing(self, present: Collection[str]) -> None:
        """Count the chunks whose files are gone as not written. Committed ones are left to a repair."""
        fresh = Draft(self.files, self.check_lock, self.job, self.record, self.base, False)
        # Named files are written in place, and so were the first chunks of a draft that was staged midway.
        is_own = (key for key in present if self.base or key.startswith(HASHED))
        in_place = set(is_own) - (self.base.record.chunk_keys() if self.base else set())
        keys = (layout.key(index) for layout in self.record.layouts.values() for index in layout.indices())
        is_there = [self.prefix + key in present or key in in_place for key in keys]
        self.all_checksums[(self.all_checksums != fresh.all_checksums) & np.logical_not(is_there)] = 0

    def chunks(self, name: str) -> ChunkWriter[Any]:
        old = self.base.arrays.get(name) if self.base else None
        layout = self.record.layouts[name]
        return ChunkWriter(self.files, self.prefix, layout, old, self._local, self.record.edited)

    def read(self, name: str, index: Index) -> Any:
        return self.chunks(name).read(index, int(self.checksums[name][index]))

    def columns(self) -> "StoredColumns":
        from bitstore.store.format.columns import StoredColumns  # It loads Arrow, which a copy does not need.

        return StoredColumns(self._readable, self.record, self.checksums)

    def written(self, name: str, index: Index, checksum: int) -> None:
        """With its committed checksum, a chunk of a staged draft may also have been left as it is."""
        chunks = self.chunks(name)
        key, old = self.prefix + chunks.layout.key(index), chunks.old
        is_same = self.prefix and old and old.layout.has(index) and old.checksums[index] == checksum
        if not (is_same and self.files.read(key, 1) is None):
            if chunks.syncs_later(index):  # The disk serves many waiting threads in one flush.
                self._syncing.append(background(self.files.sync, key))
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
            "base": _name_of(self.base),
            "prefix": self.prefix,
            "record": self.record.to_json(),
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
            if not fields["job"] or fields["base"] != _name_of(base):
                return None
            record = Record.from_json(fields["record"], files)
            draft = cls(files, check_lock, fields["job"], record, base, bool(fields["prefix"]))
            draft.all_checksums[:] = np.frombuffer(checksums, "<u8")
        except MALFORMED:
            return None
        return draft

    def write_layer(self, layer: "Layer | bytes") -> None:
        self._layer = None if isinstance(layer, bytes) else layer
        if LAYER in self.checksums and not self.checksums[LAYER].all():
            data, chunks = layer if isinstance(layer, bytes) else layer_to_bytes(layer), self.chunks(LAYER)
            for index in chunks.layout.indices():
                self.written(LAYER, index, chunks.write(index, data))
        self.checkpoint()

    def layer_arrays(self) -> dict[str, np.ndarray]:
        if self.base and self.base.record.layer_file == self.record.layer_file:
            return self.base.layer_arrays
        return read_layer_file(self._readable, self.record)

    @property
    def layer(self) -> "Layer":
        self._layer = self._layer or layer_from_arrays(self.record, self.layer_arrays())
        return self._layer


def _name_of(base: Version | None) -> str | None:
    return f"{base.number} {base.commit.checksums}" if base else None


class Writer:
    """The holder of a store's lock."""

    def __init__(self, files: WritableFiles, check_lock: Callable[[], None]) -> None:
        self.files = files
        self.check_lock = check_lock
        self.recovered: str | None = None
        """The job that had committed, but was interrupted before it could say so."""
        self.committed = False
        """Whether this writer has made a commit of its own."""
        commit = self._current()
        if commit and commit.state == "settling":
            self.finish(commit)
            self.recovered = commit.job

    def _current(self) -> Commit | None:
        """A damaged record counts as a finished store of unknown content; the jobs refuse or replace it."""
        try:
            return read_commit(self.files)
        except DamagedRecordError:
            return Commit("ready")

    def version(self) -> Version:
        return Version(self.files, read_commit(self.files))

    def publish(self, commit: Commit) -> None:
        self.check_lock()
        user_attributes = attributes_in(self.files.read(RECORD, MAX_RECORD_BYTES))
        self.files.write(RECORD, commit.to_bytes(user_attributes))
        self.files.flush([RECORD])

    def interrupted(self, base: Version | None = None) -> Draft | None:
        """The draft that an earlier writer left."""
        return Draft.from_checkpoint(self.files, self.check_lock, base)

    def resume(self, draft: Draft) -> bool:
        """Take up an interrupted draft, less the chunks that are gone since. False if its layer is lost."""
        try:
            layer = join_arrays(draft.layer_arrays())
        except DamageError:
            return False
        draft.forget_missing({key for key, size in self.files.sizes() if size})
        draft.checkpoint()  # No chunk may be listed as done while it is on its way to the disk.
        draft.write_layer(layer)
        tell(f"Resuming: {(draft.all_checksums != 0).mean():.0%} of the chunks are written.")
        return True

    def start(
        self,
        job: str,
        record: Record,
        base: Version | None,
        stale: Collection[str] = (),
        staged: bool = False,
    ) -> Draft:
        """A draft that changes `base`, or else makes a new store: beside the old one, if there is one.

        It keeps the chunks of `base` that the record leaves as they are, except the `stale` ones.
        """
        record.check_limits()
        Commit("settling", record).to_bytes()  # Refuses a record that is too large before the work.
        commit = self._current()
        if commit is None:
            self.publish(commit := Commit("building"))
        elif commit.state == "ready" and not commit.record:  # Its files stay until the new store is whole.
            self._delete(lambda key: True, STAGE)
        elif self.files.read(PROGRESS, 1) is not None:
            self._sweep(commit)
        staged = staged or (base is None and commit.state != "building")
        draft = Draft(self.files, self.check_lock, job, record, base, staged)
        if stale:
            draft.forget(set(stale).__contains__)
        draft.checkpoint()  # From here on, the next writer knows that there may be files to remove.
        return draft

    @contextmanager
    def committing(self, draft: Draft, describe: Callable[[Draft, Commit], Commit]) -> Iterator[None]:
        """Commit when the block ends. If it fails or is interrupted, save how far it came.

        `describe` gives the commit its number and its log.
        """
        try:
            yield
        except BaseException as error:
            # The user must correct the table, so this job will never be resumed.
            if isinstance(error, TableError):
                draft.abandon()
            with suppress(OSError, StoreError):
                draft.checkpoint()
            raise
        if not draft.all_checksums.all():
            raise StoreError(
                "The table gave fewer rows than it had before. Did it change? Nothing was committed."
            )
        draft.page_batches()
        data = draft.all_checksums.tobytes()
        commit = Commit("settling", draft.record, xxh3_64_hexdigest(data), draft.job)
        self.files.write(key := f"{CHECKSUMS}/{commit.checksums}", data)
        draft.flush(key)
        self.commit(describe(draft, replace(commit, sweeps=bool(draft.prefix) and not draft.base)))

    def commit(self, commit: Commit) -> None:
        self.publish(commit)
        self.committed = True
        self.finish(commit)

    def finish(self, commit: Commit) -> None:
        """Bring the other files in line with a commit. This can be interrupted and run again."""
        record, files = commit.record, self.files
        assert record
        documents = metadata_files(record)
        staged = {key.removeprefix(f"{STAGE}/") for key, _ in files.sizes(STAGE)}
        entry = next(log.entries(files, commit), None)
        removed = entry.removed if entry else ()
        # Other Zarr readers must not see an array with only some of its new chunks.
        arrays = {f"{key.partition('/c/')[0]}/{RECORD}" for key in (*staged, *removed) if "/c/" in key}
        hidden = [key for key in documents if key in arrays or key in staged]
        for key in set(hidden) - staged:
            self._write_metadata(key, documents[key], f"{STAGE}/")
        if arrays:
            files.flush([f"{STAGE}/{key}" for key in hidden])
            files.delete(sorted(arrays))
        if entry:
            # A file that is kept already may have its successor in its place.
            replaced = {kept_key(commit.version, key): key for key in staged.intersection(entry.replaced)}
            for key, _ in files.sizes(f"{KEPT}/{commit.version}") if replaced else ():
                replaced.pop(key, None)
            self._keep([*removed, *replaced.values()], commit.version)
        if commit.sweeps:
            self._sweep(commit, STAGE)
        for keys in (staged.difference(hidden), hidden):
            concurrently(lambda key: files.move(f"{STAGE}/{key}", key), keys, files.concurrency)
        files.prune([*removed, *(f"{STAGE}/{key}" for key in (*staged, *hidden))])
        if record.layer_file:
            current = {*_ledger_keys(commit), *documents}
            current |= {
                layout.key(i) for layout in (record.layouts[LAYER], record.hashed) for i in layout.indices()
            }
            for folder in (LAYER, f"{LEDGER}/{LAYER}", CHECKSUMS, LOG, HASHED):
                self._delete(lambda key: key not in current, folder)
        concurrently(lambda item: self._write_metadata(*item), documents.items())
        files.delete([PROGRESS])
        files.flush([PROGRESS, *documents, *staged])
        self.publish(replace(commit, state="ready", job="", sweeps=False))

    def _keep(self, keys: list[str], version: int) -> None:
        """Move files to where the versions before this one find them."""

        def move(key: str) -> None:
            if self.files.read(key, 1) is not None:
                self.files.move(key, kept_key(version, key))

        if keys:
            concurrently(move, keys, self.files.concurrency)
            self.files.flush([*keys, *(kept_key(version, key) for key in keys)])

    def _write_metadata(self, key: str, document: Document, prefix: str = "") -> None:
        found = self.files.read(key, MAX_RECORD_BYTES)
        if (data := metadata_bytes(document, attributes_in(found))) != found or prefix:
            self.files.write(prefix + key, data)

    def _sweep(self, commit: Commit, *spared: str) -> None:
        """Delete the files of ours that neither belong to a version nor lie in the spared folders."""
        record = commit.record
        keep = {*metadata_files(record), *record.chunk_keys(), *_ledger_keys(commit)} if record else set()
        versions = range(commit.oldest + 1, commit.version + 1)

        def is_needed(key: str) -> bool:
            number = key.split("/")[2] if key.startswith(f"{KEPT}/") else ""
            return key in keep or key.startswith(spared) or (number.isdecimal() and int(number) in versions)

        self._delete(lambda key: not is_needed(key))

    def _delete(self, unwanted: Callable[[str], bool], folder: str = "") -> None:
        if keys := [key for key, _ in self.files.sizes(folder) if _OURS.fullmatch(key) and unwanted(key)]:
            self.files.delete(keys)


def _ledger_keys(commit: Commit) -> list[str]:
    return [f"{CHECKSUMS}/{commit.checksums}", *(key for page in commit.log for key in log.page_keys(page))]


def check_ours(files: Files) -> None:
    """Refuse a place that holds anything but a store, before a lock is put there."""
    try:
        # A writer that is killed as it begins leaves its lock and its temporary files.
        if read_attributes(files) is None and any(
            key != LOCK and not key.startswith(TEMPORARY) for key, _ in files.sizes()
        ):
            raise StoreError(f"{files} exists and is not a store.")
    except StoreError as error:
        raise StoreError(f"{error} It is never replaced: choose another name.") from None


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
