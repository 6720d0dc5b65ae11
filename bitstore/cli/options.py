"""Options that several commands share."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from bitstore.errors import BitstoreError


def must_exist(given: Any) -> Any:
    """A callback that refuses a mistyped local path at once, before the heavy libraries are loaded."""
    for name in given if isinstance(given, list) else [given] if given else []:
        is_plain = name != "-" and not name.startswith("~") and not re.search(r":/|[*?[]", name)
        if is_plain and not Path(name).exists():
            raise BitstoreError(f"There is no file or folder {name}. Check the path.")
    return given


StoreArgument = Annotated[
    str, Argument(metavar="STORE", help="A store: a folder, a .zip file or a URL.", callback=must_exist)
]
Nodes = Annotated[int | None, Option(min=1, help="Use only the first N nodes.", metavar="N")]
Output = Annotated[
    str | None, Option("--output", "-o", metavar="OUT", help="A .csv or .parquet file.  [default: stdout]")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output once the new one is whole.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Seed = Annotated[int, Option(min=0, help="The seed of every random choice.")]
Labels = Annotated[
    str | None,
    Option(metavar="FILE", help="Take the target from this table, which has a row for each stored row."),
]


def _compute_options(
    memory: Annotated[
        str | None,
        Option(
            metavar="SIZE", help="Peak memory of the process, such as 1GB.  [default: half of what is free]"
        ),
    ] = None,
    workers: Annotated[int | None, Option(min=1, metavar="N", help="Threads.  [default: one a core]")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
) -> None:
    """The signature that `computes` adds to a command."""


def computes(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command --memory, --workers, --scheduler and progress bars. It receives `memory`."""

    @functools.wraps(command)
    def run(*, memory: str | None, workers: int | None, scheduler: str | None, **arguments: Any) -> None:
        import dask
        from threadpoolctl import threadpool_limits

        from bitstore.cli.display import Display
        from bitstore.runtime import Plan, listening, whole_job
        from bitstore.runtime.parallel import connect

        with (
            whole_job(),
            dask.config.set(num_workers=workers),
            threadpool_limits(workers),
            connect(scheduler) if scheduler else nullcontext(),
            listening(Display()),
        ):
            Plan.of(memory).reserve(2**24, "Python and its libraries")
            command(memory=memory, **arguments)

    return with_options(run, "memory", inspect.signature(_compute_options).parameters.values())


def with_options(wrapper: Any, replaced: str, options: Iterable[inspect.Parameter]) -> Callable[..., None]:
    """Show Typer these options in the place of one parameter of the wrapped command."""
    own = (each for each in inspect.signature(wrapper).parameters.values() if each.name != replaced)
    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*own, *options)]
    wrapper.__signature__ = inspect.Signature(parameters)
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
