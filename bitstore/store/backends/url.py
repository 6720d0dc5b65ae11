"""A store that is read by URL: from a web server, S3 or any other file system of fsspec's."""

import os
import re
import shutil
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from itertools import islice
from typing import Any

from bitstore.errors import StoreError
from bitstore.io import remote
from bitstore.io.remote import Result
from bitstore.io.scratch import Extent, Scratch, scratch_folder
from bitstore.io.urls import redact
from bitstore.runtime.parallel import CONCURRENCY
from bitstore.store.backends.files import RECORD, Files

SMALLEST_WINDOW, LARGEST_WINDOW = 2, 64
MOST_QUEUED = 1024
QUEUED_FILE_BYTES = 2**22
"""The room that a queued chunk counts for, so that a chunk is not overwritten before it is read."""
MOST_FILE_BYTES = 2**27
DISK_SHARE = 0.25

_MARKUP = re.compile(rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|!--|\?xml|html|head|body|title|meta|script|h1)")


@contextmanager
def store_errors() -> Iterator[None]:
    try:
        yield
    except remote.RemoteError as error:
        raise StoreError(str(error)) from None


@dataclass(frozen=True, repr=False)
class Url(Files):
    given: str
    """The URL as the user gave it, so it may hold a password or a token."""
    cached: bool = field(default=True, kw_only=True)
    """Whether a cache may answer for the files that have checksums. The others change in place."""
    concurrency = CONCURRENCY

    def __repr__(self) -> str:
        return redact(self.address).rstrip("/")

    @property
    def address(self) -> str:
        return self.given

    def url(self, key: str) -> str:
        """A query, such as a token, goes with every file."""
        folder, mark, query = re.sub("^(https?:[^#]*)#.*", r"\1", self.address).partition("?")
        return f"{folder.rstrip('/')}/{key}{mark}{query}"

    def fetch(self, key: str, consume: Callable[[remote.Stream], Result], limit: int) -> Result:
        """As `remote.fetch`, for one of the store's files."""
        return remote.fetch(self.url(key), consume, limit, cached=self.cached and not key.endswith(RECORD))

    def read(self, key: str, limit: int) -> bytes | None:
        """For a missing file, some servers give a page of their own, and those that list nothing a 403."""

        def content(stream: remote.Stream) -> bytes | None:
            data = b"".join(stream.pieces)
            return None if "html" in stream.media_type and _MARKUP.match(data) else data

        with store_errors(), suppress(FileNotFoundError):
            try:
                return self.fetch(key, content, limit)
            except remote.RefusedError as error:
                # If our credentials were the cause, the record would be refused too.
                if error.status != HTTPStatus.FORBIDDEN or key == RECORD or self.read(RECORD, 64) is None:
                    raise
        return None

    def alternatives(self) -> Iterable[Files]:
        return [replace(self, cached=False)] if self.cached else []

    def sizes(self, folder: str = "") -> Iterator[tuple[str, int]]:
        with store_errors():
            yield from self._listing(folder)

    def _listing(self, folder: str) -> Iterator[tuple[str, int]]:
        for name, size in remote.listing(self.url(folder)):
            yield f"{folder}/{name}" if folder else name, size


class RingFile:
    """A ring buffer in a temporary file: new bytes replace the oldest. Positions only ever grow."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.end = capacity, 0
        self.file, self.lock = Scratch(), threading.Lock()

    def append(self, data: bytes) -> Extent:
        with self.lock:
            if self.end % self.capacity + len(data) > self.capacity:
                self.end += -self.end % self.capacity
            start, self.end = self.end, self.end + len(data)
            self.file.write(start % self.capacity, data)
            return start, len(data)

    def holds(self, extents: list[Extent]) -> bool:
        return not extents or self.end - extents[0][0] <= self.capacity

    def read(self, extents: list[Extent]) -> bytes | None:
        with self.lock:
            if not self.holds(extents):
                return None
            pieces = [self.file.get((start % self.capacity, size)) for start, size in extents]
        return b"".join(pieces)


class ReadAhead(Files):
    """Fetches chunks before they are needed, into a temporary file that also serves later passes.

    Only chunks that were hinted at are kept, and the reader checks them like any other.
    """

    concurrency = CONCURRENCY

    def __init__(self, files: Url) -> None:
        self.files = files
        self._reset()

    def _reset(self) -> None:
        self._process = os.getpid()
        self._changed = threading.Condition()
        self._queued: OrderedDict[str, None] = OrderedDict()
        self._fetching: set[str] = set()
        self._fetched: OrderedDict[str, list[Extent]] = OrderedDict()
        self._ring: RingFile | None = None
        self._threads, self._window = 0, SMALLEST_WINDOW

    def _locked(self) -> threading.Condition:
        if self._process != os.getpid():  # a forked process has none of the threads, and shares the file
            self._reset()
        return self._changed

    def __str__(self) -> str:
        return str(self.files)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker of a cluster reads only some of the chunks, so it gets the files without read-ahead."""
        return copy, (self.files,)

    @property
    def address(self) -> str:
        return self.files.address

    def sizes(self, folder: str = "") -> Iterator[tuple[str, int]]:
        return self.files.sizes(folder)

    def alternatives(self) -> Iterable[Files]:
        return [replace(self.files, cached=False)]

    def expect(self, key: str) -> None:
        with self._locked(), suppress(OSError):  # without temporary space, chunks are read one by one
            if self._knows(key):
                return
            if self._ring is None:
                free = shutil.disk_usage(scratch_folder()).free
                self._ring = RingFile(max(int(DISK_SHARE * free), 2**22))
            if len(self._queued) >= min(MOST_QUEUED, self._ring.capacity // QUEUED_FILE_BYTES + 1):
                return
            self._queued[key] = None
            if self._threads < self.concurrency:
                # Unlike a pool's threads, these do not hold up the program's exit.
                threading.Thread(target=self._work, args=(self._ring,), daemon=True).start()
                self._threads += 1

    def read_ahead(self, key: str, following: Iterable[str]) -> None:
        """The window grows while the guesses are right, so that a few scattered rows fetch little."""
        with self._locked():
            window = self._window + 4 if self._knows(key) else self._window // 2
            self._window = min(max(window, SMALLEST_WINDOW), LARGEST_WINDOW)
            for hinted in (key, *islice(following, self._window)):
                self.expect(hinted)

    def _knows(self, key: str) -> bool:
        return key in self._fetched or key in self._fetching or key in self._queued

    def read(self, key: str, limit: int) -> bytes | None:
        with self._locked():
            if key in self._queued:
                self._queued.move_to_end(key, last=False)
            self._changed.wait_for(lambda: key not in self._queued and key not in self._fetching)
            extents = self._fetched.get(key)
        data = self._ring.read(extents) if self._ring and extents else None
        return self.files.read(key, limit) if data is None else data[:limit]

    def _work(self, ring: RingFile) -> None:
        while True:
            with self._changed:
                if not self._queued:
                    self._threads -= 1
                    return
                key, _ = self._queued.popitem(last=False)
                self._fetching.add(key)
            extents: list[Extent] = []
            failed = False
            try:
                extents = self.files.fetch(
                    key, lambda stream: list(map(ring.append, stream.pieces)), MOST_FILE_BYTES
                )
            except Exception as error:  # The reader then asks for the chunk itself, and gets the error.
                failed = not isinstance(error, FileNotFoundError | remote.RefusedError)
            with self._changed:
                self._fetching.remove(key)
                if failed:  # In an outage, each queued chunk would be tried for as long.
                    self._queued.clear()
                if 0 < sum(size for _, size in extents) < MOST_FILE_BYTES:
                    self._fetched[key] = extents
                while self._fetched and not ring.holds(next(iter(self._fetched.values()))):
                    self._fetched.popitem(last=False)
                self._changed.notify_all()
