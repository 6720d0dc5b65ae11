"""What one store for many experiments costs: an added column beside a build, and training on a selection."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bitstore
from pipelines.benchmark.contest import Contest, Job, command
from pipelines.samples import write_in_parts

ORDERS = ("by id, shuffled", "by id", "by row order")
SELECTIONS: dict[str, dict[str, Any]] = {
    "the whole store": {},
    "--without x5": {"without": "x5"},
    "--where, 99 % of the rows": {"where": "x5 > -2.33"},
    "--where, a third of the rows": {"where": "c0 == 'level 0'"},
}


def customers(n_rows: int, first: int, n_numbers: int = 40, n_categories: int = 10) -> pd.DataFrame:
    """Numbers, categories, an id and two classes. The rows are numbered from `first`."""
    random = np.random.default_rng(first)
    frame = pd.DataFrame(random.normal(size=(n_rows, n_numbers)).round(3)).add_prefix("x")
    for number in range(n_categories):
        levels = np.array([f"level {level}" for level in range(3 + 10 * number)])
        frame[f"c{number}"] = random.choice(levels, n_rows)
    score = frame.x0 * frame.x1 + frame.x2 + (frame.c0 == "level 1") + random.logistic(size=n_rows)
    return frame.assign(id=np.arange(first, first + n_rows), target=np.where(score > 0, "yes", "no"))


def new_column(ids: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame({"id": ids, "extra": np.random.default_rng(0).normal(size=len(ids)).round(3)})


def prepare(n_rows: int, folder: Path) -> None:
    ids = np.arange(1, n_rows + 1)
    columns = (
        new_column(np.random.default_rng(0).permutation(ids)),
        new_column(ids),
        new_column(ids)[["extra"]],
    )
    for order, column in zip(ORDERS, columns, strict=True):
        column.to_csv(folder / f"{order}.csv", index=False)
    source = write_in_parts(folder / "table.csv", customers, n_rows, 50_000)
    bitstore.build(source, folder / "store", "target", id="id")
    restore(folder)


def restore(folder: Path) -> None:
    for name in ("copy", "out"):
        shutil.rmtree(folder / name, ignore_errors=True)
    shutil.copytree(folder / "store", folder / "copy")


def add(order: str, folder: Path) -> Job:
    return lambda: bitstore.add(folder / "copy", folder / f"{order}.csv").n_rows


def build(folder: Path) -> Job:
    return lambda: bitstore.build(folder / "table.csv", folder / "out", "target", id="id").n_rows


def train(selection: dict[str, Any], folder: Path) -> Job:
    def job() -> int:
        view = bitstore.open(folder / "store").select(**selection)
        return (
            bitstore.BoostClassifier(max_iter=200, early_stopping=False).fit(view.bits, view.target).n_iter_
        )

    return job


def contests(quick: bool) -> Iterator[Contest]:
    n_rows, n_trained, rounds = (500, 500, 1) if quick else (1_000_000, 200_000, 3)
    functions = {f"add {order}": partial(add, order) for order in ORDERS} | {"build": build}
    commands = {f"add {order}": command("-m", "bitstore", "add", "copy", f"{order}.csv") for order in ORDERS}
    commands["build"] = command(
        "-m", "bitstore", "build", "table.csv", "-o", "out", "--target", "target", "--id", "id"
    )
    for way, sides in (("function", functions), ("command", commands)):
        name = f"one more column for {n_rows:,} rows of 50, {way}"
        yield Contest(name, partial(prepare, n_rows), sides, tidy=restore, threads=2, rounds=rounds)
    sides = {name: partial(train, selection) for name, selection in SELECTIONS.items()}
    yield Contest(
        f"200 trees on {n_trained:,} rows", partial(prepare, n_trained), sides, threads=2, rounds=rounds
    )
