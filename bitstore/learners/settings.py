"""Checks of the parameters that users give to learners."""

from numbers import Integral
from typing import Any

import numpy as np

from bitstore.errors import BitstoreError


def check_count(name: str, value: Any, least: int = 1) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or value < least:
        raise BitstoreError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def check_positive(name: str, value: Any, several: bool = False, zero: bool = False) -> np.ndarray:
    """A finite number above zero, as float64. `several` allows a list of them, and `zero` allows 0."""
    numbers = np.asarray(value)
    usable = numbers.dtype.kind in "iuf" and numbers.ndim <= several and numbers.size
    if not (usable and np.isfinite(numbers).all() and (numbers >= 0 if zero else numbers > 0).all()):
        raise BitstoreError(
            f"{name} must be a number {'from' if zero else 'above'} 0{', or a list of them' * several}, "
            f"not {value!r}."
        )
    return numbers.astype(np.float64)
