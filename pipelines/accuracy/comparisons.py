"""How often `evaluate` tells two equally good models apart, and how often it finds a real difference.

Each table has two columns that are equally telling. Its rows are independent, in groups, or drift in time.
"""

import argparse
import logging
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import bitstore
from pipelines.measure import print_table

SPLITS: dict[str, dict[str, str]] = {
    "shuffled": {},
    "grouped": {"groups": "unit"},
    "in time": {"times": "unit"},
}


@dataclass(eq=False, repr=False, kw_only=True)
class Blind(bitstore.BoostRegressor):
    """A booster that does not see one column."""

    column: str = "a"

    def fit_data(self, data: Any, plan: Any) -> "Blind":
        reads = data.X.layer.nodes_reading([self.column])[np.asarray(data.X.nodes)]
        return super().fit_data(replace(data, X=data.X[:, ~reads]), plan)


def table(split: str, n_rows: int, seed: int) -> pd.DataFrame:
    random, unit = np.random.default_rng(seed), np.arange(n_rows) // 10

    def drawn() -> np.ndarray:
        shared = random.normal(size=unit[-1] + 1)
        if split == "in time":
            shared = lfilter([0.6], [1, -0.8], shared)
        return 0.7 * random.normal(size=n_rows) + 0.7 * (
            random.normal(size=n_rows) if split == "shuffled" else shared[unit]
        )

    a, b, noise = drawn(), drawn(), drawn()
    return pd.DataFrame({"a": a, "b": b, "unit": unit, "y": a + b + noise})


def told_apart(split: str, n_rows: int, seed: int) -> list[bool]:
    """For two seeds of one model, for each of the two columns alone, and for one column against both."""
    settings: dict[str, Any] = {"max_iter": 32, "learning_rate": 0.125, "early_stopping": False}
    both = [bitstore.BoostRegressor(random_state=seed + other, **settings) for other in (0, 1000)]
    alone = [Blind(column=column, random_state=seed, **settings) for column in "ab"]
    with TemporaryDirectory() as folder:
        store = bitstore.build(table(split, n_rows, seed), folder, "y", carry="unit", nodes=256)
        pairs = (both, alone, [both[0], alone[0]])
        results = (bitstore.evaluate(store, pair, seed=seed, **SPLITS[split]) for pair in pairs)
        return [any(result["difference"]["low"] > 0 for result in pair) for pair in results]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=200)
    parser.add_argument("--rows", type=int, default=1000)
    options = parser.parse_args()
    logging.getLogger("bitstore").setLevel(logging.ERROR)

    def row(split: str) -> list[str]:
        shares = np.mean([told_apart(split, options.rows, seed) for seed in range(options.tables)], axis=0)
        return [split, *(f"{share:.1%}" for share in shares)]

    print_table(["rows", "two seeds", "two equal columns", "one column against both"], map(row, SPLITS))


if __name__ == "__main__":
    main()
