"""The commands that make, describe, grow, check and move a store."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from bitstore.cli.console import say, show, show_json, show_table
from bitstore.cli.learn import show_model
from bitstore.cli.options import AsJson, At, Nodes, Overwrite, StoreArgument, Where, computes, must_exist
from bitstore.cli.reading import reads_table
from bitstore.errors import BitstoreError
from bitstore.io.urls import is_url, redact
from bitstore.runtime import format_size

if TYPE_CHECKING:
    from bitstore.layer import Layer
    from bitstore.store.format.version import Version
    from bitstore.tables import Table

Tables = Annotated[
    list[str],
    Argument(metavar="FILE...", help="Table files, folders, patterns or URLs.", callback=must_exist),
]
TargetColumn = Annotated[
    str | None, Option(metavar="COL", help="The column to predict: a name, or a position from 1.")
]
Lender = Annotated[
    str | None,
    Option(metavar="STORE", help="The store that this one has its layer from.", callback=must_exist),
]
_history = partial(Option, rich_help_panel="History and related tables")
Entity = Annotated[
    list[str] | None,
    _history(metavar="COL[,COL]", help="Summarise the earlier rows that have the same key. Repeatable."),
]
Gap = Annotated[
    str | None,
    _history(metavar="LENGTH", help="Summarise only rows more than this much earlier, such as 7d."),
]

MOST_COLUMNS_SHOWN = 60


@computes
@reads_table
def build(
    files: Tables,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="STORE", help="The folder or s3:// address to write.")
    ] = None,
    target: TargetColumn = None,
    nodes: Annotated[
        int | None,
        Option(min=1, metavar="N", help="The number of bits in a row.  [default: follows the table]"),
    ] = None,
    kind: Annotated[
        str | None, Option(metavar="mixed|pairs|dense", help="The kind of layer.  [default: mixed]")
    ] = None,
    seed: Annotated[int | None, Option(min=0, metavar="N", help="The layer's seed.  [default: 0]")] = None,
    unscaled: Annotated[bool, Option("--unscaled", help="Leave a dense layer's numbers unscaled.")] = False,
    like: Annotated[
        str | None, Option(metavar="STORE", help="Encode with this store's layer.", callback=must_exist)
    ] = None,
    time: Annotated[
        str | None, _history(metavar="COL", help="The column that orders the rows. Each gains its history.")
    ] = None,
    entity: Entity = None,
    gap: Gap = None,
    overwrite: Overwrite = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Say how the table is read, and write nothing.")
    ] = False,
    *,
    reading: dict[str, Any],
    memory: str | None,
) -> None:
    """Encode a table into a store of packed bits and typed columns. Run it again to resume."""
    from bitstore.store.operations.building import Build
    from bitstore.store.operations.relating import Timeline

    if output is None and not dry_run:
        raise BitstoreError("Name the store to write with -o STORE, or look first with --dry-run.")
    scale, timeline = False if unscaled else None, Timeline.of(time, entity, gap)
    job = Build(files, target, nodes, kind, seed, scale, like, memory, reading, timeline)
    if output is None or dry_run:
        _show_reading(table := job.scan(), job.layer(table))
        if timeline:
            show("The columns of history, and their nodes, come on top.")
    else:
        job.announce = _show_reading
        _show_size(job.into(output, overwrite).snapshot)


def _show_reading(table: "Table", layer: "Layer") -> None:
    from bitstore.matrix import words_for

    columns = table.describe()
    if len(columns) > MOST_COLUMNS_SHOWN:
        # Of a wide table, the first columns and those that do not feed the layer.
        hidden = Counter(kind for _, kind, _ in columns[20:] if kind not in ("target", "id", "left out"))
        columns = [*columns[:20], *(column for column in columns[20:] if column[1] not in hidden)]
        columns += [(f"… {count:,} more", kind, "") for kind, count in hidden.items()]
    show_table(("column", "type", ""), columns, left=(0, 1, 2))
    task = f"task: {table.target.task}" if table.target else "no target"
    size = format_size(8 * table.n_rows * words_for(layer.n_nodes))
    carried = f" and {len(table.schema.carried):,} carried" if table.schema.carried else ""
    carried += f", {len(layer.schema.derived):,} more of history" if layer.schema.derived else ""
    show(
        f"\n{table.n_rows:,} rows, {len(table.schema.columns):,} columns{carried}, {task}. "
        f"{layer.n_nodes:,} nodes make {size} of bits.\n"
        "The store keeps the values of every column that is not left out."
    )


def _show_size(version: "Version") -> None:
    from bitstore.store.description import n_bytes

    record, size = version.record, format_size(n_bytes(version) or 0)
    show(f"{version.files}: {record.rows:,} rows × {record.nodes:,} nodes, {size} stored.")


def info(
    location: Annotated[
        str, Argument(metavar="STORE|MODEL", help="A store or a model file.", callback=must_exist)
    ],
    at: At = None,
    as_json: AsJson = False,
) -> None:
    """Describe a store or a model."""
    if _names_a_model(location):
        if at is not None:
            raise BitstoreError("--at names a version of a store, and this is a model. Leave it out.")
        show_model(location, as_json)
        return
    # Opening a `Store` would import the libraries that encode rows, which takes ten times as long as this.
    from bitstore.store import description
    from bitstore.store.backends.locations import for_reading
    from bitstore.store.format.version import open_version

    version = open_version(for_reading(location), at)
    if as_json:
        show_json(description.info(version))
        return
    size = description.n_bytes(version)
    lines = description.summary(version) | ({"stored": format_size(size)} if size else {})
    show_table(("store", str(version.files)), lines.items(), left=(0, 1))


def _names_a_model(location: str) -> bool:
    if is_url(location):
        return redact(location).endswith(".model")
    return Path(location).expanduser().is_file() and not location.lower().endswith((".zip", ".zarr"))


@computes
@reads_table
def append(
    location: StoreArgument,
    files: Tables,
    target: Annotated[
        str | None, Option(metavar="COL", help="The target, if it has another name in these files.")
    ] = None,
    to: Annotated[str | None, Option(metavar="NAME", help="Add the rows to this related table.")] = None,
    again: Annotated[bool, Option("--again", help="Add a file even if the store already holds it.")] = False,
    no_grow: Annotated[
        bool, Option("--no-grow", help="Add no nodes, whatever values the rows have.")
    ] = False,
    *,
    reading: dict[str, Any],
    memory: str | None,
) -> None:
    """Add rows to a store, and nodes for values that it has not seen."""
    from bitstore.store.operations import append

    store = append(location, files, target, to=to, again=again, grow=not no_grow, memory=memory, **reading)
    _show_size(store.snapshot)


@computes
@reads_table
def add(
    location: StoreArgument,
    files: Annotated[
        list[str] | None,
        Argument(metavar="[FILE...]", help="Table files, folders, patterns or URLs.", callback=must_exist),
    ] = None,
    on: Annotated[
        str | None,
        _history(metavar="COL[,COL]", help="Keep the table, and join it by this key, or OURS=THEIRS."),
    ] = None,
    time: Annotated[
        str | None,
        _history(metavar="COL", help="The time of the table's events, or else of the store's rows."),
    ] = None,
    entity: Entity = None,
    gap: Gap = None,
    name: Annotated[
        str | None,
        _history("--name", metavar="NAME", help="The related table's name.  [default: its file's]"),
    ] = None,
    *,
    reading: dict[str, Any],
    memory: str | None,
) -> None:
    """Add columns to a store: by its id or row order, from a related table, or from its own past."""
    from bitstore.store.operations import add

    related: dict[str, Any] = {"on": on, "time": time, "entity": entity, "gap": gap, "name": name}
    _show_size(add(location, files or None, **related, memory=memory, **reading).snapshot)


@computes
def widen(
    location: StoreArgument,
    nodes: Annotated[int, Option(min=1, metavar="N", help="The new number of nodes.")],
    files: Annotated[
        list[str] | None,
        Argument(
            metavar="[FILE...]",
            help="The files that were built and appended, for a store that does not hold its columns.",
            callback=must_exist,
        ),
    ] = None,
    like: Lender = None,
    *,
    memory: str | None,
) -> None:
    """Add nodes to a store. Models trained on it keep working."""
    from bitstore.store.operations import widen

    _show_size(widen(location, files or None, nodes, like=like, memory=memory).snapshot)


@computes
def verify(
    location: StoreArgument,
    files: Annotated[
        list[str] | None,
        Argument(metavar="[FILE...]", help="Repair any damage from these source files.", callback=must_exist),
    ] = None,
    at: At = None,
    repair: Annotated[
        bool, Option("--repair", help="Compute damaged bits again from the stored columns.")
    ] = False,
    like: Lender = None,
    *,
    memory: str | None,
) -> None:
    """Check every file of a store, and repair it on request."""
    from bitstore.store.operations import verify

    report = verify(location, files or None, at=at, repair=repair, like=like, memory=memory)
    for key, problem in report.repaired.items():
        show(f"{key} {problem}: repaired")
    for key, problem in report.damaged.items():
        show(f"{key} {problem}")
    if not report.ok:
        way_out = "FILE..." if report.needs_sources else "--repair"
        say(
            f"Error: {len(report.damaged):,} damaged file(s). Repair them with: bitstore verify STORE "
            f"{way_out}"
        )
        raise Exit(1)
    show(f"All {report.n_chunks:,} chunks are intact.")


@computes
def copy(
    location: StoreArgument,
    destination: Annotated[str, Argument(metavar="DEST", help="A folder, a .zip file or an s3:// address.")],
    at: At = None,
    where: Where = None,
    without: Annotated[
        list[str] | None, Option(metavar="COL", help="Leave out this column and its nodes. Repeatable.")
    ] = None,
    nodes: Nodes = None,
    bits_only: Annotated[
        bool, Option("--bits-only", help="Leave the table's columns out of the copy.")
    ] = False,
    overwrite: Overwrite = False,
    *,
    memory: str | None,
) -> None:
    """Copy a store, a version or a part of it. The copy holds no deleted data."""
    from bitstore.store.backends.locations import for_reading
    from bitstore.store.format.version import open_version
    from bitstore.store.operations.copying import copy_version

    source = open_version(for_reading(location), at)
    copy_version(source, destination, nodes, bits_only, overwrite, memory, where, without)
    _show_size(open_version(for_reading(destination)))
