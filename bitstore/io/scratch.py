"""Temporary disk space for what does not fit in memory."""

import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedRandom

import numpy as np

from bitstore.errors import BudgetError
from bitstore.runtime.memory import format_size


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


class Scratch:
    """A file in which any number of threads read and write contiguous arrays at byte offsets."""

    def __init__(self, file: BufferedRandom) -> None:
        self.file = file
        self.lock = threading.Lock()

    def write(self, offset: int, array: np.ndarray) -> None:
        with self.lock:
            self.file.seek(offset)
            self.file.write(np.ascontiguousarray(array).data)

    def read(self, offset: int, into: np.ndarray) -> np.ndarray:
        with self.lock:
            self.file.seek(offset)
            self.file.readinto(into.data)
        return into


@contextmanager
def scratch(size: int, purpose: str) -> Iterator[Scratch]:
    """A temporary file of `size` zero bytes. The system deletes it even if the process is killed."""
    check_room(size, purpose)
    with tempfile.TemporaryFile(dir=scratch_folder()) as file:
        file.truncate(size)
        yield Scratch(file)
