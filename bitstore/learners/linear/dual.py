"""The solver for few rows: a weight for each row, and the distances between rows instead of the bits.

Coordinate descent is cheap and usually enough. Where it is slow (a large C on rows that nearly repeat),
Newton's method takes over on blocks of rows. The duality gap proves how close the objective is.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg
import scipy.optimize

from bitstore.kernels.linear import SQUARED, add_scores, descend
from bitstore.learners.distances import Distances
from bitstore.learners.linear.objective import LinearFit, LinearLoss, Objective
from bitstore.learners.passes import add_node_sums
from bitstore.matrix import BitMatrix, spans
from bitstore.runtime import Plan, map_tasks, track
from bitstore.runtime.parallel import locally

OUTPUTS = 32  # solved together
DESCENT_EPOCHS = 120
NEWTON_ROWS = 2048
_CHECK_EVERY = 2
_READ_ROWS = 256


def working_bytes(n_rows: int, n_models: int) -> int:
    return 96 * n_rows * n_models + 4 * _READ_ROWS * n_rows + 24 * min(n_rows, NEWTON_ROWS) ** 2


@dataclass(frozen=True)
class Products:
    """Products of rows, with the intercept folded in: `shift[i] + shift[j] - distance / 2`."""

    distances: Distances
    shift: np.ndarray

    def add(self, rows: np.ndarray, change: np.ndarray, scores: np.ndarray) -> np.ndarray:
        for span, table, at in self.distances.pieces(rows, _READ_ROWS):
            for part in spans(len(at), _READ_ROWS):  # the same order of additions in memory and on disk
                changes, only = change[span][None, part], np.arange(1)
                add_scores(table, at[part], rows[span][part], self.shift, only, changes, scores[None])
        return scores

    def among(self, rows: np.ndarray) -> np.ndarray:
        products = np.multiply(self.distances.among(rows).table, -0.5)  # type: ignore[arg-type]
        products += self.shift[rows]
        products += self.shift[rows, None]
        return products

    @classmethod
    def of(cls, distances: Distances, objective: Objective) -> "Products":
        """A penalised intercept is one more node. A free one, of a squared loss, is a centring."""
        if objective.penalty:
            return cls(distances, (distances.ones + 1 / objective.penalty) / 2)
        shares, zeros = objective.weights / objective.weights.sum(), np.zeros(len(distances))
        half_means = -cls(distances, zeros).add(np.arange(len(zeros)), shares, zeros.copy())
        return cls(distances, half_means - shares @ half_means / 2)


@dataclass(frozen=True)
class Models:
    """Several models on the same rows, each a row of these arrays. A cost of 0 leaves a row out."""

    targets: np.ndarray
    costs: np.ndarray
    alpha: np.ndarray
    scores: np.ndarray

    @classmethod
    def start(cls, targets: np.ndarray, costs: np.ndarray, penalty: float) -> "Models":
        """With a free intercept, the targets are centred as the products are."""
        costs = np.broadcast_to(costs, targets.shape)
        means = 0.0 if penalty else np.average(targets, axis=1, weights=costs, keepdims=True)
        return cls(targets - means, costs.copy(), np.zeros(targets.shape), np.zeros(targets.shape))

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, key: object) -> "Models":
        return Models(*(array[key] for array in vars(self).values()))

    def bounds(self, loss: LinearLoss) -> tuple[np.ndarray, np.ndarray]:
        """The dual and primal objectives, between which each minimum lies."""
        ratios = np.divide(self.alpha, self.costs, out=np.zeros_like(self.alpha), where=self.costs > 0)
        half_norms = self.alpha * self.scores / 2
        primal = (self.costs * loss(self.scores, self.targets)[0] + half_norms).sum(axis=-1)
        dual = (self.costs * loss.dual(ratios, self.targets) - half_norms).sum(axis=-1)
        return dual, primal

    def open(self, loss: LinearLoss, tol: float) -> np.ndarray:
        """Whether each objective may still be more than the share `tol` above its minimum."""
        dual, primal = self.bounds(loss)
        return ~(primal - dual <= tol * primal)


def run_descent(
    products: Products, models: Models, loss: LinearLoss, tol: float, epochs: int, plan: Plan
) -> int:
    """Improve the models in place, and return the epochs taken. No model's path depends on another's."""
    if len(models) == 1 or not products.distances.in_memory:
        return _descend(models, products, loss, tol, epochs)
    groups = [models[span] for span in spans(len(models), -(-len(models) // plan.workers))]
    with locally():  # the tasks write into these arrays, and the distances are not worth sending
        return max(map_tasks(_descend, groups, products, loss, tol, epochs, workers=plan.workers))


def _descend(models: Models, products: Products, loss: LinearLoss, tol: float, epochs: int) -> int:
    rng, live, n_rows = np.random.default_rng(0), np.arange(len(models)), len(products.shift)
    # Long rows cost more to fetch, so more is made of each block.
    block, sweeps = (16, 1) if n_rows <= 4096 else (_READ_ROWS, 4)
    for epoch in range(epochs):
        if epoch % _CHECK_EVERY == 0 and not len(live := live[models[live].open(loss, tol)]):
            return epoch
        order = rng.permutation(n_rows)
        for span, table, at in products.distances.pieces(order, _READ_ROWS):
            descend(
                table, at, order[span], products.shift, loss.code, block, sweeps, live, *vars(models).values()
            )
    return epochs


def _finish(products: Products, model: Models, loss: LinearLoss, tol: float, most: int) -> int:
    """Epochs of Newton's method, until the model is done or only rounding is left. Returns how many."""
    rng, highest, stalls = np.random.default_rng(0), -np.inf, 0
    for epoch in range(most):
        dual = float(model.bounds(loss)[0])
        highest, stalls = max(highest, dual), 0 if dual > highest else stalls + 1
        if stalls == 3 or not model.open(loss, tol):
            return epoch
        _newton_epoch(products, model, loss, rng)
    return most


def _newton_epoch(products: Products, model: Models, loss: LinearLoss, rng: np.random.Generator) -> None:
    """Solve exactly for random blocks of the rows that have a weight or need one."""
    needed = (model.alpha != 0) | (model.costs * loss(model.scores, model.targets)[1] != 0)
    candidates = rng.permutation(np.flatnonzero(needed))
    for rows in np.array_split(candidates, -(-len(candidates) // NEWTON_ROWS)):
        rows = np.sort(rows)
        alpha = _newton(products.among(rows), model[rows], loss)
        if loss.code != SQUARED:
            alpha[alpha * model.targets[rows] < 0] = 0  # rounding must not spoil the dual bound
        products.add(rows, alpha - model.alpha[rows], model.scores)
        model.alpha[rows] = alpha


def _newton(products: np.ndarray, model: Models, loss: LinearLoss) -> np.ndarray:
    alpha, scores, costs = model.alpha, model.scores, model.costs
    largest = products.diagonal().max()
    for _ in range(50):
        _, slopes, curvature = loss(scores, model.targets)
        step, curvature = -(alpha + costs * slopes), costs * curvature
        if np.abs(step).max() <= 1e-7 * np.abs(alpha).max():
            break
        active = np.flatnonzero(curvature * largest > 1e-9)
        wanted, step[active] = step[active] / curvature[active], 0
        system = products[np.ix_(active, active)]
        system[np.diag_indices_from(system)] += np.maximum(1 / curvature[active], 1e-11 * largest)
        factor = scipy.linalg.cho_factor(system.T, overwrite_a=True, check_finite=False)
        step[active] = scipy.linalg.cho_solve(factor, wanted - (products @ step)[active], check_finite=False)
        moved = products @ step
        line = (replace(model, alpha=alpha, scores=scores), step, moved, loss)
        stalled = not _slope_along(0, *line) < 0
        length = 1.0
        if not stalled and _slope_along(1, *line) > 0:
            length = scipy.optimize.brentq(_slope_along, 0, 1, line, rtol=1e-6)
        alpha, scores = alpha + length * step, scores + length * moved
        if stalled:
            break
    return alpha


def _slope_along(
    length: float, model: Models, step: np.ndarray, moved: np.ndarray, loss: LinearLoss
) -> float:
    slopes = loss(model.scores + length * moved, model.targets)[1]
    return moved @ (model.alpha + length * step + model.costs * slopes)


def solve_dual(
    X: BitMatrix, distances: Distances, objective: Objective, C: float, tol: float, max_iter: int, plan: Plan
) -> LinearFit:
    products, loss = Products.of(distances, objective), objective.loss
    weights, intercepts = np.zeros((X.n_nodes, objective.n_outputs)), np.empty(objective.n_outputs)
    n_iter, converged = 0, True
    for outputs in spans(objective.n_outputs, OUTPUTS):
        own = objective.of_outputs(outputs)
        models = Models.start(own.targets(), C * own.weights, own.penalty)
        with track("Solving", None):
            descended = run_descent(products, models, loss, tol, min(max_iter, DESCENT_EPOCHS), plan)
            for index in range(len(models)):
                epochs = descended + _finish(products, models[index], loss, tol, max_iter - descended)
                n_iter = max(n_iter, epochs)
        converged = converged and not models.open(loss, tol).any()
        intercepts[outputs] = add_weights(X, products, own, models.alpha, weights[:, outputs], plan)
    return LinearFit(weights, intercepts, n_iter, converged)


def add_weights(
    X: BitMatrix, products: Products, objective: Objective, alpha: np.ndarray, weights: np.ndarray, plan: Plan
) -> np.ndarray:
    """Add what the rows' weights `alpha` make of the (nodes, outputs) `weights`. Returns the intercepts."""
    if objective.penalty:
        intercepts = alpha.sum(axis=1) / objective.penalty
    else:
        shares = objective.weights / objective.weights.sum()
        alpha = alpha - alpha.sum(axis=1, keepdims=True) * shares
        intercepts = objective.targets() @ shares - alpha @ (products.distances.ones / 2 - products.shift)
    add_node_sums(X, alpha.T, weights, plan)
    return intercepts
