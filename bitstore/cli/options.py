"""Options that several commands share."""

import functools
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from bitstore.cli.console import Bars, Remarks
from bitstore.errors import BitstoreError
from bitstore.runtime import each_remark_once, listening, parse_size
from bitstore.runtime.parallel import connect, with_workers

Command = Callable[..., Any]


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
_AT = "Read this version of the store: a number, or a date such as 2025-03-31.  [default: the newest]"
_WHERE = "Use only the stored rows for which this holds, such as \"city == 'Lima'\". Repeatable."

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
At = Annotated[str | None, Option(metavar="VERSION", help=_AT)]
Where = Annotated[list[str] | None, Option(metavar="EXPR", help=_WHERE)]


def flag(keyword: str, kind: Any, explanation: str, *names: str, **settings: Any) -> inspect.Parameter:
    """An option of a group that several commands share. It is None unless it is given."""
    annotation = Annotated[kind | None, Option(*names, help=explanation, show_default=False, **settings)]
    return inspect.Parameter(keyword, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def group(
    keyword: str,
    flags: Sequence[inspect.Parameter],
    use: Callable[[dict[str, Any]], AbstractContextManager[Any]],
) -> Callable[[Command], Command]:
    """A decorator that shows Typer these flags in the place of a command's parameter `keyword`.

    The command runs inside `use` of the flags' values, and its parameter gets what that gives.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> Any:
            with use({each.name: arguments.pop(each.name, None) for each in flags}) as value:
                return command(**arguments, **{keyword: value})

        own = (each for each in inspect.signature(command).parameters.values() if each.name != keyword)
        parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*own, *flags)]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


_choice = functools.partial(flag, rich_help_panel="Choosing from the store")
_SELECTION = (
    _choice(
        "target", str, "Take this column as the target, and leave out the nodes that read it.", metavar="COL"
    ),
    _choice("without", list[str], "Leave out the nodes that read this column. Repeatable.", metavar="COL"),
    _choice("only", list[str], "Use only nodes that read these columns. Repeatable.", metavar="COL"),
    _choice("where", list[str], _WHERE, metavar="EXPR"),
    _choice("at", str, _AT, metavar="VERSION"),
    _choice("nodes", int, _NODES, metavar="N", min=1),
)
selects = group("selection", _SELECTION, nullcontext)

_SMALL_BUDGET = 600_000_000
_resource = functools.partial(flag, rich_help_panel="Memory and cores")
_RESOURCES = (
    _resource(
        "memory",
        str,
        "The peak memory of the process, such as 1GB.  [default: half of what is free]",
        metavar="SIZE",
    ),
    _resource("workers", int, "The number of threads.  [default: one for each core]", metavar="N", min=1),
    _resource("scheduler", str, "Run on this Dask cluster.", metavar="ADDRESS"),
)


@contextmanager
def _computing(given: dict[str, Any]) -> Iterator[str | None]:
    """The workers and the progress bars of a command, which gets the budget."""
    if parse_size(given["memory"]) < _SMALL_BUDGET:  # Arrow's own allocator holds 20 MB more.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    with (
        with_workers(given["workers"]) if given["workers"] else nullcontext(),
        connect(given["scheduler"]) if given["scheduler"] else nullcontext(),
        listening(Bars() if sys.stderr.isatty() else Remarks()),
        each_remark_once(),
    ):
        yield given["memory"]


computes = group("memory", _RESOURCES, _computing)
