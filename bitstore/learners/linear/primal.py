"""The solver for many rows: L-BFGS on the weights of the nodes, started from a sampled Hessian.

Each iteration is one pass over the bits for all the outputs of a group, and nothing but a curvature is
kept for each row.
"""

from collections import deque
from dataclasses import replace

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from bitstore.kernels.bits import transposed
from bitstore.kernels.hamming import add_hamming
from bitstore.learners.distances import distances_in_memory
from bitstore.learners.linear.objective import LinearFit, LinearLoss, Objective, targets_of
from bitstore.learners.passes import add_node_sums, reserve_pass, sample_rows, sweep
from bitstore.matrix import BitMatrix, cached, map_blocks, spans, words_for
from bitstore.messages import option
from bitstore.model.linear import from_scores
from bitstore.runtime import Plan, map_tasks, track
from bitstore.runtime.parallel import locally

MOST_NODES = 8192
_NODE_SAMPLE, _ROW_SAMPLE = 65_536, 4096
_BAND = 512

_HISTORY = 8


class _Cholesky:
    """A factor kept as bands of rows that end at the diagonal: half the memory of a square. In place."""

    def __init__(self, bands: list[np.ndarray], plan: Plan) -> None:
        self.bands = [(slice(band.shape[1] - len(band), band.shape[1]), band) for band in bands]
        self.corners: list[np.ndarray] = []
        with locally():  # the tasks write into the bands
            for index, (own, band) in enumerate(self.bands):
                left = band[:, : own.start]
                self.corners.append(cholesky(band[:, own] - left @ left.T, lower=True, check_finite=False))
                list(
                    map_tasks(
                        _eliminate, bands[index + 1 :], own, left, self.corners[-1], workers=plan.workers
                    )
                )

    def solve(self, right: np.ndarray) -> np.ndarray:
        x = right.astype(self.corners[0].dtype, order="C")
        steps = list(zip(self.bands, self.corners, strict=True))
        for (own, band), corner in steps:
            rest = x[own] - band[:, : own.start] @ x[: own.start]
            x[own] = solve_triangular(corner, rest, lower=True, check_finite=False)
        for (own, band), corner in reversed(steps):
            x[own] = solve_triangular(corner, x[own], lower=True, trans="T", check_finite=False)
            x[: own.start] -= (x[own].T @ band[:, : own.start]).T
        return x


def _eliminate(band: np.ndarray, span: slice, above: np.ndarray, corner: np.ndarray) -> None:
    rest = band[:, span] - band[:, : span.start] @ above.T
    band[:, span] = solve_triangular(corner, rest.T, lower=True, check_finite=False).T


def hessian_bytes(X: BitMatrix) -> int:
    """The factor, and what it is made from."""
    if X.n_nodes <= MOST_NODES:
        return 2 * X.n_nodes * (X.n_nodes + 3 * _BAND) + min(len(X), _NODE_SAMPLE) * 8 * X.n_words
    strips = 4096 * _ROW_SAMPLE  # of words, while their distances are counted
    return 4 * _ROW_SAMPLE * (_ROW_SAMPLE + 3 * _BAND) + 6 * _ROW_SAMPLE**2 + strips


def sample_bytes(X: BitMatrix) -> int:
    """Room to load and keep the sampled rows, which saves reading them twice at every step."""
    return 0 if X.n_nodes <= MOST_NODES or X.in_memory else 8 * _ROW_SAMPLE * X.n_words + 2**25


def cost_in_passes(X: BitMatrix) -> float:
    """Roughly how many passes over the bits take as long as a new factor."""
    side, depth = (
        (X.n_nodes, min(len(X), _NODE_SAMPLE)) if X.n_nodes <= MOST_NODES else (_ROW_SAMPLE, X.n_nodes)
    )
    return 1 + side**2 * (side / 30 + depth / 400) / (len(X) * X.n_nodes)


class InverseHessian:
    """An approximate inverse of the Hessian of `|w|²/2 + penalty·b²/2 + Σ curvature·(x·w + b)²/2`.

    Rows are sampled in proportion to their curvature, so the Hessian becomes a plain product of bits.
    Eliminating b leaves them partly centred. Up to `MOST_NODES` it is factorised whole, and past that the
    products between the sampled rows are.
    """

    def __init__(self, X: BitMatrix, curvature: np.ndarray, penalty: float, plan: Plan) -> None:
        self.total = curvature.sum(dtype=np.float64)
        self.intercept_curvature = self.total + penalty
        self.centring = self.total / self.intercept_curvature
        rows = sample_rows(
            curvature, _NODE_SAMPLE if X.n_nodes <= MOST_NODES else _ROW_SAMPLE, np.random.default_rng(0)
        )
        scale = self.total / len(rows)
        if X.n_nodes <= MOST_NODES:
            self.inverse: _ByNodes | _ByRows = _ByNodes(X[rows], scale, self.centring, plan)
        else:
            unseen = 1 - len(np.unique(rows)) / np.count_nonzero(curvature)
            self.inverse = _ByRows(X[rows], scale, self.centring, unseen, plan)

    def __call__(self, gradients: np.ndarray) -> np.ndarray:
        """From and to (outputs, nodes + 1), the intercept last."""
        mean, last = self.inverse.mean, gradients[:, -1]
        steps = np.empty_like(gradients)
        steps[:, :-1] = self.inverse.solve(gradients[:, :-1].T - self.centring * np.outer(mean, last)).T
        steps[:, -1] = (last - self.total * (steps[:, :-1] @ mean)) / self.intercept_curvature
        return steps


class _ByNodes:
    def __init__(self, sample: BitMatrix, scale: float, centring: float, plan: Plan) -> None:
        columns = np.empty((sample.n_nodes, words_for(len(sample))), np.uint64)
        for rows, part in map_blocks(transposed, sample, plan=plan, block_rows=2048, ahead=2):
            columns[:, rows.start // 64 : words_for(rows.stop)] = part[: sample.n_nodes]
        ones = np.bitwise_count(columns).sum(axis=1, dtype=np.float64)
        self.mean = ones / len(sample)
        # Rounding to float32 can make the matrix indefinite, which a little more on its diagonal undoes.
        for jitter in (1e-5, 1e-3, 1.0):
            shared = columns, ones, self.mean * centring, scale, jitter
            # They are allocated here, since glibc would not give a worker thread's pages back afterwards.
            bands = [np.zeros((at.stop - at.start, at.stop), np.float32) for at in spans(len(ones), _BAND)]
            with locally():  # the tasks write into the bands
                list(map_tasks(_fill_band, bands, *shared, workers=plan.workers))
            try:
                self.solve = _Cholesky(bands, plan).solve
                return
            except np.linalg.LinAlgError:
                del bands


def _fill_band(
    band: np.ndarray, columns: np.ndarray, ones: np.ndarray, centre: np.ndarray, scale: float, jitter: float
) -> None:
    nodes = slice(band.shape[1] - len(band), band.shape[1])
    distances, before = band.view(np.int32), ones[: nodes.stop]
    add_hamming(columns[nodes], columns[: nodes.stop], distances)
    for rows in spans(len(band), 16):
        both = (ones[nodes][rows, None] + before - distances[rows]) / 2
        band[rows] = scale * (both - centre[nodes][rows, None] * before)
    corner = band[:, nodes]
    np.fill_diagonal(corner, corner.diagonal() * (1 + jitter) + 1)


class _ByRows:
    """Woodbury's identity, on the sampled rows less a share of their mean."""

    def __init__(self, sample: BitMatrix, scale: float, centring: float, unseen: float, plan: Plan) -> None:
        room = min(sample_bytes(sample), max(0, plan.spare - hessian_bytes(sample)))
        sample = cached(sample, plan.reserve(plan.spare - room, "the Hessian"))
        plan = plan.reserve(room, "the Hessian")
        self.sample, self.plan, self.pull = sample, plan, 1 - np.sqrt(1 - centring)
        size = len(sample)
        self.mean = (
            add_node_sums(sample, np.ones((size, 1)), np.zeros((sample.n_nodes, 1)), plan)[:, 0] / size
        )
        distances = distances_in_memory(sample, plan)
        table, ones = np.asarray(distances.table), distances.ones
        # Directions that the sample misses have about the curvature of the gaps between its rows.
        gaps = [row.min(where=row > 0, initial=row.max()) for row in table]
        self.floor = 1 + scale * unseen * np.mean(gaps) / 2
        with_mean = (ones + ones.mean() - table.mean(axis=1)) / 2
        shift = ones / 2 - self.pull * with_mean + self.pull**2 * with_mean.mean() / 2
        bands = []
        for rows in spans(size, _BAND):
            bands.append(shift[rows, None] + shift[: rows.stop] - table[rows, : rows.stop] / 2)
            corner = bands[-1][:, rows]
            np.fill_diagonal(corner, corner.diagonal() * (1 + 1e-9) + self.floor / scale)
        self.factor = _Cholesky(bands, plan)

    def solve(self, right: np.ndarray) -> np.ndarray:
        along = from_scores(self.sample, right, np.asarray, plan=self.plan)
        weights = self.factor.solve(along - self.pull * along.mean(axis=0))
        return (
            add_node_sums(self.sample, self.pull * weights.mean(axis=0) - weights, right, self.plan)
            / self.floor
        )


def _group_size(X: BitMatrix, objective: Objective) -> int:
    return max(1, min(objective.n_outputs, 32, 2**18 // X.n_nodes))


def plan_primal(plan: Plan, X: BitMatrix, objective: Objective, purpose: str) -> tuple[Plan, Plan]:
    """The plan for caching the bits, and the one for the work beside that cache."""
    vectors = 8 * (2 * _HISTORY + 10) * X.n_nodes * _group_size(X, objective)
    way_out = f"use fewer {option('nodes')}"
    plan = plan.reserve(vectors + 16 * len(X), purpose, way_out)
    caching = plan.reserve(hessian_bytes(X), purpose, way_out)
    caching = reserve_pass(caching, X, 2 * _group_size(X, objective), purpose, way_out)
    caching = caching.reserve(min(caching.spare, sample_bytes(X)), purpose)
    return caching, replace(plan, workers=caching.workers).reserve(caching.spare, purpose)


def solve_primal(
    X: BitMatrix, objective: Objective, C: float, tol: float, max_iter: int, plan: Plan
) -> LinearFit:
    points = np.zeros((objective.n_outputs, X.n_nodes + 1))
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
    values, slopes, curvature = (
        C * weights * part for part in loss(scores.T + intercepts[:, None], targets_of(y, positives))
    )
    return slopes.T, (values.sum(axis=1), slopes.sum(axis=1), curvature.mean(axis=0))


def _evaluate(
    X: BitMatrix, objective: Objective, C: float, points: np.ndarray, curvature: np.ndarray, plan: Plan
) -> tuple[np.ndarray, np.ndarray]:
    """The objectives and their gradients. Each row's mean curvature is written to `curvature`."""
    gradients, fixed = points.copy(), np.isinf(objective.penalty)
    gradients[:, -1] *= 0 if fixed else objective.penalty
    values = _dot(points, gradients) / 2
    shared = points[:, -1], objective.loss, objective.positives, C
    per_row = objective.y, objective.weights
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


def _descent(gradients: np.ndarray, history: deque, inverse: InverseHessian) -> np.ndarray:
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
    X: BitMatrix, objective: Objective, C: float, tol: float, max_iter: int, plan: Plan, results: np.ndarray
) -> tuple[int, np.ndarray]:
    """Improve `results` in place. Returns the passes taken and the outputs that are unfinished.

    Outputs share their mean Hessian. If that suits them so badly that each would be quicker with its own,
    they are given up.
    """
    live, points, lengths = np.arange(len(results)), results.copy(), np.ones(len(results))
    cost = cost_in_passes(X)
    curvature, history = np.empty(len(X), np.float32), deque[tuple[np.ndarray, np.ndarray]](maxlen=_HISTORY)
    values, gradients = _evaluate(X, objective, C, points, curvature, plan)
    if not curvature.any():
        curvature[0] = 1e-6  # no row adds curvature here, so the Hessian is that of the penalty
    inverse, basis = InverseHessian(X, curvature, objective.penalty, plan), curvature.copy()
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
            reached, turned = _evaluate(X, objective.of_outputs(live), C, points + steps, curvature, plan)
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
                inverse, basis[:] = InverseHessian(X, curvature, objective.penalty, plan), curvature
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
