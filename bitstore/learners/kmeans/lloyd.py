"""Lloyd's method over all rows, for several runs in each pass.

Centres are float32 (nodes, runs, clusters). The sums behind them are float64, and change by the rows that
moved alone.
"""

from typing import NamedTuple

import numpy as np

from bitstore.learners.passes import add_node_sums, sweep
from bitstore.matrix import BitMatrix
from bitstore.model.linear import closest, from_scores, smallest_distance, squared_norms, with_ones
from bitstore.runtime import Plan, track

_GRACE, _PATIENCE, _HOPELESS = 3, 16, 0.01
"""After a few passes, a run goes on only if so many more at its present pace would catch up with the best.

One that trails by more than the share `_HOPELESS` ends at any pace.
"""


class Clustering(NamedTuple):
    inertia: float
    centres: np.ndarray
    """(nodes, clusters)."""
    labels: np.ndarray
    n_iter: int
    converged: bool


def _memberships(labels: np.ndarray, weights: np.ndarray, k: int) -> np.ndarray:
    """(rows, runs × clusters). A label of -1 belongs to none."""
    return ((labels[:, :, None] == np.arange(k)) * weights[:, None, None]).reshape(len(labels), -1)


def means_of(X: BitMatrix, weights: np.ndarray, labels: np.ndarray, k: int, plan: Plan) -> np.ndarray:
    members = _memberships(labels, weights, k)
    sums = add_node_sums(X, members, np.zeros((X.n_nodes, members.shape[1])), plan)
    sums /= members.sum(axis=0)
    return sums.astype(np.float32).reshape(X.n_nodes, -1, k)


def _assign(
    scores: np.ndarray, old: np.ndarray, weights: np.ndarray, norms: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    new, k = closest(scores, norms), norms.shape[1]
    changes = np.zeros((len(new), *norms.shape), np.float32 if (weights == 1).all() else np.float64)
    rows, runs = np.nonzero(new != old)
    # With whole counts of at most a block, float32 is exact and twice as quick.
    changes[rows, runs, old[rows, runs] % k] = -weights[rows] * (old[rows, runs] >= 0)
    changes[rows, runs, new[rows, runs]] = weights[rows]
    return changes.reshape(len(new), -1), new


def refine(
    X: BitMatrix, weights: np.ndarray, centres: np.ndarray, tol: float, max_iter: int, plan: Plan
) -> Clustering:
    """The best run. Its labels are the nearest of its centres, and none of its clusters is empty."""
    n_nodes, n_runs, k = centres.shape
    sums, labels = np.zeros(centres.shape), np.full((len(X), n_runs), -1, np.int32)
    best, n_iter = None, 0
    with track("Refining the clusters", None) as advance:
        while True:
            n_iter += 1
            norms = squared_norms(centres)
            flat_centres, flat_sums = centres.reshape(n_nodes, -1), sums.reshape(n_nodes, -1)
            moved = np.zeros(len(norms), bool)
            for rows, new in sweep(
                X, flat_centres, _assign, norms, per_row=(labels, weights), sums=flat_sums, plan=plan
            ):
                moved |= (new != labels[rows]).any(axis=0)
                labels[rows] = new
            mass = np.array([np.bincount(run, weights, k) for run in labels.T])
            # A bit is its own square, so the sums give the inertia at these centres and at the new means.
            ones, full = sums.sum(axis=(0, 2)), mass.min(axis=1) > 0
            inertia = ones + (mass * norms - 2 * np.einsum("nrc,nrc->rc", sums, centres)).sum(axis=1)
            lowered = ones - (squared_norms(sums) / np.where(mass > 0, mass, 1)).sum(axis=1)
            converged = ~moved | (inertia - lowered <= tol * inertia)
            done = full & (converged | (n_iter >= max_iter))
            for run in np.flatnonzero(done):
                if best is None or inertia[run] < best.inertia:
                    chosen = np.ascontiguousarray(centres[:, run]), np.ascontiguousarray(labels[:, run])
                    best = Clustering(max(inertia[run], 0.0), *chosen, n_iter, converged[run])
            lowest = min(lowered.min(), best.inertia if best else np.inf)
            reach = np.minimum(_PATIENCE * (inertia - lowered).clip(0), _HOPELESS * abs(lowest))
            going = ~done & ((n_iter < _GRACE) | (lowered - lowest <= reach))
            if best and not going.any():
                return best
            advance(note=f"pass {n_iter}, inertia {inertia.min():.6g}")
            np.divide(sums, mass, out=centres, where=(full & ~done)[:, None], casting="same_kind")
            for run in np.flatnonzero(~full & going):
                _fill(X, weights, centres[:, run], mass[run] == 0, plan)
            if not going.all():
                centres, sums, labels = (part.compress(going, axis=1) for part in (centres, sums, labels))


def _fill(X: BitMatrix, weights: np.ndarray, centres: np.ndarray, empty: np.ndarray, plan: Plan) -> None:
    """Move each empty centre onto the row that is farthest from all the others."""
    for cluster in np.flatnonzero(empty):
        far = from_scores(X, with_ones(centres), smallest_distance, squared_norms(centres), plan=plan)
        row = np.where(weights > 0, far, -1).argmax()
        centres[:, cluster] = np.unpackbits(X[row].words().view(np.uint8), count=X.n_nodes, bitorder="little")
