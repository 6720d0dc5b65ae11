"""What one store for many experiments costs: an added column, appends that drift, selections and the budget.

The case `budget` takes about 6 GB in the temporary folder.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

import bitstore
from pipelines.measure import print_table, run_bitstore
from pipelines.samples import write_in_parts

Row = tuple[Any, ...]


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


def seconds(job: Callable[[], Any]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def add(folder: Path, n_rows: int = 1_000_000) -> Iterator[Row]:
    """One column for a store of 50, as whole commands and as calls in a running program."""
    source, store = write_in_parts(folder / "table.csv", customers, n_rows, 50_000), folder / "store"
    ids = np.arange(1, n_rows + 1)
    tables = {
        "by row order": new_column(ids).drop(columns="id"),
        "by id": new_column(ids),
        "by id, shuffled": new_column(np.random.default_rng(0).permutation(ids)),
    }
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    bitstore.build(customers(500, 1), folder / "warm", "target", id="id")
    bitstore.add(folder / "warm", new_column(ids[:500]))
    ways = {
        "command": (
            partial(run_bitstore, "build", source, "--target", "target", "--id", "id", "-o", store),
            partial(run_bitstore, "add", folder / "copy"),
        ),
        "Python": (
            partial(bitstore.build, source, store, "target", id="id"),
            partial(bitstore.add, folder / "copy"),
        ),
    }
    yield "way", "job", "seconds", "share of the build"
    for way, (build, add_file) in ways.items():
        shutil.rmtree(store, ignore_errors=True)
        yield way, "build", f"{(whole := seconds(build)):.2f}", ""
        for name in tables:
            shutil.rmtree(folder / "copy", ignore_errors=True)
            bitstore.copy(store, folder / "copy")
            taken = seconds(partial(add_file, folder / f"{name}.csv"))
            yield way, f"add {name}", f"{taken:.2f}", f"{taken / whole:.2f}"


def month(number: int, n_rows: int, seed: int) -> pd.DataFrame:
    """Prices rise, products come and go, a discount starts in April, and the date moves on."""
    random = np.random.default_rng([seed, number])
    price = (20 + 6 * number + random.normal(0, 8, n_rows)).round(2)
    product = random.integers(3 * number, 3 * number + 12, n_rows)
    discount = random.choice([0, 5, 10, 20], n_rows) * (number >= 3)
    day = pd.Timestamp(2024, number + 1, 1) + pd.to_timedelta(random.integers(0, 28, n_rows), "D")
    age, noise = random.integers(18, 80, n_rows), random.normal(size=n_rows).round(3)
    appeal = np.random.default_rng(0).normal(size=50)[product]
    score = (
        np.sin(price / 7)
        + appeal
        + discount / 10 * (age < 45)
        - 0.7 * (day.day_of_week >= 5)
        + (age - 50) / 30
    )
    columns = {"price": price, "product": [f"p{code}" for code in product], "discount": discount, "day": day}
    bought = np.where(score + random.logistic(0, 0.5, n_rows) > 0, "yes", "no")
    return pd.DataFrame({**columns, "age": age, "noise": noise, "bought": bought})


def drift(folder: Path, n_rows: int = 36_000) -> Iterator[Row]:
    """The log loss of `boost` on new rows of all months, as the mean of three draws of the data."""
    results: dict[str, list[tuple[float, int]]] = {}
    for seed in range(3):
        months = [month(number, n_rows // 12, seed) for number in range(12)]
        test = pd.concat([month(number, 2000, seed + 100) for number in range(12)], ignore_index=True)
        stores = {
            "one build": bitstore.build(pd.concat(months), folder / f"whole{seed}", "bought", seed=seed)
        }
        for name, grow in (("eleven appends", True), ("the same with --no-grow", False)):
            stores[name] = bitstore.build(months[0], folder / f"{grow}{seed}", "bought", seed=seed)
            for table in months[1:]:
                stores[name] = bitstore.append(stores[name], table, grow=grow)
        for name, store in stores.items():
            model = bitstore.BoostClassifier().fit(store.bits, store.target)
            results.setdefault(name, []).append(
                (log_loss(test.bought, model.predict_proba(test)), store.n_nodes)
            )
    means = {name: np.mean(runs, axis=0) for name, runs in results.items()}
    yield "store", "nodes", "log loss", "against one build"
    for name, (loss, nodes) in means.items():
        yield name, f"{nodes:,.0f}", f"{loss:.4f}", f"{loss / means['one build'][0]:.3f}"


def select(folder: Path, n_rows: int = 200_000) -> Iterator[Row]:
    """Opening, selecting and fitting 200 trees, as the median of seven runs taken in turns."""
    bitstore.build(customers(n_rows, 1), folder / "store", "target", id="id")

    def train(**choice: Any) -> None:
        view = bitstore.open(folder / "store").select(**choice)
        bitstore.BoostClassifier(max_iter=200, early_stopping=False).fit(view.bits, view.target)

    choices: dict[str, dict[str, Any]] = {
        "the whole store": {},
        "--without x5": {"without": "x5"},
        "--where, 99 % of the rows": {"where": "x5 > -2.33"},
        "--where, a third of the rows": {"where": "c0 == 'level 0'"},
    }
    runs = [[seconds(partial(train, **choice)) for choice in choices.values()] for _ in range(8)][1:]
    medians = [statistics.median(times) for times in zip(*runs, strict=True)]
    yield "trained on", "seconds", "against the whole store"
    for name, taken in zip(choices, medians, strict=True):
        yield name, f"{taken:.2f}", f"{taken / medians[0]:.2f}"


def budget(folder: Path, n_rows: int = 2_500_000) -> Iterator[Row]:
    """Whole commands under --memory 640MB, on a store whose bits take four times that."""
    narrow = partial(customers, n_numbers=8, n_categories=2)
    source, store = write_in_parts(folder / "table.parquet", narrow, n_rows, 50_000), folder / "store"
    more = narrow(n_rows // 100, n_rows + 1).eval("x0 = x0 + 6").assign(extra=0.5)
    more.to_parquet(folder / "more.parquet")
    new_column(np.random.default_rng(0).permutation(n_rows) + 1).to_parquet(folder / "extra.parquet")
    train = [
        "train",
        store,
        "-o",
        folder / "model",
        "--overwrite",
        "--model",
        "boost",
        "--param",
        "max_iter=20",
    ]

    def run(name: str, *command: Any) -> Row:
        result = run_bitstore(*command, "--memory", "640MB")
        return name, f"{result.seconds:.1f}", f"{result.peak_bytes / 1e6:.0f}"

    yield "command", "seconds", "peak MB"
    yield run("build", "build", source, "--target", "target", "--id", "id", "--nodes", 8192, "-o", store)
    yield run("add, with shuffled ids", "add", store, folder / "extra.parquet")
    yield run("append, which adds nodes", "append", store, folder / "more.parquet")
    yield run("widen by 512 nodes", "widen", store, "--nodes", bitstore.open(store).n_nodes + 512)
    for chunk in list(store.glob("bits/c/*/0"))[::100]:
        chunk.unlink()
    yield run("verify --repair", "verify", store, "--repair")
    yield run("train --without --where", *train, "--without", "x3", "--where", "c0 != 'level 0' and x4 > -2")
    yield run("train --target --groups", *train, "--target", "x2", "--groups", "c1")
    yield run("copy --bits-only", "copy", store, folder / "copy", "--bits-only")


CASES = {case.__name__: case for case in (add, drift, select, budget)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=list(CASES))
    parser.add_argument("--rows", type=int, help="in place of the case's own number")
    options = parser.parse_args()
    for case in options.cases:
        with tempfile.TemporaryDirectory() as name:
            rows = CASES[case](Path(name), *filter(None, [options.rows]))
            print_table(next(rows), rows)


if __name__ == "__main__":
    main()
