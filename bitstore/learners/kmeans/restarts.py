"""All restarts run on one matrix of distances between sampled rows, so the store is read once for them."""

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.kernels.neighbors import move_rows, seed_labels
from bitstore.learners.distances import distances_in_memory
from bitstore.learners.passes import sample_rows
from bitstore.matrix import BitMatrix, cached, spans
from bitstore.model.linear import from_scores
from bitstore.runtime import Plan, map_tasks, track

SAMPLE_ROWS = 4096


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
        labels = seed_labels(distances, weights, draws)
        runs.append((move_rows(distances, weights, labels, k, max_iter), labels))
    return runs
