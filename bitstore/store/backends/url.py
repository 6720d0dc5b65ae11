"""A store that is read by URL: from a web server, S3 or any other file system of fsspec's."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from bitstore.errors import StoreError
from bitstore.io import remote
from bitstore.io.remote.transfer import ATTEMPTS, Result
from bitstore.io.urls import redact
from bitstore.store.backends.files import Files


@contextmanager
def store_errors() -> Iterator[None]:
    try:
        yield
    except remote.RemoteError as error:
        raise StoreError(str(error)) from None


@dataclass(frozen=True, repr=False)
class Url(Files):
    address: str
    """As the user gave it, so it may hold a password or a token."""

    def __repr__(self) -> str:
        return redact(self.address).rstrip("/")

    @property
    def concurrency(self) -> int:
        return remote.CONCURRENCY

    def url(self, key: str) -> str:
        """A query, such as a token, goes with every file."""
        folder, mark, query = re.sub("^(https?:[^#]*)#.*", r"\1", self.address).partition("?")
        return f"{folder.rstrip('/')}/{key}{mark}{query}"

    def fetch(
        self, key: str, consume: Callable[[remote.Stream], Result], limit: int, attempts: int = ATTEMPTS
    ) -> Result:
        """As `remote.fetch`, for one of the store's files."""
        return remote.fetch(self.url(key), consume, limit, attempts)

    def read(self, key: str, limit: int) -> bytes | None:
        with store_errors(), suppress(FileNotFoundError):
            return self.fetch(key, lambda stream: b"".join(stream.pieces), limit)
        return None

    def sizes(self, folder: str = "") -> Iterator[tuple[str, int]]:
        with store_errors():
            yield from self._listing(folder)

    def _listing(self, folder: str) -> Iterator[tuple[str, int]]:
        for name, size in remote.listing(self.url(folder)):
            yield f"{folder}/{name}" if folder else name, size
