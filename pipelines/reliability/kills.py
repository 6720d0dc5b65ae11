"""Kill jobs at random moments. A store must open as before or as after, and the job must then finish."""

import multiprocessing
import shutil
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import bitstore
from bitstore import StoreError
from pipelines.reliability.jobs import Jobs, contents


def killed_after(job: Callable[[], object], seconds: float | None) -> tuple[float, bool]:
    """How long the job ran, and whether SIGKILL cut it short. A fork spends no time on imports."""
    process = multiprocessing.get_context("fork").Process(target=job)
    start = time.perf_counter()
    process.start()
    process.join(seconds)
    process.kill()
    process.join()
    if process.exitcode not in (0, -9):
        raise RuntimeError("The job failed by itself.")
    return time.perf_counter() - start, process.exitcode != 0


def check_kills(folder: Path, count: int) -> Counter[str]:
    all_jobs, path, built = Jobs(folder, rows=5_000), folder / "store", folder / "built"
    jobs = {
        name: partial(job, path) for name, job in ({"build": all_jobs.build} | all_jobs.changes()).items()
    }
    random, tally = np.random.default_rng(0), Counter[str]()

    def restore() -> None:
        shutil.rmtree(path, ignore_errors=True)
        if built.exists():
            shutil.copytree(built, path)

    for number, (name, job) in enumerate(jobs.items()):
        restore()
        before = contents(path)
        job()
        after = contents(path)
        restore()
        seconds, _ = killed_after(job, None)
        while tally[name] < (count + number) // len(jobs):
            restore()
            if not killed_after(job, random.uniform(0, 1.1 * seconds))[1]:
                continue
            tally[name] += 1
            seen = contents(path)
            tally[{before: "opened as before", after: "opened as after"}.get(seen, "WRONG")] += 1
            try:
                job()
            except StoreError as error:
                # A job that had ended when it was killed must not add its rows or columns twice.
                tally["WRONG" if seen != after or "already" not in str(error) else "had ended"] += 1
            tally["finished" if contents(path) == after and bitstore.verify(path).ok else "WRONG"] += 1
        if name == "build":
            shutil.copytree(path, built)
    return tally
