"""One committed version of a store, with its layer. Every chunk is checked against its place."""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from xxhash import xxh3_64_hexdigest

from bitstore.errors import StoreError
from bitstore.messages import option
from bitstore.runtime import concurrently
from bitstore.store.backends.files import CHECKSUMS, LEDGER, STAGE, Files
from bitstore.store.format.layout import LAYER, ChunkLayout, Grid, Index
from bitstore.store.format.record import (
    FORMAT,
    MALFORMED,
    MAX_RECORD_BYTES,
    Commit,
    Record,
    metadata_agrees,
    metadata_files,
    read_commit,
)

if TYPE_CHECKING:
    from bitstore.layer import Layer
AnyLayout = TypeVar("AnyLayout", bound=ChunkLayout)
Result = TypeVar("Result")


class DamageError(StoreError):
    """One file of a store is not what its record says."""

    def __init__(self, store: str, key: str, problem: str) -> None:
        super().__init__(store, key, problem)
        self.store, self.key, self.problem = store, key, problem

    @classmethod
    def of(cls, files: Files, key: str, data: bytes | None) -> "DamageError":
        """For a file that was read as `data`."""
        return cls(str(files), key, "is missing" if data is None else "is damaged")

    def __str__(self) -> str:
        return (
            f"{self.key} in {self.store} {self.problem}. `verify` lists all damage, and with "
            f"{option('repair', True)} repairs it."
        )


class ConflictError(DamageError):
    """A service that syncs folders has kept two records, and the other has changes that the store lacks."""

    def __str__(self) -> str:
        return f"{self.key} in {self.store} {self.problem}."


def checked(files: Files, read: Callable[[Files], Result]) -> Result:
    """`read(files)`, which checks what it reads. If that finds damage, the alternatives are tried."""
    try:
        return read(files)
    except DamageError as error:
        damage = error
    for other in files.alternatives():
        try:
            return read(other)
        except DamageError as error:
            damage = error
    raise damage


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
        return checked(self.files, self._read)

    def _read(self, files: Files) -> np.ndarray:
        key = f"{CHECKSUMS}/{self.name}"
        data = files.read(key, 8 * self.count + 1)
        if data is None or len(data) != 8 * self.count or xxh3_64_hexdigest(data) != self.name:
            raise DamageError.of(files, key, data)
        return np.frombuffer(data, "<u8")


@lru_cache(4)
def _shared_checksums(files: Files, name: str, count: int) -> Checksums:
    return Checksums(files, name, count)


def decode_chunk(files: Files, key: str, layout: ChunkLayout, into: np.ndarray | None = None) -> Any:
    """A whole chunk with its padding, not yet checked against its place."""
    data = files.read(key, layout.file_bytes)
    if data is None:
        raise DamageError.of(files, key, data)
    try:
        return layout.decode(data, into)
    except ValueError:
        raise DamageError.of(files, key, data) from None


def checked_chunk(
    files: Files, key: str, layout: ChunkLayout, index: Index, checksum: int, decoded: Any
) -> Any:
    """The clipped values of a decoded chunk, if they are the ones that belong at `index`."""
    values = layout.clip(index, decoded)
    if layout.checksum(values) != checksum:
        # Only the Zarr arrays have a CRC, which tells a damaged chunk from a misplaced one.
        misplaced = isinstance(layout, Grid)
        problem = "is a chunk from another place, store or version" if misplaced else "is damaged"
        raise DamageError(str(files), key, problem)
    return values


def read_chunk(
    files: Files, key: str, layout: ChunkLayout, index: Index, checksum: int, into: np.ndarray | None = None
) -> Any:
    return checked_chunk(files, key, layout, index, checksum, decode_chunk(files, key, layout, into))


@dataclass(frozen=True)
class StoredArray(Generic[AnyLayout]):
    """The committed chunks of one component. It is small when pickled, whatever the size of the store."""

    files: Files
    layout: AnyLayout
    all_checksums: Checksums
    offset: int

    @property
    def checksums(self) -> np.ndarray:
        counts = self.layout.counts
        return self.all_checksums.values[self.offset : self.offset + math.prod(counts)].reshape(counts)

    def chunk(self, index: Index, into: np.ndarray | None = None) -> Any:
        """The clipped values. `into` is contiguous room for a whole chunk, in which to decode them."""
        layout, key = self.layout, self.layout.key(index)
        below = range(index[0] + 1, layout.counts[0])
        self.files.read_ahead(key, (layout.key((row, *index[1:])) for row in below))
        checksum = int(self.checksums[index])
        return checked(self.files, lambda files: read_chunk(files, key, layout, index, checksum, into))

    def read(self: "StoredArray[Grid]") -> np.ndarray:
        values = np.empty(self.layout.shape, self.layout.numpy_type)
        for index in self.layout.indices():
            values[self.layout.region(index)] = self.chunk(index)
        return values


@dataclass(frozen=True)
class StagedFiles(Files):
    """A store whose replacement is committed, but whose files are still moving into place.

    A file may move at any moment, so none is fetched early.
    """

    files: Files

    def __str__(self) -> str:
        return str(self.files)

    @property
    def address(self) -> str:
        return self.files.address

    @property
    def concurrency(self) -> int:
        return self.files.concurrency

    def read(self, key: str, limit: int) -> bytes | None:
        staged = self.files.read(f"{STAGE}/{key}", limit)
        return self.files.read(key, limit) if staged is None else staged

    def sizes(self, folder: str = "") -> Iterator[tuple[str, int]]:
        return self.files.sizes(folder)

    def alternatives(self) -> Iterable[Files]:
        """What a server gave for a staged file may have been its way of saying that there is none."""
        others = list(self.files.alternatives())
        return [self.files, *others, *map(StagedFiles, others or [self.files])]

    def record_copies(self) -> Iterable[str]:
        return self.files.record_copies()


@dataclass(frozen=True)
class _RecordCopy(Files):
    """Gives another file for the record."""

    files: Files
    key: str

    def read(self, key: str, limit: int) -> bytes | None:
        return self.files.read(self.key, limit)

    def sizes(self, folder: str = "") -> Iterator[tuple[str, int]]:
        return iter(())


def _precedes(earlier: Record, later: Record) -> bool:
    """Whether `later` holds all the rows, columns and nodes of `earlier`."""

    def histories(record: Record) -> tuple[list[Any], list[Any]]:
        added = [(group.names, group.source.files) for group in record.columns or () if group.source]
        return [(batch.rows, batch.files) for batch in record.batches], added

    pairs = zip(histories(earlier), histories(later), strict=True)
    return earlier.nodes <= later.nodes and all(old == new[: len(old)] for old, new in pairs)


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
        self.files: Files = StagedFiles(files) if commit.state == "settling" else files
        self.checksums = Checksums(files, commit.checksums, self.record.n_chunks)
        self.arrays: dict[str, StoredArray[Any]] = {}
        offset = 0
        for name, layout in self.record.layouts.items():
            self.arrays[name] = StoredArray(self.files, layout, self.checksums, offset)
            offset += math.prod(layout.counts)

    def damaged_metadata(self) -> list[DamageError]:
        """The zarr.json files that disagree with the record. In state `settling` they are being written."""
        expected = metadata_files(self.record) if self.commit.state == "ready" else {}
        found = concurrently(
            lambda key: self.files.read(key, MAX_RECORD_BYTES), expected, self.files.concurrency
        )
        return [
            *self.conflicts(),
            *(
                DamageError.of(self.files, key, data)
                for (key, document), data in zip(expected.items(), found, strict=True)
                if not metadata_agrees(data, document)
            ),
        ]

    def conflicts(self) -> Iterator[ConflictError]:
        """The copies of the record whose changes are lost. A backup of an earlier version is none."""
        for key in self.files.record_copies():
            other = None
            with suppress(StoreError, OSError):  # It is some other file.
                other = (commit := read_commit(_RecordCopy(self.files, key))) and commit.record
            if other and not _precedes(other, self.record):
                yield ConflictError(
                    str(self.files),
                    key,
                    "is a conflicting copy of the record: two machines changed a synced folder at once, and "
                    f"the store lacks one of the changes (it has {self.record.rows:,} rows, and the copy "
                    f"{other.rows:,}). Delete the copy, verify the store, and repeat the lost command on one "
                    "machine",
                )

    @cached_property
    def layer_arrays(self) -> dict[str, np.ndarray]:
        if self.record.format > 1:
            return checked(self.files, lambda files: read_layer_arrays(files, self.record))
        names = list(self.record.layer_arrays)
        stored = [self.arrays[f"{LAYER}/{name}"] for name in names]
        arrays = concurrently(StoredArray.read, stored, self.files.concurrency)
        return dict(zip(names, arrays, strict=True))

    @cached_property
    def layer(self) -> "Layer":
        return layer_from_arrays(self.record, self.layer_arrays)

    def prefetch(self, most: int) -> None:
        """Start to download the first files of the target and the bits."""
        grids = [grid for name in ("target", "bits") if (grid := self.record.grids.get(name))]
        for key in islice((grid.key(index) for grid in grids for index in grid.indices()), most):
            self.files.expect(key)

    def layer_fields(self) -> dict[str, Any]:
        """The layer's JSON, which includes the table's schema."""
        return json.loads(self.layer_arrays["json"].tobytes())


def read_layer_arrays(files: Files, record: Record, prefix: str = "") -> dict[str, np.ndarray]:
    """The arrays in the layer's file, or else in its spare copy."""
    layout = record.layouts[LAYER]
    for index in layout.indices():
        data = files.read(prefix + layout.key(index), layout.file_bytes)
        if data and len(data) == record.layer_bytes and xxh3_64_hexdigest(data) == record.layer_file:
            break
    else:
        raise DamageError.of(files, layout.key((0,)), data)
    arrays, offset = {}, 0
    for name, (dtype, length) in sorted(record.layer_arrays.items()):
        # The copy is aligned, whatever the offset.
        arrays[name] = np.frombuffer(data, np.dtype(dtype).newbyteorder("<"), length, offset).copy()
        offset += arrays[name].nbytes
    return arrays


def open_version(files: Files) -> Version:
    """The newest version, with its checksums and layer loaded. A later commit may delete the layer's file."""
    while True:
        version = Version(files, read_commit(files))
        try:
            for damage in version.damaged_metadata():
                raise damage
            version.checksums.values, version.layer_arrays  # noqa: B018
        except DamageError:
            if read_commit(files) == version.commit:  # Otherwise a writer committed while we looked.
                raise
        else:
            return version


# A layer is serialised once for its record and once for its file, which takes seconds if it is very wide.
_serialised: WeakKeyDictionary["Layer", dict[str, np.ndarray]] = WeakKeyDictionary()


def _arrays(layer: "Layer") -> dict[str, np.ndarray]:
    if layer not in _serialised:
        fields, arrays = layer.to_record()
        text = json.dumps({name: fields[name] for name in fields if name != "n_nodes"}, sort_keys=True)
        _serialised[layer] = dict(sorted({**arrays, "json": np.frombuffer(text.encode(), np.uint8)}.items()))
    return _serialised[layer]


def join_arrays(arrays: dict[str, np.ndarray]) -> bytes:
    return b"".join(values.astype(values.dtype.newbyteorder("<")).tobytes() for values in arrays.values())


def layer_to_bytes(layer: "Layer") -> bytes:
    """The layer's file: its JSON and its arrays, end to end."""
    return join_arrays(_arrays(layer))


def with_layer(record: Record, layer: "Layer") -> Record:
    """The record of a store that has this layer. It is in the current format, whatever `record` was in."""
    arrays = _arrays(layer)
    return replace(
        record,
        format=FORMAT,
        nodes=layer.n_nodes,
        layer_arrays={name: (values.dtype.name, len(values)) for name, values in arrays.items()},
        layer_file=xxh3_64_hexdigest(join_arrays(arrays)),
        chunks={name: shape for name, shape in record.chunks.items() if name != "layer"},
    )


def layer_from_arrays(record: Record, arrays: dict[str, np.ndarray]) -> "Layer":
    from bitstore.layer import Layer  # It loads Numba, which a plain copy does not need.

    try:
        fields = json.loads(arrays["json"].tobytes())
        numbers = {name: values for name, values in arrays.items() if name != "json"}
        layer = Layer.from_record({**fields, "n_nodes": record.nodes}, numbers)
        if layer.identity != record.layer.identity:
            raise ValueError("it is not the one recorded")
    except MALFORMED as error:
        raise StoreError(f"The store's layer is malformed ({error}). Build the store again.") from None
    return layer
