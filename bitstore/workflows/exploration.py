"""Clusters and neighbours of a store's rows, as tables."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.metrics.cluster import contingency_matrix

from bitstore.errors import BitstoreError
from bitstore.learners.distances import distances_in_memory
from bitstore.learners.kmeans import KMeans
from bitstore.learners.neighbors import NearestNeighbors
from bitstore.learners.neighbors.search import check_neighbor_count
from bitstore.matrix import BitMatrix, spans
from bitstore.runtime import Memory, Plan, track
from bitstore.store import Store
from bitstore.workflows.prediction import after_ids, batches

SILHOUETTE_ROWS = 2000
_FRAME_ROWS = 2**16


def purity(labels: np.ndarray, clusters: np.ndarray) -> float:
    """The share of rows that are of their cluster's most common class."""
    return float(contingency_matrix(labels, clusters, sparse=True).max(axis=0).sum() / len(labels))


def compare_clusterings(
    X: BitMatrix, counts: Sequence[int], y: np.ndarray | None, memory: Memory = None, **settings: Any
) -> tuple[list[dict[str, Any]], dict[int, np.ndarray]]:
    """k-means for each number of clusters: a record of scores for each, and the labels by k.

    The record with the highest silhouette is `chosen`; the target `y` has no say in that.
    """
    Plan.of(memory).reserve(len(X) * (4 * len(counts) + 64 * (y is not None)), "the labels of every k")
    records: list[dict[str, Any]] = []
    labels = {}
    for k in sorted(set(counts), reverse=True):  # the largest is the one that may be refused
        model = KMeans(k, memory=memory, **settings).fit(X)
        labels[k] = model.labels_
        records.append({"k": k, "inertia": model.inertia_, "smallest": int(np.bincount(labels[k]).min())})
        del model
    records.reverse()
    rng = np.random.default_rng(0)
    sample = np.sort(rng.choice(len(X), min(len(X), SILHOUETTE_ROWS), replace=False))
    distances = np.sqrt(np.asarray(distances_in_memory(X[sample], Plan.of(memory)).table))
    codes = None if y is None else pd.factorize(y)[0].astype(np.int32)
    for record in records:
        clusters = labels[record["k"]]
        defined = 1 < len(np.unique(clusters[sample])) < len(sample)
        record["silhouette"] = (
            float(silhouette_score(distances, clusters[sample], metric="precomputed")) if defined else None
        )
        if codes is not None and (known := codes >= 0).any():
            record["adjusted_rand_index"] = adjusted_rand_score(codes[known], clusters[known])
            record["purity"] = purity(codes[known], clusters[known])
    best = max(records, key=lambda record: -2 if record["silhouette"] is None else record["silhouette"])
    return [record | {"chosen": record is best} for record in records], labels


def _ids_at(store: Store, rows: np.ndarray) -> dict[str, np.ndarray]:
    """The id column of some rows, if the store has one, without holding the ids of all."""
    if store.id_name is None:
        return {}
    ids, (pages, within) = np.empty(len(rows), object), np.divmod(rows, _FRAME_ROWS)
    for page in np.unique(pages).tolist():
        here = pages == page
        ids[here] = store.ids_of(slice(page * _FRAME_ROWS, (page + 1) * _FRAME_ROWS))[within[here]]
    return {store.id_name: ids}


def row_frames(store: Store, columns: dict[str, np.ndarray]) -> Iterator[pd.DataFrame]:
    """Columns with a value for each stored row, after the store's id column if it has one."""
    for rows in spans(store.n_rows, _FRAME_ROWS):
        ids = {} if store.id_name is None else {store.id_name: store.ids_of(rows)}
        yield after_ids(ids, {name: values[rows] for name, values in columns.items()})


def neighbor_frames(
    store: Store, X: BitMatrix, source: Any, k: int, memory: Memory = None, **reading: Any
) -> Iterator[pd.DataFrame]:
    """A line for each of the k nearest stored rows of each row of `source`, a table or a store.

    Without a source, each stored row gets its nearest other rows. Rows are numbered from 0.
    """
    check_neighbor_count(k, len(X), of_themselves=not source)
    if reading and not source:
        raise BitstoreError(
            "The options for reading a table need a FILE of rows. Give one, or leave them out."
        )
    model, targets = NearestNeighbors(k, memory).fit(X), store.target
    found: Iterator[tuple[Any, ...]]
    if source:
        n_rows, queries = batches(source, store.layer.prefix(X.n_nodes), memory, **reading)
        found = (
            (*model.kneighbors(bits[rows]), {name: values[rows] for name, values in ids.items()})
            for bits, ids in queries
            for rows in spans(len(bits), max(1, 2**20 // k))
        )
    else:
        n_rows, found = len(X), iter([(*model.kneighbors(), None)])
    first = 0
    with track("Writing neighbours", n_rows) as advance:
        for distances, neighbours, ids in found:
            for rows in spans(len(distances), max(1, _FRAME_ROWS // k)):
                numbers = np.repeat(np.arange(rows.start, rows.stop), k)
                near = neighbours[rows].ravel()
                described = _ids_at(store, near)
                if store.target_info and targets is not None:
                    described[store.target_info.name] = targets[near]
                columns = {
                    "row": first + numbers,
                    "rank": np.arange(len(near)) % k + 1,
                    "neighbor": near,
                    "distance": distances[rows].ravel(),
                } | {f"neighbor_{name}": values for name, values in described.items()}
                own = (
                    _ids_at(store, numbers) if ids is None else {name: v[numbers] for name, v in ids.items()}
                )
                yield after_ids(own, columns)
                advance(rows.stop - rows.start)
            first += len(distances)
