"""A store in a zip file on this machine."""

import io
import os
import threading
import weakref
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from bitstore.errors import StoreError
from bitstore.io.downloads import download
from bitstore.io.urls import redact
from bitstore.store.backends.files import Files
from bitstore.store.backends.zip_format import DAMAGE, MOST_HEADER_BYTES, Directory


class Archive(Files):
    """A zip file, read in place. `url` is the address from which it was downloaded, if it was."""

    def __init__(self, path: Path, url: str | None = None) -> None:
        self.path, self.url = path, url
        self._open()
        try:
            self._directory = Directory(self._file, os.fstat(self._file.fileno()).st_size, str(self))
        except BaseException:
            self.close()
            raise

    @classmethod
    def downloaded(cls, url: str) -> "Archive":
        return cls(download(url, StoreError), url)

    def _open(self) -> None:
        self._file, self._lock = self.path.open("rb", buffering=0), threading.Lock()
        self._process = os.getpid()
        weakref.finalize(self, self._file.close)

    def close(self) -> None:
        """Let go of the file, which Windows cannot rename or delete while it is open."""
        self._file.close()

    def __str__(self) -> str:
        return redact(self.url) if self.url else str(self.path)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.path, self.url, self.path.stat().st_mtime_ns)

    def read(self, key: str, limit: int) -> bytes | None:
        if (entry := self._directory.get(key)) is None:
            return None
        if self._process != os.getpid():  # a forked process shares its parent's position in the file
            self._open()
        with self._lock:
            self._file.seek(entry.span.start)
            # Packing can make data a little larger.
            raw = self._file.read(min(len(entry.span), MOST_HEADER_BYTES + 2 * limit))
        try:
            return entry.open(io.BytesIO(raw)).read(limit)
        except DAMAGE:
            return b""  # no file of a store is empty, so every caller reports damage

    def sizes(self, folder: str = "") -> Iterator[tuple[str, int]]:
        return self._directory.sizes(folder)


@lru_cache(4)
def _reopen(path: Path, url: str | None, modified: int) -> Archive:
    """A worker reads an archive's directory once, not for each task."""
    return Archive.downloaded(url) if url else Archive(path)
