"""A mistyped target would outweigh all the others under squared error, so it is brought back into range."""

from dataclasses import replace

import numpy as np
from scipy.special import betainc

from bitstore.learners.training_data import TrainingData
from bitstore.matrix import BitMatrix, spans
from bitstore.runtime import tell

GAP = 5
"""Far outliers lie this many times farther from the median than any other target."""
MOST_OUTLIERS = 256
SAMPLE_ROWS = 2**16


def _far_rows(y: np.ndarray) -> np.ndarray:
    """The few rows, at most one in 200, that a gap sets apart from all the others."""
    most = min(len(y) // 200 + 1, MOST_OUTLIERS)
    sample = np.sort(y[:: len(y) // SAMPLE_ROWS + 1])
    half_median = sample[len(sample) // 2] / 2  # halves cannot overflow

    def farthest(rows: np.ndarray) -> np.ndarray:
        distances = np.abs(y[rows] / 2 - half_median)
        near = np.argpartition(-distances, min(most, len(rows) - 1))[: most + 1]
        return rows[near[np.argsort(-distances[near], kind="stable")]]

    rows = farthest(
        np.concatenate([farthest(np.arange(span.start, span.stop)) for span in spans(len(y), 2**20)])
    )
    distances = np.abs(y[rows] / 2 - half_median)
    gaps = np.flatnonzero((distances[:-1] / GAP > distances[1:]) & (distances[1:] > 0))
    return np.sort(rows[: gaps[-1] + 1]) if len(gaps) else rows[:0]


def _have_a_cause(X: BitMatrix, rows: np.ndarray) -> bool:
    """Whether these rows agree in some node more than chance allows, so that a model can learn them."""
    others = np.arange(0, len(X), len(X) // 1024 + 1)
    for nodes in spans(X.n_nodes, 8192):
        ones = X[rows][:, nodes].bits().sum(axis=0, dtype=np.int64)
        shares = (X[others][:, nodes].bits().sum(axis=0) + 1) / (len(others) + 2)
        for count, share in ((ones, shares), (len(rows) - ones, 1 - shares)):
            chances = betainc(count[count > 0], len(rows) - count[count > 0] + 1, share[count > 0])
            if (chances * X.n_nodes < 0.05).any():
                return True
    return False


def capped(data: TrainingData) -> TrainingData:
    """The data with its far outliers, unless the bits explain them, set to the nearest other target."""
    if (
        len(data) < 20
        or not len(rows := _far_rows(data.y))
        or (len(rows) > 1 and _have_a_cause(data.X, rows))
    ):
        return data
    y = data.y.copy()
    y[rows] = np.nan
    y[rows] = data.y[rows].clip(np.nanmin(y), np.nanmax(y))
    worst = rows[np.abs(data.y[rows] / 2 - y[rows] / 2).argmax()]
    more = f" So do {len(rows) - 1:,} more." if len(rows) > 1 else ""
    number = (worst if data.rows is None else data.rows[worst]) + 1
    tell(
        f"The target of row {number:,}, {data.y[worst]:.6g}, is an outlier far beyond the others, so it "
        f"counts as {y[worst]:.6g}.{more} Check it for a typing mistake."
    )
    return replace(data, y=y)
