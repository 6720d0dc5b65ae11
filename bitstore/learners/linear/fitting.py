"""Choosing the solver, and C by cross-validation. Neither depends on the budget."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bitstore.learners.distances import Distances, all_distances
from bitstore.learners.folds import Split, Splitter
from bitstore.learners.linear import dual, primal
from bitstore.learners.linear.dual import OUTPUTS, Models, Products, run_descent
from bitstore.learners.linear.objective import LinearFit, Objective
from bitstore.learners.passes import reserve_pass
from bitstore.matrix import BitMatrix, cached
from bitstore.messages import option, parameter
from bitstore.model.predictor import in_source_order
from bitstore.runtime import Plan, one_blas_thread, track

MOST_DUAL_ROWS = 32_768  # their distances take 4.3 GB

# Ranking values needs less precision than the final fit.
_TOL, _EPOCHS = 1e-3, 60
_LAST = 7  # only these values may be skipped: at a very small C the loss is flat, and rises by chance
_GROUPS = 256  # the fewest groups in a sample


@dataclass(frozen=True)
class Search:
    values: np.ndarray
    """The candidates for C, ascending."""
    splitter: Splitter
    folds: int
    most_rows: int
    seed: int


def uses_dual(X: BitMatrix) -> bool:
    if X.n_nodes > primal.MOST_NODES:
        return len(X) <= MOST_DUAL_ROWS
    return len(X) <= min(4096, 2 * X.n_nodes)


# Dask owns the cores, and with one BLAS thread no sum depends on their number.
@one_blas_thread()
def fit_linear(
    X: BitMatrix, objective: Objective, search: Search, tol: float, max_iter: int, plan: Plan
) -> tuple[LinearFit, int, np.ndarray]:
    """The model, the index of its C, and the held-out loss of each candidate."""
    X, order = in_source_order(X)
    objective = objective.of_rows(order)
    purpose = f"a linear model of {len(X):,} rows, {X.n_nodes:,} nodes and {objective.n_outputs:,} output(s)"
    per_row = 16 + 8 * isinstance(X.rows, np.ndarray) + 32 * isinstance(order, np.ndarray)
    plan = plan.reserve(
        8 * X.n_nodes * objective.n_outputs + per_row * len(X), purpose, f"use fewer {option('nodes')}"
    )
    rng, together = np.random.default_rng(search.seed), min(objective.n_outputs, OUTPUTS)
    losses = np.full(len(search.values), np.nan)
    tuned = len(search.values) > 1 and len(X) > 1
    splitter = search.splitter[order]
    rows, repeats = tuning_rows(objective, splitter, search.most_rows, rng) if tuned else (np.arange(0), 1.0)
    folds = min(search.folds, len(rows))
    tuning_bytes = dual.working_bytes(len(rows), folds * together)

    def choose(distances: Distances) -> None:
        splits = splitter[rows].splittable().splits(folds, search.seed)
        losses[:] = held_out_losses(distances, objective.of_rows(rows), search.values * repeats, splits, plan)

    if not uses_dual(X):
        caching, solving = primal.plan_primal(plan, X, objective, purpose)
        if tuned:
            plan.reserve(tuning_bytes, "cross-validation", f"give {parameter('C')}")
            with all_distances(X[rows], plan, tuning_bytes) as distances:
                choose(distances)
            del distances
        best = _best(losses)
        fit = primal.solve_primal(cached(X, caching), objective, search.values[best], tol, max_iter, solving)
        return fit, best, losses
    sampled = 0 < len(rows) < len(X)
    later = max(tuning_bytes + 4 * len(rows) ** 2 * sampled, dual.working_bytes(len(X), together))
    solving = reserve_pass(plan.reserve(later, purpose), X, together, purpose)
    with all_distances(X, plan, solving.reserved - plan.reserved) as distances:
        if tuned:
            choose(distances.among(rows) if sampled else distances)
        best = _best(losses)
        fit = dual.solve_dual(X, distances, objective, search.values[best], tol, max_iter, solving)
    return fit, best, losses


def _best(losses: np.ndarray) -> int:
    return len(losses) // 2 if np.isnan(losses).all() else int(np.nanargmin(losses))


def tuning_rows(
    objective: Objective, splitter: Splitter, most: int, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """At most `most` random rows, ascending, and how many rows of its group each one stands for.

    More rows of the same groups teach less than new groups do, so whole groups are drawn where they fit.
    """
    if len(splitter) <= most:
        return np.arange(len(splitter)), 1.0
    if splitter.groups is None:
        return _sample(objective, most, rng), 1.0
    share, rows = max(most / len(splitter), _GROUPS / splitter.n_units), np.arange(len(splitter))
    if share < 1:
        rows = rows[Splitter(objective.y, splitter.groups).holdout(share, int(rng.integers(2**31)))]
    if len(rows) <= most:
        return rows, 1.0
    return rows[_sample(objective.of_rows(rows), most, rng)], len(rows) / most


def _sample(objective: Objective, most: int, rng: np.random.Generator) -> np.ndarray:
    """Rare classes get more than their share of the rows, so that they count."""
    n_rows = len(objective.y)
    keys = rng.random(n_rows, np.float32)
    if objective.positives is not None:
        counts = np.bincount(objective.y)
        keys *= np.minimum(1, 8 * len(counts) * counts / n_rows).astype(np.float32)[objective.y]
    return np.sort(np.argpartition(keys, most)[:most])


def held_out_losses(
    distances: Distances, objective: Objective, values: np.ndarray, splits: Iterable[Split], plan: Plan
) -> np.ndarray:
    """The mean held-out loss for each ascending C, each fit starting from the last.

    Every fold, value and class reads one matrix of distances. The search ends once the loss has risen twice
    in a row, and the values not tried get NaN.
    """
    if objective.n_outputs > OUTPUTS:
        objective = objective.of_outputs(np.argsort(-np.bincount(objective.y), kind="stable")[:OUTPUTS])
    masks = np.repeat(np.array(list(splits)), objective.n_outputs, axis=0)
    training, testing = masks[:, 0] * objective.weights, masks[:, 1] * objective.weights
    targets = np.tile(objective.targets(), (len(masks) // objective.n_outputs, 1))
    if not objective.penalty:
        targets -= np.average(targets, axis=1, weights=training, keepdims=True)
    products, models = Products.of(distances, objective), Models.start(targets, training)
    losses = np.full(len(values), np.nan)
    with track("Choosing the regularisation", len(values)) as advance:
        for index, C in enumerate(values):
            np.multiply(training, C, out=models.costs)
            run_descent(products, models, objective.loss, _TOL, _EPOCHS, plan)
            losses[index] = np.average(objective.loss(models.scores, targets)[0], weights=testing)
            if index >= max(2, len(values) - _LAST) and losses[index - 2] < losses[index - 1] < losses[index]:
                break
            advance()
    return losses
