"""One pass over a table that gives the same summary however the table is cut into blocks."""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from bitstore.runtime import Plan, map_tasks, track
from bitstore.tables import Block, Table

Summary = TypeVar("Summary")


def survey(table: Table, plan: Plan, summarise: Callable[..., Summary], *shared: Any) -> Iterator[Summary]:
    """Yield `summarise(blocks, *shared)` for each part of the table, in order."""
    plan = plan.reserve_tasks(table.working_bytes, "reading the table")
    step = plan.block_rows(3 * table.row_bytes, most=max(1024, 2**24 // table.row_bytes))
    parts = table.parts()
    with track("Surveying the columns", table.n_rows) as advance:
        if parts is None or len(parts) == 1:
            yield summarise(_reported(table.blocks(step), advance), *shared)
            return
        summaries = map_tasks(_summarise_part, parts, step, summarise, *shared, workers=plan.workers, ahead=1)
        for part, summary in zip(parts, summaries, strict=True):
            yield summary
            advance(part.n_rows)


def _reported(blocks: Iterator[Block], advance: Callable[[int], None]) -> Iterator[Block]:
    for block in blocks:
        yield block
        advance(len(block))


def _summarise_part(part: Any, step: int, summarise: Callable[..., Summary], *shared: Any) -> Summary:
    return summarise(part.blocks(step), *shared)


def mean_and_spread(values: np.ndarray) -> tuple[float, float]:
    """The mean and standard deviation, from exact sums. A spread of 0 is given as 1."""
    if not len(values) or values.min() == values.max():
        return float(values[0]) if len(values) else 0.0, 1.0
    # A power of two scales exactly, and keeps squares of the largest and smallest floats in range.
    exponent = math.frexp(np.abs(values).max())[1]
    scaled = np.ldexp(values, -exponent)
    mean = math.fsum(scaled.tolist()) / len(values)
    spread = math.sqrt(math.fsum(np.square(scaled - mean).tolist()) / len(values))
    return math.ldexp(mean, exponent), math.ldexp(spread, exponent) or 1.0
