"""Trees that learn a linear start's scores from the bits, for bits that come without their columns."""

import math
from dataclasses import replace

import numpy as np

from bitstore.layer.survey import spread_rows
from bitstore.learners.boosting.gradient_boosting import Pages, boost, paged
from bitstore.learners.boosting.losses import SquaredError
from bitstore.learners.boosting.settings import BoostParameters
from bitstore.learners.training_data import TrainingData
from bitstore.model.linear_part import LinearPart
from bitstore.model.trees import Start, TreeEnsemble
from bitstore.runtime import Plan
from bitstore.runtime.parallel import locally

MOST_ROWS = 8192
TREES = BoostParameters(learning_rate=0.25, max_iter=64, max_leaf_nodes=24, l2_regularization=1.0)


def with_stand_in(linear: LinearPart, data: TrainingData, plan: Plan, seed: int) -> Start:
    if data.is_fold:  # it is scored on bits of the same store, and thrown away
        return Start(linear, None)
    X = data.X[spread_rows(len(data), MOST_ROWS // math.isqrt(len(linear.bias)), seed)]
    scores = linear.scores_behind(X, plan)
    assert scores is not None
    ones, loss, outputs = np.ones(len(X)), SquaredError(0.0, 1.0), np.eye(scores.shape[1])

    def fit(pages: Pages, at: int) -> TreeEnsemble:
        y = scores[:, at].astype(np.float64)
        trees = boost(pages, y, ones, loss, TREES, seed=seed, directions=data.directions).trees
        return replace(trees, leaves=trees.leaves * outputs[at], baseline=trees.baseline * outputs[at])

    with locally(), paged(X, 1, plan) as pages:
        parts = list(pages.map(fit, range(len(outputs))))
    return Start(linear, TreeEnsemble.concatenate(parts))
