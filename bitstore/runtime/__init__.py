"""How work runs: inside a memory budget, on Dask, with progress."""

from bitstore.runtime.blas import one_blas_thread
from bitstore.runtime.memory import Memory, Plan, format_size, parse_size
from bitstore.runtime.parallel import map_tasks, on_cluster, worker_count
from bitstore.runtime.progress import listening, tell, track

__all__ = [
    "Memory",
    "Plan",
    "format_size",
    "listening",
    "map_tasks",
    "on_cluster",
    "one_blas_thread",
    "parse_size",
    "tell",
    "track",
    "worker_count",
]
