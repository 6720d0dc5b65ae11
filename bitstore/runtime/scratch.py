"""Temporary disk space for what does not fit in memory."""

import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from bitstore.errors import BudgetError
from bitstore.runtime.memory import format_size


def scratch_folder() -> str:
    """TMPDIR if it is set. Otherwise /var/tmp, since many systems keep /tmp in memory."""
    return (
        "/var/tmp" if "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK) else tempfile.gettempdir()
    )


class Scratch:
    """Contiguous arrays at byte offsets of a file, for any number of threads."""

    def __init__(self, file: Any) -> None:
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
    """`size` bytes of zeros in a file with no name, which goes even if the process is killed."""
    folder = scratch_folder()
    if size > (free := shutil.disk_usage(folder).free):
        raise BudgetError(
            f"{format_size(size)} of temporary disk space is needed for {purpose}, and {folder} has "
            f"{format_size(free)}. Set TMPDIR to a folder with more room."
        )
    with tempfile.TemporaryFile(dir=folder) as file:
        file.truncate(size)
        yield Scratch(file)
