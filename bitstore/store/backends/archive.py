"""A store in a zip file, read in place: on this machine, or at a URL by byte ranges."""

import io
import os
import struct
import threading
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from lzma import LZMAError
from pathlib import Path
from typing import IO, Any
from uuid import uuid4

from bitstore.errors import StoreError
from bitstore.io import remote
from bitstore.io.downloads import download
from bitstore.io.remote import PIECE_BYTES, Result
from bitstore.io.urls import redact
from bitstore.messages import listing
from bitstore.store.backends.files import RECORD, Files
from bitstore.store.backends.url import ReadAhead, Url, store_errors

SMALL_BYTES = 2**22
"""Up to this size, one request for the whole file is quicker than several for its parts."""

_LOCAL_HEADER = struct.Struct("<26xHH")
"""It ends with the lengths of the name and of the extra field, which lie between it and the data."""
MOST_HEADER_BYTES = _LOCAL_HEADER.size + 2 * 2**16

DAMAGE = (zipfile.BadZipFile, zlib.error, LZMAError, struct.error, EOFError, RuntimeError, OSError)
"""What unpacking a damaged entry raises. OSError is from bzip2."""


class SeveralStoresError(StoreError):
    """A zip file holds more than one store."""


@dataclass(frozen=True)
class Entry:
    info: zipfile.ZipInfo
    span: range
    """The bytes of the zip file that hold this entry's header and data."""

    def open(self, raw: IO[bytes]) -> zipfile.ZipExtFile:
        """The entry's content, given the bytes of its span. Its CRC is checked at the end."""
        raw.read(sum(_LOCAL_HEADER.unpack(raw.read(_LOCAL_HEADER.size))))
        return zipfile.ZipExtFile(raw, "r", self.info)


class Directory(dict[str, Entry]):
    """The entry of each key. The store may be the whole archive or any one folder in it."""

    def __init__(self, file: IO[bytes], size: int, name: str) -> None:
        try:
            infos = sorted(zipfile.ZipFile(file).infolist(), key=lambda info: info.header_offset)
        except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError):
            raise StoreError(
                f"{name} is not a store: it is no zip file, or one that was cut short."
            ) from None
        paths = [info.filename.replace("\\", "/") for info in infos]  # as some tools on Windows write them
        prefix = _store_folder(paths, name)
        starts = [min(max(info.header_offset, 0), size) for info in infos]
        for info, path, start, following in zip(infos, paths, starts, [*starts[1:], size], strict=False):
            if path.startswith(prefix) and not path.endswith("/"):
                stop = min(following, start + MOST_HEADER_BYTES + info.compress_size)
                self[path.removeprefix(prefix)] = Entry(info, range(start, stop))

    def sizes(self, folder: str) -> Iterator[tuple[str, int]]:
        start = folder and f"{folder}/"
        return ((key, entry.info.file_size) for key, entry in self.items() if key.startswith(start))


def _store_folder(paths: list[str], name: str) -> str:
    """The outermost folder that has a zarr.json. The ones inside it are its arrays."""
    outermost: list[str] = []
    for folder in sorted(path.removesuffix(RECORD) for path in paths if path.rpartition("/")[2] == RECORD):
        if not (outermost and folder.startswith(outermost[-1])):
            outermost.append(folder)
    if len(outermost) > 1:
        raise SeveralStoresError(
            f"{name} holds more than one store: {listing(folder[:-1] for folder in outermost)}. Unzip it, "
            "and name one of them."
        )
    return outermost[0] if outermost else ""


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

    @property
    def address(self) -> str:
        return self.url or str(self.path)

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
    cache_key: str = field(default_factory=lambda: uuid4().hex)
    """Copies in tasks share their process's cached directory, but a store that is opened again does not."""

    def fetch(self, key: str, consume: Callable[[remote.Stream], Result], limit: int) -> Result:
        if (entry := _directory(self).get(key)) is None:
            raise FileNotFoundError(key)

        def unpack(stream: remote.Stream) -> Result:
            content = entry.open(io.BufferedReader(_StreamFile(stream.pieces)))
            return consume(remote.Stream(iter(partial(content.read, PIECE_BYTES), b"")).head(limit))

        try:
            if entry.span:
                return remote.fetch(self.address, unpack, len(entry.span), entry.span)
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
