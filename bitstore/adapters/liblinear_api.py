"""liblinear's C structures, filled straight from words.

Its Python wrapper would need a CSR matrix beside them, and a copy of both for each fold.
"""

import ctypes
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.matrix import (
    BitMatrix,
    as_numbers,
    count_features,
    map_blocks,
    nodes_per_feature,
    slab_rows,
    word_batches,
)
from bitstore.runtime import Plan, track

ENTRY = np.dtype([("index", np.intc), ("value", np.float64)], align=True)
"""liblinear's `feature_node`. Indices count from 1, and -1 ends a row."""

_heard = threading.local()


@cache
def library() -> Any:
    try:
        from liblinear import liblinear
    except ImportError:
        raise BitstoreError(
            "liblinear needs an extra package and a C++ compiler: pip install liblinear-official. "
            "The model `svm` solves the same problem without them."
        ) from None
    return liblinear


@ctypes.CFUNCTYPE(None, ctypes.c_char_p)
def _listen(message: bytes) -> None:
    # liblinear's only sign that it did not converge is a line in its log.
    if b"reaching max" in message:
        _heard.converged = False


def count_filled(X: BitMatrix, encoding: str, plan: Plan) -> np.ndarray:
    """For each word, how many features up to its end are not zero, over all rows."""
    nodes_per_feature(encoding)
    plan = plan.reserve_tasks(X.scratch + 64 * X.n_words, "counting the set bits", "fewer --nodes")
    step = plan.block_rows(32 * X.n_words, most=X.chunk_rows or 4096, share=0.25)
    blocks = map_blocks(_count_block, X, encoding, plan=plan, block_rows=step, label="Counting bits", ahead=1)
    return np.cumsum(sum(counts for _, counts in blocks))


def _count_block(words: np.ndarray, encoding: str) -> np.ndarray:
    if encoding == "bits":
        return np.bitwise_count(words).sum(0, np.int64)
    filled = (words.view(f"u{nodes_per_feature(encoding) // 8}") != 0).sum(0, np.int64)
    return filled.reshape(words.shape[1], -1).sum(1)


@dataclass(frozen=True)
class SparseRows:
    """Each row's entries from its place in `starts`: the features that are not zero, the bias, the end."""

    entries: np.ndarray
    starts: np.ndarray
    n_features: int

    @classmethod
    def of(cls, X: BitMatrix, encoding: str, n_filled: int, plan: Plan) -> "SparseRows":
        n_features = count_features(X.n_nodes, encoding)
        entries, starts = np.empty(n_filled + 2 * len(X), ENTRY), np.empty(len(X), np.int64)
        indices, at = np.append(np.arange(1, n_features + 2, dtype=np.intc), np.intc(-1)), 0
        with track("Unpacking", len(X)) as advance:
            for rows, words in word_batches(X, slab_rows(n_features), plan):
                values = np.ones((len(words), n_features + 2))
                values[:, :-2] = as_numbers(words, X.n_nodes, encoding, np.float64)
                filled = values != 0
                sizes = filled.sum(axis=1)
                starts[rows] = at + np.cumsum(sizes) - sizes
                part = entries[at : at + sizes.sum()]
                part["index"], part["value"] = np.broadcast_to(indices, filled.shape)[filled], values[filled]
                at += len(part)
                advance(len(words))
        return cls(entries, starts, n_features)

    def addresses(self, rows: np.ndarray) -> np.ndarray:
        return (self.entries.ctypes.data + ENTRY.itemsize * self.starts[rows]).astype(np.uintp)


@dataclass(frozen=True)
class Solution:
    model: Any
    converged: bool

    @property
    def weights(self) -> np.ndarray:
        """A view of liblinear's own, with classes in the order in which it met them."""
        n_scores = 1 if self.model.nr_class == 2 else self.model.nr_class
        return np.ctypeslib.as_array(self.model.w, (self.model.nr_feature + 1, n_scores))

    def weights_by_class(self, n_classes: int) -> np.ndarray:
        """A copy in the order of the classes. The one score of two classes speaks for the second."""
        if not n_classes:
            return self.weights.copy()
        labels = self.model.get_labels()
        return (
            self.weights * (1 if labels[0] else -1) if n_classes == 2 else self.weights[:, np.argsort(labels)]
        )

    def predict(self, rows: SparseRows, chosen: np.ndarray) -> np.ndarray:
        api = library()
        pointer = ctypes.POINTER(api.feature_node)
        addresses = rows.addresses(chosen).tolist()
        return np.array([api.liblinear.predict(self.model, ctypes.cast(row, pointer)) for row in addresses])


def solve(
    rows: SparseRows, chosen: np.ndarray, y: np.ndarray, options: str, grid: Sequence[float]
) -> Iterator[Solution]:
    """Fit the chosen rows at each C in turn, each time starting from the solution before."""
    api = library()
    targets, addresses = y[chosen].astype(np.float64), rows.addresses(chosen)
    problem = api.problem.__new__(api.problem)
    problem.l, problem.n, problem.bias = len(chosen), rows.n_features + 1, 1.0
    problem.y = targets.ctypes.data_as(ctypes.POINTER(ctypes.c_double))
    problem.x = addresses.ctypes.data_as(ctypes.POINTER(ctypes.POINTER(api.feature_node)))
    settings = api.parameter(options + " -q")
    api.liblinear.set_print_string_function(_listen)
    for C in grid:
        settings.C, _heard.converged = C, True
        solution = Solution(api.toPyModel(api.liblinear.train(problem, settings)), _heard.converged)
        settings.init_sol = solution.model.w  # it lives until the next solution replaces it
        yield solution
