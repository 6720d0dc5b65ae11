"""Cross-validation of C. Every fold, value and class reads one matrix of distances."""

import numpy as np

from bitstore.learners.distances import Distances
from bitstore.learners.linear.dual import OUTPUTS, Models, Products, run_descent
from bitstore.learners.linear.problem import Problem
from bitstore.runtime import Plan, track

# Ranking values needs less precision than the final fit.
_TOL, _EPOCHS = 1e-3, 60


def tuning_rows(problem: Problem, most: int, rng: np.random.Generator) -> np.ndarray:
    """At most `most` random rows, ascending. Rare classes get more than their share, so that they count."""
    n_rows = len(problem.y)
    if n_rows <= most:
        return np.arange(n_rows)
    keys = rng.random(n_rows, np.float32)
    if problem.positives is not None:
        counts = np.bincount(problem.y)
        keys *= np.minimum(1, 8 * len(counts) * counts / n_rows).astype(np.float32)[problem.y]
    return np.sort(np.argpartition(keys, most)[:most])


def held_out_losses(
    distances: Distances,
    problem: Problem,
    values: np.ndarray,
    n_folds: int,
    rng: np.random.Generator,
    plan: Plan,
) -> np.ndarray:
    """The mean held-out loss for each ascending C, each fit starting from the last.

    The search ends once the loss has risen twice in a row; the values not tried get NaN.
    """
    if problem.n_outputs > OUTPUTS:
        problem = problem.of_outputs(np.argsort(-np.bincount(problem.y), kind="stable")[:OUTPUTS])
    # Dealing rows out in order of their target stratifies the folds.
    folds = np.empty(len(distances), int)
    folds[np.lexsort((rng.random(len(folds)), problem.y))] = np.arange(len(folds)) % n_folds
    held_out = np.repeat(folds == np.arange(n_folds)[:, None], problem.n_outputs, axis=0)
    targets = np.tile(problem.targets(), (n_folds, 1))
    training, testing = ~held_out * problem.weights, held_out * problem.weights
    if not problem.penalty:
        targets -= np.average(targets, axis=1, weights=training, keepdims=True)
    products, models = Products.of(distances, problem), Models.start(targets, training)
    losses = np.full(len(values), np.nan)
    with track("Choosing the regularisation", len(values)) as advance:
        for index, C in enumerate(values):
            np.multiply(training, C, out=models.costs)
            run_descent(products, models, problem.loss, _TOL, _EPOCHS, plan)
            losses[index] = np.average(problem.loss(models.scores, targets)[0], weights=testing)
            if index >= 2 and losses[index - 2] < losses[index - 1] < losses[index]:
                break
            advance()
    return losses
