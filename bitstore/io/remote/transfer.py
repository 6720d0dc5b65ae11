"""What the clients share: a stream of bytes, the kinds of failure, and the rule for trying again."""

import random
import re
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from bitstore.errors import BitstoreError
from bitstore.io.urls import redact

Result = TypeVar("Result")

CONCURRENCY = 32
"""Requests under way at once. They wait for the network, so the number of cores does not matter."""
PIECE_BYTES = 2**20 + 2**12
"""A usual chunk comes in one piece, which need not be copied."""
CONNECT_SECONDS, SILENCE_SECONDS = 10, 30
ATTEMPTS = 11
# A server that has never answered is more likely mistyped than down, so it gets about a second.
FIRST_CONTACT_ATTEMPTS = 6
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS, PATIENCE_SECONDS = 0.04, 10, 90

_answered: set[str] = set()
_jitter = random.Random()  # the shared generator is the user's, who may have seeded it


class RemoteError(BitstoreError):
    """A request failed. The message holds no secret."""


class TransientError(RemoteError):
    """A failure that may pass. `pause` is the number of seconds for which the server asked us to wait."""

    def __init__(self, reason: str, pause: float = 0) -> None:
        super().__init__(reason)
        self.pause = pause


class NoRangesError(RemoteError):
    """The server does not give the part of a file that was asked for."""

    def __init__(self, url: str) -> None:
        super().__init__(f"Cannot read a part of {redact(url)}. If the file has changed, try again.")


def range_header(span: range) -> str:
    return f"bytes={span.start}-{span.stop - 1}"


def whole_size(url: str, span: range, content_range: str | None) -> int:
    """The size of a file, from the Content-Range header of a response that must hold `span`."""
    if not (found := re.fullmatch(rf"bytes {span.start}-{span.stop - 1}/(\d+)", content_range or "")):
        raise NoRangesError(url)
    return int(found[1])


def is_transient(status: int) -> bool:
    return status in (408, 425, 429) or (status >= 500 and status not in (501, 505))


@dataclass(frozen=True)
class Stream:
    pieces: Iterable[bytes]
    size: int | None = None
    """The size of the whole file if it is known, even if the pieces are only a part of it."""
    etag: str | None = None
    """A tag that changes whenever the content does, if the server has one."""

    def head(self, limit: int) -> "Stream":
        def pieces() -> Iterator[bytes]:
            left = limit
            for piece in self.pieces:
                yield piece[:left]
                if (left := left - len(piece)) < 0:
                    return

        return Stream(pieces(), self.size, self.etag)


def retrying(url: str, attempt: Callable[[], Result], attempts: int = ATTEMPTS) -> Result:
    """Call `attempt` until it raises no `TransientError`, with pauses that double."""
    server, count, waited_since = redact(url).split("/")[2], 0, None
    while True:
        try:
            result = attempt()
        except FileNotFoundError:
            _answered.add(server)
            raise
        except TransientError as error:
            count, waited_since = count + 1, waited_since or time.monotonic()
            most = attempts if server in _answered else min(attempts, FIRST_CONTACT_ATTEMPTS)
            if count >= most or time.monotonic() - waited_since > PATIENCE_SECONDS:
                raise RemoteError(
                    f"Cannot reach {redact(url)} after {count} attempts ({error}). Check the address and "
                    "your connection, then run the command again."
                ) from None
            pause = FIRST_PAUSE_SECONDS * 2**count * _jitter.uniform(0.25, 0.75)
            time.sleep(min(max(pause, error.pause), LONGEST_PAUSE_SECONDS))
        else:
            _answered.add(server)
            return result
