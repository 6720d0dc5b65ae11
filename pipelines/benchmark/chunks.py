"""Why a store's chunks have their shape and codec: what the others cost in size and time."""

import argparse
import math
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import zarr
from numcodecs import Blosc, Zstd, blosc

import bitstore
from bitstore.store.operations.chunk_shapes import CHUNKS
from pipelines.measure import SHARED_DATA, median_seconds, print_table

SHAPES = [(256, 32), (256, 128), (1024, 32), (1024, 128), (256, 512), (4096, 128), (1024, 512), (4096, 512)]
# Each with whether the chunk is transposed first, which puts a node's bits side by side.
CODECS = {
    "zstd 1": (Zstd(1), False),
    "zstd 3": (Zstd(3), False),
    "zstd −20": (Zstd(-20), False),
    "Blosc LZ4": (Blosc("lz4", 5, Blosc.NOSHUFFLE), False),
    "transpose, bit shuffle, LZ4": (Blosc("lz4", 5, Blosc.BITSHUFFLE), True),
    "transpose, bit shuffle, zstd 1": (Blosc("zstd", 1, Blosc.BITSHUFFLE), True),
}
SETS = ["adult", "california_housing", "connect4", "higgs_sample", "mnist", "shuttle"]


def spread(values: Any, digits: int) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f}–{max(values):.{digits}f})"


def codec_rows(folder: Path) -> Iterator[list[str]]:
    """One chunk of each data set and kind of layer, on one thread."""
    blosc.use_threads = False
    tables = [pd.read_parquet(folder / f"{name}.parquet").iloc[:, :-1].head(4096) for name in SETS]
    for kind in ("pairs", "dense"):
        chunks = [bitstore.RandomLayer(8192, kind).fit_transform(table)[:1024].words() for table in tables]
        for name, (codec, transposed) in CODECS.items():
            figures = [codec_figures(codec, chunk.T if transposed else chunk) for chunk in chunks]
            ratios, encoding, decoding = zip(*figures, strict=True)
            yield [kind, name, spread(ratios, 2), spread(encoding, 1), spread(decoding, 1)]


def codec_figures(codec: Any, chunk: np.ndarray) -> tuple[float, float, float]:
    """The compression ratio, and GB/s in each direction."""
    plain = np.ascontiguousarray(chunk)
    packed, unpacked = codec.encode(plain), np.empty_like(plain)
    encoding = median_seconds(lambda: codec.encode(plain))
    decoding = median_seconds(lambda: codec.decode(packed, unpacked))
    np.testing.assert_array_equal(unpacked, plain)
    return plain.nbytes / len(packed), plain.nbytes / encoding / 1e9, plain.nbytes / decoding / 1e9


def scan(X: bitstore.BitMatrix) -> None:
    """In the tiles that the learners read."""
    for top in range(0, len(X), 4096):
        for first in range(0, X.n_nodes, 8192):
            X[top : top + 4096, first : first + 8192].words()


def seconds(job: Callable[[], Any]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def shape_seconds(shape: tuple[int, int], table: np.ndarray, nodes: int, path: Path) -> list[float]:
    """A build, then reads from the system's cache, which leaves the cost that the shape decides."""
    with mock.patch.dict(CHUNKS, bits=shape):
        building = seconds(partial(bitstore.build, table, path, nodes=nodes, kind="pairs"))
    X = bitstore.open(path).bits
    few = np.random.default_rng(0).choice(len(X), 10, replace=False)
    X[:: shape[0]].words()
    reads = [partial(scan, X), X[:, :8192].words, X[:, :2048].words, X[few, :8192].words]
    times = [building, *map(seconds, reads)]
    shutil.rmtree(path)
    return times


def shape_rows(rows: int, nodes: int, rounds: int) -> Iterator[list[str]]:
    table = np.random.default_rng(0).normal(size=(rows, 10))
    with tempfile.TemporaryDirectory() as folder:
        measure = partial(shape_seconds, table=table, nodes=nodes, path=Path(folder, "store"))
        measure(SHAPES[0], table=table[:100])  # loads the kernels
        # The shapes take turns, so that a slow minute slows them all.
        times = np.median([[measure(shape) for shape in SHAPES] for _ in range(rounds)], axis=0)
    for (height, width), own in zip(SHAPES, times, strict=True):
        files = math.ceil(20_000 / height) * math.ceil(1_000_000 / 64 / width)
        yield [f"{height:,} × {64 * width:,}", f"{files:,}", *(f"{1000 * each:,.1f}" for each in own)]


def zarr_rows() -> Iterator[list[str]]:
    """Reading every chunk in turn and hashing it for the check of its place, ourselves and through zarr."""
    for n_rows in (1000, 131_072):
        table = pd.DataFrame(np.random.default_rng(0).normal(size=(n_rows, 10)).round(3)).add_prefix("x")
        table = table.assign(y=table.x0 > 0, id=[f"row {row}" for row in range(n_rows)]).eval("x0 = x0 * x1")
        with tempfile.TemporaryDirectory() as folder:
            store = bitstore.build(table, Path(folder, "store"), "y", id="id")
            for name in ("bits", "target", "ids"):
                ours, theirs = (
                    store.version.arrays[name],
                    zarr.open_array(Path(folder, "store", name), mode="r"),
                )
                times = [1000 * median_seconds(job) for job in chunk_readers(ours, theirs)]
                yield [f"{n_rows:,}", name, *(f"{each:.2f}" for each in times), f"{times[1] / times[0]:.1f}"]


def chunk_readers(ours: Any, theirs: zarr.Array) -> list[Callable[[], Any]]:
    grid = ours.layout
    return [
        lambda: [ours.chunk(index).size for index in grid.indices()],
        lambda: [
            grid.checksum(theirs[grid.region(index)].astype(grid.numpy_type, copy=False))
            for index in grid.indices()
        ],
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=SHARED_DATA / "large", help=f"holds {', '.join(SETS)}")
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--nodes", type=int, default=131_072)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--zarr", action="store_true", help="compare reads with zarr's, and no more")
    options = parser.parse_args()
    if options.zarr:
        print_table(["rows", "array", "bitstore, ms", "zarr, ms", "ratio"], zarr_rows())
        return
    print(f"{options.rows:,} rows × {options.nodes:,} nodes on {os.cpu_count()} cores, in milliseconds\n")
    jobs = ["build", "full scan", "8,192 nodes", "2,048 nodes", "10 scattered rows"]
    header = ["chunk, rows × nodes", "files at 20,000 × 1,000,000", *jobs]
    print_table(header, shape_rows(options.rows, options.nodes, options.rounds))
    print()
    print_table(["layer", "codec", "ratio", "encode, GB/s", "decode, GB/s"], codec_rows(options.data))


if __name__ == "__main__":
    main()
