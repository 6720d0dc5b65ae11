import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.special import softmax

from bitstore import BitMatrix, BoostRegressor
from bitstore.errors import BitstoreError
from bitstore.kernels.bits import padded_transpose
from bitstore.kernels.losses import quantiles_by_leaf
from bitstore.learners.boosting import BoostParameters
from bitstore.learners.boosting.grower import ScoredRows, TreeGrower, TreeTask, Workspace
from bitstore.learners.boosting.losses import (
    HuberLoss,
    LogLoss,
    PinballLoss,
    PoissonLoss,
    SquaredError,
    TweedieLoss,
)
from bitstore.learners.boosting.settings import Settings
from bitstore.model.trees import padded_width
from tests.learners.boosting.kit import leaves_of


def one_tree(loss, y):
    """Random rows, the buffers that a tree on them leaves, its values, and each leaf's weights."""
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 2, (512, padded_width(loss.n_outputs))).astype(np.float32)
    rows = ScoredRows(loss.targets(y), rng.random(512, np.float32), scores)
    bits, room = rng.integers(2, size=(512, 512)), Workspace(512, loss.n_outputs)
    columns = padded_transpose(BitMatrix.from_bits(bits).words())
    parameters = BoostParameters(max_leaf_nodes=4, l2_regularization=2)
    grower = TreeGrower(loss, Settings.of(parameters, 512, loss.n_outputs))
    task = TreeTask(0, np.arange(512, dtype=np.int32), 1, 1.0, 0)
    tree = grower.grow(task, rows, lambda nodes: (columns, nodes), room)
    return rows, room.whole, tree.leaves, (leaves_of(tree, 0, bits) == np.arange(4)[:, None]) * rows.weights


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
    rows, own, *_ = one_tree(loss, np.arange(512) % 2)
    below, at, above = (
        factor * rows.weights * loss.pointwise(rows.scores + np.float64(step), rows.y)
        for step in (-1e-3, 0, 1e-3)
    )
    np.testing.assert_allclose(own.gradients, (below - above) / 2e-3, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(own.hessians, (below - 2 * at + above) / 1e-6, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("n_classes", [3, 8, 21])
def test_leaves_of_many_classes_take_a_newton_step_for_each(n_classes):
    y = np.arange(512) % n_classes
    rows, own, leaves, in_leaf = one_tree(LogLoss(n_classes), y)
    shares = softmax(rows.scores[:, :n_classes], axis=1)
    steps = in_leaf @ (np.eye(n_classes)[y] - shares) / (in_leaf @ (shares * (1 - shares)) + 2)
    np.testing.assert_allclose(leaves, steps, atol=1e-4)
    side = np.bincount(y, own.gradients) > 0
    assert side.sum() == n_classes // 2
    np.testing.assert_allclose(own.gradients, (side[y] - shares @ side) * rows.weights, atol=1e-5)
    np.testing.assert_allclose(own.hessians, shares @ side * (1 - shares @ side) * rows.weights, atol=1e-5)


@pytest.mark.parametrize("loss", [PinballLoss(0.0, 1.0, 0.8), HuberLoss(0.0, 1.0, 0.8)])
def test_robust_leaves_start_from_a_quantile_of_their_residuals(loss):
    rows, _, leaves, in_leaf = one_tree(loss, np.random.default_rng(1).standard_t(2, 512))
    residuals, is_huber = rows.y - rows.scores[:, 0], isinstance(loss, HuberLoss)
    bound = is_huber * np.quantile(np.abs(residuals), 0.8, weights=rows.weights, method="inverted_cdf")
    for value, weights in zip(leaves[:, 0], in_leaf, strict=True):
        centre = np.quantile(residuals, 0.5 if is_huber else 0.8, weights=weights, method="inverted_cdf")
        steps = centre + (residuals - centre).clip(-bound, bound)
        assert value == pytest.approx(weights @ steps / (weights.sum() + 2), abs=1e-3)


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
