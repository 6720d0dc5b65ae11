"""Time and peak memory of a large build, its resume after a kill, and an append.

The stores take up to 25 GB in the temporary folder.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bitstore
from pipelines.measure import Run, print_table, run_bitstore
from pipelines.samples import MAGIC, write_in_parts

Row = tuple[str, str, str, str]


def noise(n_rows: int, seed: int) -> pd.DataFrame:
    """16 columns of numbers, and a target of three classes."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(n_rows, 16)).round(5)).add_prefix("x")
    return frame.assign(target=random.integers(3, size=n_rows))


def generate(path: Path, n_rows: int) -> Path:
    return write_in_parts(path, noise, n_rows, 50_000)


def build_command(source: Path, store: Path, nodes: int) -> list[Any]:
    return ["build", source, "--target", "target", "-o", store, "--nodes", nodes, "--memory", "1GB"]


def row(name: str, run: Run, full: Run) -> Row:
    return name, f"{run.seconds:.1f}", f"{run.seconds / full.seconds:.3f}", f"{run.peak_bytes / 1e6:.0f}"


def build_and_resume(name: str, source: Path, store: Path, nodes: int = 8192) -> Iterator[Row]:
    """The second build is killed as soon as nine tenths of the chunks of bits exist."""
    command = build_command(source, store, nodes)
    full = run_bitstore(*command)
    yield row(f"build {name}", full, full)
    checksums = list(store.glob("ledger/checksums/*"))  # named by the hash of all the chunks' checksums
    absent = list(store.glob("bits/c/*/*"))
    n_chunks = len(absent)
    shutil.rmtree(store)
    arguments = [sys.executable, "-m", "bitstore", *map(str, command)]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and len(absent) > n_chunks / 10:
            time.sleep(len(absent) / 5000)  # rarely at first, so as not to slow the build
            absent = [chunk for chunk in absent if not chunk.exists()]
        process.kill()
    share = 1 - sum(not chunk.exists() for chunk in absent) / n_chunks
    yield row(f"resume it after a kill at {share:.0%}", run_bitstore(*command), full)
    assert list(store.glob("ledger/checksums/*")) == checksums and bitstore.verify(store).ok
    yield row("the same command once more", run_bitstore(*command), full)
    yield row("verify it", run_bitstore("verify", store, "--memory", "1GB"), full)


def build_and_append(folder: Path, n_rows: int) -> Iterator[Row]:
    source, more = generate(folder / "first.csv", n_rows), generate(folder / "more.csv", n_rows // 100)
    full = run_bitstore(*build_command(source, folder / "store", 32768))
    yield row(f"build {n_rows:,} rows of .csv × 32,768 nodes", full, full)
    yield row("append 1 % more rows", run_bitstore("append", folder / "store", more, "--memory", "1GB"), full)


def measure(case: str, n_rows: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        compile_kernels = build_command(generate(folder / "small.csv", 100), folder / "warm", 64)
        run_bitstore(*compile_kernels)
        if case == "million":
            yield from build_and_resume(
                "MAGIC, 19,020 rows × 1,000,000 nodes", MAGIC, folder / "store", 10**6
            )
        elif case == "append":
            yield from build_and_append(folder, n_rows)
        else:
            source = generate(folder / f"tall.{case}", n_rows)
            yield from build_and_resume(f"{n_rows:,} rows of .{case} × 8,192 nodes", source, folder / "store")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=["million", "parquet", "csv", "append"])
    parser.add_argument("--rows", type=int, default=3_000_000, help="of a tall table")
    options = parser.parse_args()
    rows = (line for case in options.cases for line in measure(case, options.rows))
    print_table(("command", "seconds", "share of the build", "peak MB"), rows)


if __name__ == "__main__":
    main()
