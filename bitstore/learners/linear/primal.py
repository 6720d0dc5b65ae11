"""The solver for many rows: L-BFGS on the weights of the nodes, started from a sampled Hessian.

Each iteration is one pass over the bits for all the outputs of a group, and nothing but a curvature is
kept for each row.
"""

from collections import deque
from dataclasses import replace

import numpy as np

from bitstore.learners.linear import hessian
from bitstore.learners.linear.problem import Loss, Problem, Solution, targets_of
from bitstore.learners.passes import reserve_pass, sweep
from bitstore.matrix import BitMatrix, spans
from bitstore.runtime import Plan, track

_HISTORY = 8


def _group_size(X: BitMatrix, problem: Problem) -> int:
    return max(1, min(problem.n_outputs, 32, 2**18 // X.n_nodes))


def plan_primal(plan: Plan, X: BitMatrix, problem: Problem, purpose: str) -> tuple[Plan, Plan]:
    """The plan for caching the bits, and the one for the work beside that cache."""
    vectors = 8 * (2 * _HISTORY + 10) * X.n_nodes * _group_size(X, problem)
    plan = plan.reserve(vectors + 16 * len(X), purpose, "use fewer --nodes")
    caching = plan.reserve(hessian.working_bytes(X), purpose, "use fewer --nodes")
    caching = reserve_pass(caching, X, 2 * _group_size(X, problem), purpose, "use fewer --nodes")
    caching = caching.reserve(min(caching.spare, hessian.sample_bytes(X)), purpose)
    return caching, replace(plan, workers=caching.workers).reserve(caching.spare, purpose)


def solve_primal(X: BitMatrix, problem: Problem, C: float, tol: float, max_iter: int, plan: Plan) -> Solution:
    points = np.zeros((problem.n_outputs, X.n_nodes + 1))
    n_iter, converged = 0, True
    for outputs in spans(problem.n_outputs, _group_size(X, problem)):
        shared, unfinished = _minimise(
            X, problem.of_outputs(outputs), C, tol, max_iter, plan, points[outputs]
        )
        n_iter = max(n_iter, shared)
        for output in outputs.start + unfinished:
            alone = slice(output, output + 1)
            if shared < max_iter:
                own, left = _minimise(
                    X, problem.of_outputs(alone), C, tol, max_iter - shared, plan, points[alone]
                )
                n_iter = max(n_iter, shared + own)
            converged = converged and shared < max_iter and not len(left)
    return Solution(points[:, :-1].T, points[:, -1].copy(), n_iter, converged)


def _step(
    scores: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    intercepts: np.ndarray,
    loss: Loss,
    positives: np.ndarray | None,
    C: float,
) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    values, slopes, curvature = (
        C * weights * part for part in loss(scores.T + intercepts[:, None], targets_of(y, positives))
    )
    return slopes.T, (values.sum(axis=1), slopes.sum(axis=1), curvature.mean(axis=0))


def _evaluate(
    X: BitMatrix, problem: Problem, C: float, points: np.ndarray, curvature: np.ndarray, plan: Plan
) -> tuple[np.ndarray, np.ndarray]:
    """The objectives and their gradients. Each row's mean curvature is written to `curvature`."""
    gradients, fixed = points.copy(), np.isinf(problem.penalty)
    gradients[:, -1] *= 0 if fixed else problem.penalty
    values = _dot(points, gradients) / 2
    shared = points[:, -1], problem.loss, problem.positives, C
    per_row = problem.y, problem.weights
    for rows, (losses, slopes, bends) in sweep(
        X, points[:, :-1].T, _step, *shared, per_row=per_row, sums=gradients[:, :-1].T, plan=plan
    ):
        curvature[rows] = bends
        values += losses
        gradients[:, -1] += 0 if fixed else slopes
    return values, gradients


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", a, b)


def _ratio(a: np.ndarray | float, b: np.ndarray, otherwise: float) -> np.ndarray:
    return np.divide(a, b, out=np.full(len(b), otherwise), where=b > 0)[:, None]


def _descent(gradients: np.ndarray, history: deque, inverse: hessian.InverseHessian) -> np.ndarray:
    """The two loops of L-BFGS, for each output."""
    rest, shares = gradients.copy(), []
    for moved, turned in reversed(history):
        shares.append(_ratio(_dot(moved, rest), _dot(moved, turned), 0.0))
        rest -= shares[-1] * turned
    if not history:
        return -inverse(rest)
    moved, turned = history[-1]
    steps, scaled = np.split(inverse(np.vstack([rest, turned])), 2)
    steps *= _ratio(_dot(moved, turned), _dot(turned, scaled), 1.0)
    for (moved, turned), share in zip(history, reversed(shares), strict=True):
        steps += (share - _ratio(_dot(turned, steps), _dot(moved, turned), 0.0)) * moved
    return -steps


def _minimise(
    X: BitMatrix, problem: Problem, C: float, tol: float, max_iter: int, plan: Plan, results: np.ndarray
) -> tuple[int, np.ndarray]:
    """Improve `results` in place. Returns the passes taken and the outputs that are unfinished.

    Outputs share their mean Hessian. If that suits them so badly that each would be quicker with its own,
    they are given up.
    """
    live, points, lengths = np.arange(len(results)), results.copy(), np.ones(len(results))
    cost = hessian.cost_in_passes(X)
    curvature, history = np.empty(len(X), np.float32), deque[tuple[np.ndarray, np.ndarray]](maxlen=_HISTORY)
    values, gradients = _evaluate(X, problem, C, points, curvature, plan)
    if not curvature.any():
        curvature[0] = 1e-6  # no row adds curvature here, so the Hessian is that of the penalty
    inverse, basis = hessian.InverseHessian(X, curvature, problem.penalty, plan), curvature.copy()
    age, patience, past = 0, max(2, cost / 3), [values]
    with track("Solving", None) as advance:
        for n_iter in range(max_iter + 1):
            steps = _descent(gradients, history, inverse)
            promised = -_dot(gradients, steps)
            # The model's own estimate of what is left can be low, so the recent gains must be small too.
            left = np.maximum(5 * promised, past[n_iter - n_iter // 6] - values)
            results[live], going = points, ~(left <= tol * values)
            crowded = going.sum() > 1 and n_iter >= min(max_iter / 2, min(going.sum(), 8) * (10 + cost))
            if crowded or not going.any() or n_iter == max_iter:
                break
            advance(note=f"pass {n_iter + 1}, within about {(left / values)[going].max():.0e} of the minimum")
            if not going.all():
                state = live, points, lengths, values, gradients, steps, promised
                live, points, lengths, values, gradients, steps, promised = (part[going] for part in state)
                history = deque(((moved[going], turned[going]) for moved, turned in history), _HISTORY)
                past = [part[going] for part in past]
            steps *= lengths[:, None]
            reached, turned = _evaluate(X, problem.of_outputs(live), C, points + steps, curvature, plan)
            turned -= gradients
            # A step that overshoots is not taken, but still tells L-BFGS about the curvature.
            history.append((steps, turned))
            taken = reached <= values - 1e-4 * lengths * promised
            points[taken] += steps[taken]
            gradients[taken] += turned[taken]
            values, lengths = np.where(taken, reached, values), np.where(taken, 1, lengths / 2)
            past.append(values)
            age += 1
            if age >= patience and taken.mean() >= 0.5 and _is_stale(basis, curvature, age / patience):
                del inverse  # free the old factor first, since the budget holds only one
                inverse, basis[:] = hessian.InverseHessian(X, curvature, problem.penalty, plan), curvature
                age = 0
                if len(live) == 1:
                    # The new factor is this output's own Hessian, so the old corrections would only mislead.
                    history.clear()
    return n_iter, live[going]


def _is_stale(basis: np.ndarray, curvature: np.ndarray, waited: float) -> bool:
    """The longer a factor has served, the smaller the change of curvature that is worth a new one."""
    return (
        0
        < 0.3 / waited**2 * curvature.sum(dtype=np.float64)
        < np.abs(curvature - basis).sum(dtype=np.float64)
    )
