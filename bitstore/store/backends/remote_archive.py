"""A store in a zip file at a URL. Only the byte ranges that are needed are fetched."""

import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any
from uuid import uuid4

from bitstore.errors import StoreError
from bitstore.io import remote
from bitstore.io.remote.transfer import ATTEMPTS, PIECE_BYTES, Result
from bitstore.io.urls import redact
from bitstore.store.backends.archive import Archive
from bitstore.store.backends.files import Files
from bitstore.store.backends.read_ahead import ReadAhead
from bitstore.store.backends.url import Url, store_errors
from bitstore.store.backends.zip_format import DAMAGE, Directory

SMALL_BYTES = 2**22
"""Up to this size, one request for the whole file is quicker than several for its parts."""


def open_remote_archive(address: str) -> Files:
    """The store in a zip file. The file is downloaded if it is small, or if its server gives no parts."""
    with store_errors():
        try:
            size = remote.fetch(address, lambda stream: stream.size, span=range(1))
        except (remote.NoRangesError, FileNotFoundError):
            size = None
    if size is None or size <= SMALL_BYTES:
        return Archive.downloaded(address)
    return ReadAhead(RemoteArchive(address, size))


@dataclass(frozen=True, repr=False)
class RemoteArchive(Url):
    size: int
    opening: str = field(default_factory=lambda: uuid4().hex)
    """Copies in tasks share the directory that their process has read, but a new opening reads it anew."""

    def fetch(
        self, key: str, consume: Callable[[remote.Stream], Result], limit: int, attempts: int = ATTEMPTS
    ) -> Result:
        if (entry := _directory(self).get(key)) is None:
            raise FileNotFoundError(key)

        def unpack(stream: remote.Stream) -> Result:
            content = entry.open(io.BufferedReader(_StreamFile(stream.pieces)))
            return consume(remote.Stream(iter(partial(content.read, PIECE_BYTES), b"")).head(limit))

        try:
            if entry.span:
                return remote.fetch(self.address, unpack, len(entry.span), attempts, entry.span)
        except FileNotFoundError:
            raise
        except DAMAGE:
            pass
        return consume(remote.Stream(()))  # no file of a store is empty, so every caller reports damage

    def sizes(self, folder: str = "") -> Iterator[tuple[str, int]]:
        return _directory(self).sizes(folder)


@lru_cache(8)
def _directory(archive: RemoteArchive) -> Directory:
    file: Any = _RangeFile(archive.address, archive.size)
    return Directory(file, archive.size, redact(archive.address))


class _StreamFile(io.RawIOBase):
    """The pieces of a response, as a file that is read from start to end."""

    def __init__(self, pieces: Iterable[bytes]) -> None:
        self.pieces, self.rest = filter(None, pieces), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self.rest or memoryview(next(self.pieces, b""))
        count = min(len(buffer), len(piece))
        buffer[:count], self.rest = piece[:count], piece[count:]
        return count


class _RangeFile:
    """As much of a file as `zipfile` needs to read a directory, which lies at the end."""

    TAIL_BYTES = 2**17

    def __init__(self, address: str, size: int) -> None:
        self.address, self.size, self.position = address, size, 0
        self.tail = self._fetch(range(max(0, size - self.TAIL_BYTES), size))

    def _fetch(self, span: range) -> bytes:
        with store_errors():
            data = remote.read(self.address, len(span), span)
        if data is None:
            raise StoreError(f"{redact(self.address)} has vanished. Check the address.")
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> None:
        self.position = max(0, offset + (0, self.position, self.size)[whence])

    def tell(self) -> int:
        return self.position

    def read(self, count: int = -1) -> bytes:
        span = range(self.position, self.size)[: None if count < 0 else count]
        self.position += len(span)
        in_tail = span.start - (self.size - len(self.tail))
        return self.tail[in_tail : in_tail + len(span)] if in_tail >= 0 or not span else self._fetch(span)
