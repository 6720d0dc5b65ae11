"""The sweeps reach the optimum that linear algebra gives, and the kernel does what NumPy does."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.linear_model import LogisticRegression, PoissonRegressor

from bitstore import RandomLayer
from bitstore.kernels.descent import descend
from bitstore.learners.start import Sample, fit_start
from bitstore.learners.start.seasons import periods_of
from bitstore.learners.training_data import TrainingData
from bitstore.model.links import Link
from bitstore.runtime import Plan


def test_descent_solves_each_weighted_ridge_problem():
    rng = np.random.default_rng(0)
    S = scipy.sparse.random_array((200, 12), density=0.3, rng=rng, dtype=np.float32).tocsc()
    hessians, targets = rng.random((2, 200, 16), np.float32)
    penalties, (weights, curvatures) = 1 + rng.random((12, 16), np.float32), np.zeros((2, 12, 16), np.float32)
    columns, residuals, X = (S.indptr.astype(int), S.indices.astype(int), S.data), targets.copy(), S.toarray()
    for _ in range(60):
        descend(columns, hessians, residuals, penalties, np.inf, weights, curvatures)
    for h, y, penalty, found in zip(hessians.T, targets.T, penalties.T, weights.T, strict=True):
        np.testing.assert_allclose(
            found, np.linalg.solve(X.T * h @ X + np.diag(penalty), X.T * h @ y), atol=1e-4
        )
    np.testing.assert_allclose(residuals, targets - X @ weights, atol=1e-4)
    np.testing.assert_allclose(curvatures, X.T**2 @ hessians, rtol=1e-4)


def started(table, y, link, classes=None):
    data, plan = TrainingData.of(RandomLayer().fit_transform(table), y, classes), Plan.of(None)
    folds = (np.arange(len(y)) % 8).astype(np.uint8)
    n_outputs = 1 if classes is None or len(classes) == 2 else len(classes)
    start = fit_start(Sample.of(data, len(y), plan), link, n_outputs, folds, range(0), 0, plan)
    return link.predict(start.linear.scores_behind(data.X, plan)), link.predict(start.before(None))


@pytest.mark.parametrize("name", ["identity", "log", "two classes", "three classes"])
def test_with_plenty_of_rows_the_start_is_the_maximum_likelihood_fit(name):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.uniform(-1, 1, (6000, 2)), columns=["a", "b"]).assign(
        c=rng.choice([*"xyz"], 6000)
    )
    X = pd.get_dummies(table, drop_first=True).to_numpy(float)
    raw = X @ [1.0, -0.5, 0.7, -0.6]
    if name == "identity":
        y, ones = raw + rng.normal(size=6000), np.column_stack([X, np.ones(6000)])
        found, expected = started(table, y, Link(name))[0], ones @ np.linalg.lstsq(ones, y)[0]
    elif name == "log":
        y = rng.poisson(np.exp(raw)).astype(float)
        found, expected = started(table, y, Link(name))[0], PoissonRegressor(alpha=0).fit(X, y).predict(X)
    else:
        logits = raw[:, None] * [0, 1, -1][: 2 + (name == "three classes")]
        y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1).astype(np.int32)
        found = started(table, y, Link("logit"), np.unique(y))[0]
        expected = LogisticRegression(C=1e9).fit(X, y).predict_proba(X)
    assert np.abs(found - expected).mean() < 0.01


def test_no_rows_score_has_seen_its_own_target():
    rng = np.random.default_rng(2)
    shop = rng.integers(400, size=1200)
    table, y = (
        pd.DataFrame({"shop": [f"shop {n}" for n in shop]}),
        rng.normal(size=400)[shop] + rng.normal(size=1200),
    )
    moved = y + 3 * (np.arange(1200) == 5)
    (fitted, out_of_fold), (refitted, again) = (started(table, each, Link("identity")) for each in (y, moved))
    assert refitted[5] > fitted[5] + 0.2
    assert again[5] == pytest.approx(out_of_fold[5], abs=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_a_period_is_found_in_a_wave_and_none_in_noise(seed):
    rng, t = np.random.default_rng(seed), np.arange(600.0)
    period, noise = rng.uniform(5, 100), rng.normal(size=600)
    assert periods_of(t, t / 50 + 2 * np.sin(2 * np.pi * t / period) + noise, False)[0] == pytest.approx(
        period, 0.01
    )
    assert periods_of(t, t / 50 + noise, False) == []
