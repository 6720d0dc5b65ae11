"""The base class of regressors that give intervals around their predictions."""

from typing import Any

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.learners.base import BitRegressor
from bitstore.learners.boosting.intervals import Intervals
from bitstore.runtime import Plan


class IntervalRegressor(BitRegressor):
    """A subclass's `fit` sets `intervals_` from rows that it held out."""

    intervals_: Intervals | None = None

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """The (rows, 2) bounds that hold the target for about this share of rows like the training ones."""
        X = self.encode(X)
        if self.intervals_ is None:
            raise BitstoreError(
                "This model has no intervals, since it held out no rows or was saved before bitstore gave "
                "them. Train it again, with early stopping and on 50 rows or more."
            )
        return self.intervals_.bounds(X, self.predict(X), coverage, Plan.of(self.memory))

    def check_state(self) -> None:
        super().check_state()
        if self.intervals_:
            self.intervals_.check_nodes(len(self.nodes_))
