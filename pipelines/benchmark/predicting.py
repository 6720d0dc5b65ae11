"""Predictions for single dicts or frames, and for 100,000 raw rows at once, beside LightGBM and XGBoost."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

import bitstore
from pipelines.benchmark.contest import Contest, Job

SINGLE_ROWS = 200


def table(n_rows: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Six numbers and eight categories, and a target that every side can learn."""
    random = np.random.default_rng(seed)
    numbers = random.normal(size=(n_rows, 14))
    frame = pd.DataFrame(numbers, columns=[f"column_{letter}" for letter in "abcdefghijklmn"])
    for name in frame.columns[6:]:
        frame[name] = pd.cut(frame[name], [-9, -1, -0.5, 0, 0.5, 1, 9], labels=list("uvwxyz"), ordered=False)
    score = numbers[:, 0] + np.abs(numbers[:, 4]) + np.sign(numbers[:, 7]) + 0.3 * random.normal(size=n_rows)
    return frame, (score > 0.8).astype(np.int64)


def train(model: str, solver: dict[str, str], n_rows: int, folder: Path) -> None:
    from lightgbm import LGBMClassifier
    from xgboost import XGBClassifier

    X, y = table(n_rows, 0)
    bitstore.save(
        bitstore.make_model(model, "classification").set_params(**solver).fit(X, y), folder / "ours"
    )
    joblib.dump(LGBMClassifier(n_estimators=600, num_leaves=63, verbose=-1).fit(X, y), folder / "LightGBM")
    joblib.dump(XGBClassifier(enable_categorical=True).fit(X, y), folder / "XGBoost")


def predict(side: str, n_rows: int, folder: Path, as_dicts: bool = False) -> Job:
    model: Any = bitstore.load(folder / side) if side == "ours" else joblib.load(folder / side)
    frame = table(n_rows, 1)[0]
    parts = [frame.iloc[[row]] for row in range(n_rows)] if n_rows == SINGLE_ROWS else [frame]
    parts = frame.to_dict("records") if as_dicts else parts
    return lambda: np.concatenate([model.predict(part) for part in parts])


def mostly_equal(ours: np.ndarray, theirs: np.ndarray) -> None:
    """The models differ, so they may differ on rows near the border."""
    assert np.mean(ours == theirs) > 0.85


def contests(quick: bool) -> Iterator[Contest]:
    models: list[tuple[str, str, dict[str, str], int]] = [
        ("`boost`", "boost", {}, 1000 if quick else 20_000),
        ("default", "kernel", {}, 3000),
        ("default", "kernel", {}, 20_000),
        ("default with its kernel", "kernel", {"solver": "blend"}, 20_000),
    ]
    for title, model, solver, n_trained in models[:1] if quick else models:
        for n_rows in (500,) if quick else (SINGLE_ROWS, 100_000):
            is_single = n_rows == SINGLE_ROWS
            ours = {"bitstore": partial(predict, "ours", n_rows, as_dicts=is_single)}
            ours |= {"bitstore, from a frame": partial(predict, "ours", n_rows)} if is_single else {}
            yield Contest(
                f"{title}, trained on {n_trained:,}: {n_rows:,}{' single' * is_single} rows",
                partial(train, model, solver, n_trained),
                {
                    **ours,
                    "LightGBM, 600 trees of 63 leaves": partial(predict, "LightGBM", n_rows),
                    "XGBoost's defaults": partial(predict, "XGBoost", n_rows),
                },
                mostly_equal,
                threads=2,
                rounds=3,
            )
