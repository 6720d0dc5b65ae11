"""Many small appends: whether the last costs more than the first, and what `compact` makes of them.

python -m pipelines.benchmark.appending [--appends N] [--rows N] [--drift]
"""

import argparse
import logging
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

import bitstore
from pipelines.benchmark.growing import customers
from pipelines.measure import print_table

FIRST_ROWS = 10_000
WINDOW = 32


def cpu_seconds(job: Callable[[], Any]) -> float:
    began = time.process_time()
    job()
    return time.process_time() - began


def size(folder: Path, *prefixes: str) -> int:
    files = (file for file in folder.rglob("*") if file.is_file())
    return sum(
        file.stat().st_size for file in files if file.relative_to(folder).as_posix().startswith(prefixes)
    )


def read(folder: Path) -> None:
    store = bitstore.open(folder)
    store.bits.words(), store.table()


def table(n_rows: int, first: int, drifts: bool) -> pd.DataFrame:
    """If it drifts, it has a rising time and ever more users, so that the layer keeps growing."""
    frame = customers(n_rows, first, 12, 4)
    if drifts:
        users = np.random.default_rng(first).integers(0, 300 + first // 50, n_rows)
        frame["time"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(frame["id"], "min")
        frame["user"] = [f"user {number}" for number in users]
    return frame


def measure(
    folder: Path, n_appends: int, n_rows: int, drifts: bool
) -> tuple[list[list[str]], list[list[str]]]:
    """The first and the last appends run in turns, on two stores, so that they share the machine's moods."""
    starts = range(FIRST_ROWS, FIRST_ROWS + n_appends * n_rows, n_rows)
    first, *more = [table(FIRST_ROWS, 0, drifts), *(table(n_rows, at, drifts) for at in starts)]
    young, old, one = (folder / name for name in ("young", "old", "one"))
    for path in (young, old):
        bitstore.build(first, path, "target", id="id")
    window = min(WINDOW, n_appends)
    for frame in more[:-window]:
        bitstore.append(old, frame)
    before = {path: size(path, "ledger/", "zarr.json") for path in (young, old)}
    seconds: dict[Path, list[float]] = {young: [], old: []}
    for pair in zip(more, more[-window:], strict=False):
        for path, frame in zip((young, old), pair, strict=True):
            seconds[path].append(cpu_seconds(partial(bitstore.append, path, frame)))
    appends = [
        [
            f"the {name} {window}",
            f"{1e3 * median(seconds[path]):.0f}",
            f"{(size(path, 'ledger/', 'zarr.json') - before[path]) / window:,.0f}",
        ]
        for name, path in (("first", young), ("last", old))
    ]
    bitstore.build(pd.concat([first, *more]), one, "target", id="id", nodes=bitstore.open(old).n_nodes)

    def described(name: str, path: Path) -> list[str]:
        n_files = sum(file.is_file() for file in path.rglob("*"))
        best = min(cpu_seconds(lambda: read(path)) for _ in range(9))
        return [name, f"{n_files:,}", f"{size(path, '') / 1e6:.1f}", f"{1e3 * best:.0f}"]

    stores = [described(f"after {n_appends:,} appends", old)]
    bitstore.compact(old)
    return appends, [*stores, described("after `compact`", old), described("one build", one)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--appends", type=int, default=1000)
    parser.add_argument("--rows", type=int, default=100)
    parser.add_argument("--drift", action="store_true", help="bring new times and levels all along")
    given = parser.parse_args()
    logging.getLogger("bitstore").setLevel(logging.ERROR)
    with TemporaryDirectory() as folder:
        appends, stores = measure(Path(folder), given.appends, given.rows, given.drift)
    print_table(["appends", "CPU ms each", "bytes that each adds to the ledger and the record"], appends)
    print_table(["store", "files", "MB", "CPU ms to read the bits and the table"], stores)


if __name__ == "__main__":
    main()
