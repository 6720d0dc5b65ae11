"""Kernel ridge on tens of thousands of centres without their matrix, by block Gauss-Seidel.

Each step solves one block of centres exactly, against distances that are counted afresh. The kernel
reads the nodes that the trees found useful, some of them several times, so that it stays a popcount.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import call

import numpy as np
import scipy.linalg

from bitstore.kernels.hamming import hamming
from bitstore.kernels.picking import pick_nodes
from bitstore.kernels.simd import read_only
from bitstore.learners.default.boosting import Problem
from bitstore.learners.default.exact import decay_for, leave_one_out, times_by_rows
from bitstore.learners.default.layout import GROUP_WORDS, Layout
from bitstore.learners.saveable import Saveable
from bitstore.matrix import spans
from bitstore.runtime import Plan, map_tasks, track

N_PICKED = 4096
SHARPNESS = (0.7, 2.0)
BLOCK = 1536
TILE = 384
# Below this, rounding in float32 would outweigh the ridge where rows repeat.
LEAST_RIDGE = 0.003


@dataclass
class Expansion(Saveable):
    """Scores of `means + exp(-decay * H) @ coefficients`, with H to the centres over `nodes`."""

    nodes: np.ndarray
    centres: np.ndarray
    decay: float
    coefficients: np.ndarray
    means: np.ndarray

    def scores(self, words: np.ndarray) -> np.ndarray:
        picked = _picked(
            lambda group: words[:, GROUP_WORDS * group : GROUP_WORDS * (group + 1)], len(words), self.nodes
        )
        scores = np.zeros((len(words), len(self.means)))
        for some in spans(len(self.centres), BLOCK):
            centres, coefficients = self.centres[some], self.coefficients[some]
            for rows in spans(len(words), TILE // 2):
                scores[rows] += times_by_rows(_kernel(picked[rows], centres, self.decay), coefficients)
        return (scores + self.means).T


def nodes_by_gain(gains: np.ndarray) -> np.ndarray:
    """Sorted nodes, each about as often as the square root of its gain says."""
    edges = np.cumsum(np.sqrt(gains))
    return np.searchsorted(edges, (np.arange(N_PICKED) + 0.5) * (edges[-1] / N_PICKED))


def _picked(tile_of: Callable[[int], np.ndarray], n_rows: int, nodes: np.ndarray) -> np.ndarray:
    picked = np.zeros((n_rows, N_PICKED // 64), np.uint64)
    groups, bits = np.divmod(np.sort(nodes[:N_PICKED]), 64 * GROUP_WORDS)
    for group, first, count in zip(*np.unique(groups, return_index=True, return_counts=True), strict=True):
        tile = read_only(tile_of(int(group)), np.uint64)
        if bits[first + count - 1] >= 64 * tile.shape[1]:
            raise ValueError("The kernel's nodes do not fit these bits.")
        pick_nodes(tile, bits[first : first + count], first, picked)
    return picked


def _kernel(a: np.ndarray, b: np.ndarray, decay: float) -> np.ndarray:
    values = np.multiply(hamming(a, b), np.float32(-decay), dtype=np.float32)
    return np.exp(np.maximum(values, -60, out=values) if decay * N_PICKED > 60 else values, out=values)


def _kernel_times(
    words: np.ndarray, centres: np.ndarray, decay: float, coefficients: np.ndarray
) -> np.ndarray:
    result = np.zeros((len(words), coefficients.shape[1]))
    for rows in spans(len(words), TILE):
        for some in spans(len(centres), 2**18 // (rows.stop - rows.start) // 64 * 64):
            result[rows] += _kernel(words[rows], centres[some], decay) @ coefficients[some]
    return result


def _factor(words: np.ndarray, decay: float, ridges: np.ndarray) -> np.ndarray:
    system = _kernel(words, words, decay).astype(np.float64)
    system.flat[:: len(system) + 1] += ridges
    return np.linalg.cholesky(system)


def _tuned(
    words: np.ndarray, targets: np.ndarray, weights: np.ndarray, ridge: float | None
) -> tuple[float, float]:
    """The decay and the ridge with the least leave-one-out error on a sample."""
    distances, trials = hamming(words, words), []
    for sharpness in SHARPNESS:
        decay = decay_for(distances, sharpness)
        chosen, _, left_out = leave_one_out(np.exp(-decay * distances), targets, weights, ridge)
        trials.append((weights @ np.square(left_out - targets).sum(axis=1), decay, chosen))
    return min(trials)[1:]


def solver_bytes(layout: Layout) -> int:
    rows = layout.n_centres + layout.n_members * layout.n_held_out
    arrays = layout.n_centres * (N_PICKED // 8 + 4 * layout.n_outputs * (layout.n_members + 4))
    return rows * N_PICKED // 8 + arrays + 40 * min(BLOCK, layout.n_centres) ** 2


def sweep(
    problem: Problem, nodes: np.ndarray, ridge: float | None, deadline: float, plan: Plan
) -> Iterator[tuple[Expansion, float, np.ndarray]]:
    """After each sweep, yield the members' mean expansion, its ridge, and the held-out rows' scores."""
    layout, page, rng = problem.layout, problem.pages.centres, problem.layout.random(3)
    # Held-out centres form blocks of their own, which their member skips; the others share every solve.
    order = rng.permutation(len(page.rows))
    order = order[np.argsort(layout.holders[page.rows[order]], kind="stable")]
    rows, centres = page.rows[order], _picked(page.tile, len(order), nodes)[order]
    holders, weights = layout.holders[rows], problem.weights[rows]
    targets = problem.objective.targets(problem.y[rows]).T - problem.means.astype(np.float32)
    held_out = [_picked(page.tile, len(page.rows), nodes) for page in problem.pages.held_out]

    sample = rng.permutation(len(rows))[:BLOCK]
    decay, ridge = _tuned(centres[sample], targets[sample], weights[sample], ridge)
    ridges = np.maximum(ridge / weights, LEAST_RIDGE)
    coefficients = np.zeros((len(rows), layout.n_members, layout.n_outputs), np.float32)

    def solve(block: np.ndarray, n_active: int) -> None:
        flat = coefficients.reshape(len(rows), -1)[:n_active]
        tasks = [partial(_factor, centres[block], decay, ridges[block])] + [
            partial(_kernel_times, centres[block[span]], centres[:n_active], decay, flat)
            for span in spans(len(block), TILE // 2)
        ]
        factor, *parts = map_tasks(call, tasks, workers=plan.workers)
        fitted = np.vstack(parts).reshape(len(block), layout.n_members, -1)
        residuals = targets[block, None] - fitted - ridges[block, None, None] * coefficients[block]
        residuals[:, np.arange(layout.n_members) == holders[block[0]]] = 0
        step = scipy.linalg.cho_solve(
            (factor.T, False), residuals.reshape(len(block), -1), check_finite=False
        )
        coefficients[block] += step.reshape(residuals.shape)

    for index in range(layout.max_sweeps):
        n_active = len(rows) if index else 0  # the first sweep meets zeros in the blocks ahead
        with track(f"Kernel sweep {index + 1} of at most {layout.max_sweeps}", len(rows)) as advance:
            for holder in np.unique(holders):
                same = np.flatnonzero(holders == holder)
                for block in np.array_split(rng.permutation(same) if index else same, -(-len(same) // BLOCK)):
                    if time.monotonic() < deadline:
                        solve(block, n_active)
                        n_active = max(n_active, block.max() + 1)
                        advance(len(block))
            if not n_active:
                return
            own = [
                np.ascontiguousarray(coefficients[:n_active, member]) for member in range(layout.n_members)
            ]
            tasks = (
                partial(_kernel_times, words[span], centres[:n_active], decay, own[member])
                for member, words in enumerate(held_out)
                for span in spans(len(words), TILE)
            )
            scores = np.vstack(list(map_tasks(call, tasks, workers=plan.workers))) + problem.means
        expansion = Expansion(nodes, centres[:n_active], decay, np.mean(own, axis=0), problem.means)
        yield expansion, ridge, scores.T
        if time.monotonic() > deadline:
            return
