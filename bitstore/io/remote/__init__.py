"""Reading files by URL. Each kind of URL has a client module with the functions `stream` and `listing`.

A client raises FileNotFoundError or a `RemoteError`. It never passes a library's own error on, because
the text of one may quote a key or a signed URL.
"""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

from bitstore.io.remote.transfer import (
    ATTEMPTS,
    CONCURRENCY,
    NoRangesError,
    RemoteError,
    Result,
    Stream,
    retrying,
)
from bitstore.io.urls import scheme_of

__all__ = ["CONCURRENCY", "NoRangesError", "RemoteError", "Stream", "fetch", "listing", "read"]

_CLIENTS = {"http": "web", "https": "web", "s3": "s3", "s3a": "s3"}


def _client(url: str) -> Any:
    """Imported on first use, so that local work does not wait for the network libraries to load."""
    return import_module(f"{__name__}.{_CLIENTS.get(scheme_of(url), 'filesystems')}")


def fetch(
    url: str,
    consume: Callable[[Stream], Result],
    limit: int | None = None,
    attempts: int = ATTEMPTS,
    span: range | None = None,
) -> Result:
    """Pass a file, or its first `limit` bytes, to `consume`, which is called again if the transfer breaks.

    A `span` of positions asks for that part of the file alone.
    """

    def attempt() -> Result:
        with _client(url).stream(url, span) as stream:
            return consume(stream if limit is None else stream.head(limit))

    return retrying(url, attempt, attempts)


def read(url: str, limit: int, span: range | None = None) -> bytes | None:
    """The first `limit` bytes of a file or of a span of it, or None if the file is absent."""
    try:
        return fetch(url, lambda stream: b"".join(stream.pieces), limit, span=span)
    except FileNotFoundError:
        return None


def listing(url: str) -> Iterator[tuple[str, int]]:
    """The relative path and size of each file below a folder. A web server lists nothing."""
    return _client(url).listing(url)
