"""A store in a folder. Its paths are text, since pathlib would take longer than writing a chunk."""

# ruff: noqa: PTH103, PTH106, PTH112, PTH114, PTH123, PTH208

import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any
from uuid import uuid4

from filelock import Timeout

from bitstore.errors import StoreError
from bitstore.io.outputs import fsync, locked, replace_file, sync_file, sync_folder, when_unshared
from bitstore.runtime import concurrently
from bitstore.store.backends.files import LOCK, RECORD, TEMPORARY, WritableFiles, busy


def make_folder(path: Path) -> None:
    """Create a folder and its parents, so that they survive a power cut."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        sync_folder(path.parent)


def _is_clutter(key: str) -> bool:
    """Whether this is a file that Finder or Explorer leaves in any folder that it shows."""
    name = key.rpartition("/")[2]
    return name in (".DS_Store", "Thumbs.db", "desktop.ini") or name.startswith("._")


def _folders_of(key: str) -> list[str]:
    """The folders on the way to a key, without the root."""
    return list(accumulate(key.split("/")[:-1], "{}/{}".format))


def _advise(descriptor: int, advice: str) -> None:
    """Tell the system's cache how a file will be used. macOS and Windows have no such call."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, 0, 0, getattr(os, f"POSIX_FADV_{advice}"))


def _release(descriptor: int) -> None:
    """Start writing a file's pages to disk, and free those that are there already.

    A large build then reuses a few pages, and leaves the rest of the system's cache as it was.
    """
    _advise(descriptor, "DONTNEED")


def _using(path: str, use: Callable[[int], Any]) -> Any:
    """`use(descriptor)`, or None after an error. A file object would slow a pass over cached chunks."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return use(descriptor)
        finally:
            os.close(descriptor)
    except OSError:
        return None


@dataclass(frozen=True)
class Folder(WritableFiles):
    """Fenced writes: every change goes through the writer's own drafts folder, which the next writer removes.

    That stops the tasks of a dead client, and a writer whose lock was deleted or expired on a network drive.
    On a file system that has no locks, it is how the later of two writers stops the earlier.
    """

    root: Path
    drafts: str = field(default_factory=lambda: f"{TEMPORARY}/{uuid4().hex}", compare=False)

    def __str__(self) -> str:
        return str(self.root)

    def read(self, key: str, limit: int) -> bytes | None:
        path = f"{self.root}/{key}"

        def content() -> bytes | None:
            try:
                with open(path, "rb", buffering=0) as file:
                    return file.read(min(limit, os.fstat(file.fileno()).st_size))
            except OSError as error:
                if isinstance(error, FileNotFoundError | NotADirectoryError) or os.path.isdir(path):
                    return None
                raise

        return when_unshared(content)

    def read_into(self, key: str, pieces: list[Any]) -> int:
        if sys.platform == "win32":  # It has no such call.
            return 0
        return _using(f"{self.root}/{key}", lambda descriptor: os.readv(descriptor, pieces)) or 0

    def sizes(self, folder: str = "") -> Iterator[tuple[str, int]]:
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(f"{self.root}/{folder}") as entries:
            for entry in entries:
                key = f"{folder}/{entry.name}" if folder else entry.name
                if entry.is_dir(follow_symlinks=False):
                    yield from self.sizes(key)
                elif not _is_clutter(key):
                    with suppress(FileNotFoundError):  # a writer may be at work
                        yield key, entry.stat(follow_symlinks=False).st_size

    def record_copies(self) -> list[str]:
        """Each service has its own names, such as "zarr (conflicted copy).json" and "zarr-LAPTOP.json"."""
        with suppress(OSError):
            names = os.listdir(self.root)
            return sorted(name for name in names if "zarr" in name and name != RECORD)
        return []

    def expect(self, key: str) -> None:
        _using(f"{self.root}/{key}", partial(_advise, advice="WILLNEED"))

    def write(self, key: str, data: bytes, synced: bool = True) -> None:
        draft = f"{self.root}/{self.drafts}/{uuid4().hex}"
        try:
            with self._as_writer():
                with open(draft, "xb") as file:
                    file.write(data)
                    file.flush()
                    (sync_file if synced else _release)(file.fileno())
                self._rename(draft, key)
        except BaseException:
            Path(draft).unlink(missing_ok=True)
            raise

    def sync(self, key: str) -> None:
        with self._as_writer(), when_unshared(partial(open, f"{self.root}/{key}", "r+b", 0)) as file:
            fsync(file.fileno())
            _release(file.fileno())

    def flush(self, keys: list[str]) -> None:
        def sync(folder: str) -> None:
            with suppress(FileNotFoundError):  # it went with its last file
                sync_folder(self.root / folder)

        folders = {folder for key in keys for folder in ("", *_folders_of(key))}
        # Calls that are under way together share one flush of the disk. A few are quicker without threads.
        concurrently(sync, folders, most=min(16, 1 + len(folders) // 8))

    def move(self, key: str, new_key: str) -> None:
        self._check_lock()  # On Windows the path alone is no fence.
        with self._as_writer():
            self._rename(self._fenced(key), new_key)

    def _rename(self, source: str, key: str) -> None:
        rename = partial(os.replace, source, self._fenced(key))
        try:
            when_unshared(rename)
        except FileNotFoundError:
            self._check_lock()
            os.makedirs(f"{self.root}/{key.rpartition('/')[0]}", exist_ok=True)
            when_unshared(rename)

    def delete(self, keys: list[str]) -> None:
        self._check_lock()
        for key in keys:
            with suppress(FileNotFoundError):
                when_unshared(partial(os.unlink, self._fenced(key)))
        self.prune(keys)

    def prune(self, keys: Iterable[str]) -> None:
        folders = {folder for key in keys for folder in _folders_of(key)}
        for folder in sorted(folders, reverse=True):
            try:
                if folder in folders:
                    os.rmdir(self._fenced(folder))
            except FileNotFoundError:
                pass
            except OSError:  # It holds something, and so do those around it.
                folders.difference_update(_folders_of(folder))

    def _fenced(self, key: str) -> str:
        """A path that passes through the folder of drafts, and so leads nowhere once that is gone.

        Windows shortens such a path before it follows it, but there a held lock cannot be deleted.
        """
        self._refuse_links(key)
        return f"{self.root}/{self.drafts}{'/..' * len(self.drafts.split('/'))}/{key}"

    def _refuse_links(self, key: str) -> None:
        """A store from someone else may hold links, and writing must not follow them."""
        if any(os.path.islink(f"{self.root}/{folder}") for folder in _folders_of(key)):
            raise StoreError(f"{self} has a link on the way to {key}. Copy the store, and change the copy.")

    def _check_lock(self) -> None:
        if not os.path.isdir(f"{self.root}/{self.drafts}"):
            raise StoreError(
                f"Another process has taken over {self}, or it is gone, or a worker cannot see it. On a "
                "cluster, use S3 or a folder that every worker has under the same path."
            )

    @contextmanager
    def _as_writer(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            self._check_lock()
            raise

    @contextmanager
    def lock(self) -> Iterator[Callable[[], None]]:
        existed = self.root.exists()
        self._refuse_links(self.drafts)
        make_folder((self.root / LOCK).parent)
        lock = ExitStack()
        try:
            lock.enter_context(locked(self.root / LOCK))
        except Timeout:
            raise busy(self) from None
        try:
            self._take_over()
            yield self._check_lock
        finally:
            unused = (self.root / self.drafts).is_dir() and not (self.root / RECORD).exists()
            shutil.rmtree(self.root / self.drafts, ignore_errors=True)
            with suppress(OSError):
                (self.root / TEMPORARY).rmdir()
            lock.close()  # Windows cannot delete the file before this
            if unused:  # the job was refused before it wrote anything
                with suppress(OSError):
                    (self.root / LOCK).unlink(missing_ok=True)
                    (self.root / LOCK).parent.rmdir()
                    if not existed:
                        self.root.rmdir()

    def _take_over(self) -> None:
        """Delete earlier writers' drafts. Moving a folder first shuts its writer out in one step."""
        ours = self.root / self.drafts
        ours.mkdir(parents=True, exist_ok=True)
        (trash := ours / "earlier").mkdir(exist_ok=True)
        for earlier in set(ours.parent.iterdir()) - {ours}:
            with suppress(FileNotFoundError):
                replace_file(earlier, trash / earlier.name)
        shutil.rmtree(trash, ignore_errors=True)
        self._check_lock()
