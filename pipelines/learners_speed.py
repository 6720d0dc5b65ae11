"""The learners beside liblinear, FAISS and scikit-learn, on the same bits and threads.

    python -m pipelines.learners_speed [svm search tall knn kmeans restarts]

Each side runs in a process of its own, so its peak memory is its own. A peer's time leaves out the
conversion of the bits to its format. Ours is the median of three runs, a peer's comes from one.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import bitstore
from pipelines.learners_memory import magic
from pipelines.measure import median_seconds, print_table, remembered, run_python

GRID = np.logspace(-1, 3, 9)  # times 1 / nodes
Result = tuple[float, float]
"""Seconds, and a number that shows how good the answer is."""


def encoded(n_rows: int, n_nodes: int) -> tuple[bitstore.BitMatrix, np.ndarray]:
    frame = magic(n_rows)
    labels = frame.pop("target").to_numpy()
    return bitstore.RandomLayer(n_nodes).fit_transform(frame), np.where(labels == labels[0], 1, -1)


def once(job: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = job()
    return time.perf_counter() - start, result


def objective(C: float, weights: np.ndarray, margins: np.ndarray) -> float:
    return weights @ weights / 2 + C * (np.maximum(1 - margins, 0) ** 2).sum()


def our_svm(n_rows: int, n_nodes: int) -> Result:
    (X, y), C = encoded(n_rows, n_nodes), 10 / n_nodes
    model = bitstore.LinearSVC(C)
    seconds = median_seconds(lambda: model.fit(X, y), 3)
    return seconds, objective(C, np.append(model.coef_, model.intercept_), y * model.decision_function(X))


def liblinear_problem(X: bitstore.BitMatrix, y: np.ndarray) -> tuple[Any, Any]:
    import scipy.sparse
    from liblinear.liblinear import problem

    blocks = [scipy.sparse.csr_matrix(X[start : start + 100].bits()) for start in range(0, len(X), 100)]
    matrix = scipy.sparse.vstack(blocks, "csr", np.float64)
    return problem(y.astype(np.float64), matrix, bias=1), matrix


def liblinear_svm(n_rows: int, n_nodes: int, solver: int) -> Result:
    from liblinear.liblinearutil import parameter, train

    (X, y), C = encoded(n_rows, n_nodes), 10 / n_nodes
    data, matrix = liblinear_problem(X, y)
    seconds, model = once(lambda: train(data, parameter(f"-q -s {solver} -B 1 -c {C}")))
    weights, intercept = model.get_decfun()
    margins = y * model.get_labels()[0] * (matrix @ weights + intercept)
    return seconds, objective(C, np.append(weights, intercept), margins)


def our_search() -> Result:
    X, y = encoded(2000, 100_000)
    model = bitstore.LinearSVC(GRID / X.n_nodes)
    return median_seconds(lambda: model.fit(X, y), 3), model.C_ * X.n_nodes


def liblinear_search(n_values: int) -> Result:
    """One fold of the smallest values, counted for five folds and nine values. Larger C are slower."""
    from liblinear.liblinearutil import parameter, train

    X, y = encoded(2000, 100_000)
    data, _ = liblinear_problem(X[:1600], y[:1600])
    values = GRID[:n_values] / X.n_nodes
    seconds, _ = once(lambda: [train(data, parameter(f"-q -s 1 -B 1 -c {C}")) for C in values])
    return seconds * 5 * len(GRID) / n_values, np.nan


def our_knn() -> Result:
    X, _ = encoded(101_000, 8192)
    model, queries = bitstore.NearestNeighbors(10).fit(X[:100_000]), X[100_000:]
    return median_seconds(lambda: model.kneighbors(queries), 3), model.kneighbors(queries)[0].sum()


def faiss_knn() -> Result:
    import faiss

    codes = encoded(101_000, 8192)[0].words().view(np.uint8)
    index = faiss.IndexBinaryFlat(8192)
    index.add(codes[:100_000])
    seconds = median_seconds(lambda: index.search(codes[100_000:], 10), 3)
    return seconds, index.search(codes[100_000:], 10)[0].sum()


def our_kmeans(n_init: int) -> Result:
    X, model = encoded(20_000, 8192)[0], bitstore.KMeans(10, n_init=n_init)
    return median_seconds(lambda: model.fit(X), 3 if n_init <= 10 else 1), model.inertia_


def sklearn_kmeans() -> Result:
    from sklearn.cluster import KMeans

    X, model = encoded(20_000, 8192)[0], KMeans(10, n_init=10, random_state=0)
    bits = X.bits().astype(np.float32)
    seconds, _ = once(lambda: model.fit(bits))
    clusters = (bits[model.labels_ == label].astype(np.float64) for label in range(10))
    return seconds, sum(len(rows) * rows.var(axis=0).sum() for rows in clusters)


# For each job: what its number is, and its sides, ours first.
JOBS: dict[str, tuple[str, dict[str, Callable[[], Result]]]] = {
    "svm": (
        "objective",
        {
            "LinearSVC": lambda: our_svm(2000, 100_000),
            "liblinear -s 1": lambda: liblinear_svm(2000, 100_000, 1),
            "liblinear -s 2": lambda: liblinear_svm(2000, 100_000, 2),
        },
    ),
    "search": ("C × nodes", {"LinearSVC": our_search, "liblinear -s 1": lambda: liblinear_search(6)}),
    "tall": (
        "objective",
        {
            "LinearSVC": lambda: our_svm(50_000, 4096),
            "liblinear -s 1": lambda: liblinear_svm(50_000, 4096, 1),
            "liblinear -s 2": lambda: liblinear_svm(50_000, 4096, 2),
        },
    ),
    "knn": ("sum of distances", {"NearestNeighbors": our_knn, "FAISS": faiss_knn}),
    "kmeans": ("inertia", {"KMeans": lambda: our_kmeans(10), "scikit-learn": sklearn_kmeans}),
    "restarts": ("inertia", {"KMeans, 1,000 restarts": lambda: our_kmeans(1000)}),
}


def run_side(job: str, side: str) -> None:
    print(json.dumps([float(value) for value in JOBS[job][1][side]()]))


def measured(job: str, side: str) -> list[float]:
    def compute() -> list[float]:
        run = run_python(
            "-c", "import sys, pipelines.learners_speed as s; s.run_side(*sys.argv[1:])", job, side
        )
        return [*json.loads(run.stdout), run.peak_bytes]

    return remembered(f"learners_speed/{job} {side}", compute)


def table_rows(jobs: list[str]) -> Iterator[list[str]]:
    for job in jobs:
        meaning, sides = JOBS[job]
        ours = measured(job, next(iter(sides)))[0]
        for side in sides:
            seconds, value, peak = measured(job, side)
            answer = "" if np.isnan(value) else f"{meaning} {value:.9g}"
            yield [job, side, f"{seconds:.2f}", f"{seconds / ours:.1f}", f"{peak / 1e6:,.0f}", answer]


if __name__ == "__main__":
    print_table(
        ["job", "by", "seconds", "× ours", "peak MB", "answer"], table_rows(sys.argv[1:] or list(JOBS))
    )
