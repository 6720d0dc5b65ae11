"""Automatic relevance determination: how much each node should count in the kernel.

The kernel of two rows is `exp(-the summed weights of the nodes in which they differ)`. A node's log weight
is a sum of parameters that it shares with the other nodes of its features. Adam moves these up the marginal
likelihood of a Gaussian process, on a small batch of rows at each step.
"""

import math
import time

import numpy as np
import scipy.sparse
from scipy.linalg import blas, lapack

from bitstore.kernels.bits import pick
from bitstore.kernels.hamming import hamming
from bitstore.matrix.encodings import as_numbers

BATCH_ROWS = 512
N_STEPS = 16
KERNEL_BITS = 2**14
"""The weights of a step are rounded to so many bits in all, so that its distances are counts."""
RATE = 0.3
FIRST_SHARPNESS, FIRST_RIDGE = 0.7, 0.1
"""The sharpness is the mean exponent of two random rows."""
# The standard deviations of the normal priors on the logarithms.
SHARPNESS_SD, RIDGE_SD, PAIRS_SD, FEATURE_SD, NODE_SD = 3.0, 2.5, 1.5, 1.0, 0.4
MOST_BATCHES = 3
"""A batch's likelihood stands for at most this many batches against the priors."""


def working_bytes(n_rows: int, n_nodes: int) -> int:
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
    bits: np.ndarray, kernel: np.ndarray, ridges: np.ndarray, targets: np.ndarray
) -> tuple[np.ndarray, float]:
    """The slopes of the log marginal likelihood in each node's weight, and in the log of the ridges.

    `bits` is float32. The signal's variance is at its best value, and the kernel has a constant term of 1.
    """
    n_rows, n_outputs = targets.shape
    factor = lapack.dpotrf((kernel + 1 + np.diag(ridges)).T, lower=1, overwrite_a=1)[0]
    inverse = lapack.dpotri(factor, lower=1, overwrite_c=1)[0]
    inverse += np.tril(inverse, -1).T
    solution = inverse @ targets
    variance = np.vdot(solution, targets) / targets.size + 1e-30
    slopes = (solution @ solution.T / variance - n_outputs * inverse) / 2
    ridge_slope = float(ridges @ slopes.diagonal())
    # Summing the pairs of rows that a node parts is a quadratic form of its bits, in a graph's Laplacian.
    slopes *= kernel
    slopes.flat[:: n_rows + 1] -= slopes.sum(axis=1)
    slopes.flat[:: n_rows + 1] /= 2
    product = blas.strmm(4.0, slopes.astype(np.float32).T, bits.T, side=1).T
    return np.einsum("ij,ij->j", bits, product), ridge_slope


def node_weights(
    words: np.ndarray,
    features: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    rng: np.random.Generator,
    deadline: float = math.inf,
) -> np.ndarray:
    """The weight of each node. `features` is (nodes, 2), with -1 where a node reads no feature."""

    def batch() -> tuple[np.ndarray, np.ndarray]:
        rows = rng.permutation(len(words))[:BATCH_ROWS]
        return rows, as_numbers(words[rows], len(features), "bits")

    def kernel_of(rows: np.ndarray, current: np.ndarray) -> np.ndarray:
        counts, unit = counts_by_weight(current, KERNEL_BITS)
        picked = pick(words[rows], np.arange(len(counts)).repeat(counts))
        return np.exp(np.maximum(hamming(picked, picked) * -unit, -40))

    design, deviations = _design(features)
    deviations = np.append([SHARPNESS_SD, RIDGE_SD], deviations)
    shares = batch()[1].mean(axis=0, dtype=np.float64)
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
        (rows, bits), current = batch(), weights_at(parameters)
        ridges = FIRST_RIDGE * np.exp(parameters[1]) / weights[rows] + 1e-3
        slopes, ridge_slope = likelihood_slopes(bits, kernel_of(rows, current), ridges, targets[rows])
        slopes = slopes * current  # in the log weights
        relative = slopes - slopes.sum() * current * parting / (current @ parting)
        slope = (
            evidence * np.append([slopes.sum(), ridge_slope], design.T @ relative)
            - parameters / deviations**2
        )
        mean, square = 0.7 * mean + 0.3 * slope, 0.9 * square + 0.1 * slope**2
        rates = RATE * min(1, 2 - 2 * (step - 1) / N_STEPS) * np.minimum(deviations, 1.5)
        parameters += rates * mean / (1 - 0.7**step) / (np.sqrt(square / (1 - 0.9**step)) + 1e-9)
    return weights_at(parameters)


def counts_by_weight(weights: np.ndarray, total: int) -> tuple[np.ndarray, float]:
    """The weights as whole numbers with this total, so that a distance stays a count, and the weight of 1."""
    edges = np.cumsum(weights)
    unit = float(edges[-1] / total)
    return np.diff(np.floor(edges / unit + 0.5).astype(np.int64), prepend=0), unit
