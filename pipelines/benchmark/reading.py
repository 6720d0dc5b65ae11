"""What text costs: builds of 64 nodes and of the default width, and reading alone, beside `read_csv`.

Each is a whole process, and the quickest of several rounds. `--scale 5` has five million rows of `mixed`.
"""

import argparse
import shutil
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from pipelines.measure import Run, print_table, run_bitstore, run_python
from pipelines.samples import write_in_parts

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


def dates(random: np.random.Generator, n_rows: int) -> Columns:
    moments = pd.Timestamp("2015-01-01") + pd.to_timedelta(random.integers(0, 3 * 10**8, n_rows), "s")
    return mixed(random, n_rows) | {"seen": moments.strftime("%m/%d/%Y %I:%M %p").to_numpy()}


READ_ALONE = """
import sys
from bitstore.schema import FULL
from bitstore.tables import open_table
for block in open_table(sys.argv[1], target="target", rules=FULL, memory="1GB").blocks(4096):
    pass
"""
SHAPES = {
    "mixed": (mixed, 1_000_000),
    "dates": (dates, 1_000_000),
    "long_floats": (long_floats, 500_000),
    "pixels": (pixels, 100_000),
}


def measure(shape: str, scale: float, rounds: int) -> list[str]:
    columns, n_rows = SHAPES[shape]

    def make(n_rows: int, seed: int) -> pd.DataFrame:
        random = np.random.default_rng(seed)
        return pd.DataFrame(columns(random, n_rows) | {"target": random.integers(0, 2, n_rows)})

    with TemporaryDirectory() as folder:
        path = write_in_parts(Path(folder, "table.csv"), make, int(scale * n_rows), 20_000)
        store = Path(folder, "table.zarr")

        def build(*flags: object) -> Run:
            shutil.rmtree(store, ignore_errors=True)
            return run_bitstore("build", path, "-o", store, "--target", "target", "--memory", "1GB", *flags)

        jobs = (
            partial(build, "--nodes", 64),
            build,
            partial(run_python, "-c", READ_ALONE, path),
            partial(run_python, "-c", "import sys, pandas; pandas.read_csv(sys.argv[1])", path),
        )
        in_turns = [[job() for job in jobs] for _ in range(rounds)]
        runs = [min(same, key=lambda run: run.seconds) for same in zip(*in_turns, strict=True)]
        costs = (
            f"{run.seconds:.1f} s ({run.seconds / runs[-1].seconds:.1f}×), {run.peak_bytes / 1e6:,.0f} MB"
            for run in runs
        )
        return [f"`{shape}`", f"{path.stat().st_size / 1e6:,.0f} MB", *costs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--scale", type=float, default=1, help="1 makes files of about 200 MB")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    rows = (measure(shape, options.scale, options.rounds) for shape in options.shapes)
    print_table(["table", "CSV", "64 nodes", "default width", "reading alone", "`read_csv`"], rows)


if __name__ == "__main__":
    main()
