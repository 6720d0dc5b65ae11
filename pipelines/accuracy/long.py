"""`train --model boost` on a narrow table of up to 100 million rows: its time a row and its peak memory.

The stores are kept in `--folder` for the next run. 100 million rows take 9 GB there, and 11 GB of temporary
files.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

import bitstore
from pipelines.measure import RESULTS, print_table, run_bitstore
from pipelines.samples import write_in_parts

PART_ROWS = 500_000
CASES = {
    "classes": [],
    "numbers": ["--target", "amount"],
    "all": ["--target", "amount", "--weight", "weight", "--time", "day", "--where", "weight < 8"],
    "groups": ["--groups", "day"],
}


def generated(n_rows: int, first: int) -> pd.DataFrame:
    """Five numbers and a day, a class and an amount that follow from them, and a weight."""
    rng = np.random.default_rng(first)
    x, day = rng.standard_normal((5, n_rows), np.float32), (first + np.arange(n_rows, dtype=np.int32)) // 1000
    logits = 2 * np.sin(2 * x[0] + x[1]) + 1.5 * x[2] * x[3] + 2 * (x[4] > 0.5) * np.sign(x[0])
    noisy = logits + rng.logistic(size=n_rows).astype(np.float32)
    return pd.DataFrame({f"x{at}": column for at, column in enumerate(x)}).assign(
        day=day,
        weight=rng.integers(1, 10, n_rows, np.int8),
        amount=noisy + np.log1p(day, dtype=np.float32),
        target=(noisy > 0).astype(np.int8),
    )


def store_of(n_rows: int, folder: Path) -> Path:
    if not (store := folder / f"long-{n_rows}.zarr").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder) as temporary:
            table = write_in_parts(Path(temporary, "table.parquet"), generated, n_rows, PART_ROWS)
            options = "--target", "target", "--carry", "weight", "--carry", "amount", "--nodes", 512
            run_bitstore("build", table, "-o", draft := Path(temporary, "store"), *options)
            draft.rename(store)
    return store


def measured(n_rows: int, options: argparse.Namespace) -> Iterator[list[str]]:
    store, new = store_of(n_rows, options.folder), generated(100_000, n_rows + 1)
    path, limit = store.with_suffix(".model"), ["--param", f"max_iter={options.trees}"] * bool(options.trees)
    for case in options.cases:
        train = "train", store, "-o", path, "--model", "boost", "--memory", options.memory, "--overwrite"
        run, model = run_bitstore(*train, *CASES[case], *limit), bitstore.load(path)
        if hasattr(model, "predict_proba"):
            loss = log_loss(new["target"], model.predict_proba(new))
        else:
            loss = root_mean_squared_error(new["amount"], model.predict(new))
        figures = f"{run.seconds:.1f}", f"{run.seconds / n_rows * 1e6:.2f}", f"{run.peak_bytes / 1e6:,.0f}"
        yield [f"{n_rows:,}", case, f"{model.n_iter_:,}", f"{loss:.4f}", *figures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000_000])
    parser.add_argument("--cases", nargs="*", choices=CASES, default=["classes"], help="none only builds")
    parser.add_argument("--memory", default="1GB")
    parser.add_argument("--trees", type=int, help="the most; a few show the peak sooner")
    parser.add_argument("--folder", type=Path, default=RESULTS)
    options = parser.parse_args()
    bitstore.BoostClassifier(max_iter=32).fit((few := generated(1000, 0))[["x0"]], few["target"])  # compiles
    header = ["rows", "case", "trees", "loss", "seconds", "µs a row", "peak MB"]
    print_table(header, (row for n_rows in options.rows for row in measured(n_rows, options)))


if __name__ == "__main__":
    main()
