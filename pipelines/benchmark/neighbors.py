"""Each row's ten nearest rows, exactly and approximately, beside FAISS. Building an index is timed too."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import bitstore
from pipelines.benchmark.contest import Contest, Job, Later
from pipelines.benchmark.data import read_bits, write_bits

K, NODES, RECALL, CHECKED = 10, 8192, 0.95, 1000


def _recall(X: Any, distances: np.ndarray) -> float:
    """The share of the first rows' found neighbours that are no farther than their true k-th."""
    exact = bitstore.NearestNeighbors(K).fit(X).kneighbors(X[:CHECKED])[0]
    return float((distances[:CHECKED] <= exact[:, -1:]).mean())


def our_exact(folder: Path) -> Job:
    X = read_bits(folder)[0]
    half = len(X) // 2
    return lambda: bitstore.NearestNeighbors(K).fit(X[:half]).kneighbors(X[half:])[0]


def faiss_exact(folder: Path) -> Job:
    import faiss

    rows, queries = np.split(read_bits(folder)[0].words().view(np.uint8), 2)

    def job() -> np.ndarray:
        index = faiss.IndexBinaryFlat(8 * rows.shape[1])
        index.add(rows)
        return index.search(queries, K)[0]

    return job


def our_approximate(folder: Path) -> Job:
    X, model = read_bits(folder)[0], bitstore.NearestNeighbors(K, approximate=True)
    return lambda: Later(partial(_recall, X, model.fit(X).kneighbors(X)[0]))


def _ivf(codes: np.ndarray) -> tuple[Any, Any]:
    import faiss

    width, n_lists = 8 * codes.shape[1], int(2 * len(codes) ** 0.5)
    index = faiss.IndexBinaryIVF(faiss.IndexBinaryFlat(width), width, n_lists)
    index.cp.niter, index.cp.max_points_per_centroid = 3, 39  # its defaults train for several times as long
    index.train(codes)
    index.add(codes)
    return index, partial(setattr, index, "nprobe")


def _hnsw(codes: np.ndarray) -> tuple[Any, Any]:
    import faiss

    index = faiss.IndexBinaryHNSW(8 * codes.shape[1], 16)
    index.hnsw.efConstruction = 40
    index.add(codes)
    return index, partial(setattr, index.hnsw, "efSearch")


def faiss_approximate(build: Any, folder: Path) -> Job:
    """The least effort that reaches the recall is found beforehand, untimed."""
    X = read_bits(folder)[0]
    codes, effort = X.words().view(np.uint8), 0
    index, set_effort = build(codes)
    while not effort or _recall(X, index.search(codes[:CHECKED], K)[0]) < RECALL:
        set_effort(effort := effort + 1 + effort // 8)

    def job() -> Later:
        index, set_effort = build(codes)
        set_effort(effort)
        return Later(partial(_recall, X, index.search(codes, K)[0]))

    return job


def enough_recall(ours: float, theirs: float) -> None:
    assert ours >= RECALL and theirs >= RECALL - 0.01, f"recalls of {ours:.3f} and {theirs:.3f}"


def contests(quick: bool) -> Iterator[Contest]:
    n_rows, n_nodes = (300, 512) if quick else (11_000, NODES)
    yield Contest(
        f"nearest {K} of {n_rows:,} rows among {n_rows:,}",
        partial(write_bits, 2 * n_rows, n_nodes),
        {"bitstore": our_exact, "FAISS": faiss_exact},
        threads=2,
    )
    n_rows = 2000 if quick else 100_000
    yield Contest(
        f"nearest {K} of each of {n_rows:,} rows, recall {RECALL}",
        partial(write_bits, n_rows, n_nodes),
        {
            "bitstore": our_approximate,
            "FAISS IVF": partial(faiss_approximate, _ivf),
            "FAISS HNSW": partial(faiss_approximate, _hnsw),
        },
        enough_recall,
        threads=2,
        rounds=2,
    )
