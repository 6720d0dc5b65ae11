"""How a message spells a user's text and the options that it suggests."""

import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

# The keywords whose flags are not simply `--key-word` and `--no-key-word`.
_FLAGS: dict[str | tuple[str, bool], str] = {
    ("dayfirst", True): "--day-first",
    ("dayfirst", False): "--month-first",
    ("zero_based", False): "--one-based",
    ("scale", False): "--unscaled",
    ("times", True): "--time-order",
    "times": "--time",
    "models": "--model",
    "parameters": "--param",
    "try_": "--try",
    "k": "-k",
}

# Not a context variable, since messages are also made in the threads of a job.
_on_command_line = False


@contextmanager
def command_line() -> Iterator[None]:
    """Inside this block, messages name flags instead of keywords."""
    global _on_command_line
    before, _on_command_line = _on_command_line, True
    try:
        yield
    finally:
        _on_command_line = before


def in_command() -> bool:
    return _on_command_line


def option(keyword: str, value: Any = None) -> str:
    """An option as the user would give it: `skip_rows=2` in Python, and `--skip-rows 2` in a command.

    The value is quoted for Python or for the shell, so that it can be pasted whatever text it holds.
    """
    if not _on_command_line:
        return f"`{keyword}`" if value is None else f"{keyword}={value!r}"
    dashed = keyword.replace("_", "-")
    if isinstance(value, bool):
        return _FLAGS.get((keyword, value), f"--{dashed}" if value else f"--no-{dashed}")
    flag = _FLAGS.get(keyword, f"--{dashed}")
    return flag if value is None else f"{flag} {shlex.quote(str(value))}"


def parameter(name: str) -> str:
    """A learner's parameter, which a command sets with `--param`."""
    return f"--param {name}" if _on_command_line else f"`{name}`"


def quote(value: Any) -> str:
    """A user's text for a message: short, with control characters spelled out."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(values: Iterable[Any], most: int = 8) -> str:
    shown = list(islice(values, most + 1))
    return ", ".join(map(quote, shown[:most])) + (", ..." if len(shown) > most else "")
