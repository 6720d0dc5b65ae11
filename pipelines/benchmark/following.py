"""What history costs a store in daily use: a day's rows appended to a year's, and one row served."""

import shutil
from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd

import bitstore
from pipelines.benchmark.contest import Contest, Job

SIDES = {"with history": {"time": "time", "entity": "customer"}, "with none": {}}
CALLS = 200


def orders(n_rows: int, n_customers: int, first_day: int, n_days: int) -> pd.DataFrame:
    """In the order of time. A customer's amounts are alike."""
    random = np.random.default_rng(first_day)
    seconds = np.sort(random.integers(86_400 * first_day, 86_400 * (first_day + n_days), n_rows))
    customers, items = random.integers(n_customers, size=n_rows), random.poisson(2, n_rows) + 1
    return pd.DataFrame(
        {
            "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, unit="s"),
            "customer": customers,
            "channel": random.choice(["web", "shop", "phone"], n_rows),
            "items": items,
            "amount": (items * (5 + customers * 7919 % 23) * random.gamma(9, 1 / 9, n_rows)).round(2),
        }
    )


def build_year(n_rows: int, nodes: int | None, folder: Path) -> None:
    orders(n_rows, n_rows // 20, 0, 365).to_parquet(folder / "year.parquet")
    orders(n_rows // 365, n_rows // 20, 365, 1).to_parquet(folder / "day.parquet")
    for side, options in SIDES.items():
        bitstore.build(folder / "year.parquet", folder / side, "amount", nodes=nodes, **options)


def prepare_appends(n_rows: int, folder: Path) -> None:
    build_year(n_rows, None, folder)
    restore(folder)


def restore(folder: Path) -> None:
    """A store's files are replaced and never changed, so a copy may share them."""
    for side in SIDES:
        shutil.rmtree(copy := folder / f"{side}, copied", ignore_errors=True)
        shutil.copytree(folder / side, copy, copy_function=lambda old, new: Path(new).hardlink_to(old))


def append(side: str, folder: Path) -> Job:
    return lambda: bitstore.append(folder / f"{side}, copied", folder / "day.parquet").n_rows


def prepare_models(n_rows: int, folder: Path) -> None:
    build_year(n_rows, 1024, folder)
    for side in SIDES:
        latest = bitstore.open(folder / side).take(slice(-20_000, None))
        bitstore.train(latest, folder / f"{side}.model", model="boost")


def serve(side: str, as_dict: bool, folder: Path) -> Job:
    """Each call is for another customer."""
    model, store = (
        bitstore.load(folder / f"{side}.model"),
        bitstore.open(folder / side) if SIDES[side] else None,
    )
    day = pd.read_parquet(folder / "day.parquet").drop(columns="amount")[: 6 * CALLS]
    rows = cycle(day.to_dict("records") if as_dict else [day.iloc[[row]] for row in range(len(day))])
    return lambda: sum(len(bitstore.predict(model, row, store=store)) for row in islice(rows, CALLS))


def contests(quick: bool) -> Iterator[Contest]:
    n_year, n_served, rounds = (1000, 1000, 1) if quick else (1_000_000, 5_000_000, 5)
    yield Contest(
        f"one day appended to a year of {n_year:,} orders",
        partial(prepare_appends, n_year),
        {side: partial(append, side) for side in SIDES},
        tidy=restore,
        threads=2,
        rounds=rounds,
    )
    forms = {"a frame": False, "a dict": True}
    yield Contest(
        f"{CALLS} single rows served from an open store of {n_served:,} orders",
        partial(prepare_models, n_served),
        {
            f"{form}, {side}": partial(serve, side, as_dict)
            for form, as_dict in forms.items()
            for side in SIDES
        },
        rounds=rounds,
    )
