"""A store in S3, where a writer can lose its lease at any moment: even between a check and a request.

So a change is a copy, made by the service, of one of the writer's drafts. The writer uploads the draft and
then confirms its lease, and a successor deletes all drafts before it does anything else. A copy that comes
too late therefore finds no source. To delete an object, the writer copies an empty draft over it and deletes
it only if it is still empty. No file of a store is empty, so an empty object counts as absent.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from http import HTTPStatus
from typing import Any
from uuid import uuid4

from bitstore.errors import StoreError
from bitstore.io import remote
from bitstore.io.remote import s3
from bitstore.runtime import background, concurrently, tell
from bitstore.runtime.parallel import CONCURRENCY
from bitstore.store.backends.files import LEDGER, LOCK, TEMPORARY, UPLOAD_BYTES, Files, WritableFiles, busy
from bitstore.store.backends.url import Url, store_errors

RENEW_SECONDS = 2.0
EXPIRE_SECONDS = 20.0

_NO_ETAG = f'"{"0" * 32}"'


def _is_data(key: str) -> bool:
    """Whether a file means nothing until a record lists it, so that creating it can do no harm."""
    return not key.startswith(f"{LEDGER}/") and ("/c/" in key or key.startswith("table/"))


def _delete_if(url: str, etag: str) -> None:
    try:
        s3.call("delete_object", url, IfMatch=etag)
    except remote.RefusedError as error:
        if error.status not in (HTTPStatus.PRECONDITION_FAILED, HTTPStatus.NOT_IMPLEMENTED):
            raise
    except FileNotFoundError:
        pass


def _put_if(url: str, data: bytes, etag: str | None) -> str | None:
    """Write an object if it has this ETag, or is absent for None. Gives the new ETag, or None if refused."""
    try:
        condition = {"IfMatch": etag} if etag else {"IfNoneMatch": "*"}
        return s3.call("put_object", url, Body=data, **condition)["ETag"]
    except remote.RefusedError as error:
        if error.status != HTTPStatus.PRECONDITION_FAILED:
            raise
    except FileNotFoundError:
        pass
    return None


class Lease:
    """The lock of a store: an object that its holder keeps rewriting, with its name and a random number.

    Others watch the object for changes rather than trust any clock. An absent or empty one is free.
    """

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
            while not (etag := _put_if(self.url, self.holder + uuid4().hex.encode(), self.etag)):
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
        """Empty the object. If it were deleted, MinIO would let an earlier holder renew it."""
        content, etag = self._look()
        if content.startswith(self.holder):
            _put_if(self.url, b"", etag)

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


class Uploads:
    """Uploads in the background: at most CONCURRENCY files, which together hold at most UPLOAD_BYTES."""

    def __init__(self) -> None:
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
            background(self._run, key, data, upload)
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


@dataclass(frozen=True, repr=False)
class Bucket(Url, WritableFiles):
    writer: str = field(default_factory=lambda: uuid4().hex, compare=False)
    """The name under which this object, and its copies in tasks, hold the lease."""
    _uploads: Uploads = field(default_factory=Uploads, compare=False, init=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Bucket, (self.address, self.writer)

    def read(self, key: str, limit: int) -> bytes | None:
        self._uploads.wait(key)
        return super().read(key, limit) or None

    def sizes(self, folder: str = "") -> Iterator[tuple[str, int]]:
        with store_errors():
            try:
                yield from ((key, size) for key, size in self._listing(folder) if size)
            except remote.RefusedError as error:
                if error.status != HTTPStatus.FORBIDDEN:  # readers need no listing; `lock` insists on one
                    raise

    def alternatives(self) -> Iterable[Files]:
        return ()  # S3 has no stale copies

    def write(self, key: str, data: bytes, synced: bool = True) -> None:
        if synced or len(data) > UPLOAD_BYTES:
            self._uploads.wait(key)
            self._upload(key, data)
        else:
            self._uploads.start(key, data, self._upload)

    def _upload(self, key: str, data: bytes) -> None:
        with store_errors():
            if _is_data(key) and _put_if(self.url(key), data, None):  # most chunks are new: one request
                return
            draft = self._draft(uuid4().hex)
            s3.call("put_object", self.url(draft), Body=data)
            self._publish(draft, key)

    def sync(self, key: str) -> None:
        self._uploads.wait(key)

    def flush(self, keys: list[str]) -> None:
        """An object's name is durable once the object is written."""

    def move(self, key: str, new_key: str) -> None:
        with store_errors():
            draft = self._draft(uuid4().hex)
            self._copy(key, draft)
            self._publish(draft, new_key)
            self._delete(key)

    def delete(self, keys: list[str]) -> None:
        with store_errors():
            concurrently(self._delete, keys)

    def _lease(self) -> Lease:
        return Lease(str(self), self.writer)

    def _draft(self, name: str) -> str:
        return f"{TEMPORARY}/{self.writer}/{name}"

    def _copy(self, key: str, new_key: str) -> str:
        """Gives the copy's ETag."""
        try:
            reply = s3.call("copy_object", self.url(new_key), CopySource=s3.bucket_and_key(self.url(key)))
        except FileNotFoundError:
            self._lease().confirm()
            raise StoreError(f"{key} has vanished from {self}. Run the command again.") from None
        return reply["CopyObjectResult"]["ETag"]

    def _publish(self, draft: str, key: str) -> None:
        try:
            self._lease().confirm()
            self._copy(draft, key)
        finally:
            self._discard(draft)

    def _delete(self, key: str) -> None:
        etag = self._copy(self._draft("empty"), key)
        if self._deletes_conditionally:
            _delete_if(self.url(key), etag)

    @cached_property
    def _deletes_conditionally(self) -> bool:
        """Some services ignore the condition. There, a late request could delete a successor's object."""
        s3.call("put_object", self.url(draft := self._draft(uuid4().hex)), Body=b"test")
        try:
            _delete_if(self.url(draft), _NO_ETAG)
            return self.read(draft, 1) is not None
        finally:
            self._discard(draft)

    def _discard(self, draft: str) -> None:
        with suppress(FileNotFoundError):
            s3.call("delete_object", self.url(draft))

    @contextmanager
    def lock(self) -> Iterator[Callable[[], None]]:
        lease, empty = self._lease(), self._draft("empty")

        def check() -> None:
            with store_errors():
                lease.check()

        with store_errors(), self._needing_rights(), lease.held():
            try:
                s3.call("put_object", self.url(empty), Body=b"")
                ignores_conditions = any(_put_if(self.url(empty), b"", etag) for etag in (None, _NO_ETAG))
                earlier = [draft for draft, _ in self._listing(TEMPORARY) if draft != empty]
                # If it is still ours, the list has no successor's drafts, and any successor will find ours.
                lease.confirm()
                if ignores_conditions:
                    raise StoreError(
                        f"The service of {self} ignores conditional writes, so two writers could damage a "
                        "store. Write to a folder, and upload that with the service's own tool."
                    )
                concurrently(self._discard, earlier)
                yield check
            finally:
                self._uploads.finish()
                with suppress(remote.RemoteError):
                    self._discard(empty)

    @contextmanager
    def _needing_rights(self) -> Iterator[None]:
        read_only = StoreError(
            f"{self} is read-only to you: writing needs AWS credentials that may list, read, write and "
            "delete there. Set AWS_PROFILE or AWS_ACCESS_KEY_ID (for an EC2 instance's role, "
            "AWS_EC2_METADATA_DISABLED=false), or work on a copy: `bitstore copy STORE DEST`."
        )
        if not s3.has_credentials(self.address):
            raise read_only
        try:
            yield
        except remote.RefusedError as error:
            raise read_only if error.status == HTTPStatus.FORBIDDEN else error from None
