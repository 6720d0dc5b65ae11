"""How fits scale with cores: two threads against one as measured, and any number from a trace.

The trace is of a real fit on one thread, which makes the same forks as it would on eight. It has the time
between each fork or join and the next, and a timer samples whether the GIL is held. It is then scheduled on
so many cores, in ticks of 20 µs: a call starts after its fork and ends before its join, one thread at a time
holds the GIL, and a thread that waited, for work or for the GIL, loses a tick on waking. Caches and memory
are taken to keep up. Run it on an idle machine.
"""

import argparse
import ctypes
import signal
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from itertools import pairwise, product
from typing import Any
from unittest.mock import patch

import numba
import numpy as np
import pandas as pd
from numba.core import cgutils

import bitstore
from bitstore.kernels.simd import intrinsic
from bitstore.runtime import parallel
from bitstore.runtime.threads import Threads
from pipelines.accuracy.business import read
from pipelines.measure import SHARED_DATA, print_table

TICK, SAMPLED_EVERY = 20e-6, 400e-6
"""A sample costs about as much as a tick."""
FOLDER = SHARED_DATA / "business"
TABLES = ("bike_sharing", "king_county", "injury_claims", "policy_lapse", "card_default")

_samples = np.zeros(2**22, np.int32)
"""Their number, and then whether the GIL was held at each."""


@cache
def _sampler() -> Any:
    """A compiled signal handler, since Python would run its own only once it had the GIL."""
    holds_gil = ctypes.CFUNCTYPE(ctypes.c_int)(("PyGILState_Check", ctypes.pythonapi))

    @intrinsic
    def samples_pointer(_: Any) -> Any:
        pointer, address = numba.types.CPointer(numba.int32), cgutils.intp_t(_samples.ctypes.data)
        return pointer(), lambda context, builder, *_: builder.inttoptr(
            address, context.get_value_type(pointer)
        )

    @numba.cfunc("void(int32)")
    def sample(_: int) -> None:
        samples = samples_pointer()
        samples[0] += 1
        samples[samples[0]] = holds_gil()

    return sample


class Call:
    def __init__(self) -> None:
        self.steps: list[Any] = []
        """In order: whether a tick holds the GIL, a list of calls to fork, or a set of calls to join."""


class Trace:
    """Stands in for the threads, and runs each call at its fork."""

    def __init__(self) -> None:
        self.root = self.running = Call()
        self.events: list[tuple[float, int, Call, Any]] = []
        self.note()

    def note(self, step: Any = None) -> None:
        self.events.append((time.thread_time(), _samples.item(0), self.running, step))

    def fork(self, jobs: list[Callable[[], Any]]) -> tuple[set[Call], list[Any]]:
        caller, calls, results = self.running, [Call() for _ in jobs], []
        self.note(calls)
        token = parallel.inside_task.set(True)
        for call, job in zip(calls, jobs, strict=True):
            self.running = call
            results.append(job())
            self.note()
        parallel.inside_task.reset(token)
        self.running = caller
        return set(calls), results

    def map(
        self, function: Callable[..., Any], items: Iterable[Any], shared: Any = (), *_: Any
    ) -> Iterator[Any]:
        calls, results = self.fork([partial(function, item, *shared) for item in items])
        self.note(calls)
        yield from results

    @contextmanager
    def later(self, function: Callable[[], Any]) -> Iterator[Callable[[], Any]]:
        calls, (result,) = self.fork([function])

        def join() -> Any:
            self.note(calls)
            return result

        yield cache(join)

    def finish(self) -> Call:
        self.note()
        for (began, first, *_), (ended, last, call, step) in pairwise(self.events):
            n_ticks = round(ended / TICK) - round(began / TICK)
            nearest = np.linspace(min(first + 1, last), last, n_ticks).round().astype(int)
            call.steps += [*(_samples[nearest] == 1).tolist(), *[step] * (step is not None)]
        return self.root


def traced(job: Callable[[], Any]) -> Call:
    real_later = Threads.later
    with ExitStack() as stack:
        for owner, name, stand_in in (
            (Threads, "_forked", lambda _, *call: trace.map(*call)),
            (Threads, "later", lambda own, job: trace.later(job) if own.count > 1 else real_later(own, job)),
            (parallel, "_on_threads", lambda *call: trace.map(*call)),
        ):
            stack.enter_context(patch.object(owner, name, stand_in))
        stack.enter_context(parallel.with_workers(8))
        stack.enter_context(parallel.one_blas_thread())
        stack.callback(signal.signal, signal.SIGALRM, signal.getsignal(signal.SIGALRM))
        ctypes.CDLL(None).signal(signal.SIGALRM, ctypes.c_void_p(_sampler().address))
        _samples[0] = 0
        signal.setitimer(signal.ITIMER_REAL, SAMPLED_EVERY, SAMPLED_EVERY)
        stack.callback(signal.setitimer, signal.ITIMER_REAL, 0)
        trace = Trace()
        job()
        return trace.finish()


def scheduled(root: Call, cores: int) -> int:
    """The ticks that a call takes. A free core resumes a call whose join is over, or starts the oldest."""
    left, waiting, done = {root: deque(root.steps)}, deque[Call](), set[Call]()
    running, joining, asleep, holder, now = [root], list[Call](), list[Call](), None, 0

    def is_ticking(call: Call) -> bool:
        return bool(left[call]) and isinstance(left[call][0], bool)

    while root not in done:
        n_awake = len(running)
        while stopped := [call for call in running if not is_ticking(call)]:  # these steps take no time
            for call in stopped:
                if left[call] and isinstance(left[call][0], list):
                    waiting += left[call].popleft()
                    continue
                running.remove(call)
                (joining.append if left[call] else done.add)(call)
            ready = [call for call in joining if left[call][0] <= done]
            while len(running) < cores and (ready or waiting):
                if ready:
                    joining.remove(call := ready.pop(0))
                    left[call].popleft()
                else:
                    call = waiting.popleft()
                    left[call] = deque(call.steps)
                running.append(call)
                if len(running) > n_awake:
                    left[call].appendleft(False)
        wanting = [call for call in running if left[call][0]]
        if holder not in wanting:
            holder = next((call for call in wanting if call not in asleep), None)
            if asleep and not holder:
                wanting.remove(woken := asleep.pop(0))
                left[woken].appendleft(False)
        asleep += [call for call in wanting if call not in asleep and call is not holder]
        for call in running:
            if call is holder or call not in wanting:
                left[call].popleft()
        now += 1
    return now


def ticks_of(call: Call) -> list[bool]:
    own = [step for step in call.steps if isinstance(step, bool)]
    return own + [
        tick for step in call.steps if isinstance(step, list) for each in step for tick in ticks_of(each)
    ]


def critical_path(call: Call) -> int:
    """The ticks that a call takes with no limit on cores, and no GIL."""
    now, ends = 0, dict[Call, int]()
    for step in call.steps:
        if isinstance(step, list):
            ends |= {each: now + critical_path(each) for each in step}
        else:
            now = now + 1 if isinstance(step, bool) else max([now, *(ends[each] for each in step)])
    return now


def measured(job: Callable[[], Any], rounds: int) -> list[float]:
    """The least seconds on one thread and on two, which take turns."""
    seconds = np.zeros((rounds, 2))
    for at in np.ndindex(seconds.shape):
        with parallel.with_workers(at[1] + 1):
            began = time.perf_counter()
            job()
            seconds[at] = time.perf_counter() - began
    return seconds.min(axis=0).tolist()


def row(table: str, name: str, task: str, rounds: int) -> list[str]:
    X, y = read(FOLDER, table)
    job = partial(bitstore.make_model(name, task).fit, bitstore.RandomLayer().fit_transform(X), y)
    (one, two), root = measured(job, rounds), traced(job)
    ticks = ticks_of(root)
    ratios = [f"{ratio:.2f}×" for ratio in (one / two, *(len(ticks) / scheduled(root, n) for n in (2, 8)))]
    shares = [f"{part / len(ticks):.0%}" for part in (critical_path(root), sum(ticks))]
    return [name, table, f"{len(X):,}", f"{one:.2f}", *ratios, *shares]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=TABLES, help="names in the business tables' INDEX.tsv")
    parser.add_argument("--model", action="append", choices=["kernel", "boost"], help="both by default")
    parser.add_argument("--rounds", type=int, default=2, help="the first also loads the kernels")
    options = parser.parse_args()
    tasks = pd.read_csv(FOLDER / "INDEX.tsv", sep="\t", index_col="name")["task"]
    header = ["model", "table", "rows", "s on 1 core", "2 cores", "2, traced", "8, traced"]
    jobs = product(options.model or ["kernel", "boost"], options.tables)
    print_table(
        [*header, "critical path", "holds the GIL"],
        (row(table, name, tasks[table], options.rounds) for name, table in jobs),
    )


if __name__ == "__main__":
    main()
