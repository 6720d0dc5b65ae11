"""The bits, dealt into pages and transposed, in memory or in a temporary file.

A page is a random sample of the rows, however the table is sorted. Its layout follows from the table's shape
alone, so the budget decides where a page is kept and never what is in it.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product

import numpy as np
import xxhash

from bitstore.io.arrays import collect, is_on_disk, rows_in_memory
from bitstore.io.scratch import Scratch, check_room
from bitstore.kernels.bits import padded_transpose
from bitstore.kernels.simd import aligned_zeros
from bitstore.kernels.trees import BLOCK
from bitstore.learners.boosting.settings import MAX_TASKS
from bitstore.matrix import BitMatrix, spans
from bitstore.model.trees import padded_width, rounded_up
from bitstore.runtime import track
from bitstore.runtime.threads import Threads

PAGE_ROWS = 2**16
"""A page has at least this many rows, and fewer than twice as many. Smaller pages give worse splits."""
PAGE_SCORES = 2**20
"""With many classes a page has this many scores instead, so that they stay in the cache."""
STRIP_NODES = 8192
"""A store's chunks are this wide, so reading a strip decodes each of them once."""
READ_BYTES = 2**22
GAP_BYTES = 2**15
"""Reading through a gap of this size costs less than another read."""
_PURPOSE = "a shuffled copy of the bits"


@dataclass(frozen=True)
class PageLayout:
    """Each run of `n_pages` consecutive rows gives one row to each page, starting from a random page."""

    n_rows: int
    n_nodes: int
    n_outputs: int

    @cached_property
    def n_pages(self) -> int:
        """A divisor or a multiple of `MAX_TASKS`, so that a page's tasks always fall to one process."""
        most = max(1, self.n_rows // min(PAGE_ROWS, max(4096, PAGE_SCORES // padded_width(self.n_outputs))))
        return 1 << (most.bit_length() - 1) if most < MAX_TASKS else most - most % MAX_TASKS

    @cached_property
    def page_rows(self) -> int:
        """The rows of a page, padded."""
        return rounded_up(-(-self.n_rows // self.n_pages), BLOCK)

    @property
    def page_bytes(self) -> int:
        return self.n_nodes * self.page_rows // 8

    @property
    def score_bytes(self) -> int:
        return 4 * self.page_rows * padded_width(self.n_outputs)

    @cached_property
    def strip_nodes(self) -> int:
        return min(self.n_nodes, int(np.clip(2**20 // self.n_pages // BLOCK * BLOCK, BLOCK, STRIP_NODES)))

    @cached_property
    def segment_rows(self) -> int:
        """The rows that a page gets from one read. Wide pages get more, for longer runs on disk."""
        size = READ_BYTES if self.n_nodes <= STRIP_NODES else 4 * READ_BYTES
        return min(self.page_rows, BLOCK * max(1, size // (64 * self.strip_nodes * self.n_pages)))

    @property
    def read_bytes(self) -> int:
        """What a task holds while it reads the table."""
        return (self.n_pages + 2) * self.segment_rows * self.strip_nodes // 8

    @cached_property
    def segments(self) -> list[slice]:
        return spans(self.page_rows, self.segment_rows)

    @cached_property
    def _shifts(self) -> np.ndarray:
        return np.random.default_rng(0).integers(self.n_pages, size=self.page_rows)

    def rows(self, page: int, segment: slice = slice(None)) -> np.ndarray:
        """The table's row at each place of a page. Padding gets numbers past the last row."""
        places = np.arange(*segment.indices(self.page_rows))
        return places * self.n_pages + (page + self._shifts[segment]) % self.n_pages

    def deal(self, values: np.ndarray) -> Callable[[int], np.ndarray]:
        """From a page to the entries of its rows. Padding gets the last row's, and one row may serve all.

        A page's rows lie all over the table, so an array on disk is first rewritten in runs of one page.
        """
        if not is_on_disk(values):
            return lambda page: values[np.minimum(self.rows(page), len(values) - 1)]
        n_pages = self.n_pages
        runs = spans(self.page_rows, max(BLOCK, rows_in_memory(self.n_rows) // n_pages))

        def by_page(run: slice) -> np.ndarray:
            first = min(run.start * n_pages, len(values) - 1)
            rows = np.concatenate([self.rows(page, run) for page in range(n_pages)]) - first
            return values[first : run.stop * n_pages].take(rows, axis=0, mode="clip")

        dealt, sizes = (
            collect(map(by_page, runs)),
            [(run.start * n_pages, run.stop - run.start) for run in runs],
        )
        return lambda page: np.concatenate(
            [dealt[at + page * size : at + (page + 1) * size] for at, size in sizes]
        )


class PageStore:
    """Some of the pages, each as columns: a row of words for each node.

    On disk a page is its segments in order, each as columns. `keep` brings the pages in use into memory.
    """

    def __init__(self, layout: PageLayout, pages: list[int], cache_bytes: int) -> None:
        self.layout, self.pages = layout, pages
        self.cache_bytes = cache_bytes
        self.in_memory: dict[int, np.ndarray] = {}
        self.scores: dict[int, np.ndarray] = {}
        self.files: dict[int, tuple[Scratch, int]] = {}
        self.all_nodes = np.arange(layout.n_nodes, dtype=np.int32)
        self.exits = ExitStack()

    def _empty_page(self) -> np.ndarray:
        return aligned_zeros((self.layout.n_nodes, self.layout.page_rows // 64), np.uint64)

    def read(self, parts: list[BitMatrix], threads: Threads) -> dict[int, int]:
        """Fill the pages from matrices that lie side by side, and return a digest of each page."""
        layout = self.layout
        size = layout.page_bytes + layout.score_bytes * (layout.n_pages > 1)
        if len(self.pages) * size <= self.cache_bytes:
            self.in_memory = {page: self._empty_page() for page in self.pages}
        else:
            check_room(len(self.pages) * size, _PURPOSE)
            # Threads take turns at a file, so the pages that are in use together get different ones.
            for pages in filter(None, (self.pages[first::MAX_TASKS] for first in range(MAX_TASKS))):
                file = self.exits.enter_context(Scratch(len(pages) * size, _PURPOSE))
                self.files |= {page: (file, at * size) for at, page in enumerate(pages)}
        strips, first = [], 0
        for part in parts:
            strips += [
                (part[:, nodes], first + nodes.start) for nodes in spans(part.n_nodes, layout.strip_nodes)
            ]
            first += 64 * part.n_words
        reads = list(product(layout.segments, strips))
        digests = dict.fromkeys(self.pages, 0)
        with track("Reading the bits", len(reads)) as advance:
            for hashes in threads.map(lambda read: self._deal(read[0], *read[1]), reads):
                digests = {page: digest ^ hashes.get(page, 0) for page, digest in digests.items()}
                advance()
        return digests

    def _deal(self, segment: slice, strip: BitMatrix, first_node: int) -> dict[int, int]:
        layout, hashes = self.layout, {}
        first_row = segment.start * layout.n_pages
        words = strip[first_row : segment.stop * layout.n_pages].words()
        if words.shape[1] % 8:
            words = np.pad(words, ((0, 0), (0, -words.shape[1] % 8)))
        for page in self.pages:
            rows = np.minimum(layout.rows(page, segment) - first_row, len(words) - 1)
            columns = padded_transpose(words, rows)[: 64 * strip.n_words]
            hashes[page] = xxhash.xxh3_64_intdigest(columns.data, first_row * layout.n_nodes + first_node)
            if self.files:
                file, offset = self._on_disk(page, segment, first_node)
                file.write(offset, columns)
            else:
                nodes = slice(first_node, first_node + len(columns))
                self.in_memory[page][nodes, segment.start // 64 : segment.stop // 64] = columns
        return hashes

    def _on_disk(self, page: int, segment: slice, node: int) -> tuple[Scratch, int]:
        file, offset = self.files[page]
        return file, offset + (
            segment.start * self.layout.n_nodes + node * (segment.stop - segment.start)
        ) // 8

    def keep(self, pages: list[int], threads: Threads) -> None:
        """Hold as many of these pages in memory as fit, in place of those before."""
        if not self.files:
            return
        kept = pages[: self.cache_bytes // self.layout.page_bytes]
        free = [self.in_memory.pop(page) for page in list(self.in_memory) if page not in kept]
        missing = [page for page in kept if page not in self.in_memory]
        self.in_memory |= {page: free.pop() if free else self._empty_page() for page in missing}
        list(threads.map(lambda page: self._load(page, self.all_nodes, self.in_memory[page]), missing))

    def columns(self, page: int, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`columns, lines`, such that `columns[lines[i]]` is the column of `nodes[i]`."""
        if page in self.in_memory:
            return self.in_memory[page], nodes.astype(np.int32, copy=False)
        distinct, lines = np.unique(nodes, return_inverse=True)
        columns = aligned_zeros((len(distinct), self.layout.page_rows // 64), np.uint64)
        self._load(page, distinct, columns)
        return columns, lines.astype(np.int32)

    def _load(self, page: int, nodes: np.ndarray, columns: np.ndarray) -> None:
        """Read the columns of ascending nodes, in runs of nodes that lie close together."""
        if not len(nodes):
            return
        node_bytes = np.int64(self.layout.segment_rows // 8)
        apart = (np.diff(nodes) * node_bytes > GAP_BYTES) | (np.diff(nodes * node_bytes // 2**20) > 0)
        bounds = [0, *(np.flatnonzero(apart) + 1).tolist(), len(nodes)]
        for start, stop in pairwise(bounds):
            first, size = int(nodes[start]), int(nodes[stop - 1] - nodes[start]) + 1
            wanted = slice(None) if size == stop - start else nodes[start:stop] - first
            for segment in self.layout.segments:
                file, offset = self._on_disk(page, segment, first)
                run = file.read(offset, np.empty((size, (segment.stop - segment.start) // 64), np.uint64))
                columns[start:stop, segment.start // 64 : segment.stop // 64] = run[wanted]

    def put_scores(self, page: int, scores: np.ndarray) -> None:
        """Keep the scores of a page that goes out of use, beside its bits."""
        if self.files:
            file, offset = self.files[page]
            file.write(offset + self.layout.page_bytes, scores)
        else:
            self.scores[page] = scores

    def take_scores(self, page: int, into: np.ndarray) -> None:
        if self.files:
            file, offset = self.files[page]
            file.read(offset + self.layout.page_bytes, into)
        else:
            into[:] = self.scores.pop(page)

    def close(self) -> None:
        self.in_memory, self.scores = {}, {}
        self.exits.close()
