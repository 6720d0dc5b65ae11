"""The peak memory of streams into and out of a store, for a table four times the budget.

It takes about 8 GB of disk.
"""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

from pipelines.measure import Run, print_table, run_python

BUDGET = "500MB"
N_COLUMNS, FRAME_ROWS = 50, 10_000

FROM_FRAMES = f"""
import sys, numpy as np, pandas as pd, bitstore
random, n_frames = np.random.default_rng(0), int(sys.argv[1]) // {FRAME_ROWS}
frames = (pd.DataFrame(random.random(({FRAME_ROWS}, {N_COLUMNS}))).add_prefix("x") for _ in range(n_frames))
bitstore.build(frames, "first", nodes=64, memory="{BUDGET}")
"""
QUERY = f"""
import bitstore, duckdb
store = bitstore.open("second").select(memory="{BUDGET}")
assert duckdb.sql("select count(x0) from store").fetchall() == [(len(store),)]
"""


def peaks(n_rows: int) -> Iterator[tuple[Any, ...]]:
    def row(name: str, run: Run) -> tuple[Any, ...]:
        return name, f"{run.seconds:.1f}", f"{run.peak_bytes / 1e6:.0f}"

    def command(line: str, **given: Any) -> Run:
        return run_python("-m", "bitstore", *line.split(), "--memory", BUDGET, **given)

    yield f"{8 * N_COLUMNS * n_rows / 1e9:.1f} GB under {BUDGET}", "seconds", "peak MB"
    yield row("build from an iterator of frames", run_python("-c", FROM_FRAMES, n_rows))
    yield row("show, to Parquet", command("show first -o rows.parquet"))
    with Path("rows.parquet").open("rb") as file:
        yield row("build from stdin", command("build - -o second --nodes 64", stdin=file))
    yield row("a query in DuckDB", run_python("-c", QUERY))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    n_rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        rows = peaks(n_rows)
        print_table(next(rows), rows)
