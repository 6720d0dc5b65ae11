"""Hamming distances against FAISS, and dense encoding against NumPy, on one thread each."""

import argparse
from typing import Any

import faiss
import numpy as np
from threadpoolctl import threadpool_limits

import bitstore
from bitstore.kernels.hamming import hamming
from bitstore.tables import Block
from pipelines.measure import median_seconds, print_table


def row(job: str, n_bits: float, ours: Any, peer: Any) -> list[str]:
    rates = [n_bits / median_seconds(side) / 1e9 for side in (ours, peer)]
    return [job, *(f"{rate:,.4g}" for rate in rates), f"{rates[0] / rates[1]:.1f}×"]


def hamming_row(n_nodes: int) -> list[str]:
    """FAISS has only to keep each query's nearest row, while we write every distance and then find it."""
    words = np.random.default_rng(0).integers(2**64, size=(4512, -(-n_nodes // 64)), dtype=np.uint64)
    words[:, -1] >>= np.uint64(-n_nodes % 64)
    queries, rows = words[:512], words[512:]
    index = faiss.IndexBinaryFlat(64 * words.shape[1])
    index.add(rows.view(np.uint8))

    def ours() -> np.ndarray:
        return hamming(queries, rows).min(axis=1)

    def peer() -> np.ndarray:
        return index.search(queries.view(np.uint8), 1)[0][:, 0]

    np.testing.assert_array_equal(ours(), peer())
    return row(
        f"Hamming, {n_nodes:,} nodes, against `IndexBinaryFlat`",
        len(queries) * len(rows) * n_nodes,
        ours,
        peer,
    )


def dense_row(n_columns: int, blocked: bool, n_rows: int = 4096, n_nodes: int = 8192) -> list[str]:
    """NumPy gets its float32 weights ready-made, and if `blocked` its best size of block for the cache."""
    rng = np.random.default_rng(0)
    table = rng.standard_normal((n_rows, n_columns))
    layer = bitstore.RandomLayer(n_nodes, kind="dense").fit(table).layer_
    cells = layer.prepare(Block(0, table, np.empty((n_rows, 0), np.int32)))
    weights = rng.uniform(-1, 1, (n_columns, n_nodes)).astype(np.float32)

    def peer(step: int) -> list[np.ndarray]:
        blocks = (cells.numbers[start : start + step] for start in range(0, n_rows, step))
        return [
            np.packbits(block @ weights > layer.thresholds, axis=1, bitorder="little") for block in blocks
        ]

    step = n_rows
    if blocked:
        step = min((16, 64, 256, 1024), key=lambda step: median_seconds(lambda: peer(step), 1))
    job = f"dense, {n_columns} columns, against matmul and `packbits`{' in cache-sized blocks' * blocked}"
    return row(job, n_rows * n_nodes, lambda: layer.encode(cells, range(n_nodes)), lambda: peer(step))


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    faiss.omp_set_num_threads(1)
    with threadpool_limits(1):
        rows = [hamming_row(16_384), hamming_row(100_000)]
        rows += [dense_row(16, False), dense_row(16, True), dense_row(784, True)]
    print_table(["job", "bitstore, Gbit/s", "peer, Gbit/s", "ratio"], rows)


if __name__ == "__main__":
    main()
