"""`train` with the linear models, their search for C included, beside `boost` on the same store."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bitstore
from pipelines.benchmark.commands import orders
from pipelines.benchmark.contest import Contest, Job, Later
from pipelines.measure import SHARED_DATA

REAL = ["business/give_me_some_credit", "large/sleep"]


def generated(n_rows: int, n_classes: int) -> pd.DataFrame:
    table = orders(n_rows + n_rows // 10, 0).drop(columns="order").rename(columns={"returned": "target"})
    if n_classes == 2:
        return table
    noise = np.random.default_rng(1).gumbel(size=(len(table), n_classes))
    columns = table.iloc[:, :12].to_numpy()
    utilities = columns[:, :n_classes] + columns[:, -n_classes:] * columns[:, [5]] + noise
    return table.assign(target=utilities.argmax(axis=1))


def prepare(source: Path | tuple[int, int], folder: Path) -> None:
    table = pd.read_parquet(source) if isinstance(source, Path) else generated(*source)
    is_held_out = np.arange(len(table)) % 11 == 10
    table[is_held_out].to_parquet(folder / "held-out.parquet")
    bitstore.build(table[~is_held_out], folder / "store", "target", task="classification")


def side(model: str, folder: Path) -> Job:
    def job() -> Later:
        trained = bitstore.train(folder / "store", model=model)
        return Later(lambda: bitstore.score(trained, folder / "held-out.parquet")["error"])

    return job


def about_as_good(our_error: float, their_error: float) -> None:
    np.testing.assert_array_less(our_error, their_error + 0.08)


def contests(quick: bool) -> Iterator[Contest]:
    n_rows = 1000 if quick else 150_000
    sources: dict[str, Path | tuple[int, int]] = {
        f"{n_rows:,} rows, {n_classes} classes": (n_rows, n_classes) for n_classes in (2, 5)[quick:]
    }
    paths = [] if quick else [SHARED_DATA / f"{name}.parquet" for name in REAL]
    sources |= {path.stem: path for path in paths if path.exists()}
    sides = {model: partial(side, model) for model in ("logistic", "boost", "svm", "ridge")}
    for name, source in sources.items():
        yield Contest(
            f"`logistic`, {name}",
            partial(prepare, source),
            sides,
            about_as_good,
            threads=2,
            rounds=1 if quick else 2,
            shares_processes=True,
        )
