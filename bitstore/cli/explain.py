"""`explain` and `export`."""

from typing import Annotated, Any

from typer import Argument, Option

import bitstore
from bitstore.cli import reports
from bitstore.cli.console import say, show_json
from bitstore.cli.options import (
    AsJson,
    ModelArgument,
    Overwrite,
    Seed,
    StoreArgument,
    Where,
    computes,
    must_exist,
    selects,
    written,
)
from bitstore.cli.reading import reads_table
from bitstore.runtime import format_size


@computes
@reads_table
def explain(
    model: ModelArgument,
    rows: Annotated[
        list[str] | None,
        Argument(metavar="[FILE...|STORE]", help="Rows on which to rank the columns.", callback=must_exist),
    ] = None,
    node: Annotated[
        list[int] | None, Option(metavar="N", help="Print this node's rule, counted from 0. Repeatable.")
    ] = None,
    tree: Annotated[int | None, Option(metavar="N", help="Print this tree, counted from 0.")] = None,
    depth: Annotated[int | None, Option(min=1, metavar="N", help="Print a tree's first N levels.")] = None,
    top: Annotated[int, Option(min=1, metavar="N", help="The number of columns or nodes to show.")] = 20,
    target: Annotated[
        str | None, Option(metavar="COL", help="The column with the truth.  [default: as in training]")
    ] = None,
    where: Where = None,
    plot: Annotated[str | None, written("Draw the columns' ranking, as .png, .svg or .pdf.")] = None,
    repeats: Annotated[int, Option(min=1, metavar="N", help="Shuffle each column this often.")] = 5,
    max_rows: Annotated[int, Option(min=2, metavar="N", help="Draw at most this many of the rows.")] = 2000,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    *,
    reading: dict[str, Any],
    memory: str | None,
) -> None:
    """Show which columns matter to a model, or print its rules."""
    report = bitstore.explain(
        model,
        rows or None,
        target,
        nodes=node or (),
        tree=tree,
        depth=depth,
        top=top,
        plot=plot,
        overwrite=overwrite,
        repeats=repeats,
        max_rows=max_rows,
        where=where,
        seed=seed,
        memory=memory,
        **reading,
    )
    show_json(report) if as_json else reports.show_explanation(report, top)


@computes
@selects
def export(
    location: StoreArgument,
    output: Annotated[str, written("The .libsvm, .parquet or .npy file to write.", "--output", "-o")],
    encoding: Annotated[
        str, Option(metavar="NAME", help="Write bits, words8, words16, words32 or words64.")
    ] = "bits",
    integers: Annotated[bool, Option("--integers", help="Keep words whole, not scaled to [0, 1).")] = False,
    overwrite: Overwrite = False,
    *,
    selection: dict[str, Any],
    memory: str | None,
) -> None:
    """Write a store's bits, or its words as numbers, for other tools."""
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
