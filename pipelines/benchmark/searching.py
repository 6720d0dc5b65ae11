"""Twelve combinations of a booster's parameters on five folds, beside a grid search on LightGBM."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bitstore
from pipelines.benchmark.commands import orders
from pipelines.benchmark.contest import Contest, Job, Later

RATES, LEAVES = [0.05, 0.1, 0.2], [8, 16, 32, 64]


def prepare(n_rows: int, folder: Path) -> None:
    orders(n_rows, 0).to_parquet(folder / "table.parquet")
    bitstore.build(folder / "table.parquet", folder / "store", "returned", id="order")


def ours(folder: Path) -> Job:
    tried = {"learning_rate": RATES, "max_leaf_nodes": LEAVES}
    return lambda: min(each["log_loss"] for each in bitstore.evaluate(folder / "store", "boost", try_=tried))


def grid_search(folder: Path) -> Job:
    """Each core has a process, the frame is ready in memory, and the best model is not fitted again."""
    from joblib.externals.loky import get_reusable_executor
    from lightgbm import LGBMClassifier
    from sklearn.model_selection import GridSearchCV

    X = pd.read_parquet(folder / "table.parquet").drop(columns="order")
    X = X.astype({"shop": "category", "channel": "category", "placed": "int64"})
    y, grid = X.pop("returned"), {"learning_rate": RATES, "num_leaves": LEAVES}
    model = LGBMClassifier(n_jobs=1, verbose=-1)
    search = GridSearchCV(model, grid, scoring="neg_log_loss", n_jobs=2, refit=False)

    def finish() -> float:
        get_reusable_executor().shutdown()  # Idle workers would keep this process for five minutes.
        return -search.best_score_

    def job() -> Later:
        search.fit(X, y)
        return Later(finish)

    return job


def as_good(our_loss: float, their_loss: float) -> None:
    np.testing.assert_array_less(our_loss, 1.02 * their_loss)


def contests(quick: bool) -> Iterator[Contest]:
    sides = {"bitstore": ours, "GridSearchCV": grid_search}
    for n_rows in (2000,) if quick else (2000, 20_000, 200_000):
        name = f"12 combinations on {n_rows:,} rows"
        yield Contest(name, partial(prepare, n_rows), sides, as_good, threads=2, rounds=1 if quick else 2)
