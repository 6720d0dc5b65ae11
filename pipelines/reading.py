"""What reading costs: time against `pandas.read_csv`, growth with the rows, and a build's peak memory."""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from bitstore.tables import open_table
from pipelines.measure import print_table, run_bitstore

Columns = dict[str, np.ndarray]


def mixed(random: np.random.Generator, n_rows: int) -> Columns:
    words = np.array([f"group {number}" for number in range(40)])
    return (
        {f"measure{j}": random.normal(0, 100, n_rows).round(4) for j in range(12)}
        | {f"count{j}": random.integers(0, 1000, n_rows) for j in range(4)}
        | {f"kind{j}": random.choice(words, n_rows) for j in range(4)}
    )


def long_floats(random: np.random.Generator, n_rows: int) -> Columns:
    return {f"x{j}": random.normal(size=n_rows) for j in range(20)}


def pixels(random: np.random.Generator, n_rows: int) -> Columns:
    return {f"pixel{j}": random.integers(-700, 256, n_rows).clip(0) for j in range(784)}


def write_csv(path: Path, make: Callable[[np.random.Generator, int], Columns], size: float) -> None:
    """One run of random rows, repeated up to the size."""
    random, sink = np.random.default_rng(0), pa.BufferOutputStream()
    n_rows = 1_000_000 // len(make(random, 1))
    table = pa.table(make(random, n_rows) | {"target": random.integers(0, 2, n_rows)})
    pyarrow.csv.write_csv(table, sink, pyarrow.csv.WriteOptions(quoting_style="none"))
    header, rows = sink.getvalue().to_pybytes().split(b"\n", 1)
    with path.open("wb") as file:
        file.write(header + b"\n")
        file.writelines([rows] * max(1, round(size / len(rows))))


def read_as_a_build_does(path: Path) -> None:
    """The fingerprint, the scan, one pass for the layer and one for the bits."""
    table = open_table(path, target="target", memory="1GB")
    table.fingerprint()
    for _ in range(2):
        assert sum(map(len, table.blocks(4096))) == table.n_rows


def seconds(job: Callable[[Path], object], path: Path) -> float:
    start = time.perf_counter()
    job(path)
    return time.perf_counter() - start


def main() -> None:
    shapes = {make.__name__: make for make in (mixed, long_floats, pixels)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["time", "memory"])
    parser.add_argument("--shape", choices=shapes, default="mixed")
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument("--nodes", type=int, default=256)
    arguments = parser.parse_args()

    def measure(size: float) -> list[str]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "table.csv"
            write_csv(path, shapes[arguments.shape], size)
            megabytes = f"{path.stat().st_size / 1e6:,.0f}"
            if arguments.measure == "time":
                ours, theirs = seconds(read_as_a_build_does, path), seconds(pd.read_csv, path)
                return [megabytes, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"]
            flags = ["--target", "target", "--nodes", arguments.nodes, "--memory", "1GB"]
            run = run_bitstore("build", path, "-o", Path(folder) / "table.zarr", *flags)
            return [megabytes, f"{run.seconds:.1f}", f"{run.peak_bytes / 1e6:.0f}"]

    timed = ["bitstore s", "read_csv s", "ratio"] if arguments.measure == "time" else ["build s", "peak MB"]
    print_table(["file MB", *timed], map(measure, (arguments.gigabytes * 1e8, arguments.gigabytes * 1e9)))


if __name__ == "__main__":
    main()
