"""The loss of a store that grew by a year of drifting months, beside one build of the whole year."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

import bitstore
from pipelines.measure import print_table

Row = tuple[Any, ...]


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


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        rows = drift(Path(name))
        print_table(next(rows), rows)
