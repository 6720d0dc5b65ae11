"""All parallel work goes through `map_tasks`: Dask's threads, or its cluster when a client is active."""

import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import islice
from typing import Any, TypeVar
from uuid import uuid4

import dask
import dask.threaded
from dask.system import CPU_COUNT
from threadpoolctl import ThreadpoolController

Result = TypeVar("Result")


def _client() -> Any:
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


def on_cluster() -> bool:
    return _client() is not None


def worker_count() -> int:
    """Tasks that run at once: Dask's `num_workers` setting, or one for each core."""
    return int(dask.config.get("num_workers", None) or CPU_COUNT)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def map_tasks(
    function: Callable[..., Result], items: Iterable[Any], *shared: Any, workers: int, ahead: int = 4
) -> Iterator[Result]:
    """Yield `function(item, *shared)` for each item, in order.

    At most `workers * ahead` items and their results are held at once. `function` must be defined at
    module level, and must return its result rather than write into `shared`, which a cluster copies.
    """
    client = _client()
    pending = iter(items)
    while wave := list(islice(pending, workers * ahead)):
        name = f"{function.__name__}-{uuid4().hex}"
        graph = {(name, index): (partial(function, item, *shared),) for index, item in enumerate(wave)}
        if client is not None:
            results = client.get(graph, list(graph))
        else:
            with _thread_pools().limit(limits=1, user_api="blas"):
                results = dask.threaded.get(graph, list(graph), num_workers=workers, chunksize=1)
        del wave, graph
        yield from results
        del results
