"""Passes that take a store's chunks one at a time, as verifying and copying do."""

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from bitstore.runtime import Memory, Plan, map_tasks, on_cluster, parse_size
from bitstore.store.format.layout import PART_BYTES, Index
from bitstore.store.format.record import Record
from bitstore.store.format.version import StoredArray, Version

Result = TypeVar("Result")

TASK_CHUNKS = 32
SERIAL_CHUNKS = 32
"""One thread is done with so few chunks in less time than it takes to import Dask."""


def chunk_workers(record: Record, memory: Memory, concurrency: int = 1) -> int:
    """The number of tasks at once, each of which holds one chunk in its stored, decoded and encoded forms."""
    largest = max(grid.chunk_bytes for grid in record.grids.values() if grid.dtype != "string")
    small = record.n_chunks <= SERIAL_CHUNKS and not on_cluster()
    plan = Plan(parse_size(memory), workers=1) if small else Plan.of(memory)
    plan = replace(plan, workers=max(plan.workers, concurrency))
    plan = plan.reserve(2 * record.layer_bytes, "this store's layer")
    task_bytes = max(6 * largest, PART_BYTES * bool(record.columns))
    return plan.reserve_tasks(task_bytes, "reading this store").workers


def map_chunks(
    function: Callable[..., Result], items: Iterable[Any], *shared: Any, workers: int, ahead: int = 4
) -> Generator[Result, None, None]:
    """As `map_tasks`, except that a single worker is the calling thread."""
    if workers > 1 or on_cluster():
        return map_tasks(function, items, *shared, workers=workers, ahead=ahead)
    return (function(item, *shared) for item in items)


def chunk_batches(
    version: Version, workers: int, wanted: dict[str, np.ndarray]
) -> Iterator[tuple[StoredArray[Any], list[Index]]]:
    """The chunks that the masks pick, a few at a time."""
    size = min(TASK_CHUNKS, max(1, version.record.n_chunks // (2 * workers)))
    for name, mask in wanted.items():
        array, indices = version.arrays[name], map(tuple, np.argwhere(mask).tolist())
        while batch := list(islice(indices, size)):
            yield array, batch
