"""What the benchmarks share: timing, peak memory, saved results and tables."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import psutil

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
RESULTS = Path(__file__).parent / "results"
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024

# Linux starts a child's peak memory at its parent's size, so a bare interpreter stands in between.
_WATCHER = """
import resource, subprocess, sys
code = subprocess.call(sys.argv[2:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=open(sys.argv[1], "w"), flush=True)
sys.exit(code)
"""


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int
    stdout: str


def timed(job: Callable[[], Any], clock: Callable[[], float] = time.perf_counter) -> tuple[Any, float]:
    """A job's result and its seconds. To compare the speed of several, use `pipelines.benchmark`."""
    start = clock()
    return job(), clock() - start


def run_python(*arguments: Any, stdin: IO[bytes] | None = None) -> Run:
    """Run Python in a new process, and measure its wall time and peak resident memory."""
    with tempfile.NamedTemporaryFile("r") as report:
        command = [sys.executable, "-S", "-c", _WATCHER, report.name, sys.executable, *map(str, arguments)]
        done, seconds = timed(
            lambda: subprocess.run(command, stdin=stdin, stdout=subprocess.PIPE, text=True, check=True)
        )
        return Run(seconds, int(report.read()) * _MAXRSS_UNIT, done.stdout)


def peak_bytes(children: bool = False) -> int:
    """The peak resident memory of this process or, if larger and asked for, of a child that has ended."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    processes = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN) if children else (resource.RUSAGE_SELF,)
    return max(resource.getrusage(who).ru_maxrss for who in processes) * _MAXRSS_UNIT


def run_bitstore(*arguments: Any) -> Run:
    return run_python("-m", "bitstore", *arguments)


def remembered(name: str, compute: Callable[[], Any]) -> Any:
    """A JSON result saved under `results/`, so that a stopped run goes on. Delete it to measure again."""
    path = RESULTS / f"{name}.json"
    if not path.exists():
        text = json.dumps(compute())
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}.part")
        draft.write_text(text)
        draft.replace(path)
    return json.loads(path.read_text())


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """A Markdown table, printed row by row as results arrive."""
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
