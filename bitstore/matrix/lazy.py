"""A selection of rows and nodes from a source of packed words, which is read only on request."""

from typing import Any, Self

import numpy as np

from bitstore.matrix.origin import Origin
from bitstore.matrix.selection import read_nodes, select, selecting_bytes, word_ranges
from bitstore.matrix.sources import Nodes, Rows, WordSource, as_array, expect, words_for


class LazyWords:
    """The part of a `BitMatrix` that indexes and reads, and so all that the block reader needs."""

    def __init__(
        self, source: WordSource, rows: Rows, nodes: Nodes, layer: Any = None, origin: Origin | None = None
    ) -> None:
        self.source = source
        self.rows = rows
        self.nodes = nodes
        self.layer = layer
        self.origin = origin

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

    def __getitem__(self, key: Any) -> Self:
        rows, nodes = (*key, ...)[:2] if isinstance(key, tuple) and len(key) in (1, 2) else (key, ...)
        rows, nodes = select(self.rows, rows, "row"), select(self.nodes, nodes, "node")
        if not len(nodes):
            raise IndexError("Pick at least one node.")
        return type(self)(self.source, rows, nodes, self.layer, self.origin)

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

    def _part(self, rows: Rows, words: range) -> Self:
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
