import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.special import softmax

from bitstore import BitMatrix, BoostRegressor
from bitstore.errors import BitstoreError
from bitstore.learners.boosting.grower import leaf_values
from bitstore.learners.boosting.losses import (
    Derivatives,
    LogLoss,
    PoissonLoss,
    SquaredError,
    TweedieLoss,
    quantiles_by_leaf,
)
from bitstore.model.trees import padded_width


def derivatives(loss, y, rng):
    scores = rng.normal(0, 2, (len(y), padded_width(loss.n_outputs))).astype(np.float32)
    weights = rng.random(len(y), np.float32)
    rows = Derivatives(
        loss.targets(y), weights, scores, *np.zeros((2, len(y)), np.float32), np.zeros_like(scores)
    )
    loss.differentiate(rows, np.random.default_rng(1))
    return rows


@pytest.mark.parametrize(
    "loss, factor",
    [
        (LogLoss(2), 1),
        (PoissonLoss(1.0), 1),
        (TweedieLoss(1.0, 1.3), 1),
        (TweedieLoss(1.0, 2.0), 1),
        (SquaredError(0.0, 1.0), 0.5),
    ],
)
def test_derivatives_are_those_of_the_loss(loss, factor):
    rng = np.random.default_rng(0)
    rows = derivatives(loss, rng.integers(2, size=512), rng)
    below, at, above = (
        factor * rows.weights * loss.pointwise(rows.scores + np.float64(step), rows.y)
        for step in (-1e-3, 0, 1e-3)
    )
    np.testing.assert_allclose(rows.gradients, (below - above) / 2e-3, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(rows.hessians, (below - 2 * at + above) / 1e-6, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("n_classes", [3, 8, 21])
def test_leaves_of_many_classes_take_a_newton_step_for_each(n_classes):
    rng = np.random.default_rng(0)
    y, leaf_of, loss = (
        rng.integers(n_classes, size=512),
        rng.integers(4, size=512, dtype=np.uint16),
        LogLoss(n_classes),
    )
    rows = derivatives(loss, y, rng)
    shares, in_leaf = (
        softmax(rows.scores[:, :n_classes], axis=1),
        (leaf_of == np.arange(4)[:, None]) * rows.weights,
    )
    steps = in_leaf @ (np.eye(n_classes)[y] - shares) / (in_leaf @ (shares * (1 - shares)) + 2)
    np.testing.assert_allclose(
        leaf_values(loss.leaf_sums(rows, leaf_of, 4), 2, 1, loss)[:, :n_classes], steps, atol=1e-4
    )
    side = loss.side(np.random.default_rng(1))[:n_classes]
    assert 0 < side.sum() < n_classes
    np.testing.assert_allclose(rows.gradients, (side[y] - shares @ side) * rows.weights, atol=1e-5)
    np.testing.assert_allclose(rows.hessians, shares @ side * (1 - shares @ side) * rows.weights, atol=1e-5)


@given(st.integers(1, 200), st.sampled_from([0.01, 0.3, 0.5, 0.99]), st.integers(0, 99))
def test_quantiles_by_leaf_are_numpys(size, quantile, seed):
    rng = np.random.default_rng(seed)
    values, leaf_of = (
        rng.standard_t(1, size).round(1).astype(np.float32),
        rng.integers(5, size=size, dtype=np.uint16),
    )
    weights = (rng.random(size) * (rng.random(size) < 0.8)).astype(np.float32)
    for leaf, found in enumerate(quantiles_by_leaf(leaf_of, 6, values, weights, quantile)):
        own = weights * (leaf_of == leaf)
        assert found == (
            np.quantile(values, quantile, weights=own, method="inverted_cdf") if own.any() else 0
        )


@pytest.mark.parametrize(
    "name, y, quantile, message",
    [
        ("mse", [1.0], None, "loss must be 'squared_error', .* not 'mse'"),
        ("quantile", [1.0], None, "needs a quantile"),
        ("huber", [1.0], 1.5, "quantile must be a number above 0 and below 1"),
        ("squared_error", [1.0], 0.9, "takes no quantile"),
        ("poisson", [1.0, -1.0], None, "not negative"),
    ],
)
def test_a_loss_that_does_not_fit_is_refused(name, y, quantile, message):
    with pytest.raises(BitstoreError, match=message):
        BoostRegressor(loss=name, quantile=quantile).fit(BitMatrix.from_bits(np.eye(len(y))), y)
