"""What fewer centres cost and save, on business tables where a large kernel gains the default model most.

Every fourth row is tested, and up to 20,000 of the others train. Times are CPU time on one thread, and
LightGBM has 600 trees of 63 leaves.
"""

import argparse
import time
from typing import Any
from unittest.mock import patch

import dask
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import bitstore
from bitstore.learners.default import kernel
from pipelines.accuracy import boosters
from pipelines.accuracy.business import read, row_losses
from pipelines.measure import SHARED_DATA, print_table, timed

TABLES = ("diamonds", "king_county")
MOST_ROWS = 20_000


def measure(model: Any, X: pd.DataFrame, y: np.ndarray) -> tuple[float, float, float]:
    """The RMSE, the seconds to train, and those to predict."""
    tested = np.arange(len(X)) % 4 == 0
    trained = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(~tested))[:MOST_ROWS])
    training = timed(lambda: model.fit(X.iloc[trained], y[trained]), time.process_time)[1]
    model.predict(X[:100])
    losses, predicting = timed(
        lambda: row_losses(model, X[tested], y[tested], "regression"), time.process_time
    )
    return losses.mean() ** 0.5, training, predicting


def row(name: str) -> list[str]:
    from lightgbm import LGBMRegressor

    X, y = read(SHARED_DATA / "business", name)
    # The trial keeps the kernel for only some splits of these tables.
    whole, thin = (bitstore.KernelRegressor(solver="blend") for _ in range(2))
    with patch.object(kernel, "FEWEST_CENTRES", MOST_ROWS):
        before = measure(whole, X, y)
    after = measure(thin, X, y)
    lightgbm = LGBMRegressor(n_estimators=600, num_leaves=63, n_jobs=1, verbose=-1)
    peer = measure(lightgbm, boosters.prepared(X), y)
    return [
        name,
        " → ".join(f"{len(model.predictor_.kernel.centres):,}" for model in (whole, thin)),
        f"{after[0] / before[0] - 1:+.2%}",
        f"{before[1]:.1f} → {after[1]:.1f}",
        f"{peer[2] / before[2]:.1f}× → {peer[2] / after[2]:.1f}×",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=TABLES, help="tables of numbers to predict")
    header = ["table", "centres", "RMSE", "seconds to train", "predicting, against LightGBM"]
    with dask.config.set(num_workers=1), threadpool_limits(1):
        print_table(header, map(row, parser.parse_args().tables))


if __name__ == "__main__":
    main()
