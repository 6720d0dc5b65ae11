"""Generated lines, seasons and growth, predicted half as far again as the training range.

Each figure is the RMSE over the noise's standard deviation, which a perfect forecast has at 1. The share that
the 90 % interval covers stands beside it. Both are means over several draws of the noise.
"""

import argparse
from collections.abc import Callable

import numpy as np
import pandas as pd

import bitstore
from pipelines.measure import print_table

MODELS = {"default": "kernel", "boost": "boost"}
NOISE = 10.0


def wave(t: np.ndarray, period: float) -> np.ndarray:
    return np.sin(2 * np.pi * t / period + 1)


SERIES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "flat": lambda t: 100 + 0 * t,
    "rising line": lambda t: t,
    "falling line": lambda t: 1600 - t,
    "week and year": lambda t: 500 + 80 * wave(t, 7) + 200 * wave(t, 365.25),
    "line and year": lambda t: 0.5 * t + 200 * wave(t, 365.25),
    "line and a cycle of 45": lambda t: 0.5 * t + 100 * wave(t, 45),
    "growth": lambda t: 100 * np.exp(t / 500),
    "growth and week": lambda t: 100 * np.exp(t / 600) * (1 + 0.2 * wave(t, 7)),
    "growth from near 0": lambda t: 10 * np.exp(t / 300),
    "decay": lambda t: 30 + 3000 * np.exp(-t / 300),
}


def scores(model: str, series: str, dated: bool, seed: int) -> tuple[float, float]:
    """The RMSE over the noise, and the coverage, after training on 1,000 days and testing on 500 more."""
    t = np.arange(1500)
    y = SERIES[series](t) + np.random.default_rng(seed).normal(0, NOISE, len(t))
    table = pd.DataFrame({"time": pd.Timestamp("2020-01-01") + pd.to_timedelta(t, "D") if dated else t + 0.5})
    fitted = bitstore.make_model(MODELS[model], "regression").fit(table[:1000], y[:1000], times=t[:1000])
    lower, upper = fitted.predict_interval(table[1000:]).T
    error = np.sqrt(np.mean((fitted.predict(table[1000:]) - y[1000:]) ** 2))
    return float(error / NOISE), float(np.mean((lower <= y[1000:]) & (y[1000:] <= upper)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="the draws of the noise (5)")
    seeds = range(parser.parse_args().seeds)

    def cell(model: str, series: str, dated: bool) -> str:
        return "{:.2f}; {:.0%}".format(*np.mean([scores(model, series, dated, seed) for seed in seeds], 0))

    runs = [(model, dated) for model in MODELS for dated in (True, False)]
    print_table(
        ["series", *(f"{model}, {'dates' if dated else 'numbers'}" for model, dated in runs)],
        ([name, *(cell(model, name, dated) for model, dated in runs)] for name in SERIES),
    )


if __name__ == "__main__":
    main()
