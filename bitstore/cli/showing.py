"""The command that prints or writes a store's rows."""

import sys
from typing import Annotated

from typer import Option

import bitstore
from bitstore.cli.console import say, show_table
from bitstore.cli.options import At, Overwrite, StoreArgument, Where, computes, written
from bitstore.runtime import Plan

SHOWN_ROWS, SHOWN_CHARACTERS = 20, 40


@computes
def show(
    location: StoreArgument,
    where: Where = None,
    only: Annotated[
        list[str] | None, Option(metavar="COL", help="Give only this column, after the id. Repeatable.")
    ] = None,
    output: Annotated[
        str | None,
        written(
            "The .csv or .parquet file to write.  [default: stdout; on a terminal, the first rows]",
            "--output",
            "-o",
            metavar="OUT",
        ),
    ] = None,
    at: At = None,
    overwrite: Overwrite = False,
    *,
    memory: str | None,
) -> None:
    """Print or write the stored rows."""
    if output is not None or not sys.stdout.isatty():
        bitstore.show(
            location, output or "-", where=where, only=only, at=at, overwrite=overwrite, memory=memory
        )
        return
    from bitstore.tables.output import as_printable
    from bitstore.workflows.showing import shown

    view, columns = shown(location, where, only, at, plan := Plan.of(memory))
    first = view.take(slice(SHOWN_ROWS)).to_arrow(columns, plan).read_all()
    texts = (frame.astype(str).where(frame.notna(), "") for frame in map(as_printable, first.to_batches()))
    rows = [list(map(_shortened, row)) for frame in texts for row in frame.to_numpy()]
    show_table(columns, rows, left=range(len(columns)))
    if len(view) > len(rows):
        say(f"{len(rows)} of {len(view):,} rows. Write them all with -o FILE, or print them with -o -.")


def _shortened(text: str) -> str:
    return text if len(text) <= SHOWN_CHARACTERS else text[: SHOWN_CHARACTERS - 1] + "…"
