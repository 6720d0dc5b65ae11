"""Raincloud plots over the data sets, and the curves of error against width."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import gaussian_kde

from pipelines.paper.comparing import HIGHER_IS_BETTER, Scores
from pipelines.paper.experiments import BITSTORE, EVERY_BIT, RAW, STANDARDISED, SVM, WORDS

# From Okabe and Ito's palette, which readers with colour blindness can tell apart.
GREY, ORANGE, GREEN, BLUE = "#6b6b6b", "#d55e00", "#009e73", "#0072b2"


def _colour(arm: str) -> str:
    families = {BITSTORE: BLUE, EVERY_BIT: GREEN, "paper": ORANGE}
    return next((colour for start, colour in families.items() if arm.startswith(start)), GREY)


def _axis_label(score: str) -> str:
    if score in HIGHER_IS_BETTER:
        return f"{score} × 100 (higher is better)"
    return "points (above 0, bitstore is better)" if score == "lead" else "test error, % (lower is better)"


def rainclouds(panels: list[tuple[str, str, pd.DataFrame]], title: str, path: Path) -> None:
    """A panel for each (heading, score, table of sets by arms)."""
    heights = [table.shape[1] + 0.3 for *_, table in panels]
    figure = Figure(figsize=(8.5, 0.9 + 0.45 * len(panels) + 0.46 * sum(heights)), layout="constrained")
    same_score = len({score for _, score, _ in panels}) == 1
    column = figure.subplots(len(panels), sharex=same_score, squeeze=False, height_ratios=heights)[:, 0]
    for axes, (heading, score, table) in zip(column, panels, strict=True):
        for place, (arm, values) in enumerate(table.items()):
            _raincloud(axes, -place, values.to_numpy(), _colour(str(arm)))
        places = -np.arange(table.shape[1])
        axes.set_yticks(places, table.columns)
        axes.set_ylim(places[-1] - 0.45, 0.65)
        means = axes.secondary_yaxis("right")
        means.set_yticks(places, [f"mean {mean:.2f}" for mean in table.mean()])
        for side in (axes, means):
            side.tick_params(axis="y", length=0)
            side.spines[["top", "left", "right"]].set_visible(False)
        axes.set_title(heading, loc="left", fontsize=11, fontweight="bold")
        axes.grid(axis="x", color="0.9")
        axes.tick_params(labelbottom=True)
        axes.set_axisbelow(True)
        if score == "lead":
            axes.axvline(0, color=BLUE, lw=1, zorder=1)
        if not same_score or axes is column[-1]:
            axes.set_xlabel(_axis_label(score))
    figure.suptitle(title)
    figure.supxlabel(
        f"Dots: {len(panels[0][2])} data sets. Box: their quartiles and median. Diamond: their mean.",
        fontsize=9,
        color=GREY,
    )
    figure.savefig(path, dpi=100)


def _raincloud(axes: Axes, y: float, values: np.ndarray, colour: str) -> None:
    if np.ptp(values):
        grid = np.linspace(values.min(), values.max(), 200)
        density = gaussian_kde(values, 0.3)(grid)
        axes.fill_between(
            grid, y + 0.1, y + 0.1 + 0.42 * density / density.max(), color=colour, alpha=0.35, lw=0
        )
    low, median, high = np.percentile(values, [25, 50, 75])
    axes.hlines(y, values.min(), values.max(), color=colour, lw=0.8, zorder=1)
    axes.fill_between([low, high], y - 0.08, y + 0.08, facecolor="white", edgecolor=colour, zorder=2)
    axes.vlines(median, y - 0.08, y + 0.08, color=colour, lw=2, zorder=3)
    axes.scatter(values.mean(), y, 16, "black", marker="D", zorder=4, lw=0)
    jitter = np.random.default_rng(0).uniform(0.15, 0.33, len(values))
    axes.scatter(values, y - jitter, 9, colour, alpha=0.7, lw=0)


def width_curves(scores: Scores, title: str, path: Path) -> None:
    figure = Figure(figsize=(8.5, 4.6), layout="constrained")
    sides = {"error": "Test rows", "training error": "Training rows"}
    for axes, (score, heading) in zip(figure.subplots(1, 2, sharey=True), sides.items(), strict=True):
        means = scores.of(SVM, score).mean()
        for name, marker in ((WORDS, "s"), (EVERY_BIT, "^"), (BITSTORE, "o")):
            axes.plot(means.xs(name), marker=marker, color=_colour(name), label=name)
        for name, style in ((RAW, ":"), (STANDARDISED, "--")):
            axes.axhline(means[name, 0], color=GREY, linestyle=style, label=name)
        axes.set(xscale="log", xlabel="nodes", title=heading)
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.grid(color="0.9")
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set(ylabel=f"mean error over {len(scores.of(SVM))} data sets, %", ylim=(0, None))
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    figure.suptitle(title)
    figure.savefig(path, dpi=100)
