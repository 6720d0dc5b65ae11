"""The commands that make, describe, grow, check and move a store."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from bitstore.cli.console import say, show, show_json, show_table
from bitstore.cli.options import AsJson, Nodes, Overwrite, StoreArgument, computes
from bitstore.cli.reading import reads_table
from bitstore.errors import BitstoreError

if TYPE_CHECKING:
    from bitstore.store import Store
    from bitstore.tables import Table

Tables = Annotated[list[str], Argument(metavar="FILE...", help="Table files or patterns.")]
Sources = Annotated[list[str], Argument(metavar="FILE...", help="Every file that was built and appended.")]
TargetColumn = Annotated[
    str | None, Option(metavar="COL", help="The column to predict: a name, or a position from 1.")
]
Lender = Annotated[str | None, Option(metavar="STORE", help="The store that this one has its layer from.")]

MOST_COLUMNS_SHOWN = 60


@computes
@reads_table
def build(
    files: Tables,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="STORE", help="A folder or s3://.")
    ] = None,
    target: TargetColumn = None,
    nodes: Annotated[int | None, Option(min=1, metavar="N", help="Bits a row.  [default: 8192]")] = None,
    kind: Annotated[
        str | None, Option(metavar="pairs|dense", help="The kind of layer.  [default: pairs]")
    ] = None,
    seed: Annotated[int | None, Option(min=0, metavar="N", help="The layer's seed.  [default: 0]")] = None,
    unscaled: Annotated[bool, Option("--unscaled", help="Leave a dense layer's numbers unscaled.")] = False,
    like: Annotated[str | None, Option(metavar="STORE", help="Encode with this store's layer.")] = None,
    overwrite: Overwrite = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Say how the table is read, and write nothing.")
    ] = False,
    *,
    reading: dict[str, Any],
    memory: str | None,
) -> None:
    """Encode a table into a store of packed bits. Run it again to resume."""
    from bitstore.store.operations.building import Build

    if output is None and not dry_run:
        raise BitstoreError("Name the store to write with -o STORE, or look first with --dry-run.")
    job = Build(files, target, nodes, kind, seed, False if unscaled else None, like, memory, reading)
    if output is None or dry_run:
        _show_reading(job.scan(), job.nodes)
    else:
        _show_size(job.run(output, overwrite, announce=lambda table: _show_reading(table, job.nodes)))


def _show_reading(table: "Table", nodes: int) -> None:
    from bitstore.matrix import words_for
    from bitstore.runtime import format_size

    columns = table.describe()
    if len(columns) > MOST_COLUMNS_SHOWN:
        # Of a wide table, the first columns and those that do not feed the layer.
        hidden = Counter(kind for _, kind, _ in columns[20:] if kind not in ("target", "id", "left out"))
        columns = [*columns[:20], *(column for column in columns[20:] if column[1] not in hidden)]
        columns += [(f"… {count:,} more", kind, "") for kind, count in hidden.items()]
    show_table(("column", "type", ""), columns, text_columns=3)
    task = f"task: {table.target.task}" if table.target else "no target"
    size = format_size(8 * table.n_rows * words_for(nodes))
    show(
        f"\n{table.n_rows:,} rows, {len(table.schema.columns):,} columns, {task}. "
        f"{nodes:,} nodes make {size} of bits."
    )


def _show_size(store: "Store") -> None:
    from bitstore.runtime import format_size

    show(
        f"{store.location}: {store.n_rows:,} rows × {store.n_nodes:,} nodes, "
        f"{format_size(store.n_bytes())} stored."
    )


def info(location: StoreArgument, as_json: AsJson = False) -> None:
    """Describe a store."""
    from bitstore import store
    from bitstore.runtime import format_size

    opened = store.open(location)
    if as_json:
        show_json(opened.info())
    else:
        lines = {**opened.summary(), "stored": format_size(opened.n_bytes())}
        show_table(("store", opened.location), lines.items(), text_columns=2)


@computes
@reads_table
def append(
    location: StoreArgument,
    files: Tables,
    target: Annotated[
        str | None, Option(metavar="COL", help="The target, if it has another name here.")
    ] = None,
    again: Annotated[bool, Option("--again", help="Add a file even if the store already holds it.")] = False,
    *,
    reading: dict[str, Any],
    memory: str | None,
) -> None:
    """Add rows to a store, under its layer."""
    from bitstore.store import operations

    _show_size(operations.append(location, files, target, again=again, memory=memory, **reading))


@computes
def widen(
    location: StoreArgument,
    files: Sources,
    nodes: Annotated[int, Option(min=1, metavar="N", help="The new number of nodes.")],
    like: Lender = None,
    *,
    memory: str | None,
) -> None:
    """Add nodes to a store. Models trained on it keep working."""
    from bitstore.store import operations

    _show_size(operations.widen(location, files, nodes, like=like, memory=memory))


@computes
def verify(
    location: StoreArgument,
    files: Annotated[
        list[str] | None, Argument(metavar="[FILE...]", help="The source files, to repair from.")
    ] = None,
    like: Lender = None,
    *,
    memory: str | None,
) -> None:
    """Check every chunk of a store. Given the source files, repair it."""
    from bitstore.store import operations

    report = operations.verify(location, files or None, like=like, memory=memory)
    for key, problem in report.repaired.items():
        show(f"{key} {problem}: repaired")
    for key, problem in report.damaged.items():
        show(f"{key} {problem}")
    if not report.ok:
        say(
            f"Error: {len(report.damaged):,} damaged file(s). Repair them with: bitstore verify STORE FILE..."
        )
        raise Exit(1)
    show(f"All {report.n_chunks:,} chunks are intact.")


@computes
def copy(
    location: StoreArgument,
    destination: Annotated[str, Argument(metavar="DEST", help="A folder, a .zip or s3://.")],
    nodes: Nodes = None,
    overwrite: Overwrite = False,
    *,
    memory: str | None,
) -> None:
    """Copy a store, or its first nodes, and check the copy."""
    from bitstore.store import operations

    _show_size(operations.copy(location, destination, nodes=nodes, overwrite=overwrite, memory=memory))
