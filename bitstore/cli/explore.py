"""The commands that look for structure in a store: clusters, labels for unlabelled rows, neighbours."""

import sys
from contextlib import redirect_stdout
from typing import Annotated, Any

from typer import Argument, Option

from bitstore.cli.console import say, show_json, show_table
from bitstore.cli.options import AsJson, Labels, Nodes, Output, Overwrite, Seed, StoreArgument, computes
from bitstore.cli.reading import reads_table
from bitstore.errors import BitstoreError

Column = Annotated[str | None, Option(metavar="COL", help="The column of --labels to use.")]
Neighbors = Annotated[int, Option("--neighbors", "-k", min=1, metavar="K", help="Neighbours of each row.")]

MOST_COUNTS = 100
_SCORES = {
    "k": ("k", "{}"),
    "inertia": ("inertia", "{:,.1f}"),
    "smallest": ("smallest cluster", "{:,}"),
    "silhouette": ("silhouette", "{:.3f}"),
    "adjusted_rand_index": ("adjusted Rand index", "{:.3f}"),
    "purity": ("purity", "{:.3f}"),
}


def _counts(texts: list[str]) -> list[int]:
    counts: list[int] = []
    for part in ",".join(texts).split(","):
        first, dash, last = (text.strip() for text in part.partition("-"))
        last = last if dash else first
        if not (first.isdecimal() and last.isdecimal() and 1 <= int(first) <= int(last)):
            raise BitstoreError(f"Write -k like 5, 2,4,8 or 2-10, not {part!r}.")
        if len(counts) + int(last) - int(first) >= MOST_COUNTS:
            raise BitstoreError(f"Compare at most {MOST_COUNTS} values of -k at a time.")
        counts += range(int(first), int(last) + 1)
    return counts


@computes
def cluster(
    location: StoreArgument,
    clusters: Annotated[
        list[str], Option("--clusters", "-k", metavar="K", help="How many; 2,4,8 or 2-10 compares several.")
    ],
    output: Output = None,
    restarts: Annotated[int, Option(min=1, metavar="N", help="Starts from new random centres.")] = 10,
    nodes: Nodes = None,
    labels: Labels = None,
    target: Column = None,
    seed: Seed = 0,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
    *,
    memory: str | None,
) -> None:
    """Group the rows by k-means, and score the groups."""
    from bitstore.tables import check_output, write_table
    from bitstore.workflows.exploration import compare_clusterings, row_frames
    from bitstore.workflows.labels import as_store, first_nodes, target_of

    counts = _counts(clusters)
    check_output(output, overwrite)
    store, y = as_store(location), None
    if labels or target:
        y = target_of(store, labels, target, "classification", memory, to_learn=False)[0]
    elif store.target_info and store.target_info.task == "classification":
        y = store.target
    X = first_nodes(store, nodes)
    records, found = compare_clusterings(X, counts, y, memory, n_init=restarts, random_state=seed)
    chosen = next(record["k"] for record in records if record["chosen"])
    columns = {"cluster": found[chosen]}
    if len(found) > 1:
        say(f"The column `cluster` is for k = {chosen}, which has the highest silhouette.")
        columns |= {f"cluster_{k}": found[k] for k in sorted(found)}
    if output or not as_json:
        write_table(output, row_frames(store, columns), overwrite)
    # Where the rows take standard output, the scores are a remark.
    with redirect_stdout(sys.stderr if output == "-" or not (output or as_json) else sys.stdout):
        _show_scores(records, as_json)


def _show_scores(records: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        return show_json(records)
    shown = {key: style for key, style in _SCORES.items() if key in records[0]}
    rows = (
        ["" if record[key] is None else style.format(record[key]) for key, (_, style) in shown.items()]
        for record in records
    )
    show_table([title for title, _ in shown.values()], rows, text_columns=0)


@computes
def propagate(
    location: StoreArgument,
    output: Output = None,
    neighbors: Neighbors = 7,
    nodes: Nodes = None,
    labels: Labels = None,
    target: Column = None,
    overwrite: Overwrite = False,
    *,
    memory: str | None,
) -> None:
    """Spread the given labels to the rows whose target is empty."""
    import numpy as np
    import pandas as pd

    from bitstore.learners.neighbors.propagation import LabelPropagation
    from bitstore.tables import check_output, write_table
    from bitstore.workflows.exploration import row_frames
    from bitstore.workflows.labels import as_store, first_nodes, target_of

    check_output(output, overwrite)
    store = as_store(location)
    y, info = target_of(store, labels, target, "classification" if labels else None, memory)
    if info.task == "regression":
        raise BitstoreError(
            f"The target {info.name!r} was read as numbers, and only classes are spread. Build the store "
            "with --task classification, or give --labels FILE."
        )
    model = LabelPropagation(neighbors, unlabelled=None, memory=memory).fit(first_nodes(store, nodes), y)
    given = ~pd.isna(y)
    source = np.array(["nearest", "propagated", "given"], object)[model.reached_.astype(int) + given]
    columns = {"prediction": model.transduction_, "confidence": model.confidence_, "source": source}
    write_table(output, row_frames(store, columns), overwrite)
    say(f"{given.sum():,} rows had a label, and {(~given).sum():,} were given one.")


@computes
@reads_table
def neighbors(
    location: StoreArgument,
    sources: Annotated[
        list[str] | None,
        Argument(metavar="[FILE...|STORE]", help="The rows to look up.  [default: the store's own]"),
    ] = None,
    neighbors: Neighbors = 5,
    output: Output = None,
    nodes: Nodes = None,
    overwrite: Overwrite = False,
    *,
    reading: dict[str, Any],
    memory: str | None,
) -> None:
    """Find each row's nearest stored rows, by Hamming distance."""
    from bitstore.tables import check_output, write_table
    from bitstore.workflows.exploration import neighbor_frames
    from bitstore.workflows.labels import as_store, first_nodes

    check_output(output, overwrite)
    store = as_store(location)
    frames = neighbor_frames(store, first_nodes(store, nodes), sources, neighbors, memory, **reading)
    write_table(output, frames, overwrite)
