"""A mistyped target would outweigh all the others under squared error, so it is brought back into range."""

from dataclasses import replace

import numpy as np

from bitstore.learners.training_data import TrainingData
from bitstore.runtime import tell

FEWEST_ROWS, SAMPLE_ROWS = 20, 2**16
GAP = 5
"""A mistyped target lies at least this many times farther from the median than any other."""


def without_typo(data: TrainingData) -> TrainingData:
    """The data with one target that lies far beyond all the others, if any, set to the nearest of those.

    The longer the others' tail, the wider the gap must be, since a long tail has real gaps.
    """
    if len(data) < FEWEST_ROWS:
        return data
    y, sample = data.y, np.sort(data.y[:: len(data) // SAMPLE_ROWS + 1])
    half_median = sample[len(sample) // 2] / 2  # halves cannot overflow
    row = max(y.argmin(), y.argmax(), key=lambda row: abs(y[row] / 2 - half_median))
    sides = [side for side in (y[:row], y[row + 1 :]) if len(side)]
    low, high = min(map(np.min, sides)), max(map(np.max, sides))
    farthest, second = abs(y[row] / 2 - half_median), max(half_median - low / 2, high / 2 - half_median)
    distances = np.abs(sample / 2 - half_median)
    distances = distances[(distances > 0) & (distances <= second)]
    if not len(distances) or farthest / max(GAP, second / np.quantile(distances, 0.9)) <= second:
        return data
    capped = y.copy()
    capped[row] = np.clip(y[row], low, high)
    tell(
        f"The target of row {data.positions[row] + 1:,}, {y[row]:.6g}, is an outlier far beyond the others, "
        f"so the model learns it as {capped[row]:.6g}. Check it for a typing mistake."
    )
    return replace(data, y=capped)
