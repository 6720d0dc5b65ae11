"""`BitMatrix`: the lazy matrix of bits that users hold, and its conversions to and from arrays."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.matrix.batches import batches
from bitstore.matrix.lazy import LazyWords
from bitstore.matrix.selection import stop_of
from bitstore.matrix.sources import InMemory, words_for
from bitstore.runtime import Memory, Plan, format_size

if TYPE_CHECKING:
    import dask.array


class BitMatrix(LazyWords):
    """A (rows, nodes) matrix of bits. Bit p of word w is node 64·w + p.

    Indexing reads nothing: `X[rows]` and `X[:, nodes]` take a slice, a list of numbers or a mask.
    `rows` and `nodes` are the numbers that the chosen ones have in the source. `layer` is the `Layer` that
    made the bits and `origin` gives the cells that they were made from, where these are known.
    """

    ndim = 2
    dtype = np.dtype(np.uint8)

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
        return cls(InMemory(words), range(len(words)), range(n_nodes), layer)

    @classmethod
    def from_bits(cls, bits: Any) -> "BitMatrix":
        """Pack a (rows, nodes) array of zeros and ones."""
        bits = np.asarray(bits)
        if bits.ndim != 2 or not ((bits == 0) | (bits == 1)).all():
            raise BitstoreError("Bits must be a 2-D array of zeros and ones.")
        packed = np.zeros((len(bits), 8 * words_for(bits.shape[1])), np.uint8)
        packed[:, : -(-bits.shape[1] // 8)] = np.packbits(bits != 0, axis=1, bitorder="little")
        return cls.from_words(packed.view(np.uint64), bits.shape[1])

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
        return batches(self, batch_size, shuffle, seed, encoding, dtype, memory)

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
        if self.layer is None:
            return BitMatrix.from_words, (self.words(), self.n_nodes)
        words = self.source.read(self.rows, range(words_for(stop_of(self.nodes))))
        return BitMatrix, (InMemory(words), range(len(self)), self.nodes, self.layer)


def _dask_block(matrix: BitMatrix, block_info: Any = None) -> np.ndarray:
    rows, words = block_info[None]["array-location"]
    return matrix.read(range(*rows), range(*words))
