"""The list of commands, and the one place where a refusal becomes a message and an exit code."""

import atexit
import errno
import gc
import sys
import warnings
from collections import Counter, defaultdict
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from bitstore.cli import changes, demo, explore, learn, showing, stores
from bitstore.cli.console import say, show, use_utf8, without_tokens
from bitstore.errors import BitstoreError
from bitstore.messages import command_line

_LIBRARY_OBJECTS = 250_000
"""The libraries make about so many objects as they load, and no collection starts before that."""


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            with command_line():
                return super().invoke(ctx)
        except Exception as error:
            if isinstance(message := getattr(error, "message", None), str):  # a usage error quotes arguments
                error.message = without_tokens(message)  # type: ignore[attr-defined]
            raise


class _Command(TyperCommand):
    """Plain help in sections. Typer itself shows help panels only when it formats with Rich."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """A flag that is given twice is refused, since Typer would keep only the last."""
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for parameter, count in Counter(given).items():
            if count > 1 and not parameter.multiple:
                flag = " or ".join([*parameter.opts, *parameter.secondary_opts])
                raise BitstoreError(f"{flag} is given {count} times. Give it once.")
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [
            "[OPTIONS]",
            *(str(each.metavar) for each in self.params if each.param_type_name == "argument"),
        ]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections = defaultdict(list)
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                if parameter.param_type_name == "argument":
                    sections["Arguments"].append((parameter.metavar, record[1]))
                else:
                    sections[getattr(parameter, "rich_help_panel", None) or "Options"].append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version  # slow to load, and no other command needs it this early

        show(f"bitstore {version('bitstore')}")
        raise typer.Exit


def _program_options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version and exit.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """The options that come before a command."""


app = typer.Typer(
    cls=_Commands,
    callback=_program_options,
    help="Turn a table into a store of packed bits, and learn from it inside a memory budget.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for command in (
    demo.demo,
    stores.build,
    stores.info,
    showing.show,
    stores.append,
    stores.add,
    changes.update,
    changes.delete,
    changes.drop,
    stores.widen,
    changes.versions,
    changes.compact,
    stores.verify,
    stores.copy,
    learn.train,
    learn.predict,
    learn.evaluate,
    learn.score,
    explore.cluster,
    explore.propagate,
    explore.neighbors,
    learn.explain,
    explore.export,
):
    app.command(cls=_Command)(command)


def _spare_the_libraries(*_: Any) -> None:
    """Runs before the first collection, which would take 0.1 s to find the libraries still in use."""
    if gc.get_threshold()[0] == _LIBRARY_OBJECTS:
        gc.freeze()
        gc.unfreeze()  # This moves everything to the oldest generation.
        gc.set_threshold(50_000)


def main() -> None:
    gc.set_threshold(_LIBRARY_OBJECTS)
    if _spare_the_libraries not in gc.callbacks:
        gc.callbacks.append(_spare_the_libraries)
    atexit.register(gc.freeze)
    use_utf8()
    warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
    try:
        app(prog_name="bitstore")
    except BitstoreError as error:
        say(f"Error: {error}")
        sys.exit(1)
    except OSError as error:
        way_out = " Free some space and run the command again." if error.errno == errno.ENOSPC else ""
        say(f"Error: {error}.{way_out}")
        sys.exit(1)
