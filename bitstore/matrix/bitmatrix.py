"""`BitMatrix`, the lazy matrix of bits that users hold, and the ways to read it inside a budget."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, Protocol, TypeVar
from uuid import uuid4

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.io.arrays import ascends
from bitstore.matrix.encodings import as_numbers, count_features
from bitstore.matrix.sources import (
    ArrayWords,
    Cache,
    Nodes,
    Rows,
    WordSource,
    as_array,
    expect,
    read_nodes,
    select,
    selecting_bytes,
    stop_of,
    word_ranges,
    words_for,
)
from bitstore.runtime import Memory, Plan, format_size, map_tasks, on_cluster, track
from bitstore.schema import Schema

if TYPE_CHECKING:
    import dask.array
    import pandas as pd


class Origin(Protocol):
    """The columns behind the bits, which a linear start and the check for leaks read, and their store."""

    @property
    def store(self) -> str | None:
        """The identity of the store that holds the bits, if one does."""

    @property
    def version(self) -> int | None:
        """The number of that store's version."""

    @property
    def index(self) -> "pd.Index | None":
        """The index of the frame that the rows came from, if they came from one."""

    @property
    def rows(self) -> Rows:
        """The ascending source rows whose cells are known: all, a sample or none."""

    @property
    def own_rows(self) -> int:
        """The number of source rows if the layer was fitted to those alone, and otherwise 0."""

    def blocks(self, schema: Schema, rows: Rows, plan: Plan) -> Iterator[Any]:
        """The cells in some of `rows` as the layer reads them, numbered from 0. No block if none is known."""

    def cells(self, names: Sequence[str], rows: np.ndarray, plan: Plan) -> "pd.DataFrame":
        """The typed values in some of `rows`, which ascend. Columns that are not known are left out."""


class BitMatrix:
    """A (rows, nodes) matrix of bits. Bit p of word w is node 64·w + p.

    Indexing reads nothing: `X[rows]` and `X[:, nodes]` take a slice, a list of numbers or a mask.
    `rows` and `nodes` are the numbers that the chosen ones have in the source. `layer` is the `Layer` that
    made the bits and `origin` gives the cells that they were made from, where these are known.
    """

    ndim = 2
    dtype = np.dtype(np.uint8)

    def __init__(
        self, source: WordSource, rows: Rows, nodes: Nodes, layer: Any = None, origin: Origin | None = None
    ) -> None:
        self.source = source
        self.rows = rows
        self.nodes = nodes
        self.layer = layer
        self.origin = origin

    @classmethod
    def from_words(cls, words: Any, n_nodes: int, layer: Any = None) -> "BitMatrix":
        """Wrap a uint64 array of shape (rows, ⌈n_nodes / 64⌉), without copying it."""
        words = np.asarray(words)
        if words.dtype != np.uint64 or words.ndim != 2:
            raise BitstoreError(f"Words must be a 2-D uint64 array, not {words.ndim}-D {words.dtype}.")
        if n_nodes < 1 or words.shape[1] != words_for(n_nodes):
            raise BitstoreError(
                f"{words.shape[1]:,} words a row hold {max(1, 64 * words.shape[1] - 63):,} to "
                f"{64 * words.shape[1]:,} nodes, not {n_nodes:,}."
            )
        return cls(ArrayWords(words), range(len(words)), range(n_nodes), layer)

    @classmethod
    def from_bits(cls, bits: Any) -> "BitMatrix":
        """Pack a (rows, nodes) array of zeros and ones."""
        bits = np.asarray(bits)
        if bits.ndim != 2 or not ((bits == 0) | (bits == 1)).all():
            raise BitstoreError("Bits must be a 2-D array of zeros and ones.")
        packed = np.zeros((len(bits), 8 * words_for(bits.shape[1])), np.uint8)
        packed[:, : -(-bits.shape[1] // 8)] = np.packbits(bits != 0, axis=1, bitorder="little")
        return cls.from_words(packed.view(np.uint64), bits.shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.nodes)

    @property
    def n_nodes(self) -> int:
        return len(self.nodes)

    @property
    def n_words(self) -> int:
        return words_for(self.n_nodes)

    @property
    def nbytes(self) -> int:
        """The size of the packed words."""
        return len(self) * self.n_words * 8

    @property
    def in_memory(self) -> bool:
        return self.source.chunk_rows == 0

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, key: Any) -> "BitMatrix":
        rows, nodes = (*key, ...)[:2] if isinstance(key, tuple) and len(key) in (1, 2) else (key, ...)
        rows, nodes = select(self.rows, rows, "row"), select(self.nodes, nodes, "node")
        if not len(nodes):
            raise IndexError("Pick at least one node.")
        return BitMatrix(self.source, rows, nodes, self.layer, self.origin)

    def words(self) -> np.ndarray:
        """The words, C-contiguous uint64 (rows, words), zero past the last node. Do not write to them."""
        return read_nodes(self.source, self.rows, self.nodes)

    def read(self, rows: Rows, words: range) -> np.ndarray:
        """With `chunk_rows` and `scratch`, this lets a selection be the source of another matrix."""
        return self._part(rows, words).words()

    def expect(self, rows: Rows, words: range) -> None:
        part = self._part(rows, words)
        for needed in word_ranges(part.nodes):
            expect(self.source, part.rows, needed)

    def _part(self, rows: Rows, words: range) -> "BitMatrix":
        return self[rows, 64 * words.start : 64 * words.stop]

    @property
    def chunk_rows(self) -> int:
        return self.source.chunk_rows

    @property
    def scratch(self) -> int:
        """The bytes that one read takes beside its result."""
        return self.source.scratch + selecting_bytes(self.source, self.nodes)

    def source_rows(self) -> np.ndarray:
        """The number that each row has in the store or array that it comes from."""
        return as_array(self.rows)

    def __repr__(self) -> str:
        place = "in memory" if self.in_memory else "lazy"
        return (
            f"<BitMatrix: {len(self):,} rows × {self.n_nodes:,} nodes, {format_size(self.nbytes)}, {place}>"
        )

    def bits(self, memory: Memory = None) -> np.ndarray:
        """The bits unpacked to uint8 (rows, nodes), eight times the size of the words."""
        Plan.of(memory).reserve(
            9 * self.nbytes, f"unpacking {len(self):,} × {self.n_nodes:,} bits", "take fewer rows or nodes"
        )
        return np.unpackbits(self.words().view(np.uint8), axis=1, count=self.n_nodes, bitorder="little")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        size = len(self) * self.n_nodes * np.dtype(dtype or np.uint8).itemsize
        Plan.of().reserve(size, f"{self!r} as an array", "take fewer rows or nodes")
        return self.bits().astype(dtype or np.uint8, copy=False)

    def batches(
        self,
        batch_size: int = 256,
        *,
        shuffle: bool = True,
        seed: int | None = 0,
        encoding: str = "bits",
        dtype: Any = np.float32,
        memory: Memory = None,
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """One epoch of `(row numbers, features)`, for a training loop. Give each epoch its own seed."""
        if not isinstance(batch_size, Integral) or batch_size < 1:
            raise BitstoreError(f"batch_size must be a whole number from 1 up, not {batch_size!r}.")
        # The caller still holds one batch while the next is made.
        row_bytes = (
            count_features(self.n_nodes, encoding) * (2 * np.dtype(dtype).itemsize + 1) + 24 * self.n_words
        )
        plan = Plan.of(memory).reserve(
            reading_bytes(self) + min(batch_size, len(self)) * row_bytes,
            f"batches of {batch_size:,} rows",
            "take a smaller batch_size or fewer nodes",
        )
        order = shuffled_rows(len(self), np.random.default_rng(seed)) if shuffle else np.arange(len(self))
        return (
            (order[rows], as_numbers(words, self.n_nodes, encoding, dtype))
            for rows, words in word_batches(self[order] if shuffle else self, batch_size, plan)
        )

    def to_dask(self) -> "dask.array.Array":
        """The packed words as a lazy Dask array."""
        import dask.array

        chunks = dask.array.core.normalize_chunks((self.chunk_rows or 4096, 1024), (len(self), self.n_words))
        name = f"words-{uuid4().hex}"
        return dask.array.map_blocks(
            partial(_dask_block, self),
            chunks=chunks,
            name=name,
            dtype=np.uint64,
            meta=np.empty((0, 0), np.uint64),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.in_memory:
            return BitMatrix, (self.source, self.rows, self.nodes, self.layer, self.origin)
        # A block of an in-memory matrix travels to a worker without the rest of that matrix.
        origin = self.origin.part(self.source_rows()) if hasattr(self.origin, "part") else None  # type: ignore[union-attr]
        if self.layer is None:
            return BitMatrix, (ArrayWords(self.words()), range(len(self)), range(self.n_nodes), None, origin)
        words = self.source.read(self.rows, range(words_for(stop_of(self.nodes))))
        return BitMatrix, (ArrayWords(words), range(len(self)), self.nodes, self.layer, origin)


def _dask_block(matrix: BitMatrix, block_info: Any = None) -> np.ndarray:
    rows, words = block_info[None]["array-location"]
    return matrix.read(range(*rows), range(*words))


# Passes over a matrix on Dask.

Result = TypeVar("Result")

# Large enough to hide the cost of a task, small enough for an allocator to reuse.
_LOAD_BYTES = 2**22
_LOAD_CHUNKS = 32


def spans(size: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def without_layer(X: BitMatrix) -> BitMatrix:
    """The matrix without its layer, which need not travel with each task."""
    return BitMatrix(X.source, X.rows, X.nodes)


def prefetched(X: BitMatrix) -> BitMatrix:
    """`without_layer(X)` for a task that is about to be queued. The disk reads ahead for it."""
    if not (X.in_memory or on_cluster()):
        X.expect(range(len(X)), range(X.n_words))
    return without_layer(X)


def _run_step(item: tuple[BitMatrix, list[np.ndarray]], step: Callable[..., Result], *shared: Any) -> Result:
    block, per_row = item
    return step(block.words(), *per_row, *shared)


def map_blocks(
    step: Callable[..., Result],
    X: BitMatrix,
    *shared: Any,
    plan: Plan,
    block_rows: int,
    per_row: tuple[np.ndarray, ...] = (),
    label: str | None = None,
    ahead: int = 4,
) -> Iterator[tuple[slice, Result]]:
    """Yield `(rows, step(words, *per_row, *shared))` for each block of rows, in order.

    Each task reads its own words, and gets its own rows of the `per_row` arrays. Up to
    `plan.workers * ahead` results are held at once. A `label` shows a progress bar.
    """
    blocks = spans(len(X), block_rows)
    items = ((prefetched(X[span]), [values[span] for values in per_row]) for span in blocks)
    results = map_tasks(_run_step, items, step, *shared, workers=plan.workers, ahead=ahead)
    with track(label, len(X)) as advance:
        for span, result in zip(blocks, results, strict=True):
            yield span, result
            advance(span.stop - span.start)


def _by_chunks(X: BitMatrix, most_rows: int) -> list[np.ndarray]:
    """The rows in the source's order, in groups that split no chunk, and share several if they fit."""
    numbers = X.source_rows()
    order = np.argsort(numbers, kind="stable")
    starts = np.flatnonzero(np.diff(numbers[order] // X.chunk_rows, prepend=-1))
    # A group takes chunks until it has `step` rows, or so many chunks that its task is worth its cost.
    step = max(1, most_rows - X.chunk_rows + 1)
    sizes = np.maximum(np.diff(starts, append=len(order)), step // _LOAD_CHUNKS)
    groups = (np.cumsum(sizes) - sizes) // step
    return np.split(order, starts[1:][np.diff(groups) > 0])


def load(X: BitMatrix, plan: Plan) -> np.ndarray:
    """`X.words()`, read in parallel, and in the order of the source however the rows are shuffled."""
    if X.in_memory:
        return X.words()
    width = max(128, _LOAD_BYTES // (8 * X.chunk_rows))
    groups = _by_chunks(X, _LOAD_BYTES // (8 * min(width, X.n_words)))
    tiles = [(rows, first) for rows in groups for first in range(0, X.n_words, width)]
    parts = (prefetched(X[rows, 64 * first : 64 * (first + width)]) for rows, first in tiles)
    words = np.empty((len(X), X.n_words), np.uint64)
    loaded = map_tasks(BitMatrix.words, parts, workers=plan.workers, ahead=min(2, plan.workers))
    for (rows, first), part in zip(tiles, loaded, strict=True):
        words[rows, first : first + width] = part
    return words


def cached(X: BitMatrix, plan: Plan) -> BitMatrix:
    """The same matrix with as many leading rows held in memory as `plan.spare` allows.

    Reserve everything else first. A fixed head serves repeated scans better than evicting would.
    On a cluster nothing is cached, so that bits do not flow through the client.

    Rows that do not ascend, and nodes that are not the source's first, are held side by side and numbered
    from 0. The result then has no origin, and for such nodes no layer.
    """
    reading = plan.workers * (X.scratch + 2 * _LOAD_BYTES)
    n_rows = min(len(X), (plan.spare - reading) // (8 * X.n_words + 24))
    is_prefix = isinstance(X.nodes, range) and X.nodes.start == 0
    if on_cluster() or n_rows < 1 or (X.in_memory and (is_prefix or n_rows < len(X))):
        return X
    head = ArrayWords(load(X[:n_rows], plan))
    if not (is_prefix and ascends(X.rows)):
        X = BitMatrix(X, range(len(X)), range(X.n_nodes), X.layer if is_prefix else None)
    source = Cache(X.rows[:n_rows], head, None if n_rows == len(X) else X.source)
    return BitMatrix(source, X.rows, X.nodes, X.layer, X.origin)


# Rows in small batches. Their order follows from the shape and the seed; a budget only sets the reading.

# Up to POOL rows are shuffled as one. A taller matrix is dealt into pools in stretches, so that a pool
# is read from its own chunks alone.
STRETCH, POOL = 4096, 2**20
# The row numbers, and the copies of them that reading in the store's order takes.
ORDER_BYTES = 48


def shuffled_rows(n_rows: int, generator: np.random.Generator) -> np.ndarray:
    starts = STRETCH * generator.permutation(-(-n_rows // STRETCH))
    rows = (starts[:, None] + np.arange(min(STRETCH, n_rows))).ravel()
    rows = rows[rows < n_rows]
    for start in range(0, n_rows, POOL):
        generator.shuffle(rows[start : start + POOL])
    return rows


def reading_bytes(X: BitMatrix) -> int:
    """What one worker takes to read for `word_batches`, beside the batch itself."""
    return ORDER_BYTES * len(X) + (0 if X.in_memory else X.scratch + 2**24)


def word_batches(X: BitMatrix, batch_rows: int, plan: Plan) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield `(rows, words)` in the order of `X`. The caller has reserved `reading_bytes` and a batch.

    As many batches as fit in what is spare are read at once, since each read decodes whole chunks.
    """
    reading = X.scratch + 2**24
    workers = min(plan.workers, 1 + plan.spare // 2 // reading)
    size = 0 if X.in_memory else (plan.spare - (workers - 1) * reading) // 2
    if isinstance(X.rows, range):
        size = min(size, 8 * X.n_words * 4 * X.chunk_rows)  # consecutive rows gain nothing from more
    window = batch_rows * max(1, size // (8 * X.n_words * batch_rows))
    for first in range(0, len(X), window):
        words = load(X[first : first + window], Plan(plan.budget, workers))
        for start in range(0, len(words), batch_rows):
            stop = min(start + batch_rows, len(words))
            yield slice(first + start, first + stop), words[start:stop].copy()
        del words
