"""Stateful workers (actors): one in this process, or one on each worker of a cluster.

`map_tasks` sends data to stateless tasks. A job of many short steps on the same data keeps that data in
residents instead, so that only each step's arguments and results travel.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from copy import copy
from dataclasses import replace
from typing import Any, Protocol, TypeVar

from bitstore.runtime.memory import Plan
from bitstore.runtime.parallel import check_versions, locally, on_cluster, workers_died
from bitstore.runtime.progress import tell

Result = TypeVar("Result")

ATTEMPTS = 4
POLL_SECONDS = 2
WORKER_SHARE = 0.7
"""Dask pauses a worker that holds much more than this share of its memory limit."""


class Residents(Protocol):
    def call(self, method: Callable[..., Result], *arguments: Any, changes: bool = True) -> list[Result]:
        """Run a method of every resident at once. One that `changes` nothing is not repeated after a loss."""


@contextmanager
def residents(kind: Any, *shared: Any, plan: Plan, most: int) -> Iterator[Residents]:
    """Hold `kind(index, count, plan, *shared)` in at most `most` processes, and `close` each at the end.

    Each gets the plan with its own number of threads. If a cluster loses a worker, all are made again on the
    workers that are left, and the calls so far are repeated.
    """
    group = _OnCluster(kind, shared, plan, most) if on_cluster() else _Local(kind(0, 1, plan, *shared))
    with closing(group):
        yield group


class _Local:
    def __init__(self, resident: Any) -> None:
        self.resident = resident

    def __copy__(self) -> "_Local":
        return _Local(copy(self.resident))

    def call(self, method: Callable[..., Result], *arguments: Any, changes: bool = True) -> list[Result]:
        return [method(self.resident, *arguments)]

    def close(self) -> None:
        self.resident.close()


class _Actor:
    """What Dask holds on a worker."""

    def __init__(self, kind: Any, index: int, count: int, plan: Plan, shared: tuple[Any, ...]) -> None:
        from distributed import get_worker

        limit = get_worker().memory_manager.memory_limit
        budget = min(plan.budget, int(WORKER_SHARE * limit)) if limit else plan.budget
        self.resident = kind(index, count, replace(plan, budget=budget, crowding=0), *shared)
        self.n_calls = 0

    def call(self, number: int, method: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
        if number != self.n_calls:  # Dask made this actor anew, on a worker that restarted at its address.
            raise _WorkerLost
        self.n_calls += 1
        with locally():
            return method(self.resident, *arguments)

    def close(self) -> None:
        self.resident.close()


def _worker_ids(dask_scheduler: Any) -> dict[str, str]:
    """Unlike its address, a worker's id changes when it restarts."""
    return {address: worker.server_id for address, worker in dask_scheduler.workers.items()}


class _WorkerLost(Exception):
    pass


class _OnCluster:
    def __init__(self, kind: Any, shared: tuple[Any, ...], plan: Plan, most: int) -> None:
        from distributed import default_client

        self.client, self.kind, self.shared, self.plan, self.most = default_client(), kind, shared, plan, most
        self.actors: dict[str, Any] = {}
        self.ids: dict[str, str] = {}
        self.n_calls = 0
        self.history: list[tuple[Callable[..., Any], tuple[Any, ...]]] = []

    def call(self, method: Callable[..., Result], *arguments: Any, changes: bool = True) -> list[Result]:
        for _ in range(ATTEMPTS):
            try:
                if not self.actors:
                    self._start()
                results = self._run(method, arguments)
            except _WorkerLost:
                tell("The cluster lost a worker, so its part of the job is being set up again.")
                self.close()
                continue
            if changes:
                self.history.append((method, arguments))
            return results
        raise workers_died()

    def close(self) -> None:
        actors, self.actors = self.actors, {}
        for address in actors.keys() & self._alive():
            with suppress(
                OSError, RuntimeError, ValueError
            ):  # This worker has just gone too, and holds nothing.
                actors[address].close().result(POLL_SECONDS)

    def _alive(self) -> set[str]:
        """The addresses at which the workers that got our actors are still running."""
        now = self.client.run_on_scheduler(_worker_ids)
        return {address for address, _ in self.ids.items() & now.items()}

    def _start(self) -> None:
        self.client.wait_for_workers(1)
        check_versions(self.client)
        self.ids, self.n_calls = self.client.run_on_scheduler(_worker_ids), 0
        threads = dict(sorted(self.client.nthreads().items())[: self.most])
        futures = {}
        for index, (address, count) in enumerate(threads.items()):
            plan = replace(self.plan, workers=min(count, self.plan.workers))
            arguments = (self.kind, index, len(threads), plan, self.shared)
            futures[address] = self.client.submit(
                _Actor, *arguments, actor=True, workers=[address], pure=False
            )
        self.actors = {address: self._result(future, address) for address, future in futures.items()}
        for method, arguments in self.history:
            self._run(method, arguments)

    def _run(self, method: Callable[..., Result], arguments: tuple[Any, ...]) -> list[Result]:
        number, self.n_calls = self.n_calls, self.n_calls + 1
        try:
            answers = {at: actor.call(number, method, arguments) for at, actor in self.actors.items()}
        except (RuntimeError, ValueError):  # This is how Dask's versions say that an actor's worker is gone.
            raise _WorkerLost from None
        return [self._result(answer, address) for address, answer in answers.items()]

    def _result(self, answer: Any, address: str) -> Any:
        """Wait for a worker's answer for as long as that worker lives."""
        while True:
            try:
                return answer.result(POLL_SECONDS)
            except Exception as error:  # A timeout, a broken connection, or the method's own error.
                if isinstance(error, OSError) and not isinstance(error, TimeoutError):
                    time.sleep(POLL_SECONDS)  # The scheduler may hear of a death after we do.
                if address not in self._alive():
                    raise _WorkerLost from None
                if answer.done():
                    return answer.result()
