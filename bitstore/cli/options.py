"""Options that several commands share."""

import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from bitstore.errors import BitstoreError


def must_exist(given: Any) -> Any:
    """A callback that refuses a mistyped local path at once, before the heavy libraries are loaded."""
    for name in given if isinstance(given, list) else [given] if given else []:
        if _is_plain_path(name) and not Path(name).exists():
            raise BitstoreError(f"There is no file or folder {name}. Check the path.")
    return given


def folder_must_exist(name: str | None) -> str | None:
    """The same for the folder of a file that is to be written."""
    if name and _is_plain_path(name) and not Path(name).parent.is_dir():
        raise BitstoreError(f"The folder {Path(name).parent} does not exist. Create it, or choose another.")
    return name


def _is_plain_path(name: str) -> bool:
    """Patterns, URLs and the like are left to the code that opens them."""
    return name != "-" and not name.startswith("~") and not re.search(r":/|[*?[]", name)


def written(explanation: str, *names: str, metavar: str = "FILE") -> Any:
    """An option that names a file to write."""
    return Option(*names, metavar=metavar, help=explanation, callback=folder_must_exist)


_NODES = "Use only the first N nodes."
_WHERE = "Use only the stored rows for which this holds, such as \"city == 'Lima'\"."

StoreArgument = Annotated[
    str, Argument(metavar="STORE", help="A store: a folder, a .zip file or a URL.", callback=must_exist)
]
ModelArgument = Annotated[str, Argument(metavar="MODEL", help="A model file.", callback=must_exist)]
Nodes = Annotated[int | None, Option(min=1, help=_NODES, metavar="N")]
Output = Annotated[
    str | None,
    written("The .csv or .parquet file to write.  [default: stdout]", "--output", "-o", metavar="OUT"),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output once the new one is whole.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Seed = Annotated[int, Option(min=0, metavar="N", help="The seed of every random choice.")]
Labels = Annotated[
    str | None,
    Option(
        metavar="FILE", help="Take the target from this table, by id or by row order.", callback=must_exist
    ),
]
Where = Annotated[str | None, Option(metavar="EXPR", help=_WHERE)]


def _selecting(metavar: str, explanation: str, **settings: Any) -> Any:
    return Option(metavar=metavar, help=explanation, rich_help_panel="Choosing from the store", **settings)


def _computing(metavar: str, explanation: str, **settings: Any) -> Any:
    return Option(metavar=metavar, help=explanation, rich_help_panel="Memory and cores", **settings)


def _selection_options(
    target: Annotated[
        str | None, _selecting("COL", "Take this column as the target, and leave out the nodes that read it.")
    ] = None,
    without: Annotated[
        list[str] | None, _selecting("COL", "Leave out the nodes that read this column. Repeatable.")
    ] = None,
    only: Annotated[
        list[str] | None, _selecting("COL", "Use only nodes that read these columns. Repeatable.")
    ] = None,
    where: Annotated[str | None, _selecting("EXPR", _WHERE)] = None,
    nodes: Annotated[int | None, _selecting("N", _NODES, min=1)] = None,
) -> None:
    """The signature that `selects` adds to a command."""


def selects(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command --target, --without, --only, --where and --nodes. It receives them as `selection`."""
    options = inspect.signature(_selection_options).parameters

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        selection = {name: arguments.pop(name) for name in options}
        command(selection=selection, **arguments)

    return with_options(run, "selection", options.values())


def _compute_options(
    memory: Annotated[
        str | None,
        _computing("SIZE", "The peak memory of the process, such as 1GB.  [default: half of what is free]"),
    ] = None,
    workers: Annotated[
        int | None, _computing("N", "The number of threads.  [default: one for each core]", min=1)
    ] = None,
    scheduler: Annotated[str | None, _computing("ADDRESS", "Run on this Dask cluster.")] = None,
) -> None:
    """The signature that `computes` adds to a command."""


def computes(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command --memory, --workers, --scheduler and progress bars. It receives `memory`."""

    @functools.wraps(command)
    def run(*, memory: str | None, workers: int | None, scheduler: str | None, **arguments: Any) -> None:
        from bitstore.cli.display import Bars, Remarks
        from bitstore.runtime import listening, parse_size
        from bitstore.runtime.parallel import connect, with_workers

        parse_size(memory)  # refuses a mistyped size at once
        with (
            with_workers(workers) if workers else nullcontext(),
            connect(scheduler) if scheduler else nullcontext(),
            listening(Bars() if sys.stderr.isatty() else Remarks()),
        ):
            command(memory=memory, **arguments)

    return with_options(run, "memory", inspect.signature(_compute_options).parameters.values())


def with_options(wrapper: Any, replaced: str, options: Iterable[inspect.Parameter]) -> Callable[..., None]:
    """Show Typer these options in the place of one parameter of the wrapped command."""
    own = (each for each in inspect.signature(wrapper).parameters.values() if each.name != replaced)
    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*own, *options)]
    wrapper.__signature__ = inspect.Signature(parameters)
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
