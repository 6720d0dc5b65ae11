"""Amounts of memory: reading them, writing them, and finding how much the machine allows."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

import psutil

from bitstore.errors import BudgetError

Memory = int | str | None
"""Bytes, a size such as "1GB" (10⁹ bytes), or None for half of what is available."""

_ROOT = Path("/")
# Where each version of cgroups is mounted, and its files of limits. Version 2 has no controller's name.
_CGROUPS = {
    "": ("sys/fs/cgroup", ("memory.max", "memory.high")),
    "memory": ("sys/fs/cgroup/memory", ("memory.limit_in_bytes",)),
}


def parse_size(memory: Memory) -> int:
    """The budget in bytes."""
    if memory is None:
        return min([psutil.virtual_memory().available, *_cgroup_limits(_ROOT)]) // 2
    from dask.utils import parse_bytes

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
