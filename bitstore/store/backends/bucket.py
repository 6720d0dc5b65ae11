"""A store in S3. Credentials and the endpoint come from s3fs's usual sources, and are never kept or shown."""

import errno
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from uuid import uuid4

import fsspec

from bitstore.errors import StoreError
from bitstore.runtime import tell
from bitstore.store.backends.files import LOCK, busy

RENEW_SECONDS = 2.0
EXPIRE_SECONDS = 20.0


@dataclass(frozen=True)
class Bucket:
    path: str
    """bucket/prefix"""

    def __str__(self) -> str:
        return f"s3://{self.path}"

    def __reduce__(self) -> tuple[Any, ...]:
        return Bucket, (self.path,)

    @cached_property
    def _filesystem(self) -> Any:
        try:
            return fsspec.filesystem("s3", use_listings_cache=False)
        except ImportError:
            raise StoreError(
                'S3 needs an extra package. In a clone of bitstore: pip install ".[s3]"'
            ) from None

    @contextmanager
    def _s3(self) -> Iterator[Any]:
        """The file system, with errors reworded: a client's own text may quote keys or signed URLs."""
        filesystem = self._filesystem
        try:
            yield filesystem
        except Exception as error:
            reply = getattr(error.__cause__ or error, "response", None) or {}
            code = reply.get("Error", {}).get("Code", type(error).__name__)
            if code in ("PreconditionFailed", "ConditionalRequestConflict", "FileExistsError"):
                raise busy(self) from None
            if code in ("NoSuchKey", "404", "FileNotFoundError"):
                raise FileNotFoundError(errno.ENOENT, "No such object", str(self)) from None
            if code == "InvalidRange":
                raise EOFError from None
            raise StoreError(
                f"Cannot reach {self} ({code}). Check the bucket's name, your AWS credentials and "
                "AWS_ENDPOINT_URL, then run the command again."
            ) from None

    def read(self, key: str, limit: int) -> bytes | None:
        try:
            with self._s3() as s3:
                return s3.cat_file(f"{self.path}/{key}", start=0, end=limit)
        except FileNotFoundError:
            return None
        except EOFError:  # an empty object has no range of bytes
            return b""

    def sizes(self, folder: str = "") -> Iterator[tuple[str, int]]:
        with suppress(FileNotFoundError), self._s3() as s3:
            for path, entry in s3.find(f"{self.path}/{folder}", detail=True).items():
                if not path.endswith("/"):
                    yield path.removeprefix(f"{self.path}/"), entry["size"]

    def expect(self, key: str) -> None:
        """An object has nowhere to wait but in our memory."""

    def write(self, key: str, data: bytes, synced: bool = True, **condition: Any) -> Any:
        with self._s3() as s3:
            return s3.pipe_file(f"{self.path}/{key}", data, **condition)

    def sync(self, key: str) -> None:
        """An object is durable once it is written."""

    def flush(self, keys: list[str]) -> None:
        """So is its name."""

    def move(self, key: str, new_key: str) -> None:
        with self._s3() as s3:
            s3.cp_file(f"{self.path}/{key}", f"{self.path}/{new_key}")
        self.delete([key])

    def delete(self, keys: list[str]) -> None:
        with self._s3() as s3:
            for key in keys:
                s3.rm_file(f"{self.path}/{key}")

    def tag(self, key: str) -> str | None:
        """An object's ETag, which changes with its content."""
        with suppress(FileNotFoundError), self._s3() as s3:
            return s3.info(f"{self.path}/{key}", refresh=True)["ETag"]
        return None

    @contextmanager
    def lock(self) -> Iterator[Callable[[], None]]:
        lease = _Lease(self)
        lease.take()
        ended = threading.Event()

        def keep() -> None:
            while not ended.wait(RENEW_SECONDS):
                with suppress(StoreError):  # the writer finds out at its next check
                    lease.renew()

        keeper = threading.Thread(target=keep, daemon=True)
        keeper.start()
        try:
            yield lease.check
        finally:
            ended.set()
            keeper.join()
            with suppress(StoreError):  # a lease that stays behind expires
                lease.renew()
                self.delete([LOCK])


class _Lease:
    """An object that its holder keeps rewriting. Others watch it rather than trust any clock."""

    def __init__(self, bucket: Bucket) -> None:
        self.bucket = bucket
        self.tag: str | None = None
        self.renewed = 0.0
        self.mutex = threading.Lock()

    def take(self) -> None:
        self.tag = self.bucket.tag(LOCK)
        if self.tag is not None:
            tell(f"{self.bucket} is locked. Waiting up to {EXPIRE_SECONDS:.0f} s for a sign of its writer.")
            deadline = time.monotonic() + EXPIRE_SECONDS
            while self.tag is not None and time.monotonic() < deadline:
                time.sleep(RENEW_SECONDS / 4)
                seen, self.tag = self.tag, self.bucket.tag(LOCK)
                if self.tag not in (seen, None):
                    raise busy(self.bucket)
        self.renew()

    def renew(self) -> None:
        with self.mutex:
            started = time.time()  # unlike the monotonic clock, this one runs while a laptop sleeps
            condition = {"IfNoneMatch": "*"} if self.tag is None else {"IfMatch": self.tag}
            try:
                self.tag = self.bucket.write(LOCK, uuid4().hex.encode(), True, **condition)["ETag"]
            except FileNotFoundError:
                raise busy(self.bucket) from None
            self.renewed = started

    def check(self) -> None:
        if time.time() - self.renewed > EXPIRE_SECONDS / 2:
            self.renew()
