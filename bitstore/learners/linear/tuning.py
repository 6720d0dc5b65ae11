"""Cross-validation of C. Every fold, value and class reads one matrix of distances."""

from collections.abc import Iterable

import numpy as np

from bitstore.learners.distances import Distances
from bitstore.learners.folds import Split, Splitter
from bitstore.learners.linear.dual import OUTPUTS, Models, Products, run_descent
from bitstore.learners.linear.problem import Problem
from bitstore.runtime import Plan, track

# Ranking values needs less precision than the final fit.
_TOL, _EPOCHS = 1e-3, 60
_LAST = 7  # only these values may be skipped: at a very small C the loss is flat, and rises by chance
_GROUPS = 256  # the fewest groups in a sample


def tuning_rows(
    problem: Problem, splitter: Splitter, most: int, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """At most `most` random rows, ascending, and how many rows of its group each one stands for.

    More rows of the same groups teach less than new groups do, so whole groups are drawn where they fit.
    """
    if len(splitter) <= most:
        return np.arange(len(splitter)), 1.0
    if splitter.groups is None:
        return _sample(problem, most, rng), 1.0
    share, rows = max(most / len(splitter), _GROUPS / splitter.n_units), np.arange(len(splitter))
    if share < 1:
        rows = rows[Splitter(problem.y, splitter.groups).holdout(share, int(rng.integers(2**31)))]
    if len(rows) <= most:
        return rows, 1.0
    return rows[_sample(problem.of_rows(rows), most, rng)], len(rows) / most


def _sample(problem: Problem, most: int, rng: np.random.Generator) -> np.ndarray:
    """Rare classes get more than their share of the rows, so that they count."""
    n_rows = len(problem.y)
    keys = rng.random(n_rows, np.float32)
    if problem.positives is not None:
        counts = np.bincount(problem.y)
        keys *= np.minimum(1, 8 * len(counts) * counts / n_rows).astype(np.float32)[problem.y]
    return np.sort(np.argpartition(keys, most)[:most])


def held_out_losses(
    distances: Distances,
    problem: Problem,
    values: np.ndarray,
    splits: Iterable[Split],
    plan: Plan,
) -> np.ndarray:
    """The mean held-out loss for each ascending C, each fit starting from the last.

    The search ends once the loss has risen twice in a row; the values not tried get NaN.
    """
    if problem.n_outputs > OUTPUTS:
        problem = problem.of_outputs(np.argsort(-np.bincount(problem.y), kind="stable")[:OUTPUTS])
    masks = np.repeat(np.array(list(splits)), problem.n_outputs, axis=0)
    training, testing = masks[:, 0] * problem.weights, masks[:, 1] * problem.weights
    targets = np.tile(problem.targets(), (len(masks) // problem.n_outputs, 1))
    if not problem.penalty:
        targets -= np.average(targets, axis=1, weights=training, keepdims=True)
    products, models = Products.of(distances, problem), Models.start(targets, training)
    losses = np.full(len(values), np.nan)
    with track("Choosing the regularisation", len(values)) as advance:
        for index, C in enumerate(values):
            np.multiply(training, C, out=models.costs)
            run_descent(products, models, problem.loss, _TOL, _EPOCHS, plan)
            losses[index] = np.average(problem.loss(models.scores, targets)[0], weights=testing)
            if index >= max(2, len(values) - _LAST) and losses[index - 2] < losses[index - 1] < losses[index]:
                break
            advance()
    return losses
