"""To be deleted with its last callers: `Plan.reserve` refuses at once."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def whole_job() -> Iterator[None]:
    yield
