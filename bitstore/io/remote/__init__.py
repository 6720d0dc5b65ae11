"""Reading files by URL. Each kind of URL has a client module with the functions `stream` and `listing`.

A client raises FileNotFoundError or a `RemoteError`. It never passes a library's own error on, because
the text of one may quote a key or a signed URL.
"""

import errno
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, TypeVar

from bitstore.errors import BitstoreError
from bitstore.io.urls import redact, scheme_of
from bitstore.runtime import tell

Result = TypeVar("Result")

PIECE_BYTES = 2**20 + 2**12
"""A usual chunk comes in one piece, which need not be copied."""
CONNECT_SECONDS, SILENCE_SECONDS = 10, 30
ATTEMPTS = 11
FIRST_CONTACT_ATTEMPTS = 6
"""A server that has never answered is more likely mistyped than down, so it gets about a second."""
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.04, 10
PATIENCE_SECONDS = 90
"""How long an outage may last, without the pauses that the server asks for."""
LONGEST_RETRY_AFTER_SECONDS = 900

_CLIENTS = {"http": "web", "https": "web", "s3": "s3", "s3a": "s3"}
_answered: set[str] = set()


class RemoteError(BitstoreError):
    """A request failed. The message holds no secret."""


class RefusedError(RemoteError):
    """The server refused a request with this HTTP status, so repeating it would not help."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class TransientError(RemoteError):
    """A failure that may pass. `retry_after` is the server's header of that name."""

    def __init__(self, reason: str, retry_after: str = "") -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class NoRangesError(RemoteError):
    """The server does not give the part of a file that was asked for."""

    def __init__(self, url: str) -> None:
        super().__init__(f"Cannot read a part of {redact(url)}. If the file has changed, try again.")


def status_error(url: str, status: int, advice: str, retry_after: str = "") -> Exception:
    """The error that an HTTP status stands for. `advice` says where credentials go."""
    from http.client import responses  # slow to load

    reason = f"HTTP {status} {responses.get(status, '')}".strip()
    if status in (404, 410):
        return FileNotFoundError(errno.ENOENT, reason, redact(url))
    if status in (408, 425, 429) or (status >= 500 and status not in (501, 505)):
        return TransientError(reason, retry_after)
    if status in (401, 403):
        return RefusedError(
            f"The server refuses to give {redact(url)} ({reason}). Either the file is not there, or it needs "
            f"{advice}.",
            status,
        )
    return RefusedError(f"Cannot read {redact(url)} ({reason}). Check the address.", status)


def range_header(span: range) -> str:
    return f"bytes={span.start}-{span.stop - 1}"


def whole_size(url: str, span: range, content_range: str | None) -> int:
    """The size of a file, from the Content-Range header of a response that must hold `span`."""
    if not (found := re.fullmatch(rf"bytes {span.start}-{span.stop - 1}/(\d+)", content_range or "")):
        raise NoRangesError(url)
    return int(found[1])


@dataclass(frozen=True)
class Stream:
    pieces: Iterable[bytes]
    size: int | None = None
    """The size of the whole file if it is known, even if the pieces are only a part of it."""
    etag: str | None = None
    """A tag that changes whenever the content does, if the server has one."""
    media_type: str = ""

    def head(self, limit: int) -> "Stream":
        def pieces() -> Iterator[bytes]:
            left = limit
            for piece in self.pieces:
                yield piece[:left]
                if (left := left - len(piece)) < 0:
                    return

        return replace(self, pieces=pieces())


def retrying(url: str, attempt: Callable[[], Result]) -> Result:
    """Call `attempt` until it raises no `TransientError`.

    urllib3's `Retry` counts and paces the attempts from here, and not from inside a connection pool. There it
    would not repeat a body that breaks off, and would log the address with its token.
    """
    from urllib3 import Retry
    from urllib3.exceptions import InvalidHeader, MaxRetryError

    server, deadline = redact(url).split("/")[2], None
    retry = Retry(
        (ATTEMPTS if server in _answered else FIRST_CONTACT_ATTEMPTS) - 1,
        backoff_factor=FIRST_PAUSE_SECONDS,
        backoff_jitter=FIRST_PAUSE_SECONDS,
        backoff_max=LONGEST_PAUSE_SECONDS,
    )
    while True:
        try:
            result = attempt()
        except FileNotFoundError:
            _answered.add(server)
            raise
        except TransientError as error:
            failure = error
        else:
            _answered.add(server)
            return result
        asked = 0.0
        with suppress(InvalidHeader):
            asked = retry.parse_retry_after(failure.retry_after)
        if asked > LONGEST_RETRY_AFTER_SECONDS:
            raise RemoteError(
                f"The server of {redact(url)} asks for a pause of {asked / 60:,.0f} minutes or more "
                f"({failure}). Run the command again after that."
            )
        deadline = (deadline or time.monotonic() + PATIENCE_SECONDS) + asked
        try:
            if time.monotonic() > deadline:
                retry = retry.new(total=0)
            retry = retry.increment()
        except MaxRetryError:
            raise RemoteError(
                f"Cannot reach {redact(url)} after {len(retry.history) + 1} attempts ({failure}). Check the "
                "address and your connection, then run the command again."
            ) from None
        if asked > LONGEST_PAUSE_SECONDS:
            tell(f"Waiting {asked:.0f} s, as the server of {redact(url)} asks ({failure}).")
        time.sleep(max(asked, retry.get_backoff_time()))


def _client(url: str) -> Any:
    """Imported on first use, so that local work does not wait for the network libraries to load."""
    return import_module(f"{__name__}.{_CLIENTS.get(scheme_of(url), 'filesystems')}")


def fetch(
    url: str,
    consume: Callable[[Stream], Result],
    limit: int | None = None,
    span: range | None = None,
    cached: bool = False,
) -> Result:
    """Pass a file, or its first `limit` bytes, to `consume`, which is called again if the transfer breaks.

    A `span` of positions asks for that part of the file alone. Caches on the way must ask the server whether
    their copy is current, unless `cached` is set by a caller who checks the content.
    """

    def attempt() -> Result:
        with _client(url).stream(url, span, cached) as stream:
            return consume(stream if limit is None else stream.head(limit))

    return retrying(url, attempt)


def read(url: str, limit: int, span: range | None = None) -> bytes | None:
    """The first `limit` bytes of a file or of a span of it, or None if the file is absent."""
    try:
        return fetch(url, lambda stream: b"".join(stream.pieces), limit, span=span)
    except FileNotFoundError:
        return None


def listing(url: str) -> Iterator[tuple[str, int]]:
    """The relative path and size of each file below a folder. A web server lists nothing."""
    return _client(url).listing(url)
