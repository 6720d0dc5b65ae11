"""Approximate inverses of the Hessian, from a sample of the rows, which precondition the primal solver."""

from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
from scipy.linalg import cho_factor, cho_solve, cholesky, solve_triangular
from scipy.linalg.lapack import dtrtri

from bitstore.kernels.bits import transposed
from bitstore.kernels.hamming import hamming
from bitstore.learners.distances import distances_in_memory
from bitstore.learners.passes import add_node_sums, sample_rows
from bitstore.matrix import BitMatrix, cached, map_blocks, spans, words_for
from bitstore.model.linear import from_scores
from bitstore.runtime import Plan, locally, map_tasks

MOST_NODES = 8192
_NODE_SAMPLE, _ROW_SAMPLE = 65_536, 4096
_BAND = 512
_PIVOTS = 128  # that a low-rank factor takes at a time
_LEAST_RANK = 640  # that each of several such factors has room for


def hessian_bytes(X: BitMatrix, n_factors: int) -> int:
    """The factors, and what one is made from."""
    if X.n_nodes <= MOST_NODES:
        return _factor_bytes(X, n_factors) + min(len(X), _NODE_SAMPLE) * 8 * X.n_words
    strips = 4096 * _ROW_SAMPLE  # of words, while their distances are counted
    return 4 * _ROW_SAMPLE * (_ROW_SAMPLE + 3 * _BAND) + 6 * _ROW_SAMPLE**2 + strips


def _factor_bytes(X: BitMatrix, n_factors: int) -> int:
    return max(_whole_bytes(X.n_nodes), n_factors * _low_rank_bytes(X.n_nodes, min(X.n_nodes, _LEAST_RANK)))


def _whole_bytes(n_nodes: int) -> int:
    return 2 * n_nodes * (n_nodes + 3 * _BAND)


def _low_rank_bytes(n_nodes: int, rank: int) -> int:
    return 4 * rank * (n_nodes + 3 * rank)


def sample_bytes(X: BitMatrix) -> int:
    """Room to load and keep the sampled rows, which saves reading them twice at every step."""
    return 0 if X.n_nodes <= MOST_NODES or X.in_memory else 8 * _ROW_SAMPLE * X.n_words + 2**25


def _cost_in_passes(X: BitMatrix, n_products: float, depth: int, n_operations: float) -> float:
    """Roughly how many passes over X take as long as products of `depth` bits, and operations in BLAS."""
    return (n_products * (30 + depth / 150) + n_operations / 8) / (len(X) * X.n_nodes)


class InverseHessian:
    """An approximate inverse of the Hessian of `|w|²/2 + penalty·b²/2 + Σ curvature·(x·w + b)²/2`.

    Rows are sampled in proportion to their curvature, so the Hessian becomes a plain product of bits.
    Eliminating b leaves them partly centred. Up to `MOST_NODES` it is factorised, whole or to a low rank,
    and past that the products between the sampled rows are.

    `effort` is what a better factor is worth, in passes, and there is room for `n_factors` like this one.
    """

    def __init__(
        self, X: BitMatrix, curvature: np.ndarray, penalty: float, effort: float, n_factors: int, plan: Plan
    ) -> None:
        if not curvature.any():
            curvature[0] = 1e-6  # no row adds curvature here, so the Hessian is that of the penalty
        self.total = curvature.sum(dtype=np.float64)
        self.intercept_curvature = self.total + penalty
        self.centring = self.total / self.intercept_curvature
        # The Hessian's trace bounds the number of directions that the sample has to show.
        size = np.clip(self.total * X.n_nodes * max(effort, 3) / 72, _ROW_SAMPLE, _NODE_SAMPLE)
        is_narrow = X.n_nodes <= MOST_NODES
        self.rows = sample_rows(curvature, int(size) if is_narrow else _ROW_SAMPLE, np.random.default_rng(0))
        self.basis, scale, depth = curvature[self.rows], self.total / len(self.rows), len(self.rows)
        self.is_partial = False
        self.solve: Callable[[np.ndarray], np.ndarray]
        if not is_narrow:
            unseen = 1 - len(np.unique(self.rows)) / np.count_nonzero(curvature)
            by_rows = _ByRows(X[self.rows], scale, self.centring, unseen, plan)
            self.mean, self.solve = by_rows.mean, by_rows.solve
            self.cost = _cost_in_passes(X, depth**2 / 2, X.n_nodes, depth**3 / 1.5)
            return
        side, room = X.n_nodes, _factor_bytes(X, n_factors) / n_factors
        products = _NodeProducts(X[self.rows], scale, self.centring, plan)
        self.mean, self.cost = products.mean, _cost_in_passes(X, side**2 / 2, depth, side**3 / 3)
        # The passes that a fit takes grow with the root of the curvature that its factor leaves out.
        if _whole_bytes(side) <= room and self.cost < effort * np.sqrt(products.diagonal.mean() / 4):
            self.solve = _whole_factor(products, plan).solve
            return

        def is_enough(rank: int, left: float) -> bool:
            self.cost = _cost_in_passes(X, rank * side, depth, 2 * side * rank * (rank + _PIVOTS))
            return self.cost >= effort * np.sqrt(left)

        most = bisect_right(range(1, side + 1), room, key=partial(_low_rank_bytes, side))
        self.solve, self.is_partial = _LowRank(products, most, is_enough, plan).solve, True

    def misfit(self, curvature: np.ndarray) -> float:
        """About what share of the curvature has moved between rows since they were drawn."""
        ratios, total = curvature[self.rows] / self.basis, curvature.sum(dtype=np.float64)
        kept = self.total * np.minimum(ratios, 1).mean(dtype=np.float64)
        return (total + self.total - 2 * kept) / total if total else 0.0

    def __call__(self, gradients: np.ndarray) -> np.ndarray:
        """From and to (outputs, nodes + 1), the intercept last."""
        last, steps = gradients[:, -1], np.empty_like(gradients)
        steps[:, :-1] = self.solve(gradients[:, :-1].T - self.centring * np.outer(self.mean, last)).T
        steps[:, -1] = (last - self.total * (steps[:, :-1] @ self.mean)) / self.intercept_curvature
        return steps


class _NodeProducts:
    """The Hessian less the identity: the scaled products between the nodes of a sample, partly centred."""

    def __init__(self, sample: BitMatrix, scale: float, centring: float, plan: Plan) -> None:
        self.columns = np.empty((sample.n_nodes, words_for(len(sample))), np.uint64)
        for rows, part in map_blocks(transposed, sample, plan=plan, block_rows=2048, ahead=2):
            self.columns[:, rows.start // 64 : words_for(rows.stop)] = part[: sample.n_nodes]
        self.ones = np.bitwise_count(self.columns).sum(axis=1, dtype=np.float64)
        self.mean, self.scale = self.ones / len(sample), scale
        self.centre = centring * self.mean
        self.diagonal = scale * self.ones * (1 - self.centre)

    def write(self, nodes: slice | np.ndarray, others: slice, block: np.ndarray) -> None:
        distances = hamming(self.columns[nodes], self.columns[others])
        ones, shares = self.ones[nodes, None], 1 - 2 * self.centre[nodes, None]
        for rows in spans(len(block), 32):
            # Two nodes are both set in half of: the ones of each, less their distance.
            part = shares[rows] * self.ones[others]
            part += ones[rows]
            part -= distances[rows]
            np.multiply(part, self.scale / 2, out=block[rows], casting="same_kind")


class _LowRank:
    """The products as `FᵀF` plus a diagonal, inverted by Woodbury's identity.

    F is a partial Cholesky factor whose pivots are drawn by what is left of their diagonal, so that a few
    hundred hold the directions of large curvature. It grows until `is_enough(rank, the mean of that rest)`.
    """

    def __init__(
        self, products: _NodeProducts, most: int, is_enough: Callable[[int, float], bool], plan: Plan
    ) -> None:
        left, rng, rank = products.diagonal.copy(), np.random.default_rng(0), 0
        factor, pieces = np.empty((most, len(left)), np.float32), spans(len(left), 2 * _BAND)
        for own in spans(most, _PIVOTS):
            pivots = np.argsort(rng.exponential(size=len(left)) / (left + 1e-9))[: own.stop - own.start]
            above, new = factor[:rank], factor[own]
            with locally():  # the tasks write into the factor
                shared = products, pivots, above, np.ascontiguousarray(above[:, pivots].T), new
                list(map_tasks(_fill_rest, pieces, *shared, workers=plan.workers))
            # The shift keeps pivots that nearly repeat from magnifying what float32 has rounded.
            corner = new[:, pivots] + np.diag(0.05 + 1e-4 * products.diagonal[pivots])
            try:
                inverse = dtrtri(cholesky(corner, lower=True, check_finite=False), lower=True)[0]
            except np.linalg.LinAlgError:
                break
            new[:] = inverse.astype(np.float32) @ new
            left, rank = np.maximum(left - np.einsum("ij,ij->j", new, new), 0), own.stop
            if is_enough(rank, left.mean()):
                break
        # The identity subtracts, so float32 bounds how far the diagonal may lie below the trace.
        self.roots = np.sqrt(1 + left + 1e-6 * products.diagonal.sum())[:, None]
        self.factor = factor[:rank]
        self.factor /= self.roots.T.astype(np.float32)
        core = self.factor @ self.factor.T + np.eye(rank)
        self.core = cho_factor(core.T, overwrite_a=True, check_finite=False)

    def solve(self, right: np.ndarray) -> np.ndarray:
        right = right / self.roots
        along = cho_solve(self.core, self.factor @ right.astype(np.float32), check_finite=False)
        return (right - (along.T.astype(np.float32) @ self.factor).T) / self.roots


def _fill_rest(
    nodes: slice,
    products: _NodeProducts,
    pivots: np.ndarray,
    above: np.ndarray,
    own: np.ndarray,
    new: np.ndarray,
) -> None:
    products.write(pivots, nodes, new[:, nodes])
    new[:, nodes] -= own @ above[:, nodes]


def _whole_factor(products: _NodeProducts, plan: Plan) -> "_Cholesky":
    # Rounding to float32 can make the matrix indefinite, which a little more on its diagonal undoes.
    for jitter in (1e-5, 1e-3):
        with suppress(np.linalg.LinAlgError):
            return _Cholesky(_bands(products, jitter, plan), plan)
    return _Cholesky(_bands(products, 1.0, plan), plan)


def _bands(products: _NodeProducts, jitter: float, plan: Plan) -> list[np.ndarray]:
    # They are allocated here, since glibc would not give a worker thread's pages back afterwards.
    bands = [np.empty((at.stop - at.start, at.stop), np.float32) for at in spans(len(products.ones), _BAND)]
    with locally():  # the tasks write into the bands
        list(map_tasks(_fill_band, bands, products, jitter, workers=plan.workers))
    return bands


def _fill_band(band: np.ndarray, products: _NodeProducts, jitter: float) -> None:
    nodes = slice(band.shape[1] - len(band), band.shape[1])
    for others in spans(nodes.stop, 2 * _BAND):
        products.write(nodes, others, band[:, others])
    corner = band[:, nodes]
    np.fill_diagonal(corner, corner.diagonal() * (1 + jitter) + 1)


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


class _ByRows:
    """Woodbury's identity, on the sampled rows less a share of their mean."""

    def __init__(self, sample: BitMatrix, scale: float, centring: float, unseen: float, plan: Plan) -> None:
        room = min(sample_bytes(sample), max(0, plan.spare - hessian_bytes(sample, 1)))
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
