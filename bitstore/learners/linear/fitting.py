"""Choosing the solver, and C by cross-validation. Neither depends on the budget."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bitstore.learners.distances import all_distances
from bitstore.learners.folds import Splitter
from bitstore.learners.linear import dual, hessian, primal
from bitstore.learners.linear.dual import OUTPUTS, Models, Products, add_weights, run_descent
from bitstore.learners.linear.objective import LinearFit, Objective
from bitstore.learners.passes import reserve_pass
from bitstore.matrix import BitMatrix, cached
from bitstore.messages import option, parameter
from bitstore.model.linear import from_scores
from bitstore.model.predictor import in_source_order
from bitstore.runtime import Plan, one_blas_thread, track

MOST_DUAL_ROWS = 32_768  # their distances take 4.3 GB

# Ranking values needs less precision than the final fit.
_TOL, _EPOCHS = 2e-3, 60
_LAST = 7  # only these values may be skipped: at a very small C the loss is flat, and rises by chance
_JUDGES = 3  # held-out rows for each fitted one, where there are plenty
_GROUPS = 256  # the fewest groups in a sample


@dataclass(frozen=True)
class Search:
    values: np.ndarray
    """The candidates for C, ascending."""
    splitter: Splitter
    folds: int
    most_rows: int
    seed: int


def _is_narrow(X: BitMatrix) -> bool:
    return X.n_nodes <= hessian.MOST_NODES


def uses_dual(X: BitMatrix) -> bool:
    return len(X) <= (min(4096, 2 * X.n_nodes) if _is_narrow(X) else MOST_DUAL_ROWS)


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
    losses, tuned = np.full(len(search.values), np.nan), len(search.values) > 1 and len(X) > 1
    tuning = _Tuning(X, objective, replace(search, splitter=search.splitter[order])) if tuned else None
    if not uses_dual(X):
        caching, solving = primal.plan_primal(plan, X, objective, purpose)
        points = np.zeros((objective.n_outputs, X.n_nodes + 1))
        if tuning:
            if X.nbytes + tuning.nbytes + 4 * len(tuning.rows) ** 2 < caching.spare:  # so X is read once
                X, plan = cached(X, caching), plan.reserve(X.nbytes, purpose)
            losses = tuning.choose_and_start(X, points, plan)
        C = search.values[_best(losses)]
        fit = primal.solve_primal(cached(X, caching), objective, C, tol, max_iter, solving, points)
        return fit, _best(losses), losses
    together = min(objective.n_outputs, OUTPUTS)
    sampled = len(tuning.rows) if tuning and len(tuning.rows) < len(X) else 0
    later = max(tuning.nbytes + 4 * sampled**2 if tuning else 0, dual.working_bytes(len(X), together))
    solving = reserve_pass(plan.reserve(later, purpose), X, together, purpose)
    with all_distances(X, plan, solving.reserved - plan.reserved) as distances:
        if tuning:
            products = Products.of(distances.among(tuning.rows) if sampled else distances, tuning.objective)
            losses = tuning.held_out_losses(products, plan)[0]
            del products
        fit = dual.solve_dual(X, distances, objective, search.values[_best(losses)], tol, max_iter, solving)
    return fit, _best(losses), losses


class _Tuning:
    """Compares the candidates for C on a sample of the rows.

    The sample is cut into folds, each with a fit for every class. So where classes have plenty of independent
    rows beside the sample, one fit on all of it is judged on those instead, in a fifth of the time.
    """

    def __init__(self, X: BitMatrix, objective: Objective, search: Search) -> None:
        rng, most, splitter = np.random.default_rng(search.seed), search.most_rows, search.splitter
        self.judges = np.arange(0)
        has_plenty = splitter.rows_are_independent and len(X) >= 2 * most and not uses_dual(X)
        if has_plenty and objective.positives is not None and _is_narrow(X):
            rows, repeats = tuning_rows(objective, splitter, (1 + _JUDGES) * most, rng)
            is_fitted = splitter[rows].holdout(most / len(rows), search.seed)
            self.rows, self.judges = rows[is_fitted], rows[~is_fitted]
            self.splits = [(np.ones(len(self.rows), bool), np.zeros(len(self.rows), bool))]
        else:
            self.rows, repeats = tuning_rows(objective, splitter, most, rng)
            folds = min(search.folds, len(self.rows))
            self.splits = list(splitter[self.rows].splittable().splits(folds, search.seed))
        self.values = search.values * repeats
        if objective.n_outputs > OUTPUTS:
            commonest = np.argsort(-np.bincount(objective.y[self.rows]), kind="stable")
            objective = objective.of_outputs(commonest[:OUTPUTS])
        self.objective, self.judged = objective.of_rows(self.rows), objective.of_rows(self.judges)
        self.nbytes = dual.working_bytes(len(self.rows), len(self.splits) * objective.n_outputs)

    def choose_and_start(self, X: BitMatrix, points: np.ndarray, plan: Plan) -> np.ndarray:
        """The held-out losses. For narrow rows, the best model of the sample is written to `points`."""
        way_out, objective = f"give {parameter('C')}", self.objective
        working = plan.reserve(self.nbytes, "cross-validation", way_out)
        sample, others = X[self.rows], X[self.judges]
        if _is_narrow(X):
            # Scattered rows cost a pass over a store, so all are read at once.
            both, places = np.unique(np.concatenate([self.rows, self.judges]), return_inverse=True)
            held = cached(X[both], working)
            sample, others = held[places[: len(sample)]], held[places[len(sample) :]]
            plan = plan.reserve(min(held.nbytes, working.spare), "the sample")

        def judge(alpha: np.ndarray) -> float:
            weights = np.zeros((X.n_nodes, len(alpha)))
            intercepts = add_weights(sample, products, objective, alpha, weights, plan)
            scores = from_scores(others, weights, np.add, intercepts, plan=plan).T
            losses = objective.loss(np.ascontiguousarray(scores), self.judged.targets())[0]
            return np.average(losses.mean(axis=0), weights=self.judged.weights)

        with all_distances(sample, plan, self.nbytes) as distances:
            products = Products.of(distances, objective)
            losses, alpha = self.held_out_losses(products, plan, judge if len(others) else None)
            if _is_narrow(X) and len(points) <= OUTPUTS:
                points[:, -1] = add_weights(sample, products, objective, alpha, points[:, :-1].T, plan)
        return losses

    def held_out_losses(
        self, products: Products, plan: Plan, judge: Callable[[np.ndarray], float] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean held-out loss for each ascending C, and the folds' mean weights of rows at the best.

        Each fit starts from the last, and every fold, value and class reads one matrix of distances. The
        search ends once the loss has risen, on folds twice in a row, and the values not tried get NaN.
        """
        objective, n_folds, n_rises = self.objective, len(self.splits), 1 if judge else 2
        masks: np.ndarray = np.repeat(np.array(self.splits), objective.n_outputs, axis=0)
        training, testing = masks[:, 0] * objective.weights, masks[:, 1] * objective.weights
        models = Models.start(np.tile(objective.targets(), (n_folds, 1)), training, objective.penalty)
        losses = np.full(len(self.values), np.nan)
        with track("Choosing the regularisation", len(losses)) as advance:
            for index, C in enumerate(self.values):
                np.multiply(training, C, out=models.costs)
                run_descent(products, models, objective.loss, _TOL, _EPOCHS, plan)
                if judge:
                    losses[index] = judge(models.alpha)
                else:
                    losses[index] = np.average(
                        objective.loss(models.scores, models.targets)[0], weights=testing
                    )
                if not index or _best(losses) == index:
                    alpha = models.alpha.reshape(n_folds, objective.n_outputs, -1).mean(axis=0)
                may_end = index >= max(n_rises, len(losses) - _LAST)
                if may_end and (np.diff(losses[index - n_rises : index + 1]) > 0).all():
                    break
                advance()
        return losses, alpha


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
