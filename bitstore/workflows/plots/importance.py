"""The columns that matter, as bars."""

import pandas as pd

from bitstore.workflows.plots.figures import BLUE, PlotPath, drawing, label


def plot_importance(importance: pd.DataFrame, path: PlotPath, top: int = 20, overwrite: bool = False) -> None:
    """Draw the `top` columns of `column_importance` as bars, to a PNG, SVG or PDF file."""
    shown, measure, n_rows = importance.head(top), importance.attrs["measure"], importance.attrs["rows"]
    places = range(len(shown))
    with drawing(path, overwrite, height=min(100, 1.3 + 0.28 * len(shown))) as figure:
        axes = figure.subplots()
        axes.barh(places, shown["importance"], xerr=shown["spread"], color=BLUE, ecolor="#333333")
        axes.set_yticks(places, list(map(label, shown["column"])))
        axes.set_ylim(len(shown) - 0.4, -0.6)
        cause = "" if "weights" in measure else " when the column is shuffled"
        axes.set_xlabel(f"{measure[0].upper()}{measure[1:]}{cause}")
        axes.set_title("The columns that matter most" + f", on {n_rows:,} rows" * bool(n_rows))
