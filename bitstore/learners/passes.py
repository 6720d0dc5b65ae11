"""One pass over the bits: scores `X @ weights`, a step on them, and sums `X.T @ values`.

Blocks follow from the shape alone and are added in order, so a budget never changes a sum.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from bitstore.kernels.linear import FEW_COLUMNS, times, transposed_times
from bitstore.matrix import BitMatrix, prefetched, spans
from bitstore.model.linear import BLOCK_CELLS, STRIP_NODES, WHOLE_ROW_NODES
from bitstore.runtime import Plan, map_tasks, track

Step = Callable[..., tuple[np.ndarray | None, Any]]
"""From a block's scores, its `per_row` arrays and the shared arguments: the values to sum, and a result."""

_Item = tuple[BitMatrix, list[np.ndarray]]
_Parts = Iterable[tuple[slice, np.ndarray]]


def _block_rows(X: BitMatrix, n_columns: int) -> int:
    rows = 8192
    if X.n_nodes <= WHOLE_ROW_NODES:  # blocks are the tasks: enough of them to share, if each is worth it
        while rows > 1024 and len(X) < 8 * rows and rows * X.n_nodes * max(n_columns, 8) > 2**28:
            rows //= 2
    while rows > 64 and rows * n_columns > BLOCK_CELLS:
        rows //= 2
    return rows


def reserve_pass(plan: Plan, X: BitMatrix, n_columns: int, purpose: str, way_out: str = "") -> Plan:
    """Set aside what the tasks of a pass take."""
    nodes = X.n_nodes if X.n_nodes <= WHOLE_ROW_NODES else STRIP_NODES
    # The words, those of the rows that count and, for the tables of many columns, a transpose and padding.
    copies, columns = (2, 2 * FEW_COLUMNS) if n_columns <= FEW_COLUMNS else (3, n_columns + 16)
    rows = min(len(X), 8192)
    size = copies * rows * nodes // 8 + 32 * nodes * columns + 64 * min(rows * columns, BLOCK_CELLS)
    return plan.reserve_tasks(size + X.scratch, purpose, way_out)


def sweep(
    X: BitMatrix,
    weights: np.ndarray | None,
    step: Step,
    *shared: Any,
    per_row: tuple[np.ndarray, ...] = (),
    sums: np.ndarray | None = None,
    plan: Plan,
    label: str | None = None,
) -> Iterator[tuple[slice, Any]]:
    """Yield `(rows, the step's result)` for each block, and add `X.T @ its values` to `sums`."""
    block_rows = _block_rows(X, max(array.shape[1] for array in (weights, sums) if array is not None))
    blocks = spans(len(X), block_rows)
    items = ((X[rows], [array[rows] for array in per_row]) for rows in blocks)
    if X.n_nodes <= WHOLE_ROW_NODES:
        items = ((prefetched(block), own) for block, own in items)
        results = map_tasks(_whole_rows, items, weights, step, shared, workers=plan.workers, ahead=2)
    else:
        results = (_by_strips(item, weights, step, shared, plan) for item in items)
    with track(label, len(X)) as advance:
        for rows, (parts, result) in zip(blocks, results, strict=True):
            for nodes, part in parts:
                sums[nodes] += part  # type: ignore[index]
            yield rows, result
            advance(rows.stop - rows.start)


def _whole_rows(item: _Item, weights: np.ndarray | None, step: Step, shared: tuple) -> tuple[_Parts, Any]:
    block, per_row = item
    words = block.words()
    values, result = step(None if weights is None else times(words, weights), *per_row, *shared)
    if values is None or not (used := values.any(axis=1)).any():
        return [], result
    words, values = (words, values) if used.all() else (words[used], values[used])
    return [(slice(None), transposed_times(words, values)[: block.n_nodes])], result


def _by_strips(
    item: _Item, weights: np.ndarray | None, step: Step, shared: tuple, plan: Plan
) -> tuple[_Parts, Any]:
    """Wide rows are read twice, a strip to a task, so that no task holds a sum for every node."""
    block, per_row = item
    pieces, scores = spans(block.n_nodes, STRIP_NODES), None
    if weights is not None:
        tiles = ((prefetched(block[:, nodes]), weights[nodes]) for nodes in pieces)
        parts = map_tasks(_strip_scores, tiles, workers=plan.workers, ahead=2)
        scores = sum(parts, np.zeros((len(block), weights.shape[1])))
    values, result = step(scores, *per_row, *shared)
    if values is None or not (used := values.any(axis=1)).any():
        return [], result
    block = block[used]
    used_strips = (prefetched(block[:, nodes]) for nodes in pieces)
    parts = map_tasks(_strip_sums, used_strips, values[used], workers=plan.workers, ahead=2)
    return zip(pieces, parts, strict=True), result


def _strip_scores(tile: tuple[BitMatrix, np.ndarray]) -> np.ndarray:
    return times(tile[0].words(), tile[1])


def _strip_sums(strip: BitMatrix, values: np.ndarray) -> np.ndarray:
    return transposed_times(strip.words(), values)[: strip.n_nodes]


def _given(_: None, values: np.ndarray) -> tuple[np.ndarray, None]:
    return values, None


def add_node_sums(X: BitMatrix, values: np.ndarray, sums: np.ndarray, plan: Plan) -> np.ndarray:
    """Add `X.T @ values` to the (nodes, columns) `sums`, and return them."""
    for _ in sweep(X, None, _given, per_row=(values,), sums=sums, plan=plan):
        pass
    return sums


def sample_rows(weights: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """Ascending rows, repeats allowed, drawn in proportion to their weights from equal slices of the total.

    When all the weights above zero are equal and at most `most`, each of those rows comes once.
    """
    size = min(most, int(np.count_nonzero(weights)))
    edges = np.cumsum(weights, dtype=np.float64)
    draws = (np.arange(size) + rng.uniform(0.001, 0.999, size)) * (edges[-1] / size)
    return np.searchsorted(edges, draws)
