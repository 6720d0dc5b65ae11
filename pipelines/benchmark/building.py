"""A whole build from a CSV file to a store, beside plain Dask and beside only writing the same bytes."""

import os
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import bitstore
from pipelines.benchmark.contest import Contest, Job, Later
from pipelines.benchmark.data import table
from pipelines.benchmark.limits import disk_writes, multiply_adds, release
from pipelines.benchmark.nodes import cells, dense_nodes, nearly_equal_bits

THREADS = 2
ROWS, WORDS = 1024, 128  # of a chunk


def write_csv(n_rows: int, n_nodes: int, folder: Path) -> None:
    import pandas as pd

    pd.DataFrame(table(n_rows)[0]).add_prefix("x").to_csv(folder / "table.csv", index=False)
    np.savez(
        folder / "nodes", **dense_nodes(bitstore.RandomLayer(n_nodes, "dense").fit(_frame(folder)).layer_)
    )


def _frame(folder: Path) -> Any:
    import pandas as pd

    return pd.read_csv(folder / "table.csv", float_precision="round_trip")


def clear(folder: Path) -> None:
    shutil.rmtree(folder / "out", ignore_errors=True)
    os.sync()


def _some_rows(path: Path) -> np.ndarray:
    import zarr

    return zarr.open_array(path, mode="r")[::97]


def ours(kind: str, n_nodes: int, folder: Path) -> Job:
    def job() -> Later:
        bitstore.build(folder / "table.csv", folder / "out", nodes=n_nodes, kind=kind, memory="1GB")
        return Later(partial(_some_rows, folder / "out" / "bits"))

    return job


def _words(rows: np.ndarray, weights: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return np.packbits(rows @ weights > thresholds, axis=1, bitorder="little").view(np.uint64)


def _words_in_cache(rows: np.ndarray, *nodes: np.ndarray) -> np.ndarray:
    return np.vstack([_words(rows[top : top + 16], *nodes) for top in range(0, len(rows), 16)])


def with_dask(task: Callable[..., np.ndarray], folder: Path) -> Job:
    """One task for each chunk. It gets the nodes ready-made, and does not wait for the disk."""
    import dask.array as da

    nodes = dict(np.load(folder / "nodes.npz"))

    def job() -> Later:
        rows = da.from_array(cells(np.asarray(_frame(folder)), nodes), (ROWS, -1))
        weights = da.from_array(nodes["weights"], (-1, 64 * WORDS))
        thresholds = da.from_array(nodes["thresholds"], 64 * WORDS)
        shape = {
            "concatenate": True,
            "align_arrays": False,
            "adjust_chunks": {"n": lambda size: size // 64},
            "dtype": np.uint64,
        }
        da.blockwise(task, "rn", rows, "rc", weights, "cn", thresholds, "n", **shape).to_zarr(folder / "out")
        return Later(partial(_some_rows, folder / "out"))

    return job


def compress_and_write(n_nodes: int, folder: Path) -> Job:
    """The store's chunks, ready in memory, through zstd at level 1 and synced as a build syncs them."""
    from numcodecs import Zstd

    frame = _frame(folder)
    layer, chunks = bitstore.RandomLayer(n_nodes, "pairs").fit(frame).layer_, []
    for top in range(0, len(frame), ROWS):
        words = layer.transform(frame[top : top + ROWS]).words()
        chunks += [words[:, left : left + WORDS].copy() for left in range(0, words.shape[1], WORDS)]

    def write(number: int) -> Path:
        with (path := folder / "out" / str(number)).open("wb", buffering=0) as file:
            file.write(Zstd(1).encode(chunks[number]))
            release(file.fileno())
        return path

    def job() -> None:
        (folder / "out").mkdir()
        with ThreadPoolExecutor(THREADS) as pool:
            for path in pool.map(write, range(len(chunks))):
                with path.open("r+b") as file:
                    os.fsync(file.fileno())
                    release(file.fileno())

    return job


def contests(quick: bool) -> Iterator[Contest]:
    n_rows, n_nodes = (1500, 9984) if quick else (20_000, 1_000_000)
    disk = {"the disk alone": partial(disk_writes, n_rows * n_nodes // 8)}
    contest = partial(
        Contest,
        prepare=partial(write_csv, n_rows, n_nodes),
        work=(n_rows * n_nodes / 8e9, "GB"),
        tidy=clear,
        threads=THREADS,
        rounds=3,
    )
    yield contest(
        f"`dense` build, {n_rows:,} × {n_nodes:,}",
        sides={
            "bitstore": partial(ours, "dense", n_nodes),
            "plain Dask": partial(with_dask, _words),
            "Dask in cache-sized blocks": partial(with_dask, _words_in_cache),
        },
        agree=nearly_equal_bits,
        limits=disk | {"FMAs alone": partial(multiply_adds, n_rows * n_nodes * 10 / THREADS)},
    )
    yield contest(
        f"`pairs` build, {n_rows:,} × {n_nodes:,}",
        sides={"bitstore": partial(ours, "pairs", n_nodes)},
        limits=disk | {"compressing and writing alone": partial(compress_and_write, n_nodes)},
    )
