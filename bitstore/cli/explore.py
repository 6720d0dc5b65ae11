"""The commands that need no trained model: cluster, propagate, neighbors and export."""

from typing import Annotated, Any

from typer import Argument, Option

import bitstore
from bitstore.cli import reports
from bitstore.cli.console import say, show_json
from bitstore.cli.options import (
    AsJson,
    Labels,
    Output,
    Overwrite,
    Seed,
    StoreArgument,
    computes,
    must_exist,
    selects,
    written,
)
from bitstore.cli.reading import reads_table
from bitstore.errors import BitstoreError
from bitstore.runtime import format_size

MOST_COUNTS = 100

Neighbors = Annotated[
    int, Option("--neighbors", "-k", min=1, metavar="K", help="The number of neighbours of each row.")
]


def _counts(texts: list[str]) -> list[int]:
    found: list[int] = []
    for part in ",".join(texts).split(","):
        first, dash, last = (text.strip() for text in part.partition("-"))
        last = last if dash else first
        if not (first.isdecimal() and last.isdecimal() and 1 <= int(first) <= int(last)):
            raise BitstoreError(f"Write -k like 5, 2,4,8 or 2-10, not {part!r}.")
        if len(found) + int(last) - int(first) >= MOST_COUNTS:
            raise BitstoreError(f"Compare at most {MOST_COUNTS} values of -k at a time.")
        found += range(int(first), int(last) + 1)
    return found


@computes
@selects
def cluster(
    location: StoreArgument,
    clusters: Annotated[
        list[str],
        Option(
            "--clusters", "-k", metavar="K", help="The number of clusters. 2,4,8 or 2-10 compares several."
        ),
    ],
    output: Output = None,
    save: Annotated[str | None, written("Save the clustering, for `predict`.", metavar="MODEL")] = None,
    plot: Annotated[str | None, written("Draw the clusters, as .png, .svg or .pdf.")] = None,
    restarts: Annotated[int, Option(min=1, metavar="N", help="The number of random starts.")] = 10,
    labels: Labels = None,
    seed: Seed = 0,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
    *,
    selection: dict[str, Any],
    memory: str | None,
) -> None:
    """Group the rows by k-means, and say what sets each group apart."""
    counts, output = _counts(clusters), output or (None if as_json or save or plot else "-")
    found = bitstore.cluster(
        location,
        counts,
        output,
        **selection,
        restarts=restarts,
        labels=labels,
        save=save,
        plot=plot,
        seed=seed,
        overwrite=overwrite,
        memory=memory,
    )
    with reports.beside_rows(output == "-"):
        if as_json:
            show_json(
                [each | {"clusters": found.clusters} if each["chosen"] else each for each in found.scores]
            )
        else:
            reports.show_clusters(found.scores, found.clusters)


@computes
@selects
def propagate(
    location: StoreArgument,
    output: Output = None,
    neighbors: Neighbors = 7,
    labels: Labels = None,
    overwrite: Overwrite = False,
    *,
    selection: dict[str, Any],
    memory: str | None,
) -> None:
    """Spread the given labels to the rows whose target is empty."""
    bitstore.propagate(
        location,
        output or "-",
        **selection,
        neighbors=neighbors,
        labels=labels,
        overwrite=overwrite,
        memory=memory,
    )


@computes
@reads_table
@selects
def neighbors(
    location: StoreArgument,
    rows: Annotated[
        list[str] | None,
        Argument(
            metavar="[FILE...|STORE]",
            help="The rows to look up.  [default: the store's own]",
            callback=must_exist,
        ),
    ] = None,
    neighbors: Neighbors = 5,
    approximate: Annotated[
        bool, Option("--approximate", help="Search a large store faster, and miss a few neighbours.")
    ] = False,
    output: Output = None,
    overwrite: Overwrite = False,
    *,
    selection: dict[str, Any],
    reading: dict[str, Any],
    memory: str | None,
) -> None:
    """Find each row's nearest stored rows, by Hamming distance."""
    bitstore.neighbors(
        location,
        rows or None,
        output or "-",
        **selection,
        k=neighbors,
        approximate=approximate,
        overwrite=overwrite,
        memory=memory,
        **reading,
    )


@computes
@selects
def export(
    location: Annotated[
        str, Argument(metavar="STORE|MODEL", help="A store, or a model file.", callback=must_exist)
    ],
    output: Annotated[str, written("The .libsvm, .parquet, .npy or .onnx file to write.", "--output", "-o")],
    encoding: Annotated[
        str, Option(metavar="NAME", help="Write bits, words8, words16, words32 or words64.")
    ] = "bits",
    integers: Annotated[bool, Option("--integers", help="Keep words whole, not scaled to [0, 1).")] = False,
    overwrite: Overwrite = False,
    *,
    selection: dict[str, Any],
    memory: str | None,
) -> None:
    """Write a store's bits or words for other tools, or a model as ONNX."""
    for file in bitstore.export(
        location,
        output,
        **selection,
        encoding=encoding,
        integers=integers,
        overwrite=overwrite,
        memory=memory,
    ):
        say(f"Wrote {file} ({format_size(file.stat().st_size)}).")
