"""Parallel work, of two kinds.

Work that computes goes through `map_tasks`: Dask's threads, or its cluster when a client is active. Work that
waits for a disk or a network goes through `concurrently` and `background`, which share one pool of threads.

Dask is imported on first use, so that commands which compute nothing start quickly.
"""

import os
import platform
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from contextvars import Context, ContextVar
from functools import cache, lru_cache, partial
from itertools import chain, islice
from multiprocessing import current_process
from multiprocessing.dummy import Process as PoolThread
from typing import Any, TypeVar
from uuid import uuid4
from weakref import WeakKeyDictionary, WeakSet

import psutil
from threadpoolctl import ThreadpoolController, threadpool_limits

from bitstore.errors import BitstoreError
from bitstore.messages import option

Item = TypeVar("Item")
Result = TypeVar("Result")

CONCURRENCY = 32
"""Requests under way at once. They wait rather than compute, so the number of cores does not matter."""
CONNECT_SECONDS = 10

_local = ContextVar("local", default=False)
inside_task = ContextVar("inside_task", default=False)


def _client() -> Any:
    if _local.get() or "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


def on_cluster() -> bool:
    return _client() is not None


@contextmanager
def locally() -> Iterator[None]:
    """Run this block's tasks on this process's threads, even if a cluster's client is active."""
    token = _local.set(True)
    try:
        yield
    finally:
        _local.reset(token)


@contextmanager
def connect(address: str) -> Iterator[None]:
    """Run this block's tasks on the cluster whose scheduler is at `address`."""
    try:
        from distributed import Client
    except ImportError:
        raise BitstoreError(
            'A cluster needs an extra package. In a clone of bitstore: pip install ".[cluster]"'
        ) from None
    try:
        client = Client(address, timeout=CONNECT_SECONDS)
    except (OSError, ValueError, TypeError):
        raise BitstoreError(
            "No Dask scheduler answers at that address. Start one with `dask scheduler`, and give the "
            "address that it prints, such as tcp://10.0.0.5:8786."
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=6 * CONNECT_SECONDS)
        except TimeoutError:
            raise BitstoreError(
                "The cluster has no workers. Start some with `dask worker ADDRESS`."
            ) from None
        yield


@contextmanager
def with_workers(count: int) -> Iterator[None]:
    """Keep this block's tasks, and the libraries' own threads, to so many threads."""
    import dask

    with dask.config.set(num_workers=count), threadpool_limits(count):
        yield


def _pool_threads() -> list[threading.Thread]:
    """This thread and its siblings if it is in a `ThreadPool`, as on joblib's threading backend."""
    own = threading.current_thread()
    if not isinstance(own, PoolThread):
        return [own]
    return [thread for thread in threading.enumerate() if isinstance(thread, PoolThread)]


def joblib_thread() -> int:
    """The caller's number among the threads of a joblib search, and otherwise 0."""
    return _pool_threads().index(threading.current_thread())


@lru_cache(1)
def _loky_processes(second: int) -> int:
    """joblib tells a worker nothing of the others, so they are counted. A pool can be resized."""
    count = 0
    for sibling in psutil.Process(psutil.Process().ppid()).children():
        with suppress(psutil.Error):  # It has just ended.
            count += "popen_loky" in " ".join(sibling.cmdline())
    return max(1, count)


def joblib_workers() -> int:
    """The workers of joblib that share this machine, if the caller is one of them, and otherwise 1."""
    is_loky = current_process().name.startswith("LokyProcess")
    return len(_pool_threads()) * (_loky_processes(int(time.monotonic())) if is_loky else 1)


def worker_count() -> int:
    """Tasks that run at once: Dask's `num_workers`, or else the cluster's threads or our share of cores."""
    import dask
    from dask.system import CPU_COUNT

    if chosen := dask.config.get("num_workers", None):
        return int(chosen)
    client = _client()
    return max(1, CPU_COUNT // joblib_workers() if client is None else sum(client.nthreads().values()))


_blas_lock = threading.RLock()  # the garbage collector may close a generator's block inside another's
_blas_limits = ExitStack()
_blas_blocks = 0


@lru_cache(1)
def _blas_libraries(n_modules: int) -> ThreadpoolController:
    """Looking for the libraries is slow, and is needed again only once an import may have loaded another."""
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread inside this block, while our own threads use the cores.

    The limit holds for the whole process, and blocks in different threads or generators may end in any
    order, so it is lifted when the last of them ends. Apple's Accelerate cannot be limited.
    """
    global _blas_blocks
    with _blas_lock:
        _blas_blocks += 1
    try:
        with _blas_lock:
            libraries = _blas_libraries(len(sys.modules))
            if any(library.num_threads != 1 for library in libraries.lib_controllers):
                _blas_limits.enter_context(libraries.limit(limits=1))
        yield
    finally:
        with _blas_lock:
            _blas_blocks -= 1
            if not _blas_blocks:
                _blas_limits.close()


def map_tasks(
    function: Callable[..., Result], items: Iterable[Any], *shared: Any, workers: int, ahead: int = 4
) -> Generator[Result, None, None]:
    """Yield `function(item, *shared)` for each item, in order.

    At most `workers * ahead` items and their results are held at once; a cluster works ahead by its own
    size, and keeps the results until they are due. Tasks go on while the caller handles a result.
    `function` must be defined at module level, and must return its result rather than write into
    `shared`, which a cluster copies. A cluster that loses a worker runs some tasks twice.

    With one worker and `ahead=1`, nothing can overlap, so the calling thread does the work without Dask.
    """
    if inside_task.get():  # waiting here for the other threads could leave none to do the work
        return (function(item, *shared) for item in items)
    if (client := _client()) is not None:
        return _on_cluster(client, function, iter(items), shared, ahead)
    return _in_this_process(function, iter(items), shared, workers, ahead)


@cache
def _shared_threads(workers: int, caller: int) -> ThreadPoolExecutor:
    """The allocator keeps freed memory for each thread, so new threads on every call would add up.

    Each thread of a joblib search has only its share of the workers, and so needs a pool of its own.
    """
    return ThreadPoolExecutor(workers, initializer=inside_task.set, initargs=(True,))


@cache
def _waiting_threads() -> ThreadPoolExecutor:
    """There are enough of them for every request under way to have another thread waiting for it."""
    return ThreadPoolExecutor(2 * CONCURRENCY, "bitstore-io")


if hasattr(os, "register_at_fork"):  # a forked process has none of the threads
    os.register_at_fork(after_in_child=_shared_threads.cache_clear)
    os.register_at_fork(after_in_child=_waiting_threads.cache_clear)


def background(function: Callable[..., Result], *arguments: Any) -> Future[Result]:
    """Start a call that mostly waits. It may wait for calls that were started before it, but not after."""
    return _waiting_threads().submit(function, *arguments)


def concurrently(
    function: Callable[[Item], Result], items: Iterable[Item], most: int = CONCURRENCY
) -> list[Result]:
    """`function` of each item, `most` at a time, for calls that mostly wait.

    After an error no further call starts, and those under way end before it is raised.
    """
    queue = deque(enumerate(items))
    results: list[Any] = [None] * len(queue)

    def work() -> None:
        while True:
            try:
                index, item = queue.popleft()
            except IndexError:
                return
            try:
                results[index] = function(item)
            except BaseException:
                queue.clear()
                raise

    helpers = [background(work) for _ in range(min(most, len(queue)) - 1)]
    try:
        work()  # The caller works too, so this ends even if every thread of the pool is busy.
    finally:
        queue.clear()
        wait(started := [helper for helper in helpers if not helper.cancel()])
    for helper in started:
        helper.result()
    return results


class _Submitter:
    """Hands one call's tasks to the shared threads. After `close`, none of them is running or will start."""

    def __init__(self, workers: int) -> None:
        self.pool = _shared_threads(workers, joblib_thread())
        self.futures: WeakSet[Future[Any]] = WeakSet()
        self.lock, self.closed = threading.Lock(), False

    def submit(self, task: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future[Any]:
        with self.lock:
            if self.closed:
                raise CancelledError
            future = self.pool.submit(task, *arguments, **named)
            self.futures.add(future)
        return future

    def close(self) -> None:
        with self.lock:
            self.closed = True
        wait([future for future in list(self.futures) if not future.cancel()])


def computed_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """The same items, none of them None. A worker's thread makes each while the caller has the one before."""
    if inside_task.get() or (workers := worker_count()) == 1:
        yield from items
        return
    pool = _Submitter(workers)
    try:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
    finally:
        pool.close()


def _in_this_process(
    function: Callable[..., Result], items: Iterator[Any], shared: tuple[Any, ...], workers: int, ahead: int
) -> Generator[Result, None, None]:
    with one_blas_thread():
        first = deque(islice(items, 2 if workers * ahead > 1 else 0))
        if len(first) < 2:  # handing a single task to a thread would take longer than predicting a row
            context = Context()
            context.run(inside_task.set, True)
            yield from map(lambda item: context.run(function, item, *shared), chain(first, items))  # noqa: C417
        else:
            early = (first.popleft() for _ in range(len(first)))
            yield from _on_threads(function, chain(early, items), shared, workers, ahead)


def _on_threads(
    function: Callable[..., Result], items: Iterator[Any], shared: tuple[Any, ...], workers: int, ahead: int
) -> Generator[Result, None, None]:
    from dask.callbacks import Callback
    from dask.local import get_async

    # Several small graphs share one pool, so that no thread waits for the last task of a graph.
    size = max(1, workers * ahead // 4)
    graphs = workers * ahead // size
    pool, drivers = _Submitter(workers), ThreadPoolExecutor(graphs)
    compute = partial(get_async, pool.submit, workers, chunksize=1, callbacks=list(Callback.active))
    running: deque[Any] = deque()
    try:
        while True:
            while len(running) < graphs and (wave := list(islice(items, size))):
                name = f"{function.__name__}-{uuid4().hex}"
                graph = {(name, at): (partial(function, item, *shared),) for at, item in enumerate(wave)}
                running.append(drivers.submit(compute, graph, list(graph)))
                del wave, graph
            if not running:
                return
            yield from running.popleft().result()
    finally:
        pool.close()  # queued tasks are cancelled; their graphs then end with an error
        drivers.shutdown()


def _call(function: Callable[..., Result], item: Any, shared: tuple[Any, ...]) -> Result:
    with locally():  # a task that waited for tasks of its own could block the cluster
        return function(item, *shared)


def _on_cluster(
    client: Any, function: Callable[..., Result], items: Iterator[Any], shared: tuple[Any, ...], ahead: int
) -> Generator[Result, None, None]:
    import cloudpickle
    from distributed import KilledWorker

    def submit(task: Callable[..., Any], *futures: Any) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return client.submit(task, *futures, key=f"{function.__name__}-{uuid4().hex}")

    check_versions(client)
    # As the result of a task, the shared arguments travel once and, unlike scattered data, survive the
    # loss of their worker.
    common = submit(partial(cloudpickle.loads, cloudpickle.dumps(shared)))
    window = worker_count() * ahead
    running: deque[Any] = deque()
    try:
        while True:
            for item in islice(items, window - len(running)):
                running.append(submit(partial(_call, function, item), common))
            if not running:
                return
            yield running.popleft().result()
    except KilledWorker:
        raise workers_died() from None
    except Exception:
        check_versions(client)  # a worker may have joined since
        raise
    finally:
        running.clear()  # the scheduler drops a task once its future is released


def workers_died() -> BitstoreError:
    return BitstoreError(
        f"Several workers died on the same task. Give them more memory, or lower {option('memory')}."
    )


_checked_workers: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()


def check_versions(client: Any) -> None:
    """Refuse a cluster that runs other code than we do, since tasks name our functions and classes."""

    def source_digest() -> str | None:
        """A nested function travels by value, so it runs where bitstore is absent or of any version."""
        import hashlib
        import importlib.util
        import pathlib

        if not (package := importlib.util.find_spec("bitstore")) or not package.origin:
            return None
        files = pathlib.Path(package.origin).parent.rglob("*.py")
        sources = sorted(file.read_bytes().replace(b"\r\n", b"\n") for file in files)
        return hashlib.sha256(b"".join(sources)).hexdigest()

    def answers(question: Callable[[], Any]) -> dict[str, Any]:
        found = client.run(question, on_error="ignore")  # a worker that has just died says nothing
        return {f"worker at {address}": answer for address, answer in found.items()} | {
            "scheduler": client.run_on_scheduler(question)
        }

    if (workers := set(client.nthreads())) == _checked_workers.get(client):
        return
    # Python comes first, because another version cannot run the function above.
    different = [
        (name, "Python")
        for name, version in answers(platform.python_version_tuple).items()
        if tuple(version[:2]) != platform.python_version_tuple()[:2]
    ]
    if not different:
        ours = source_digest()
        different = [(name, "bitstore") for name, digest in answers(source_digest).items() if digest != ours]
    for name, software in different:
        raise BitstoreError(
            f"The cluster's {name} does not have the same version of {software} as this program. Install the "
            "same version on every machine, and start the cluster again."
        ) from None
    _checked_workers[client] = workers
