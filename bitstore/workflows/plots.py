"""The pictures: error against the number of nodes, and the columns that matter."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd

from bitstore.errors import BitstoreError
from bitstore.runtime.outputs import check_file, whole_file

LABEL_LENGTH = 40


def check_plot(path: str | os.PathLike[str], overwrite: bool) -> None:
    """Refuse, before the work starts, a plot that could not be drawn or saved."""
    if find_spec("matplotlib") is None:
        raise BitstoreError('Plots need an extra package. In a clone of bitstore: pip install ".[plots]"')
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise BitstoreError(f"Name the plot .png, .svg or .pdf, not {path}.")
    check_file(Path(path), overwrite)


@contextmanager
def _drawing(path: str | os.PathLike[str], overwrite: bool, height: float = 4.2) -> Iterator[Any]:
    """Axes, which are saved when the block ends."""
    check_plot(path, overwrite)
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, height), dpi=130, layout="constrained")
    yield figure.subplots()
    with whole_file(Path(path), overwrite) as draft:
        figure.savefig(draft, format=Path(path).suffix[1:].lower())


def widths_up_to(n_nodes: int) -> list[int]:
    return [*(4**power for power in range(3, 14) if 4**power < 0.75 * n_nodes), n_nodes]


def plot_widths(results: list[dict[str, Any]], path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """One line a model, from what `evaluate` gives for several widths."""
    key, scale, label = ("error", 100, "test error, %") if "error" in results[0] else ("rmse", 1, "test RMSE")
    widths = sorted({result["nodes"] for result in results})
    title = f"Error against width (the trivial guess: {scale * results[0]['trivial'][key]:.4g})"
    with _drawing(path, overwrite) as axes:
        for name in dict.fromkeys(result["model"] for result in results):
            own = [result for result in results if result["model"] == name]
            axes.plot([r["nodes"] for r in own], [scale * r[key] for r in own], marker="o", label=name)
        axes.set(xscale="log", xlabel="nodes", ylabel=label, title=title)
        axes.set_xticks(widths, [f"{width:,}" for width in widths])
        axes.minorticks_off()
        axes.grid(alpha=0.3)
        axes.legend()


def plot_importance(
    importance: pd.DataFrame, path: str | os.PathLike[str], top: int = 20, overwrite: bool = False
) -> None:
    """Draw the `top` columns of `column_importance` as bars, to a PNG, SVG or PDF file."""
    shown, measure = importance.head(top), importance.attrs["measure"]
    places = range(len(shown))
    with _drawing(path, overwrite, height=min(100, 1.3 + 0.28 * len(shown))) as axes:
        axes.barh(places, shown["importance"], xerr=shown["spread"], color="#4878a8", ecolor="#333333")
        axes.set_yticks(places, list(map(_label, shown["column"])), parse_math=False)
        axes.set_ylim(len(shown) - 0.4, -0.6)
        axes.set_xlabel(f"{measure[0].upper()}{measure[1:]} when the column is shuffled")
        axes.set_title(f"The columns that matter most, on {importance.attrs['rows']:,} rows", loc="left")
        if "RMS" not in measure:
            axes.xaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
        axes.spines[["top", "right"]].set_visible(False)


def _label(name: str) -> str:
    short = name if len(name) <= LABEL_LENGTH else name[: LABEL_LENGTH - 1] + "…"
    return "".join(char if char.isprintable() else " " for char in short)
