"""Every use of scikit-learn's private names. A test of each shows when a new release moves one."""

from typing import Any

import numpy as np


def check_parameters(estimator: Any) -> None:
    """Raise the ValueError that `fit` would for a bad parameter, before the rows are unpacked for it."""
    if hasattr(estimator, "_parameter_constraints"):
        estimator._validate_params()


def starting_scores(boosting: Any) -> np.ndarray:
    """The exact scores of a fitted gradient boosting model before its first tree."""
    return boosting._raw_predict_init(np.zeros((1, boosting.n_features_in_), np.float32))[0]
