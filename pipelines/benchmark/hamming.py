"""Hamming distances between all pairs, and the ten nearest rows, beside FAISS and NumKong."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import bitstore
from pipelines.benchmark.contest import Contest, Job
from pipelines.benchmark.limits import popcounts

K = 10
# Nodes, queries and rows: about the same work at each width.
SIZES = [(8192, 1024, 16_384), (100_000, 1024, 2048), (1_000_000, 512, 512)]
_PAST_AVX2 = ("skylake", "icelake", "genoa", "turin", "sapphire", "sapphireamx", "graniteamx", "diamond")


def write_words(n_nodes: int, n_queries: int, n_rows: int, folder: Path) -> None:
    words = np.random.default_rng(0).integers(2**64, size=(n_queries + n_rows, -(-n_nodes // 64)), dtype="u8")
    words[:, -1] >>= np.uint64(-n_nodes % 64)
    np.savez(folder / "words", queries=words[:n_queries], rows=words[n_queries:], n_nodes=n_nodes)


def _matrices(folder: Path) -> list[Any]:
    data = np.load(folder / "words.npz")
    return [bitstore.BitMatrix.from_words(data[name], int(data["n_nodes"])) for name in ("queries", "rows")]


def _codes(folder: Path) -> list[np.ndarray]:
    return [np.load(folder / "words.npz")[name].view(np.uint8) for name in ("queries", "rows")]


def our_pairs(folder: Path) -> Job:
    return partial(bitstore.hamming_distances, *_matrices(folder))


def our_nearest(folder: Path) -> Job:
    queries, rows = _matrices(folder)
    index = bitstore.NearestNeighbors(K).fit(rows)
    return lambda: index.kneighbors(queries)[0]


def faiss_pairs(folder: Path) -> Job:
    import faiss

    queries, rows = _codes(folder)

    def job() -> np.ndarray:
        distances = np.empty((len(queries), len(rows)), np.int32)
        pointers = map(faiss.swig_ptr, (queries, rows))
        faiss.hammings(*pointers, len(queries), len(rows), rows.shape[1], faiss.swig_ptr(distances))
        return distances

    return job


def faiss_nearest(folder: Path) -> Job:
    import faiss

    queries, rows = _codes(folder)
    index = faiss.IndexBinaryFlat(8 * rows.shape[1])
    index.add(rows)
    return lambda: index.search(queries, K)[0]


def numkong_pairs(folder: Path) -> Job:
    """Its fastest form, with the rows packed beforehand."""
    import numkong

    if os.environ.get("NUMBA_CPU_NAME") == "haswell":
        for capability in _PAST_AVX2:
            numkong.disable_capability(capability)
    queries, rows = _codes(folder)
    packed = numkong.hammings_pack(rows)
    return lambda: np.asarray(numkong.hammings_packed(queries, packed))


def numkong_nearest(folder: Path) -> Job:
    """NumKong has no search, so NumPy picks from its distances."""
    pairs = numkong_pairs(folder)
    return lambda: np.sort(np.partition(pairs(), K - 1, axis=1)[:, :K], axis=1)


JOBS = {
    "all pairs": {"bitstore": our_pairs, "FAISS": faiss_pairs, "NumKong": numkong_pairs},
    f"nearest {K}": {"bitstore": our_nearest, "FAISS": faiss_nearest, "NumKong": numkong_nearest},
}


def contests(quick: bool) -> Iterator[Contest]:
    for job, sides in JOBS.items():
        for n_nodes, n_queries, n_rows in [(1000, 70, 300)] if quick else SIZES:
            n_bits = n_nodes * n_queries * n_rows
            yield Contest(
                f"{job}, {n_nodes:,} nodes",
                partial(write_words, n_nodes, n_queries, n_rows),
                sides,
                limits={"popcounts alone": partial(popcounts, n_bits)},
                work=(n_bits / 1e9, "Gbit"),
            )
