"""The commands that change a store's cells or take some out, and those that list and forget its versions."""

from datetime import datetime
from typing import Annotated, Any

from typer import Argument, Option

from bitstore.cli.console import show, show_json, show_table
from bitstore.cli.options import AsJson, StoreArgument, computes, must_exist
from bitstore.cli.reading import reads_table
from bitstore.cli.stores import Tables, _show_size
from bitstore.runtime import format_size

Erase = Annotated[
    bool, Option("--erase", help="Also forget all earlier versions, so that no file holds the deleted data.")
]


@computes
@reads_table
def update(
    location: StoreArgument,
    files: Tables,
    target: Annotated[
        str | None,
        Option(metavar="COL", help="The labels, if the store has no target yet or calls it otherwise."),
    ] = None,
    insert: Annotated[bool, Option("--insert", help="Append the rows whose ids are new.")] = False,
    no_grow: Annotated[
        bool, Option("--no-grow", help="Add no nodes, whatever values the cells have.")
    ] = False,
    *,
    reading: dict[str, Any],
    memory: str | None,
) -> None:
    """Change cells by id: late labels, corrections or a whole column."""
    from bitstore.store.operations import update

    store = update(location, files, target, insert=insert, grow=not no_grow, memory=memory, **reading)
    _show_size(store.snapshot)


@computes
@reads_table
def delete(
    location: StoreArgument,
    where: Annotated[
        list[str] | None,
        Option(metavar="EXPR", help="Delete the rows for which this holds. If repeated, all must hold."),
    ] = None,
    ids: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="Delete the rows with these ids: a table with the id column, or one id on each line.",
            callback=must_exist,
        ),
    ] = None,
    erase: Erase = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Count the rows, and change nothing.")] = False,
    *,
    reading: dict[str, Any],
    memory: str | None,
) -> None:
    """Take rows out of a store."""
    from bitstore.store.operations import delete

    result = delete(location, where, ids=ids, erase=erase, dry_run=dry_run, memory=memory, **reading)
    if dry_run:
        show(f"{result.n_rows:,} of {result.store.n_rows:,} rows would be deleted.")
    else:
        _show_size(result.snapshot)


@computes
def drop(
    location: StoreArgument,
    columns: Annotated[list[str], Argument(metavar="COL...", help="The columns to take out.")],
    erase: Erase = False,
    *,
    memory: str | None,
) -> None:
    """Take columns out of a store, with the nodes that read them."""
    from bitstore.store.operations import drop

    _show_size(drop(location, columns, erase=erase, memory=memory).snapshot)


def versions(location: StoreArgument, as_json: AsJson = False) -> None:
    """List a store's versions. Other commands read any of them with --at."""
    from bitstore.store.description import versions

    def cells(each: dict[str, Any]) -> list[str]:
        time = each["time"] and f"{datetime.fromisoformat(each['time']).astimezone():%Y-%m-%d %H:%M:%S}"
        size = "" if each["bytes"] is None else format_size(each["bytes"])
        shape = (f"{each['rows']:,}", f"{each['nodes']:,}")
        return [str(each["version"]), time or "unknown", each["command"] or "unknown", *shape, size]

    found = versions(location)
    if as_json:
        show_json(found)
    else:
        show_table(("version", "time", "command", "rows", "nodes", "stored"), map(cells, found), left=(1, 2))


@computes
def compact(
    location: StoreArgument,
    keep: Annotated[
        int | None,
        Option(
            min=1, metavar="N", help="Forget all but the last N versions. With 1, erase all deleted data."
        ),
    ] = None,
    *,
    memory: str | None,
) -> None:
    """Merge the small files of many appends, and forget old versions on request."""
    from bitstore.store.operations import compact

    _show_size(compact(location, keep=keep, memory=memory).snapshot)
