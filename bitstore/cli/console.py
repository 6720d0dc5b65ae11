"""Results go to stdout and messages to stderr. Users' text is never read as markup or escape codes."""

import io
import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any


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


def show_table(header: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: int = 1) -> None:
    """Aligned columns, never cut short: the first `text_columns` to the left, the others to the right."""
    lines = [[plain(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (
            cell.ljust(width) if index < text_columns else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(line, widths, strict=True))
        )
        print("  ".join(cells).rstrip())
