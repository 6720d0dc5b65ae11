"""The commands that change a store's cells, or take rows and columns out."""

from typing import Annotated, Any

from typer import Argument, Option

from bitstore.cli.options import StoreArgument, computes, must_exist
from bitstore.cli.reading import reads_table
from bitstore.cli.stores import Tables, _show_size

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
    if not dry_run:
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
