"""Every column's effect on many predictions, beside LightGBM's TreeSHAP."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd

import bitstore
from pipelines.benchmark.contest import Contest, Job


class Case(NamedTuple):
    model: str
    n_classes: int
    """0 for a number."""
    n_trained: int
    n_columns: int
    n_explained: int = 2000
    is_matched: bool = False
    """Whether LightGBM also gets as many trees and leaves as we have. By default it has 100 of 31."""


CASES = [
    Case("boost", 2, 20_000, 15, is_matched=True),
    Case("boost", 0, 20_000, 15, is_matched=True),
    Case("boost", 5, 5000, 15, 1000),
    Case("boost", 2, 3000, 300),
    Case("boost", 2, 3000, 1500),
    Case("kernel", 2, 3000, 15, 250),
]


def table(case: Case, n_rows: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """The target turns on twelve of the numbers, and most on the first."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(n_rows, case.n_columns))
    y = 2 * x[:, 0] + x[:, 1] * x[:, 2] + np.sin(2 * x[:, 3]) + x[:, 4:12].sum(axis=1) / 4
    y += random.normal(size=n_rows)
    if case.n_classes:
        y = np.digitize(y, np.quantile(y, np.arange(1, case.n_classes) / case.n_classes))
    return pd.DataFrame(x).add_prefix("x"), y


def train(case: Case, folder: Path) -> None:
    from lightgbm import LGBMClassifier, LGBMRegressor

    X, y = table(case, case.n_trained, 0)
    task = "classification" if case.n_classes else "regression"
    bitstore.save(model := bitstore.make_model(case.model, task).fit(X, y), folder / "ours")
    # Few bins shorten the training, and the trees are as large.
    peer = (LGBMClassifier if case.n_classes else LGBMRegressor)(max_bin=15, verbose=-1)
    joblib.dump(peer.fit(X, y), folder / "defaults")
    if case.is_matched:
        trees = model.trees_
        peer.set_params(n_estimators=len(trees), num_leaves=len(trees.leaves) // len(trees))
        joblib.dump(peer.fit(X, y), folder / "as many trees")


def ours(case: Case, folder: Path) -> Job:
    model, rows = bitstore.load(folder / "ours"), table(case, case.n_explained, 1)[0]
    return lambda: bitstore.reasons(model, rows).abs().mean().argmax()


def lightgbm(case: Case, name: str, folder: Path) -> Job:
    model: Any = joblib.load(folder / name)
    rows = table(case, case.n_explained, 1)[0]
    return lambda: np.abs(model.predict(rows, pred_contrib=True)[:, : case.n_columns]).mean(axis=0).argmax()


def contests(quick: bool) -> Iterator[Contest]:
    for case in [Case("boost", 0, 300, 15, 50)] if quick else CASES:
        title = "`boost`" if case.model == "boost" else "default"
        target = f"{case.n_classes} classes" if case.n_classes else "a number"
        peers = ["defaults", "as many trees"][: 1 + case.is_matched]
        yield Contest(
            f"{title}, {target}, {case.n_columns:,} columns: reasons for {case.n_explained:,} rows",
            partial(train, case),
            {"bitstore": partial(ours, case)}
            | {f"LightGBM, {name}": partial(lightgbm, case, name) for name in peers},
            threads=2,
            rounds=2,
        )
