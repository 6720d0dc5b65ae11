"""What a user waits for before any work: a command to start or to refuse, and the first compilation."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from pipelines.benchmark.contest import Contest, Job
from pipelines.benchmark.data import table


def command(arguments: str, folder: Path, *, refused: bool = False, compiled: bool = True) -> Job:
    def job() -> None:
        with tempfile.TemporaryDirectory() as empty:
            settings = os.environ | ({} if compiled else {"NUMBA_CACHE_DIR": empty})
            line = [sys.executable, *arguments.split(maxsplit=1 if arguments.startswith("-c") else -1)]
            ended = subprocess.run(line, cwd=folder, env=settings, capture_output=True)
        assert bool(ended.returncode) == refused, ended.stderr

    return job


def write_store_and_model(folder: Path) -> None:
    import bitstore

    X, y = table(2000)
    bitstore.train(bitstore.build(X, folder / "table.zarr", y), folder / "table.model", model="boost")


def contests(quick: bool) -> Iterator[Contest]:
    jobs = [
        ("--help", False),
        ("train absent.zarr -o out.model", True),
        ("train table.zarr --absent", True),
        ("info table.zarr", False),
        ("info table.model", False),
    ]
    for arguments, refused in jobs[:1] if quick else jobs:
        yield Contest(
            f"bitstore {arguments}",
            write_store_and_model if "table." in arguments else Path.exists,
            {"bitstore": partial(command, f"-m bitstore {arguments}", refused=refused)},
            limits={"import numpy": partial(command, "-c import numpy")},
            threads=2,
            rounds=1 if quick else 9,
        )
    if not quick:
        demo = partial(command, "-m bitstore demo")
        sides = {"a first run": partial(demo, compiled=False), "a later run": demo}
        yield Contest("bitstore demo", Path.exists, sides, threads=2, rounds=3)
