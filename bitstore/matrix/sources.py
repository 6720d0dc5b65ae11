"""Where words come from: memory, a store, a model file, or a cache in front of one of those."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

Rows = range | np.ndarray
"""A range of step 1, or int64 row numbers in any order, repeats allowed."""
Nodes = range | np.ndarray
"""The same for nodes."""


def words_for(n_nodes: int) -> int:
    return -(-n_nodes // 64)


def as_array(rows: Rows) -> np.ndarray:
    return np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows


class WordSource(Protocol):
    """A picklable, thread-safe reader of a uint64 matrix."""

    @property
    def chunk_rows(self) -> int:
        """Rows that are decoded together; 0 if the words are in memory."""

    @property
    def scratch(self) -> int:
        """Bytes that one `read` takes beside its result."""

    def read(self, rows: Rows, words: range) -> np.ndarray:
        """The (rows, words) matrix. It may be a view, so callers never write to it."""


def expect(source: WordSource, rows: Rows, words: range) -> None:
    """Let a source that has an `expect` method start to fetch what will be read soon."""
    if hasattr(source, "expect"):
        source.expect(rows, words)


@dataclass(frozen=True, eq=False)
class InMemory:
    array: np.ndarray
    chunk_rows = 0
    scratch = 0

    def read(self, rows: Rows, words: range) -> np.ndarray:
        index = slice(rows.start, rows.stop) if isinstance(rows, range) else rows
        return self.array[index, words.start : words.stop]


@dataclass(frozen=True, eq=False)
class Stacked:
    """The rows of `head`, then the rows of `tail`."""

    head: WordSource
    head_rows: int
    tail: WordSource

    @property
    def chunk_rows(self) -> int:
        return self.tail.chunk_rows

    @property
    def scratch(self) -> int:
        return self.tail.scratch

    def read(self, rows: Rows, words: range) -> np.ndarray:
        if isinstance(rows, range) and rows.stop <= self.head_rows:
            return self.head.read(rows, words)
        if isinstance(rows, range) and rows.start >= self.head_rows:
            return self.tail.read(range(rows.start - self.head_rows, rows.stop - self.head_rows), words)
        rows = as_array(rows)
        in_head = rows < self.head_rows
        result = np.empty((len(rows), len(words)), np.uint64)
        result[in_head] = self.head.read(rows[in_head], words)
        result[~in_head] = self.tail.read(rows[~in_head] - self.head_rows, words)
        return result

    def expect(self, rows: Rows, words: range) -> None:
        rows = as_array(rows)
        expect(self.tail, rows[rows >= self.head_rows] - self.head_rows, words)
