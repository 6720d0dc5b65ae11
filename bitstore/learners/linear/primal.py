"""The solver for many rows: L-BFGS on the weights of the nodes, preconditioned by sampled Hessians.

Each iteration is one pass over the bits for all the outputs of a group, and nothing but curvatures are
kept for each row.
"""

from collections import deque
from dataclasses import replace

import numpy as np

from bitstore.learners.linear import hessian
from bitstore.learners.linear.hessian import InverseHessian, hessian_bytes, sample_bytes
from bitstore.learners.linear.objective import LinearFit, LinearLoss, Objective, targets_of
from bitstore.learners.passes import reserve_pass, sweep
from bitstore.matrix import BitMatrix, spans
from bitstore.messages import option
from bitstore.runtime import Plan, locally, map_tasks, track

_HISTORY = 8


def _shares_hessian(X: BitMatrix, objective: Objective) -> bool:
    """Whether a group's outputs use their mean Hessian: all have the same, or it takes too much room."""
    return objective.loss.is_quadratic or X.n_nodes > hessian.MOST_NODES


def _group_size(X: BitMatrix, objective: Objective) -> int:
    if _shares_hessian(X, objective):
        return max(1, min(objective.n_outputs, 32, 2**18 // X.n_nodes))
    # Very many rows call for whole factors, and there is room for one.
    return min(objective.n_outputs, 8) if len(X) <= 2**20 else 1


def plan_primal(plan: Plan, X: BitMatrix, objective: Objective, purpose: str) -> tuple[Plan, Plan]:
    """The plan for caching the bits, and the one for the work beside that cache."""
    together = _group_size(X, objective)
    n_factors = 1 if _shares_hessian(X, objective) else together
    vectors = 8 * (2 * _HISTORY + 10) * X.n_nodes * together
    way_out = f"use fewer {option('nodes')}"
    plan = plan.reserve(vectors + (12 + 4 * n_factors) * len(X), purpose, way_out)
    caching = plan.reserve(hessian_bytes(X, n_factors), purpose, way_out)
    caching = reserve_pass(caching, X, 2 * together, purpose, way_out)
    caching = caching.reserve(min(caching.spare, sample_bytes(X)), purpose)
    return caching, replace(plan, workers=caching.workers).reserve(caching.spare, purpose)


class _Preconditioner:
    """An inverse Hessian for each output or one for them all, renewed as the curvature changes."""

    def __init__(self, X: BitMatrix, objective: Objective, plan: Plan) -> None:
        self.X, self.penalty, self.plan = X, objective.penalty, plan
        count = 1 if _shares_hessian(X, objective) else objective.n_outputs
        self.curvatures = list(np.empty((count, len(X)), np.float32))
        """Each row's, which every pass writes."""
        self.inverses: dict[int, InverseHessian] = {}
        self.made = np.zeros(count, int)
        # A squared loss keeps its first factor to the end, and all its outputs gain by it.
        self.effort = 6 * objective.n_outputs**0.5 if objective.loss.is_quadratic else 3

    def keep(self, going: np.ndarray) -> None:
        if len(self.inverses) > 1:
            kept = np.flatnonzero(going).tolist()
            self.curvatures, self.made = [self.curvatures[at] for at in kept], self.made[kept]
            self.inverses = {new: self.inverses[old] for new, old in enumerate(kept)}

    def renew(self, n_iter: int, wanted: np.ndarray) -> bool:
        """Make the inverses that are missing, or stale and `wanted` by their outputs. True if any was."""
        count = len(self.curvatures)
        wanted = wanted if count > 1 else wanted.mean(keepdims=True) >= 0.5
        due = [at for at in range(count) if not n_iter or (wanted[at] and self._is_stale(at, n_iter))]
        # An output pays a share of each pass, and the longer a fit has taken the more a good factor is worth.
        effort = (self.effort + n_iter / 4) / count**0.3
        for at in due:
            self.inverses.pop(at, None)  # The budget does not hold both.
            self.inverses[at] = InverseHessian(
                self.X, self.curvatures[at], self.penalty, effort, count, self.plan
            )
        self.made[due] = n_iter
        return bool(due)

    def _is_stale(self, at: int, n_iter: int) -> bool:
        """The longer a factor has served, the smaller the misfit that is worth a new one."""
        inverse, age = self.inverses[at], n_iter - self.made[at]
        # A new factor costs about as much as a pass, to read its sample. A low-rank one can also gain rank.
        cost = 1 + inverse.cost * len(self.inverses) ** 0.5
        misfit = inverse.misfit(self.curvatures[at]) + 0.1 * inverse.is_partial
        return age >= 2 and misfit * age**2 > (10 * cost if inverse.is_partial else cost**2 / 30 + 1.2)

    def patience(self, n_outputs: int) -> float:
        """The passes after which the outputs would have been quicker one by one, each with all the room."""
        return (8 if len(self.inverses) > 1 else min(n_outputs, 8)) * (11 + self.inverses[0].cost)

    def __call__(self, gradients: np.ndarray) -> np.ndarray:
        """From and to (outputs, any, nodes + 1)."""
        if len(self.inverses) == 1:
            return self.inverses[0](gradients.reshape(-1, gradients.shape[2])).reshape(gradients.shape)
        with locally():  # the factors are not worth sending
            tasks = map_tasks(self._apply, range(len(gradients)), gradients, workers=self.plan.workers)
            return np.array(list(tasks))

    def _apply(self, at: int, gradients: np.ndarray) -> np.ndarray:
        return self.inverses[at](gradients[at])


def solve_primal(
    X: BitMatrix, objective: Objective, C: float, tol: float, max_iter: int, plan: Plan, points: np.ndarray
) -> LinearFit:
    """Start from the (outputs, nodes + 1) `points`, whose intercept is last, and improve them in place."""
    n_iter, converged = 0, True
    for outputs in spans(objective.n_outputs, _group_size(X, objective)):
        shared, unfinished = _minimise(
            X, objective.of_outputs(outputs), C, tol, max_iter, plan, points[outputs]
        )
        n_iter = max(n_iter, shared)
        for output in outputs.start + unfinished:
            alone = slice(output, output + 1)
            if shared < max_iter:
                own, left = _minimise(
                    X, objective.of_outputs(alone), C, tol, max_iter - shared, plan, points[alone]
                )
                n_iter = max(n_iter, shared + own)
            converged = converged and shared < max_iter and not len(left)
    return LinearFit(points[:, :-1].T, points[:, -1].copy(), n_iter, converged)


def _step(
    scores: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    intercepts: np.ndarray,
    loss: LinearLoss,
    positives: np.ndarray | None,
    C: float,
) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    costs, scores = C * weights, np.add(scores.T, intercepts[:, None], order="C")
    values, slopes, curvature = (costs * part for part in loss(scores, targets_of(y, positives)))
    return slopes.T, (values.sum(axis=1), slopes.sum(axis=1), curvature.astype(np.float32))


def _evaluate(
    X: BitMatrix, objective: Objective, C: float, points: np.ndarray, curvatures: list[np.ndarray], plan: Plan
) -> tuple[np.ndarray, np.ndarray]:
    """The objectives and their gradients. Each output's curvature, or their mean, goes to `curvatures`."""
    gradients, fixed = points.copy(), np.isinf(objective.penalty)
    gradients[:, -1] *= 0 if fixed else objective.penalty
    values = _dot(points, gradients) / 2
    shared = points[:, -1], objective.loss, objective.positives, C
    per_row = objective.y, objective.weights
    for rows, (losses, slopes, bends) in sweep(
        X, points[:, :-1].T, _step, *shared, per_row=per_row, sums=gradients[:, :-1].T, plan=plan
    ):
        for curvature, own in zip(
            curvatures, bends if len(curvatures) > 1 else [bends.mean(axis=0)], strict=True
        ):
            curvature[rows] = own
        values += losses
        gradients[:, -1] += 0 if fixed else slopes
    return values, gradients


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", a, b)


def _ratio(a: np.ndarray | float, b: np.ndarray, otherwise: float) -> np.ndarray:
    return np.divide(a, b, out=np.full(len(b), otherwise), where=b > 0)[:, None]


def _conjugated(
    moved: np.ndarray, turned: np.ndarray, moved_before: np.ndarray, turned_before: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A step and its change of gradient, less their part along the step before.

    On a quadratic, L-BFGS then does as well with steps of length 1 as with exact line searches.
    """
    overlap, earlier = _dot(moved, turned_before), _dot(moved_before, turned_before)
    share = _ratio(overlap, earlier, 0.0)
    left = _dot(moved - share * moved_before, turned - share * turned_before)
    share[(overlap - _dot(moved_before, turned)) ** 2 >= left * earlier / 2] = 0  # far from a quadratic
    return moved - share * moved_before, turned - share * turned_before


def _descent(gradients: np.ndarray, history: deque, inverse: _Preconditioner) -> np.ndarray:
    """The two loops of L-BFGS, for each output."""
    rest, shares = gradients.copy(), []
    for moved, turned in reversed(history):
        shares.append(_ratio(_dot(moved, rest), _dot(moved, turned), 0.0))
        rest -= shares[-1] * turned
    if not history:
        return -inverse(rest[:, None])[:, 0]
    moved, turned = history[-1]
    steps, scaled = inverse(np.stack([rest, turned], axis=1)).swapaxes(0, 1)
    steps *= _ratio(_dot(moved, turned), _dot(turned, scaled), 1.0)
    for (moved, turned), share in zip(history, reversed(shares), strict=True):
        steps += (share - _ratio(_dot(turned, steps), _dot(moved, turned), 0.0)) * moved
    return -steps


def _minimise(
    X: BitMatrix, objective: Objective, C: float, tol: float, max_iter: int, plan: Plan, results: np.ndarray
) -> tuple[int, np.ndarray]:
    """Improve `results` in place. Returns the passes taken and the outputs that are unfinished.

    Outputs share one Hessian, or the room for theirs. If each would be quicker alone, they are given up.
    """
    live, points, lengths = np.arange(len(results)), results.copy(), np.ones(len(results))
    inverse, history = (
        _Preconditioner(X, objective, plan),
        deque[tuple[np.ndarray, np.ndarray]](maxlen=_HISTORY),
    )
    values, gradients = _evaluate(X, objective, C, points, inverse.curvatures, plan)
    past = [values]
    inverse.renew(0, np.ones(len(results), bool))
    with track("Solving", None) as advance:
        for n_iter in range(max_iter + 1):
            steps = _descent(gradients, history, inverse)
            promised = -_dot(gradients, steps)
            # The model's own estimate of what is left can be low, so the recent gains must be small too.
            left = np.maximum(5 * promised, past[n_iter - n_iter // 6] - values)
            results[live], going = points, ~(left <= tol * values)
            crowded = going.sum() > 1 and n_iter >= min(max_iter / 2, inverse.patience(going.sum()))
            if crowded or not going.any() or n_iter == max_iter:
                break
            advance(note=f"pass {n_iter + 1}, within about {(left / values)[going].max():.0e} of the minimum")
            if not going.all():
                state = live, points, lengths, values, gradients, steps, promised
                live, points, lengths, values, gradients, steps, promised = (part[going] for part in state)
                history = deque(((moved[going], turned[going]) for moved, turned in history), _HISTORY)
                past = [part[going] for part in past]
                inverse.keep(going)
            steps *= lengths[:, None]
            reached, turned = _evaluate(
                X, objective.of_outputs(live), C, points + steps, inverse.curvatures, plan
            )
            turned -= gradients
            # A step that overshoots is not taken, but still tells L-BFGS about the curvature.
            history.append(_conjugated(steps, turned, *history[-1]) if history else (steps, turned))
            taken = reached <= values - 1e-4 * lengths * promised
            points[taken] += steps[taken]
            gradients[taken] += turned[taken]
            values, lengths = np.where(taken, reached, values), np.where(taken, 1, lengths / 2)
            past.append(values)
            renewed = inverse.renew(n_iter + 1, taken & (promised > 100 * tol * values))
            if renewed and len(live) == 1 and not inverse.inverses[0].is_partial:
                # The new factor is this output's own Hessian, so the old corrections would only mislead.
                history.clear()
    return n_iter, live[going]
