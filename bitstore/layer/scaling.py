"""The centre and scale of a column of numbers, and its cells in those units."""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np
import scipy.sparse

# Far outliers are clipped, so that no projection overflows float32.
LARGEST_CELL = 1e30
# Rows are standardised about this many cells at a time.
SLAB_CELLS = 2**20
# A value this many ranges away from all the others stands for "no data", however often it occurs.
NO_DATA_GAP = 1e6
_TRIMS = sorted(product(range(3), repeat=2), key=sum, reverse=True)[:-1]


def standardise(numbers: np.ndarray, centres: np.ndarray | float, scales: np.ndarray | float) -> np.ndarray:
    """Subtract in float64, so that a column near 1e9 keeps its small differences."""
    with np.errstate(over="ignore"):
        cells = numbers - centres
        cells /= scales
    return cells.clip(-LARGEST_CELL, LARGEST_CELL, out=cells).astype(np.float32, order="C")


def standardised_slabs(
    numbers: np.ndarray | scipy.sparse.csr_array,
    slots: np.ndarray | None,
    centres: np.ndarray,
    scales: np.ndarray,
) -> Iterator[tuple[slice, np.ndarray]]:
    """The cells of some columns (None for all), a few rows at a time, so that sparse rows stay small."""
    step = max(1, SLAB_CELLS // max(1, len(centres)))
    for start in range(0, numbers.shape[0], step):
        rows = slice(start, start + step)
        slab = numbers[rows] if isinstance(numbers, np.ndarray) else numbers[rows].toarray()
        yield rows, standardise(slab if slots is None else slab[:, slots], centres, scales)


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


def cores(distinct: np.ndarray) -> Iterator[tuple[float, float, float]]:
    """The (low, high, gap) of sorted distinct values less up to two far ones at each end, narrowest first.

    `gap` is the distance to the nearest value that is left out, in units of the range that is kept.
    """
    for below, above in _TRIMS:
        if (n_left := len(distinct) - below - above) < 2:
            continue
        low, high = distinct.item(below), distinct.item(-1 - above)
        gap = min(
            low - distinct.item(below - 1) if below else math.inf,
            distinct.item(-above) - high if above else math.inf,
        )
        # The fewer values are left, the less their range says about the next one.
        if gap > max(10, 600 / n_left) * (high - low):
            yield low, high, gap / (high - low)


def without_outliers(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`values` less the far ones that are rare in `rows`, a sample of the column, or that mean no data."""
    for low, high, gap in cores(np.unique(values)):
        if gap > NO_DATA_GAP or np.count_nonzero((rows < low) | (rows > high)) <= max(2, len(rows) // 100):
            return values[(low <= values) & (values <= high)]
    return values
