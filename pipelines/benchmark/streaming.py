"""Learners on a store four times their budget, beside the same learners with the words in memory."""

import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.benchmark.contest import Contest, Job

BUDGET = 10**9
NODES = 8192
Learner = Callable[[Any, np.ndarray, int | None], Job]
"""From the bits, the target and the budget. Passes are capped on both sides, to keep the run short."""


def build(path: Path, n_rows: int, coarse: bool, _: Path) -> None:
    """Columns of few values give bits that compress, and so take the longest to decode."""
    import bitstore

    if not path.exists():
        random = np.random.default_rng(0)
        table = random.normal(size=(n_rows, 10))
        y = table[:, 0] + np.abs(table[:, 1]) + 0.3 * random.normal(size=n_rows) > 0.8
        bitstore.build(
            (table / 2).round() if coarse else table, path, y.astype(np.int8), nodes=NODES, kind="pairs"
        )


def svm(X: Any, y: np.ndarray, memory: int | None) -> Job:
    from bitstore import LinearSVC

    return lambda: LinearSVC(C=0.001, max_iter=6, memory=memory).fit(X, y).coef_


def kmeans(X: Any, _: np.ndarray, memory: int | None) -> Job:
    from bitstore import KMeans

    return lambda: KMeans(8, n_init=1, max_iter=3, memory=memory).fit(X).cluster_centers_


def neighbours(X: Any, _: np.ndarray, memory: int | None) -> Job:
    from bitstore import NearestNeighbors

    return lambda: NearestNeighbors(5, memory=memory).fit(X).kneighbors(X[:256])


def scoring(X: Any, y: np.ndarray, memory: int | None) -> Job:
    """The least work that a learner does for each byte."""
    from bitstore import LinearSVC

    model = LinearSVC(C=0.001, memory=memory).fit(X[:500], y[:500])
    return lambda: model.predict(X)


def side(learner: Learner, path: Path, in_memory: bool, _: Path) -> Job:
    import bitstore

    warnings.filterwarnings("ignore", ".*converge")
    store = bitstore.open(path)
    X = bitstore.BitMatrix.from_words(store.bits.words(), NODES) if in_memory else store.bits
    return learner(X, store.target, None if in_memory else BUDGET)


def contests(quick: bool) -> Iterator[Contest]:
    n_rows = 5000 if quick else 4 * BUDGET // (NODES // 8)
    jobs: list[tuple[str, Learner, bool]] = [
        ("LinearSVC.predict", scoring, False),
        ("LinearSVC.fit", svm, False),
        ("256 queries for neighbours", neighbours, False),
        ("KMeans.fit", kmeans, False),
        ("KMeans.fit, bits that compress", kmeans, True),
    ]
    with tempfile.TemporaryDirectory() as folder:
        for name, learner, coarse in jobs[:1] if quick else jobs:
            path = Path(folder, "coarse" if coarse else "fine")
            yield Contest(
                f"{name}, {n_rows * NODES / 8e9:.2g} GB under {BUDGET / 1e9:.2g} GB",
                partial(build, path, n_rows, coarse),
                {
                    "from the store": partial(side, learner, path, False),
                    "words in memory": partial(side, learner, path, True),
                },
                threads=2,
                rounds=1 if quick else 3,
            )
