"""The pictures. Matplotlib is an extra, and is loaded only when one is drawn."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bitstore.errors import BitstoreError
from bitstore.io.outputs import check_file, output_path, whole_file
from bitstore.workflows.metrics import Outcomes, Scores, counts_above

PlotPath = str | os.PathLike[str]

BLUE, GREY = "#4878a8", "#777777"
PLOT_BYTES = 110_000_000
"""What a job reserves for Matplotlib and its picture."""
# Users' text stays text, even between two dollar signs.
_STYLE: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
}


def check_plot(path: PlotPath | None, overwrite: bool) -> None:
    """Refuse, before the work starts, a plot that could not be drawn or saved."""
    if path is None:
        return
    path = output_path(path)
    if find_spec("matplotlib") is None:
        raise BitstoreError('Plots need an extra package. In a clone of bitstore: pip install ".[plots]"')
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise BitstoreError(f"Name the plot .png, .svg or .pdf, not {path}.")
    check_file(path, overwrite)


@contextmanager
def drawing(path: PlotPath, overwrite: bool, width: float = 7, height: float = 4.2) -> Iterator[Any]:
    """A figure, which is saved when the block ends."""
    check_plot(path, overwrite)
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context(_STYLE):
        figure = Figure(figsize=(width, height), dpi=130, layout="constrained")
        yield figure
        with whole_file(Path(path), overwrite) as draft:
            figure.savefig(draft, format=Path(path).suffix[1:].lower())


def label(value: Any, most: int = 40) -> str:
    """A user's name or value, cut short and without control characters."""
    text = str(value)
    short = text if len(text) <= most else text[: most - 1] + "…"
    return "".join(char if char.isprintable() else " " for char in short)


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


def plot_effect(effect: dict[str, Any], path: PlotPath, overwrite: bool) -> None:
    """Curves over numbers or dates, and a row of dots for each level, and for an empty cell."""
    values = [point["value"] for point in effect["points"]]
    curves = pd.DataFrame(
        [point.get("predictions", {"": point.get("prediction")}) for point in effect["points"]]
    )
    curves = curves[(curves.max() - curves.min()).nlargest(MOST_CURVES).index.sort_values()]
    places = _on_axis(values, effect["kind"])
    names = ["(empty)" if value is None else label(value, 30) for value in values[len(places) :]]
    name, subject = (
        label(effect["column"]),
        f"mean of {label(effect['explains'], 50)}".replace("of the ", "", 1),
    )
    with drawing(path, overwrite, height=4.2 if places else min(100, 1.8 + 0.28 * len(names))) as figure:
        if not places:
            axes = figure.subplots()
            order = curves.iloc[:, 0].sort_values(ascending=False).index
            for key, curve in curves.items():
                axes.plot(curve[order], range(len(names)), "o", label=f" {label(key, 16)}")
            axes.set_yticks(range(len(names)), [names[at] for at in order])
            axes.set(ylim=(len(names) - 0.4, -0.6), xlabel=subject)
        else:
            widths = [8, min(8, len(names))][: 1 + bool(names)]
            axes, *beside = figure.subplots(1, len(widths), sharey=True, squeeze=False, width_ratios=widths)[
                0
            ]
            for key, curve in curves.items():
                [line] = axes.plot(
                    places, curve[: len(places)], marker="o", markersize=4, label=f" {label(key, 16)}"
                )
                for other in beside:
                    other.plot(curve[len(places) :].to_numpy(), "o", markersize=5, color=line.get_color())
                    other.set_xticks(range(len(names)), names, rotation=45 * (len(names) > 1))
                    other.set_xlim(-0.5, len(names) - 0.5)
            units = {"duration": ", in seconds", "time of day": ", in hours"}.get(effect["kind"], "")
            axes.set(xlabel=name + units, ylabel=subject)
            if all(isinstance(place, int) for place in places):
                axes.locator_params("x", integer=True)
            elif effect["kind"] == "date":
                from matplotlib.dates import ConciseDateFormatter

                axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
        for axis in (axes.xaxis, axes.yaxis):
            if hasattr(formatter := axis.get_major_formatter(), "set_powerlimits"):
                formatter.set_powerlimits((-6, 9))
                formatter.set_useOffset(False)
        rows = f"{effect['rows']:,} rows" if effect["rows"] else "typical rows"
        axes.set_title(f"The effect of {name}, on {rows}")
        axes.grid(alpha=0.3)
        if len(curves.columns) > 1:
            figure.legend(loc="outside right upper", edgecolor="none")


def _on_axis(values: list[Any], kind: str) -> list[Any]:
    """Where the first values lie, which are numbers or times. Words and an empty cell come after them."""
    if kind in ("category", "boolean"):
        return []
    if kind in ("number", "duration"):
        return [value for value in values if isinstance(value, int | float)]
    texts = [value.removesuffix("Z") for value in values if re.match(r"-?\d+[-:]\d\d", value or "")]
    if kind == "date":
        return [np.datetime64(text, "ms") for text in texts]
    return [sum(float(part) / 60**at for at, part in enumerate(text.split(":"))) for text in texts]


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


MOST_CLASSES, MOST_CURVES = 12, 6
MOST_POINTS = 5000


def plot_outcomes(
    outcomes: Outcomes,
    labels: Sequence[Any],
    positive: int | None,
    scores: Scores,
    path: PlotPath,
    overwrite: bool,
) -> None:
    if not labels:
        with drawing(path, overwrite, 6.2, 5.4) as figure:
            _predicted_against_true(figure.subplots(), outcomes, scores)
        return
    n_panels = 1 + (scores["pr_auc"] is not None) + (outcomes.likelihoods is not None)
    with drawing(path, overwrite, 4.6 * n_panels, 4.5) as figure:
        panels = iter(figure.subplots(1, n_panels, squeeze=False)[0])
        _confusion(next(panels), outcomes, labels, scores)
        if scores["pr_auc"] is not None:
            _precision_recall(next(panels), outcomes, labels, positive, scores)
        if outcomes.likelihoods is not None:
            _calibration(next(panels), outcomes, labels, positive, scores)


def _predicted_against_true(axes: Any, outcomes: Outcomes, scores: Scores) -> None:
    truth, predicted = outcomes.truth, outcomes.predicted
    low, high = min(truth.min(), predicted.min()), max(truth.max(), predicted.max())
    margin = 0.03 * (high - low) or 1
    limits = (low - margin, high + margin)
    if len(truth) <= MOST_POINTS:
        axes.scatter(truth, predicted, s=12, color=BLUE, alpha=min(0.8, 15 / len(truth) ** 0.5), linewidths=0)
    else:
        cells = axes.hexbin(truth, predicted, gridsize=70, bins="log", extent=2 * limits, linewidths=0)
        axes.figure.colorbar(cells, shrink=0.7, label="rows", format="{x:,.0f}")
    axes.axline((low, low), slope=1, color=GREY, linewidth=1, linestyle="--")
    name = label(scores["target"])
    title = f"RMSE {scores['rmse']:.4g}, MAE {scores['mae']:.4g}, on {len(truth):,} rows"
    axes.set(
        xlim=limits, ylim=limits, aspect=1, xlabel=f"true {name}", ylabel=f"predicted {name}", title=title
    )


def _largest_classes(outcomes: Outcomes, n_classes: int, count: int) -> np.ndarray:
    return np.sort(np.argsort(-np.bincount(outcomes.truth, minlength=n_classes), kind="stable")[:count])


def _confusion(axes: Any, outcomes: Outcomes, labels: Sequence[Any], scores: Scores) -> None:
    """Shaded by the share of each true class, so that a rare class shows as clearly as a common one."""
    shown = _largest_classes(outcomes, len(labels), MOST_CLASSES - (len(labels) > MOST_CLASSES))
    names = [label(labels[code], 16) for code in shown] + ["(others)"] * (len(shown) < len(labels))
    places = np.full(len(labels), len(shown))
    places[shown] = np.arange(len(shown))
    cells = places[outcomes.truth] * len(names) + places[outcomes.predicted]
    counts = np.bincount(cells, minlength=len(names) ** 2).reshape(len(names), -1)
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        colour, size = "white" if shares[row, column] > 0.55 else "black", min(11, 75 / len(names))
        if count or len(names) < 5:
            axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour, size=size)
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if len("".join(names)) > 28 else {}
    axes.set_xticks(range(len(names)), names, **slant)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="predicted", ylabel="true", title=f"Error {scores['error']:.2%}")
    axes.spines[:].set_visible(False)


def _precision_recall(
    axes: Any, outcomes: Outcomes, labels: Sequence[Any], positive: int | None, scores: Scores
) -> None:
    assert outcomes.class_scores is not None
    for code in _largest_classes(outcomes, len(labels), MOST_CURVES) if positive is None else [positive]:
        is_true, is_flagged = outcomes.truth == code, outcomes.predicted == code
        if not is_true.any():
            continue
        _, hits, false_alarms = counts_above(outcomes, code)
        precision, recall = (hits / (hits + false_alarms))[::-1], (hits / hits[-1])[::-1]
        step = -(-len(recall) // MOST_POINTS)
        [line] = axes.plot(recall[::step], precision[::step], drawstyle="steps-post")
        line.set_label(f" {label(labels[code], 16)}")  # a legend would hide a name that starts with _
        if is_flagged.any():
            axes.plot(is_flagged[is_true].mean(), is_true[is_flagged].mean(), "o", color=line.get_color())
        if positive is not None:
            axes.axhline(is_true.mean(), color=GREY, linewidth=1, linestyle="--", label=" guessing")
    axes.plot([], [], "o", color=GREY, label=" as predicted")
    title = f"PR-AUC {scores['pr_auc']:.3f}"
    axes.set(xlim=(0, 1.02), ylim=(0, 1.02), xlabel="recall", ylabel="precision", title=title)
    axes.legend(fontsize=9, edgecolor="none", framealpha=0.9)


def _calibration(
    axes: Any, outcomes: Outcomes, labels: Sequence[Any], positive: int | None, scores: Scores
) -> None:
    from sklearn.calibration import calibration_curve  # it loads much of scikit-learn

    assert outcomes.class_scores is not None
    if positive is None:
        happened = outcomes.truth == outcomes.predicted
        stated = outcomes.class_scores[np.arange(len(outcomes)), outcomes.predicted]
        names = ("probability of the predicted class", "share that was right")
    else:
        happened, stated = outcomes.truth == positive, outcomes.class_scores[:, positive]
        name = label(labels[positive], 16)
        names = (f"probability of {name}", f"share that was {name}")
    n_bins = int(np.clip(len(stated) // 40, 2, 12))
    observed, expected = calibration_curve(
        happened, stated.clip(0, 1), pos_label=True, n_bins=n_bins, strategy="quantile"
    )
    axes.axline((0, 0), slope=1, color=GREY, linewidth=1, linestyle="--")
    axes.plot(expected, observed, marker="o", color=BLUE, clip_on=False)
    limits = (0, min(1.02, 1.15 * max(observed.max(), expected.max(), 0.01)))
    axes.set(
        xlim=limits, ylim=limits, xlabel=names[0], ylabel=names[1], title=f"Log loss {scores['log_loss']:.4f}"
    )


MOST_CLUSTERS = 10


def plot_clusters(
    distances: np.ndarray, labels: np.ndarray, clusters: list[dict[str, Any]], path: PlotPath, overwrite: bool
) -> None:
    """`distances` are the Euclidean ones between some rows, and `labels` are those rows' clusters."""
    largest = sorted(clusters, key=lambda cluster: -cluster["size"])[:MOST_CLUSTERS]
    shown = sorted(largest, key=lambda cluster: cluster["cluster"])
    points, n_rows = _principal_coordinates(distances), sum(cluster["size"] for cluster in clusters)
    with drawing(path, overwrite, 12, max(5.5, 0.85 * len(shown))) as figure:
        axes, notes = figure.subplots(1, 2)
        colours = np.full(len(clusters), "#d8d8d8", object)
        for place, cluster in enumerate(shown):
            number, colour = cluster["cluster"], f"C{place}"
            colours[number] = colour
            if (labels == number).any():
                box = {"boxstyle": "circle", "facecolor": "white", "edgecolor": colour}
                axes.text(
                    *np.median(points[labels == number], axis=0), number, ha="center", va="center", bbox=box
                )
            heading = f"Cluster {number}: {cluster['size']:,} rows ({cluster['size'] / n_rows:.0%})"
            traits = "\n".join(label(trait["text"], 80) for trait in cluster["traits"])
            notes.text(0, place, heading, color=colour, weight="bold", va="top")
            notes.annotate(traits, (0, place), (0, -13), textcoords="offset points", va="top", size=9)
        axes.scatter(*points.T, c=colours[labels].tolist(), s=14, alpha=0.6, linewidths=0)
        axes.set(xticks=[], yticks=[], title=f"{len(points):,} rows, on the two main axes of their bits")
        notes.set_ylim(max(len(shown), 5), 0)
        notes.set_axis_off()
        if len(shown) < len(clusters):
            notes.set_title(f"The largest {len(shown)} of {len(clusters):,} clusters")


def _principal_coordinates(distances: np.ndarray) -> np.ndarray:
    """Classical scaling, which gives the first two principal components of the bits."""
    from sklearn.utils.extmath import randomized_svd  # takes a second, which a job with no plot need not pay

    products = np.square(distances)
    products -= products.mean(axis=0)
    products -= products.mean(axis=1, keepdims=True)
    vectors, values, _ = randomized_svd(products, 2, random_state=0)
    return np.pad(vectors * np.sqrt(values), ((0, 0), (0, 2 - len(values))))
