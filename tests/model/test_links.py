import numpy as np
import pytest
from scipy.special import expit, softmax

from bitstore.model.links import LINKS, Link

ONE, THREE = (np.random.default_rng(0).normal(0, 12, size=(200, width)) for width in (1, 3))
TWO = np.hstack([-ONE, ONE])
CASES = [
    (Link("identity", 5.0, 3.0), ONE, 5 + 3 * ONE[:, 0]),
    (Link("log", scale=3.0), ONE, 3 * np.exp(ONE[:, 0])),
    (Link("log", bound=4.0), ONE, np.exp(ONE[:, 0]).clip(np.exp(-4), np.exp(4))),
    (Link("logit"), ONE, expit(TWO)),
    (Link("logit", scale=0.5), THREE, softmax(THREE / 2, axis=1)),
    (Link("one_vs_rest"), ONE, expit(TWO)),
    (Link("one_vs_rest"), THREE, expit(THREE) / expit(THREE).sum(axis=1, keepdims=True)),
    (Link("probability"), softmax(THREE, axis=1), softmax(THREE, axis=1)),
    (Link("margin"), ONE, TWO),
]


@pytest.mark.parametrize(("link", "raw", "expected"), CASES)
def test_a_link_gives_its_formula(link, raw, expected):
    np.testing.assert_allclose(link.predict(raw), expected, rtol=1e-12)


def test_every_link_has_a_case():
    assert {link.name for link, _, _ in CASES} == LINKS.keys()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["logit", "one_vs_rest"])
def test_huge_scores_give_probabilities(name):
    for raw in (ONE, THREE):
        np.testing.assert_allclose(Link(name).predict(raw * 1e200).sum(axis=1), 1)
