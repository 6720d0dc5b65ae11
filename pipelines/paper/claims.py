"""What the paper finds and what bitstore aims at, each judged by a rule on the scores.

A difference that the paper calls significant must be so here, by its test: a paired t-test at p < 0.01.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import pandas as pd
from dask.utils import parse_bytes

from pipelines.paper.comparing import HIGHER_IS_BETTER, Scores, compare
from pipelines.paper.experiments import (
    BITSTORE,
    DEFAULT_MODEL,
    EVERY_BIT,
    FEW_LABELS,
    HALF_LABELS,
    KMEANS,
    KNN,
    RAW,
    STANDARDISED,
    SVM,
    WORD_VARIANTS,
    WORDS,
)
from pipelines.paper.settings import Settings

FLAT_FROM = 10  # the paper's curves are flat from a tenth of its 100,000 nodes


class Verdict(NamedTuple):
    claim: str
    holds: bool
    evidence: str


def format_p_value(p: float) -> str:
    return "–" if pd.isna(p) else "< 0.001" if p < 0.001 else f"{p:.3f}" if p < 0.1 else f"{p:.2f}"


def _evidence(first: pd.Series, second: pd.Series) -> str:
    found = compare(first, second)
    means = f"{first.mean():.2f} against {second.mean():.2f}"
    return f"{means}; {found.wins} / {found.losses}; {format_p_value(found.t_test)}"


def _better(claim: str, first: pd.Series, second: pd.Series, by: float = 0) -> Verdict:
    return Verdict(claim, compare(first, second).lead > by, _evidence(first, second))


def _no_worse(claim: str, first: pd.Series, second: pd.Series) -> Verdict:
    return Verdict(claim, compare(first, second).lead >= 0, _evidence(first, second))


def _significant(claim: str, first: pd.Series, second: pd.Series, expected: bool = True) -> Verdict:
    found = compare(first, second)
    return Verdict(claim, (found.lead > 0 and found.significant) == expected, _evidence(first, second))


Rules = Callable[[Scores, Settings], Iterator[Verdict]]


def _encodings(scores: Scores, _: Settings) -> Iterator[Verdict]:
    bits, words = scores.arm(SVM, EVERY_BIT), scores.arm(SVM, WORDS)
    yield _better("Every bit is better than 64-bit words", bits, words)
    yield _significant("but not significantly", bits, words, expected=False)


def _width(scores: Scores, settings: Settings) -> Iterator[Verdict]:
    knee = min(
        range(len(settings.widths)), key=lambda at: abs(settings.widths[at] * FLAT_FROM - settings.widths[-1])
    )
    for name in (EVERY_BIT, WORDS):
        claim = (
            f"No significant gain past {settings.widths[knee]:,} nodes, with {name.removeprefix('paper: ')}"
        )
        yield _significant(
            claim, scores.arm(SVM, name, at=-1), scores.arm(SVM, name, at=knee), expected=False
        )


def _million(scores: Scores, settings: Settings) -> Iterator[Verdict]:
    for group in (SVM, KNN):
        claim = f"{group} on words is better at {settings.nodes:,} nodes than at {settings.most_nodes:,}"
        yield _better(claim, scores.arm(group, WORDS), scores.arm(group, WORDS, at=1))


def _gain_on_words(scores: Scores, group: str, expected: bool, score: str = "error") -> Verdict:
    claim = f"Words are {'not ' * (not expected)}significantly better than the columns: {group}, {score}"
    return _significant(claim, scores.arm(group, WORDS, score), scores.arm(group, RAW, score), expected)


def _clustering(scores: Scores, _: Settings) -> Iterator[Verdict]:
    for score in HIGHER_IS_BETTER:
        words, columns = (scores.arm(KMEANS, name, score).median() for name in (WORDS, RAW))
        claim = f"The median {score} is higher on words (by about 2 points)"
        yield Verdict(claim, words > columns, f"medians {words:.2f} against {columns:.2f}")
        yield _gain_on_words(scores, KMEANS, score == "purity", score)


def _few_labels(scores: Scores, _: Settings) -> Iterator[Verdict]:
    yield _gain_on_words(scores, FEW_LABELS, expected=True)
    yield _gain_on_words(scores, HALF_LABELS, expected=False)


def _classifiers(scores: Scores, _: Settings) -> Iterator[Verdict]:
    for group in (SVM, "MLP", KNN, "XGBoost"):
        yield _gain_on_words(scores, group, expected=group != "XGBoost")
    rivals = {
        f"{group} on {view}": scores.arm(group, name)
        for group in (SVM, "XGBoost", "MLP", KNN)
        for view, name in (("words", WORDS), ("the columns", RAW))
    }
    svm = rivals.pop("SVM on words")
    best = min(rivals, key=lambda name: rivals[name].mean())
    verdict = _better("The SVM on words is the best of the eight", svm, rivals[best])
    yield verdict._replace(evidence=f"{verdict.evidence} ({best})")


PAPER: dict[str, Rules] = {
    "encodings": _encodings,
    "width": _width,
    "million": _million,
    "clustering": _clustering,
    "few-labels": _few_labels,
    "classifiers": _classifiers,
}


def _million_aims(scores: Scores, settings: Settings) -> Iterator[Verdict]:
    peak = scores.lines.query("score == 'peak MB' and nodes == @settings.most_nodes")["value"].max()
    yield Verdict(
        f"The process stays under {settings.memory}",
        1e6 * peak <= parse_bytes(settings.memory),
        f"{peak:,.0f} MB",
    )
    for group, name in (
        (SVM, EVERY_BIT),
        (KNN, EVERY_BIT),
        (SVM, BITSTORE),
        (KNN, BITSTORE),
        (DEFAULT_MODEL, BITSTORE),
    ):
        layer = "pairs" if name == BITSTORE else "dense"
        widths = f"{settings.most_nodes:,} nodes than at {settings.nodes:,}"
        claim = f"No more error at {widths}: {group}, every bit of `{layer}`"
        yield _no_worse(claim, scores.arm(group, name, at=1), scores.arm(group, name))


def _distance_aims(scores: Scores, _: Settings) -> Iterator[Verdict]:
    for group in (group for group in scores.groups() if group in (KNN, KMEANS, FEW_LABELS, HALF_LABELS)):
        for score in HIGHER_IS_BETTER if group == KMEANS else ["error"]:
            claim = f"As good as standardised columns: {group}, {score}"
            yield _no_worse(claim, scores.arm(group, BITSTORE, score), scores.arm(group, STANDARDISED, score))


def _encoding_aims(scores: Scores, _: Settings) -> Iterator[Verdict]:
    for name in WORD_VARIANTS:
        claim = f"The default model has 2 points less error than the SVM on {name.removeprefix('paper: ')}"
        yield _better(claim, scores.arm(DEFAULT_MODEL, BITSTORE), scores.arm(SVM, name), by=2)


def _peer_aims(scores: Scores, _: Settings) -> Iterator[Verdict]:
    for peer in scores.of(DEFAULT_MODEL).columns.get_level_values(0).drop(BITSTORE):
        claim = f"The default model has less error than {peer}"
        yield _better(claim, scores.arm(DEFAULT_MODEL, BITSTORE), scores.arm(DEFAULT_MODEL, peer))


AIMS: dict[str, Rules] = {
    "encodings": _encoding_aims,
    "million": _million_aims,
    "clustering": _distance_aims,
    "few-labels": _distance_aims,
    "classifiers": _distance_aims,
    "peers": _peer_aims,
    "learners": _distance_aims,
}
