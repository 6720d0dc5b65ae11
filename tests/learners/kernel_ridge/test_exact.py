import tracemalloc

import numpy as np
import pytest
from hypothesis import example, given, strategies as st
from scipy.spatial.distance import cdist
from sklearn.kernel_ridge import KernelRidge

from bitstore.learners.kernel_ridge.exact import RIDGES, leave_folds_out, leave_one_out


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
