"""Results as tables for people. The command line prints them, and a notebook shows them as HTML."""

import html
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

Record = dict[str, Any]
Styles = dict[str, tuple[str, str]]
"""For each key of a record, its column's title and its format."""

_SCORES = {
    "error": ("error", ".2%"),
    "balanced_accuracy": ("balanced accuracy", ".2%"),
    "auc": ("AUC", ".4f"),
    "log_loss": ("log loss", ".4f"),
    "f1": ("F1", ".4f"),
    "pr_auc": ("PR-AUC", ".4f"),
    "rmse": ("RMSE", ".6g"),
    "r2": ("R²", ".4f"),
    "mae": ("MAE", ".6g"),
    "deviance": ("deviance", ".6g"),
}
_MODEL = {"model": ("model", "")}
_EVALUATION = {**_MODEL, "nodes": ("nodes", ","), **_SCORES, "seconds": ("seconds", ",.1f")}
_CLUSTERING = {
    "k": ("k", ""),
    "inertia": ("inertia", ",.1f"),
    "smallest": ("smallest cluster", ","),
    "silhouette": ("silhouette", ".3f"),
    "adjusted_rand_index": ("adjusted Rand index", ".3f"),
    "purity": ("purity", ".3f"),
}


class TextTable(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: Sequence[int] = ()
    """The columns that hold words, and so are aligned to the left."""
    title: str = ""


def _table(records: Sequence[Record], styles: Styles, title: str = "") -> TextTable:
    """A column for each key of `styles` that the first record has."""
    styles = {key: style for key, style in styles.items() if key in records[0]}
    rows = [
        ["-" if record.get(key) is None else format(record[key], style) for key, (_, style) in styles.items()]
        for record in records
    ]
    left = [place for place, key in enumerate(styles) if isinstance(records[0][key], str)]
    return TextTable([name for name, _ in styles.values()], rows, left, title)


def _beside_guess(results: Sequence[Record]) -> list[Record]:
    return [*results, {"model": "trivial guess", **results[0]["trivial"]}]


def _segment_table(results: Sequence[Record], column: str) -> TextTable:
    records = []
    for name, first in results[0]["by"].items():
        models = [{"model": each["model"], **each["by"][name], "rows": None} for each in results]
        lines = _beside_guess(models)
        records += [{**lines[0], "segment": name, "rows": f"{first['rows']:,}"}]
        records += [{**line, "segment": "", "rows": ""} for line in lines[1:]]
    table = _table(records, {"segment": (column, ""), "rows": ("rows", ""), **_MODEL, **_SCORES})
    return table._replace(left=(0, 2))


def _comparison_table(results: Sequence[Record], loss: str) -> TextTable:
    name, style = _SCORES[loss]
    style = "+.3g" if loss in ("rmse", "deviance") else f"+{style}"
    best, rows = best_of(results), []
    for result in sorted(results, key=lambda result: result["difference"]["mean"]):
        mean, low, high = (result["difference"][key] for key in ("mean", "low", "high"))
        if result is best:
            rows.append([result["model"], "", "", "the best"])
        elif low is None:
            rows.append([result["model"], format(mean, style), "-", "too few rows to tell"])
        else:
            verdict = "worse" if low > 0 else "cannot be told apart from the best"
            rows.append([result["model"], format(mean, style), f"{low:{style}} to {high:{style}}", verdict])
    return TextTable(["model", f"{name} less the best", "95 % interval", ""], rows, (0, 3))


def _verdicts(table: TextTable) -> dict[str, str]:
    return {row[0]: row[-1] for row in table.rows}


def best_of(results: Sequence[Record]) -> Record:
    return min(results, key=lambda result: result["difference"]["mean"])


def _named_by_width(results: Sequence[Record]) -> list[Record]:
    if len({result["model"] for result in results}) == len(results):
        return list(results)
    return [result | {"model": f"{result['model']}, {result['nodes']:,} nodes"} for result in results]


def as_html(tables: Iterable[TextTable]) -> str:
    def line(table: TextTable, tag: str, cells: Sequence[str]) -> str:
        sides = ("left" if place in table.left else "right" for place in range(len(cells)))
        tagged = (
            f'<{tag} style="text-align:{side}">{html.escape(cell)}</{tag}>'
            for side, cell in zip(sides, cells, strict=True)
        )
        return f"<tr>{''.join(tagged)}</tr>"

    parts = (
        f"<p>{html.escape(table.title)}</p>" * bool(table.title)
        + f'<table style="margin-left:0"><thead>{line(table, "th", table.header)}</thead>'
        + f"<tbody>{''.join(line(table, 'td', row) for row in table.rows)}</tbody></table>"
        for table in tables
    )
    # These classes keep MathJax from reading a user's text between two dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


class Displayed:
    """A result that stays the list or dict that it is, and shows as tables in a notebook."""

    def tables(self) -> Iterator[TextTable]:
        raise NotImplementedError

    def _repr_html_(self) -> str | None:
        try:
            return as_html(self.tables())
        except (LookupError, TypeError, ValueError):  # the user has changed it, so it shows as plain data
            return None


class Evaluation(Displayed, list[Record]):
    """The list that `evaluate` returns."""

    by = "segment"

    def tables(self) -> Iterator[TextTable]:
        yield _table(_beside_guess(self), _EVALUATION)
        loss, named = self[0]["compared_by"], _named_by_width(self)
        if len(self) > 1:
            yield (comparison := _comparison_table(named, loss))
        if "without_copies" in self[0]:
            rest = [
                {"model": each["model"], "nodes": each["nodes"], **each["without_copies"]} for each in self
            ]
            title = f"Without the {self[0]['copies']:,} test rows that have a copy in training:"
            yield _table(_beside_guess(rest), _EVALUATION, title)
            other = _comparison_table(_named_by_width(rest), loss)
            if len(self) > 1 and _verdicts(other) != _verdicts(comparison):
                yield other
        if "by" in self[0]:
            yield _segment_table(named, self.by)


class ScoreReport(Displayed, dict[str, Any]):
    """The dict that `score` returns."""

    model, by = "model", "segment"

    def tables(self) -> Iterator[TextTable]:
        results = [{"model": self.model, **self}]
        yield _table(_beside_guess(results), _MODEL | _SCORES)
        if "by" in self:
            yield _segment_table(results, self.by)


class ClusterScores(Displayed, list[Record]):
    """A record for each number of clusters."""

    def tables(self) -> Iterator[TextTable]:
        yield _table(self, _CLUSTERING)


class Clusters(Displayed, list[Record]):
    """A record for each cluster."""

    def tables(self) -> Iterator[TextTable]:
        n_rows, rows = sum(cluster["size"] for cluster in self), []
        for cluster in self:
            first, *others = [trait["text"] for trait in cluster["traits"]] or [""]
            size = cluster["size"]
            rows += [[str(cluster["cluster"]), f"{size:,}", f"{size / n_rows:.0%}", first]]
            rows += [["", "", "", text] for text in others]
        yield TextTable(["cluster", "rows", "share", "what sets it apart"], rows, (3,))
