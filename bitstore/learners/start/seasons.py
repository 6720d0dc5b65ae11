"""The periods with which a target comes round: those of the calendar, and those of its periodogram."""

import numpy as np
import scipy

from bitstore.layer.features import DAY
from bitstore.learners.start.sample import YEAR

CALENDAR = {YEAR: 4, 7 * DAY: 3, DAY: 4}
"""Each period, and the number of its harmonics."""
MOST_FOUND, HARMONICS = 3, 3
FEWEST_TIMES, MOST_TIMES, OVERSAMPLING = 24, 4096, 8
LEAST_SHARE = 0.15
"""A period must explain this share of what is left of the series, and more if it has few cycles."""


def periods_of(times: np.ndarray, values: np.ndarray | None, is_date: bool) -> list[float]:
    """The periods of the waves that are worth a term. Without `values`, only the calendar's."""
    known = ~np.isnan(times)
    distinct, places = np.unique(times[known], return_inverse=True)
    if len(distinct) < FEWEST_TIMES:
        return []
    span, step = distinct[-1] - distinct[0], float(np.median(np.diff(distinct)))

    def harmonics(period: float, count: int) -> list[float]:
        return [period / k for k in range(1, count + 1) if period / k > 1.95 * step and span > 1.4 * period]

    periods = [each for period, count in CALENDAR.items() for each in harmonics(period, count) if is_date]
    if values is None:
        return periods
    # The series of means, at the times themselves or in bins of them.
    bins = (np.arange(len(distinct)) * min(len(distinct), MOST_TIMES) // len(distinct))[places]
    counts = np.bincount(bins)
    t, series = (np.bincount(bins, each) / counts for each in (times[known] - distinct[0], values[known]))
    for _ in range(MOST_FOUND):
        if (period := _strongest(t, series, periods)) is None:
            break
        periods += harmonics(period, HARMONICS)
    return periods


def _left_over(t: np.ndarray, series: np.ndarray, periods: list[float]) -> np.ndarray:
    """The series less a parabola and these waves."""
    angles = 2 * np.pi * t[:, None] / np.array(periods)
    terms = np.column_stack([np.vander(t / t[-1], 3), np.sin(angles), np.cos(angles)])
    return series - terms @ np.linalg.lstsq(terms.T @ terms, series @ terms, rcond=1e-10)[0]


def _strongest(t: np.ndarray, series: np.ndarray, periods: list[float]) -> float | None:
    left = _left_over(t, series, periods)
    step = max(float(np.median(np.diff(t))), t[-1] / 2**14)
    grid = np.bincount(np.rint(t / step).astype(np.int64), left)
    cycles = np.fft.rfftfreq(OVERSAMPLING * len(grid), step) * t[-1]
    shares = 2 * np.abs(np.fft.rfft(grid, OVERSAMPLING * len(grid))) ** 2 / (len(t) * (left @ left) + 1e-300)
    # Noise reaches about 2·log(n)/n, and a random walk has most of its power in the first few cycles.
    needed = np.maximum(max(LEAST_SHARE, 4 * np.log(len(t)) / len(t)), 2 / cycles.clip(1e-9))
    if (shares / needed).max() < 1:
        return None
    near = cycles[(shares / needed).argmax()]

    def error(count: float) -> float:
        waves = [t[-1] / count / k for k in (1, 2) if k == 1 or t[-1] / count > 4 * step]
        return float(np.square(_left_over(t, series, periods + waves)).sum())

    best = scipy.optimize.minimize_scalar(error, bounds=(near - 0.25, near + 0.25), options={"xatol": 1e-3})
    return t[-1] / best.x
