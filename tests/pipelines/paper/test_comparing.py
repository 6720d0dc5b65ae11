import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from scipy import stats

from pipelines.paper import claims
from pipelines.paper.comparing import Scores, compare, over_splits
from pipelines.paper.experiments import EXPERIMENTS
from pipelines.paper.settings import Settings


@given(st.integers(0, 999), st.integers(5, 50))
def test_comparisons_are_scipys_paired_tests(seed, n_sets):
    first, second = np.random.default_rng(seed).uniform(0, 30, (2, n_sets))
    found = compare(pd.Series(first, name="error"), pd.Series(second, name="error"))
    tests = stats.ttest_rel(first, second).pvalue, stats.wilcoxon(first, second).pvalue
    counts = (first < second).sum(), (first > second).sum()
    assert found == pytest.approx(((second - first).mean(), *counts, *tests), abs=1e-6)
    purer = compare(pd.Series(first, name="purity"), pd.Series(second, name="purity"))
    assert purer[:3] == (-found.lead, found.losses, found.wins)


def test_rounding_makes_no_winner():
    assert compare(pd.Series([0.1 + 0.2, 5]), pd.Series([0.3, 5])) == (0, 0, 0, 1, 1)
    assert compare(pd.Series([0, 0, 200 / 15]), pd.Series([100 / 15, 100 / 15, 0])).lead == 0


def test_k_is_picked_once_for_all_splits():
    assert over_splits("error", [[0, 4], [10, 2]]) == 3
    assert over_splits("purity", [[0, 4], [10, 2]]) == 5
    assert over_splits("error", [1, 2, 6]) == 3


def verdicts(rules, name, value):
    """With 30 sets on which an arm has `value(arm)`, and a little noise."""
    if name in ("classifiers", "peers"):
        pytest.importorskip("xgboost")
    rng = np.random.default_rng(0)
    lines = [
        (number, score, arm.group, arm.name, arm.nodes, value(arm) + rng.normal(0, 0.01))
        for arm in EXPERIMENTS[name].arms(Settings())
        for score in ("error", "purity", "adjusted Rand index", "peak MB")
        for number in range(30)
    ]
    scores = Scores(pd.DataFrame(lines, columns=["set", "score", "group", "arm", "nodes", "value"]))
    return [bool(verdict.holds) for verdict in rules[name](scores, Settings())]


@pytest.mark.parametrize(
    ("name", "if_words_are_lower", "if_they_are_higher"),
    [
        ("encodings", [False, True], [True, False]),
        ("clustering", [False, True, False, False], [True, False, True, True]),
        ("few-labels", [True, False], [False, True]),
        ("classifiers", [True, True, True, False, True], [False, False, False, True, False]),
    ],
)
def test_the_papers_claims_follow_the_scores(name, if_words_are_lower, if_they_are_higher):
    for sign, expected in ((-1, if_words_are_lower), (1, if_they_are_higher)):

        def value(arm, sign=sign):
            return 20 + sign * ("words" in arm.name) * (3 + (arm.group == "SVM"))

        assert verdicts(claims.PAPER, name, value) == expected


def test_claims_and_aims_about_width_follow_the_scores():
    def rising(arm):
        return arm.nodes / 900

    def falling(arm):
        return 50 - arm.nodes / 50_000

    assert verdicts(claims.PAPER, "million", rising) == verdicts(claims.PAPER, "width", rising) == [True] * 2
    assert (
        verdicts(claims.PAPER, "million", falling) == verdicts(claims.PAPER, "width", falling) == [False] * 2
    )
    assert verdicts(claims.AIMS, "million", rising) == [False] * 6
    assert verdicts(claims.AIMS, "million", falling) == [True] * 6


@pytest.mark.parametrize("lead", [-1, 1, 3])
def test_the_aims_follow_the_scores(lead):
    def value(arm):
        return 20 - lead * (arm.name == "bitstore")

    assert verdicts(claims.AIMS, "encodings", value) == [lead > 2] * 4
    assert verdicts(claims.AIMS, "learners", value) == [lead > 0, lead < 0, lead < 0, lead > 0]
    assert verdicts(claims.AIMS, "peers", value) == [lead > 0] * 4
