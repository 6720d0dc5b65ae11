"""Temporary disk space. Every temporary file is a `Scratch`, or lies in a `scratch_directory`."""

import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from bitstore.errors import BudgetError
from bitstore.runtime.memory import format_size

Into = TypeVar("Into")
Extent = tuple[int, int]
"""The offset and the length of some bytes in a `Scratch`."""

DIRECTORY_PREFIX = "bitstore-scratch-"
_IN_MEMORY = 2**22


def scratch_folder() -> str:
    """TMPDIR if it is set. Otherwise /var/tmp, since many systems keep /tmp in memory."""
    if os.name == "posix" and "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK):
        return "/var/tmp"
    return tempfile.gettempdir()


def check_room(size: int, purpose: str) -> None:
    """Refuse a job whose temporary files would not fit."""
    folder = scratch_folder()
    if size > (free := shutil.disk_usage(folder).free):
        raise BudgetError(
            f"{format_size(size)} of temporary disk space is needed for {purpose}, and {folder} has "
            f"{format_size(free)}. Set TMPDIR to a folder with more room."
        )


@contextmanager
def scratch_directory(size: int = 0, purpose: str = "") -> Iterator[Path]:
    """A temporary folder with room for `size` bytes, for files that need a name."""
    check_room(size, purpose)
    process, folder = os.getpid(), tempfile.mkdtemp(prefix=DIRECTORY_PREFIX, dir=scratch_folder())
    try:
        yield Path(folder)
    finally:
        if os.getpid() == process:  # a forked child must not delete its parent's files
            shutil.rmtree(folder, ignore_errors=True)


class Scratch:
    """A temporary file for any number of threads. The system deletes it even if the process is killed.

    It starts as `size` zero bytes. One that starts empty stays in memory for its first few megabytes. It is
    closed by a `with` block, or else once nothing refers to it.
    """

    def __init__(self, size: int = 0, purpose: str = "") -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY, dir=scratch_folder())  # noqa: SIM115
        self.close = weakref.finalize(self, _discard, self._file)
        self._lock = threading.RLock()
        self.size = size
        if size:
            check_room(size, purpose)
            self._file.rollover()
            self._file.truncate(size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def write(self, offset: int, data: Any) -> None:
        """Write bytes, an Arrow buffer or an array."""
        view = memoryview(data)
        with self._lock:
            self._file.seek(offset)
            self._file.write(view if view.c_contiguous else view.tobytes())
            self._file.flush()  # so that a full disk fails this write, and not a later read
            self.size = max(self.size, offset + view.nbytes)

    def append(self, data: Any) -> Extent:
        with self._lock:
            self.write(offset := self.size, data)
            return offset, self.size - offset

    def read(self, offset: int, into: Into) -> Into:
        """Fill a contiguous array."""
        with self._lock:
            self._file.flush()  # drops what was read ahead, which a memory map may have changed
            self._file.seek(offset)
            self._file.readinto(into)  # type: ignore[arg-type]
        return into

    def fileno(self) -> int:
        """The file's descriptor. Asking for it moves to disk what is still in memory."""
        with self._lock:
            self._file.rollover()
            self._file.flush()
            return self._file.fileno()

    def get(self, extent: Extent) -> bytes:
        with self._lock:
            self._file.seek(extent[0])
            return self._file.read(extent[1])


def _discard(file: Any) -> None:
    with suppress(OSError):  # on a full disk, closing tries the failed write again
        file.close()
