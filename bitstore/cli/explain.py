"""`explain` and `export`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from bitstore.cli.console import say, show, show_json, show_table
from bitstore.cli.options import AsJson, Nodes, Overwrite, Seed, StoreArgument, computes
from bitstore.cli.reading import reads_table
from bitstore.errors import BitstoreError


@computes
@reads_table
def explain(
    path: Annotated[Path, Argument(metavar="MODEL", help="A model from `bitstore train`.")],
    files: Annotated[
        list[str] | None, Argument(metavar="[FILE]...", help="Raw rows on which to rank the columns.")
    ] = None,
    node: Annotated[
        list[int] | None, Option(metavar="N", help="Print this node, from 0. Repeatable.")
    ] = None,
    tree: Annotated[int | None, Option(metavar="N", help="Print this tree of an ensemble, from 0.")] = None,
    depth: Annotated[int | None, Option(min=1, metavar="N", help="Print a tree's first N levels.")] = None,
    top: Annotated[int, Option(min=1, metavar="N", help="How many nodes or columns to show.")] = 20,
    target: Annotated[
        str | None, Option(metavar="COL", help="The target in FILE.  [default: as in training]")
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the columns to a .png, .svg or .pdf.")
    ] = None,
    repeats: Annotated[int, Option(min=1, metavar="N", help="Shuffles of each column.")] = 5,
    max_rows: Annotated[int, Option(min=2, metavar="N", help="Rows to draw from FILE.")] = 2000,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    *,
    reading: dict[str, Any],
    memory: str | None,
) -> None:
    """Show a model's nodes and trees as rules or, given rows, the columns that matter most to it."""
    import bitstore
    from bitstore.workflows import explanation, importance, plots

    if not files and (plot or target or reading):
        raise BitstoreError("Ranking the columns takes rows to shuffle: bitstore explain MODEL FILE.")
    if plot:
        plots.check_plot(plot, overwrite)
    model, report = bitstore.load(path).set_params(memory=memory), {}
    unasked = not files and not node
    if tree is not None or depth is not None or (unasked and explanation.count_trees(model) == 1):
        report["tree"] = explanation.tree_rules(model, tree or 0, depth)
    elif unasked:
        node = _telling_nodes(model, top)
    found = explanation.rules(model, node) if node else []
    if files:
        ranking = importance.column_importance(
            model, files, target, repeats=repeats, max_rows=max_rows, seed=seed, memory=memory, **reading
        )
        report |= ranking.attrs | {"columns": ranking.to_dict("records")}
        if plot:
            plots.plot_importance(ranking, plot, top, overwrite)

    if as_json:
        show_json(report | ({"rules": list(map(vars, found))} if found else {}))
        return
    for text in (*found, *([report["tree"]] if "tree" in report else [])):
        show(str(text))
    if files:
        _show_ranking(ranking, top)
    else:
        say("For the columns that matter most, add rows: bitstore explain MODEL FILE")


def _telling_nodes(model: Any, count: int) -> list[int]:
    from bitstore.workflows.explanation import heaviest_nodes, layer_of

    if (kind := layer_of(model).kind) != "pairs":
        say(f"A {kind} node weighs every column, so it has no short rule.")
        return []
    if (heaviest := heaviest_nodes(model, count)) is None:
        say("This model gives no weight to single nodes, so these are its first ones.")
        return list(model.nodes_[:count])
    say("The nodes that this model weighs most:" if len(heaviest) else "This model uses no node.")
    return heaviest.tolist()


def _show_ranking(ranking: Any, top: int) -> None:
    measure, baseline = ranking.attrs["measure"], ranking.attrs["baseline"]
    style = ".4g" if "RMS" in measure else ".2%"
    rows = ranking.head(top).itertuples(index=False)
    show_table(
        ("column", measure, "±"),
        ((name, f"{mean:{style}}", f"{spread:{style}}") for name, mean, spread in rows),
    )
    unshuffled = (
        f", whose {measure.split()[-1]} unshuffled is {baseline:{style}}" if "rise" in measure else ""
    )
    shown = f"{min(top, len(ranking)):,} of {len(ranking):,} columns"
    say(f"{shown}, on {ranking.attrs['rows']:,} rows{unshuffled}.")


@computes
def export(
    store: StoreArgument,
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="A .libsvm, .parquet or .npy file.")
    ],
    encoding: Annotated[
        str, Option(metavar="NAME", help="bits, words8, words16, words32 or words64.")
    ] = "bits",
    integers: Annotated[bool, Option("--integers", help="Keep words whole, not scaled to [0, 1).")] = False,
    nodes: Nodes = None,
    overwrite: Overwrite = False,
    *,
    memory: str | None,
) -> None:
    """Write a store's bits, or its words as numbers, for other tools."""
    import bitstore
    from bitstore.runtime import format_size

    options = {"encoding": encoding, "nodes": nodes, "integers": integers, "overwrite": overwrite}
    for file in bitstore.export(store, output, **options, memory=memory):
        say(f"Wrote {file} ({format_size(file.stat().st_size)}).")
