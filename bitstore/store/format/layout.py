"""How each component of a store is cut into files: its Zarr arrays, its columns and its layer."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, reduce
from itertools import product
from typing import Any, Self

import google_crc32c
import numpy as np
from xxhash import xxh3_64_intdigest

from bitstore.errors import StoreError
from bitstore.store.backends.files import HASHED, LEDGER, Files

Index = tuple[int, ...]

COLUMNS = "table"
LAYER = "layer"
MAX_FILE_BYTES = 2**31 - 2**20
PART_BYTES = 2**24
"""What the rows of one Parquet file should take in memory while they are encoded."""
MAX_CHUNK_BYTES = 2**26
NUMBER_TYPES = {
    name: np.dtype(name).newbyteorder("<")
    for name in "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64".split()  # noqa: SIM905
}
_LEVEL = 1
_PROBED_BYTES = 2**14
# A zstd frame's magic number, and a descriptor that announces one segment and 4 bytes for its size.
_FRAME_START = b"\x28\xb5\x2f\xfd\xa0"
_BLOCK_BYTES = 2**17
# Of any bytes that end in their own CRC. Whole bytes, unlike a view of them, are checked without the GIL.
_CRC_OF_SOUND_DATA = 0x48674BC7


class ChunkLayout(ABC):
    """A grid of files, called chunks. Unless a subclass says otherwise, a chunk's value is its bytes."""

    name: str

    @property
    @abstractmethod
    def counts(self) -> Index:
        """The number of chunks along each axis."""

    @abstractmethod
    def key(self, index: Index) -> str:
        """The path of a chunk inside the store."""

    @abstractmethod
    def unchanged_from(self, old: Self) -> tuple[Any, Any]:
        """Indices of the chunks that hold what they did in `old`: among these chunks, and among those."""

    def lacked_by(self, new: Self | None) -> list[str]:
        """The keys that the component no longer has."""
        later = set(map(new.key, new.indices())) if new else ()
        return [key for key in map(self.key, self.indices()) if key not in later]

    @property
    def file_bytes(self) -> int:
        """The most that a chunk's file can hold."""
        return MAX_FILE_BYTES

    def indices(self) -> Iterator[Index]:
        return product(*map(range, self.counts))

    def has(self, index: Index) -> bool:
        return all(at < count for at, count in zip(index, self.counts, strict=True))

    def clip(self, index: Index, values: Any) -> Any:
        return values

    def checksum(self, clipped: Any) -> int:
        """Never 0, which stands for a chunk that is not written yet."""
        return xxh3_64_intdigest(clipped) or 1

    def encode(self, values: Any) -> bytes:
        return values

    def decode(self, data: bytes, into: np.ndarray | None = None) -> Any:
        return data


@dataclass(frozen=True)
class ColumnParts(ChunkLayout):
    """The Parquet files of one group of columns."""

    name: str
    sizes: tuple[int, ...]
    """The number of rows in each file."""
    columns: tuple[str, ...] = ()

    @property
    def counts(self) -> Index:
        return (len(self.sizes),)

    @cached_property
    def edges(self) -> np.ndarray:
        """The first row of each part, and then the number of rows."""
        return np.cumsum([0, *self.sizes])

    def key(self, index: Index) -> str:
        return f"{self.name}/{self.edges[index[0]]}.parquet"

    def unchanged_from(self, old: Self) -> tuple[Any, Any]:
        _, ours, theirs = np.intersect1d(self.edges[:-1], old.edges[:-1], True, return_indices=True)
        same = (self.edges[ours + 1] == old.edges[theirs + 1]) & (self.columns == old.columns)
        return ours[same], theirs[same]

    def lacked_by(self, new: Self | None) -> list[str]:
        is_gone = np.isin(self.edges[:-1], new.edges[:-1] if new else [], invert=True)
        return [self.key((number,)) for number in np.flatnonzero(is_gone).tolist()]

    def rows(self, number: int) -> range:
        return range(*self.edges[number : number + 2].tolist())

    def overlapping(self, rows: range) -> range:
        """The numbers of the parts that hold some of these rows."""
        return range(
            int(np.searchsorted(self.edges, rows.start, "right")) - 1,
            int(np.searchsorted(self.edges, rows.stop)),
        )


@dataclass(frozen=True)
class LayerFiles(ChunkLayout):
    """The layer's file and a spare copy, since no source could give a layer that has grown again."""

    digest: str
    size: int
    name: str = LAYER

    @property
    def counts(self) -> Index:
        return (2,)

    @property
    def file_bytes(self) -> int:
        return self.size + 1

    def key(self, index: Index) -> str:
        return f"{LEDGER}/{LAYER}/{self.digest}" if index[0] else f"{LAYER}/{self.digest}"

    def unchanged_from(self, old: Self) -> tuple[Any, Any]:
        return (slice(None if self == old else 0),) * 2


@dataclass(frozen=True)
class HashedFiles(ChunkLayout):
    """The record's named files and its pages of batches. Each lies under the hash of its content."""

    digests: tuple[str, ...]
    """Distinct, and in ascending order."""
    name: str = HASHED

    @property
    def counts(self) -> Index:
        return (len(self.digests),)

    @cached_property
    def checksums(self) -> np.ndarray:
        return np.array([int(digest, 16) or 1 for digest in self.digests], "<u8")

    def key(self, index: Index) -> str:
        return f"{HASHED}/{self.digests[index[0]]}"

    def unchanged_from(self, old: Self) -> tuple[Any, Any]:
        _, ours, theirs = np.intersect1d(self.checksums, old.checksums, return_indices=True)
        return ours, theirs


@cache
def _codec(name: str, **settings: int) -> Any:
    """The library is imported on first use, because `bitstore info` reads no chunk."""
    import numcodecs

    return numcodecs.get_codec({"id": name, **settings})


def _compresses_well(plain: np.ndarray) -> bool:
    """Unless bytes shrink to about half, zstd takes longer than a disk does for what it saves."""
    sample = plain[:_PROBED_BYTES]
    return len(_codec("zstd", level=_LEVEL).encode(sample)) < 0.55 * len(sample)


def _uncompressed_frame(plain: np.ndarray) -> Iterator[Any]:
    """The pieces of a zstd frame that holds these bytes in raw blocks (RFC 8878, section 3.1.1)."""
    yield _FRAME_START + len(plain).to_bytes(4, "little")
    for start in range(0, len(plain), _BLOCK_BYTES):
        block = plain[start : start + _BLOCK_BYTES]
        is_last = start + len(block) == len(plain)
        yield (len(block) << 3 | is_last).to_bytes(3, "little")
        yield block


@lru_cache(16)
def _headers(size: int) -> list[bytes]:
    """What comes before each raw block in a frame of this size."""
    pieces = _uncompressed_frame(np.empty(size, np.uint8))
    first, second, *others = (piece for piece in pieces if isinstance(piece, bytes))
    return [first + second, *others]


def read_uncompressed(files: Files, key: str, into: np.ndarray) -> bool:
    """Read a chunk's raw blocks straight into `into`. False unless its file is such a frame and a CRC."""
    plain, pieces = into.data.cast("B"), list[Any]()
    for number, header in enumerate(headers := _headers(len(plain))):
        pieces += bytearray(len(header)), plain[number * _BLOCK_BYTES : (number + 1) * _BLOCK_BYTES]
    n_read = files.read_into(key, [*pieces, bytearray(5)])  # Room for more than the CRC shows a longer file.
    return n_read == sum(map(len, pieces)) + 4 and pieces[::2] == headers


def _stated_size(frame: bytes) -> int:
    """The size of a zstd frame's content, or 0 if its header does not say (RFC 8878, section 3.1.1.1)."""
    descriptor = frame[4]
    is_one_segment = descriptor >> 5 & 1
    start = 6 - is_one_segment + (0, 1, 2, 4)[descriptor & 3]
    length = (is_one_segment, 2, 4, 8)[descriptor >> 6]
    return int.from_bytes(frame[start : start + length], "little") + 256 * (length == 2)


@dataclass(frozen=True)
class Grid(ChunkLayout):
    """One Zarr array: its chunks, and how a chunk becomes bytes."""

    name: str
    dtype: str
    """A Zarr data type: one of NUMBER_TYPES, or "string"."""
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    spare_bits: int = 0
    """The high bits of a row's last word that lie past the last node."""

    @cached_property
    def counts(self) -> Index:
        return tuple(-(-size // chunk) for size, chunk in zip(self.shape, self.chunks, strict=True))

    @cached_property
    def numpy_type(self) -> np.dtype:
        return np.dtype(object) if self.dtype == "string" else NUMBER_TYPES[self.dtype]

    @cached_property
    def chunk_bytes(self) -> int:
        """The most that a chunk holds before compression."""
        return (
            MAX_CHUNK_BYTES if self.dtype == "string" else math.prod(self.chunks) * self.numpy_type.itemsize
        )

    @property
    def file_bytes(self) -> int:
        return self.chunk_bytes + self.chunk_bytes // 64 + 1024

    def key(self, index: Index) -> str:
        return f"{self.name}/c/{'/'.join(map(str, index))}"

    def region(self, index: Index) -> tuple[slice, ...]:
        """The part of the array that a chunk holds."""
        return tuple(
            slice(at * chunk, min(size, (at + 1) * chunk))
            for at, chunk, size in zip(index, self.chunks, self.shape, strict=True)
        )

    def unchanged_from(self, old: Self) -> tuple[Any, Any]:
        if (self.dtype, self.chunks) != (old.dtype, old.chunks):
            return (slice(0),) * 2
        kept = []
        for axis, chunk in enumerate(self.chunks):
            sizes = {(grid.shape[axis], grid.spare_bits if axis else 0) for grid in (self, old)}
            n_whole = min((size - (spare > 0)) // chunk for size, spare in sizes)
            kept.append(slice(None if len(sizes) == 1 else n_whole))
        return (tuple(kept),) * 2

    def lacked_by(self, new: Self | None) -> list[str]:
        is_gone = np.ones(self.counts, bool)
        is_gone[tuple(map(slice, new.counts)) if new else slice(0)] = False
        return [self.key(tuple(index)) for index in np.argwhere(is_gone).tolist()]

    def clip(self, index: Index, values: np.ndarray) -> np.ndarray:
        """A chunk's values without padding, and without what a later version of the store added."""
        values = values[tuple(slice(span.stop - span.start) for span in self.region(index))]
        if self.spare_bits and index[1] == self.counts[1] - 1:
            values = values.copy()
            values[:, -1] &= np.uint64(2**64 - 1 >> self.spare_bits)
        return values

    def is_full(self, index: Index) -> bool:
        """Whether `clip` leaves all of this chunk, so that its checksum covers every bit."""
        ends = zip(index, self.chunks, self.shape, strict=True)
        has_spare_bits = self.spare_bits and index[1] == self.counts[1] - 1
        return not has_spare_bits and all((at + 1) * chunk <= size for at, chunk, size in ends)

    def padded(self, values: np.ndarray) -> np.ndarray:
        """A whole chunk, with the fill value past `values`."""
        text = self.dtype == "string"
        whole = np.full(self.chunks, "", object) if text else np.zeros(self.chunks, self.numpy_type)
        whole[tuple(map(slice, values.shape))] = values
        return whole

    def checksum(self, clipped: np.ndarray) -> int:
        return xxh3_64_intdigest(self.serialise(clipped)) or 1

    def serialise(self, values: np.ndarray) -> Any:
        if self.dtype == "string":
            return _codec("vlen-utf8").encode(values)
        return np.ascontiguousarray(values, self.numpy_type)

    def encode(self, values: np.ndarray) -> bytes:
        is_whole = values.shape == self.chunks
        plain = np.frombuffer(self.serialise(values if is_whole else self.padded(values)), np.uint8)
        if len(plain) > MAX_CHUNK_BYTES:
            raise StoreError(
                f"The id column is too long: a store holds {MAX_CHUNK_BYTES // self.chunks[0]:,} bytes "
                "a row on average. Choose a column of short names or numbers."
            )
        if self.name == "bits" and len(values) == self.chunks[0] and not _compresses_well(plain):
            pieces = list(_uncompressed_frame(plain))
        else:
            pieces = [_codec("zstd", level=_LEVEL).encode(plain)]
        return b"".join([*pieces, reduce(google_crc32c.extend, pieces, 0).to_bytes(4, "little")])

    def decompress(self, data: bytes, into: np.ndarray | None = None) -> np.ndarray:
        """The chunk's serialised bytes. Damage raises ValueError, and never inflates past a chunk."""
        packed = np.frombuffer(data, np.uint8)[:-4]
        if len(packed) < 6 or google_crc32c.value(data) != _CRC_OF_SOUND_DATA:
            raise ValueError("its CRC is wrong")
        size = self.chunk_bytes
        if self.dtype == "string":  # Room for the longest strings would take longer to get than to fill.
            size = min(size, 4 + (_stated_size(data) or size))
        plain = np.empty(size, np.uint8) if into is None else into.reshape(-1).view(np.uint8)
        try:
            _codec("zstd").decode(packed, plain)
        except RuntimeError as error:
            raise ValueError("it does not decompress") from error
        return plain

    def decode(self, data: bytes, into: np.ndarray | None = None) -> np.ndarray:
        """The whole chunk, in `into` if given."""
        plain = self.decompress(data, into)
        if self.dtype != "string":
            return plain.view(self.numpy_type).reshape(self.chunks)
        if plain[:4].view("<u4")[0] != self.chunks[0]:
            raise ValueError("it holds the wrong number of items")
        return _codec("vlen-utf8").decode(plain)

    def metadata(self) -> dict[str, Any]:
        """The array's zarr.json. It is spelled out because importing zarr would slow every command."""
        text = self.dtype == "string"
        serialiser = (
            {"name": "vlen-utf8"} if text else {"name": "bytes", "configuration": {"endian": "little"}}
        )
        dimensions = {"bits": ["row", "word"], "target": ["row"], "ids": ["row"]}
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": list(self.shape),
            "data_type": self.dtype,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(self.chunks)}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
            "fill_value": "" if text else False if self.dtype == "bool" else 0,
            "codecs": [
                {"configuration": {}, **serialiser},
                {"name": "zstd", "configuration": {"level": _LEVEL, "checksum": False}},
                {"name": "crc32c"},
            ],
            "dimension_names": dimensions.get(self.name, [self.name.replace("/", "_")]),
        }
