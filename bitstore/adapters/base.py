"""What the adapters share: refusing a width that cannot fit, and predicting block by block."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn import config_context
from sklearn.base import is_classifier

from bitstore.adapters.predictors import Predictor
from bitstore.errors import BitstoreError
from bitstore.learners.base import BitLearner
from bitstore.learners.prediction import predict_blocks
from bitstore.learners.saveable import require
from bitstore.matrix import BitMatrix, spans
from bitstore.matrix.encodings import as_numbers, count_features
from bitstore.matrix.slabs import slab_bytes, slab_rows
from bitstore.runtime import Plan

# For the chunks in which scikit-learn computes distances, in MiB.
WORKING_MEMORY = 16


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
        X = self.encode(X)
        slab = slab_rows(count_features(X.n_nodes, self.encoding))
        shared = getattr(self._predictor(), method), self._unpacker(), slab
        # One row shows the size of a result, which for a transformer may be anything.
        first = _apply(BitMatrix.from_words(np.zeros((1, X.n_words), np.uint64), X.n_nodes), *shared)
        return predict_blocks(
            _apply,
            X,
            *shared,
            plan=Plan.of(self.memory),
            result_bytes=2 * first.nbytes,
            row_bytes=16 * X.n_words,
            task_bytes=slab_bytes(X.n_nodes, self.encoding) + WORKING_MEMORY * 2**20,
            block_rows=max(X.chunk_rows, 4 * slab),
            multiple_of=slab,
        )

    def _predict_codes(self, X: BitMatrix) -> np.ndarray:
        return self._streamed("predict", X)

    def predict(self, X: Any) -> np.ndarray:
        return self._predict_labels(X) if is_classifier(self) else self._streamed("predict", X)

    def check_state(self) -> None:
        super().check_state()
        predictor = self._predictor()
        require(
            isinstance(predictor, Predictor)
            and predictor.n_features == count_features(len(self.nodes_), self.encoding)
            and predictor.n_classes == (len(self.classes_) if is_classifier(self) else 0),
            "its predictor does not fit its nodes and classes",
        )


def _apply(
    block: BitMatrix, method: Callable[..., Any], unpack: Callable[..., np.ndarray], slab: int
) -> np.ndarray:
    words = block.words()
    with config_context(working_memory=WORKING_MEMORY):
        parts = (method(unpack(words[rows])) for rows in spans(len(words), slab))
        return np.concatenate([part.toarray() if issparse(part) else part for part in parts])
