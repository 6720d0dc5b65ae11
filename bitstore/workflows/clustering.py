"""`cluster`: k-means for one or several numbers of clusters, scored and described."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy

from bitstore.errors import BitstoreError
from bitstore.layer.rules import rule_of
from bitstore.layer.survey import SAMPLE_CHARACTERS, shortened
from bitstore.learners import saving
from bitstore.learners.distances import hamming_distances
from bitstore.learners.kmeans import KMeans
from bitstore.learners.registry import resolve
from bitstore.matrix import as_array
from bitstore.messages import in_command
from bitstore.model.file import check_destination
from bitstore.runtime import Memory, Plan, tell
from bitstore.schema import MISSING, Column, Schema
from bitstore.store import At, ColumnNames, Conditions, View
from bitstore.tables import Block, check_output, write_table
from bitstore.workflows import plots
from bitstore.workflows.blocks import block_rows, row_bytes, take_rows
from bitstore.workflows.frames import Output, row_frames
from bitstore.workflows.metrics import agreement, silhouette
from bitstore.workflows.results import Clusters, ClusterScores, Displayed, TextTable
from bitstore.workflows.selection import Selection, as_view, check_not_inputs

SILHOUETTE_ROWS = 2000


@dataclass(frozen=True)
class Clustering(Displayed):
    model: KMeans
    """The k-means with the highest silhouette. It assigns new rows with `predict`."""
    scores: ClusterScores
    """A record for each number of clusters."""
    clusters: Clusters
    """For each of the model's clusters, its `size` and the `traits` that set it apart."""

    @property
    def labels(self) -> np.ndarray:
        return self.model.labels_

    def tables(self) -> Iterator[TextTable]:
        yield from (*self.scores.tables(), *self.clusters.tables())


def cluster(
    store: Any,
    k: int | Sequence[int],
    output: Output = None,
    *,
    restarts: int = 10,
    target: str | None = None,
    without: ColumnNames = None,
    only: ColumnNames = None,
    where: Conditions = None,
    at: At = None,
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
    check_not_inputs([output, save, plot], store, labels)
    check_output(output, overwrite)
    plots.check_plot(plot, overwrite)
    if save is not None:
        check_destination(save, overwrite)
    # The largest k runs first, so that a refusal comes before any work.
    if not (counts := sorted(set(np.atleast_1d(k).tolist()), reverse=True)):
        raise BitstoreError("Give at least one number of clusters.")
    selection = Selection(target, without, only, where, nodes, None if labels is None else "classification")
    plan = Plan.of(memory)
    view, found, y = selection.with_target(as_view(store, at), labels, plan, to_learn=False)
    classes = y if found and found.task == "classification" else None
    X, n_sampled = view.bits, min(view.n_rows, SILHOUETTE_ROWS)
    size = len(X) * (4 * len(counts) + 64) + 12 * n_sampled**2
    plan.reserve(size + plots.PLOT_BYTES * (plot is not None), "the labels and scores of every k")

    sample = np.sort(np.random.default_rng(0).choice(len(X), n_sampled, replace=False))
    distances = np.sqrt(hamming_distances(X[sample], memory=plan), dtype=np.float32)
    scores: list[dict[str, Any]] = []
    all_labels, best, kind = {}, None, resolve("learners.kmeans.KMeans", is_bare=in_command())
    for count in counts:
        model = kind(count, n_init=restarts, random_state=seed, memory=memory).fit_bits(X, plan)
        all_labels[count] = model.labels_
        scores.insert(0, _scores(model, sample, distances, classes))
        if best is None or _silhouette_or_worst(scores[0]) >= _silhouette_or_worst(best[0]):
            best = scores[0], model
    assert best is not None
    chosen, model = best
    scores = [record | {"chosen": record is chosen} for record in scores]
    clustering = Clustering(model, ClusterScores(scores), Clusters(describe_clusters(view, model.labels_)))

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


def _silhouette_or_worst(record: dict[str, Any]) -> float:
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
    record["silhouette"] = silhouette(distances, clusters[sample]) if is_defined else None
    if classes is not None and (known := classes >= 0).any():
        record |= agreement(classes[known], clusters[known])
    return record


MOST_TRAITS = 3
MIN_STRENGTH = 0.15
SAMPLE_ROWS, SAMPLE_BYTES = 20_000, 2**24
_QUANTILES = 32
_MOST_NODES = 4096

Trait = dict[str, Any]


def describe_clusters(view: View, labels: np.ndarray) -> list[dict[str, Any]]:
    """Each cluster's size and its strongest traits, which are measured on a sample of each cluster."""
    sizes, schema = np.bincount(labels), view.layer.schema_for(view.nodes)
    size = row_bytes(schema) if view.has_columns else 8 * _MOST_NODES
    rows = _sample(labels, max(2, min(SAMPLE_ROWS, SAMPLE_BYTES // size) // len(sizes)))
    groups, sample = _ClusterSample(labels[rows], sizes), view.take(rows)
    found: list[list[Trait]] = [[] for _ in sizes]
    if len(sizes) > 1:
        candidates = (
            _column_traits(sample, schema, groups) if view.has_columns else _node_traits(sample, groups)
        )
        for cluster, trait in candidates:
            found[cluster].append(trait)
    return [
        {"cluster": cluster, "size": int(size), "traits": _strongest(traits)}
        for cluster, (size, traits) in enumerate(zip(sizes, found, strict=True))
    ]


def _sample(labels: np.ndarray, per_cluster: int) -> np.ndarray:
    order = np.random.default_rng(0).permutation(len(labels))
    return np.sort(order[pd.Series(order).groupby(labels[order]).cumcount() < per_cluster])


def _strongest(traits: list[Trait]) -> list[Trait]:
    """At most one for a column."""
    best: dict[str, Trait] = {}
    for trait in sorted(traits, key=lambda trait: -trait["strength"]):
        best.setdefault(trait["column"], trait)
    return list(best.values())[:MOST_TRAITS]


class _ClusterSample:
    """The sampled rows' clusters. A row stands for as many as its cluster has for each sampled one."""

    def __init__(self, labels: np.ndarray, sizes: np.ndarray) -> None:
        self.labels, self.sizes = labels, sizes
        self.weights = (sizes / np.bincount(labels))[labels]

    def shares(self, rows: np.ndarray, marks: np.ndarray, n_marks: int) -> tuple[np.ndarray, np.ndarray]:
        """(clusters, marks) twice: the share of a cluster's rows that have a mark, and of the other rows."""
        places = self.labels[rows] * np.int64(n_marks) + marks
        counts = np.bincount(places, self.weights[rows], len(self.sizes) * n_marks).reshape(-1, n_marks)
        sizes = self.sizes[:, None]
        return counts / sizes, (counts.sum(axis=0) - counts) / (sizes.sum() - sizes)

    def span(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The ends of the middle 80 % of these rows' numbers."""
        return np.quantile(values[rows], [0.1, 0.9], weights=self.weights[rows], method="inverted_cdf")


def _column_traits(sample: View, schema: Schema, groups: _ClusterSample) -> Iterator[tuple[int, Trait]]:
    # A cluster of long texts would fill the sample with far more than the usual size.
    characters = max(SAMPLE_CHARACTERS, SAMPLE_BYTES // len(sample))
    blocks = sample.blocks(block_rows(schema), schema)
    block = Block.join([shortened(take_rows(part, slice(None)), schema, characters) for part in blocks])
    for column in schema.columns:
        name = column.name
        if column.is_numeric:
            values = block.local_seconds(schema, name)  # a plain number is given as it is
            yield from _number_traits(column, values, groups)
            empty = np.flatnonzero(np.isnan(values))
            yield from _mark_traits(name, pd.Series("is empty", empty, object), groups)
        elif column.has_codes:
            marks = np.array([*(f"is {level}" for level in column.levels), "is new", "is empty"], object)
            codes = block.codes[:, schema.code_index[name]]
            yield from _mark_traits(name, pd.Series(marks[np.maximum(codes, MISSING - 1)]), groups)
        elif column.kind != "vector":
            yield from _mark_traits(name, _common_words(block.arrays[name], column, groups), groups)


def _common_words(cells: pa.Array, column: Column, groups: _ClusterSample) -> pd.Series:
    """A mark for each word or item of each row, if some cluster has it often enough to make a trait."""
    lists = pc.split_pattern_regex(pc.utf8_lower(cells), r"[^\pL\pN_]+") if column.has_text else cells
    words = lists.flatten().dictionary_encode()
    rows = np.repeat(np.arange(len(lists), dtype=np.int32), pc.list_value_length(lists).fill_null(0))
    shape, marks = (len(lists), len(words.dictionary)), np.ones(len(rows), bool)
    has = scipy.sparse.csr_array((marks, (rows, words.indices.to_numpy())), shape)
    members = scipy.sparse.csr_array(
        (1 / np.bincount(groups.labels)[groups.labels], (groups.labels, np.arange(len(lists))))
    )
    shares = members @ has
    texts = {
        at: words.dictionary[at].as_py()
        for at in np.unique(shares.indices[shares.data >= 0.99 * MIN_STRENGTH])
    }
    common = sorted(filter(texts.get, texts), key=texts.__getitem__)
    rows, places = has[:, common].sorted_indices().nonzero()
    return pd.Series(np.array([f"has {texts[at]}" for at in common], object)[places], rows, object)


def _mark_traits(name: str, marks: pd.Series, groups: _ClusterSample) -> Iterator[tuple[int, Trait]]:
    """For each cluster, the level or word that best sets it apart. `marks` holds them, indexed by row."""
    codes, texts = pd.factorize(marks)
    if not len(texts):
        return
    own, others = groups.shares(marks.index.to_numpy(), codes, len(texts))
    for cluster, best in enumerate((own - others).argmax(axis=1)):
        yield from _share_trait(
            cluster, name, f"{name} {texts[best]}", own[cluster, best], others[cluster, best]
        )


def _share_trait(
    cluster: int, name: str, claim: str, own: float, others: float
) -> Iterator[tuple[int, Trait]]:
    if own - others >= MIN_STRENGTH:
        text = f"{claim}: {own:.0%} (others {abs(others):.0%})"
        yield cluster, {"column": name, "text": text, "strength": float(own - others)}


def _number_traits(column: Column, values: np.ndarray, groups: _ClusterSample) -> Iterator[tuple[int, Trait]]:
    if not len(filled := np.flatnonzero(~np.isnan(values))):
        return
    edges = np.unique(np.quantile(values[filled], np.linspace(0, 1, _QUANTILES + 1), method="lower"))
    own, others = groups.shares(filled, np.searchsorted(edges, values[filled]), len(edges))
    gaps = np.cumsum(own - others, axis=1)
    # A cluster in the middle of the range has fewer rows than the others on both sides.
    strengths = gaps.max(axis=1).clip(0) - gaps.min(axis=1).clip(None, 0) - np.abs(gaps[:, -1])
    for cluster in np.flatnonzero(strengths >= MIN_STRENGTH).tolist():
        sides = [filled[groups.labels[filled] == cluster], filled[groups.labels[filled] != cluster]]
        if not all(map(len, sides)):
            continue
        ours, theirs = (groups.span(values, rows) for rows in sides)
        if ours[0] == ours[1]:
            same = np.flatnonzero(values == ours[0])
            own, others = groups.shares(same, np.zeros_like(same), 1)
            claim = f"{column.name} is {_shown(column, ours[0])}"
            yield from _share_trait(cluster, column.name, claim, own[cluster, 0], others[cluster, 0])
        else:
            spans = [
                " to ".join(dict.fromkeys(_shown(column, end) for end in span)) for span in (ours, theirs)
            ]
            text = f"{column.name} {spans[0]} (others {spans[1]})"
            yield cluster, {"column": column.name, "text": text, "strength": float(strengths[cluster])}


def _shown(column: Column, value: float) -> str:
    if column.kind != "date":
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
    if column.form == "duration":
        return str(pd.Timedelta(seconds=round(value))).removeprefix("0 days ")
    day, time = str(np.datetime64(round(value), "s").astype("M8[m]")).split("T")
    return time if column.form == "time of day" else day if time == "00:00" else f"{day} {time}"


def _node_traits(sample: View, groups: _ClusterSample) -> Iterator[tuple[int, Trait]]:
    """A store without its columns still has the rules of its nodes."""
    layer, X = sample.layer, sample.bits[:, :_MOST_NODES]
    if not layer.has_rules:
        return
    nodes = as_array(X.nodes)
    columns = layer.node_columns(nodes)
    rows, ones = np.nonzero(X.bits())
    own, others = groups.shares(rows, ones, len(nodes))
    is_pair = (columns >= 0).all(axis=1)
    for cluster in range(len(own)):
        # A rule on one column is easier to read, so it wins unless a pair is much stronger.
        for at in np.argsort((own[cluster] - others[cluster]) * np.where(is_pair, -0.5, -1))[:50]:
            name, text = layer.schema.columns[columns[at, 0]].name, rule_of(layer, int(nodes[at])).text
            yield from _share_trait(cluster, name, text, own[cluster, at], others[cluster, at])
