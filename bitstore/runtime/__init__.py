"""How work runs: inside a memory budget, on Dask, with progress."""

from bitstore.runtime.memory import Memory, Plan, format_size, parse_size
from bitstore.runtime.parallel import (
    background,
    concurrently,
    locally,
    map_tasks,
    on_cluster,
    one_blas_thread,
    worker_count,
)
from bitstore.runtime.progress import each_remark_once, listening, tell, track

__all__ = [
    "Memory",
    "Plan",
    "background",
    "concurrently",
    "each_remark_once",
    "format_size",
    "listening",
    "locally",
    "map_tasks",
    "on_cluster",
    "one_blas_thread",
    "parse_size",
    "tell",
    "track",
    "worker_count",
]
