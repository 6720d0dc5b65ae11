"""`Predictor`, a fitted function of bits, and the one loop that applies a function a block at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bitstore.io.arrays import ascends
from bitstore.matrix import STRIP_WORDS, BitMatrix, prefetched, spans, without_layer
from bitstore.model.fields import Plain
from bitstore.model.linear_part import LinearPart
from bitstore.model.links import OutputKind
from bitstore.runtime import Plan, map_tasks, track

_FEWEST_ROWS = 512  # a smaller block is not worth a task of its own
_CLASS_CELLS = 2**21  # probabilities held at once while only the classes are wanted


@dataclass(eq=False, repr=False)
class Predictor(Plain):
    """A function of a model's nodes, with classes and clusters numbered from 0. This base predicts nothing.

    A row's result does not depend on the other rows, the budget or the workers.
    """

    @property
    def output(self) -> OutputKind | None:
        return None

    @property
    def n_classes(self) -> int:
        return 0

    @property
    def linear_parts(self) -> list[LinearPart]:
        """The parts that read the raw cells behind the bits. With any, X must have the model's layer."""
        return []

    def outputs(self, X: BitMatrix, plan: Plan) -> np.ndarray:
        """What `output` names: a number for each row, or a column for each class or cluster."""
        raise NotImplementedError

    def codes(self, X: BitMatrix, plan: Plan) -> np.ndarray:
        """Each row's most likely class or nearest cluster."""
        return self.weighted_codes(X, None, plan)

    def weighted_codes(self, X: BitMatrix, thresholds: np.ndarray | None, plan: Plan) -> np.ndarray:
        """`decide` on the outputs, without holding those of all rows."""
        codes = np.empty(len(X), np.int32)
        for rows in spans(len(X), max(1, _CLASS_CELLS // self.n_classes)):
            codes[rows] = decide(self.outputs(X[rows], plan), thresholds)
        return codes

    def compact(self) -> "tuple[Predictor, np.ndarray] | None":
        """An equal predictor that reads fewer nodes, and their positions, if there is one."""
        return None

    def node_weights(self, n_nodes: int) -> np.ndarray | None:
        """For each node, the size of its weights or the rows that it splits, if the predictor has those."""
        return None

    def node_importances(self, n_nodes: int) -> np.ndarray | None:
        """How much the predictions rely on each node, if that is known without rows."""
        return self.node_weights(n_nodes)

    def check_nodes(self, n_nodes: int) -> None:
        """Override this to `require` that a loaded predictor takes this many nodes."""


def decide(outputs: np.ndarray, thresholds: np.ndarray | None) -> np.ndarray:
    """For each row, the class whose output is the largest multiple of its threshold."""
    return (outputs if thresholds is None else outputs / thresholds).argmax(axis=1)


def predict_blocks(
    function: Callable[..., np.ndarray],
    X: BitMatrix,
    *shared: Any,
    plan: Plan,
    result_bytes: int,
    per_row: tuple[np.ndarray | None, ...] = (),
    row_bytes: int = 0,
    task_bytes: int = 0,
    block_rows: int = 4096,
    multiple_of: int = 1,
    label: str | None = "Predicting",
) -> np.ndarray:
    """`function(block, *per_row, *shared)` for each block of X, joined into one array in the order of X.

    Each call gets its own rows of the `per_row` arrays, and None for None.

    A row of the result takes `result_bytes`. A task takes `task_bytes`, and `row_bytes` for each of its
    rows. Blocks shrink with the budget, so a row's result must not depend on the others in its block, or
    only on those in its run of `multiple_of` rows.
    """
    if not len(X):  # one blank row gives the result's shape and type
        blank = BitMatrix.from_words(np.zeros((1, X.n_words), np.uint64), X.n_nodes)
        return function(blank, *(None for _ in per_row), *shared)[:0]
    purpose = f"the results for {len(X):,} rows"
    kept = len(X) * (result_bytes + 16 * isinstance(X.rows, np.ndarray))
    plan = plan.reserve(kept, purpose, "take fewer rows at a time")
    if len(X) == 1 and task_bytes + X.scratch + row_bytes <= plan.room:  # planning tasks would take longer
        return function(without_layer(X), *per_row, *shared)
    plan = plan.reserve_tasks(task_bytes + X.scratch + multiple_of * row_bytes, purpose)
    most = min(block_rows, max(_FEWEST_ROWS, -(-len(X) // plan.workers)))
    step = plan.block_rows(row_bytes + 3 * result_bytes, most)
    if len(X) > step > X.chunk_rows > 0:  # a chunk that two blocks share is decoded twice
        step -= step % X.chunk_rows
    blocks = spans(len(X), multiple_of * max(1, step // multiple_of))
    X, order = in_source_order(X)
    places: list[Any] = blocks if isinstance(order, slice) else [order[rows] for rows in blocks]
    items = (
        (prefetched(X[rows]), *(None if values is None else values[own] for values in per_row))
        for rows, own in zip(blocks, places, strict=True)
    )
    parts = map_tasks(_call, items, function, *shared, workers=plan.workers, ahead=2)
    with track(label, len(X)) as advance:
        for rows, own, part in zip(blocks, places, parts, strict=True):
            if not rows.start:
                results = np.empty((len(X), *part.shape[1:]), part.dtype)
            results[own] = part
            advance(len(part))
    return results


def _call(item: tuple[Any, ...], function: Callable[..., np.ndarray], *shared: Any) -> np.ndarray:
    return function(*item, *shared)


def in_source_order(X: BitMatrix) -> tuple[BitMatrix, slice | np.ndarray]:
    """`X[order], order`, such that consecutive rows share chunks however X was shuffled."""
    if ascends(X.rows, strictly=False):
        return without_layer(X), slice(None)
    order = np.argsort(X.rows, kind="stable")
    return without_layer(X)[order], order


def strips(X: BitMatrix) -> Iterator[np.ndarray]:
    """The words of each strip of the matrix, read as it is due, while the disk fetches the next."""
    step = 64 * STRIP_WORDS
    for nodes in spans(X.n_nodes, step):
        if nodes.stop < X.n_nodes:
            prefetched(X[:, nodes.stop : nodes.stop + step])
        yield (X if X.n_nodes <= step else X[:, nodes]).words()
