"""The valid values of parameters.

A learner's signature is its one table of them: `max_iter: Annotated[int, Count()] = 100`.
"""

import inspect
import math
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from bitstore.errors import BitstoreError


class Range:
    """A set of values. `str` describes it in words that can follow "must be"."""

    def __contains__(self, value: Any) -> bool:
        raise NotImplementedError


@dataclass(frozen=True)
class Count(Range):
    least: int = 1
    most: float = math.inf

    def __contains__(self, value: Any) -> bool:
        return (
            isinstance(value, Integral)
            and not isinstance(value, bool)
            and self.least <= int(value) <= self.most
        )

    def __str__(self) -> str:
        bounds = (
            f"of at least {self.least}" if self.most == math.inf else f"from {self.least} to {self.most:,}"
        )
        return f"a whole number {bounds}"


@dataclass(frozen=True, kw_only=True)
class Positive(Range):
    """Finite numbers above 0. `zero` allows 0, and `several` a list of them."""

    zero: bool = False
    least: float = 0.0
    most: float = math.inf
    below: float = math.inf
    several: bool = False

    def __contains__(self, value: Any) -> bool:
        numbers = np.asarray(value)
        if numbers.dtype.kind not in "iuf" or numbers.ndim > self.several or not numbers.size:
            return False
        low, high = numbers.min(), numbers.max()
        return bool(
            (low >= self.least if self.zero or self.least else low > 0)
            and high <= self.most
            and high < self.below
        )

    def __str__(self) -> str:
        words = f"a number {'of at least' if self.zero or self.least else 'above'} {self.least:g}"
        words += f" and at most {self.most:g}" * (self.most < math.inf)
        words += f" and below {self.below:g}" * (self.below < math.inf)
        return words + ", or a list of them" * self.several


class OneOf(Range):
    def __init__(self, *values: str | bool | None) -> None:
        self.values = values

    def __contains__(self, value: Any) -> bool:
        return np.ndim(value) == 0 and value in self.values

    def __str__(self) -> str:
        *others, last = map(repr, self.values)
        return f"{', '.join(others)} or {last}" if others else last

    def __repr__(self) -> str:
        return f"OneOf({', '.join(map(repr, self.values))})"


def check(name: str, value: Any, *ranges: Range) -> None:
    """Refuse a value that is in none of the ranges."""
    if not any(value in each for each in ranges):
        raise BitstoreError(f"{name} must be {', or '.join(map(str, ranges))}, not {value!r}.")


def check_parameters(learner: Any) -> None:
    """Refuse a parameter outside the ranges of its annotation. None is valid where it is the default."""
    for name, (default, ranges) in ranges_of(type(learner)).items():
        if (value := getattr(learner, name)) is not None or default is not None:
            check(name, value, *ranges)


def ranges_of(cls: type) -> dict[str, tuple[Any, list[Range]]]:
    """The default and the ranges of each parameter that has any."""
    return {
        name: (each.default, ranges)
        for name, each in inspect.signature(cls).parameters.items()
        if (
            ranges := [
                part for part in getattr(each.annotation, "__metadata__", ()) if isinstance(part, Range)
            ]
        )
    }
