"""The values of flags, from text. A mistake is refused here, before Numba and scikit-learn are loaded."""

import ast
from collections.abc import Callable
from typing import Any

from bitstore.errors import BitstoreError
from bitstore.learners.registry import MODELS

MOST_COUNTS = 100
_WORDS = {"true": True, "false": False, "none": None}
_OWN_FLAGS = ("memory", "seed", "nodes", "task")


def one_of(flag: str, *choices: str) -> Callable[[str | None], str | None]:
    def check(given: str | None) -> str | None:
        if given not in (None, *choices):
            raise BitstoreError(f"{flag} is {' or '.join(choices)}, not {given!r}.")
        return given

    return check


def model_names(given: str | list[str] | None) -> Any:
    for name in [given] if isinstance(given, str) else given or ():
        if name not in MODELS:
            raise BitstoreError(f"There is no model {name!r}. Choose from: {', '.join(MODELS)}.")
    return given


def parameters(assignments: list[str] | None, encoding: str | None) -> dict[str, Any]:
    """Values are Python literals where they can be, and otherwise text."""
    found: dict[str, Any] = {} if encoding is None else {"encoding": encoding}
    for assignment in assignments or ():
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise BitstoreError(
                f"Write --param as NAME=VALUE, such as class_weight=balanced, not {assignment!r}."
            )
        if name in _OWN_FLAGS:
            raise BitstoreError(f"Set {name} with --{name}, not with --param.")
        try:
            found[name] = ast.literal_eval(text)
        except (ValueError, SyntaxError):
            found[name] = _WORDS.get(text.lower(), text)
    if found.get("encoding") == "bits":  # every learner's default, also of those that have no choice
        del found["encoding"]
    return found


def seconds(duration: str | None) -> float | None:
    if duration is None:
        return None
    from dask.utils import parse_timedelta

    try:
        return parse_timedelta(duration)
    except (KeyError, ValueError, IndexError, StopIteration):
        raise BitstoreError(f"{duration!r} is not a duration. Write it like 90, 90s, 5m or 2h.") from None


def counts(texts: list[str]) -> list[int]:
    found: list[int] = []
    for part in ",".join(texts).split(","):
        first, dash, last = (text.strip() for text in part.partition("-"))
        last = last if dash else first
        if not (first.isdecimal() and last.isdecimal() and 1 <= int(first) <= int(last)):
            raise BitstoreError(f"Write -k like 5, 2,4,8 or 2-10, not {part!r}.")
        if len(found) + int(last) - int(first) >= MOST_COUNTS:
            raise BitstoreError(f"Compare at most {MOST_COUNTS} values of -k at a time.")
        found += range(int(first), int(last) + 1)
    return found
