"""Why a store's chunks have their shape and codec, and are read without `zarr`: what the others cost."""

from collections.abc import Iterator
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
from pipelines.benchmark.building import clear
from pipelines.benchmark.contest import Contest, Job
from pipelines.benchmark.data import table

SHAPES = [(1024, 128), (256, 32), (256, 128), (1024, 32), (256, 512), (4096, 128), (1024, 512), (4096, 512)]
# Each with whether the chunk is transposed first, which puts a node's bits side by side.
CODECS = {
    "zstd 1": (Zstd(1), False),
    "zstd 3": (Zstd(3), False),
    "zstd −20": (Zstd(-20), False),
    "Blosc LZ4": (Blosc("lz4", 5, Blosc.NOSHUFFLE), False),
    "transpose, bit shuffle, LZ4": (Blosc("lz4", 5, Blosc.BITSHUFFLE), True),
    "transpose, bit shuffle, zstd 1": (Blosc("zstd", 1, Blosc.BITSHUFFLE), True),
}
READS: dict[str, Any] = {
    "all the nodes": np.s_[:, :],
    "8,192 nodes": np.s_[:, :8192],
    "2,048 nodes": np.s_[:, :2048],
    "ten scattered rows": np.s_[::2000, :8192],
}


def build(shape: tuple[int, int], n_rows: int, n_nodes: int, folder: Path, name: str = "out") -> Job:
    X = table(n_rows)[0]

    def job() -> int:
        with mock.patch.dict(CHUNKS, bits=shape):
            return bitstore.build(X, folder / name, nodes=n_nodes, kind="pairs").n_rows

    return job


def read(shape: tuple[int, int], n_rows: int, n_nodes: int, part: Any, folder: Path) -> Job:
    """From the system's cache, which leaves the cost that the shape decides."""
    build(shape, n_rows, n_nodes, folder, str(shape))()
    return lambda: int(bitstore.open(folder / str(shape)).bits[part].words().sum())


def _chunk(transposed: bool) -> np.ndarray:
    words = bitstore.RandomLayer(8192, "pairs").fit_transform(table(1024)[0]).words()
    return np.ascontiguousarray(words.T if transposed else words)


def decode(name: str, _: Path) -> Job:
    blosc.use_threads = False
    codec, transposed = CODECS[name]
    packed = codec.encode(_chunk(transposed))
    return lambda: sum(len(codec.decode(packed)) for _ in range(100))


def write_store(n_rows: int, folder: Path) -> None:
    X, y = table(n_rows)
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y, id=[f"row {row}" for row in range(n_rows)])
    bitstore.build(frame, folder / "store", "y", id="id")


def our_chunks(name: str, folder: Path) -> Job:
    array = bitstore.open(folder / "store").snapshot.arrays[name]
    return lambda: len([array.chunk(index).size for index in array.layout.indices()])


def zarrs_chunks(name: str, folder: Path) -> Job:
    """Each is also hashed, for the check of its place."""
    grid = bitstore.open(folder / "store").snapshot.arrays[name].layout
    array = zarr.open_array(folder / "store" / name, mode="r")
    return lambda: len(
        [grid.checksum(array[grid.region(at)].astype(grid.numpy_type, copy=False)) for at in grid.indices()]
    )


def contests(quick: bool) -> Iterator[Contest]:
    size, rounds = ((300, 8192), 1) if quick else ((20_000, 131_072), 3)
    shapes = {
        f"{rows:,} rows × {64 * words:,} nodes": (rows, words)
        for rows, words in SHAPES[: 2 if quick else None]
    }
    sides = {name: partial(build, shape, *size) for name, shape in shapes.items()}
    yield Contest("building, by the chunks' shape", id, sides, tidy=clear, threads=2, rounds=rounds)
    for label, part in READS.items():
        sides = {name: partial(read, shape, *size, part) for name, shape in shapes.items()}
        yield Contest(f"reading {label}, by the chunks' shape", id, sides, rounds=rounds)
    sides = {}
    for name, (codec, transposed) in CODECS.items():
        ratio = (chunk := _chunk(transposed)).nbytes / len(codec.encode(chunk))
        sides[f"{name}, {ratio:.2f} times smaller"] = partial(decode, name)
    yield Contest("decoding 100 chunks", id, sides, rounds=rounds)
    for n_rows in (1000,) if quick else (1000, 131_072):
        for name in ("bits", "target", "ids"):
            sides = {"bitstore": partial(our_chunks, name), "zarr": partial(zarrs_chunks, name)}
            yield Contest(
                f"reading `{name}`, {n_rows:,} rows", partial(write_store, n_rows), sides, rounds=rounds
            )
