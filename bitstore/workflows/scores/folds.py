"""Fitting on some rows and predicting the others."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.learners.base import BitLearner
from bitstore.learners.training_data import TrainingData
from bitstore.messages import option
from bitstore.runtime import Plan
from bitstore.workflows.inputs.dataset import fitted
from bitstore.workflows.inputs.models import as_model
from bitstore.workflows.metrics import Outcomes, guessed, outcomes_of

Split = tuple[TrainingData, TrainingData]
"""The training rows and the test rows."""


def check_folds(data: TrainingData, n_folds: int) -> None:
    n_units = data.splitter.n_units
    if data.splitter.times is not None:
        if not 1 <= n_folds < n_units or data.splitter.folds(n_folds + 1, 0).max() < n_folds:
            raise BitstoreError(
                f"The rows have too few different times for {n_folds} folds. Lower {option('folds')}."
            )
    elif not 2 <= n_folds <= n_units:
        units = "rows with a target" if data.splitter.groups is None else "groups"
        raise BitstoreError(
            f"{option('folds')} must be from 2 to the number of {units}, {n_units:,}; not {n_folds}."
        )


def cross_validation(data: TrainingData, n_folds: int, seed: int) -> Iterator[Split]:
    return ((data[train], data[test]) for train, test in data.splitter.splits(n_folds, seed))


def trivial_outcomes(train: TrainingData, test: TrainingData) -> Outcomes:
    """What the training rows' mean, or their largest class, would predict."""
    guess = train.mean() if train.classes is None else train.class_shares()
    return replace(guessed(guess, test.y), weights=test.sample_weight)


def held_out_outcomes(learner: Any, train: TrainingData, test: TrainingData, plan: Plan) -> Outcomes:
    if train.classes is not None and not np.ptp(train.y):  # a rare class fell wholly among the test rows
        shares = np.tile(train.class_shares(), (len(test), 1))
        outcomes = replace(trivial_outcomes(train, test), class_scores=shares)
        return outcomes if hasattr(learner, "predict_proba") else replace(outcomes, likelihoods=None)
    trained = fitted(learner, train, plan)
    if train.classes is None and not isinstance(trained, BitLearner):
        return Outcomes(test.y, trained.predict(test.X), test.sample_weight)
    outcomes = outcomes_of(as_model(trained), test.X, test.y, test.target.labels, plan)
    return replace(outcomes, weights=test.sample_weight)
