"""Saved scores as tables of data sets by arms, and paired tests between arms."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from pipelines.paper.results import Measurement

ALPHA = 0.01
"""The paper's level of significance."""
HIGHER_IS_BETTER = ("adjusted Rand index", "purity")


def collect(wanted: Iterable[Measurement]) -> pd.DataFrame:
    """A line for each score of each arm on each set. An experiment has only the sets that it has finished."""
    found: dict[tuple, list] = {}
    unfinished = set()
    for measurement in wanted:
        place, arm = (measurement.experiment, measurement.data.name), measurement.arm
        if not measurement.path.exists():
            unfinished.add(place)
            continue
        for score, value in measurement.load().items():
            found.setdefault((*place, score, arm.group, arm.name, arm.nodes), []).append(value)
    lines = [
        (*key, over_splits(key[2], values)) for key, values in found.items() if key[:2] not in unfinished
    ]
    return pd.DataFrame(lines, columns=["experiment", "set", "score", "group", "arm", "nodes", "value"])


def over_splits(score: str, values: list) -> float:
    """The mean over the splits, at the k that is best for this very score, as in the paper."""
    if score == "peak MB":
        return max(values)
    if score == "seconds":  # the first split also pays for loading libraries and kernels
        return float(np.median(values))
    means = np.mean(values, axis=0)
    return float(np.max(means) if score in HIGHER_IS_BETTER else np.min(means))


class Scores:
    """The part of the table from `collect` that belongs to one experiment."""

    def __init__(self, lines: pd.DataFrame) -> None:
        self.lines = lines

    def groups(self) -> list[str]:
        return list(self.lines["group"].unique())

    def of(self, group: str, score: str = "error") -> pd.DataFrame:
        """Sets by (arm, nodes), with the arms in the experiment's order."""
        lines = self.lines[(self.lines["group"] == group) & (self.lines["score"] == score)]
        order = pd.MultiIndex.from_frame(lines[["arm", "nodes"]].drop_duplicates())
        return lines.pivot(index="set", columns=["arm", "nodes"], values="value")[order]

    def arm(self, group: str, name: str, score: str = "error", at: int = 0) -> pd.Series:
        """One arm's value on each set. `at` picks among its widths, narrowest first."""
        table = self.of(group, score)
        widths = [nodes for arm, nodes in table.columns if arm == name]
        return table[name, widths[at]].rename(score)


class Comparison(NamedTuple):
    lead: float
    """By how many points the first is better, on average."""
    wins: int
    losses: int
    t_test: float
    wilcoxon: float

    @property
    def significant(self) -> bool:
        return self.t_test < ALPHA


def compare(first: pd.Series, second: pd.Series) -> Comparison:
    """Two-sided paired tests over the sets. Both series are named by their score."""
    # Rounded, so that equal shares of different counts tie.
    leads = ((first - second) * (1 if first.name in HIGHER_IS_BETTER else -1)).round(9).to_numpy()
    t_test = stats.ttest_1samp(leads, 0).pvalue if np.ptp(leads) else np.nan if leads.any() else 1.0
    wilcoxon = stats.wilcoxon(leads).pvalue if leads.any() else 1.0
    lead = round(float(leads.mean()), 6)
    return Comparison(lead, int((leads > 0).sum()), int((leads < 0).sum()), t_test, wilcoxon)
