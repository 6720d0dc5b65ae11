"""The default model on generated tables of growing length, under a 1 GB budget."""

import argparse
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from pipelines.accuracy.large import main_job, scores
from pipelines.measure import print_table, remembered
from pipelines.samples import write_in_parts

PART_ROWS = 100_000


def generated(n_rows: int, seed: int) -> pd.DataFrame:
    """Twelve numbers and two categories. The class is noisy, with curves, steps and interactions."""
    rng = np.random.default_rng(seed)
    x, colour, shop = (
        rng.standard_normal((12, n_rows)),
        rng.integers(6, size=n_rows),
        rng.integers(40, size=n_rows),
    )
    logits = (
        2 * np.sin(2 * x[0] + x[1])
        + 1.5 * x[2] * x[3]
        + 2 * (x[4] > 0.5) * np.sign(x[5])
        + np.cos(colour) * x[6]
        + np.sin(shop**2 + 2 * x[7])
        + x[8] * x[9] * x[10]
    )
    columns = {f"x{index}": column.astype(np.float32) for index, column in enumerate(x)}
    words = {"colour": np.char.add("c", colour.astype(str)), "shop": np.char.add("s", shop.astype(str))}
    return pd.DataFrame(
        {**columns, **words, "target": (2 * logits + rng.logistic(size=n_rows) > 0).astype(int)}
    )


def measure(n_rows: int) -> dict[str, float]:
    with TemporaryDirectory() as folder:
        train, test, out = (Path(folder, f"{name}.parquet") for name in ("train", "test", "out"))
        write_in_parts(train, generated, n_rows, PART_ROWS)
        new = generated(PART_ROWS, seed=0)
        new.to_parquet(test)
        runs = main_job(train, test, "target", "classification", out)
        return {
            **scores(pd.read_parquet(out), new["target"]),
            **{f"{name} s": run.seconds for name, run in runs.items()},
            "model MB": out.with_suffix(".model").stat().st_size / 1e6,
            "peak MB": max(run.peak_bytes for run in runs.values()) / 1e6,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[50_000, 500_000, 5_000_000])
    costs = ["build s", "train s", "predict s", "model MB", "peak MB"]

    def row(n_rows: int) -> list[str]:
        result = remembered(f"scaling/{n_rows}", partial(measure, n_rows))
        return [
            f"{n_rows:,}",
            f"{result['error']:.2f} %",
            f"{result['log_loss']:.4f}",
            *(f"{result[key]:.0f}" for key in costs),
        ]

    print_table(["rows", "error", "log loss", *costs], map(row, parser.parse_args().rows))


if __name__ == "__main__":
    main()
