"""Suspend a writer, let another take over and commit, wake the first, and see whether anything changed."""

import multiprocessing
import os
import shutil
import signal
import sys
from collections import Counter
from collections.abc import Callable
from functools import cache
from itertools import count
from pathlib import Path
from unittest import mock

import numpy as np

import bitstore
from bitstore import StoreError, TableError
from bitstore.store.backends import bucket as leases
from bitstore.store.backends.files import LEDGER, LOCK, TEMPORARY
from bitstore.store.backends.locations import for_writing
from pipelines.reliability.jobs import Job, Jobs, contents
from pipelines.reliability.services import s3_server

# Python announces these just before it renames or deletes a file, or sends part of a request.
STEPS = ("os.rename", "os.remove", "http.client.send")
REFUSED = 3
Location = Path | str


class Suspended:
    """A job in a process of its own, which stops itself just before a given step.

    That is the worst moment to lose the lock, because the writer's own checks are already behind it.
    """

    def __init__(self, job: Callable[[], object], step: int) -> None:
        self.steps = multiprocessing.RawValue("i", 0)
        self.pid = os.fork()
        if not self.pid:
            self._run(job, step)
        self.stopped = os.WIFSTOPPED(os.waitpid(self.pid, os.WUNTRACED)[1])

    def _run(self, job: Callable[[], object], step: int) -> None:
        numbers = count(1)

        def watch(event: str, _: object) -> None:
            if event in STEPS:
                self.steps.value = number = next(numbers)
                if number == step:
                    os.kill(os.getpid(), signal.SIGSTOP)

        sys.addaudithook(watch)
        try:
            job()
            os._exit(0)
        except (StoreError, TableError):  # Its table may not fit a store that has been replaced.
            os._exit(REFUSED)
        finally:
            os._exit(1)

    def resume(self, kill: bool = False) -> int:
        os.kill(self.pid, signal.SIGKILL if kill else signal.SIGCONT)
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


def holds_lock(location: Location) -> bool:
    if isinstance(location, Path):
        return (location / TEMPORARY).is_dir() and any((location / TEMPORARY).iterdir())
    return for_writing(location).read(LOCK, 1) is not None


def take_over(job: Job, location: Location) -> bool:
    """Run a job where a suspended writer holds the lock. False if a folder's lock failed to stop it."""
    if isinstance(location, Path):
        try:
            job(location)
            return False
        except StoreError:
            (location / LOCK).unlink()  # as an impatient user would, or a network drive's server
    with mock.patch.multiple(leases, EXPIRE_SECONDS=0.1, RENEW_SECONDS=0.2):
        job(location)
    return True


def files_of(location: Location) -> dict[str, bytes | None]:
    files = for_writing(location)
    keys = (key for key, _ in files.sizes() if not key.startswith((LOCK, TEMPORARY)))
    return {key: files.read(key, 2**30) for key in keys}


def check_suspensions(folder: Path, wanted: int) -> Counter[str]:
    """Every job has its turn, in S3 and in a folder. Those that replace committed files come first."""
    jobs, random, tally = Jobs(folder, rows=1_300), np.random.default_rng(2), Counter[str]()
    jobs.build(start := folder / "start")
    firsts, numbers, steps = jobs.changes(), count(), dict[tuple[str, str], int]()
    names = sorted(firsts, key=lambda name: name not in ("update", "delete", "drop"))

    @cache
    def outcome(*sequence: Job) -> object:
        shutil.copytree(start, place := folder / f"outcome{next(numbers)}")
        for job in sequence:
            job(place)
        return contents(place)

    with s3_server() as bucket:

        def fresh(where: str) -> Location:
            name = f"suspended{next(numbers)}"
            place: Location = f"{bucket}/{name}" if where == "in S3" else folder / name
            bitstore.copy(start, place)
            return place

        def trial(where: str, name: str, first: Job, second: Job) -> list[str]:
            if (where, name) not in steps:
                whole = fresh(where)
                steps[where, name] = Suspended(lambda: first(whole), 0).steps.value
            place = fresh(where)
            writer = Suspended(lambda: first(place), int(random.integers(1, steps[where, name])))
            if not (writer.stopped and holds_lock(place)):
                if writer.stopped:
                    writer.resume(kill=True)
                return []
            had_committed = contents(place) != outcome()
            try:
                excluded, committed = take_over(second, place), files_of(place)
            finally:
                status = writer.resume()
            after = files_of(place)
            right = (
                excluded
                and status in (0, REFUSED)
                and after.items() >= committed.items()
                and not any(key.startswith(LEDGER) for key in after.keys() - committed.keys())
                and contents(place) == (outcome(first, second) if had_committed else outcome(second))
                and bitstore.verify(place).ok
            )
            verdict = "changed nothing" if right else "WRONG"
            return ["writers", where, name, verdict, *["had committed"] * had_committed]

        while (number := tally["writers"]) < wanted:
            name = names[(number + number // len(names)) % len(names)]
            second = jobs.overwrite_other if random.random() < 0.3 else jobs.append_other
            tally.update(trial(("in S3", "in a folder")[number % 2], name, firsts[name], second))
    return tally
