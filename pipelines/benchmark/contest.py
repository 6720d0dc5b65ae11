"""One job, done in turns by us and by each peer, on the same data and threads."""

import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

Job = Callable[[], Any]
Side = Callable[[Path], Job]
"""Reads the contest's folder and gets ready, untimed. The job that it gives is timed, and gives the answer."""

_THREAD_SETTINGS = ("DASK_NUM_WORKERS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@dataclass(frozen=True)
class Later:
    """An answer that takes time to collect, such as the contents of a store, and is collected untimed."""

    collect: Job


@dataclass(frozen=True)
class Contest:
    """The callables go to other processes, so they are module-level functions or partials of them."""

    name: str
    prepare: Callable[[Path], Any]
    """Writes the data into an empty folder."""
    sides: dict[str, Side]
    """Ours first."""
    agree: Callable[[Any, Any], Any] = np.testing.assert_array_equal
    """Raises unless our answer and a peer's agree."""
    limits: dict[str, Side] = field(default_factory=dict)
    """Jobs that do only the work that no program could avoid. They have no answer."""
    work: tuple[float, str] | None = None
    """An amount and its unit, for a rate."""
    threads: int = 1
    rounds: int = 5


@dataclass(frozen=True)
class Timing:
    seconds: list[float]
    peak_bytes: int

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def spread(self) -> float:
        """From the fastest run to the slowest, as a share of the median."""
        return (max(self.seconds) - min(self.seconds)) / self.median


def hold(contest: Contest) -> tuple[dict[str, Timing], Any]:
    """Each side's timing, and our answer.

    A side has a process of its own, so that its peak memory is its own. A first, untimed run fills the
    caches and gives the answer. Then the sides take turns, so that a slow minute slows them all.
    """
    os.environ.update(dict.fromkeys(_THREAD_SETTINGS, str(contest.threads)))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        with _process() as helper:
            helper.submit(contest.prepare, folder).result()
        sides = contest.sides | contest.limits
        processes = {name: stack.enter_context(_process()) for name in sides}
        answers = {name: processes[name].submit(_enter, sides[name], folder).result() for name in sides}
        ours, *peers = (answers[name] for name in contest.sides)
        for theirs in peers:
            contest.agree(ours, theirs)
        runs: dict[str, list[tuple[float, int]]] = {name: [] for name in sides}
        for _ in range(contest.rounds):
            for name, process in processes.items():
                runs[name].append(process.submit(_run).result())
    return {name: Timing([seconds for seconds, _ in run], run[-1][1]) for name, run in runs.items()}, ours


def _process() -> ProcessPoolExecutor:
    # The child of a small server, since Linux starts a child's peak memory at its parent's size.
    context = get_context("forkserver")
    context.set_forkserver_preload([])
    return ProcessPoolExecutor(1, context, initializer=_adopt, initargs=(dict(os.environ),))


def _adopt(environment: dict[str, str]) -> None:
    from threadpoolctl import threadpool_limits

    os.environ.update(environment)
    threadpool_limits(int(environment["OMP_NUM_THREADS"]))  # for the libraries that are loaded already


_job: Job


def _enter(side: Side, folder: Path) -> Any:
    global _job
    _job = side(folder)
    answer = _job()
    return answer.collect() if isinstance(answer, Later) else answer


def _run() -> tuple[float, int]:
    """The job's seconds, and the peak memory of this process, or of the commands that it ran."""
    start = time.perf_counter()
    _job()
    seconds = time.perf_counter() - start
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return seconds, peak * (1 if sys.platform == "darwin" else 1024)
