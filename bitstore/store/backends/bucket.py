"""A store in S3, where a writer can lose its lease at any moment: even between a check and a request.

So a change is a copy, made by the service, of one of the writer's drafts. The writer uploads the draft and
then confirms its lease, and a successor deletes all drafts before it does anything else. A copy that comes
too late therefore finds no source. To delete an object, the writer copies an empty draft over it and deletes
it only if it is still empty. No file of a store is empty, so an empty object counts as absent.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from http import HTTPStatus
from typing import Any
from uuid import uuid4

from bitstore.errors import StoreError
from bitstore.io import remote
from bitstore.io.remote import s3
from bitstore.store.backends.files import LEDGER, TEMPORARY, UPLOAD_BYTES, WritableFiles, concurrently
from bitstore.store.backends.lease import Lease, put_if
from bitstore.store.backends.uploads import Uploads
from bitstore.store.backends.url import Url, store_errors

_NO_ETAG = f'"{"0" * 32}"'


def _is_data(key: str) -> bool:
    """Whether a file means nothing until a record lists it, so that creating it can do no harm."""
    return not key.startswith(f"{LEDGER}/") and ("/c/" in key or key.startswith("table/"))


def _delete_if(url: str, etag: str) -> None:
    try:
        s3.call("delete_object", url, IfMatch=etag)
    except s3.RefusedError as error:
        if error.status not in (HTTPStatus.PRECONDITION_FAILED, HTTPStatus.NOT_IMPLEMENTED):
            raise
    except FileNotFoundError:
        pass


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
            except s3.RefusedError as error:
                if error.status != HTTPStatus.FORBIDDEN:  # readers need no listing; `lock` insists on one
                    raise

    def write(self, key: str, data: bytes, synced: bool = True) -> None:
        if synced or len(data) > UPLOAD_BYTES:
            self._uploads.wait(key)
            self._upload(key, data)
        else:
            self._uploads.start(key, data, self._upload)

    def _upload(self, key: str, data: bytes) -> None:
        with store_errors():
            if _is_data(key) and put_if(self.url(key), data, None):  # most chunks are new: one request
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
            concurrently(self, self._delete, keys)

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
                ignores_conditions = any(put_if(self.url(empty), b"", etag) for etag in (None, _NO_ETAG))
                earlier = [draft for draft, _ in self._listing(TEMPORARY) if draft != empty]
                # If it is still ours, the list has no successor's drafts, and any successor will find ours.
                lease.confirm()
                if ignores_conditions:
                    raise StoreError(
                        f"The service of {self} ignores conditional writes, so two writers could damage a "
                        "store. Write to a folder, and upload that with the service's own tool."
                    )
                concurrently(self, self._discard, earlier)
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
        except s3.RefusedError as error:
            raise read_only if error.status == HTTPStatus.FORBIDDEN else error from None
