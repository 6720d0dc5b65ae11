"""A model's predictions against the truth."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bitstore.workflows.metrics import Outcomes, Scores, counts_above
from bitstore.workflows.plots.figures import BLUE, GREY, PlotPath, drawing, label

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
        happened, stated = (
            outcomes.truth == outcomes.predicted,
            outcomes.class_scores[np.arange(len(outcomes)), outcomes.predicted],
        )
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
