"""`cluster`: k-means for one or several numbers of clusters, scored and described."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.metrics.cluster import contingency_matrix

from bitstore.errors import BitstoreError
from bitstore.io.outputs import check_apart
from bitstore.learners import saving
from bitstore.learners.distances import hamming_distances
from bitstore.learners.kmeans import KMeans
from bitstore.model.file import check_destination
from bitstore.runtime import Memory, Plan, tell
from bitstore.store import Conditions
from bitstore.tables import check_output, write_table
from bitstore.workflows import plots
from bitstore.workflows.exploration.traits import describe_clusters
from bitstore.workflows.frames import Output, row_frames
from bitstore.workflows.selection import Columns, Selection, location_of

SILHOUETTE_ROWS = 2000


@dataclass(frozen=True)
class Clustering:
    model: KMeans
    """The k-means with the highest silhouette. It assigns new rows with `predict`."""
    scores: list[dict[str, Any]]
    """A record for each number of clusters."""
    clusters: list[dict[str, Any]]
    """For each of the model's clusters, its `size` and the `traits` that set it apart."""

    @property
    def labels(self) -> np.ndarray:
        return self.model.labels_


def cluster(
    store: Any,
    k: int | Sequence[int],
    output: Output = None,
    *,
    restarts: int = 10,
    target: str | None = None,
    without: Columns = None,
    only: Columns = None,
    where: Conditions = None,
    nodes: int | None = None,
    labels: Any = None,
    save: str | os.PathLike[str] | None = None,
    plot: str | os.PathLike[str] | None = None,
    seed: int = 0,
    overwrite: bool = False,
    memory: Memory = None,
) -> Clustering:
    """Group a store's rows by k-means. Of several values of `k`, the one with the highest silhouette is kept.

    A target of classes is compared with the clusters, and has no say in them. `output` gets each row's
    cluster, `save` the model, and `plot` a picture of the clusters.
    """
    check_apart([output, save, plot], [location_of(store), labels])
    check_output(output, overwrite)
    plots.check_plot(plot, overwrite)
    if save is not None:
        check_destination(save, overwrite)
    # The largest k runs first, so that a refusal comes before any work.
    if not (counts := sorted(set(np.atleast_1d(k).tolist()), reverse=True)):
        raise BitstoreError("Give at least one number of clusters.")
    selection = Selection(target, without, only, where, nodes, None if labels is None else "classification")
    plan = Plan.of(memory)
    view, found, y = selection.with_target(store, labels, plan, to_learn=False)
    classes = y if found and found.task == "classification" else None
    X, n_sampled = view.bits, min(view.n_rows, SILHOUETTE_ROWS)
    size = len(X) * (4 * len(counts) + 64) + 12 * n_sampled**2
    plan.reserve(size + plots.PLOT_BYTES * (plot is not None), "the labels and scores of every k")

    sample = np.sort(np.random.default_rng(0).choice(len(X), n_sampled, replace=False))
    distances = np.sqrt(hamming_distances(X[sample], memory=plan), dtype=np.float32)
    scores: list[dict[str, Any]] = []
    all_labels, best = {}, None
    for count in counts:
        model = KMeans(count, n_init=restarts, random_state=seed, memory=memory).fit(X)
        all_labels[count] = model.labels_
        scores.insert(0, _scores(model, sample, distances, classes))
        if best is None or _merit(scores[0]) >= _merit(best[0]):
            best = scores[0], model
    assert best is not None
    chosen, model = best
    scores = [record | {"chosen": record is chosen} for record in scores]
    clustering = Clustering(model, scores, describe_clusters(view, model.labels_))

    columns = {"cluster": model.labels_}
    if len(counts) > 1:
        tell(f"The clusters are those of k = {chosen['k']}, which has the highest silhouette.")
        columns |= {f"cluster_{count}": all_labels[count] for count in sorted(counts)}
    if save is not None:
        saving.save(model, save, overwrite)
    if output is not None:
        write_table(output, row_frames(view, columns), overwrite)
    if plot is not None:
        plots.plot_clusters(distances, model.labels_[sample], clustering.clusters, plot, overwrite)
    return clustering


def _merit(record: dict[str, Any]) -> float:
    return -2 if record["silhouette"] is None else record["silhouette"]


def _scores(
    model: KMeans, sample: np.ndarray, distances: np.ndarray, classes: np.ndarray | None
) -> dict[str, Any]:
    clusters = model.labels_
    record: dict[str, Any] = {
        "k": model.n_clusters,
        "inertia": model.inertia_,
        "smallest": int(np.bincount(clusters).min()),
    }
    is_defined = 1 < len(np.unique(clusters[sample])) < len(sample)
    record["silhouette"] = (
        float(silhouette_score(distances, clusters[sample], metric="precomputed")) if is_defined else None
    )
    if classes is not None and (known := classes >= 0).any():
        record["adjusted_rand_index"] = adjusted_rand_score(classes[known], clusters[known])
        # The share of rows that are of their cluster's most common class.
        counts = contingency_matrix(classes[known], clusters[known], sparse=True)
        record["purity"] = float(counts.max(axis=0).sum() / known.sum())
    return record
