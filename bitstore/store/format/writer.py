"""The one writer of a store. It starts, resumes and commits drafts, and removes the files of killed ones."""

import errno
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np
from xxhash import xxh3_64_hexdigest

from bitstore.errors import StoreError, TableError
from bitstore.runtime import tell
from bitstore.store.backends.files import (
    CHECKSUMS,
    LEDGER,
    LOCK,
    PROGRESS,
    RECORD,
    STAGE,
    TEMPORARY,
    Files,
    WritableFiles,
    concurrently,
)
from bitstore.store.format import metadata
from bitstore.store.format.draft import Draft
from bitstore.store.format.layout import LAYER
from bitstore.store.format.record import MAX_RECORD_BYTES, Commit, DamagedRecordError, Record, read_commit
from bitstore.store.format.version import Version

# No other file is ever deleted, so notes that a user keeps beside the arrays are safe.
_OURS = re.compile(
    r"(bits|target|ids|layer/\w+)/(zarr\.json|c(/\d+)+)|table/(zarr\.json|\d+/\d+\.parquet)"
    r"|(ledger/)?layer/[0-9a-f]{16}|ledger/(next/.+|checksums/\w+)"
)


class Writer:
    """The holder of a store's lock."""

    def __init__(self, files: WritableFiles, check_lock: Callable[[], None]) -> None:
        self.files = files
        self.check_lock = check_lock
        self.recovered: str | None = None
        """The job that had committed, but was interrupted before it could say so."""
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
        user_attributes = metadata.attributes_in(self.files.read(RECORD, MAX_RECORD_BYTES))
        self.files.write(RECORD, commit.to_bytes(user_attributes))
        self.files.flush([RECORD])

    def interrupted(self, base: Version | None = None) -> Draft | None:
        """The draft that an earlier writer left."""
        return Draft.from_checkpoint(self.files, self.check_lock, base)

    def resume(self, job: str, base: Version | None = None) -> Draft | None:
        """The draft that an earlier run of the same job left, less the chunks that are gone since."""
        draft = self.interrupted(base)
        if draft is None or draft.job != job:
            return None
        present = {key for key, size in self.files.sizes() if size}
        # Missing committed chunks are left to `verify --repair`.
        committed = base.record.chunk_keys() if base else set()
        listed = np.count_nonzero(draft.all_checksums)
        for name, layout in draft.record.layouts.items():
            for index in layout.indices():
                if (key := draft.prefix + layout.key(index)) not in present and key not in committed:
                    draft.checksums[name][index] = 0
        if np.count_nonzero(draft.all_checksums) < listed:
            draft.checkpoint()  # No chunk may be listed as done while it is on its way to the disk.
        tell(f"Resuming: {(draft.all_checksums != 0).mean():.0%} of the chunks are written.")
        return draft

    def start(self, job: str, record: Record, base: Version | None = None) -> Draft:
        """A draft that grows `base`, or else makes a new store: beside the old one, if there is one."""
        record.check_limits()
        Commit("settling", record).to_bytes()  # Refuses a record that is too large before the work.
        commit = self._current()
        if commit is None:
            self.publish(commit := Commit("building"))
        elif commit.state == "ready" and not commit.record:  # Its files stay until the new store is whole.
            self._delete(lambda key: True, STAGE)
        elif self.files.read(PROGRESS, 1) is not None:
            self._sweep(commit.record, lambda key: key.startswith(CHECKSUMS))
        staged = base is None and commit.state != "building"
        draft = Draft(self.files, self.check_lock, job, record, base, staged)
        draft.checkpoint()  # From here on, the next writer knows that there may be files to remove.
        return draft

    @contextmanager
    def committing(self, draft: Draft) -> Iterator[None]:
        """Commit when the block ends. If it fails or is interrupted, save how far it came."""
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
        data = draft.all_checksums.tobytes()
        commit = Commit("settling", draft.record, xxh3_64_hexdigest(data), draft.job)
        self.files.write(key := f"{CHECKSUMS}/{commit.checksums}", data)
        draft.flush(key)
        self.publish(commit)
        self.finish(commit)

    def finish(self, commit: Commit) -> None:
        """Bring the other files in line with a commit. This can be interrupted and run again."""
        record, files = commit.record, self.files
        assert record
        documents = metadata.documents(record)
        moves = {key: key.removeprefix(f"{STAGE}/") for key, _ in files.sizes(STAGE)}
        if moves:
            # Other Zarr readers must not see the old arrays with some new chunks.
            self._delete(lambda key: key.endswith("/zarr.json"))
            self._sweep(record, lambda key: key.startswith(STAGE) or key.endswith(commit.checksums))
            concurrently(files, lambda move: files.move(*move), list(moves.items()))
        if record.layer_file:
            for folder in (LAYER, f"{LEDGER}/{LAYER}"):
                self._delete(lambda key: not key.endswith(record.layer_file or ""), folder)
        with ThreadPoolExecutor(len(documents)) as pool:  # They wait for the disk together.
            list(pool.map(self._write_metadata, documents, documents.values()))
        files.delete([PROGRESS])
        files.flush([PROGRESS, *documents, *moves.values()])
        self.publish(replace(commit, state="ready", job=""))

    def _write_metadata(self, key: str, document: metadata.Document) -> None:
        found = self.files.read(key, MAX_RECORD_BYTES)
        if (data := metadata.to_bytes(document, metadata.attributes_in(found))) != found:
            self.files.write(key, data)

    def _sweep(self, record: Record | None, spare: Callable[[str], bool]) -> None:
        """Delete the files of ours that neither belong to `record` nor are spared."""
        keep = {*metadata.documents(record), *record.chunk_keys()} if record else set()
        self._delete(lambda key: key not in keep and not spare(key))

    def _delete(self, unwanted: Callable[[str], bool], folder: str = "") -> None:
        if keys := [key for key, _ in self.files.sizes(folder) if _OURS.fullmatch(key) and unwanted(key)]:
            self.files.delete(keys)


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
