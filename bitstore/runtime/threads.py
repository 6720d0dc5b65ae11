"""Fork and join on threads, for steps that are too short for a task graph.

A call may fork again. The caller works on its own calls, and idle threads take the oldest that wait, so large
jobs run side by side, and the threads that finish theirs first share the steps of the last.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, partial
from operator import call
from threading import Condition, Lock, Thread
from typing import Any, TypeVar

from bitstore.runtime.parallel import inside_task, joblib_thread
from bitstore.runtime.progress import with_remarks

Result = TypeVar("Result")

_lineage: ContextVar[tuple["_Fork", ...]] = ContextVar("lineage", default=())
"""The forks that led to the running call."""


class Threads:
    """So many threads, the caller's among them. All that have the same count share theirs."""

    def __init__(self, count: int) -> None:
        self.count = count

    def map(self, function: Callable[[Any], Result], items: Iterable[Any]) -> Iterator[Result]:
        """The results in order. After an error no further call starts, and those under way end first."""
        items = list(items)
        return map(function, items) if min(self.count, len(items)) < 2 else self._forked(function, items)

    def _own_pool(self) -> "_Pool":
        """Each thread of a joblib search has its own, and so do the calls that it has forked."""
        lineage = _lineage.get()
        return _pool(self.count, lineage[0].pool.caller if lineage else joblib_thread())

    def _forked(self, function: Callable[[Any], Result], items: list[Any]) -> Iterator[Result]:
        with closing(_Fork(self._own_pool(), function, items)) as fork:
            for index in range(len(items)):
                yield fork.result(index)

    @contextmanager
    def later(self, function: Callable[[], Result]) -> Iterator[Callable[[], Result]]:
        """Give a function that waits for this one's result. An idle thread starts it, without progress bars.

        If the block ends without asking for it, the call is dropped, or else ends at its next fork.
        """
        if self.count < 2:
            yield cache(function)
            return
        with closing(_Fork(self._own_pool(), call, [with_remarks(function)])) as fork:
            yield cache(partial(fork.result, 0))


class _Pool:
    def __init__(self, count: int, caller: int) -> None:
        self.caller, self.lock, self.forks = caller, Lock(), list[_Fork]()
        self.has_work = Condition(self.lock)
        for _ in range(count - 1):
            Thread(target=self._serve, name="bitstore", daemon=True).start()

    def _serve(self) -> None:
        while True:
            with self.lock:
                self.has_work.wait_for(lambda: self.forks)
                step = self.forks[0].take()
            step()
            del step


_pool = cache(_Pool)
if hasattr(os, "register_at_fork"):  # a forked process has none of the threads
    os.register_at_fork(after_in_child=_pool.cache_clear)


class _Fork:
    """Calls that were started together. It is among its pool's `forks` while any of them waits."""

    def __init__(self, pool: _Pool, function: Callable[[Any], Any], items: list[Any]) -> None:
        self.pool, self.function, self.waiting = pool, function, deque(enumerate(items))
        self.results: dict[int, Any] = {}
        self.error: BaseException | None = None
        self.n_running, self.changed, self.context = 0, Condition(pool.lock), copy_context()
        self.lineage = (*_lineage.get(), self)
        if any(fork.error for fork in self.lineage):
            raise CancelledError
        self.context.run(_lineage.set, self.lineage)
        self.context.run(inside_task.set, True)
        with pool.lock:
            pool.forks.append(self)
            pool.has_work.notify(len(items))
            for fork in self.lineage[:-1]:
                if fork.pool is pool:
                    fork.changed.notify_all()

    def take(self) -> Callable[[], None]:
        """The next call. The caller holds the lock."""
        self.n_running += 1
        if len(self.waiting) == 1:
            self.pool.forks.remove(self)
        return partial(self._run, *self.waiting.popleft())

    def _run(self, index: int, item: Any) -> None:
        try:
            self.results[index] = self.context.copy().run(self.function, item)
        except BaseException as error:
            self._stop(error)
        finally:
            with self.pool.lock:
                self.n_running -= 1
                self.changed.notify_all()

    def result(self, index: int) -> Any:
        """While it waits, the thread only takes calls that this fork waits for, lest it be away for long."""
        while True:
            with self.pool.lock:
                self.changed.wait_for(lambda: self.error or index in self.results or self._descendants())
                if self.error:
                    raise self.error
                if index in self.results:
                    return self.results.pop(index)
                step = self._descendants()[0].take()
            step()

    def _descendants(self) -> list["_Fork"]:
        return [fork for fork in self.pool.forks if self in fork.lineage]

    def _stop(self, error: BaseException) -> None:
        with self.pool.lock:
            self.error = self.error or error
            if self.waiting:
                self.pool.forks.remove(self)
                self.waiting.clear()

    def close(self) -> None:
        self._stop(CancelledError())
        with self.pool.lock:
            self.changed.wait_for(lambda: not self.n_running)
        # A fork is in its own lineage, and must not keep its arrays until the garbage collector comes.
        del self.function, self.context, self.results, self.lineage, self.error
