"""`KernelClassifier` and `KernelRegressor`."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from bitstore.errors import BitstoreError
from bitstore.learners.base import BitLearner
from bitstore.learners.default.blend import BlendedReadout, fit_blend
from bitstore.learners.default.exact import ExactReadout, fit_exact
from bitstore.learners.default.objectives import Classes, Numbers, Objective
from bitstore.learners.random_layer import seed_from
from bitstore.learners.settings import check_positive
from bitstore.learners.tiles import in_source_order
from bitstore.matrix import BitMatrix, prefetched, spans
from bitstore.runtime import Memory, Plan, map_tasks, one_blas_thread, track

EXACT_ROWS = 3000
SOLVERS = ("auto", "exact", "blend")

Readout = ExactReadout | BlendedReadout


def _predict_block(block: BitMatrix, readout: Readout) -> np.ndarray:
    return readout.predict(block)


def _relative(X: BitMatrix, y: np.ndarray, weights: np.ndarray) -> tuple[BitMatrix, np.ndarray, np.ndarray]:
    """The rows that have a weight, scaled to a mean of 1. Equal weights stay a view that takes no memory."""
    if not weights.all():
        X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
    return X, y, weights / weights.mean() if weights.strides[0] else np.broadcast_to(1.0, len(weights))


class _KernelModel(BitLearner):
    readout_: Readout
    alpha_: float | None

    def __init__(
        self,
        alpha: float | None = None,
        solver: str = "auto",
        time_limit: float | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        random_state: Any = 0,
        memory: Memory = None,
    ) -> None:
        self.alpha = alpha
        self.solver = solver
        self.time_limit = time_limit
        self.checkpoint = checkpoint
        self.random_state = random_state
        self.memory = memory

    def _fit(self, X: BitMatrix, y: np.ndarray, weights: np.ndarray, objective: Objective) -> None:
        if self.solver not in SOLVERS:
            raise BitstoreError(f"There is no solver {self.solver!r}. Choose from: {', '.join(SOLVERS)}.")
        for name in ("alpha", "time_limit"):
            if getattr(self, name) is not None:
                check_positive(name, getattr(self, name))
        common = (X, y, weights, objective, self.alpha, Plan.of(self.memory))
        fitted: tuple[Readout, float | None, float]
        # BLAS threads gain little at these sizes, stall on a busy machine and change the rounding.
        with one_blas_thread():
            if self.solver == "exact" or (self.solver == "auto" and len(X) <= EXACT_ROWS):
                fitted = fit_exact(*common)
            else:
                fitted = fit_blend(*common, seed_from(self.random_state), self.time_limit, self.checkpoint)
        self.readout_, self.alpha_, self.validation_error_ = fitted

    def _predicted(self, X: BitMatrix, result_bytes: int) -> Iterator[tuple[Any, np.ndarray]]:
        """The rows of each block, and what the readout says of them."""
        readout = self.readout_
        X, order = in_source_order(X[:, : readout.n_nodes])
        purpose = f"predicting {len(X):,} rows"
        plan = Plan.of(self.memory).reserve(readout.nbytes + len(X) * result_bytes, purpose)
        plan = plan.reserve_tasks(2**24 + X.scratch, purpose)
        step = plan.block_rows(readout.row_bytes, most=max(512, min(4096, -(-len(X) // plan.workers))))
        blocks = spans(len(X), step)
        results = map_tasks(
            _predict_block, (prefetched(X[rows]) for rows in blocks), readout, workers=plan.workers, ahead=2
        )
        with track("Predicting", len(X)) as advance:
            for rows, result in zip(blocks, results, strict=True):
                yield rows if isinstance(order, slice) else order[rows], result
                advance(len(result))

    def saved_state(self) -> dict[str, Any]:
        return {**super().saved_state(), "checkpoint": None}  # a model holds no local path


class KernelClassifier(ClassifierMixin, _KernelModel):
    """The default classifier. It sets its own regularisation and gives calibrated probabilities.

    Up to 3,000 rows it is kernel ridge on `exp(-H / mean H)`, H the Hamming distance, solved exactly.
    Past that it blends such a kernel with boosted trees on the same bits, in time that grows with the
    rows and with a model that does not. `solver` forces either way; `alpha` fixes the ridge.

    A long fit returns its best model so far after about `time_limit` seconds, and with a `checkpoint`
    path goes on where it was interrupted. `validation_error_` is the error on rows left out of fitting.
    """

    def __init__(
        self,
        alpha: float | None = None,
        solver: str = "auto",
        class_weight: Any = None,
        time_limit: float | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        random_state: Any = 0,
        memory: Memory = None,
    ) -> None:
        super().__init__(alpha, solver, time_limit, checkpoint, random_state, memory)
        self.class_weight = class_weight

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "KernelClassifier":
        X, codes, weights = _relative(*self._training_classes(X, y, sample_weight, self.class_weight))
        self._fit(X, codes, weights, Classes(len(self.classes_)))
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        X = self._bits(X)
        shares = np.empty((len(X), len(self.classes_)))
        for rows, result in self._predicted(X, 8 * len(self.classes_)):
            shares[rows] = result
        return shares

    def predict(self, X: Any) -> np.ndarray:
        X = self._bits(X)
        labels = np.empty(len(X), self.classes_.dtype)
        for rows, result in self._predicted(X, labels.itemsize):
            labels[rows] = self.classes_[result.argmax(axis=1)]
        return labels


class KernelRegressor(RegressorMixin, _KernelModel):
    """The default regressor: `KernelClassifier`'s method under squared error.

    `validation_error_` is the RMSE on rows left out of fitting.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "KernelRegressor":
        X, values, weights = _relative(*self._training_numbers(X, y, sample_weight))
        centre = float(np.average(values, weights=weights))
        self._fit(X, values, weights, Numbers(centre, float(values.std()) or 1.0))
        return self

    def predict(self, X: Any) -> np.ndarray:
        X = self._bits(X)
        values = np.empty(len(X))
        for rows, result in self._predicted(X, 8):
            values[rows] = result
        return values
