"""Trees that learn a linear start's scores from the bits, for bits that come without their columns."""

import math
from dataclasses import replace

import numpy as np

from bitstore.layer.survey import spread_rows
from bitstore.learners.boosting.gradient_boosting import boost, paged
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
    scores, parts = linear.scores_behind(X, plan), []
    assert scores is not None
    ones, loss = np.ones(len(X)), SquaredError(0.0, 1.0)
    with locally(), paged(X, 1, plan) as pages:
        for y, output in zip(scores.T.astype(np.float64), np.eye(scores.shape[1]), strict=True):
            trees = boost(pages, y, ones, loss, TREES, seed=seed, directions=data.directions).trees
            parts.append(replace(trees, leaves=trees.leaves * output, baseline=trees.baseline * output))
    return Start(linear, TreeEnsemble.concatenate(parts))
