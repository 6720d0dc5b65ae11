"""Every named model on the cohort, with its defaults: mean error and processor time.

    python -m pipelines.accuracy.models [FOLDER] [--models knn lmnn] [--rows 500] [--nodes 512] [--folds 3]

The layer is fitted inside each fold. Each model runs on one thread; encoding is not in its time.
"""

import argparse
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import dask
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import bitstore
from bitstore import make_model
from bitstore.learners.registry import MODELS
from pipelines.measure import SHARED_DATA, print_table, remembered
from pipelines.paper.datasets import DataSet, folder_sets, folds

Fold = tuple[bitstore.BitMatrix, np.ndarray, np.ndarray]


def encoded_folds(data: DataSet, n_nodes: int, n_folds: int) -> list[Fold]:
    return [
        (
            bitstore.RandomLayer(n_nodes, "pairs").fit(data.frame.iloc[train]).transform(data.frame),
            train,
            test,
        )
        for train, test in folds(data.y, n_folds)
    ]


def measure(model: str, encoded: Callable[[], list[Fold]], y: np.ndarray) -> dict[str, float]:
    warm_up(model)
    parts, wrong = encoded(), 0
    start = time.process_time()
    for X, train, test in parts:
        wrong += (
            make_model(model, "classification").fit(X[train], y[train]).predict(X[test]) != y[test]
        ).sum()
    return {"error": 100 * wrong / len(y), "seconds": (time.process_time() - start) / len(parts)}


@cache
def warm_up(model: str) -> None:
    """Imports and kernels load once, and are no part of a model's time."""
    X = bitstore.BitMatrix.from_bits(np.random.default_rng(0).random((60, 64)) < 0.5)
    make_model(model, "classification").fit(X, np.arange(60) % 3).predict(X)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, default=SHARED_DATA / "cohort")
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS), metavar="NAME")
    for name, default in (("rows", 500), ("nodes", 512), ("folds", 3)):
        parser.add_argument(f"--{name}", type=int, default=default)
    given, results = parser.parse_args(), {}
    protocol = f"models/{given.rows}-{given.nodes}-{given.folds}"
    with dask.config.set(num_workers=1), threadpool_limits(1):
        for data in folder_sets(given.folder, given.rows):
            encoded = cache(partial(encoded_folds, data, given.nodes, given.folds))
            for model in given.models:
                job = partial(measure, model, encoded, data.y)
                results[model, data.name] = remembered(f"{protocol}/{model}/{data.name}", job)
    table, first = pd.DataFrame(results).T, given.models[0]

    def row(model: str) -> list[str]:
        own, lead = table.loc[model], table.loc[first, "error"] - table.loc[model, "error"]
        against = f"{(lead > 0).sum()} / {(lead < 0).sum()}" if model != first else ""
        return [f"`{model}`", f"{own['error'].mean():.2f}", f"{own['seconds'].mean():.3f}", against]

    print_table(
        ["model", "mean error, %", "seconds a fold", f"wins / losses against `{first}`"],
        map(row, given.models),
    )


if __name__ == "__main__":
    main()
