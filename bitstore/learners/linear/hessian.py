"""An approximate inverse of the Hessian, from popcounts on a sample of rows.

Rows are drawn in proportion to their curvature, so the weighted Hessian becomes a plain product of bits.
Up to `MOST_NODES` it is factorised whole. Past that, the products between the sampled rows are.
"""

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from bitstore.kernels.bits import transposed
from bitstore.kernels.hamming import add_hamming
from bitstore.learners.distances import distances_in_memory
from bitstore.learners.passes import add_node_sums, sample_rows
from bitstore.matrix import BitMatrix, cached, map_blocks, spans, words_for
from bitstore.model.linear import from_scores
from bitstore.runtime import Plan, map_tasks
from bitstore.runtime.parallel import locally

MOST_NODES = 8192
_NODE_SAMPLE, _ROW_SAMPLE = 65_536, 4096
_BAND = 512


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


def working_bytes(X: BitMatrix) -> int:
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
    """Of `|w|²/2 + penalty·b²/2 + Σ curvature·(x·w + b)²/2`. Eliminating b leaves the rows partly centred."""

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
        room = min(sample_bytes(sample), max(0, plan.spare - working_bytes(sample)))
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
