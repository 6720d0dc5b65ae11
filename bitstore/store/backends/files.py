"""Where a store's files lie. A key is a path inside the store, with forward slashes."""

import os
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol, runtime_checkable
from uuid import uuid4

import filelock

from bitstore.errors import StoreError

RECORD = "zarr.json"
LEDGER = "ledger"
CHECKSUMS = f"{LEDGER}/checksums"
LOCK = f"{LEDGER}/lock"
PROGRESS = f"{LEDGER}/progress"
STAGE = f"{LEDGER}/next"
TEMPORARY = f"{LEDGER}/tmp"


class Files(Protocol):
    """Picklable and thread-safe. `str()` names the place in messages."""

    def read(self, key: str, limit: int) -> bytes | None:
        """The first `limit` bytes of a file, or None if it is absent."""

    def sizes(self, folder: str = "") -> Iterator[tuple[str, int]]:
        """The key and size of every file below a folder."""

    def expect(self, key: str) -> None:
        """A hint that a file will be read soon. It returns at once, and takes none of our memory."""


@runtime_checkable
class WritableFiles(Files, Protocol):
    def write(self, key: str, data: bytes, synced: bool = True) -> None:
        """Replace a file atomically. After a power cut it is whole or as before, until `flush`.

        Unless `synced`, this does not wait for the disk, and a power cut may tear the file until `sync`.
        """

    def sync(self, key: str) -> None:
        """Wait until the content of a file that this machine wrote is on the disk."""

    def flush(self, keys: list[str]) -> None:
        """Make these files' names survive a power cut. It costs little more for many than for one."""

    def move(self, key: str, new_key: str) -> None: ...

    def delete(self, keys: list[str]) -> None: ...

    def lock(self) -> AbstractContextManager[Callable[[], None]]:
        """Become the only writer. The function that this gives raises if the lock was lost since."""


def busy(files: Files) -> StoreError:
    return StoreError(f"Another process is writing to {files}. Wait until it ends, then try again.")


def sync_folder(path: Path) -> None:
    """Make the names in a folder survive a power cut. Windows has no such call."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _advise(descriptor: int, advice: str) -> None:
    """Tell the system's cache how a file will be used. macOS and Windows have no such call."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, 0, 0, getattr(os, f"POSIX_FADV_{advice}"))


def _release(descriptor: int) -> None:
    """Start writing a file's pages to disk, and free those that are there already.

    A large build then reuses a few pages, and leaves the rest of the system's cache as it was.
    """
    _advise(descriptor, "DONTNEED")


def make_folder(path: Path) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        sync_folder(path.parent)


@dataclass(frozen=True)
class Folder:
    root: Path
    desk: str = field(default_factory=lambda: f"{TEMPORARY}/{uuid4().hex}", compare=False)
    """Where files are written before they get their name. It exists only while this writer holds the lock,
    which stops a dead client's workers, and workers that have a disk of their own."""

    def __str__(self) -> str:
        return str(self.root)

    def read(self, key: str, limit: int) -> bytes | None:
        try:
            with (self.root / key).open("rb", buffering=0) as file:
                return file.read(min(limit, os.fstat(file.fileno()).st_size))
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None

    def sizes(self, folder: str = "") -> Iterator[tuple[str, int]]:
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(f"{self.root}/{folder}") as entries:
            for entry in entries:
                key = f"{folder}/{entry.name}" if folder else entry.name
                if entry.is_dir(follow_symlinks=False):
                    yield from self.sizes(key)
                else:
                    with suppress(FileNotFoundError):  # a writer may be at work
                        yield key, entry.stat(follow_symlinks=False).st_size

    def expect(self, key: str) -> None:
        with suppress(OSError), (self.root / key).open("rb", buffering=0) as file:
            _advise(file.fileno(), "WILLNEED")

    def write(self, key: str, data: bytes, synced: bool = True) -> None:
        temporary = f"{self.desk}/{uuid4().hex}"
        if not (self.root / self.desk).is_dir():
            raise StoreError(
                f"{self} is gone, or a worker cannot see it. On a cluster, use S3 or a folder that every "
                "worker has under the same path."
            )
        try:
            with (self.root / temporary).open("xb") as file:
                file.write(data)
                file.flush()
                (os.fsync if synced else _release)(file.fileno())
            self._rename(temporary, key)
        except BaseException:
            (self.root / temporary).unlink(missing_ok=True)
            raise

    def sync(self, key: str) -> None:
        with (self.root / key).open("r+b", buffering=0) as file:
            os.fsync(file.fileno())
            _release(file.fileno())

    def flush(self, keys: list[str]) -> None:
        for folder in {folder for key in keys for folder in Path(key).parents}:
            sync_folder(self.root / folder)

    def move(self, key: str, new_key: str) -> None:
        self._rename(key, new_key)
        self._prune([key])

    def _rename(self, key: str, new_key: str) -> None:
        path = self._inside(new_key)
        path.parent.mkdir(parents=True, exist_ok=True)
        self._inside(key).replace(path)

    def delete(self, keys: list[str]) -> None:
        for key in keys:
            self._inside(key).unlink(missing_ok=True)
        self._prune(keys)

    def _prune(self, keys: list[str]) -> None:
        """Remove the folders that held these keys, where they are empty now."""
        folders = {folder for key in keys for folder in Path(key).parents[:-1]}
        for folder in sorted(folders, reverse=True):
            with suppress(OSError):
                (self.root / folder).rmdir()

    def _inside(self, key: str) -> Path:
        """A store from someone else may hold links, and writing must not follow them."""
        if any((self.root / folder).is_symlink() for folder in Path(key).parents[:-1]):
            raise StoreError(f"{self} has a link on the way to {key}. Copy the store, and change the copy.")
        return self.root / key

    @contextmanager
    def lock(self) -> Iterator[Callable[[], None]]:
        existed = self.root.exists()
        # The operating system frees the lock of a process that dies.
        make_folder(self._inside(LOCK).parent)
        lock = filelock.FileLock(self.root / LOCK, blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise busy(self) from None
        try:
            shutil.rmtree(self.root / TEMPORARY, ignore_errors=True)
            self._inside(self.desk).mkdir(parents=True)
            yield lambda: None
        finally:
            shutil.rmtree(self.root / TEMPORARY, ignore_errors=True)
            if not (self.root / RECORD).exists():  # refused before anything was written
                self.delete([LOCK])
                if not existed:
                    with suppress(OSError):
                        self.root.rmdir()
            lock.release()


class Archive:
    """A zip file, read in place. The store may be the whole archive or its one top folder."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.zip = zipfile.ZipFile(path)
        except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError):
            raise StoreError(
                f"{path} is not a store: it is no zip file, or one that was cut short."
            ) from None
        records = [name for name in self.zip.namelist() if name.rpartition("/")[2] == RECORD]
        self.prefix = min(records, key=len, default=RECORD).removesuffix(RECORD)

    def __str__(self) -> str:
        return str(self.path)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.path, self.path.stat().st_mtime_ns)

    def read(self, key: str, limit: int) -> bytes | None:
        try:
            with self.zip.open(self.prefix + key) as file:
                return file.read(limit)
        except KeyError:
            return None
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeDecodeError):
            return b""  # no file of a store is empty, so every caller reports damage

    def sizes(self, folder: str = "") -> Iterator[tuple[str, int]]:
        start = self.prefix + (folder and f"{folder}/")
        for entry in self.zip.infolist():
            if entry.filename.startswith(start) and not entry.is_dir():
                yield entry.filename.removeprefix(self.prefix), entry.file_size

    def expect(self, key: str) -> None:
        """The system reads ahead in one file by itself."""


@lru_cache(4)
def _reopen(path: Path, modified: int) -> Archive:
    """A worker reads an archive's directory once, not for each task."""
    return Archive(path)


@dataclass(frozen=True)
class Settling:
    """A store whose replacement is committed, but whose files are still moving into place."""

    files: Files

    def __str__(self) -> str:
        return str(self.files)

    def read(self, key: str, limit: int) -> bytes | None:
        staged = self.files.read(f"{STAGE}/{key}", limit)
        return self.files.read(key, limit) if staged is None else staged

    def sizes(self, folder: str = "") -> Iterator[tuple[str, int]]:
        return self.files.sizes(folder)

    def expect(self, key: str) -> None:
        self.files.expect(key)
