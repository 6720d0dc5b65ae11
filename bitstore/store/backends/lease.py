"""The lock of a store in S3: an object that its holder keeps rewriting.

Others watch the object for changes rather than trust any clock.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from uuid import uuid4

from bitstore.errors import StoreError
from bitstore.io import remote
from bitstore.io.remote import s3
from bitstore.runtime import tell
from bitstore.store.backends.files import LOCK, busy

RENEW_SECONDS = 2.0
EXPIRE_SECONDS = 20.0


def put_if(url: str, data: bytes, etag: str | None) -> str | None:
    """Write an object if it has this ETag, or is absent for None. Gives the new ETag, or None if refused."""
    try:
        condition = {"IfMatch": etag} if etag else {"IfNoneMatch": "*"}
        return s3.call("put_object", url, Body=data, **condition)["ETag"]
    except s3.RefusedError as error:
        if error.status != HTTPStatus.PRECONDITION_FAILED:
            raise
    except FileNotFoundError:
        pass
    return None


class Lease:
    """The object holds its holder's name and a random number. An absent or empty one is free."""

    def __init__(self, store: str, holder: str) -> None:
        self.store, self.url, self.holder = store, f"{store}/{LOCK}", holder.encode()
        self.etag: str | None = None
        self.renewed = 0.0
        self.mutex = threading.Lock()

    def lost(self) -> StoreError:
        return StoreError(
            f"Another process has taken over {self.store}, because this one was silent for "
            f"{EXPIRE_SECONDS:.0f} s. Its work is safe. When it has ended, run this command again."
        )

    def _look(self) -> tuple[bytes, str | None]:
        """The object's content and ETag."""
        try:
            return remote.fetch(self.url, lambda stream: (b"".join(stream.pieces), stream.etag), 1024)
        except FileNotFoundError:
            return b"", None

    def confirm(self) -> None:
        """Raise unless the lease is ours at this moment. Any process of the writer's can ask."""
        if not self._look()[0].startswith(self.holder):
            raise self.lost()

    def check(self) -> None:
        """Raise if the lease is lost. This asks the service only if a renewal is overdue."""
        if time.time() - self.renewed > EXPIRE_SECONDS / 2 and not self.renew():
            raise self.lost()

    def renew(self) -> bool:
        with self.mutex:
            started = time.time()  # unlike the monotonic clock, this one runs while a laptop sleeps
            while not (etag := put_if(self.url, self.holder + uuid4().hex.encode(), self.etag)):
                # A request that arrived, but whose answer did not, is refused when it is sent again.
                content, etag = self._look()
                if not content.startswith(self.holder) or etag == self.etag:
                    return False
                self.etag = etag
            self.etag, self.renewed = etag, started
            return True

    def take(self) -> None:
        content, self.etag = self._look()
        if content:
            tell(f"{self.store} is locked. Waiting up to {EXPIRE_SECONDS:.0f} s for a sign of its writer.")
        deadline, first = time.monotonic() + EXPIRE_SECONDS, content
        while content and time.monotonic() < deadline:
            time.sleep(RENEW_SECONDS / 4)
            content, self.etag = self._look()
            if content and content != first:
                raise busy(self.store)
        if not self.renew():
            raise busy(self.store)

    def release(self) -> None:
        """Empty the object rather than delete it, since MinIO would let an earlier holder renew an absent
        one.
        """
        content, etag = self._look()
        if content.startswith(self.holder):
            put_if(self.url, b"", etag)

    @contextmanager
    def held(self) -> Iterator[None]:
        self.take()
        ended = threading.Event()

        def keep() -> None:
            while not ended.wait(RENEW_SECONDS):
                with suppress(remote.RemoteError):  # the writer finds out at its next check
                    self.renew()

        keeper = threading.Thread(target=keep, daemon=True)
        keeper.start()
        try:
            yield
        finally:
            ended.set()
            keeper.join()
            with suppress(remote.RemoteError):  # a lease that stays behind expires
                self.release()
