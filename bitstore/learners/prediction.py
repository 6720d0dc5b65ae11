"""The one loop that applies a model to a `BitMatrix`, a block of rows at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bitstore.learners.tiles import in_source_order
from bitstore.matrix import BitMatrix, prefetched, spans
from bitstore.runtime import Plan, map_tasks, track

_FEWEST_ROWS = 512  # a smaller block is not worth a task of its own


def predict_blocks(
    function: Callable[..., np.ndarray],
    X: BitMatrix,
    *shared: Any,
    plan: Plan,
    result_bytes: int,
    row_bytes: int = 0,
    task_bytes: int = 0,
    block_rows: int = 4096,
    multiple_of: int = 1,
    label: str | None = "Predicting",
) -> np.ndarray:
    """`function(block, *shared)` for each block of X, joined into one array in the order of X.

    A row of the result takes `result_bytes`. A task takes `task_bytes`, and `row_bytes` for each of its
    rows. Blocks shrink with the budget, so a row's result must not depend on the others in its block, or
    only on those in its run of `multiple_of` rows.
    """
    if not len(X):  # one blank row gives the result's shape and type
        return function(BitMatrix.from_words(np.zeros((1, X.n_words), np.uint64), X.n_nodes), *shared)[:0]
    purpose = f"the results for {len(X):,} rows"
    kept = len(X) * (result_bytes + 16 * isinstance(X.rows, np.ndarray))
    plan = plan.reserve(kept, purpose, "take fewer rows at a time")
    plan = plan.reserve_tasks(task_bytes + X.scratch + multiple_of * row_bytes, purpose)
    most = min(block_rows, max(_FEWEST_ROWS, -(-len(X) // plan.workers)))
    step = plan.block_rows(row_bytes + 3 * result_bytes, most)
    if len(X) > step > X.chunk_rows > 0:  # a chunk that two blocks share is decoded twice
        step -= step % X.chunk_rows
    blocks = spans(len(X), multiple_of * max(1, step // multiple_of))
    X, order = in_source_order(X)
    parts = map_tasks(
        function, (prefetched(X[rows]) for rows in blocks), *shared, workers=plan.workers, ahead=2
    )
    with track(label, len(X)) as advance:
        for rows, part in zip(blocks, parts, strict=True):
            if not rows.start:
                results = np.empty((len(X), *part.shape[1:]), part.dtype)
            results[rows if isinstance(order, slice) else order[rows]] = part
            advance(len(part))
    return results
