"""One committed version of a store. Every chunk that it gives out has been checked against its place."""

import json
import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from bitstore.errors import StoreError
from bitstore.layer import Layer
from bitstore.store.backends.files import CHECKSUMS, LEDGER, Files, Settling
from bitstore.store.format.grid import Grid, Index
from bitstore.store.format.record import MALFORMED, MAX_RECORD_BYTES, Commit, Record, read_commit


class DamageError(StoreError):
    """One file of a store is not what its record says."""

    def __init__(self, store: str, key: str, problem: str) -> None:
        super().__init__(store, key, problem)
        self.store, self.key, self.problem = store, key, problem

    def __str__(self) -> str:
        return (
            f"{self.key} in {self.store} {self.problem}. `bitstore verify STORE` lists all damage, and "
            "repairs it when given the source files."
        )


@dataclass(frozen=True)
class Checksums:
    """The checksums of all chunks. Their file outlives its version, so a worker can load it at any time."""

    files: Files
    name: str
    count: int

    def __reduce__(self) -> tuple[Any, ...]:
        return _shared_checksums, (self.files, self.name, self.count)

    @cached_property
    def values(self) -> np.ndarray:
        key = f"{CHECKSUMS}/{self.name}"
        data = self.files.read(key, 8 * self.count + 1)
        if data is None or len(data) != 8 * self.count or xxh3_64_hexdigest(data) != self.name:
            raise DamageError(str(self.files), key, "is missing" if data is None else "is damaged")
        return np.frombuffer(data, "<u8")


@lru_cache(4)
def _shared_checksums(files: Files, name: str, count: int) -> Checksums:
    return Checksums(files, name, count)


def read_chunk(
    files: Files, key: str, grid: Grid, index: Index, checksum: int, into: np.ndarray | None = None
) -> np.ndarray:
    data = files.read(key, grid.chunk_bytes + grid.chunk_bytes // 64 + 1024)
    if data is None:
        raise DamageError(str(files), key, "is missing")
    try:
        values = grid.clip(index, grid.decode(data, into))
    except ValueError:
        raise DamageError(str(files), key, "is damaged") from None
    if grid.checksum(values) != checksum:
        raise DamageError(str(files), key, "is a chunk from another place, store or version")
    return values


@dataclass(frozen=True)
class StoredArray:
    """Small when pickled, whatever the size of the store."""

    files: Files
    grid: Grid
    all_checksums: Checksums
    offset: int

    @property
    def checksums(self) -> np.ndarray:
        counts = self.grid.counts
        return self.all_checksums.values[self.offset : self.offset + math.prod(counts)].reshape(counts)

    def has(self, index: Index) -> bool:
        return all(at < count for at, count in zip(index, self.grid.counts, strict=True))

    def chunk(self, index: Index, into: np.ndarray | None = None) -> np.ndarray:
        """The clipped values. `into` is contiguous room for a whole chunk, in which to decode them."""
        return read_chunk(
            self.files, self.grid.key(index), self.grid, index, int(self.checksums[index]), into
        )

    def read(self) -> np.ndarray:
        values = np.empty(self.grid.shape, self.grid.numpy_type)
        for index in self.grid.indices():
            values[self.grid.region(index)] = self.chunk(index)
        return values


class Version:
    def __init__(self, files: Files, commit: Commit | None) -> None:
        if commit is None and not any(files.sizes(LEDGER)):
            raise StoreError(
                f"There is no store at {files}. Check the name, or make one with `bitstore build`."
            )
        if commit is None or commit.record is None:
            raise StoreError(
                f"{files} is unfinished: it is being written, or was interrupted. Run the same build or copy "
                "command again to finish it."
            )
        self.commit = commit
        self.record = commit.record
        self.files = Settling(files) if commit.state == "settling" else files
        self.checksums = Checksums(files, commit.checksums, self.record.n_chunks)
        self.arrays: dict[str, StoredArray] = {}
        offset = 0
        for name, grid in self.record.grids.items():
            self.arrays[name] = StoredArray(self.files, grid, self.checksums, offset)
            offset += math.prod(grid.counts)

    def damaged_metadata(self) -> list[DamageError]:
        """The zarr.json files that disagree with the record. A settling store is still writing them."""
        damage = []
        for key, expected in self.record.metadata().items() if self.commit.state == "ready" else ():
            data = self.files.read(key, MAX_RECORD_BYTES)
            try:
                intact = json.loads(data or b"") == expected
            except MALFORMED:
                intact = False
            if not intact:
                damage.append(
                    DamageError(str(self.files), key, "is missing" if data is None else "is damaged")
                )
        return damage

    def layer(self) -> Layer:
        arrays = {name: self.arrays[f"layer/{name}"].read() for name in self.record.layer_arrays}
        return layer_from_arrays(self.record, arrays)


def latest(files: Files) -> tuple[Version, list[DamageError]]:
    """The newest version and its damaged metadata, though a writer may commit while we look."""
    while True:
        version = Version(files, read_commit(files))
        damage = version.damaged_metadata()
        if not damage or read_commit(files) == version.commit:
            return version, damage


def layer_to_arrays(layer: Layer) -> dict[str, np.ndarray]:
    """The width is left to the commit record, so that widening only ever lengthens an array."""
    fields, arrays = layer.to_record()
    text = json.dumps({name: value for name, value in fields.items() if name != "n_nodes"}, sort_keys=True)
    return {**arrays, "json": np.frombuffer(text.encode(), np.uint8)}


def layer_from_arrays(record: Record, arrays: dict[str, np.ndarray]) -> Layer:
    try:
        fields = json.loads(arrays.pop("json").tobytes())
        layer = Layer.from_record({**fields, "n_nodes": record.nodes}, arrays)
        if layer.identity != record.layer.identity:
            raise ValueError("it is not the one recorded")
    except MALFORMED as error:
        raise StoreError(f"The store's layer is malformed ({error}). Build the store again.") from None
    return layer
