"""One job, done in turns by us and by each peer, on the same data and threads."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from pipelines.measure import peak_bytes, timed

Job = Callable[[], Any]
Side = Callable[[Path], Job]
"""Reads the folder and gets ready, untimed. The job that it gives is timed, and returns an answer."""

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
    tidy: Callable[[Path], Any] = id
    """Clears what a run leaves in the folder, untimed."""
    threads: int = 1
    rounds: int = 5
    shares_processes: bool = False
    """Whether the sides reuse the processes of earlier contests, with their imports and their peak memory."""


class Timing(NamedTuple):
    seconds: list[float]
    peak_bytes: int


def command(*arguments: Any) -> Side:
    """A side that is a whole Python process, run in the contest's folder."""
    return partial(_command, [sys.executable, *map(str, arguments)])


def _command(arguments: list[str], folder: Path) -> Job:
    return lambda: subprocess.run(arguments, cwd=folder, capture_output=True, check=True).returncode


def hold(contest: Contest) -> tuple[dict[str, Timing], Any]:
    """Each side's timing, and our answer once the peers' are found to agree with it.

    A side has a process of its own, so that its peak memory is its own. The sides take turns, so that a slow
    minute slows them all. There is one extra round, and each side's slowest is left out: as a rule that is
    the first, which fills the caches. With no rounds, the extra one counts.
    """
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sides = contest.sides | contest.limits
        if contest.shares_processes:
            _shared(contest.threads, None).submit(contest.prepare, folder).result()
            processes = {name: _shared(contest.threads, place) for place, name in enumerate(sides)}
        else:
            with _process(contest.threads) as helper:
                helper.submit(contest.prepare, folder).result()
            processes = {name: stack.enter_context(_process(contest.threads)) for name in sides}
        runs: dict[str, list[tuple[float, int, Any]]] = {name: [] for name in sides}
        for turn in range(contest.rounds + 1):
            for name, side in sides.items():
                runs[name].append(processes[name].submit(_run, side, folder, turn == contest.rounds).result())
                contest.tidy(folder)
    ours, *peers = (runs[name][-1][2] for name in contest.sides)
    for theirs in peers:
        contest.agree(ours, theirs)
    peaks = {name: 0 if contest.shares_processes else run[-1][1] for name, run in runs.items()}
    kept = {name: sorted(seconds for seconds, *_ in run)[: contest.rounds or 1] for name, run in runs.items()}
    return {name: Timing(kept[name], peaks[name]) for name in sides}, ours


def _process(threads: int) -> ProcessPoolExecutor:
    # The child of a small server, since Linux starts a child's peak memory at its parent's size.
    context = get_context("forkserver")
    context.set_forkserver_preload([])
    return ProcessPoolExecutor(1, context, initializer=_hold_to, initargs=(threads,))


@cache
def _shared(threads: int, place: int | None) -> ProcessPoolExecutor:
    return _process(threads)


def _hold_to(threads: int) -> None:
    os.environ.update(dict.fromkeys(_THREAD_SETTINGS, str(threads)))
    threadpool_limits(threads)  # for the libraries that are loaded already
    if sys.platform == "linux":  # so that no side gains by a thread that only reads or copies
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])


_jobs: dict[Path, Job] = {}


def _run(side: Side, folder: Path, last: bool) -> tuple[float, int, Any]:
    """The job's seconds, the peak memory of this process or of its commands, and the last run's answer."""
    if folder not in _jobs:
        _jobs[folder] = side(folder)
    answer, seconds = timed(_jobs[folder])
    peak = peak_bytes(children=True)
    if last and isinstance(answer, Later):
        answer = answer.collect()
    return seconds, peak, answer if last else None
