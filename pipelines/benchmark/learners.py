"""LinearSVC beside liblinear, and KMeans beside scikit-learn. A peer's conversion of bits is untimed."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import bitstore
from pipelines.benchmark.contest import Contest, Job, Later
from pipelines.benchmark.data import read_bits, write_bits

C_TIMES_NODES = 10
TOL = 1e-4  # liblinear stops farther than this share from the minimum
CLUSTERS = RESTARTS = 10


def _blocks(X: Any) -> Iterator[np.ndarray]:
    return (X[start : start + 100].bits() for start in range(0, len(X), 100))


def _objective(X: Any, signs: np.ndarray, weights: np.ndarray, intercept: float) -> float:
    """Of an SVM with a squared hinge, whose intercept is penalised like a weight."""
    margins = signs * (np.concatenate([block @ weights for block in _blocks(X)]) + intercept)
    losses = np.maximum(1 - margins, 0) ** 2
    return (weights @ weights + intercept**2) / 2 + C_TIMES_NODES / X.n_nodes * losses.sum()


def our_svm(folder: Path, **settings: float) -> Job:
    X, y = read_bits(folder)

    def job() -> Later:
        model = bitstore.LinearSVC(C_TIMES_NODES / X.n_nodes, **settings).fit(X, y)
        return Later(partial(_objective, X, 2 * y - 1, model.coef_[0], model.intercept_[0]))

    return job


def liblinear_svm(folder: Path) -> Job:
    """Its default, dual solver. The primal one, `-s 2`, takes two to four times as long on these data."""
    import scipy.sparse
    from liblinear.liblinearutil import parameter, problem, train

    X, y = read_bits(folder)
    matrix = scipy.sparse.vstack([scipy.sparse.csr_matrix(block) for block in _blocks(X)], "csr", np.float64)
    data = problem(2.0 * y - 1, matrix, bias=1)

    def objective(model: Any) -> float:
        weights, intercept = model.get_decfun()
        return _objective(X, (2 * y - 1) * model.get_labels()[0], np.array(weights), intercept)

    settings = parameter(f"-q -s 1 -B 1 -c {C_TIMES_NODES / X.n_nodes}")
    return lambda: Later(partial(objective, train(data, settings)))


def _inertia(X: Any, labels: np.ndarray) -> float:
    ones = (X[labels == label].bits().sum(axis=0, dtype=np.float64) for label in range(CLUSTERS))
    return sum((n - n**2 / size).sum() for n, size in zip(ones, np.bincount(labels), strict=True))


def our_kmeans(folder: Path) -> Job:
    X, model = read_bits(folder)[0], bitstore.KMeans(CLUSTERS, n_init=RESTARTS)
    return lambda: Later(partial(_inertia, X, model.fit(X).labels_))


def sklearn_kmeans(folder: Path) -> Job:
    from sklearn.cluster import KMeans

    X, model = read_bits(folder)[0], KMeans(CLUSTERS, n_init=RESTARTS, random_state=0)
    bits = X.bits().astype(np.float32)
    return lambda: Later(partial(_inertia, X, model.fit(bits).labels_))


def no_higher(slack: float, ours: float, theirs: float) -> None:
    assert theirs * 0.9 < ours <= theirs * (1 + slack), f"we reached {ours:.6g}, and the peer {theirs:.6g}"


def contests(quick: bool) -> Iterator[Contest]:
    for n_rows, n_nodes in [(300, 1000)] if quick else [(2000, 100_000), (50_000, 4096)]:
        yield Contest(
            f"`LinearSVC`, {n_rows:,} × {n_nodes:,}",
            partial(write_bits, n_rows, n_nodes),
            {
                "bitstore": partial(our_svm, tol=TOL),
                "liblinear": liblinear_svm,
                "bitstore at its default `tol`": our_svm,
            },
            partial(no_higher, TOL),
            rounds=3,
        )
    n_rows, n_nodes = (1000, 256) if quick else (5000, 8192)
    yield Contest(
        f"`KMeans`, {n_rows:,} × {n_nodes:,}",
        partial(write_bits, n_rows, n_nodes),
        {"bitstore": our_kmeans, "scikit-learn": sklearn_kmeans},
        partial(no_higher, 5e-3),
        threads=2,
        rounds=3,
    )
