"""Uploads that go on in the background, so that their number does not depend on the cores."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from bitstore.io.remote import CONCURRENCY
from bitstore.store.backends.files import UPLOAD_BYTES


class Uploads:
    """At most CONCURRENCY files are under way, and together they hold at most UPLOAD_BYTES."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(CONCURRENCY)
        self._changed = threading.Condition()
        self._sizes: dict[str, int] = {}
        self._errors: dict[str, BaseException] = {}

    def start(self, key: str, data: bytes, upload: Callable[[str, bytes], None]) -> None:
        """Wait for room, and begin `upload(key, data)`. If an earlier upload has failed, raise its error."""

        def has_room() -> bool:
            free = UPLOAD_BYTES - sum(self._sizes.values())
            return key not in self._sizes and len(self._sizes) < CONCURRENCY and len(data) <= free

        with self._changed:
            self._changed.wait_for(has_room)
            for error in self._errors.values():
                raise error
            self._threads.submit(self._run, key, data, upload)
            self._sizes[key] = len(data)

    def _run(self, key: str, data: bytes, upload: Callable[[str, bytes], None]) -> None:
        failed = {}
        try:
            upload(key, data)
        except BaseException as error:
            failed[key] = error
        with self._changed:
            self._errors |= failed
            self._sizes.pop(key, None)
            self._changed.notify_all()

    def wait(self, key: str) -> None:
        """Return once this file has arrived, or raise the error of its upload."""
        with self._changed:
            self._changed.wait_for(lambda: key not in self._sizes)
            if key in self._errors:
                raise self._errors[key]

    def finish(self) -> None:
        """Wait for all uploads, and forget the errors that nobody asked for."""
        with self._changed:
            self._changed.wait_for(lambda: not self._sizes)
            self._errors.clear()
