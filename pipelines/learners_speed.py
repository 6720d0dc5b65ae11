"""The learners beside liblinear, FAISS and scikit-learn, on the same bits and threads.

    python -m pipelines.learners_speed [svm search tall knn kmeans restarts]

Each side runs in a process of its own, so its peak memory is its own. A peer's time leaves out the
conversion of the bits to its format. Short jobs give the median of three runs, long ones run once.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import bitstore
from bitstore import BitMatrix
from pipelines.learners_memory import magic
from pipelines.measure import median_seconds, print_table, remembered, run_python

GRID = np.logspace(-1, 3, 9)  # times 1 / nodes
QUERIES = 1000
Result = tuple[float, float]
"""Seconds, and a number that shows how good the answer is."""


def once(job: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = job()
    return time.perf_counter() - start, result


def objective(C: float, weights: np.ndarray, margins: np.ndarray) -> float:
    return weights @ weights / 2 + C * (np.maximum(1 - margins, 0) ** 2).sum()


def our_svm(X: BitMatrix, y: np.ndarray) -> Result:
    model = bitstore.LinearSVC(C := 10 / X.n_nodes)
    seconds = median_seconds(lambda: model.fit(X, y), 3)
    return seconds, objective(C, np.append(model.coef_, model.intercept_), y * model.decision_function(X))


def liblinear_problem(X: BitMatrix, y: np.ndarray) -> tuple[Any, Any]:
    import scipy.sparse
    from liblinear.liblinear import problem

    blocks = [scipy.sparse.csr_matrix(X[start : start + 100].bits()) for start in range(0, len(X), 100)]
    matrix = scipy.sparse.vstack(blocks, "csr", np.float64)
    del blocks
    return problem(y.astype(np.float64), matrix, bias=1), matrix


def liblinear_svm(solver: int, X: BitMatrix, y: np.ndarray) -> Result:
    from liblinear.liblinearutil import parameter, train

    (data, matrix), C = liblinear_problem(X, y), 10 / X.n_nodes
    seconds, model = once(lambda: train(data, parameter(f"-q -s {solver} -B 1 -c {C}")))
    weights, intercept = model.get_decfun()
    margins = y * model.get_labels()[0] * (matrix @ weights + intercept)
    return seconds, objective(C, np.append(weights, intercept), margins)


def our_search(X: BitMatrix, y: np.ndarray) -> Result:
    model = bitstore.LinearSVC(GRID / X.n_nodes)
    return median_seconds(lambda: model.fit(X, y), 3), model.C_ * X.n_nodes


def liblinear_search(X: BitMatrix, y: np.ndarray) -> Result:
    """One fold of the six smallest values, scaled up to 45 fits. Larger C are slower."""
    from liblinear.liblinearutil import parameter, train

    rows, values = slice(len(X) * 4 // 5), GRID[:6] / X.n_nodes
    data, _ = liblinear_problem(X[rows], y[rows])
    seconds, _ = once(lambda: [train(data, parameter(f"-q -s 1 -B 1 -c {C}")) for C in values])
    return seconds * 5 * len(GRID) / len(values), np.nan


def our_knn(X: BitMatrix, _: np.ndarray) -> Result:
    search = partial(bitstore.NearestNeighbors(10).fit(X[:-QUERIES]).kneighbors, X[-QUERIES:])
    return median_seconds(search, 3), search()[0].sum()


def faiss_knn(X: BitMatrix, _: np.ndarray) -> Result:
    import faiss

    codes, index = X.words().view(np.uint8), faiss.IndexBinaryFlat(X.n_nodes)
    index.add(codes[:-QUERIES])
    search = partial(index.search, codes[-QUERIES:], 10)
    return median_seconds(search, 3), search()[0].sum()


def our_kmeans(n_init: int, X: BitMatrix, _: np.ndarray) -> Result:
    model = bitstore.KMeans(10, n_init=n_init)
    return median_seconds(lambda: model.fit(X), 3 if n_init <= 10 else 1), model.inertia_


def sklearn_kmeans(X: BitMatrix, _: np.ndarray) -> Result:
    from sklearn.cluster import KMeans

    bits = X.bits().astype(np.float32)
    seconds, model = once(lambda: KMeans(10, n_init=10, random_state=0).fit(bits))
    clusters = (bits[model.labels_ == label].astype(np.float64) for label in range(10))
    return seconds, sum(len(rows) * rows.var(axis=0).sum() for rows in clusters)


SVMS = {"LinearSVC": our_svm} | {
    f"liblinear -s {solver}": partial(liblinear_svm, solver) for solver in (1, 2)
}
# For each job: its rows and nodes, what its number is, and its sides, ours first.
JOBS: dict[str, tuple[int, int, str, dict[str, Any]]] = {
    "svm": (2000, 100_000, "objective", SVMS),
    "search": (2000, 100_000, "C × nodes", {"LinearSVC": our_search, "liblinear -s 1": liblinear_search}),
    "tall": (50_000, 4096, "objective", SVMS),
    "knn": (100_000 + QUERIES, 8192, "sum of distances", {"NearestNeighbors": our_knn, "FAISS": faiss_knn}),
    "kmeans": (20_000, 8192, "inertia", {"KMeans": partial(our_kmeans, 10), "scikit-learn": sklearn_kmeans}),
    "restarts": (20_000, 8192, "inertia", {"KMeans, 1,000 restarts": partial(our_kmeans, 1000)}),
}


def run_side(job: str, side: str, path: str) -> None:
    (_, n_nodes, _, sides), data = JOBS[job], np.load(path)
    result = sides[side](BitMatrix.from_words(data["words"], n_nodes), data["y"])
    print(json.dumps([float(value) for value in result]))


def measured(job: str, side: str) -> list[float]:
    frame = magic(JOBS[job][0])
    labels = frame.pop("target").to_numpy()
    words = bitstore.RandomLayer(JOBS[job][1]).fit_transform(frame).words()
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, words=words, y=np.where(labels == labels[0], 1, -1))
        code = "import sys, pipelines.learners_speed as speed; speed.run_side(*sys.argv[1:])"
        run = run_python("-c", code, job, side, file.name)
    return [*json.loads(run.stdout), run.peak_bytes]


def table_rows(jobs: list[str]) -> Iterator[list[str]]:
    for job in jobs:
        *_, meaning, sides = JOBS[job]
        results = [remembered(f"learners_speed/{job} {side}", partial(measured, job, side)) for side in sides]
        for side, (seconds, value, peak) in zip(sides, results, strict=True):
            answer = "" if np.isnan(value) else f"{meaning} {value:.9g}"
            yield [
                job,
                side,
                f"{seconds:.2f}",
                f"{seconds / results[0][0]:.1f}",
                f"{peak / 1e6:,.0f}",
                answer,
            ]


if __name__ == "__main__":
    print_table(
        ["job", "by", "seconds", "× ours", "peak MB", "answer"], table_rows(sys.argv[1:] or list(JOBS))
    )
