from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, strategies as st

from bitstore.matrix import BitMatrix
from bitstore.model.trees import TreeEnsemble
from tests.learners.boosting.kit import assert_same, leaves_of


def random_trees(sizes, n_nodes, n_outputs, rng):
    splits = []
    for size in sizes:
        tree, links = np.zeros((size, 3), np.int32), []
        for number in range(size):
            if links:
                tree[links.pop(rng.integers(len(links)))] = number
            tree[number, 0] = rng.integers(n_nodes)
            links += [(number, 1), (number, 2)]
        for link, leaf in zip(links, rng.permutation(len(links)), strict=True):
            tree[link] = ~leaf
        splits.append(tree)
    leaves = rng.standard_normal((sum(sizes) + len(sizes), n_outputs))
    offsets = np.cumsum([0, *sizes])
    return TreeEnsemble(
        np.vstack(splits), offsets, leaves, rng.random(sum(sizes)), rng.standard_normal(n_outputs)
    )


@given(
    st.lists(st.sampled_from([0, 1, 2, 7, 8, 31, 300]), min_size=1, max_size=4),
    st.sampled_from([1, 16, 17, 512, 1300]),
    st.sampled_from([1, 70, 600]),
    st.sampled_from([1, 3, 8, 70]),
)
def test_scores_are_those_of_walking_each_tree(sizes, n_rows, n_nodes, n_outputs):
    rng = np.random.default_rng(n_rows)
    trees, bits = random_trees(sizes, n_nodes, n_outputs, rng), rng.integers(2, size=(n_rows, n_nodes))
    trees.check_state()
    expected = sum((trees.leaves[leaves_of(trees, tree, bits)] for tree in range(len(trees))), trees.baseline)
    X = BitMatrix.from_bits(bits)
    np.testing.assert_array_equal(trees.raw_scores(X.words()), expected)
    if sum(sizes):
        np.testing.assert_array_equal(trees.compact().raw_scores(X[:, trees.nodes].words()), expected)


def test_ensembles_are_cut_joined_and_scaled():
    rng = np.random.default_rng(0)
    trees, words = random_trees([3, 0, 5, 2], 64, 3, rng), rng.integers(2**63, size=(30, 1), dtype=np.uint64)
    assert_same(TreeEnsemble.concatenate([trees[:1], trees[1:3], trees[3:], trees[4:]]), trees)
    mean = TreeEnsemble.concatenate([trees.scaled(0.25), trees.scaled(0.75)])
    np.testing.assert_allclose(mean.raw_scores(words), trees.raw_scores(words), atol=1e-5)
    assert trees.node_gains(64).sum() == pytest.approx(trees.gains.sum())
    with pytest.raises(ValueError, match="do not have"):
        trees.raw_scores(words[:, :0])


def test_any_change_to_a_child_is_refused():
    trees = random_trees([4, 0, 3], 9, 1, np.random.default_rng(0))
    for split, side, child in np.ndindex(7, 2, 14):
        splits = trees.splits.copy()
        splits[split, side + 1] = child - 7
        if (splits != trees.splits).any():
            with pytest.raises(ValueError, match="malformed"):
                replace(trees, splits=splits).check_state()
