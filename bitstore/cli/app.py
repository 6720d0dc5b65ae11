"""The list of commands, and the one place where a refusal becomes a message and an exit code."""

import atexit
import errno
import gc
import sys
import warnings
from typing import Any

import typer
from typer.core import TyperGroup

from bitstore.cli import demo, explain, explore, learn, stores
from bitstore.cli.console import say, use_utf8, without_tokens
from bitstore.errors import BitstoreError


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            if isinstance(message := getattr(error, "message", None), str):  # a usage error quotes arguments
                error.message = without_tokens(message)  # type: ignore[attr-defined]
            raise


app = typer.Typer(
    cls=_Commands,
    help="Turn a table into a store of packed random bits, and learn from it inside a memory budget.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for command in (
    demo.demo,
    stores.build,
    stores.info,
    stores.append,
    stores.add,
    stores.widen,
    stores.verify,
    stores.copy,
    learn.train,
    learn.predict,
    learn.evaluate,
    learn.score,
    explore.cluster,
    explore.propagate,
    explore.neighbors,
    explain.explain,
    explain.export,
):
    app.command()(command)


def main() -> None:
    # The libraries make a great many objects as they load; collecting among them costs half a second.
    gc.set_threshold(50_000)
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
