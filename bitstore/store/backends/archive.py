"""A store in a zip file."""

import os
import zipfile
import zlib
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from bitstore.errors import StoreError
from bitstore.runtime.downloads import download
from bitstore.runtime.urls import redact
from bitstore.store.backends.files import RECORD, Files


class Archive(Files):
    """A zip file, read in place. The store may be the whole archive or its one top folder."""

    def __init__(self, path: Path, url: str | None = None) -> None:
        self.path, self.url = path, url
        self._open()
        records = [name for name in self._zip.namelist() if name.rpartition("/")[2] == RECORD]
        self.prefix = min(records, key=len, default=RECORD).removesuffix(RECORD)

    @classmethod
    def downloaded(cls, url: str) -> "Archive":
        return cls(download(url, StoreError), url)

    def _open(self) -> None:
        try:
            self._zip, self._process = zipfile.ZipFile(self.path), os.getpid()
        except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError):
            raise StoreError(
                f"{self} is not a store: it is no zip file, or one that was cut short."
            ) from None

    def close(self) -> None:
        """Let go of the file, which Windows cannot rename or delete while it is open."""
        self._zip.close()

    def __str__(self) -> str:
        return redact(self.url) if self.url else str(self.path)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.path, self.url, self.path.stat().st_mtime_ns)

    def read(self, key: str, limit: int) -> bytes | None:
        if self._process != os.getpid():  # a forked process shares its parent's position in the file
            self._open()
        try:
            with self._zip.open(self.prefix + key) as file:
                return file.read(limit)
        except KeyError:
            return None
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeDecodeError):
            return b""  # no file of a store is empty, so every caller reports damage

    def sizes(self, folder: str = "") -> Iterator[tuple[str, int]]:
        start = self.prefix + (folder and f"{folder}/")
        for entry in self._zip.infolist():
            if entry.filename.startswith(start) and not entry.is_dir():
                yield entry.filename.removeprefix(self.prefix), entry.file_size


@lru_cache(4)
def _reopen(path: Path, url: str | None, modified: int) -> Archive:
    """A worker reads an archive's directory once, not for each task."""
    return Archive.downloaded(url) if url else Archive(path)
