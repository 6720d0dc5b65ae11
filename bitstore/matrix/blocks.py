"""The block reader: passes over a matrix on Dask, inside a plan."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from bitstore.matrix.lazy import LazyWords
from bitstore.matrix.sources import InMemory, Stacked
from bitstore.runtime import Plan, map_tasks, on_cluster, track

Result = TypeVar("Result")
Matrix = TypeVar("Matrix", bound=LazyWords)

# Large enough to hide the cost of a task, small enough for an allocator to reuse.
_LOAD_BYTES = 2**22
_LOAD_CHUNKS = 32


def spans(size: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def without_layer(X: Matrix) -> Matrix:
    """The matrix without its layer, which need not travel with each task."""
    return type(X)(X.source, X.rows, X.nodes)


def prefetched(X: Matrix) -> Matrix:
    """`without_layer(X)` for a task that is about to be queued. The disk reads ahead for it."""
    if not (X.in_memory or on_cluster()):
        X.expect(range(len(X)), range(X.n_words))
    return without_layer(X)


def _run_step(item: tuple[LazyWords, list[np.ndarray]], step: Callable[..., Result], *shared: Any) -> Result:
    block, per_row = item
    return step(block.words(), *per_row, *shared)


def map_blocks(
    step: Callable[..., Result],
    X: LazyWords,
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


def _read_tile(tile: LazyWords) -> np.ndarray:
    return tile.words()


def _by_chunks(X: LazyWords, most_rows: int) -> list[np.ndarray]:
    """The rows in the source's order, in groups that split no chunk, and share several if they fit."""
    numbers = X.source_rows()
    order = np.argsort(numbers, kind="stable")
    starts = np.flatnonzero(np.diff(numbers[order] // X.chunk_rows, prepend=-1))
    # A group takes chunks until it has `step` rows, or so many chunks that its task is worth its cost.
    step = max(1, most_rows - X.chunk_rows + 1)
    sizes = np.maximum(np.diff(starts, append=len(order)), step // _LOAD_CHUNKS)
    groups = (np.cumsum(sizes) - sizes) // step
    return np.split(order, starts[1:][np.diff(groups) > 0])


def load(X: LazyWords, plan: Plan) -> np.ndarray:
    """`X.words()`, read in parallel, and in the order of the source however the rows are shuffled."""
    if X.in_memory:
        return X.words()
    width = max(128, _LOAD_BYTES // (8 * X.chunk_rows))
    groups = _by_chunks(X, _LOAD_BYTES // (8 * min(width, X.n_words)))
    tiles = [(rows, first) for rows in groups for first in range(0, X.n_words, width)]
    parts = (prefetched(X[rows, 64 * first : 64 * (first + width)]) for rows, first in tiles)
    words = np.empty((len(X), X.n_words), np.uint64)
    for (rows, first), part in zip(
        tiles, map_tasks(_read_tile, parts, workers=plan.workers, ahead=2), strict=True
    ):
        words[rows, first : first + width] = part
    return words


def cached(X: Matrix, plan: Plan) -> Matrix:
    """The same matrix with as many leading rows held in memory as `plan.spare` allows.

    Reserve everything else first. A fixed head serves repeated scans better than evicting would.
    On a cluster nothing is cached, so that bits do not flow through the client. Chosen nodes are held
    side by side and numbered from 0, so the result keeps the layer only if they are its first nodes.
    """
    reading = plan.workers * (X.scratch + 2 * _LOAD_BYTES)
    n_rows = min(len(X), (plan.spare - reading) // (8 * X.n_words + 24))
    is_prefix = isinstance(X.nodes, range) and X.nodes.start == 0
    if on_cluster() or n_rows < 1 or (X.in_memory and (is_prefix or n_rows < len(X))):
        return X
    head = InMemory(load(X[:n_rows], plan))
    source = head if n_rows == len(X) else Stacked(head, n_rows, X[n_rows:])
    return type(X)(source, range(len(X)), range(X.n_nodes), X.layer if is_prefix else None)
