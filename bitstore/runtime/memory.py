"""The one place that turns a memory budget into block sizes, worker counts and cache sizes."""

import ctypes
import math
import sys
from dataclasses import dataclass, replace

import psutil

from bitstore.runtime.parallel import worker_count
from bitstore.runtime.shortfall import Shortfall, report
from bitstore.runtime.sizes import Memory, format_size, parse_size

__all__ = ["Memory", "Plan", "format_size"]

BASELINE = 330_000_000
"""The interpreter and the libraries, with the kernels loaded."""
COMPILER = 120_000_000
"""What compiling the kernels on a first run, or drawing a plot, adds to the baseline."""
USABLE_SHARE = 0.85
"""Allocators keep freed pages for a while, so at most this share of the rest is handed out."""

# glibc keeps freed pages, hundreds of megabytes of them, until it is asked for them.
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
_resident_after_trim = 0


def _release_freed_pages() -> None:
    if arrow := sys.modules.get("pyarrow"):  # It has an allocator of its own.
        arrow.default_memory_pool().release_unused()
    if _trim:
        _trim(0)


def _crowding() -> int:
    """What the process holds beyond the baseline, without the pages that earlier jobs have freed."""
    global _resident_after_trim
    resident = psutil.Process().memory_info().rss
    # Trimming takes time, so small jobs in a row do it only once the process has grown.
    if resident > max(BASELINE, _resident_after_trim + 2**24):
        _release_freed_pages()
        _resident_after_trim = resident = psutil.Process().memory_info().rss
    _resident_after_trim = min(_resident_after_trim, resident)
    return max(0, resident - BASELINE)


@dataclass(frozen=True)
class Plan:
    """A budget and what has been set aside from it.

    Refusals follow from the budget and the job alone. Memory that the calling program holds beyond
    the baseline (`crowding`) shrinks the elastic parts: blocks and caches.
    """

    budget: int
    workers: int
    reserved: int = 0
    crowding: int = 0

    @classmethod
    def of(cls, memory: "Memory | Plan" = None) -> "Plan":
        """The plan of a job that starts here, or the one that a larger job has handed down."""
        if isinstance(memory, Plan):
            return memory
        # The default is a share of free memory, which already excludes what this process holds.
        return cls(parse_size(memory), worker_count(), crowding=0 if memory is None else _crowding())

    @staticmethod
    def smallest_budget(room: float) -> int:
        """The least budget from which `room` bytes can be reserved."""
        return BASELINE + math.ceil(max(room + COMPILER, room / USABLE_SHARE + 1))

    @property
    def room(self) -> int:
        """The most that `reserve` would still grant."""
        rest = self.budget - BASELINE
        return min(rest - COMPILER, int(rest * USABLE_SHARE)) - self.reserved

    @property
    def spare(self) -> int:
        """The bytes that are left for optional uses, such as a cache."""
        return max(0, self.room - self.crowding)

    def reserve(self, size: float, purpose: str, way_out: str = "") -> "Plan":
        """Set `size` bytes aside, or refuse and name a budget that would do. See also `whole_job`."""
        if size > self.room:
            total = self.reserved + int(size)
            lacking = total - max(0, self.room + self.reserved)
            report(Shortfall(self.smallest_budget(total), lacking, self.budget, purpose, way_out))
        return replace(self, reserved=self.reserved + int(size))

    def reserve_tasks(self, task_size: float, purpose: str, way_out: str = "") -> "Plan":
        """Set aside room for tasks of a fixed size, with fewer workers if not all of them fit."""
        workers = max(1, min(self.workers, int(self.spare // max(task_size, 1))))
        return replace(self.reserve(workers * task_size, purpose, way_out), workers=workers)

    def block_rows(self, row_size: float, most: int, share: float = 0.5) -> int:
        """Rows for one task, so that the workers together take at most `share` of what is spare."""
        rows = int(self.spare * share / (self.workers * max(row_size, 1)))
        return max(1, min(most, max(rows, int(2**20 // max(row_size, 1)))))
