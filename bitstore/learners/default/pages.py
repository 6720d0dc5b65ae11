"""The bits copied once into a temporary file, in the order that training reads them.

A page is a sample of rows, and a tile is one group of its nodes. Training then reads a tile at a time,
whatever the size of the table, and never goes back to the store.
"""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from bitstore.kernels.pairs import SINGLE_EVERY
from bitstore.kernels.picking import pick_nodes
from bitstore.kernels.simd import read_only
from bitstore.learners.default.layout import GROUP_WORDS, Layout
from bitstore.matrix import BitMatrix, map_blocks, spans
from bitstore.runtime import Plan
from bitstore.runtime.scratch import Scratch, scratch


@dataclass(frozen=True, eq=False)
class Page:
    file: Scratch
    offset: int
    rows: np.ndarray
    layout: Layout

    def _start(self, group: int) -> int:
        return self.offset + 8 * len(self.rows) * GROUP_WORDS * group

    def _scores_start(self, member: int) -> int:
        return self.offset + len(self.rows) * (8 * self.layout.n_words + 4 * self.layout.n_outputs * member)

    @property
    def end(self) -> int:
        return self._scores_start(self.layout.n_members)

    def tile(self, group: int) -> np.ndarray:
        width = min(GROUP_WORDS, self.layout.n_words - GROUP_WORDS * group)
        return read_only(
            self.file.read(self._start(group), np.empty((len(self.rows), width), np.uint64)), np.uint64
        )

    def take(self, words: np.ndarray, first_row: int) -> None:
        """Keep this page's rows among the table's rows from `first_row` on."""
        start, stop = np.searchsorted(
            self.rows, np.array([first_row, first_row + len(words)], self.rows.dtype)
        )
        if start < stop:
            for group, span in enumerate(spans(self.layout.n_words, GROUP_WORDS)):
                part = words[self.rows[start:stop] - first_row, span]
                self.file.write(self._start(group) + int(start) * part[0].nbytes, part)

    def scores(self, member: int) -> np.ndarray:
        """What `keep_scores` was last given, and at first zeros."""
        return self.file.read(
            self._scores_start(member), np.empty((self.layout.n_outputs, len(self.rows)), np.float32)
        )

    def keep_scores(self, member: int, scores: np.ndarray) -> None:
        self.file.write(self._scores_start(member), scores)


@dataclass(frozen=True)
class Pages:
    training: list[Page]
    held_out: list[Page]
    centres: Page
    checksum: int


def lone_nodes(X: BitMatrix) -> np.ndarray:
    """A group's worth of the nodes that, in the default layer, read one column alone."""
    first = (SINGLE_EVERY - 1 - X.nodes.start) % SINGLE_EVERY
    return np.arange(first, X.n_nodes, SINGLE_EVERY)[: 64 * GROUP_WORDS]


def with_lone_group(words: np.ndarray, lone: np.ndarray) -> np.ndarray:
    """The words after a group 0 that repeats the `lone` nodes."""
    if len(lone) > 64 * GROUP_WORDS or not ((lone >= 0) & (lone < 64 * words.shape[1])).all():
        raise ValueError("The lone nodes do not fit these bits.")
    extended = np.zeros((len(words), GROUP_WORDS + words.shape[1]), np.uint64)
    extended[:, GROUP_WORDS:] = words
    pick_nodes(read_only(words, np.uint64), lone, 0, extended)
    return extended


@contextmanager
def paged(X: BitMatrix, layout: Layout, plan: Plan) -> Iterator[Pages]:
    samples = [*layout.pages, *layout.held_out, layout.centres]
    row_bytes = 8 * layout.n_words + 4 * layout.n_outputs * layout.n_members
    with scratch(row_bytes * sum(map(len, samples)), "a shuffled copy of the bits") as file:
        pages: list[Page] = []
        for rows in samples:
            pages.append(Page(file, pages[-1].end if pages else 0, rows, layout))
        checksum = 0
        step = 4096 * max(1, 256 // X.n_words)
        plan = plan.reserve_tasks(4 * 8 * step * layout.n_words + X.scratch, "reading the bits")
        for span, words in map_blocks(
            with_lone_group, X, lone_nodes(X), plan=plan, block_rows=step, ahead=2, label="Reading the bits"
        ):
            checksum = zlib.crc32(words.data, checksum)
            for page in pages:
                page.take(words, span.start)
        yield Pages(pages[: layout.n_pages], pages[layout.n_pages : -1], pages[-1], checksum)
