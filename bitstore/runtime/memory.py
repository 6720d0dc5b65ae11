"""The one place that turns a memory budget into block sizes, worker counts and cache sizes."""

import ctypes
import math
import sys
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import psutil
from dask.utils import parse_bytes

from bitstore.errors import BudgetError
from bitstore.runtime.parallel import worker_count

Memory = int | str | None
"""Bytes, a size such as "1GB" (10⁹ bytes), or None for half of what is available."""

# The interpreter, the libraries and Numba's compiler on a first run.
BASELINE = 330_000_000
# Allocators keep freed pages for a while, so only this share of the rest is handed out.
USABLE_SHARE = 0.85

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# glibc keeps freed pages, hundreds of megabytes of them, until it is asked for them.
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
_settled = 0


def parse_size(memory: Memory) -> int:
    """The budget in bytes."""
    if memory is None:
        return _available() // 2
    try:
        size = parse_bytes(memory)
    except (ValueError, AttributeError, OverflowError):
        size = 0
    if size <= 0:
        raise BudgetError(f"{memory!r} is not an amount of memory. Write it like 1GB or 750MB.")
    return size


def format_size(size: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size:.0f} B"


def _available() -> int:
    return min([psutil.virtual_memory().available, *_container_limits(_CGROUP_LIMITS)])


@cache
def _container_limits(files: tuple[str, ...]) -> list[int]:
    limits = [path.read_text().strip() for path in map(Path, files) if path.is_file()]
    return [int(limit) for limit in limits if limit.isdigit()]


def _crowding() -> int:
    """What the process holds beyond the baseline, without the pages that earlier jobs have freed."""
    global _settled
    resident = psutil.Process().memory_info().rss
    # Only after growth, so that small jobs in a row do not wait for it.
    if _trim and resident > max(BASELINE, _settled + 2**24):
        _trim(0)
        _settled = resident = psutil.Process().memory_info().rss
    _settled = min(_settled, resident)
    return max(0, resident - BASELINE)


@dataclass(frozen=True)
class Plan:
    """A budget and what has been set aside from it. Every method is a pure formula of the fields.

    Refusals follow from the budget and the job alone. Memory that the calling program holds beyond
    the baseline (`crowding`) shrinks the elastic parts: blocks and caches.
    """

    budget: int
    workers: int
    reserved: int = 0
    crowding: int = 0

    @classmethod
    def of(cls, memory: Memory = None) -> "Plan":
        # The default is a share of free memory, which already excludes what this process holds.
        return cls(parse_size(memory), worker_count(), crowding=0 if memory is None else _crowding())

    @property
    def room(self) -> int:
        """The most that `reserve` would still grant."""
        return int((self.budget - BASELINE) * USABLE_SHARE) - self.reserved

    @property
    def spare(self) -> int:
        """Bytes for what is nice to have, such as a cache."""
        return max(0, self.room - self.crowding)

    def reserve(self, size: float, purpose: str, way_out: str = "") -> "Plan":
        """Set `size` bytes aside, or refuse and name the budget that would do."""
        if size > self.room:
            enough = math.ceil((BASELINE + (self.reserved + size) / USABLE_SHARE) / 1e7) * 10
            raise BudgetError(
                f"A memory budget of {format_size(self.budget)} is too small for {purpose}. "
                f"Use --memory {enough}MB or more{f', or {way_out}' if way_out else ''}."
            )
        return replace(self, reserved=self.reserved + int(size))

    def reserve_tasks(self, task_size: float, purpose: str, way_out: str = "") -> "Plan":
        """Set aside room for tasks of a fixed size, with fewer workers if not all of them fit."""
        workers = max(1, min(self.workers, int(self.spare // max(task_size, 1))))
        return replace(self.reserve(workers * task_size, purpose, way_out), workers=workers)

    def block_rows(self, row_size: float, most: int, share: float = 0.5) -> int:
        """Rows for one task, so that the workers together take at most `share` of what is spare."""
        rows = int(self.spare * share / (self.workers * max(row_size, 1)))
        return max(1, min(most, max(rows, int(2**20 // max(row_size, 1)))))
