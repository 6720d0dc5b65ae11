"""The nodes that trees are offered, and their splits against an oracle with exact gradients."""

import numpy as np
import pytest
from hypothesis import given, strategies as st

from bitstore import RandomLayer
from bitstore.kernels.bits import padded_transpose
from bitstore.learners.boosting import BoostParameters
from bitstore.learners.boosting.grower import (
    NodeSampler,
    ScoredRows,
    TreeGrower,
    TreeTask,
    Workspace,
    features_if_wide,
)
from bitstore.learners.boosting.losses import SquaredError
from bitstore.learners.boosting.settings import Settings
from bitstore.matrix import BitMatrix
from tests.learners.boosting.kit import leaves_of, problem


def one_tree(bits, y, **settings):
    grower = TreeGrower(SquaredError(0.0, 1.0), Settings.of(BoostParameters(**settings), len(y), 1))
    nodes = np.arange(512, dtype=np.int32) % bits.shape[1]
    columns, y = padded_transpose(BitMatrix.from_bits(bits).words()), y.astype(np.float32)
    rows = ScoredRows(y, np.ones_like(y), np.zeros((len(y), 1), np.float32))
    return grower.grow(
        TreeTask(0, nodes, 1, 1.0, 0), rows, lambda nodes: (columns, nodes), Workspace(len(y), 1)
    )


def exact_gains(bits, y, l2, least):
    g, h = y @ bits, bits.sum(axis=0, dtype=float)
    gains = g**2 / (h + l2) + (y.sum() - g) ** 2 / (len(y) - h + l2) - y.sum() ** 2 / (len(y) + l2)
    return np.where(np.minimum(h, len(y) - h) >= least, gains, 0)


@given(st.integers(2, 40), st.sampled_from([None, 2, 4]), st.sampled_from([1, 5, 60]), st.integers(0, 99))
def test_each_split_is_the_best_that_exact_gradients_allow(n_leaves, depth, least, seed):
    X, _, noisy = problem(1024, seed)
    # These sizes are whole multiples of a quarter of their mean, so that rounding changes nothing.
    bits, y = X.bits(), np.sign(noisy) * np.where(np.abs(noisy).argsort().argsort() < 512, 1.0, 3.0)
    tree = one_tree(
        bits,
        y,
        max_leaf_nodes=n_leaves,
        max_depth=depth,
        min_samples_leaf=least,
        subsample=4,
        l2_regularization=2,
    )
    waiting = {0 if len(tree.splits) else -1: (np.arange(1024), 0)}

    def best_gain():
        allowed = [rows for rows, level in waiting.values() if level < (depth or np.inf)]
        return max([0, *(exact_gains(bits[rows], y[rows], 2, least).max() for rows in allowed)])

    for number, (node, clear, is_set) in enumerate(tree.splits):
        best, (rows, level) = best_gain(), waiting.pop(number)
        assert level < (depth or np.inf)
        assert exact_gains(bits[rows], y[rows], 2, least)[node] == pytest.approx(best, rel=1e-3, abs=0.01)
        assert tree.gains[number] == pytest.approx(best, rel=1e-3, abs=0.01)
        waiting |= {
            clear: (rows[bits[rows, node] == 0], level + 1),
            is_set: (rows[bits[rows, node] == 1], level + 1),
        }
    assert len(waiting) == n_leaves or best_gain() < 0.01
    for leaf, (rows, _) in waiting.items():
        assert tree.leaves[~leaf, 0] == pytest.approx(y[rows].sum() / (len(rows) + 2), abs=1e-3)


def test_a_sampled_tree_gains_nearly_as_much_as_one_from_long_lists():
    X, _, y = problem(8192)

    def error(subsample):
        tree = one_tree(X.bits(), y, max_leaf_nodes=16, subsample=subsample)
        return np.mean((y - tree.leaves[leaves_of(tree, 0, X.bits()), 0]) ** 2)

    assert y.var() - error(0.5) > 0.9 * (y.var() - error(4)) > 0.3


def test_nodes_are_drawn_by_their_weights_and_spread_evenly():
    nodes = NodeSampler(np.repeat([1.0, 0.0, 3.0], 1024), None).draw(8, 0)
    for task in nodes:
        assert np.bincount(task // 256, minlength=12).tolist() == [32] * 4 + [0] * 4 + [96] * 4


def test_a_pair_that_gains_brings_in_the_cuts_of_both_its_features():
    X = RandomLayer(30_000).fit_transform(np.random.default_rng(0).random((40, 1500)))
    features = features_if_wide(X)
    pair = np.flatnonzero(features[:, 1] >= 0)[0]
    cuts = np.flatnonzero(np.isin(features[:, 0], features[pair]) & (features[:, 1] < 0))
    weights = np.where(np.arange(30_000) == cuts[0], 0.0, 1.0)
    sampler = NodeSampler(weights, features)
    sampler.add_screened(np.array([[pair, 1.0]]))
    offered = sampler.draw(8, 0)
    assert len(cuts) > 8 and np.isin([pair, *cuts[1:]], offered).all() and cuts[0] not in offered
    assert features_if_wide(X[:, :4096]) is None
