"""What text costs: builds of 64 nodes and of the default width, as whole processes, beside `read_csv`."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from pipelines.benchmark.building import clear
from pipelines.benchmark.contest import Contest, command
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


SHAPES = {
    "mixed": (mixed, 1_000_000),
    "dates": (dates, 1_000_000),
    "long_floats": (long_floats, 500_000),
    "pixels": (pixels, 100_000),
}


def write_csv(columns: Callable[..., Columns], n_rows: int, folder: Path) -> None:
    def make(n_rows: int, seed: int) -> pd.DataFrame:
        random = np.random.default_rng(seed)
        return pd.DataFrame(columns(random, n_rows) | {"target": random.integers(0, 2, n_rows)})

    write_in_parts(folder / "table.csv", make, n_rows, 20_000)


def contests(quick: bool) -> Iterator[Contest]:
    build = "-m", "bitstore", "build", "table.csv", "-o", "out", "--target", "target", "--memory", "1GB"
    sides = {
        "default build": command(*build),
        "build of 64 nodes": command(*build, "--nodes", 64),
        "`read_csv`": command("-c", "import pandas; pandas.read_csv('table.csv')"),
    }
    for shape, (columns, n_rows) in list(SHAPES.items())[: 1 if quick else None]:
        n_rows = 500 if quick else n_rows
        prepare = partial(write_csv, columns, n_rows)
        yield Contest(
            f"`{shape}`, {n_rows:,} rows", prepare, sides, tidy=clear, threads=2, rounds=1 if quick else 3
        )
