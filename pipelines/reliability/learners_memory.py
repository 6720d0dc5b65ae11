"""Every learner, fitted and applied under a memory budget, on a wide store and a tall one.

    python -m pipelines.reliability.learners_memory FOLDER [STORE...] [--learners svm knn] [--budgets 1GB 8GB]

The stores are built in FOLDER once, from the MAGIC data set; the tall ones repeat its rows with noise.
With several budgets, the predictions under each are compared with those under the first.
"""

import argparse
import hashlib
import json
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bitstore
from pipelines.measure import print_table, remembered, run_python
from pipelines.samples import magic_store

STORES = {
    "wide": (19_020, 1_000_000),
    "tall": (4_200_000, 8192),
    "tenth": (420_000, 8192),
    "slim": (19_020, 100_000),
    "square": (80_000, 65_536),
}
LEARNERS = {
    "svm": ("LinearSVC", {}),
    "logistic": ("LogisticRegression", {}),
    "ridge": ("RidgeClassifier", {}),
    "knn": ("KNeighborsClassifier", {}),
    "kmeans": ("KMeans", {"n_clusters": 10}),
    "propagation": ("LabelPropagation", {}),
}
QUERIES = 1000  # for the learners that search the whole store for each prediction


def fit_and_predict(path: str, learner: str, budget: str) -> None:
    """Runs in a process of its own, and prints its results as JSON."""
    store, (name, settings) = bitstore.open(path), LEARNERS[learner]
    X, y = store.bits, store.target
    assert y is not None
    given = np.where(np.arange(len(y)) % 10 == 0, y, None) if learner == "propagation" else y
    model, start = getattr(bitstore, name)(memory=budget, **settings), time.process_time()
    model.fit(X, given)
    fitted = time.process_time()
    rows = slice(None, None, len(X) // QUERIES if learner in ("knn", "propagation") else 1)
    predictions = model.predict(X[rows])
    result = {
        "fit": fitted - start,
        "predict": time.process_time() - fitted,
        "passes": getattr(model, "n_iter_", None),
        "error": None if learner == "kmeans" else np.mean(predictions != y[rows]),
        "digest": hashlib.sha256(pd.factorize(predictions, sort=True)[0]).hexdigest(),
    }
    print(json.dumps(result))


def measured(path: Path, learner: str, budget: str) -> dict[str, Any]:
    code = "import sys, pipelines.reliability.learners_memory as run; run.fit_and_predict(*sys.argv[1:])"
    run = run_python("-c", code, path, learner, budget)
    return json.loads(run.stdout) | {"peak": run.peak_bytes}


def table_rows(
    folder: Path, stores: list[str], learners: list[str], budgets: list[str]
) -> Iterator[list[Any]]:
    for store in stores:
        path = magic_store(folder, *STORES[store])
        for learner in learners:
            if learner == "propagation" and STORES[store][0] > 20_000:
                continue  # its graph compares every pair of rows
            digests = []
            for budget in budgets:
                job = partial(measured, path, learner, budget)
                result = remembered(f"learners_memory/{store}-{learner}-{budget}", job)
                digests.append(result["digest"])
                yield [
                    *(store, learner, budget, f"{result['peak'] / 1e6:.0f}"),
                    *(f"{result['fit']:.0f}", f"{result['predict']:.1f}", result["passes"] or ""),
                    "" if result["error"] is None else f"{result['error']:.2%}",
                    "" if len(digests) == 1 else "same" if digests[0] == digests[-1] else "DIFFERENT",
                ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("stores", nargs="*", default=list(STORES))
    parser.add_argument("--learners", nargs="*", choices=LEARNERS, default=list(LEARNERS))
    parser.add_argument("--budgets", nargs="+", default=["1GB"])
    costs = ["peak MB", "fit CPU s", "predict CPU s", "passes"]
    header = ["store", "learner", "budget", *costs, "training error", "predictions"]
    print_table(header, table_rows(**vars(parser.parse_args())))


if __name__ == "__main__":
    main()
