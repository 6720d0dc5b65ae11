"""The stored index of ids, which tells the few rows that may have some ids.

It covers the whole chunks of ids, in segments whose sizes are the binary digits of their number. So there are
few segments, and appends index a row again only when their rows have doubled.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_hexdigest

from bitstore.io.scratch import Extent, Scratch
from bitstore.kernels.simd import read_only
from bitstore.kernels.strings import hash_strings
from bitstore.runtime import Plan, concurrently
from bitstore.store.format.damage import DamageError
from bitstore.store.format.layout import Grid
from bitstore.store.format.record import CACHE
from bitstore.store.format.version import Version
from bitstore.store.format.writer import Draft

FOLDER = f"{CACHE}ids/"
BUCKET_CHUNKS = 4
"""A file holds the entries of about this many chunks."""
SORTED_CHUNKS = 128
"""The entries of this many chunks are sorted at once."""


def hashes(texts: pa.Array) -> np.ndarray:
    _, offsets, data = texts.buffers()
    result = np.empty(len(texts), np.uint64)
    ends = np.frombuffer(offsets or b"", np.int32)[texts.offset :]
    hash_strings(read_only(ends, np.int32), read_only(np.frombuffer(data or b"", np.uint8), np.uint8), result)
    return result


@dataclass(frozen=True)
class Segment:
    """The sorted entries of some chunks, in buckets by their first bits.

    An entry is an id's hash, with its row in the segment in place of the last bits.
    """

    chunks: range
    chunk_rows: int
    digest: str
    """Of the chunks' checksums, so that an index of other ids is never taken for this one."""

    @classmethod
    def all_of(cls, grid: Grid, checksums: np.ndarray) -> Iterator["Segment"]:
        start, n_whole = 0, grid.shape[0] // grid.chunks[0]
        while start < n_whole:
            stop = start + 2 ** ((n_whole - start).bit_length() - 1)
            yield cls(range(start, stop), grid.chunks[0], xxh3_64_hexdigest(checksums[start:stop].tobytes()))
            start = stop

    @property
    def row_mask(self) -> np.uint64:
        return np.uint64(2 ** (len(self.chunks) * self.chunk_rows - 1).bit_length() - 1)

    @property
    def names(self) -> list[str]:
        return [self.name(bucket) for bucket in range(self.n_buckets)]

    @property
    def n_buckets(self) -> int:
        return max(1, len(self.chunks) // BUCKET_CHUNKS)

    def name(self, bucket: int) -> str:
        return f"{FOLDER}{self.digest}/{bucket}"

    def rows(self, version: Version, wanted: np.ndarray, workers: int) -> list[np.ndarray]:
        """The store's rows whose entries match these sorted hashes."""
        mask, first_row = self.row_mask, self.chunks.start * self.chunk_rows

        def search(item: tuple[int, np.ndarray]) -> np.ndarray:
            entries, keys = np.frombuffer(version.file(self.name(item[0])), "<u8"), item[1]
            starts, stops = entries.searchsorted(keys & ~mask), entries.searchsorted(keys | mask, "right")
            counts = stops - starts
            places = np.repeat(stops - counts.cumsum(), counts) + np.arange(counts.sum())
            return (entries[places] & mask).astype(np.int64) + first_row

        edges = _edges(wanted, self.n_buckets)
        buckets = [(at, wanted[edges[at] : edges[at + 1]]) for at in np.flatnonzero(np.diff(edges)).tolist()]
        return concurrently(search, buckets, workers)

    def buckets(self, read: Callable[[int], pa.Array]) -> Iterator[list[np.ndarray]]:
        """The entries of each file, a few files at a time. This is an external sort."""
        n_runs = max(1, len(self.chunks) // SORTED_CHUNKS)
        step, extents = len(self.chunks) // n_runs, [list[Extent]() for _ in range(n_runs)]
        with Scratch() as scratch:
            for first in range(0, len(self.chunks), step):
                entries = np.concatenate([self._entries(read, at) for at in range(first, first + step)])
                entries.sort()
                if n_runs == 1:
                    yield _split(entries, self.n_buckets)
                    return
                for own, piece in zip(extents, _split(entries, n_runs), strict=True):
                    own.append(scratch.append(piece))
            step = self.n_buckets // n_runs
            for number, own in enumerate(extents):
                entries = np.concatenate([np.frombuffer(scratch.get(extent), np.uint64) for extent in own])
                entries.sort()
                yield _split(entries, self.n_buckets)[number * step : (number + 1) * step]

    def _entries(self, read: Callable[[int], pa.Array], place: int) -> np.ndarray:
        texts = read(self.chunks[place])
        rows = np.arange(place * self.chunk_rows, (place + 1) * self.chunk_rows, dtype=np.uint64)
        entries = hashes(texts) & ~self.row_mask | rows
        return entries[np.asarray(texts.is_valid())] if texts.null_count else entries


def _edges(values: np.ndarray, count: int) -> np.ndarray:
    """Where sorted numbers part by their first bits, into a power of two of equal ranges."""
    bounds = np.arange(count, dtype=np.uint64) * np.uint64(2**64 // count % 2**64)
    return np.append(values.searchsorted(bounds), len(values))


def _split(values: np.ndarray, count: int) -> list[np.ndarray]:
    return np.split(values, _edges(values, count)[1:-1])


def candidate_rows(version: Version, texts: pa.Array, workers: int) -> np.ndarray | None:
    """Ascending rows among which are all that have one of these ids. None if there is no sound index."""
    ids, wanted = version.arrays["ids"], np.unique(hashes(texts))
    segments = list(Segment.all_of(ids.layout, ids.checksums))
    if not all(segment.name(0) in version.record.files for segment in segments):
        return None
    try:
        found = [rows for segment in segments for rows in segment.rows(version, wanted, workers)]
    except (DamageError, KeyError):  # A later version has merged the segments, or a repair dropped a file.
        return None
    n_rows = version.record.rows
    rest = np.arange(n_rows - n_rows % ids.layout.chunks[0], n_rows)
    return np.concatenate([np.unique(np.concatenate([rest[:0], *found])), rest])


def write_segments(draft: Draft, read: Callable[[int], pa.Array], plan: Plan) -> None:
    """Give a draft the segments that it lacks, and take the others away. `read` gives a chunk of its ids."""
    grid = draft.record.grids.get("ids")
    segments = list(Segment.all_of(grid, draft.checksums["ids"])) if grid else []
    lacking = [
        segment for segment in segments if not all(name in draft.record.files for name in segment.names)
    ]
    wanted = {name for segment in segments for name in segment.names}
    if unwanted := [name for name in draft.record.files if name.startswith(FOLDER) and name not in wanted]:
        draft.discard(*unwanted)
    for segment in lacking:
        plan.reserve(24 * min(len(segment.chunks), SORTED_CHUNKS) * segment.chunk_rows, "indexing the ids")
        write = partial(_write_bucket, draft.file_writer().write)
        digests = [digest for some in segment.buckets(read) for digest in concurrently(write, some, 8)]
        draft.all_kept(dict(zip(segment.names, digests, strict=True)))


def _write_bucket(write: Callable[[bytes], str], entries: np.ndarray) -> str:
    """No file may be empty. A made-up entry can only cost a look at its row."""
    return write(entries.astype("<u8").tobytes() or bytes(8))
