"""What the adapters share: refusing a width that cannot fit, and predicting block by block."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn import config_context
from sklearn.base import is_classifier

from bitstore.errors import BitstoreError
from bitstore.learners.base import BitLearner
from bitstore.learners.external.predictors import Predictor
from bitstore.matrix import BitMatrix, map_blocks, spans, words_for
from bitstore.matrix.batches import reading_bytes
from bitstore.matrix.encodings import as_numbers, count_features
from bitstore.runtime import Memory, Plan

SLAB_CELLS = 2**21
# For the chunks in which scikit-learn computes distances, in MiB.
WORKING_MEMORY = 16


def slab_rows(n_features: int) -> int:
    """Rows that are unpacked together. It follows from the width alone, as rounding in BLAS depends on it."""
    return min(1024, 2 ** max(0, (SLAB_CELLS // n_features).bit_length() - 1))


def slab_bytes(n_nodes: int, encoding: str) -> int:
    """The most that a slab takes at this width or any smaller one: its words, integers and floats."""
    n_features = count_features(n_nodes, encoding)
    cells = min(1024 * n_features, max(SLAB_CELLS, n_features))
    return cells * (9 if encoding == "bits" else 24) + 16 * words_for(n_nodes)


def plan_width(
    memory: Memory, X: BitMatrix, need: Callable[[int], float], learner: str, way_out: str = "take fewer rows"
) -> Plan:
    """Reserve `need(X.n_nodes)`, or refuse with the largest number of nodes that fits.

    `need` must not fall as nodes are added. `way_out` is the advice when even one node is too many.
    """
    plan, reading = Plan.of(memory), reading_bytes(X)
    widest = bisect_right(range(1, X.n_nodes + 1), float(plan.room - reading), key=need)
    return plan.reserve(
        reading + need(X.n_nodes),
        f"{learner} on {len(X):,} rows and {X.n_nodes:,} nodes",
        f"--nodes {widest}, the most that fits" if widest else way_out,
    )


def stratified_ranks(y: np.ndarray, seed: int) -> np.ndarray:
    """Each row's place in the order of the target, ties at random. Every k-th place is a stratified share."""
    shuffled, ranks = np.random.default_rng(seed).permutation(len(y)), np.empty(len(y), np.int64)
    ranks[shuffled[np.argsort(y[shuffled], kind="stable")]] = np.arange(len(y))
    return ranks


@contextmanager
def refusals_of(library: str) -> Iterator[None]:
    """A library's objection to a parameter or to the data, as a refusal of ours."""
    try:
        yield
    except BitstoreError:
        raise
    except ValueError as error:
        reason = str(error).split("Stack trace:")[0].strip()
        raise BitstoreError(f"{library} cannot go on: {reason}") from error


class Adapter(BitLearner):
    """A learner that hands `encoding`'s features to another library."""

    encoding: str

    def _predictor(self) -> Any:
        """What predicts from features, with classes numbered from 0."""
        return self.predictor_

    def _unpacker(self) -> Callable[[np.ndarray], np.ndarray]:
        """From words to the features that the predictor takes."""
        return partial(as_numbers, n_nodes=len(self.nodes_), encoding=self.encoding)

    def _streamed(self, method: str, X: Any) -> np.ndarray:
        X = self._bits(X)
        shared = getattr(self._predictor(), method), self._unpacker()
        slab = slab_rows(count_features(X.n_nodes, self.encoding))
        # One row's result gives the shape and type of all.
        first = _apply(X[:1].words() if len(X) else np.zeros((1, X.n_words), np.uint64), *shared, slab)
        plan = Plan.of(self.memory).reserve(
            2 * len(X) * first.nbytes, f"the results of {len(X):,} rows", "predict fewer rows at once"
        )
        plan = plan.reserve_tasks(
            X.scratch + slab_bytes(X.n_nodes, self.encoding) + WORKING_MEMORY * 2**20, "predicting"
        )
        fitting = plan.block_rows(16 * X.n_words + 8 * first.nbytes, most=max(X.chunk_rows, 4 * slab))
        results = np.empty((len(X), *first.shape[1:]), first.dtype)
        step = slab * max(1, fitting // slab)
        for rows, part in map_blocks(
            _apply, X, *shared, slab, plan=plan, block_rows=step, label="Predicting"
        ):
            results[rows] = part
        return results

    def predict(self, X: Any) -> np.ndarray:
        predictions = self._streamed("predict", X)
        return self.classes_[predictions] if is_classifier(self) else predictions

    def restore_state(self, state: dict[str, Any]) -> None:
        super().restore_state(state)
        predictor = self._predictor()
        if not (
            isinstance(predictor, Predictor)
            and predictor.n_features == count_features(len(self.nodes_), self.encoding)
            and predictor.n_classes == (len(self.classes_) if is_classifier(self) else 0)
        ):
            raise ValueError("its predictor does not fit its nodes and classes")


def _apply(
    words: np.ndarray, method: Callable[..., Any], unpack: Callable[..., np.ndarray], slab: int
) -> np.ndarray:
    with config_context(working_memory=WORKING_MEMORY):
        parts = (method(unpack(words[rows])) for rows in spans(len(words), slab))
        return np.concatenate([part.toarray() if issparse(part) else part for part in parts])
