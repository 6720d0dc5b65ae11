"""The ids of a store or a table as a stream of Arrow strings, and lookups among them inside the budget."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64

from bitstore.kernels.strings import item_offsets
from bitstore.matrix import Rows, spans, split_by_chunk
from bitstore.runtime import Plan, concurrently
from bitstore.store import id_index
from bitstore.store.format.layout import MAX_CHUNK_BYTES, Grid, Index
from bitstore.store.format.version import StoredArray, Version
from bitstore.store.format.writer import ChunkWriter, Draft
from bitstore.tables import Table
from bitstore.tables.cells.arrays import as_cells, as_text

RUN_BYTES = 2**24
"""The memory for the ids that are looked up together, and the least for those in one hash table."""
LOOKUP_BYTES = 2 * RUN_BYTES
"""What a job must reserve for `Ids.find`."""
# Beside three copies of its text, an id takes this much in Arrow's hash table and in the results.
_ID_BYTES = 100
_FIRST_ROWS = 2**14
# Looking up more than one id for so many stored rows takes longer than reading them all.
_SCANNED_SHARE = 16


@dataclass(frozen=True)
class Ids:
    """One id for each row, which can be read as often as needed. An empty cell is null, and equals no id."""

    read: Callable[[], Iterable[pa.Array]]
    near: Callable[[pa.ChunkedArray, Plan], tuple[np.ndarray, "Ids"] | None] = lambda *_: None
    """A few rows with their ids, among which are all that have one of some ids; None without an index."""

    @classmethod
    def of_store(cls, version: Version) -> "Ids":
        array = version.arrays["ids"]
        grid = array.layout

        def near(keys: pa.ChunkedArray, plan: Plan) -> tuple[np.ndarray, Ids] | None:
            workers = max(plan.workers, version.files.concurrency)
            if len(keys) * _SCANNED_SHARE > grid.shape[0] or grid.shape[0] < grid.chunks[0]:
                return None
            rows = id_index.candidate_rows(
                version, without_zero_decimals(keys.combine_chunks().drop_null()), workers
            )
            if rows is None:
                return None
            return rows, cls(lambda: map(_texts, encoded_ids(array, rows, workers)))

        return cls(lambda: map(_texts, encoded_ids(array, range(grid.shape[0]))), near)

    @classmethod
    def of_values(cls, values: Any) -> "Ids":
        """From one id or any collection of them, of any type."""
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            values = [values]
        is_array = isinstance(values, np.ndarray | pd.Series | pd.Index | pa.Array | pa.ChunkedArray)
        texts = as_text(as_cells(values if is_array else list(values)))
        return cls(lambda: [texts])

    @classmethod
    def of_arrays(cls, read: Callable[[], Iterable[Any]]) -> "Ids":
        """From arrays of Python strings."""
        return cls(lambda: (_blank_as_null(pa.array(texts, pa.string())) for texts in read()))

    @classmethod
    def of_table(cls, table: Table) -> "Ids":
        return cls(lambda: (_blank_as_null(block.ids) for block in table.only_ids().batches()))

    def head(self, n_rows: int) -> "Ids":
        def read() -> Iterator[pa.Array]:
            left = n_rows
            for texts in self.read():
                yield texts[:left]
                if (left := left - len(texts)) <= 0:
                    return

        return Ids(read)

    def cached(self, plan: Plan) -> "Ids":
        """The same ids, read only once if they take little of the budget."""
        held, n_bytes = [], 0
        for texts in self.read():
            held.append(texts)
            if (n_bytes := n_bytes + texts.nbytes) > plan.spare // 8:
                return self
        return Ids(lambda: held)

    def without_zero_decimals(self) -> "Ids":
        """With 18 for 18.0, which is how a whole number is written once it has been a float."""

        def near(keys: pa.ChunkedArray, plan: Plan) -> tuple[np.ndarray, Ids] | None:
            found = self.near(keys, plan)
            return found and (found[0], found[1].without_zero_decimals())

        return Ids(lambda: map(without_zero_decimals, self.read()), near)

    def at(self, row: int) -> str | None:
        for texts in self.read():
            if row < len(texts):
                return texts[row].as_py()
            row -= len(texts)
        raise IndexError(row)

    def equals(self, other: "Ids") -> bool:
        """Whether both have the same ids in the same order."""
        theirs, held = filter(len, other.read()), pa.nulls(0, pa.string())
        for ours in self.read():
            while len(ours):
                if not len(held) and (held := next(theirs, None)) is None:
                    return False
                count = min(len(ours), len(held))
                if not ours[:count].equals(held[:count]):
                    return False
                ours, held = ours[count:], held[count:]
        return not len(held) and next(theirs, None) is None

    def find(self, among: "Ids", plan: Plan) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Runs of the rows whose id is `among` the others, each with the first row there that has it.

        This is a hash join. If the others do not fit in one hash table, these ids are read once for each
        table, and a row comes up again for each that has its id. An index spares reading most of them.
        """
        for first, keys in among._runs(RUN_BYTES + plan.spare // 3):
            numbers, ids = self.near(keys, plan) or (None, self)
            # Arrow builds the table anew for every call, so each call looks up at least as many ids.
            for start, texts in ids._runs(max(RUN_BYTES, _memory(keys))):
                places = pc.index_in(texts, keys, skip_nulls=True)
                if places.null_count < len(places):
                    rows = start + np.flatnonzero(places.is_valid())
                    rows = rows if numbers is None else numbers[rows]
                    yield rows, first + places.drop_null().to_numpy().astype(np.int64)

    def first_repeat(self, plan: Plan) -> int | None:
        """A row whose id an earlier row has too."""
        # Where ids repeat by nature, one of the first does, and a small hash table shows it.
        for among in (self.head(_FIRST_ROWS), self):
            for rows, firsts in self.find(among, plan):
                if len(later := rows[rows > firsts]):
                    return int(later[0])
        return None

    def _runs(self, most_bytes: int) -> Iterator[tuple[int, pa.ChunkedArray]]:
        """The ids in runs that take about so much memory in a join, each with its first row."""
        start, held, n_bytes = 0, [], 0
        for texts in self.read():
            held.append(texts)
            if (n_bytes := n_bytes + _memory(texts)) >= most_bytes:
                yield start, pa.chunked_array(held)
                start, held, n_bytes = start + sum(map(len, held)), [], 0
        if held:
            yield start, pa.chunked_array(held)


def encoded_ids(array: StoredArray[Grid], rows: Rows, workers: int = 1) -> Iterator[pa.Array]:
    """The ids of some ascending rows as `EncodedStrings` has them, a few chunks at a time."""

    def read(piece: tuple[int, Any, Any]) -> pa.Array:
        chunk, places = _encoded_chunk(array, piece[0]), piece[2]
        return chunk[places] if isinstance(places, slice) else chunk.take(places)

    pieces = list(split_by_chunk(rows, array.layout.chunks[0]))
    for span in spans(len(pieces), 1 if workers == 1 else 8 * workers):
        found = concurrently(read, pieces[span], workers)
        yield pa.concat_arrays(found) if found[1:] else found[0]


# Every lookup reads the last chunk, which the index does not cover, and `get` reads a match's chunk twice.
@lru_cache(2)
def _encoded_chunk(array: StoredArray[Grid], number: int) -> pa.Array:
    return replace(array, layout=EncodedStrings.of(array.layout)).chunk((number,))


def few_ids(array: StoredArray[Grid], rows: Rows) -> np.ndarray:
    """As objects, without making one of every other id in their chunks."""
    return pa.chunked_array(map(_texts, encoded_ids(array, rows)), pa.string()).fill_null("").to_numpy()


def encoded_chunks(draft: Draft) -> ChunkWriter[Any]:
    """The writer of a draft's ids, for chunks as `EncodedStrings` has them."""
    chunks = draft.chunks("ids")
    old = chunks.old and replace(chunks.old, layout=EncodedStrings.of(chunks.old.layout))
    return replace(chunks, layout=EncodedStrings.of(chunks.layout), old=old)


def with_lengths(texts: pa.Array) -> pa.Array:
    """Strings as `EncodedStrings` has them."""
    lengths = pc.binary_length(texts).view(pa.binary(4)).cast(pa.binary())
    return pc.binary_join_element_wise(lengths, texts.view(pa.binary()), b"")


def write_index(draft: Draft, plan: Plan) -> None:
    """Bring a draft's index in line with its ids, once those are written."""

    def read(number: int) -> pa.Array:
        chunks = encoded_chunks(draft)
        return without_zero_decimals(_texts(chunks.read((number,), int(draft.checksums["ids"][number]))))

    if draft.record.format > 2:
        id_index.write_segments(draft, read, plan)


def _texts(encoded: pa.Array) -> pa.Array:
    return _blank_as_null(pc.binary_slice(encoded, 4, MAX_CHUNK_BYTES).view(pa.string()))


def without_zero_decimals(texts: pa.Array) -> pa.Array:
    data = texts.buffers()[2]
    if not data or ord(".") not in np.frombuffer(data, np.uint8):
        return texts
    return pc.replace_substring_regex(texts, r"^(-?(?:0|[1-9]\d*))\.0+$", r"\1")


def _memory(texts: pa.Array | pa.ChunkedArray) -> int:
    return 3 * texts.nbytes + _ID_BYTES * len(texts)


def _blank_as_null(texts: pa.Array) -> pa.Array:
    is_filled = pc.binary_length(texts).cast(pa.bool_())
    return pc.if_else(is_filled, texts, None) if is_filled.false_count else texts


class EncodedStrings(Grid):
    """Reads, checks and writes a chunk of strings as Arrow bytes that still start with their lengths."""

    @classmethod
    def of(cls, grid: Grid) -> "EncodedStrings":
        return cls(grid.name, grid.dtype, grid.shape, grid.chunks)

    def decode(self, data: bytes, into: np.ndarray | None = None) -> np.ndarray:
        return self.decompress(data)

    def clip(self, index: Index, values: np.ndarray | pa.Array) -> pa.Array:
        (rows,) = self.region(index)
        if isinstance(values, pa.Array):
            return values[: rows.stop - rows.start]
        item_offsets(values, offsets := np.empty(rows.stop - rows.start + 1, np.int32))
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(values[: offsets[-1]])]
        return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)

    def checksum(self, clipped: pa.Array) -> int:
        digest = xxh3_64(len(clipped).to_bytes(4, "little"))
        digest.update(_items(clipped))
        return digest.intdigest() or 1

    def encode(self, values: pa.Array) -> bytes:
        (count,) = self.chunks
        plain = b"".join([count.to_bytes(4, "little"), _items(values), bytes(4 * (count - len(values)))])
        return Grid(self.name, "uint8", (len(plain),), (len(plain),)).encode(np.frombuffer(plain, np.uint8))


def _items(encoded: pa.Array) -> pa.Buffer:
    _, offsets, data = encoded.buffers()
    start, stop = np.frombuffer(offsets, np.int32)[[encoded.offset, encoded.offset + len(encoded)]].tolist()
    return data[start:stop]
