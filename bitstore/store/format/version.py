"""One committed version of a store, with its layer. Every chunk is checked against its place."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from xxhash import xxh3_64_hexdigest

from bitstore.errors import StoreError
from bitstore.runtime import concurrently
from bitstore.store.backends.files import CHECKSUMS, HASHED, LEDGER, Files
from bitstore.store.format.damage import ConflictError, DamageError, Rebuilt, checked, read_hashed
from bitstore.store.format.earlier import At, Rewind, VersionFiles, find, join_arrays, read_layer_file, stamps
from bitstore.store.format.layout import (
    LAYER,
    NUMBER_TYPES,
    ChunkLayout,
    Grid,
    HashedFiles,
    Index,
    read_uncompressed,
)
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


@dataclass(frozen=True)
class Checksums:
    """The checksums of all chunks. A worker loads them by itself, and only once."""

    files: Files
    name: str
    count: int

    def __reduce__(self) -> tuple[Any, ...]:
        return _shared_checksums, (self.files, self.name, self.count)

    @cached_property
    def values(self) -> np.ndarray:
        key = f"{CHECKSUMS}/{self.name}"
        data = read_hashed(self.files, self.name, key, limit=8 * self.count + 1)
        if len(data) != 8 * self.count:
            raise DamageError.of(self.files, key, data)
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
    if not isinstance(values, Rebuilt) and layout.checksum(values) != checksum:
        # Only the Zarr arrays have a CRC, which tells a damaged chunk from a misplaced one.
        misplaced = isinstance(layout, Grid)
        problem = "is a chunk from another place, store or version" if misplaced else "is damaged"
        raise DamageError(str(files), key, problem)
    return values


def read_chunk(
    files: Files, key: str, layout: ChunkLayout, index: Index, checksum: int, into: np.ndarray | None = None
) -> Any:
    is_full = isinstance(layout, Grid) and layout.is_full(index)
    if into is not None and is_full and read_uncompressed(files, key, into):
        # The checksum proves the values, so the CRC is needed only to tell what is wrong with them.
        with suppress(DamageError):
            return checked_chunk(files, key, layout, index, checksum, into)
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
        if isinstance(self.layout, HashedFiles):
            return self.layout.checksums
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
class NamedFile:
    """One of a version's named files, which any process can read."""

    files: Files
    digest: str

    def read(self) -> bytes:
        return read_hashed(self.files, self.digest, f"{HASHED}/{self.digest}")


@dataclass(frozen=True)
class _RecordCopy(Files):
    """Gives another file for the record."""

    files: Files
    key: str

    def read(self, key: str, limit: int) -> bytes | None:
        return self.files.read(self.key, limit)

    def sizes(self, folder: str = "") -> Iterator[tuple[str, int]]:
        return iter(())


def _grew_into(earlier: Record, later: Record) -> bool:
    """Whether `later` holds all the rows, columns and nodes of `earlier`."""

    def histories(record: Record) -> tuple[list[Any], list[Any]]:
        added = [(group.names, group.source.files) for group in record.columns or () if group.source]
        return [(batch.rows, batch.files) for batch in record.batches], added

    pairs = zip(histories(earlier), histories(later), strict=True)
    return earlier.nodes <= later.nodes and all(old == new[: len(old)] for old, new in pairs)


def _precedes(files: Files, other: Commit, commit: Commit) -> bool:
    """Whether `other` is one of the store's own versions."""
    assert other.record and commit.record
    if other.version < commit.oldest:
        return True
    if other.time is None:  # Formats 1 and 2 can only grow.
        return commit.record.edited or _grew_into(other.record, commit.record)
    return any((stamp.version, stamp.time) == (other.version, other.time) for stamp in stamps(files, commit))


class Version:
    def __init__(self, files: Files, commit: Commit | None, at: At | Rewind = None) -> None:
        """`commit` is the store's newest. With `at`, this is the version of that number or time."""
        if commit is None and not any(files.sizes(LEDGER)):
            raise StoreError(
                f"There is no store at {files}. Check the name, or make one with `bitstore build`."
            )
        if commit is None or commit.record is None:
            raise StoreError(
                f"{files} is unfinished: it is being written, or was interrupted. Run the same build or copy "
                "command again to finish it."
            )
        self.newest = commit
        self.files: VersionFiles
        self.commit, self.files = find(files, commit, at)
        assert self.commit.record
        self.record, self.number = self.commit.record, self.commit.version
        self.checksums = Checksums(self.files, self.commit.checksums, self.record.n_chunks)
        self.arrays: dict[str, StoredArray[Any]] = {}
        offset = 0
        for name, layout in self.record.layouts.items():
            self.arrays[name] = StoredArray(self.files, layout, self.checksums, offset)
            offset += math.prod(layout.counts)

    @cached_property
    def identity(self) -> str:
        """Names the version's bits, target and ids, however `compact` has cut its columns into files."""
        if self.record.format < 3:  # As the models of that time have it.
            return self.commit.checksums
        return xxh3_64_hexdigest(
            b"".join(self.arrays[name].checksums.tobytes() for name in self.record.grids)
        )

    def earlier(self) -> Iterator[tuple["Version", set[str]]]:
        """The versions whose files a later one has moved aside, from the newest back, with their keys."""
        rewind = Rewind(self.files.store, self.newest)
        for entry in rewind.steps():
            if keys := {*entry.replaced, *entry.removed}:
                yield Version(self.files.store, self.newest, rewind), keys

    def named(self, name: str) -> NamedFile:
        return NamedFile(self.files, self.record.files[name])

    def file(self, name: str) -> bytes:
        return self.named(name).read()

    def damaged_metadata(self) -> list[DamageError]:
        """The zarr.json files that disagree with the record. In state `settling` they are being written."""
        expected = (
            metadata_files(self.record) if self.commit is self.newest and self.commit.state == "ready" else {}
        )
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
                other = read_commit(_RecordCopy(self.files, key))
            if other and other.record and not _precedes(self.files.store, other, self.newest):
                yield ConflictError(
                    str(self.files),
                    key,
                    "is a conflicting copy of the record: two machines changed a synced folder at once, and "
                    f"the store lacks one of the changes (it has {self.record.rows:,} rows, and the copy "
                    f"{other.record.rows:,}). Delete the copy, verify the store, and repeat the lost "
                    "command on one machine",
                )

    @cached_property
    def layer_arrays(self) -> dict[str, np.ndarray]:
        if self.record.format > 1:
            return read_layer_file(self.files, self.record)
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


def open_version(files: Files, at: At = None) -> Version:
    """The newest version or an earlier one, with its checksums and layer loaded."""
    while True:
        commit = read_commit(files)
        try:
            version = Version(files, commit, at)
            for damage in version.damaged_metadata():
                raise damage
            version.checksums.values, version.layer_arrays  # noqa: B018
        except DamageError:
            if read_commit(files) == commit:  # Otherwise a writer committed while we looked.
                raise
        else:
            return version


# NumPy takes microseconds to name a type, and a layer that has grown has a thousand arrays.
_TYPE_NAMES = {np.dtype(name): name for name in NUMBER_TYPES}
# A layer is serialised once for its record and once for its file, which takes seconds if it is very wide.
_serialised: WeakKeyDictionary["Layer", dict[str, np.ndarray]] = WeakKeyDictionary()


def _arrays(layer: "Layer") -> dict[str, np.ndarray]:
    if layer not in _serialised:
        fields, arrays = layer.to_record()
        text = json.dumps({name: fields[name] for name in fields if name != "n_nodes"}, sort_keys=True)
        _serialised[layer] = dict(sorted({**arrays, "json": np.frombuffer(text.encode(), np.uint8)}.items()))
    return _serialised[layer]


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
        layer_arrays={name: (_TYPE_NAMES[values.dtype], len(values)) for name, values in arrays.items()},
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
