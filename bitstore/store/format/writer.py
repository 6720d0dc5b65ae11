"""The one writer of a store: it starts or resumes a draft, and tidies up after itself and the dead."""

import errno
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from xxhash import xxh3_64_hexdigest

from bitstore.errors import StoreError
from bitstore.runtime import tell
from bitstore.store.backends.files import (
    CHECKSUMS,
    LOCK,
    PROGRESS,
    RECORD,
    STAGE,
    TEMPORARY,
    Files,
    WritableFiles,
)
from bitstore.store.format.draft import Draft
from bitstore.store.format.record import (
    MALFORMED,
    MAX_CHUNKS,
    MAX_RECORD_BYTES,
    Commit,
    DamagedRecordError,
    Record,
    read_commit,
)
from bitstore.store.format.version import Version

# Tidying up deletes nothing else, so notes that a user keeps beside the arrays are safe.
_OURS = re.compile(r"(bits|target|ids|layer/\w+)/(zarr\.json|c(/\d+)+)|ledger/(next/.+|checksums/\w+)")


class Writer:
    """The holder of a store's lock."""

    def __init__(self, files: WritableFiles, check_lock: Callable[[], None]) -> None:
        self.files = files
        self.check_lock = check_lock
        self.recovered: str | None = None
        """The job that had committed, but was interrupted before it could say so."""
        commit = self._commit()
        if commit and commit.state == "settling":
            self.settle(commit)
            self.recovered = commit.job

    def _commit(self) -> Commit | None:
        """A damaged record counts as a finished store of unknown content; the jobs refuse or replace it."""
        try:
            return read_commit(self.files)
        except DamagedRecordError:
            return Commit("ready")

    def version(self) -> Version:
        return Version(self.files, read_commit(self.files))

    def publish(self, commit: Commit) -> None:
        self.check_lock()
        self.files.write(RECORD, commit.to_bytes())
        self.files.flush([RECORD])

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
        return draft if draft.job and fields.get("base") == (base and base.commit.checksums) else None

    def resume(self, job: str, base: Version | None = None) -> Draft | None:
        """The draft that an earlier run of the same job left, less the chunks that are gone since."""
        draft = self.interrupted(base)
        if draft is None or draft.job != job:
            return None
        present = {key for key, size in self.files.sizes() if size}
        listed = np.count_nonzero(draft.all_checksums)
        for name, grid in draft.record.grids.items():
            gone = [draft.prefix + grid.key(index) not in present for index in grid.indices()]
            draft.checksums[name][np.array(gone, bool).reshape(grid.counts)] = 0
        if np.count_nonzero(draft.all_checksums) < listed:
            draft.checkpoint()  # no chunk may be listed as done while it is on its way to the disk
        tell(f"Resuming: {(draft.all_checksums != 0).mean():.0%} of the chunks are written.")
        return draft

    def start(self, job: str, record: Record, base: Version | None = None) -> Draft:
        """A draft that grows `base`, or else makes a new store: beside the old one, if there is one."""
        record.check_limits()
        Commit("settling", record).to_bytes()  # refuses a record that is too large before the work, not after
        commit = self._commit()
        if commit is None:
            self.publish(commit := Commit("building"))
        elif commit.state == "ready" and not commit.record:  # its files stay until their replacement is whole
            self._delete(lambda key: key.startswith(STAGE))
        elif self.files.read(PROGRESS, 1) is not None:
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
            data = json.dumps(document, indent=1).encode()
            if self.files.read(key, len(data) + 1) != data:
                self.files.write(key, data)
        self.files.delete([PROGRESS])
        self.files.flush([PROGRESS, *metadata, *(key.removeprefix(f"{STAGE}/") for key in staged)])
        self.publish(replace(commit, state="ready", job=""))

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
