"""k-means on the bits: restarts on a sample, and then Lloyd's method on every row for the best of them.

All restarts run on one matrix of distances, so the store is read once for them. Lloyd's passes serve several
runs at once. Their centres are float32 (nodes, runs, clusters), and the float64 sums behind those change only
by the rows that moved.
"""

from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Any, NamedTuple, Self

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.kernels.neighbors import move_rows
from bitstore.learners.base import BitLearner, in_order_of_rows, warn_unconverged
from bitstore.learners.distances import distances_in_memory
from bitstore.learners.passes import add_node_sums, reserve_pass, sample_rows, sweep
from bitstore.learners.random_layer import seed_from
from bitstore.learners.targets import row_weights
from bitstore.matrix import BitMatrix, cached, spans
from bitstore.messages import option
from bitstore.model.fields import Array
from bitstore.model.linear import Centres, closest, from_scores, smallest_distance, squared_norms, with_ones
from bitstore.model.predictor import in_source_order
from bitstore.ranges import Count, Positive
from bitstore.runtime import Memory, Plan, map_tasks, track

FINALISTS = 8
FINAL_ROWS = 65_536  # past twice this, the finalists meet on a sample and the winner alone sees every row
_FINAL_CELLS = 2**21  # nodes × clusters, over all finalists

SAMPLE_ROWS = 4096

_GRACE, _PATIENCE, _HOPELESS = 3, 16, 0.01
"""After a few passes, a run goes on only if so many more at its present pace would catch up with the best.

One that trails by more than the share `_HOPELESS` ends at any pace.
"""


@dataclass(eq=False, repr=False)
class KMeans(BitLearner):
    """k-means with the squared Euclidean distance between the bits and real-valued centres.

    `init` is "k-means++" or a (clusters, nodes) array, and `n_init` is the number of random starts. Fitting
    stops after `max_iter` passes over the rows, or once a pass lowers the inertia by less than the fraction
    `tol`.
    """

    n_clusters: Annotated[int, Count()] = 8
    _: KW_ONLY
    init: Any = "k-means++"
    n_init: Annotated[int, Count()] = 10
    max_iter: Annotated[int, Count()] = 300
    tol: Annotated[float, Positive(zero=True)] = 1e-5
    random_state: Any = 0
    memory: Memory = None

    predictor_: Centres = field(init=False)
    labels_: Annotated[np.ndarray, Array("i4", "rows")] = field(init=False)
    inertia_: float = field(init=False)
    n_iter_: int = field(init=False)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        (sample_weight,) = in_order_of_rows(X, sample_weight=sample_weight)
        return self._cluster(*self._training_bits(X), sample_weight)

    def fit_bits(self, X: BitMatrix, plan: Plan) -> Self:
        """Fit inside a larger job's budget."""
        return self._cluster(*self._training_bits(X, plan), None)

    def _cluster(self, X: BitMatrix, plan: Plan, sample_weight: Any) -> Self:
        X, order = in_source_order(X)
        k, weights = self.n_clusters, row_weights(sample_weight, len(X))[order]
        if k > len(X):
            raise BitstoreError(
                f"Cannot make {k:,} clusters of {len(X):,} rows (n_samples={len(X)}). Ask for fewer."
            )
        n_runs = max(1, min(self.n_init, FINALISTS, _FINAL_CELLS // (k * X.n_nodes)))
        purpose = f"{k:,} clusters of {len(X):,} rows × {X.n_nodes:,} nodes"
        way_out = f"use fewer {option('nodes')}"
        per_row = 32 * len(X) + 4 * n_runs * min(len(X), 2 * FINAL_ROWS)
        plan = plan.reserve(per_row, purpose)
        passes = plan.reserve((14 * X.n_nodes + 10 * max(4096, 2 * k)) * k * n_runs, purpose, way_out)
        passes = reserve_pass(passes, X, k * n_runs, purpose, way_out)
        centres = self._start(X, weights, n_runs, plan, passes)
        best = refine(cached(X, passes), weights, centres, self.tol, self.max_iter, passes)
        self.predictor_, self.inertia_, self.n_iter_ = Centres(best.centres), float(best.inertia), best.n_iter
        self.labels_ = np.empty_like(best.labels)
        self.labels_[order] = best.labels
        if not best.converged:
            message = f"KMeans has not converged after {best.n_iter:,} passes. Raise max_iter or tol."
            warn_unconverged(message, stacklevel=3)
        return self

    def _start(self, X: BitMatrix, weights: np.ndarray, n_runs: int, plan: Plan, passes: Plan) -> np.ndarray:
        k, seed = self.n_clusters, seed_from(self.random_state)
        if not (isinstance(self.init, str) and self.init == "k-means++"):
            given = np.asarray(self.init)
            if (
                given.shape != (k, X.n_nodes)
                or given.dtype.kind not in "biuf"
                or not np.isfinite(given).all()
            ):
                raise BitstoreError(f'init must be "k-means++" or finite centres of shape {(k, X.n_nodes)}.')
            distinct_rows(X, weights, k, plan)
            return given.T.astype(np.float32, order="C")[:, None]
        rows, sample, shares, labels = best_restarts(
            X, weights, k, self.n_init, n_runs, self.max_iter, seed, plan, passes.spare
        )
        if len(rows) == np.count_nonzero(weights):
            labels = labels[:, :1]  # the sample was everything, so the best is known
        centres = means_of(sample, shares, labels, k, passes)
        del sample
        if len(X) <= 2 * FINAL_ROWS or 16 * k > FINAL_ROWS:
            return centres
        more, shares = weighted_sample(weights, FINAL_ROWS, np.random.default_rng([seed, 0, 1]))
        # Add the first sample with a tiny weight, because it is known to hold enough distinct rows.
        shares = np.concatenate([shares, np.full(len(rows), shares.min() / 1024)])
        order = np.argsort(rows := np.concatenate([more, rows]), kind="stable")
        sample = cached(X[rows[order]], passes)
        return refine(sample, shares[order], centres, self.tol, self.max_iter, passes).centres[:, None]

    @property
    def cluster_centers_(self) -> np.ndarray:
        return self.predictor_.centres.T

    def predict(self, X: Any) -> np.ndarray:
        return self.to_model().predict(*self._input(X))

    def transform(self, X: Any) -> np.ndarray:
        """The Euclidean distance from each row to each centre."""
        return self.to_model().outputs(*self._input(X))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of these rows."""
        X, plan = self._input(X)
        squares = self.predictor_.inertias(X, plan)
        return -float((squares * row_weights(sample_weight, len(squares))).sum())


def weighted_sample(
    weights: np.ndarray, most: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Ascending rows, and the weights that they have in the sample."""
    if np.count_nonzero(weights) <= most:
        return np.flatnonzero(weights), weights[weights > 0]
    rows, counts = np.unique(sample_rows(weights, most, rng), return_counts=True)
    return rows, counts.astype(np.float64)


def distinct_rows(X: BitMatrix, weights: np.ndarray, k: int, plan: Plan) -> np.ndarray:
    """k rows that differ from each other, found by a hash of every row, or a refusal."""
    # Sums of these whole numbers are exact, so equal rows have equal hashes.
    factors = np.random.default_rng(0).integers(2**53 // X.n_nodes, size=(X.n_nodes, 2)).astype(np.float64)
    used = np.flatnonzero(weights)
    _, first = np.unique(from_scores(X[used], factors, _as_complex, plan=plan), return_index=True)
    if len(first) < k:
        raise BitstoreError(
            f"Cannot make {k:,} clusters of {len(first):,} distinct rows (n_samples={len(X)}). Ask for fewer."
        )
    return used[first[:k]]


def _as_complex(pairs: np.ndarray) -> np.ndarray:
    return pairs[:, 0] + 1j * pairs[:, 1]


def best_restarts(
    X: BitMatrix,
    weights: np.ndarray,
    k: int,
    n_init: int,
    n_kept: int,
    max_iter: int,
    seed: int,
    plan: Plan,
    room: int,
) -> tuple[np.ndarray, BitMatrix, np.ndarray, np.ndarray]:
    """The sampled rows, their bits, weights and (rows, n_kept) labels in the best restarts, best first.

    Scattered rows cost a pass over the store, so the bits come back in memory if they fit well in `room`.
    """
    rows, shares = weighted_sample(weights, max(SAMPLE_ROWS, 2 * k), np.random.default_rng(seed))
    size = len(rows) + k
    plan = plan.reserve_tasks(8 * k * size, f"{k:,} clusters", "ask for fewer")
    sample = X[rows]
    room = min(room, plan.spare - 4 * size**2 - 2**26)  # the distances and a task of theirs come first
    if not X.in_memory and 2 * sample.nbytes < room:
        sample, plan = cached(sample, plan), plan.reserve(sample.nbytes, "the sample")
    table = np.asarray(distances_in_memory(sample, plan).table)
    if np.count_nonzero(table.argmin(axis=1) == np.arange(len(rows))) < k:
        del table
        added = np.setdiff1d(distinct_rows(X, weights, k, plan), rows)
        order = np.argsort(rows := np.concatenate([rows, added]))
        rows, shares = rows[order], np.concatenate([shares, np.full(len(added), shares.min())])[order]
        table = np.asarray(distances_in_memory(sample := X[rows], plan).table)
    # Tasks of several restarts each, if they are small.
    batches = spans(n_init, max(1, min(2**25 // table.size, n_init // plan.workers)))
    results = map_tasks(_restarts, batches, table, shares, k, max_iter, seed, workers=plan.workers)
    best: list[tuple[float, np.ndarray]] = []
    with track("Restarting k-means", n_init) as advance:
        for runs in results:
            best = sorted(best + runs, key=lambda run: run[0])[:n_kept]
            advance(len(runs))
    return rows, sample, shares, np.column_stack([labels for _, labels in best])


def _restarts(
    numbers: slice, distances: np.ndarray, weights: np.ndarray, k: int, max_iter: int, seed: int
) -> list[tuple[float, np.ndarray]]:
    runs = []
    for number in range(numbers.start, numbers.stop):
        draws = np.random.default_rng([seed, number + 1]).random((k, 2 + int(np.log(k))))
        labels = _seed_labels(distances, weights, draws)
        runs.append((move_rows(distances, weights, labels, k, max_iter), labels))
    return runs


def _seed_labels(distances: np.ndarray, weights: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Each row's nearest seed under greedy k-means++, from uniform (clusters, trials) `draws`.

    There must be at least as many distinct rows as clusters.
    """
    labels, edges = np.zeros(len(weights), np.int32), weights.cumsum()
    closest = distances[edges.searchsorted(draws[0, 0] * edges[-1] * (1 - 1e-9))]
    for cluster in range(1, len(draws)):
        edges = (weights * closest).cumsum()
        trials = np.minimum(
            closest, distances[edges.searchsorted(draws[cluster] * edges[-1] * (1 - 1e-9), "right")]
        )
        best = trials[(weights * trials).sum(axis=1).argmin()]
        labels[best < closest], closest = cluster, best
    return labels


class _LloydResult(NamedTuple):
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
) -> _LloydResult:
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
                    best = _LloydResult(max(inertia[run], 0.0), *chosen, n_iter, converged[run])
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
