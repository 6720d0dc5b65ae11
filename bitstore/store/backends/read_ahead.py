"""Fetching a remote store's chunks before they are needed, into a temporary file that serves later passes."""

import os
import shutil
import tempfile
import threading
import weakref
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import copy
from itertools import islice
from typing import Any

from bitstore.io.scratch import scratch_folder
from bitstore.store.backends.files import Files
from bitstore.store.backends.url import Url

SMALLEST_WINDOW, LARGEST_WINDOW = 2, 64
MOST_QUEUED = 1024
QUEUED_FILE_BYTES = 2**22
"""The room that a queued chunk counts for, so that a chunk is not overwritten before it is read."""
MOST_FILE_BYTES = 2**27
DISK_SHARE = 0.25
# A failure here is not an error: the reader then asks for the chunk itself, with more patience.
ATTEMPTS = 3

Extents = list[tuple[int, int]]


class RingFile:
    """A temporary file of limited size, in which new bytes replace the oldest. Positions only ever grow."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.end = capacity, 0
        self.file = tempfile.TemporaryFile(dir=scratch_folder(), buffering=0)  # noqa: SIM115
        self.lock = threading.Lock()
        weakref.finalize(self, self.file.close)

    def append(self, data: bytes) -> tuple[int, int]:
        with self.lock:
            if self.end % self.capacity + len(data) > self.capacity:
                self.end += -self.end % self.capacity
            start, self.end = self.end, self.end + len(data)
            self.file.seek(start % self.capacity)
            if self.file.write(data) != len(data):
                raise OSError("the disk is full")
            return start, len(data)

    def holds(self, extents: Extents) -> bool:
        return not extents or self.end - extents[0][0] <= self.capacity

    def read(self, extents: Extents) -> bytes | None:
        pieces = []
        with self.lock:
            if not self.holds(extents):
                return None
            for start, size in extents:
                self.file.seek(start % self.capacity)
                pieces.append(self.file.read(size))
        return b"".join(pieces)


class ReadAhead(Files):
    """Only chunks that were hinted at are kept, and the reader checks them like any other."""

    def __init__(self, files: Url) -> None:
        self.files = files
        self._reset()

    def _reset(self) -> None:
        self._process = os.getpid()
        self._changed = threading.Condition()
        self._queued: OrderedDict[str, None] = OrderedDict()
        self._fetching: set[str] = set()
        self._fetched: OrderedDict[str, Extents] = OrderedDict()
        self._ring: RingFile | None = None
        self._threads, self._window = 0, SMALLEST_WINDOW

    def _state(self) -> threading.Condition:
        if self._process != os.getpid():  # a forked process has none of the threads, and shares the file
            self._reset()
        return self._changed

    def __str__(self) -> str:
        return str(self.files)

    def __reduce__(self) -> tuple[Any, ...]:
        """The workers of a cluster share the chunks out, so none should fetch ahead for itself."""
        return copy, (self.files,)

    @property
    def concurrency(self) -> int:
        return self.files.concurrency

    def sizes(self, folder: str = "") -> Iterator[tuple[str, int]]:
        return self.files.sizes(folder)

    def expect(self, key: str) -> None:
        with self._state(), suppress(OSError):  # without temporary space, chunks are read one by one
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
        with self._state():
            window = self._window + 4 if self._knows(key) else self._window // 2
            self._window = min(max(window, SMALLEST_WINDOW), LARGEST_WINDOW)
            for hinted in (key, *islice(following, self._window)):
                self.expect(hinted)

    def _knows(self, key: str) -> bool:
        return key in self._fetched or key in self._fetching or key in self._queued

    def read(self, key: str, limit: int) -> bytes | None:
        with self._state():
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
            extents: Extents = []
            with suppress(Exception):
                extents = self.files.fetch(
                    key, lambda stream: list(map(ring.append, stream.pieces)), MOST_FILE_BYTES, ATTEMPTS
                )
            with self._changed:
                self._fetching.remove(key)
                if 0 < sum(size for _, size in extents) < MOST_FILE_BYTES:
                    self._fetched[key] = extents
                while self._fetched and not ring.holds(next(iter(self._fetched.values()))):
                    self._fetched.popitem(last=False)
                self._changed.notify_all()
