"""Results as text for people."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, redirect_stdout
from typing import Any

from bitstore.cli.console import plain, say, show, show_table
from bitstore.workflows.results import ClusterScores, Displayed, ScoreReport

_MOST_NAMES = 60


def beside_rows(rows_take_stdout: bool) -> AbstractContextManager[Any]:
    """Where rows are written to standard output, a report goes with the remarks."""
    return redirect_stdout(sys.stderr if rows_take_stdout else sys.stdout)


def show_tables(result: Displayed) -> None:
    for number, table in enumerate(result.tables()):
        if number or table.title:
            show("\n" * bool(number and table.title) + table.title)
        show_table(table.header, table.rows, table.left)


def show_scores(scores: ScoreReport) -> None:
    show_tables(scores)
    about = f" F1 and PR-AUC are those of {scores['positive']!r}." if "positive" in scores else ""
    say(f"Scored {scores['target']!r} on {scores['rows']:,} rows.{about}")


def validation_text(info: dict[str, Any]) -> str | None:
    """A model's error on the rows that it held out, beside that of the trivial guess."""
    if (error := info.get("validation_error")) is None:
        return None
    name, style = ("RMSE", ".6g") if info.get("task") == "regression" else ("error", ".2%")
    trivial = info.get("trivial_error")
    return f"{name} {error:{style}}" + (
        "" if trivial is None else f"; the trivial guess gives {trivial:{style}}"
    )


def threshold_text(info: dict[str, Any]) -> str | None:
    if not (thresholds := info.get("thresholds")):
        return None
    pairs = ", ".join(
        f"{label!r} {value:.4g}" for label, value in zip(info["labels"], thresholds, strict=True)
    )
    found = (info.get("optimized") or {}).items()
    return pairs + "".join(f"; {metric} {value:.4f} on held-out rows" for metric, value in found)


def monotone_text(info: dict[str, Any]) -> str | None:
    """As in scikit-learn, it is the probability of the second class that moves."""
    if not (signs := info.get("monotone")):
        return None
    moves = [f"never {'falls' if sign > 0 else 'rises'} as {name!r} rises" for name, sign in signs.items()]
    subject = f"the probability of {info['labels'][1]!r}" if info["labels"] else "the prediction"
    return f"{subject} {', '.join([*moves[:-1], 'and ' * (len(moves) > 1) + moves[-1]])}"


def offset_text(info: dict[str, Any]) -> str | None:
    if not (offset := info.get("offset")):
        return None
    if offset["link"] == "logit":
        return f"{offset['column']!r} is added to the log-odds of {info['labels'][1]!r}"
    return f"{offset['column']!r} is added to the {'logarithm of the ' * (offset['link'] == 'log')}prediction"


def _listed(values: Sequence[Any]) -> str:
    rest = len(values) - _MOST_NAMES
    return ", ".join(map(repr, values[:_MOST_NAMES])) + (f" and {rest:,} more" if rest > 0 else "")


def show_model_info(path: str, info: dict[str, Any]) -> None:
    by_type: dict[str, list[str]] = {}
    for name, kind in info["types"].items():
        by_type.setdefault(kind, []).append(name)
    lines = {
        "learner": f"{info['model']} on {info['nodes']:,} nodes",
        "target": info["target"] and f"{info['target']!r} ({info['task']})",
        "classes": _listed(info["labels"]),
        "thresholds": threshold_text(info),
        **{f"{kind} columns": _listed(names) for kind, names in by_type.items()},
        "offset": offset_text(info),
        "monotone": monotone_text(info),
        "validation": validation_text(info),
        "rows": info["rows"] and f"{info['rows']:,}",
        "selection": ", ".join(f"{name}={value!r}" for name, value in (info["selection"] or {}).items()),
        "parameters": ", ".join(f"{name}={value!r}" for name, value in info["parameters"].items()),
        "store": info["store"] and info["store"][:16],
        "store version": info.get("store_version") and str(info["store_version"]),
        "layer": info["layer"] and info["layer"][:16],
        "version": info["version"] and f"bitstore {info['version']}",
    }
    show_table(("model", path), [line for line in lines.items() if line[1]], left=(0, 1))


def show_clusters(scores: ClusterScores, clusters: list[dict[str, Any]]) -> None:
    show_tables(scores)
    n_rows = sum(cluster["size"] for cluster in clusters)
    for cluster in clusters:
        show(f"\nCluster {cluster['cluster']}: {cluster['size']:,} rows ({cluster['size'] / n_rows:.0%})")
        for trait in cluster["traits"]:
            show(f"  {plain(trait['text'])}")


def show_explanation(report: dict[str, Any], top: int) -> None:
    from bitstore.layer.rules import Rule

    if "tree" in report:
        show(report["tree"] + "\n" * ("columns" in report))
    if "columns" in report:
        _show_ranking(report, top)
    if "effect" in report:
        _show_effect(report["effect"])
    if "rules" in report and "columns" in report:
        show("\nNodes:")
    for rule in report.get("rules", ()):
        show(str(Rule(**rule)))


def _show_effect(effect: dict[str, Any]) -> None:
    points, subject = effect["points"], effect["explains"].removeprefix("the ")
    classes = list(points[0].get("predictions", ()))
    style = ".6g" if subject == "prediction" else ".4f"
    rows = (
        [
            "(empty)" if point["value"] is None else str(point["value"]),
            *(
                format(mean, style)
                for mean in point.get("predictions", {0: point.get("prediction")}).values()
            ),
        ]
        for point in points
    )
    name = effect["column"] + ", in seconds" * (effect["kind"] == "duration")
    show_table([name, *map(str, classes or [subject])], rows)
    over = f"{effect['rows']:,} rows" if effect["rows"] else "made-up rows like those of training"
    hint = "" if effect["rows"] else " For real rows, add them: bitstore explain MODEL FILE --effect COL"
    say(f"The mean {subject} for {over}, with {effect['column']!r} set to each value.{hint}")


def _show_ranking(report: dict[str, Any], top: int) -> None:
    measure, columns = report["measure"], report["columns"]
    style = ".4g" if "RMS" in measure else ".4f"
    rows = (
        (each["column"], f"{each['importance']:{style}}", f"{each['spread']:{style}}")
        for each in columns[:top]
    )
    show_table(("column", measure, "±"), rows)
    shown = f"{min(top, len(columns)):,} of {len(columns):,} columns"
    if not report["rows"]:
        say(f"{shown}. For how much each helps on real rows, add them: bitstore explain MODEL FILE")
    elif measure.startswith("rise in "):
        loss = measure.removeprefix("rise in ")
        say(f"{shown}, on {report['rows']:,} rows, whose {loss} unshuffled is {report['baseline']:{style}}.")
    else:
        say(f"{shown}, on {report['rows']:,} rows.")
