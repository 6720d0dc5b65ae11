"""Label propagation on the approximate graph beside the exact one: error and processor time.

    python -m pipelines.accuracy.propagation [FOLDER] [--tables sleep fars] [--labelled 0.01]

The last column of each table is its label. Errors are on the unlabelled rows.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

import bitstore
from pipelines.measure import SHARED_DATA, print_table

TABLES = ("sleep", "fars", "connect4", "mnist")


def measure(path: Path, share: float) -> list[str]:
    table = pd.read_parquet(path)
    X, y = bitstore.RandomLayer().fit_transform(table.iloc[:, :-1]), pd.factorize(table.iloc[:, -1])[0]
    hidden = np.random.default_rng(0).random(len(y)) > share
    cells = [path.stem, f"{len(X):,}", f"{X.n_nodes:,}"]
    for approximate in (False, True):
        model = bitstore.LabelPropagation(approximate=approximate)
        model.fit(X[:3000], np.where(np.arange(3000) % 9, -1, y[:3000] + 2))  # compiles the kernels
        start = time.process_time()
        found = model.fit(X, np.where(hidden, -1, y)).transduction_
        cells += [f"{100 * (found != y)[hidden].mean():.2f}", f"{time.process_time() - start:.1f}"]
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, default=SHARED_DATA / "large")
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--labelled", type=float, default=0.01)
    given = parser.parse_args()
    print_table(
        ["table", "rows", "nodes", "exact: error, %", "seconds", "approximate: error, %", "seconds"],
        (measure(given.folder / f"{name}.parquet", given.labelled) for name in given.tables),
    )


if __name__ == "__main__":
    main()
