import tracemalloc
from itertools import islice

import numpy as np
import pytest
from hypothesis import example, given, strategies as st
from scipy.spatial.distance import cdist
from sklearn.kernel_ridge import KernelRidge

from bitstore import BitMatrix
from bitstore.learners import kernel_ridge
from bitstore.learners.kernel_ridge import (
    RIDGES,
    counts_by_weight,
    leave_folds_out,
    leave_one_out,
    likelihood_slopes,
    node_weights,
)
from bitstore.model.blend import Metric
from bitstore.runtime import Plan
from tests import sizes


def problem(n_rows, seed):
    random = np.random.default_rng(seed)
    points = random.integers(0, 4, (n_rows, 2))  # so rows repeat
    targets = points + random.normal(size=(n_rows, 2))
    return np.exp(-cdist(points, points, "cityblock") / 3), targets, random.uniform(0.1, 2, n_rows)


@given(st.integers(1, 80), st.integers(0, 99), st.sampled_from([None, *RIDGES]))
@example(1, 0, 0.1)
@example(2, 0, None)
def test_leave_one_out_equals_what_the_inverse_gives(n_rows, seed, given_ridge):
    kernel, targets, weights = problem(n_rows, seed)
    ridge, coefficients, left_out = leave_one_out(kernel.copy(), targets, weights, given_ridge)

    def directly(ridge):
        inverse = np.linalg.inv(kernel + np.diag(ridge / weights))
        return inverse @ targets, targets - inverse @ targets / inverse.diagonal()[:, None]

    np.testing.assert_allclose((coefficients, left_out), directly(ridge), rtol=1e-7, atol=1e-7)
    errors = [weights @ np.square(targets - directly(each)[1]).sum(axis=1) for each in (ridge, *RIDGES)]
    assert ridge == given_ridge or errors[0] == pytest.approx(min(errors))


@given(st.integers(6, 60), st.integers(0, 99))
def test_leaving_folds_out_equals_scikit_learn_refitted_without_each(n_rows, seed):
    kernel, targets, weights = problem(n_rows, seed)
    folds = [np.arange(0, n_rows, 3), np.arange(1, n_rows, 3)]
    ridge, coefficients, scores = leave_folds_out(kernel.copy(), targets, weights, None, folds)
    whole = KernelRidge(ridge, kernel="precomputed").fit(kernel, targets, weights)
    np.testing.assert_allclose(coefficients, whole.dual_coef_, atol=1e-6)
    for rows in folds:
        rest = np.setdiff1d(np.arange(n_rows), rows)
        model = KernelRidge(ridge, kernel="precomputed").fit(
            kernel[rest][:, rest], targets[rest], weights[rest]
        )
        np.testing.assert_allclose(scores[rows], model.predict(kernel[rows][:, rest]), atol=1e-6)


def test_a_vanishing_ridge_gives_repeated_rows_their_mean():
    kernel, targets, _ = problem(300, 0)
    _, coefficients, _ = leave_one_out(kernel.copy(), targets, np.ones(300), 1e-30)
    same = kernel == 1
    np.testing.assert_allclose(kernel @ coefficients, same @ targets / same.sum(axis=1)[:, None], atol=0.01)


def test_the_solve_takes_no_second_copy_of_the_kernel():
    leave_one_out(*problem(5, 0), None)
    kernel, targets, weights = problem(600, 0)
    tracemalloc.start()
    leave_one_out(kernel, targets, weights, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < kernel.nbytes / 3


def test_sweeps_converge_to_exact_kernel_ridge_with_and_without_each_fold(shrink):
    shrink(sizes.SMALL_KERNEL_BLOCKS)
    rng = np.random.default_rng(0)
    bits, targets, weights = rng.random((300, 100)) < 0.5, rng.normal(size=(300, 2)), rng.uniform(0.5, 2, 300)
    left_out, kernel = np.resize([1, 2, 0, 0, 0], 300), np.exp(-0.03 * cdist(bits, bits, "cityblock"))
    X, metric, shared = BitMatrix.from_bits(bits), Metric(np.arange(100), 0.03), np.stack([targets] * 3, 1)
    sweeps = kernel_ridge.sweeps(X, metric, shared, 3 / weights, left_out, rng, np.inf, Plan.of())
    *_, coefficients = islice(sweeps, 40)
    scores = kernel_ridge.kernel_times(X, X, metric, coefficients, Plan.of())
    for model in range(3):
        rest = (left_out != model) | (model == 0)
        exact = KernelRidge(3, kernel="precomputed").fit(kernel[rest][:, rest], targets[rest], weights[rest])
        np.testing.assert_allclose(coefficients[rest, model], exact.dual_coef_, atol=1e-3)
        np.testing.assert_allclose(scores[:, model], exact.predict(kernel[:, rest]), atol=2e-3)


def test_thinning_projects_a_model_on_the_rows_that_stay():
    rng = np.random.default_rng(0)
    bits, coefficients = rng.random((200, 100)) < 0.5, rng.normal(size=(200, 2, 3)).astype(np.float32)
    X, metric, left_out = BitMatrix.from_bits(bits), Metric(np.arange(100), 0.03), np.zeros(200, int)
    kept, thin = kernel_ridge.thinned(X, metric, coefficients, left_out, 50, rng, np.inf, Plan.of())
    sizes, kernel = (
        np.linalg.norm(coefficients, axis=(1, 2)),
        np.exp(-0.03 * cdist(bits[kept], bits, "cityblock")),
    )
    assert len(kept) == 50 and np.isin(np.argsort(sizes)[-25:], kept).all()
    expected = np.linalg.solve(kernel[:, kept], kernel @ coefficients.reshape(200, 6))
    np.testing.assert_allclose(thin.reshape(50, 6), expected, atol=0.01)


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
    slopes, ridge_slope = likelihood_slopes(BitMatrix.from_bits(bits).words(), kernel, ridges, targets)
    at = log_likelihood(bits, weights, ridges, targets)
    moved = [log_likelihood(bits, weights * np.exp(step), ridges, targets) for step in 1e-6 * np.eye(6)]
    np.testing.assert_allclose(slopes[:6] * weights, (np.array(moved) - at) / 1e-6, atol=2e-3)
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
