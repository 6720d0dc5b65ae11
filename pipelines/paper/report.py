"""The report: a Markdown page with its pictures, and every score as CSV."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from pipelines.paper import claims, plots
from pipelines.paper.claims import format_p_value
from pipelines.paper.comparing import HIGHER_IS_BETTER, Comparison, Scores, compare
from pipelines.paper.experiments import BITSTORE, DEFAULT_MODEL, EXPERIMENTS, KMEANS, SVM
from pipelines.paper.settings import Settings

TEST_COLUMNS = ["wins / losses", "t-test p", "Wilcoxon p"]


def write_report(lines: pd.DataFrame, settings: Settings, folder: Path) -> Path:
    """Write the report on the table that `collect` gives, and return the path of its page."""
    done = {str(name): Scores(part) for name, part in lines.groupby("experiment", sort=False)}
    parts = [
        "# The paper's experiments",
        f"`{settings}`",
        "Errors are in per cent. Wins, losses and two-sided paired tests are over the data sets.",
        *_verdicts("The paper's claims", claims.PAPER, done, settings),
        *_verdicts("bitstore's aims", claims.AIMS, done, settings),
    ]
    for name, scores in done.items():
        title = EXPERIMENTS[name].title
        parts += [f"## {title}", f"On {scores.lines['set'].nunique()} data sets."]
        if name == "width":
            plots.width_curves(scores, title, folder / f"{name}.png")
        else:
            panels = _peer_panels(scores) if name == "peers" else list(_panels(scores))
            plots.rainclouds(panels, title, folder / f"{name}.png")
        parts += [
            f"![{title}]({name}.png)",
            {"width": _width_table, "million": _two_widths_table}.get(name, _arm_table)(scores),
        ]
    lines.to_csv(folder / "scores.csv", index=False)
    path = folder / "report.md"
    path.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    return path


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def _verdicts(
    title: str, rules: dict[str, claims.Rules], done: dict[str, Scores], settings: Settings
) -> list[str]:
    rows = [
        (name, claim, "yes" if holds else "**no**", evidence)
        for name, scores in done.items()
        if name in rules
        for claim, holds, evidence in rules[name](scores, settings)
    ]
    return (
        [f"## {title}", _table(["experiment", "claim", "holds", "means; wins / losses; t-test p"], rows)]
        if rows
        else []
    )


def _panels(scores: Scores) -> Iterator[tuple[str, str, pd.DataFrame]]:
    for group in scores.groups():
        for score in HIGHER_IS_BETTER if group == KMEANS else ["error"]:
            table = scores.of(group, score)
            repeated = table.columns.get_level_values(0).duplicated(keep=False)
            labels = [
                f"{arm}, {nodes:,} nodes" if several else arm
                for (arm, nodes), several in zip(table.columns, repeated, strict=True)
            ]
            yield f"{group}: {score}" if group == KMEANS else group, score, table.set_axis(labels, axis=1)


def _peer_panels(scores: Scores) -> list[tuple[str, str, pd.DataFrame]]:
    """The sets differ far more than the models do, so the differences get a panel of their own."""
    ((_, score, errors),) = _panels(scores)
    leads = errors.drop(columns=BITSTORE).sub(errors[BITSTORE], axis=0)
    return [("Error", score, errors), ("Each peer's error minus bitstore's, set by set", "lead", leads)]


def _test_cells(found: Comparison) -> list[str]:
    return [f"{found.wins} / {found.losses}", format_p_value(found.t_test), format_p_value(found.wilcoxon)]


def _arm_table(scores: Scores) -> str:
    """A row for each arm, with the paired tests of bitstore's arm against it."""
    rows = []
    timed = scores.groups() == [DEFAULT_MODEL]
    for heading, score, table in _panels(scores):
        ours = table[BITSTORE].rename(score)
        for arm, values in table.items():
            seconds = [f"{scores.arm(DEFAULT_MODEL, str(arm), 'seconds').mean():.2f}"] if timed else []
            tests = [""] * len(TEST_COLUMNS) if arm == BITSTORE else _test_cells(compare(ours, values))
            rows.append([heading, arm, f"{values.mean():.2f}", f"{values.median():.2f}", *seconds, *tests])
    header = [
        "",
        "arm",
        "mean",
        "median",
        *["CPU seconds a fold"] * timed,
        f"bitstore's {TEST_COLUMNS[0]}",
        *TEST_COLUMNS[1:],
    ]
    return _table(header, rows)


def _width_table(scores: Scores) -> str:
    test, training = (scores.of(SVM, score).mean() for score in ("error", "training error"))
    cells = (test.map("{:.2f}".format) + training.map(" ({:.2f})".format)).unstack(sort=False).fillna("")
    header = ["test (training) error", *(f"{nodes:,}" if nodes else "no layer" for nodes in cells.columns)]
    return _table(header, cells.itertuples())


def _two_widths_table(scores: Scores) -> str:
    """Each arm at its two widths, and the wider against the narrower."""
    rows = []
    for group in scores.groups():
        for arm in scores.of(group).columns.unique(0):
            narrow, wide = scores.arm(group, arm), scores.arm(group, arm, at=-1)
            if (arm, 0) in scores.of(group):
                rows.append([group, arm, f"{narrow.mean():.2f}", *[""] * 5])
                continue
            rows.append(
                [
                    group,
                    arm,
                    "",
                    f"{narrow.mean():.2f}",
                    f"{wide.mean():.2f}",
                    *_test_cells(compare(wide, narrow)),
                ]
            )
    widths = (f"{nodes:,} nodes" for nodes in sorted(set(scores.lines["nodes"]) - {0}))
    return _table(["", "arm", "no layer", *widths, f"the wider's {TEST_COLUMNS[0]}", *TEST_COLUMNS[1:]], rows)
