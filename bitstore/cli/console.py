"""Results go to stdout, messages and progress to stderr. Users' text is never read as markup or escapes."""

import io
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from bitstore.runtime.progress import Advance, Listener


def use_utf8() -> None:
    """Write UTF-8 to files and pipes, where Windows would use a code page that lacks most letters."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")


def plain(value: Any) -> str:
    """Text with its control characters spelled out."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(value))


def _lines(message: str) -> str:
    return "\n".join(map(plain, message.split("\n")))


def without_tokens(message: str) -> str:
    """A message without the passwords and tokens that a URL in it may hold."""
    if ":/" not in message:
        return message
    from bitstore.io.urls import redact_all  # its package is slow to load

    return redact_all(message)


def say(message: str) -> None:
    """Print a remark or a refusal on stderr."""
    print(_lines(without_tokens(message)), file=sys.stderr)


def show(result: str) -> None:
    print(_lines(result))


def show_json(result: Any) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))


def show_table(header: Sequence[str], rows: Iterable[Sequence[Any]], left: Sequence[int] = (0,)) -> None:
    """Aligned columns, never cut short: those in `left` to the left, the others to the right."""
    lines = [[plain(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (
            cell.ljust(width) if index in left else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(line, widths, strict=True))
        )
        print("  ".join(cells).rstrip())


class Remarks(Listener):
    """For a pipe, which gets no progress bars."""

    def tell(self, message: str) -> None:
        say(message)


class Bars(Remarks):
    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

        self.bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=24),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            TextColumn("left  {task.fields[note]}", markup=False),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )

    @contextmanager
    def track(self, label: str, total: float | None) -> Iterator[Advance]:
        bar = self.bars.add_task(label, total=total, note="")
        self.bars.start()

        def advance(amount: float = 1, note: str = "") -> None:
            self.bars.update(bar, advance=amount, **({"note": note} if note else {}))  # type: ignore[arg-type]

        try:
            yield advance
        finally:
            self.bars.remove_task(bar)
            if not self.bars.tasks:
                self.bars.stop()
