"""The error against the number of nodes."""

from typing import Any

import numpy as np

from bitstore.workflows.plots.figures import PlotPath, drawing


def widths_below(nodes: np.ndarray) -> list[int]:
    """The prefixes of 64, 256, 1,024, ... nodes that hold some of these nodes, and well under all of them."""
    return [4**power for power in range(3, 14) if 0 < (nodes < 4**power).sum() < 0.75 * len(nodes)]


def plot_widths(results: list[dict[str, Any]], path: PlotPath, overwrite: bool = False) -> None:
    """One line for each model, from what `evaluate` gives for several widths."""
    key, scale, label = ("error", 100, "test error, %") if "error" in results[0] else ("rmse", 1, "test RMSE")
    widths = sorted({result["nodes"] for result in results})
    title = f"Error against width (the trivial guess: {scale * results[0]['trivial'][key]:.4g})"
    with drawing(path, overwrite) as figure:
        axes = figure.subplots()
        for name in dict.fromkeys(result["model"] for result in results):
            own = [result for result in results if result["model"] == name]
            axes.plot([r["nodes"] for r in own], [scale * r[key] for r in own], marker="o", label=name)
        axes.set(xscale="log", xlabel="nodes", ylabel=label, title=title)
        axes.set_xticks(widths, [f"{width:,}" for width in widths])
        axes.minorticks_off()
        axes.grid(alpha=0.3)
        axes.legend()
