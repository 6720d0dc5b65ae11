"""Error against the number of nodes."""

from pathlib import Path
from typing import Any

from bitstore.errors import BitstoreError


def widths_up_to(n_nodes: int) -> list[int]:
    return [*(4**power for power in range(3, 14) if 4**power < 0.75 * n_nodes), n_nodes]


def new_figure(path: str, overwrite: bool, height: float = 4.2) -> Any:
    """A figure for `path`. Ask for it before the work starts: it refuses what could not be saved."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise BitstoreError(
            'Plots need an extra package. In a clone of bitstore: pip install ".[plots]"'
        ) from None
    figure = Figure(figsize=(7, height), dpi=130, layout="constrained")
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise BitstoreError(f"Name the plot .png, .svg or .pdf, not {path}.")
    if not Path(path).parent.is_dir():
        raise BitstoreError(
            f"The folder {Path(path).parent} does not exist. Create it, or choose another path."
        )
    if Path(path).exists() and not overwrite:
        raise BitstoreError(f"{path} exists. Choose another name, or replace it with --overwrite.")
    return figure


def draw_widths(figure: Any, results: list[dict[str, Any]]) -> None:
    """One line a model, from what `evaluate` gives for several widths."""
    key, scale, label = ("error", 100, "test error, %") if "error" in results[0] else ("rmse", 1, "test RMSE")
    axes = figure.subplots()
    for name in dict.fromkeys(result["model"] for result in results):
        own = [result for result in results if result["model"] == name]
        axes.plot([r["nodes"] for r in own], [scale * r[key] for r in own], marker="o", label=name)
    widths = sorted({result["nodes"] for result in results})
    title = f"Error against width (the trivial guess: {scale * results[0]['trivial'][key]:.4g})"
    axes.set(xscale="log", xlabel="nodes", ylabel=label, title=title)
    axes.set_xticks(widths, [f"{width:,}" for width in widths])
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend()
