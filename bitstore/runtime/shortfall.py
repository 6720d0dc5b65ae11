"""Refusing a budget once, with a budget that does for the whole job.

A job reserves memory in several steps, and the first step that does not fit knows nothing of the others. So
inside `whole_job` a refusal waits until real work is about to start, and then reports the largest need so
far. The budget that it names adds a margin for the steps that depend on that work.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from bitstore.errors import BudgetError
from bitstore.runtime.sizes import format_size, parse_size

MARGIN = 300_000_000
"""More than the buffers of fixed size that any one step reserves."""


class Shortfall(NamedTuple):
    needed: int
    """The least budget that would do."""
    lacking: int
    """How much more was reserved than there is room for."""
    budget: int
    purpose: str
    way_out: str

    def refusal(self) -> BudgetError:
        least, enough = _megabytes(self.needed), _megabytes(self.needed + max(MARGIN, self.needed // 2))
        return BudgetError(
            f"A memory budget of {format_size(self.budget)} is too small for {self.purpose}: the job needs "
            f"at least {least} MB. Use --memory {enough}MB{f', or {self.way_out}' if self.way_out else ''}."
        )


_waiting: ContextVar[list[Shortfall] | None] = ContextVar("shortfalls", default=None)


def _megabytes(size: int) -> int:
    return math.ceil(size / 1e7) * 10


@contextmanager
def whole_job() -> Iterator[None]:
    """Gather the refusals of this block, or of this decorated function, into one."""
    token = _waiting.set([]) if _waiting.get() is None else None
    try:
        yield
    except Exception:
        refuse_if_short()  # The error may come from going on with too little memory.
        raise
    else:
        refuse_if_short()
    finally:
        if token:
            _waiting.reset(token)


def report(shortfall: Shortfall) -> None:
    """Refuse now or, inside `whole_job`, before the work starts."""
    if (waiting := _waiting.get()) is None:
        raise shortfall.refusal()
    waiting.append(shortfall)
    # The caller may allocate what it asked for, so only what the machine can spare is let through.
    if shortfall.needed > parse_size(None):
        refuse_if_short()


def refuse_if_short(tolerance: int = 0) -> None:
    """Raise the largest refusal that is waiting, if it is at least `tolerance` bytes short."""
    if (waiting := _waiting.get()) and (worst := max(waiting)).lacking >= tolerance:
        raise worst.refusal() from None
