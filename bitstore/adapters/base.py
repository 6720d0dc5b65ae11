"""What the adapters share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.learners.estimators import Estimator
from bitstore.model.libraries import LibraryPredictor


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


class Adapter(Estimator):
    """A learner that hands `encoding`'s features to another library."""

    encoding: str
    predictor_: LibraryPredictor

    def _apply(self, method: str, X: Any) -> np.ndarray:
        X, plan = self._input(X)
        return self.predictor_.apply(method, X, plan)


def check_parameters(estimator: Any) -> None:
    """Raise the ValueError that `fit` would for a bad parameter, before the rows are unpacked for it."""
    if hasattr(estimator, "_parameter_constraints"):  # private in scikit-learn
        estimator._validate_params()
