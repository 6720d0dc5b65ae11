"""Progress bars and remarks. Unless a listener such as the CLI's is installed, remarks are logged."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Protocol


class Advance(Protocol):
    def __call__(self, amount: float = 1, note: str = "") -> None: ...


class Listener:
    """The silent listener; a display overrides both methods."""

    def track(self, label: str, total: float | None) -> AbstractContextManager[Advance]:
        return nullcontext(lambda amount=1, note="": None)

    def tell(self, message: str) -> None:
        pass


class _Logger(Listener):
    def tell(self, message: str) -> None:
        # As a warning, so that it shows in a program that never set up logging.
        logging.getLogger("bitstore").warning(message)


_SILENT, _LOGGER = Listener(), _Logger()
_listener: ContextVar[Listener] = ContextVar("listener", default=_LOGGER)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def track(label: str | None, total: float | None) -> AbstractContextManager[Advance]:
    """`with track("Encoding", n) as advance:` shows a bar, if labelled; call `advance(k)` as work is done."""
    return (_listener.get() if label else _SILENT).track(label or "", total)


def tell(message: str) -> None:
    """Say something that the user should know but that is not a result."""
    _listener.get().tell(message)
