import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.spatial.distance import cdist

from bitstore import BitMatrix
from bitstore.learners.kernel_ridge.relevance import counts_by_weight, likelihood_slopes, node_weights


def log_likelihood(bits, weights, ridges, targets):
    system = np.exp(-cdist(bits * weights, bits * weights, "cityblock")) + 1 + np.diag(ridges)
    fit = np.vdot(targets, np.linalg.solve(system, targets))
    return -(targets.size * np.log(fit) + targets.shape[1] * np.linalg.slogdet(system)[1]) / 2


@given(st.integers(3, 30), st.integers(1, 3), st.integers(0, 99))
def test_the_slopes_equal_finite_differences(n_rows, n_outputs, seed):
    rng = np.random.default_rng(seed)
    bits, targets = (rng.random((n_rows, 6)) < 0.5).astype(np.float32), rng.normal(size=(n_rows, n_outputs))
    weights, ridges = rng.uniform(0.05, 0.5, 6), rng.uniform(0.1, 1, n_rows)
    kernel = np.exp(-cdist(bits * weights, bits * weights, "cityblock"))
    slopes, ridge_slope = likelihood_slopes(bits, kernel, ridges, targets)
    at = log_likelihood(bits, weights, ridges, targets)
    moved = [log_likelihood(bits, weights * np.exp(step), ridges, targets) for step in 1e-6 * np.eye(6)]
    np.testing.assert_allclose(slopes * weights, (np.array(moved) - at) / 1e-6, atol=2e-3)
    expected = (log_likelihood(bits, weights, ridges * np.exp(1e-6), targets) - at) / 1e-6
    assert ridge_slope == pytest.approx(expected, abs=2e-3)


def test_the_one_feature_that_matters_gets_most_of_the_weight():
    rng = np.random.default_rng(0)
    table = rng.random((300, 20))
    bits = (table[:, :, None] > np.linspace(0.1, 0.9, 8)).reshape(300, -1)
    features = np.column_stack([np.arange(160) // 8, np.full(160, -1)])
    y = np.sin(6 * table[:, 7:8]) + rng.normal(0, 0.1, (300, 1))
    weights = node_weights(BitMatrix.from_bits(bits).words(), features, y - y.mean(), np.ones(300), rng)
    assert weights[56:64].sum() > 0.5 * weights.sum()


@given(st.lists(st.floats(1e-3, 10), min_size=1, max_size=40))
def test_counts_follow_the_weights(weights):
    counts, unit = counts_by_weight(np.array(weights), 512)
    assert counts.sum() == 512
    np.testing.assert_allclose(counts * unit, weights, atol=1.001 * unit)
