"""Kernel ridge regression on a weighted Hamming distance.

The kernel of two rows is `exp(-the summed weights of the nodes in which they differ)`. `node_weights` learns
those weights. A few thousand rows are then solved exactly, with held-out scores in closed form, and more by
`sweeps`, which never holds their matrix. `thinned` then leaves fewer centres to predict with.
"""

import math
import time
from collections.abc import Iterator
from functools import partial
from operator import call

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.linalg.lapack import dpttrf, dpttrs

from bitstore.kernels.bits import pick
from bitstore.kernels.linear import inverse_diagonals
from bitstore.learners.lapack import blas, lapack
from bitstore.matrix import BitMatrix, spans
from bitstore.matrix.encodings import as_integers, as_numbers
from bitstore.model.blend import Metric
from bitstore.runtime import Plan, track
from bitstore.runtime.threads import Threads

BATCH_ROWS = 512
N_STEPS = 16
STRIP_WORDS = 8
"""The bits of a batch become floats so many words at a time, which stay in the cache."""
KERNEL_BITS = 2**14
"""The weights of a step are rounded to so many bits in all, so that its distances are counts."""
ADAM_RATE = 0.3
FIRST_SHARPNESS, FIRST_RIDGE = 0.7, 0.1
"""The sharpness is the mean exponent of two random rows."""
# The standard deviations of the normal priors on the logarithms.
SHARPNESS_SD, RIDGE_SD, PAIRS_SD, FEATURE_SD, NODE_SD = 3.0, 2.5, 1.5, 1.0, 0.4
MOST_BATCHES = 3
"""A batch's likelihood stands for at most this many batches against the priors."""

RIDGES = 10.0 ** np.arange(-3, 2.1, 0.5)

BLOCK_ROWS = 1024
TILE_ROWS = 128
SWEEP_TASK_BYTES = 24 * BLOCK_ROWS**2
# Below this, rounding in float32 would outweigh the ridge where rows repeat.
LEAST_RIDGE = 0.003


def relevance_bytes(n_rows: int, n_nodes: int) -> int:
    n_rows = min(n_rows, BATCH_ROWS)
    return n_rows * (17 * n_nodes + 48 * n_rows)


def _design(features: np.ndarray) -> tuple[scipy.sparse.csr_array, np.ndarray]:
    """The matrix from the parameters to the nodes' log weights, and each parameter's prior deviation."""
    reads = features >= 0
    nodes, counts = np.nonzero(reads)[0], reads.sum(axis=1)
    used, columns = np.unique(features[reads], return_inverse=True)
    shared = scipy.sparse.csr_array((1 / counts[nodes], (nodes, columns)), (len(features), len(used)))
    blocks = [
        scipy.sparse.csr_array((counts == 2)[:, None] * 1.0),
        shared,
        scipy.sparse.eye_array(len(features)),
    ]
    deviations = np.repeat([PAIRS_SD, FEATURE_SD, NODE_SD], [block.shape[1] for block in blocks])
    return scipy.sparse.hstack(blocks, format="csr"), deviations


def likelihood_slopes(
    words: np.ndarray, kernel: np.ndarray, ridges: np.ndarray, targets: np.ndarray, workers: int = 1
) -> tuple[np.ndarray, float]:
    """The slopes of the log marginal likelihood in each bit's weight, and in the log of the ridges.

    The signal's variance is at its best value, and the kernel has a constant term of 1.
    """
    (n_rows, n_outputs), inverse = targets.shape, kernel + 1
    inverse.flat[:: n_rows + 1] += ridges
    for routine in ("dpotrf", "dpotri"):
        lapack(routine, "L", n_rows, inverse, n_rows)
    inverse = np.where(np.tri(n_rows, dtype=bool), inverse.T, inverse)
    solution = inverse @ targets
    variance = np.vdot(solution, targets) / targets.size + 1e-30
    slopes = (solution @ solution.T / variance - n_outputs * inverse) / 2
    ridge_slope = float(ridges @ slopes.diagonal())
    # Summing the pairs of rows that a node parts is a quadratic form of its bits, in a graph's Laplacian.
    slopes *= kernel
    slopes.flat[:: n_rows + 1] -= slopes.sum(axis=1)
    slopes.flat[:: n_rows + 1] /= 2
    triangle, four = slopes.astype(np.float32), np.full(1, 4, np.float32)

    def of_strip(strip: slice) -> np.ndarray:
        width = 64 * (strip.stop - strip.start)
        product = (bits := as_numbers(words[:, strip], width, "bits")).copy()
        blas("strmm", "R", "U", "N", "N", width, n_rows, four, triangle, n_rows, product, width)
        return np.einsum("ij,ij->j", bits, product)

    return np.hstack([*Threads(workers).map(of_strip, spans(words.shape[1], STRIP_WORDS))]), ridge_slope


def node_weights(
    words: np.ndarray,
    features: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    rng: np.random.Generator,
    deadline: float = math.inf,
    workers: int = 1,
) -> np.ndarray:
    """How much each node should count in the kernel, by automatic relevance determination.

    A node's log weight is a sum of parameters that it shares with the other nodes of its `features`, which
    are (nodes, 2) with -1 for none. Adam moves these up the marginal likelihood of a Gaussian process, on a
    small batch of rows at each step.
    """

    def batch() -> np.ndarray:
        return rng.permutation(len(words))[:BATCH_ROWS]

    design, deviations = _design(features)
    deviations = np.append([SHARPNESS_SD, RIDGE_SD], deviations)
    shares = as_integers(words[batch()], len(features), "bits").mean(axis=0, dtype=np.float64)
    parting = 2 * shares * (1 - shares) + 1e-4  # how often a node parts two rows

    def weights_at(parameters: np.ndarray) -> np.ndarray:
        relative = np.exp(design @ parameters[2:])
        return relative * (FIRST_SHARPNESS * np.exp(parameters[0]) / (relative @ parting))

    # The outputs of many classes say much the same, so they do not each count in full.
    evidence = np.clip(len(words) / BATCH_ROWS, 1, MOST_BATCHES) / targets.shape[1] ** 0.5
    parameters, mean, square = np.zeros((3, len(deviations)))
    for step in range(1, N_STEPS + 1):
        if time.monotonic() > deadline:
            break
        rows, current = batch(), weights_at(parameters)
        ridges = FIRST_RIDGE * np.exp(parameters[1]) / weights[rows] + 1e-3
        slopes, ridge_slope = likelihood_slopes(
            words[rows], _kernel_among(words[rows], current), ridges, targets[rows], workers
        )
        slopes = slopes[: len(features)] * current  # in the log weights
        relative = slopes - slopes.sum() * current * parting / (current @ parting)
        slope = (
            evidence * np.append([slopes.sum(), ridge_slope], design.T @ relative)
            - parameters / deviations**2
        )
        mean, square = 0.7 * mean + 0.3 * slope, 0.9 * square + 0.1 * slope**2
        rates = ADAM_RATE * min(1, 2 - 2 * (step - 1) / N_STEPS) * np.minimum(deviations, 1.5)
        parameters += rates * mean / (1 - 0.7**step) / (np.sqrt(square / (1 - 0.9**step)) + 1e-9)
    return weights_at(parameters)


def _kernel_among(words: np.ndarray, weights: np.ndarray) -> np.ndarray:
    counts, decay = counts_by_weight(weights, KERNEL_BITS)
    metric = Metric(np.arange(len(counts)).repeat(counts), decay)
    picked = BitMatrix.from_words(pick(words, metric.nodes), len(metric.nodes))
    return metric.kernel(picked, picked, np.float64)


def counts_by_weight(weights: np.ndarray, total: int) -> tuple[np.ndarray, float]:
    """The weights as whole numbers with this total, so that a distance stays a count, and the weight of 1."""
    edges = np.cumsum(weights)
    unit = float(edges[-1] / total)
    return np.diff(np.floor(edges / unit + 0.5).astype(np.int64), prepend=0), unit


def leave_one_out(
    kernel: np.ndarray, targets: np.ndarray, weights: np.ndarray, ridge: float | None
) -> tuple[float, np.ndarray, np.ndarray]:
    """The ridge (unless given, the best), its coefficients, and each row's score had it been left out.

    `targets` is (rows, outputs) and centred; `kernel` is destroyed. One reduction to a tridiagonal matrix
    serves all ridges, at half the cost of an eigendecomposition.
    """
    ridges = RIDGES if ridge is None else np.array([ridge])
    if len(kernel) == 1:  # LAPACK's wrappers take no empty off-diagonal
        return float(ridges[0]), targets / (kernel + ridges[0] / weights), np.zeros(targets.shape)
    roots = np.sqrt(weights)[:, None]
    kernel *= roots
    kernel *= roots.T
    # A ridge below the rounding errors would leave the matrix singular where rows repeat.
    least = np.finfo(np.float64).eps * len(kernel) * kernel.trace()
    basis, diagonal, beside = _tridiagonal(kernel)
    factors = [dpttrf(diagonal + max(each, least), beside)[:2] for each in ridges]
    pivots, multipliers = map(np.array, zip(*factors, strict=True))
    diagonals = inverse_diagonals(basis, pivots, np.pad(multipliers, ((0, 0), (1, 0))))
    rotated = basis @ (roots * targets)

    def solve(choice: int) -> tuple[np.ndarray, np.ndarray]:
        solution = basis.T @ dpttrs(*factors[choice], rotated)[0]
        return solution, solution / diagonals[choice, :, None]

    best = int(np.argmin([np.square(solve(choice)[1]).sum() for choice in range(len(ridges))]))
    solution, residuals = solve(best)
    return float(ridges[best]), roots * solution, targets - residuals / roots


def _tridiagonal(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """An orthogonal `basis`, in the place of the matrix, and the two diagonals of `basis matrix basisᵀ`."""
    size = len(matrix)
    (diagonal, beside, scales), work = np.empty((3, size)), np.empty(64 * size)
    lapack("dsytrd", "L", size, matrix, size, diagonal, beside, scales, work, len(work))
    lapack("dorgtr", "L", size, matrix, size, scales, work, len(work))
    return matrix, diagonal, beside[:-1]


def leave_folds_out(
    kernel: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    ridge: float | None,
    held_out: list[np.ndarray],
) -> tuple[float, np.ndarray, np.ndarray]:
    """As `leave_one_out`, for rows that must be left out together. Rows in no fold get scores of zero."""
    roots = np.sqrt(weights)[:, None]
    kernel *= roots
    kernel *= roots.T
    values, vectors = scipy.linalg.eigh(kernel.T, overwrite_a=True, check_finite=False, driver="evr")
    rotated = vectors.T @ (roots * targets)

    def solve(ridge: float) -> tuple[float, float, np.ndarray, np.ndarray]:
        inverted = 1 / (values.clip(0) + max(ridge, 1e-9 * values[-1]))
        solution, scores = vectors @ (rotated * inverted[:, None]), np.zeros(targets.shape)
        for rows in held_out:
            residuals = np.linalg.solve(vectors[rows] * inverted @ vectors[rows].T, solution[rows])
            scores[rows] = targets[rows] - residuals / roots[rows]
        return float(np.square(roots * (scores - targets)).sum()), ridge, roots * solution, scores

    return min(map(solve, RIDGES.tolist() if ridge is None else [ridge]), key=lambda trial: trial[0])[1:]


def _kernel_times(X: BitMatrix, centres: BitMatrix, metric: Metric, coefficients: np.ndarray) -> np.ndarray:
    result = np.zeros((len(X), math.prod(coefficients.shape[1:])))
    for some in spans(len(centres), BLOCK_ROWS):
        flat = coefficients[some].reshape(some.stop - some.start, -1)
        result += metric.kernel(X, centres[some], np.float32) @ flat
    return result.reshape(len(X), *coefficients.shape[1:])


def kernel_times(
    X: BitMatrix, centres: BitMatrix, metric: Metric, coefficients: np.ndarray, plan: Plan
) -> np.ndarray:
    """The kernel of these rows and the centres, times coefficients whose first axis is the centres."""
    tiles = (X[rows] for rows in spans(len(X), TILE_ROWS))
    parts = Threads(plan.workers).map(lambda tile: _kernel_times(tile, centres, metric, coefficients), tiles)
    return np.concatenate(list(parts))


def _factor(X: BitMatrix, metric: Metric, ridges: np.ndarray, buffer: np.ndarray) -> np.ndarray:
    """The Cholesky factor, in the lower triangle. New memory for each would take as long to map as this."""
    system = buffer[: len(X) ** 2].reshape(len(X), -1)
    for rows in spans(len(X), 2 * TILE_ROWS):
        system[rows, rows.start :] = metric.kernel(X[rows], X[rows.start :], np.float32)
    system.flat[:: len(X) + 1] += ridges
    lapack("dpotrf", "L", len(X), system, len(X))
    return system.T


def sweeps(
    X: BitMatrix,
    metric: Metric,
    targets: np.ndarray,
    ridges: np.ndarray,
    left_out: np.ndarray,
    rng: np.random.Generator,
    deadline: float,
    plan: Plan,
) -> Iterator[np.ndarray]:
    """Yield the float32 coefficients after each sweep, in an array that the next one changes.

    Each step of block Gauss-Seidel solves one block of rows exactly, against distances that are counted
    afresh. Several models are solved side by side, at little extra cost.

    `X` holds the bits of the metric's nodes. `targets` and the coefficients are (rows, models, outputs).
    Each row has a ridge, and is `left_out` of one model. Model 0 leaves out none.
    """
    ridges, solved = np.maximum(ridges, LEAST_RIDGE), np.zeros(len(X), bool)
    coefficients, buffers = np.zeros(targets.shape, np.float32), np.empty((plan.workers, BLOCK_ROWS**2))

    def solve(block: np.ndarray, factor: np.ndarray) -> None:
        known = slice(None) if solved.all() else solved  # the others are still zero
        fitted = kernel_times(X[block], X[known], metric, coefficients[known], plan)
        residuals = targets[block] - fitted - ridges[block, None, None] * coefficients[block]
        if fold := left_out[block[0]]:
            residuals[:, fold] = 0
        step = scipy.linalg.cho_solve((factor, True), residuals.reshape(len(block), -1), check_finite=False)
        coefficients[block] += step.reshape(residuals.shape)
        solved[block] = True

    def solve_each(blocks: list[np.ndarray]) -> None:
        """A factor does not depend on the blocks before it, so each thread makes one ahead."""
        tasks = (partial(_factor, X[own], metric, ridges[own], buffers[at]) for at, own in enumerate(blocks))
        for block, factor in zip(blocks, list(Threads(plan.workers).map(call, tasks)), strict=True):
            if time.monotonic() < deadline:
                solve(block, factor)
                advance(len(block))

    while time.monotonic() < deadline:
        folds = (rng.permutation(np.flatnonzero(left_out == fold)) for fold in np.unique(left_out))
        blocks = [block for rows in folds for block in np.array_split(rows, -(-len(rows) // BLOCK_ROWS))]
        with track("Solving the kernel", len(X)) as advance:
            for some in spans(len(blocks), plan.workers):
                if time.monotonic() < deadline:
                    solve_each(blocks[some])
        yield coefficients


def thinned(
    X: BitMatrix,
    metric: Metric,
    coefficients: np.ndarray,
    left_out: np.ndarray,
    count: int,
    rng: np.random.Generator,
    deadline: float,
    plan: Plan,
) -> tuple[np.ndarray, np.ndarray]:
    """`count` of the rows, and coefficients with which they alone give about the scores of all.

    The rows with the largest coefficients stay. Those are the hard ones, so a random eighth stays too, to
    cover the rest. One sweep then fits them to what the others added.
    """
    sizes = np.square(coefficients).sum(axis=(1, 2))
    sizes[rng.permutation(len(X))[: len(X) // 8]] = np.inf
    order = np.argsort(-sizes, kind="stable")
    kept, dropped = np.sort(order[:count]), np.sort(order[count:])
    lost = kernel_times(X[kept], X[dropped], metric, coefficients[dropped], plan)
    changes = sweeps(X[kept], metric, lost, np.zeros(count), left_out[kept], rng, deadline, plan)
    return kept, coefficients[kept] + next(changes, np.float32(0))
