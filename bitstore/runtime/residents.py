"""Objects that stay where the work is done: one in this process, or one on each worker of a cluster.

`map_tasks` sends data to stateless tasks. A job of many short steps on the same data keeps it in residents
instead, so that only each step's arguments and results travel.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, Protocol, TypeVar

from bitstore.runtime.parallel import locally, on_cluster

Result = TypeVar("Result")


class Resident(Protocol):
    def close(self) -> None: ...


Call = Callable[..., list[Any]]
"""`call(method, *arguments)` runs a method of every resident at once, and returns their results in order."""


class Threads:
    """A pool for a resident's steps, which can be too short to be worth a Dask graph."""

    def __init__(self, count: int) -> None:
        self.pool = ThreadPoolExecutor(count) if count > 1 else None

    def map(self, function: Callable[[Any], Result], items: Iterable[Any]) -> Iterator[Result]:
        return self.pool.map(function, items) if self.pool else map(function, items)

    def close(self) -> None:
        if self.pool:
            self.pool.shutdown(cancel_futures=True)


@contextmanager
def residents(make: Callable[..., Resident], *shared: Any, workers: int, most: int) -> Iterator[Call]:
    """Hold `make(index, count, threads, *shared)` in each of at most `most` processes."""
    if on_cluster():
        yield from _on_cluster(make, shared, most)
        return
    resident = make(0, 1, workers, *shared)
    try:
        yield lambda method, *arguments: [method(resident, *arguments)]
    finally:
        resident.close()


class _Actor:
    """What Dask holds on a worker. It talks to the client directly, without the scheduler."""

    def __init__(self, make: Callable[..., Resident], *arguments: Any) -> None:
        with locally():
            self.resident = make(*arguments)

    def call(self, method: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
        with locally():
            return method(self.resident, *arguments)


def _on_cluster(make: Callable[..., Resident], shared: tuple[Any, ...], most: int) -> Iterator[Call]:
    from distributed import default_client

    client = default_client()
    client.wait_for_workers(1)
    threads = dict(sorted(client.nthreads().items())[:most])
    futures = [
        client.submit(
            _Actor, make, index, len(threads), count, *shared, actor=True, workers=[address], pure=False
        )
        for index, (address, count) in enumerate(threads.items())
    ]
    actors = [future.result() for future in futures]

    def call(method: Callable[..., Any], *arguments: Any) -> list[Any]:
        return [answer.result() for answer in [actor.call(method, arguments) for actor in actors]]

    try:
        yield call
    finally:
        with suppress(Exception):  # a worker that is gone has nothing left to release
            call(make.close)
        client.cancel(futures)
