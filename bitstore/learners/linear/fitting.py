"""Choosing C and the solver. Both follow from the shape and the seed, never from the budget."""

from dataclasses import dataclass

import numpy as np

from bitstore.learners.distances import all_distances
from bitstore.learners.folds import Splitter
from bitstore.learners.linear import dual, hessian
from bitstore.learners.linear.primal import plan_primal, solve_primal
from bitstore.learners.linear.problem import Problem, Solution
from bitstore.learners.linear.tuning import held_out_losses, tuning_rows
from bitstore.learners.passes import reserve_pass
from bitstore.matrix import BitMatrix, cached
from bitstore.model.predictor import in_source_order
from bitstore.runtime import Plan, one_blas_thread

MOST_DUAL_ROWS = 32_768  # their distances take 4.3 GB


@dataclass(frozen=True)
class Search:
    values: np.ndarray
    """The candidates for C, ascending."""
    splitter: Splitter
    folds: int
    most_rows: int
    seed: int


def uses_dual(X: BitMatrix) -> bool:
    if X.n_nodes > hessian.MOST_NODES:
        return len(X) <= MOST_DUAL_ROWS
    return len(X) <= min(4096, 2 * X.n_nodes)


# Dask owns the cores, and with one BLAS thread no sum depends on their number.
@one_blas_thread()
def fit_linear(
    X: BitMatrix, problem: Problem, search: Search, tol: float, max_iter: int, plan: Plan
) -> tuple[Solution, int, np.ndarray]:
    """The model, the index of its C, and the held-out loss of each candidate."""
    X, order = in_source_order(X)
    problem = problem.of_rows(order)
    purpose = f"a linear model of {len(X):,} rows, {X.n_nodes:,} nodes and {problem.n_outputs:,} output(s)"
    per_row = 16 + 8 * isinstance(X.rows, np.ndarray) + 32 * isinstance(order, np.ndarray)
    plan = plan.reserve(8 * X.n_nodes * problem.n_outputs + per_row * len(X), purpose, "use fewer --nodes")
    rng, together = np.random.default_rng(search.seed), min(problem.n_outputs, dual.OUTPUTS)
    losses = np.full(len(search.values), np.nan)
    tuned = len(search.values) > 1 and len(X) > 1
    splitter = search.splitter[order]
    rows, repeats = tuning_rows(problem, splitter, search.most_rows, rng) if tuned else (np.arange(0), 1.0)
    folds = min(search.folds, len(rows))
    tuning_bytes = dual.working_bytes(len(rows), folds * together)

    def choose(distances: dual.Distances) -> None:
        splits = splitter[rows].splittable().splits(folds, search.seed)
        losses[:] = held_out_losses(distances, problem.of_rows(rows), search.values * repeats, splits, plan)

    if not uses_dual(X):
        caching, solving = plan_primal(plan, X, problem, purpose)
        if tuned:
            plan.reserve(tuning_bytes, "cross-validation", "give C")
            with all_distances(X[rows], plan, tuning_bytes) as distances:
                choose(distances)
            del distances
        best = _best(losses)
        return (
            solve_primal(cached(X, caching), problem, search.values[best], tol, max_iter, solving),
            best,
            losses,
        )
    sampled = 0 < len(rows) < len(X)
    later = max(tuning_bytes + 4 * len(rows) ** 2 * sampled, dual.working_bytes(len(X), together))
    solving = reserve_pass(plan.reserve(later, purpose), X, together, purpose)
    with all_distances(X, plan, solving.reserved - plan.reserved) as distances:
        if tuned:
            choose(distances.among(rows) if sampled else distances)
        best = _best(losses)
        return (
            dual.solve_dual(X, distances, problem, search.values[best], tol, max_iter, solving),
            best,
            losses,
        )


def _best(losses: np.ndarray) -> int:
    return len(losses) // 2 if np.isnan(losses).all() else int(np.nanargmin(losses))
