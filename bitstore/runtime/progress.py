"""Progress bars and remarks.

Unless a listener such as the CLI's is installed, remarks are logged, and bars show only in a notebook.
"""

import html
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any, Protocol, TypeVar

Result = TypeVar("Result")


class Advance(Protocol):
    def __call__(self, amount: float = 1, note: str = "") -> None: ...


class Listener:
    """The silent listener; a display overrides both methods."""

    def track(self, label: str, total: float | None) -> AbstractContextManager[Advance]:
        return nullcontext(lambda amount=1, note="": None)

    def tell(self, message: str) -> None:
        pass


@dataclass(eq=False)
class _Bar:
    label: str
    total: float | None
    done: float = 0.0
    note: str = ""

    def to_html(self) -> str:
        state = f' value="{self.done}" max="{self.total}"' if self.total else ""
        return f"<div><progress{state}></progress> {html.escape(f'{self.label} {self.note}')}</div>"


class _NotebookBars:
    """The running jobs of a notebook's cell, as one HTML output that appears after a delay."""

    DELAY, INTERVAL = 1.0, 0.25

    def __init__(self) -> None:
        self.bars: list[_Bar] = []
        self.handle: Any = None
        self.due = 0.0

    @contextmanager
    def track(self, label: str, total: float | None) -> Iterator[Advance]:
        bar = _Bar(label, total)
        if not self.bars:
            self.due = time.monotonic() + self.DELAY
        self.bars.append(bar)

        def advance(amount: float = 1, note: str = "") -> None:
            bar.done, bar.note = bar.done + amount, note or bar.note
            if time.monotonic() >= self.due:
                self._draw()

        timer = threading.Timer(self.DELAY, self._draw)
        try:
            if total is None:  # It may never advance.
                timer.start()
            yield advance
        finally:
            timer.cancel()
            if total is None:
                timer.join()
            self.bars.remove(bar)
            if not self.bars and self.handle:
                self._draw()
                self.handle = None

    def _draw(self) -> None:
        from IPython.display import display

        content = {"text/html": "".join(bar.to_html() for bar in tuple(self.bars)), "text/plain": ""}
        if self.handle:
            self.handle.update(content, raw=True)
        else:
            self.handle = display(content, raw=True, display_id=True)
        self.due = time.monotonic() + self.INTERVAL


class _Logger(Listener):
    def __init__(self) -> None:
        self.bars = _NotebookBars()

    def track(self, label: str, total: float | None) -> AbstractContextManager[Advance]:
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        shows = hasattr(shell, "kernel") and logging.getLogger("bitstore").isEnabledFor(logging.WARNING)
        return self.bars.track(label, total) if shows else super().track(label, total)

    def tell(self, message: str) -> None:
        # As a warning, so that it shows in a program that never set up logging.
        logging.getLogger("bitstore").warning(message)


class _RemarksOnly(Listener):
    def __init__(self, listener: Listener) -> None:
        self.listener = listener

    def tell(self, message: str) -> None:
        self.listener.tell(message)


class _WithoutRepeats(Listener):
    """Passes each remark on once, since every fold would say the same."""

    def __init__(self, listener: Listener) -> None:
        self.listener, self.told = listener, set[str]()

    def track(self, label: str, total: float | None) -> AbstractContextManager[Advance]:
        return self.listener.track(label, total)

    def tell(self, message: str) -> None:
        if message not in self.told:
            self.told.add(message)
            self.listener.tell(message)


_SILENT, _LOGGER = Listener(), _Logger()
_listener: ContextVar[Listener] = ContextVar("listener", default=_LOGGER)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def each_remark_once() -> AbstractContextManager[None]:
    return listening(_WithoutRepeats(_listener.get()))


def with_remarks(task: Callable[..., Result]) -> Callable[..., Result]:
    """For another thread of this process: the task, whose remarks then reach the present listener."""
    listener = _RemarksOnly(_listener.get())

    @wraps(task)
    def run(*arguments: Any) -> Result:
        with listening(listener):
            return task(*arguments)

    return run


def track(label: str | None, total: float | None) -> AbstractContextManager[Advance]:
    """`with track("Encoding", n) as advance:` shows a bar, if labelled; call `advance(k)` as work is done."""
    return (_listener.get() if label else _SILENT).track(label or "", total)


def tell(message: str) -> None:
    """Say something that the user should know but that is not a result."""
    _listener.get().tell(message)
