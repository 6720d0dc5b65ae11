"""What a user waits for: a command to start, and one raw row to become a prediction."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.benchmark.contest import Contest, Job

CALLS = 200


def command(arguments: list[str], _: Path) -> Job:
    return lambda: (
        subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True).stdout
    )


def refused(arguments: list[str], _: Path) -> Job:
    def job() -> None:
        assert subprocess.run([sys.executable, "-m", "bitstore", *arguments], capture_output=True).returncode

    return job


def table(n_rows: int, categories: bool, seed: int) -> tuple[Any, np.ndarray]:
    """14 columns, as many as Adult has, and a target that both sides can learn."""
    import pandas as pd

    random = np.random.default_rng(seed)
    numbers = random.normal(size=(n_rows, 14))
    frame = pd.DataFrame(numbers, columns=[f"column {letter}" for letter in "abcdefghijklmn"])
    if categories:
        for name in frame.columns[:3]:
            frame[name] = (100 * frame[name]).astype(np.int64)
        for name in frame.columns[6:]:
            frame[name] = pd.cut(
                frame[name], [-9, -1, -0.5, 0, 0.5, 1, 9], labels=list("uvwxyz"), ordered=False
            )
    score = numbers[:, 0] + np.abs(numbers[:, 4]) + np.sign(numbers[:, 7]) + 0.3 * random.normal(size=n_rows)
    return frame, (score > 0.8).astype(np.int64)


def train(n_rows: int, categories: bool, folder: Path) -> None:
    import xgboost

    import bitstore

    X, y = table(n_rows, categories, 0)
    bitstore.save(bitstore.KernelClassifier().fit(X, y), folder / "ours.model")
    xgboost.XGBClassifier(enable_categorical=True).fit(X, y).save_model(folder / "theirs.json")


def row_by_row(model: Any, categories: bool) -> Job:
    frame, _ = table(CALLS, categories, 1)
    rows = [frame.iloc[[row]] for row in range(CALLS)]
    together = model.predict(frame)

    def job() -> np.ndarray:
        predictions = np.concatenate([model.predict(row) for row in rows])
        assert np.array_equal(predictions, together)
        return predictions

    return job


def loaded(categories: bool, folder: Path) -> Job:
    import bitstore

    return row_by_row(bitstore.load(folder / "ours.model"), categories)


def pipeline(n_rows: int, categories: bool, _: Path) -> Job:
    from sklearn.pipeline import make_pipeline

    import bitstore

    model = make_pipeline(bitstore.RandomLayer(), bitstore.KernelClassifier())
    return row_by_row(model.fit(*table(n_rows, categories, 0)), categories)


def boosted(categories: bool, folder: Path) -> Job:
    import xgboost

    model = xgboost.XGBClassifier(enable_categorical=True)
    model.load_model(folder / "theirs.json")
    return row_by_row(model, categories)


def mostly_equal(ours: np.ndarray, theirs: np.ndarray) -> None:
    """The models differ, so they may differ on rows near the border."""
    assert np.mean(ours == theirs) > 0.85


def one_row(n_rows: int, categories: bool, as_pipeline: bool = False) -> Contest:
    ours = partial(pipeline, n_rows, categories) if as_pipeline else partial(loaded, categories)
    columns = "numbers and categories" if categories else "numbers"
    return Contest(
        f"{CALLS} single rows of {columns}, {'pipeline' if as_pipeline else 'model'} of {n_rows:,} rows",
        partial(train, n_rows, categories),
        {"bitstore": ours, "XGBoost": partial(boosted, categories)},
        mostly_equal,
    )


def contests(quick: bool) -> Iterator[Contest]:
    yield Contest(
        "bitstore --help",
        Path.exists,
        {"bitstore": partial(command, ["-m", "bitstore", "--help"])},
        limits={"import numpy": partial(command, ["-c", "import numpy"])},
        rounds=1 if quick else 9,
    )
    if quick:
        yield one_row(500, True)
        return
    yield Contest(
        "a mistyped path",
        Path.exists,
        {"bitstore": partial(refused, ["train", "absent.zarr", "-o", "absent.model"])},
        limits={"import numpy": partial(command, ["-c", "import numpy"])},
        rounds=9,
    )
    demo = {"bitstore": partial(command, ["-m", "bitstore", "demo"])}
    yield Contest("bitstore demo", Path.exists, demo, threads=2, rounds=3)
    yield one_row(3000, False)
    yield one_row(3000, True, as_pipeline=True)
    yield one_row(20_000, False)
    yield one_row(20_000, True)
