from itertools import islice

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.kernel_ridge import KernelRidge

from bitstore import BitMatrix
from bitstore.learners.kernel_ridge import gauss_seidel
from bitstore.model.blend import Metric
from bitstore.runtime import Plan


def test_sweeps_converge_to_exact_kernel_ridge_with_and_without_each_fold(monkeypatch):
    monkeypatch.setattr(gauss_seidel, "BLOCK", 100)
    rng = np.random.default_rng(0)
    bits, targets, weights = rng.random((300, 100)) < 0.5, rng.normal(size=(300, 2)), rng.uniform(0.5, 2, 300)
    folds, kernel = (
        [np.arange(0, 300, 5), np.arange(1, 300, 5)],
        np.exp(-0.03 * cdist(bits, bits, "cityblock")),
    )
    X, metric = BitMatrix.from_bits(bits), Metric(np.arange(100), 0.03)
    sweeps = gauss_seidel.sweeps(X, metric, targets, 3 / weights, folds, rng, np.inf, Plan.of())
    *_, (coefficients, scores) = islice(sweeps, 40)
    whole = KernelRidge(3, kernel="precomputed").fit(kernel, targets, weights)
    np.testing.assert_allclose(coefficients, whole.dual_coef_, atol=1e-3)
    for rows in folds:
        rest = np.setdiff1d(np.arange(300), rows)
        model = KernelRidge(3, kernel="precomputed").fit(kernel[rest][:, rest], targets[rest], weights[rest])
        np.testing.assert_allclose(scores[rows], model.predict(kernel[rows][:, rest]), atol=2e-3)
