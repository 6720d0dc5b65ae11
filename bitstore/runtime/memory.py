"""The memory budget: reading it, and turning it into block sizes, worker counts and cache sizes."""

import ctypes
import math
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path, PurePosixPath

import psutil

from bitstore.errors import BudgetError
from bitstore.messages import option
from bitstore.runtime.parallel import joblib_workers, worker_count

Memory = int | str | None
"""Bytes, a size such as "1GB" (10⁹ bytes), or None for half of what is available."""

BASELINE = 330_000_000
"""The interpreter and the libraries, with the kernels loaded."""
COMPILER = 120_000_000
"""What compiling the kernels on a first run, or drawing a plot, adds to the baseline."""
USABLE_SHARE = 0.85
"""Allocators keep freed pages for a while, so at most this share of the rest is handed out."""
LIGHT_BASELINE, LIGHT_SHARE = 320_000_000, 0.8
"""The same when no model is fitted. It includes compiling the commonest kernels."""
MARGIN = 300_000_000
"""What a refusal adds for a job's later steps: more than the buffers of fixed size that any step reserves."""

_ROOT = Path("/")
# Where each version of cgroups is mounted, and its files of limits. Version 2 has no controller's name.
_CGROUPS = {
    "": ("sys/fs/cgroup", ("memory.max", "memory.high")),
    "memory": ("sys/fs/cgroup/memory", ("memory.limit_in_bytes",)),
}


def parse_size(memory: Memory) -> int:
    """The budget in bytes."""
    if memory is None:
        return min([_available(int(10 * time.monotonic())), *_cgroup_limits(_ROOT)]) // 2
    from dask.utils import parse_bytes

    try:
        size = parse_bytes(memory)
    except (ValueError, AttributeError, OverflowError):
        size = 0
    if size <= 0:
        raise BudgetError(f"{memory!r} is not an amount of memory. Write it like 1GB or 750MB.")
    return size


@lru_cache(1)
def _available(tenth_of_a_second: int) -> int:
    """Asking the system each time would slow down the prediction of single rows."""
    return psutil.virtual_memory().available


def format_size(size: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size:.0f} B"


@cache
def _cgroup_limits(root: Path) -> list[int]:
    """The limits that a container, Slurm or systemd has set on this process."""
    limits = []
    for file in _limit_files(root):
        with suppress(OSError, ValueError):  # The file is absent, or says "max".
            limits.append(int(file.read_text()))
    return limits


def _limit_files(root: Path) -> Iterator[Path]:
    """Those of this process's cgroup and of every cgroup above it, since each of them applies."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:  # Not Linux.
        return
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        group = PurePosixPath(path.lstrip("/"))
        for controller in _CGROUPS.keys() & controllers.split(","):
            mount, names = _CGROUPS[controller]
            yield from (root / mount / folder / name for folder in (group, *group.parents) for name in names)


# glibc keeps freed pages, hundreds of megabytes of them, until it is asked for them.
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
_resident_after_trim = 0


def _release_freed_pages() -> None:
    if arrow := sys.modules.get("pyarrow"):  # It has an allocator of its own.
        arrow.default_memory_pool().release_unused()
    if _trim:
        _trim(0)


def _crowding(baseline: int) -> int:
    """What the process holds beyond the baseline, without the pages that earlier jobs have freed."""
    global _resident_after_trim
    resident = psutil.Process().memory_info().rss
    # Trimming takes time, so small jobs in a row do it only once the process has grown.
    if resident > max(baseline, _resident_after_trim + 2**24):
        _release_freed_pages()
        _resident_after_trim = resident = psutil.Process().memory_info().rss
    _resident_after_trim = min(_resident_after_trim, resident)
    return max(0, resident - baseline)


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
    expected: int = 0
    """An estimate of what the whole job will reserve. It only raises the budget that a refusal names."""
    is_light: bool = False
    """Whether the process has loaded neither scikit-learn nor the learners, and so fits no model."""
    is_default: bool = False
    """Whether the budget is a share of free memory, which already excludes what this process holds."""

    @classmethod
    def of(cls, memory: "Memory | Plan" = None, workers: int | None = None) -> "Plan":
        """The plan of a job that starts here, or the one that a larger job has handed down."""
        if isinstance(memory, Plan):
            return memory
        is_light = "sklearn" not in sys.modules and "bitstore.learners.base" not in sys.modules
        plan = cls(
            parse_size(memory), workers or worker_count(), is_light=is_light, is_default=memory is None
        )
        return plan.shared(joblib_workers()) if plan.is_default else plan.measured()

    def shared(self, n_jobs: int) -> "Plan":
        """For one of several jobs that run at once. It gets its share of what is spare, and no refusal."""
        if n_jobs == 1:
            return self
        return replace(self, crowding=self.crowding + self.spare - self.spare // n_jobs)

    def holding(self, size: int) -> "Plan":
        """For the steps after one that has filled a cache of `size` bytes."""
        return replace(self, crowding=self.crowding + size) if self.is_default else self.measured()

    def measured(self) -> "Plan":
        """With what the process now holds as its crowding, for the step after one that left much behind."""
        if self.is_default:
            return self
        held = _crowding(LIGHT_BASELINE if self.is_light else BASELINE)
        return replace(self, crowding=max(self.crowding, held))

    @staticmethod
    def smallest_budget(room: float, is_light: bool = False) -> int:
        """The least budget from which `room` bytes can be reserved."""
        usual = BASELINE + math.ceil(max(room + COMPILER, room / USABLE_SHARE + 1))
        return min(usual, LIGHT_BASELINE + math.ceil(room / LIGHT_SHARE + 1)) if is_light else usual

    @property
    def room(self) -> int:
        """The most that `reserve` would still grant."""
        rest = self.budget - BASELINE
        usual = min(rest - COMPILER, int(rest * USABLE_SHARE))
        light = int((self.budget - LIGHT_BASELINE) * LIGHT_SHARE) if self.is_light else usual
        return max(usual, light) - self.reserved

    @property
    def spare(self) -> int:
        """The bytes that are left for optional uses, such as a cache."""
        return max(0, self.room - self.crowding)

    def expecting(self, size: int) -> "Plan":
        """For a job whose first steps are small: a later one will reserve about `size` bytes."""
        return replace(self, expected=max(self.expected, self.reserved + size))

    def reserve(self, size: float, purpose: str, way_out: str = "") -> "Plan":
        """Set `size` bytes aside, or refuse and name a budget that would do.

        The budget that is named has a margin for later steps, so a job reserves its largest needs first,
        or else announces them with `expecting`.
        """
        reserved = self.reserved + int(size)
        if size > self.room:
            needed = self.smallest_budget(reserved, self.is_light)
            likely = self.smallest_budget(max(reserved, self.expected))
            least, enough = (math.ceil(n / 1e7) * 10 for n in (needed, likely + max(MARGIN, likely // 2)))
            raise BudgetError(
                f"A memory budget of {format_size(self.budget)} is too small for {purpose}: the job needs at "
                f"least {least} MB. Use {option('memory', f'{enough}MB')}{way_out and f', or {way_out}'}."
            )
        return replace(self, reserved=reserved)

    def reserve_compiling(self, size: int) -> "Plan":
        """Set aside room to compile more kernels than a light process counts on."""
        return self.reserve(size, "compiling on a first run") if self.is_light and size else self

    def reserve_tasks(self, task_size: float, purpose: str, way_out: str = "") -> "Plan":
        """Set aside room for tasks of a fixed size, with fewer workers if not all of them fit."""
        workers = max(1, min(self.workers, int(self.spare // max(task_size, 1))))
        return replace(self.reserve(workers * task_size, purpose, way_out), workers=workers)

    def block_rows(self, row_size: float, most: int, share: float = 0.5) -> int:
        """Rows for one task, so that the workers together take at most `share` of what is spare."""
        rows = int(self.spare * share / (self.workers * max(row_size, 1)))
        return max(1, min(most, max(rows, int(2**20 // max(row_size, 1)))))
